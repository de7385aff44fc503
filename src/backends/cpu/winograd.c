/* Convolutions, computed in f32, with a quarter of the multiplications. A patch of 4 x 4 results comes from 6
 * x 6 pixels. Once those and the weights are transformed, each of the 36 places is a product over the
 * channels alone. A task owns some patches and some columns, and transforms its own weights, so that scratch
 * stays small. */
#include "backends/cpu/ops.h"

enum {
    TAPS = 9,
    BLOCK_PATCHES = 96,
    BLOCK_COLS = 64,
    STRETCH = 64, /* channels at a time */
    PLACES_IN_STRIP = CPU_MAX_DEPTH / STRETCH,
};

typedef struct convolution {
    const op *op;
    const cpu_kernels *kernels;
    cpu_epilogue epilogue;
    int64_t height, width, across, patches, col_blocks; /* of the result; `across` counts patches */
    int64_t sums_stride, panels_bytes, sums_bytes;      /* of one place */
    int64_t zeros_at, spare_at, strips_at, panels_at, sums_at, thread_bytes;
} convolution;

static int64_t count_patches(const op_conv *conv)
{
    return (int64_t)CEIL_DIV(op_conv_height(conv), CPU_PATCH) * CEIL_DIV(op_conv_width(conv), CPU_PATCH);
}

static convolution plan(const cpu_machine *m, const op *o)
{
    convolution c = {o, m->kernels, .height = op_conv_height(&o->conv), .width = op_conv_width(&o->conv)};
    c.across = CEIL_DIV(c.width, CPU_PATCH);
    c.patches = count_patches(&o->conv);
    c.col_blocks = CEIL_DIV(o->out.cols, BLOCK_COLS);

    /* The odd lines keep the places in different cache sets. */
    c.sums_stride = MIN(BLOCK_COLS, ROUND_UP(o->out.cols, m->kernels->tile_cols));
    c.panels_bytes = 4 * MIN(STRETCH, o->x.cols) * c.sums_stride + CPU_LINE_BYTES;
    c.sums_bytes =
        4 * MIN(BLOCK_PATCHES, ROUND_UP(c.patches, m->kernels->tile_rows)) * c.sums_stride + CPU_LINE_BYTES;

    c.zeros_at = cpu_place(&c.thread_bytes, 4 * STRETCH);
    c.spare_at = cpu_place(&c.thread_bytes, CPU_SPARE_BYTES);
    c.strips_at = cpu_place(&c.thread_bytes,
                            CEIL_DIV(CPU_PLACES, PLACES_IN_STRIP) * m->kernels->tile_rows * CPU_STRIP_BYTES);
    c.panels_at = cpu_place(&c.thread_bytes, CPU_PLACES * c.panels_bytes);
    c.sums_at = cpu_place(&c.thread_bytes, CPU_PLACES * c.sums_bytes);
    return c;
}

bool cpu_winograd_suits(const cpu_kernels *kernels, const op *o)
{
    /* A small band would need more scratch than the planner has saved by cutting it. */
    enum { LEAST_CHANNELS = 32, LEAST_PATCHES = 48 };
    if ((o->x.type == DT_BF16 && kernels->has_matrices) || o->conv.stride != 1 ||
        o->x.cols % CPU_MAX_LANES != 0 || MIN(o->x.cols, o->out.cols) < LEAST_CHANNELS)
        return false;

    /* A thin picture leaves most of each patch empty. */
    int64_t patches = count_patches(&o->conv);
    return patches >= LEAST_PATCHES && 3 * o->out.rows >= 2 * patches * CPU_PATCH * CPU_PATCH;
}

static char *strip_of(const convolution *c, char *scratch, int place)
{
    return scratch + c->strips_at + place / PLACES_IN_STRIP * c->kernels->tile_rows * CPU_STRIP_BYTES +
           place % PLACES_IN_STRIP * 4 * STRETCH;
}

