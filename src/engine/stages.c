/* Runs a job: load, encode, sample, decode. */
#include "base/system.h"
#include "engine/engine.h"

static void report_progress(gesso_job *job, int done)
{
    job->progress.done = done;
    job->progress.seconds = os_seconds() - job->stage_start;
    job->figures.stage_seconds[job->progress.stage] = job->progress.seconds;
    if (job->request.on_progress)
        job->request.on_progress(&job->progress, job->request.user);
}

static void start_stage(gesso_job *job, gesso_stage stage, int total)
{
    job->progress = (gesso_progress){.stage = stage, .total = total};
    job->stage_start = os_seconds();
    report_progress(job, 0);
}

/* Names the file whose network gave a bad result. */
static gesso_status finish(gesso_job *job, int program, model_role role, gesso_error *err)
{
    gesso_status status = run_finish(&job->programs[program], &job->watch, err);
    if (status == GESSO_BAD_RESULT)
        err_prefix(err, "the %s %s failed", model_role_name(role), ckpt_path(job->engine->parts.files[role]));
    return status;
}

static gesso_status run(gesso_job *job, int program, model_role role, gesso_error *err)
{
    TRY(run_start(&job->programs[program], &job->watch, err));
    return finish(job, program, role, err);
}

static run_port port(const gesso_job *job, int program, const char *name, int nth)
{
    return run_find_port(&job->programs[program], name, nth);
}

static void copy_rows(float *to, const float *from, int64_t rows, int64_t cols)
{
    memcpy(to, from, (size_t)(rows * cols) * sizeof *to);
}

/* ---- Load ---- */

static void on_loaded(void *user, int64_t bytes)
{
    gesso_job *job = user;
    job->loaded_bytes += bytes;
    int done = (int)MIN(job->loaded_bytes / MIB, job->progress.total - 1);
    if (done > job->progress.done)
        report_progress(job, done);
}

static gesso_status load(gesso_job *job, const bool cached[2], gesso_error *err)
{
    gesso_engine *e = job->engine;
    struct job_figures *f = &job->figures;
    double start = os_seconds();
    int64_t unloaded_bytes = 0, unloaded, streamed;
    for (size_t i = 0; i < e->device_count; i++) {
        TRY(job_reserve(job, i, cached, err));
        run_count_weights(&e->devices[i], job_programs(job), &unloaded, &streamed);
        unloaded_bytes += unloaded;
    }
    run_device *d = e->roles[MODEL_DENOISER].device;
    run_count_weights(d, (run_list){&job->programs[PROGRAM_STEP], 1}, &unloaded, &f->streamed_bytes);
    f->peak_bytes = d->peak_bytes + d->be->info.overhead_bytes;
    f->largest_buffer_bytes = d->largest_buffer_bytes;

    job->loaded_bytes = 0;
    start_stage(job, GESSO_STAGE_LOAD, (int)(unloaded_bytes / MIB) + 1);
    job->stage_start = start;
    for (size_t i = 0; i < e->device_count; i++)
        TRY(run_load(&e->devices[i], job_programs(job), &job->watch, err));
    report_progress(job, job->progress.total);
    return GESSO_OK;
}

/* ---- Encode ---- */

/* Moves a cache entry to the front, and returns it. */
static engine_context *promote(gesso_engine *e, size_t index)
{
    engine_context entry = e->contexts[index];
    memmove(&e->contexts[1], &e->contexts[0], index * sizeof entry);
    e->contexts[0] = entry;
    return &e->contexts[0];
}

static const float *cached_context(gesso_job *job, int branch)
{
    gesso_engine *e = job->engine;
    for (size_t i = 0; i < ENGINE_CACHED_PROMPTS && e->contexts[i].text; i++)
        if (e->contexts[i].weights == (job->request.prompt_weights != 0) &&
            strcmp(e->contexts[i].text, job_text(job, branch)) == 0)
            return promote(e, i)->values;
    return NULL;
}

