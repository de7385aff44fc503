/* Controls: whatever steers a denoiser with a picture. One is a ControlNet, an image prompt, or the further
 * input channels of a model that was made for inpainting. This is all that the rest of the library knows of
 * them, whatever the kind.
 *
 * Once in a job, a control's picture becomes its *features*. The step graph then has these inputs too:
 *
 *     control     for each control, its features
 *     reach       for each that has a mask, a row for each patch: how much of the control acts there.
 *                 The last row is the mean of all
 *     embedding   a row of the time graph's input for each `modulation`, if a control has a time of its own
 */
#ifndef GESSO_MODELS_CONTROL_H
#define GESSO_MODELS_CONTROL_H

#include "models/model.h"

#define FOOOCUS_HEAD "fooocus_inpaint_head.pth"

enum { CONTROL_MAX_STRENGTH = 100, CONTROL_MAX_PLANES = 3, CONTROL_REACH_COLS = 8 };

/* What a union ControlNet is told that its picture shows. */
typedef enum control_type {
    CONTROL_UNTYPED = -1,
    CONTROL_POSE,
    CONTROL_DEPTH,
    CONTROL_SCRIBBLE,
    CONTROL_CANNY,
    CONTROL_NORMAL,
    CONTROL_SEGMENTS,
    CONTROL_TILE,
    CONTROL_REPAINT
} control_type;

const char *control_type_name(int index); /* NULL past the last */

/* How a picture becomes features. */
typedef enum control_reading {
    READS_PIXELS, /* the features graph takes "image", as control_pixels says */
    READS_SEEN,   /* that graph is a vision encoder, and takes "seen", a square of `side` pixels */
    READS_LATENTS /* there is no graph: the features are the patches of `planes` */
} control_reading;

/* What a control finds in the pixels that it is to repaint. With the first, it does not inpaint. */
typedef enum control_holes { HOLES_NONE, HOLES_SHOWN, HOLES_ZERO, HOLES_MINUS_ONE } control_holes;

/* The input "image" has a row for each pixel of the picture being made. */
typedef struct control_pixels {
    int multiple;   /* the last row and column repeat until the sides are multiples of this */
    bool is_signed; /* black is -1, and not 0 */
    bool has_mask;  /* a fourth column is 1 where it is to repaint, and -1 elsewhere */
    control_holes holes;
} control_pixels;

/* Channels of the size of a latent. */
typedef enum control_plane {
    PLANE_NONE,
    PLANE_HINT,          /* the latent of the control's picture */
    PLANE_MASKED,        /* that of the picture to repaint, made grey where it is masked */
    PLANE_REPAINT,       /* 1 where it is masked */
    PLANE_REPAINT_ANY,   /* 1 where any pixel of the cell is */
    PLANE_KEEP,          /* 1 where it is not masked */
    PLANE_REPAINT_PIXELS /* as PLANE_REPAINT, with a channel for each pixel of a cell */
} control_plane;

typedef struct control {
    const struct control_kind *kind;
    const char *title;
    source net;            /* it has no file if the control is the model's own channels */
    source eye;            /* the vision encoder, for READS_SEEN; or the companion's file */
    graph_patches patches; /* what a control-lora changes in the model's own matrices */
    graph_changes changes; /* what a Fooocus patch adds to the model's own tensors */

    control_reading reading;
    control_pixels pixels;
    control_plane planes[CONTROL_MAX_PLANES];
    int side;
    bool squeezes; /* the picture is scaled to that square, and not cropped to it */

    unsigned types;      /* a bit for each control_type that it must choose from; 0 if it takes none */
    bool has_time;       /* the step graph needs "embedding" */
    bool reads_encoded;  /* and each "context" whole, with the text encoder's own states */
    bool is_input;       /* it is the model's own channels, so it acts in all steps, everywhere and in full */
    bool lacks_reach;    /* it acts everywhere */
    bool skips_unmasked; /* without a picture to repaint, the planes for that are zeros */
    bool only_repaints;  /* it needs a picture to repaint, and takes no other */
    bool skips_prefix;   /* it changes the work of the model's prefix graph, so each step does that */
    bool lacks_references; /* it does not work with them */
    bool is_whole;    /* its features are not in the order of the patches, so they cannot be cut into tiles */
    int reach_levels; /* "reach" has the patches, then as many halvings of them as this is above 1 */
    int64_t feature_rows; /* of READS_SEEN; of READS_PIXELS, for each square of `pixels.multiple` */
    int64_t feature_cols;
} control;

/* A control in one job. */
typedef struct control_use {
    const control *control;
    control_type type;
    float strength;
    bool has_reach;
    float attenuation; /* the share by which an IP-Adapter finds its picture's encoding weakened */
} control_use;

/* ---- controls/open.c ---- */

/* The title of the control that the file is, or NULL. A ControlNet alone passes for a denoiser too. */
const char *control_recognise(const ckpt *file);
bool control_needs_eye(const ckpt *file);

/* The name of a second file that the control has, in the same folder; or NULL. */
const char *control_companion(const ckpt *file);

/* Refuses, by name, a control that runs with no model. */
gesso_status control_check_file(const ckpt *file, gesso_error *err);

/* Checks every tensor, and that the control suits the model. `eye` is the vision encoder's file, the
 * companion's, or NULL. Without `file`, the control is CLIP's summary of a picture if there is an `eye`, and
 * else the model's own channels. Clear the result, after a failure too. */
gesso_status control_open(mem_heap *heap, const model *m, const ckpt *file, const ckpt *eye, control *c,
                          gesso_error *err);
void control_clear(control *c);

/* Refuses a type that the control lacks, and no type where it needs one. */
gesso_status control_check_type(const control *c, control_type type, gesso_error *err);

bool control_has_plane(const control *c, control_plane plane);

/* ---- controls/regions.c ---- */

/* For a U-Net. It has no file: its features are a text's context, and it needs a reach. */
control control_of_region(const model *m, int64_t context_rows);

/* ---- controls/ports.c ---- */

/* Writes the output "features", unless the control READS_LATENTS. */
void control_features_graph(const control_use *use, graph *g, model_size size);

model_size control_image_size(const control *c, model_size size);
int64_t control_feature_rows(const model *m, const control *c, model_size size);
int64_t control_reach_rows(const model *m, const control *c, model_size size);

/* Each fills the input of its name. `repaint` is a mask of the picture's size, or NULL. The image is a part
 * of the picture, of this size and from this corner. */
void control_to_image(const control *c, const gesso_image *picture, const uint8_t *repaint, int left, int top,
                      model_size size, float *image);
void control_to_seen(const control *c, const gesso_image *square, float *seen, int64_t cols);
void control_to_reach(const model *m, const control *c, const gesso_image *mask, float *reach);

/* The mean of a square of a mask, from 0 to 1. The square may reach past its edges. */
float control_mean_level(const gesso_image *mask, int left, int top, int side);

int control_plane_channels(const model *m, control_plane plane);

/* For the planes that come from a mask. Without one, everything is repainted. */
void control_mask_to_plane(const model *m, control_plane plane, model_size size, const uint8_t *repaint,
                           float *values);

static inline bool control_repaints(uint8_t level)
{
    return level >= 128;
}

#endif
