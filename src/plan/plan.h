/* Where a graph's buffers go. Pure: no file is read and no device is touched. */
#ifndef GESSO_PLAN_PLAN_H
#define GESSO_PLAN_PLAN_H

#include "graph/graph.h"

enum { PLAN_ALIGNMENT = 256 };

/* Inputs, tables and outputs lie one after another in the graph's own "ports". Work buffers and scratch lie
 * in "work", where two may overlap if no op needs both; it holds nothing between runs, so graphs share it. */
typedef struct plan {
    int64_t *offsets; /* for each buffer, then for each op's scratch; unset for weights */
    int64_t ports_bytes, work_bytes;
    int64_t window_bytes; /* the most weights that one op reads */
} plan;

/* Each op's `scratch.cols` holds the bytes that its back end asked for. */
gesso_status plan_create(const graph *g, plan *result, gesso_error *err);
void plan_clear(plan *p);

/* Writes into the empty graph `limit` the products, convolutions and attention of `g`, with its weights but
 * with no epilogues, reading random values. Its first `*setup_ops` ops only make those values. */
gesso_status plan_limit(const graph *g, graph *limit, size_t *setup_ops, gesso_error *err);

#endif
