/* Ops that pass once over their rows, at the speed of memory. */
#include <math.h>

#include "backends/cpu/ops.h"

enum { TASK_VALUES = 1 << 15, MAX_STATS_TASKS = 128 };

typedef struct rowwise {
    const op *op;
    const cpu_kernels *kernels;
    cpu_epilogue epilogue;
    int64_t task_rows, tasks;
    int64_t padded_cols;
} rowwise;

/* The cut depends on the shape alone, since it sets the order in which statistics are summed. */
static rowwise plan(const cpu_machine *m, const op *o)
{
    rowwise p = {.op = o,
                 .kernels = m->kernels,
                 .task_rows = CEIL_DIV(TASK_VALUES, o->x.cols),
                 .padded_cols = ROUND_UP(o->x.cols, m->kernels->tile_cols)};
    if (o->kind == OP_GROUP_STATS)
        p.task_rows = ROUND_UP(MAX(p.task_rows, CEIL_DIV(o->x.rows, MAX_STATS_TASKS)), 16);
    p.tasks = CEIL_DIV(o->x.rows, p.task_rows);
    return p;
}

/* A task's sum for each column, then its sums of squares. */
static double *task_moments(const rowwise *p, int64_t index)
{
    return (double *)cpu_address(&p->op->scratch) + index * 2 * p->padded_cols;
}

static void run_rows(void *context, int64_t index, int thread)
{
    (void)thread;
    const rowwise *p = context;
    const op *o = p->op;
    int64_t row = index * p->task_rows, rows = MIN(p->task_rows, o->x.rows - row);
    cpu_view x = cpu_at(cpu_view_of(&o->x), row, 0);
    if (o->kind == OP_NORM) {
        p->kernels->norm(o, row, rows);
    } else if (o->kind == OP_ROPE) {
        p->kernels->rope(o, row, rows);
    } else if (o->kind == OP_GROUP_STATS) {
        double *sums = task_moments(p, index);
        memset(sums, 0, 2 * (size_t)p->padded_cols * sizeof *sums);
        p->kernels->moments(x, rows, o->x.cols, sums, sums + p->padded_cols);
    } else {
        p->kernels->finish(&p->epilogue, x, (cpu_block){row, 0, rows, o->x.cols});
    }
}

static char *f32_at(const op_tensor *t, int64_t row, int64_t col)
{
    return cpu_address(t) + 4 * (row * t->stride + col);
}

static void gather_stats(const rowwise *p)
{
    const op *o = p->op;
    int64_t width = o->x.cols / o->groups;
    for (int group = 0; group < o->groups; group++) {
        double sum = 0, squares = 0, count = (double)(o->x.rows * width);
        for (int64_t index = 0; index < p->tasks; index++) {
            const double *sums = task_moments(p, index) + group * width;
            for (int64_t col = 0; col < width; col++) {
                sum += sums[col];
                squares += sums[p->padded_cols + col];
            }
        }
        double mean = sum / count, variance = squares / count - mean * mean;
        float stats[2] = {(float)mean, variance < 0 ? 0 : (float)variance};
        memcpy(f32_at(&o->out, group, 0), stats, sizeof stats);
    }
}

/* Spreads the groups' statistics over the columns, which makes OP_GROUP_APPLY an epilogue. */
static void spread_stats(rowwise *p)
{
    const op *o = p->op;
    float *centre = (float *)cpu_address(&o->scratch), *factor = centre + p->padded_cols;
    int64_t width = o->x.cols / o->groups;
    for (int64_t col = 0; col < o->x.cols; col++) {
        float stats[2], weight = 1;
        memcpy(stats, f32_at(&o->stats, col / width, 0), sizeof stats);
        if (op_has(&o->weight))
            memcpy(&weight, f32_at(&o->weight, 0, col), sizeof weight);
        centre[col] = stats[0];
        factor[col] = weight / sqrtf(stats[1] + o->eps);
    }
    p->epilogue.centre = (cpu_vector){(const char *)centre, false};
    p->epilogue.factor = (cpu_vector){(const char *)factor, false};
}

static int64_t scratch_bytes(const cpu_machine *m, const op *o)
{
    rowwise p = plan(m, o);
    if (o->kind == OP_GROUP_STATS)
        return p.tasks * 2 * p.padded_cols * (int64_t)sizeof(double);
    return o->kind == OP_GROUP_APPLY ? 2 * p.padded_cols * (int64_t)sizeof(float) : 0;
}

static void run(const cpu_machine *m, const op *o)
{
    rowwise p = plan(m, o);
    p.epilogue = cpu_epilogue_of(o);
    if (o->kind == OP_GROUP_APPLY)
        spread_stats(&p);
    pool_run(m->pool, p.tasks, run_rows, &p);
    if (o->kind == OP_GROUP_STATS)
        gather_stats(&p);
}

const cpu_method cpu_rowwise = {scratch_bytes, run};
