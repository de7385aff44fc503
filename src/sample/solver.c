/* The samplers' formulas. x is the latent, v the velocity and D = x - sigma v the denoised estimate; the flow
 * is dx/dsigma = v = (x - D) / sigma. The signal's weight at a sigma is alpha = 1 - sigma, or 1 for a
 * diffusion model. */
#include "sample/solver.h"

#include <float.h>
#include <math.h>

#include "sample/sample.h"

/* Extrapolating from two nearly equal sigmas magnifies the model's rounding without bound. A correction that
 * would weigh an estimate by more than this is left out, which lowers the order of that step. */
#define MAX_GAIN 1000.0

struct solver_step {
    const smp_tuning *tuning;
    bool diffusion;
    double sigma, next, eta;
    double progress;                /* from 0 at the first step to 1 at the last */
    double before[SOLVER_MAX_PAST]; /* where earlier steps began, the latest first, without repeats */
    int known;                      /* how many of those there are */
    const float *first, *after;     /* the schedule's first sigma, and those after `next` */
    solver_move *move;              /* being written */
};

/* ---- Parts ---- */

static double alpha_at(const solver_step *s, double sigma)
{
    return s->diffusion ? 1 : 1 - sigma;
}

/* x_weight x + d_weight D */
static solver_mix with_denoised(const solver_step *s, double x_weight, double d_weight)
{
    return (solver_mix){x_weight + d_weight, -d_weight * s->move->sigma};
}

static void euler_to(solver_step *s, double sigma)
{
    s->move->now = (solver_mix){1, sigma - s->sigma};
}

/* Ends the move, and starts one that follows a pass of the model at `sigma`. */
static void second_pass(solver_step *s, double sigma, solver_mix keep)
{
    s->move->keep = keep;
    s->move++;
    s->move->sigma = sigma;
    s->move->past[0] = 1;
}

/* Adds weight (D - the D of the step before), for solvers that keep D. */
static void extrapolate(solver_step *s, double weight)
{
    if (fabs(weight) > MAX_GAIN)
        return;
    solver_mix term = with_denoised(s, 0, weight);
    s->move->now.latent += term.latent;
    s->move->now.velocity += term.velocity;
    s->move->past[0] -= weight;
}

/* A third order adds `more` to the weight of that difference, and takes `earlier` times the one before it
 * away. Returns the weight to extrapolate with. */
static double add_bend(solver_step *s, double weight, double more, double earlier)
{
    if (!(fabs(weight + more) <= MAX_GAIN && fabs(earlier) <= MAX_GAIN))
        return weight;
    s->move->past[0] = -earlier;
    s->move->past[1] = earlier;
    return weight + more;
}

/* An ancestral step from `sigma` to `next` first goes down to here. */
static double ancestral_down(const solver_step *s, double sigma, double next)
{
    double eta = s->eta, ratio = next / sigma;
    if (s->diffusion) /* Song et al. 2020, "Denoising Diffusion Implicit Models", equation 16 */
        return next * sqrt(1 - eta * eta + eta * eta * ratio * ratio);
    return next * (1 - eta + eta * next / sigma);
}

/* Where the step after this one ends, for a `next` above 0. */
static double after_next(const solver_step *s)
{
    const float *after = s->after;
    while (*after == s->next)
        after++;
    return *after;
}

/* Takes a move that ends at `down` back up to the step's end: the signal is scaled to its weight there, and
 * fresh noise makes up the variance. */
static void renoise(solver_step *s, double down)
{
    if (down >= s->next)
        return;
    solver_move *m = s->move;
    double scale = alpha_at(s, s->next) / alpha_at(s, down), kept = scale * down / s->next;
    m->now = (solver_mix){scale * m->now.latent, scale * m->now.velocity};
    for (int i = 0; i < SOLVER_MAX_PAST; i++)
        m->past[i] *= scale;
    m->noise = s->next * sqrt(fmax(1 - kept * kept, 0));
}

/* sigma / alpha: the sigma of a variance-exploding model with the same ratio of noise to signal. It is
 * infinite at a flow's 1, and the formulas that use it are arranged to give their limit there. */