static gesso_status cache_context(gesso_job *job, int branch, run_port context, gesso_error *err)
{
    gesso_engine *e = job->engine;
    engine_context entry = {mem_strdup(&e->heap, job_text(job, branch)), job->request.prompt_weights != 0,
                            mem_alloc(&e->heap, (size_t)(context.rows * context.cols), sizeof(float))};
    bool complete = entry.text && entry.values;
    engine_context *dropped = complete ? promote(e, ENGINE_CACHED_PROMPTS - 1) : &entry;
    mem_free(dropped->text);
    mem_free(dropped->values);
    if (!complete)
        return err_no_memory(err);
    copy_rows(entry.values, context.values, context.rows, context.cols);
    *dropped = entry;
    return GESSO_OK;
}

gesso_status job_encode(gesso_job *job, int branch, gesso_error *err)
{
    return run(job, PROGRAM_ENCODE + branch, MODEL_ENCODER, err);
}

gesso_status job_adapt(gesso_job *job, int branch, gesso_error *err)
{
    const model *m = &job->engine->model;
    int program = PROGRAM_PROMPT + branch;
    model_pass_encoded(m, &job->prompts[branch], port(job, PROGRAM_ENCODE + branch, "encoded", 0).values,
                       port(job, program, "encoded", 0).values);
    TRY(run(job, program, MODEL_DENOISER, err));
    model_weigh_context(m, &job->prompts[branch], port(job, program, "context", 0).values);
    return GESSO_OK;
}

static gesso_status encode(gesso_job *job, gesso_error *err)
{
    start_stage(job, GESSO_STAGE_ENCODE, job->branches);
    for (int b = 0; b < job->branches; b++) {
        run_port context = port(job, PROGRAM_PROMPT + b, "context", 0);
        const float *values = cached_context(job, b);
        if (!job->programs[PROGRAM_ENCODE + b].unneeded) {
            TRY(job_encode(job, b, err));
            TRY(job_adapt(job, b, err));
            if (!values)
                TRY(cache_context(job, b, context, err));
            values = context.values;
        }
        copy_rows(port(job, PROGRAM_STEP, "context", b).values, values, context.rows, context.cols);
        report_progress(job, b + 1);
    }
    return GESSO_OK;
}

/* ---- Sample ---- */

/* Runs the time graph for the sigmas from this evaluation on. */
static gesso_status modulate(gesso_job *job, int first, gesso_error *err)
{
    run_port in = port(job, PROGRAM_TIME, "embedding", 0);
    for (int64_t row = 0; row < in.rows; row++) {
        float sigma =
            smp_evaluation_sigmas(job->sampler)[MIN(first + row, smp_evaluations(job->sampler) - 1)];
        model_embed_sigma(&job->engine->model, sigma, in.values + row * in.cols, in.cols);
    }
    return run(job, PROGRAM_TIME, MODEL_DENOISER, err);
}

static gesso_status start_evaluation(gesso_job *job, int evaluation, gesso_error *err)
{
    run_port times = port(job, PROGRAM_TIME, "modulation", 0),
             patches = port(job, PROGRAM_STEP, "patches", 0);
    copy_rows(port(job, PROGRAM_STEP, "modulation", 0).values,
              times.values + evaluation % times.rows * times.cols, 1, times.cols);
    model_to_patches(&job->engine->model, job->size, smp_latent(job->sampler), patches.values, patches.cols);
    return run_start(&job->programs[PROGRAM_STEP], &job->watch, err);
}

static gesso_status finish_evaluation(gesso_job *job, gesso_error *err)
{
    TRY(finish(job, PROGRAM_STEP, MODEL_DENOISER, err));
    for (int b = 0; b < job->branches; b++)
        model_from_patches(&job->engine->model, job->size, port(job, PROGRAM_STEP, "velocity", b).values,
                           job->velocities[b]);
    return GESSO_OK;
}

gesso_status job_evaluate(gesso_job *job, gesso_error *err)
{
    TRY(start_evaluation(job, 0, err));
    return finish_evaluation(job, err);
}