static char *panels_of(const convolution *c, char *scratch, int place)
{
    return scratch + c->panels_at + place * c->panels_bytes;
}

static char *sums_of(const convolution *c, char *scratch, int place, int64_t row)
{
    return scratch + c->sums_at + place * c->sums_bytes + row * 4 * c->sums_stride;
}

static void fill_panels(const convolution *c, char *scratch, cpu_block block, int64_t channel, int count)
{
    char *panels[CPU_PLACES];
    for (int place = 0; place < CPU_PLACES; place++)
        panels[place] = panels_of(c, scratch, place);
    for (int tap = 0; tap < TAPS; tap++) {
        cpu_view weights = cpu_at(cpu_view_of(&c->op->weight), block.col, tap * c->op->x.cols + channel);
        c->kernels->pack_rows(weights, (int)block.cols, count, DT_F32, panels[tap], scratch + c->spare_at);
    }
    c->kernels->winograd.weights(panels, panels, count * (int)ROUND_UP(block.cols, c->kernels->tile_cols));
}

/* Where a channel of a patch's pixels is, or `outside`. */
static void locate(const convolution *c, int64_t patch, int64_t channel, char *outside, char **pixels)
{
    const op_conv conv = c->op->conv;
    const cpu_view x = cpu_at(cpu_view_of(&c->op->x), 0, channel);
    const int shift = conv.upsample ? 1 : 0;
    const int64_t top = patch / c->across * CPU_PATCH - conv.pad_top,
                  left = patch % c->across * CPU_PATCH - conv.pad_left;
    for (int line = 0; line < CPU_SPAN; line++)
        for (int step = 0; step < CPU_SPAN; step++) {
            const int64_t y = top + line, i = left + step;
            bool inside = y >= 0 && i >= 0 && y >> shift < conv.height && i >> shift < conv.width;
            *pixels++ =
                inside ? x.data + ((y >> shift) * conv.width + (i >> shift)) * x.stride_bytes : outside;
        }
}

static void fill_strips(const convolution *c, char *scratch, int64_t patch, int rows, int64_t channel,
                        int count)
{
    char *pixels[CPU_PLACES], *strips[CPU_PLACES];
    cpu_transform *transform =
        c->op->x.type == DT_F32 ? c->kernels->winograd.pixels : c->kernels->winograd.bf16_pixels;
    for (int place = 0; place < CPU_PLACES; place++)
        strips[place] = strip_of(c, scratch, place);
    for (int row = 0; row < c->kernels->tile_rows; row++) {
        locate(c, patch + MIN(row, rows - 1), channel, scratch + c->zeros_at, pixels);
        transform(pixels, strips, count);
        for (int place = 0; place < CPU_PLACES; place++)
            strips[place] += CPU_STRIP_BYTES;
    }
}

static void fetch_pixels(const convolution *c, int64_t patch, int64_t channel, cpu_ahead *ahead)
{
    char *pixels[CPU_PLACES];
    locate(c, patch, channel, NULL, pixels);
    for (int place = 0; place < CPU_PLACES; place++)
        if (place % CPU_SPAN >= CPU_SPAN - CPU_PATCH) /* the patch before has the others */
            cpu_ahead_add(ahead, pixels[place], 0, 1, STRETCH * cpu_value_bytes(c->op->x.type));
}

/* The results in line `y` of a patch. It has no rows below the picture. */
static cpu_block line_of(const convolution *c, cpu_block block, int64_t row, int y)
{
    int64_t top = (block.row + row) / c->across * CPU_PATCH + y,
            left = (block.row + row) % c->across * CPU_PATCH;
    if (top >= c->height)
        return (cpu_block){0};
    return (cpu_block){top * c->width + left, block.col, MIN(CPU_PATCH, c->width - left), block.cols};
}

