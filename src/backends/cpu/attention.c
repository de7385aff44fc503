/* Attention with a running softmax (Milakov and Gimelshein, "Online normalizer calculation for softmax").
 * A task owns a block of one head's queries. It packs a stretch of keys and values as panels; each strip of
 * queries then gets its scores, turns them into weights, and adds the weighted values to its sums. */
#include <float.h>
#include <math.h>

#include "backends/cpu/ops.h"

enum { MAX_BLOCK_ROWS = 1152, MAX_SUMS_BYTES = 1 << 20, SCORES_STRIDE = CPU_STRIP_BYTES / 4 };

typedef struct attention {
    const op *op;
    const cpu_kernels *kernels;
    dtype operand;
    int64_t queries, keys; /* in a batch */
    int64_t heads, heads_per_key;
    int stretch; /* keys that are packed at a time */
    int64_t block_rows, row_blocks;
    int64_t sums_stride;
    int64_t strip_at, scores_at, spare_at, keys_at, values_at, sums_at, states_at, thread_bytes;
} attention;

static void choose_blocks(const cpu_machine *m, attention *a)
{
    enum { PACK_ROWS = 24 }; /* packing a key costs as much as showing it to so many queries */
    int64_t fewest = CEIL_DIV(a->queries, MIN(MAX_BLOCK_ROWS, MAX_SUMS_BYTES / (4 * a->sums_stride)));
    double best = INFINITY;
    for (int64_t parts = fewest; parts < fewest + 2 * pool_threads(m->pool); parts++) {
        int64_t height = ROUND_UP(CEIL_DIV(a->queries, parts), m->kernels->tile_rows);
        int64_t blocks = CEIL_DIV(a->queries, height);
        int64_t cost = (height + PACK_ROWS) * a->keys * 2 * a->sums_stride;
        double duration = cpu_duration(m, blocks * a->heads * a->op->batches, (double)cost);
        if (duration < best) {
            best = duration;
            a->block_rows = height;
            a->row_blocks = blocks;
        }
    }
}

static attention plan(const cpu_machine *m, const op *o)
{
    const cpu_kernels *k = m->kernels;
    attention a = {.op = o,
                   .kernels = k,
                   .operand = cpu_operand(m, o),
                   .queries = o->x.rows / o->batches,
                   .keys = o->keys.rows / o->batches,
                   .heads = o->x.cols / o->head_dim,
                   .heads_per_key = o->x.cols / o->keys.cols,
                   .sums_stride = ROUND_UP(o->head_dim, k->tile_cols)};
    choose_blocks(m, &a);

    /* Keys and values together take the room of a product's panels. */
    int64_t key_bytes = a.sums_stride * cpu_value_bytes(a.operand);
    int64_t fitting = k->panels_bytes / (2 * key_bytes);
    a.stretch = (int)MIN(MAX(fitting / 64 * 64, 128), CPU_MAX_DEPTH);

    a.strip_at = cpu_place(&a.thread_bytes, k->tile_rows * CPU_STRIP_BYTES);
    a.scores_at = cpu_place(&a.thread_bytes, k->tile_rows * SCORES_STRIDE * 4);
    a.spare_at = cpu_place(&a.thread_bytes, CPU_SPARE_BYTES);
    a.keys_at = cpu_place(&a.thread_bytes, a.stretch * key_bytes);
    a.values_at = cpu_place(&a.thread_bytes, a.stretch * key_bytes);
    a.sums_at = cpu_place(&a.thread_bytes, a.block_rows * a.sums_stride * 4);
    a.states_at = cpu_place(&a.thread_bytes, a.block_rows * (int64_t)sizeof(cpu_softmax));
    return a;
}

/* One head of one batch. */
typedef struct task {
    cpu_view x, keys, values, out;
    int64_t first_row, end_row, end_key;
    char *scratch;
    cpu_view sums;       /* from first_row on */
    cpu_softmax *states; /* likewise */
} task;

/* A head that is wider than a strip is packed in parts. */
static char *key_panels(const attention *a, const task *t, int64_t col)
{
    return t->scratch + a->keys_at + a->stretch * col * cpu_value_bytes(a->operand);
}

static void scale_row(const attention *a, cpu_view from, float factor, cpu_view to)
{
    cpu_epilogue e = {.out = to, .factor = {(const char *)&factor, true}};
    a->kernels->finish(&e, from, (cpu_block){0, 0, 1, a->op->head_dim});
}

/* What the next strip needs, and this strip's share of the next keys and values. */
static void look_ahead(const attention *a, const task *t, int64_t row, int64_t key, cpu_ahead *ahead)
{
    int64_t tile_rows = a->kernels->tile_rows, width = a->op->head_dim, rows = t->end_row - t->first_row;
    int64_t end_row = MIN(row + tile_rows, t->end_row),
            next_row = end_row < t->end_row ? end_row : t->first_row;
    cpu_block next = {next_row, 0, MIN(tile_rows, t->end_row - next_row), width};
    cpu_ahead_clear(ahead);
    cpu_ahead_add_block(ahead, t->x, next);
    next.row -= t->first_row;
    cpu_ahead_add_block(ahead, t->sums, next);

    int64_t count = MIN(a->stretch, t->end_key - key - a->stretch);
    if (count <= 0) {
        cpu_ahead_add_block(ahead, t->out, (cpu_block){row, 0, end_row - row, width});
        return;
    }
    int64_t first = count * (row - t->first_row) / rows, end = count * (end_row - t->first_row) / rows;
    cpu_block share = {key + a->stretch + first, 0, end - first, width};
    cpu_ahead_add_block(ahead, t->keys, share);
    cpu_ahead_add_block(ahead, t->values, share);
}

