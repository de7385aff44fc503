/* Indexes a saved workflow and the subgraphs that it uses. */
#include "comfy/saved/editor.h"

#include <stdio.h>

typedef struct sheet_reader {
    const json_t *classes;
    json_t *definitions; /* of subgraphs, by id */
    json_t *sheets;      /* one that is still being read is null */
} sheet_reader;

const char *editor_id(const json_t *id, char text[EDITOR_ID_BYTES])
{
    if (json_is_integer(id))
        snprintf(text, EDITOR_ID_BYTES, "%lld", (long long)json_integer_value(id));
    else
        snprintf(text, EDITOR_ID_BYTES, "%s",
                 json_is_string(id) && json_string_length(id) < EDITOR_ID_BYTES ? json_string_value(id) : "");
    return text;
}

const json_t *editor_sheet_of(const json_t *sheets, const json_t *node)
{
    const char *type = json_string_at(node, "type");
    return *type ? json_object_get(sheets, type) : NULL;
}

const json_t *editor_input_named(const json_t *node, const char *name)
{
    const json_t *input;
    for (size_t i = 0; (input = json_item_at(node, "inputs", i)) != NULL; i++)
        if (strcmp(json_string_at(input, "name"), name) == 0)
            break;
    return input;
}

/* Takes the value. */
static gesso_status put(json_t *sheet, const char *index, const char *key, json_t *value, gesso_error *err)
{
    return json_object_set_new(json_object_get(sheet, index), key, value) == 0 ? GESSO_OK
                                                                               : err_no_memory(err);
}

/* A link is [id, origin, its slot, target, its slot, type], or an object of the same. */
static gesso_status read_link(json_t *sheet, const json_t *saved, gesso_error *err)
{
    enum { ID, ORIGIN, ORIGIN_SLOT, TARGET, TARGET_SLOT, PARTS };
    static const char *const keys[PARTS] = {"id", "origin_id", "origin_slot", "target_id", "target_slot"};
    char parts[PARTS][EDITOR_ID_BYTES];
    for (size_t i = 0; i < PARTS; i++)
        editor_id(json_is_array(saved) ? json_array_get(saved, i) : json_object_get(saved, keys[i]),
                  parts[i]);
    json_t *slot =
        json_is_array(saved) ? json_array_get(saved, ORIGIN_SLOT) : json_object_get(saved, keys[ORIGIN_SLOT]);
    if (!*parts[ID] || !json_is_integer(slot)) /* old editors left null where a link had been */
        return GESSO_OK;
    if (strcmp(parts[TARGET], EDITOR_OUTPUTS_ID) == 0)
        TRY(put(sheet, "outputs", parts[TARGET_SLOT], json_string(parts[ID]), err));
    return put(sheet, "links", parts[ID],
               json_pack("{s:s, s:O}", "origin_id", parts[ORIGIN], "origin_slot", slot), err);
}

/* ---- The widgets of a subgraph's use ---- */

/* The name of the subgraph's input that feeds this widget of one of its nodes, or NULL. */
static const char *input_behind(const json_t *sheet, const char *node_id, const char *widget)
{
    char id[EDITOR_ID_BYTES];
    const json_t *input =
        editor_input_named(json_object_get(json_object_get(sheet, "nodes"), node_id), widget);
    const json_t *link =
        json_object_get(json_object_get(sheet, "links"), editor_id(json_object_get(input, "link"), id));
    if (strcmp(json_string_at(link, "origin_id"), EDITOR_INPUTS_ID) != 0)
        return NULL;
    const size_t slot = (size_t)json_integer_value(json_object_get(link, "origin_slot"));
    return json_string_at(json_item_at(json_object_get(sheet, "saved"), "inputs", slot), "name");
}

/* Older editors list [node, widget] for each value, with -1 for an input of the subgraph. The value for a
 * widget that no input feeds is kept as "NODE widget". */
static bool read_proxies(const json_t *sheet, const json_t *proxies, const json_t *saved, json_t *values)
{
    for (size_t i = 0; i < json_array_size(proxies); i++) {
        char id[EDITOR_ID_BYTES], key[2 * EDITOR_ID_BYTES + 128];
        const json_t *proxy = json_array_get(proxies, i);
        const char *widget = json_string_value(json_array_get(proxy, 1));
        json_t *value = json_array_get(saved, i);
        if (!widget || !value || json_is_null(value))
            continue;
        const char *name = strcmp(editor_id(json_array_get(proxy, 0), id), "-1") == 0
                               ? widget
                               : input_behind(sheet, id, widget);
        snprintf(key, sizeof key, "%s %s", id, widget);
        if (json_object_set_nocheck(values, name ? name : key, value) != 0)
            return false;
    }
    return true;
}

static json_t *read_widgets_of_use(const json_t *sheet, const json_t *node)
{
    const json_t *saved = editor_saved_widgets(node), *proxies = json_at(node, "properties.proxyWidgets");
    json_t *values = json_copy(json_object_get(sheet, "promoted"));
    bool is_whole = values && read_proxies(sheet, proxies, saved, values);
    size_t place = 0;
    for (void *at = json_object_iter(values); at && (json_is_object(saved) || json_array_size(proxies) == 0);
         at = json_object_iter_next(values, at)) {
        json_t *value = json_is_object(saved) ? json_object_get(saved, json_object_iter_key(at))
                                              : json_array_get(saved, place++);
        if (value && !json_is_null(value))
            is_whole &= json_object_iter_set(values, at, value) == 0;
    }
    if (is_whole)
        return values;
    json_decref(values);
    return NULL;
}

