/* Reads a graph in ComfyUI's API format. The walk from its outputs has a stack of its own, as a chain may be
 * thousands of nodes long, and goes on after a fault, so that all are reported at once. */
#include "comfy/graph.h"

#include <stdio.h>

enum { MOST_FOREIGN_LINKS = 256 };

typedef struct reader {
    gesso_comfy_graph *g;
    json_t *places; /* each id's place among the nodes */
    comfy_node **stack;
    comfy_faults faults;
    gesso_error why;
} reader;

#define FAULT(r, n, type, name, ...) \
    (err_set(&(r)->why, GESSO_BAD_ARGUMENT, __VA_ARGS__), faults_add(&(r)->faults, n, type, name, &(r)->why))

static void *allocate(reader *r, size_t count, size_t item_bytes)
{
    void *items = mem_arena_alloc(&r->g->memory, count + 1, item_bytes);
    if (!items) {
        (void)err_no_memory(&r->why);
        faults_add(&r->faults, NULL, "invalid_prompt", NULL, &r->why);
    }
    return items;
}

static comfy_node *find_node(const reader *r, const char *id)
{
    const json_t *place = json_object_get(r->places, id);
    return place ? &r->g->nodes[json_integer_value(place)] : NULL;
}

/* ---- A node's arguments ---- */

static bool is_runnable(const comfy_node *n)
{
    return n->class && !n->class->refusal;
}

static void refuse_class(reader *r, const comfy_node *n)
{
    if (n->class)
        err_set(&r->why, GESSO_UNSUPPORTED, "Gesso cannot run %s: %s", n->class_name, n->class->refusal);
    else
        err_set(&r->why, GESSO_UNSUPPORTED, "Gesso has no node of the class '%.100s'", n->class_name);
    faults_add(&r->faults, n, "missing_node_type", NULL, &r->why);
}

static void add_argument(comfy_node *n, const comfy_input *in, const char *name)
{
    const json_t *given = json_object_get(n->inputs, name);
    n->arguments[n->argument_count++] =
        (comfy_argument){in, name, .given = json_is_null(given) ? NULL : given};
}

static void add_series(reader *r, comfy_node *n, const comfy_input *in)
{
    const size_t before = n->argument_count;
    for (int i = 0; i < (int)in->most; i++) {
        char name[2 * STR_ITEM_BYTES];
        snprintf(name, sizeof name, "%s.%s%d", in->name, in->text, (int)in->usual + i);
        void *found = json_object_iter_at(n->inputs, name);
        if (found && !json_is_null(json_object_iter_value(found)))
            add_argument(n, in, json_object_iter_key(found));
    }
    if ((double)(n->argument_count - before) < in->least)
        FAULT(r, n, "required_input_missing", in->name, "it needs at least %g links", in->least);
}

/* The links of a node that cannot run are followed too, for the other faults that they lead to. */
static void add_foreign_links(comfy_node *n)
{
    static const comfy_input any = {IN_LINK("", "*")};
    const char *name;
    json_t *given;
    json_object_foreach(n->inputs, name, given) {
        if (json_is_string(json_array_get(given, 0)) && json_is_integer(json_array_get(given, 1)) &&
            n->argument_count < MOST_FOREIGN_LINKS)
            add_argument(n, &any, name);
    }
}

static void open_node(reader *r, comfy_node *n)
{
    n->state = NODE_OPEN;
    size_t room = json_object_size(n->inputs);
    for (const comfy_input *in = is_runnable(n) ? n->class->inputs : NULL; in && in->name; in++)
        room++;
    if (!(n->arguments = allocate(r, MIN(room, MOST_FOREIGN_LINKS), sizeof *n->arguments)))
        return;
    if (!is_runnable(n)) {
        refuse_class(r, n);
        add_foreign_links(n);
        return;
    }
    const char *mode = "";
    for (const comfy_input *in = n->class->inputs; in && in->name; in++) {
        if (in->form == COMFY_SERIES)
            add_series(r, n, in);
        else if (!in->when || comfy_list_find(in->when, mode) >= 0)
            add_argument(n, in, in->name);
        if (in->form == COMFY_MODE)
            mode = json_string_at(n->inputs, in->name);
    }
}

