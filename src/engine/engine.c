/* An engine's life, its models, and its defaults. */
#include "engine/engine.h"

#include "sample/reuse.h"
#include "sample/sample.h"

const char *gesso_version(void)
{
    return GESSO_VERSION;
}

const char *gesso_list_name(gesso_list list, int index)
{
    if (index < 0)
        return NULL;
    switch (list) {
    case GESSO_LIST_SAMPLERS: return smp_sampler_name(index);
    case GESSO_LIST_SCHEDULERS: return smp_scheduler_name(index);
    case GESSO_LIST_RNGS: return smp_rng_name(index);
    case GESSO_LIST_CACHE_MODES: return reuse_mode_name(index);
    case GESSO_LIST_STRENGTH_RULES: return strength_rule_name(index);
    case GESSO_LIST_MASK_READINGS: return masks_reading_name(index);
    case GESSO_LIST_UPSCALERS: return passes_upscaler_name(index);
    case GESSO_LIST_PRECISIONS: return runtime_precision_name(index);
    case GESSO_LIST_WEIGHT_TYPES: return runtime_weight_type_name(index);
    }
    return NULL;
}

gesso_status engine_open_runtime(const gesso_engine_options *options, const named_backend *backends,
                                 long long fail_at, gesso_runtime **result, gesso_error *err)
{
    gesso_engine_options o;
    TRY(runtime_check_options(options, &o, err));
    if (!o.runtime)
        return runtime_create(&o, backends, fail_at, result, err);
    *result = o.runtime;
    o.runtime->references++;
    return GESSO_OK;
}

static gesso_status keep_shared_options(gesso_engine *e, const gesso_engine_options *options,
                                        gesso_error *err)
{
    gesso_engine_options o, *kept = &e->shared_options;
    TRY(runtime_check_options(options, &o, err));
    *kept = (gesso_engine_options){.size = sizeof o,
                                   .device = o.device,
                                   .text_encoder_device = o.text_encoder_device,
                                   .autoencoder_device = o.autoencoder_device,
                                   .upscaler_device =
                                       o.upscaler_device ? o.upscaler_device : o.autoencoder_device,
                                   .precision = o.precision,
                                   .weight_type = o.weight_type,
                                   .type_rules = o.type_rules,
                                   .inversions = o.inversions,
                                   .vision_tower = o.vision_tower,
                                   .no_mmap = o.no_mmap};
    const char **texts[] = {&kept->device,     &kept->text_encoder_device, &kept->autoencoder_device,
                            &kept->precision,  &kept->weight_type,         &kept->type_rules,
                            &kept->inversions, &kept->vision_tower,        &kept->upscaler_device};
    for (size_t i = 0; i < COUNT(texts); i++)
        if (*texts[i] && !(*texts[i] = mem_arena_strndup(&e->texts, *texts[i], strlen(*texts[i]))))
            return err_no_memory(err);
    return GESSO_OK;
}

gesso_status engine_open(const gesso_engine_options *options, const named_backend *backends,
                         long long fail_at, gesso_engine **result, gesso_error *err)
{
    gesso_runtime *rt;
    *result = NULL;
    TRY(engine_open_runtime(options, backends, fail_at, &rt, err));
    gesso_engine *e = mem_alloc(&rt->heap, 1, sizeof *e);
    if (!e) {
        gesso_runtime_close(rt);
        return err_no_memory(err);
    }
    e->runtime = rt;
    e->texts.heap = &rt->heap;
    gesso_status status = keep_shared_options(e, options, err);
    if (status == GESSO_OK)
        status = gesso_model_open(rt, options, &e->model, err);
    if (status == GESSO_OK)
        *result = e;
    else
        gesso_engine_close(e);
    return status;
}

gesso_status gesso_engine_open(const gesso_engine_options *options, gesso_engine **engine, gesso_error *err)
{
    return engine_open(options, runtime_backends, 0, engine, err);
}

static void close_other(struct named_model *other)
{
    gesso_model_close(other->model);
    mem_free(other->path);
    *other = (struct named_model){0};
}

void gesso_engine_close(gesso_engine *engine)
{
    if (!engine)
        return;
    for (size_t i = 0; i < ENGINE_KEPT_MODELS; i++)
        close_other(&engine->others[i]);
    gesso_model_close(engine->model);
    mem_arena_clear(&engine->texts);
    gesso_runtime_close(engine->runtime);
    mem_free(engine);
}

