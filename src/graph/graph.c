#include "graph/graph.h"

gesso_status graph_finish(const graph *g, gesso_error *err)
{
    if (g->error.status != GESSO_OK && err)
        *err = g->error;
    return g->error.status;
}

void graph_clear(graph *g)
{
    for (size_t i = 0; i < g->buffer_count; i++)
        mem_free(g->buffers[i].table);
    mem_free(g->buffers);
    mem_free(g->ops);
    *g = (graph){.heap = g->heap, .options = g->options};
}

int graph_port(const graph *g, const char *name, int nth)
{
    for (size_t i = 0; i < g->buffer_count; i++)
        if (g->buffers[i].name && strcmp(g->buffers[i].name, name) == 0 && nth-- == 0)
            return (int)i;
    return -1;
}

void *graph_grow(graph *g, void *items, size_t *capacity, size_t count, size_t item_bytes)
{
    if (g->error.status != GESSO_OK)
        return NULL;
    void *grown = mem_grow(g->heap, items, capacity, count + 1, item_bytes);
    if (!grown)
        (void)err_no_memory(&g->error);
    return grown;
}

int graph_add_buffer(graph *g, graph_buffer buffer)
{
    graph_buffer *buffers = graph_grow(g, g->buffers, &g->buffer_capacity, g->buffer_count, sizeof buffer);
    if (!buffers)
        return -1;
    g->buffers = buffers;
    buffers[g->buffer_count] = buffer;
    return (int)g->buffer_count++;
}

int graph_add_op(graph *g, const graph_op *o)
{
    graph_op *ops = graph_grow(g, g->ops, &g->op_capacity, g->op_count, sizeof *o);
    if (!ops)
        return -1;
    g->ops = ops;
    ops[g->op_count] = *o;
    return (int)g->op_count++;
}

/* The operand through which an op could pass bytes, or NULL. */
static const op_tensor *byte_operand(const op *o)
{
    return o->kind == OP_NORM ? &o->out : o->kind == OP_LINEAR && o->in_bytes ? &o->x : NULL;
}

void graph_pass_bytes(graph *g)
{
    for (const graph_op *o = g->ops; o < g->ops + g->op_count; o++) {
        for (int i = 0; i < OP_OPERANDS; i++) {
            const op_tensor *t = &o->op.operands[i];
            if (!op_has(t))
                continue;
            graph_buffer *b = &g->buffers[o->buffers[i]];
            b->read_in_bytes |= o->op.in_bytes;
            b->needs_values |= t != byte_operand(&o->op) || t->cols != b->cols || b->role != ROLE_WORK;
        }
    }
    for (graph_op *o = g->ops; o < g->ops + g->op_count; o++) {
        const op_tensor *t = byte_operand(&o->op);
        if (!t)
            continue;
        o->passed = o->buffers[t - o->op.operands];
        o->op.passes_bytes = g->buffers[o->passed].read_in_bytes && !g->buffers[o->passed].needs_values;
    }
}

double graph_flops(const op *o)
{
    double outputs = (double)o->out.rows * (double)o->out.cols;
    if (o->kind == OP_LINEAR || o->kind == OP_CONV)
        return 2 * outputs * (double)o->weight.cols;
    if (o->kind != OP_ATTENTION)
        return 0;
    double keys = (double)o->keys.rows / o->batches, queries = (double)o->x.rows / o->batches;
    return 4 * outputs * (o->causal ? keys - keys * keys / (2 * queries) : keys);
}

bool graph_same_weight(const graph_weight *a, const graph_weight *b)
{
    return a->tensor == b->tensor && a->first_row == b->first_row && a->rows == b->rows &&
           a->cols == b->cols && a->form == b->form && a->type == b->type && a->is_vector == b->is_vector &&
           a->packed == b->packed && a->change == b->change && a->change_strength == b->change_strength;
}
