/* Checks a request and plans its job. */
#include "engine/engine.h"

enum {
    MAX_SIDE = 8192,
    MAX_STEPS = 10000,
    MAX_PROMPT_BYTES = 1 << 20,
};

static gesso_status check_numbers(const gesso_request *r, gesso_error *err)
{
    if (r->width < 1 || r->width > MAX_SIDE || r->height < 1 || r->height > MAX_SIDE)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the size is %dx%d, but each side must be from 1 to %d",
                        r->width, r->height, MAX_SIDE);
    if (r->steps < 1 || r->steps > MAX_STEPS)
        return err_fail(err, GESSO_BAD_ARGUMENT, "there are %d steps, but there must be from 1 to %d",
                        r->steps, MAX_STEPS);
    return GESSO_OK;
}

static gesso_status copy_text(gesso_job *job, const char **text, const char *what, gesso_error *err)
{
    if (!*text)
        return GESSO_OK;
    size_t bytes = strlen(*text);
    if (bytes > MAX_PROMPT_BYTES)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the %s has %zu bytes; the limit is 1 MiB", what, bytes);
    *text = mem_arena_strndup(&job->strings, *text, bytes);
    return *text ? GESSO_OK : err_no_memory(err);
}

/* NULL text takes the model's default. */
static gesso_status copy_request(gesso_job *job, const gesso_request *request, gesso_error *err)
{
    gesso_request *r = &job->request, usual = {.size = sizeof usual};
    gesso_request_defaults(job->engine, GESSO_DEFAULTS_OFFICIAL, &usual);
    *r = *request;
    r->prompt = r->prompt ? r->prompt : usual.prompt;
    r->negative_prompt = r->negative_prompt ? r->negative_prompt : usual.negative_prompt;
    r->sampler = r->sampler ? r->sampler : usual.sampler;
    r->scheduler = r->scheduler ? r->scheduler : usual.scheduler;
    r->rng = r->rng ? r->rng : usual.rng;
    if (r->sigmas && r->sigma_count > 0) {
        r->scheduler = NULL;
        r->steps = r->sigma_count - (r->sigmas[r->sigma_count - 1] == 0);
    }
    TRY(check_numbers(r, err));
    TRY(copy_text(job, &r->prompt, "prompt", err));
    TRY(copy_text(job, &r->negative_prompt, "negative prompt", err));
    TRY(copy_text(job, &r->sampler, "sampler's name", err));
    return copy_text(job, &r->scheduler, "scheduler's name", err);
}

static gesso_status create_sampler(gesso_job *job, gesso_error *err)
{
    gesso_engine *e = job->engine;
    gesso_request *r = &job->request;
    job->sigmas = mem_alloc(&e->heap, (size_t)r->steps + 1, sizeof *job->sigmas);
    if (!job->sigmas)
        return err_no_memory(err);
    if (r->scheduler) {
        int64_t tokens = (int64_t)CEIL_DIV(job->size.width, 16) * CEIL_DIV(job->size.height, 16);
        smp_schedule schedule = {r->scheduler, r->steps,
                                 model_shift(&e->model, e->settings, r->flow_shift, tokens), tokens};
        TRY(smp_sigmas(&schedule, job->sigmas, err));
    } else {
        memcpy(job->sigmas, r->sigmas, (size_t)r->steps * sizeof *job->sigmas);
    }
    smp_options options = {.sampler = r->sampler,
                           .sigmas = job->sigmas,
                           .steps = r->steps,
                           .count = model_latent_count(&e->model, job->size),
                           .cfg_scale = r->cfg_scale,
                           .eta = r->eta,
                           .seed = r->seed,
                           .rng = r->rng,
                           .sampler_rng = r->sampler_rng};
    r->sigmas = NULL; /* these stay the caller's */
    r->rng = r->sampler_rng = NULL;
    return smp_create(&e->heap, &options, &job->sampler, err);
}

static gesso_status create(gesso_job *job, const gesso_request *request, gesso_error *err)
{
    gesso_engine *e = job->engine;
    const model *m = &e->model;
    TRY(copy_request(job, request, err));
    job->size =
        (model_size){ROUND_UP(request->width, m->size_multiple), ROUND_UP(request->height, m->size_multiple)};
    job->image = (gesso_image){job->size.width, job->size.height, 3, NULL};
    TRY(create_sampler(job, err));

    job->branches = smp_is_guided(job->sampler) ? 2 : 1;
    for (int b = 0; b < job->branches; b++) {
        gesso_status status =
            model_tokenize(m, &e->heap, job_text(job, b), request->prompt_weights, &job->prompts[b], err);
        if (status != GESSO_OK) {
            err_prefix(err, b ? "the negative prompt" : "the prompt");
            return status;
        }
        job->velocities[b] = mem_alloc(&e->heap, (size_t)model_latent_count(m, job->size), sizeof(float));
        if (!job->velocities[b])
            return err_no_memory(err);
    }
    TRY(job_plan(job, err));

    job->pixels = mem_alloc(&e->heap, (size_t)job->size.width * (size_t)job->size.height, 3);
    job->figures.step_seconds = mem_alloc(&e->heap, (size_t)job->request.steps, sizeof(double));
    return job->pixels && job->figures.step_seconds ? GESSO_OK : err_no_memory(err);
}

gesso_status gesso_job_create(gesso_engine *engine, const gesso_request *request, gesso_job **result,
                              gesso_error *err)
{
    *result = NULL;
    if (!request || request->size < sizeof *request)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the request's `size` is not set to its sizeof");
    gesso_job *job = mem_alloc(&engine->heap, 1, sizeof *job);
    if (!job)
        return err_no_memory(err);
    job->engine = engine;
    job->strings.heap = &engine->heap;
    gesso_status status = create(job, request, err);
    if (status == GESSO_OK)
        *result = job;
    else
        gesso_job_destroy(job);
    return status;
}

void gesso_job_destroy(gesso_job *job)
{
    if (!job)
        return;
    for (size_t i = 0; i < PROGRAM_COUNT; i++)
        run_program_clear(&job->programs[i]);
    for (size_t b = 0; b < COUNT(job->prompts); b++) {
        model_prompt_clear(&job->prompts[b]);
        mem_free(job->velocities[b]);
    }
    smp_destroy(job->sampler);
    mem_free(job->sigmas);
    mem_free(job->pixels);
    mem_free(job->figures.step_seconds);
    mem_arena_clear(&job->strings);
    mem_free(job);
}

void gesso_job_cancel(gesso_job *job)
{
    if (job)
        atomic_store(&job->cancelled, 1);
}

const gesso_image *gesso_job_image(const gesso_job *job)
{
    return &job->image;
}