/* Three places fetch for each patch: the pixels of the next strip, then this one's residual and results. */
static void choose_fetch(const convolution *c, cpu_block block, int64_t row, int64_t channel, int place,
                         cpu_ahead *ahead)
{
    const int64_t tile_rows = c->kernels->tile_rows, channels = c->op->x.cols, r = place / 3;
    const bool wraps = row + tile_rows >= block.rows, is_last = channel + STRETCH >= channels;
    const int64_t next_row = (wraps ? 0 : row + tile_rows) + r;
    cpu_ahead_clear(ahead);
    if (r >= tile_rows)
        return;
    if (place % 3 == 0 && !(wraps && is_last) && next_row < block.rows)
        fetch_pixels(c, block.row + next_row, channel + (wraps ? STRETCH : 0), ahead);
    for (int y = 0; place % 3 > 0 && is_last && row + r < block.rows && y < CPU_PATCH; y++)
        cpu_ahead_add_block(ahead, place % 3 == 1 ? c->epilogue.residual : c->epilogue.out,
                            line_of(c, block, row + r, y));
}

static void finish_patch(const convolution *c, char *scratch, cpu_block block, int64_t row)
{
    char *sums[CPU_PLACES];
    for (int place = 0; place < CPU_PLACES; place++)
        sums[place] = sums_of(c, scratch, place, row);
    c->kernels->winograd.sums(sums, sums, (int)block.cols);
    for (int y = 0; y < CPU_PATCH; y++)
        c->kernels->finish(&c->epilogue, (cpu_view){sums[y * CPU_PATCH], c->sums_bytes, DT_F32},
                           line_of(c, block, row, y));
}

static void run_block(void *context, int64_t index, int thread)
{
    const convolution *c = context;
    const cpu_kernels *k = c->kernels;
    const int64_t channels = c->op->x.cols;
    char *scratch = cpu_address(&c->op->scratch) + thread * c->thread_bytes;
    memset(scratch + c->zeros_at, 0, 4 * STRETCH);

    /* Its rows are patches. */
    cpu_block block = {index / c->col_blocks * BLOCK_PATCHES, index % c->col_blocks * BLOCK_COLS, 0, 0};
    block.rows = MIN(BLOCK_PATCHES, c->patches - block.row);
    block.cols = MIN(BLOCK_COLS, c->op->out.cols - block.col);

    cpu_ahead ahead;
    for (int64_t channel = 0; channel < channels; channel += STRETCH) {
        int count = (int)MIN(STRETCH, channels - channel);
        fill_panels(c, scratch, block, channel, count);
        for (int64_t row = 0; row < block.rows; row += k->tile_rows) {
            int rows = (int)MIN(k->tile_rows, block.rows - row);
            fill_strips(c, scratch, block.row + row, rows, channel, count);
            for (int place = 0; place < CPU_PLACES; place++) {
                choose_fetch(c, block, row, channel, place, &ahead);
                k->multiply(&(cpu_multiply){.operand = DT_F32,
                                            .strip = strip_of(c, scratch, place),
                                            .panels = panels_of(c, scratch, place),
                                            .rows = rows,
                                            .cols = (int)block.cols,
                                            .depth = count,
                                            .panel_depth = count,
                                            .sums = (float *)sums_of(c, scratch, place, row),
                                            .sums_stride = c->sums_stride,
                                            .accumulate = channel > 0,
                                            .ahead = &ahead});
            }
            for (int r = 0; channel + count == channels && r < rows; r++)
                finish_patch(c, scratch, block, row + r);
        }
    }
}

static int64_t scratch_bytes(const cpu_machine *m, const op *o)
{
    return plan(m, o).thread_bytes * pool_threads(m->pool);
}

static void run(const cpu_machine *m, const op *o)
{
    convolution c = plan(m, o);
    c.epilogue = cpu_epilogue_of(o);
    pool_run(m->pool, CEIL_DIV(c.patches, BLOCK_PATCHES) * c.col_blocks, run_block, &c);
}

const cpu_method cpu_winograd = {scratch_bytes, run};
