/* The planner's passes, in the order in which they run. Each leaves a failure in the plan's graph. */
#ifndef GESSO_PLAN_PASSES_H
#define GESSO_PLAN_PASSES_H

#include "plan/plan.h"

/* Writes the plan's graph: `g` with buffers and scratch of at most p->band_bytes, wherever its ops allow.
 * False if that takes more than PLAN_MAX_OPS. */
bool plan_split(const graph *g, const plan_limits *limits, plan *p);

/* Reorders the ops so that each runs as late as it can, which keeps few bands in use at a time. */
void plan_order(graph *g);

/* Writes the steps and spans, so that at any step at most `live_bytes` are in use on the device and
 * `spill_bytes` on the host; or gives false. */
bool plan_stage(plan *p, int64_t live_bytes, int64_t spill_bytes);

/* Gives each span an offset, and returns the end of the last; -1 if the host's memory ran out. */
int64_t plan_place(mem_heap *heap, plan_span *spans, size_t count, int64_t block_bytes);

static inline bool plan_failed(const graph *g)
{
    return g->error.status != GESSO_OK;
}

/* Zeroed memory, or NULL with the graph failed. */
static inline void *plan_alloc(graph *g, size_t count, size_t item_bytes)
{
    void *memory = plan_failed(g) ? NULL : mem_alloc(g->heap, count, item_bytes);
    if (!memory && !plan_failed(g))
        (void)err_no_memory(&g->error);
    return memory;
}

/* Whether an operand is present, and no weight. */
static inline bool plan_is_activation(const graph *g, const graph_op *o, int operand)
{
    return op_has(&o->op.operands[operand]) && g->buffers[o->buffers[operand]].role != ROLE_WEIGHT;
}

#endif
