/* The exponential and what is built on it: activations and softmax. All of them keep NaN. */
#include <math.h>

#include "backends/cpu/kernels/vector.h"

#define LOG2_E 1.44269504f

/* 2^x within 2e-7 of its value; zero below -126.5 and infinite from 127.5. */
INLINE vf v_exp2(vf x)
{
    const float rounder = 0x1.8p23f + 127; /* leaves the nearest integer, biased, in the lowest bits */
    x = v_min(v_splat(128), v_max(v_splat(-127), x));
    vf whole = x + rounder, part = x - (whole - rounder);

    /* The least greatest relative error on [-1/2, 1/2] among quintics that give 1 at 0. */
    vf p = v_fma(part, v_splat(1.32647272e-3f), v_splat(9.67151264e-3f));
    p = v_fma(part, p, v_splat(5.55073374e-2f));
    p = v_fma(part, p, v_splat(2.40222421e-1f));
    p = v_fma(part, p, v_splat(6.93146978e-1f));
    return v_fma(part, p, v_splat(1)) * (vf)((vu)whole << 23);
}

/* The normal distribution function, from erfc by Abramowitz and Stegun's formula 7.1.26. */
INLINE vf v_normal_cdf(vf x)
{
    vf z = (vf)((vu)x & 0x7FFFFFFF) * 0.707106781f;
    vf t = 1 / v_fma(z, v_splat(0.3275911f), v_splat(1));
    vf p = v_fma(t, v_splat(1.061405429f), v_splat(-1.453152027f));
    p = v_fma(t, p, v_splat(1.421413741f));
    p = v_fma(t, p, v_splat(-0.284496736f));
    p = v_fma(t, p, v_splat(0.254829592f));
    vf tail = 0.5f * t * p * v_exp2(z * z * -LOG2_E);
    return v_select((vi)x >> 31, tail, 1 - tail);
}

INLINE vf v_activate(vf x, op_act act)
{
    if (act == ACT_NONE)
        return x;
    if (act == ACT_GELU_ERF)
        return x * v_normal_cdf(x);
    if (act == ACT_RELU || act == ACT_LEAKY_RELU) /* a product, so that a NaN of either sign stays one */
        return v_select((vi)x >> 31, x * (act == ACT_RELU ? 0.0f : 0.2f), x);

    /* (1 + tanh(u)) / 2 is sigmoid(2 u); GELU's u is sqrt(2 / pi) (x + 0.044715 x^3). */
    vf logit = act == ACT_GELU_TANH ? 1.59576912f * x * v_fma(x * x, v_splat(0.044715f), v_splat(1)) : x;
    return (act == ACT_SIGMOID ? v_splat(1) : x) / (1 + v_exp2(logit * -LOG2_E));
}

static float softmax(cpu_softmax *state, float *scores, int visible, int count, float scale, dtype operand,
                     char *weights)
{
    int whole = visible / LANES * LANES, padded = ROUND_UP(count, LANES);
    vf greatest = v_splat(state->greatest);
    for (int i = 0; i < whole; i += LANES) {
        vf v = v_load(scores + i) * scale;
        v_store(scores + i, v);
        greatest = v_max(v, greatest);
    }
    for (int i = whole; i < padded; i++)
        scores[i] = i < visible ? scores[i] * scale : -INFINITY;
    if (whole < padded)
        greatest = v_max(v_load(scores + whole), greatest);

    float top = v_greatest(greatest), factor = v_exp2(v_splat(state->greatest - top))[0];
    vf total = v_splat(0);
    for (int i = 0; i < padded; i += LANES) {
        vf weight = v_exp2(v_load(scores + i) - top);
        total += weight;
        v_write(weights, operand, i, LANES, weight);
    }
    *state = (cpu_softmax){top, state->total * factor + v_sum(total)};
    return factor;
}
