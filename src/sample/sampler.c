/* Applies a solver's moves to the latent. */
#include "sample/sample.h"

#include <float.h>
#include <math.h>

#include "sample/brownian.h"
#include "sample/names.h"
#include "sample/noise.h"
#include "sample/solver.h"

/* The latent of an 8192 x 8192 picture has at most 2^25 values. */
#define MAX_VALUES ((int64_t)1 << 28)

#define MAX_DIFFUSION_SIGMA 1e4F

enum { BLOCK = 512 }; /* values that go through all of a move's terms while they are in the nearest cache */

struct smp {
    const solver *method;
    int64_t count;
    float cfg_scale, eta;
    bool diffusion;
    uint64_t seed, variation_seed;
    float variation_strength;
    int height, width;
    noise_kind first_kind, later_kind;

    int evaluations;
    solver_move *moves;
    float *sigmas; /* of the moves */

    float *latent;                /* owns the other buffers */
    float *noise, *path_buffers;  /* the first holds a variation's noise too, at the start */
    float *past[SOLVER_MAX_PAST]; /* the latest first */
    int past_count, buffer_count;

    const float *image, *mask;
    int done, steps_done;
    bool prepared;
    noise_source source;
    brownian path;
};

gesso_status smp_check_sigmas(const float *sigmas, int steps, bool diffusion, gesso_error *err)
{
    float most = diffusion ? MAX_DIFFUSION_SIGMA : 1;
    TRY(solver_check_steps(steps, err));
    if (!sigmas)
        return err_fail(err, GESSO_BAD_ARGUMENT, "no sigmas were given");
    for (int i = 0; i < steps; i++) {
        if (!(sigmas[i] > 0 && sigmas[i] <= most))
            return err_fail(err, GESSO_BAD_ARGUMENT,
                            "sigma %d is %.8g, but a %s model's sigmas are above 0 and at most %g", i + 1,
                            sigmas[i], diffusion ? "diffusion" : "flow", most);
        if (i > 0 && sigmas[i] > sigmas[i - 1])
            return err_fail(err, GESSO_BAD_ARGUMENT, "sigmas must not rise, but %.8g follows %.8g", sigmas[i],
                            sigmas[i - 1]);
    }
    if (sigmas[steps] != 0)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the last sigma must be 0, not %.8g", sigmas[steps]);
    return GESSO_OK;
}

static gesso_status take_options(smp *s, const smp_options *options, gesso_error *err)
{
    int method, first, later;
    TRY(smp_find_name("sampler", smp_sampler_name, options->sampler, &method, err));
    TRY(smp_find_name("rng", smp_rng_name, options->rng, &first, err));
    TRY(smp_find_name("sampler rng", smp_rng_name, options->sampler_rng ? options->sampler_rng : options->rng,
                      &later, err));
    TRY(smp_check_sigmas(options->sigmas, options->steps, options->diffusion, err));
    if (options->count < 1 || options->count > MAX_VALUES || options->count % NOISE_GROUP != 0)
        return err_fail(err, GESSO_BAD_ARGUMENT, "a latent has a multiple of %d values up to %lld, not %lld",
                        NOISE_GROUP, (long long)MAX_VALUES, (long long)options->count);
    if (!isfinite(options->cfg_scale) || options->cfg_scale < 0)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the guidance scale must be finite and 0 or more, not %g",
                        options->cfg_scale);
    if (isinf(options->eta) || options->eta < 0)
        return err_fail(err, GESSO_BAD_ARGUMENT, "eta must be finite and 0 or more, not %g", options->eta);

    s->method = solver_at(method);
    s->count = options->count;
    s->cfg_scale = options->cfg_scale;
    s->eta = isnan(options->eta) ? s->method->default_eta : fminf(options->eta, s->method->max_eta);
    s->diffusion = options->diffusion;
    s->seed = options->seed;
    s->variation_strength = options->variation_strength;
    s->height = options->height;
    s->width = options->width;
    s->first_kind = (noise_kind)first;
    s->later_kind = (noise_kind)later;
    return GESSO_OK;
}

