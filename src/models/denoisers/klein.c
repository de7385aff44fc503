/* FLUX.2-klein 4B and 9B. */
#include "models/controls/lllite.h"

static const source_rule diffusers[] = {
    {"^img_in.", "x_embedder."},
    {"^txt_in.", "context_embedder."},
    {"^time_in.in_layer", "time_guidance_embed.timestep_embedder.linear_1"},
    {"^time_in.out_layer", "time_guidance_embed.timestep_embedder.linear_2"},
    {"^guidance_in.in_layer", "time_guidance_embed.guidance_embedder.linear_1"},
    {".lin.", ".linear."},
    FLUX_DIFFUSERS_RULES,
    {"img_mlp.0", "ff.linear_in"},
    {"img_mlp.2", "ff.linear_out"},
    {"txt_mlp.0", "ff_context.linear_in"},
    {"txt_mlp.2", "ff_context.linear_out"},
    {".linear1.", ".attn.to_qkv_mlp_proj."},
    {".linear2.", ".attn.to_out."},
    {0},
};

/* The modulation's pieces, each as wide as the model. Every block of a kind shares them. */
enum { IMAGE = 0, TEXT = 6, SINGLE = 12, FINAL = 15, PIECES = 17 };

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

static void klein_step(g_scope s, const step_inputs *in)
{
    int64_t text_rows = in->context.rows;
    int axis = g_head_dim(s, "single_blocks.0.norm.query_norm.scale", 8) / 4;
    rope_grid grids[1 + MODEL_MAX_REFERENCES] = {{in->height, in->width, .number = 0}};
    for (int i = 0; i < in->reference_count; i++)
        grids[i + 1] =
            (rope_grid){in->references[i].height / 16, in->references[i].width / 16, .number = 10 * (i + 1)};
    g_value angles = table_of_grids(s, (rope_axes){axis, axis, axis, axis, 2000}, text_rows, grids,
                                    1 + in->reference_count);

    g_value x = g_sized_by(s, "img_in", g_buffer(s, DT_F32, angles.rows, g_outs(s, "img_in")));
    g_value image = g_rows(s, x, text_rows, in->velocity.rows);
    g_map(s, g_sized_by(s, "txt_in", in->context), .into = g_rows(s, x, 0, text_rows));
    g_linear(s, "img_in", in->patches, .into = g_rows(s, x, text_rows, in->patches.rows));

    flux_kind kind = {.gated = true, .splits_double = s.src->spelling == diffusers};
    g_value single = g_cols(s, in->modulation, SINGLE * x.cols, FLUX_SINGLE_PIECES * x.cols);
    const int doubles = g_blocks(s, "double_blocks"), blocks = doubles + g_blocks(s, "single_blocks");
    for (int i = 0; i < blocks; i++) {
        lllite_add_to_tokens(s, in, i, image);
        if (i < doubles)
            flux_double_block(g_in(s, "double_blocks.%d", i), kind, x, text_rows, in->modulation, angles);
        else
            flux_single_block(g_in(s, "single_blocks.%d", i - doubles), kind, x, single, angles);
    }
    lllite_add_to_tokens(s, in, blocks, image);
    flux_final_layer(s, kind, image, g_cols(s, in->modulation, FINAL * x.cols, FLUX_FINAL_PIECES * x.cols),
                     in->velocity);
}

const family klein_family = {
    .name = "klein",
    .denoiser = {"FLUX.2-klein",
                 {"double_stream_modulation_img.lin.weight", "single_stream_modulation.lin.weight"},
                 .spelling = diffusers},
    .autoencoder = &flux2_autoencoder,
    .reader = &qwen_reader,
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
    .variants = {{"distilled", 1024, 4, 1, "euler", "flux2", .words = FAMILY_QUICK_WORDS},
                 {"base", 1024, 50, 4, "euler", "flux2", .words = FAMILY_BASE_WORDS},
                 {"kv", 1024, 4, 1, "euler", "flux2", .words = " kv | bkv ",
                  .reference_refusal = "its references attend only to themselves, which Gesso does not do. "
                                       "Edit with the plain klein 9B."}},
    .peer_names = {"flux_flow, flux2_flow", "auto, flux2"},
    .peer_scheduler = "flux2",
    .flow_shift = 1,
    .shift_is_log = true,
    .prompt = klein_prompt,
    .time = klein_time,
    .step = klein_step,
};