static gesso_status open_other(gesso_engine *e, const char *path, opened_kind kind, struct named_model *other,
                               gesso_error *err)
{
    gesso_engine_options o = e->shared_options;
    o.model = path;
    o.device = kind == OPENED_UPSCALER && o.upscaler_device ? o.upscaler_device : o.device;
    if (!(other->path = mem_strdup(&e->runtime->heap, path)))
        return err_no_memory(err);
    if (kind == OPENED_VISION)
        return gesso_model_open_vision(e->runtime, &o, &other->model, err);
    return kind == OPENED_UPSCALER ? gesso_model_open_upscaler(e->runtime, &o, &other->model, err)
                                   : opened_model_create(e->runtime, &o, e->model, &other->model, err);
}

gesso_status engine_find_model(gesso_engine *e, const char *path, opened_kind kind, gesso_model **result,
                               gesso_error *err)
{
    size_t at = 0;
    while (at < ENGINE_KEPT_MODELS && !(e->others[at].model && e->others[at].model->kind == kind &&
                                        strcmp(e->others[at].path, path) == 0))
        at++;
    struct named_model found = at < ENGINE_KEPT_MODELS ? e->others[at] : (struct named_model){0};
    if (!found.model || opened_model_check_files(found.model, file_check_current, NULL) != GESSO_OK) {
        found = (struct named_model){0};
        gesso_status status = open_other(e, path, kind, &found, err);
        if (status != GESSO_OK) {
            close_other(&found);
            return status;
        }
        at = MIN(at, ENGINE_KEPT_MODELS - 1);
        close_other(&e->others[at]);
    }
    memmove(&e->others[1], &e->others[0], at * sizeof found);
    e->others[0] = found;
    *result = found.model;
    return GESSO_OK;
}

gesso_runtime *gesso_engine_runtime(const gesso_engine *engine)
{
    return engine->runtime;
}

gesso_model *gesso_engine_model(const gesso_engine *engine)
{
    return engine->model;
}

gesso_status gesso_engine_describe(const gesso_engine *engine, char **json, gesso_error *err)
{
    return gesso_model_describe(engine->model, json, err);
}

gesso_status gesso_engine_check_files(const gesso_engine *engine, gesso_error *err)
{
    return opened_model_check_files(engine->model, file_check_current, err);
}

gesso_status gesso_resolve_sampling(const gesso_engine *engine, const char **sampler, const char **scheduler,
                                    gesso_error *err)
{
    return smp_resolve_names(sampler, scheduler, engine && engine->model->networks.is_diffusion, err);
}

void gesso_request_defaults(const gesso_engine *engine, gesso_defaults which, gesso_request *request)
{
    const model *m = &engine->model->networks;
    const model_settings *s = engine->model->settings;
    gesso_request r = {.size = request->size,
                       .prompt = "",
                       .negative_prompt = "",
                       .prompt_weights = model_has_weights(m),
                       .width = s->side,
                       .height = s->side,
                       .steps = engine->model->steps,
                       .cfg_scale = s->cfg_scale,
                       .seed = 42,
                       .sampler = s->sampler,
                       .scheduler = s->scheduler,
                       .rng = "cuda",
                       .eta = NAN,
                       .flow_shift = NAN,
                       .strength = 0.75F,
                       .strength_rule = strength_rule_name(STRENGTH_NOISE),
                       .mask_padding = 32,
                       .hires_strength = 0.7F,
                       .hires_upscaler = "Lanczos",
                       .preview_interval = 1,
                       .image_cfg_scale = 1,
                       .guidance = opened_model_guidance(engine->model),
                       .refiner_switch = 0.8F,
                       .hires_cfg_scale = NAN,
                       .upscale_repeats = 1,
                       .batch_count = 1,
                       .tile_overlap = -1,
                       .ad_strength = 0.4F,
                       .ad_size = s->side};
    if (which == GESSO_DEFAULTS_SD_CPP) {
        r.prompt_weights = 1;
        r.width = r.height = r.ad_size = 512;
        r.steps = 20;
        r.cfg_scale = 7;
        r.guidance = OPENED_MODEL_USUAL_GUIDANCE;
        r.sampler = model_peer_sampler(m);
        r.hires_upscaler = "Latent";
        r.strength_rule = strength_rule_name(STRENGTH_STEPS);
        r.mask_resize = 1;
        r.scheduler = model_peer_scheduler(m);
        r.flow_shift = model_peer_flow_shift(m);
    }
    memcpy(request, &r, MIN(r.size, sizeof r));
}
