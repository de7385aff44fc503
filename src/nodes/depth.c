/* A picture's depth by Depth Anything V2, stretched from black for the farthest to white for the nearest. */
#include "nodes/vision.h"
#include "sample/enlarge.h"

typedef struct state {
    const value *estimator, *picture;

    model_size seen_size;
    program *network;
    uint8_t *seen;
    void *scratch;
    float *columns, *depth; /* resized in height, and then in width too */
} state;

static const node_parameter parameters[] = {
    {REQUIRED(estimator, VALUE), .accepts = VALUE_VISION},
    {REQUIRED(picture, VALUE), .accepts = VALUE_PICTURE},
    {0},
};

static gesso_status infer(task *t, void *own, gesso_error *err)
{
    state *s = own;
    const gesso_image given = value_image(s->picture);
    const int64_t column_bytes = given.height * (int64_t)sizeof(float);
    TRY(vision_check(s->estimator, VISION_DEPTH, s->picture, err));
    const model_size seen = s->seen_size =
        depth_seen_size(value_vision(s->estimator), value_size(s->picture));
    TRY(task_scratch(t, &s->seen, (int64_t)3 * seen.width * seen.height, err));
    TRY(task_scratch(t, &s->scratch, (int64_t)pixels_resize_scratch_bytes(&given, seen.width, seen.height),
                     err));
    TRY(task_scratch(t, &s->columns, seen.width * column_bytes, err));
    TRY(task_scratch(t, &s->depth, given.width * column_bytes, err));
    return task_give_picture(t, value_size(s->picture), 3, err);
}

static gesso_status build(task *t, void *own, gesso_error *err)
{
    state *s = own;
    TRY(vision_add_program(t, s->estimator, "depth", &s->network, err));
    depth_graph(value_vision(s->estimator), &s->network->run.graph, s->seen_size);
    return GESSO_OK;
}

static void stretch_to_grey(const float *depth, int64_t count, uint8_t *pixels)
{
    float least = depth[0], most = depth[0];
    for (int64_t i = 1; i < count; i++) {
        least = MIN(least, depth[i]);
        most = MAX(most, depth[i]);
    }
    const double scale = most > least ? 255 / ((double)most - least) : 0;
    for (int64_t i = 0; i < count; i++)
        memset(pixels + 3 * i, (int)lround(((double)depth[i] - least) * scale), 3);
}

static gesso_status run(task *t, void *own, gesso_error *err)
{
    const state *s = own;
    const gesso_image given = value_image(s->picture),
                      seen = {s->seen_size.width, s->seen_size.height, 3, s->seen};
    pixels_resize(&given, PIXELS_BICUBIC, seen.width, seen.height, s->seen, s->scratch);
    depth_to_patches(value_vision(s->estimator), &seen, program_port(s->network, "patches", 0).values);
    TRY(task_execute(t, s->network, err));
    enlarge_latent(ENLARGE_BICUBIC, (enlarge_shape){1, seen.height, seen.width},
                   program_port(s->network, "depth", 0).values, given.height, given.width, s->columns,
                   s->depth);
    stretch_to_grey(s->depth, (int64_t)given.width * given.height, task_output(t)->data);
    return GESSO_OK;
}

const node_kind depth_node = {
    .name = "depth",
    .summary = "Estimates a picture's depth with Depth Anything V2. The nearest is white.",
    .gives = VALUE_PICTURE,
    .parameters = parameters,
    .state_bytes = sizeof(state),
    .infer = infer,
    .build = build,
    .run = run,
    .is_cached = true,
};
