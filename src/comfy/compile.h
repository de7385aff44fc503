/* All that a class's `compile` needs. It reads its inputs, adds tasks to the workflow, and describes its
 * outputs.
 *
 * The first failure sticks. After it the functions here do nothing: they give tensors that have a shape but
 * no value, and NULL for memory and models. */
#ifndef GESSO_COMFY_COMPILE_H
#define GESSO_COMFY_COMPILE_H

#include "comfy/values.h"
#include "workflow/workflow.h"

/* What an output node shows. */
typedef struct comfy_showing {
    json_t *output; /* as in `executed`; NULL until there is something */
    int unsaved;    /* how many of its saving tasks are still to come */
} comfy_showing;

typedef struct comfy_held {
    void *item;
    struct comfy_held *next;
} comfy_held;

/* One compilation, which lasts as long as its job. */
typedef struct comfy_call {
    const gesso_comfy_graph *graph;
    const gesso_comfy_job_options *options;
    comfy_stock *stock;
    gesso_workflow *workflow; /* its `error` is the compilation's */
    mem_heap heap;
    mem_arena memory;
    const comfy_node *node; /* being compiled, or at fault */

    comfy_value **values;    /* for each of the graph's nodes, its outputs and then its arguments */
    comfy_showing *showings; /* for each of the graph's nodes */
    comfy_held *files, *prompts;
    int64_t loaded_pixels;
    byte_buffer png_texts; /* the chunks that each saved picture gets */

    /* For each of the workflow's nodes: the graph's node that it was made for, and a digest of its arguments.
     */
    const comfy_node *owners[WORKFLOW_MAX_NODES];
    digest recipes[WORKFLOW_MAX_NODES];
} comfy_call;

/* ---- compile.c ---- */

/* Fills a call whose first three members are set. Clear it, after a failure too. */
gesso_status comfy_compile(comfy_call *c, gesso_error *err);
void comfy_call_clear(comfy_call *c);

static inline gesso_error *comfy_error(const comfy_call *c)
{
    return &c->workflow->error;
}

static inline bool comfy_ok(const comfy_call *c)
{
    return c->workflow->error.status == GESSO_OK;
}

#define comfy_fail(c, status, ...) (comfy_ok(c) ? err_set(comfy_error(c), status, __VA_ARGS__) : (void)0)

void comfy_warn(const comfy_call *c, const char *format, ...) UTIL_PRINTF(2, 3);

/* Zeroed memory, or a copy, that lasts as long as the job. */
void *comfy_alloc(comfy_call *c, size_t count, size_t item_bytes);
void *comfy_copy(comfy_call *c, const void *data, size_t bytes);
bool comfy_hold(comfy_call *c, comfy_held **list, void *item);

/* An input by its name: NULL if it was left out. The second is the nth link of a series, or NULL. */
const comfy_value *comfy_input_at(const comfy_call *c, const char *name);
const comfy_value *comfy_series_at(const comfy_call *c, const char *name, int index);
const char *comfy_type_at(const comfy_call *c, const char *name);

/* One that was left out has its default. A model's file gives its path, and a tensor none. */
double comfy_real(const comfy_call *c, const char *name);
int comfy_whole(const comfy_call *c, const char *name);
bool comfy_is_on(const comfy_call *c, const char *name);
const char *comfy_text(const comfy_call *c, const char *name);
int comfy_choice(const comfy_call *c, const char *name); /* its index */
const char *comfy_path(comfy_call *c, const char *name);
comfy_tensor comfy_tensor_at(const comfy_call *c, const char *name);

/* gesso_workflow_add, and the same for a kind whose parameters are comfy_task_inputs. The payload must last
 * as long as the job, and `key` must differ wherever it would give another result. A node that the workflow
 * has already is not added again. */
gesso_value comfy_add(comfy_call *c, const char *kind, const gesso_argument *arguments);
gesso_value comfy_add_task(comfy_call *c, const node_kind *kind, const void *payload, digest key,
                           const gesso_value *inputs, size_t count);
gesso_value comfy_add_model(comfy_call *c, gesso_model *opened);
gesso_value comfy_add_picture(comfy_call *c, const gesso_image *image);

/* For a kind whose state starts with a value_list, which gets the inputs. */
extern const node_parameter comfy_task_inputs[];

/* Python's round: halves go to the even number. It stays within what an int holds. */
static inline int comfy_round(double number)
{
    return (int)nearbyint(fmax(fmin(number, 1e9), -1e9));
}

/* ---- models.c ---- */

/* A denoiser's table of sigmas. */
typedef struct comfy_levels {
    int count;
    double shift;       /* of a flow */
    const float *table; /* of a diffusion model, rising; NULL for a flow */
} comfy_levels;

