/* Orders ops by demand: each runs just before the first op that needs it, working back from the outputs.
 * A chain of convolutions then goes down the picture together, and row-wise ops finish one band at a time. */
#include "plan/passes.h"

#include <stdlib.h>

/* Ops are counted from 1 here, so that 0 means none. */
typedef struct order {
    graph *g;
    int *needs; /* op i must follow needs[starts[i - 1]] to needs[starts[i] - 1] */
    size_t *starts;
    int *stack;
    size_t *next_need; /* for each op, how far its needs have been visited; 0 before the first */
    int *sorted;
    size_t sorted_count;
} order;

typedef struct history {
    int writer, last_read;
} history;

static int ascending(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

/* An op follows the last writer of what it touches; a writer also follows the readers since. Reads are
 * numbered by op and operand, and each knows the one before it of the same buffer. */
static void find_needs(order *o, history *buffers, int *earlier_read)
{
    size_t count = 0;
    for (int at = 1; at <= (int)o->g->op_count; at++) {
        const graph_op *now = &o->g->ops[at - 1];
        for (int i = OP_OPERANDS - 1; i >= 0; i--) {
            if (!plan_is_activation(o->g, now, i))
                continue;
            history *h = &buffers[now->buffers[i]];
            o->needs[count++] = h->writer;
            if (&now->op.operands[i] != &now->op.out) {
                earlier_read[at * OP_OPERANDS + i] = h->last_read;
                h->last_read = at * OP_OPERANDS + i;
                continue;
            }
            for (int read = h->last_read; read; read = earlier_read[read])
                o->needs[count++] = read / OP_OPERANDS;
            *h = (history){.writer = at};
        }
        o->starts[at] = count;
        qsort(o->needs + o->starts[at - 1], count - o->starts[at - 1], sizeof *o->needs, ascending);
    }
}

static void visit(order *o, int root)
{
    size_t depth = 0;
    for (int next = root;;) {
        if (next && !o->next_need[next]) {
            o->next_need[next] = o->starts[next - 1] + 1;
            o->stack[depth++] = next;
        }
        if (depth == 0)
            return;
        int top = o->stack[depth - 1];
        next = o->next_need[top] <= o->starts[top] ? o->needs[o->next_need[top]++ - 1] : -1;
        if (next < 0) {
            o->sorted[o->sorted_count++] = top;
            depth--;
            next = 0;
        }
    }
}

/* Ops are large, so they move in place, along each cycle of the permutation. */
static void rearrange(order *o)
{
    graph_op *ops = o->g->ops;
    size_t needed = o->sorted_count;
    for (int at = 1; at <= (int)o->g->op_count; at++)
        if (!o->next_need[at])
            o->sorted[o->sorted_count++] = at;
    for (size_t start = 0; start < o->sorted_count; start++) {
        graph_op first = ops[start];
        for (size_t to = start; o->sorted[to];) {
            size_t from = (size_t)o->sorted[to] - 1;
            ops[to] = from == start ? first : ops[from];
            o->sorted[to] = 0;
            to = from;
        }
    }
    o->g->op_count = needed; /* what no output needs is dropped */
}

void plan_order(graph *g)
{
    size_t count = g->op_count + 1;
    order o = {.g = g};
    o.needs = plan_alloc(g, count * 2 * OP_OPERANDS, sizeof *o.needs);
    o.starts = plan_alloc(g, count, sizeof *o.starts);
    o.stack = plan_alloc(g, count, sizeof *o.stack);
    o.next_need = plan_alloc(g, count, sizeof *o.next_need);
    o.sorted = plan_alloc(g, count, sizeof *o.sorted);
    history *buffers = plan_alloc(g, g->buffer_count, sizeof *buffers);
    int *earlier_read = plan_alloc(g, count * OP_OPERANDS, sizeof *earlier_read);
    if (!plan_failed(g)) {
        find_needs(&o, buffers, earlier_read);
        for (size_t i = 0; i < g->op_count; i++)
            if (g->buffers[g->ops[i].buffers[0]].role == ROLE_OUTPUT)
                visit(&o, (int)i + 1);
        rearrange(&o);
    }
    mem_free(o.needs);
    mem_free(o.starts);
    mem_free(o.stack);
    mem_free(o.next_need);
    mem_free(o.sorted);
    mem_free(buffers);
    mem_free(earlier_read);
}
