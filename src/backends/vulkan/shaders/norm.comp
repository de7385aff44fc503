#version 460
/* OP_NORM: a team for each row. Passes after the first find the row in the cache. `bias` is the shift. */
#define OWN_ARGUMENTS uint lanes
#include "common.glsl"
#include "sums.glsl"

void main()
{
    uint thread = group_index() * THREADS + gl_LocalInvocationID.x, row = thread / p.lanes;
    uint first = (thread & (p.lanes - 1)) * SPAN, step = p.lanes * SPAN, end = row < p.rows ? p.cols : 0;
    float mean = 0;
    if (has(IS_CENTRED)) {
        vec4 sums = vec4(0);
        for (uint col = first; col < end; col += step)
            sums += load_x(row, col);
        mean = team_mean(sums, p.lanes, p.cols);
    }
    vec4 squares = vec4(0);
    for (uint col = first; col < end; col += step) {
        vec4 deviation = load_x(row, col) - mean;
        squares += deviation * deviation;
    }
    float factor = inversesqrt(team_mean(squares, p.lanes, p.cols) + p.eps);
    for (uint col = first; col < end; col += step) {
        vec4 y = (load_x(row, col) - mean) * factor * vector_or(HAS_WEIGHT, p.weight, col, 1);
        y = y * (1 + vector_or(HAS_SCALE, p.scale, col, 0)) + vector_or(HAS_BIAS, p.bias, col, 0);
        store_result(row, col, activate(y));
    }
}
