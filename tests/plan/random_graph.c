#define _POSIX_C_SOURCE 200809L
#include "plan/random_graph.h"

#include "graph/builder.h"
#include "support/random.h"
#include "support/unit.h"
#include "weights/reader.h"

#include <math.h>
#include <unistd.h>

enum { TENSOR_VALUES = 1 << 16, MAX_ROWS = 400, MAX_COLS = 96, MAX_VALUES = 256 };

static const dtype stored_types[] = {DT_F32, DT_BF16, DT_F16, DT_Q8_0, DT_Q4_0, DT_Q5_1};

/* One long tensor of each type. A weight is any run of rows from one of them. */
typedef struct bank {
    mem_heap heap;
    ckpt_file file;
    ckpt_tensor tensors[COUNT(stored_types)];
} bank;

int random_weights_open(void **state)
{
    static bank b;
    static float values[TENSOR_VALUES];
    static uint8_t stored[COUNT(stored_types) * sizeof values];
    char path[] = "/tmp/gesso-weights-XXXXXX";
    uint64_t random = 1;
    for (size_t i = 0; i < COUNT(stored_types); i++) {
        for (size_t j = 0; j < TENSOR_VALUES; j++)
            values[j] = random_value(&random) / 4;
        dt_encode(stored_types[i], values, stored + i * sizeof values, TENSOR_VALUES);
    }
    int descriptor = mkstemp(path);
    bool made = descriptor >= 0 && close(descriptor) == 0 &&
                file_replace(path, stored, sizeof stored, NULL) == GESSO_OK &&
                file_open(&b.heap, path, &b.file.reader, NULL) == GESSO_OK;
    unlink(path);
    if (!made || !(b.file.data = file_map(b.file.reader)))
        return -1;
    b.file.bytes = sizeof stored;
    for (size_t i = 0; i < COUNT(stored_types); i++)
        b.tensors[i] = (ckpt_tensor){.type = stored_types[i],
                                     .count = TENSOR_VALUES,
                                     .bytes = dt_bytes(stored_types[i], TENSOR_VALUES),
                                     .mapped = b.file.data + i * sizeof values,
                                     .file = &b.file,
                                     .offset_bytes = (int64_t)(i * sizeof values)};
    *state = &b;
    return 0;
}

int random_weights_close(void **state)
{
    file_close(((bank *)*state)->file.reader);
    return 0;
}

typedef struct maker {
    g_scope s;
    const bank *bank;
    uint64_t random;
    g_value values[MAX_VALUES]; /* whole buffers whose every element has been written */
    int count;
    graph_op o;                /* the one being made */
    bool used[MAX_VALUES * 4]; /* for each buffer: whether that op has it as an operand */
} maker;

static int64_t between(maker *m, int64_t low, int64_t high)
{
    return random_between(&m->random, low, high);
}

static bool chance(maker *m, int one_in)
{
    return random_chance(&m->random, one_in);
}

static int64_t divisor(maker *m, int64_t n, int64_t most)
{
    int64_t d = between(m, 1, MIN(n, most));
    while (n % d != 0)
        d--;
    return d;
}

static void give(maker *m, op_tensor *operand, g_value v)
{
    *operand = (op_tensor){NULL, dt_bytes(v.type, v.first), v.rows, v.cols, v.stride, v.type};
    m->o.buffers[operand - m->o.op.operands] = v.buffer;
    m->used[v.buffer] = true;
}

static g_value keep(maker *m, g_value v)
{
    return m->values[m->count++] = v;
}

static g_value table(maker *m, int64_t rows, int64_t cols)
{
    float *values, cycle[61];
    g_value v = g_table(m->s, rows, cols, &values);
    for (size_t i = 0; i < COUNT(cycle); i++)
        cycle[i] = random_value(&m->random);
    for (int64_t at = 0; at < rows * cols; at += COUNT(cycle))
        memcpy(values + at, cycle, (size_t)MIN((int64_t)COUNT(cycle), rows * cols - at) * sizeof *values);
    return keep(m, v);
}

