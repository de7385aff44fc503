/* All that a kind of node needs: how it declares its parameters, the values that pass between nodes, and what
 * it may ask of its job. docs/extending.md goes through an example.
 *
 * A node is a line of a workflow. When the workflow is planned, each node that is needed becomes a task, with
 * a state of its own. A kind's three functions then get the task and that state:
 *
 *     infer   checks the inputs' shapes, sets the output's, and asks for memory. No input has data yet.
 *     build   writes the graphs that will run on a device. It may be called again for the same task.
 *     run     computes the output. It must not allocate.
 */
#ifndef GESSO_WORKFLOW_NODE_H
#define GESSO_WORKFLOW_NODE_H

#include "base/json.h"
#include "pictures/colour.h"
#include "runtime/model.h"

#include <math.h>

enum {
    NODE_MAX_SIDE = 8192, /* in pixels, of what a model paints or is shown */
    NODE_MAX_STEPS = 10000
};

typedef struct task task;

/* ---- Values ---- */

/* Bits, so that a parameter can accept several. */
typedef enum value_type {
    VALUE_MODEL = 1,
    VALUE_UPSCALER = 2,
    VALUE_CONDITIONING = 4,
    VALUE_LATENT = 8,
    VALUE_PICTURE = 16, /* bytes: [height, width, 3 or 4] */
    VALUE_MASK = 32,    /* bytes: [height, width] */
    VALUE_FILE = 64,    /* one that was written. No node takes it */
    VALUE_CONTROL = 128,
    VALUE_VISION = 256,
    VALUE_DETECTIONS = 512, /* see nodes/vision.h */
    VALUE_TENSOR = 1024,    /* floats: [frames, channels, height, width]. Only ComfyUI's graphs have them */
    VALUE_LIKE_INPUT = 0    /* for a kind that gives what its first parameter is given */
} value_type;

/* A model, and all that nodes have changed about it. */
typedef struct model_use {
    gesso_model *opened;
    const lora_request *loras;
    size_t lora_count;
    bool seamless_x, seamless_y;

    /* The composed LoRAs, once task_open_loras has been called for that card. */
    struct composed_loras {
        bool is_open;
        model_loras *set; /* NULL if they change nothing */
    } composed[RUNTIME_MAX_CARDS];
} model_use;

/* The start of a changed model. */
static inline model_use model_use_like(const model_use *use)
{
    return (model_use){use->opened, use->loras, use->lora_count, use->seamless_x,
                       .seamless_y = use->seamless_y};
}

/* One text's share of a conditioning. */
typedef struct prompt_term {
    const struct value *text; /* a "text" node's */
    float weight;
    const uint8_t *steps;       /* for each step from the first, whether it counts then; NULL for always */
    const struct value *region; /* the mask of where it counts; NULL for everywhere */
} prompt_term;

/* A control with its settings. Its value's data is its features, then its reach. */
typedef struct steering {
    control_use use;
    float start, end; /* as shares of the steps that run */
    int64_t feature_count, reach_count;
} steering;

typedef struct value {
    value_type type;
    task *maker;
    digest key; /* of all that goes into it. It is set before `infer`, which may change it */

    void *data; /* only while `run` is called; NULL for an empty latent */
    int64_t bytes;

    int width, height; /* in pixels, for a latent too */
    int frames, channels;
    colour_profile profile; /* of a picture; without bytes for sRGB */

    model_use *model;   /* a model; or the one whose latent or conditioning this is */
    const void *paused; /* of a latent that a sampler left unfinished: that task's state */

    const prompt_term *terms; /* of a conditioning */
    size_t term_count;
    const model_prompt *prompt; /* of a text, whose data is its context: [height, width] */
    const steering *steering;   /* of a control, whose size is zeros if it suits any latent */
} value;

static inline model_size value_size(const value *v)
{
    return (model_size){v->width, v->height};
}

static inline gesso_image value_image(const value *v)
{
    return (gesso_image){v->width, v->height, v->channels, v->data};
}

static inline const model *value_networks(const value *v)
{
    return &v->model->opened->networks;
}

