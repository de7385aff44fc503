/* A request's samplers: the first pass, the hires fix and the refiner. */
#include "engine/engine.h"
#include "nodes/sampling/sampling.h"

#include <stdio.h>

/* How the first pass reaches the second one's size. Any other name is an ESRGAN model's file. */
static const struct upscaler {
    const char *name;
    const char *latent_filter; /* NULL if it goes through pixels */
    pixels_filter filter;
} upscalers[] = {
    {"Latent", .latent_filter = "bilinear"},
    {"Latent (nearest)", .latent_filter = "nearest"},
    {"Latent (nearest-exact)", .latent_filter = "nearest-exact"},
    {"Latent (antialiased)", .latent_filter = "bilinear-antialiased"},
    {"Latent (bicubic)", .latent_filter = "bicubic"},
    {"Latent (bicubic antialiased)", .latent_filter = "bicubic-antialiased"},
    {"Lanczos", .filter = PIXELS_LANCZOS},
    {"Nearest", .filter = PIXELS_NEAREST},
};

const char *passes_upscaler_name(int index)
{
    return index < (int)COUNT(upscalers) ? upscalers[index].name : NULL;
}

static gesso_status blame(gesso_status status, const char *what, gesso_error *err)
{
    if (status != GESSO_OK)
        err_prefix(err, "%s", what);
    return status;
}

/* ---- Choosing ---- */

static model_size rounded(const gesso_model *opened, int width, int height)
{
    int multiple = opened->networks.size_multiple;
    return (model_size){ROUND_UP(width, multiple), ROUND_UP(height, multiple)};
}

static int channels_of(const composer *c, const gesso_model *opened)
{
    return model_has_alpha(&opened->networks) && !opened->decodes_tiny && !c->request.plain_rgb ? 4 : 3;
}

static bool is_kin(const gesso_model *a, const gesso_model *b)
{
    return a->networks.family == b->networks.family;
}

static lora_list listed_loras(const gesso_request *r)
{
    lora_list list = {.count = r->lora_count};
    for (int i = 0; i < r->lora_count; i++)
        list.items[i] =
            (lora_request){r->loras[i].path, r->loras[i].strength,
                           r->lora_encoder_strengths ? r->lora_encoder_strengths[i] : r->loras[i].strength};
    return list;
}

static gesso_status choose_first(composer *c, gesso_error *err)
{
    const gesso_request *r = &c->request;
    gesso_model *opened = c->engine->model;
    const model_size fitted = canvas_fitted_size(r);
    pass *p = &c->first;
    *p = (pass){.opened = opened,
                .size = fitted.width > 0 ? rounded(opened, fitted.width, fitted.height)
                                         : rounded(opened, r->width, r->height),
                .channels = channels_of(c, opened),
                .loras = listed_loras(r),
                .sampler = r->sampler,
                .scheduler = r->scheduler,
                .cfg_scale = r->cfg_scale,
                .guidance = r->guidance,
                .flow_shift = r->flow_shift,
                .steps = r->steps};
    TRY(prompts_read(c, opened, r->prompt, &p->prompt, &p->loras, err));
    return prompts_read(c, opened, r->negative_prompt, &p->negative_prompt, NULL, err);
}

/* One side sets the scale of the other. */
static gesso_status size_second(composer *c, gesso_error *err)
{
    const gesso_request *r = &c->request;
    const model_size first = c->first.size;
    double scale = r->hires_width    ? (double)r->hires_width / first.width
                   : r->hires_height ? (double)r->hires_height / first.height
                                     : r->hires_scale;
    int width = r->hires_width ? r->hires_width : (int)lround(first.width * scale);
    int height = r->hires_height ? r->hires_height : (int)lround(first.height * scale);
    if (MIN(width, height) < 1 || MAX(width, height) > NODE_MAX_SIDE)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "the hires size is %dx%d, but each side must be from 1 to %d", width, height,
                        NODE_MAX_SIDE);
    c->second.size = rounded(c->second.opened, width, height);
    return GESSO_OK;
}

/* The LoRAs and the settings of one family do not suit another. */
static void change_model(const composer *c, pass *p, gesso_model *opened)
{
    if (!is_kin(opened, p->opened)) {
        p->loras.count = 0;
        p->guidance = opened_model_guidance(opened);
        p->flow_shift = NAN;
    }
    p->opened = opened;
    p->channels = channels_of(c, opened);
}

static gesso_status take_hires_model(composer *c, gesso_error *err)
{
    pass *p = &c->second;
    gesso_model *opened;
    TRY(engine_find_model(c->engine, c->request.hires_model, OPENED_DENOISER, &opened, err));
    if (!is_kin(opened, p->opened)) {
        p->sampler = opened->settings->sampler;
        p->scheduler = opened->settings->scheduler;
        p->cfg_scale = opened->settings->cfg_scale;
    }
    change_model(c, p, opened);
    return GESSO_OK;
}

