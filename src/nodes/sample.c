/* Denoises a latent: from pure noise if it is empty, and otherwise from as much noise as the strength says.
 */
#include "nodes/sampling/sampling.h"
#include "sample/strength.h"

typedef sampling state;

static const node_parameter parameters[] = {
    SAMPLING_PARAMETERS,
    {PARAMETER(seed, SEED)},
    {PARAMETER(variation_seed, SEED)},
    {PARAMETER(variation_strength, REAL), .least = 0, .most = 1},
    {PARAMETER(steps, WHOLE), .least = 1, .most = NODE_MAX_STEPS},
    {PARAMETER(sampler, TEXT)},
    {PARAMETER(scheduler, TEXT)},
    {PARAMETER(sigmas, NUMBERS)},
    {PARAMETER(flow_shift, REAL), .least = -INFINITY, .most = INFINITY, .usual = NAN},
    {PARAMETER(eta, REAL), .least = 0, .most = INFINITY, .usual = NAN},
    {PARAMETER(rng, TEXT)},
    {PARAMETER(sampler_rng, TEXT)},
    {PARAMETER(sample_args, TEXT)},
    {PARAMETER(strength, REAL), .least = 0, .most = 1, .usual = 1},
    {PARAMETER(strength_rule, CHOICE), .choices = strength_rule_name, .usual = STRENGTH_NOISE},
    {PARAMETER(all_steps, SWITCH)}, /* `steps` counts those that run, as in a hires fix */
    {PARAMETER(mask, VALUE), .accepts = VALUE_MASK},
    {PARAMETER(differential, SWITCH)},
    {0},
};

static gesso_status check_start(const state *s, gesso_error *err)
{
    if (s->latent->paused)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "a sampler has stopped in this latent. Use the node resume.");
    if (s->latent->bytes == 0 && (s->mask || s->strength < 1))
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s needs a latent that is not empty",
                        s->mask ? "a mask" : "a strength below 1");
    if (s->latent->bytes > 0)
        TRY(latent_check(s->latent, s->model->model->opened, "the latent", err));
    return s->mask ? mask_check(s->mask, s->latent, err) : GESSO_OK;
}

static gesso_status choose_methods(state *s, gesso_error *err)
{
    const gesso_model *opened = s->model->model->opened;
    schedule *settled = &s->schedule;
    TRY(smp_resolve_names(&s->sampler, &s->scheduler, opened->networks.is_diffusion, err));
    *settled = (schedule){.sampler = s->sampler ? s->sampler : opened->settings->sampler,
                          .scheduler = s->scheduler ? s->scheduler : opened->settings->scheduler,
                          .rng = s->rng ? s->rng : "cuda",
                          .sampler_rng = s->sampler_rng,
                          .eta = s->eta,
                          .seed = s->seed,
                          .variation_seed = s->variation_seed,
                          .variation_strength = s->variation_strength,
                          .start = s->latent,
                          .mask = s->mask,
                          .is_differential = s->mask && s->differential};
    return smp_read_tuning(s->sample_args, &settled->tuning, err);
}

/* A final 0 is implied. */
static gesso_status take_sigmas(task *t, state *s, gesso_error *err)
{
    schedule *settled = &s->schedule;
    settled->scheduler = NULL;
    settled->steps = (int)s->sigmas.count - (s->sigmas.items[s->sigmas.count - 1] == 0);
    if (!(settled->sigmas =
              mem_arena_alloc(task_memory(t), (size_t)settled->steps + 1, sizeof *settled->sigmas)))
        return err_no_memory(err);
    memcpy(settled->sigmas, s->sigmas.items, (size_t)settled->steps * sizeof *settled->sigmas);
    return smp_check_sigmas(settled->sigmas, settled->steps, value_networks(s->model)->is_diffusion, err);
}

static gesso_status make_sigmas(task *t, state *s, gesso_error *err)
{
    const gesso_model *opened = s->model->model->opened;
    const model *m = &opened->networks;
    schedule *settled = &s->schedule;
    int steps = s->steps ? s->steps : opened->steps;
    if (s->all_steps && s->strength_rule != STRENGTH_NOISE)
        steps = smp_steps_for(steps, s->strength);
    const model_size seen = tiles_size(s);
    int64_t tokens = (int64_t)CEIL_DIV(seen.width, 16) * CEIL_DIV(seen.height, 16);
    const smp_schedule asked = {.name = settled->scheduler,
                                .steps = steps,
                                .shift = model_shift(m, opened->settings, s->flow_shift, tokens),
                                .image_tokens = tokens,
                                .tuning = &settled->tuning,
                                .levels = m->is_diffusion ? m->levels : NULL,
                                .aligned_steps = m->aligned_steps,
                                .sampler = settled->sampler};
    settled->steps = smp_schedule_steps(&asked);
    if (!(settled->sigmas =
              mem_arena_alloc(task_memory(t), (size_t)settled->steps + 1, sizeof *settled->sigmas)))
        return err_no_memory(err);
    TRY(smp_sigmas(&asked, settled->sigmas, err));
    if (isnan(s->flow_shift) && strcmp(settled->scheduler, opened->settings->scheduler) == 0)
        model_adjust_sigmas(opened->settings, settled->sigmas, settled->steps);
    return GESSO_OK;
}

/* stable-diffusion.cpp's `strength_as_noise_level` starts at the first of the schedule's own levels that is
 * not above the strength. */
static int start_below(const state *s)
{
    const schedule *settled = &s->schedule;
    float level = value_networks(s->model)->is_diffusion ? s->strength / (1 - s->strength) : s->strength;
    int count = smp_steps_below(settled->sigmas, settled->steps, level);
    float *first = &settled->sigmas[settled->steps - count];
    if (settled->tuning.force_first_sigma && s->strength > 0)
        *first = level;
    else if (*first > level && s->strength_rule != STRENGTH_WHOLE_STEPS)
        *first = MAX(level, STRENGTH_LEAST_SIGMA);
    return count;
}

static gesso_status infer(task *t, void *own, gesso_error *err)
{
    state *s = own;
    schedule *settled = &s->schedule;
    TRY(check_start(s, err));
    TRY(choose_methods(s, err));
    TRY((s->sigmas.count > 0 ? take_sigmas : make_sigmas)(t, s, err));
    const strength_options start = {(strength_rule)s->strength_rule, s->strength,
                                    value_networks(s->model)->is_diffusion, s->sigmas.count > 0,
                                    s->all_steps ? settled->steps : 0};
    settled->steps_to_run = settled->tuning.strength_as_noise_level && !s->all_steps && s->strength < 1
                                ? start_below(s)
                                : strength_apply(start, settled->sigmas, settled->steps);
    return sampling_infer(t, s, err);
}

const node_kind sample_node = {
    .name = "sample",
    .summary = "Denoises a latent. What is left out is as the model's makers recommend.",
    .gives = VALUE_LATENT,
    .parameters = parameters,
    .state_bytes = sizeof(state),
    .infer = infer,
    .build = sampling_build,
    .run = sampling_run,
    .clear = sampling_clear,
    .describe = sampling_describe,
    .is_cached = true,
};
