/* The loop over a sampler's steps. */
#include "nodes/sampling/sampling.h"

/* ---- Planning ---- */

static gesso_status check_size(const sampling *s, gesso_error *err)
{
    const model *m = value_networks(s->model);
    if (s->size.width % m->size_multiple || s->size.height % m->size_multiple)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "the latent is %dx%d, but %s takes sides that are multiples of %d", s->size.width,
                        s->size.height, m->title, m->size_multiple);
    return GESSO_OK;
}

/* A guide takes the guidance over from the solver. */
static gesso_status create_solver(task *t, sampling *s, gesso_error *err)
{
    const schedule *settled = &s->schedule;
    const guide_options guidance = {&settled->tuning, s->cfg_scale, s->image_cfg_scale, settled->steps_to_run,
                                    s->count};
    TRY(guide_create(task_memory(t), guidance, &s->guide, err));
    const smp_options options = {.sampler = settled->sampler,
                                 .sigmas = settled->sigmas + settled->steps - settled->steps_to_run,
                                 .steps = settled->steps_to_run,
                                 .count = s->count,
                                 .cfg_scale = s->guide.branches ? 1 : s->cfg_scale,
                                 .eta = settled->eta,
                                 .seed = settled->seed,
                                 .rng = settled->rng,
                                 .sampler_rng = settled->sampler_rng,
                                 .tuning = &settled->tuning,
                                 .diffusion = value_networks(s->model)->is_diffusion,
                                 .variation_strength = settled->variation_strength,
                                 .height = s->size.height / value_networks(s->model)->cell,
                                 .width = s->size.width / value_networks(s->model)->cell};
    TRY(smp_create(task_memory(t)->heap, &options, &s->solver, err));
    task_hold(t, smp_bytes(s->solver));
    s->answers = MAX(s->guide.branches, smp_is_guided(s->solver) ? 2 : 1);
    const reuse_options guessing = {s->cache_mode, s->cache_args, MAX(s->end_step - s->first_step, 1),
                                    s->answers,    s->count,      options.diffusion};
    return reuse_create(task_memory(t), guessing, &s->reuse, err);
}

static gesso_status find_evaluations(task *t, sampling *s, gesso_error *err)
{
    int evaluations = smp_evaluations(s->solver);
    if (!(s->step_of = mem_arena_alloc(task_memory(t), (size_t)evaluations, sizeof *s->step_of)))
        return err_no_memory(err);
    for (int i = 0, step = 0; i < evaluations; step += smp_ends_step(s->solver, i++)) {
        s->step_of[i] = step;
        s->first_evaluation += step < s->first_step;
        s->end_evaluation += step < s->end_step;
    }
    return GESSO_OK;
}

static gesso_status take_memory(task *t, sampling *s, gesso_error *err)
{
    const int64_t latent_bytes = s->count * (int64_t)sizeof(float);
    value *out = task_output(t);
    for (int i = 0; i < MAX(s->answers, s->asks_negative ? 2 : 1); i++)
        TRY(task_scratch(t, &s->velocities[i], latent_bytes, err));
    TRY(task_scratch(t, &s->mask_cells, s->schedule.mask ? latent_bytes : 0, err));
    TRY(task_scratch(t, &s->grey_cells, s->schedule.is_differential ? latent_bytes : 0, err));
    latent_shape(out, s->model->model, s->size);
    out->paused = isnan(s->stop_at) ? NULL : s;
    return task_give_bytes(
        t, out->paused ? smp_state_count(s->solver) * (int64_t)sizeof(float) : latent_bytes, err);
}