static g_value window(maker *m, g_value v, int64_t rows, int64_t cols)
{
    v = g_rows(m->s, v, between(m, 0, v.rows - rows), rows);
    return g_cols(m->s, v, between(m, 0, v.cols - cols), cols);
}

static bool is_writable(const maker *m, g_value v)
{
    return m->s.g->buffers[v.buffer].role != ROLE_TABLE;
}

/* A view of this shape in a buffer that the op does not use yet; absent if there is none. */
static g_value find(maker *m, int64_t rows, int64_t cols, dtype type, bool writable)
{
    for (int64_t i = between(m, m->count / 2, m->count); i-- > 0;) {
        g_value v = m->values[i];
        if (!m->used[v.buffer] && v.rows >= rows && v.cols >= cols && (type == DT_OTHER || type == v.type) &&
            (!writable || is_writable(m, v)))
            return window(m, v, rows, cols);
    }
    return (g_value){0};
}

static g_value converted(maker *m, g_value v, dtype type)
{
    return type == DT_OTHER || v.type == type ? v : keep(m, g_map(m->s, v));
}

/* DT_OTHER stands for any type. */
static g_value operand(maker *m, int64_t rows, int64_t cols, dtype type)
{
    g_value v = find(m, rows, cols, type, false);
    return v.rows > 0 ? v : converted(m, table(m, rows, cols), type);
}

/* A recent value, perhaps sliced, perhaps with longer or shorter rows. */
static g_value recent(maker *m, dtype type)
{
    g_value v = m->values[m->count - between(m, 1, MIN(m->count, 3))];
    if (chance(m, 4))
        v = window(m, v, between(m, CEIL_DIV(v.rows, 2), v.rows), v.cols);
    int64_t cols = chance(m, 2) ? divisor(m, v.cols, MAX_COLS) : divisor(m, v.rows * v.cols, MAX_COLS);
    if (chance(m, 5) && v.rows * v.cols / cols <= 2 * MAX_ROWS)
        v = g_reshape(m->s, v, cols);
    if (chance(m, 4))
        v = window(m, v, v.rows, between(m, CEIL_DIV(v.cols, 2), v.cols));
    return converted(m, v, type);
}

static g_value weight(maker *m, int64_t rows, int64_t cols, dtype type, bool is_vector)
{
    const ckpt_tensor *t = &m->bank->tensors[between(m, 0, cols % 32 ? 2 : COUNT(stored_types) - 1)];
    graph_weight w = {t, between(m, 0, 3), rows, cols, FORM_VALUES, type, .is_vector = is_vector};
    if (type == DT_OTHER) {
        bool retypes = dt_block_bytes(t->type) == 2 && g_compute(m->s) != DT_F32 && chance(m, 2);
        w.form = FORM_STORED;
        w.type = retypes ? g_compute(m->s) : t->type;
    }
    return g_weight(m->s, w);
}

static void maybe_vector(maker *m, op_tensor *slot, int64_t cols)
{
    if (chance(m, 2))
        give(m, slot, chance(m, 2) ? weight(m, 1, cols, DT_F32, true) : operand(m, 1, cols, DT_F32));
}

/* Goes after all other operands, as it may be none of their buffers. */
static g_value place_result(maker *m, int64_t rows, int64_t cols, dtype type)
{
    g_value out = chance(m, 4) ? find(m, rows, cols, type, true) : (g_value){0};
    bool wide = g_compute(m->s) == DT_F32 || type == DT_F32 || (type == DT_OTHER && chance(m, 2));
    if (out.rows == 0 && wide && chance(m, 8))
        out = keep(m, g_output(m->s, "out", rows, cols));
    else if (out.rows == 0)
        out = keep(m, g_buffer(m->s, wide ? DT_F32 : g_compute(m->s), rows, cols));
    give(m, &m->o.op.out, out);
    return out;
}

