/* The schedulers. Each gives the sigma at which step i of n begins. */
#include "sample/sample.h"

#include <float.h>
#include <math.h>

#include "sample/names.h"
#include "sample/solver.h"
#include "sample/tuned.h"

enum { LAST_TIMESTEP = 999 }; /* of the grid t = 0.001, 0.002, ... 1 that several schedulers pick from */

/* shift t / (1 + (shift - 1) t), in a form that gives exactly 1 for 1 and allows an infinite shift. */
static double shifted(double t, double shift)
{
    return t / (t + (1 - t) / shift);
}

static double at_timestep(const smp_schedule *s, double timestep)
{
    if (s->levels) {
        int low = MIN((int)timestep, LAST_TIMESTEP - 1);
        return s->levels[low] * pow((double)s->levels[low + 1] / s->levels[low], timestep - low);
    }
    return shifted((timestep + 1) / (LAST_TIMESTEP + 1), s->shift);
}

static double least_sigma(const smp_schedule *s)
{
    return at_timestep(s, 0);
}

static double most_sigma(const smp_schedule *s)
{
    return s->levels ? s->levels[LAST_TIMESTEP] : 1;
}

/* From 1 at the first step to 0 after the last. */
static double remaining(const smp_schedule *s, int i)
{
    return (double)(s->steps - i) / s->steps;
}

/* From 0 at the first step to 1 at the last. */
static double progress(const smp_schedule *s, int i)
{
    return (double)i / MAX(s->steps - 1, 1);
}

static double between(double from, double to, double part)
{
    return from + (to - from) * part;
}

/* The x in [low, high] at which a rising function reaches `value`; the greatest, if there are several. */
static double invert(double (*rising)(const smp_tuning *, double), const smp_tuning *t, double value,
                     double low, double high)
{
    for (int i = 0; i < 40; i++) {
        double middle = (low + high) / 2;
        *(rising(t, middle) <= value ? &low : &high) = middle;
    }
    return low;
}

/* ---- Timesteps, bent by the model's shift ---- */

static double discrete(const smp_schedule *s, int i)
{
    return at_timestep(s, LAST_TIMESTEP * (1 - progress(s, i)));
}

static double sgm_uniform(const smp_schedule *s, int i)
{
    return at_timestep(s, LAST_TIMESTEP * remaining(s, i));
}

static double simple(const smp_schedule *s, int i)
{
    int passed = 1000 * i / s->steps;
    return at_timestep(s, LAST_TIMESTEP - passed);
}

/* The 50 timesteps that latent consistency models are distilled on. */
static double lcm(const smp_schedule *s, int i)
{
    int passed = 20 * (50 * i / s->steps);
    return at_timestep(s, LAST_TIMESTEP - passed);
}

/* Forge's: as `simple`, rounded to the nearest timestep. */
static double turbo(const smp_schedule *s, int i)
{
    return at_timestep(s, fmax(nearbyint((LAST_TIMESTEP + 1) * remaining(s, i) - 1), 0));
}

static int ddim_stride(int steps)
{
    return MAX((LAST_TIMESTEP + 1) / steps, 1);
}

/* The timesteps from 1 up, at a whole stride: Song et al. 2020. */
static double ddim_uniform(const smp_schedule *s, int i)
{
    int stride = ddim_stride(s->steps), above_lowest = MAX((LAST_TIMESTEP - 1) / stride - i, 0);
    return at_timestep(s, 1 + stride * above_lowest);
}

static double smoothstep(const smp_schedule *s, int i)
{
    double u = remaining(s, i);
    return at_timestep(s, round(LAST_TIMESTEP * u * u * (3 - 2 * u)));
}

/* The integral of t^(a - 1) (1 - t)^(b - 1) over [0, x], for x up to 1/2, by the binomial series. */
static double beta_integral(double x, double a, double b)
{
    double sum = 0, term = 1;
    for (int k = 0; fabs(term) > 1e-15; k++) {
        sum += term / (k + a);
        term *= x * (k + 1 - b) / (k + 1);
    }
    return pow(x, a) * sum;
}

static double beta_cdf(const smp_tuning *t, double x)
{
    double whole = beta_integral(0.5, t->alpha, t->beta) + beta_integral(0.5, t->beta, t->alpha);
    return x <= 0.5 ? beta_integral(x, t->alpha, t->beta) / whole
                    : 1 - beta_integral(1 - x, t->beta, t->alpha) / whole;
}

double smp_beta_quantile(double share)
{
    return invert(beta_cdf, &smp_usual_tuning, share, 0, 1);
}

/* Quantiles of a beta distribution: Lee et al. 2024, "Beta Sampling is All You Need". */
static double beta(const smp_schedule *s, int i)
{
    return at_timestep(s, round(LAST_TIMESTEP * invert(beta_cdf, s->tuning, remaining(s, i), 0, 1)));
}

