/* From sheets to one graph: subgraphs are spread out, and each link is followed past bypassed nodes, reroutes
 * and the edges of subgraphs to the node or the value that it stands for. */
#include "base/str.h"
#include "comfy/saved/editor.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum { MODE_MUTED = 2, MODE_BYPASSED = 4 };

/* Bounds on the work that a small file can ask for. */
enum { MOST_HOPS = 1000000, MOST_INPUTS = 20 * EDITOR_MOST_NODES, MOST_TEXT_BYTES = 64 << 20 };

/* The workflow, or one use of a subgraph. */
typedef struct scope {
    const json_t *sheet;
    const struct scope *outer;
    const json_t *use;     /* the node in `outer` */
    const json_t *widgets; /* of that node */
    const char *id;        /* of that node, in the graph; "" for the workflow */
    int depth;
} scope;

typedef struct flattener {
    const json_t *sheets;
    mem_arena memory;
    scope **scopes;
    size_t count, capacity;
    json_t *scope_numbers; /* by their ids */
    json_t *graph, *aliases;
    size_t nodes, hops, inputs, text_bytes;
} flattener;

static const json_t *look_up(const scope *s, const char *index, const char *key)
{
    return json_object_get(json_object_get(s->sheet, index), key);
}

static const char *id_in_graph(flattener *f, const scope *s, const char *id)
{
    return str_format(&f->memory, "%s%s%s", s->id, *s->id ? ":" : "", id);
}

static json_int_t mode_of(const json_t *node)
{
    return json_integer_value(json_object_get(node, "mode"));
}

static bool is_off(const json_t *node)
{
    return mode_of(node) == MODE_MUTED || mode_of(node) == MODE_BYPASSED;
}

static bool is_of_type(const json_t *node, const char *types)
{
    return str_is_listed(types, json_string_at(node, "type"));
}

/* ---- Scopes ---- */

static gesso_status add_scope(flattener *f, scope added, gesso_error *err)
{
    if (added.depth > EDITOR_MOST_DEPTH)
        return err_fail(err, GESSO_UNSUPPORTED, "subgraphs are nested more than %d deep", EDITOR_MOST_DEPTH);
    f->nodes += json_object_size(json_object_get(added.sheet, "nodes"));
    if (f->nodes > EDITOR_MOST_NODES)
        return err_fail(err, GESSO_UNSUPPORTED,
                        "the workflow has more than %d nodes, with those of its subgraphs",
                        EDITOR_MOST_NODES);
    scope *s = mem_arena_alloc(&f->memory, 1, sizeof *s);
    scope **grown = mem_grow(f->memory.heap, f->scopes, &f->capacity, f->count + 1, sizeof(scope *));
    f->scopes = grown ? grown : f->scopes;
    if (!s || !grown || !added.id ||
        json_object_set_new(f->scope_numbers, added.id, json_integer((json_int_t)f->count)) != 0)
        return err_no_memory(err);
    *s = added;
    f->scopes[f->count++] = s;
    return GESSO_OK;
}

static gesso_status find_scopes(flattener *f, gesso_error *err)
{
    TRY(add_scope(f, (scope){.sheet = json_object_get(f->sheets, ""), .id = ""}, err));
    for (size_t i = 0; i < f->count; i++) {
        const scope *s = f->scopes[i];
        const char *id;
        const json_t *node;
        json_object_foreach(json_object_get(s->sheet, "nodes"), id, node) {
            const json_t *sheet = editor_sheet_of(f->sheets, node);
            if (sheet && !is_off(node))
                TRY(add_scope(
                    f,
                    (scope){sheet, s, node, look_up(s, "widgets", id), id_in_graph(f, s, id), s->depth + 1},
                    err));
        }
    }
    return GESSO_OK;
}

/* ---- Following a link ---- */

/* Where a walk has come to. It has ended once `link` is NULL. */
typedef struct walk {
    const char *node, *input; /* what it is for */
    const scope *scope;
    const json_t *link; /* its id */
    const char *type;   /* that is wanted */
    json_t *result;     /* a link or a value, as the API has them; or NULL */
} walk;

/* Each is one type or several, such as "IMAGE,MASK". */
static bool types_agree(const char *a, const char *b)
{
    if (!*a || !*b || strcmp(a, "*") == 0 || strcmp(b, "*") == 0)
        return true;
    for (const char *x = a; *x; x += strcspn(x, ","), x += *x == ',')
        for (const char *y = b; *y; y += strcspn(y, ","), y += *y == ',')
            if (strcspn(x, ",") == strcspn(y, ",") && strncasecmp(x, y, strcspn(x, ",")) == 0)
                return true;
    return false;
}

/* The input that a bypassed node passes on: the one beside the output, else the first of the wanted type,
 * else the first that will do. */
