/* The tile preprocessor: a picture without its fine detail, which a tile ControlNet then invents anew. */
#include "pictures/pixels.h"
#include "workflow/node.h"

enum { MOST_FACTOR = 64 };

typedef struct state {
    const value *picture;
    float factor;

    gesso_image small;
    void *scratch;
} state;

static const node_parameter parameters[] = {
    {REQUIRED(picture, VALUE), .accepts = VALUE_PICTURE},
    {PARAMETER(factor, REAL), .least = 1, .most = MOST_FACTOR, .usual = 2},
    {0},
};

static int shrunk(int side, float factor)
{
    return MAX((int)(side / (double)factor), 1);
}

static gesso_status infer(task *t, void *own, gesso_error *err)
{
    state *s = own;
    const gesso_image given = value_image(s->picture);
    const gesso_image small = s->small =
        (gesso_image){shrunk(given.width, s->factor), shrunk(given.height, s->factor), given.channels, NULL};
    TRY(task_scratch(t, &s->small.pixels, (int64_t)small.width * small.height * small.channels, err));
    TRY(task_scratch(t, &s->scratch,
                     (int64_t)MAX(pixels_resize_scratch_bytes(&given, small.width, small.height),
                                  pixels_resize_scratch_bytes(&small, given.width, given.height)),
                     err));
    task_output(t)->profile = s->picture->profile;
    return task_give_picture(t, value_size(s->picture), given.channels, err);
}

static gesso_status run(task *t, void *own, gesso_error *err)
{
    (void)err;
    const state *s = own;
    const gesso_image given = value_image(s->picture);
    pixels_resize(&given, PIXELS_BICUBIC, s->small.width, s->small.height, (uint8_t *)s->small.pixels,
                  s->scratch);
    pixels_resize(&s->small, PIXELS_BICUBIC, given.width, given.height, task_output(t)->data, s->scratch);
    return GESSO_OK;
}

const node_kind coarsen_node = {
    .name = "coarsen",
    .summary = "Shrinks a picture and enlarges it again, for a tile ControlNet.",
    .gives = VALUE_PICTURE,
    .parameters = parameters,
    .state_bytes = sizeof(state),
    .infer = infer,
    .run = run,
};
