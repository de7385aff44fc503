/* Depth Anything V2 (Yang et al., 2024, arXiv:2406.09414): DINOv2 under the head of DPT (Ranftl et al.,
 * 2021). The names are the makers'. Where they and transformers resize differently, this follows
 * transformers. */
#include "base/file.h"
#include "base/json.h"
#include "models/vision/vision.h"
#include "sample/enlarge.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#define PATCHES "pretrained.patch_embed.proj"
#define PLACES "pretrained.pos_embed"

enum { HEAD_DIM = 64, TAPS = 4, LAYERS_OF_LARGE = 24, MOST_PATCH = 32, MOST_GRID = 64, MOST_SIDES_RATIO = 4 };
enum { MOST_CONFIG_BYTES = 1 << 20 };

static const float EPS = 1e-6F;

static const source_rule in_transformers[] = {
    {"^pretrained.patch_embed.proj", "backbone.embeddings.patch_embeddings.projection"},
    {"^pretrained.pos_embed", "backbone.embeddings.position_embeddings"},
    {"^pretrained.cls_token", "backbone.embeddings.cls_token"},
    {"^pretrained.blocks", "backbone.encoder.layer"},
    {"^pretrained.norm", "backbone.layernorm"},
    {"attn.proj", "attention.output.dense"},
    {"ls1.gamma", "layer_scale1.lambda1"},
    {"ls2.gamma", "layer_scale2.lambda1"},
    {"^depth_head.projects.0", "neck.reassemble_stage.layers.0.projection"},
    {"^depth_head.projects.1", "neck.reassemble_stage.layers.1.projection"},
    {"^depth_head.projects.2", "neck.reassemble_stage.layers.2.projection"},
    {"^depth_head.projects.3", "neck.reassemble_stage.layers.3.projection"},
    {"^depth_head.resize_layers.0", "neck.reassemble_stage.layers.0.resize"},
    {"^depth_head.resize_layers.1", "neck.reassemble_stage.layers.1.resize"},
    {"^depth_head.resize_layers.3", "neck.reassemble_stage.layers.3.resize"},
    {"^depth_head.scratch.layer1_rn", "neck.convs.0"},
    {"^depth_head.scratch.layer2_rn", "neck.convs.1"},
    {"^depth_head.scratch.layer3_rn", "neck.convs.2"},
    {"^depth_head.scratch.layer4_rn", "neck.convs.3"},
    {"^depth_head.scratch.refinenet4", "neck.fusion_stage.layers.0"},
    {"^depth_head.scratch.refinenet3", "neck.fusion_stage.layers.1"},
    {"^depth_head.scratch.refinenet2", "neck.fusion_stage.layers.2"},
    {"^depth_head.scratch.refinenet1", "neck.fusion_stage.layers.3"},
    {"resConfUnit1.conv", "residual_layer1.convolution"},
    {"resConfUnit2.conv", "residual_layer2.convolution"},
    {"out_conv", "projection"},
    {"^depth_head.scratch.output_conv1", "head.conv1"},
    {"^depth_head.scratch.output_conv2.0", "head.conv2"},
    {"^depth_head.scratch.output_conv2.2", "head.conv3"},
    {0},
};

static bool has_backbone(const source *src)
{
    return source_find(src, "pretrained.blocks.0.ls1.gamma") != NULL;
}

const network depth_network = {
    "Depth Anything V2", {"depth_head.projects.0.weight"}, in_transformers, has_backbone};

/* Version 1 taps the last four layers. */
static const char *other_version_in_config(const json_t *config)
{
    const json_t *taps = json_at(config, "backbone_config.out_indices");
    const double first = json_number_value(json_array_get(taps, 0)),
                 last = json_number_value(json_array_get(taps, TAPS - 1));
    if (strcmp(json_string_at(config, "depth_estimation_type"), "metric") == 0)
        return "a metric model";
    return first > 1 && last - first == TAPS - 1 ? "version 1" : NULL;
}

/* `name` is in lower case, with hyphens for underscores. */
static const char *other_version_in_name(const char *name)
{
    static const char *const of_version_1[] = {"depth-anything-vit", "depth-anything-small",
                                               "depth-anything-base", "depth-anything-large"};
    for (size_t i = 0; i < COUNT(of_version_1); i++)
        if (strstr(name, of_version_1[i]))
            return "version 1";
    return strstr(name, "-metric") || util_starts_with(name, "metric") ? "a metric model" : NULL;
}

