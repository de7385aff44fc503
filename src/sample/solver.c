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

/* An ancestral step from `sigma` to `next` first goes down to here. */
static double ancestral_down(const solver_step *s, double sigma, double next)
{
    double eta = s->eta, ratio = next / sigma;
    if (s->diffusion) /* Song et al. 2020, "Denoising Diffusion Implicit Models", equation 16 */
        return next * sqrt(1 - eta * eta + eta * eta * ratio * ratio);
    return next * (1 - eta + eta * next / sigma);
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

/* The midpoint rule in log sigma: Karras et al. 2022, algorithm 3. */
static void dpm2(solver_step *s)
{
    double middle = sqrt(s->sigma * s->next);
    euler_to(s, middle);
    if (s->next == 0)
        return;
    second_pass(s, middle, (solver_mix){1, 0});
    s->move->now.velocity = s->next - s->sigma;
}

/* Lu et al. 2022, "DPM-Solver++", algorithm 1. The midpoint in log SNR of a step from 1 is 1 itself. */
static void dpmpp_2s(solver_step *s)
{
    if (s->next == 0 || alpha_at(s, s->sigma) == 0) {
        euler(s);
        return;
    }
    double down = ancestral_down(s, s->sigma, s->next), ratio = down / s->sigma;
    double middle = sqrt(noise_ratio(s, s->sigma) * noise_ratio(s, down));
    middle = s->diffusion ? middle : 1 / (1 + 1 / middle);
    euler_to(s, middle);
    second_pass(s, middle, (solver_mix){ratio, 0});
    s->move->now = with_denoised(s, 0, 1 - ratio);
    renoise(s, down);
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
    adams_bashforth(s, weights[s->known]);
}

/* The mean over the step of the Lagrange polynomial of point j, among this sigma and `past` earlier ones.
 * Simpson's rule is exact for cubics. */
static double lagrange_mean(const solver_step *s, int past, int j)
{
    const double points[] = {s->sigma, s->before[0], s->before[1], s->before[2]};
    double sum = 0;
    for (int node = 0; node <= 2; node++) {
        double at = s->sigma + (s->next - s->sigma) * node / 2, value = node == 1 ? 4 : 1;
        for (int k = 0; k <= past; k++)
            if (k != j)
                value *= (at - points[k]) / (points[j] - points[k]);
        sum += value;
    }
    return sum / 6;
}

/* The weights for the steps as they are. Shifted schedules end with by far their longest step, over which a
 * cubic would run wild, so that one is Euler's. */
static void lms(solver_step *s)
{
    for (int past = s->next > 0 ? MIN(s->known, s->tuning->lms_max_order - 1) : 0;; past--) {
        double weights[SOLVER_MAX_PAST + 1] = {0}, gain = 0;
        for (int j = 0; j <= past; j++) {
            weights[j] = lagrange_mean(s, past, j);
            gain = fmax(gain, fabs(weights[j]));
        }
        if (gain <= MAX_GAIN) {
            adams_bashforth(s, weights);
            return;
        }
    }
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

/* The exact step for a constant D, when the part `kept` of the present noise survives it. */
static void keep_noise(solver_step *s, double kept)
{
    double x_weight = kept * s->next / s->sigma;
    s->move->now = with_denoised(s, x_weight, alpha_at(s, s->next) - x_weight * alpha_at(s, s->sigma));
    s->move->noise = s->next * sqrt(1 - kept * kept);
}

/* Lu et al. 2022, SDE-DPM-Solver++(2M) with the midpoint rule, in t = log(alpha / sigma). */
static void dpmpp_2m_sde(solver_step *s)
{
    bool has_past = first_order(s, s->next);
    if (s->next == 0)
        return;
    double ratio = noise_ratio(s, s->next) / noise_ratio(s, s->sigma), kept = pow(ratio, s->eta);
    keep_noise(s, kept);
    if (has_past) {
        double h = -log(ratio), h_before = log(noise_ratio(s, s->before[0]) / noise_ratio(s, s->sigma));
        extrapolate(s, alpha_at(s, s->next) * (1 - ratio * kept) * h / (2 * h_before));
    }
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
    keep_noise(s, er_kept(from, to, s->eta));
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
        double more = bend / (from - ratio_1), earlier = bend / (ratio_1 - ratio_2);
        if (fmax(fabs(recent + more), fabs(earlier)) <= MAX_GAIN) {
            recent += more;
            s->move->past[0] = -earlier;
            s->move->past[1] = earlier;
        }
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
    solver_step s = {.tuning = tuning, .diffusion = diffusion, .eta = eta, .move = moves};
    for (int i = 0; i < steps; i++) {
        s.sigma = s.move->sigma = sigmas[i];
        s.next = sigmas[i + 1];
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
