/* NVIDIA's matrices of a whole workgroup, which the driver stages itself. Everything is aligned to 16 bytes,
 * and the op's flags are constants. */
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_NV_cooperative_matrix2 : require

#define OP_FLAGS FLAGS
#include "common.glsl"

#define left_matrix(rows, cols) coopmat<float16_t, gl_ScopeWorkgroup, rows, cols, gl_MatrixUseA>
#define right_matrix(rows, cols) coopmat<float16_t, gl_ScopeWorkgroup, rows, cols, gl_MatrixUseB>
#define sum_matrix(type, rows, cols) coopmat<type, gl_ScopeWorkgroup, rows, cols, gl_MatrixUseAccumulator>

layout(buffer_reference, std430, buffer_reference_align = 16) buffer f16_at { float16_t v[]; };
layout(buffer_reference, std430, buffer_reference_align = 16) buffer f32_at { float v[]; };

/* Outside a fenced layout, loads give zero and stores do nothing. The masks change no value, but tell the
 * compiler that it may move 16 bytes at a time. */
#define open_layout tensorLayoutNV<2>
#define fenced_layout tensorLayoutNV<2, gl_CooperativeMatrixClampModeConstantNV>
#define SHAPED(empty, rows, cols, stride) \
    setTensorLayoutStrideNV(setTensorLayoutDimensionNV(empty, rows, (cols) & ~7U), (stride) & ~7U, 1)
#define OPEN(rows, cols, stride) SHAPED(createTensorLayoutNV(2), rows, cols, stride)
#define FENCED(rows, cols, stride) \
    SHAPED(createTensorLayoutNV(2, gl_CooperativeMatrixClampModeConstantNV), rows, cols, stride)
#define TRANSPOSED createTensorViewNV(2, false, 1, 0)
