/* ComfyUI's schedulers. They pick from the model's table of sigmas, which never depends on the picture's
 * size. */
#include "comfy/compile.h"
#include "sample/sample.h"

enum { SIMPLE, SGM_UNIFORM, KARRAS, EXPONENTIAL, DDIM_UNIFORM, BETA, NORMAL, LINEAR_QUADRATIC, KL_OPTIMAL };
enum { MOST_PLANNED_STEPS = 100000 };

static double shifted(comfy_levels levels, double time)
{
    return time > 0 ? levels.shift * time / (1 + (levels.shift - 1) * time) : 0;
}

double comfy_level_at(comfy_levels levels, double place)
{
    if (!levels.table)
        return shifted(levels, (place + 1) / levels.count);
    const int low = (int)fmax(fmin(place, levels.count - 2), 0);
    return levels.table[low] * pow((double)levels.table[low + 1] / levels.table[low], place - low);
}

double comfy_level_after(comfy_levels levels, double share)
{
    if (share <= 0 || share >= 1)
        return share <= 0 ? INFINITY : 0;
    return levels.table ? comfy_level_at(levels, (1 - share) * (levels.count - 1))
                        : shifted(levels, 1 - share);
}

/* Even in time. A flow's least time is taken to be its least sigma, which is so shifted twice. */
static double even_in_time(comfy_levels levels, double part)
{
    if (levels.table)
        return comfy_level_at(levels, (1 - part) * (levels.count - 1));
    return shifted(levels, 1 + part * (comfy_level_at(levels, 0) - 1));
}

static double linear_quadratic(int i, int steps)
{
    const int linear = MAX(steps / 2, 1);
    const double slope = 0.025 / linear, beyond = i > linear ? (double)(i - linear) / (steps - linear) : 0;
    return 1 - slope * i - (1 - slope * steps) * beyond * beyond;
}

static double between(double most, double least, double rho, double part)
{
    return isinf(rho) ? most * pow(least / most, part)
                      : pow((1 - part) * pow(most, 1 / rho) + part * pow(least, 1 / rho), rho);
}

static int ddim_stride(comfy_levels levels, int steps)
{
    return MAX(levels.count / steps, 1);
}

static double sigma_of(comfy_levels levels, int scheduler, int i, int steps)
{
    const int last = levels.count - 1, stride = ddim_stride(levels, steps),
              above_lowest = (last - 1) / stride - i;
    const double most = comfy_level_at(levels, last), least = comfy_level_at(levels, 0),
                 part = (double)i / MAX(steps - 1, 1);
    switch (scheduler) {
    case SIMPLE: return comfy_level_at(levels, last - floor(i * ((double)levels.count / steps)));
    case SGM_UNIFORM: return even_in_time(levels, (double)i / steps);
    case KARRAS: return between(most, least, 7, part);
    case EXPONENTIAL: return between(most, least, INFINITY, part);
    case DDIM_UNIFORM: return comfy_level_at(levels, 1 + stride * above_lowest);
    case BETA: return comfy_level_at(levels, nearbyint(last * smp_beta_quantile(1 - (double)i / steps)));
    case NORMAL: return even_in_time(levels, part);
    case LINEAR_QUADRATIC: return most * linear_quadratic(i, steps);
    default: return tan((1 - part) * atan(most) + part * atan(least));
    }
}

comfy_sigmas comfy_last_steps(comfy_sigmas sigmas, int steps)
{
    const int count = MIN(sigmas.count, steps + 1);
    return (comfy_sigmas){count ? sigmas.values + sigmas.count - count : NULL, count};
}

comfy_sigmas comfy_schedule(comfy_call *c, comfy_levels levels, int scheduler, int steps, double denoise,
                            bool discards)
{
    if (denoise <= 0)
        return (comfy_sigmas){0};
    if (steps / denoise > MOST_PLANNED_STEPS) {
        comfy_fail(c, GESSO_BAD_ARGUMENT, "steps / denoise is %.0f, and the limit is %d", steps / denoise,
                   MOST_PLANNED_STEPS);
        return (comfy_sigmas){0};
    }
    const int planned = (int)(steps / denoise) + discards;
    const int levels_taken =
        scheduler == DDIM_UNIFORM ? CEIL_DIV(levels.count - 1, ddim_stride(levels, planned)) : planned;
    float *sigmas = comfy_alloc(c, (size_t)levels_taken + 1, sizeof *sigmas);
    if (!sigmas)
        return (comfy_sigmas){0};
    int count = 0;
    for (int i = 0; i < levels_taken; i++) {
        sigmas[count] = (float)sigma_of(levels, scheduler, i, planned);
        count += scheduler != BETA || count == 0 || sigmas[count] != sigmas[count - 1];
    }
    count -= discards;
    sigmas[count++] = 0;
    return denoise < 1 ? comfy_last_steps((comfy_sigmas){sigmas, count}, steps)
                       : (comfy_sigmas){sigmas, count};
}

comfy_sigmas comfy_schedule_between(comfy_call *c, int steps, double most, double least, double rho)
{
    float *sigmas = comfy_alloc(c, (size_t)steps + 1, sizeof *sigmas);
    for (int i = 0; sigmas && i < steps; i++)
        sigmas[i] = (float)between(most, least, rho, (double)i / MAX(steps - 1, 1));
    return (comfy_sigmas){sigmas, sigmas ? steps + 1 : 0};
}
