#include "sample/reuse.h"

#include <math.h>

#include "sample/args.h"
#include "sample/names.h"

typedef enum reuse_mode { EASYCACHE, UCACHE, DBCACHE, TAYLORSEER, CACHE_DIT, SPECTRUM } reuse_mode;

enum { MAX_DEGREE = 7, MAX_KEPT = MAX_DEGREE + 1, SPECTRUM_KEPT = 6 };

typedef struct reuse_settings {
    double threshold, start, end, decay, w, lam, window, flex, stop;
    int warmup, m, policy;
    bool relative;
    args_text mask;
} reuse_settings;

struct reuse {
    reuse_mode mode;
    reuse_options options;
    reuse_settings settings;

    /* Of the passes that ran, the latest first: velocity - its share of the latent, or for Spectrum the
     * estimates of the image. Each holds every branch. */
    float *kept[MAX_KEPT];
    int kept_at[MAX_KEPT], kept_count, most_kept;
    float *last_latent;

    int passes, guessed_in_a_row;
    double gain, last_size, drift, window; /* gain: change of the answer for a change of the latent */
};

const char *reuse_mode_name(int index)
{
    static const char *const names[] = {"easycache",  "ucache",    "dbcache",
                                        "taylorseer", "cache-dit", "spectrum"};
    return index >= 0 && index < (int)COUNT(names) ? names[index] : NULL;
}

#define KEY(member, type) #member, .kind = ARGS_##type, .offset = offsetof(reuse_settings, member)

static gesso_status read_settings(reuse *r, gesso_error *err)
{
    static const args_key keys[] = {
        {KEY(threshold, REAL), .high = 1e6},
        {KEY(start, REAL), .high = 1},
        {KEY(end, REAL), .high = 1},
        {KEY(warmup, WHOLE), .high = 10000},
        {KEY(decay, REAL), .high = 1},
        {KEY(relative, SWITCH)},
        {KEY(mask, TEXT)},
        {KEY(policy, CHOICE), .choices = "dynamic, static"},
        {KEY(w, REAL), .high = 1},
        {KEY(m, WHOLE), .high = MAX_DEGREE},
        {KEY(lam, REAL), .low = 1e-6, .high = 1e6},
        {KEY(window, REAL), .low = 1, .high = 10000},
        {KEY(flex, REAL), .high = 10000},
        {KEY(stop, REAL), .high = 1},
        {"reset", .kind = ARGS_UNUSED},
        {"Fn", .kind = ARGS_UNUSED}, /* whole passes are left out, never blocks */
        {"Bn", .kind = ARGS_UNUSED},
        {"fn", .kind = ARGS_UNUSED},
        {"bn", .kind = ARGS_UNUSED},
        {0},
    };
    static const double thresholds[] = {0.2, 1, 0.08, 0.08, 0.08, 0};
    static const int warmups[] = {0, 0, 8, 8, 8, 4};
    reuse_settings *s = &r->settings;
    *s = (reuse_settings){.threshold = thresholds[r->mode],
                          .start = r->mode == SPECTRUM ? 0 : 0.15,
                          .end = 0.95,
                          .decay = 1,
                          .w = 0.4,
                          .lam = 1,
                          .window = 2,
                          .flex = 0.5,
                          .stop = 0.9,
                          .warmup = warmups[r->mode],
                          .m = 3,
                          .relative = true};
    TRY(args_read("the cache options", args_of(r->options.args), keys, s, err));
    if (r->mode == UCACHE) /* its usual threshold stands for EasyCache's */
        s->threshold *= thresholds[EASYCACHE];
    if (r->mode == SPECTRUM)
        s->end = s->stop;
    if (s->mask.bytes > 0 && strspn(s->mask.start, "01") < s->mask.bytes)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the cache options: the mask has a 1 or a 0 for each step");
    if (s->start >= s->end)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the cache options: reuse starts at %g but ends at %g",
                        s->start, s->end);
    return GESSO_OK;
}

