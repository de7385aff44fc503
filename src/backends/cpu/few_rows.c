/* OP_LINEAR with a few rows, where panels would cost more than they save. Each result is a dot product, and
 * the weights are read once, in the order in which they are stored. */
#include "backends/cpu/ops.h"

enum { TASK_COLS = 64, MOST_UNNARROWED_ROWS = 4 };

typedef struct few_rows {
    const op *op;
    const cpu_kernels *kernels;
    cpu_epilogue epilogue;
    dtype operand;
    int64_t value_bytes, row_bytes; /* of a row in the operand type, without and with its padding */
    int64_t x_bytes, weights_at, sums_at, thread_bytes;
} few_rows;

static few_rows plan(const cpu_machine *m, const op *o)
{
    few_rows p = {.op = o, .kernels = m->kernels, .operand = cpu_operand(m, o)};
    if (o->weight.type != DT_BF16 && o->x.rows <= MOST_UNNARROWED_ROWS)
        p.operand = DT_F32; /* rounding a weight to bf16 would take longer than using it */
    p.value_bytes = o->x.cols * cpu_value_bytes(p.operand);
    p.row_bytes = ROUND_UP(p.value_bytes, CPU_LINE_BYTES);
    cpu_place(&p.x_bytes, o->x.rows * p.row_bytes);
    p.weights_at = cpu_place(&p.thread_bytes, CPU_DOT_COLS * p.row_bytes);
    p.sums_at = cpu_place(&p.thread_bytes, o->x.rows * TASK_COLS * 4);
    return p;
}

/* Zeros if `from` is NULL. */
static void fill_row(const few_rows *p, dtype type, const char *from, char *to)
{
    if (from)
        p->kernels->convert(type, from, p->operand, to, p->op->x.cols);
    int64_t filled = from ? p->value_bytes : 0;
    memset(to + filled, 0, (size_t)(p->row_bytes - filled));
}

static void run_columns(void *context, int64_t index, int thread)
{
    const few_rows *p = context;
    const op *o = p->op;
    char *x = cpu_address(&o->scratch), *scratch = x + p->x_bytes + thread * p->thread_bytes;
    cpu_view sums = {scratch + p->sums_at, TASK_COLS * 4, DT_F32};
    cpu_block block = {0, index * TASK_COLS, o->x.rows, MIN(TASK_COLS, o->out.cols - index * TASK_COLS)};
    int64_t stored_bytes = dt_bytes(o->weight.type, o->weight.cols);
    bool in_place =
        (o->weight.type == p->operand || o->weight.type == DT_BF16) && p->value_bytes == p->row_bytes;

    for (int64_t col = 0; col < block.cols; col += CPU_DOT_COLS) {
        const char *stored = cpu_address(&o->weight) + (block.col + col) * stored_bytes;
        cpu_dots dots = {.operand = p->operand,
                         .weight_type = o->weight.type,
                         .x = x,
                         .weights = stored,
                         .row_bytes = p->row_bytes,
                         .rows = (int)block.rows,
                         .sums = (float *)sums.data + col,
                         .sums_stride = TASK_COLS,
                         .ahead = (uintptr_t)stored + (uintptr_t)(CPU_DOT_COLS * stored_bytes),
                         .ahead_bytes = CPU_DOT_COLS * stored_bytes};
        if (!in_place || col + CPU_DOT_COLS > block.cols) {
            dots.weight_type = p->operand;
            dots.weights = scratch + p->weights_at;
            for (int i = 0; i < CPU_DOT_COLS; i++)
                fill_row(p, o->weight.type, col + i < block.cols ? stored + i * stored_bytes : NULL,
                         scratch + p->weights_at + i * p->row_bytes);
        }
        p->kernels->dots(&dots);
    }
    p->kernels->finish(&p->epilogue, sums, block);
}

static int64_t scratch_bytes(const cpu_machine *m, const op *o)
{
    few_rows p = plan(m, o);
    return p.x_bytes + p.thread_bytes * pool_threads(m->pool);
}

static void run(const cpu_machine *m, const op *o)
{
    few_rows p = plan(m, o);
    p.epilogue = cpu_epilogue_of(o);
    for (int64_t r = 0; r < o->x.rows; r++)
        fill_row(&p, o->x.type, cpu_at(cpu_view_of(&o->x), r, 0).data,
                 cpu_address(&o->scratch) + r * p.row_bytes);
    pool_run(m->pool, CEIL_DIV(o->out.cols, TASK_COLS), run_columns, &p);
}

const cpu_method cpu_few_rows = {scratch_bytes, run};
