/* A vector of LANES floats: all that differs between levels. Arithmetic uses the compiler's vector types,
 * which the plain level leaves to whatever the architecture always has. */
#ifndef GESSO_BACKENDS_CPU_KERNELS_VECTOR_H
#define GESSO_BACKENDS_CPU_KERNELS_VECTOR_H

#include "backends/cpu/kernels.h"
#include "base/util.h"

#define LEVEL_PLAIN 0
#define LEVEL_NEON 1
#define LEVEL_AVX 2
#define LEVEL_AVX2 3
#define LEVEL_AVX512 4
#define LEVEL_AVX512_VNNI 5
#define LEVEL_AVX512_BF16 6
#define LEVEL_AMX 7

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

#if LEVEL >= LEVEL_AVX512
#define LANES 16
#elif LEVEL >= LEVEL_AVX
#define LANES 8
#else
#define LANES 4
#endif

#define REGISTERS (LEVEL == LEVEL_NEON || LEVEL >= LEVEL_AVX512 ? 32 : 16)

typedef float vf __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));

INLINE vf v_load(const void *from)
{
    vf v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void v_store(void *to, vf v)
{
    memcpy(to, &v, sizeof v);
}

INLINE vf v_splat(float value)
{
    return value - (vf){0}; /* unlike adding zero, this changes no value and costs nothing */
}

INLINE vf v_float(vi v)
{
    return __builtin_convertvector(v, vf);
}

/* `mask` is all ones or all zeros in each lane. */
INLINE vf v_select(vi mask, vf ones, vf zeros)
{
    return (vf)((mask & (vi)ones) | (~mask & (vi)zeros));
}

/* Each level defines:
 *   v_fma(a, b, c)            a * b + c
 *   v_min(a, b), v_max(a, b)  b if either is NaN
 *   v_load_u8, _i8, _u16      LANES narrow integers, widened
 *   v_store_u16               the reverse
 *   v_swap_pairs              lanes 1 0 3 2 ...
 *   v_load_twice              LANES / 2 floats, as lanes 0 0 1 1 ...
 *   v_transpose               of LANES vectors, keeping every bit
 *   v_sum, v_greatest         of the lanes
 *   v_load_f16                above the plain level */
#if LEVEL >= LEVEL_AVX512
#include "backends/cpu/kernels/vector_512.h"
#elif LEVEL >= LEVEL_AVX
#include "backends/cpu/kernels/vector_256.h"
#elif LEVEL == LEVEL_NEON
#include "backends/cpu/kernels/vector_neon.h"
#else
#include "backends/cpu/kernels/vector_plain.h"
#endif

INLINE vf v_splat_at(const void *from)
{
    float value;
    memcpy(&value, from, sizeof value);
    return v_splat(value);
}

INLINE void v_store_bf16(void *to, vf v)
{
#if LEVEL >= LEVEL_AVX512_BF16
    _mm256_storeu_si256(to, (__m256i)_mm512_cvtneps_pbh(v));
#else
    vu bits = (vu)v;
    vu is_nan = (vu)((vi)(0x7F800000 - (bits & 0x7FFFFFFF)) >> 31);
    vu rounding = (0x7FFF + ((bits >> 16) & 1)) & ~is_nan;
    v_store_u16(to, ((bits + rounding) | (is_nan & 0x400000)) >> 16);
#endif
}

/* The first `n` lanes, as f32 or bf16; the others read as zero. */
INLINE vf v_read(const char *row, dtype type, int64_t at, int n)
{
    const char *from = row + at * cpu_value_bytes(type);
    char part[sizeof(vf)];
    if (n < LANES) {
        memset(part, 0, sizeof part);
        from = memcpy(part, from, (size_t)n * (size_t)cpu_value_bytes(type));
    }
    return type == DT_F32 ? v_load(from) : (vf)(v_load_u16(from) << 16);
}

INLINE void v_write(char *row, dtype type, int64_t at, int n, vf v)
{
    char *to = row + at * cpu_value_bytes(type);
    char part[sizeof(vf)];
    if (type == DT_F32)
        v_store(n < LANES ? part : to, v);
    else
        v_store_bf16(n < LANES ? part : to, v);
    if (n < LANES)
        memcpy(to, part, (size_t)n * (size_t)cpu_value_bytes(type));
}

/* Runs a statement for `n` values from `i` on, until `count` are done. In all but the last, n is a constant.
 */
#define EACH_VECTOR(count, ...)                               \
    do {                                                      \
        int64_t i = 0;                                        \
        for (const int n = LANES; i + n <= (count); i += n) { \
            __VA_ARGS__;                                      \
        }                                                     \
        if (i < (count)) {                                    \
            const int n = (int)((uint64_t)(count) % LANES);   \
            __VA_ARGS__;                                      \
        }                                                     \
    } while (0)

#endif
