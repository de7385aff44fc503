/* FLUX.1: dev, schnell and Kontext. Each block has a modulation of its own, from the time and CLIP's summary.
 */
#include "models/denoisers/flux1.h"

const source_rule flux1_diffusers[] = {
    {"^img_in.", "x_embedder."},
    {"^txt_in.", "context_embedder."},
    {"^time_in.", "time_text_embed.timestep_embedder."},
    {"^guidance_in.", "time_text_embed.guidance_embedder."},
    {"^vector_in.", "time_text_embed.text_embedder."},
    {".in_layer.", ".linear_1."},
    {".out_layer.", ".linear_2."},
    {".img_mod.lin.", ".norm1.linear."},
    {".txt_mod.lin.", ".norm1_context.linear."},
    {".modulation.lin.", ".norm.linear."},
    FLUX_DIFFUSERS_RULES,
    {"img_mlp.0", "ff.net.0.proj"},
    {"img_mlp.2", "ff.net.2"},
    {"txt_mlp.0", "ff_context.net.0.proj"},
    {"txt_mlp.2", "ff_context.net.2"},
    {".linear2.", ".proj_out."},
    {0},
};

/* Canny and Depth take twice the values that they give, and Fill six times. */
static void flux1_check(g_scope s)
{
    const int64_t taken = g_ins(s, "img_in"), given = g_outs(s, "final_layer.linear");
    if (taken > given && taken != 2 * given && taken != 6 * given)
        g_fail(s, "this is a relative of FLUX.1 with more inputs, such as Flex.2, which Gesso does not run");
}

/* The summary keeps its row. */
static void flux1_prompt(g_scope s, const model_prompt *p, g_value encoded)
{
    int64_t rows = p->context_rows - 1, summary_cols = g_ins(s, "vector_in.in_layer"),
            width = g_outs(s, "txt_in");
    g_value whole = g_output(s, "context", rows + 1, width + encoded.cols);
    g_value out = g_sized_by(s, "txt_in", g_cols(s, whole, 0, width)), last = g_rows(s, out, rows, 1);
    g_linear(s, "txt_in", g_rows(s, encoded, 0, rows), .biased = true, .into = g_rows(s, out, 0, rows));
    table_clear(s, last);
    g_map(s, g_cols(s, g_rows(s, encoded, rows, 1), 0, summary_cols),
          .into = g_cols(s, last, 0, summary_cols));
    g_map(s, encoded, .into = g_cols(s, whole, width, encoded.cols));
}

static int flux1_conditions(model_moment at, double numbers[FAMILY_MAX_CONDITIONS])
{
    numbers[0] = 1000.0 * at.guidance;
    return 1;
}

/* Each takes the next columns of a value. */
typedef struct cursor {
    g_value whole;
    int64_t at;
} cursor;

static g_value take(g_scope s, cursor *c, int64_t cols)
{
    c->at += cols;
    return g_cols(s, c->whole, c->at - cols, cols);
}

/* A ControlNet may have none. */
static int single_blocks(g_scope s)
{
    return g_has(s, "controlnet_x_embedder.weight") && source_count(s.src, "single_blocks") == 0
               ? 0
               : g_blocks(s, "single_blocks");
}

g_value flux1_modulate(g_scope s, g_value embedding, bool is_controlnet)
{
    static const char *const embedders[] = {"time_in", "vector_in", "guidance_in"};
    cursor in = {embedding, 0};
    g_value sum = {0};
    for (size_t i = 0; i < COUNT(embedders) && in.at < embedding.cols; i++) {
        g_scope e = g_in(s, "%s", embedders[i]);
        if (is_controlnet && !g_has(e, "in_layer.weight"))
            continue;
        g_value h =
            g_linear(e, "in_layer", take(s, &in, g_ins(e, "in_layer")), .biased = true, .act = ACT_SILU);
        sum = g_linear(e, "out_layer", h, .biased = true, .residual = sum, .f32 = true);
    }
    g_value h = g_map(s, sum, .act = ACT_SILU);

    int doubles = g_blocks(s, "double_blocks"), singles = single_blocks(s);
    int64_t width = g_outs(s, "img_in"),
            pieces = doubles * FLUX_DOUBLE_PIECES + singles * FLUX_SINGLE_PIECES + FLUX_FINAL_PIECES;
    g_value whole = is_controlnet ? g_buffer(s, DT_F32, h.rows, pieces * width)
                                  : g_output(s, "modulation", h.rows, pieces * width);
    cursor out = {g_sized_by(s, "img_in", whole), 0};
    for (int i = 0; i < 2 * doubles; i++)
        g_linear(g_in(s, "double_blocks.%d", i / 2), i % 2 ? "txt_mod.lin" : "img_mod.lin", h, .biased = true,
                 .into = take(s, &out, FLUX_DOUBLE_PIECES / 2 * width));
    for (int i = 0; i < singles; i++)
        g_linear(g_in(s, "single_blocks.%d", i), "modulation.lin", h, .biased = true,
                 .into = take(s, &out, FLUX_SINGLE_PIECES * width));
    if (!is_controlnet)
        g_linear(s, "final_layer.adaLN_modulation.1", h, .biased = true,
                 .into = take(s, &out, FLUX_FINAL_PIECES * width));
    return out.whole;
}

static void flux1_time(g_scope s, g_value embedding)
{
    flux1_modulate(s, embedding, false);
}