/* Plans the moves, and takes just the buffers that they use. */
static gesso_status plan(smp *s, mem_heap *heap, const smp_options *options, gesso_error *err)
{
    size_t most = (size_t)options->steps * SOLVER_MAX_PASSES;
    s->moves = mem_alloc(heap, most, sizeof *s->moves);
    s->sigmas = mem_alloc(heap, most, sizeof *s->sigmas);
    if (!s->moves || !s->sigmas)
        return err_no_memory(err);
    const smp_tuning *tuning = options->tuning ? options->tuning : &smp_usual_tuning;
    s->evaluations =
        solver_plan(s->method, options->sigmas, options->steps, s->eta, s->diffusion, tuning, s->moves);

    bool noisy = false;
    for (int i = 0; i < s->evaluations; i++) {
        s->sigmas[i] = fmaxf((float)s->moves[i].sigma, FLT_MIN);
        noisy |= s->moves[i].noise != 0;
        for (int age = s->past_count; age < SOLVER_MAX_PAST; age++)
            if (s->moves[i].past[age] != 0)
                s->past_count = age + 1;
    }

    bool has_path = noisy && s->method->brownian && tuning->brownian;
    noisy |= s->variation_strength > 0;
    s->buffer_count = 1 + s->past_count + noisy + (has_path ? BROWNIAN_BUFFERS : 0);
    s->latent = mem_alloc(heap, (size_t)s->count, (size_t)s->buffer_count * sizeof(float));
    if (!s->latent)
        return err_no_memory(err);
    for (int age = 0; age < s->past_count; age++)
        s->past[age] = s->latent + (1 + age) * s->count;
    s->noise = noisy ? s->latent + (1 + s->past_count) * s->count : NULL;
    s->path_buffers = has_path ? s->noise + s->count : NULL;
    return GESSO_OK;
}

gesso_status smp_create(mem_heap *heap, const smp_options *options, smp **result, gesso_error *err)
{
    *result = NULL;
    smp *s = mem_alloc(heap, 1, sizeof *s);
    if (!s)
        return err_no_memory(err);
    gesso_status status = take_options(s, options, err);
    if (status == GESSO_OK)
        status = plan(s, heap, options, err);
    if (status == GESSO_OK)
        *result = s;
    else
        smp_destroy(s);
    return status;
}

void smp_destroy(smp *s)
{
    if (!s)
        return;
    mem_free(s->latent);
    mem_free(s->sigmas);
    mem_free(s->moves);
    mem_free(s);
}

float smp_eta(const smp *s)
{
    return s->eta;
}

bool smp_reads_negative(const char *sampler, float cfg_scale)
{
    int method;
    return cfg_scale != 1 ||
           (smp_find_name("sampler", smp_sampler_name, sampler, &method, NULL) == GESSO_OK &&
            solver_at(method)->needs_unconditional);
}

bool smp_is_guided(const smp *s)
{
    return s->cfg_scale != 1 || s->method->needs_unconditional;
}

int smp_evaluations(const smp *s)
{
    return s->evaluations;
}

const float *smp_evaluation_sigmas(const smp *s)
{
    return s->sigmas;
}

int64_t smp_bytes(const smp *s)
{
    return s->buffer_count * s->count * (int64_t)sizeof(float);
}

bool smp_ends_step(const smp *s, int evaluation)
{
    return s->moves[evaluation].ends_step;
}

int64_t smp_state_count(const smp *s)
{
    return (1 + s->past_count) * s->count;
}

void smp_save_state(const smp *s, float *state)
{
    for (int i = 0; i <= s->past_count; i++)
        memcpy(state + i * s->count, i ? s->past[i - 1] : s->latent, (size_t)s->count * sizeof *state);
}

/* Drawing the noise of the steps that are done leaves the generators where the first run left them. */
void smp_resume(smp *s, int steps_done, const float *state)
{
    while (s->steps_done < steps_done) {
        smp_prepare(s);
        s->prepared = false;
        s->steps_done += s->moves[s->done++].ends_step;
    }
    for (int i = 0; i <= s->past_count; i++)
        memcpy(i ? s->past[i - 1] : s->latent, state + i * s->count, (size_t)s->count * sizeof *state);
}

const float *smp_latent(const smp *s)
{
    return s->latent;
}

void smp_start(smp *s)
{
    smp_start_from(s, NULL, NULL);
}

void smp_set_seed(smp *s, uint64_t seed)
{
    s->seed = seed;
}

void smp_set_variation_seed(smp *s, uint64_t seed)
{
    s->variation_seed = seed;
}

static void restart(smp *s, const float *image, const float *mask)
{
    s->image = image;
    s->mask = mask;
    s->done = s->steps_done = 0;
    s->prepared = false;
    noise_seed(&s->source, s->first_kind, s->seed);
    if (s->path_buffers)
        brownian_start(&s->path, s->seed, s->path_buffers, s->count);
}

void smp_start_at(smp *s, const float *latent)
{
    restart(s, NULL, NULL);
    memcpy(s->latent, latent, (size_t)s->count * sizeof *latent);
}

void smp_start_from(smp *s, const float *image, const float *mask)
{
    restart(s, image, mask);
    noise_draw(&s->source, s->latent, s->count);
    if (s->variation_strength > 0) {
        noise_source other;
        noise_seed(&other, s->first_kind, s->variation_seed);
        noise_draw(&other, s->noise, s->count);
        noise_vary(s->latent, s->noise, s->count, s->height, s->width, s->variation_strength);
    }
    float sigma = s->sigmas[0], signal = s->diffusion ? 1 : 1 - sigma;
    for (int64_t i = 0; i < s->count; i++)
        s->latent[i] = sigma * s->latent[i] + (image ? signal * image[i] : 0);
    if (s->later_kind != s->first_kind)
        noise_seed(&s->source, s->later_kind, s->seed);
}

