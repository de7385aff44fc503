/* Dot products of a few rows of x with a few rows of weights. */
#include "backends/cpu/kernels/multiply.h"

enum { DOT_ROWS = REGISTERS == 32 ? 4 : 3 };

/* Fetches `ahead_step` bytes for each line of a row. */
INLINE void dot_tile(const cpu_dots *d, int row, uintptr_t *ahead, uintptr_t ahead_step, const int rows,
                     const dtype operand, const dtype weight_type)
{
    const int widens = weight_type != operand;
    const char *x = d->x + row * d->row_bytes;
    vf sums[DOT_ROWS][CPU_DOT_COLS] = {0};
    for (int64_t line = 0; line < d->row_bytes; line += CPU_LINE_BYTES) {
        for (uintptr_t offset = 0; offset < ahead_step; offset += CPU_LINE_BYTES)
            __builtin_prefetch((const void *)(*ahead + offset), 0, 2);
        *ahead += ahead_step;
        for (int64_t at = line; at < line + CPU_LINE_BYTES; at += 4 * LANES) {
            UNROLLED
            for (int c = 0; c < CPU_DOT_COLS; c++) {
                const char *from = d->weights + c * (d->row_bytes >> widens) + (at >> widens);
                vf w = widens ? v_read(from, DT_BF16, 0, LANES) : v_load(from);
                UNROLLED
                for (int r = 0; r < rows; r++)
                    sums[r][c] = add_products(sums[r][c], v_load(x + r * d->row_bytes + at), w, operand);
            }
        }
    }
    UNROLLED
    for (int i = 0; i < rows * CPU_DOT_COLS; i++) {
        int r = i / CPU_DOT_COLS, c = i % CPU_DOT_COLS;
        d->sums[(row + r) * d->sums_stride + c] = v_sum(sums[r][c]);
    }
}

INLINE void dots_as(const cpu_dots *d, const dtype operand, const dtype weight_type)
{
    int tiles = d->rows / DOT_ROWS + d->rows % DOT_ROWS, row = 0;
    uintptr_t ahead = d->ahead,
              step = (uintptr_t)CEIL_DIV(d->ahead_bytes, d->row_bytes / CPU_LINE_BYTES * tiles);
    for (; row + DOT_ROWS <= d->rows; row += DOT_ROWS)
        dot_tile(d, row, &ahead, step, DOT_ROWS, operand, weight_type);
    for (; row < d->rows; row++)
        dot_tile(d, row, &ahead, step, 1, operand, weight_type);
}

static void dots(const cpu_dots *d)
{
    if (LEVEL >= LEVEL_AVX512_BF16 && d->operand == DT_BF16)
        dots_as(d, DT_BF16, DT_BF16);
    else if (d->weight_type == DT_BF16)
        dots_as(d, DT_F32, DT_BF16);
    else
        dots_as(d, DT_F32, DT_F32);
}
