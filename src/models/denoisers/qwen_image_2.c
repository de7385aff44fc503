/* Qwen-Image 2.1: one stream of the prompt, the references within it, and last the picture. A token sees
 * those before it, and a picture's tokens see each other too. All but the last picture are at time zero, so
 * this prefix gives the same keys and values in every step. */
#include "models/denoisers/qwen_image_2.h"

static const g_norm_kind rms = {.eps = 1e-6F}, layer_norm = {.eps = 1e-6F, .centred = true};

/* Every block shares a scale and a gate for each sub-layer. The last layer has a scale. */
enum { SCALE, GATE, MLP, BLOCK_PIECES = 4, PIECES = 5 };

enum { CELL = 16, DROPPED_TOKENS = 14 };

static const char time_layer[] = "time_text_embed.timestep_embedder.linear_1";

/* Writes the blocks' pieces, and returns what they were made from. */
static g_value share_time(g_scope s, g_value embedding, g_value shared)
{
    g_value t = g_linear(s, time_layer, embedding, .act = ACT_SILU);
    t = g_linear(s, "time_text_embed.timestep_embedder.linear_2", t, .act = ACT_SILU);
    g_linear(s, "modulation.1", t, .into = shared);
    tanh_tables tables = table_for_tanh(s, shared.cols / BLOCK_PIECES);
    table_tanh(s, g_piece(s, shared, GATE, BLOCK_PIECES), tables);
    table_tanh(s, g_piece(s, shared, MLP + GATE, BLOCK_PIECES), tables);
    return t;
}

static void qwen_image_2_prompt(g_scope s, const model_prompt *p, g_value encoded)
{
    g_value out = g_sized_by(s, "img_in", g_output(s, "context", p->context_rows, g_outs(s, "img_in")));
    g_value h = g_norm(s, "txt_in.text_norm.weight", encoded, .norm = {.eps = 1e-6F, .plus_one = true});
    h = g_linear(s, "txt_in.in_layer", h, .act = ACT_GELU_TANH);
    g_linear(s, "txt_in.out_layer", h, .into = out);
}

static void qwen_image_2_time(g_scope s, g_value embedding)
{
    int64_t width = g_outs(s, "img_in");
    g_value out = g_sized_by(s, "img_in", g_output(s, "modulation", embedding.rows, PIECES * width));
    g_value t = share_time(s, embedding, g_cols(s, out, 0, BLOCK_PIECES * width));
    g_linear(s, "norm_out.linear", t, .into = g_piece(s, out, BLOCK_PIECES, PIECES));
}

/* ---- The prefix's rows ---- */

/* Text, then a reference and more text for each. */
typedef struct qwen_layout {
    rope_grid runs[2 * MODEL_MAX_REFERENCES + 1];
    int count;
    int64_t rows;
    int next_place;
} layout;

static int64_t rows_of(rope_grid run)
{
    return (int64_t)run.height * run.width * (1 + run.more);
}

/* A picture has one place on the first axis, and is centred on the other two. */
static rope_grid picture_grid(int height, int width, int place)
{
    return (rope_grid){height, width, place, .top = height / 2 - height, .left = width / 2 - width};
}

static void add_run(layout *l, rope_grid run)
{
    l->runs[l->count++] = run;
    l->rows += rows_of(run);
    l->next_place += MAX(run.height, run.width) + run.more;
}

static layout layout_of(const model_prompt *p)
{
    layout l = {0};
    int64_t token = DROPPED_TOKENS;
    for (int i = 0;; i++) {
        int64_t end = i < p->picture_count ? p->picture_starts[i] : p->real_tokens;
        int at = l.next_place;
        add_run(&l, (rope_grid){1, 1, at, at, at, .more = (int)(end - token) - 1, .diagonal = true});
        if (i == p->picture_count)
            return l;
        add_run(&l, picture_grid(p->pictures[i].height / CELL, p->pictures[i].width / CELL, l.next_place));
        token = end + vision_tokens(&p->pictures[i]);
    }
}

/* ---- Blocks ---- */

static qwen_stream new_stream(g_scope s, g_value modulation, const rope_grid *grids, int count)
{
    int unit = g_head_dim(s, "transformer_blocks.0.attn.norm_q.weight", 32) / 16;
    g_value angles = table_of_grids(s, (rope_axes){2 * unit, 7 * unit, 7 * unit, 0, 10000}, 0, grids, count);
    g_value x = g_sized_by(s, "img_in", g_buffer(s, DT_F32, angles.rows, g_outs(s, "img_in")));
    return (qwen_stream){x, modulation, angles, NULL};
}

