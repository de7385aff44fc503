/* Anima: a Cosmos-Predict2 transformer, and an adapter that turns Qwen3's states into its context. */
#include "models/controls/lllite.h"

#include <math.h>

enum { T5_VOCABULARY = 32100 };

static const source_rule diffusers[] = {
    {"^blocks.", "transformer_blocks."},
    {"^x_embedder.proj.1", "patch_embed.proj"},
    {"^t_embedder.1", "time_embed.t_embedder"},
    {"^t_embedding_norm", "time_embed.norm"},
    {"^final_layer.adaln_modulation.", "norm_out.linear_"},
    {"^final_layer.linear", "proj_out"},
    {"adaln_modulation_self_attn.", "norm1.linear_"},
    {"adaln_modulation_cross_attn.", "norm2.linear_"},
    {"adaln_modulation_mlp.", "norm3.linear_"},
    {"self_attn", "attn1"},
    {"cross_attn", "attn2"},
    {"output_proj", "to_out.0"},
    {"q_proj", "to_q"},
    {"k_proj", "to_k"},
    {"v_proj", "to_v"},
    {"q_norm", "norm_q"},
    {"k_norm", "norm_k"},
    {"mlp.layer1", "ff.net.0.proj"},
    {"mlp.layer2", "ff.net.2"},
    {0},
};

static const network adapter = {"Anima's text adapter",
                                {"blocks.0.norm_cross_attn.weight", "blocks.0.norm_self_attn.weight"},
                                .spelling = NULL};

static const g_norm_kind layer_norm = {.eps = 1e-6F, .centred = true}, rms = {.eps = 1e-6F};

/* From the rows of `x` to those of `seen`. The angles may be absent, and `in` NULL. */
static g_value attend(g_scope s, const step_inputs *in, g_value x, g_value x_angles, g_value seen,
                      g_value seen_angles)
{
    int head_dim = g_head_dim(s, "q_norm.weight", 8);
    g_value q = g_linear(s, "q_proj", lllite_input(s, in, "q_proj", x));
    g_value k = g_linear(s, "k_proj", lllite_input(s, in, "k_proj", seen));
    g_value v = g_linear(s, "v_proj", lllite_input(s, in, "v_proj", seen));
    g_rope(s, "q_norm.weight", q, .norm = rms, .head_dim = head_dim, .angles = x_angles, .halves = true);
    g_rope(s, "k_norm.weight", k, .norm = rms, .head_dim = head_dim, .angles = seen_angles, .halves = true);
    return g_attention(s, q, .keys = k, .values = v, .head_dim = head_dim);
}

static void anima_prompt(g_scope s, const model_prompt *p, g_value encoded)
{
    g_value states = g_map(s, encoded);
    g_value x = g_map(s, table_of_tokens(s, "embed", T5_VOCABULARY, &p->t5), .f32 = true);
    rope_axes axes = {.text = g_head_dim(s, "blocks.0.self_attn.q_norm.weight", 8), .theta = 10000};
    g_value all_angles = table_of_angles(s, axes, MAX(x.rows, states.rows), 0, 0);
    g_value angles = g_rows(s, all_angles, 0, x.rows), state_angles = g_rows(s, all_angles, 0, states.rows);

    for (int i = 0, count = g_blocks(s, "blocks"); i < count; i++) {
        g_scope b = g_in(s, "blocks.%d", i), self = g_in(b, "self_attn"), cross = g_in(b, "cross_attn");
        g_value h = g_norm(b, "norm_self_attn.weight", x, .norm = rms);
        g_linear(self, "o_proj", attend(self, NULL, h, angles, h, angles), .residual = x);
        h = g_norm(b, "norm_cross_attn.weight", x, .norm = rms);
        g_linear(cross, "o_proj", attend(cross, NULL, h, angles, states, state_angles), .residual = x);
        h = g_norm(b, "norm_mlp.weight", x, .norm = rms);
        h = g_linear(b, "mlp.0", h, .biased = true, .act = ACT_GELU_ERF);
        g_linear(b, "mlp.2", h, .biased = true, .residual = x);
    }
    x = g_linear(s, "out_proj", x, .biased = true, .f32 = true);
    g_norm(s, "norm.weight", x, .norm = rms, .into = g_output(s, "context", x.rows, x.cols));
}

/* The modulation holds shift, scale and gate for each sub-layer in turn, then the last shift and scale. */
static const char *const sublayers[] = {"self_attn", "cross_attn", "mlp"};
enum { SHIFT, SCALE, GATE, SUBLAYER_PIECES, BLOCK_PIECES = 9 };

