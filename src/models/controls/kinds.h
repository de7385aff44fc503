/* What a kind of control supplies, and what the denoisers call. */
#ifndef GESSO_MODELS_CONTROLS_KINDS_H
#define GESSO_MODELS_CONTROLS_KINDS_H

#include "models/control.h"
#include "models/family.h"

typedef struct control_kind {
    network network;
    bool (*is_it)(const ckpt *file); /* in place of the network's markers; may be NULL */
    const char *companion;           /* as control_companion gives it */

    void (*check)(g_scope s); /* refuses relatives that have the markers; may be NULL */

    /* Sets the control's members, or fails the graph if it does not suit the model. `s` is its file's. */
    void (*open)(g_scope s, const model *m, control *c);

    /* From the input that control_reading names to the output "features". NULL for READS_LATENTS. */
    void (*features)(g_scope s, const control_use *use, model_size size);
} control_kind;

extern const control_kind unet_controlnet_kind, ip_adapter_kind, flux_controlnet_kind, redux_kind,
    z_image_fun_kind, qwen_fun_kind, lllite_unet_kind, lllite_dit_kind, fooocus_kind, clip_summary_kind,
    region_kind;

/* A control in a step's graph. */
typedef struct step_control {
    const control *control;
    g_value features;
    control_type type;
    float amount;     /* the strength as a number */
    g_value strength; /* a gate */
    g_value reach;    /* may be absent */
} step_control;

/* NOLINTBEGIN(bugprone-macro-parentheses): `c` is a declarator */
#define FOR_CONTROLS(c, in, wanted)                                                             \
    for (const step_control *c = (in)->controls; c < (in)->controls + (in)->control_count; c++) \
        if (c->control->kind == &(wanted))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline g_scope control_scope(g_scope s, const control *c)
{
    return (g_scope){.g = s.g, .src = &c->net};
}

/* ---- open.c ---- */

/* A layer that has a number in its own name, as in "blocks.%d". */
typedef struct layer_name {
    char text[SOURCE_NAME_BYTES / 4];
} layer_name;
layer_name layer_named(const char *format, ...) UTIL_PRINTF(1, 2);

/* Fails the graph: the control was made for this other family. */
void control_refuse_model(g_scope s, const control *c, const model *m, const char *made_for);

/* ---- ports.c ---- */

/* Adds the canvas's controls to the step's inputs. A model's own channels join `patches`. */
void control_add_inputs(g_scope s, const model *m, model_canvas canvas, step_control *room, step_inputs *in);

/* The control's reach as any op's `times`, for `rows` positions: those of one of its levels. Absent if the
 * control has no mask. */
g_value control_reach(g_scope s, const step_inputs *in, const step_control *c, int64_t rows, int64_t cols);

/* The gate for rows that have no place in the picture: the strength, times the mean of any mask. */
g_value control_mean_strength(g_scope s, const step_control *c);

/* A value with a row for each position, and no gaps. */
typedef struct control_grid {
    g_value x;
    int width, height;
} control_grid;

/* The input "image". `size` is that of control_image_size. */
control_grid control_image_input(g_scope s, const control *c, model_size size);

/* ---- grids.c ---- */

control_grid grid_crop(g_scope s, control_grid grid, int left, int top, int width, int height);
control_grid grid_repeat_edges(g_scope s, control_grid grid); /* by one position on each side */

/* Rows for a `flattened` g_linear, which then is a convolution: one whose stride is its side, which divides
 * the grid's; or one of 3 x 3 with this dilation, and zeros around the grid. */
control_grid grid_patches(g_scope s, control_grid grid, int side);
g_value grid_dilated_windows(g_scope s, control_grid grid, int dilation);

/* The mean of the rows. */
g_value grid_mean(g_scope s, g_value x);

/* ---- clip_vision.c: CLIP's and SigLIP's encoders of pictures ---- */

extern const network clip_vision_network;

/* Finds the control's `eye`, which must be of this kind, and sets how it reads pictures. */
void clip_vision_open(g_scope s, control *c, bool is_siglip);
int64_t clip_vision_width(g_scope s);

/* The input "seen": a row for each patch. */
g_value clip_vision_input(g_scope s, const control *c);

/* The states of all tokens, `skipped` layers before the end and not normalised. */
g_value clip_vision_states(g_scope s, g_value seen, int skipped);

/* The encoder's last norm, of any of those rows. */
g_value clip_vision_norm(g_scope s, g_value states);

/* A LayerNorm with its weight and bias. */
g_value control_layer_norm(g_scope s, const char *layer, g_value x, g_value into);

#endif