/* A table for Stable Diffusion, stretched to the steps in log sigma. Its sigmas are ratios of noise to
 * signal, so for a flow r becomes r / (1 + r); the first stands for pure noise. */
static double from_table(const smp_schedule *s, int i, const float *table, int table_steps)
{
    if (i == 0)
        return most_sigma(s);
    int at = MIN(i * table_steps / s->steps, table_steps - 1);
    double part = (double)(i * table_steps - at * s->steps) / s->steps;
    double ratio = table[at] * pow((double)table[at + 1] / table[at], part);
    return s->levels ? ratio : shifted(ratio / (1 + ratio), s->shift);
}

static double ays(const smp_schedule *s, int i)
{
    return from_table(s, i, s->aligned_steps ? s->aligned_steps : tuned_ays, TUNED_AYS_STEPS);
}

/* A1111 begins a step at the table's last level too. */
static double a1111_ays(const smp_schedule *s, int i)
{
    smp_schedule shorter = *s;
    shorter.steps--;
    return from_table(&shorter, i, tuned_a1111_ays[s->aligned_steps != NULL], TUNED_AYS_STEPS);
}

static double gits(const smp_schedule *s, int i)
{
    int steps = MIN(MAX(s->steps, TUNED_GITS_FEWEST), TUNED_GITS_MOST);
    return from_table(s, i, tuned_gits[steps - TUNED_GITS_FEWEST], steps);
}

/* ---- Curves from the model's greatest sigma to its least ---- */

/* Karras et al. 2022, equation 5, with rho = 7. */
static double karras(const smp_schedule *s, int i)
{
    return pow(between(pow(most_sigma(s), 1.0 / 7), pow(least_sigma(s), 1.0 / 7), progress(s, i)), 7);
}

static double exponential(const smp_schedule *s, int i)
{
    return most_sigma(s) * pow(least_sigma(s) / most_sigma(s), progress(s, i));
}

/* Sabour et al. 2024, "Align Your Steps", theorem 3.1. */
static double kl_optimal(const smp_schedule *s, int i)
{
    return tan(between(atan(most_sigma(s)), atan(least_sigma(s)), progress(s, i)));
}

/* A1111 ends the last step at the least sigma, where the other programs begin it. */
static double a1111_kl_optimal(const smp_schedule *s, int i)
{
    return tan(between(atan(least_sigma(s)), atan(most_sigma(s)), remaining(s, i)));
}

/* A1111 takes the beta distribution's quantiles as sigmas, not as timesteps. */
static double a1111_beta(const smp_schedule *s, int i)
{
    return between(least_sigma(s), most_sigma(s),
                   i ? invert(beta_cdf, s->tuning, 1 - progress(s, i), 0, 1) : 1);
}

/* Polyak et al. 2024, "Movie Gen": half of the steps take equal parts of the first 2.5% of the way, and a
 * parabola with that slope takes the rest. */
static double linear_quadratic(const smp_schedule *s, int i)
{
    int linear = MAX(s->steps / 2, 1);
    double slope = 0.025 / linear, beyond = i > linear ? (double)(i - linear) / (s->steps - linear) : 0;
    return most_sigma(s) * (1 - slope * i - (1 - slope * s->steps) * beyond * beyond);
}

/* RES4LYF's schedule: two arcs of an arctangent that meet halfway down, about 60% of the way along. */
static double bong_tangent(const smp_schedule *s, int i)
{
    if (i == 0)
        return most_sigma(s);
    int points = s->steps + 2, pivot = 3 * points / 5, joint = pivot - 1;
    double slope = 8.0 / points, middle = (most_sigma(s) + least_sigma(s)) / 2;
    if (i >= joint)
        return between(middle, least_sigma(s), atan(slope * (i - joint)) / atan(slope * (s->steps - joint)));
    double top = atan(slope * pivot);
    return between(most_sigma(s), middle, (top - atan(slope * (pivot - i))) / (top - atan(slope)));
}

/* ---- For flows alone: shifted by the picture's size, not by the model's shift ---- */

static double flux(const smp_schedule *s, int i)
{
    return shifted(remaining(s, i), exp(between(s->tuning->base_shift, s->tuning->max_shift,
                                                ((double)s->image_tokens - 256) / 3840)));
}

/* Black Forest Labs' fit: mu at 10 and at 200 steps. The jump at 4300 tokens is theirs. */
static double flux2(const smp_schedule *s, int i)
{
    double tokens = (double)s->image_tokens;
    double mu_10 = 8.73809524e-5 * tokens + 1.89833333, mu_200 = 0.00016927 * tokens + 0.45666666;
    double mu = tokens > 4300 ? mu_200 : between(mu_10, mu_200, (s->steps - 10) / 190.0);
    return shifted(remaining(s, i), exp(mu));
}

static double normal_cdf(const smp_tuning *t, double x)
{
    return erfc(-x / t->std / sqrt(2)) / 2;
}

