/* ControlNet for Stable Diffusion (Zhang, Rao and Agrawala 2023): a second way down and middle, whose results
 * are added to the U-Net's. A union one (xinsir's) is also told what its picture shows. A control-lora holds
 * only the differences from the model's own matrices. */
#include "base/file.h"
#include "models/denoisers/unet.h"

#include <stdio.h>

enum { HINT_LAYERS = 8, MOST_TYPES = CONTROL_REPAINT + 1 };

static bool is_diffusers(g_scope s)
{
    return s.src->spelling == unet_diffusers;
}

/* ---- The features ---- */

static layer_name hint_layer(g_scope s, int i)
{
    if (!is_diffusers(s))
        return layer_named("input_hint_block.%d", 2 * i);
    if (i == 0 || i == HINT_LAYERS - 1)
        return layer_named("controlnet_cond_embedding.conv_%s", i == 0 ? "in" : "out");
    return layer_named("controlnet_cond_embedding.blocks.%d", i - 1);
}

/* The makers' block attends along the batch, whose items are all the same. So it gives the values. */
static g_value union_row(g_scope s, g_value hint, control_type type)
{
    static const source_rule packed[] = {{"attn.in_proj.", "attn.in_proj_"}, {0}};
    g_value tasks = table_of_tensor(s, "task_embedding", hint.cols), none = {0};
    g_value x = g_map(s, grid_mean(s, hint), .bias = g_rows(s, tasks, type, 1), .f32 = true);
    source respelled = *s.src;
    respelled.spelling = packed;
    for (int i = 0, count = g_blocks(s, "transformer_layes"); i < count; i++) {
        g_scope b = g_in((g_scope){.g = s.g, .src = &respelled}, "transformer_layes.%d", i);
        g_value h = g_linear(b, "attn.in_proj", control_layer_norm(b, "ln_1", x, none), .biased = true,
                             .first_out = 2 * x.cols, .outs = x.cols);
        g_linear(b, "attn.out_proj", h, .biased = true, .residual = x);
        h = g_linear(b, "mlp.c_fc", control_layer_norm(b, "ln_2", x, none), .biased = true, .f32 = true);
        g_linear(b, "mlp.c_proj", clip_quick_gelu(b, h), .biased = true, .residual = x);
    }
    return g_linear(s, "spatial_ch_projs", x, .biased = true, .f32 = true);
}

static void features(g_scope s, const control_use *use, model_size size)
{
    g_value x = control_image_input(s, use->control, size).x;
    for (int i = 0; i < HINT_LAYERS; i++) {
        const bool halves = i % 2 == 0 && i > 0, is_last = i == HINT_LAYERS - 1;
        x = g_conv(s, hint_layer(s, i).text, x, .height = size.height, .width = size.width,
                   .downsample = halves, .pads_first = true, .act = is_last ? ACT_NONE : ACT_SILU,
                   .f32 = is_last);
        size = (model_size){size.width >> halves, size.height >> halves};
    }
    g_map(s, x, .bias = use->control->types != 0 ? union_row(s, x, use->type) : (g_value){0},
          .into = g_output(s, "features", x.rows, x.cols));
}

/* ---- In a step ---- */

static int64_t type_count(g_scope s)
{
    return MAX(g_length(s, "task_embedding") / g_outs(s, "spatial_ch_projs"), 1);
}

/* Each type's flag, 0 or 1, is embedded as a timestep is. */
static g_value type_row(g_scope s, control_type type)
{
    float *values;
    const int64_t count = type_count(s), each = MAX(g_ins(s, "control_add_embedding.linear_1") / count, 1);
    s = g_in(s, "control_add_embedding");
    g_value flags = g_table(s, 1, count * each, &values);
    for (int64_t i = 0; values && i < count; i++)
        table_embed_number(i == type, values + i * each, each);
    g_value h = g_linear(s, "linear_1", flags, .biased = true, .act = ACT_SILU);
    return g_linear(s, "linear_2", h, .biased = true, .f32 = true);
}

static void add_residual(g_scope s, const char *layer, const step_control *c, const unet *u, g_value x,
                         g_value to)
{
    const g_value reach = control_reach(s, u->in, c, to.rows / u->passes, to.cols);
    if (reach.rows == 0)
        g_linear(s, layer, x, .biased = true, .gate = c->strength, .residual = to);
    for (int i = 0; reach.rows > 0 && i < u->passes; i++)
        g_linear(s, layer, unet_pass(s, u, x, i), .biased = true, .gate = c->strength, .times = reach,
                 .residual = unet_pass(s, u, to, i));
}

