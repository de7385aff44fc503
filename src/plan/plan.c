#include "plan/plan.h"

#include <stdlib.h>

/* A work buffer or a scratch, needed from op `first` to op `last`. */
typedef struct span {
    size_t index, first, last;
    int64_t bytes, offset;
} span;

static int larger_first(const void *left, const void *right)
{
    const span *a = left, *b = right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

/* Greedy by size (Pisarchyk and Lee, 2020): each span takes the lowest gap among those alive with it.
 * The spans placed so far are kept in order of offset. */
static int64_t place(span *spans, size_t count, int64_t *offsets)
{
    qsort(spans, count, sizeof *spans, larger_first);
    int64_t end = 0;
    for (size_t i = 0; i < count && spans[i].bytes > 0; i++) {
        span next = spans[i];
        for (size_t j = 0; j < i && spans[j].offset < next.offset + next.bytes; j++)
            if (spans[j].first <= next.last && next.first <= spans[j].last)
                next.offset = MAX(next.offset, spans[j].offset + spans[j].bytes);
        size_t at = i;
        for (; at > 0 && spans[at - 1].offset > next.offset; at--)
            spans[at] = spans[at - 1];
        spans[at] = next;
        offsets[next.index] = next.offset;
        end = MAX(end, next.offset + next.bytes);
    }
    return end;
}

gesso_status plan_create(const graph *g, plan *result, gesso_error *err)
{
    size_t count = g->buffer_count + g->op_count;
    *result = (plan){.offsets = mem_alloc(g->heap, count, sizeof *result->offsets)};
    span *spans = mem_alloc(g->heap, count, sizeof *spans);
    if (!result->offsets || !spans) {
        mem_free(spans);
        plan_clear(result);
        return err_no_memory(err);
    }
    for (size_t i = 0; i < g->buffer_count; i++) {
        if (g->buffers[i].role >= ROLE_INPUT) {
            result->offsets[i] = result->ports_bytes;
            result->ports_bytes += ROUND_UP(g->buffers[i].bytes, PLAN_ALIGNMENT);
        }
    }
    for (size_t at = 0; at < g->op_count; at++) {
        const graph_op *o = &g->ops[at];
        int64_t weight_bytes = 0;
        for (int i = 0; i < OP_OPERANDS; i++) {
            if (!op_has(&o->op.operands[i]))
                continue;
            size_t index = (size_t)o->buffers[i];
            int64_t bytes = ROUND_UP(g->buffers[index].bytes, PLAN_ALIGNMENT);
            if (g->buffers[index].role == ROLE_WEIGHT)
                weight_bytes += bytes;
            else if (g->buffers[index].role == ROLE_WORK)
                spans[index] = (span){index, spans[index].bytes ? spans[index].first : at, at, bytes, 0};
        }
        size_t index = g->buffer_count + at;
        spans[index] = (span){index, at, at, ROUND_UP(o->op.scratch.cols, PLAN_ALIGNMENT), 0};
        result->window_bytes = MAX(result->window_bytes, weight_bytes);
    }
    result->work_bytes = place(spans, count, result->offsets);
    mem_free(spans);
    return GESSO_OK;
}

void plan_clear(plan *p)
{
    mem_free(p->offsets);
    *p = (plan){0};
}
