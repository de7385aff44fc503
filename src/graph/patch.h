/* Changes to a model's tensors, which themselves stay as they are. The builder applies a patch beside them.
 */
#ifndef GESSO_GRAPH_PATCH_H
#define GESSO_GRAPH_PATCH_H

#include "graph/source.h"

/* Rows of the Kronecker product of outer [a, b] and inner [c, d]. */
typedef struct graph_kron {
    const ckpt_tensor *inner;
    const ckpt_tensor *mixer; /* the Kronecker product of `outer` and the identity of side `run` */
    int64_t run;              /* divides c */
    int64_t own_first, first_row, rows;
    const ckpt_tensor *gains;       /* a factor for each of the rows, or NULL */
    const ckpt_tensor *input_gains; /* likewise for the columns */
    const struct graph_kron *next;
} graph_kron;

/* Rows of a weight whose columns are scaled alike. */
typedef struct graph_band {
    int64_t first_row, rows;
    const ckpt_tensor *input_gains; /* a factor for each input channel; NULL if these rows have none */
    const struct graph_band *next;
} graph_band;

/* A vector becomes `replacement`. A matrix W acts as gains * W + up x down + dense + krons, and its layer's
 * bias grows by `bias`. Each part may be NULL. A convolution is a matrix with the columns (channel, dy, dx),
 * and has no krons. */
typedef struct graph_patch {
    const ckpt_tensor *tensor;
    const ckpt_tensor *replacement;
    const ckpt_tensor *gains, *bias; /* a value for each row */

    /* Unless NULL, they cover all rows. W with its columns scaled then takes the place of W; or if there are
     * `gains` too, it is one more term. */
    const graph_band *bands;

    /* `up` meets the rows of `down` from `down_first` on. Layers that read one input may share a `down`. */
    const ckpt_tensor *up, *down;
    int64_t down_first;
    const ckpt_tensor *dense;
    const graph_kron *krons;
} graph_patch;

typedef struct graph_patches {
    graph_patch *items;
    size_t count;
} graph_patches;

/* A dense change to a tensor. Unlike a patch it is added on the host as the weight is loaded, so it costs a
 * step nothing. */
typedef struct graph_change {
    const ckpt_tensor *tensor, *change;
} graph_change;

typedef struct graph_changes {
    graph_change *items;
    size_t count;
    float strength;
} graph_changes;

/* A tensor that a model applies, and so one that can be patched. */
typedef struct graph_use {
    const source *src;
    const char *name; /* the model's own */
    const ckpt_tensor *tensor;
    int64_t cols;                      /* of a matrix; 0 for a vector */
    int64_t input_buffer, input_first; /* a matrix's input starts here */
    bool is_conv, transposed;
} graph_use;

#endif