/* ---- Sources ---- */

static bool is_switch(const comfy_node *n)
{
    return is_runnable(n) && !n->class->compile && n->argument_count == 3;
}

/* The index of the argument that a node without `compile` passes on; 0 if a switch cannot tell. */
static size_t passed_argument(const comfy_node *n)
{
    const comfy_source *condition = &n->arguments[0].source;
    return is_switch(n) && condition->type && !condition->node ? 1 + (condition->constant.number != 0) : 0;
}

static bool accepts(const char *types, const char *type)
{
    for (const char *at = types; *at; at += *at == ',') {
        const size_t bytes = strcspn(at, ",");
        if (*at == '*' || *type == '*' || (bytes == strlen(type) && memcmp(at, type, bytes) == 0))
            return true;
        at += bytes;
    }
    return false;
}

static comfy_source output_of(reader *r, const comfy_node *n, const comfy_argument *a)
{
    const comfy_node *maker = a->linked;
    const json_int_t slot = json_integer_value(json_array_get(a->given, 1));
    char type[STR_ITEM_BYTES], name[STR_ITEM_BYTES];
    if (!is_runnable(maker) || !maker->arguments)
        return (comfy_source){0};
    if (slot < 0 || slot >= COMFY_MAX_OUTPUTS || !comfy_class_output(maker->class, (int)slot, type, name)) {
        FAULT(r, n, "exception_during_validation", a->name, "node %.100s has no output %lld", maker->id,
              (long long)slot);
        return (comfy_source){0};
    }
    if (!maker->class->compile)
        return maker->passed;
    if (strcmp(type, COMFY_MATCHED) == 0)
        return (comfy_source){maker, (int)slot, .type = maker->arguments[0].source.type};
    char *copy = allocate(r, strlen(type), 1);
    return (comfy_source){maker, (int)slot, .type = copy ? memcpy(copy, type, strlen(type) + 1) : NULL};
}

/* Sets `linked`, unless the link is at fault. */
static void find_linked(reader *r, const comfy_node *n, comfy_argument *a)
{
    const json_t *id = json_array_get(a->given, 0);
    if (json_array_size(a->given) != 2 || !json_is_string(id) ||
        !json_is_integer(json_array_get(a->given, 1))) {
        FAULT(r, n, "bad_linked_input", a->name,
              "a link must be a node's id, as text, and the number of its output");
        return;
    }
    comfy_node *found = find_node(r, json_string_value(id));
    if (!found)
        FAULT(r, n, "exception_during_validation", a->name, "there is no node %.100s", json_string_value(id));
    else if (found->state == NODE_OPEN)
        FAULT(r, n, "dependency_cycle", a->name, "it comes from node %.100s, which itself needs this node",
              found->id);
    else
        a->linked = found;
}

static bool is_link(const comfy_argument *a)
{
    return json_is_array(a->given) &&
           (a->input->form != COMFY_WIDGET || json_is_string(json_array_get(a->given, 0)));
}

static const char *type_of_constant(const comfy_input *in, const json_t *given)
{
    if (in->form != COMFY_LINK)
        return in->type;
    return json_is_boolean(given)   ? "BOOLEAN"
           : json_is_integer(given) ? "INT"
           : json_is_real(given)    ? "FLOAT"
                                    : "STRING";
}

