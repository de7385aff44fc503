#include "nodes/sampling/texts.h"

extern const node_kind lora_node, text_node;

static const node *node_of(const gesso_workflow *w, gesso_value v, value_type type)
{
    return v.id >= 1 && (size_t)v.id <= w->count && w->nodes[v.id - 1]->type == type ? w->nodes[v.id - 1]
                                                                                     : NULL;
}

static const node *model_at(const gesso_workflow *w, const node *n, const char *name)
{
    for (size_t i = 0; i < n->argument_count; i++)
        if (strcmp(n->arguments[i].given.name, name) == 0)
            return node_of(w, n->arguments[i].given.value, VALUE_MODEL);
    return NULL;
}

/* The node of a model's last LoRA, unless `skips_loras`; or else that of the model itself. */
static const node *origin_of(const gesso_workflow *w, const node *n, bool skips_loras)
{
    while (!n->model && (skips_loras || n->kind != &lora_node))
        n = model_at(w, n, "model");
    return n;
}

static bool has_other_loras(const gesso_workflow *w, const node *text, const node *sampled)
{
    const node *own = model_at(w, text, "model");
    const node *last = origin_of(w, own, false), *wanted = origin_of(w, sampled, false);
    return !model_at(w, text, "denoiser") && last != wanted && !(last->model && wanted->model) &&
           origin_of(w, own, true)->model == origin_of(w, sampled, true)->model;
}

/* `copies` has what stands for each earlier conditioning. No kind of conditioning takes a choice, which a
 * node keeps in another form than it is given. */
static gesso_value copy_if_needed(gesso_workflow *w, const node *n, const node *sampled,
                                  const gesso_value *copies)
{
    gesso_argument arguments[WORKFLOW_MAX_ARGUMENTS + 4] = {{"label", .text = n->label},
                                                            {"stage", .text = n->stage}};
    size_t count = 2;
    bool is_needed = n->kind == &text_node && has_other_loras(w, n, sampled);
    if (is_needed)
        arguments[count++] = (gesso_argument){"denoiser", .value = workflow_value(sampled)};
    for (size_t i = 0; i < n->argument_count; i++) {
        gesso_argument *a = &arguments[count++];
        *a = n->arguments[i].given;
        if (!node_of(w, a->value, VALUE_CONDITIONING))
            continue;
        is_needed |= copies[a->value.id - 1].id != a->value.id;
        a->value = copies[a->value.id - 1];
    }
    return workflow_value(is_needed ? workflow_add(w, n->kind, arguments) : n);
}

/* Marks the conditionings that the marked ones are made of, and then replaces each mark by what stands for
 * it. */
static void copy_conditionings(gesso_workflow *w, const node *sampled, gesso_value *copies)
{
    const size_t count = w->count;
    for (size_t i = count; i-- > 0;) {
        for (size_t k = 0; copies[i].id && k < w->nodes[i]->argument_count; k++) {
            const gesso_value part = w->nodes[i]->arguments[k].given.value;
            if (node_of(w, part, VALUE_CONDITIONING))
                copies[part.id - 1] = part;
        }
    }
    for (size_t i = 0; i < count; i++)
        if (copies[i].id)
            copies[i] = copy_if_needed(w, w->nodes[i], sampled, copies);
}

node *texts_add_sampler(gesso_workflow *w, const node_kind *kind, const gesso_argument *arguments)
{
    gesso_argument own[WORKFLOW_MAX_ARGUMENTS + 1] = {{0}};
    gesso_value copies[WORKFLOW_MAX_NODES] = {{0}};
    const node *sampled = NULL;
    size_t count = 0;
    for (; arguments && arguments[count].name && count < WORKFLOW_MAX_ARGUMENTS; count++) {
        own[count] = arguments[count];
        if (strcmp(own[count].name, "model") == 0)
            sampled = node_of(w, own[count].value, VALUE_MODEL);
        else if (node_of(w, own[count].value, VALUE_CONDITIONING))
            copies[own[count].value.id - 1] = own[count].value;
    }
    if (!sampled || arguments[count].name)
        return workflow_add(w, kind, arguments);
    const size_t before = w->count;
    copy_conditionings(w, sampled, copies);
    for (gesso_argument *a = own; a->name; a++)
        if (node_of(w, a->value, VALUE_CONDITIONING) && (size_t)a->value.id <= before &&
            copies[a->value.id - 1].id)
            a->value = copies[a->value.id - 1];
    return workflow_add(w, kind, own);
}