static const json_t *bypass(flattener *f, const json_t *node, size_t slot, const char *wanted)
{
    const json_t *sheet = editor_sheet_of(f->sheets, node), *chosen = NULL;
    const json_t *inputs = json_object_get(sheet ? json_object_get(sheet, "saved") : node, "inputs");
    const char *given = json_string_at(json_item_at(node, "outputs", slot), "type");
    const bool takes_any = !*wanted || strcmp(wanted, "*") == 0;
    int best = 0;
    f->hops += json_array_size(inputs);
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const char *type = json_string_at(json_array_get(inputs, i), "type");
        const bool will_do = takes_any || (types_agree(type, given) && types_agree(type, wanted));
        const int rank = will_do && i == slot ? 3 : !takes_any && strcmp(type, wanted) == 0 ? 2 : will_do;
        chosen = rank > best ? json_array_get(inputs, i) : chosen;
        best = MAX(best, rank);
    }
    return chosen && sheet ? editor_input_named(node, json_string_at(chosen, "name")) : chosen;
}

static void go_to(walk *w, const json_t *input)
{
    w->link = json_at(input, "link");
}

/* In the API, a bare list is a link. */
static json_t *as_input(const json_t *value)
{
    return json_is_array(value) ? json_pack("{s:O}", "__value__", value) : json_incref((json_t *)value);
}

static gesso_status end_at(walk *w, const json_t *value, gesso_error *err)
{
    if (!value || json_is_null(value))
        return GESSO_OK;
    w->result = as_input(value);
    return w->result ? GESSO_OK : err_no_memory(err);
}

static gesso_status add_alias(flattener *f, const walk *w, const char *name, gesso_error *err)
{
    const char *key = str_format(&f->memory, "%s.%.200s", w->scope->id, name);
    if (key && !json_object_get(f->aliases, key))
        json_object_set_new_nocheck(f->aliases, key, json_array());
    return key && json_array_append_new(json_object_get(f->aliases, key),
                                        json_pack("[s, s]", w->node, w->input)) == 0
               ? GESSO_OK
               : err_no_memory(err);
}

static gesso_status leave_subgraph(flattener *f, walk *w, size_t slot, gesso_error *err)
{
    const scope *s = w->scope;
    const char *name =
        json_string_at(json_item_at(json_object_get(s->sheet, "saved"), "inputs", slot), "name");
    TRY(add_alias(f, w, name, err));
    f->hops += json_array_size(json_object_get(s->use, "inputs")) / 8;
    go_to(w, editor_input_named(s->use, name));
    w->scope = s->outer;
    return w->link ? GESSO_OK : end_at(w, json_object_get(s->widgets, name), err);
}

static gesso_status enter_subgraph(flattener *f, walk *w, const char *id, size_t slot, gesso_error *err)
{
    char number[EDITOR_ID_BYTES];
    const char *scope_id = id_in_graph(f, w->scope, id);
    if (!scope_id)
        return err_no_memory(err);
    snprintf(number, sizeof number, "%zu", slot);
    w->scope = f->scopes[json_integer_value(json_object_get(f->scope_numbers, scope_id))];
    w->link = look_up(w->scope, "outputs", number);
    return GESSO_OK;
}

/* A GetNode stands for what goes into the SetNode of its name, here or further out. */
static void go_to_setter(walk *w, const json_t *getter)
{
    const char *name = json_string_value(json_item_at(getter, "widgets_values", 0));
    while (name && w->scope->outer && !look_up(w->scope, "setters", name))
        w->scope = w->scope->outer;
    go_to(w, name ? json_item_at(look_up(w->scope, "setters", name), "inputs", 0) : NULL);
}

static gesso_status hop(flattener *f, walk *w, gesso_error *err)
{
    char link_id[EDITOR_ID_BYTES];
    const json_t *link = look_up(w->scope, "links", editor_id(w->link, link_id));
    const char *id = json_string_at(link, "origin_id");
    const json_t *node = look_up(w->scope, "nodes", id);
    const size_t slot = (size_t)json_integer_value(json_object_get(link, "origin_slot"));
    w->link = NULL;
    if (w->scope->outer && strcmp(id, EDITOR_INPUTS_ID) == 0)
        return leave_subgraph(f, w, slot, err);
    if (!node || mode_of(node) == MODE_MUTED)
        return GESSO_OK;
    if (is_of_type(node, "PrimitiveNode"))
        return end_at(w, json_item_at(node, "widgets_values", 0), err);
    if (mode_of(node) == MODE_BYPASSED) {
        const json_t *input = bypass(f, node, slot, w->type);
        w->type = json_string_at(input, "type");
        go_to(w, input);
    } else if (editor_sheet_of(f->sheets, node)) {
        return enter_subgraph(f, w, id, slot, err);
    } else if (is_of_type(node, "Reroute, SetNode")) {
        go_to(w, json_item_at(node, "inputs", 0));
    } else if (is_of_type(node, "GetNode")) {
        go_to_setter(w, node);
    } else {
        w->result = json_pack("[s, O]", id_in_graph(f, w->scope, id), json_object_get(link, "origin_slot"));
        return w->result ? GESSO_OK : err_no_memory(err);
    }
    return GESSO_OK;
}

