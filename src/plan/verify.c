/* Checks a finished plan. A failure here is a fault of the planner, caught before any memory is touched. */
#include "plan/passes.h"

#define REQUIRE(condition)                                                                          \
    do {                                                                                            \
        if (!(condition))                                                                           \
            return err_fail(err, GESSO_DEVICE_ERROR, "a fault in Gesso's memory plan: %s is false", \
                            #condition);                                                            \
    } while (0)

/* `in_use` has room for every span. Spans are listed in the order in which they start. */
static gesso_status check_spans(const plan_span *spans, size_t count, int64_t total_bytes,
                                int64_t block_bytes, plan_span *in_use, gesso_error *err)
{
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        const plan_span *s = &spans[i];
        REQUIRE(s->first <= s->last && (i == 0 || spans[i - 1].first <= s->first));
        REQUIRE(s->offset >= 0 && s->offset % PLAN_ALIGNMENT == 0 && s->offset + s->bytes <= total_bytes);
        REQUIRE(s->offset / block_bytes == (s->offset + s->bytes - 1) / block_bytes);
        for (size_t j = used; j-- > 0;) {
            const plan_span *other = &in_use[j];
            if (other->last < s->first)
                in_use[j] = in_use[--used];
            else
                REQUIRE(s->offset >= other->offset + other->bytes || other->offset >= s->offset + s->bytes);
        }
        in_use[used++] = *s;
    }
    return GESSO_OK;
}

static bool covers(const plan_span *spans, size_t count, int index, size_t step, int64_t bytes)
{
    return index >= 0 && (size_t)index < count && spans[index].first <= step && step <= spans[index].last &&
           bytes <= spans[index].bytes;
}

static gesso_status check_op(const plan *p, size_t step, int64_t block_bytes, gesso_error *err)
{
    size_t at = p->steps[step].op;
    const graph_op *o = &p->graph.ops[at];
    REQUIRE(!op_has(&o->op.scratch) ||
            covers(p->spans, p->span_count, p->steps[step].span, step, o->op.scratch.cols));
    for (int i = 0; i < OP_OPERANDS; i++) {
        const op_tensor *t = &o->op.operands[i];
        if (!op_has(t))
            continue;
        const graph_buffer *b = &p->graph.buffers[o->buffers[i]];
        int64_t end = t->offset_bytes + dt_bytes(t->type, (t->rows - 1) * t->stride + t->cols);
        REQUIRE(t->offset_bytes >= 0 && end <= b->bytes && b->bytes <= block_bytes);
        REQUIRE(b->role == ROLE_WEIGHT ||
                covers(p->spans, p->span_count, p->operand_spans[at][i], step, end));
    }
    return GESSO_OK;
}

/* What a span or a port holds: a buffer, after so many writes. Buffers count from 1, so that 0 is nothing. */
typedef struct contents {
    int buffer, writes;
} contents;

typedef struct ledger {
    contents *latest, *ports; /* for each buffer */
    contents *spans, *spill_spans;
} ledger;

static bool same(contents a, contents b)
{
    return a.buffer == b.buffer && a.writes == b.writes;
}

static gesso_status follow_op(const plan *p, size_t at, const ledger *l, gesso_error *err)
{
    const graph_op *o = &p->graph.ops[at];
    for (int i = OP_OPERANDS - 1; i >= 0; i--) {
        if (!plan_is_activation(&p->graph, o, i))
            continue;
        contents *held = &l->spans[p->operand_spans[at][i]], *latest = &l->latest[o->buffers[i]];
        bool is_result = &o->op.operands[i] == &o->op.out;
        REQUIRE(latest->buffer ? same(*held, *latest) : is_result && !held->buffer);
        if (is_result)
            *held = *latest = (contents){o->buffers[i] + 1, latest->writes + 1};
    }
    return GESSO_OK;
}

static gesso_status follow_copy(const plan *p, const plan_step *step, const ledger *l, gesso_error *err)
{
    REQUIRE(step->buffer >= 0 && (size_t)step->buffer < p->graph.buffer_count);
    const graph_buffer *b = &p->graph.buffers[step->buffer];
    REQUIRE(step->bytes == b->bytes);
    REQUIRE(step->spill_span >= 0 || (b->role >= ROLE_INPUT && step->port_offset == b->port_offset));
    contents *device = &l->spans[step->span];
    contents *host = step->spill_span >= 0 ? &l->spill_spans[step->spill_span] : &l->ports[step->buffer];
    REQUIRE(same(step->action == PLAN_LOAD ? *host : *device, l->latest[step->buffer]));
    *device = *host = l->latest[step->buffer];
    return GESSO_OK;
}

static gesso_status follow(const plan *p, const ledger *l, gesso_error *err)
{
    const graph *g = &p->graph;
    for (size_t i = 0; i < g->buffer_count; i++)
        if (g->buffers[i].role == ROLE_INPUT || g->buffers[i].role == ROLE_TABLE)
            l->latest[i] = l->ports[i] = (contents){(int)i + 1, 0};
    for (size_t i = 0; i < p->step_count; i++)
        TRY(p->steps[i].action == PLAN_RUN ? follow_op(p, p->steps[i].op, l, err)
                                           : follow_copy(p, &p->steps[i], l, err));
    for (size_t i = 0; i < g->buffer_count; i++)
        REQUIRE(g->buffers[i].role != ROLE_OUTPUT || same(l->ports[i], l->latest[i]));
    return GESSO_OK;
}

static gesso_status check_all(const plan *p, const plan_limits *limits, plan_span *in_use, gesso_error *err)
{
    REQUIRE(p->work_bytes <= limits->work_bytes && p->spill_bytes <= limits->spill_bytes);
    TRY(check_spans(p->spans, p->span_count, p->work_bytes, limits->block_bytes, in_use, err));
    TRY(check_spans(p->spill_spans, p->spill_span_count, p->spill_bytes, limits->block_bytes, in_use, err));
    size_t ops = 0;
    for (size_t i = 0; i < p->step_count; i++) {
        const plan_step *step = &p->steps[i];
        REQUIRE(step->op == ops);
        if (step->action == PLAN_RUN) {
            REQUIRE(ops++ < p->graph.op_count);
            TRY(check_op(p, i, limits->block_bytes, err));
            continue;
        }
        REQUIRE(covers(p->spans, p->span_count, step->span, i, step->bytes));
        REQUIRE(step->spill_span < 0
                    ? step->port_offset + step->bytes <= p->ports_bytes
                    : covers(p->spill_spans, p->spill_span_count, step->spill_span, i, step->bytes));
    }
    REQUIRE(ops == p->graph.op_count);
    return GESSO_OK;
}

gesso_status plan_verify(const plan *p, const plan_limits *limits, gesso_error *err)
{
    plan_span *in_use = mem_alloc(p->graph.heap, MAX(p->span_count, p->spill_span_count) + 1, sizeof *in_use);
    size_t buffers = p->graph.buffer_count;
    contents *all = mem_alloc(p->graph.heap, 2 * buffers + p->span_count + p->spill_span_count, sizeof *all);
    gesso_status status = in_use && all ? check_all(p, limits, in_use, err) : err_no_memory(err);
    if (status == GESSO_OK)
        status = follow(
            p, &(ledger){all, all + buffers, all + 2 * buffers, all + 2 * buffers + p->span_count}, err);
    mem_free(in_use);
    mem_free(all);
    return status;
}