static inline gesso_picture value_picture(const value *v)
{
    return (gesso_picture){value_image(v), v->profile.bytes ? v->profile.data : NULL, v->profile.bytes, NULL};
}

void latent_shape(value *latent, model_use *use, model_size size);

/* Refuses a latent that is empty, or means something else to this model. `what` names it. */
gesso_status latent_check(const value *latent, const gesso_model *reader, const char *what, gesso_error *err);

/* Refuses a mask of another size than a picture's or a latent's. */
gesso_status mask_check(const value *mask, const value *masked, gesso_error *err);

/* ---- Parameters ---- */

/* Each names the C type of the state's member that gets the argument. */
typedef enum parameter_type {
    PARAMETER_VALUE,  /* const value * */
    PARAMETER_VALUES, /* value_list: the argument may be repeated */
    PARAMETER_WHOLE,  /* int */
    PARAMETER_REAL,   /* float */
    PARAMETER_SWITCH, /* bool */
    PARAMETER_CHOICE, /* int: the text's index among `choices` */
    PARAMETER_TEXT,   /* const char * */
    PARAMETER_SEED,   /* uint64_t */
    PARAMETER_NUMBERS /* number_list */
} parameter_type;

typedef struct value_list {
    const value **items;
    size_t count;
} value_list;

typedef struct number_list {
    const float *items;
    size_t count;
} number_list;

typedef struct node_parameter {
    const char *name;
    parameter_type type;
    size_t offset;
    bool is_required;
    unsigned accepts;   /* for values: their types */
    double least, most; /* for numbers */
    double usual;       /* what a number, a switch or a choice is if it is left out. Others are zero then */
    const char *(*choices)(int index); /* NULL past the last */
} node_parameter;

/* The start of a row for a member of the file's own `state` struct. */
#define PARAMETER(member, kind) .name = #member, .type = PARAMETER_##kind, .offset = offsetof(state, member)
#define REQUIRED(member, kind) PARAMETER(member, kind), .is_required = true

/* ---- Kinds ---- */

typedef struct node_kind {
    const char *name, *summary;
    value_type gives;
    const node_parameter *parameters; /* ended by a row without a name */
    size_t state_bytes;

    gesso_status (*infer)(task *t, void *state, gesso_error *err);

    /* The rest may be NULL. Without `run`, the output only refers to the inputs, which last as long as it. */
    gesso_status (*build)(task *t, void *state, gesso_error *err);
    gesso_status (*run)(task *t, void *state, gesso_error *err);
    void (*clear)(void *state); /* also after `infer` has failed */

    /* A kind that has this is a sampler: its result depends on the seed, and the report has its settings. */
    json_t *(*describe)(const task *t, const void *state);

    bool is_cached;  /* its result is small and costly, so later jobs may take it from the cache */
    bool has_effect; /* it runs though nothing reads or keeps its result */

    /* A result may be absent, as is the third face of a picture with two. Its data is then zeros. A task with
     * an absent input does not run, and is absent itself, unless its kind `takes_absent`. */
    bool may_be_absent, takes_absent;
} node_kind;

/* ---- In `infer` ---- */

value *task_output(task *t);

/* What a node of the three kinds for inputs was given. */
const void *task_payload(const task *t);

/* Each shapes the output and asks for its memory. A mask is a picture of one channel. */
gesso_status task_give_picture(task *t, model_size size, int channels, gesso_error *err);
gesso_status task_give_latent(task *t, model_use *use, model_size size, gesso_error *err);
gesso_status task_give_context(task *t, model_use *use, const model_prompt *prompt, prompt_term *term,
                               gesso_error *err);
gesso_status task_give_bytes(task *t, int64_t bytes, gesso_error *err);

/* Asks for memory that the task has to itself during `run`, and that holds anything at first. `pointer` is
 * the address of a member of the state, which is set by then. */
gesso_status task_scratch(task *t, void *pointer, int64_t bytes, gesso_error *err);

/* Small memory that is there at once, and lasts as long as the job. */
mem_arena *task_memory(task *t);

