/* The classes as ComfyUI's /object_info describes them. */
#include "comfy/schema.h"
#include "comfy/session.h"

#include <math.h>
#include <stdlib.h>

/* jansson's integers end at 2^63 - 1. This one stands for 2^64 - 1 until the text is written. */
#define WIDEST_STAND_IN 1844674407370955161
#define WIDEST_STAND_IN_TEXT ": 1844674407370955161"

typedef struct describer {
    const gesso_comfy *comfy;
    json_t *listings; /* by kind, so that each folder is read once */
    gesso_error failure;
} describer;

static json_t *list_of(const char *choices)
{
    json_t *list = json_array();
    char item[STR_ITEM_BYTES];
    for (int i = 0; comfy_list_item(choices, i, item); i++)
        json_push(&list, json_string(item));
    return list;
}

static json_t *files_of(describer *d, const char *kind)
{
    json_t *names;
    if (!json_object_get(d->listings, kind) && folders_list(d->comfy, kind, &names, &d->failure) == GESSO_OK)
        json_object_set_new(d->listings, kind, names);
    return json_incref(json_object_get(d->listings, kind));
}

static json_t *whole(double number)
{
    return json_integer(fabs(number) < 0x1p63 ? (json_int_t)number : number > 0 ? INT64_MAX : -INT64_MAX);
}

static json_t *series_template(const comfy_input *in)
{
    json_t *names = json_array();
    for (int i = 0; i < (int)in->most; i++)
        json_push(&names, json_sprintf("%s%d", in->text, (int)in->usual + i));
    json_t *template =
        json_pack("{s{s{s[s{}]}} si}", "input", "required", "image", in->type, "min", (int)in->least);
    json_t *naming = in->usual == 0 ? json_pack("{ss si}", "prefix", in->text, "max", (int)in->most)
                                    : json_pack("{sO}", "names", names);
    json_decref(names);
    if (json_object_update_new(template, naming) == 0)
        return json_pack("{so}", "template", template);
    json_decref(template);
    return NULL;
}

static json_t *options_of(const comfy_input *in)
{
    switch (in->form) {
    case COMFY_WHOLE:
        return json_pack("{so so so so}", "default", whole(in->usual), "min", whole(in->least), "max",
                         whole(in->most), "step", whole(in->step));
    case COMFY_SEED:
        return json_pack("{si si sI}", "default", 0, "min", 0, "max", (json_int_t)WIDEST_STAND_IN);
    case COMFY_REAL:
        return json_pack("{sf sf sf sf}", "default", in->usual, "min", in->least, "max", in->most, "step",
                         in->step);
    case COMFY_SWITCH: return json_pack("{sb}", "default", in->usual != 0);
    case COMFY_SERIES: return series_template(in);
    default: break;
    }
    if (in->is_matched)
        return json_pack("{s{ss ss}}", "template", "template_id", "type", "allowed_types", in->type);
    return json_pack("{ss*}", "default", in->text);
}

/* The inputs of a mode's choice have the newer spelling of a choice, as they do in ComfyUI. */
static json_t *describe_plain(describer *d, const comfy_input *in)
{
    json_t *options = options_of(in), *type;
    if (in->form == COMFY_CHOICE && in->when) {
        json_object_set_new(options, "options", list_of(in->choices));
        type = json_string("COMBO");
    } else if (in->form == COMFY_CHOICE) {
        type = list_of(in->choices);
    } else if (in->form == COMFY_MODEL_FILE || in->form == COMFY_PICTURE_FILE) {
        type = files_of(d, in->folder ? in->folder : "input");
    } else {
        type = json_string(in->form == COMFY_SERIES ? "COMFY_AUTOGROW_V3"
                           : in->is_matched         ? COMFY_MATCHED
                                                    : in->type);
    }
    if (in->options)
        json_object_update_new(options, json_loads(in->options, 0, NULL));
    return json_pack("[oo]", type, options);
}

static bool add_input(json_t *groups, const comfy_input *in, const char *name, json_t *described)
{
    const char *group = in->is_optional ? "optional" : "required";
    if (!json_object_get(groups, group))
        json_object_set_new(groups, group, json_object());
    return json_object_set_new(json_object_get(groups, group), name, described) == 0;
}