/* Any node that the argument is linked to is done by now. */
static void settle_argument(reader *r, const comfy_node *n, comfy_argument *a)
{
    const comfy_input *in = a->input;
    const char *fault = NULL;
    comfy_source found = {0};
    if (!a->given) {
        if (!in->is_optional && in->form != COMFY_WIDGET)
            FAULT(r, n, "required_input_missing", a->name, "this input is required");
        return;
    }
    if (is_link(a)) {
        found = a->linked ? output_of(r, n, a) : found;
        if (found.type && !accepts(in->type, found.type)) {
            FAULT(r, n, "return_type_mismatch", a->name, "it takes the type %s, but is given %s", in->type,
                  found.type);
            return;
        }
    } else {
        const json_t *wrapped = json_object_get(a->given, "__value__"), *given = wrapped ? wrapped : a->given;
        found.type = type_of_constant(in, given);
        fault = scalar_read(&r->g->memory, in, given, &found.constant, &r->why);
    }
    if (!fault && found.type && !found.node)
        fault = scalar_check(r->g->comfy, in, found.constant, &r->why);
    if (fault)
        faults_add(&r->faults, n, fault, a->name, &r->why);
    else
        a->source = found;
}

static void sign(comfy_node *n)
{
    digest_add(&n->signature, n->class_name, strlen(n->class_name));
    for (const comfy_argument *a = n->arguments; a < n->arguments + n->argument_count; a++) {
        const comfy_scalar *constant = &a->source.constant;
        digest_add(&n->signature, a->name, strlen(a->name));
        DIGEST_ADD(&n->signature, a->source.slot);
        if (a->linked) {
            DIGEST_ADD(&n->signature, a->linked->signature);
            continue;
        }
        DIGEST_ADD(&n->signature, constant->number);
        DIGEST_ADD(&n->signature, constant->seed);
        digest_add(&n->signature, constant->text, constant->text ? strlen(constant->text) : 0);
    }
}

static void close_node(reader *r, comfy_node *n)
{
    n->state = NODE_DONE;
    r->g->order[r->g->order_count++] = n;
    if (!n->arguments)
        return;
    sign(n);
    if (is_switch(n) && n->arguments[0].source.node)
        FAULT(r, n, "custom_validation_failed", n->arguments[0].name, "Gesso needs a constant here");
    if (is_runnable(n) && !n->class->compile && (!is_switch(n) || passed_argument(n) > 0))
        n->passed = n->arguments[passed_argument(n)].source;
}

/* ---- The walk ---- */

static void visit(reader *r, comfy_node *output)
{
    size_t depth = 0;
    if (output->state == NODE_UNSEEN)
        open_node(r, r->stack[depth++] = output);
    while (depth > 0) {
        comfy_node *n = r->stack[depth - 1];
        if (n->next_argument == n->argument_count) {
            close_node(r, r->stack[--depth]);
            continue;
        }
        comfy_argument *a = &n->arguments[n->next_argument];
        const bool is_dead = is_switch(n) && n->next_argument > 0 && n->next_argument != passed_argument(n);
        if (!is_dead && is_link(a) && !a->linked)
            find_linked(r, n, a);
        if (a->linked && a->linked->state == NODE_UNSEEN) {
            open_node(r, r->stack[depth++] = a->linked);
            continue;
        }
        if (!is_dead)
            settle_argument(r, n, a);
        n->next_argument++;
    }
}

static void find_dependents(const gesso_comfy_graph *g)
{
    for (size_t i = 0; i < MIN(g->output_count, 64); i++)
        g->outputs[i]->dependents |= (uint64_t)1 << i;
    for (size_t i = g->order_count; i-- > 0;)
        for (size_t k = 0; k < g->order[i]->argument_count; k++)
            if (g->order[i]->arguments[k].linked)
                g->order[i]->arguments[k].linked->dependents |= g->order[i]->dependents;
}

