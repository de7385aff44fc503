/* The commands. Each prints its own result; the caller reports a failure. */
#ifndef GESSO_APPS_COMMANDS_H
#define GESSO_APPS_COMMANDS_H

#include "base/json.h"
#include "common/options.h"

/* sd-cli, gesso run, plan and bench. It stops at the first failure; *saved counts the pictures before it. */
gesso_status command_generate(const app_options *o, int *saved, gesso_error *err);

/* gesso run and plan with a ComfyUI workflow; and whether a picture has one, and no parameters. */
gesso_status command_workflow(const app_options *o, gesso_error *err);
bool command_is_workflow(const char *picture);

gesso_status command_batch(const app_options *o, gesso_error *err);
gesso_status command_grid(const app_options *o, gesso_error *err);
gesso_status command_verify(const app_options *o, gesso_error *err);
gesso_status command_upscale(const app_options *o, gesso_error *err);
gesso_status command_preprocess(const app_options *o, gesso_error *err);
gesso_status command_convert(const app_options *o, gesso_error *err);
gesso_status command_metadata(const app_options *o, gesso_error *err);
gesso_status command_devices(const app_options *o, gesso_error *err);
gesso_status command_list(const app_options *o, gesso_error *err);
gesso_status command_inspect(const app_options *o, gesso_error *err);

/* Prints `result` on stdout, as JSON if the options ask for that and else through `print`, which may be NULL.
 */
gesso_status command_show(const app_options *o, const json_t *result,
                          void (*print)(const app_options *o, const json_t *result), gesso_error *err);

/* Has a message in one of the library's results speak of flags. */
void command_respell(json_t *result, const char *key);

/* The table for a result of gesso_job_bench. */
void command_print_bench(const app_options *o, const json_t *result);

/* The chart for a result of gesso_job_explain. */
void command_print_plan(const app_options *o, const json_t *result);

#endif