gesso_status depth_check_version(mem_heap *heap, const char *path, gesso_error *err)
{
    mem_arena memory = {.heap = heap};
    char name[256], *text;
    size_t bytes;
    const char *config_path = file_kind_of(path) == FILE_FOLDER ? file_inside(&memory, path, "config.json")
                                                                : file_beside(&memory, path, "config.json");
    const gesso_status status =
        config_path ? file_read_whole(&memory, config_path, MOST_CONFIG_BYTES, &text, &bytes, NULL)
                    : GESSO_NO_MEMORY;
    json_t *config = status == GESSO_OK ? json_loadb(text, bytes, 0, NULL) : NULL;
    snprintf(name, sizeof name, "%s", file_base_name(path));
    for (char *c = name; *c; c++)
        *c = (char)(*c == '_' ? '-' : tolower((unsigned char)*c));
    const bool has_config = strcmp(json_string_at(config, "model_type"), "depth_anything") == 0;
    const char *other = has_config ? other_version_in_config(config) : other_version_in_name(name);
    json_decref(config);
    mem_arena_clear(&memory);
    if (status == GESSO_NO_MEMORY)
        return err_no_memory(err);
    return !other ? GESSO_OK
                  : err_fail(err, GESSO_UNSUPPORTED,
                             "%s: by its %s this is %s of Depth Anything, which would give a wrong map. Use "
                             "a plain V2 model.",
                             path, has_config ? "config.json" : "name", other);
}

void depth_measure(g_scope s, vision *v)
{
    const ckpt_tensor *kernel = g_tensor(s, PATCHES ".weight"), *places = g_tensor(s, PLACES);
    const int64_t width = g_outs(s, PATCHES), patches = places ? places->count / width - 1 : 0;
    const int64_t grid = llround(sqrt((double)MAX(patches, 0)));
    if (kernel && (kernel->rank != 4 || kernel->shape[1] != 3 || kernel->shape[2] != kernel->shape[3] ||
                   kernel->shape[2] > MOST_PATCH))
        g_misfit(s, kernel, NULL);
    if (places && (grid < 1 || grid > MOST_GRID || (grid * grid + 1) * width != places->count))
        g_misfit(s, places, kernel);
    v->kind = VISION_DEPTH;
    v->family = "depth-anything";
    v->title = depth_network.title;
    v->patch = kernel && g_ok(s) ? (int)kernel->shape[2] : 1;
    v->grid = g_ok(s) ? (int)grid : 1;
}

/* The shorter side is the one it was trained at. A very long picture is squeezed, which bounds the work. */
model_size depth_seen_size(const vision *v, model_size picture)
{
    const double shorter = MIN(picture.width, picture.height);
    return (model_size){v->patch * (int)lrint(v->grid * fmin(picture.width / shorter, MOST_SIDES_RATIO)),
                        v->patch * (int)lrint(v->grid * fmin(picture.height / shorter, MOST_SIDES_RATIO))};
}

/* A patch's values are ordered (channel, y, x), and normalised by ImageNet's statistics. */
void depth_to_patches(const vision *v, const gesso_image *seen, float *patches)
{
    static const float mean[] = {0.485F, 0.456F, 0.406F}, deviation[] = {0.229F, 0.224F, 0.225F};
    const int64_t patch = v->patch, across = seen->width / patch;
    const uint8_t *level = seen->pixels;
    for (int64_t y = 0; y < seen->height; y++)
        for (int64_t x = 0; x < seen->width; x++)
            for (int64_t k = 0; k < 3; k++)
                patches[(((y / patch * across + x / patch) * 3 + k) * patch + y % patch) * patch +
                        x % patch] = ((float)*level++ / 255 - mean[k]) / deviation[k];
}

/* ---- DINOv2 ---- */

/* The class token's position, then the patches', which are resized from the grid of training. */
static g_value positions(g_scope s, const vision *v, int down, int across)
{
    const int64_t width = g_outs(s, PATCHES), trained = (int64_t)v->grid * v->grid,
                  count = (int64_t)down * across;
    const ckpt_tensor *t = g_tensor(s, PLACES);
    float *values;
    g_value table = g_table(s, 1 + count, width, &values);
    if (!t || !values)
        return table;
    float *stored =
        mem_alloc(s.g->heap, (size_t)(t->count + trained + (int64_t)down * v->grid + count), sizeof *stored);
    if (!stored) {
        (void)err_no_memory(&s.g->error);
        return table;
    }
    float *plane = stored + t->count, *scratch = plane + trained,
          *resized = scratch + (int64_t)down * v->grid;
    ckpt_read_values(t, 0, t->count, stored, &s.g->error);
    for (int64_t k = 0; k < width; k++) {
        values[k] = stored[k];
        for (int64_t i = 0; i < trained; i++)
            plane[i] = stored[(1 + i) * width + k];
        enlarge_latent(ENLARGE_BICUBIC, (enlarge_shape){1, v->grid, v->grid}, plane, down, across, scratch,
                       resized);
        for (int64_t i = 0; i < count; i++)
            values[(1 + i) * width + k] = resized[i];
    }
    mem_free(stored);
    table.origin = t;
    return table;
}

