/* A job: a workflow that has been planned whole, and is then reserved and run.
 *
 * Tasks that do not depend on the seed are shared: they run first, and once. The others repeat for each
 * picture of a batch. A lane is one copy of those, with a card of its own, so that lanes run side by side. */
#ifndef GESSO_WORKFLOW_JOB_H
#define GESSO_WORKFLOW_JOB_H

#include "pictures/image.h"
#include "workflow/workflow.h"

enum { JOB_MAX_BATCH = 1000000, JOB_REMEMBERED_WARNINGS = 64 };

typedef struct job_lane {
    gesso_job *job;
    int card;
    task **by_node; /* for each node: its task, which may be a shared one, or NULL */
    int picture;    /* of the batch */

    gesso_progress progress;
    double stage_start, step_start;
    double stage_seconds[GESSO_STAGE_DECODE + 1];
    double *step_seconds;
    int steps_done, passes_reused;
    int steps_skipped; /* of samplers whose input was absent */
    bool has_fallback; /* it has made the workflow's fallback, but not the picture itself */

    void *encoding; /* the memory that is reserved for saving; NULL once an encoder has been left it */
    gesso_error error;
} job_lane;

typedef struct task_link {
    void *item;
    struct task_link *next;
} task_link;

struct task {
    gesso_job *job;
    const node *node;
    job_lane *lane; /* the first, for a shared task */
    size_t index;   /* among the job's */
    void *state;
    value output;
    task_link *inputs, *programs; /* tasks, and programs */

    bool is_kept;
    bool is_spared;     /* an earlier job has had its effect */
    bool repeats;       /* it is a sampler, or comes after one */
    bool feeds_sampler; /* at any distance */
    bool may_be_absent;
    int steps;
    size_t last_reader; /* the index of the last task that needs its output */

    /* In this run. */
    bool is_needed, is_absent;
    cached_result *cached; /* if it is filled, the task takes its result from there; otherwise it fills it */
    gesso_picture shown;   /* if it is a picture that is kept */
};

/* A place in the job's block of host memory. */
typedef struct job_span {
    task *owner;
    void *pointer; /* the address of the pointer that is to get it */
    bool is_output;
    int64_t bytes, offset;
} job_span;

/* The most that a job may take. The host's figure includes all that is on its account. */
typedef struct job_budget {
    int64_t host_bytes;
    int64_t device_bytes[RUNTIME_MAX_DEVICES];
} job_budget;

/* What a job was short of: one of the runtime's devices, or one of these. */
enum { SHORT_OF_NOTHING = -2, SHORT_OF_HOST = -1 };

/* Sees what task_show is given. */
typedef void job_observer(void *user, const char *stage, void *data, int64_t rows, int64_t cols, dtype type);

struct gesso_job {
    gesso_runtime *runtime;
    gesso_workflow *workflow;
    size_t node_count; /* when it was planned */
    gesso_job_options options;
    mem_arena memory;
    int64_t task_bytes;    /* what tasks hold outside that arena */
    int64_t charged_bytes; /* both, once they are on the host's account */
    digest warnings[JOB_REMEMBERED_WARNINGS];
    size_t warning_count;

    /* ---- What `infer` has found ---- */
    task **tasks; /* in the order in which they run: the shared ones, then each lane's */
    size_t task_count, shared_count;
    job_lane lanes[RUNTIME_MAX_CARDS];
    int lane_count;
    task_link *lora_sets; /* which the job holds */
    model_size size;      /* for messages: that of the largest sampler, or of the picture */
    int size_multiple;    /* 0 without a sampler */
    uint64_t first_seed;
    const node *first_picture, *last_picture; /* of those that are kept, or NULL */

    job_span *spans;
    size_t span_count, span_capacity;
    int64_t block_bytes;    /* holds the spans */
    int64_t encoding_bytes; /* for each lane */

    /* ---- What `build` has made ---- */
    mem_arena built;
    run_program **programs; /* each is a `program`. Those that gain most from resident weights come first */
    size_t program_count, program_capacity;
    bool is_frugal, has_spent; /* see task_may_spend */

    /* ---- The plan ---- */
    bool is_planned;
    job_budget budget;
    int64_t planned_host_bytes; /* as job_host_plan gave it */
    run_layout layouts[RUNTIME_MAX_DEVICES];

    /* ---- Running ---- */
    void *block;
    int64_t reserved_bytes; /* the block and the lanes' encoding, once they are taken */
    uint64_t seed_offset;
    atomic_int cancelled, next_picture;
    const atomic_int *cancel_flag; /* `cancelled`, unless the job's owner has a flag of its own */
    run_watch watch;
    int64_t loaded_bytes;
    pthread_mutex_t callback_turn;
    bool is_measured; /* every task runs, whatever the cache holds, and no weight is given back */
    job_observer *observer;
    void *observer_user;
    void (*on_task)(const task *t, void *user); /* before each that is computed, with the options' `user` */

    job_lane *finished; /* the lane whose picture the caller is shown, or NULL */
    bool is_rescued;    /* that picture is the workflow's fallback */
    gesso_picture picture;
    gesso_image image;
    void *encoded; /* the last file that was encoded outside the reserved memory */