static gesso_status take_steps(gesso_job *job, gesso_error *err)
{
    struct job_figures *f = &job->figures;
    int64_t time_rows = port(job, PROGRAM_TIME, "embedding", 0).rows;
    double step_start = os_seconds();
    smp_start(job->sampler);
    for (int i = 0; i < smp_evaluations(job->sampler); i++) {
        if (i > 0 && job->may_relieve)
            f->given_back_bytes += run_relieve(job->programs[PROGRAM_STEP].device);
        if (i % time_rows == 0)
            TRY(modulate(job, i, err));
        TRY(start_evaluation(job, i, err));
        smp_prepare(job->sampler);
        TRY(finish_evaluation(job, err));
        for (int done = smp_advance(job->sampler, job->velocities[0], job->velocities[1]);
             f->steps_done < done;) {
            double now = os_seconds();
            f->step_seconds[f->steps_done++] = now - step_start;
            step_start = now;
            report_progress(job, f->steps_done);
        }
    }
    return GESSO_OK;
}

static gesso_status sample(gesso_job *job, gesso_error *err)
{
    mem_heap *heap = &job->engine->heap;
    start_stage(job, GESSO_STAGE_SAMPLE, job->request.steps);
    long long requests = heap->requests;
    heap->locked = true;
    gesso_status status = take_steps(job, err);
    heap->locked = false;
    job->figures.allocations_while_sampling = heap->requests - requests;
    return status;
}

/* ---- Decode ---- */

/* round(255 * clamp((x + 1) / 2, 0, 1)) */
static void to_pixels(const float *restrict values, uint8_t *restrict pixels, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        float level = values[i] * 127.5F + 128;
        level = MAX(level, 0);
        pixels[i] = (uint8_t)(int)MIN(level, 255);
    }
}

gesso_status job_decode(gesso_job *job, gesso_error *err)
{
    model_to_decoder(&job->engine->model, job->size, smp_latent(job->sampler),
                     port(job, PROGRAM_DECODE, "latent", 0).values);
    TRY(run(job, PROGRAM_DECODE, MODEL_AUTOENCODER, err));
    run_port image = port(job, PROGRAM_DECODE, "image", 0);
    to_pixels(image.values, job->pixels, image.rows * image.cols);
    if (memcmp(job->pixels, job->pixels + 3, (size_t)(image.rows - 1) * 3) == 0)
        return err_fail(err, GESSO_BAD_RESULT,
                        "the picture is blank: every pixel is (%d, %d, %d). The weights may be damaged, or a "
                        "setting may be too extreme.",
                        job->pixels[0], job->pixels[1], job->pixels[2]);
    return GESSO_OK;
}

/* ---- The whole ---- */

gesso_status job_run(gesso_job *job, bool for_bench, gesso_error *err)
{
    job->image.pixels = NULL;
    job->watch = (run_watch){&job->cancelled, on_loaded, job};
    job->figures = (struct job_figures){.step_seconds = job->figures.step_seconds};
    job->may_relieve = !for_bench;
    bool cached[2] = {false, false};
    for (int b = 0; b < job->branches; b++)
        cached[b] = !for_bench && cached_context(job, b);

    TRY(run_check_cancel(&job->watch, err));
    if (!job->planned)
        TRY(job_plan(job, err));
    TRY(load(job, cached, err));
    TRY(encode(job, err));
    TRY(sample(job, err));
    start_stage(job, GESSO_STAGE_DECODE, 1);
    TRY(job_decode(job, err));
    report_progress(job, 1);
    job->image.pixels = job->pixels;
    return GESSO_OK;
}

void job_release(gesso_job *job)
{
    for (size_t i = 0; i < job->engine->device_count; i++)
        run_release(&job->engine->devices[i]);
}

gesso_status gesso_job_run(gesso_job *job, gesso_error *err)
{
    gesso_status status = job_run(job, false, err);
    job_release(job);
    return status;
}
