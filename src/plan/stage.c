/* Decides when each buffer is on the device. When room runs out, the one whose next use is furthest away goes
 * to the host (Belady, 1966). */
#include "plan/passes.h"

#include <limits.h>

enum { NEVER = INT_MAX };

typedef struct state {
    int next_use;   /* an op's index */
    int span;       /* counted from 1; 0 unless it is on the device */
    int spill_span; /* likewise; 0 until it has been spilled */
    size_t place;   /* in `present` */
    bool on_host;   /* the host has had its contents */
    bool changed;   /* since it was last there */
} state;

typedef struct stager {
    plan *p;
    graph *g;
    size_t op;
    state *buffers;
    int *present; /* the buffers on the device */
    size_t present_count;
    int64_t live_bytes, most_bytes;
    int64_t spilled_bytes, most_spilled_bytes;
    size_t step_capacity, span_capacity, spill_capacity;
} stager;

static int64_t padded(int64_t bytes)
{
    return ROUND_UP(bytes, PLAN_ALIGNMENT);
}

/* A span that starts with the next step. Returns its index plus 1. */
static int add_span(stager *s, plan_span **spans, size_t *count, size_t *capacity, int64_t bytes)
{
    plan_span *grown = graph_grow(s->g, *spans, capacity, *count, sizeof *grown);
    if (!grown)
        return 0;
    *spans = grown;
    grown[(*count)++] = (plan_span){s->p->step_count, s->p->step_count, padded(bytes), 0};
    return (int)*count;
}

static void add_step(stager *s, plan_step step)
{
    plan *p = s->p;
    plan_step *steps = graph_grow(s->g, p->steps, &s->step_capacity, p->step_count, sizeof *steps);
    if (!steps)
        return;
    p->steps = steps;
    if (step.span >= 0)
        p->spans[step.span].last = p->step_count;
    if (step.spill_span >= 0)
        p->spill_spans[step.spill_span].last = p->step_count;
    steps[p->step_count++] = step;
}

static void copy(stager *s, plan_action action, int buffer)
{
    plan *p = s->p;
    const graph_buffer *b = &s->g->buffers[buffer];
    state *at = &s->buffers[buffer];
    if (b->role == ROLE_WORK && !at->spill_span) {
        at->spill_span = add_span(s, &p->spill_spans, &p->spill_span_count, &s->spill_capacity, b->bytes);
        s->spilled_bytes += padded(b->bytes);
    }
    add_step(s,
             (plan_step){action, s->op, buffer, at->span - 1, at->spill_span - 1, b->port_offset, b->bytes});
    at->on_host = true;
    at->changed = false;
}

static void remove_present(stager *s, int buffer)
{
    state *at = &s->buffers[buffer];
    if (at->changed && (at->next_use != NEVER || s->g->buffers[buffer].role == ROLE_OUTPUT))
        copy(s, PLAN_STORE, buffer);
    at->span = 0;
    s->live_bytes -= padded(s->g->buffers[buffer].bytes);
    if (at->spill_span && at->next_use == NEVER)
        s->spilled_bytes -= padded(s->g->buffers[buffer].bytes);
    s->present[at->place] = s->present[--s->present_count];
    s->buffers[s->present[at->place]].place = at->place;
}

static bool make_room(stager *s, int64_t bytes)
{
    while (s->live_bytes + padded(bytes) > s->most_bytes) {
        /* Moving small buffers gains nothing, so they go only when no large one can. */
        size_t victim = 0;
        int64_t best = 0;
        for (size_t i = 0; i < s->present_count; i++) {
            int64_t distance = s->buffers[s->present[i]].next_use - (int64_t)s->op;
            bool large = s->g->buffers[s->present[i]].bytes >= s->p->band_bytes / 64;
            int64_t worth = distance > 0 && large ? distance + NEVER : distance;
            if (worth > best)
                best = worth, victim = i;
        }
        if (best == 0)
            return false;
        remove_present(s, s->present[victim]);
    }
    return s->spilled_bytes <= s->most_spilled_bytes;
}

