/* Turns a graph into a workflow, a node at a time. */
#include "comfy/compile.h"

#include <stdarg.h>
#include <stdio.h>

#define MOST_BYTES (256 * MIB) /* of descriptions and texts */

const node_parameter comfy_task_inputs[] = {{"inputs", PARAMETER_VALUES, .accepts = ~0U}, {0}};

void comfy_warn(const comfy_call *c, const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (c->options->on_warning)
        c->options->on_warning(message, c->options->user);
}

void *comfy_alloc(comfy_call *c, size_t count, size_t item_bytes)
{
    if (c->memory.bytes > MOST_BYTES)
        comfy_fail(c, GESSO_BAD_ARGUMENT, "the graph's texts and lists take more than %d MiB",
                   (int)(MOST_BYTES / MIB));
    void *items = comfy_ok(c) ? mem_arena_alloc(&c->memory, MAX(count, 1), item_bytes) : NULL;
    if (!items)
        comfy_fail(c, GESSO_NO_MEMORY, "out of host memory");
    return items;
}

void *comfy_copy(comfy_call *c, const void *data, size_t bytes)
{
    void *copy = comfy_alloc(c, bytes, 1);
    return copy && bytes > 0 ? memcpy(copy, data, bytes) : copy;
}

bool comfy_hold(comfy_call *c, comfy_held **list, void *item)
{
    comfy_held *held = item ? comfy_copy(c, &(comfy_held){item, *list}, sizeof *held) : NULL;
    *list = held ? held : *list;
    return held != NULL;
}

/* ---- Inputs ---- */

static const comfy_argument *find_argument(const comfy_call *c, const char *name, int nth)
{
    for (const comfy_argument *a = c->node->arguments; a < c->node->arguments + c->node->argument_count; a++)
        if (strcmp(a->input->name, name) == 0 && nth-- == 0)
            return a;
    return NULL;
}

static int output_count(const comfy_class *k)
{
    char item[STR_ITEM_BYTES];
    int count = 0;
    while (comfy_list_item(k->outputs, count, item))
        count++;
    return count;
}

const comfy_value *comfy_series_at(const comfy_call *c, const char *name, int index)
{
    const comfy_argument *a = find_argument(c, name, index);
    if (!a || !a->source.type)
        return NULL;
    return c->values[c->node - c->graph->nodes] + output_count(c->node->class) + (a - c->node->arguments);
}

const comfy_value *comfy_input_at(const comfy_call *c, const char *name)
{
    return comfy_series_at(c, name, 0);
}

const char *comfy_type_at(const comfy_call *c, const char *name)
{
    return find_argument(c, name, 0)->source.type;
}

double comfy_real(const comfy_call *c, const char *name)
{
    const comfy_value *v = comfy_input_at(c, name);
    return v ? v->scalar.number : find_argument(c, name, 0)->input->usual;
}

int comfy_whole(const comfy_call *c, const char *name)
{
    return comfy_round(comfy_real(c, name));
}

bool comfy_is_on(const comfy_call *c, const char *name)
{
    return comfy_real(c, name) != 0;
}

const char *comfy_text(const comfy_call *c, const char *name)
{
    const comfy_value *v = comfy_input_at(c, name);
    const char *text = v ? v->scalar.text : find_argument(c, name, 0)->input->text;
    return text ? text : "";
}

int comfy_choice(const comfy_call *c, const char *name)
{
    const int index = comfy_list_find(find_argument(c, name, 0)->input->choices, comfy_text(c, name));
    return MAX(index, 0);
}

const char *comfy_path(comfy_call *c, const char *name)
{
    const char *path = "";
    if (comfy_ok(c))
        folders_find_model(c->graph->comfy, &c->memory, find_argument(c, name, 0)->input->folder,
                           comfy_text(c, name), &path, comfy_error(c));
    return path;
}

comfy_tensor comfy_tensor_at(const comfy_call *c, const char *name)
{
    const comfy_value *v = comfy_input_at(c, name);
    return v ? v->tensor : COMFY_NO_TENSOR;
}

/* ---- The workflow's nodes ---- */

static gesso_value find_recipe(const comfy_call *c, digest recipe)
{
    for (size_t i = 0; comfy_ok(c) && i < c->workflow->count; i++)
        if (digest_equals(c->recipes[i], recipe))
            return (gesso_value){(int)i + 1};
    return (gesso_value){0};
}

static gesso_value note_recipe(comfy_call *c, digest recipe, gesso_value added)
{
    if (added.id) {
        c->recipes[added.id - 1] = recipe;
        c->owners[added.id - 1] = c->node;
    }
    return added;
}

