/* From a picture to a latent, by a model's VAE. */
#include "nodes/sampling/encoder.h"

typedef struct state {
    const value *model, *picture;
    int tile;

    encoder encoder;
} state;

static const node_parameter parameters[] = {
    {REQUIRED(model, VALUE), .accepts = VALUE_MODEL},
    {REQUIRED(picture, VALUE), .accepts = VALUE_PICTURE},
    {PARAMETER(tile, WHOLE), .least = 0, .most = NODE_MAX_SIDE},
    {0},
};

static gesso_status infer(task *t, void *own, gesso_error *err)
{
    state *s = own;
    const model *m = value_networks(s->model);
    const value *p = s->picture;
    TRY(encoder_check_size(m, value_size(p), err));
    if (p->profile.bytes > 0 || (p->channels == 4 && !model_has_alpha(m)))
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "the picture has %s, which %s does not take. Use the node srgb.",
                        p->profile.bytes > 0 ? "a colour profile" : "alpha", m->title);
    s->encoder = (encoder){s->model->model, value_size(p), .tile = s->tile};
    TRY(encoder_infer(t, &s->encoder, err));
    return task_give_latent(t, s->model->model, value_size(p), err);
}

static gesso_status build(task *t, void *own, gesso_error *err)
{
    return encoder_build(t, &((state *)own)->encoder, task_stage(t, "picture"), err);
}

static gesso_status run(task *t, void *own, gesso_error *err)
{
    const state *s = own;
    return encoder_run(t, &s->encoder, s->picture, NULL, task_output(t)->data, err);
}

const node_kind encode_node = {
    .name = "encode",
    .summary = "Turns a picture into a latent, with the model's VAE.",
    .gives = VALUE_LATENT,
    .parameters = parameters,
    .state_bytes = sizeof(state),
    .infer = infer,
    .build = build,
    .run = run,
    .is_cached = true,
};