    struct job_figures {
        int64_t peak_bytes, largest_buffer_bytes, streamed_bytes; /* on the main device */
        int64_t uploaded_bytes, uploaded_before_bytes;            /* of weights, by this run and before it */
        atomic_llong given_back_bytes;
        long long allocations_while_sampling;
        int cached_nodes;
    } figures;
};

static inline run_list job_programs(const gesso_job *job)
{
    return (run_list){job->programs, job->program_count};
}

static inline program *job_program(const gesso_job *job, size_t index)
{
    return (program *)job->programs[index];
}

/* The device of the program that matters most, as an index. */
static inline size_t job_main_device(const gesso_job *job)
{
    return job->program_count > 0 ? (size_t)(job_program(job, 0)->device - job->runtime->devices) : 0;
}

static inline bool task_is_sampler(const task *t)
{
    return t->node->kind->describe != NULL;
}

/* Whether its `run` is still to be called in this run, or was. Only once the job is reserved. */
static inline bool task_is_computed(const task *t)
{
    return t->is_needed && t->node->kind->run && !(t->cached && t->cached->is_filled);
}

/* ---- job.c: from nodes to tasks ---- */

/* Infers the workflow's tasks and places their memory, but builds nothing. */
gesso_status job_create(gesso_workflow *w, const gesso_job_options *options, gesso_job **result,
                        gesso_error *err);

/* Fails if a file has changed that the first `node_count` nodes read; or that any node does. */
gesso_status job_check_first_files(const gesso_job *job, size_t node_count, gesso_error *err);

static inline gesso_status job_check_files(const gesso_job *job, gesso_error *err)
{
    return job_check_first_files(job, job->node_count, err);
}

/* ---- task.c ---- */

/* Puts an item at the head of a list. */
gesso_status job_link(mem_arena *memory, task_link **list, void *item, gesso_error *err);

gesso_status job_add_program(gesso_job *job, program **result, gesso_error *err);

/* The first program of this name in the first lane, or NULL. */
program *job_find_program(const gesso_job *job, const char *name);

/* ---- place.c ---- */

/* Gives each span an offset, so that those which are in use at one time do not overlap. */
void job_place(gesso_job *job);

/* ---- fit.c ---- */

/* Writes every graph anew. */
gesso_status job_build(gesso_job *job, gesso_error *err);
void job_clear_programs(gesso_job *job);

job_budget job_current_budget(const gesso_job *job);

/* Of the host's memory: what this job cannot do without, apart from the devices' floors; and with them. */
int64_t job_host_base_bytes(const gesso_job *job);
int64_t job_host_need_bytes(const gesso_job *job);

/* Plans the programs on every device. If they do not fit, gives GESSO_NO_MEMORY and says what is short. */
gesso_status job_fit(gesso_job *job, const job_budget *budget, int *short_of, gesso_error *err);

/* Builds and fits within what can be had now. */
gesso_status job_try_plan(gesso_job *job, int *short_of, gesso_error *err);

/* ---- advice.c ---- */

/* Makes the same workflow at another size, for advice. Unless `tile` is 0, it paints in tiles of that side.
 */
typedef struct job_resizer {
    gesso_status (*make)(void *user, model_size from, model_size to, int tile, gesso_workflow **result,
                         gesso_error *err);
    void *user;
    int model_side;            /* of the pictures that the model was made for */
    const char *output_format; /* as in the options, which a job does not keep */
} job_resizer;

/* job_try_plan, with a refusal that says what would fit. `resizer` may be NULL. */
gesso_status job_plan(gesso_job *job, const job_resizer *resizer, gesso_error *err);

/* job_create, then job_plan. */
gesso_status job_create_planned(gesso_workflow *w, const gesso_job_options *options,
                                const job_resizer *resizer, gesso_job **result, gesso_error *err);

/* ---- reserve.c ---- */

/* Takes all the memory that the run will need, and loads the weights. job_release must follow. */
gesso_status job_reserve(gesso_job *job, gesso_error *err);
void job_release(gesso_job *job);
void job_free_host_memory(gesso_job *job);

/* The most that the cache of results may hold beside this job. */
int64_t job_cache_limit(const gesso_job *job);
bool job_caches(const gesso_job *job, const task *t);

/* ---- run.c ---- */

/* All of gesso_job_run but job_release, which must follow. */
gesso_status job_run(gesso_job *job, gesso_error *err);

void lane_start_stage(job_lane *lane, gesso_stage stage, int total);
void lane_report(job_lane *lane, int done);

/* ---- results.c ---- */

/* Makes the job reserve what this encoder needs for the picture. */
void job_will_encode(gesso_job *job, const value *picture, image_encoder *encoder, size_t text_bytes);

/* Shows the caller this lane's results; or with NULL, only their sizes. */
void job_show_results(gesso_job *job, job_lane *lane);

/* ---- explain.c ---- */

/* The most that the job makes the library hold of the host's memory, mapped files aside. */
typedef struct host_plan {
    int64_t held_bytes; /* inputs, LoRAs, and the samplers' own memory */
    int64_t value_bytes, encoding_bytes, device_bytes, cache_bytes, graph_bytes;
    int64_t total_bytes;
} host_plan;

host_plan job_host_plan(const gesso_job *job);

/* ---- report.c ---- */

json_t *job_report(const gesso_job *job);

#endif
