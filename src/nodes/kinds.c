/* The table of kinds of node. */
#include "nodes/sampling/texts.h"

#include <stdio.h>

/* A row for each kind. Its file defines NAME_node. */
#define KINDS(ROW)     \
    ROW(canny)         \
    ROW(coarsen)       \
    ROW(combine)       \
    ROW(control)       \
    ROW(crop)          \
    ROW(decode)        \
    ROW(depth)         \
    ROW(detect)        \
    ROW(detected_mask) \
    ROW(during)        \
    ROW(empty)         \
    ROW(encode)        \
    ROW(fill)          \
    ROW(lora)          \
    ROW(paste)         \
    ROW(region)        \
    ROW(resize)        \
    ROW(resize_latent) \
    ROW(resume)        \
    ROW(sample)        \
    ROW(save)          \
    ROW(seamless)      \
    ROW(srgb)          \
    ROW(text)          \
    ROW(upscale)       \
    ROW(zoom_in)       \
    ROW(zoom_out)

#define DECLARE(name) extern const node_kind name##_node;
#define LIST(name) &name##_node,

KINDS(DECLARE)
static const node_kind *const kinds[] = {KINDS(LIST)};

gesso_value gesso_workflow_add(gesso_workflow *workflow, const char *kind, const gesso_argument *arguments)
{
    char known[1024] = "";
    for (size_t i = 0; i < COUNT(kinds); i++)
        if (kind && strcmp(kinds[i]->name, kind) == 0)
            return workflow_value(
                (kinds[i]->describe ? texts_add_sampler : workflow_add)(workflow, kinds[i], arguments));
    for (size_t i = 0; i < COUNT(kinds); i++)
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", i ? ", " : "", kinds[i]->name);
    if (workflow->error.status == GESSO_OK)
        err_set(&workflow->error, GESSO_BAD_ARGUMENT, "there is no kind of node '%.100s'. There are: %s.",
                kind ? kind : "", known);
    return (gesso_value){0};
}

static json_t *number_or_null(bool applies, double number)
{
    return applies && isfinite(number) ? json_real(number) : json_null();
}

static json_t *describe_parameter(const node_parameter *p)
{
    static const char *const types[] = {"value",  "values", "whole", "real",   "switch",
                                        "choice", "text",   "seed",  "numbers"};
    json_t *accepts = json_array(), *choices = json_array();
    for (unsigned type = 1; type <= p->accepts; type *= 2)
        if (p->accepts & type)
            json_push(&accepts, json_string(workflow_type_name((value_type)type)));
    for (int i = 0; p->choices && p->choices(i); i++)
        json_push(&choices, json_string(p->choices(i)));
    bool is_number = p->type == PARAMETER_WHOLE || p->type == PARAMETER_REAL;
    return json_pack("{ss ss sb so so so so}", "name", p->name, "type", types[p->type], "required",
                     p->is_required, "accepts", accepts, "choices", choices, "least",
                     number_or_null(is_number, p->least), "most", number_or_null(is_number, p->most));
}

gesso_status gesso_node_kinds(char **json, gesso_error *err)
{
    json_t *list = json_array();
    for (size_t i = 0; i < COUNT(kinds); i++) {
        json_t *parameters = json_array();
        for (const node_parameter *p = kinds[i]->parameters; p->name; p++)
            json_push(&parameters, describe_parameter(p));
        json_push(&list, json_pack("{ss ss ss so}", "name", kinds[i]->name, "summary", kinds[i]->summary,
                                   "gives", workflow_type_name(kinds[i]->gives), "parameters", parameters));
    }
    return json_finish(json_pack("{so}", "kinds", list), json, err);
}