comfy_levels comfy_levels_of(comfy_call *c, const comfy_model *m);

/* `vae` is the file that is preferred, or NULL: any of the graph's that suits the denoiser will do. */
gesso_model *comfy_open_model(comfy_call *c, const comfy_model *m, const comfy_clip *clip, const char *vae);
gesso_model *comfy_open_part(comfy_call *c, opened_kind kind, const char *path);

/* The model as a value of the workflow, with LoRAs for its denoiser and for its text encoders. */
gesso_value comfy_with_loras(comfy_call *c, gesso_model *opened, const comfy_lora *denoiser,
                             const comfy_lora *encoder);

/* ---- sigmas.c ---- */

#define COMFY_SCHEDULERS \
    "simple|sgm_uniform|karras|exponential|ddim_uniform|beta|normal|linear_quadratic|kl_optimal"

/* At a place in the table, from 0 to count - 1, which need not be whole. */
double comfy_level_at(comfy_levels levels, double place);

/* The sigma after a share of the model's time, from infinity at 0 to zero at 1. */
double comfy_level_after(comfy_levels levels, double share);

/* `scheduler` is an index into COMFY_SCHEDULERS. With `discards`, it plans one more step and leaves out the
 * lowest level. Below a `denoise` of 1 the result is the end of a longer schedule, and at 0 it is empty. */
comfy_sigmas comfy_schedule(comfy_call *c, comfy_levels levels, int scheduler, int steps, double denoise,
                            bool discards);

/* From `most` to `least`, even in the root `rho`; or with INFINITY, in the logarithm. Then 0. */
comfy_sigmas comfy_schedule_between(comfy_call *c, int steps, double most, double least, double rho);

comfy_sigmas comfy_last_steps(comfy_sigmas sigmas, int steps);

/* ---- passes.c ---- */

typedef struct comfy_sampling {
    comfy_guider guider;
    comfy_noise noise;
    const char *sampler; /* by ComfyUI's name */
    comfy_sigmas sigmas;
    comfy_latent latent;
} comfy_sampling;

/* Unless `estimate` is NULL, it gets the denoiser's last estimate. */
comfy_latent comfy_sample(comfy_call *c, const comfy_sampling *s, comfy_latent *estimate);

/* ---- tasks/prompts.c ---- */

/* A conditioning for the workflow's model `reader`, which is `m` with its LoRAs. Unless `summary` is none, it
 * replaces the prompt's. */
gesso_value comfy_read_prompt(comfy_call *c, const comfy_model *m, gesso_value reader,
                              const comfy_prompt *prompt, comfy_tensor summary);

/* ---- tasks/networks.c ---- */

/* The picture is cropped about its centre to whole cells. */
comfy_tensor comfy_encode(comfy_call *c, const char *vae, comfy_tensor picture);
comfy_tensor comfy_decode(comfy_call *c, const char *vae, comfy_tensor latent);
comfy_tensor comfy_upscale(comfy_call *c, const char *upscaler, comfy_tensor picture);
int comfy_cell_of(comfy_call *c, const char *vae); /* the side, in pixels, of a position of its latent */

/* ---- tasks/saving.c ---- */

typedef enum saving_place { SAVE_TO_OUTPUT, SAVE_TO_TEMP, SAVE_TO_STORE } saving_place;

typedef struct comfy_saving {
    saving_place place;
    const char *member; /* of the node's output, which lists the files */
    const char *prefix; /* of their names; the store has none */
    const char *ending; /* after the counter */
} comfy_saving;

/* Each picture of the batch becomes a PNG file. */
void comfy_save(comfy_call *c, comfy_tensor pictures, comfy_saving how);

/* Takes `shown`, and makes it a member of the node's output. */
void comfy_show(comfy_call *c, const char *member, json_t *shown);

/* For the job, before it runs: spares each saving task whose files an earlier job has written. */
gesso_status saving_recall(comfy_call *c, gesso_job *job, gesso_error *err);

/* ---- classes/files.c ---- */

/* A picture file's colours, and its alpha, which is none if all of it is opaque. */
comfy_tensor comfy_load_picture(comfy_call *c, const void *file, size_t bytes, comfy_tensor *alpha);

/* ---- classes/conditioning.c and classes/controls.c ---- */

/* A copy of the entries for the caller to change, which `out` gets. NULL after a failure, when `out` has
 * none. */
comfy_entry *comfy_change_entries(comfy_call *c, comfy_conditioning given, comfy_conditioning *out);

comfy_conditioning comfy_add_reference(comfy_call *c, comfy_conditioning given, comfy_tensor latent);

/* A list with one more. */
const comfy_control *comfy_add_control(comfy_call *c, const comfy_control *before, comfy_control added);

#endif
