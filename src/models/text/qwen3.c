/* Qwen3, and Qwen3-VL's text tower, as a text encoder. */
#include "models/family.h"

enum { QWEN3_VOCABULARY = 151669 };

static const source_rule llama_cpp[] = {
    {"^embed_tokens.", "token_embd."},
    {"^norm.", "output_norm."},
    {"^layers.", "blk."},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.", "attn_"},
    {"mlp.", "ffn_"},
    {"_proj", ""},
    {"input_layernorm", "attn_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {0},
};

const network qwen3_network = {
    "Qwen3", {"layers.0.self_attn.q_norm.weight", "layers.0.self_attn.k_norm.weight"}, .spelling = llama_cpp};

static const g_norm_kind rms = {.eps = 1e-6F};

int64_t qwen3_width(g_scope s)
{
    return g_ins(s, "embed_tokens");
}

bool qwen3_has_vision(const ckpt *file)
{
    for (size_t i = 0; i < ckpt_count(file); i++)
        if (strstr(ckpt_at(file, i)->name, "visual.deepstack_merger_list."))
            return true;
    return false;
}

/* Padding rows attend to the `real` rows before them, and nothing attends to padding. */
static void layer(g_scope s, g_value x, int64_t real, g_value angles)
{
    int head_dim = (int)angles.cols;
    g_value h = g_norm(s, "input_layernorm.weight", x, .norm = rms), seen = g_rows(s, h, 0, real);
    g_value q = g_linear(s, "self_attn.q_proj", h);
    g_value k = g_linear(s, "self_attn.k_proj", seen);
    g_value v = g_linear(s, "self_attn.v_proj", seen);
    g_rope(s, "self_attn.q_norm.weight", q, .norm = rms, .head_dim = head_dim, .angles = angles,
           .halves = true);
    g_rope(s, "self_attn.k_norm.weight", k, .norm = rms, .head_dim = head_dim,
           .angles = g_rows(s, angles, 0, real), .halves = true);
    h = g_attention(s, q, .keys = k, .values = v, .head_dim = head_dim, .causal = true);
    g_linear(s, "self_attn.o_proj", h, .residual = x);

    h = g_norm(s, "post_attention_layernorm.weight", x, .norm = rms);
    g_value up = g_linear(s, "mlp.up_proj", h);
    h = g_linear(s, "mlp.gate_proj", h, .act = ACT_SILU, .times = up);
    g_linear(s, "mlp.down_proj", h, .residual = x);
}

static g_value picture_rows(g_scope s, g_value x, const model_prompt *p, int index)
{
    return g_rows(s, x, p->picture_starts[index], vision_tokens(&p->pictures[index]));
}

void qwen3_encode(g_scope s, const source *tower, const qwen3_use *use, const model_prompt *p)
{
    int present = g_blocks(s, "layers"), layers = use->tap_count ? use->taps[use->tap_count - 1] : present;
    if (present < layers)
        g_fail(s, "the text encoder has %d layers, but the diffusion model needs %d", present, layers);

    g_value x = g_map(s, table_of_tokens(s, "embed_tokens", QWEN3_VOCABULARY, &p->qwen), .f32 = true);
    rope_axes axes = {.text = g_head_dim(s, "layers.0.self_attn.q_norm.weight", 8), .theta = use->theta};
    rope_grid padding = {1, use->pads_at_one ? (int)(x.rows - p->real_tokens) : 0, .text_place = 1};
    g_value angles = p->picture_count > 0 ? vision_prompt_angles(s, p, axes.text, axes.theta)
                                          : table_of_grids(s, axes, x.rows - padding.width, &padding, 1);
    g_value deep[MODEL_MAX_REFERENCES][VISION_DEEP_STACK];
    for (int i = 0; i < p->picture_count; i++)
        vision_encode((g_scope){.g = s.g, .src = tower}, &p->pictures[i], picture_rows(s, x, p, i), deep[i]);
    g_value out = g_output(s, "encoded", x.rows, MAX(use->tap_count, 1) * x.cols);

    for (int done = 0, tap = 0; done < layers && g_ok(s);) {
        layer(g_in(s, "layers.%d", done++), x, p->real_tokens, angles);
        const bool is_tapped = tap < use->tap_count && use->taps[tap] == done;
        if (is_tapped && !p->taps_after_pictures)
            g_map(s, x, .into = g_piece(s, out, tap++, use->tap_count));
        for (int i = 0; i < p->picture_count && done <= VISION_DEEP_STACK; i++)
            g_map(s, deep[i][done - 1], .residual = picture_rows(s, x, p, i));
        if (is_tapped && p->taps_after_pictures)
            g_map(s, x, .into = g_piece(s, out, tap++, use->tap_count));
    }
    if (use->skips_norm)
        g_map(s, x, .into = out);
    else if (use->tap_count == 0)
        g_norm(s, "norm.weight", x, .norm = rms, .into = out);
}
