/* Stable Diffusion 1.5, SDXL and its refiner: a U-Net of residual blocks and transformers, in the names of
 * the original code. */
#include "models/denoisers/unet.h"
#include "models/controls/lllite.h"
#include "sample/tuned.h"

#define DOWN(block, level, place)                                                      \
    {"^input_blocks." #block ".0.", "down_blocks." #level ".resnets." #place "."},     \
    {                                                                                  \
        "^input_blocks." #block ".1.", "down_blocks." #level ".attentions." #place "." \
    }
#define UP(block, level, place)                                                       \
    {"^output_blocks." #block ".0.", "up_blocks." #level ".resnets." #place "."},     \
    {                                                                                 \
        "^output_blocks." #block ".1.", "up_blocks." #level ".attentions." #place "." \
    }
#define RESAMPLE(down, up, level)                                                      \
    {"^input_blocks." #down ".0.op.", "down_blocks." #level ".downsamplers.0.conv."},  \
        {"^output_blocks." #up ".1.conv.", "up_blocks." #level ".upsamplers.0.conv."}, \
    {                                                                                  \
        "^output_blocks." #up ".2.conv.", "up_blocks." #level ".upsamplers.0.conv."    \
    }

/* clang-format off */
const source_rule unet_diffusers[] = {
    {"^time_embed.0", "time_embedding.linear_1"},
    {"^time_embed.2", "time_embedding.linear_2"},
    {"^label_emb.0.0", "add_embedding.linear_1"},
    {"^label_emb.0.2", "add_embedding.linear_2"},
    {"^input_blocks.0.0", "conv_in"},
    {"^out.0", "conv_norm_out"},
    {"^out.2", "conv_out"},
    {"^middle_block.0", "mid_block.resnets.0"},
    {"^middle_block.1", "mid_block.attentions.0"},
    {"^middle_block.2", "mid_block.resnets.1"},
    RESAMPLE(3, 2, 0), RESAMPLE(6, 5, 1), RESAMPLE(9, 8, 2),
    DOWN(1, 0, 0), DOWN(2, 0, 1), DOWN(4, 1, 0), DOWN(5, 1, 1),
    DOWN(7, 2, 0), DOWN(8, 2, 1), DOWN(10, 3, 0), DOWN(11, 3, 1),
    UP(0, 0, 0), UP(1, 0, 1), UP(2, 0, 2), UP(3, 1, 0), UP(4, 1, 1), UP(5, 1, 2),
    UP(6, 2, 0), UP(7, 2, 1), UP(8, 2, 2), UP(9, 3, 0), UP(10, 3, 1), UP(11, 3, 2),
    {"in_layers.0", "norm1"},
    {"in_layers.2", "conv1"},
    {"emb_layers.1", "time_emb_proj"},
    {"out_layers.0", "norm2"},
    {"out_layers.3", "conv2"},
    {"skip_connection", "conv_shortcut"},
    {0},
};
/* clang-format on */

enum { GROUPS = 32, SDXL_HEAD_DIM = 64, SD1_HEADS = 8 };

/* Batched attention takes more memory when it is cut up, and gains nothing on more rows than these. */
enum { MOST_BATCHED_ROWS = 8192 };

g_value unet_pass(g_scope s, const unet *u, g_value v, int pass)
{
    int64_t rows = v.rows / u->passes;
    return rows > 0 ? g_rows(s, v, pass * rows, rows) : v;
}

static g_value conv(g_scope s, const char *layer, const unet *u, g_args a)
{
    int64_t halved = (int64_t)u->passes * CEIL_DIV(u->height, 2) * CEIL_DIV(u->width, 2);
    int64_t rows = a.upsample ? 4 * a.x.rows : a.downsample ? halved : a.x.rows;
    g_value out =
        a.into.rows > 0 ? a.into : g_buffer(s, a.f32 ? DT_F32 : g_compute(s), rows, g_outs(s, layer));
    a.height = u->height;
    a.width = u->width;
    for (int i = 0; i < u->passes; i++) {
        g_args own = a;
        own.x = unet_pass(s, u, a.x, i), own.bias = unet_pass(s, u, a.bias, i);
        own.into = unet_pass(s, u, out, i), own.residual = unet_pass(s, u, a.residual, i);
        out.origin = g_add_conv(s, layer, own).origin;
    }
    return out;
}

static g_value group_norm(g_scope s, const char *layer, const unet *u, g_args a)
{
    g_value out = a.into.rows > 0 ? a.into : g_buffer(s, g_compute(s), a.x.rows, a.x.cols);
    for (int i = 0; i < u->passes; i++) {
        g_args own = a;
        own.x = unet_pass(s, u, a.x, i), own.into = unet_pass(s, u, out, i);
        g_add_group_norm(s, layer, GROUPS, own);
    }
    out.origin = a.x.origin;
    return out;
}

static g_value activated(g_scope s, const char *layer, const unet *u, g_value x, g_value into)
{
    return group_norm(s, layer, u, (g_args){.x = x, .norm.eps = 1e-5F, .act = ACT_SILU, .into = into});
}

/* The result is new, as the way up may still need x. */
static void residual_block(g_scope s, unet *u)
{
    g_value none = {0}, time = g_linear(s, "emb_layers.1", u->time, .biased = true, .f32 = true);
    g_value h =
        conv(s, "in_layers.2", u, (g_args){.x = activated(s, "in_layers.0", u, u->x, none), .bias = time});
    h = activated(s, "out_layers.0", u, h, h);
    bool widens = h.cols != u->x.cols;
    g_value input = widens ? g_linear(s, "skip_connection", u->x, .biased = true, .f32 = true) : u->x;
    g_value out = widens ? input : g_buffer(s, DT_F32, h.rows, h.cols);
    u->x = conv(s, "out_layers.3", u, (g_args){.x = h, .residual = input, .into = out});
}

static g_value layer_norm(g_scope s, const char *layer, g_value x)
{
    return g_layer_norm(s, layer, x, 1e-5F, (g_value){0});
}

/* The files do not record the heads. */
static void attend(g_scope s, const unet *u, g_value x, g_value h, g_value seen, const int64_t *starts)
{
    g_value q = g_linear(s, "to_q", lllite_input(s, u->in, "to_q", h));
    g_value k = g_linear(s, "to_k", lllite_input(s, u->in, "to_k", seen));
    g_value v = g_linear(s, "to_v", lllite_input(s, u->in, "to_v", seen));
    if (k.cols != q.cols)
        g_misfit(s, q.origin, k.origin);
    int head_dim = u->is_xl ? SDXL_HEAD_DIM : (int)CEIL_DIV(q.cols, SD1_HEADS);
    if (u->passes * starts[1] == seen.rows && q.rows <= MOST_BATCHED_ROWS) {
        h = g_attention(s, q, .keys = k, .values = v, .head_dim = head_dim, .batches = u->passes);
    } else {
        h = g_buffer(s, g_compute(s), q.rows, q.cols);
        for (int i = 0; i < u->passes; i++) {
            int64_t count = starts[i + 1] - starts[i];
            h.origin = g_attention(s, unet_pass(s, u, q, i), .keys = g_rows(s, k, starts[i], count),
                                   .values = g_rows(s, v, starts[i], count), .head_dim = head_dim,
                                   .into = unet_pass(s, u, h, i))
                           .origin;
        }
    }
    if (u->in && seen.buffer == u->context.buffer) {
        regions_attend(s, u, q, head_dim, h);
        FOR_CONTROLS(c, u->in, ip_adapter_kind)
            ip_adapter_attend(s, c, u, q, head_dim, h);
    }
    g_linear(s, "to_out.0", h, .biased = true, .residual = x);
}

static void transformer_block(g_scope s, unet *u, g_value x)
{
    g_value h = layer_norm(s, "norm1", x);
    attend(g_in(s, "attn1"), u, x, h, h, (int64_t[]){0, x.rows / u->passes, x.rows});
    attend(g_in(s, "attn2"), u, x, layer_norm(s, "norm2", x), u->context, u->context_starts);
    u->cross_attention++;

    int64_t inner = g_ins(s, "ff.net.2");
    h = layer_norm(s, "norm3", x);
    g_value up = g_linear(s, "ff.net.0.proj", h, .biased = true, .outs = inner);
    if (g_outs(s, "ff.net.0.proj") != 2 * inner)
        g_misfit(s, up.origin, g_sized_by(s, "ff.net.2", h).origin);
    h = g_linear(s, "ff.net.0.proj", h, .biased = true, .first_out = inner, .outs = inner,
                 .act = ACT_GELU_ERF, .times = up);
    g_linear(s, "ff.net.2", h, .biased = true, .residual = x);
}

/* Adds to x, and returns false if this block has no transformer. */
static bool transformer(g_scope s, unet *u)
{
    if (!g_has(s, "proj_in.weight") && !g_has(s, "proj_out.weight"))
        return false;
    g_value h = group_norm(s, "norm", u, (g_args){.x = u->x, .norm.eps = 1e-6F});
    h = g_linear(s, "proj_in", h, .biased = true, .f32 = true);
    for (int i = 0, count = g_blocks(s, "transformer_blocks"); i < count; i++)
        transformer_block(g_in(s, "transformer_blocks.%d", i), u, h);
    g_linear(s, "proj_out", h, .biased = true, .residual = u->x);
    return true;
}

static void down_block(g_scope s, unet *u, bool halves)
{
    if (halves) {
        u->x = conv(s, "0.op", u, (g_args){.x = u->x, .downsample = true, .pads_first = true, .f32 = true});
        u->height = CEIL_DIV(u->height, 2);
        u->width = CEIL_DIV(u->width, 2);
    } else {
        residual_block(g_in(s, "0"), u);
        transformer(g_in(s, "1"), u);
    }
}

/* Each row twice, side by side. */
static g_value repeat_rows(g_scope s, g_value x)
{
    g_value both = g_buffer(s, g_compute(s), x.rows, 2 * x.cols);
    both.origin = x.origin;
    for (int i = 0; i < 2; i++)
        g_map(s, x, .into = g_piece(s, both, i, 2));
    return both;
}

/* Repeats each pixel 2 x 2, then convolves. A side that was odd on the way down loses its last line first, as
 * in diffusers, so that the convolution finds zeros there. */
static void enlarge(g_scope s, const char *layer, unet *u, const unet_skip *to)
{
    if (to->height % 2 == 0 && to->width % 2 == 0) {
        u->x = conv(s, layer, u, (g_args){.x = u->x, .upsample = true, .f32 = true});
    } else {
        int64_t channels = u->x.cols, pixels = (int64_t)to->height * to->width;
        g_value lines = g_reshape(s, repeat_rows(s, u->x), 2 * channels * u->width);
        g_value large = g_reshape(s, repeat_rows(s, g_cols(s, lines, 0, channels * to->width)), channels);
        u->x = g_buffer(s, DT_F32, u->passes * pixels, g_outs(s, layer));
        for (int i = 0; i < u->passes; i++)
            u->x.origin = g_conv(s, layer, g_rows(s, unet_pass(s, u, large, i), 0, pixels),
                                 .height = to->height, .width = to->width, .into = unet_pass(s, u, u->x, i))
                              .origin;
    }
    u->height = to->height;
    u->width = to->width;
}

/* `from` is the block's own, and has the next block's before it. Only a norm and a product read the two
 * together, so the compute type will do. */
static void up_block(g_scope s, unet *u, const unet_skip *from, bool doubles)
{
    g_value both = g_buffer(s, g_compute(s), from->x.rows, u->x.cols + from->x.cols);
    both.origin = u->x.origin;
    g_map(s, u->x, .into = g_cols(s, both, 0, u->x.cols));
    g_map(s, from->x, .into = g_cols(s, both, u->x.cols, from->x.cols));
    u->x = both;
    residual_block(g_in(s, "0"), u);
    bool attends = transformer(g_in(s, "1"), u);
    if (doubles)
        enlarge(s, attends ? "2.conv" : "1.conv", u, from - 1);
}

/* SSD-1B, a pruned SDXL, has only the first of the three. */
static void middle(g_scope s, unet *u)
{
    residual_block(g_in(s, "0"), u);
    if (transformer(g_in(s, "1"), u) || g_has(s, "2.in_layers.2.weight"))
        residual_block(g_in(s, "2"), u);
}

g_value unet_stack(g_scope s, const g_value *parts, int count)
{
    g_value all = g_buffer(s, g_compute(s), parts[0].rows + (count > 1 ? parts[1].rows : 0), parts[0].cols);
    for (int i = 0; i < count; i++)
        g_map(s, parts[i], .into = g_rows(s, all, i * parts[0].rows, parts[i].rows));
    all.origin = parts[0].origin;
    return all;
}

/* How many cross-attentions these blocks have. */
static int cross_attentions(g_scope s, const char *list, int blocks)
{
    int64_t count = 0;
    for (int i = 0; i < blocks; i++)
        count +=
            MIN(source_count(s.src, layer_named("%s.%d.1.transformer_blocks", list, i).text), G_MAX_BLOCKS);
    return (int)count;
}

void unet_descend(g_scope s, unet *u, g_value hint)
{
    u->x = conv(s, "input_blocks.0.0", u, (g_args){.x = u->x, .f32 = true});
    for (int i = 0; hint.rows > 0 && i < u->passes; i++)
        g_map(s, hint, .residual = unet_pass(s, u, u->x, i));
    u->skips[0] = (unet_skip){u->x, u->height, u->width};
    for (int i = 1; i < u->blocks; i++) {
        down_block(g_in(s, "input_blocks.%d", i), u, i % UNET_LEVEL_BLOCKS == 0);
        u->skips[i] = (unet_skip){u->x, u->height, u->width};
    }
    const int down = u->cross_attention;
    if (u->in && u->in->control_count > 0)
        u->cross_attention += cross_attentions(s, "output_blocks", u->blocks);
    middle(g_in(s, "middle_block"), u);
    if (u->in) {
        FOR_CONTROLS(c, u->in, ip_adapter_kind)
            ip_adapter_check_count(s, c, u->cross_attention);
    }
    u->cross_attention = down;
}

static void step(g_scope s, const step_inputs *in, bool is_xl, int levels)
{
    const step_inputs *passes[] = {in, in->other};
    const int blocks = UNET_LEVEL_BLOCKS * levels;
    unet u = {is_xl, in->other ? 2 : 1, blocks, .height = in->height, .width = in->width, .in = in};
    const g_value hint = fooocus_start(s, in); /* its patch may change the layers of the time too */
    g_value times[2], contexts[2];
    for (int i = 0; i < u.passes; i++) {
        g_value context = passes[i]->context;
        times[i] = hint.rows > 0 ? g_map(s, unet_embed(s, passes[i]->embedding), .act = ACT_SILU)
                                 : passes[i]->modulation;
        contexts[i] = g_sized_by(s, UNET_CONTEXT_LAYER, g_rows(s, context, 0, context.rows - is_xl));
        u.context_starts[i + 1] = u.context_starts[i] + contexts[i].rows;
    }
    u.time = unet_stack(s, times, u.passes);
    u.context = unet_stack(s, contexts, u.passes);
    u.x = unet_stack(s, (g_value[]){in->patches, in->patches}, u.passes);
    const unet start = u;
    g_value none = {0};

    unet_descend(s, &u, hint);
    FOR_CONTROLS(c, in, unet_controlnet_kind)
        unet_controlnet_add(s, c, &start, &u);
    for (int i = 0; i < blocks; i++)
        up_block(g_in(s, "output_blocks.%d", i), &u, &u.skips[blocks - 1 - i],
                 (i + 1) % UNET_LEVEL_BLOCKS == 0 && i + 1 < blocks);
    g_value out = conv(s, "out.2", &u, (g_args){.x = activated(s, "out.0", &u, u.x, none), .f32 = true});
    for (int i = 0; i < u.passes; i++)
        g_map(s, unet_pass(s, &u, out, i), .into = passes[i]->velocity);
}

static void sd1_step(g_scope s, const step_inputs *in)
{
    step(s, in, false, UNET_MOST_LEVELS);
}

static void sdxl_step(g_scope s, const step_inputs *in)
{
    step(s, in, true, UNET_MOST_LEVELS - 1);
}

static void refiner_step(g_scope s, const step_inputs *in)
{
    step(s, in, true, UNET_MOST_LEVELS);
}

/* Keys and values of the context would be thirty times its size, so each step makes them. */
static void unet_prompt(g_scope s, const model_prompt *p, g_value encoded)
{
    g_map(s, encoded, .into = g_output(s, "context", p->context_rows, encoded.cols));
}

g_value unet_embed(g_scope s, g_value embedding)
{
    int64_t cols = g_ins(s, "time_embed.0");
    g_value h = g_linear(s, "time_embed.0", g_cols(s, embedding, 0, cols), .biased = true, .act = ACT_SILU);
    g_value sum = g_linear(s, "time_embed.2", h, .biased = true, .f32 = true);
    if (embedding.cols > cols) {
        h = g_linear(s, "label_emb.0.0", g_cols(s, embedding, cols, embedding.cols - cols), .biased = true,
                     .act = ACT_SILU);
        g_linear(s, "label_emb.0.2", h, .biased = true, .residual = sum);
    }
    return sum;
}

static void unet_time(g_scope s, g_value embedding)
{
    g_value sum = unet_embed(s, embedding);
    g_map(s, sum, .act = ACT_SILU, .into = g_output(s, "modulation", sum.rows, sum.cols));
}

/* The picture is said to be uncropped, and to have had its present size from the start. */
static int sdxl_conditions(model_moment at, double numbers[FAMILY_MAX_CONDITIONS])
{
    const double sizes[] = {at.size.height, at.size.width, 0, 0, at.size.height, at.size.width};
    memcpy(numbers, sizes, sizeof sizes);
    return COUNT(sizes);
}

/* The refiner is told an aesthetic score in place of the second size. These are its makers' defaults. */
static int refiner_conditions(model_moment at, double numbers[FAMILY_MAX_CONDITIONS])
{
    const double conditions[] = {at.size.height, at.size.width, 0, 0, at.is_negative ? 2.5 : 6};
    memcpy(numbers, conditions, sizeof conditions);
    return COUNT(conditions);
}

static bool has_four_levels(const source *src)
{
    return source_find(src, "input_blocks.9.0.op.weight") != NULL;
}

static bool has_three_levels(const source *src)
{
    return !has_four_levels(src);
}

enum { SD1_CONTEXT_WIDTH = 768, SD2_CONTEXT_WIDTH = 1024, SDXL_CONTEXT_WIDTH = 2048 };

const char *unet_title_by_context(int64_t width)
{
    switch (width) {
    case SD1_CONTEXT_WIDTH: return sd1_family.denoiser.title;
    case SD2_CONTEXT_WIDTH: return "Stable Diffusion 2";
    case SDXL_CONTEXT_WIDTH: return sdxl_family.denoiser.title;
    default: return "another Stable Diffusion";
    }
}

static void unet_check(g_scope s)
{
    enum { LATENT_CHANNELS = 4, INPAINTING_CHANNELS = 9 };
    const int64_t channels = g_ins(s, "input_blocks.0.0");
    if (channels > LATENT_CHANNELS && channels != INPAINTING_CHANNELS)
        g_fail(s, "this model takes a picture beside its latent, as those made for instructions, depth or "
                  "upscaling do, and Gesso does not run it");
    if (g_ins(s, UNET_CONTEXT_LAYER) == SD2_CONTEXT_WIDTH)
        g_fail(s, "this is Stable Diffusion 2, which Gesso does not run; it runs 1.x and SDXL");
    if (ckpt_find(s.src->file, "edm_vpred.sigma_max") || ckpt_find(s.src->file, "edm_mean"))
        g_fail(
            s,
            "this model has EDM's noise levels, as CosXL and Playground 2.5 do, and Gesso does not run it");
    if (g_has(s, "time_embedding.cond_proj.weight") || g_has(s, "time_embed.cond_proj.weight"))
        g_fail(s, "this model takes the guidance scale as an input, as LCM checkpoints do, and Gesso does "
                  "not run it. "
                  "An LCM LoRA on an ordinary checkpoint does the same.");
}

#define UNET_FAMILY                                                                                       \
    .features_layer = UNET_CONTEXT_LAYER, .time_layer = "time_embed.0", .is_diffusion = true,             \
    .has_weights = true, .patch = 1, .peer_names = {"eps, v, v-zsnr", "auto"}, .peer_sampler = "euler_a", \
    .peer_scheduler = "discrete", .flow_shift = 1, .has_unlike_blocks = true, .joins_passes = true,       \
    .input_layer = "input_blocks.0.0", .check = unet_check, .prompt = unet_prompt, .time = unet_time

/* "Hyper" also begins names such as HyperRealism. */
#define HYPER_WORDS                                                                                      \
    " hyper $|hypersd| hyper sd| hyper xl| hyper vae| hyper v | hyper fp | hyper 1 step| hyper 2 step| " \
    "hyper 4 step| hyper 8 step"

/* Distilled models take the timesteps that diffusers calls trailing, which are those of `simple`. */
const family sdxl_family = {
    UNET_FAMILY,
    .name = "sdxl",
    .denoiser = {"SDXL", {"label_emb.0.0.weight", "label_emb.0.2.weight"}, unet_diffusers, has_three_levels},
    .autoencoder = &sdxl_autoencoder,
    .reader = &twin_clip_reader,
    .encoder_advice = "SDXL takes CLIP-L and CLIP-G.",
    .aligned_steps = tuned_sdxl_ays,
    .condition_layers = {"label_emb.0.0"},
    .conditions = sdxl_conditions,
    .variants =
        {
            {"base", 1024, 40, 5, "euler", "discrete", .words = FAMILY_BASE_WORDS},
            {"lightning", 1024, 4, 1, "euler", "simple", .words = "lightning", .one_step_differs = true},
            {"hyper", 1024, 8, 1, "euler", "simple", .words = HYPER_WORDS, .one_step_differs = true},
            {"lcm", 1024, 4, 1, "lcm", "lcm", .words = " lcm "},
            {"dmd2", 1024, 4, 1, "lcm", "simple", .words = " dmd ", .one_step_differs = true},
            {"turbo", 512, 4, 1, "euler_a", "simple",
             .words = "^ sd xl turbo |^ sdxl turbo |stabilityai sdxl turbo |diffusion xl turbo "},
            {"turbo-merge", 1024, 6, 2, "dpm++sde", "karras", .words = "turbo"},
            {"flash", 1024, 7, 3, "dpm++sde", "karras", .words = "xl flash |xlflash | flash sdxl "},
            {"tcd", 1024, 4, 1, "tcd", "lcm", .words = " tcd "},
        },
    .step = sdxl_step,
};

const family sdxl_refiner_family = {
    UNET_FAMILY,
    .name = "sdxl-refiner",
    .denoiser = {"SDXL refiner",
                 {"label_emb.0.0.weight", "label_emb.0.2.weight"},
                 unet_diffusers,
                 has_four_levels},
    .autoencoder = &sdxl_autoencoder,
    .reader = &clip_g_reader,
    .encoder_advice = "SDXL's refiner takes CLIP-G alone.",
    .aligned_steps = tuned_sdxl_ays,
    .condition_layers = {"label_emb.0.0"},
    .conditions = refiner_conditions,
    .variants = {{"base", 1024, 40, 5, "euler", "discrete", .words = FAMILY_BASE_WORDS}},
    .step = refiner_step,
};

const family sd1_family = {
    UNET_FAMILY,
    .name = "sd1",
    .denoiser = {"Stable Diffusion 1.x",
                 {"input_blocks.1.1.proj_in.weight", "input_blocks.1.1.proj_out.weight"},
                 .spelling = unet_diffusers},
    .autoencoder = &sd_autoencoder,
    .reader = &clip_reader,
    .encoder_advice = "Stable Diffusion 1.x takes CLIP-L.",
    .variants =
        {
            {"base", 512, 50, 7.5F, "euler", "discrete", .words = FAMILY_BASE_WORDS},
            {"hyper", 512, 8, 1, "euler", "simple", .words = "lightning|" HYPER_WORDS},
            {"lcm", 512, 4, 1, "lcm", "lcm", .words = " lcm "},
            {"tcd", 512, 4, 1, "tcd", "lcm", .words = " tcd "},
        },
    .step = sd1_step,
};
