/* CLIP's and SigLIP's encoders of pictures, in the names of transformers. Their layers are those of CLIP's
 * text encoder. SigLIP has no class token and no first norm. */
#include "models/controls/kinds.h"

#include <math.h>

#define PATCHES "vision_model.embeddings.patch_embedding"
#define PLACES "vision_model.embeddings.position_embedding"
#define CLASS_TOKEN "vision_model.embeddings.class_embedding"

/* SigLIP is shown 384 pixels, of which its 27 patches of 14 cover 378. */
enum { SIGLIP_COVERED = 378, SIGLIP_SIDE = 384, MOST_SIDE = 1024, WIDTH_OF_B = 768, WIDTH_OF_L = 1024 };

const network clip_vision_network = {"CLIP vision", .markers = {PATCHES ".weight"}};

int64_t clip_vision_width(g_scope s)
{
    return g_ins(s, PLACES);
}

static int64_t patch_side(g_scope s)
{
    const ckpt_tensor *t = g_tensor(s, PATCHES ".weight");
    if (t && (t->rank != 4 || t->shape[1] != 3 || t->shape[2] != t->shape[3] || t->shape[2] > MOST_SIDE))
        g_misfit(s, t, NULL);
    return t && g_ok(s) ? t->shape[2] : 1;
}

void clip_vision_open(g_scope s, control *c, bool is_siglip)
{
    const char *wanted = is_siglip ? "SigLIP" : "CLIP ViT-H or ViT-bigG";
    const ckpt *file = c->eye.file;
    if (!file) {
        g_fail(s, "this %s sees its picture through %s. Name that file with `clip_vision`.", c->title,
               wanted);
        return;
    }
    const bool is_found = source_detect(file, &clip_vision_network, &c->eye);
    const g_scope eye = {.g = s.g, .src = &c->eye};
    if (!is_found || g_has(eye, CLASS_TOKEN) == is_siglip)
        g_fail(eye, "this is not the vision encoder of %s, which the %s needs", wanted, c->title);
    int64_t patches = g_outs(eye, PLACES) - !is_siglip, across = llround(sqrt((double)patches));
    int64_t side = across * patch_side(eye);
    if (across * across != patches || side < 1 || side > MOST_SIDE)
        g_misfit(eye, g_sized_by(eye, PLACES, (g_value){0}).origin, NULL);
    c->reading = READS_SEEN;
    c->side = !g_ok(s) ? 1 : side == SIGLIP_COVERED ? SIGLIP_SIDE : (int)side;
    c->squeezes = is_siglip;
}

g_value clip_vision_input(g_scope s, const control *c)
{
    const int64_t patch = patch_side(s), across = c->side / patch;
    return g_input(s, "seen", across * across, 3 * patch * patch);
}

g_value control_layer_norm(g_scope s, const char *layer, g_value x, g_value into)
{
    return g_layer_norm(s, layer, x, 1e-5F, into);
}

/* The files record neither the heads nor the activation. These are those of the published sizes. */
static clip_layers layers_of(g_scope s)
{
    const int64_t width = clip_vision_width(s);
    const int head_dim = (int)CEIL_DIV(width, width == WIDTH_OF_B ? 12 : 16);
    if (!g_has(s, CLASS_TOKEN))
        return (clip_layers){head_dim, .eps = 1e-6F, .act = ACT_GELU_TANH};
    return (clip_layers){head_dim, .eps = 1e-5F,
                         .act = width == WIDTH_OF_B || width == WIDTH_OF_L ? ACT_NONE : ACT_GELU_ERF};
}

g_value clip_vision_states(g_scope s, g_value seen, int skipped)
{
    const bool has_class = g_has(s, CLASS_TOKEN);
    const clip_layers kind = layers_of(s);
    g_value x = g_map(s, table_of_tensor(s, PLACES ".weight", clip_vision_width(s)), .f32 = true);
    g_linear(s, PATCHES, seen, .flattened = true, .biased = !has_class,
             .residual = g_rows(s, x, has_class, seen.rows));
    if (has_class) {
        g_value first = g_rows(s, x, 0, 1);
        g_map(s, first, .bias = g_vector(s, CLASS_TOKEN, x), .into = first);
        g_layer_norm(s, "vision_model.pre_layrnorm", x, kind.eps, x);
    }
    for (int i = 0, count = g_blocks(s, "vision_model.encoder.layers") - skipped; i < count; i++)
        clip_layer(g_in(s, "vision_model.encoder.layers.%d", i), x, kind);
    return x;
}

g_value clip_vision_norm(g_scope s, g_value states)
{
    return g_layer_norm(s, "vision_model.post_layernorm", states, layers_of(s).eps, (g_value){0});
}

static void summarise(g_scope s, const control_use *use, model_size size)
{
    (void)size;
    const g_scope eye = {.g = s.g, .src = &use->control->eye};
    g_value states = clip_vision_states(eye, clip_vision_input(eye, use->control), 0);
    g_linear(eye, "visual_projection", clip_vision_norm(eye, g_rows(eye, states, 0, 1)),
             .into = g_output(eye, "features", 1, g_outs(eye, "visual_projection")));
}

const control_kind clip_summary_kind = {{.title = "ReVision"}, .features = summarise};
