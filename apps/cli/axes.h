/* The axes of a grid: --grid NAME=VALUE,VALUE,... */
#ifndef GESSO_APPS_AXES_H
#define GESSO_APPS_AXES_H

#include "common/options.h"

enum { AXES_MOST_CELLS = 1024 };

typedef struct axis {
    const char *name; /* as it was typed */
    char flag[STR_ITEM_BYTES];
    option_use use; /* its row is NULL for "replace", which searches the prompts for its first value */
    bool is_of_engine;
    const char **values;
    int count;
} axis;

/* The axis points into itself and into `memory`. Its values are checked only when they are set. */
gesso_status axis_parse(const app_options *o, const char *text, mem_arena *memory, axis *a, gesso_error *err);

gesso_status axis_set(const axis *a, int index, job_settings *s, gesso_error *err);

#endif