static double noise_ratio(const solver_step *s, double sigma)
{
    return s->diffusion ? sigma : sigma < 1 ? sigma / (1 - sigma) : INFINITY;
}

/* Halfway in the log of that ratio. */
static double middle_sigma(const solver_step *s, double from, double to)
{
    double ratio = sqrt(noise_ratio(s, from) * noise_ratio(s, to));
    return s->diffusion ? ratio : 1 / (1 + 1 / ratio);
}

/* The exact move to `to` for a constant D, when the part `kept` of the present noise survives it. */
static void keep_noise(solver_step *s, double to, double kept)
{
    double x_weight = kept * to / s->sigma;
    s->move->now = with_denoised(s, x_weight, alpha_at(s, to) - x_weight * alpha_at(s, s->sigma));
    s->move->noise = to * sqrt(1 - kept * kept);
}

/* h phi_2(-h) of exponential integrators: the integral of e^(t - h) t / h over [0, h]. */
static double ramp_integral(double h)
{
    return h < 1e-5 ? h / 2 - h * h / 6 : 1 + expm1(-h) / h;
}

/* ---- One pass, no memory ---- */

static void euler(solver_step *s)
{
    double down = ancestral_down(s, s->sigma, s->next);
    euler_to(s, down);
    renoise(s, down);
}

/* Zheng et al. 2024, "Trajectory Consistency Distillation"; eta is their gamma. */
static void tcd(solver_step *s)
{
    double down = (1 - s->eta) * s->next;
    euler_to(s, down);
    renoise(s, down);
}

/* Luo et al. 2023, "Latent Consistency Models". */
static void lcm(solver_step *s)
{
    euler_to(s, 0);
    renoise(s, 0);
    s->move->noise *=
        (1 - s->progress) * s->tuning->noise_scale_start + s->progress * s->tuning->noise_scale_end;
}

/* Chung et al. 2024, "CFG++": the guided D, with the noise that the negative prompt implies: a flow's is
 * x + alpha v. */
static void cfg_pp(solver_step *s)
{
    double ratio = noise_ratio(s, s->next) / noise_ratio(s, s->sigma);
    double fresh = fmin(s->eta * sqrt(1 - ratio * ratio), 1), old = s->next * sqrt(1 - fresh * fresh);
    s->move->now = with_denoised(s, s->diffusion ? 0 : old, alpha_at(s, s->next));
    s->move->unconditional = old * alpha_at(s, s->sigma);
    s->move->noise = s->next * fresh;
}

/* ---- Two passes; the step to 0 has one, since the model cannot be asked there ---- */

/* Karras et al. 2022, algorithm 1. */
static void heun(solver_step *s)
{
    double half = (s->next - s->sigma) / 2;
    euler_to(s, s->next);
    if (s->next == 0)
        return;
    second_pass(s, s->next, (solver_mix){1, half});
    s->move->now.velocity = half;
}

/* ComfyUI's Heun++: a step along a mean of the velocities at the ends of two of Euler's
 * steps, each weighed by its sigma. The step before the last has two passes, and the others three. */
static void heunpp2(solver_step *s)
{
    double length = s->next - s->sigma;
    euler_to(s, s->next);
    if (s->next == 0)
        return;
    double after = after_next(s), scale = length / (*s->first * (after > 0 ? 3.0 : 2.0));
    second_pass(s, s->next, (solver_mix){1, length - scale * (s->next + after)});
    s->move->now.velocity = scale * s->next;
    if (after == 0)
        return;
    *s->move = (solver_move){.sigma = s->next, .now = {1, after - s->next}};
    second_pass(s, after, (solver_mix){0, scale * s->next});
    s->move->past[1] = 1;
    s->move->now.velocity = scale * after;
}

/* The midpoint rule in log sigma: Karras et al. 2022, algorithm 3. */
static void dpm2(solver_step *s)
{
    double down = ancestral_down(s, s->sigma, s->next), middle = sqrt(s->sigma * down);
    euler_to(s, middle);
    if (s->next == 0)
        return;
    second_pass(s, middle, (solver_mix){1, 0});
    s->move->now.velocity = down - s->sigma;
    renoise(s, down);
}

