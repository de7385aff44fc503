#version 460
/* OP_LINEAR with f16 weights of DEPTH columns, with NVIDIA's workgroup matrices. */
#include "tensors.glsl"

#include "product_place.glsl"

#define f32_tile sum_matrix(float, TILE_ROWS, TILE_COLS)
#define f16_tile sum_matrix(float16_t, TILE_ROWS, TILE_COLS)
#define TILE_OF(stride) sliceTensorLayoutNV(FENCED(p.rows, p.cols, stride), corner.x, TILE_ROWS, corner.y, TILE_COLS)

#define MULTIPLY(LAYOUT, k)                                                                                       \
    {                                                                                                             \
        left_matrix(TILE_ROWS, TILE_DEPTH) a;                                                                     \
        right_matrix(TILE_DEPTH, TILE_COLS) b;                                                                    \
        coopMatLoadTensorNV(a, f16_at(p.x).v, 0,                                                                  \
                            sliceTensorLayoutNV(LAYOUT(p.rows, DEPTH, p.x_stride), corner.x, TILE_ROWS, k, TILE_DEPTH)); \
        coopMatLoadTensorNV(b, f16_at(p.weight).v, 0,                                                             \
                            sliceTensorLayoutNV(LAYOUT(p.cols, DEPTH, DEPTH), corner.y, TILE_COLS, k, TILE_DEPTH), TRANSPOSED); \
        sums = coopMatMulAdd(a, b, sums);                                                                         \
    }

float by_column(const in uint y, const in uint x, const in float sum, const in uint first_col)
{
    column c = load_column(min(first_col + x, p.cols - 1));
    return c.gate.x * activate(sum * p.headroom * c.scale + c.bias).x;
}

f32_tile load_tile(address at, uint type, uint stride, uvec2 corner)
{
    if (type == F32) {
        f32_tile floats;
        coopMatLoadTensorNV(floats, f32_at(at).v, 0, TILE_OF(stride));
        return floats;
    }
    f16_tile halves;
    coopMatLoadTensorNV(halves, f16_at(at).v, 0, TILE_OF(stride));
    return f32_tile(halves) * p.headroom;
}

void main()
{
    uvec2 corner = tile_corner();
    f32_tile sums = f32_tile(0);
    const uint STEP = UNROLL * TILE_DEPTH;
    if (DEPTH % STEP == 0 && corner.x + TILE_ROWS <= p.rows && corner.y + TILE_COLS <= p.cols) {
        [[dont_unroll]] for (uint step = 0; step < DEPTH / STEP; step++)
            UNROLLED(u, UNROLL)
                MULTIPLY(OPEN, step * STEP + u * TILE_DEPTH)
    } else {
        [[dont_unroll]] for (uint step = 0; step < CEIL_DIV(DEPTH, TILE_DEPTH); step++)
            MULTIPLY(FENCED, step * TILE_DEPTH)
    }

    coopMatPerElementNV(sums, sums, by_column, corner.y);
    if (has(HAS_TIMES))
        sums = sums * load_tile(p.times, type_at(TIMES_TYPE_AT), p.times_stride, corner);
    if (has(HAS_RESIDUAL))
        sums = sums + load_tile(p.residual, type_at(RESIDUAL_TYPE_AT), p.residual_stride, corner);
    if (type_at(OUT_TYPE_AT) == F32) {
        coopMatStoreTensorNV(sums, f32_at(p.result).v, 0, TILE_OF(p.result_stride));
    } else {
        f16_tile halves = f16_tile(sums * (1 / p.headroom));
        coopMatStoreTensorNV(halves, f16_at(p.result).v, 0, TILE_OF(p.result_stride));
    }
}