static gesso_status choose_second(composer *c, gesso_error *err)
{
    const gesso_request *r = &c->request;
    const char *sampler = r->hires_sampler, *scheduler = r->hires_scheduler;
    pass *p = &c->second;
    *p = c->first;
    if (r->hires_model)
        TRY(take_hires_model(c, err));
    TRY(smp_resolve_names(&sampler, &scheduler, p->opened->networks.is_diffusion, err));
    p->sampler = sampler ? sampler : p->sampler;
    p->scheduler = scheduler ? scheduler : p->scheduler;
    p->cfg_scale = isnan(r->hires_cfg_scale) ? p->cfg_scale : r->hires_cfg_scale;
    p->steps_before = r->steps;
    p->steps = r->hires_steps ? r->hires_steps : r->steps;
    if (r->hires_prompt) {
        p->loras = is_kin(p->opened, c->first.opened) ? listed_loras(r) : (lora_list){0};
        TRY(prompts_read(c, p->opened, r->hires_prompt, &p->prompt, &p->loras, err));
    }
    if (r->hires_negative_prompt)
        TRY(prompts_read(c, p->opened, r->hires_negative_prompt, &p->negative_prompt, NULL, err));
    return GESSO_OK;
}

static gesso_status choose_refiner(composer *c, gesso_error *err)
{
    gesso_model *opened;
    const pass *last = last_pass(c);
    TRY(engine_find_model(c->engine, c->request.refiner, OPENED_DENOISER, &opened, err));
    if (!opened_models_share_latents(opened, last->opened))
        return err_fail(err, GESSO_UNSUPPORTED,
                        "%s cannot take over from %s, whose latents are of another kind. Use it as the hires "
                        "model.",
                        opened->networks.title, last->opened->networks.title);
    c->refiner = *last;
    change_model(c, &c->refiner, opened);
    return GESSO_OK;
}

gesso_status passes_choose(composer *c, gesso_error *err)
{
    TRY(choose_first(c, err));
    if (c->request.hires_scale > 0) {
        TRY(blame(choose_second(c, err), "the hires pass", err));
        TRY(size_second(c, err));
    }
    return c->request.refiner ? blame(choose_refiner(c, err), "the refiner", err) : GESSO_OK;
}

/* ---- Adding ---- */

enum { MOST_ARGUMENTS = 42 + MODEL_MAX_REFERENCES + MODEL_MAX_CONTROLS };

/* Adds a node of either sampling kind, with `own` beside the arguments that both take. */
static gesso_value add_sampler(composer *c, const char *kind, const pass *p, const gesso_argument *own)
{
    const gesso_request *r = &c->request;
    const reference_values *references = &p->references;
    bool lacks_tiny = r->preview == GESSO_PREVIEW_TINY && p->opened != c->first.opened;
    gesso_argument arguments[MOST_ARGUMENTS] = {
        {"model", .value = p->model},
        {"positive", .value = p->positive},
        {"negative", .value = p->negative},
        {"cfg_scale", .number = p->cfg_scale},
        {"guidance", .number = p->guidance},
        {"image_cfg_scale", .number = r->image_cfg_scale},
        {"reference_numbering", .text = sampling_numbering_name(references->editing.numbering)},
        {"references_at_time_zero", .number = references->editing.at_time_zero},
        {"tile", .number = r->tile},
        {"tile_overlap", .number = r->tile_overlap},
        {"cache_mode", .text = r->cache_mode},
        {"cache_args", .text = r->cache_args},
        {"preview", .text = sampling_preview_name(lacks_tiny ? GESSO_PREVIEW_LINEAR : (int)r->preview)},
        {"preview_interval", .number = r->preview ? r->preview_interval : 1},
        {"preview_noisy", .number = r->preview_noisy != 0},
    };
    gesso_argument *next = arguments;
    while (next->name)
        next++;
    for (int i = 0; i < MODEL_MAX_REFERENCES; i++)
        *next++ = (gesso_argument){"references", .value = references->latents[i]};
    for (int i = 0; i < p->control_count; i++)
        *next++ = (gesso_argument){"controls", .value = p->controls[i]};
    while (own->name)
        *next++ = *own++;
    return gesso_workflow_add(c->workflow, kind, arguments);
}

static gesso_value add_pass(composer *c, const pass *p, gesso_value latent, float strength,
                            number_list sigmas)
{
    const gesso_request *r = &c->request;
    const bool is_second = p == &c->second, is_last = p == last_pass(c),
               is_refined = is_last && c->refiner.opened;
    const picture_value mask = canvas_mask_for(c, p);
    latent = add_sampler(
        c, "sample", p,
        GESSO_ARGUMENTS({"latent", .value = latent}, {"mask", .value = mask.value},
                        {"differential", .number = r->differential != 0}, {"seed", .seed = r->seed},
                        {"variation_seed", .seed = r->variation_strength > 0 ? r->variation_seed : 0},
                        {"variation_strength", .number = r->variation_strength},
                        {"steps", .number = p->steps}, {"all_steps", .number = is_second},
                        {"sampler", .text = p->sampler}, {"scheduler", .text = p->scheduler},
                        {"sigmas", .numbers = sigmas.items, .count = sigmas.count},
                        {"flow_shift", .number = p->flow_shift}, {"eta", .number = r->eta},
                        {"rng", .text = r->rng}, {"sampler_rng", .text = r->sampler_rng},
                        {"sample_args", .text = r->sample_args}, {"strength", .number = strength},
                        {"strength_rule", .text = strength_rule_name((int)c->strength_rule)},
                        {"stop_at", .number = is_refined ? r->refiner_switch : NAN},
                        {"label", .text = is_second         ? "the hires pass"
                                          : c->is_detailing ? "the detailer"
                                                            : NULL},
                        {"stage", .text = c->is_detailing ? "detail step"
                                          : is_last       ? "step"
                                                          : "draft step"}));
    if (!is_refined)
        return latent;
    return add_sampler(c, "resume", &c->refiner,
                       GESSO_ARGUMENTS({"latent", .value = latent}, {"label", .text = "the refiner"},
                                       {"stage", .text = "refiner step"}));
}

