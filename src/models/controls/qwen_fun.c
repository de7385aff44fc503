/* Qwen-Image 2.1's Fun ControlNet, by Alibaba PAI: a chain of blocks beside the model's, each of which adds
 * its result after one of those. The chain covers the prompt's tokens too, where its hint is zeros. */
#include "models/denoisers/qwen_image_2.h"

#define EMBEDDER "control_img_in"
#define BLOCKS "control_blocks"

qwen_tokens qwen_fun_start(g_scope s, const step_control *c, const qwen_tokens *t)
{
    s = control_scope(s, c->control);
    const g_scope first = g_in(s, BLOCKS ".0");
    const g_value x = t->picture.x;
    qwen_tokens own = *t;
    own.prefix.x = g_map(s, t->prefix.x, .bias = g_vector(first, "before_proj.bias", x), .f32 = true);
    own.picture.x = g_linear(first, "before_proj", g_linear(s, EMBEDDER, c->features, .biased = true),
                             .biased = true, .residual = x, .into = g_buffer(s, DT_F32, x.rows, x.cols));
    return own;
}

void qwen_fun_follow(g_scope s, const step_control *c, const step_inputs *in, const qwen_tokens *own,
                     int index, const qwen_tokens *t)
{
    const int blocks = g_blocks(s, "transformer_blocks"),
              own_blocks = g_blocks(control_scope(s, c->control), BLOCKS),
              spacing = CEIL_DIV(blocks, own_blocks);
    if (index % spacing != 0)
        return;
    const g_scope block = g_in(control_scope(s, c->control), BLOCKS ".%d", index / spacing);
    const bool is_last = index == blocks - 1;
    qwen_image_2_block(block, own, is_last);
    if (!is_last)
        g_linear(block, "after_proj", own->prefix.x, .biased = true, .gate = control_mean_strength(s, c),
                 .residual = t->prefix.x);
    g_linear(block, "after_proj", own->picture.x, .biased = true, .gate = c->strength,
             .times = control_reach(s, in, c, t->picture.x.rows, t->picture.x.cols),
             .residual = t->picture.x);
}

static void check(g_scope s)
{
    if (!g_has(s, BLOCKS ".0.attn.to_q.weight") || g_has(s, BLOCKS ".0.attn.add_q_proj.weight"))
        g_fail(s,
               "this is a Fun ControlNet for a model that Gesso does not run, such as the first Qwen-Image");
}

static void open_fun(g_scope s, const model *m, control *c)
{
    if (m->family != &qwen_image_2_family)
        control_refuse_model(s, c, m, "Qwen-Image 2.1");
    c->reading = READS_LATENTS;
    c->planes[0] = PLANE_HINT;
    c->planes[1] = PLANE_KEEP;
    c->planes[2] = PLANE_MASKED;
    c->skips_unmasked = c->skips_prefix = c->lacks_references = true;
}

const control_kind qwen_fun_kind = {
    .network = {"ControlNet", .markers = {EMBEDDER ".weight"}},
    .check = check,
    .open = open_fun,
};
