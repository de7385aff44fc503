/* Products in 16-bit integers, which AVX2 and VNNI multiply two to a lane.
 *
 * Each stretch of a row is scaled to the length 32767 and rounded. No value can then pass 16 bits, and by the
 * Cauchy-Schwarz inequality no sum of products can pass 32. It follows multiply.h. */
#include <math.h>

enum { INTEGER_LENGTH = 32767 };

static float round_row(const char *from, int count, char *to)
{
    vf squares[4] = {0};
    int at = 0;
    for (; at + 4 * LANES <= count; at += 4 * LANES) {
        UNROLLED
        for (int i = 0; i < 4; i++) {
            vf v = v_load(from + 4 * (at + i * LANES));
            squares[i] = v_fma(v, v, squares[i]);
        }
    }
    EACH_VECTOR(count - at, vf v = v_read(from, DT_F32, at + i, n); squares[0] = v_fma(v, v, squares[0]));
    float length = sqrtf(v_sum((squares[0] + squares[1]) + (squares[2] + squares[3])) + 1e-34F);

    vf factor = v_splat(INTEGER_LENGTH / length);
#if LEVEL == LEVEL_AVX512_VNNI
    EACH_VECTOR(count,
                v_store_u16((void *)(to + 2 * i), _mm512_cvtps_epi32(v_read(from, DT_F32, i, n) * factor)));
#else
    for (at = 0; at + 2 * LANES <= count; at += 2 * LANES) {
        __m256i low = _mm256_cvtps_epi32(v_load(from + 4 * at) * factor);
        __m256i high = _mm256_cvtps_epi32(v_load(from + 4 * (at + LANES)) * factor);
        v_store(to + 2 * at, (vf)_mm256_permute4x64_epi64(_mm256_packs_epi32(low, high), 0xD8));
    }
    EACH_VECTOR(
        count - at, __m256i last = _mm256_cvtps_epi32(v_read(from, DT_F32, at + i, n) * factor);
        _mm_storeu_si128((void *)(to + 2 * (at + i)),
                         _mm_packs_epi32(_mm256_castsi256_si128(last), _mm256_extracti128_si256(last, 1))));
#endif
    return length / INTEGER_LENGTH;
}

static void pack_integers(cpu_view from, int cols, int count, char *panels, float *steps, char *spare)
{
    int depth = cpu_integer_depth(count);
    for (int col = 0; col < ROUND_UP(cols, TILE_COLS); col += LANES) {
        for (int i = 0; i < LANES; i++) {
            char *row = spare + i * CPU_STRIP_BYTES;
            if (col + i < cols)
                convert(from.type, from.data + (col + i) * from.stride_bytes, DT_F32, row, count);
            else
                memset(row, 0, 4 * (size_t)count);
            steps[col + i] = round_row(row, count, row);
        }
        transpose_rows(spare, CPU_STRIP_BYTES, depth, panel_column(panels, col, depth));
    }
}

INLINE vi add_pairs(vi sum, vf a, vf b)
{
#if LEVEL == LEVEL_AVX512_VNNI
    sum = (vi)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
#else
    sum = (vi)_mm256_add_epi32((__m256i)sum, _mm256_madd_epi16((__m256i)a, (__m256i)b));
#endif
    __asm__("" : "+v"(sum)); /* or gcc would form all the products first, and run out of registers */
    return sum;
}

INLINE void add_word(vi *left, vi *right, const char *word, const char *panel)
{
    vf b_left = v_load(panel), b_right = v_load(panel + sizeof(vf));
    UNROLLED
    for (int r = 0; r < TILE_ROWS; r++) {
        vf a = v_splat_at(word + r * CPU_STRIP_BYTES);
        left[r] = add_pairs(left[r], a, b_left);
        right[r] = add_pairs(right[r], a, b_right);
    }
}

static void multiply_integers(const cpu_multiply *m, const float *row_steps, const float *col_steps)
{
    fetcher f = start_fetching(m, CPU_INTEGER_WORDS);
    for (int col = 0; col < m->cols; col += TILE_COLS) {
        const char *panel = m->panels + 4 * col * m->panel_depth;
        vi left[TILE_ROWS] = {0}, right[TILE_ROWS] = {0};
        for (const char *word = m->strip, *end = word + 4 * m->depth; word < end;
             word += 4 * CPU_INTEGER_WORDS, panel += CPU_INTEGER_WORDS * PANEL_ROW_BYTES) {
            fetch_step(&f);
            add_word(left, right, word, panel);
            add_word(left, right, word + 4, panel + PANEL_ROW_BYTES);
        }
        UNROLLED
        for (int i = 0; i < 2 * TILE_ROWS; i++) {
            int r = i / 2, at = col + i % 2 * LANES;
            float *sums = m->sums + r * m->sums_stride + at;
            v_store(sums, v_fma(v_float(i % 2 ? right[r] : left[r]), v_load(col_steps + at) * row_steps[r],
                                m->accumulate ? v_load(sums) : v_splat(0)));
        }
    }
}