/* A first pass may be blank, since the second can still draw on it. */
static picture_value add_decode(composer *c, const pass *p, gesso_value latent)
{
    const bool is_last = p == last_pass(c);
    const gesso_value picture =
        ADD_NODE(c, "decode", {"latent", .value = latent}, {"model", .value = p->model},
                 {"alpha", .number = p->channels == 4}, {"refuses_blank", .number = is_last},
                 {"tile", .number = autoencoder_tile(c)},
                 {"source", .value = is_last ? c->init.value : (gesso_value){0}},
                 {"stage", .text = c->is_detailing ? "detail decode"
                                   : is_last       ? "decode"
                                                   : "draft decode"});
    return (picture_value){picture, p->size, .channels = p->channels};
}

static gesso_status enlarge_by_model(composer *c, picture_value *picture, gesso_error *err)
{
    const char *path = c->request.hires_upscaler;
    gesso_model *opened;
    if (file_kind_of(path) == FILE_MISSING) {
        char known[256] = "";
        for (size_t i = 0; i < COUNT(upscalers); i++)
            snprintf(known + strlen(known), sizeof known - strlen(known), "%s, ", upscalers[i].name);
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "unknown upscaler '%s'. Choose from %sor an ESRGAN model's file.", path, known);
    }
    TRY(engine_find_model(c->engine, path, OPENED_UPSCALER, &opened, err));
    picture->value = ADD_NODE(c, "upscale", {"upscaler", .value = gesso_workflow_model(c->workflow, opened)},
                              {"picture", .value = picture->value}, {"label", .text = "the hires pass"});
    picture->size.width *= opened->upscaler.factor;
    picture->size.height *= opened->upscaler.factor;
    return GESSO_OK;
}

static gesso_status enlarge(composer *c, gesso_value *latent, gesso_error *err)
{
    const pass *second = &c->second;
    const struct upscaler *method = NULL;
    for (size_t i = 0; i < COUNT(upscalers); i++)
        method = strcmp(c->request.hires_upscaler, upscalers[i].name) == 0 ? &upscalers[i] : method;
    if (method && method->latent_filter) {
        if (!opened_models_share_latents(c->first.opened, second->opened))
            return err_fail(
                err, GESSO_UNSUPPORTED,
                "%s and %s have latents of different kinds, so the upscaler '%s' cannot join them. "
                "Use Lanczos.",
                c->first.opened->networks.title, second->opened->networks.title, method->name);
        if (detailer_precedes_hires(c)) {
            picture_value draft = add_decode(c, &c->first, *latent);
            TRY(detailer_add(c, &c->first, &draft, err));
            *latent = picture_encode(c, &c->first, draft, "detailed");
        }
        *latent = ADD_NODE(c, "resize_latent", {"latent", .value = *latent},
                           {"width", .number = second->size.width}, {"height", .number = second->size.height},
                           {"filter", .text = method->latent_filter});
        return GESSO_OK;
    }
    picture_value picture = add_decode(c, &c->first, *latent);
    TRY(detailer_add(c, &c->first, &picture, err));
    if (!method)
        TRY(enlarge_by_model(c, &picture, err));
    picture = picture_resize(c, picture, second->size, method ? method->filter : PIXELS_LANCZOS);
    *latent = picture_encode(c, second, picture, "upscaled");
    return GESSO_OK;
}

gesso_status passes_add(composer *c, picture_value *painted, gesso_error *err)
{
    const gesso_request *r = &c->request;
    const pass *first = &c->first;
    gesso_value latent =
        c->init.value.id
            ? picture_encode(c, first, c->init, c->is_detailing ? "detail" : "init")
            : ADD_NODE(c, "empty", {"model", .value = first->model}, {"width", .number = first->size.width},
                       {"height", .number = first->size.height});
    latent = add_pass(c, first, latent, c->init.value.id ? r->strength : 1,
                      (number_list){r->sigmas, (size_t)r->sigma_count});
    if (c->second.opened) {
        TRY(blame(enlarge(c, &latent, err), "the hires pass", err));
        latent = add_pass(c, &c->second, latent, r->hires_sigmas ? 1 : r->hires_strength,
                          (number_list){r->hires_sigmas, (size_t)r->hires_sigma_count});
    }
    *painted = add_decode(c, last_pass(c), latent);
    return GESSO_OK;
}
