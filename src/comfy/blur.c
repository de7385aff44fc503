/* Blurs, across and then down. Past an edge the picture is mirrored. */
#include "comfy/tensors.h"

#include <stdlib.h>

static int mirrored(int place, int length)
{
    const int period = MAX(2 * (length - 1), 1), within = abs(place) % period;
    return within < length ? within : period - within;
}

static void add_weighted(float *restrict to, const float *restrict from, float weight, int count)
{
    for (int i = 0; i < count; i++)
        to[i] += weight * from[i];
}

/* The table has numbers[0] weights. The scratch holds a row with its margins. */
static void convolve(const comfy_work *w)
{
    const int taps = (int)w->numbers[0], before = (taps - 1) / 2, width = w->out.width;
    float *padded = w->scratch;
    memset(w->out.values, 0, (size_t)planes_count(w->out) * sizeof(float));
    for (int channel = 0; channel < w->out.channels; channel++) {
        for (int y = 0; y < w->out.height; y++) {
            float *row = planes_row(w->out, channel, y);
            for (int i = 0; i < taps; i++)
                add_weighted(row, planes_row(w->in[0], channel, mirrored(y + i - before, w->out.height)),
                             w->table[i], width);
            for (int x = 0; x < width + taps - 1; x++)
                padded[x] = row[mirrored(x - before, width)];
            memset(row, 0, (size_t)width * sizeof *row);
            for (int i = 0; i < taps; i++)
                add_weighted(row, padded + i, w->table[i], width);
        }
    }
}

static double weight_at(comfy_blur_shape shape, int taps, int distance)
{
    const int half = taps / 2;
    if (shape == BLUR_GAUSSIAN)
        return exp(-0.5 * pow(distance / (0.3 * (taps - 1) + 0.8), 2));
    if (shape == BLUR_BOX || half < 2 || distance == 0)
        return 1;
    return (1 + (half - 2.0) * (half - distance) / (half - 1)) / half;
}

comfy_tensor comfy_blur(comfy_call *c, comfy_tensor t, comfy_blur_shape shape, int taps)
{
    float *weights = taps > 1 ? comfy_alloc(c, (size_t)taps, sizeof *weights) : NULL;
    if (!weights)
        return t;
    double sum = 0;
    for (int i = 0; i < taps; i++)
        sum += weight_at(shape, taps, abs(i - taps / 2));
    for (int i = 0; i < taps; i++)
        weights[i] = (float)(weight_at(shape, taps, abs(i - taps / 2)) / sum);
    return comfy_compute(c, (comfy_op){convolve,
                                       {t},
                                       {taps},
                                       .table = weights,
                                       .table_count = (size_t)taps,
                                       .scratch_bytes = (t.width + taps) * (int64_t)sizeof(float)});
}