/* Lu et al. 2022, "DPM-Solver++", algorithm 1. The midpoint in log SNR of a step from 1 is 1 itself. */
static void dpmpp_2s(solver_step *s)
{
    if (s->next == 0 || alpha_at(s, s->sigma) == 0) {
        euler(s);
        return;
    }
    double down = ancestral_down(s, s->sigma, s->next), ratio = down / s->sigma;
    double middle = middle_sigma(s, s->sigma, down);
    euler_to(s, middle);
    second_pass(s, middle, (solver_mix){ratio, 0});
    s->move->now = with_denoised(s, 0, 1 - ratio);
    renoise(s, down);
}

/* The part of the noise that an ancestral move from the step's start to `to` keeps. */
static double ancestral_kept(const solver_step *s, double to)
{
    double ratio = noise_ratio(s, to) / noise_ratio(s, s->sigma);
    return sqrt(1 - s->eta * s->eta * (1 - ratio * ratio));
}

/* k-diffusion's stochastic DPM-Solver++: ancestral moves from the step's start to its middle and to its end,
 * along one Brownian path. So the second has the first's noise too, which is what the middle's latent has
 * beyond that move's other terms. */
static void dpmpp_sde(solver_step *s)
{
    euler_to(s, s->next);
    if (s->next == 0)
        return;
    keep_noise(s, s->next, ancestral_kept(s, s->next));
    double middle = middle_sigma(s, s->sigma, s->next);
    if (!(s->next < middle && middle < s->sigma))
        return;
    solver_move whole = *s->move;
    double d_weight = -whole.now.velocity / s->sigma, early = (s->sigma - middle) / (s->sigma - s->next);
    keep_noise(s, middle, ancestral_kept(s, middle));
    solver_mix half = s->move->now;
    double carried = s->move->noise > 0 ? whole.noise * sqrt(early) / s->move->noise : 0;
    second_pass(s, middle,
                (solver_mix){whole.now.latent - d_weight - carried * half.latent, -carried * half.velocity});
    s->move->now = with_denoised(s, carried, d_weight);
    s->move->noise = whole.noise * sqrt(1 - early);
}

/* Zhang et al. 2023, "Improved Order Analysis and Design of Exponential Integrator", with c2 = 1/2. */
static void res_2s(solver_step *s)
{
    double down = ancestral_down(s, s->sigma, s->next), middle = sqrt(s->sigma * down);
    euler_to(s, middle);
    if (s->next == 0)
        return;
    double ratio = down / s->sigma, second = 2 * ramp_integral(-log(ratio));
    second_pass(s, middle, with_denoised(s, ratio, 1 - ratio - second));
    s->move->now = with_denoised(s, 0, second);
    renoise(s, down);
}

/* ---- One pass, with earlier velocities ---- */

/* Permenter and Yuan 2024, "Interpreting and Improving Diffusion Models from an Optimization Perspective". */
static void gradient_estimation(solver_step *s)
{
    double down = ancestral_down(s, s->sigma, s->next), more = (s->tuning->gamma - 1) * (down - s->sigma);
    euler_to(s, down);
    s->move->keep.velocity = 1;
    if (s->known > 0 && s->next > 0) {
        s->move->now.velocity += more;
        s->move->past[0] = -more;
    }
    renoise(s, down);
}

/* `weights` are those of this velocity and the earlier ones, and sum to 1. */
static void adams_bashforth(solver_step *s, const double weights[SOLVER_MAX_PAST + 1])
{
    double length = s->next - s->sigma;
    s->move->now = (solver_mix){1, length * weights[0]};
    for (int i = 0; i < SOLVER_MAX_PAST; i++)
        s->move->past[i] = length * weights[i + 1];
    s->move->keep.velocity = 1;
}

/* Zhang and Chen 2022, "Fast Sampling of Diffusion Models with Exponential Integrator": the weights for
 * equal steps, whatever the steps are. */
static void ipndm(solver_step *s)
{
    static const double weights[][SOLVER_MAX_PAST + 1] = {
        {1},
        {3.0 / 2, -1.0 / 2},
        {23.0 / 12, -16.0 / 12, 5.0 / 12},
        {55.0 / 24, -59.0 / 24, 37.0 / 24, -9.0 / 24},
    };
    adams_bashforth(s, weights[s->next == 0 && s->tuning->ipndm_ends_with_euler ? 0 : s->known]);
}