/* Ideogram 4's schedule: logit sigma is normal, with the mean mu at 512 x 512, within bounds. */
static double logit_normal(const smp_schedule *s, int i)
{
    const smp_tuning *t = s->tuning;
    double mean = t->mu + (t->resolution_aware ? log((double)MAX(s->image_tokens, 1) / 1024) / 2 : 0);
    double logit = i == 0 ? INFINITY : mean + invert(normal_cdf, t, remaining(s, i), -8 * t->std, 8 * t->std);
    return 1 / (1 + exp(-fmin(fmax(logit, t->logsnr_min / 2), t->logsnr_max / 2)));
}

static const struct {
    const char *name;
    double (*sigma)(const smp_schedule *s, int i);
    bool needs_flow;
} schedulers[] = {
    {"discrete", discrete, false},
    {"karras", karras, false},
    {"exponential", exponential, false},
    {"ays", ays, false},
    {"gits", gits, false},
    {"sgm_uniform", sgm_uniform, false},
    {"simple", simple, false},
    {"smoothstep", smoothstep, false},
    {"kl_optimal", kl_optimal, false},
    {"lcm", lcm, false},
    {"bong_tangent", bong_tangent, false},
    {"logit_normal", logit_normal, true},
    {"flux2", flux2, true},
    {"flux", flux, true},
    {"beta", beta, false},
    {"normal", discrete, false},
    {"ddim_uniform", ddim_uniform, false},
    {"linear_quadratic", linear_quadratic, false},
    {"turbo", turbo, false},
    {"a1111_ays", a1111_ays, false},
    {"a1111_beta", a1111_beta, false},
    {"a1111_kl_optimal", a1111_kl_optimal, false},
};

const char *smp_scheduler_name(int index)
{
    return index >= 0 && index < (int)COUNT(schedulers) ? schedulers[index].name : NULL;
}

static int discarded_levels(const smp_schedule *s)
{
    int method;
    if (s->tuning && s->tuning->discard_next_to_last_sigma)
        return 1;
    return smp_find_name("sampler", smp_sampler_name, s->sampler, &method, NULL) == GESSO_OK &&
           solver_at(method)->discards;
}

int smp_schedule_steps(const smp_schedule *schedule)
{
    if (!schedule->name || strcmp(schedule->name, "ddim_uniform") != 0 || schedule->steps < 1)
        return schedule->steps;
    int discarded = discarded_levels(schedule);
    return CEIL_DIV(LAST_TIMESTEP, ddim_stride(schedule->steps + discarded)) - discarded;
}

gesso_status smp_sigmas(const smp_schedule *schedule, float *sigmas, gesso_error *err)
{
    int index;
    TRY(smp_find_name("scheduler", smp_scheduler_name, schedule->name, &index, err));
    TRY(solver_check_steps(schedule->steps, err));
    if (schedule->levels && schedulers[index].needs_flow)
        return err_fail(err, GESSO_UNSUPPORTED,
                        "the %s scheduler is for flow models. Use discrete, karras or sgm_uniform.",
                        schedule->name);
    /* With room for a limit that has been through a float, or through exp and log. */
    if (!schedule->levels && !(schedule->shift >= 0.999999e-3 && schedule->shift <= 1.000001e3))
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "the flow shift must be from 0.001 to 1000, not %.8g. Where a model takes its "
                        "logarithm, that must be from -6.9 to 6.9, not %.6g.",
                        schedule->shift, log(fmax(schedule->shift, 0)));
    if (schedule->image_tokens < 0)
        return err_fail(err, GESSO_BAD_ARGUMENT, "a picture cannot have %lld tokens",
                        (long long)schedule->image_tokens);

    smp_schedule tuned = *schedule;
    tuned.tuning = schedule->tuning ? schedule->tuning : &smp_usual_tuning;
    tuned.steps += discarded_levels(schedule);

    /* The bounds only undo rounding. */
    int steps = smp_schedule_steps(schedule);
    for (int i = 0; i < steps; i++) {
        float sigma = (float)schedulers[index].sigma(&tuned, i),
              most = i > 0 ? sigmas[i - 1] : (float)most_sigma(schedule);
        sigmas[i] = MAX(MIN(sigma, most), FLT_MIN);
    }
    sigmas[steps] = 0;
    return GESSO_OK;
}

/* The float nearest to 0.7 is below it, and that nearest to 0.1 above. This outweighs such an error. */
#define NUDGE (1 + (double)FLT_EPSILON)

int smp_steps_at(int steps, float strength)
{
    return MIN((int)(steps * (double)strength * NUDGE) + 1, steps);
}

int smp_steps_below(const float *sigmas, int steps, float level)
{
    int count = 1;
    while (count < steps && sigmas[steps - count - 1] <= level)
        count++;
    return count;
}

int smp_steps_for(int steps, float strength)
{
    return (int)fmin(steps / (double)fmaxf(strength, FLT_MIN) * NUDGE, SOLVER_MAX_STEPS);
}
