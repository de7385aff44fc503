#include "workflow/workflow.h"

#include "sample/names.h"

#include <stdio.h>

gesso_status gesso_workflow_create(gesso_runtime *runtime, gesso_workflow **workflow, gesso_error *err)
{
    gesso_workflow *w = *workflow = mem_alloc(&runtime->heap, 1, sizeof *w);
    if (!w)
        return err_no_memory(err);
    w->runtime = runtime;
    w->references = 1;
    w->memory.heap = &runtime->heap;
    w->names_nodes = true;
    runtime->references++;
    return GESSO_OK;
}

void gesso_workflow_destroy(gesso_workflow *workflow)
{
    if (!workflow || --workflow->references > 0)
        return;
    gesso_runtime *rt = workflow->runtime;
    for (size_t i = 0; i < workflow->count; i++)
        gesso_model_close(workflow->nodes[i]->model);
    rt->host.held_bytes -= workflow->held_bytes;
    mem_free(workflow->nodes);
    mem_arena_clear(&workflow->memory);
    mem_free(workflow);
    gesso_runtime_close(rt);
}

gesso_status gesso_workflow_check(const gesso_workflow *workflow, gesso_error *err)
{
    if (workflow->error.status != GESSO_OK && err)
        *err = workflow->error;
    return workflow->error.status;
}

const char *workflow_type_name(value_type type)
{
    switch (type) {
    case VALUE_MODEL: return "model";
    case VALUE_UPSCALER: return "upscaler";
    case VALUE_CONDITIONING: return "conditioning";
    case VALUE_LATENT: return "latent";
    case VALUE_PICTURE: return "picture";
    case VALUE_MASK: return "mask";
    case VALUE_CONTROL: return "control";
    case VALUE_VISION: return "vision model";
    case VALUE_DETECTIONS: return "list of detections";
    case VALUE_TENSOR: return "tensor";
    case VALUE_FILE: return "file";
    case VALUE_LIKE_INPUT: break;
    }
    return "like its input";
}

void workflow_blame(gesso_workflow *w, const node *n, gesso_error *err)
{
    w->blamed.id = n->id;
    if (n->label && *n->label)
        err_prefix(err, "%.200s", n->label);
    else if (!n->label && w->names_nodes)
        err_prefix(err, "node %d (%s)", n->id, n->kind->name);
}

void *workflow_copy(gesso_workflow *w, const void *data, size_t bytes)
{
    if (w->error.status != GESSO_OK)
        return NULL;
    void *copy = mem_arena_alloc(&w->memory, bytes, 1);
    if (!copy) {
        (void)err_no_memory(&w->error);
        return NULL;
    }
    w->held_bytes += (int64_t)bytes;
    w->runtime->host.held_bytes += (int64_t)bytes;
    return memcpy(copy, data, bytes);
}

const node *workflow_find(gesso_workflow *w, gesso_value v)
{
    if (w->error.status != GESSO_OK)
        return NULL;
    if (v.id >= 1 && (size_t)v.id <= w->count)
        return w->nodes[v.id - 1];
    err_set(&w->error, GESSO_BAD_ARGUMENT, "the workflow has no value %d", v.id);
    return NULL;
}

void gesso_workflow_keep(gesso_workflow *workflow, gesso_value kept)
{
    if (workflow_find(workflow, kept) && !workflow->nodes[kept.id - 1]->kept_as)
        workflow->nodes[kept.id - 1]->kept_as = ++workflow->kept_count;
}

/* ---- Arguments. Their failures go to the workflow's error ---- */

static gesso_status find_parameter(const node_kind *kind, const char *name, const node_parameter **result,
                                   gesso_error *err)
{
    char known[512] = "";
    for (const node_parameter *p = kind->parameters; p && p->name; p++) {
        *result = p;
        if (strcmp(p->name, name) == 0)
            return GESSO_OK;
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s, ", p->name);
    }
    return err_fail(err, GESSO_BAD_ARGUMENT, "it has no parameter '%.100s'. It takes %slabel and stage.",
                    name, known);
}

/* A member that is set must be the parameter's own, or the argument would be dropped in silence. */
static gesso_status check_member(const node_parameter *p, const gesso_argument *a, bool *is_given,
                                 gesso_error *err)
{
    enum { VALUE, NUMBER, TEXT, SEED, NUMBERS, MEMBERS };
    static const char *const names[MEMBERS] = {"a value", "a number", "text", "a seed", "numbers"};
    static const int members[] = {
        [PARAMETER_VALUE] = VALUE, [PARAMETER_VALUES] = VALUE,  [PARAMETER_WHOLE] = NUMBER,
        [PARAMETER_REAL] = NUMBER, [PARAMETER_SWITCH] = NUMBER, [PARAMETER_CHOICE] = TEXT,
        [PARAMETER_TEXT] = TEXT,   [PARAMETER_SEED] = SEED,     [PARAMETER_NUMBERS] = NUMBERS};
    const bool is_set[MEMBERS] = {a->value.id != 0, a->number != 0 && !isnan(a->number), a->text != NULL,
                                  a->seed != 0, a->numbers && a->count > 0};
    int own = members[p->type];
    for (int i = 0; i < MEMBERS; i++)
        if (is_set[i] && i != own)
            return err_fail(err, GESSO_BAD_ARGUMENT, "%s takes %s, not %s", p->name, names[own], names[i]);
    *is_given = own == NUMBER ? !isnan(a->number) : own == SEED || is_set[own];
    return GESSO_OK;
}

static gesso_status check_value(gesso_workflow *w, const node_parameter *p, gesso_value v)
{
    const node *maker = workflow_find(w, v);
    if (!maker || (maker->type & p->accepts))
        return w->error.status;
    return err_fail(&w->error, GESSO_BAD_ARGUMENT, "%s takes the type %s, but node %d (%s) gives the type %s",
                    p->name, workflow_type_name((value_type)(p->accepts & -p->accepts)), maker->id,
                    maker->kind->name, workflow_type_name(maker->type));
}

