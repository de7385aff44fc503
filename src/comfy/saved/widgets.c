/* The editor saves the values of a node's widgets as a list, in the order of the class's inputs and with
 * extra places for its own controls. Newer editors save them by name too, and then read those. */
#include "base/str.h"
#include "comfy/saved/editor.h"

#include <stdio.h>

enum { NAME_BYTES = 256 };

static const char *const groups[] = {"required", "optional"};

/* An input is [type, options]. A choice may have the list of its values in place of the type. */
static const char *type_of(const json_t *input)
{
    const json_t *type = json_array_get(input, 0),
                 *widget = json_object_get(json_array_get(input, 1), "widgetType");
    return json_is_string(widget) ? json_string_value(widget)
           : json_is_string(type) ? json_string_value(type)
                                  : "COMBO";
}

static bool is_widget(const json_t *input)
{
    const json_t *options = json_array_get(input, 1);
    if (json_is_true(json_object_get(options, "forceInput")))
        return false;
    return json_is_true(json_object_get(options, "socketless")) ||
           str_is_listed("INT, FLOAT, STRING, BOOLEAN, COMBO, COMFY_DYNAMICCOMBO_V3, COLOR, BOUNDING_BOXES",
                         type_of(input));
}

/* The editor follows a seed with what to do after each run, and such a choice with a filter too. */
static size_t count_controls(const json_t *input, const char *name)
{
    const json_t *control = json_object_get(json_array_get(input, 1), "control_after_generate");
    if (strcmp(type_of(input), "COMBO") == 0)
        return control && !json_is_false(control) ? 2 : 0;
    if (strcmp(type_of(input), "INT") == 0)
        return control ? !json_is_false(control) : str_is_listed("seed, noise_seed", name);
    return 0;
}

static json_t *default_of(const json_t *input)
{
    const json_t *options = json_array_get(input, 1), *stated = json_object_get(options, "default");
    const json_t *first = json_is_array(json_array_get(input, 0))
                              ? json_array_get(json_array_get(input, 0), 0)
                              : json_item_at(options, "options", 0);
    if (stated || first)
        return json_deep_copy(stated                  ? stated
                              : json_is_object(first) ? json_object_get(first, "key")
                                                      : first);
    if (strcmp(type_of(input), "IMAGECOMPARE") == 0)
        return json_pack("[s, s]", "", "");
    return str_is_listed("INT, FLOAT", type_of(input)) ? json_integer(0)
           : strcmp(type_of(input), "BOOLEAN") == 0    ? json_false()
                                                       : json_string("");
}

/* The inputs that a dynamic choice brings with it, or NULL. */
static const json_t *inputs_of_choice(const json_t *input, const json_t *choice)
{
    const json_t *option;
    for (size_t i = 0; (option = json_item_at(json_array_get(input, 1), "options", i)) != NULL; i++)
        if (json_equal(json_object_get(option, "key"), choice))
            return json_object_get(option, "inputs");
    return NULL;
}

typedef struct widget_reader {
    json_t *saved; /* a list, or an object */
    size_t place;
    json_t *values;
} widget_reader;

/* It goes as deep as the class's dynamic choices nest. */
static bool read_inputs(widget_reader *r, const json_t *inputs, const char *prefix)
{
    for (size_t i = 0; i < COUNT(groups); i++) {
        const char *key;
        const json_t *input;
        json_object_foreach(json_object_get(inputs, groups[i]), key, input) {
            char name[NAME_BYTES];
            if (!is_widget(input))
                continue;
            snprintf(name, sizeof name, "%s%s%s", prefix, *prefix ? "." : "", key);
            json_t *saved = json_is_object(r->saved) ? json_object_get(r->saved, name)
                                                     : json_array_get(r->saved, r->place);
            json_t *value = saved && !json_is_null(saved) ? json_incref(saved) : default_of(input);
            r->place += 1 + count_controls(input, name);
            if (json_object_set_new(r->values, name, value) != 0 ||
                !read_inputs(r, inputs_of_choice(input, value), name))
                return false;
        }
    }
    return true;
}

json_t *editor_saved_widgets(const json_t *node)
{
    json_t *named = json_object_get(node, "widgets_values_named");
    return json_is_object(named) ? named : json_object_get(node, "widgets_values");
}

json_t *editor_read_widgets(const json_t *class, const json_t *node)
{
    widget_reader r = {.saved = editor_saved_widgets(node)};
    if (!class)
        return json_is_object(r.saved) ? json_copy(r.saved) : json_object();
    r.values = json_object();
    if (r.values && read_inputs(&r, json_object_get(class, "input"), ""))
        return r.values;
    json_decref(r.values);
    return NULL;
}

const json_t *editor_find_input(const json_t *class, const json_t *values, const char *name)
{
    const json_t *inputs = json_object_get(class, "input");
    for (const char *part = name;; part += strcspn(part, ".") + 1) {
        const size_t bytes = strcspn(part, ".");
        const json_t *input = NULL;
        for (size_t i = 0; i < COUNT(groups) && !input; i++)
            input = json_object_getn(json_object_get(inputs, groups[i]), part, bytes);
        if (!input || !part[bytes])
            return input;
        inputs = inputs_of_choice(input, json_object_getn(values, name, (size_t)(part - name) + bytes));
    }
}
