/* FLUX.2-klein 4B and 9B: double-stream blocks, then single-stream ones on the joined sequence. */
#include "models/family.h"

static const source_rule diffusers[] = {
    {"^img_in.", "x_embedder."},
    {"^txt_in.", "context_embedder."},
    {"^time_in.in_layer", "time_guidance_embed.timestep_embedder.linear_1"},
    {"^time_in.out_layer", "time_guidance_embed.timestep_embedder.linear_2"},
    {"^guidance_in.in_layer", "time_guidance_embed.guidance_embedder.linear_1"},
    {"^final_layer.adaLN_modulation.1", "norm_out.linear"},
    {"^final_layer.linear", "proj_out"},
    {".lin.", ".linear."},
    {"^double_blocks.", "transformer_blocks."},
    {"^single_blocks.", "single_transformer_blocks."},
    {"img_attn.proj", "attn.to_out.0"},
    {"txt_attn.proj", "attn.to_add_out"},
    {"txt_attn.norm.query_norm.scale", "attn.norm_added_q.weight"},
    {"txt_attn.norm.key_norm.scale", "attn.norm_added_k.weight"},
    {"img_attn.norm.", "norm."},
    {"norm.query_norm.scale", "attn.norm_q.weight"},
    {"norm.key_norm.scale", "attn.norm_k.weight"},
    {"img_attn.", "attn.to_"},
    {"txt_attn.q.", "attn.add_q_proj."},
    {"txt_attn.k.", "attn.add_k_proj."},
    {"txt_attn.v.", "attn.add_v_proj."},
    {"img_mlp.0", "ff.linear_in"},
    {"img_mlp.2", "ff.linear_out"},
    {"txt_mlp.0", "ff_context.linear_in"},
    {"txt_mlp.2", "ff_context.linear_out"},
    {".linear1.", ".attn.to_qkv_mlp_proj."},
    {".linear2.", ".attn.to_out."},
    {0},
};

static const g_norm_kind layer_norm = {.eps = 1e-6F, .centred = true}, rms = {.eps = 1e-6F};

/* The modulation's pieces, each as wide as the model. Every block of a kind shares them. */
enum { SHIFT, SCALE, GATE };
enum { IMAGE = 0, TEXT = 6, MLP = 3, SINGLE = 12, FINAL = 15, PIECES = 17 };

/* diffusers also splits qkv in three, and swaps the halves of the last modulation. */
static bool is_diffusers(g_scope s)
{
    return s.src->spelling == diffusers;
}

static void klein_prompt(g_scope s, const model_prompt *p, g_value encoded)
{
    g_linear(s, "txt_in", encoded, .into = g_output(s, "context", p->context_rows, g_outs(s, "txt_in")));
}

static void klein_time(g_scope s, g_value embedding)
{
    if (g_has(s, "guidance_in.in_layer.weight"))
        g_fail(s, "this is FLUX.2-dev, which Gesso does not run; it runs FLUX.2-klein");
    int64_t width = g_outs(s, "img_in");
    g_value out = g_sized_by(s, "img_in", g_output(s, "modulation", embedding.rows, PIECES * width));
    g_value h = g_linear(s, "time_in.in_layer", embedding, .act = ACT_SILU);
    h = g_linear(s, "time_in.out_layer", h, .act = ACT_SILU);
    g_linear(s, "double_stream_modulation_img.lin", h, .into = g_cols(s, out, IMAGE * width, 6 * width));
    g_linear(s, "double_stream_modulation_txt.lin", h, .into = g_cols(s, out, TEXT * width, 6 * width));
    g_linear(s, "single_stream_modulation.lin", h, .into = g_cols(s, out, SINGLE * width, 3 * width));
    g_linear(s, "final_layer.adaLN_modulation.1", h, .into = g_cols(s, out, FINAL * width, 2 * width));
}

static g_value piece(g_scope s, g_value modulation, int index)
{
    return g_piece(s, modulation, index, PIECES);
}

static g_value modulated(g_scope s, g_value x, g_value modulation, int first)
{
    return g_norm(s, NULL, x, .norm = layer_norm, .shift = piece(s, modulation, first + SHIFT),
                  .scale = piece(s, modulation, first + SCALE));
}

static void turn_queries_and_keys(g_scope s, g_value qkv, g_value angles)
{
    int head_dim = (int)angles.cols;
    g_rope(s, "norm.query_norm.scale", g_piece(s, qkv, 0, 3), .norm = rms, .head_dim = head_dim,
           .angles = angles);
    g_rope(s, "norm.key_norm.scale", g_piece(s, qkv, 1, 3), .norm = rms, .head_dim = head_dim,
           .angles = angles);
}

static g_value attend(g_scope s, g_value qkv, g_value angles, g_value into)
{
    return g_attention(s, g_piece(s, qkv, 0, 3), .keys = g_piece(s, qkv, 1, 3),
                       .values = g_piece(s, qkv, 2, 3), .head_dim = (int)angles.cols, .into = into);
}

/* The layer's rows from `first` on are the gate's, then as many that it multiplies. */
static g_value swiglu(g_scope s, const char *layer, g_value h, int64_t first, g_value into)
{
    if (g_outs(s, layer) != first + 2 * into.cols)
        g_misfit(s, g_sized_by(s, layer, h).origin, into.origin);
    g_value up = g_linear(s, layer, h, .first_out = first + into.cols, .outs = into.cols, .into = into);
    return g_linear(s, layer, h, .first_out = first, .outs = into.cols, .act = ACT_SILU, .times = up);
}