static json_t *describe_mode(describer *d, const comfy_input *mode)
{
    json_t *choices = json_array();
    char key[STR_ITEM_BYTES];
    bool is_whole = true;
    for (int i = 0; comfy_list_item(mode->choices, i, key); i++) {
        json_t *groups = json_pack("{s{}}", "required");
        for (const comfy_input *in = mode + 1; in->when; in++)
            if (comfy_list_find(in->when, key) >= 0)
                is_whole &= add_input(groups, in, in->name + strlen(mode->name) + 1, describe_plain(d, in));
        json_push(&choices, json_pack("{ss so}", "key", key, "inputs", groups));
    }
    return json_pack("[s{so}]", is_whole ? mode->type : NULL, "options", choices);
}

static json_t *order_of(json_t *groups)
{
    json_t *order = json_object(), *group;
    const char *name;
    json_object_foreach(groups, name, group) {
        json_t *names = json_array();
        for (void *at = json_object_iter(group); at; at = json_object_iter_next(group, at))
            json_push(&names, json_string(json_object_iter_key(at)));
        json_object_set_new(order, name, names);
    }
    return order;
}

static json_t *describe_class(describer *d, const comfy_class *k, const char *category)
{
    json_t *groups = json_pack("{s{}}", "required");
    bool is_whole = true;
    for (const comfy_input *in = k->inputs; in && in->name; in++)
        if (!in->when)
            is_whole &= add_input(groups, in, in->name,
                                  (in->form == COMFY_MODE ? describe_mode : describe_plain)(d, in));
    json_t *types = json_array(), *names = json_array(), *lists = json_array(), *matches = json_array();
    char type[STR_ITEM_BYTES], name[STR_ITEM_BYTES];
    for (int i = 0; comfy_class_output(k, i, type, name); i++) {
        json_push(&types, json_string(type));
        json_push(&names, json_string(name));
        json_push(&lists, json_false());
        json_push(&matches, strcmp(type, COMFY_MATCHED) == 0 ? json_string("type") : json_null());
    }
    json_t *order = order_of(groups);
    return json_pack("{so so so so so so ss ss ss ss ss sb}", "input", groups, "input_order", order, "output",
                     types, "output_is_list", lists, "output_name", names, "output_matchtypes", matches,
                     "name", is_whole ? k->name : NULL, "display_name", k->name, "description",
                     k->refusal ? k->refusal : "", "python_module", "nodes", "category", category,
                     "output_node", k->is_output);
}

/* Writes the document, with the seeds' true limit. A file's name cannot pass for the stand-in, as its line
 * does not end there. */
static gesso_status write_document(const json_t *all, char **json, gesso_error *err)
{
    char *text = json_dumps(all, JSON_INDENT(1) | JSON_REAL_PRECISION(9));
    byte_buffer out = {.heap = &(mem_heap){0}, .failed = !text};
    const char *at = text;
    for (const char *found; at && (found = strstr(at, WIDEST_STAND_IN_TEXT ",\n")) != NULL;) {
        buffer_append(&out, at, (size_t)(found - at));
        buffer_print(&out, ": %llu", (unsigned long long)UINT64_MAX);
        at = found + strlen(WIDEST_STAND_IN_TEXT);
    }
    buffer_print(&out, "%s", at ? at : "");
    free(text);
    return (*json = buffer_take_text(&out)) ? GESSO_OK : err_no_memory(err);
}

gesso_status gesso_comfy_object_info(const gesso_comfy *comfy, const char *class_name, int with_refused,
                                     char **json, gesso_error *err)
{
    describer d = {comfy, .listings = json_object()};
    json_t *all = json_object();
    bool is_whole = all != NULL;
    *json = NULL;
    for (size_t i = 0; comfy_subject_at(i); i++) {
        const comfy_subject *subject = comfy_subject_at(i);
        for (const comfy_class *k = subject->classes; k < subject->classes + subject->count; k++)
            if ((with_refused || !k->refusal) && (!class_name || strcmp(class_name, k->name) == 0))
                is_whole &= json_object_set_new(all, k->name, describe_class(&d, k, subject->category)) == 0;
    }
    const gesso_status status = d.failure.status ? err_fail(err, d.failure.status, "%s", d.failure.message)
                                : is_whole       ? write_document(all, json, err)
                                                 : err_no_memory(err);
    json_decref(d.listings);
    json_decref(all);
    return status;
}
