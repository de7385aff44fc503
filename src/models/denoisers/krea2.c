/* Krea2 Turbo and Raw: a single-stream transformer, after blocks that fuse 12 layers of the encoder. */
#include "models/family.h"

enum { TAPS = 12 };

static const source_rule diffusers[] = {
    {"^blocks.", "transformer_blocks."},
    {"^txtfusion.", "text_fusion."},
    {"^first.", "img_in."},
    {"^last.", "final_layer."},
    {"^tmlp.0", "time_embed.linear_1"},
    {"^tmlp.2", "time_embed.linear_2"},
    {"^tproj.1", "time_mod_proj"},
    {"^txtmlp.0", "txt_in.norm"},
    {"^txtmlp.1", "txt_in.linear_1"},
    {"^txtmlp.3", "txt_in.linear_2"},
    {"attn.wo", "attn.to_out.0"},
    {"attn.w", "attn.to_"},
    {"attn.gate", "attn.to_gate"},
    {"qknorm.qnorm", "norm_q"},
    {"qknorm.knorm", "norm_k"},
    {"prenorm", "norm1"},
    {"postnorm", "norm2"},
    {".mlp.", ".ff."},
    {".scale", ".weight"},
    {"modulation.lin", "scale_shift_table"},
    {"mod.lin", "scale_shift_table"},
    {0},
};

static const g_norm_kind rms = {.eps = 1e-5F, .plus_one = true};

typedef struct modulation {
    g_value scale, shift, gate;
} modulation;

/* Runs of rows, each with a modulation for each sub-layer. References at time zero are a second run. */
typedef struct moments {
    struct moment {
        int64_t first, rows;
        modulation of[2];
    } runs[2];
    int count;
} moments;

static g_value modulated(g_scope s, const char *weight, g_value x, const moments *m, int sublayer)
{
    g_value h = g_buffer(s, g_compute(s), x.rows, x.cols);
    h.origin = x.origin;
    for (const struct moment *r = m->runs; r < m->runs + m->count; r++)
        g_norm(s, weight, g_rows(s, x, r->first, r->rows), .norm = rms, .scale = r->of[sublayer].scale,
               .shift = r->of[sublayer].shift, .into = g_rows(s, h, r->first, r->rows));
    return h;
}

static void add_gated(g_scope s, const char *layer, g_value h, g_value x, const moments *m, int sublayer)
{
    for (const struct moment *r = m->runs; r < m->runs + m->count; r++)
        g_linear(s, layer, g_rows(s, h, r->first, r->rows), .gate = r->of[sublayer].gate,
                 .residual = g_rows(s, x, r->first, r->rows));
}

/* x += g1 * Wo(sigmoid(Wg h) * Attention(h));  x += g2 * SwiGLU(h), each h a modulated RMSNorm of x.
 * The fusion blocks have no modulation and no angles. */
static void block(g_scope s, g_value x, int batches, const moments *m, g_value angles)
{
    int head_dim = g_head_dim(s, "attn.qknorm.qnorm.scale", 8);
    g_value h = modulated(s, "prenorm.scale", x, m, 0);
    g_value q = g_linear(s, "attn.wq", h);
    g_value k = g_linear(s, "attn.wk", h);
    g_value v = g_linear(s, "attn.wv", h);
    g_rope(s, "attn.qknorm.qnorm.scale", q, .norm = rms, .head_dim = head_dim, .angles = angles);
    g_rope(s, "attn.qknorm.knorm.scale", k, .norm = rms, .head_dim = head_dim, .angles = angles);
    g_value a = g_attention(s, q, .keys = k, .values = v, .head_dim = head_dim, .batches = batches);
    a = g_linear(s, "attn.gate", h, .act = ACT_SIGMOID, .times = a);
    add_gated(s, "attn.wo", a, x, m, 0);

    h = modulated(s, "postnorm.scale", x, m, 1);
    g_value up = g_linear(s, "mlp.up", h);
    h = g_linear(s, "mlp.gate", h, .act = ACT_SILU, .times = up);
    add_gated(s, "mlp.down", h, x, m, 1);
}

static void fusion_blocks(g_scope s, const char *list, g_value x, int64_t batches)
{
    moments none = {{{.rows = x.rows}}, 1};
    for (int i = 0, count = g_blocks(s, list); i < count; i++)
        block(g_in(s, "%s.%d", list, i), x, (int)batches, &none, (g_value){0});
}

static void krea2_prompt(g_scope s, const model_prompt *p, g_value encoded)
{
    /* Each token is first a sequence of its own, across the layers. */
    g_scope fusion = g_in(s, "txtfusion");
    g_value states = g_map(s, encoded, .f32 = true);
    fusion_blocks(fusion, "layerwise_blocks", g_reshape(s, states, states.cols / TAPS), states.rows);

    g_value shares = g_vector(fusion, "projector.weight", (g_value){.rows = 1, .cols = TAPS}), x = {0};
    for (int i = 0; i < TAPS; i++)
        x = g_map(s, g_piece(s, states, i, TAPS), .gate = g_cols(s, shares, i, 1), .residual = x,
                  .f32 = true);
    fusion_blocks(fusion, "refiner_blocks", x, 1);

    g_value h = g_norm(s, "txtmlp.0.scale", x, .norm = rms);
    h = g_linear(s, "txtmlp.1", h, .biased = true, .act = ACT_GELU_TANH);
    g_linear(s, "txtmlp.3", h, .biased = true,
             .into = g_output(s, "context", p->context_rows, g_outs(s, "txtmlp.3")));
}

/* The modulation is six pieces that every block adds to its own, then two for the last layer. */
enum { SHARED_PIECES = 6, PIECES = 8 };