/* Liu et al. 2022, "Pseudo Numerical Methods for Diffusion Models": the same after a first step of Heun's. */
static void plms(solver_step *s)
{
    ipndm(s);
    if (s->known > 0 || s->next == 0)
        return;
    double half = (s->next - s->sigma) / 2;
    second_pass(s, s->next, s->move->keep);
    s->move->now = (solver_mix){1, half};
    s->move->past[0] = -half;
}

/* Velocities are extrapolated by a polynomial in place(sigma), which Simpson's rule integrates. */
typedef struct polynomial {
    double (*place)(double sigma);
    int most_past, intervals;
} polynomial;

/* The mean over the step of the Lagrange polynomial of point j, among this sigma and `past` earlier ones. */
static double lagrange_mean(const solver_step *s, polynomial p, int past, int j)
{
    const double points[] = {p.place(s->sigma), p.place(s->before[0]), p.place(s->before[1]),
                             p.place(s->before[2])};
    double sum = 0;
    for (int node = 0; node <= p.intervals; node++) {
        double at = p.place(s->sigma + (s->next - s->sigma) * node / p.intervals);
        double value = node % 2 ? 4 : node % p.intervals ? 2 : 1;
        for (int k = 0; k <= past; k++)
            if (k != j)
                value *= (at - points[k]) / (points[j] - points[k]);
        sum += value;
    }
    return sum / (3 * p.intervals);
}

/* The weights for the steps as they are. Shifted schedules end with by far their longest step, over which a
 * cubic would run wild, so that one is Euler's. */
static void follow_polynomial(solver_step *s, polynomial p)
{
    for (int past = s->next > 0 ? MIN(s->known, p.most_past) : 0;; past--) {
        double weights[SOLVER_MAX_PAST + 1] = {0};
        bool steady = true;
        for (int j = 0; j <= past; j++) {
            weights[j] = lagrange_mean(s, p, past, j);
            steady &= fabs(weights[j]) <= MAX_GAIN;
        }
        if (steady) {
            adams_bashforth(s, weights);
            return;
        }
    }
}

static double sigma_itself(double sigma)
{
    return sigma;
}

/* Two intervals are exact for cubics. */
static void lms(solver_step *s)
{
    follow_polynomial(s, (polynomial){sigma_itself, s->tuning->lms_max_order - 1, 2});
}

/* But for scale and offset, the time of a variance-preserving process with a linear beta, whose sigma is
 * 0.002 at time 0.001 and 80 at time 1. */
static double preserving_time(double sigma)
{
    const double end = log1p(80 * 80), slope = 2 * (end - 1000 * log1p(0.002 * 0.002)) / 0.999;
    return sqrt(pow(end - slope / 2, 2) + 2 * slope * log1p(sigma * sigma));
}

/* Zhang and Chen 2022, tAB-DEIS of the third order. */
static void deis(solver_step *s)
{
    follow_polynomial(s, (polynomial){preserving_time, 2, 64});
}

/* ---- One pass, with earlier denoised estimates ---- */

/* Makes Euler's move and keeps D. True if there is an earlier D to improve the move with. */
static bool first_order(solver_step *s, double down)
{
    euler_to(s, down);
    s->move->keep = with_denoised(s, 0, 1);
    return s->known > 0 && s->next > 0;
}

/* Lu et al. 2022, algorithm 2, in t = -log sigma. */
static void dpmpp_2m(solver_step *s)
{
    if (!first_order(s, s->next))
        return;
    double h = log(s->sigma / s->next), h_before = log(s->before[0] / s->sigma);
    extrapolate(s, -expm1(-h) * h / (2 * h_before));
}

/* stable-diffusion.cpp's variant: D is weighed by the mean of this step and the last, and extrapolated by
 * the shorter over the longer. */
