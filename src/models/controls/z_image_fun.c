/* Z-Image's Fun ControlNet, by Alibaba PAI: a chain of blocks beside the model's, each of which adds its
 * result after one of those. In version 1 its refiner only prepares the hint. From 2.1 on that steers the
 * model's refiner too, and the hint includes a picture to repaint. */
#include "models/denoisers/z_image.h"
#include "weights/reader.h"

#define EMBEDDER "control_all_x_embedder.2-1"

static const char *list_of(bool is_refiner)
{
    return is_refiner ? "control_noise_refiner" : "control_layers";
}

static g_scope block_of(g_scope s, const fun_chain *chain, bool is_refiner, int index)
{
    return g_in(control_scope(s, chain->control->control), "%s.%d", list_of(is_refiner), index);
}

fun_chain fun_start(g_scope s, const step_control *c, const step_inputs *in, g_value x, int64_t padded)
{
    const int64_t rows = c->features.rows;
    fun_chain chain = {.control = c,
                       .x = g_buffer(s, DT_F32, x.rows, x.cols),
                       .time = z_image_embed(s, in->embedding),
                       .reach = control_reach(s, in, c, rows, x.cols),
                       .tables = table_for_tanh(s, x.cols),
                       .padding = padded - rows,
                       .padded = padded};
    z_image_pad(s, "x_pad_token", chain.x, 0, chain.padding);
    g_linear(control_scope(s, c->control), EMBEDDER, c->features, .biased = true,
             .into = g_rows(s, chain.x, chain.padding, rows));
    g_map(s, in->context, .into = g_rows(s, chain.x, padded, in->context.rows));
    return chain;
}

void fun_enter(g_scope s, const fun_chain *chain, bool is_refiner, g_value x)
{
    const g_scope first = block_of(s, chain, is_refiner, 0);
    const g_value own = g_rows(s, chain->x, 0, x.rows);
    if (!is_refiner || g_has(first, "before_proj.weight"))
        g_linear(first, "before_proj", g_map(s, own), .biased = true, .residual = x, .into = own);
}

static void add_rows(g_scope block, const fun_chain *chain, g_value x, int64_t first, int64_t end,
                     g_args scaling)
{
    if (end > first)
        g_linear(block, "after_proj", g_rows(block, chain->x, first, end - first), .biased = true,
                 .gate = scaling.gate, .times = scaling.times,
                 .residual = g_rows(block, x, first, end - first));
}

/* With a mask, the rows of the padding and of the text take its mean. */
static void add_result(g_scope block, const fun_chain *chain, g_value x)
{
    const step_control *c = chain->control;
    if (c->reach.rows == 0) {
        add_rows(block, chain, x, 0, x.rows, (g_args){.gate = c->strength});
        return;
    }
    const g_args elsewhere = {.gate = control_mean_strength(block, c)};
    add_rows(block, chain, x, 0, chain->padding, elsewhere);
    add_rows(block, chain, x, chain->padding, chain->padded,
             (g_args){.gate = c->strength, .times = chain->reach});
    add_rows(block, chain, x, chain->padded, x.rows, elsewhere);
}

void fun_follow(g_scope s, const fun_chain *chain, bool is_refiner, int index, g_value x, g_value angles)
{
    const int own_blocks = g_blocks(control_scope(s, chain->control->control), list_of(is_refiner));
    const int spacing = MAX(g_blocks(s, is_refiner ? "noise_refiner" : "layers") / MAX(own_blocks, 1), 1);
    if (index % spacing != 0 || index / spacing >= own_blocks)
        return;
    const g_scope block = block_of(s, chain, is_refiner, index / spacing);
    const g_value modulation = g_buffer(s, DT_F32, 1, BLOCK_PIECES * x.cols);
    z_image_modulate(block, chain->time, chain->tables, modulation);
    z_image_block(block, g_rows(s, chain->x, 0, x.rows), modulation, angles);
    if (!is_refiner || g_has(block, "after_proj.weight"))
        add_result(block, chain, x);
}

/* Version 2.0 was trained with its other blocks in the refiner's place, so its own stayed at zero. */
static bool has_untrained_refiner(g_scope s)
{
    const ckpt_tensor *t = source_find(s.src, "control_noise_refiner.0.after_proj.weight");
    float values[256];
    if (!t || t->refusal || t->count < (int64_t)COUNT(values) ||
        ckpt_read_values(t, 0, COUNT(values), values, &s.g->error) != GESSO_OK)
        return false;
    for (size_t i = 0; i < COUNT(values); i++)
        if (values[i] != 0)
            return false;
    return true;
}

static void check(g_scope s)
{
    if (has_untrained_refiner(s))
        g_fail(s,
               "this is version 2.0 of Z-Image's Fun ControlNet, which Gesso does not run. Its makers mended "
               "it in 2.1.");
}

static void open_fun(g_scope s, const model *m, control *c)
{
    if (m->family != &z_image_family)
        control_refuse_model(s, c, m, "Z-Image");
    c->reading = READS_LATENTS;
    c->planes[0] = PLANE_HINT;
    if (g_ins(s, EMBEDDER) > (int64_t)m->channels * m->family->patch * m->family->patch) {
        c->planes[1] = PLANE_KEEP;
        c->planes[2] = PLANE_MASKED;
    }
    c->has_time = c->skips_unmasked = true;
}

static bool has_its_own_spelling(const source *src)
{
    return (src->spelling == NULL) == (source_find(src, "control_layers.0.attention.qkv.weight") != NULL);
}

const control_kind z_image_fun_kind = {
    .network = {"ControlNet", {EMBEDDER ".weight"}, z_image_diffusers, has_its_own_spelling},
    .check = check,
    .open = open_fun,
};