/* Writes the shared pieces, and returns what they were made from. */
static g_value share_time(g_scope s, g_value embedding, g_value shared)
{
    g_value t = g_linear(s, "tmlp.0", embedding, .biased = true, .act = ACT_GELU_TANH);
    t = g_linear(s, "tmlp.2", t, .biased = true, .f32 = true);
    g_linear(s, "tproj.1", g_map(s, t, .act = ACT_GELU_TANH), .biased = true, .into = shared);
    return t;
}

static void krea2_time(g_scope s, g_value embedding)
{
    int64_t width = g_outs(s, "first");
    g_value out = g_sized_by(s, "first", g_output(s, "modulation", embedding.rows, PIECES * width));
    g_value t = share_time(s, embedding, g_cols(s, out, 0, SHARED_PIECES * width));
    g_value last = g_vector(s, "last.modulation.lin", g_cols(s, out, 0, 2 * width));
    for (int i = 0; i < 2; i++)
        g_map(s, t, .bias = g_piece(s, last, i, 2), .into = g_piece(s, out, SHARED_PIECES + i, PIECES));
}

static struct moment moment_of(g_scope block, g_value shared, int64_t first, int64_t rows)
{
    g_value own = g_map(block, shared, .bias = g_vector(block, "mod.lin", shared), .f32 = true);
    struct moment m = {.first = first, .rows = rows};
    for (int j = 0; j < 2; j++)
        m.of[j] = (modulation){g_piece(block, own, 3 * j, SHARED_PIECES),
                               g_piece(block, own, 3 * j + 1, SHARED_PIECES),
                               g_piece(block, own, 3 * j + 2, SHARED_PIECES)};
    return m;
}

static void krea2_step(g_scope s, const step_inputs *in)
{
    const model_editing *editing = &in->prompt->editing;
    int64_t text_rows = in->context.rows;
    int unit = g_head_dim(s, "blocks.0.attn.qknorm.qnorm.scale", 16) / 8;
    rope_axes axes = {2 * unit, 3 * unit, 3 * unit, 0, 1000};
    rope_grid grids[1 + MODEL_MAX_REFERENCES] = {{in->height, in->width, .number = 0}};
    table_place_references(in->references, in->reference_count, editing->numbering, grids);
    g_value angles = table_of_grids(s, axes, text_rows, grids, 1 + in->reference_count);

    g_value x = g_sized_by(s, "first", g_buffer(s, DT_F32, angles.rows, g_outs(s, "first")));
    g_value image = g_rows(s, x, text_rows, in->velocity.rows);
    g_map(s, g_sized_by(s, "txtmlp.3", in->context), .into = g_rows(s, x, 0, text_rows));
    g_linear(s, "first", in->patches, .biased = true, .into = g_rows(s, x, text_rows, in->patches.rows));

    g_value shared = g_cols(s, in->modulation, 0, SHARED_PIECES * x.cols);
    int64_t still = editing->at_time_zero ? in->patches.rows - image.rows : 0;
    g_value at_zero = {0};
    if (still > 0) {
        at_zero = g_buffer(s, DT_F32, 1, shared.cols);
        share_time(s, table_of_time_zero(s, "tmlp.0"), at_zero);
    }
    for (int i = 0, count = g_blocks(s, "blocks"); i < count; i++) {
        g_scope b = g_in(s, "blocks.%d", i);
        moments m = {{moment_of(b, shared, 0, x.rows - still)}, 1};
        if (still > 0)
            m.runs[m.count++] = moment_of(b, at_zero, x.rows - still, still);
        block(b, x, 1, &m, angles);
    }
    g_value h = g_norm(s, "last.norm.scale", image, .norm = rms,
                       .scale = g_piece(s, in->modulation, SHARED_PIECES, PIECES),
                       .shift = g_piece(s, in->modulation, SHARED_PIECES + 1, PIECES));
    g_linear(s, "last.linear", h, .biased = true, .into = in->velocity);
}

const family krea2_family = {
    .name = "krea2",
    .denoiser = {"Krea2", {"txtfusion.projector.weight", "tproj.1.weight"}, .spelling = diffusers},
    .autoencoder = &qwen_image_autoencoder,
    .reader = &qwen_reader,
    .encoder = {.theta = 5e6,
                .from_vl = true,
                .taps = {2, 5, 8, 11, 14, 17, 20, 23, 26, 29, 32, 35},
                .tap_count = TAPS},
    .encoder_advice = "Krea2 takes Qwen3-VL-4B-Instruct.",
    .features_layer = "txtmlp.1",
    .features_taps = 1,
    .before_prompt = "<|im_start|>system\nDescribe the image by detailing the color, shape, size, texture, "
                     "quantity, text, spatial relationships of the objects and background:<|im_end|>\n"
                     "<|im_start|>user\n",
    .after_prompt = "<|im_end|>\n<|im_start|>assistant\n",
    .dropped_tokens = 34,
    .time_layer = "tmlp.0",
    .time_scale = 1000,
    .patch = 2,
    .reference_pixels = 1024 * 1024,
    .editing = {.to_encoder = true, .at_time_zero = true, .fitted = true},
    .edits_by_adapter = true,
    .picture_label = {"", "Picture ", ": "},
    .variants = {{"turbo", 1024, 8, 1, "euler", "simple", .words = FAMILY_QUICK_WORDS},
                 {"raw", 1024, 52, 4.5F, "euler", "simple", .shift_follows_size = true,
                  .words = " raw |" FAMILY_BASE_WORDS}},
    .peer_names = {"flux_flow", "auto, wan"},
    .peer_scheduler = "discrete",
    .flow_shift = 1.15F,
    .shift_is_log = true,
    .shift_per_token = (1.15 - 0.5) / (6400 - 256),
    .prompt = krea2_prompt,
    .time = krea2_time,
    .step = krea2_step,
};