/* The references' patches start at row `patch`. */
static qwen_stream start_prefix(g_scope s, const step_inputs *in, const layout *l, int64_t patch)
{
    g_value modulation = g_buffer(s, DT_F32, 1, BLOCK_PIECES * in->context.cols);
    share_time(s, table_of_time_zero(s, time_layer), modulation);
    qwen_stream t = new_stream(s, modulation, l->runs, l->count);
    t.prefix = l;
    int64_t row = 0, text = 0;
    for (int i = 0; i < l->count; i++) {
        int64_t rows = rows_of(l->runs[i]);
        if (i % 2)
            g_linear(s, "img_in", g_rows(s, in->patches, patch, rows), .into = g_rows(s, t.x, row, rows));
        else
            g_map(s, g_rows(s, in->context, text, rows), .into = g_rows(s, t.x, row, rows));
        *(i % 2 ? &patch : &text) += rows;
        row += rows;
    }
    return t;
}

static g_value piece(g_scope s, const qwen_stream *t, int index)
{
    return g_piece(s, t->modulation, index, BLOCK_PIECES);
}

/* Writes the stream's keys beside its values. Returns the input of its attention. */
static g_value remember(g_scope s, const qwen_stream *t, g_value memory)
{
    g_value h = g_norm(s, NULL, t->x, .norm = layer_norm, .scale = piece(s, t, SCALE));
    g_value k = g_linear(s, "attn.to_k", h, .into = g_piece(s, memory, 0, 2));
    g_linear(s, "attn.to_v", h, .into = g_piece(s, memory, 1, 2));
    g_rope(s, "attn.norm_k.weight", k, .norm = rms, .head_dim = (int)t->angles.cols, .angles = t->angles);
    return h;
}

static g_value attend(g_scope s, const qwen_stream *t, g_value memory, g_args a)
{
    a.keys = g_piece(s, memory, 0, 2);
    a.values = g_piece(s, memory, 1, 2);
    a.head_dim = (int)t->angles.cols;
    return g_add_attention(s, a);
}

/* The rest of a block. Causal queries count from the first key, so the whole prefix first attends as text
 * does, and each reference then again, to everything up to its own end. */
static void advance(g_scope s, const qwen_stream *t, g_value h, g_value memory)
{
    g_value q = g_linear(s, "attn.to_q", h);
    g_rope(s, "attn.norm_q.weight", q, .norm = rms, .head_dim = (int)t->angles.cols, .angles = t->angles);
    h = attend(s, t, memory, (g_args){.x = q, .causal = t->prefix != NULL});
    int64_t first = 0;
    for (int i = 0; t->prefix && i < t->prefix->count; i++) {
        int64_t rows = rows_of(t->prefix->runs[i]);
        if (i % 2)
            attend(s, t, g_rows(s, memory, 0, first + rows),
                   (g_args){.x = g_rows(s, q, first, rows), .into = g_rows(s, h, first, rows)});
        first += rows;
    }
    g_linear(s, "attn.to_out.0", h, .gate = piece(s, t, GATE), .residual = t->x);

    h = g_norm(s, NULL, t->x, .norm = layer_norm, .scale = piece(s, t, MLP + SCALE));
    if (g_has(s, "img_mlp.gate_up.weight")) { /* ComfyUI's */
        int64_t outs = CEIL_DIV(g_outs(s, "img_mlp.gate_up"), 2);
        g_value up = g_linear(s, "img_mlp.gate_up", h, .first_out = outs, .outs = outs);
        h = g_linear(s, "img_mlp.gate_up", h, .outs = outs, .act = ACT_SILU, .times = up);
    } else {
        g_value up = g_linear(s, "img_mlp.proj", h);
        h = g_linear(s, "img_mlp.gate_layer", h, .act = ACT_SILU, .times = up);
    }
    g_linear(s, "img_mlp.out", h, .gate = piece(s, t, MLP + GATE), .residual = t->x);
}

/* Nothing reads the prefix after the last block's keys and values. */
static void prefix_block(g_scope s, const qwen_stream *t, g_value memory, bool is_last)
{
    g_value h = remember(s, t, memory);
    if (!is_last)
        advance(s, t, h, memory);
}

static g_value new_memory(g_scope s, const qwen_stream *t, int64_t rows)
{
    g_value memory = g_buffer(s, g_compute(s), rows, 2 * t->x.cols);
    memory.origin = t->x.origin;
    return memory;
}

/* ---- The prefix's ports: one for each block, so that a device holds one at a time. They are f32, but are
 * large and cross the bus in every step, so in bf16 each value holds two. An f16 is of no use beyond its
 * graph's headroom ---- */

static int64_t port_cols(g_scope s, int64_t width)
{
    return (g_compute(s) == DT_BF16 ? 1 : 2) * width;
}

static g_value unpacked(g_scope s, g_value port)
{
    if (g_compute(s) == DT_BF16) {
        port.type = DT_BF16;
        port.cols = port.stride = 2 * port.cols;
    }
    return port;
}

static int64_t qwen_image_2_prefix_bytes(g_scope s, const model_prompt *p)
{
    return g_blocks(s, "transformer_blocks") *
           dt_bytes(DT_F32, layout_of(p).rows * port_cols(s, g_outs(s, "img_in")));
}

