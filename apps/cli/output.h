/* The files that a run writes: their names, and whether they can be written. */
#ifndef GESSO_APPS_OUTPUT_H
#define GESSO_APPS_OUTPUT_H

#include "base/disk.h"
#include "base/json.h"
#include "cli/inputs.h"
#include "common/shelter.h"

#include <limits.h>

/* The name of picture `index` of the job, if no name is taken. Pictures from --prompts are numbered by their
 * lines. */
gesso_status output_name(const app_options *o, int index, char name[PATH_MAX], gesso_error *err);

/* What becomes of a file that has the name of one of the job's results. */
shelter_policy output_policy(const app_options *o, const char *name);

/* How many pictures the job saves. */
int output_count(const app_options *o);

/* Checks the names of the job's pictures and of the report, or of one other file. They leave nothing behind.
 */
gesso_status output_check(const app_options *o, gesso_error *err);
gesso_status output_check_file(const app_options *o, output_kind kind, shelter_policy policy,
                               const char *path, gesso_error *err);

/* Gives the preview's name, and checks it. */
gesso_status output_preview_name(const app_options *o, char name[PATH_MAX], gesso_error *err);

/* Chooses the number in the name of each of the job's pictures, so that they may be made in any order. */
gesso_status output_choose_numbers(const app_options *o, int *numbers, gesso_error *err);

/* Saves a picture under that number, or if it has been taken since under the next, and gives its name. `job`
 * is as for shelter_write. */
gesso_status output_save(const app_options *o, int number, gesso_job *job, const gesso_picture *picture,
                         char name[PATH_MAX], gesso_error *err);

/* Gives the name of a grid's sheet, from the options of its first cell, and checks it. */
gesso_status output_sheet_name(const app_options *o, char name[PATH_MAX], gesso_error *err);

/* Whether the name ends as a picture's does. */
bool output_has_extension(const char *name);

/* As gesso_request has it. */
const char *output_format_of(const char *name);

void output_warn_of_lost_alpha(const gesso_picture *picture, const char *name);

/* Creates any missing folders. */
gesso_status output_save_json(const char *path, const json_t *value, gesso_error *err);

/* Indented or on one line, with a final newline. Returns false if the stream refuses it. */
bool output_print_json(FILE *stream, const json_t *value, bool indented);

#endif