static gesso_status check_number(const node_parameter *p, double number, gesso_error *err)
{
    double least = p->least, most = p->type == PARAMETER_SWITCH ? 1 : p->most;
    if (number < least || number > most || (p->type != PARAMETER_REAL && number != floor(number)))
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s is %g, but it must be %sfrom %.10g to %.10g", p->name,
                        number, p->type == PARAMETER_REAL ? "" : "a whole number ", least, most);
    return GESSO_OK;
}

static gesso_status copy_text(gesso_workflow *w, const char *name, const char *text, const char **copy)
{
    if (text && strlen(text) > WORKFLOW_MAX_TEXT_BYTES)
        return err_fail(&w->error, GESSO_BAD_ARGUMENT, "%s has %zu bytes; the limit is 1 MiB", name,
                        strlen(text));
    *copy = text ? workflow_copy(w, text, strlen(text) + 1) : NULL;
    return w->error.status;
}

/* Checks it, and makes it the workflow's own. */
static gesso_status take_argument(gesso_workflow *w, const node_parameter *p, gesso_argument *a)
{
    int index;
    a->name = p->name;
    switch (p->type) {
    case PARAMETER_VALUE:
    case PARAMETER_VALUES: return check_value(w, p, a->value);
    case PARAMETER_WHOLE:
    case PARAMETER_REAL:
    case PARAMETER_SWITCH: return check_number(p, a->number, &w->error);
    case PARAMETER_TEXT: return copy_text(w, p->name, a->text, &a->text);
    case PARAMETER_SEED: return GESSO_OK;
    case PARAMETER_CHOICE:
        TRY(smp_find_name(p->name, p->choices, a->text, &index, &w->error));
        *a = (gesso_argument){p->name, .number = index};
        return GESSO_OK;
    case PARAMETER_NUMBERS:
        if (a->count > NODE_MAX_STEPS + 1)
            return err_fail(&w->error, GESSO_BAD_ARGUMENT, "%s has %zu numbers; the limit is %d", p->name,
                            a->count, NODE_MAX_STEPS + 1);
        a->numbers = workflow_copy(w, a->numbers, a->count * sizeof *a->numbers);
        break;
    }
    return w->error.status;
}

static const node_argument *find_argument(const node *n, const node_parameter *p)
{
    for (size_t i = 0; i < n->argument_count; i++)
        if (n->arguments[i].parameter == p)
            return &n->arguments[i];
    return NULL;
}

static gesso_status add_argument(gesso_workflow *w, node *n, gesso_argument a)
{
    if (strcmp(a.name, "label") == 0)
        return copy_text(w, a.name, a.text, &n->label);
    if (strcmp(a.name, "stage") == 0)
        return copy_text(w, a.name, a.text, &n->stage);
    const node_parameter *p = NULL;
    bool is_given = false;
    TRY(find_parameter(n->kind, a.name, &p, &w->error));
    TRY(check_member(p, &a, &is_given, &w->error));
    if (!is_given)
        return GESSO_OK;
    if (p->type != PARAMETER_VALUES && find_argument(n, p))
        return err_fail(&w->error, GESSO_BAD_ARGUMENT, "%s is given twice", p->name);
    TRY(take_argument(w, p, &a));
    n->arguments[n->argument_count++] = (node_argument){p, a};
    return GESSO_OK;
}

static gesso_status take_arguments(gesso_workflow *w, node *n, const gesso_argument *arguments)
{
    size_t count = 0;
    while (arguments && arguments[count].name && count <= WORKFLOW_MAX_ARGUMENTS)
        count++;
    if (count > WORKFLOW_MAX_ARGUMENTS)
        return err_fail(&w->error, GESSO_BAD_ARGUMENT, "it has more than %d arguments",
                        WORKFLOW_MAX_ARGUMENTS);
    if (!(n->arguments = mem_arena_alloc(&w->memory, count, sizeof *n->arguments)))
        return err_no_memory(&w->error);
    for (size_t i = 0; i < count; i++)
        TRY(add_argument(w, n, arguments[i]));
    for (const node_parameter *p = n->kind->parameters; p && p->name; p++)
        if (p->is_required && !find_argument(n, p))
            return err_fail(&w->error, GESSO_BAD_ARGUMENT, "it needs the argument %s", p->name);
    if (n->type == VALUE_LIKE_INPUT)
        n->type = w->nodes[find_argument(n, n->kind->parameters)->given.value.id - 1]->type;
    return GESSO_OK;
}

node *workflow_add(gesso_workflow *w, const node_kind *kind, const gesso_argument *arguments)
{
    if (w->error.status != GESSO_OK)
        return NULL;
    if (w->count == WORKFLOW_MAX_NODES) {
        err_set(&w->error, GESSO_BAD_ARGUMENT, "a workflow has at most %d nodes", WORKFLOW_MAX_NODES);
        return NULL;
    }
    node **nodes = mem_grow(w->memory.heap, w->nodes, &w->capacity, w->count + 1, sizeof(node *));
    w->nodes = nodes ? nodes : w->nodes;
    node *n = nodes ? mem_arena_alloc(&w->memory, 1, sizeof *n) : NULL;
    if (!n) {
        (void)err_no_memory(&w->error);
        return NULL;
    }
    *n = (node){.kind = kind, .id = (int)w->count + 1, .type = kind->gives};
    if (take_arguments(w, n, arguments) != GESSO_OK) {
        workflow_blame(w, n, &w->error);
        return NULL;
    }
    return w->nodes[w->count++] = n;
}
