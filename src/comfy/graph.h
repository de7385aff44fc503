/* A graph that has been read and checked. Constants and switches are folded away by then: an argument names
 * the node that really gives its value, and the branch that a switch does not take is not looked at. */
#ifndef GESSO_COMFY_GRAPH_H
#define GESSO_COMFY_GRAPH_H

#include "comfy/schema.h"
#include "comfy/session.h"

enum { GRAPH_MAX_NODES = 20000, GRAPH_MAX_TEXT_BYTES = 1 << 20, GRAPH_MAX_ID_BYTES = 1000 };

/* A number, a switch or a text. */
typedef struct comfy_scalar {
    double number;
    uint64_t seed; /* the same exactly, if it is whole and not negative */
    const char *text;
} comfy_scalar;

typedef struct comfy_source {
    const struct comfy_node *node; /* NULL for a constant */
    int slot;
    const char *type; /* NULL if a fault has been reported */
    comfy_scalar constant;
} comfy_source;

typedef struct comfy_argument {
    const comfy_input *input;
    const char *name;
    const json_t *given;       /* NULL if it is left out */
    struct comfy_node *linked; /* the node that `given` names, or NULL */
    comfy_source source;
} comfy_argument;

typedef struct comfy_node {
    const char *id, *class_name;
    const comfy_class *class; /* NULL if Gesso lacks it */
    json_t *inputs;
    comfy_argument *arguments;
    size_t argument_count;
    comfy_source passed; /* by a class without `compile` */
    digest signature;    /* of its class, its constants and the signatures of its sources */

    /* While the graph is read. */
    enum { NODE_UNSEEN, NODE_OPEN, NODE_DONE } state;
    size_t next_argument;
    uint64_t dependents; /* a bit for each of the first outputs that needs it */
} comfy_node;

struct gesso_comfy_graph {
    gesso_comfy *comfy;
    mem_heap heap;
    mem_arena memory;
    json_t *root;
    comfy_node *nodes;
    comfy_node **order, **outputs; /* the first has the nodes that are needed, each after its sources */
    size_t count, order_count, output_count;
};

/* ---- faults.c: the body of ComfyUI's answer 400 ---- */

typedef struct comfy_faults {
    json_t *nodes;     /* `node_errors`; NULL until the first */
    byte_buffer lines; /* the same in words */
    const char *type;  /* of the whole graph's error, or NULL */
    gesso_status status;
} comfy_faults;

/* `n` is NULL for a fault of the whole graph, and `input_name` for one of the whole node. */
void faults_add(comfy_faults *f, const comfy_node *n, const char *type, const char *input_name,
                const gesso_error *why);

/* Gives the first fault's status, or GESSO_OK, and clears the list. `g` may be NULL. */
gesso_status faults_finish(comfy_faults *f, const gesso_comfy_graph *g, char **refusal, gesso_error *err);

/* ---- scalars.c ---- */

/* Each gives NULL, or the type of ComfyUI's error with its cause in `why`. */
const char *scalar_read(mem_arena *arena, const comfy_input *in, const json_t *given, comfy_scalar *s,
                        gesso_error *why);
const char *scalar_check(const gesso_comfy *comfy, const comfy_input *in, comfy_scalar s, gesso_error *why);

#endif
