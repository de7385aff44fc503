/* What the U-Net shares with its controls. */
#ifndef GESSO_MODELS_DENOISERS_UNET_H
#define GESSO_MODELS_DENOISERS_UNET_H

#include "models/controls/kinds.h"

#define UNET_CONTEXT_LAYER "input_blocks.4.1.transformer_blocks.0.attn2.to_k"

enum { UNET_LEVEL_BLOCKS = 3, UNET_MOST_LEVELS = 4 };

extern const source_rule unet_diffusers[];

/* What the way down leaves for the way up. */
typedef struct unet_skip {
    g_value x;
    int height, width;
} unet_skip;

/* The ops are small, so the passes of both prompts run as one, with their rows one below the other. */
typedef struct unet {
    bool is_xl;
    int passes, blocks;
    g_value time, context;
    int64_t context_starts[3];
    g_value x; /* f32 [passes * height * width, channels] */
    int height, width;
    unet_skip skips[UNET_LEVEL_BLOCKS * UNET_MOST_LEVELS];

    const step_inputs *in; /* NULL within a ControlNet, which no image prompt reaches */
    int cross_attention;   /* the number of the next: those of the way down, the way up, then the middle */
} unet;

g_value unet_pass(g_scope s, const unet *u, g_value v, int pass);

/* One below the other, in the compute type. */
g_value unet_stack(g_scope s, const g_value *parts, int count);

/* The time and the other conditions, before their last SiLU. */
g_value unet_embed(g_scope s, g_value embedding);

/* From the patches in `x` to the middle's result there, and the skips. `hint` is added to each pass after the
 * first convolution, unless it is absent. */
void unet_descend(g_scope s, unet *u, g_value hint);

/* For messages: the family whose text has this width. */
const char *unet_title_by_context(int64_t width);

/* ---- controls/unet_controlnet.c: adds to the skips and the middle's result. `start` has not descended ----
 */

void unet_controlnet_add(g_scope s, const step_control *c, const unet *start, const unet *u);

/* ---- controls/fooocus.c ---- */

/* Has the graph change the U-Net's tensors, and gives the hint for unet_descend. Absent without a patch. */
g_value fooocus_start(g_scope s, const step_inputs *in);

/* ---- controls/regions.c: replaces a cross-attention's result, if there are regions ---- */

void regions_attend(g_scope s, const unet *u, g_value queries, int head_dim, g_value result);

/* ---- controls/ip_adapter.c: adds to a cross-attention's result ---- */

void ip_adapter_attend(g_scope s, const step_control *c, const unet *u, g_value queries, int head_dim,
                       g_value result);

/* Fails the graph unless the adapter has this many layers. */
void ip_adapter_check_count(g_scope s, const step_control *c, int cross_attentions);

#endif
