#version 460
/* Attention with NVIDIA's matrices of a whole workgroup, which the driver stages itself. Heads have DEPTH
 * values, at most TILE_DEPTH; the scale is positive, and everything is aligned to 16 bytes. */
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_NV_cooperative_matrix2 : require

#define OWN_ARGUMENTS                         \
    uint keys, key_stride, sharing, head_dim; \
    float score_scale
#include "common.glsl"

#include "attention.glsl"

#define left_matrix(rows, cols) coopmat<float16_t, gl_ScopeWorkgroup, rows, cols, gl_MatrixUseA>
#define right_matrix(rows, cols) coopmat<float16_t, gl_ScopeWorkgroup, rows, cols, gl_MatrixUseB>
#define sum_matrix(type, rows, cols) coopmat<type, gl_ScopeWorkgroup, rows, cols, gl_MatrixUseAccumulator>

layout(buffer_reference, std430, buffer_reference_align = 16) buffer f16_at { float16_t v[]; };

/* Outside a fenced layout, loads give zero and stores do nothing. The masks change no value, but tell the
 * compiler that it may move 16 bytes at a time. */
#define SHAPED(empty, rows, cols, stride) \
    setTensorLayoutStrideNV(setTensorLayoutDimensionNV(empty, rows, (cols) & ~7U), (stride) & ~7U, 1)
#define OPEN(rows, cols, stride) SHAPED(createTensorLayoutNV(2), rows, cols, stride)
#define FENCED(rows, cols, stride) \
    SHAPED(createTensorLayoutNV(2, gl_CooperativeMatrixClampModeConstantNV), rows, cols, stride)
#define TRANSPOSED createTensorViewNV(2, false, 1, 0)

#define score_tile sum_matrix(float, TILE_ROWS, TILE_COLS)
#define head_tile sum_matrix(float, TILE_ROWS, TILE_DEPTH)

float larger(const in float a, const in float b)
{
    return max(a, b);
}

float plus(const in float a, const in float b)
{
    return a + b;
}

float either(const in float a, const in float b)
{
    return a;
}

float raised(const in uint y, const in uint x, const in float highest, const in float top,
             const in float factor)
{
    return max(highest * factor, top);
}

float share(const in uint y, const in uint x, const in float score, const in float top, const in float factor)
{
    return exp2(fma(score, factor, -top));
}

float masked(const in uint y, const in uint x, const in float score, const in uint query, const in uint key)
{
    return key + x < keys_seen_by(query + y) ? score : uintBitsToFloat(0xFF800000U);
}

#define HEAD_OF(LAYOUT, count, stride, first, rows) \
    sliceTensorLayoutNV(LAYOUT(count, DEPTH, stride), first, rows, 0, TILE_DEPTH)

/* `top` and `total` repeat one number along each row. */
#define ATTEND(LAYOUT, masks)                                                                              \
    {                                                                                                      \
        right_matrix(TILE_DEPTH, TILE_COLS) keys;                                                          \
        coopMatLoadTensorNV(keys, f16_at(p.weight).v, first_key,                                           \
                            HEAD_OF(LAYOUT, p.keys, p.key_stride, key, TILE_COLS), TRANSPOSED);            \
        right_matrix(TILE_COLS, TILE_DEPTH) values;                                                        \
        coopMatLoadTensorNV(values, f16_at(p.times).v, first_value,                                        \
                            HEAD_OF(LAYOUT, p.keys, p.times_stride, key, TILE_COLS));                      \
        score_tile scores = coopMatMulAdd(queries, keys, score_tile(0)), highest, fade, sum;               \
        if (masks)                                                                                         \
            coopMatPerElementNV(scores, scores, masked, at.query, key);                                    \
        coopMatReduceNV(highest, scores, gl_CooperativeMatrixReduceRowNV, larger);                         \
        coopMatPerElementNV(highest, highest, raised, top, factor);                                        \
        coopMatPerElementNV(scores, scores, share, highest, factor);                                       \
        coopMatPerElementNV(fade, top, share, highest, 1.0);                                               \
        coopMatReduceNV(sum, scores, gl_CooperativeMatrixReduceRowNV, plus);                               \
        top = highest;                                                                                     \
        total = total * fade + sum;                                                                        \
        head_tile wide_fade;                                                                               \
        coopMatReduceNV(wide_fade, fade, gl_CooperativeMatrixReduceRowNV, either);                         \
        attended = coopMatMulAdd(left_matrix(TILE_ROWS, TILE_COLS)(scores), values, attended * wide_fade); \
    }

void main()
{
    place at = find_place(TILE_DEPTH);
    uint first_key = key_index(at, 0, p.key_stride) & ~7U,
         first_value = key_index(at, 0, p.times_stride) & ~7U;
    float factor = score_factor();
    left_matrix(TILE_ROWS, TILE_DEPTH) queries;
    coopMatLoadTensorNV(queries, f16_at(p.x).v, (at.first_row * p.x_stride + at.col) & ~7U,
                        HEAD_OF(FENCED, p.rows, p.x_stride, at.query, TILE_ROWS));
    score_tile top = score_tile(NO_SCORE), total = score_tile(0);
    head_tile attended = head_tile(0);

    uint key = 0, whole = DEPTH == TILE_DEPTH ? keys_seen_by(at.query) : 0;
    rolled_for(; key + TILE_COLS <= whole; key += TILE_COLS)
        ATTEND(OPEN, false)
    rolled_for(; key < at.end; key += TILE_COLS)
        ATTEND(FENCED, true)

    head_tile wide_total;
    coopMatReduceNV(wide_total, total, gl_CooperativeMatrixReduceRowNV, either);
    sum_matrix(float16_t, TILE_ROWS, TILE_DEPTH) halves =
        sum_matrix(float16_t, TILE_ROWS, TILE_DEPTH)(attended / wide_total);
    coopMatStoreTensorNV(halves, f16_at(p.result).v, (at.first_row * p.result_stride + at.col) & ~7U,
                         HEAD_OF(FENCED, p.rows, p.result_stride, at.query, TILE_ROWS));
}