static bool list_nodes(reader *r)
{
    gesso_comfy_graph *g = r->g;
    const size_t count = json_object_size(g->root);
    if (!json_is_object(g->root) || json_is_array(json_object_get(g->root, "nodes"))) {
        FAULT(r, NULL, "invalid_prompt", NULL,
              "the graph must be in ComfyUI's API format: an object of nodes by their ids");
        return false;
    }
    if (count > GRAPH_MAX_NODES) {
        FAULT(r, NULL, "invalid_prompt", NULL, "the graph has %zu nodes, and the limit is %d", count,
              GRAPH_MAX_NODES);
        return false;
    }
    g->nodes = allocate(r, count, sizeof *g->nodes);
    g->order = allocate(r, count, sizeof(comfy_node *));
    g->outputs = allocate(r, count, sizeof(comfy_node *));
    r->stack = allocate(r, count, sizeof(comfy_node *));
    for (void *at = json_object_iter(g->root); at && !r->faults.status;
         at = json_object_iter_next(g->root, at)) {
        const json_t *given = json_object_iter_value(at);
        const char *id = json_object_iter_key(at), *class_name = json_string_at(given, "class_type");
        g->nodes[g->count] = (comfy_node){id, class_name, comfy_find_class(class_name),
                                          .inputs = json_object_get(given, "inputs")};
        if (!*class_name || strlen(id) > GRAPH_MAX_ID_BYTES)
            FAULT(r, NULL, "missing_node_type", NULL, "node %.100s has %s", id,
                  *class_name ? "too long an id" : "no class_type");
        else if (json_object_set_new(r->places, id, json_integer((json_int_t)g->count++)) != 0)
            FAULT(r, NULL, "invalid_prompt", NULL, "out of host memory");
    }
    return r->faults.status == GESSO_OK;
}

static bool is_asked(const char *const *outputs, const char *id)
{
    for (; outputs && *outputs; outputs++)
        if (strcmp(*outputs, id) == 0)
            return true;
    return !outputs;
}

/* A graph without an output may well save with a class that Gesso lacks, so those are then its faults. */
static void read_nodes(reader *r, const char *const *outputs)
{
    gesso_comfy_graph *g = r->g;
    if (!list_nodes(r))
        return;
    for (comfy_node *n = g->nodes; n < g->nodes + g->count; n++)
        if (is_runnable(n) && n->class->is_output && is_asked(outputs, n->id))
            g->outputs[g->output_count++] = n;
    for (size_t i = 0; i < g->output_count; i++)
        visit(r, g->outputs[i]);
    for (comfy_node *n = g->nodes; g->output_count == 0 && n < g->nodes + g->count; n++)
        if (!is_runnable(n))
            visit(r, n);
    if (g->output_count == 0 && r->faults.status == GESSO_OK)
        FAULT(r, NULL, "prompt_no_outputs", NULL, "the graph has no output node, such as SaveImage");
    find_dependents(g);
}

gesso_status gesso_comfy_read(gesso_comfy *comfy, const char *json, size_t bytes, const char *const *outputs,
                              gesso_comfy_graph **read_graph, char **refusal, gesso_error *err)
{
    mem_heap heap = {0};
    reader r = {mem_alloc(&heap, 1, sizeof *r.g), json_object(), .faults.lines.heap = &heap};
    gesso_comfy_graph *g = r.g;
    if ((g ? json_load_wide("the graph", json, bytes, &g->root, &r.why) : err_no_memory(&r.why)) ==
        GESSO_OK) {
        g->comfy = comfy;
        g->memory.heap = &g->heap;
        read_nodes(&r, outputs);
    } else {
        faults_add(&r.faults, NULL, "invalid_prompt", NULL, &r.why);
    }
    const gesso_status status = faults_finish(&r.faults, g, refusal, err);
    json_decref(r.places);
    *read_graph = status == GESSO_OK ? g : NULL;
    if (status != GESSO_OK)
        gesso_comfy_graph_destroy(g);
    return status;
}

void gesso_comfy_graph_destroy(gesso_comfy_graph *g)
{
    if (!g)
        return;
    json_decref(g->root);
    mem_arena_clear(&g->memory);
    mem_free(g);
}

const char *gesso_comfy_graph_output(const gesso_comfy_graph *g, int index)
{
    return index >= 0 && (size_t)index < g->output_count ? g->outputs[index]->id : NULL;
}