static void qwen_image_2_prefix(g_scope s, const step_inputs *in)
{
    layout l = layout_of(in->prompt);
    qwen_stream prefix = start_prefix(s, in, &l, 0);
    for (int i = 0, count = g_blocks(s, "transformer_blocks"); i < count; i++) {
        g_value memory = new_memory(s, &prefix, l.rows);
        prefix_block(g_in(s, "transformer_blocks.%d", i), &prefix, memory, i == count - 1);
        g_map(s, memory, .into = unpacked(s, g_output(s, "prefix", l.rows, port_cols(s, prefix.x.cols))));
    }
}

void qwen_image_2_block(g_scope s, const qwen_tokens *t, bool is_last)
{
    const g_value x = t->picture.x, memory = new_memory(s, &t->picture, t->prefix_rows + x.rows);
    const g_value earlier = g_rows(s, memory, 0, t->prefix_rows);
    if (t->prefix.x.rows == 0)
        g_map(s, unpacked(s, g_input(s, "prefix", t->prefix_rows, port_cols(s, x.cols))), .into = earlier);
    else
        prefix_block(s, &t->prefix, earlier, is_last);
    advance(s, &t->picture, remember(s, &t->picture, g_rows(s, memory, t->prefix_rows, x.rows)), memory);
}

static void qwen_image_2_step(g_scope s, const step_inputs *in)
{
    layout l = layout_of(in->prompt);
    int64_t rows = in->velocity.rows, width = g_outs(s, "img_in");
    rope_grid grid = picture_grid(in->height, in->width, l.next_place);
    qwen_stream picture = new_stream(s, g_cols(s, in->modulation, 0, BLOCK_PIECES * width), &grid, 1);
    qwen_stream prefix = in->prompt->has_prefix ? (qwen_stream){0} : start_prefix(s, in, &l, rows);
    const qwen_tokens tokens = {prefix, picture, l.rows};
    g_linear(s, "img_in", g_rows(s, in->patches, 0, rows), .into = picture.x);

    qwen_tokens chains[MODEL_MAX_CONTROLS];
    FOR_CONTROLS(c, in, qwen_fun_kind)
        chains[c - in->controls] = qwen_fun_start(s, c, &tokens);
    for (int i = 0, count = g_blocks(s, "transformer_blocks"); i < count; i++) {
        qwen_image_2_block(g_in(s, "transformer_blocks.%d", i), &tokens, i == count - 1);
        FOR_CONTROLS(c, in, qwen_fun_kind)
            qwen_fun_follow(s, c, in, &chains[c - in->controls], i, &tokens);
    }
    g_value h = g_norm(s, NULL, picture.x, .norm = layer_norm,
                       .scale = g_piece(s, in->modulation, BLOCK_PIECES, PIECES));
    g_linear(s, "proj_out", h, .into = in->velocity);
}

static const float turbo_sigmas[] = {1,         0.978453F, 0.95418F,  0.926626F, 0.89508F,
                                     0.845148F, 0.704534F, 0.414568F, 0};

const family qwen_image_2_family = {
    .name = "qwen-image-2.1",
    .denoiser = {"Qwen-Image 2.1", .markers = {"txt_in.text_norm.weight", "txt_in.in_layer.weight"}},
    .autoencoder = &qwen_image_2_autoencoder,
    .size_multiple = MODEL_SEEN_CELL,
    .reader = &qwen_reader,
    .encoder = {.theta = 5e6, .from_vl = true, .skips_norm = true},
    .encoder_advice = "Qwen-Image 2.1 takes Qwen3-VL-8B-Instruct.",
    .features_layer = "txt_in.in_layer",
    .features_taps = 1,
    .before_prompt = "<|im_start|>system\nComprehend and analyze the provided prompt.<|im_end|>\n"
                     "<|im_start|>user\n",
    .after_prompt = "<|im_end|>\n<|im_start|>assistant\n",
    .empty_prompt = " ",
    .dropped_tokens = DROPPED_TOKENS,
    .time_layer = time_layer,
    .time_scale = 1000,
    .patch = 1,
    .reference_pixels = 1024 * 1024,
    .editing = {.to_encoder = true, .at_time_zero = true, .in_prompt = true, .fitted = true},
    .picture_label = {" ", "<image", ">"},
    .variants = {{"base", 1024, 40, 1, "euler", "simple", .shift_follows_size = true, .last_sigma = 0.02F,
                  .words = FAMILY_BASE_WORDS},
                 {"turbo", 1024, COUNT(turbo_sigmas) - 1, 1, "euler", "simple", .sigmas = turbo_sigmas,
                  .words = FAMILY_QUICK_WORDS}},
    .peer_names = {"flux_flow", "auto, wan"},
    .peer_scheduler = "flux",
    .flow_shift = 0.69F,
    .shift_is_log = true,
    .shift_per_token = (0.9 - 0.5) / (8192 - 256),
    .prompt = qwen_image_2_prompt,
    .time = qwen_image_2_time,
    .step = qwen_image_2_step,
    .prefix = qwen_image_2_prefix,
    .prefix_bytes = qwen_image_2_prefix_bytes,
};