/* The Brownian path runs from 0 to 1. */
static double on_path(const smp *s, double sigma)
{
    return s->diffusion ? sigma / (1 + sigma) : sigma;
}

void smp_prepare(smp *s)
{
    if (s->prepared || s->done == s->evaluations)
        return;
    s->prepared = true;
    const solver_move *move = &s->moves[s->done];
    if (move->noise == 0)
        return;
    if (s->path_buffers) /* a step that adds noise is never the last */
        brownian_step(&s->path, &s->source, on_path(s, move[0].sigma), on_path(s, move[1].sigma), s->noise);
    else
        noise_draw(&s->source, s->noise, s->count);
}

/* `result` may be `latent`. */
static void mix(float *result, solver_mix weights, const float *latent, const float *velocity, int count)
{
    float a = (float)weights.latent, b = (float)weights.velocity;
    for (int i = 0; i < count; i++)
        result[i] = a * latent[i] + b * velocity[i];
}

/* A term without weight is not read: its buffer may be absent, or left from a run that failed. */
static void add(float *restrict sum, double weight, const float *restrict term, int64_t at, int count)
{
    if (weight == 0)
        return;
    for (int i = 0; i < count; i++)
        sum[i] += (float)weight * term[at + i];
}

/* The next two each give a block of velocities from `at` on: those given, or `room` with new ones. */

static const float *guide(const smp *s, const float *conditional, const float *unconditional, int64_t at,
                          int count, float *room)
{
    float scale = s->cfg_scale;
    if (scale == 1)
        return conditional + at;
    for (int i = 0; i < count; i++)
        room[i] = unconditional[at + i] + scale * (conditional[at + i] - unconditional[at + i]);
    return room;
}

/* Outside the mask, the velocity is the one that leads to the image. `velocity` may be `room`. */
static const float *hold(const smp *s, float sigma, const float *velocity, int64_t at, int count, float *room)
{
    if (!s->mask)
        return velocity;
    for (int i = 0; i < count; i++) {
        float loose = s->mask[at + i];
        room[i] = loose * velocity[i] + (1 - loose) * (s->latent[at + i] - s->image[at + i]) / sigma;
    }
    return room;
}

void smp_estimate(const smp *s, const float *conditional, const float *unconditional, float *estimate)
{
    float room[BLOCK], sigma = s->sigmas[s->done];
    for (int64_t at = 0; at < s->count; at += BLOCK) {
        int count = (int)MIN(BLOCK, s->count - at);
        const float *velocity = guide(s, conditional, unconditional, at, count, room);
        mix(estimate + at, (solver_mix){1, -sigma}, s->latent + at, hold(s, sigma, velocity, at, count, room),
            count);
    }
}

static void apply(smp *s, const solver_move *move, const float *conditional, const float *unconditional,
                  float *keep)
{
    float guided[BLOCK], held[BLOCK], kept[BLOCK], sigma = s->sigmas[move - s->moves];
    for (int64_t at = 0; at < s->count; at += BLOCK) {
        int count = (int)MIN(BLOCK, s->count - at);
        float *latent = s->latent + at;
        const float *velocity = guide(s, conditional, unconditional, at, count, guided), *negative = NULL;
        velocity = hold(s, sigma, velocity, at, count, guided);
        if (move->unconditional != 0)
            negative = hold(s, sigma, unconditional + at, at, count, held);
        if (keep)
            mix(kept, move->keep, latent, velocity, count);
        mix(latent, move->now, latent, velocity, count);
        if (negative)
            add(latent, move->unconditional, negative, 0, count);
        for (int age = 0; age < s->past_count; age++)
            add(latent, move->past[age], s->past[age], at, count);
        add(latent, move->noise, s->noise, at, count);
        if (keep)
            memcpy(keep + at, kept, (size_t)count * sizeof(float));
    }
}

int smp_advance(smp *s, const float *conditional, const float *unconditional)
{
    if (s->done == s->evaluations)
        return s->steps_done;
    smp_prepare(s);
    const solver_move *move = &s->moves[s->done++];
    s->prepared = false;

    /* What is kept replaces the oldest. */
    bool keeps = s->past_count > 0 && (move->keep.latent != 0 || move->keep.velocity != 0);
    float *keep = keeps ? s->past[s->past_count - 1] : NULL;
    apply(s, move, conditional, unconditional, keep);
    if (keeps) {
        memmove(s->past + 1, s->past, (size_t)(s->past_count - 1) * sizeof s->past[0]);
        s->past[0] = keep;
    }
    s->steps_done += move->ends_step;
    return s->steps_done;
}
