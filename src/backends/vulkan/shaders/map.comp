#version 460
/* OP_MAP: SPAN values for each thread. */
#include "common.glsl"

void main()
{
    uint item = group_index() * THREADS + gl_LocalInvocationID.x, items = p.cols / SPAN;
    uint row = item / items, col = item % items * SPAN;
    if (row < p.rows)
        store_result(row, col, epilogue(load_x(row, col), load_column(col), load_partners(row, col)));
}