gesso_status reuse_create(mem_arena *memory, reuse_options options, reuse **result, gesso_error *err)
{
    int mode;
    *result = NULL;
    if (!options.mode)
        return GESSO_OK;
    TRY(smp_find_name("cache mode", reuse_mode_name, options.mode, &mode, err));
    reuse *r = mem_arena_alloc(memory, 1, sizeof *r);
    if (!r)
        return err_no_memory(err);
    *r = (reuse){.mode = (reuse_mode)mode, .options = options};
    TRY(read_settings(r, err));
    r->most_kept = mode == SPECTRUM ? MAX(r->settings.m + 1, SPECTRUM_KEPT) : mode >= TAYLORSEER ? 2 : 1;
    r->last_latent = mem_arena_alloc(memory, (size_t)options.count,
                                     (size_t)(1 + r->most_kept * options.branches) * sizeof(float));
    if (!r->last_latent)
        return err_no_memory(err);
    for (int i = 0; i < r->most_kept; i++)
        r->kept[i] = r->last_latent + (1 + i * options.branches) * options.count;
    *result = r;
    return GESSO_OK;
}

void reuse_start(reuse *r)
{
    if (!r)
        return;
    r->passes = r->kept_count = r->guessed_in_a_row = 0;
    r->gain = NAN;
    r->drift = 0;
    r->window = r->settings.window;
}

/* A diffusion model's velocity is the noise, which does not grow with its latent. */
static float share(const reuse *r, float latent)
{
    return r->options.diffusion ? 0 : latent;
}

/* ---- Whether to guess ---- */

/* The mean of |a - b|; `b` may be NULL for zeros. */
static double distance(const float *a, const float *b, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += fabsf(a[i] - (b ? b[i] : 0));
    return sum / (double)count;
}

static bool is_allowed(const reuse *r, int step)
{
    const reuse_settings *s = &r->settings;
    return r->kept_count >= (r->mode == SPECTRUM ? 2 : 1) && step >= s->warmup &&
           step >= s->start * r->options.steps && step < floor(s->end * r->options.steps) &&
           !((size_t)step < s->mask.bytes && s->mask.start[step] == '1');
}

static bool is_worth_guessing(reuse *r, reuse_point at)
{
    const reuse_settings *s = &r->settings;
    if (s->policy == 1 && (size_t)at.step < s->mask.bytes)
        return true;
    if (r->mode == SPECTRUM)
        return r->guessed_in_a_row + 1 < floor(r->window);
    double moved = distance(at.latent, r->last_latent, r->options.count);
    if (r->mode > UCACHE)
        return moved < s->threshold * distance(r->last_latent, NULL, r->options.count);
    /* Zhou et al. 2025, "Less is Enough": the changes expected of the answer add up to a threshold. */
    r->drift = r->drift * s->decay + r->gain * moved / (s->relative ? r->last_size : 1);
    return r->drift < s->threshold;
}

/* ---- The guess: a weighted sum of what is kept ---- */

/* As in stable-diffusion.cpp, 50 passes span the polynomials' interval. */
static void chebyshev(int pass, int terms, double *values)
{
    double t = pass / 25.0 - 1;
    for (int j = 0; j < terms; j++)
        values[j] = j == 0 ? 1 : j == 1 ? t : 2 * t * values[j - 1] - values[j - 2];
}

/* Han et al. 2026, "Adaptive Spectral Feature Forecasting": a ridge fit of Chebyshev polynomials, blended
 * with half a linear step. The weights are X (X^T X + lam I)^-1 x. */
