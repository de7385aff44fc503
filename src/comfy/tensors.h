/* Arithmetic on the host, for pictures, masks and latents. A class names a function and its tensors, and the
 * job calls it for each item of the batch. */
#ifndef GESSO_COMFY_TENSORS_H
#define GESSO_COMFY_TENSORS_H

#include "comfy/compile.h"
#include "pictures/pixels.h"

enum { OP_MAX_INPUTS = 3, OP_MAX_NUMBERS = 8 };

/* One item of a batch: [channels, height, width]. The workflow's own pictures and masks have `bytes` instead,
 * with each pixel's channels together. */
typedef struct comfy_planes {
    float *values;
    uint8_t *bytes;
    int channels, height, width;
} comfy_planes;

static inline int64_t planes_area(comfy_planes p)
{
    return (int64_t)p.height * p.width;
}

static inline int64_t planes_count(comfy_planes p)
{
    return p.channels * planes_area(p);
}

static inline float *planes_row(comfy_planes p, int channel, int y)
{
    return p.values + ((int64_t)channel * p.height + y) * p.width;
}

typedef struct comfy_work {
    comfy_planes out;               /* it holds anything at first */
    comfy_planes in[OP_MAX_INPUTS]; /* zeros for none */
    const double *numbers;
    const float *table;
    void *scratch;
    int item;
} comfy_work;

typedef struct comfy_op {
    void (*function)(const comfy_work *w); /* it must not allocate */
    comfy_tensor in[OP_MAX_INPUTS];        /* those that are none come last */
    double numbers[OP_MAX_NUMBERS];

    /* Of the result. A zero is as in the first input; for `count`, as in the largest. A smaller batch
     * repeats. */
    comfy_tensor shape;

    const float *table; /* copied */
    size_t table_count;
    int64_t scratch_bytes;
    int first_items[OP_MAX_INPUTS]; /* which item of each input goes with the result's first */
    value_type gives;               /* 0 for a tensor */
} comfy_op;

/* ---- tasks/compute.c ---- */

comfy_tensor comfy_compute(comfy_call *c, comfy_op asked);

/* Fails for a shape that is empty or too large. */
bool comfy_check_shape(comfy_call *c, comfy_tensor shape);

/* For the `infer` and `run` of other kinds. */
gesso_status task_give_tensor(task *t, comfy_tensor shape, gesso_error *err);
comfy_planes planes_of(const value *v, int item);

/* Computes a tensor at once, for a shape that depends on it. NULL, and a failure, if a network would have to
 * run. The result lasts as long as the job. */
const float *comfy_compute_now(comfy_call *c, comfy_tensor t, const char *what);

/* ---- tensors.c ---- */

typedef struct comfy_colour {
    double channels[4]; /* any further ones are 0 */
} comfy_colour;

#define COMFY_ZEROS ((comfy_colour){{0}})

/* From 0xRRGGBB. */
comfy_colour comfy_colour_of(unsigned long bits);

comfy_tensor comfy_filled(comfy_call *c, comfy_tensor shape, comfy_colour colour);

/* Its samples, or zeros. */
comfy_tensor comfy_samples(comfy_call *c, comfy_latent latent);

/* factor * t + offset */
comfy_tensor comfy_affine(comfy_call *c, comfy_tensor t, double factor, double offset);

/* 1 where it is above the level, and 0 elsewhere. */
comfy_tensor comfy_above(comfy_call *c, comfy_tensor t, double level);

typedef struct comfy_margins {
    int left, top, right, bottom;
} comfy_margins;

/* A mask that falls off towards its edges, within these margins. */
comfy_tensor comfy_fade(comfy_call *c, comfy_tensor mask, comfy_margins margins);

/* Past an edge, the other side follows. */
comfy_tensor comfy_crop(comfy_call *c, comfy_tensor t, pixels_box box);

/* A box that is cut to the tensor, as a slice is in Python. */
pixels_box comfy_box_within(comfy_tensor t, pixels_box box);

/* Channels past the last are ones. */
comfy_tensor comfy_channels(comfy_call *c, comfy_tensor t, int first, int count);

/* The first three channels of a picture, and a mask of its size as the fourth. */
comfy_tensor comfy_with_alpha(comfy_call *c, comfy_tensor picture, comfy_tensor alpha);

comfy_tensor comfy_grey_picture(comfy_call *c, comfy_tensor mask);

/* An index as Python takes it, from the end if it is negative, and then kept within the batch. */
int comfy_item_at(comfy_tensor t, int index);

/* Past the last item, the first follows. */
comfy_tensor comfy_items(comfy_call *c, comfy_tensor t, int first, int count);
comfy_tensor comfy_join_items(comfy_call *c, comfy_tensor a, comfy_tensor b);

/* `under` with `over` at a place, which has as many channels. `mask` has the size of `over`, or is none. */
comfy_tensor comfy_paste(comfy_call *c, comfy_tensor under, comfy_tensor over, comfy_tensor mask, int x,
                         int y);

/* The picture, grey where a mask of its size is above one half. */
comfy_tensor comfy_grey_out(comfy_call *c, comfy_tensor picture, comfy_tensor mask);

/* Between tensors and the workflow's own pictures and masks, of which a batch gives its first. */
gesso_value comfy_to_bytes(comfy_call *c, comfy_tensor t);
comfy_tensor comfy_from_bytes(comfy_call *c, gesso_value picture, int channels, int height, int width);

/* As ComfyUI saves them: cut off, not rounded. */
void planes_truncate(comfy_planes from, uint8_t *bytes);
void planes_from_bytes(const uint8_t *bytes, comfy_planes to);

/* ---- resizing.c ---- */

/* With `crops`, the middle is cut out first, in the result's proportions. */
comfy_tensor comfy_resize(comfy_call *c, comfy_tensor t, int width, int height, comfy_filter filter,
                          bool crops);

/* The same to about this many pixels, with sides that are multiples of `step`. */
comfy_tensor comfy_resize_to_area(comfy_call *c, comfy_tensor t, double area, int step, comfy_filter filter);

/* ---- blur.c ---- */

#define COMFY_BLUR_SHAPES "box|linear|gaussian"
typedef enum comfy_blur_shape { BLUR_BOX, BLUR_LINEAR, BLUR_GAUSSIAN } comfy_blur_shape;

/* With a square kernel whose side is `taps`. A Gaussian's deviation is about 0.3 of that. */
comfy_tensor comfy_blur(comfy_call *c, comfy_tensor t, comfy_blur_shape shape, int taps);

/* ---- classes/inpaint.c ---- */

/* Fails unless they have one size. */
void comfy_check_mask(comfy_call *c, comfy_tensor picture, comfy_tensor mask);

/* A control's picture has 8 bits, so the holes that InpaintPreprocessor has marked become its `repaint`. */
comfy_control comfy_find_holes(comfy_call *c, comfy_control k);

/* ---- classes/latents.c ---- */

/* InpaintModelConditioning: fills two conditionings, and gives the latent with its mask. */
comfy_latent comfy_condition_for_inpainting(comfy_call *c, comfy_value *out, comfy_tensor *picture);

/* ---- edges.c ---- */

/* A mask of a picture's edges. */
comfy_tensor comfy_edges(comfy_call *c, comfy_tensor picture, double low, double high);

/* ---- classes/masks.c ---- */

/* Each value becomes the greatest, or the least, from `before` places before it to `after` places after it,
 * across and down. */
comfy_tensor comfy_spread(comfy_call *c, comfy_tensor mask, int before, int after, bool is_least);

#endif
