/* Learns a model's layers by watching it write its graphs. */
#include "lora/internal.h"
#include "models/family.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct survey {
    lora_layers *layers;
    graph graph;
    model_role role;
    bool for_prompts;
    graph_use last_matrix;
    size_t last_group;
} survey;

/* A name such as txtfusion.refiner_blocks.1.mlp.up puts its target in a stack. */
static bool find_stack(lora_layers *l, lora_target *t)
{
    const char *word = t->role == MODEL_ENCODER ? "layers." : "blocks.", *at = strstr(t->name, word);
    if (!at || !isdigit((unsigned char)at[strlen(word)]) ||
        (t->role == MODEL_DENOISER && l->model->family->has_unlike_blocks))
        return true;
    char name[SOURCE_NAME_BYTES];
    snprintf(name, sizeof name, "%s%.*s", lora_prefix(l, t), (int)(at + strlen(word) - 1 - t->name), t->name);
    int i = 0;
    while (i < l->stack_count && strcmp(l->stacks[i].name, name) != 0)
        i++;
    if (i == LORA_MAX_STACKS)
        return true;
    if (i == l->stack_count) {
        int depth = (int)source_count(t->src, name + strlen(lora_prefix(l, t)));
        l->stacks[l->stack_count++] =
            (lora_stack){mem_arena_strndup(&l->arena, name, strlen(name)), t->role, depth};
    }
    t->stack = i;
    t->block = (int)strtol(at + strlen(word), NULL, 10);
    return l->stacks[i].name != NULL;
}

static void note(void *user, const graph_use *use)
{
    survey *s = user;
    lora_layers *l = s->layers;
    for (size_t i = l->target_count; i > 0; i--)
        if (l->targets[i - 1].tensor == use->tensor)
            return;
    lora_target *targets =
        graph_grow(&s->graph, l->targets, &l->target_capacity, l->target_count, sizeof *targets);
    if (!targets)
        return;
    l->targets = targets;

    int64_t cols = use->cols ? use->cols : use->tensor->count;
    lora_target t = {.name = mem_arena_strndup(&l->arena, use->name, strlen(use->name)),
                     .src = use->src,
                     .tensor = use->tensor,
                     .rows = use->tensor->count / cols,
                     .cols = cols,
                     .role = s->role,
                     .is_vector = use->cols == 0,
                     .for_prompts = s->for_prompts,
                     .is_conv = use->is_conv,
                     .transposed = use->transposed,
                     .group = l->target_count,
                     .stack = -1,
                     .block = -1};
    if (!t.is_vector) {
        const graph_use *last = &s->last_matrix;
        if (last->cols == cols && !t.is_conv && !last->is_conv && last->input_buffer == use->input_buffer &&
            last->input_first == use->input_first)
            t.group = s->last_group;
        s->last_matrix = *use;
        s->last_group = t.group;
    }
    if (t.name && find_stack(l, &t))
        targets[l->target_count++] = t;
    else
        (void)err_no_memory(&s->graph.error);
}

static graph *watch(survey *s, model_role role, bool for_prompts)
{
    graph_clear(&s->graph);
    s->graph.watcher = (struct graph_watcher){note, s};
    s->role = role;
    s->for_prompts = for_prompts;
    s->last_matrix = (graph_use){0};
    return &s->graph;
}

static gesso_status watch_graphs(survey *s, model_prompt *p, gesso_error *err)
{
    const model *m = s->layers->model;
    model_size size = {m->size_multiple, m->size_multiple};
    model_canvas canvas = {size, &size, .reference_count = m->reference_pixels > 0};
    TRY(model_tokenize(m, s->graph.heap, &(model_text){.text = "", .clip_skip = 1}, p,
                       err)); /* every layer */
    model_encode_graph(m, watch(s, MODEL_ENCODER, true), p);
    TRY(graph_finish(&s->graph, err));
    model_prompt_graph(m, watch(s, MODEL_DENOISER, true), p);
    TRY(graph_finish(&s->graph, err));
    model_time_graph(m, watch(s, MODEL_DENOISER, false), 1);
    TRY(graph_finish(&s->graph, err));
    model_step_graph(m, watch(s, MODEL_DENOISER, false), canvas, p, 1);
    TRY(graph_finish(&s->graph, err));
    return lora_add_aliases(s->layers, err);
}

gesso_status lora_layers_open(mem_heap *heap, const model *m, lora_layers **result, gesso_error *err)
{
    *result = NULL;
    lora_layers *l = mem_alloc(heap, 1, sizeof *l);
    if (!l)
        return err_no_memory(err);
    *l = (lora_layers){.model = m, .arena.heap = heap};
    survey s = {.layers = l, .graph.heap = heap};
    model_prompt p = {0};
    gesso_status status = watch_graphs(&s, &p, err);
    model_prompt_clear(&p);
    graph_clear(&s.graph);
    if (status == GESSO_OK)
        *result = l;
    else
        lora_layers_close(l);
    return status;
}

void lora_layers_close(lora_layers *layers)
{
    if (!layers)
        return;
    mem_free(layers->targets);
    mem_free(layers->aliases);
    mem_arena_clear(&layers->arena);
    mem_free(layers);
}