static void weigh_spectrum(const reuse *r, double *weights)
{
    int terms = r->settings.m + 1;
    double past[MAX_KEPT][MAX_KEPT] = {{0}}, square[MAX_KEPT][MAX_KEPT] = {{0}}, now[MAX_KEPT] = {0};
    chebyshev(r->passes, terms, now);
    for (int k = 0; k < r->kept_count; k++)
        chebyshev(r->kept_at[k], terms, past[k]);
    for (int i = 0; i < terms; i++) {
        square[i][i] = r->settings.lam;
        for (int j = 0; j < terms; j++)
            for (int k = 0; k < r->kept_count; k++)
                square[i][j] += past[k][i] * past[k][j];
    }
    for (int pivot = 0; pivot < terms; pivot++) { /* positive definite, so no rows need swapping */
        for (int i = 0; i < terms; i++) {
            double factor = i == pivot ? 0 : square[i][pivot] / square[pivot][pivot];
            for (int j = 0; j < terms; j++)
                square[i][j] -= factor * square[pivot][j];
            now[i] -= factor * now[pivot];
        }
    }
    for (int k = 0; k < r->kept_count; k++)
        for (int j = 0; j < terms; j++)
            weights[k] += r->settings.w * past[k][j] * now[j] / square[j][j];
    weights[0] += 1.5 * (1 - r->settings.w);
    weights[1] -= 0.5 * (1 - r->settings.w);
}

static void weigh(const reuse *r, double *weights)
{
    if (r->mode == SPECTRUM) {
        weigh_spectrum(r, weights);
        return;
    }
    if (r->kept_count > 1) /* Liu et al. 2025, "From Reusing to Forecasting", to first order */
        weights[1] = -(double)(r->passes - r->kept_at[0]) / (r->kept_at[0] - r->kept_at[1]);
    weights[0] = 1 - weights[1];
}

bool reuse_guess(reuse *r, reuse_point at, float *const *velocities)
{
    if (!r || !is_allowed(r, at.step) || !is_worth_guessing(r, at))
        return false;
    double weights[MAX_KEPT] = {0};
    int64_t count = r->options.count;
    weigh(r, weights);
    for (int b = 0; b < r->options.branches; b++) {
        for (int64_t i = 0; i < count; i++) {
            double sum = 0;
            for (int k = 0; k < r->kept_count; k++)
                sum += weights[k] * r->kept[k][b * count + i];
            velocities[b][i] =
                (float)(r->mode == SPECTRUM ? (at.latent[i] - sum) / at.sigma : share(r, at.latent[i]) + sum);
        }
    }
    r->passes++;
    r->guessed_in_a_row++;
    return true;
}

/* ---- Learning ---- */

static void measure(reuse *r, reuse_point at, const float *velocity)
{
    int64_t count = r->options.count;
    double changed = 0, moved = r->kept_count > 0 ? distance(at.latent, r->last_latent, count) : 0;
    for (int64_t i = 0; moved > 0 && i < count; i++)
        changed += fabsf(velocity[i] - (share(r, r->last_latent[i]) + r->kept[0][i]));
    if (moved > 0)
        r->gain = changed / (double)count / moved;
    r->last_size = distance(velocity, NULL, count);
    r->drift = 0;
}

void reuse_learn(reuse *r, reuse_point at, float *const *velocities)
{
    if (!r)
        return;
    int64_t count = r->options.count;
    if (r->mode <= UCACHE)
        measure(r, at, velocities[0]);
    float *keep = r->kept[r->most_kept - 1];
    for (int k = r->most_kept - 1; k > 0; k--) {
        r->kept[k] = r->kept[k - 1];
        r->kept_at[k] = r->kept_at[k - 1];
    }
    r->kept[0] = keep;
    r->kept_at[0] = r->passes++;
    r->kept_count = MIN(r->kept_count + 1, r->most_kept);
    for (int b = 0; b < r->options.branches; b++)
        for (int64_t i = 0; i < count; i++)
            *keep++ = r->mode == SPECTRUM ? at.latent[i] - at.sigma * velocities[b][i]
                                          : velocities[b][i] - share(r, at.latent[i]);
    memcpy(r->last_latent, at.latent, (size_t)count * sizeof *at.latent);
    r->guessed_in_a_row = 0;
    if (at.step >= r->settings.warmup)
        r->window += r->settings.flex;
}