static void dpmpp_2m_v2(solver_step *s)
{
    if (!first_order(s, s->next))
        return;
    double h = log(s->sigma / s->next), h_before = log(s->before[0] / s->sigma);
    double weight = -expm1(-(h + h_before) / 2);
    s->move->now = with_denoised(s, s->next / s->sigma, weight);
    extrapolate(s, weight * fmin(h, h_before) / (2 * fmax(h, h_before)));
}

/* Zhang et al. 2023, the multistep form. The earlier step is measured to where it went down to. */
static void res_multistep(solver_step *s)
{
    double down = ancestral_down(s, s->sigma, s->next);
    if (first_order(s, down)) {
        double h = log(s->sigma / down);
        double h_before = log(s->before[0] / ancestral_down(s, s->before[0], s->sigma));
        extrapolate(s, ramp_integral(h) * h / h_before);
    }
    renoise(s, down);
}

/* From one sigma to another, in t = log(alpha / sigma). */
static double log_snr_gain(const solver_step *s, double from, double to)
{
    return log(noise_ratio(s, from) / noise_ratio(s, to));
}

/* Lu et al. 2022, SDE-DPM-Solver++ of the first order. The result is as first_order's. */
static bool first_order_sde(solver_step *s)
{
    bool has_past = first_order(s, s->next);
    if (s->next > 0)
        keep_noise(s, s->next, pow(noise_ratio(s, s->next) / noise_ratio(s, s->sigma), s->eta));
    return has_past;
}

/* The second order, with the midpoint rule. */
static void dpmpp_2m_sde(solver_step *s)
{
    if (!first_order_sde(s))
        return;
    double h = log_snr_gain(s, s->sigma, s->next), h_before = log_snr_gain(s, s->before[0], s->sigma);
    extrapolate(s, alpha_at(s, s->next) * -expm1(-h * (1 + s->eta)) * h / (2 * h_before));
}

/* The second order with the exact integral of D's slope, or k-diffusion's third order. */
static void dpmpp_sde_of_order(solver_step *s, int order)
{
    if (!first_order_sde(s))
        return;
    double h = log_snr_gain(s, s->sigma, s->next), r0 = log_snr_gain(s, s->before[0], s->sigma) / h;
    double alpha = alpha_at(s, s->next), decay = h * (1 + s->eta), phi_2 = ramp_integral(decay);
    double recent = alpha * phi_2 / r0;
    if (order > 2 && s->known > 1) {
        double r1 = log_snr_gain(s, s->before[1], s->before[0]) / h, phi_3 = phi_2 / decay - 0.5;
        double bend = alpha * (phi_2 * r0 - phi_3) / (r0 + r1);
        recent = add_bend(s, recent, bend / r0, bend / r1);
    }
    extrapolate(s, recent);
}

static void dpmpp_2m_sde_heun(solver_step *s)
{
    dpmpp_sde_of_order(s, 2);
}

static void dpmpp_3m_sde(solver_step *s)
{
    dpmpp_sde_of_order(s, 3);
}

/* Zhao et al. 2023, "UniPC", in t = -log sigma. For the step from sigmas[0] to `to`, writes what a formula
 * with `count` points adds to Euler's: a weight for each point's D minus the first's. The points are the
 * earlier sigmas[1...], and for the corrector `to` as the last. */
static void unipc_weights(const double *sigmas, double to, int count, bool corrects, bool bh2,
                          double *weights)
{
    double h = log(sigmas[0] / to), places[SOLVER_MAX_PAST], moments[SOLVER_MAX_PAST];
    double phi = ramp_integral(h), factorial = 1;
    for (int k = 0; k < count; k++) {
        places[k] = corrects && k == count - 1 ? 1 : log(sigmas[0] / sigmas[k + 1]) / h;
        moments[k] = phi * factorial; /* the integral of h e^(h (r - 1)) r^(k + 1) over [0, 1] */
        factorial *= k + 2;
        phi = 1 / factorial - phi / h;
    }
    if (count == 1) /* the paper's simplification */
        moments[0] = (bh2 ? -expm1(-h) : h) / 2;
    for (int k = 0; k < count; k++) {
        double a = places[(k + 1) % count], b = places[(k + 2) % count], r = places[k];
        weights[k] =
            (count == 1   ? moments[0]
             : count == 2 ? (moments[1] - a * moments[0]) / (r - a)
                          : (moments[2] - (a + b) * moments[1] + a * b * moments[0]) / ((r - a) * (r - b))) /
            r;
    }
}

