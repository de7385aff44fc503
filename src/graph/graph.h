/* A graph: ops in the order they run, over buffers that have sizes but no addresses yet. */
#ifndef GESSO_GRAPH_GRAPH_H
#define GESSO_GRAPH_GRAPH_H

#include "backends/op.h"
#include "graph/patch.h"

/* How a weight's bytes come from its tensor. */
typedef enum graph_form {
    FORM_STORED,     /* the file's bytes; if the types differ, the device converts them in place */
    FORM_VALUES,     /* the true values, converted on the host */
    FORM_PLUS_ONE,   /* the same, plus one */
    FORM_SCALES,     /* a vector: the tensor's scale for each row, from `first_row` */
    FORM_TAPS,       /* a convolution's last frame, in the order of OP_CONV */
    FORM_TRANSPOSED, /* the true values of a matrix that is stored as [cols, rows] */
    FORM_ROTATION,   /* the matrix of ckpt_rotate; there is no tensor */
} graph_form;

/* Two weights with equal members are the same bytes, in any graph. */
typedef struct graph_weight {
    const ckpt_tensor *tensor;
    int64_t first_row, rows, cols;
    graph_form form;
    dtype type;
    int frames;     /* FORM_TAPS */
    bool is_vector; /* or the `up` of an op; these stay on the device */
    bool packed;    /* for ops that are `in_bytes` */

    const ckpt_tensor *change; /* unless NULL, its values times `change_strength` are added to the tensor's */
    float change_strength;
} graph_weight;

/* Inputs, tables and outputs are f32 and pass through the host. No op writes an input or a table. */
typedef enum graph_role { ROLE_WORK, ROLE_WEIGHT, ROLE_INPUT, ROLE_TABLE, ROLE_OUTPUT } graph_role;

typedef struct graph_buffer {
    graph_role role;
    int64_t rows, cols, bytes;
    const char *name;                 /* of an input or output */
    float *table;                     /* ROLE_TABLE: the values, known when the graph is built */
    graph_weight weight;              /* ROLE_WEIGHT */
    size_t weight_number;             /* the graph's weights are counted from 0 */
    int64_t port_offset;              /* set by the planner */
    bool read_in_bytes, needs_values; /* set by graph_pass_bytes */
} graph_buffer;

/* An operand's offset counts from the start of its buffer. */
typedef struct graph_op {
    op op;
    int buffers[OP_OPERANDS];
    int passed; /* with `passes_bytes`: the buffer that holds them, as it was numbered before any plan */
    size_t attention_number; /* the graph's attentions are counted from 0 */
} graph_op;

/* The products that get `may_round` and `in_bytes`. */
typedef enum graph_rounding { ROUND_NONE, ROUND_QUANTISED, ROUND_ALL } graph_rounding;

typedef struct graph_options {
    dtype compute;
    graph_rounding rounding;
    bool has_bytes;    /* large products that may be rounded are `in_bytes` */
    bool has_low_rank; /* a product may add an adapter's term itself */
    bool retype;       /* give ops 16-bit weights in the compute type, if that has 16 bits too */
    dtype quantise_to; /* a block type for large matrices that are stored wider; DT_F32 for none */
    struct type_rules *type_rules; /* override that by name; or NULL */
    int64_t piece_bytes; /* a matrix is cut by rows into weights of at most this size; 0 for no limit */
} graph_options;

enum { GRAPH_MOST_BRANCHES = 3 };

/* Start with {.heap = heap, .options = ...}. After the first failure the builder ignores calls. */
typedef struct graph {
    mem_heap *heap;
    graph_options options;
    graph_buffer *buffers;
    graph_op *ops;
    size_t buffer_count, buffer_capacity, op_count, op_capacity, weight_count, attention_count;
    bool rounds_to_bytes;           /* a product so far is `in_bytes`, so attention may be too */
    const ckpt_tensor *head_origin; /* the tensor that gave the latest head width, for messages */
    gesso_error error;

    /* These three may be set before the first op. */
    graph_patches patches;
    graph_changes changes;
    struct graph_watcher {
        void (*on_use)(void *user, const graph_use *use);
        void *user;
    } watcher;

    /* The latest products that patches made of an input, which the next layers may need too. */
    struct graph_memo {
        const ckpt_tensor *factor;
        int input, result;
        int64_t input_first;
        size_t op; /* the next after it */
    } memos[8];
    size_t memo_count;

    /* Where the ops of each branch end, if the graph runs one network several times, as for guidance. */
    size_t branch_ends[GRAPH_MOST_BRANCHES];
    size_t branch_count;
} graph;

/* Reports the first failure, if there was one. */
gesso_status graph_finish(const graph *g, gesso_error *err);
void graph_clear(graph *g);

/* Has each norm round its result to bytes, if only products that are `in_bytes` read it. For a whole graph.
 */
void graph_pass_bytes(graph *g);

static inline void graph_end_branch(graph *g)
{
    g->branch_ends[g->branch_count++] = g->op_count;
}

/* Reorders a whole graph's ops so that its branches read each matrix one after the other. That changes no
 * result. A streamed matrix then crosses the bus once, and the branches' work memory adds up. */
gesso_status graph_interleave(graph *g, gesso_error *err);

bool graph_same_weight(const graph_weight *a, const graph_weight *b);

/* The index of the nth input or output of this name, or -1. */
int graph_port(const graph *g, const char *name, int nth);

/* mem_grow for one more item, which fails the graph when it gives NULL. */
void *graph_grow(graph *g, void *items, size_t *capacity, size_t count, size_t item_bytes);

/* Each returns the new index, or -1 after a failure. */
int graph_add_buffer(graph *g, graph_buffer buffer);
int graph_add_op(graph *g, const graph_op *o);

/* Multiplications and additions in the op's matrix products; 0 for ops that have none. */
double graph_flops(const op *o);

#endif
