/* A command line, parsed and checked. Every program and command shares this one parser. */
#ifndef GESSO_APPS_OPTIONS_H
#define GESSO_APPS_OPTIONS_H

#include "common/placement.h"

#include <stdio.h>

typedef enum app_command {
    APP_SD_CLI = 1 << 0,
    APP_RUN = 1 << 1,
    APP_BENCH = 1 << 2,
    APP_DEVICES = 1 << 3,
    APP_INSPECT = 1 << 4,
    APP_PLAN = 1 << 5,
} app_command;

/* A setting that was not given is NULL, 0 or, for a float, NaN. Constant strings point into argv. */
typedef struct app_options {
    app_command command;
    bool help, version, list_devices, json, color;
    const char *log_level;

    const char *model; /* or the file to inspect */
    const char *diffusion_model, *text_encoder, *autoencoder;
    const char *variant, *prediction, *vae_format;

    placement placement;
    const char *without, *precision, *weight_type;
    const char *device_profile;
    float max_buffer_mib, max_ram_gib; /* 0 for no cap */
    int threads;
    bool no_mmap;

    char *prompt, *negative_prompt;
    char *encoded_prompt; /* `prompt` without its tags */
    bool prompt_weights;
    int width, height, steps, batch_count;
    float cfg_scale, eta, flow_shift;
    bool has_seed;
    uint64_t seed;
    const char *sampler, *scheduler, *rng, *sampler_rng;
    float *sigmas;
    int sigma_count;

    const char *output, *report;
    int first_index, repeats;
    bool no_metadata;

    /* These reach the metadata and nothing else. */
    float guidance, strength;
    int clip_skip;
} app_options;

/* `argv` holds what follows the program's and the command's name. Parsing stops at --help, --version or
 * --list-devices. GESSO_BAD_ARGUMENT means that the usage would help. Clear `o`, after a failure too. */
gesso_status options_parse(app_options *o, app_command command, int argc, char **argv, gesso_error *err);
void options_clear(app_options *o);

/* Lists the flags that `command` takes. */
void options_print_help(FILE *stream, app_command command);

#endif
