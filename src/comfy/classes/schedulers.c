/* The nodes that make and cut lists of sigmas. */
#include "comfy/compile.h"
#include "sample/sample.h"
#include "sample/tuned.h"

static comfy_levels levels_of(comfy_call *c)
{
    return comfy_levels_of(c, &comfy_input_at(c, "model")->model);
}

static void schedule(comfy_call *c, comfy_value *out)
{
    out->sigmas = comfy_schedule(c, levels_of(c), comfy_choice(c, "scheduler"), comfy_whole(c, "steps"),
                                 comfy_real(c, "denoise"), false);
}

static void schedule_between(comfy_call *c, comfy_value *out)
{
    out->sigmas = comfy_schedule_between(c, comfy_whole(c, "steps"), comfy_real(c, "sigma_max"),
                                         comfy_real(c, "sigma_min"),
                                         comfy_input_at(c, "rho") ? comfy_real(c, "rho") : INFINITY);
}

static void schedule_flux2(comfy_call *c, comfy_value *out)
{
    const smp_schedule asked = {"flux2", comfy_whole(c, "steps"), 1,
                                .image_tokens =
                                    comfy_round(comfy_real(c, "width") * comfy_real(c, "height") / 256)};
    float *sigmas = comfy_alloc(c, (size_t)asked.steps + 1, sizeof *sigmas);
    if (sigmas && smp_sigmas(&asked, sigmas, comfy_error(c)) == GESSO_OK)
        out->sigmas = (comfy_sigmas){sigmas, asked.steps + 1};
}

/* SDXL Turbo was distilled at every hundredth timestep. */
static void schedule_turbo(comfy_call *c, comfy_value *out)
{
    const comfy_levels levels = levels_of(c);
    const int left = (int)(10 * comfy_real(c, "denoise")), steps = MIN(comfy_whole(c, "steps"), left);
    if (!levels.table)
        comfy_fail(c, GESSO_UNSUPPORTED, "this scheduler is for Stable Diffusion");
    float *sigmas = comfy_alloc(c, (size_t)steps + 1, sizeof *sigmas);
    for (int i = 0; sigmas && i < steps; i++)
        sigmas[i] = (float)comfy_level_at(levels, 100 * (left - i) - 1);
    out->sigmas = (comfy_sigmas){sigmas, steps + 1};
}

/* A table is stretched to the steps in the logarithm of sigma, and its last level becomes 0. */
static void schedule_from_table(comfy_call *c, const float *table, int table_steps, comfy_value *out)
{
    const int steps = comfy_whole(c, "steps");
    const double denoise = comfy_real(c, "denoise");
    float *sigmas = comfy_alloc(c, (size_t)steps + 1, sizeof *sigmas);
    for (int i = 0; sigmas && i < steps; i++)
        sigmas[i] = (float)comfy_level_at((comfy_levels){table_steps + 1, .table = table},
                                          (double)i * table_steps / steps);
    if (sigmas && denoise > 0)
        out->sigmas = comfy_last_steps((comfy_sigmas){sigmas, steps + 1}, comfy_round(steps * denoise));
}

static void schedule_aligned(comfy_call *c, comfy_value *out)
{
    schedule_from_table(c, comfy_choice(c, "model_type") == 0 ? tuned_ays : tuned_sdxl_ays, TUNED_AYS_STEPS,
                        out);
}

static void schedule_gits(comfy_call *c, comfy_value *out)
{
    const int steps = MIN(comfy_whole(c, "steps"), TUNED_GITS_MOST);
    if (fabs(comfy_real(c, "coeff") - 1.2) > 0.005)
        comfy_fail(c, GESSO_UNSUPPORTED, "Gesso has GITS only for the coeff 1.2");
    schedule_from_table(c, tuned_gits[steps - TUNED_GITS_FEWEST], steps, out);
}

