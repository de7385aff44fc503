#version 460
/* The first half of OP_GROUP_STATS. Part r of a column is its rows r, r + parts, r + 2 parts... The result
 * is f32 [2 * parts, cols]: each part's mean, then its sum of squared deviations, by Welford's method. */
#define OWN_ARGUMENTS uint parts
#include "common.glsl"

void main()
{
    uint item = group_index() * THREADS + gl_LocalInvocationID.x, items = p.cols / SPAN;
    uint part = item / items, col = item % items * SPAN;
    if (part >= p.parts)
        return;
    vec4 mean = vec4(0), squares = vec4(0);
    float count = 1;
    for (uint row = part; row < p.rows; row += p.parts, count++) {
        vec4 value = load_x(row, col), deviation = value - mean;
        mean += deviation / count;
        squares += deviation * deviation * ((count - 1) / count);
    }
    store_result(part, col, mean);
    store_result(p.parts + part, col, squares);
}
