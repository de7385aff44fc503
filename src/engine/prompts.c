/* A pass's prompts as conditionings. With A1111's syntax one prompt may be several texts: AND joins them, and
 * editing and alternation change them from step to step. */
#include "engine/engine.h"
#include "nodes/sampling/sampling.h"

#include <stdio.h>

/* A text that the workflow encodes already. */
typedef struct known_text {
    gesso_value model, encoded;
    const char *text;
    bool is_negative;
    struct known_text *next;
} known_text;

static bool has_a1111_syntax(const composer *c)
{
    return c->request.prompt_weights && c->tuning.a1111_syntax;
}

gesso_status prompts_read(composer *c, const gesso_model *reader, const char *prompt, const char **text,
                          lora_list *loras, gesso_error *err)
{
    size_t bytes = strlen(prompt);
    if (bytes > WORKFLOW_MAX_TEXT_BYTES)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the %s has %zu bytes; the limit is 1 MiB",
                        loras ? "prompt" : "negative prompt", bytes);
    char *copy = mem_arena_strndup(&c->memory, prompt, bytes);
    if (!copy)
        return err_no_memory(err);
    if (has_a1111_syntax(c))
        model_strip_comments(&reader->networks, copy);
    *text = copy;
    return loras ? tags_take(c, copy, loras, err) : GESSO_OK;
}

static gesso_value add_text(composer *c, const pass *p, const char *text, bool is_negative)
{
    for (const known_text *k = c->texts; k; k = k->next)
        if (k->model.id == p->model.id && k->is_negative == is_negative && strcmp(k->text, text) == 0)
            return k->encoded;
    enum { SETTINGS = 8 };
    gesso_argument arguments[SETTINGS + MODEL_MAX_REFERENCES + 1] = {
        {"model", .value = p->model},
        {"text", .text = text},
        {"is_negative", .number = is_negative},
        {"weights", .number = c->request.prompt_weights != 0},
        {"clip_skip", .number = MAX(c->request.clip_skip, 0)},
        {"t5_padding", .number = c->tuning.t5_padding},
        {"a1111_syntax", .number = c->tuning.a1111_syntax},
        {"steady_weights", .number = c->tuning.steady_weights},
    };
    for (int i = 0; i < MODEL_MAX_REFERENCES; i++)
        arguments[SETTINGS + i] = (gesso_argument){"pictures", .value = p->references.seen[i]};
    const known_text added = {p->model, gesso_workflow_add(c->workflow, "text", arguments), text, is_negative,
                              c->texts};
    known_text *kept = mem_arena_alloc(&c->memory, 1, sizeof *kept);
    if (!kept) {
        (void)err_no_memory(&c->workflow->error);
        return (gesso_value){0};
    }
    *kept = added;
    c->texts = kept;
    return added.encoded;
}

/* The arguments of a "combine" node. */
typedef struct combination {
    gesso_argument arguments[WORKFLOW_MAX_ARGUMENTS + 1];
    float weights[WORKFLOW_MAX_ARGUMENTS];
    size_t count;
} combination;

/* The steps that have this text, as the "during" node takes them. The last step's text stays for any more. */
static void write_steps(const char *const *texts, int steps, const char *text, char *out, size_t bytes)
{
    size_t used = 0;
    for (int first = 0, end; first < steps; first = end) {
        for (end = first + 1; end < steps && texts[end] == texts[first];)
            end++;
        if (texts[first] != text)
            continue;
        used += (size_t)snprintf(out + used, bytes - used, "%s%d-", used ? "," : "", first + 1);
        if (end < steps)
            used += (size_t)snprintf(out + used, bytes - used, "%d", end);
    }
}

static gesso_status add_part(composer *c, const pass *p, text_part part, bool is_negative, combination *all,
                             gesso_error *err)
{
    const size_t list_bytes = (size_t)p->steps * sizeof "10000-10000,";
    const char **texts = mem_arena_alloc(&c->memory, (size_t)p->steps, sizeof *texts);
    char *list = mem_arena_alloc(&c->memory, list_bytes, 1);
    if (!texts || !list)
        return err_no_memory(err);
    TRY(text_prompt_schedule(&c->memory, part.text, p->steps, p->steps_before, texts, err));
    for (int step = 0; step < p->steps; step++) {
        int first_use = 0;
        while (texts[first_use] != texts[step])
            first_use++;
        if (first_use < step)
            continue;
        if (all->count + 1 == WORKFLOW_MAX_ARGUMENTS)
            return err_fail(err, GESSO_BAD_ARGUMENT, "it makes more than %zu different texts", all->count);
        gesso_value text = add_text(c, p, texts[step], is_negative);
        write_steps(texts, p->steps, texts[step], list, list_bytes);
        if (strcmp(list, "1-") != 0)
            text = ADD_NODE(c, "during", {"conditioning", .value = text}, {"steps", .text = list});
        all->arguments[all->count] = (gesso_argument){"conditionings", .value = text};
        all->weights[all->count++] = (float)part.weight;
    }
    return GESSO_OK;
}

