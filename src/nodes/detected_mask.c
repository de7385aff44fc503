/* The mask of one detection or of all: its box, or its outline if the detector gives those. It is absent if
 * it would be black. */
#include "nodes/vision.h"
#include "pictures/image.h"

#include <stdlib.h>

enum { ALL = -1, MOST_GROWTH = 1024, MOST_BLUR = 1024 };

typedef struct state {
    const value *detections;
    int index, x_offset, y_offset, dilate_erode;
    bool invert;
    float blur;

    uint8_t *one; /* a detection's own mask */
    void *scratch;
} state;

static const node_parameter parameters[] = {
    {REQUIRED(detections, VALUE), .accepts = VALUE_DETECTIONS},
    {PARAMETER(index, WHOLE), .least = ALL, .most = DETECTIONS_MOST - 1, .usual = ALL},
    {PARAMETER(x_offset, WHOLE), .least = -IMAGE_MAX_SIDE, .most = IMAGE_MAX_SIDE},
    {PARAMETER(y_offset, WHOLE), .least = -IMAGE_MAX_SIDE, .most = IMAGE_MAX_SIDE}, /* upwards */
    {PARAMETER(dilate_erode, WHOLE), .least = -MOST_GROWTH, .most = MOST_GROWTH},
    {PARAMETER(invert, SWITCH)},
    {PARAMETER(blur, REAL), .least = 0, .most = MOST_BLUR},
    {0},
};

static gesso_status infer(task *t, void *own, gesso_error *err)
{
    state *s = own;
    const gesso_image mask = {s->detections->width, s->detections->height, 1, NULL};
    TRY(task_scratch(t, &s->one, (int64_t)mask.width * mask.height, err));
    TRY(task_scratch(t, &s->scratch, (int64_t)pixels_blur_scratch_bytes(&mask), err));
    return task_give_picture(t, value_size(s->detections), 1, err);
}

/* ---- Outlines ---- */

/* A pixel's place between two cells of the prototypes. Those of the margins do not count. */
typedef struct between {
    int64_t cells[2];
    float share; /* of the second */
} between;

static between place_of(int pixel, int length, int margin, int shown)
{
    const int first = margin / YOLO_PROTOTYPE_STRIDE, last = (margin + shown - 1) / YOLO_PROTOTYPE_STRIDE;
    const double place = fmax((margin + (pixel + 0.5) * shown / length) / YOLO_PROTOTYPE_STRIDE - 0.5, first);
    const int before = MIN((int)place, last);
    return (between){{before, MIN(before + 1, last)}, (float)(place - before)};
}

/* Where the detection's mixture of the prototypes, interpolated, is positive. */
static bool is_in_outline(const state *s, const detection *d, int x, int y)
{
    const detections *all = s->detections->data;
    const between across = place_of(x, s->detections->width, all->shown.x, all->shown.width);
    const between down = place_of(y, s->detections->height, all->shown.y, all->shown.height);
    float logit = 0;
    for (int corner = 0; corner < 4; corner++) {
        const int right = corner % 2, below = corner / 2;
        const int64_t cell =
            down.cells[below] * (all->seen.width / YOLO_PROTOTYPE_STRIDE) + across.cells[right];
        float mixed = 0;
        for (int k = 0; k < all->prototype_count; k++)
            mixed += d->weights[k] * all->prototypes[cell * all->prototype_count + k];
        logit += mixed * (right ? across.share : 1 - across.share) * (below ? down.share : 1 - down.share);
    }
    return logit > 0;
}

/* ---- The mask ---- */

/* A box has each pixel that it touches, and an outline none whose top left corner is outside the box. */
static void draw(const state *s, const detection *d)
{
    const detections *all = s->detections->data;
    const int width = s->detections->width, height = s->detections->height;
    const int left = MAX((int)d->left, -s->x_offset), right = MIN((int)ceilf(d->right), width - s->x_offset);
    const int top = MAX((int)d->top, s->y_offset), bottom = MIN((int)ceilf(d->bottom), height + s->y_offset);
    memset(s->one, 0, (size_t)width * (size_t)height);
    for (int y = top; y < bottom; y++)
        for (int x = left; x < right; x++)
            if (all->prototype_count == 0 ||
                ((float)x >= d->left && (float)y >= d->top && is_in_outline(s, d, x, y)))
                s->one[(int64_t)(y - s->y_offset) * width + x + s->x_offset] = 255;
}

/* Spreads `level` along a line or a column, as OpenCV's dilate and erode do with a kernel of this size. */
static void spread(uint8_t *levels, int count, int64_t stride, uint8_t level, int kernel)
{
    const int ahead = (kernel - 1) / 2;
    int latest = -2 * kernel; /* the last place that has the level */
    for (int i = 0; i < count + ahead; i++) {
        if (i < count && levels[i * stride] == level)
            latest = i;
        if (i >= ahead && i - latest < kernel)
            levels[(i - ahead) * stride] = level;
    }
}

static void grow(const state *s)
{
    const int width = s->detections->width, height = s->detections->height, kernel = abs(s->dilate_erode);
    const uint8_t level = s->dilate_erode > 0 ? 255 : 0;
    for (int64_t y = 0; y < height && kernel > 1; y++)
        spread(s->one + y * width, width, 1, level, kernel);
    for (int x = 0; x < width && kernel > 1; x++)
        spread(s->one + x, height, width, level, kernel);
}

static gesso_status run(task *t, void *own, gesso_error *err)
{
    (void)err;
    const state *s = own;
    const detections *all = s->detections->data;
    const value *out = task_output(t);
    const gesso_image mask = value_image(out);
    uint8_t *levels = out->data;
    const int end = s->index == ALL ? all->count : MIN(s->index + 1, all->count);
    if (MAX(s->index, 0) >= end) {
        task_give_nothing(t);
        return GESSO_OK;
    }
    memset(levels, 0, (size_t)out->bytes);
    for (int n = MAX(s->index, 0); n < end; n++) {
        draw(s, &all->items[n]);
        grow(s);
        for (int64_t i = 0; i < out->bytes; i++)
            levels[i] |= s->one[i];
    }
    for (int64_t i = 0; i < out->bytes && s->invert; i++)
        levels[i] = (uint8_t)(255 - levels[i]);
    pixels_blur(&mask, s->blur, levels, s->scratch);
    if (levels[0] == 0 && pixels_are_blank(&mask))
        task_give_nothing(t);
    return GESSO_OK;
}

const node_kind detected_mask_node = {
    .name = "detected_mask",
    .summary = "Draws one detection, or all, as a mask. It is absent if there is no such detection.",
    .gives = VALUE_MASK,
    .parameters = parameters,
    .state_bytes = sizeof(state),
    .infer = infer,
    .run = run,
    .may_be_absent = true,
};
