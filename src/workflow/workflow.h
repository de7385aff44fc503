/* A workflow: nodes in the order in which they were added, each with checked copies of its arguments. */
#ifndef GESSO_WORKFLOW_WORKFLOW_H
#define GESSO_WORKFLOW_WORKFLOW_H

#include "workflow/node.h"

enum {
    WORKFLOW_MAX_NODES = 1024,
    WORKFLOW_MAX_ARGUMENTS = 256, /* of one node */
    WORKFLOW_MAX_TEXT_BYTES = 1 << 20
};

typedef struct node_argument {
    const node_parameter *parameter;
    gesso_argument given; /* a choice has its index as its number */
} node_argument;

typedef struct node {
    const node_kind *kind;
    int id; /* from 1, as in gesso_value */
    value_type type;
    node_argument *arguments;
    size_t argument_count;

    /* Any node takes these two. The first stands for it in messages, and "" for nothing. The second names its
     * main program in plans. */
    const char *label, *stage;

    const void *payload; /* of an input */
    digest payload_key;
    gesso_model *model; /* of which it holds a reference, or NULL */
    int kept_as;        /* its place among the kept values, from 1; or 0 */
} node;

struct gesso_workflow {
    gesso_runtime *runtime;
    int references;
    mem_arena memory;
    int64_t held_bytes; /* of the host's account */
    node **nodes;
    size_t count, capacity;
    int kept_count;
    bool names_nodes; /* messages give the number and kind of a node that has no label */
    bool caches_last_sampler;
    gesso_value only_value; /* unless zero, a job that is created now computes and keeps this alone */
    gesso_error error;
    gesso_value blamed; /* the latest that workflow_blame was given */

    /* What gesso_job_rescue shows if the nodes after them do not finish; or zeros. The image is the picture
     * in plain sRGB: the same value, or a later one. */
    gesso_value fallback_picture, fallback_image;
};

static inline bool workflow_keeps(const gesso_workflow *w, const node *n)
{
    if (w->only_value.id)
        return n->id == w->only_value.id;
    return n->kept_as > 0 || n->id == w->fallback_picture.id || n->id == w->fallback_image.id;
}

/* Each gives NULL once the workflow has failed. */
node *workflow_add(gesso_workflow *w, const node_kind *kind, const gesso_argument *arguments);
const node *workflow_find(gesso_workflow *w, gesso_value v);

/* A copy that lasts as long as the workflow, and is on the host's account. */
void *workflow_copy(gesso_workflow *w, const void *data, size_t bytes);

static inline gesso_value workflow_value(const node *n)
{
    return (gesso_value){n ? n->id : 0};
}

/* Puts the node's name before the message. */
void workflow_blame(gesso_workflow *w, const node *n, gesso_error *err);

const char *workflow_type_name(value_type type);

#endif
