#version 460
/* OP_ROPE: a team for each head of each row. `times` holds the angles. */
#define OWN_ARGUMENTS uint lanes, head_dim
#include "common.glsl"
#include "sums.glsl"

void main()
{
    uint thread = group_index() * THREADS + gl_LocalInvocationID.x, team = thread / p.lanes;
    uint heads = p.cols / p.head_dim, row = team / heads, head = team % heads * p.head_dim,
         pairs = p.head_dim / 2;
    uint first = (thread & (p.lanes - 1)) * SPAN, step = p.lanes * SPAN, end = row < p.rows ? pairs : 0;

    /* SPAN pairs from pair j on lie in two spans: at j * spread, and `gap` further. */
    uint spread = has(IN_HALVES) ? 1 : 2, gap = has(IN_HALVES) ? pairs : SPAN;
    float factor = 1;
    if (has(HAS_WEIGHT)) {
        vec4 squares = vec4(0);
        for (uint j = first; j < end; j += step) {
            vec4 u = load_x(row, head + j * spread), v = load_x(row, head + j * spread + gap);
            squares += u * u + v * v;
        }
        factor = inversesqrt(team_mean(squares, p.lanes, p.head_dim) + p.eps);
    }
    bool interleaved = WIDE && !has(IN_HALVES);
    for (uint j = first; j < end; j += step) {
        uint col = j * spread;
        vec4 u = load_x(row, head + col) * factor * vector_or(HAS_WEIGHT, p.weight, col, 1);
        vec4 v = load_x(row, head + col + gap) * factor * vector_or(HAS_WEIGHT, p.weight, col + gap, 1);
        vec4 cosine = vector_or(HAS_TIMES, p.times, row * p.times_stride + j, 1);
        vec4 sine = vector_or(HAS_TIMES, p.times, row * p.times_stride + pairs + j, 0);
        vec4 a = interleaved ? vec4(u.xz, v.xz) : u, b = interleaved ? vec4(u.yw, v.yw) : v;
        u = a * cosine - b * sine;
        v = a * sine + b * cosine;
        store_result(row, head + col, interleaved ? vec4(u.x, v.x, u.y, v.y) : u);
        store_result(row, head + col + gap, interleaved ? vec4(u.z, v.z, u.w, v.w) : v);
    }
}