gesso_status sampling_infer(task *t, sampling *s, gesso_error *err)
{
    const gesso_model *opened = s->model->model->opened;
    const int steps = s->schedule.steps_to_run;
    s->size = value_size(s->latent);
    s->count = model_latent_count(&opened->networks, s->size);
    s->cfg_scale = isnan(s->cfg_scale) ? opened->settings->cfg_scale : s->cfg_scale;
    s->guidance = isnan(s->guidance) ? opened_model_guidance(opened) : s->guidance;
    s->end_step = isnan(s->stop_at) ? steps : (int)ceil((double)s->stop_at * steps * (1 - 1e-6));
    s->end_step = MAX(s->end_step, s->first_step);
    TRY(check_size(s, err));
    TRY(create_solver(t, s, err));
    TRY(find_evaluations(t, s, err));
    TRY(tiles_infer(t, s, err));
    TRY(controls_check(s, err));
    TRY(denoiser_infer(t, s, err));
    TRY(preview_infer(t, s, err));
    TRY(take_memory(t, s, err));
    task_will_sample(t, s->end_step - s->first_step, s->size,
                     s->schedule.variation_strength > 0 ? s->schedule.variation_seed : s->schedule.seed);
    return GESSO_OK;
}

static bool has_steps(const sampling *s)
{
    return s->end_step > s->first_step;
}

gesso_status sampling_build(task *t, void *state, gesso_error *err)
{
    if (!has_steps(state))
        return GESSO_OK;
    TRY(denoiser_build(t, state, err));
    return preview_build(t, state, err);
}

void sampling_clear(void *state)
{
    smp_destroy(((sampling *)state)->solver);
}

/* ---- Running ---- */

/* Shrinks the mask to the latent's size. Each cell takes the brightest of the pixels that it covers. */
static void mask_cells(const sampling *s)
{
    const model *m = value_networks(s->model);
    const uint8_t *levels = s->schedule.mask->data;
    size_t cell = (size_t)m->cell, width = (size_t)s->size.width, cells = (size_t)(s->count / m->channels);
    memset(s->mask_cells, 0, cells * sizeof *s->mask_cells);
    for (size_t y = 0; y < (size_t)s->size.height; y++) {
        float *row = s->mask_cells + y / cell * (width / cell);
        for (size_t x = 0; x < width; x++)
            row[x / cell] = MAX(row[x / cell], (float)levels[y * width + x] / 255);
    }
    for (size_t channel = 1; channel < (size_t)m->channels; channel++)
        memcpy(s->mask_cells + channel * cells, s->mask_cells, cells * sizeof *s->mask_cells);
}

/* Levin and Fried 2023, "Differential Diffusion": the whiter a cell, the sooner it is free. */
static void release_cells(const sampling *s, int evaluation)
{
    const model *m = value_networks(s->model);
    const float *sigmas = smp_evaluation_sigmas(s->solver);
    const double first = model_timestep(m, sigmas[0]), now = model_timestep(m, sigmas[evaluation]);
    for (int64_t i = 0; i < s->count; i++)
        s->mask_cells[i] = s->grey_cells[i] > 0 && s->grey_cells[i] * first >= now ? 1.0F : 0.0F;
}

static uint64_t present_seed(const task *t, const schedule *settled)
{
    return settled->seed + (settled->variation_strength > 0 ? 0 : task_seed_offset(t));
}

static void start_solver(task *t, sampling *s)
{
    if (s->schedule.mask)
        mask_cells(s);
    if (s->grey_cells)
        memcpy(s->grey_cells, s->mask_cells, (size_t)s->count * sizeof *s->grey_cells);
    smp_set_seed(s->solver, present_seed(t, &s->schedule));
    smp_set_variation_seed(s->solver, s->schedule.variation_seed + task_seed_offset(t));
    smp_start_from(s->solver, s->schedule.start->data, s->mask_cells);
    if (s->latent->paused)
        smp_resume(s->solver, s->first_step, s->latent->data);
    guide_start(&s->guide);
    reuse_start(s->reuse);
}

