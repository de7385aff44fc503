/* What the builder's files share. */
#ifndef GESSO_GRAPH_INTERNAL_H
#define GESSO_GRAPH_INTERNAL_H

#include "graph/builder.h"

/* <layer>.weight or <layer>.bias. */
const ckpt_tensor *g_layer_tensor(g_scope s, const char *layer, const char *member);

/* As g_vector, in the given form. */
g_value g_vector_of(g_scope s, const char *layer, const char *member, graph_form form, g_value like);

/* The weight, with any change that the graph has for its tensor. */
graph_weight g_changed(const graph *g, graph_weight w);

/* Tells the graph's watcher of the use, with its source and name filled in. Returns the patch or NULL. */
const graph_patch *g_use(g_scope s, const char *layer, const char *member, graph_use use);

/* ---- ops.c ---- */

/* Where g_args says that a result goes. Checks the epilogue's shapes. */
g_value g_place_result(g_scope s, const g_args *a, int64_t rows, int64_t cols, const ckpt_tensor *origin);

/* g_cols of an epilogue's operand, which may be absent or a single value. */
g_value g_columns(g_scope s, g_value v, int64_t first, int64_t count);

/* g_linear with `a.outs` rows of a weight, each times a value of the vector `gains` unless that is absent. */
g_value g_product(g_scope s, graph_weight w, g_value gains, g_args a);

/* The same without gains, plus `low up^T` as op.h has it. */
g_value g_product_plus(g_scope s, graph_weight w, g_value low, const ckpt_tensor *up, g_args a);

/* Whether g_product would run in bytes; and a product that does, however few rows its weight has. */
bool g_suits_bytes(g_scope s, const graph_weight *w, int64_t outs);
g_value g_product_in_bytes(g_scope s, graph_weight w, g_args a);

/* g_conv with a weight of FORM_TAPS, and with `a.bias` as the only bias. */
g_value g_convolve(g_scope s, graph_weight w, g_args a);
int64_t g_conv_pixels(const g_args *a);

/* ---- patch.c ---- */

g_value g_patched_product(g_scope s, const graph_patch *p, graph_weight w, g_args a);
g_value g_patched_conv(g_scope s, const graph_patch *p, graph_weight w, g_args a);

#endif
