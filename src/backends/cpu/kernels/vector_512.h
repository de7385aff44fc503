/* Sixteen lanes for AVX-512; see vector.h. */
#include <immintrin.h>

#define v_fma _mm512_fmadd_ps
#define v_min _mm512_min_ps
#define v_max _mm512_max_ps
#define v_load_u8(from) ((vu)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)(from))))
#define v_load_i8(from) ((vi)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)(from))))
#define v_load_u16(from) ((vu)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)(from))))
#define v_load_f16(from) _mm512_cvtph_ps(_mm256_loadu_si256((const void *)(from)))
#define v_store_u16(to, v) _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)(v)))
#define v_swap_pairs(v) _mm512_permute_ps(v, 0xB1)
#define v_sum _mm512_reduce_add_ps
#define v_greatest _mm512_reduce_max_ps

INLINE vf v_load_twice(const void *from)
{
    vf v = _mm512_castps256_ps512(_mm256_loadu_ps(from));
    return _mm512_permutexvar_ps(_mm512_setr_epi32(0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7), v);
}

/* Interleaving row i with row i + 8 rotates the 8 bits of (row, lane) by one; four rounds swap the two. */
INLINE void v_transpose(vf v[LANES])
{
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    UNROLLED
    for (int round = 0; round < 4; round++) {
        vf t[LANES];
        UNROLLED
        for (int i = 0; i < LANES; i++)
            t[i] = _mm512_permutex2var_ps(v[i / 2], i % 2 ? high : low, v[i / 2 + 8]);
        UNROLLED
        for (int i = 0; i < LANES; i++)
            v[i] = t[i];
    }
}