static void anima_time(g_scope s, g_value embedding)
{
    int blocks = g_blocks(s, "blocks");
    int64_t width = g_outs(s, "x_embedder.proj.1"), first = 0;
    g_value out = g_output(s, "modulation", embedding.rows, (blocks * BLOCK_PIECES + 2) * width);
    out = g_sized_by(s, "x_embedder.proj.1", out);

    g_value shared = g_linear(s, "t_embedder.1.linear_1", embedding, .act = ACT_SILU);
    shared = g_linear(s, "t_embedder.1.linear_2", shared, .f32 = true);
    g_value t = g_norm(s, "t_embedding_norm.weight", embedding, .norm = rms, .act = ACT_SILU);
    for (int i = 0; i < blocks * 3; i++, first += SUBLAYER_PIECES * width) {
        g_scope m = g_in(s, "blocks.%d.adaln_modulation_%s", i / 3, sublayers[i % 3]);
        g_linear(m, "2", g_linear(m, "1", t), .residual = shared,
                 .into = g_cols(s, out, first, SUBLAYER_PIECES * width));
    }
    g_scope m = g_in(s, "final_layer.adaln_modulation");
    g_linear(m, "2", g_linear(m, "1", t), .residual = g_cols(s, shared, 0, 2 * width),
             .into = g_cols(s, out, first, 2 * width));
}

static g_value piece(g_scope s, g_value modulation, g_value x, int index)
{
    return g_cols(s, modulation, index * x.cols, x.cols);
}

static g_value modulated(g_scope s, g_value x, g_value modulation, int first)
{
    return g_norm(s, NULL, x, .norm = layer_norm, .shift = piece(s, modulation, x, first + SHIFT),
                  .scale = piece(s, modulation, x, first + SCALE));
}

static void anima_step(g_scope s, const step_inputs *in)
{
    /* The file does not record the extrapolation ratio of 4, by which theta is stretched. */
    int head_dim = g_head_dim(s, "blocks.0.self_attn.q_norm.weight", 16), axis = head_dim / 6 * 2;
    rope_axes axes = {head_dim - 2 * axis, axis, axis, 0, 10000 * pow(4, axis / (axis - 2.0))};
    g_value angles = table_of_angles(s, axes, 0, in->height, in->width), none = {0};

    g_value m = in->modulation, context = g_map(s, in->context);
    g_value x = g_linear(s, "x_embedder.proj.1", in->patches, .f32 = true);
    int at = 0;
    for (int i = 0, count = g_blocks(s, "blocks"); i < count; i++) {
        g_scope b = g_in(s, "blocks.%d", i), self = g_in(b, "self_attn"), cross = g_in(b, "cross_attn");
        g_value h = modulated(s, x, m, at);
        h = attend(self, in, h, angles, h, angles);
        g_linear(self, "output_proj", h, .gate = piece(s, m, x, at + GATE), .residual = x);
        at += SUBLAYER_PIECES;

        h = attend(cross, in, modulated(s, x, m, at), none, context, none);
        g_linear(cross, "output_proj", h, .gate = piece(s, m, x, at + GATE), .residual = x);
        at += SUBLAYER_PIECES;

        h = lllite_input(b, in, "mlp.layer1", modulated(s, x, m, at));
        h = g_linear(b, "mlp.layer1", h, .act = ACT_GELU_ERF);
        g_linear(b, "mlp.layer2", h, .gate = piece(s, m, x, at + GATE), .residual = x);
        at += SUBLAYER_PIECES;
    }
    g_linear(s, "final_layer.linear", modulated(s, x, m, at), .into = in->velocity);
}

const family anima_family = {
    .name = "anima",
    .denoiser = {"Anima",
                 {"blocks.0.adaln_modulation_mlp.1.weight", "t_embedding_norm.weight"},
                 .spelling = diffusers},
    .adapter = &adapter,
    .adapter_folder = "text_conditioner",
    .autoencoder = &qwen_image_autoencoder,
    .reader = &qwen_reader,
    .encoder = {.theta = 1e6},
    .encoder_advice = "Anima takes Qwen3-0.6B-Base.",
    .features_layer = "blocks.0.cross_attn.k_proj",
    .features_taps = 1,
    .before_prompt = "",
    .after_prompt = "",
    .context_follows_t5 = true,
    .has_weights = true,
    .min_context_rows = 512, /* rows of zeros are not masked: each adds 1 to the softmax's sum */
    .time_layer = "t_embedder.1.linear_1",
    .time_scale = 1,
    .patch = 2,
    .zero_channels = 1,
    .velocity_by_position = true,
    .variants = {{"base", 1024, 30, 4, "er_sde", "simple", .words = FAMILY_BASE_WORDS},
                 {"turbo", 1024, 10, 1, "euler", "simple", .words = FAMILY_QUICK_WORDS}},
    .peer_names = {"sd3_flow", "auto, wan"},
    .peer_scheduler = "discrete",
    .flow_shift = 3,
    .prompt = anima_prompt,
    .time = anima_time,
    .step = anima_step,
};
