/* Fits a graph into a device's limits. Pure: no file is read and no device is touched.
 *
 * A plan is a list of steps: ops, and copies between the host and the device. Inputs, tables and outputs
 * live on the host, in "ports", and pass through the device like any other buffer. What the device holds
 * lies in "work", which is empty between runs, so that graphs can share it. If work is too small, buffers are
 * cut into bands of rows, ops run depth first, and bands that must wait are kept on the host, in "spill".
 *
 * Work and spill are each one range of offsets, made of blocks of `block_bytes`. Nothing crosses a block. */
#ifndef GESSO_PLAN_PLAN_H
#define GESSO_PLAN_PLAN_H

#include "backends/backend.h"
#include "graph/graph.h"

enum { PLAN_ALIGNMENT = 256, PLAN_MAX_OPS = 150000 };

typedef struct plan_limits {
    const be_device *device; /* asked only for each op's scratch */
    int64_t block_bytes;     /* a multiple of PLAN_ALIGNMENT */
    int64_t work_bytes, spill_bytes;
    bool as_written; /* keep the graph's ops and their order, or fail */
    int64_t *effort; /* unless NULL, grows by the ops of every plan that is tried */
} plan_limits;

/* A place in work or spill, in use from step `first` to step `last`. */
typedef struct plan_span {
    size_t first, last;
    int64_t bytes, offset;
} plan_span;

typedef enum plan_action { PLAN_RUN, PLAN_LOAD, PLAN_STORE } plan_action;

typedef struct plan_step {
    plan_action action;
    size_t op; /* PLAN_RUN; a copy has the next op's index */

    int buffer;          /* of the plan's graph: the one that is copied */
    int span;            /* what is copied; for PLAN_RUN, the scratch, or -1 */
    int spill_span;      /* the other side of a copy; -1 if that is in the ports */
    int64_t port_offset; /* otherwise */
    int64_t bytes;
} plan_step;

typedef struct plan {
    /* The ops as they run. Each `scratch.cols` holds the bytes that the back end asked for. A table with
     * values here is one that the plan has added. */
    graph graph;
    int (*operand_spans)[OP_OPERANDS]; /* for each op; -1 for weights and absent operands */

    plan_step *steps;
    plan_span *spans, *spill_spans;
    size_t step_count, span_count, spill_span_count;

    int64_t *port_offsets; /* for each buffer of the source graph */
    int64_t ports_bytes, work_bytes, spill_bytes;
    int64_t band_bytes; /* the size that buffers were cut to */
} plan;

/* Gives GESSO_NO_MEMORY if the graph does not fit, with `*too_small` set, or if the host's memory ran out. */
gesso_status plan_create(const graph *g, const plan_limits *limits, plan *result, bool *too_small,
                         gesso_error *err);
void plan_clear(plan *p);

/* The ports of the graph itself. A plan may add small tables. */
int64_t plan_ports_bytes(const graph *g);

/* Proves, apart from the code that made it, that a plan keeps the limits, that no two spans overlap while
 * both are in use, that every operand lies within a span that is in use and holds its buffer's latest
 * contents, and that the outputs reach their ports. */
gesso_status plan_verify(const plan *p, const plan_limits *limits, gesso_error *err);

/* Writes into the empty graph `limit` the products, convolutions and attention of `g`, with its weights but
 * with no epilogues, reading random values. Its first `*setup_ops` ops only make those values. */
gesso_status plan_limit(const graph *g, graph *limit, size_t *setup_ops, gesso_error *err);

/* The first offset from `offset` on at which `bytes` lie within one block. */
static inline int64_t plan_within_block(int64_t offset, int64_t bytes, int64_t block_bytes)
{
    return offset % block_bytes + bytes > block_bytes ? ROUND_UP(offset, block_bytes) : offset;
}

#endif
