/* The product in bf16 on Intel's AMX. A register is 16 rows of 16 words, and a panel is two such wide, so
 * the packed forms are those of the other levels. Four registers hold 32 x 32 sums. It follows multiply.h. */

enum { MATRIX_SIDE = 16, STRIP_ROWS = 2 * MATRIX_SIDE };

/* The operand of LDTILECFG, in Intel's Software Developer's Manual. */
static const struct {
    uint8_t palette, start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} matrix_shapes = {1, .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                   .rows = {16, 16, 16, 16, 16, 16, 16, 16}};

/* `depth` is a multiple of MATRIX_SIDE. */
static void multiply_matrices(const cpu_multiply *m, int depth)
{
    fetcher f = start_fetching(m, MATRIX_SIDE);
    int steps = CEIL_DIV(m->cols, TILE_COLS) * depth / MATRIX_SIDE;
    int fetches = m->ahead ? (int)MIN(CEIL_DIV(m->ahead->lines, steps), 16) : 0;
    int64_t sums_bytes = 4 * m->sums_stride;

    __asm__ volatile("" ::: "memory"); /* gcc's intrinsics do not say that they read memory */
    _tile_loadconfig(&matrix_shapes);
    for (int col = 0; col < m->cols; col += TILE_COLS) {
        const char *panel = m->panels + 4 * col * m->panel_depth;
        float *upper = m->sums + col, *lower = upper + MATRIX_SIDE * m->sums_stride;
        if (m->accumulate) {
            _tile_loadd(0, upper, sums_bytes);
            _tile_loadd(1, upper + MATRIX_SIDE, sums_bytes);
            _tile_loadd(2, lower, sums_bytes);
            _tile_loadd(3, lower + MATRIX_SIDE, sums_bytes);
        } else {
            _tile_zero(0);
            _tile_zero(1);
            _tile_zero(2);
            _tile_zero(3);
        }
        for (int k = 0; k < depth; k += MATRIX_SIDE, panel += MATRIX_SIDE * PANEL_ROW_BYTES) {
            _tile_loadd(4, m->strip + 4 * k, CPU_STRIP_BYTES);
            _tile_stream_loadd(6, panel, PANEL_ROW_BYTES);
            _tile_dpbf16ps(0, 4, 6);
            _tile_stream_loadd(7, panel + 4 * MATRIX_SIDE, PANEL_ROW_BYTES);
            _tile_dpbf16ps(1, 4, 7);
            _tile_loadd(5, m->strip + MATRIX_SIDE * CPU_STRIP_BYTES + 4 * k, CPU_STRIP_BYTES);
            _tile_dpbf16ps(2, 5, 6);
            _tile_dpbf16ps(3, 5, 7);
            for (int i = 0; i < fetches; i++)
                fetch_step(&f);
        }
        _tile_stored(0, upper, sums_bytes);
        _tile_stored(1, upper + MATRIX_SIDE, sums_bytes);
        _tile_stored(2, lower, sums_bytes);
        _tile_stored(3, lower + MATRIX_SIDE, sums_bytes);
    }
    _tile_release();
}

/* Vectors take f32, and the words that are left over. */
static void multiply_with_matrices(const cpu_multiply *m)
{
    int whole = m->operand == DT_BF16 ? m->depth / MATRIX_SIDE * MATRIX_SIDE : 0;
    if (whole > 0)
        multiply_matrices(m, whole);
    for (int row = 0; whole < m->depth && row < m->rows; row += TILE_ROWS) {
        cpu_multiply rest = *m;
        rest.strip += row * CPU_STRIP_BYTES + 4 * whole;
        rest.panels += whole * PANEL_ROW_BYTES;
        rest.sums += row * m->sums_stride;
        rest.rows = MIN(TILE_ROWS, m->rows - row);
        rest.depth -= whole;
        rest.accumulate |= whole > 0;
        rest.ahead = whole + row == 0 ? m->ahead : NULL;
        multiply(&rest);
    }
}
