/* ComfyUI's graphs: checked as ComfyUI checks them, compiled into one workflow, and run as one job.
 *
 * PROVISIONAL: this header may still change between releases. gesso.h does not.
 *
 *     gesso_comfy_open(&options, &comfy, &err);
 *     if (gesso_comfy_read(comfy, text, strlen(text), NULL, &graph, &refusal, &err) == GESSO_OK &&
 *         gesso_comfy_plan(graph, NULL, &job, &refusal, &err) == GESSO_OK)     -- refused here,
 *         gesso_comfy_run(job, &err);                                          -- or it finishes
 *
 * The contract of gesso.h holds here too. The functions under "Running" use the session's runtime, so they
 * are for one thread at a time. Any thread may call the others at any time, also while a job runs. Destroy a
 * job before its graph, and a graph before its session. docs/comfyui-nodes.md lists the nodes.
 */
#ifndef GESSO_COMFY_H
#define GESSO_COMFY_H

#include "gesso.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Sessions: folders, and the models that stay open between graphs ---- */

typedef struct gesso_comfy gesso_comfy;

/* Zero or NULL means the default in every field. */
typedef struct gesso_comfy_options {
    size_t size;
    const gesso_engine_options *engine; /* its devices, precision, threads and limits; not its files */

    const char
        *models_folder; /* it holds checkpoints/, diffusion_models/, text_encoders/, vae/ and the rest */
    const char *input_folder, *output_folder, *temp_folder; /* a node that needs a missing one is refused */

    /* A store of picture files by id, for the nodes of Krita's plugin. Any thread may call them. The first
     * gives memory from malloc, and the second writes a new id. */
    gesso_status (*get_picture)(const char *id, void **file, size_t *bytes, void *user, gesso_error *err);
    gesso_status (*put_picture)(const void *file, size_t bytes, const char *format, char id[64], void *user,
                                gesso_error *err);
    void *user;
} gesso_comfy_options;

/* It opens no device and reads no folder. */
gesso_status gesso_comfy_open(const gesso_comfy_options *options, gesso_comfy **comfy, gesso_error *err);
void gesso_comfy_close(gesso_comfy *comfy);

/* One more folder for a kind of model, such as "loras" or "unet", searched first or last. Add all before
 * other threads use the session. An unknown kind gives GESSO_UNSUPPORTED. */
gesso_status gesso_comfy_add_folder(gesso_comfy *comfy, const char *kind, const char *folder, int is_first,
                                    gesso_error *err);

/* The kinds of model, for index 0, 1, ...; NULL past the last. */
const char *gesso_comfy_folder_kind(int index);

/* A JSON array, for gesso_free, of the names of a kind's files. The kind "input" has the pictures there. */
gesso_status gesso_comfy_list_files(const gesso_comfy *comfy, const char *kind, char **json,
                                    gesso_error *err);

/* The path of a listed model, for gesso_free. */
gesso_status gesso_comfy_find_model(const gesso_comfy *comfy, const char *kind, const char *name, char **path,
                                    gesso_error *err);

/* The path that a picture's name stands for, for gesso_free. The file need not exist. `type` is "input",
 * "output" or "temp", unless the name ends in one, as "a.png [temp]" does. `subfolder` may be NULL. A name
 * that would leave the folder gives GESSO_BAD_ARGUMENT. */
gesso_status gesso_comfy_picture_path(const gesso_comfy *comfy, const char *type, const char *subfolder,
                                      const char *name, char **path, gesso_error *err);

/* ComfyUI's /object_info, for gesso_free: of one class, or with NULL of all. With `with_refused`, it also has
 * the classes that Gesso knows but cannot run, which a reader of saved workflows needs. */
gesso_status gesso_comfy_object_info(const gesso_comfy *comfy, const char *class_name, int with_refused,
                                     char **json, gesso_error *err);

/* ---- Graphs ----
 *
 * Where a function has `refusal`, that may be NULL. Otherwise a failure sets it to the body of ComfyUI's
 * answer 400, with `error` and `node_errors`, for gesso_free. `err` then lists the same faults, as far as
 * they fit. */

typedef struct gesso_comfy_graph gesso_comfy_graph;

