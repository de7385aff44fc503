/* The graph that a benchmark times as a stage's limit. */
#include "graph/builder.h"
#include "plan/plan.h"

enum { SEED_ROWS = 1024, SEED_COLS = 1024 };

static bool is_product(const op *o)
{
    return o->kind == OP_LINEAR || o->kind == OP_CONV || o->kind == OP_ATTENTION;
}

static int64_t padded_count(const op_tensor *t)
{
    return ROUND_UP(t->rows * t->cols, PLAN_ALIGNMENT);
}

/* Real values matter: a GPU draws less power on zeros, and so runs faster. */
static g_value random_values(g_scope s, int64_t count)
{
    float *values;
    g_value seed = g_table(s, SEED_ROWS, SEED_COLS, &values);
    uint32_t state = 1;
    for (int i = 0; values && i < SEED_ROWS * SEED_COLS; i++) {
        state = state * 1664525U + 1013904223U;
        values[i] = (float)(state >> 8) * 0x1p-22F - 2;
    }
    g_value all = g_buffer(s, g_compute(s), ROUND_UP(CEIL_DIV(count, SEED_COLS), SEED_ROWS), SEED_COLS);
    for (int64_t row = 0; row < all.rows; row += SEED_ROWS)
        g_map(s, seed, .into = g_rows(s, all, row, SEED_ROWS));
    return all;
}

/* Makes an operand a matrix without gaps at `*first` in `memory`, and moves past it. */
static void move(graph_op *o, op_tensor *operand, g_value memory, int64_t *first)
{
    o->buffers[operand - o->op.operands] = memory.buffer;
    *operand = (op_tensor){
        NULL, dt_bytes(memory.type, *first), operand->rows, operand->cols, operand->cols, memory.type};
    *first += padded_count(operand);
}

gesso_status plan_limit(const graph *g, graph *limit, size_t *setup_ops, gesso_error *err)
{
    int64_t read = 1, written = 1;
    for (size_t i = 0; i < g->op_count; i++) {
        const op *o = &g->ops[i].op;
        if (is_product(o)) {
            read = MAX(read, padded_count(&o->x) + padded_count(&o->keys) + padded_count(&o->values));
            written = MAX(written, padded_count(&o->out));
        }
    }
    g_scope s = {.g = limit};
    g_value inputs = random_values(s, read), outputs = g_buffer(s, g_compute(s), 1, written);
    *setup_ops = limit->op_count;

    for (size_t i = 0; i < g->op_count; i++) {
        graph_op o = g->ops[i];
        if (!is_product(&o.op))
            continue;
        o.op.act = ACT_NONE;
        o.op.weight_scale = o.op.bias = o.op.times = o.op.gate = o.op.residual = (op_tensor){0};
        int64_t first_out = 0, first_in = 0;
        move(&o, &o.op.out, outputs, &first_out);
        move(&o, &o.op.x, inputs, &first_in);
        move(&o, &o.op.keys, inputs, &first_in);
        move(&o, &o.op.values, inputs, &first_in);
        int *weight = &o.buffers[&o.op.weight - o.op.operands];
        if (op_has(&o.op.weight))
            *weight = graph_add_buffer(limit, g->buffers[*weight]);
        graph_add_op(limit, &o);
    }
    return graph_finish(limit, err);
}