static void place_with_epilogue(maker *m, int64_t rows, int64_t cols)
{
    op *o = &m->o.op;
    o->act = (op_act)between(m, ACT_NONE, ACT_GELU_TANH);
    maybe_vector(m, &o->bias, cols);
    maybe_vector(m, &o->gate, chance(m, 3) ? 1 : cols);
    g_value last = {0};
    if (chance(m, 4))
        give(m, &o->times, last = operand(m, rows, cols, DT_OTHER));
    if (chance(m, 2))
        give(m, &o->residual, last = operand(m, rows, cols, DT_OTHER));
    if (last.rows > 0 && is_writable(m, last) && chance(m, 2))
        give(m, &o->out, last);
    else
        place_result(m, rows, cols, DT_OTHER);
}

static void place_like(maker *m, g_value x)
{
    if (is_writable(m, x) && chance(m, 2))
        give(m, &m->o.op.out, x);
    else
        place_result(m, x.rows, x.cols, DT_OTHER);
}

static void make_linear(maker *m, g_value x)
{
    op *o = &m->o.op;
    int64_t cols = chance(m, 2) ? 32 * between(m, 1, 2) : between(m, 1, MAX_COLS);
    cols = x.cols <= 8 && x.rows <= 64 && chance(m, 2) ? 300 : cols; /* wide enough to be cut by columns */
    give(m, &o->weight, weight(m, cols, x.cols, DT_OTHER, false));
    if (chance(m, 4)) {
        give(m, &o->weight_scale, weight(m, 1, cols, DT_F32, true));
    } else if (g_compute(m->s) != DT_F32 && chance(m, 4)) {
        give(m, &o->low, operand(m, x.rows, 8, g_compute(m->s)));
        give(m, &o->up, weight(m, cols, 8, g_compute(m->s), true));
    }
    place_with_epilogue(m, x.rows, cols);
}

static void make_conv(maker *m, g_value x)
{
    op_conv *c = &m->o.op.conv;
    *c = (op_conv){.width = (int)between(m, 1, MIN(x.rows, 12)), .stride = chance(m, 3) ? 2 : 1};
    c->height = (int)x.rows / c->width;
    c->upsample = x.rows <= MAX_ROWS / 2 && chance(m, 2);
    c->pad_top = c->height < 3 || chance(m, 2);
    c->pad_bottom = c->height < 3 || chance(m, 2);
    c->pad_left = c->width < 3 || chance(m, 2);
    c->pad_right = c->width < 3 || chance(m, 2);
    x = window(m, x, c->height * c->width, MIN(x.cols, 16));
    give(m, &m->o.op.x, x);
    int64_t cols = between(m, 1, 24);
    give(m, &m->o.op.weight, weight(m, cols, 9 * x.cols, x.type, false));
    place_with_epilogue(m, op_conv_height(c) * op_conv_width(c), cols);
}

/* Gives the op the whole heads of x, and returns them. */
static g_value take_heads(maker *m, g_value x)
{
    int width = m->o.op.head_dim = x.cols >= 32 && chance(m, 2) ? 16 : 8;
    x = x.cols < width ? operand(m, x.rows, width, g_compute(m->s))
                       : window(m, x, x.rows, MIN(x.cols, 64) / width * width);
    give(m, &m->o.op.x, x);
    return x;
}

static void make_attention(maker *m, g_value x)
{
    op *o = &m->o.op;
    x = take_heads(m, x);
    o->batches = chance(m, 2) ? 1 : (int)divisor(m, x.rows, 16);
    o->causal = chance(m, 3);
    o->score_scale = 0.2F;
    int64_t heads = x.cols / o->head_dim, cols = divisor(m, heads, heads) * o->head_dim;
    int64_t rows = o->batches * between(m, 1, MIN(x.rows / o->batches, 96));
    give(m, &o->keys, operand(m, rows, cols, x.type));
    give(m, &o->values, operand(m, rows, cols, x.type));
    place_result(m, x.rows, x.cols, x.type);
}

