/* What a YOLOv8 detector finds in a picture: faces, hands or people, as it was trained. */
#include "nodes/vision.h"

#include <stdio.h>

enum { MARGIN_GREY = 114, MOST_SIDE = 4096 };

typedef enum order { BY_CONFIDENCE, BY_AREA, LEFT_TO_RIGHT, CENTRE_TO_EDGE, ORDERS } order;

static const char *order_name(int index)
{
    static const char *const names[ORDERS] = {"none", "area", "left_to_right", "center_to_edge"};
    return index < ORDERS ? names[index] : NULL;
}

typedef struct state {
    const value *detector, *picture;
    int input_size, max_detections, largest, most, sort_by;
    float confidence, nms, min_ratio, max_ratio;

    model_size seen;
    pixels_box shown;
    program *network;
    uint8_t *scaled;
    void *scratch;
    yolo_box *boxes;
} state;

static const node_parameter parameters[] = {
    {REQUIRED(detector, VALUE), .accepts = VALUE_VISION},
    {REQUIRED(picture, VALUE), .accepts = VALUE_PICTURE},
    {PARAMETER(input_size, WHOLE), .least = YOLO_SIZE_MULTIPLE, .most = MOST_SIDE, .usual = 640},
    {PARAMETER(confidence, REAL), .least = 0, .most = 1, .usual = 0.3},
    {PARAMETER(nms, REAL), .least = 0, .most = 1, .usual = 0.45},
    {PARAMETER(max_detections, WHOLE), .least = 1, .most = DETECTIONS_MOST, .usual = 100},
    {PARAMETER(min_ratio, REAL), .least = 0, .most = 1},
    {PARAMETER(max_ratio, REAL), .least = 0, .most = 1, .usual = 1},
    {PARAMETER(largest, WHOLE), .least = 0, .most = DETECTIONS_MOST},
    {PARAMETER(most, WHOLE), .least = 0, .most = DETECTIONS_MOST}, /* as `largest`, but with a warning */
    {PARAMETER(sort_by, CHOICE), .choices = order_name},
    {0},
};

static int64_t cells_at(const state *s, int stride)
{
    return (int64_t)(s->seen.width / stride) * (s->seen.height / stride);
}

static int64_t prototype_bytes(const state *s)
{
    return cells_at(s, YOLO_PROTOTYPE_STRIDE) * value_vision(s->detector)->prototypes *
           (int64_t)sizeof(float);
}

/* The longer side is scaled to `input_size`. Grey margins bring the other to the network's multiple. */
static gesso_status infer(task *t, void *own, gesso_error *err)
{
    state *s = own;
    const gesso_image given = value_image(s->picture);
    TRY(vision_check(s->detector, VISION_DETECTOR, s->picture, err));
    const pixels_box box = pixels_shaped_within(s->input_size, s->input_size, given.width, given.height);
    s->seen = (model_size){ROUND_UP(box.width, YOLO_SIZE_MULTIPLE), ROUND_UP(box.height, YOLO_SIZE_MULTIPLE)};
    s->shown = (pixels_box){(s->seen.width - box.width) / 2, (s->seen.height - box.height) / 2, box.width,
                            box.height};
    int64_t cells = 0;
    for (int level = 0; level < YOLO_LEVELS; level++)
        cells += cells_at(s, YOLO_FINEST_STRIDE << level);
    TRY(task_scratch(t, &s->boxes, cells * (int64_t)sizeof *s->boxes, err));
    TRY(task_scratch(t, &s->scaled, (int64_t)3 * box.width * box.height, err));
    TRY(task_scratch(t, &s->scratch, (int64_t)pixels_resize_scratch_bytes(&given, box.width, box.height),
                     err));
    task_output(t)->width = given.width;
    task_output(t)->height = given.height;
    return task_give_bytes(t, (int64_t)sizeof(detections) + prototype_bytes(s), err);
}

static gesso_status build(task *t, void *own, gesso_error *err)
{
    state *s = own;
    TRY(vision_add_program(t, s->detector, "detect", &s->network, err));
    yolo_graph(value_vision(s->detector), &s->network->run.graph, s->seen);
    return GESSO_OK;
}

static void fill_image(const state *s)
{
    const gesso_image given = value_image(s->picture);
    const run_port image = program_port(s->network, "image", 0);
    const uint8_t *level = s->scaled;
    pixels_resize(&given, PIXELS_BILINEAR, s->shown.width, s->shown.height, s->scaled, s->scratch);
    for (int64_t i = 0; i < 3 * image.rows; i++)
        image.values[i] = (float)MARGIN_GREY / 255;
    for (int64_t y = s->shown.y; y < s->shown.y + s->shown.height; y++)
        for (int i = 0; i < 3 * s->shown.width; i++)
            image.values[3 * (y * s->seen.width + s->shown.x) + i] = (float)*level++ / 255;
}