/* A link that leads nowhere leaves the input as it is. */
static gesso_status follow(flattener *f, const scope *s, const char *node, const json_t *input,
                           json_t *inputs, gesso_error *err)
{
    walk w = {node, json_string_at(input, "name"), s, json_at(input, "link"), json_string_at(input, "type"),
              NULL};
    for (size_t hops = 0; w.link; hops++, f->hops++) {
        if (hops > 4 * f->nodes)
            return err_fail(err, GESSO_BAD_FILE, "the link to '%.100s' of node %.200s runs in a circle",
                            w.input, node);
        if (f->hops > MOST_HOPS)
            return err_fail(err, GESSO_UNSUPPORTED,
                            "the links pass more than %d reroutes, bypasses and subgraphs", MOST_HOPS);
        TRY(hop(f, &w, err));
    }
    return !w.result || json_object_set_new(inputs, w.input, w.result) == 0 ? GESSO_OK : err_no_memory(err);
}

/* ---- Nodes ---- */

static gesso_status add_widgets(const scope *s, const char *id, json_t *inputs, gesso_error *err)
{
    const char *name;
    const json_t *value;
    json_object_foreach((json_t *)look_up(s, "widgets", id), name, value) {
        char key[2 * EDITOR_ID_BYTES + 128];
        snprintf(key, sizeof key, "%s %s", id, name);
        const json_t *proxied = json_object_get(s->widgets, key);
        if (json_object_set_new(inputs, name, as_input(proxied ? proxied : value)) != 0)
            return err_no_memory(err);
    }
    return GESSO_OK;
}

/* A value is held once however many nodes have it, but each of them adds it to the graph's text. */
static gesso_status count_size(flattener *f, const json_t *node, const json_t *added, gesso_error *err)
{
    f->inputs += json_array_size(json_object_get(node, "inputs"));
    f->text_bytes += json_dumpb(added, NULL, 0, JSON_COMPACT);
    return f->inputs <= MOST_INPUTS && f->text_bytes <= MOST_TEXT_BYTES
               ? GESSO_OK
               : err_fail(err, GESSO_UNSUPPORTED,
                          "with its subgraphs spread out, the workflow takes more than %d MiB",
                          MOST_TEXT_BYTES >> 20);
}

static gesso_status add_node(flattener *f, const scope *s, const char *id, const json_t *node,
                             gesso_error *err)
{
    const char *full_id = id_in_graph(f, s, id), *type = json_string_at(node, "type"),
               *title = json_string_at(node, "title");
    json_t *added = json_pack("{s:{}, s:s, s:{s:s}}", "inputs", "class_type", type, "_meta", "title",
                              *title ? title : type);
    if (json_object_set_new(f->graph, full_id, added) != 0)
        return err_no_memory(err);
    json_t *inputs = json_object_get(added, "inputs");
    const json_t *input;
    TRY(add_widgets(s, id, inputs, err));
    for (size_t i = 0; (input = json_item_at(node, "inputs", i)) != NULL; i++)
        TRY(follow(f, s, full_id, input, inputs, err));
    return count_size(f, node, added, err);
}

static gesso_status add_nodes(flattener *f, gesso_error *err)
{
    TRY(find_scopes(f, err));
    for (size_t i = 0; i < f->count; i++) {
        const char *id;
        const json_t *node;
        json_object_foreach(json_object_get(f->scopes[i]->sheet, "nodes"), id, node)
            if (!is_off(node) && !editor_sheet_of(f->sheets, node) &&
                !is_of_type(node, "Note, MarkdownNote, Reroute, PrimitiveNode, SetNode, GetNode"))
                TRY(add_node(f, f->scopes[i], id, node, err));
    }
    return GESSO_OK;
}

gesso_status editor_flatten(const json_t *sheets, json_t **graph, json_t **aliases, gesso_error *err)
{
    flattener f = {.sheets = sheets,
                   .memory = {.heap = &(mem_heap){0}},
                   .scope_numbers = json_object(),
                   .graph = *graph = json_object(),
                   .aliases = *aliases = json_object()};
    const gesso_status status = f.graph ? add_nodes(&f, err) : err_no_memory(err);
    json_decref(f.scope_numbers);
    mem_free(f.scopes);
    mem_arena_clear(&f.memory);
    return status;
}
