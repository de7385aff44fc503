/* Which graphs a job runs, and on which devices. */
#include "engine/engine.h"

enum { TIME_SIGMAS = 32 }; /* the time graph takes this many at once */

/* Only the large, repeated layers of the encoder and the step are worth quantising. */
static graph *start_graph(gesso_job *job, int index, model_role role, bool quantise)
{
    const struct engine_role *r = &job->engine->roles[role];
    run_program *p = &job->programs[index];
    run_program_clear(p);
    *p = (run_program){.graph = {.heap = &job->engine->heap, .options = r->options},
                       .device = r->device,
                       .runs_late = index < PROGRAM_PROMPT};
    if (!quantise)
        p->graph.options.quantise_to = DT_F32;
    return &p->graph;
}

void job_build_sized_graphs(gesso_job *job, model_size size)
{
    const model *m = &job->engine->model;
    model_step_graph(m, start_graph(job, PROGRAM_STEP, MODEL_DENOISER, true), size, job->prompts,
                     job->branches);
    model_decode_graph(m, start_graph(job, PROGRAM_DECODE, MODEL_AUTOENCODER, false), size);
}

void job_build_graphs(gesso_job *job)
{
    const model *m = &job->engine->model;
    for (int b = 0; b < job->branches; b++) {
        model_encode_graph(m, start_graph(job, PROGRAM_ENCODE + b, MODEL_ENCODER, true), &job->prompts[b]);
        model_prompt_graph(m, start_graph(job, PROGRAM_PROMPT + b, MODEL_DENOISER, false), &job->prompts[b]);
    }
    model_time_graph(m, start_graph(job, PROGRAM_TIME, MODEL_DENOISER, false),
                     MIN(smp_evaluations(job->sampler), TIME_SIGMAS));
    job_build_sized_graphs(job, job->size);
}
