/* The part of a denoiser's work that is the same in every step, done once. Its results wait in host memory.
 */
#include "engine/engine.h"

/* They are held by the prefix graph and by each pass's step. */
bool prefix_has_room(const gesso_job *job)
{
    const struct engine_role *r = &job->engine->roles[MODEL_DENOISER];
    int64_t bytes = 0, copies = job->first_pass == PASS_DRAFT ? 3 : 2;
    for (int b = 0; b < job->branches && !job->encodes_only; b++)
        bytes += model_prefix_bytes(&job->engine->model, &job->prompts[b], r->options.compute);
    if (bytes == 0)
        return false;
    bool on_host = r->device->be->info.host_memory; /* then what the last job left it is room too */
    return copies * bytes <= (on_host ? run_capacity(r->device) : run_host_capacity(r->device)) / 2;
}

/* Copies the last rows of `from`. */
static void fill(run_port to, run_port from)
{
    memcpy(to.values, from.values + (from.rows - to.rows) * from.cols,
           (size_t)(to.rows * to.cols) * sizeof *to.values);
}

gesso_status prefix_run(gesso_job *job, gesso_error *err)
{
    const run_program *p = &job->programs[PROGRAM_PREFIX];
    for (int b = 0; b < job->branches; b++)
        fill(job_port(job, PROGRAM_PREFIX, "context", b), job_port(job, PROGRAM_STEP, "context", b));
    if (job->request.reference_count > 0)
        fill(job_port(job, PROGRAM_PREFIX, "patches", 0), job_port(job, PROGRAM_STEP, "patches", 0));
    TRY(job_execute(job, PROGRAM_PREFIX, model_role_name(MODEL_DENOISER),
                    model_file(&job->engine->model, MODEL_DENOISER), err));
    for (int pass = job->first_pass; pass >= PASS_FINAL; pass--)
        for (int i = 0; graph_port(&p->graph, "prefix", i) >= 0; i++)
            fill(job_port(job, PROGRAM_STEP + pass, "prefix", i), job_port(job, PROGRAM_PREFIX, "prefix", i));
    return GESSO_OK;
}
