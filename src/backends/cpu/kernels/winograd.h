/* The three transforms of Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, 2016), each of them first down and then
 * across. The polynomials are taken at 0, +-NEAR, +-FAR and infinity, which rounds less than at +-1 and +-2.
 */
#include "backends/cpu/kernels/vector.h"

#define NEAR_POINT 0.625F
#define FAR_POINT 1.5F
#define NEAR_SQUARE (NEAR_POINT * NEAR_POINT)
#define FAR_SQUARE (FAR_POINT * FAR_POINT)

INLINE vf add_scaled(vf sum, float factor, vf v)
{
    return v_fma(v_splat(factor), v, sum);
}

/* Each of these works in place, on values that are `gap` apart. */
INLINE void weights_line(vf *v, int gap)
{
    const vf g0 = v[0], g1 = v[gap], g2 = v[2 * gap];
    const float near_scale = 0.5F / (NEAR_SQUARE * (NEAR_SQUARE - FAR_SQUARE));
    const float far_scale = 0.5F / (FAR_SQUARE * (FAR_SQUARE - NEAR_SQUARE));
    vf near_even = add_scaled(g0, NEAR_SQUARE, g2) * near_scale;
    vf far_even = add_scaled(g0, FAR_SQUARE, g2) * far_scale;
    v[0] = g0 * (1 / (NEAR_SQUARE * FAR_SQUARE));
    v[gap] = add_scaled(near_even, NEAR_POINT * near_scale, g1);
    v[2 * gap] = add_scaled(near_even, -NEAR_POINT * near_scale, g1);
    v[3 * gap] = add_scaled(far_even, FAR_POINT * far_scale, g1);
    v[4 * gap] = add_scaled(far_even, -FAR_POINT * far_scale, g1);
    v[5 * gap] = g2;
}

INLINE void pixels_line(vf *v, int gap)
{
    const vf d0 = v[0], d1 = v[gap], d2 = v[2 * gap], d3 = v[3 * gap], d4 = v[4 * gap], d5 = v[5 * gap];
    vf near_even = add_scaled(d4, -FAR_SQUARE, d2), near_odd = add_scaled(d3, -FAR_SQUARE, d1);
    vf far_even = add_scaled(d4, -NEAR_SQUARE, d2), far_odd = add_scaled(d3, -NEAR_SQUARE, d1);
    v[0] = add_scaled(add_scaled(d4, -NEAR_SQUARE - FAR_SQUARE, d2), NEAR_SQUARE * FAR_SQUARE, d0);
    v[gap] = add_scaled(near_even, NEAR_POINT, near_odd);
    v[2 * gap] = add_scaled(near_even, -NEAR_POINT, near_odd);
    v[3 * gap] = add_scaled(far_even, FAR_POINT, far_odd);
    v[4 * gap] = add_scaled(far_even, -FAR_POINT, far_odd);
    v[5 * gap] = add_scaled(add_scaled(d5, -NEAR_SQUARE - FAR_SQUARE, d3), NEAR_SQUARE * FAR_SQUARE, d1);
}

INLINE void sums_line(vf *v, int gap)
{
    const vf near_even = v[gap] + v[2 * gap], near_odd = (v[gap] - v[2 * gap]) * NEAR_POINT;
    const vf far_even = v[3 * gap] + v[4 * gap], far_odd = (v[3 * gap] - v[4 * gap]) * FAR_POINT;
    v[0] += near_even + far_even;
    v[gap] = near_odd + far_odd;
    v[2 * gap] = add_scaled(near_even * NEAR_SQUARE, FAR_SQUARE, far_even);
    v[3 * gap] = add_scaled(add_scaled(v[5 * gap], NEAR_SQUARE, near_odd), FAR_SQUARE, far_odd);
}

typedef void line_transform(vf *v, int gap);

/* From a square with `from_side` places a side to one with `to_side`. */
INLINE void transform_square(line_transform *line, const int from_side, const int to_side, const dtype type,
                             char *const *from, char *const *to, int count)
{
    for (int at = 0; at < count; at += LANES) {
        vf v[CPU_PLACES];
        UNROLLED
        for (int x = 0; x < from_side; x++) {
            UNROLLED
            for (int y = 0; y < from_side; y++)
                v[y * CPU_SPAN + x] = v_read(from[y * from_side + x], type, at, LANES);
            line(v + x, CPU_SPAN);
        }
        UNROLLED
        for (int y = 0; y < to_side; y++) {
            line(v + y * CPU_SPAN, 1);
            UNROLLED
            for (int x = 0; x < to_side; x++)
                v_store(to[y * to_side + x] + 4 * at, v[y * CPU_SPAN + x]);
        }
    }
}

static void transform_weights(char *const *from, char *const *to, int count)
{
    transform_square(weights_line, 3, CPU_SPAN, DT_F32, from, to, count);
}

static void transform_pixels(char *const *from, char *const *to, int count)
{
    transform_square(pixels_line, CPU_SPAN, CPU_SPAN, DT_F32, from, to, count);
}

static void transform_bf16_pixels(char *const *from, char *const *to, int count)
{
    transform_square(pixels_line, CPU_SPAN, CPU_SPAN, DT_BF16, from, to, count);
}

static void transform_sums(char *const *from, char *const *to, int count)
{
    transform_square(sums_line, CPU_SPAN, CPU_PATCH, DT_F32, from, to, count);
}
