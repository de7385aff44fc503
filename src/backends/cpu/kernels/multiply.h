/* Packing, and the product of a strip and panels. A tile of sums fills three quarters of the registers.
 * Each sum runs through its terms in order, so its bits do not depend on how the work is cut up. */
#include "backends/cpu/kernels/decode.h"

enum { TILE_ROWS = REGISTERS == 32 ? 12 : 6, TILE_COLS = 2 * LANES, PANEL_ROW_BYTES = 4 * TILE_COLS };

/* Where column `col`, a multiple of LANES, starts. */
INLINE char *panel_column(char *panels, int col, int depth)
{
    return panels + col / TILE_COLS * depth * PANEL_ROW_BYTES + col % TILE_COLS * 4;
}

/* LANES rows become half a panel. Reads whole vectors. */
static void transpose_rows(const char *from, int64_t stride_bytes, int depth, char *to)
{
    for (int k = 0; k < depth; k += LANES) {
        vf v[LANES];
        UNROLLED
        for (int i = 0; i < LANES; i++)
            v[i] = v_load(from + i * stride_bytes + 4 * k);
        v_transpose(v);
        UNROLLED
        for (int i = 0; i < LANES; i++)
            if (k + i < depth)
                v_store(to + (k + i) * PANEL_ROW_BYTES, v[i]);
    }
}

static void pack_rows(cpu_view from, int cols, int count, dtype operand, char *panels, char *spare)
{
    int depth = cpu_depth(operand, count);
    int bytes = count * cpu_value_bytes(operand), padded_bytes = ROUND_UP(bytes, 4 * LANES);
    for (int col = 0; col < ROUND_UP(cols, TILE_COLS); col += LANES) {
        char *to = panel_column(panels, col, depth);
        if (from.type == operand && col + LANES <= cols && bytes == padded_bytes) {
            transpose_rows(from.data + col * from.stride_bytes, from.stride_bytes, depth, to);
            continue;
        }
        for (int i = 0; i < LANES; i++) {
            char *row = spare + i * CPU_STRIP_BYTES;
            int filled = col + i < cols ? bytes : 0;
            if (filled > 0)
                convert(from.type, from.data + (col + i) * from.stride_bytes, operand, row, count);
            if (filled < padded_bytes)
                memset(row + filled, 0, (size_t)(padded_bytes - filled));
        }
        transpose_rows(spare, CPU_STRIP_BYTES, depth, to);
    }
}

/* Word `k` of `n` columns. A bf16 operand is only ever made from bf16. */
INLINE vf column_words(cpu_view from, int k, int count, dtype operand, int64_t col, int n)
{
    if (operand == DT_F32)
        return v_read(from.data + k * from.stride_bytes, from.type, col, n);
    const char *even = from.data + 2 * k * from.stride_bytes;
    vf odd = 2 * k + 1 < count ? v_read(even + from.stride_bytes, DT_BF16, col, n) : v_splat(0);
    return (vf)((vu)v_read(even, DT_BF16, col, n) >> 16 | (vu)odd);
}

static void pack_columns(cpu_view from, int cols, int count, dtype operand, char *panels)
{
    int depth = cpu_depth(operand, count);
    for (int k = 0; k < depth; k++) {
        char *to = panels + k * PANEL_ROW_BYTES;
        EACH_VECTOR(cols,
                    v_store(panel_column(to, (int)i, depth), column_words(from, k, count, operand, i, n)));
        if (ROUND_UP(cols, LANES) % TILE_COLS != 0)
            v_store(panel_column(to, ROUND_UP(cols, LANES), depth), v_splat(0));
    }
}

/* Walks through a cpu_ahead, taking a line every `gap` steps. */
typedef struct fetcher {
    const struct cpu_range *next, *last;
    uintptr_t at, end;
    int gap, wait;
} fetcher;

INLINE fetcher start_fetching(const cpu_multiply *m, int words_in_step)
{
    fetcher f = {0};
    if (m->ahead && m->ahead->lines > 0) {
        int steps = CEIL_DIV(m->cols, TILE_COLS) * m->depth / words_in_step;
        f.next = m->ahead->ranges;
        f.last = f.next + m->ahead->count;
        f.gap = MAX(steps / (int)m->ahead->lines, 1);
        f.wait = 1;
    }
    return f;
}

INLINE void fetch_step(fetcher *f)
{
    if (__builtin_expect(--f->wait != 0, 1))
        return;
    if (f->at >= f->end) {
        if (f->next == f->last)
            return; /* `wait` stays below zero from now on */
        f->at = f->next->start;
        f->end = f->next->end;
        f->next++;
    }
    __builtin_prefetch((const void *)f->at, 0, 2);
    f->at += CPU_LINE_BYTES;
    f->wait = f->gap;
}

INLINE vf add_products(vf sum, vf a, vf b, dtype operand)
{
#if LEVEL >= LEVEL_AVX512_BF16
    if (operand == DT_BF16)
        return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
#endif
    (void)operand;
    return v_fma(a, b, sum);
}

INLINE void multiply_tiles(const cpu_multiply *m, fetcher f, const int rows, const dtype operand)
{
    for (int col = 0; col < m->cols; col += TILE_COLS) {
        const char *panel = m->panels + 4 * col * m->panel_depth;
        vf left[TILE_ROWS], right[TILE_ROWS];
        UNROLLED
        for (int r = 0; r < rows; r++) {
            const float *sums = m->sums + r * m->sums_stride + col;
            left[r] = m->accumulate ? v_load(sums) : v_splat(0);
            right[r] = m->accumulate ? v_load(sums + LANES) : v_splat(0);
        }
        for (const char *word = m->strip, *end = word + 4 * m->depth; word < end; word += 4) {
            fetch_step(&f);
            vf b_left = v_load(panel), b_right = v_load(panel + sizeof(vf));
            panel += PANEL_ROW_BYTES;
            UNROLLED
            for (int r = 0; r < rows; r++) {
                vf a = v_splat_at(word + r * CPU_STRIP_BYTES);
                left[r] = add_products(left[r], a, b_left, operand);
                right[r] = add_products(right[r], a, b_right, operand);
            }
        }
        UNROLLED
        for (int r = 0; r < rows; r++) {
            float *sums = m->sums + r * m->sums_stride + col;
            v_store(sums, left[r]);
            v_store(sums + LANES, right[r]);
        }
    }
}

INLINE void multiply_as(const cpu_multiply *m, fetcher f, const dtype operand)
{
    if (m->rows <= TILE_ROWS / 3)
        multiply_tiles(m, f, TILE_ROWS / 3, operand);
    else if (m->rows <= TILE_ROWS / 3 * 2)
        multiply_tiles(m, f, TILE_ROWS / 3 * 2, operand);
    else
        multiply_tiles(m, f, TILE_ROWS, operand);
}

static void multiply(const cpu_multiply *m)
{
    fetcher f = start_fetching(m, 1);
    if (LEVEL >= LEVEL_AVX512_BF16 && m->operand == DT_BF16)
        multiply_as(m, f, DT_BF16);
    else
        multiply_as(m, f, DT_F32);
}
