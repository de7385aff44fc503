/* From a latent to a picture, by a model's VAE. */
#include "nodes/sampling/decoder.h"
#include "pictures/pixels.h"

typedef struct state {
    const value *latent, *model, *source;
    bool alpha, refuses_blank;
    int tile;

    decoder decoder;
} state;

static const node_parameter parameters[] = {
    {REQUIRED(latent, VALUE), .accepts = VALUE_LATENT},
    {PARAMETER(model, VALUE), .accepts = VALUE_MODEL},
    {PARAMETER(alpha, SWITCH), .usual = 1},
    {PARAMETER(refuses_blank, SWITCH)},
    {PARAMETER(source, VALUE), .accepts = VALUE_PICTURE}, /* if this is blank, the result may be too */
    {PARAMETER(tile, WHOLE), .least = 0, .most = NODE_MAX_SIDE},
    {0},
};

static gesso_status infer(task *t, void *own, gesso_error *err)
{
    state *s = own;
    model_use *use = (s->model ? s->model : s->latent)->model;
    const gesso_model *opened = use->opened;
    TRY(latent_check(s->latent, opened, "the latent", err));
    bool has_alpha = s->alpha && model_has_alpha(&opened->networks) && !opened->decodes_tiny;
    s->decoder = (decoder){use, value_size(s->latent), opened->decodes_tiny, .channels = has_alpha ? 4 : 3,
                           .tile = s->tile};
    TRY(decoder_infer(t, &s->decoder, err));
    return task_give_picture(t, s->decoder.size, s->decoder.channels, err);
}

static gesso_status build(task *t, void *own, gesso_error *err)
{
    return decoder_build(t, &((state *)own)->decoder, task_stage(t, "decode"), 1, err);
}

static bool is_blank(const value *picture)
{
    const gesso_image image = value_image(picture);
    return pixels_are_blank(&image);
}

static gesso_status run(task *t, void *own, gesso_error *err)
{
    const state *s = own;
    const value *out = task_output(t);
    uint8_t *pixels = out->data;
    TRY(decoder_run(t, &s->decoder, s->latent->data, pixels, err));
    task_show(t, "decode", pixels, out->height, (int64_t)out->width * out->channels, DT_I8);
    if (s->refuses_blank && is_blank(out) && !(s->source && is_blank(s->source)))
        return err_fail(err, GESSO_BAD_RESULT,
                        "the picture is blank: every pixel is (%d, %d, %d). The weights may be damaged, or a "
                        "setting may be too extreme.",
                        pixels[0], pixels[1], pixels[2]);
    return GESSO_OK;
}

const node_kind decode_node = {
    .name = "decode",
    .summary = "Turns a latent into a picture, with the VAE of its own model or of another.",
    .gives = VALUE_PICTURE,
    .parameters = parameters,
    .state_bytes = sizeof(state),
    .infer = infer,
    .build = build,
    .run = run,
};