/* Shows the packed keys, which start at `key`, to the strip of queries that starts at `row`. */
static void attend(const attention *a, const task *t, int64_t row, int64_t key, int count)
{
    const op *o = a->op;
    const cpu_kernels *k = a->kernels;
    int rows = (int)MIN(k->tile_rows, t->end_row - row);
    char *strip = t->scratch + a->strip_at;
    float *scores = (float *)(t->scratch + a->scores_at);
    cpu_view sums = cpu_at(t->sums, row - t->first_row, 0);
    cpu_softmax *states = t->states + (row - t->first_row);

    /* Causal queries need only the keys up to the last of them. */
    int64_t end_key = o->causal ? MIN(row + rows, t->end_key) : t->end_key;
    int seen = (int)MIN(count, end_key - key);
    if (seen <= 0)
        return;

    int seen_depth = cpu_depth(a->operand, seen);
    cpu_ahead ahead;
    look_ahead(a, t, row, key, &ahead);
    for (int col = 0; col < o->head_dim; col += CPU_MAX_DEPTH) {
        int cols = MIN(o->head_dim - col, CPU_MAX_DEPTH), depth = cpu_depth(a->operand, cols);
        for (int r = 0; r < rows; r++)
            k->convert(t->x.type, cpu_at(t->x, row + r, col).data, a->operand, strip + r * CPU_STRIP_BYTES,
                       cols);
        for (int r = rows; col == 0 && r < k->tile_rows; r++)
            memset(strip + r * CPU_STRIP_BYTES, 0, 4 * (size_t)MAX(depth, seen_depth));
        k->multiply(&(cpu_multiply){.operand = a->operand,
                                    .strip = strip,
                                    .panels = key_panels(a, t, col),
                                    .rows = rows,
                                    .cols = seen,
                                    .depth = depth,
                                    .panel_depth = depth,
                                    .sums = scores,
                                    .sums_stride = SCORES_STRIDE,
                                    .accumulate = col > 0,
                                    .ahead = &ahead});
    }

    const float scale = o->score_scale * 1.44269504f; /* log2(e) */
    for (int r = 0; r < rows; r++) {
        int visible = o->causal ? (int)MIN(MAX(row + r + 1 - key, 0), seen) : seen;
        if (key == 0)
            states[r] = (cpu_softmax){-FLT_MAX, 0};
        float factor = k->softmax(&states[r], scores + r * SCORES_STRIDE, visible, seen, scale, a->operand,
                                  strip + r * CPU_STRIP_BYTES);
        if (key > 0 && factor != 1)
            scale_row(a, cpu_at(sums, r, 0), factor, cpu_at(sums, r, 0));
    }
    k->multiply(&(cpu_multiply){.operand = a->operand,
                                .strip = strip,
                                .panels = t->scratch + a->values_at,
                                .rows = rows,
                                .cols = o->head_dim,
                                .depth = seen_depth,
                                .panel_depth = cpu_depth(a->operand, count),
                                .sums = (float *)sums.data,
                                .sums_stride = a->sums_stride,
                                .accumulate = key > 0});

    for (int r = 0; r < rows && key + seen == end_key; r++)
        scale_row(a, cpu_at(sums, r, 0), 1 / states[r].total, cpu_at(t->out, row + r, 0));
}

static void run_block(void *context, int64_t index, int thread)
{
    const attention *a = context;
    const op *o = a->op;
    int64_t head = index / a->row_blocks % a->heads, batch = index / a->row_blocks / a->heads;
    int64_t col = head * o->head_dim, key_col = head / a->heads_per_key * o->head_dim;
    task t = {.x = cpu_at(cpu_view_of(&o->x), batch * a->queries, col),
              .out = cpu_at(cpu_view_of(&o->out), batch * a->queries, col),
              .keys = cpu_at(cpu_view_of(&o->keys), batch * a->keys, key_col),
              .values = cpu_at(cpu_view_of(&o->values), batch * a->keys, key_col),
              .scratch = cpu_address(&o->scratch) + thread * a->thread_bytes};
    t.first_row = (a->row_blocks - 1 - index % a->row_blocks) * a->block_rows; /* causal: the longest first */
    t.end_row = MIN(t.first_row + a->block_rows, a->queries);
    t.end_key = o->causal ? MIN(t.end_row, a->keys) : a->keys;
    t.sums = (cpu_view){t.scratch + a->sums_at, a->sums_stride * 4, DT_F32};
    t.states = (cpu_softmax *)(t.scratch + a->states_at);

    for (int64_t key = 0; key < t.end_key; key += a->stretch) {
        int count = (int)MIN(a->stretch, t.end_key - key);
        for (int first = 0; first < o->head_dim; first += CPU_MAX_DEPTH)
            a->kernels->pack_rows(cpu_at(t.keys, key, first), count, MIN(o->head_dim - first, CPU_MAX_DEPTH),
                                  a->operand, key_panels(a, &t, first), t.scratch + a->spare_at);
        a->kernels->pack_columns(cpu_at(t.values, key, 0), o->head_dim, count, a->operand,
                                 t.scratch + a->values_at);
        for (int64_t row = t.first_row; row < t.end_row; row += a->kernels->tile_rows)
            attend(a, &t, row, key, count);
    }
}

static int64_t scratch_bytes(const cpu_machine *m, const op *o)
{
    return plan(m, o).thread_bytes * pool_threads(m->pool);
}

static void run(const cpu_machine *m, const op *o)
{
    attention a = plan(m, o);
    pool_run(m->pool, a.row_blocks * a.heads * o->batches, run_block, &a);
}

const cpu_method cpu_attention = {scratch_bytes, run};
