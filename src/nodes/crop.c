/* A box of a picture or a mask. Where the box reaches past an edge, that edge repeats. */
#include "pictures/image.h"
#include "pictures/pixels.h"
#include "workflow/node.h"

typedef struct state {
    const value *picture;
    int x, y, width, height;
} state;

static const node_parameter parameters[] = {
    {REQUIRED(picture, VALUE), .accepts = VALUE_PICTURE | VALUE_MASK},
    {PARAMETER(x, WHOLE), .least = -IMAGE_MAX_SIDE, .most = IMAGE_MAX_SIDE},
    {PARAMETER(y, WHOLE), .least = -IMAGE_MAX_SIDE, .most = IMAGE_MAX_SIDE},
    {REQUIRED(width, WHOLE), .least = 1, .most = IMAGE_MAX_SIDE},
    {REQUIRED(height, WHOLE), .least = 1, .most = IMAGE_MAX_SIDE},
    {0},
};

static gesso_status infer(task *t, void *own, gesso_error *err)
{
    const state *s = own;
    task_output(t)->profile = s->picture->profile;
    return task_give_picture(t, (model_size){s->width, s->height}, s->picture->channels, err);
}

static gesso_status run(task *t, void *own, gesso_error *err)
{
    (void)err;
    const state *s = own;
    const gesso_image given = value_image(s->picture);
    pixels_crop(&given, (pixels_box){s->x, s->y, s->width, s->height}, task_output(t)->data);
    return GESSO_OK;
}

const node_kind crop_node = {
    .name = "crop",
    .summary = "Cuts a box from a picture or a mask. Past an edge, the edge repeats.",
    .gives = VALUE_LIKE_INPUT,
    .parameters = parameters,
    .state_bytes = sizeof(state),
    .infer = infer,
    .run = run,
};
