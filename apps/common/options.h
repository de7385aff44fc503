/* A command line, parsed and checked. Every program and command shares this one parser. */
#ifndef GESSO_APPS_OPTIONS_H
#define GESSO_APPS_OPTIONS_H

#include "base/json.h"
#include "base/str.h"
#include "request/settings.h"

#include <stdio.h>

typedef enum app_command {
    APP_SD_CLI = 1 << (FOR_BITS + 0),
    APP_RUN = 1 << (FOR_BITS + 1),
    APP_BENCH = 1 << (FOR_BITS + 2),
    APP_DEVICES = 1 << (FOR_BITS + 3),
    APP_INSPECT = 1 << (FOR_BITS + 4),
    APP_PLAN = 1 << (FOR_BITS + 5),
    APP_CONVERT = 1 << (FOR_BITS + 6),
    APP_UPSCALE = 1 << (FOR_BITS + 7),
    APP_PULL = 1 << (FOR_BITS + 8),
    APP_LIST = 1 << (FOR_BITS + 9),
    APP_SD_SERVER = 1 << (FOR_BITS + 10),
    APP_SERVE = 1 << (FOR_BITS + 11),
    APP_VERIFY = 1 << (FOR_BITS + 12),
    APP_PREPROCESS = 1 << (FOR_BITS + 13),
} app_command;

enum { APP_SERVERS = APP_SD_SERVER | APP_SERVE, APP_STAND_INS = APP_SD_CLI | APP_SD_SERVER };

/* Pointers lead into argv, or into the memory of `settings`. */
typedef struct app_options {
    app_command command;
    int print_workflow;
    job_settings settings; /* the library's options. Its `model` is another command's operand too */

    int help, help_all, version, list_devices, check, json, color, verbose;
    const char *log_level, *mode;

    const char *prompts;
    int line;              /* of `prompts`, from 1, for the job that it describes */
    bool output_is_folder; /* as it was given; `output` is then the usual name within it */
    const char *output, *report, *preview_path;
    int first_index, repeats;

    settings_list axes; /* of a grid */
    char **operands;    /* of gesso upscale */
    int operand_count;
    bool is_of_series; /* a cell of a grid, or one of many pictures to upscale, whose name is numbered */
    const gesso_request *named; /* that of the picture which is being named, once it is known */

    const char *workflow;
    settings_list changes; /* to its inputs */
    const char *job_flag;  /* the last that was given of those that a workflow has no use for */

    const char *image, *metadata_format;
    int convert_names, metadata_brief;

    const char *listen_ip, *html_path, *models_folder, *api_key, *api_keys, *allowed_hosts, *allowed_origins,
        *instance;
    const char *output_folder, *input_folder, *comfy_frontend, *comfy_templates;
    int listen_port, user_jobs, allow_downloads;
    float idle_seconds;
} app_options;

_Static_assert(offsetof(app_options, settings) > 0, "settings_store tells the two apart by their addresses");

/* `argv` holds what follows the program's and the command's name. Parsing stops at --help, --version or
 * --list-devices. GESSO_BAD_ARGUMENT means that the usage would help. Clear the settings, after a failure
 * too. */
gesso_status options_parse(app_options *o, app_command command, int argc, char **argv, gesso_error *err);

/* Takes a file as the workflow, and refuses the flags that would then do nothing. */
gesso_status options_use_workflow(app_options *o, const char *path, gesso_error *err);

/* The opposite, for a job that has none. */
gesso_status options_refuse_workflow_flags(const app_options *o, gesso_error *err);

/* Sets an option of a single job from a line of a batch, by its flag or its name. */
gesso_status options_set_from_line(app_options *o, const char *key, const json_t *value, gesso_error *err);

/* Finds the row for such a key, and gives its flag in `flag`, which the use's label points to. */
gesso_status options_find_key(const app_options *o, const char *key, char flag[STR_ITEM_BYTES],
                              const option_group **group, option_use *use, gesso_error *err);

/* Lists the flags that `command` takes: all, or those of a list written "--a, --b". */
void options_print_help(FILE *stream, app_command command);
void options_print_some(FILE *stream, app_command command, const char *flags);

#endif
