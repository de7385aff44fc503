/* What the builder's files share. */
#ifndef GESSO_GRAPH_INTERNAL_H
#define GESSO_GRAPH_INTERNAL_H

#include "graph/builder.h"

/* <layer>.weight or <layer>.bias. */
const ckpt_tensor *g_layer_tensor(g_scope s, const char *layer, const char *member);

/* As g_vector, in the given form. */
g_value g_vector_of(g_scope s, const ckpt_tensor *t, graph_form form, g_value like);

#endif