/* ---- Choosing among the boxes ---- */

static float in_picture(float place, int margin, int shown, int length)
{
    return fminf(fmaxf((place - (float)margin) * (float)length / (float)shown, 0), (float)length);
}

/* Brings the boxes into the picture, and drops those whose share of its area is out of range. */
static size_t keep_in_range(const state *s, size_t count)
{
    const int width = s->picture->width, height = s->picture->height;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        yolo_box b = s->boxes[i];
        b.left = in_picture(b.left, s->shown.x, s->shown.width, width);
        b.right = in_picture(b.right, s->shown.x, s->shown.width, width);
        b.top = in_picture(b.top, s->shown.y, s->shown.height, height);
        b.bottom = in_picture(b.bottom, s->shown.y, s->shown.height, height);
        const float share = (b.right - b.left) / (float)width * ((b.bottom - b.top) / (float)height);
        if (share > 0 && share >= s->min_ratio && share <= s->max_ratio)
            s->boxes[kept++] = b;
    }
    return kept;
}

/* The lowest comes first. */
static float rank(const state *s, const yolo_box *b, order by)
{
    switch (by) {
    case BY_AREA: return (b->left - b->right) * (b->bottom - b->top);
    case LEFT_TO_RIGHT: return b->left;
    case CENTRE_TO_EDGE:
        return hypotf(b->left + b->right - (float)s->picture->width,
                      b->top + b->bottom - (float)s->picture->height);
    default: return -b->confidence;
    }
}

/* By insertion, as qsort may allocate. */
static void sort(const state *s, size_t count, order by)
{
    for (size_t i = 1; i < count; i++) {
        const yolo_box moved = s->boxes[i];
        size_t at = i;
        for (; at > 0 && rank(s, &moved, by) < rank(s, &s->boxes[at - 1], by); at--)
            s->boxes[at] = s->boxes[at - 1];
        s->boxes[at] = moved;
    }
}

static size_t keep_largest(const state *s, size_t count, int most)
{
    if (most == 0)
        return count;
    sort(s, count, BY_AREA);
    return MIN(count, (size_t)most);
}

static size_t choose(task *t, const state *s, size_t count)
{
    count = keep_in_range(s, yolo_suppress(s->boxes, count, s->nms, (size_t)s->max_detections));
    count = keep_largest(s, count, s->largest);
    if (s->most > 0 && count > (size_t)s->most) {
        char warning[160];
        snprintf(warning, sizeof warning,
                 "the detector found %zu regions, and the job has room for the largest %d. Raise max_regions "
                 "in `extra_ad_args`.",
                 count, s->most);
        task_send_warning(warning, t);
        count = keep_largest(s, count, s->most);
    }
    if (s->sort_by != BY_CONFIDENCE)
        sort(s, count, (order)s->sort_by);
    return count;
}

static gesso_status run(task *t, void *own, gesso_error *err)
{
    const state *s = own;
    const vision *v = value_vision(s->detector);
    detections *found = task_output(t)->data;
    size_t count = 0;
    fill_image(s);
    TRY(task_execute(t, s->network, err));
    for (int level = 0; level < YOLO_LEVELS; level++)
        count += yolo_read_level(v, program_port(s->network, "cells", level).values, level, s->seen,
                                 s->confidence, s->boxes + count);
    memset(found, 0, sizeof *found);
    found->count = (int)choose(t, s, count);
    found->seen = s->seen;
    found->shown = s->shown;
    found->prototype_count = v->prototypes;
    for (int i = 0; i < found->count; i++) {
        const yolo_box *b = &s->boxes[i];
        found->items[i] = (detection){b->left, b->top, b->right, b->bottom, {0}};
        memcpy(found->items[i].weights, b->weights, (size_t)v->prototypes * sizeof *b->weights);
    }
    if (v->prototypes > 0)
        memcpy(found->prototypes, program_port(s->network, "prototypes", 0).values,
               (size_t)prototype_bytes(s));
    return GESSO_OK;
}

const node_kind detect_node = {
    .name = "detect",
    .summary = "Finds faces, hands or other things in a picture, with a YOLOv8 detector.",
    .gives = VALUE_DETECTIONS,
    .parameters = parameters,
    .state_bytes = sizeof(state),
    .infer = infer,
    .build = build,
    .run = run,
};
