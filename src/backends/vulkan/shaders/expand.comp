#version 460
/* Decodes a weight into f16, eight values for each of `rows` threads. */
#include "common.glsl"
#include "weights.glsl"

void main()
{
    uint eighth = group_index() * THREADS + gl_LocalInvocationID.x;
    if (eighth < p.rows) {
        mat2x4 v = weight_values(eighth);
        u128_at(p.result).v[eighth] = uvec4(to_near_f16(v[0]), to_near_f16(v[1]));
    }
}
