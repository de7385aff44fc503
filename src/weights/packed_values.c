/* Reading the values of a packed weight, a run of one row at a time. */
#include "weights/packing.h"

#include <math.h>

enum {
    RUN_VALUES = 1024,
    TILE_BYTES = PACKING_TILE_ROWS * PACKING_TILE_COLS,
    LEAST_TILED_BLOCK = 16,
    SPAN_BYTES = (RUN_VALUES / LEAST_TILED_BLOCK / PACKING_TILE_COLS + 1) * TILE_BYTES,
};

static gesso_status read_levels(const ckpt_tensor *t, int64_t first, int64_t count, float *values,
                                gesso_error *err)
{
    const ckpt_packing *p = t->packing;
    uint8_t codes[RUN_VALUES];
    if (p->code_type != DT_OTHER) {
        TRY(ckpt_read(t, first, count, codes, err));
        dt_decode(p->code_type, codes, values, count);
        return GESSO_OK;
    }
    TRY(ckpt_read(t, first / 2, CEIL_DIV(first + count, 2) - first / 2, codes, err));
    for (int64_t i = 0, at = first % 2; i < count; i++, at++)
        values[i] = p->levels[(at % 2 != 0) == p->low_first ? codes[at / 2] >> 4 : codes[at / 2] & 15];
    return GESSO_OK;
}

/* A tile interleaves four bands of 32 rows. */
static int64_t scale_place(const ckpt_packing *p, int64_t row, int64_t col)
{
    int64_t cols = CEIL_DIV(p->cols, p->block_cols);
    if (!p->scales_are_tiled)
        return row * cols + col;
    int64_t tile = row / PACKING_TILE_ROWS * CEIL_DIV(cols, PACKING_TILE_COLS) + col / PACKING_TILE_COLS;
    return tile * TILE_BYTES + row % 32 * 16 + row % PACKING_TILE_ROWS / 32 * 4 + col % PACKING_TILE_COLS;
}

/* Of `count` blocks in one row of blocks. */
static gesso_status read_scales(const ckpt_packing *p, int64_t row, int64_t col, int64_t count, float *scales,
                                gesso_error *err)
{
    int64_t first = scale_place(p, row, col);
    if (!p->scales_are_bytes)
        return ckpt_read_values(p->scales, first, count, scales, err);

    uint8_t span[SPAN_BYTES];
    const uint8_t *bytes = p->scales->mapped ? p->scales->mapped + first : span;
    if (bytes == span)
        TRY(ckpt_read(p->scales, first, scale_place(p, row, col + count - 1) + 1 - first, span, err));
    float outer = 1;
    for (int64_t i = 0; i < count; i++) {
        scales[i] = p->scale_levels[bytes[scale_place(p, row, col + i) - first]];
        if (!p->outer_scales)
            continue;
        if (i == 0 || (first + i) % p->outer_run == 0)
            TRY(ckpt_read_values(p->outer_scales, (first + i) / p->outer_run, 1, &outer, err));
        scales[i] = scales[i] * outer + p->offset;
    }
    return GESSO_OK;
}

static gesso_status scale_blocks(const ckpt_packing *p, int64_t row, int64_t col, int64_t count,
                                 float *values, gesso_error *err)
{
    float scales[RUN_VALUES];
    int64_t first = col / p->block_cols, blocks = CEIL_DIV(col + count, p->block_cols) - first;
    TRY(read_scales(p, row / p->block_rows, first, blocks, scales, err));
    for (int64_t block = 0, i = 0; block < blocks; block++)
        for (int64_t end = MIN((first + block + 1) * p->block_cols - col, count); i < end; i++)
            values[i] *= scales[block];
    return GESSO_OK;
}

static gesso_status scale_columns(const ckpt_tensor *scales, int64_t col, int64_t count, float *values,
                                  gesso_error *err)
{
    float factors[RUN_VALUES];
    TRY(ckpt_read_values(scales, col, count, factors, err));
    for (int64_t i = 0; i < count; i++)
        values[i] *= factors[i];
    return GESSO_OK;
}

static gesso_status unpack_ranges(const ckpt_tensor *t, int64_t first, int64_t count, float *values,
                                  gesso_error *err)
{
    const ckpt_packing *p = t->packing;
    uint8_t codes[RUN_VALUES];
    float lows[RUN_VALUES], highs[RUN_VALUES];
    for (int64_t at = first, now; at < first + count; at += now, values += now) {
        const int64_t bound = at / p->cols % p->lows->count, within = at % p->cols;
        now = MIN(MIN((p->lows->count - bound) * p->cols - within, first + count - at), RUN_VALUES);
        const int64_t bounds = CEIL_DIV(within + now, p->cols);
        TRY(ckpt_read(t, at, now, codes, err));
        TRY(ckpt_read_values(p->lows, bound, bounds, lows, err));
        TRY(ckpt_read_values(p->highs, bound, bounds, highs, err));
        for (int64_t k = 0, i = 0; k < bounds; k++)
            for (int64_t end = MIN((k + 1) * p->cols - within, now); i < end; i++)
                values[i] = (float)codes[i] / 255 * (highs[k] - lows[k]) + lows[k];
    }
    return GESSO_OK;
}

gesso_status ckpt_unpack(const ckpt_tensor *t, int64_t first, int64_t count, float *values, gesso_error *err)
{
    const ckpt_packing *p = t->packing;
    if (p->lows)
        return unpack_ranges(t, first, count, values, err);
    for (int64_t at = first, now; at < first + count; at += now, values += now) {
        int64_t col = at % p->cols;
        now = MIN(MIN(p->cols - col, first + count - at), RUN_VALUES);
        TRY(read_levels(t, at, now, values, err));
        if (p->scales)
            TRY(scale_blocks(p, at / p->cols, col, now, values, err));
        for (int64_t i = 0; p->factor != 1 && i < now; i++)
            values[i] *= p->factor;
        for (int64_t i = 0; p->is_rounded && i < now; i++)
            values[i] = fminf(fmaxf(rintf(values[i]), -127), 127);
        if (p->column_scales)
            TRY(scale_columns(p->column_scales, col, now, values, err));
    }
    return GESSO_OK;
}