/* The model saw the predicted latent. The move first puts the corrector of the step before in the place of
 * that step's predictor, then predicts. The order rises to 3, and falls to 1 at the last step. */
static void unipc_of_kind(solver_step *s, bool bh2)
{
    const double sigmas[] = {s->sigma, s->before[0], s->before[1], s->before[2]};
    const int steps_left = s->next == 0 ? 1 : after_next(s) == 0 ? 2 : 3;
    double of_d[SOLVER_MAX_PAST + 1] = {0}, weights[SOLVER_MAX_PAST];
    if (!first_order(s, s->next))
        return;

    int order = MIN(s->known, MIN(steps_left + 1, SOLVER_MAX_PAST));
    for (int corrects = 0; corrects < 2; corrects++) {
        int count = order - 1 + corrects;
        unipc_weights(sigmas + 1, s->sigma, count, corrects, bh2, weights);
        for (int k = 0; k < count; k++) {
            double weight = (corrects ? 1 : -1) * weights[k] * s->next / s->sigma;
            of_d[k == order - 1 ? 0 : k + 2] += weight;
            of_d[1] -= weight;
        }
    }
    int count = MIN(s->known, steps_left - 1);
    unipc_weights(sigmas, s->next, count, false, bh2, weights);
    for (int k = 0; k < count; k++) {
        of_d[k + 1] += weights[k];
        of_d[0] -= weights[k];
    }

    for (int age = 0; age <= SOLVER_MAX_PAST; age++)
        if (!(fabs(of_d[age]) <= MAX_GAIN))
            return;
    double ratio = s->next / s->sigma;
    s->move->now = with_denoised(s, ratio, 1 - ratio + of_d[0]);
    memcpy(s->move->past, of_d + 1, sizeof s->move->past);
}

static void unipc(solver_step *s)
{
    unipc_of_kind(s, false);
}

static void unipc_bh2(solver_step *s)
{
    unipc_of_kind(s, true);
}

/* The part of the noise that survives from noise ratio `from` down to `to`, for the noise scale
 * phi(r) = r (e^(r^0.3) + 10)^eta. The paper has eta = 1; 0 gives the flow itself. */
static double er_kept(double from, double to, double eta)
{
    return pow((exp(pow(to, 0.3)) + 10) / (exp(pow(from, 0.3)) + 10), eta);
}

/* Cui et al. 2023, "Elucidating the Solution Space of Extended Reverse-Time SDE", third order, with the
 * integrals taken as they take them: a left sum over 200 points. */
static void er_sde(solver_step *s)
{
    enum { POINTS = 200 };
    bool has_past = first_order(s, s->next);
    if (s->next == 0)
        return;
    double from = noise_ratio(s, s->sigma), to = noise_ratio(s, s->next);
    keep_noise(s, s->next, er_kept(from, to, s->eta));
    if (!has_past)
        return;

    /* The weights of D's first and second derivatives in the noise ratio. */
    double width = (from - to) / POINTS, slope = to - from, curve = slope * slope / 2;
    for (int i = 0; i < POINTS; i++) {
        double at = to + i * width, part = width * to / at * er_kept(at, to, s->eta);
        slope += part;
        curve += part * (at - from);
    }
    double alpha = alpha_at(s, s->next), ratio_1 = noise_ratio(s, s->before[0]);
    double recent = alpha * slope / (from - ratio_1);
    if (s->known > 1) {
        double ratio_2 = noise_ratio(s, s->before[1]), bend = 2 * alpha * curve / (from - ratio_2);
        recent = add_bend(s, recent, bend / (from - ratio_1), bend / (ratio_1 - ratio_2));
    }
    extrapolate(s, recent);
}

/* ---- The list ---- */

