/* Models stay open between graphs, so that their weights stay on the device and their results in the cache. A
 * runtime opens a file once, and again when it has changed, so the open files tell one model from another. */
#include "comfy/session.h"

static gesso_status open_anew(comfy_stock *s, opened_kind kind, const ckpt *const files[MODEL_PARTS],
                              const char *prediction, gesso_model **result, gesso_error *err)
{
    gesso_engine_options o = s->options;
    const char **paths[MODEL_PARTS] = {&o.diffusion_model, &o.text_encoder, &o.autoencoder, &o.clip_l,
                                       &o.clip_g};
    for (int part = 0; part < MODEL_PARTS; part++)
        *paths[part] = files[part] ? ckpt_path(files[part]) : NULL;
    o.prediction = prediction;
    if (kind == OPENED_DENOISER)
        return gesso_model_open(s->runtime, &o, result, err);
    if (kind == OPENED_AUTOENCODER)
        return opened_model_create_autoencoder(s->runtime, &o, result, err);
    o.model = o.autoencoder;
    o.device = o.upscaler_device ? o.upscaler_device : o.autoencoder_device ? o.autoencoder_device : o.device;
    return (kind == OPENED_VISION ? gesso_model_open_vision : gesso_model_open_upscaler)(s->runtime, &o,
                                                                                         result, err);
}

gesso_status stock_open(comfy_stock *s, opened_kind kind, const ckpt *const files[MODEL_PARTS],
                        const char *prediction, gesso_model **result, gesso_error *err)
{
    int at = 0;
    for (; at < s->count; at++) {
        *result = s->models[at];
        if ((*result)->kind == kind &&
            memcmp((*result)->parts.files, files, sizeof(*result)->parts.files) == 0 &&
            (!prediction || strcmp(prediction, (*result)->prediction) == 0))
            break;
    }
    if (at == STOCK_MAX_MODELS) /* a workflow holds a reference of its own */
        gesso_model_close(s->models[at = --s->count]);
    if (at == s->count) {
        TRY(open_anew(s, kind, files, prediction, result, err));
        s->count++;
    }
    memmove(s->models + 1, s->models, (size_t)at * sizeof(gesso_model *));
    s->models[0] = *result;
    return GESSO_OK;
}

void stock_trim(comfy_stock *s, int kept)
{
    const int count = s->count;
    s->count = 0;
    for (int i = 0; i < count; i++) {
        if (s->count < kept && opened_model_check_files(s->models[i], file_check_current, NULL) == GESSO_OK)
            s->models[s->count++] = s->models[i];
        else
            gesso_model_close(s->models[i]);
    }
}
