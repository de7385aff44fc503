/* Two kinds that undo each other. "zoom_in" scales the part of a picture around a mask's white to a fixed
 * size, and "zoom_out" puts paint of that size back in its place. Both are absent if the mask is black. */
#include "pictures/zoom.h"
#include "pictures/image.h"
#include "workflow/node.h"

typedef struct state {
    const value *picture, *mask;
    int width, height, padding;

    uint8_t *cut, *scaled;
    void *scratch;
} state;

#define BOTH_PARAMETERS                                                            \
    {REQUIRED(picture, VALUE), .accepts = VALUE_PICTURE | VALUE_MASK},             \
        {REQUIRED(mask, VALUE), .accepts = VALUE_MASK},                            \
    {                                                                              \
        PARAMETER(padding, WHOLE), .least = 0, .most = IMAGE_MAX_SIDE, .usual = 32 \
    }

static const node_parameter in_parameters[] = {
    BOTH_PARAMETERS,
    {REQUIRED(width, WHOLE), .least = 1, .most = NODE_MAX_SIDE},
    {REQUIRED(height, WHOLE), .least = 1, .most = NODE_MAX_SIDE},
    {0},
};

static const node_parameter out_parameters[] = {BOTH_PARAMETERS, {0}};

/* The boxes are not known yet, so the memory is that of the largest. */
static gesso_status take_memory(task *t, state *s, model_size size, gesso_error *err)
{
    const gesso_image given = value_image(s->picture);
    TRY(task_scratch(t, &s->cut, s->picture->bytes, err));
    TRY(task_scratch(t, &s->scaled, (int64_t)size.width * size.height * given.channels, err));
    TRY(task_scratch(t, &s->scratch,
                     (int64_t)pixels_resize_most_scratch_bytes(&given, size.width, size.height), err));
    task_output(t)->profile = s->picture->profile;
    return task_give_picture(t, size, given.channels, err);
}

static gesso_status infer_in(task *t, void *own, gesso_error *err)
{
    state *s = own;
    TRY(mask_check(s->mask, s->picture, err));
    return take_memory(t, s, (model_size){s->width, s->height}, err);
}

static gesso_status infer_out(task *t, void *own, gesso_error *err)
{
    state *s = own;
    s->width = s->picture->width;
    s->height = s->picture->height;
    return take_memory(t, s, value_size(s->mask), err);
}

/* Scales one box of the picture to another of the output, whose edges repeat outwards. */
static void move_box(const state *s, pixels_box from, pixels_box to, const value *out)
{
    const gesso_image given = value_image(s->picture);
    pixels_crop(&given, from, s->cut);
    pixels_resize(&(gesso_image){from.width, from.height, given.channels, s->cut},
                  given.channels == 1 ? PIXELS_BILINEAR : PIXELS_LANCZOS, to.width, to.height, s->scaled,
                  s->scratch);
    pixels_crop(&(gesso_image){to.width, to.height, given.channels, s->scaled},
                (pixels_box){-to.x, -to.y, out->width, out->height}, out->data);
}

static gesso_status run(task *t, const state *s, bool is_inwards)
{
    const gesso_image mask = value_image(s->mask);
    pixels_box marked;
    if (zoom_find_marked(&mask, s->padding, &marked)) {
        const zoom z = zoom_on(&mask, marked, s->width, s->height);
        move_box(s, is_inwards ? z.region : z.inner, is_inwards ? z.inner : z.region, task_output(t));
    } else {
        task_give_nothing(t);
    }
    return GESSO_OK;
}

static gesso_status run_in(task *t, void *own, gesso_error *err)
{
    (void)err;
    return run(t, own, true);
}

static gesso_status run_out(task *t, void *own, gesso_error *err)
{
    (void)err;
    return run(t, own, false);
}

const node_kind zoom_in_node = {
    .name = "zoom_in",
    .summary = "Scales the part of a picture that a mask marks, with some padding, to a fixed size.",
    .gives = VALUE_LIKE_INPUT,
    .parameters = in_parameters,
    .state_bytes = sizeof(state),
    .infer = infer_in,
    .run = run_in,
    .may_be_absent = true,
};

const node_kind zoom_out_node = {
    .name = "zoom_out",
    .summary = "Puts what zoom_in gave back in its place, to be pasted through the mask.",
    .gives = VALUE_LIKE_INPUT,
    .parameters = out_parameters,
    .state_bytes = sizeof(state),
    .infer = infer_out,
    .run = run_out,
    .may_be_absent = true,
};