/* Puts other memory that the task holds on the job's account. */
void task_hold(task *t, int64_t bytes);

/* The task will also read this value, which is not among its arguments. It may be NULL. */
gesso_status task_read(task *t, const value *v, gesso_error *err);

/* For a sampler: how many steps it will report, at which size, and from which seed. */
void task_will_sample(task *t, int steps, model_size size, uint64_t seed);

/* The runtime's cards that this task has to itself: one; or all, if the job makes a single picture. Wherever
 * a function takes a `card`, that counts these from 0. */
int task_cards(const task *t);
int task_card(const task *t); /* the first of them, among the runtime's */

/* Composes the model's LoRAs, for the graphs of its text encoder and its denoiser. The result may be NULL. */
gesso_status task_open_loras(task *t, model_use *use, int card, const model_loras **set, gesso_error *err);

/* Gives the user a warning, unless the job has already. Its second argument is the task. */
void task_send_warning(const char *message, void *t);

bool task_wants_previews(const task *t);

/* Makes the job reserve what task_save needs for this picture. */
gesso_status task_will_save(task *t, const value *picture, const char *path, const char *parameters,
                            gesso_error *err);

/* ---- In `build` ---- */

/* A graph on its device. */
typedef struct program {
    run_program run; /* write into its `graph` */
    const char *name;
    task *maker;
    gesso_model *model;
    model_role role;
    const ckpt *file;
    runtime_device *device;
    int runs;
    digest shape;
} program;

typedef struct program_options {
    const char *name; /* as plans show it */
    model_use *model;
    model_role role; /* which part of the model, and so which device */
    int card;
    int runs;         /* about how often it will run, unless once. The weights of those that run most stay */
    bool is_heavy;    /* its matrices are large enough for `weight_type`; and a denoiser's, for 8 bits */
    const ckpt *file; /* for messages, unless it is the role's */

    /* Unless zeros: programs of the same model and shape are one. Only its `maker` writes its graph. */
    digest shape;
} program_options;

gesso_status task_add_program(task *t, program_options options, program **result, gesso_error *err);

/* The name that the workflow gave the task's main program, or `usual`. */
const char *task_stage(const task *t, const char *usual);

/* Whether the task may take this much more of the host's memory to save time. If the job then does not fit,
 * it is built again, and the answer is no. */
bool task_may_spend(task *t, int64_t host_bytes);

/* ---- In `run` ---- */

/* For a kind that `may_be_absent`, in place of writing its output. */
void task_give_nothing(task *t);
bool value_is_absent(const value *v);

/* The nth input or output of this name. */
static inline run_port program_port(const program *p, const char *name, int nth)
{
    return run_find_port(&p->run, name, nth);
}

/* task_start may return before the work is done. If it succeeds, task_finish must follow on its thread. */
gesso_status task_start(task *t, program *p, gesso_error *err);
gesso_status task_finish(task *t, program *p, gesso_error *err);
gesso_status task_execute(task *t, program *p, gesso_error *err);

/* Threads for arithmetic on the host; and a thread for each card, for a task that has several. */
pool *task_threads(const task *t);
pool *task_crew(const task *t);

/* What the job adds to each seed for this picture. */
uint64_t task_seed_offset(const task *t);
int task_picture_index(const task *t); /* in the batch; -1 if the job makes one */

/* For a sampler. A step's time runs from the last of the first two calls to the next task_time_step. */
void task_start_steps(task *t);
void task_end_step(task *t);
int task_time_step(task *t); /* returns how many steps the picture has had */
void task_relieve(task *t,
                  const program *p); /* before a step: makes room if other programs need the device */
void task_count_reuse(task *t);      /* of an answer that was guessed, and not computed */
void task_preview(task *t, const gesso_image *image, int step);

/* Shows a result on its way to whoever verifies the job, who may replace it. */
void task_show(task *t, const char *stage, void *data, int64_t rows, int64_t cols, dtype type);

gesso_status task_save(task *t, const gesso_picture *picture, const char *path, gesso_error *err);

#endif
