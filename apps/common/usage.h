/* The table of commands, which the program, its help, its manual pages and its completions read. */
#ifndef GESSO_APPS_USAGE_H
#define GESSO_APPS_USAGE_H

#include "common/options.h"

typedef struct usage_command {
    app_command id;
    const char *name, *operands, *summary;
    const char *notes; /* whole lines, for its own help */

    /* If it has these, --help shows only them, and --help-all the rest. */
    const char *examples;     /* whole lines */
    const char *common_flags; /* "--a, --b" */
} usage_command;

/* Those of gesso, ended by one that has no name. */
extern const usage_command usage_commands[];
extern const usage_command usage_sd_cli, usage_sd_server;

#endif