/* Leaves the guided velocity, or what the solver needs to find it, in `velocities`. */
static gesso_status answer(task *t, sampling *s, int evaluation, gesso_error *err)
{
    const int step = s->step_of[evaluation];
    const reuse_point at = {step - s->first_step, smp_evaluation_sigmas(s->solver)[evaluation],
                            smp_latent(s->solver)};
    TRY(denoiser_modulate(t, s, evaluation, err));
    if (reuse_guess(s->reuse, at, s->velocities)) {
        task_count_reuse(t);
    } else {
        TRY(denoiser_answer(t, s, evaluation, err));
        reuse_learn(s->reuse, at, s->velocities);
    }
    for (int i = 0; i < s->answers; i++)
        task_show(t, "step", s->velocities[i], 1, s->count, DT_F32);
    if (s->guide.branches)
        guide_apply(&s->guide, step, s->velocities);
    return GESSO_OK;
}

/* A step's time leaves its preview out. */
static gesso_status take_steps(task *t, sampling *s, gesso_error *err)
{
    const float *positive = s->velocities[GUIDE_POSITIVE];
    const float *negative = s->answers > 1 ? s->velocities[GUIDE_NEGATIVE] : NULL;
    TRY(denoiser_start(t, s, err));
    task_start_steps(t);
    for (int i = s->first_evaluation; i < s->end_evaluation; i++) {
        TRY(answer(t, s, i, err));
        if (s->grey_cells)
            release_cells(s, i);
        if (s->estimate)
            smp_estimate(s->solver, positive, negative, s->estimate);
        smp_advance(s->solver, positive, negative);
        if (smp_ends_step(s->solver, i)) {
            TRY(preview_send(t, s, task_time_step(t), err));
            task_end_step(t);
        }
    }
    return GESSO_OK;
}

gesso_status sampling_run(task *t, void *state, gesso_error *err)
{
    sampling *s = state;
    const value *out = task_output(t);
    start_solver(t, s);
    if (has_steps(s))
        TRY(take_steps(t, s, err));
    if (out->paused)
        smp_save_state(s->solver, out->data);
    else
        memcpy(out->data, smp_latent(s->solver), (size_t)out->bytes);
    return GESSO_OK;
}

/* ---- The report ---- */

/* NULL where naming it would not repeat the job: the model is built in, or references show that it is another
 * variant than was assumed. */
static const char *variant_of(const sampling *s)
{
    const gesso_model *opened = s->model->model->opened;
    bool is_other = s->references.count > 0 && opened->settings->reference_refusal;
    return opened->settings == opened->parts.settings || is_other ? NULL : opened->settings->variant;
}

json_t *sampling_describe(const task *t, const void *state)
{
    const sampling *s = state;
    const schedule *settled = &s->schedule;
    const gesso_model *opened = s->model->model->opened;
    json_t *sigmas = json_array(), *references = json_array();
    for (int i = 0; i <= settled->steps; i++)
        json_push(&sigmas, json_real(settled->sigmas[i]));
    for (size_t i = 0; i < s->references.count; i++)
        json_push(&references, json_pack("{si si}", "width", s->reference_sizes[i].width, "height",
                                         s->reference_sizes[i].height));
    return json_pack(
        "{ss ss? ss? ss ss sf so ss ss? sf sI so si si si si si si sb so}", "family", opened->networks.name,
        "variant", variant_of(s), "prediction", opened->prediction, "backend",
        opened_model_device(opened, MODEL_DENOISER, task_card(t))->run.be->info.name, "compute_type",
        dt_name(opened_model_graph_options(opened, MODEL_DENOISER, task_card(t)).compute), "cfg_scale",
        (double)s->cfg_scale, "seed", json_sprintf("%llu", (unsigned long long)present_seed(t, settled)),
        "sampler", settled->sampler, "scheduler", settled->scheduler, "eta", (double)smp_eta(s->solver),
        "prompt_tokens", (json_int_t)s->positive->terms[0].text->prompt->real_tokens, "references",
        references, "width", s->size.width, "height", s->size.height, "steps", settled->steps, "steps_run",
        settled->steps_to_run, "first_step", s->first_step, "end_step", s->end_step, "resumes",
        s->latent->paused != NULL, "sigmas", sigmas);
}