static void transformer_layer(g_scope s, g_value x)
{
    static const char *const projections[] = {"attention.attention.query", "attention.attention.key",
                                              "attention.attention.value"};
    const g_value none = {0}, qkv = g_buffer(s, g_compute(s), x.rows, 3 * x.cols);
    g_value h = g_layer_norm(s, "norm1", x, EPS, none);
    if (g_has(s, "attn.qkv.weight"))
        g_linear(s, "attn.qkv", h, .biased = true, .into = qkv);
    else
        for (int i = 0; i < 3; i++)
            g_linear(s, projections[i], h, .biased = true, .into = g_piece(s, qkv, i, 3));
    h = g_attention(s, g_piece(s, qkv, 0, 3), .keys = g_piece(s, qkv, 1, 3), .values = g_piece(s, qkv, 2, 3),
                    .head_dim = HEAD_DIM);
    g_linear(s, "attn.proj", h, .biased = true, .gate = g_vector(s, "ls1.gamma", x), .residual = x);

    h = g_linear(s, "mlp.fc1", g_layer_norm(s, "norm2", x, EPS, none), .biased = true, .act = ACT_GELU_ERF);
    g_linear(s, "mlp.fc2", h, .biased = true, .gate = g_vector(s, "ls2.gamma", x), .residual = x);
}

/* How many layers come before a tap. The files do not record it. */
static int layers_before(int tap, int layers)
{
    return layers == LAYERS_OF_LARGE && tap == 0 ? 5 : (tap + 1) * layers / TAPS;
}

static void backbone(g_scope s, const vision *v, int down, int across, feature_map taps[TAPS])
{
    const g_value patches = g_input(s, "patches", (int64_t)down * across, (int64_t)3 * v->patch * v->patch);
    const g_value x = g_map(s, positions(s, v, down, across), .f32 = true);
    const g_value first = g_rows(s, x, 0, 1), rest = g_rows(s, x, 1, patches.rows);
    g_map(s, first, .bias = g_vector(s, "pretrained.cls_token", x), .into = first);
    g_linear(s, PATCHES, patches, .flattened = true, .biased = true, .residual = rest);
    const int layers = g_blocks(s, "pretrained.blocks");
    for (int tap = 0, done = 0; tap < TAPS; tap++) {
        while (done < layers_before(tap, layers))
            transformer_layer(g_in(s, "pretrained.blocks.%d", done++), x);
        taps[tap] = (feature_map){g_layer_norm(s, "pretrained.norm", rest, EPS, (g_value){0}), down, across};
    }
}

/* ---- The head ---- */

/* The taps become maps at 4, 2, 1 and 1/2 times the grid of patches. */
static feature_map reassemble(g_scope s, feature_map m, int tap)
{
    char layer[32];
    snprintf(layer, sizeof layer, "projects.%d", tap);
    m.x = g_linear(s, layer, m.x, .biased = true);
    snprintf(layer, sizeof layer, "resize_layers.%d", tap);
    if (tap < 2)
        m = feature_unfold(s, layer, m, tap == 0 ? 4 : 2);
    else if (tap == 3)
        m = feature_conv(s, layer, m, (g_args){.downsample = true});
    snprintf(layer, sizeof layer, "scratch.layer%d_rn", tap + 1);
    return feature_conv(s, layer, m, (g_args){.unbiased = true});
}

/* m += conv2(relu(conv1(relu(m)))) */
static void residual_unit(g_scope s, feature_map m)
{
    const feature_map positive = {g_map(s, m.x, .act = ACT_RELU), m.height, m.width};
    feature_conv(s, "conv2", feature_conv(s, "conv1", positive, (g_args){.act = ACT_RELU}),
                 (g_args){.residual = m.x});
}

/* From the coarsest map to twice the finest. Each 1 x 1 convolution goes before its resizing and not after,
 * which is the same for a quarter of the work. */
static feature_map fuse(g_scope s, const feature_map maps[TAPS])
{
    feature_map m = maps[TAPS - 1];
    for (int tap = TAPS - 1; tap >= 0; tap--) {
        const g_scope stage = g_in(s, "refinenet%d", tap + 1);
        if (tap < TAPS - 1) {
            residual_unit(g_in(stage, "resConfUnit1"), maps[tap]);
            g_map(s, maps[tap].x, .residual = m.x);
        }
        residual_unit(g_in(stage, "resConfUnit2"), m);
        m.x = g_linear(stage, "out_conv", m.x, .biased = true);
        m = tap > 0 ? feature_resize(s, m, maps[tap - 1].height, maps[tap - 1].width)
                    : feature_resize(s, m, 2 * m.height, 2 * m.width);
    }
    return m;
}

void depth_graph(const vision *v, graph *g, model_size seen)
{
    const g_scope s = {g, &v->src, ""}, head = g_in(s, "depth_head"), scratch = g_in(head, "scratch");
    feature_map maps[TAPS];
    backbone(s, v, seen.height / v->patch, seen.width / v->patch, maps);
    for (int tap = 0; tap < TAPS; tap++)
        maps[tap] = reassemble(head, maps[tap], tap);
    feature_map m = feature_conv(scratch, "output_conv1", fuse(scratch, maps), (g_args){0});
    m = feature_conv(scratch, "output_conv2.0", feature_resize(s, m, seen.height, seen.width),
                     (g_args){.act = ACT_RELU});
    g_linear(scratch, "output_conv2.2", m.x, .biased = true, .act = ACT_RELU,
             .into = g_output(s, "depth", m.x.rows, 1));
}
