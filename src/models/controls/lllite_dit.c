/* LLLite for Anima. One trunk makes a row for each token, which all modules share. The demo model's control
 * has the same layout. */
#include "models/controls/lllite.h"

#include <stdlib.h>
#include <strings.h>

#define TRUNK "lllite_conditioning1"

enum { PATCH_SIDE = 4, MOST_GROUPS = 8, MOST_DILATION = 4096 };

static g_value activated(g_scope s, const char *norm, g_value x, g_value into)
{
    int groups = MOST_GROUPS;
    while (x.cols % groups != 0)
        groups /= 2;
    return g_group_norm(s, norm, groups, x, .norm.eps = 1e-5F, .act = ACT_SILU, .into = into);
}

static g_value conv(g_scope s, const char *layer, control_grid h, g_value x, g_value residual)
{
    return g_conv(s, layer, x, .width = h.width, .height = h.height, .residual = residual, .f32 = true);
}

static control_grid shrunk(g_scope s, const char *layer, const char *norm, control_grid h, g_value into)
{
    h = grid_patches(s, h, PATCH_SIDE);
    h.x = activated(s, norm, g_linear(s, layer, h.x, .biased = true, .flattened = true, .f32 = true), into);
    return h;
}

/* Takes the first number of a list. */
static int next_dilation(g_scope s, const char **list)
{
    char *end;
    const long dilation = strtol(*list, &end, 10);
    *list = end + strspn(end, ", ");
    if (dilation < 1 || dilation > MOST_DILATION)
        g_fail(s, "its lllite.aspp_dilations do not give each branch a number from 1 to %d", MOST_DILATION);
    return g_ok(s) ? (int)dilation : 1;
}

/* Atrous spatial pyramid pooling (Chen et al. 2017): convolutions of several dilations, and the mean. */
static g_value pyramid(g_scope s, control_grid h)
{
    const char *dilations = ckpt_metadata(s.src->file, CKPT_LLLITE_DILATIONS);
    const int branches = g_blocks(s, "branches");
    const g_value all = g_buffer(s, g_compute(s), h.x.rows, (branches + 1) * h.x.cols), none = {0};
    dilations = dilations ? dilations : "1,2,4,8";
    h.x = g_map(s, h.x);
    for (int i = 0; i < branches; i++) {
        const g_scope branch = g_in(s, "branches.%d", i);
        const int dilation = next_dilation(s, &dilations);
        const g_value seen = dilation > 1 ? grid_dilated_windows(s, h, dilation) : h.x;
        activated(branch, "1",
                  g_linear(branch, "0", seen, .biased = true, .flattened = dilation > 1, .f32 = true),
                  g_piece(s, all, i, branches + 1));
    }
    const g_value mean = g_linear(s, "global_conv.0", grid_mean(s, h.x), .biased = true, .f32 = true);
    g_map(s, g_map(s, h.x, .gate = g_scalar(s, 0)), .bias = activated(s, "global_conv.1", mean, mean),
          .into = g_piece(s, all, branches, branches + 1));
    return activated(s, "proj.1", g_linear(s, "proj.0", all, .biased = true, .f32 = true), none);
}

static void features(g_scope s, const control_use *use, model_size size)
{
    const g_value none = {0};
    s = g_in(s, TRUNK);
    control_grid h = shrunk(s, "conv1", "norm1", control_image_input(s, use->control, size), none);
    h.x = activated(s, "norm2", conv(s, "conv2", h, h.x, none), none);
    const int64_t tokens = h.x.rows / PATCH_SIDE / PATCH_SIDE;
    h = shrunk(s, "conv3", "norm3", h, g_buffer(s, DT_F32, tokens, g_outs(s, "conv3")));
    for (int i = 0, count = g_has(s, "resblocks.0.conv1.weight") ? g_blocks(s, "resblocks") : 0; i < count;
         i++) {
        const g_scope b = g_in(s, "resblocks.%d", i);
        const g_value inner = conv(b, "conv1", h, activated(b, "norm1", h.x, none), none);
        conv(b, "conv2", h, activated(b, "norm2", inner, none), h.x);
    }
    if (g_has(s, "aspp.proj.0.weight"))
        h.x = pyramid(g_in(s, "aspp"), h);
    h.x = g_linear(s, "proj", h.x, .biased = true, .f32 = true);
    control_layer_norm(s, "out_norm", h.x, g_output(s, "features", tokens, h.x.cols));
}

/* silu(mid * (1 + scale) + shift), where the scale and the shift differ from token to token. */
g_value lllite_dit_hidden(g_scope module, const step_control *c, g_value x)
{
    const g_value hint = g_map(module, c->features, .bias = g_vector(module, "depth_embed", c->features));
    const g_value mid =
        g_linear(module, "mid", lllite_join(module, "down", ACT_SILU, hint, x), .biased = true, .f32 = true);
    const g_value sum = g_linear(module, "cond_to_film", hint, .biased = true, .outs = mid.cols, .times = mid,
                                 .residual = mid, .into = g_buffer(module, DT_F32, mid.rows, mid.cols));
    g_linear(module, "cond_to_film", hint, .biased = true, .first_out = mid.cols, .outs = mid.cols,
             .residual = sum);
    return g_map(module, sum, .act = ACT_SILU);
}

static void check(g_scope s)
{
    const char *version = ckpt_metadata(s.src->file, CKPT_LLLITE_VERSION);
    if (version && strcmp(version, "2") != 0)
        g_fail(s, "this LLLite is not of version 2, which alone Gesso runs");
}

static void open_lllite(g_scope s, const model *m, control *c)
{
    const bool is_for_klein = g_has(s, "lllite_klein_blocks_0.down.weight");
    const char *hides = ckpt_metadata(s.src->file, CKPT_LLLITE_HIDES_MASKED);
    if (m->family != (is_for_klein ? &klein_family : &anima_family))
        control_refuse_model(s, c, m, is_for_klein ? "the demo model" : "Anima");
    c->reading = READS_PIXELS;
    c->pixels = (control_pixels){.multiple = PATCH_SIDE * PATCH_SIDE, .is_signed = true};
    c->only_repaints = c->pixels.has_mask = g_ins(s, TRUNK ".conv1") > 3;
    if (c->only_repaints)
        c->pixels.holes = hides && strcasecmp(hides, "true") == 0 ? HOLES_ZERO : HOLES_SHOWN;
}

const control_kind lllite_dit_kind = {
    .network = {"LLLite", .markers = {TRUNK ".conv1.weight"}},
    .check = check,
    .open = open_lllite,
    .features = features,
};
