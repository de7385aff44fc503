/* Tries ever finer plans, and keeps the cheapest that fits. */
#include "plan/passes.h"

/* An op costs about as much to prepare, launch and wind down as this does to cross the bus. */
#define OP_COST_BYTES (2 * MIB)

/* The first bands are an eighth of work, and each further try's are a quarter of the last's. */
enum { FIRST_PARTS = 8, FINER = 4, TRIES = 3 };

static void clear_steps(plan *p)
{
    mem_free(p->operand_spans);
    mem_free(p->steps);
    mem_free(p->spans);
    mem_free(p->spill_spans);
    *p = (plan){.graph = p->graph,
                .port_offsets = p->port_offsets,
                .ports_bytes = p->ports_bytes,
                .band_bytes = p->band_bytes};
}

void plan_clear(plan *p)
{
    clear_steps(p);
    graph_clear(&p->graph);
    mem_free(p->port_offsets);
    *p = (plan){0};
}

static int64_t port_bytes(const graph_buffer *b)
{
    return b->role >= ROLE_INPUT ? ROUND_UP(b->bytes, PLAN_ALIGNMENT) : 0;
}

int64_t plan_ports_bytes(const graph *g)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < g->buffer_count; i++)
        bytes += port_bytes(&g->buffers[i]);
    return bytes;
}

/* A quick guess, on the low side, which spares the work of a split that cannot be used. */
static bool is_too_fine(const graph *g, int64_t band_bytes)
{
    int64_t pieces = 0;
    for (size_t at = 0; at < g->op_count; at++) {
        const op *o = &g->ops[at].op;
        int64_t bytes =
            MAX(dt_bytes(o->x.type, o->x.rows * o->x.cols), dt_bytes(o->out.type, o->out.rows * o->out.cols));
        pieces += (o->kind == OP_CONV || o->kind == OP_GROUP_STATS ? 5 : 1) * (bytes / band_bytes);
    }
    return pieces > PLAN_MAX_OPS;
}

static bool split(const graph *g, const plan_limits *limits, int64_t band_bytes, plan *p)
{
    plan_clear(p);
    *p = (plan){.graph = {.heap = g->heap, .options = g->options}, .band_bytes = band_bytes};
    p->port_offsets = plan_alloc(&p->graph, g->buffer_count, sizeof *p->port_offsets);
    for (size_t i = 0; p->port_offsets && i < g->buffer_count; i++) {
        p->port_offsets[i] = p->ports_bytes;
        p->ports_bytes += port_bytes(&g->buffers[i]);
    }
    bool done = p->port_offsets && !is_too_fine(g, band_bytes) && plan_split(g, limits, p);
    if (limits->effort)
        *limits->effort += (int64_t)p->graph.op_count;
    return done && !plan_failed(&p->graph);
}

static bool place(plan *p, plan_span *spans, size_t count, const plan_limits *limits, int64_t most_bytes,
                  int64_t *bytes)
{
    for (size_t i = 0; i < count; i++)
        if (spans[i].bytes > limits->block_bytes)
            return false;
    *bytes = plan_place(p->graph.heap, spans, count, limits->block_bytes);
    if (*bytes < 0)
        (void)err_no_memory(&p->graph.error);
    return *bytes >= 0 && *bytes <= most_bytes;
}

static bool stage(plan *p, const plan_limits *limits, int64_t live_bytes, int64_t spill_bytes)
{
    clear_steps(p);
    return plan_stage(p, live_bytes, spill_bytes) && !plan_failed(&p->graph) &&
           place(p, p->spans, p->span_count, limits, limits->work_bytes, &p->work_bytes) &&
           place(p, p->spill_spans, p->spill_span_count, limits, spill_bytes, &p->spill_bytes);
}

/* What no cut can shrink: a weight, one head's keys and values, and all that GroupNorm must see before it
 * gives its first row. */