static void make_norm(maker *m, g_value x)
{
    op *o = &m->o.op;
    o->centred = chance(m, 2);
    maybe_vector(m, &o->weight, x.cols);
    maybe_vector(m, &o->scale, x.cols);
    maybe_vector(m, &o->shift, x.cols);
    place_like(m, x);
}

static void make_rope(maker *m, g_value x)
{
    op *o = &m->o.op;
    x = take_heads(m, x);
    o->halves = chance(m, 2);
    maybe_vector(m, &o->weight, o->head_dim);
    if (!chance(m, 4))
        give(m, &o->angles, operand(m, x.rows, o->head_dim, DT_F32));
    place_like(m, x);
}

static void make_group_norm(maker *m, g_value x)
{
    op *o = &m->o.op;
    o->groups = (int)divisor(m, x.cols, x.cols);
    g_value stats = g_buffer(m->s, DT_F32, o->groups, 2);
    give(m, &o->out, stats);
    o->kind = OP_GROUP_STATS;
    graph_add_op(m->s.g, &m->o);
    o->kind = OP_GROUP_APPLY;
    give(m, &o->stats, stats);
    give(m, &o->weight, weight(m, 1, x.cols, DT_F32, true));
    give(m, &o->bias, weight(m, 1, x.cols, DT_F32, true));
    place_like(m, x);
}

/* Sometimes from one half of a buffer's columns into the other, as a dense block's layers do. */
static void make_map(maker *m, g_value x)
{
    if (x.cols % 2 != 0 || !is_writable(m, x) || chance(m, 2)) {
        place_with_epilogue(m, x.rows, x.cols);
        return;
    }
    m->o.op.act = ACT_SIGMOID;
    give(m, &m->o.op.x, g_piece(m->s, x, 0, 2));
    give(m, &m->o.op.out, g_piece(m->s, x, 1, 2));
}

static void add_op(maker *m)
{
    static const struct {
        op_kind kind;
        void (*make)(maker *m, g_value x);
    } kinds[] = {{OP_LINEAR, make_linear},          {OP_CONV, make_conv}, {OP_ATTENTION, make_attention},
                 {OP_LINEAR, make_linear},          {OP_NORM, make_norm}, {OP_ROPE, make_rope},
                 {OP_GROUP_APPLY, make_group_norm}, {OP_MAP, make_map}};
    int64_t choice = between(m, 0, COUNT(kinds) - 1);
    op_kind kind = kinds[choice].kind;
    g_value x = recent(m, kind <= OP_ATTENTION ? g_compute(m->s) : DT_OTHER);
    memset(m->used, 0, sizeof m->used);
    m->o = (graph_op){.op = {.kind = kind, .eps = 0.1F}}; /* so large that no norm magnifies rounding */
    give(m, &m->o.op.x, x);
    kinds[choice].make(m, x);
    graph_add_op(m->s.g, &m->o);
}

graph random_graph(const void *weights, mem_heap *heap, uint64_t seed, dtype compute)
{
    graph g = {.heap = heap, .options.compute = compute};
    maker m = {.s.g = &g, .bank = weights, .random = seed};
    int64_t rows = between(&m, 64, MAX_ROWS);
    table(&m, rows, between(&m, 8, 64));
    for (int64_t left = between(&m, 2, 10); left > 0; left--)
        add_op(&m);
    for (int i = 0, count = m.count; i < count; i++)
        if (i == count - 1 || (is_writable(&m, m.values[i]) && chance(&m, 2)))
            g_map(m.s, m.values[i], .into = g_output(m.s, "out", m.values[i].rows, m.values[i].cols));
    assert_int_equal(g.error.status, GESSO_OK);
    return g;
}