void unet_controlnet_add(g_scope s, const step_control *c, const unet *start, const unet *u)
{
    const graph_patches models_own = s.g->patches;
    const graph_changes changes = s.g->changes;
    const step_inputs *last = u->in->other ? u->in->other : u->in;
    unet own = *start;
    s = control_scope(s, c->control);
    s.g->patches = c->control->patches;
    s.g->changes = (graph_changes){0};
    own.in = NULL;
    if (own.x.cols > g_ins(s, "input_blocks.0.0")) /* an inpainting model's further channels are its own */
        own.x = g_map(s, g_cols(s, own.x, 0, g_ins(s, "input_blocks.0.0")));
    own.time = unet_embed(s, unet_stack(s, (g_value[]){u->in->embedding, last->embedding}, u->passes));
    if (c->control->types != 0)
        own.time = g_map(s, own.time, .bias = type_row(s, c->type), .f32 = true);
    own.time = g_map(s, own.time, .act = ACT_SILU);
    unet_descend(s, &own, c->features);
    for (int i = 0; i < u->blocks; i++)
        add_residual(s,
                     layer_named(is_diffusers(s) ? "controlnet_down_blocks.%d" : "zero_convs.%d.0", i).text,
                     c, u, own.skips[i].x, u->skips[i].x);
    add_residual(s, is_diffusers(s) ? "controlnet_mid_block" : "middle_block_out.0", c, u, own.x, u->x);
    s.g->patches = models_own;
    s.g->changes = changes;
}

/* ---- Opening ---- */

static bool is_plain_matrix(const ckpt_tensor *t)
{
    return t->rank >= 2 && t->type <= DT_BF16 && !t->scale && t->count > 0;
}

/* A layer's "down" and "up" change the matrix of that name in the model. */
static void add_patch(g_scope s, const model *m, const char *down_name, control *c)
{
    char name[SOURCE_NAME_BYTES];
    const int length = (int)MIN(strlen(down_name) - strlen(".down"), sizeof name / 2);
    snprintf(name, sizeof name, "%.*s.down", length, down_name);
    const ckpt_tensor *down = g_tensor(s, name);
    snprintf(name, sizeof name, "%.*s.up", length, down_name);
    const ckpt_tensor *up = g_tensor(s, name);
    snprintf(name, sizeof name, "%.*s.weight", length, down_name);
    const ckpt_tensor *own = source_find(&m->parts[MODEL_DENOISER], name);
    if (!up || !down)
        return;
    if (!own || !is_plain_matrix(up) || !is_plain_matrix(down) || up->shape[1] != down->shape[0] ||
        up->count != up->shape[0] * up->shape[1] || up->shape[0] != own->shape[0] ||
        down->count / down->shape[0] != own->count / up->shape[0])
        g_fail(s, "this control-lora is for another model than %s: %s fits none of its matrices", m->title,
               source_describe(down).text);
    c->patches.items[c->patches.count++] = (graph_patch){own, .up = up, .down = down};
}

static void open_lora(g_scope s, const model *m, control *c)
{
    const ckpt *file = s.src->file;
    if (!(c->patches.items = mem_alloc(s.g->heap, ckpt_count(file), sizeof *c->patches.items))) {
        (void)err_no_memory(&s.g->error);
        return;
    }
    for (size_t i = 0; i < ckpt_count(file) && g_ok(s); i++) {
        const char *name = ckpt_at(file, i)->name;
        if (util_starts_with(name, s.src->prefix) && util_ends_with(name, ".down"))
            add_patch(s, m, name + strlen(s.src->prefix), c);
    }
    c->net.base = &m->parts[MODEL_DENOISER];
}

static void check(g_scope s)
{
    if (ckpt_find(s.src->file, "difference"))
        g_fail(s, "this ControlNet holds differences from one checkpoint, which Gesso does not run");
    if (strstr(file_base_name(ckpt_path(s.src->file)), "_shuffle"))
        g_fail(s, "this is the shuffle ControlNet, which Gesso does not run. An IP-Adapter does the same.");
}

static void open_controlnet(g_scope s, const model *m, control *c)
{
    const bool is_lora = ckpt_find(s.src->file, "lora_controlnet") != NULL;
    const ckpt_tensor *keys =
        g_tensor(s, is_lora ? UNET_CONTEXT_LAYER ".down" : UNET_CONTEXT_LAYER ".weight");
    const int64_t width = keys && keys->rank == 2 ? keys->shape[1] : 0;
    if (!m->is_diffusion || width != m->context_cols)
        control_refuse_model(s, c, m, unet_title_by_context(width));
    if (is_lora)
        open_lora(s, m, c);
    if (g_has(s, "task_embedding"))
        c->types = (1U << MIN(type_count(s), MOST_TYPES)) - 1;
    c->reading = READS_PIXELS;
    c->pixels = (control_pixels){.multiple = m->cell, .holes = c->types != 0 ? HOLES_ZERO : HOLES_MINUS_ONE};
    c->has_time = true;
    c->reach_levels = UNET_MOST_LEVELS;
}

/* Only the first marker belongs to the original names. */
static bool has_its_own_spelling(const source *src)
{
    return (src->spelling != NULL) != (source_find(src, "zero_convs.0.0.weight") != NULL);
}

const control_kind unet_controlnet_kind = {
    .network = {"ControlNet",
                {"zero_convs.0.0.weight", "controlnet_down_blocks.0.weight"},
                unet_diffusers,
                has_its_own_spelling},
    .check = check,
    .open = open_controlnet,
    .features = features,
};
