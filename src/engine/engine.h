/* The engine and its jobs, behind the public header. */
#ifndef GESSO_ENGINE_ENGINE_H
#define GESSO_ENGINE_ENGINE_H

#include "models/model.h"
#include "run/run.h"
#include "sample/sample.h"

enum { ENGINE_MAX_DEVICES = 32, ENGINE_CACHED_PROMPTS = 4 };

/* ---- parts.c: the files of a model ---- */

typedef struct engine_parts {
    const ckpt *files[MODEL_ROLES]; /* an all-in-one file fills several roles */
    const ckpt *adapter;
    ckpt *owned[MODEL_ROLES + 2];
    size_t owned_count;
    const model_settings *settings; /* of a built-in model, or NULL */
} engine_parts;

/* Close the result, after a failure too. */
gesso_status parts_open(mem_heap *heap, const gesso_engine_options *options, engine_parts *parts,
                        gesso_error *err);
void parts_close(engine_parts *parts);

/* ---- devices.c ---- */

typedef struct engine_backend {
    const char *name;
    const backend *backend;
    bool hidden; /* used only when it is asked for by name */
} engine_backend;

/* The back ends of this build, the preferred first, ended by an empty one. */
extern const engine_backend engine_backends[];

typedef struct engine_choice {
    const backend *backend;
    int index;
} engine_choice;

gesso_status devices_choose(const engine_backend *backends, const char *name, engine_choice *choice,
                            gesso_error *err);

/* ---- profile.c ---- */

extern const backend engine_profile_backend;

/* A device of that back end, from a profile's name or file. */
gesso_status profile_open(const char *profile, const be_options *options, be_device **device,
                          gesso_error *err);

/* ---- engine.c ---- */

/* A prompt's context, kept so that the next picture of a batch skips the encoder. */
typedef struct engine_context {
    char *text;
    bool weights;
    float *values;
} engine_context;

struct gesso_engine {
    mem_heap heap;
    pool *pool;
    engine_parts parts;
    model model;
    const model_settings *settings;

    run_device devices[MODEL_ROLES];
    engine_choice choices[MODEL_ROLES];
    size_t device_count;
    struct engine_role {
        run_device *device;
        graph_options options;
    } roles[MODEL_ROLES];

    engine_context contexts[ENGINE_CACHED_PROMPTS]; /* the latest first */
};

/* gesso_engine_open on other back ends, with an allocation that is to fail if `fail_at` is not 0. */
gesso_status engine_open(const gesso_engine_options *options, const engine_backend *backends,
                         long long fail_at, gesso_engine **result, gesso_error *err);

/* ---- job.c: requests; graphs.c; planning.c: memory; stages.c: running ---- */

/* In the order in which their weights deserve to be resident. The second of a pair is the negative prompt's,
 * and the limits exist only during a benchmark. */
enum {
    PROGRAM_STEP,
    PROGRAM_DECODE,
    PROGRAM_TIME,
    PROGRAM_PROMPT,
    PROGRAM_ENCODE = PROGRAM_PROMPT + 2,
    PROGRAM_LIMITS = PROGRAM_ENCODE + 2,
    PROGRAM_COUNT = PROGRAM_LIMITS + 4,
};

struct gesso_job {
    gesso_engine *engine;
    mem_arena strings;
    gesso_request request; /* its strings are the job's own; `steps` counts the sigmas before the last 0 */
    model_size size;
    float *sigmas;
    smp *sampler;

    int branches; /* 2 if there is guidance */
    model_prompt prompts[2];
    run_program programs[PROGRAM_COUNT];
    run_layout layouts[MODEL_ROLES]; /* for each of the engine's devices */
    bool planned, may_relieve;
    float *velocities[2];
    uint8_t *pixels;
    gesso_image image;

    atomic_int cancelled;
    run_watch watch;
    gesso_progress progress;
    double stage_start;
    int64_t loaded_bytes;

    struct job_figures {
        int64_t peak_bytes, largest_buffer_bytes, streamed_bytes, given_back_bytes;
        long long allocations_while_sampling;
        double stage_seconds[GESSO_STAGE_DECODE + 1];
        double *step_seconds;
        int steps_done;
    } figures;
};

static inline run_list job_programs(gesso_job *job)
{
    return (run_list){job->programs, PROGRAM_COUNT};
}

static inline const char *job_text(const gesso_job *job, int branch)
{
    return branch ? job->request.negative_prompt : job->request.prompt;
}

/* All of the job's graphs; or those that depend on the picture's size, for another size. */
void job_build_graphs(gesso_job *job);
void job_build_sized_graphs(gesso_job *job, model_size size);

/* Builds the graphs and fits them to what the devices could give now. */
gesso_status job_plan(gesso_job *job, gesso_error *err);

/* Reserves the plan for one of the engine's devices, or if that fails, a smaller one. `cached` tells which
 * prompts need no encoding. */
gesso_status job_reserve(gesso_job *job, size_t device, const bool cached[2], gesso_error *err);

/* All of gesso_job_run but job_release, which must follow. For a benchmark every program runs, and can run
 * again. */
gesso_status job_run(gesso_job *job, bool for_bench, gesso_error *err);
void job_release(gesso_job *job);

/* Single passes, for the benchmark: each repeats its part of the last job_run. */
gesso_status job_encode(gesso_job *job, int branch, gesso_error *err);
gesso_status job_adapt(gesso_job *job, int branch, gesso_error *err);
gesso_status job_evaluate(gesso_job *job, gesso_error *err);
gesso_status job_decode(gesso_job *job, gesso_error *err);

#endif
