#include "sample/enlarge.h"

#include "base/util.h"

#include <math.h>

enum { BAND_ROWS = 64 }; /* are resized across together: they share each weight, and fit a cache */

/* Keys' kernel. */
static double cubic(double x, double a)
{
    return x < 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

/* The positions from `first` to before `end` that make one position of the result. */
typedef struct taps {
    int64_t first, end;
    double centre, stretch;
} taps;

static double weight_of(enlarge_mode mode, taps t, int64_t position)
{
    double x = fabs((double)position + 0.5 - t.centre) / t.stretch;
    switch (mode) {
    case ENLARGE_BILINEAR:
    case ENLARGE_BILINEAR_ANTIALIASED: return fmax(1 - x, 0);
    case ENLARGE_BICUBIC: return cubic(x, -0.75);
    case ENLARGE_BICUBIC_ANTIALIASED: return cubic(x, -0.5);
    default: return 1;
    }
}

/* Antialiasing widens the kernel when shrinking, and drops taps beyond an edge; the others repeat the edge.
 */
static taps taps_of(enlarge_mode mode, int64_t from, int64_t to, int64_t at)
{
    if (mode == ENLARGE_NEAREST || mode == ENLARGE_NEAREST_EXACT) {
        int64_t first = (2 * at + (mode == ENLARGE_NEAREST_EXACT)) * from / (2 * to);
        return (taps){first, first + 1, 0, 1};
    }
    if (mode == ENLARGE_AREA)
        return (taps){at * from / to, CEIL_DIV((at + 1) * from, to), 0, 1};
    bool antialiased = mode == ENLARGE_BILINEAR_ANTIALIASED || mode == ENLARGE_BICUBIC_ANTIALIASED;
    double scale = (double)from / (double)to;
    taps t = {.centre = ((double)at + 0.5) * scale, .stretch = antialiased ? fmax(scale, 1) : 1};
    double reach = (mode >= ENLARGE_BICUBIC ? 2 : 1) * t.stretch;
    t.first = (int64_t)fmax(floor(t.centre - reach + 0.5), antialiased ? 0 : -INFINITY);
    t.end = (int64_t)fmin(floor(t.centre + reach + 0.5), antialiased ? (double)from : INFINITY);
    return t;
}

/* From [outer, from, inner] to [outer, to, inner]. */
static void resize_axis(enlarge_mode mode, int64_t outer, int64_t from, int64_t to, int64_t inner,
                        const float *values, float *result)
{
    memset(result, 0, (size_t)(outer * to * inner) * sizeof *result);
    for (int64_t at = 0; at < to; at++) {
        taps t = taps_of(mode, from, to, at);
        double sum = 0;
        for (int64_t position = t.first; position < t.end; position++)
            sum += weight_of(mode, t, position);
        for (int64_t position = t.first; position < t.end; position++) {
            float weight = (float)(weight_of(mode, t, position) / sum);
            int64_t within = MAX(MIN(position, from - 1), 0);
            for (int64_t o = 0; o < outer; o++)
                for (int64_t i = 0; i < inner; i++)
                    result[(o * to + at) * inner + i] += weight * values[(o * from + within) * inner + i];
        }
    }
}

void enlarge_latent(enlarge_mode mode, enlarge_shape from, const float *latent, int height, int width,
                    float *scratch, float *result)
{
    resize_axis(mode, from.channels, from.height, height, from.width, latent, scratch);
    for (int64_t row = 0; row < from.channels * height; row += BAND_ROWS)
        resize_axis(mode, MIN(BAND_ROWS, from.channels * height - row), from.width, width, 1,
                    scratch + row * from.width, result + row * width);
}
