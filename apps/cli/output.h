/* The files that a run writes: their names, and whether they can be written. */
#ifndef GESSO_APPS_OUTPUT_H
#define GESSO_APPS_OUTPUT_H

#include "common/options.h"

#include <limits.h>

/* The name of picture `index` of the batch. */
gesso_status output_name(const app_options *o, int index, char name[PATH_MAX], gesso_error *err);

/* Checks the names of the first `pictures` pictures and of the report. It leaves nothing behind. */
gesso_status output_check(const app_options *o, int pictures, gesso_error *err);

/* Both create any missing folders. */
gesso_status output_save_picture(const char *path, const gesso_image *image, const char *parameters,
                                 gesso_error *err);
gesso_status output_save_json(const char *path, const json_t *value, gesso_error *err);

/* Indented, with a final newline. Returns false if the stream refuses it. */
bool output_print_json(FILE *stream, const json_t *value);

#endif
