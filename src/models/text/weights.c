/* What a prompt's weights do to its encoding. */
#include "models/family.h"

#include <math.h>

void prompt_scale_rows(const struct text_token *tokens, double factor, float *values, int64_t rows,
                       int64_t cols)
{
    for (int64_t row = 0; row < rows; row++) {
        float weight = (float)(tokens[row].weight * factor);
        for (int64_t i = 0; weight != 1 && i < cols; i++)
            values[row * cols + i] *= weight;
    }
}

/* Where the rows' sums cancel, the mean is near 0 by chance, and the ratio that restores it may be anything.
 * So a ratio holds only as far from 1 as the weights explain: as far as it would be if nothing cancelled, or
 * as the furthest weight is, up to 2. Beyond that it fades back to 1, so that the pole between huge ratios of
 * either sign is no jump. */
static double steadied(double ratio, double uncancelled, double furthest_weight)
{
    double explained = fmin(fmax(fabs(log(uncancelled)), log1p(fmin(furthest_weight, 1))), log(4));
    double size = ratio > 0 ? fabs(log(ratio)) : INFINITY;
    return size <= explained ? ratio : exp(copysign(fmax(2 * explained - size, 0), ratio - 1));
}

double prompt_mean_factor(const model_prompt *p, const struct text_token *tokens, const float *values,
                          int64_t rows, int64_t cols)
{
    double furthest = 0, before = 0, after = 0, size_before = 0, size_after = 0;
    for (int64_t row = 0; row < rows; row++) /* with fmax, GCC 12 for ARM64 crashes */
        furthest = MAX(furthest, fabs(tokens[row].weight - 1.0));
    for (int64_t row = 0; furthest > 0 && row < rows; row++, values += cols) {
        double sum = 0;
        for (int64_t i = 0; i < cols; i++)
            sum += values[i];
        before += sum;
        after += sum * tokens[row].weight;
        size_before += fabs(sum);
        size_after += fabs(sum * tokens[row].weight);
    }
    if (after == 0)
        return 1;
    return p->restores_any_mean ? before / after
                                : steadied(before / after, size_before / size_after, furthest);
}

void prompt_weigh(const model_prompt *p, const struct text_token *tokens, float *values, int64_t rows,
                  int64_t cols)
{
    if (!p->leaves_weights)
        prompt_scale_rows(tokens, prompt_mean_factor(p, tokens, values, rows, cols), values, rows, cols);
}