static bool is_hopeless(const graph *g, const plan_limits *limits)
{
    for (size_t i = 0; i < g->buffer_count; i++)
        if (g->buffers[i].role == ROLE_WEIGHT && g->buffers[i].bytes > limits->block_bytes)
            return true;
    for (size_t i = 0; i < g->op_count; i++) {
        const op *o = &g->ops[i].op;
        int64_t head_bytes =
            o->kind == OP_ATTENTION ? dt_bytes(o->keys.type, o->keys.rows / o->batches * o->head_dim) : 0;
        bool waits = o->kind == OP_GROUP_STATS && g->buffers[g->ops[i].buffers[1]].role == ROLE_WORK;
        if (head_bytes > MIN(limits->block_bytes, limits->work_bytes / 2) ||
            (waits && dt_bytes(o->x.type, o->x.rows * o->x.cols) - limits->work_bytes > limits->spill_bytes))
            return true;
    }
    return false;
}

/* Placing leaves gaps, which is why less than all of work may be in use at a time. */
static bool order_and_stage(plan *p, const plan_limits *limits)
{
    plan_order(&p->graph);
    for (int64_t eighths = 7; eighths >= 4 && !plan_failed(&p->graph); eighths--) {
        if (stage(p, limits, limits->work_bytes / 8 * eighths, limits->spill_bytes))
            return true;
        if (p->work_bytes <= limits->work_bytes) /* it was not the gaps */
            break;
    }
    return false;
}

/* Large bands need more spill. Small ones need more ops, and stream each weight more often. */
static int64_t cost_bytes(const plan *p)
{
    int64_t bytes = 0;
    int last_matrix = -1;
    for (size_t i = 0; i < p->step_count; i++)
        bytes += p->steps[i].bytes;
    for (size_t i = 0; i < p->graph.op_count; i++) {
        const graph_op *o = &p->graph.ops[i];
        bool has_matrix = o->op.kind == OP_LINEAR || o->op.kind == OP_CONV;
        int matrix = has_matrix ? o->buffers[&o->op.weight - o->op.operands] : last_matrix;
        bytes += OP_COST_BYTES + (matrix != last_matrix ? p->graph.buffers[matrix].bytes : 0);
        last_matrix = matrix;
    }
    return bytes;
}

static bool search(const graph *g, const plan_limits *limits, plan *best)
{
    if (is_hopeless(g, limits))
        return false;
    if (split(g, limits, limits->as_written ? INT64_MAX / 8 : limits->block_bytes, best) &&
        stage(best, limits, limits->work_bytes, 0))
        return true;
    if (limits->as_written || plan_failed(&best->graph))
        return false;
    plan_clear(best);

    plan p = {0};
    int64_t band_bytes = MIN(limits->work_bytes / FIRST_PARTS, limits->block_bytes), least = INT64_MAX;
    for (int turn = 0; turn < TRIES && band_bytes > 0 && split(g, limits, band_bytes, &p); turn++) {
        band_bytes /= FINER;
        if (!order_and_stage(&p, limits) && !plan_failed(&p.graph))
            continue;
        if (plan_failed(&p.graph) || cost_bytes(&p) >= least)
            break;
        least = cost_bytes(&p);
        plan_clear(best);
        *best = p;
        p = (plan){0};
        if (best->spill_bytes == 0 || least <= (int64_t)best->graph.op_count * FINER * OP_COST_BYTES)
            break;
    }
    best->graph.error = p.graph.error;
    plan_clear(&p);
    return least < INT64_MAX;
}

gesso_status plan_create(const graph *g, const plan_limits *limits, plan *result, bool *too_small,
                         gesso_error *err)
{
    *result = (plan){0};
    bool fits = search(g, limits, result);
    gesso_status status = graph_finish(&result->graph, err);
    *too_small = status == GESSO_OK && !fits;
    if (*too_small)
        status =
            err_fail(err, GESSO_NO_MEMORY, "no plan fits in %lld MiB", (long long)(limits->work_bytes / MIB));
    else if (status == GESSO_OK)
        status = plan_verify(result, limits, err);
    if (status != GESSO_OK)
        plan_clear(result);
    return status;
}