/* Like parts pull the same way, so they are one with the sum of their weights. Returns how many are left. */
static size_t merge_like_parts(text_part *parts, size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        size_t like = 0;
        while (like < kept && strcmp(parts[like].text, parts[i].text) != 0)
            like++;
        if (like < kept)
            parts[like].weight += parts[i].weight;
        else
            parts[kept++] = parts[i];
    }
    return kept;
}

/* As in A1111, AND is a word like any other in a negative prompt. */
static gesso_status add_conditioning(composer *c, const pass *p, bool is_negative, gesso_value *result,
                                     float *weight_sum, gesso_error *err)
{
    text_part parts[TEXT_MAX_PARTS] = {{is_negative ? p->negative_prompt : p->prompt, 1}};
    size_t count = 1;
    *weight_sum = 1;
    if (!has_a1111_syntax(c)) {
        *result = add_text(c, p, parts[0].text, is_negative);
        return GESSO_OK;
    }
    combination *all = mem_arena_alloc(&c->memory, 1, sizeof *all);
    if (!all)
        return err_no_memory(err);
    if (!is_negative)
        TRY(text_prompt_split(&c->memory, p->prompt, parts, &count, err));
    count = merge_like_parts(parts, count);
    *weight_sum = 0;
    for (size_t i = 0; i < count; i++) {
        if (!(fabs(parts[i].weight) <= TEXT_MAX_WEIGHT))
            return err_fail(err, GESSO_BAD_ARGUMENT, "a weight around AND must be from -%d to %d, not %g",
                            TEXT_MAX_WEIGHT, TEXT_MAX_WEIGHT, parts[i].weight);
        TRY(add_part(c, p, parts[i], is_negative, all, err));
        *weight_sum += (float)parts[i].weight;
    }
    all->arguments[all->count] = (gesso_argument){"weights", .numbers = all->weights, .count = all->count};
    *result = all->count == 1 && *weight_sum == 1
                  ? all->arguments[0].value
                  : gesso_workflow_add(c->workflow, "combine", all->arguments);
    return GESSO_OK;
}

/* A mask of the size in which boxes are given. */
static gesso_status add_box(composer *c, const pass *p, const gesso_region *box, picture_value *mask,
                            gesso_error *err)
{
    const model_size size = c->mask.value.id ? c->base.size : c->first.size;
    if (MIN(box->left, box->top) < 0 || MIN(box->width, box->height) < 1 ||
        box->width > size.width - box->left || box->height > size.height - box->top)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "the box %d,%d,%d,%d is not a left, top, width and height within %dx%d", box->left,
                        box->top, box->width, box->height, size.width, size.height);
    uint8_t *levels = mem_arena_alloc(&c->memory, size_area(size), 1);
    if (!levels)
        return err_no_memory(err);
    for (int64_t y = box->top; y < box->top + box->height; y++)
        memset(levels + y * size.width + box->left, 255, (size_t)box->width);
    *mask =
        canvas_fit_for(c, picture_add(c, &(gesso_picture){.image = {size.width, size.height, 1, levels}}), p);
    return GESSO_OK;
}

static gesso_status add_region(composer *c, pass *p, const gesso_region *region, gesso_error *err)
{
    pass own = *p;
    picture_value mask;
    gesso_value text;
    float weight_sum;
    if (strstr(region->prompt, "<lora:") || strstr(region->prompt, "<lyco:"))
        return err_fail(err, GESSO_UNSUPPORTED, "a LoRA acts on the whole picture. Name it in `prompt`.");
    TRY(prompts_read(c, p->opened, region->prompt, &own.prompt, NULL, err));
    TRY(add_conditioning(c, &own, false, &text, &weight_sum, err));
    picture_value *added = &c->region_masks[region - c->request.regions];
    TRY(region->mask ? masks_add_other(c, region->mask, added, err) : add_box(c, p, region, &mask, err));
    if (region->mask)
        mask = canvas_fit_for(c, *added, p);
    text = ADD_NODE(c, "region", {"conditioning", .value = text}, {"mask", .value = mask.value});
    p->positive =
        ADD_NODE(c, "combine", {"conditionings", .value = p->positive}, {"conditionings", .value = text},
                 {"weights", .numbers = (const float[]){1, region->weight}, .count = 2});
    return GESSO_OK;
}

gesso_status prompts_add(composer *c, pass *p, gesso_error *err)
{
    const guide_options guidance = {
        .tuning = &c->tuning, .scale = p->cfg_scale, .image_scale = c->request.image_cfg_scale};
    float weight_sum = 1;
    p->negative = (gesso_value){0};
    gesso_status status = add_conditioning(c, p, false, &p->positive, &weight_sum, err);
    if (status != GESSO_OK) {
        err_prefix(err, "the prompt");
    } else if (guide_branches(&guidance) > 0 || smp_reads_negative(p->sampler, p->cfg_scale) ||
               !denoiser_weights_are_whole(weight_sum)) {
        status = add_conditioning(c, p, true, &p->negative, &weight_sum, err);
        if (status != GESSO_OK)
            err_prefix(err, "the negative prompt");
    }
    for (int i = 0; i < c->request.region_count && status == GESSO_OK; i++) {
        status = add_region(c, p, &c->request.regions[i], err);
        if (status != GESSO_OK)
            err_prefix(err, "region %d", i + 1);
    }
    return status;
}
