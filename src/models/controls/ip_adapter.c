/* IP-Adapter (Ye et al. 2023): a picture becomes a few tokens, and each cross-attention of the U-Net attends
 * to them too, with a softmax of their own. The features are the picture's tokens, then as many for the
 * negative prompt. */
#include "models/denoisers/unet.h"

enum { RESAMPLER_HEAD_DIM = 64 };

static bool is_plus(g_scope s)
{
    return g_has(s, "image_proj.latents");
}

/* ---- The features ---- */

static g_value attenuated(g_scope s, g_value encoding, float attenuation)
{
    return attenuation == 0 ? encoding : g_map(s, encoding, .gate = g_scalar(s, 1 - attenuation));
}

/* The base adapter projects CLIP's summary. Zeros stand for no picture. */
static g_value base_tokens(g_scope s, g_scope eye, g_value seen, float attenuation)
{
    g_value summary = clip_vision_norm(eye, g_rows(eye, clip_vision_states(eye, seen, 0), 0, 1));
    g_value both = g_buffer(s, g_compute(s), 2, g_outs(eye, "visual_projection"));
    g_linear(eye, "visual_projection", attenuated(s, summary, attenuation), .into = g_rows(s, both, 0, 1));
    table_clear(s, g_rows(s, both, 1, 1));
    g_value tokens = g_linear(s, "image_proj.proj", both, .biased = true, .f32 = true);
    const int64_t width = g_length(s, "image_proj.norm.weight");
    if (tokens.cols % width != 0)
        g_misfit(s, tokens.origin, NULL);
    tokens = g_reshape(s, tokens, width);
    return control_layer_norm(s, "image_proj.norm", tokens, g_output(s, "features", tokens.rows, width));
}

/* The learned queries attend to the picture's tokens and to themselves. */
static void resampler_layer(g_scope s, g_value picture, g_value queries)
{
    g_value seen = g_buffer(s, g_compute(s), picture.rows + queries.rows, queries.cols), none = {0};
    control_layer_norm(s, "0.norm1", picture, g_rows(s, seen, 0, picture.rows));
    g_value own = control_layer_norm(s, "0.norm2", queries, g_rows(s, seen, picture.rows, queries.rows));
    g_value both = g_linear(s, "0.to_kv", seen);
    g_value h = g_attention(s, g_linear(s, "0.to_q", own), .keys = g_piece(s, both, 0, 2),
                            .values = g_piece(s, both, 1, 2), .head_dim = RESAMPLER_HEAD_DIM);
    g_linear(s, "0.to_out", h, .residual = queries);
    h = g_linear(s, "1.1", control_layer_norm(s, "1.0", queries, none), .act = ACT_GELU_ERF);
    g_linear(s, "1.3", h, .residual = queries);
}

/* The plus adapter resamples CLIP's last states but one. An input of zeros stands for no picture. */
static void plus_tokens(g_scope s, g_scope eye, g_value seen, float attenuation)
{
    float *zeros;
    s = g_in(s, "image_proj");
    const g_value inputs[] = {seen, g_table(s, seen.rows, seen.cols, &zeros)};
    const g_value start = table_of_tensor(s, "latents", g_outs(s, "proj_in"));
    const g_value out = g_output(s, "features", 2 * start.rows, g_outs(s, "proj_out"));
    for (int i = 0; i < 2; i++) {
        const g_value states = attenuated(s, clip_vision_states(eye, inputs[i], 1), i == 0 ? attenuation : 0);
        g_value picture = g_linear(s, "proj_in", states, .biased = true, .f32 = true);
        g_value queries = g_map(s, start, .f32 = true);
        for (int k = 0, count = g_blocks(s, "layers"); k < count; k++)
            resampler_layer(g_in(s, "layers.%d", k), picture, queries);
        control_layer_norm(s, "norm_out", g_linear(s, "proj_out", queries, .biased = true, .f32 = true),
                           g_rows(s, out, i * start.rows, start.rows));
    }
}

static void features(g_scope s, const control_use *use, model_size size)
{
    (void)size;
    const g_scope eye = {.g = s.g, .src = &use->control->eye};
    if (is_plus(s))
        plus_tokens(s, eye, clip_vision_input(eye, use->control), use->attenuation);
    else
        base_tokens(s, eye, clip_vision_input(eye, use->control), use->attenuation);
}

/* ---- In a step ---- */

/* The file counts the self-attentions too, which have the even numbers. */
void ip_adapter_attend(g_scope s, const step_control *c, const unet *u, g_value queries, int head_dim,
                       g_value result)
{
    s = g_in(control_scope(s, c->control), "ip_adapter.%d", 2 * u->cross_attention + 1);
    const g_value keys = g_linear(s, "to_k_ip", c->features), values = g_linear(s, "to_v_ip", c->features);
    const g_value reach = control_reach(s, u->in, c, result.rows / u->passes, result.cols);
    const int64_t tokens = c->features.rows / 2;
    if (keys.cols != queries.cols)
        g_misfit(s, keys.origin, queries.origin);
    for (int i = 0; i < u->passes; i++) {
        const int64_t first = (i == 0 ? u->in : u->in->other)->is_negative ? tokens : 0;
        g_value seen = g_attention(s, unet_pass(s, u, queries, i), .keys = g_rows(s, keys, first, tokens),
                                   .values = g_rows(s, values, first, tokens), .head_dim = head_dim);
        g_map(s, seen, .gate = c->strength, .times = reach, .residual = unet_pass(s, u, result, i));
    }
}

void ip_adapter_check_count(g_scope s, const step_control *c, int cross_attentions)
{
    s = control_scope(s, c->control);
    const int64_t own = source_count(s.src, "ip_adapter") / 2;
    if (own != cross_attentions)
        g_fail(s, "this IP-Adapter is for a U-Net with %lld cross-attentions, but the model has %d",
               (long long)own, cross_attentions);
}

/* ---- Opening ---- */

static void check(g_scope s)
{
    if (!is_plus(s) && !g_has(s, "image_proj.proj.weight"))
        g_fail(s, "this is a FaceID or full-face IP-Adapter, which Gesso does not run. It runs the base and "
                  "plus ones, plus-face among them.");
}

static void open_adapter(g_scope s, const model *m, control *c)
{
    const int64_t width = g_ins(s, "ip_adapter.1.to_k_ip");
    if (!m->is_diffusion || width != m->context_cols)
        control_refuse_model(s, c, m, unet_title_by_context(width));
    clip_vision_open(s, c, false);
    if (!g_ok(s))
        return;
    const g_scope eye = {.g = s.g, .src = &c->eye};
    const int64_t given = is_plus(s) ? clip_vision_width(eye) : g_outs(eye, "visual_projection");
    const int64_t taken = g_ins(s, is_plus(s) ? "image_proj.proj_in" : "image_proj.proj");
    if (given != taken)
        g_fail(eye,
               "the wrong vision encoder: it gives %lld features, but %s takes %lld. Most adapters take "
               "ViT-H, and those for SDXL without vit-h in their name ViT-bigG.",
               (long long)given, ckpt_path(s.src->file), (long long)taken);
    c->reach_levels = UNET_MOST_LEVELS;
}

const control_kind ip_adapter_kind = {
    .network = {"IP-Adapter", .markers = {"ip_adapter.1.to_k_ip.weight"}},
    .check = check,
    .open = open_adapter,
    .features = features,
};