static void double_block(g_scope s, g_value x, int64_t text_rows, g_value modulation, g_value angles)
{
    const struct {
        const char *name;
        int64_t first, rows;
        int pieces;
    } streams[] = {{"txt", 0, text_rows, TEXT}, {"img", text_rows, x.rows - text_rows, IMAGE}};

    g_value joint = g_buffer(s, g_compute(s), x.rows, 3 * x.cols);
    for (size_t i = 0; i < COUNT(streams); i++) {
        int64_t first = streams[i].first, rows = streams[i].rows;
        g_scope attn = g_in(s, "%s_attn", streams[i].name);
        g_value h = modulated(s, g_rows(s, x, first, rows), modulation, streams[i].pieces);
        g_value qkv = g_rows(s, joint, first, rows);
        if (is_diffusers(s)) {
            g_linear(attn, "q", h, .into = g_piece(s, qkv, 0, 3));
            g_linear(attn, "k", h, .into = g_piece(s, qkv, 1, 3));
            g_linear(attn, "v", h, .into = g_piece(s, qkv, 2, 3));
        } else {
            g_linear(attn, "qkv", h, .into = qkv);
        }
        turn_queries_and_keys(attn, qkv, g_rows(s, angles, first, rows));
    }
    g_value attended = attend(s, joint, angles, (g_value){0});

    for (size_t i = 0; i < COUNT(streams); i++) {
        int64_t first = streams[i].first, rows = streams[i].rows;
        g_scope mlp = g_in(s, "%s_mlp", streams[i].name);
        g_value stream = g_rows(s, x, first, rows);
        g_linear(g_in(s, "%s_attn", streams[i].name), "proj", g_rows(s, attended, first, rows),
                 .gate = piece(s, modulation, streams[i].pieces + GATE), .residual = stream);
        g_value h = modulated(s, stream, modulation, streams[i].pieces + MLP);
        h = swiglu(mlp, "0", h, 0, g_sized_by(mlp, "2", g_buffer(s, g_compute(s), rows, g_ins(mlp, "2"))));
        g_linear(mlp, "2", h, .gate = piece(s, modulation, streams[i].pieces + MLP + GATE),
                 .residual = stream);
    }
}

/* x += gate * linear2(attention ++ swiglu), with both made from one projection of the modulated x. */
static void single_block(g_scope s, g_value x, g_value modulation, g_value angles)
{
    g_value h = modulated(s, x, modulation, SINGLE);
    g_value both = g_sized_by(s, "linear2", g_buffer(s, g_compute(s), x.rows, g_ins(s, "linear2")));
    g_value qkv = g_linear(s, "linear1", h, .outs = 3 * x.cols);
    turn_queries_and_keys(s, qkv, angles);
    attend(s, qkv, angles, g_cols(s, both, 0, x.cols));
    swiglu(s, "linear1", h, 3 * x.cols, g_cols(s, both, x.cols, both.cols - x.cols));
    g_linear(s, "linear2", both, .gate = piece(s, modulation, SINGLE + GATE), .residual = x);
}

static void klein_step(g_scope s, const step_inputs *in)
{
    int64_t text_rows = in->context.rows;
    int axis = g_head_dim(s, "single_blocks.0.norm.query_norm.scale", 8) / 4;
    rope_grid grids[1 + MODEL_MAX_REFERENCES] = {{in->height, in->width, 0}};
    for (int i = 0; i < in->reference_count; i++)
        grids[i + 1] = (rope_grid){in->references[i].height / 16, in->references[i].width / 16, 10 * (i + 1)};
    g_value angles = table_of_grids(s, (rope_axes){axis, axis, axis, axis, 2000}, text_rows, grids,
                                    1 + in->reference_count);

    g_value x = g_sized_by(s, "img_in", g_buffer(s, DT_F32, angles.rows, g_outs(s, "img_in")));
    g_value image = g_rows(s, x, text_rows, in->velocity.rows);
    g_map(s, g_sized_by(s, "txt_in", in->context), .into = g_rows(s, x, 0, text_rows));
    g_linear(s, "img_in", in->patches, .into = g_rows(s, x, text_rows, in->patches.rows));

    for (int i = 0, count = g_blocks(s, "double_blocks"); i < count; i++)
        double_block(g_in(s, "double_blocks.%d", i), x, text_rows, in->modulation, angles);
    for (int i = 0, count = g_blocks(s, "single_blocks"); i < count; i++)
        single_block(g_in(s, "single_blocks.%d", i), x, in->modulation, angles);

    int swapped = is_diffusers(s);
    g_value h = g_norm(s, NULL, image, .norm = layer_norm, .shift = piece(s, in->modulation, FINAL + swapped),
                       .scale = piece(s, in->modulation, FINAL + !swapped));
    g_linear(s, "final_layer.linear", h, .into = in->velocity);
}

const family klein_family = {
    .name = "klein",
    .denoiser = {"FLUX.2-klein",
                 {"double_stream_modulation_img.lin.weight", "single_stream_modulation.lin.weight"},
                 diffusers},
    .autoencoder = &flux2_autoencoder,
    .encoder = {.theta = 1e6, .taps = {9, 18, 27}, .tap_count = 3},
    .encoder_advice = "klein 4B takes Qwen3-4B, and klein 9B takes Qwen3-8B.",
    .features_layer = "txt_in",
    .features_taps = 3,
    .before_prompt = "<|im_start|>user\n",
    .after_prompt = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
    .padded_tokens = 512,
    .time_layer = "time_in.in_layer",
    .time_scale = 1000,
    .patch = 1,
    .reference_pixels = 1024 * 1024,
    .variants = {{"distilled", 1024, 4, 1, "euler", "flux2", false},
                 {"base", 1024, 50, 4, "euler", "flux2", false}},
    .peer_scheduler = "flux2",
    .flow_shift = 1,
    .shift_is_log = true,
    .prompt = klein_prompt,
    .time = klein_time,
    .step = klein_step,
};