static const solver solvers[] = {
    {"euler", .step = euler},
    {"euler_a", .step = euler, .default_eta = 1, .max_eta = 1},
    {"heun", .step = heun},
    {"dpm2", .step = dpm2},
    {"dpm++2s_a", .step = dpmpp_2s, .default_eta = 1, .max_eta = 1},
    {"dpm++2m", .step = dpmpp_2m},
    {"dpm++2mv2", .step = dpmpp_2m_v2},
    {"ipndm", .step = ipndm},
    {"ipndm_v", .step = lms},
    {"lcm", .step = lcm, .uses_repeats = true},
    {"ddim_trailing", .step = euler, .max_eta = 1},
    {"tcd", .step = tcd, .max_eta = 1, .uses_repeats = true},
    {"res_multistep", .step = res_multistep, .max_eta = 1},
    {"res_2s", .step = res_2s, .max_eta = 1},
    {"er_sde", .step = er_sde, .default_eta = 1, .max_eta = FLT_MAX},
    {"euler_cfg_pp", .step = cfg_pp, .needs_unconditional = true},
    {"euler_a_cfg_pp", .step = cfg_pp, .default_eta = 1, .max_eta = FLT_MAX, .needs_unconditional = true},
    {"euler_ge", .step = gradient_estimation, .max_eta = 1},
    {"dpm++2m_sde", .step = dpmpp_2m_sde, .default_eta = 1, .max_eta = FLT_MAX},
    {"dpm++2m_sde_bt", .step = dpmpp_2m_sde, .default_eta = 1, .max_eta = FLT_MAX, .brownian = true},
    {"lms", .step = lms},
    {"dpm++sde", .step = dpmpp_sde, .default_eta = 1, .max_eta = 1, .brownian = true},
    {"dpm++2m_sde_heun", .step = dpmpp_2m_sde_heun, .default_eta = 1, .max_eta = FLT_MAX, .brownian = true},
    {"dpm++3m_sde", .step = dpmpp_3m_sde, .default_eta = 1, .max_eta = FLT_MAX, .brownian = true},
    {"dpm++3m_sde_discard", .step = dpmpp_3m_sde, .default_eta = 1, .max_eta = FLT_MAX, .brownian = true,
     .discards = true},
    {"dpm2_discard", .step = dpm2, .discards = true},
    {"dpm2_a", .step = dpm2, .default_eta = 1, .max_eta = 1, .discards = true},
    {"unipc", .step = unipc},
    {"unipc_discard", .step = unipc, .discards = true},
    {"unipc_bh2", .step = unipc_bh2, .discards = true},
    {"deis", .step = deis},
    {"plms", .step = plms},
    {"heunpp2", .step = heunpp2},
    {"res_multistep_a", .step = res_multistep, .default_eta = 1, .max_eta = 1},
};

const solver *solver_at(int index)
{
    return &solvers[index];
}

const char *smp_sampler_name(int index)
{
    return index >= 0 && index < (int)COUNT(solvers) ? solvers[index].name : NULL;
}

gesso_status solver_check_steps(int steps, gesso_error *err)
{
    if (steps < 1 || steps > SOLVER_MAX_STEPS)
        return err_fail(err, GESSO_BAD_ARGUMENT, "steps must be from 1 to %d, not %d", SOLVER_MAX_STEPS,
                        steps);
    return GESSO_OK;
}

int solver_plan(const solver *method, const float *sigmas, int steps, double eta, bool diffusion,
                const smp_tuning *tuning, solver_move *moves)
{
    solver_step s = {.tuning = tuning, .diffusion = diffusion, .eta = eta, .first = sigmas, .move = moves};
    for (int i = 0; i < steps; i++) {
        s.sigma = s.move->sigma = sigmas[i];
        s.next = sigmas[i + 1];
        s.after = sigmas + i + 2;
        s.progress = (double)i / MAX(steps - 1, 1);
        if (s.next < s.sigma || method->uses_repeats)
            method->step(&s);
        else
            s.move->now.latent = 1;
        s.move->ends_step = true;
        s.move++;
        if (s.next < s.sigma) {
            memmove(s.before + 1, s.before, sizeof s.before - sizeof s.before[0]);
            s.before[0] = s.sigma;
            s.known = MIN(s.known + 1, SOLVER_MAX_PAST);
        }
    }
    return (int)(s.move - moves);
}