gesso_value comfy_add(comfy_call *c, const char *kind, const gesso_argument *arguments)
{
    digest recipe = {0};
    digest_add(&recipe, kind, strlen(kind));
    for (const gesso_argument *a = arguments; a->name; a++) {
        digest_add(&recipe, a->name, strlen(a->name));
        digest_add(&recipe, a->text, a->text ? strlen(a->text) : 0);
        digest_add(&recipe, a->numbers, a->count * sizeof *a->numbers);
        DIGEST_ADD(&recipe, a->value);
        DIGEST_ADD(&recipe, a->number);
        DIGEST_ADD(&recipe, a->seed);
    }
    const gesso_value known = find_recipe(c, recipe);
    return known.id ? known : note_recipe(c, recipe, gesso_workflow_add(c->workflow, kind, arguments));
}

gesso_value comfy_add_task(comfy_call *c, const node_kind *kind, const void *payload, digest key,
                           const gesso_value *inputs, size_t count)
{
    digest recipe = key;
    digest_add(&recipe, kind->name, strlen(kind->name));
    digest_add(&recipe, inputs, count * sizeof *inputs);
    const gesso_value known = kind->has_effect ? (gesso_value){0} : find_recipe(c, recipe);
    gesso_argument *arguments = known.id ? NULL : comfy_alloc(c, count + 1, sizeof *arguments);
    if (!arguments)
        return known;
    for (size_t i = 0; i < count; i++)
        arguments[i] = (gesso_argument){"inputs", .value = inputs[i]};
    node *n = workflow_add(c->workflow, kind, arguments);
    if (n) {
        n->payload = payload;
        n->payload_key = key;
    }
    return note_recipe(c, recipe, workflow_value(n));
}

gesso_value comfy_add_model(comfy_call *c, gesso_model *opened)
{
    if (!opened)
        return (gesso_value){0};
    digest recipe = {0};
    DIGEST_ADD(&recipe, opened->serial);
    const gesso_value known = find_recipe(c, recipe);
    return known.id ? known : note_recipe(c, recipe, gesso_workflow_model(c->workflow, opened));
}

gesso_value comfy_add_picture(comfy_call *c, const gesso_image *image)
{
    return note_recipe(c, (digest){0},
                       gesso_workflow_picture(c->workflow, &(gesso_picture){.image = *image}));
}

/* ---- The whole ---- */

static bool is_widget(const comfy_input *in)
{
    return in->form != COMFY_LINK && in->form != COMFY_SERIES;
}

static void compile_node(comfy_call *c, const comfy_node *n)
{
    const size_t outputs = (size_t)output_count(n->class);
    comfy_value *values = c->values[n - c->graph->nodes] =
        comfy_alloc(c, outputs + n->argument_count, sizeof *values);
    for (size_t i = 0; values && comfy_ok(c) && i < n->argument_count; i++) {
        const comfy_argument *a = &n->arguments[i];
        const comfy_node *maker = a->source.node;
        values[outputs + i] = maker ? c->values[maker - c->graph->nodes][a->source.slot]
                                    : (comfy_value){.scalar = a->source.constant};
        if (maker && is_widget(a->input) &&
            scalar_check(c->graph->comfy, a->input, values[outputs + i].scalar, comfy_error(c)))
            err_prefix(comfy_error(c), "%s", a->name);
    }
    if (comfy_ok(c))
        n->class->compile(c, values);
}

/* A class that saves pictures would otherwise be passed over in silence. */
static void warn_of_strangers(const comfy_call *c)
{
    enum { MOST_WARNINGS = 8 };
    int count = 0;
    for (const comfy_node *n = c->graph->nodes; n < c->graph->nodes + c->graph->count; n++)
        if (!n->class && count++ < MOST_WARNINGS)
            comfy_warn(c, "node %.100s is left out: Gesso has no class '%.100s', and no output needs it",
                       n->id, n->class_name);
}

gesso_status comfy_compile(comfy_call *c, gesso_error *err)
{
    const gesso_comfy_graph *g = c->graph;
    c->memory.heap = c->png_texts.heap = &c->heap;
    TRY(gesso_workflow_create(c->stock->runtime, &c->workflow, err));
    c->workflow->names_nodes = false;
    c->workflow->caches_last_sampler = true;
    c->values = comfy_alloc(c, g->count, sizeof(comfy_value *));
    c->showings = comfy_alloc(c, g->count, sizeof *c->showings);
    warn_of_strangers(c);
    for (size_t i = 0; i < g->order_count && comfy_ok(c); i++)
        if (g->order[i]->class->compile)
            compile_node(c, c->node = g->order[i]);
    return gesso_workflow_check(c->workflow, err);
}

void comfy_call_clear(comfy_call *c)
{
    for (const comfy_held *held = c->files; held; held = held->next)
        files_close(c->workflow->runtime, held->item);
    for (const comfy_held *held = c->prompts; held; held = held->next)
        model_prompt_clear(held->item);
    for (size_t i = 0; c->showings && i < c->graph->count; i++)
        json_decref(c->showings[i].output);
    gesso_workflow_destroy(c->workflow);
    mem_free(c->png_texts.data);
    mem_arena_clear(&c->memory);
}
