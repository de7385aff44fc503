#version 460
/* The second half of OP_GROUP_STATS: a workgroup joins the parts, in x, of one group's `width` columns. */
#define OWN_ARGUMENTS uint parts, width
#include "common.glsl"
#include "sums.glsl"

float part_value(uint first_row, uint i)
{
    return load_one(p.x, F32, (first_row + i / p.width) * p.x_stride + group_index() * p.width + i % p.width);
}

float part_rows(uint i)
{
    return float(CEIL_DIV(p.rows - i / p.width, p.parts));
}

void main()
{
    uint thread = gl_LocalInvocationID.x;
    float count = float(p.rows) * p.width, sum = 0, squares = 0;
    for (uint i = thread; i < p.parts * p.width; i += THREADS)
        sum += part_rows(i) * part_value(0, i);
    float mean = team_sum(sum, THREADS) / count;
    for (uint i = thread; i < p.parts * p.width; i += THREADS) {
        float deviation = part_value(0, i) - mean;
        squares += part_value(p.parts, i) + part_rows(i) * deviation * deviation;
    }
    float variance = team_sum(squares, THREADS) / count;
    if (thread < 2)
        store_result(group_index(), thread, vec4(thread == 0 ? mean : variance));
}
