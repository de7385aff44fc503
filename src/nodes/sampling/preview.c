/* Pictures of a latent on its way. */
#include "nodes/sampling/sampling.h"

const char *sampling_preview_name(int index)
{
    static const char *const names[] = {"none", "linear", "tiny", "full"};
    return index < (int)COUNT(names) ? names[index] : NULL;
}

/* A linear preview has an eighth of each side. */
static gesso_image preview_of(const sampling *s)
{
    int cell = s->preview == GESSO_PREVIEW_LINEAR ? 8 : 1;
    return (gesso_image){s->size.width / cell, s->size.height / cell, 3, s->preview_pixels};
}

gesso_status preview_infer(task *t, sampling *s, gesso_error *err)
{
    if (s->preview == GESSO_PREVIEW_TINY && !value_networks(s->model)->tiny.file)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "these previews need a tiny autoencoder. Name its file with `tiny_autoencoder`.");
    s->preview = task_wants_previews(t) ? s->preview : GESSO_PREVIEW_NONE;
    if (s->preview == GESSO_PREVIEW_NONE)
        return GESSO_OK;
    const gesso_image image = preview_of(s);
    const int64_t values = (int64_t)image.width * image.height * 3;
    TRY(task_scratch(t, &s->preview_pixels, values, err));
    TRY(task_scratch(t, &s->estimate, s->preview_noisy ? 0 : s->count * (int64_t)sizeof(float), err));
    if (s->preview == GESSO_PREVIEW_LINEAR)
        return task_scratch(t, &s->preview_colours, values * (int64_t)sizeof(float), err);
    s->previewer = (decoder){s->model->model, s->size, s->preview == GESSO_PREVIEW_TINY, .channels = 3,
                             .tile = tile_side_for_autoencoder(s->tile)};
    return decoder_infer(t, &s->previewer, err);
}

gesso_status preview_build(task *t, sampling *s, gesso_error *err)
{
    int runs = (s->end_step - s->first_step) / s->preview_interval;
    return s->previewer.model ? decoder_build(t, &s->previewer, "preview", runs, err) : GESSO_OK;
}

gesso_status preview_send(task *t, const sampling *s, int step, gesso_error *err)
{
    if (s->preview == GESSO_PREVIEW_NONE || step % s->preview_interval != 0)
        return GESSO_OK;
    const gesso_image image = preview_of(s);
    const float *latent = s->estimate ? s->estimate : smp_latent(s->solver);
    if (s->preview == GESSO_PREVIEW_LINEAR) {
        model_to_colours(value_networks(s->model), s->size, latent, s->preview_colours);
        decoder_quantise(s->preview_colours, -1, s->preview_pixels,
                         (size_t)image.width * (size_t)image.height * 3);
    } else {
        gesso_error why;
        gesso_status status = decoder_run(t, &s->previewer, latent, s->preview_pixels, &why);
        if (status == GESSO_BAD_RESULT) /* a preview that overflows is left out */
            return GESSO_OK;
        if (status != GESSO_OK)
            return err_fail(err, status, "%s", why.message);
    }
    task_preview(t, &image, step);
    return GESSO_OK;
}