static void read_sigmas(comfy_call *c, comfy_value *out)
{
    float *sigmas = comfy_alloc(c, NODE_MAX_STEPS + 1, sizeof *sigmas);
    out->sigmas.values = sigmas;
    for (const char *at = comfy_text(c, "sigmas"); *at && comfy_ok(c);) {
        double number;
        const size_t bytes = text_read_number(at, &number);
        at += MAX(bytes, 1);
        if (bytes > 0 && out->sigmas.count > NODE_MAX_STEPS)
            comfy_fail(c, GESSO_BAD_ARGUMENT, "a sampler takes at most %d steps", NODE_MAX_STEPS);
        else if (bytes > 0)
            sigmas[out->sigmas.count++] = (float)fmin(fmax(number, -1e30), 1e30);
    }
}

static void split(comfy_call *c, comfy_value *out)
{
    const comfy_sigmas all = comfy_input_at(c, "sigmas")->sigmas;
    const int step = comfy_whole(c, "step");
    out[0].sigmas = (comfy_sigmas){all.values, MIN(step + 1, all.count)};
    out[1].sigmas = step < all.count ? comfy_last_steps(all, all.count - 1 - step) : (comfy_sigmas){0};
}

static void split_by_denoise(comfy_call *c, comfy_value *out)
{
    const comfy_sigmas all = comfy_input_at(c, "sigmas")->sigmas;
    const int steps = comfy_round(MAX(all.count - 1, 0) * comfy_real(c, "denoise"));
    out[0].sigmas = (comfy_sigmas){all.values, steps > 0 ? all.count - steps : 0};
    out[1].sigmas = comfy_last_steps(all, steps);
}

#define MODEL                     \
    {                             \
        IN_LINK("model", "MODEL") \
    }
#define STEPS(usual, least, most)                \
    {                                            \
        IN_WHOLE("steps", usual, least, most, 1) \
    }
#define DENOISE                           \
    {                                     \
        IN_REAL("denoise", 1, 0, 1, 0.01) \
    }
#define ENDS                                                               \
    STEPS(20, 1, 10000), {IN_REAL("sigma_max", 14.614642, 0, 5000, 0.01)}, \
    {                                                                      \
        IN_REAL("sigma_min", 0.0291675, 0, 5000, 0.01)                     \
    }
#define HALVES "SIGMAS:high_sigmas|SIGMAS:low_sigmas"

static const comfy_class classes[] = {
    {"BasicScheduler", schedule,
     INPUTS(MODEL, {IN_CHOICE("scheduler", COMFY_SCHEDULERS)}, STEPS(20, 1, 10000), DENOISE),
     .outputs = "SIGMAS"},
    {"KarrasScheduler", schedule_between, INPUTS(ENDS, {IN_REAL("rho", 7, 0, 100, 0.01)}),
     .outputs = "SIGMAS"},
    {"ExponentialScheduler", schedule_between, INPUTS(ENDS), .outputs = "SIGMAS"},
    {"Flux2Scheduler", schedule_flux2,
     INPUTS(STEPS(20, 1, 4096), {IN_SIDE("width", 1024, 16, 1)}, {IN_SIDE("height", 1024, 16, 1)}),
     .outputs = "SIGMAS"},
    {"SDTurboScheduler", schedule_turbo, INPUTS(MODEL, STEPS(1, 1, 10), DENOISE), .outputs = "SIGMAS"},
    {"AlignYourStepsScheduler", schedule_aligned,
     INPUTS({IN_CHOICE("model_type", "SD1|SDXL")}, STEPS(10, 1, 10000), DENOISE), .outputs = "SIGMAS"},
    {"GITSScheduler", schedule_gits,
     INPUTS({IN_REAL("coeff", 1.2, 0.8, 1.5, 0.05)}, STEPS(10, 2, 1000), DENOISE), .outputs = "SIGMAS"},
    {"ManualSigmas", read_sigmas, INPUTS({IN_TEXT("sigmas", "1, 0.5")}), .outputs = "SIGMAS"},
    {"SplitSigmas", split, INPUTS({IN_LINK("sigmas", "SIGMAS")}, {IN_WHOLE("step", 0, 0, 10000, 1)}),
     .outputs = HALVES},
    {"SplitSigmasDenoise", split_by_denoise, INPUTS({IN_LINK("sigmas", "SIGMAS")}, DENOISE),
     .outputs = HALVES},
};

const comfy_subject comfy_schedulers_subject = {"model/sampling/schedulers", classes, COUNT(classes)};
