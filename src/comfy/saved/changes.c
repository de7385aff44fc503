/* NODE.INPUT=VALUE: one input of a graph, changed from outside. */
#include "base/str.h"
#include "comfy/saved/editor.h"

#include <stdio.h>
#include <stdlib.h>

enum { LIST_BYTES = 600 };

static void add_to_list(char list[LIST_BYTES], const char *item)
{
    const size_t used = strlen(list);
    if (used + strlen(item) + sizeof ", " <= LIST_BYTES)
        snprintf(list + used, LIST_BYTES - used, "%s%s", used ? ", " : "", item);
}

static gesso_status parse_value(const json_t *input, const char *text, json_t **value, gesso_error *err)
{
    const char *type = json_string_value(json_array_get(input, 0));
    if (type && str_is_listed("INT, FLOAT, BOOLEAN", type)) {
        const bool is_switch = strcmp(type, "BOOLEAN") == 0;
        const bool is_large_seed = !is_switch && *text && !text[strspn(text, "0123456789")];
        *value = json_loads(text, JSON_DECODE_ANY, NULL);
        if (is_switch                  ? json_is_boolean(*value)
            : strcmp(type, "INT") == 0 ? json_is_integer(*value)
                                       : json_is_number(*value))
            return GESSO_OK;
        json_decref(*value);
        if (!is_large_seed)
            return err_fail(err, GESSO_BAD_ARGUMENT, "it needs %s",
                            is_switch                  ? "true or false"
                            : strcmp(type, "INT") == 0 ? "a whole number"
                                                       : "a number such as 0.5");
    }
    *value = json_text(text);
    return *value ? GESSO_OK : err_no_memory(err);
}

static gesso_status set_input(json_t *node, const json_t *classes, const char *name, const char *text,
                              gesso_error *err)
{
    const char *type = json_string_at(node, "class_type"), *key;
    json_t *inputs = json_object_get(node, "inputs"), *value;
    const json_t *input = editor_find_input(json_object_get(classes, type), inputs, name);
    if (!input && !json_object_get(inputs, name)) {
        char names[LIST_BYTES] = "";
        json_object_foreach(inputs, key, value)
            add_to_list(names, key);
        return err_fail(err, GESSO_BAD_ARGUMENT, "this %.100s has no such input. It has: %s", type, names);
    }
    TRY(parse_value(input, text, &value, err));
    return json_object_set_new(inputs, name, value) == 0
               ? GESSO_OK
               : err_fail(err, GESSO_BAD_FILE, "the node has no inputs");
}

/* A node is named by its id, or else by a title or a class that it alone has. `found` is NULL if none is. */
static gesso_status find_node(json_t *graph, const char *name, json_t **found, gesso_error *err)
{
    char ids[LIST_BYTES] = "";
    int count = 0;
    const char *id;
    json_t *node;
    *found = json_object_get(graph, name);
    for (int by_class = 0; by_class < 2 && !*found; by_class++)
        json_object_foreach(graph, id, node)
            if (strcmp(by_class ? json_string_at(node, "class_type")
                                : json_string_at(json_at(node, "_meta"), "title"),
                       name) == 0) {
                *found = node;
                count++;
                add_to_list(ids, id);
            }
    return count <= 1
               ? GESSO_OK
               : err_fail(err, GESSO_BAD_ARGUMENT, "%d nodes have that name. Use an id: %s", count, ids);
}

/* Names those that have the input that seems to be meant. */
static gesso_status refuse_node(json_t *graph, const char *name, gesso_error *err)
{
    const char *input = strrchr(name, '.') ? strrchr(name, '.') + 1 : name, *id;
    char others[LIST_BYTES] = "", item[LIST_BYTES];
    const json_t *node;
    json_object_foreach(graph, id, node) {
        snprintf(item, sizeof item, "%.200s.%.100s (%.100s)", id, input,
                 json_string_at(json_at(node, "_meta"), "title"));
        if (json_object_get(json_object_get(node, "inputs"), input))
            add_to_list(others, item);
    }
    return err_fail(err, GESSO_BAD_ARGUMENT, "the workflow has no such node%s%s", *others ? ". It has " : "",
                    others);
}

static gesso_status apply(json_t *graph, const json_t *classes, const json_t *aliases, char *name,
                          const char *text, gesso_error *err)
{
    const json_t *target;
    for (size_t i = 0; (target = json_item_at(aliases, name, i)) != NULL; i++)
        TRY(set_input(json_object_get(graph, json_string_value(json_array_get(target, 0))), classes,
                      json_string_value(json_array_get(target, 1)), text, err));
    if (json_object_get(aliases, name))
        return GESSO_OK;
    for (char *dot = strchr(name, '.'); dot;
         dot = strchr(dot + 1, '.')) { /* titles and inputs have dots too */
        json_t *node;
        *dot = '\0';
        TRY(find_node(graph, name, &node, err));
        if (node)
            return set_input(node, classes, dot + 1, text, err);
        *dot = '.';
    }
    return refuse_node(graph, name, err);
}

gesso_status editor_apply_change(json_t *graph, const json_t *classes, const json_t *aliases,
                                 const char *change, gesso_error *err)
{
    char name[LIST_BYTES];
    const size_t bytes = strcspn(change, "=");
    if (!change[bytes] || bytes >= sizeof name)
        return err_fail(err, GESSO_BAD_ARGUMENT, "'%.200s' is not NODE.INPUT=VALUE, such as 3.seed=42",
                        change);
    snprintf(name, sizeof name, "%.*s", (int)bytes, change);
    return apply(graph, classes, aliases, name, change + bytes + 1, err) == GESSO_OK
               ? GESSO_OK
               : err_blame(err, "cannot set %.*s", (int)bytes, change);
}
