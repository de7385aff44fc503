/* Eight lanes for AVX and AVX2; see vector.h. AVX has integer instructions for four lanes only. */
#include <immintrin.h>

#if LEVEL >= LEVEL_AVX2
#define v_fma _mm256_fmadd_ps
#define WIDEN(kind, narrow, half_bytes) _mm256_cvt##kind##_epi32(narrow)
#else
#define v_fma(a, b, c) ((a) * (b) + (c))
#define WIDEN(kind, narrow, half_bytes) \
    _mm256_set_m128i(_mm_cvt##kind##_epi32(_mm_srli_si128(narrow, half_bytes)), _mm_cvt##kind##_epi32(narrow))
#endif

#define v_min _mm256_min_ps
#define v_max _mm256_max_ps
#define v_load_u8(from) ((vu)WIDEN(epu8, _mm_loadu_si64(from), 4))
#define v_load_i8(from) ((vi)WIDEN(epi8, _mm_loadu_si64(from), 4))
#define v_load_u16(from) ((vu)WIDEN(epu16, load_128(from), 8))
#define v_load_f16(from) _mm256_cvtph_ps(load_128(from))
#define v_swap_pairs(v) _mm256_permute_ps(v, 0xB1)

INLINE __m128i load_128(const void *from)
{
    return _mm_loadu_si128(from);
}

INLINE void v_store_u16(void *to, vu v)
{
    __m256i wide = (__m256i)v;
    _mm_storeu_si128(to, _mm_packus_epi32(_mm256_castsi256_si128(wide), _mm256_extractf128_si256(wide, 1)));
}

INLINE vf v_load_twice(const void *from)
{
    __m128 low = _mm_loadu_ps(from);
    return _mm256_set_m128(_mm_unpackhi_ps(low, low), _mm_unpacklo_ps(low, low));
}

INLINE void v_transpose(vf v[LANES])
{
    vf t[LANES];
    UNROLLED
    for (int i = 0; i < LANES; i += 4) {
        vf ab_low = _mm256_unpacklo_ps(v[i], v[i + 1]), cd_low = _mm256_unpacklo_ps(v[i + 2], v[i + 3]);
        vf ab_high = _mm256_unpackhi_ps(v[i], v[i + 1]), cd_high = _mm256_unpackhi_ps(v[i + 2], v[i + 3]);
        t[i] = _mm256_shuffle_ps(ab_low, cd_low, 0x44);
        t[i + 1] = _mm256_shuffle_ps(ab_low, cd_low, 0xEE);
        t[i + 2] = _mm256_shuffle_ps(ab_high, cd_high, 0x44);
        t[i + 3] = _mm256_shuffle_ps(ab_high, cd_high, 0xEE);
    }
    UNROLLED
    for (int i = 0; i < 4; i++) {
        v[i] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x20);
        v[i + 4] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x31);
    }
}

INLINE float v_sum(vf v)
{
    v += _mm256_permute2f128_ps(v, v, 1);
    v += _mm256_permute_ps(v, 0x4E);
    return v[0] + v[1];
}

INLINE float v_greatest(vf v)
{
    v = v_max(v, _mm256_permute2f128_ps(v, v, 1));
    v = v_max(v, _mm256_permute_ps(v, 0x4E));
    return MAX(v[0], v[1]);
}