static g_value angles_of(g_scope s, const step_inputs *in, int64_t text_rows)
{
    rope_grid grids[1 + MODEL_MAX_REFERENCES] = {{in->height, in->width, .number = 0}};
    table_place_references(in->references, in->reference_count,
                           (model_numbering)in->prompt->editing.numbering, grids);
    int unit = g_head_dim(s, "double_blocks.0.img_attn.norm.query_norm.scale", 32) / 16;
    return table_of_grids(s, (rope_axes){2 * unit, 7 * unit, 7 * unit, 0, 10000}, text_rows, grids,
                          1 + in->reference_count);
}

flux1_stream flux1_start(g_scope s, const step_inputs *in, g_value patches, int64_t text_rows,
                         g_value modulation)
{
    g_value angles = angles_of(s, in, text_rows);
    g_value x = g_sized_by(s, "img_in", g_buffer(s, DT_F32, angles.rows, g_outs(s, "img_in")));
    g_linear(s, "img_in", patches, .biased = true, .into = g_rows(s, x, text_rows, patches.rows));
    return (flux1_stream){x, text_rows, angles, modulation, g_blocks(s, "double_blocks"), single_blocks(s)};
}

static flux_kind kind_of(g_scope s)
{
    bool splits = s.src->spelling == flux1_diffusers;
    return (flux_kind){.biased = true, .splits_double = splits, .splits_single = splits};
}

/* The modulation of the block of this index; after the last, of the final layer. */
static g_value modulation_of(g_scope s, const flux1_stream *stream, int index, int pieces)
{
    int before = MIN(index, stream->doubles) * FLUX_DOUBLE_PIECES +
                 MAX(index - stream->doubles, 0) * FLUX_SINGLE_PIECES;
    return g_cols(s, stream->modulation, before * stream->x.cols, pieces * stream->x.cols);
}

void flux1_block(g_scope s, const flux1_stream *stream, int index)
{
    if (index < stream->doubles)
        flux_double_block(g_in(s, "double_blocks.%d", index), kind_of(s), stream->x, stream->text_rows,
                          modulation_of(s, stream, index, FLUX_DOUBLE_PIECES), stream->angles);
    else
        flux_single_block(g_in(s, "single_blocks.%d", index - stream->doubles), kind_of(s), stream->x,
                          modulation_of(s, stream, index, FLUX_SINGLE_PIECES), stream->angles);
}

static void flux1_step(g_scope s, const step_inputs *in)
{
    flux_residuals residuals[MODEL_MAX_CONTROLS], *end = residuals;
    FOR_CONTROLS(c, in, flux_controlnet_kind)
        flux_controlnet_run(s, c, in, end++);

    const int64_t words = in->context.rows - 1, seen = redux_rows(in);
    const flux1_stream stream = flux1_start(s, in, in->patches, words + seen, in->modulation);
    g_map(s, g_sized_by(s, "txt_in", g_rows(s, in->context, 0, words)),
          .into = g_rows(s, stream.x, 0, words));
    if (seen > 0)
        redux_embed(s, in, g_rows(s, stream.x, words, seen));
    const int blocks = stream.doubles + stream.singles;
    for (int i = 0; i < blocks; i++) {
        flux1_block(s, &stream, i);
        for (const flux_residuals *from = residuals; from < end; from++)
            flux_controlnet_add(s, from, &stream, i);
    }
    flux_final_layer(s, kind_of(s), g_rows(s, stream.x, stream.text_rows, in->velocity.rows),
                     modulation_of(s, &stream, blocks, FLUX_FINAL_PIECES), in->velocity);
}

#define CANNOT_EDIT "it was not trained to edit. Use FLUX.1 Kontext, or image to image."

/* A de-distilled dev has lost its guidance input, and takes real CFG. The first was published as
 * consolidated_s6700. */
const family flux1_family = {
    .name = "flux1",
    .denoiser = {"FLUX.1",
                 {"single_blocks.0.modulation.lin.weight", "single_blocks.0.modulation.lin.bias"},
                 .spelling = flux1_diffusers},
    .autoencoder = &flux1_autoencoder,
    .reader = &t5_reader,
    .encoder_advice = "FLUX.1 takes T5-XXL and CLIP-L.",
    .features_layer = "txt_in",
    .time_layer = "time_in.in_layer",
    .time_scale = 1000,
    .condition_layers = {"vector_in.in_layer", "guidance_in.in_layer"},
    .conditions = flux1_conditions,
    .patch = 2,
    .reference_pixels = 1024 * 1024,
    .editing = {.numbering = MODEL_FIXED},
    .variants = {{"dev", 1024, 50, 1, "euler", "flux", .guidance = 3.5F, .t5_padding = 512, .words = " dev ",
                  .yields = true,
                  .reference_refusal = "it was not trained to edit. Use FLUX.1 Kontext; if this is a "
                                       "fine-tune of it, say so with `variant` kontext."},
                 {"kontext", 1024, 30, 1, "euler", "flux", .guidance = 2.5F, .t5_padding = 512,
                  .words = "kontext"},
                 {"schnell", 1024, 4, 1, "euler", "simple", .shift = 1, .peer_shift = 1, .lacks_marker = true,
                  .reference_refusal = CANNOT_EDIT},
                 {"de-distilled", 1024, 50, 3.5F, "euler", "flux", .t5_padding = 512, .lacks_marker = true,
                  .words = FAMILY_UNDISTILLED_WORDS "|consolidated s 6700",
                  .reference_refusal = CANNOT_EDIT}},
    .variant_marker = "guidance_in.in_layer.weight",
    .peer_names = {"flux_flow", "auto, flux"},
    .peer_scheduler = "flux",
    .flow_shift = 1.15F,
    .shift_is_log = true,
    .context_keeps_encoded = true,
    .input_layer = "img_in",
    .check = flux1_check,
    .prompt = flux1_prompt,
    .time = flux1_time,
    .step = flux1_step,
};
