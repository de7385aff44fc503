/* Workflows: any graph of samplers, models and pictures, planned and reserved as one job.
 *
 * PROVISIONAL: this header may still change between releases. gesso.h does not.
 *
 *     gesso_value model = gesso_workflow_model(w, opened);
 *     gesso_value text = gesso_workflow_add(w, "text",
 *         GESSO_ARGUMENTS({"model", .value = model}, {"text", .text = "a red circle"}));
 *     gesso_value empty = gesso_workflow_add(w, "empty", GESSO_ARGUMENTS({"model", .value = model}));
 *     gesso_value latent = gesso_workflow_add(w, "sample", GESSO_ARGUMENTS(
 *         {"model", .value = model}, {"positive", .value = text}, {"latent", .value = empty}));
 *     gesso_workflow_keep(w, gesso_workflow_add(w, "decode", GESSO_ARGUMENTS({"latent", .value = latent})));
 *     if (gesso_job_plan(w, NULL, &job, &err) == GESSO_OK)     -- refused here,
 *         gesso_job_run(job, &err);                            -- or it finishes
 *
 * The contract of gesso.h holds here too. A runtime and all that is made from it are used by one thread at a
 * time. Each thing keeps alive what it was made from, so they may be closed in any order. docs/workflows.md
 * lists the kinds of node.
 */
#ifndef GESSO_WORKFLOW_H
#define GESSO_WORKFLOW_H

#include "gesso.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Runtimes: devices, threads, the caches of weights and results, and one account of memory ---- */

/* It reads `device`, `without`, `device_profile`, `threads` and the limits on memory. */
gesso_status gesso_runtime_open(const gesso_engine_options *options, gesso_runtime **runtime,
                                gesso_error *err);
void gesso_runtime_close(gesso_runtime *runtime);

/* ---- Models ---- */

typedef struct gesso_model gesso_model;

/* A denoiser with its text encoders and VAE. It reads the options for files, precision and the devices of
 * its parts. A file that is open in the runtime already is shared, and so are its weights on a device. */
gesso_status gesso_model_open(gesso_runtime *runtime, const gesso_engine_options *options,
                              gesso_model **opened, gesso_error *err);

/* The same for an ESRGAN model, whose file is `model`. */
gesso_status gesso_model_open_upscaler(gesso_runtime *runtime, const gesso_engine_options *options,
                                       gesso_model **opened, gesso_error *err);

/* The same for Depth Anything V2 or a YOLOv8 detector, whichever the file is. */
gesso_status gesso_model_open_vision(gesso_runtime *runtime, const gesso_engine_options *options,
                                     gesso_model **opened, gesso_error *err);
void gesso_model_close(gesso_model *opened);

/* As gesso_engine_describe. */
gesso_status gesso_model_describe(const gesso_model *opened, char **json, gesso_error *err);

/* An engine's own, which last as long as it does. */
gesso_runtime *gesso_engine_runtime(const gesso_engine *engine);
gesso_model *gesso_engine_model(const gesso_engine *engine);

/* ---- Workflows ---- */

typedef struct gesso_workflow gesso_workflow;

/* What a node gives. It belongs to one workflow. Zero is no value. */
typedef struct gesso_value {
    int id;
} gesso_value;

/* Set the name and the one member that suits the parameter. An argument whose value is zero, whose text or
 * numbers are NULL, or whose number is NaN counts as left out. */
typedef struct gesso_argument {
    const char *name;
    gesso_value value;
    double number; /* for a switch, 0 or 1 */
    const char *text;
    uint64_t seed;
    const float *numbers;
    size_t count; /* of `numbers` */
} gesso_argument;

/* A list of arguments, ended by one without a name. */
#define GESSO_ARGUMENTS(...) ((const gesso_argument[]){__VA_ARGS__, {.name = NULL}})

gesso_status gesso_workflow_create(gesso_runtime *runtime, gesso_workflow **workflow, gesso_error *err);
void gesso_workflow_destroy(gesso_workflow *workflow);

/* The functions that add a node copy what they are given. After a failure they give no value and ignore
 * every call, and the failure is reported by gesso_workflow_check and gesso_job_plan. */
gesso_value gesso_workflow_add(gesso_workflow *workflow, const char *kind, const gesso_argument *arguments);
gesso_value gesso_workflow_model(gesso_workflow *workflow, gesso_model *opened);

/* A picture of one channel is a mask, which is white where it marks. */
gesso_value gesso_workflow_picture(gesso_workflow *workflow, const gesso_picture *picture);

/* A latent of the model `owner`, as gesso_result has it. */
gesso_value gesso_workflow_latent(gesso_workflow *workflow, gesso_value owner, int channels, int height,
                                  int width, const float *values);

/* Adds the node for a preprocessor as gesso_control names it. Only "depth" needs `estimator`, a vision model.
 */
gesso_value gesso_workflow_preprocess(gesso_workflow *workflow, gesso_value picture, const char *preprocessor,
                                      gesso_value estimator);

/* A job runs only what its kept values and its "save" nodes need. */
void gesso_workflow_keep(gesso_workflow *workflow, gesso_value kept);

gesso_status gesso_workflow_check(const gesso_workflow *workflow, gesso_error *err);

/* The kinds of node and their parameters as JSON, for gesso_free. */
gesso_status gesso_node_kinds(char **json, gesso_error *err);

/* ---- Jobs ---- */

/* Each member is as in gesso_request, and may be zero. */
typedef struct gesso_job_options {
    size_t size;
    int batch_count;
    const char *output_format;
    void (*on_progress)(const gesso_progress *progress, void *user);
    void (*on_preview)(const gesso_image *preview, int step, void *user);
    void (*on_warning)(const char *message, void *user);
    gesso_status (*on_result)(gesso_job *job, int index, void *user, gesso_error *err);
    void *user;
} gesso_job_options;

/* Plans the workflow as it is now; `options` may be NULL. The job is one of gesso.h's. gesso_job_picture and
 * gesso_job_save take the first picture that was kept, and gesso_job_image the last. */
gesso_status gesso_job_plan(gesso_workflow *workflow, const gesso_job_options *options, gesso_job **job,
                            gesso_error *err);

/* A picture or a mask; or the values of a latent, [channels, frames, height, width], or of a text's context,
 * [1, 1, rows, columns]. */
typedef struct gesso_result {
    gesso_picture picture;
    const float *values;
    int channels, frames, height, width;
} gesso_result;

/* A value that was kept, once a run has succeeded or during `on_result`. The job owns the result's memory
 * until it goes on. */
gesso_status gesso_job_result(const gesso_job *job, gesso_value kept, gesso_result *result, gesso_error *err);

#ifdef __cplusplus
}
#endif

#endif