static bool bring(stager *s, int buffer)
{
    plan *p = s->p;
    const graph_buffer *b = &s->g->buffers[buffer];
    state *at = &s->buffers[buffer];
    if (at->span)
        return true;
    if (!make_room(s, b->bytes))
        return false;
    at->span = add_span(s, &p->spans, &p->span_count, &s->span_capacity, b->bytes);
    at->place = s->present_count++;
    s->present[at->place] = buffer;
    s->live_bytes += padded(b->bytes);
    if (at->on_host || b->role == ROLE_INPUT || b->role == ROLE_TABLE)
        copy(s, PLAN_LOAD, buffer);
    return true;
}

/* `later` holds, for each operand, the next op that uses its buffer. */
static bool stage_op(stager *s, const int later[OP_OPERANDS])
{
    plan *p = s->p;
    const graph_op *o = &s->g->ops[s->op];
    for (int i = 0; i < OP_OPERANDS; i++)
        if (plan_is_activation(s->g, o, i) && !bring(s, o->buffers[i]))
            return false;
    int64_t scratch_bytes = o->op.scratch.cols;
    if (!make_room(s, scratch_bytes))
        return false;
    int scratch =
        scratch_bytes ? add_span(s, &p->spans, &p->span_count, &s->span_capacity, scratch_bytes) : 0;
    if (plan_failed(s->g))
        return true;

    for (int i = 0; i < OP_OPERANDS; i++) {
        p->operand_spans[s->op][i] = -1;
        if (plan_is_activation(s->g, o, i)) {
            state *at = &s->buffers[o->buffers[i]];
            p->operand_spans[s->op][i] = at->span - 1;
            p->spans[at->span - 1].last = p->step_count;
            at->next_use = later[i];
        }
    }
    s->buffers[o->buffers[0]].changed = true;
    add_step(s, (plan_step){PLAN_RUN, s->op++, -1, scratch - 1, -1, 0, 0});
    for (int i = 0; i < OP_OPERANDS; i++)
        if (plan_is_activation(s->g, o, i) && later[i] == NEVER && s->buffers[o->buffers[i]].span)
            remove_present(s, o->buffers[i]);
    return true;
}

static void find_uses(stager *s, int (*later)[OP_OPERANDS])
{
    for (size_t i = 0; i < s->g->buffer_count; i++)
        s->buffers[i].next_use = NEVER;
    for (size_t at = s->g->op_count; at-- > 0;) {
        const graph_op *o = &s->g->ops[at];
        for (int i = 0; i < OP_OPERANDS; i++)
            later[at][i] = plan_is_activation(s->g, o, i) ? s->buffers[o->buffers[i]].next_use : NEVER;
        for (int i = 0; i < OP_OPERANDS; i++)
            if (plan_is_activation(s->g, o, i))
                s->buffers[o->buffers[i]].next_use = (int)at;
    }
}

bool plan_stage(plan *p, int64_t live_bytes, int64_t spill_bytes)
{
    graph *g = &p->graph;
    stager s = {.p = p, .g = g, .most_bytes = live_bytes, .most_spilled_bytes = spill_bytes};
    s.buffers = plan_alloc(g, g->buffer_count, sizeof *s.buffers);
    s.present = plan_alloc(g, g->buffer_count, sizeof *s.present);
    int(*later)[OP_OPERANDS] = plan_alloc(g, g->op_count, sizeof *later);
    p->operand_spans = plan_alloc(g, g->op_count, sizeof *p->operand_spans);
    bool fits = true;
    if (!plan_failed(g))
        find_uses(&s, later);
    while (fits && !plan_failed(g) && s.op < g->op_count)
        fits = stage_op(&s, later[s.op]);
    mem_free(s.buffers);
    mem_free(s.present);
    mem_free(later);
    return fits;
}