/* An input that leads to several widgets starts with the value of the first. */
static gesso_status promote(json_t *sheet, const json_t *input, gesso_error *err)
{
    const json_t *link_id;
    for (size_t i = 0; (link_id = json_item_at(input, "linkIds", i)) != NULL; i++) {
        char id[EDITOR_ID_BYTES];
        const json_t *link = json_object_get(json_object_get(sheet, "links"), editor_id(link_id, id));
        const json_t *target = json_object_get(link, "target");
        const json_t *widgets =
            json_object_get(json_object_get(sheet, "widgets"), json_string_at(link, "target_id"));
        json_t *value = json_object_get(widgets, json_string_at(target, "name"));
        if (value || json_object_get(target, "widget")) /* without a value if its class is unknown */
            return put(sheet, "promoted", json_string_at(input, "name"),
                       value ? json_incref(value) : json_null(), err);
    }
    return GESSO_OK;
}

/* ---- Sheets ---- */

static gesso_status index_node(sheet_reader *r, json_t *sheet, json_t *node, gesso_error *err)
{
    char id[EDITOR_ID_BYTES], link_id[EDITOR_ID_BYTES];
    const char *type = json_string_at(node, "type");
    if (!*editor_id(json_object_get(node, "id"), id) || strchr(id, ':'))
        return err_fail(err, GESSO_BAD_FILE, "a node of type '%.100s' has no valid id", type);
    if (json_object_get(json_object_get(sheet, "nodes"), id))
        return err_fail(err, GESSO_BAD_FILE, "two nodes have the id %s", id);
    const json_t *used = editor_sheet_of(r->sheets, node);
    TRY(put(sheet, "nodes", id, json_incref(node), err));
    TRY(put(sheet, "widgets", id,
            used ? read_widgets_of_use(used, node)
                 : editor_read_widgets(json_object_get(r->classes, type), node),
            err));
    const char *name = json_string_value(json_item_at(node, "widgets_values", 0));
    if (name && strcmp(type, "SetNode") == 0)
        TRY(put(sheet, "setters", name, json_incref(node), err));

    size_t i;
    json_t *input;
    json_array_foreach(json_object_get(node, "inputs"), i, input) {
        json_t *link = json_object_get(json_object_get(sheet, "links"),
                                       editor_id(json_object_get(input, "link"), link_id));
        if (link && (json_object_set(link, "target", input) != 0 ||
                     json_object_set_new(link, "target_id", json_string(id)) != 0))
            return err_no_memory(err);
    }
    return GESSO_OK;
}

static gesso_status index_sheet(sheet_reader *r, json_t *sheet, const json_t *saved, gesso_error *err)
{
    size_t i;
    json_t *item;
    json_array_foreach(json_object_get(saved, "links"), i, item)
        TRY(read_link(sheet, item, err));
    json_array_foreach(json_object_get(saved, "nodes"), i, item)
        TRY(index_node(r, sheet, item, err));
    json_array_foreach(json_object_get(saved, "inputs"), i, item)
        TRY(promote(sheet, item, err));
    return GESSO_OK;
}

/* The subgraphs that it uses are read first. */
static gesso_status read_sheet(sheet_reader *r, const char *id, const json_t *saved, int depth,
                               gesso_error *err)
{
    const json_t *known = json_object_get(r->sheets, id), *node;
    if (json_is_null(known))
        return err_fail(err, GESSO_BAD_FILE, "the subgraph '%.100s' contains itself",
                        json_string_at(saved, "name"));
    if (known)
        return GESSO_OK;
    if (depth > EDITOR_MOST_DEPTH)
        return err_fail(err, GESSO_UNSUPPORTED, "subgraphs are nested more than %d deep", EDITOR_MOST_DEPTH);
    if (json_object_set_new(r->sheets, id, json_null()) != 0)
        return err_no_memory(err);
    for (size_t i = 0; (node = json_item_at(saved, "nodes", i)) != NULL; i++) {
        const char *type = json_string_at(node, "type");
        const json_t *definition = *type ? json_object_get(r->definitions, type) : NULL;
        if (definition)
            TRY(read_sheet(r, type, definition, depth + 1, err));
    }
    json_t *sheet = json_pack("{s:O, s:{}, s:{}, s:{}, s:{}, s:{}, s:{}}", "saved", saved, "nodes", "widgets",
                              "links", "outputs", "setters", "promoted");
    if (json_object_set_new(r->sheets, id, sheet) != 0)
        return err_no_memory(err);
    return index_sheet(r, sheet, saved, err);
}

/* A definition may bring others. They nest no deeper than JSON does. */
static bool gather_definitions(json_t *definitions, const json_t *saved)
{
    size_t i;
    json_t *definition;
    json_array_foreach(json_at(saved, "definitions.subgraphs"), i, definition)
        if (json_object_set(definitions, json_string_at(definition, "id"), definition) != 0 ||
            !gather_definitions(definitions, definition))
            return false;
    return true;
}

gesso_status editor_read_sheets(const json_t *workflow, const json_t *classes, json_t **sheets,
                                gesso_error *err)
{
    sheet_reader r = {classes, json_object(), json_object()};
    const gesso_status status = gather_definitions(r.definitions, workflow)
                                    ? read_sheet(&r, "", workflow, 0, err)
                                    : err_no_memory(err);
    json_decref(r.definitions);
    *sheets = status == GESSO_OK ? r.sheets : NULL;
    if (status != GESSO_OK)
        json_decref(r.sheets);
    return status;
}
