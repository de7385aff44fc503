/* Which graphs a job runs, and on which devices. */
#include "engine/engine.h"

enum { TIME_SIGMAS = 32 }; /* the time graph takes this many at once */

/* Only the large, repeated layers of the encoder and the step are worth quantising, and only the step runs
 * often enough to round its activations too. */
static graph *start_graph(gesso_job *job, int index, model_role role, bool quantise)
{
    const struct engine_role *r = &job->engine->roles[role];
    run_program *p = &job->programs[index];
    run_program_clear(p);
    *p = (run_program){.graph = {.heap = &job->engine->heap, .options = r->options},
                       .device = r->device,
                       .runs_late = index < PROGRAM_PREFIX};
    if (!quantise)
        p->graph.options.quantise_to = DT_F32;
    p->graph.options.has_bytes &= quantise && role == MODEL_DENOISER;
    adapters_attach(&job->adapters, &p->graph);
    return &p->graph;
}

static graph *start_autoencoder(gesso_job *job, int index)
{
    return start_graph(job, index, MODEL_AUTOENCODER, false);
}

int job_reference_program(const gesso_job *job, int reference)
{
    const model_size *sizes = job->canvas.reference_sizes;
    int first = 0;
    while (sizes[first].width != sizes[reference].width || sizes[first].height != sizes[reference].height)
        first++;
    return PROGRAM_REFERENCE + first;
}

int job_preview_program(const gesso_job *job, int pass)
{
    bool tiny = job->request.preview == GESSO_PREVIEW_TINY;
    return (tiny == job->engine->decodes_tiny ? PROGRAM_DECODE : PROGRAM_PREVIEW) + pass;
}

static void build_pass(gesso_job *job, int pass, model_size size)
{
    const model *m = &job->engine->model;
    gesso_preview preview = job->request.preview;
    model_size seen = seamless_size(job, size);
    model_canvas canvas = {seen, job->canvas.reference_sizes, job->request.reference_count,
                           job->answers > job->branches};
    model_step_graph(m, start_graph(job, PROGRAM_STEP + pass, MODEL_DENOISER, true), canvas, job->prompts,
                     job->branches);
    graph_pass_bytes(&job->programs[PROGRAM_STEP + pass].graph);

    int previewer = preview > GESSO_PREVIEW_LINEAR ? job_preview_program(job, pass) : -1;
    if (pass == PASS_FINAL || job->hires.through_pixels || previewer == PROGRAM_DECODE + pass)
        model_decode_graph(m, start_autoencoder(job, PROGRAM_DECODE + pass), seen, job->engine->decodes_tiny);
    if (previewer == PROGRAM_PREVIEW + pass)
        model_decode_graph(m, start_autoencoder(job, previewer), seen, preview == GESSO_PREVIEW_TINY);

    if (pass == job->first_pass && job->canvas.init.pixels)
        model_picture_graph(m, start_autoencoder(job, PROGRAM_INIT), size);
    if (pass == PASS_DRAFT && job->hires.model) {
        graph *g = start_autoencoder(job, PROGRAM_UPSCALE);
        if (g->options.compute == DT_BF16 && job->programs[PROGRAM_UPSCALE].device->be->info.has_f16)
            g->options.compute = DT_F16; /* as an upscaler of its own does */
        esrgan_graph(job->hires.model, g, size.width, size.height);
    }
    if (pass != job->first_pass && job->hires.through_pixels)
        model_picture_graph(m, start_autoencoder(job, PROGRAM_UPSCALED), size);
}

/* The draft keeps its share of the final size. */
void job_build_sized_graphs(gesso_job *job, model_size size)
{
    int multiple = job->engine->model.size_multiple;
    for (int pass = job->first_pass; pass >= PASS_FINAL && !job->encodes_only; pass--) {
        model_size own = job->passes[pass].size;
        int width = CEIL_DIV(own.width * size.width, job->size.width),
            height = CEIL_DIV(own.height * size.height, job->size.height);
        build_pass(job, pass, (model_size){ROUND_UP(width, multiple), ROUND_UP(height, multiple)});
    }
}

static void build_prefix(gesso_job *job)
{
    model_canvas canvas = {.references = job->canvas.reference_sizes,
                           .reference_count = job->request.reference_count};
    run_program_clear(&job->programs[PROGRAM_PREFIX]);
    if (job->prompts[0].has_prefix)
        model_prefix_graph(&job->engine->model, start_graph(job, PROGRAM_PREFIX, MODEL_DENOISER, true),
                           canvas, job->prompts, job->branches);
}

void job_build_graphs(gesso_job *job)
{
    const model *m = &job->engine->model;
    for (int b = 0; b < job->branches; b++) {
        model_encode_graph(m, start_graph(job, PROGRAM_ENCODE + b, MODEL_ENCODER, true), &job->prompts[b]);
        model_prompt_graph(m, start_graph(job, PROGRAM_PROMPT + b, MODEL_DENOISER, false), &job->prompts[b]);
    }
    if (job->encodes_only)
        return;
    int evaluations = MAX(smp_evaluations(job->passes[job->first_pass].sampler),
                          smp_evaluations(job->passes[PASS_FINAL].sampler));
    model_time_graph(m, start_graph(job, PROGRAM_TIME, MODEL_DENOISER, false),
                     MIN(evaluations, TIME_SIGMAS) * job_time_branches(job));
    for (int i = 0; i < job->request.reference_count; i++)
        if (job_reference_program(job, i) == PROGRAM_REFERENCE + i)
            model_picture_graph(m, start_autoencoder(job, PROGRAM_REFERENCE + i),
                                job->canvas.reference_sizes[i]);
    build_prefix(job);
    job_build_sized_graphs(job, job->size);
}