/* Gives the graph in the API format, for gesso_free. `data` is a file: JSON in that format or as ComfyUI's
 * editor saves it, or a PNG or WebP picture that ComfyUI made. `changes` is NULL, or texts such as
 * "3.seed=42" that end with NULL. `seed` picks among each {a|b} in the editor's prompts. Unless
 * `extra_pnginfo` is NULL, it gets the editor's workflow for gesso_comfy_job_options; or NULL if there is
 * none, or it has been changed. */
gesso_status gesso_comfy_convert(const gesso_comfy *comfy, const void *data, size_t bytes,
                                 const char *const *changes, uint64_t seed, char **graph,
                                 char **extra_pnginfo, gesso_error *err);

/* Reads a graph in ComfyUI's API format, and checks its classes, links, values and file names. It opens no
 * model. A number may be a string, as a seed above 2^63 must be for many JSON libraries. `outputs` names the
 * output nodes to run, and ends with NULL; or it is NULL for all. */
gesso_status gesso_comfy_read(gesso_comfy *comfy, const char *json, size_t bytes, const char *const *outputs,
                              gesso_comfy_graph **graph, char **refusal, gesso_error *err);
void gesso_comfy_graph_destroy(gesso_comfy_graph *graph);

/* The ids of the output nodes that will run, for index 0, 1, ...; NULL past the last. */
const char *gesso_comfy_graph_output(const gesso_comfy_graph *graph, int index);

/* Refuses what gesso_comfy_plan would: models that do not suit each other, shapes and memory. It plans for a
 * stand-in of the session's devices as they last were, so another job may be running. */
gesso_status gesso_comfy_rehearse(const gesso_comfy_graph *graph, char **refusal, gesso_error *err);

/* ---- Running ---- */

/* Makes the session share this runtime, of which it holds a reference. It closes the models that it had open
 * in another. With NULL it only closes them, and lets its runtime go. */
void gesso_comfy_use_runtime(gesso_comfy *comfy, gesso_runtime *runtime);

/* The one that it was given, or that gesso_comfy_plan has opened for want of one; or NULL. */
gesso_runtime *gesso_comfy_runtime(const gesso_comfy *comfy);

typedef struct gesso_comfy_job gesso_comfy_job;

/* Each member may be zero. `node` is a node's id in the graph. The callbacks are as those of gesso_request.
 */
typedef struct gesso_comfy_job_options {
    size_t size;
    const char *extra_pnginfo; /* a JSON object, each member of which becomes a text of the saved pictures */
    const char *output_folder; /* in place of the session's */
    gesso_preview preview;
    int no_metadata; /* saved pictures hold neither the graph nor `extra_pnginfo` */

    void (*on_cached)(const char *const *nodes, size_t count, void *user); /* once, before any node runs */
    void (*on_executing)(const char *node, void *user);
    void (*on_step)(const char *node, int done, int total, void *user);
    void (*on_preview)(const char *node, const gesso_image *preview, void *user);
    void (*on_executed)(const char *node, const char *output_json, void *user); /* for each output node */
    void (*on_progress)(const gesso_progress *progress, void *user);            /* of the whole job */
    void (*on_warning)(const char *message, void *user);

    /* If this is set, it gets each PNG file that a node would have written. `name` is the one that the file
     * would have had within its folder, and `is_preview` tells the temp folder from the output folder. */
    gesso_status (*on_file)(const char *node, const char *name, int is_preview, const void *file,
                            size_t bytes, void *user, gesso_error *err);
    void *user;
} gesso_comfy_job_options;

/* Opens the graph's models, reads its pictures, and plans it whole. `options` may be NULL. */
gesso_status gesso_comfy_plan(const gesso_comfy_graph *graph, const gesso_comfy_job_options *options,
                              gesso_comfy_job **job, char **refusal, gesso_error *err);
void gesso_comfy_job_destroy(gesso_comfy_job *job);

/* For gesso_job_cancel, gesso_job_explain and gesso_job_report. It lasts as long as `job`. */
gesso_job *gesso_comfy_job_plan(const gesso_comfy_job *job);

/* Runs the nodes that have changed since earlier jobs, and saves what the output nodes say. */
gesso_status gesso_comfy_run(gesso_comfy_job *job, gesso_error *err);

/* After a run that failed or was cancelled: the id and the class of the node that it had reached. */
void gesso_comfy_failed_node(const gesso_comfy_job *job, const char **node_id, const char **class_name);

#ifdef __cplusplus
}
#endif

#endif
