#version 460
/* OP_GROUP_APPLY: SPAN values, all of one group of `width` columns, for each thread. `times` holds the stats.
 */
#define OWN_ARGUMENTS uint parts, width
#include "common.glsl"

void main()
{
    uint item = group_index() * THREADS + gl_LocalInvocationID.x, items = p.cols / SPAN;
    uint row = item / items, col = item % items * SPAN, stats = col / p.width * p.times_stride;
    if (row >= p.rows)
        return;
    vec4 y = (load_x(row, col) - load_one(p.times, F32, stats)) *
             inversesqrt(load_one(p.times, F32, stats + 1) + p.eps);
    store_result(row, col,
                 activate(y * vector_or(HAS_WEIGHT, p.weight, col, 1) + vector_or(HAS_BIAS, p.bias, col, 0)));
}
