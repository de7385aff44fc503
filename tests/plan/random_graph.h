/* Seeded graphs with every kind of op, view and weight that backends/op.h allows. */
#ifndef GESSO_TESTS_RANDOM_GRAPH_H
#define GESSO_TESTS_RANDOM_GRAPH_H

#include "graph/graph.h"

/* cmocka's group set-up and tear-down. The state is a mapped file of random weights. */
int random_weights_open(void **state);
int random_weights_close(void **state);

/* Its inputs are tables, and its outputs are named "out". */
graph random_graph(const void *weights, mem_heap *heap, uint64_t seed, dtype compute);

#endif
