#include "common/settings.h"

#include <math.h>
#include <string.h>

/* The tensors decide both, so --prediction and --vae-format may only agree with them. */
static gesso_status check_overrides(const app_options *o, const json_t *description, gesso_error *err)
{
    static const struct {
        const char *family, *predictions, *vae_formats;
    } own[] = {
        {"klein", "flux_flow, flux2_flow", "auto, flux2"},
        {"anima", "sd3_flow", "auto, wan"},
        {"krea2", "flux_flow", "auto, wan"},
    };
    const char *title = app_json_string(description, "title");
    for (size_t i = 0; i < APP_COUNT(own); i++) {
        if (strcmp(own[i].family, app_json_string(description, "family")) != 0)
            continue;
        if (o->prediction && !app_is_listed(own[i].predictions, o->prediction))
            return app_fail(err, GESSO_UNSUPPORTED, "--prediction %s does not suit %s, which takes [%s]",
                            o->prediction, title, own[i].predictions);
        if (o->vae_format && !app_is_listed(own[i].vae_formats, o->vae_format))
            return app_fail(err, GESSO_UNSUPPORTED, "--vae-format %s does not suit %s, which takes [%s]",
                            o->vae_format, title, own[i].vae_formats);
    }
    return GESSO_OK;
}

gesso_status settings_open_engine(const app_options *o, gesso_engine **engine, json_t **description,
                                  gesso_error *err)
{
    const gesso_engine_options options = {
        .size = sizeof options,
        .model = o->model,
        .diffusion_model = o->diffusion_model,
        .text_encoder = o->text_encoder,
        .autoencoder = o->autoencoder,
        .variant = o->variant,
        .device = o->placement.devices[PLACE_DIFFUSION],
        .text_encoder_device = o->placement.devices[PLACE_TEXT_ENCODER],
        .autoencoder_device = o->placement.devices[PLACE_AUTOENCODER],
        .without = o->without,
        .precision = o->precision,
        .weight_type = o->weight_type,
        .max_device_bytes = o->placement.max_device_bytes,
        .max_buffer_bytes = (int64_t)ceil(ldexp(o->max_buffer_mib, 20)),
        .max_host_bytes = (int64_t)ceil(ldexp(o->max_ram_gib, 30)),
        .device_profile = o->device_profile,
        .threads = o->threads > 0 ? o->threads : 0,
        .no_mmap = o->no_mmap,
    };
    char *text;
    APP_TRY(gesso_engine_open(&options, engine, err));
    APP_TRY(gesso_engine_describe(*engine, &text, err));
    APP_TRY(app_json_take(text, description, err));
    return check_overrides(o, *description, err);
}

/* In stable-diffusion.cpp, three samplers bring their own scheduler. */
static const char *sd_cpp_scheduler(const char *sampler, const char *models_own)
{
    if (app_is_listed("lcm, tcd", sampler))
        return "lcm";
    return strcmp(sampler, "ddim_trailing") == 0 ? "simple" : models_own;
}

static const char *text_or(const char *given, const char *usual)
{
    return given ? given : usual;
}

static float float_or(float given, float usual)
{
    return isnan(given) ? usual : given;
}

gesso_request settings_request(const app_options *o, const gesso_engine *engine)
{
    const bool as_sd_cpp = o->command == APP_SD_CLI;
    gesso_request r = {.size = sizeof r};
    gesso_request_defaults(engine, as_sd_cpp ? GESSO_DEFAULTS_SD_CPP : GESSO_DEFAULTS_OFFICIAL, &r);

    r.prompt = o->encoded_prompt;
    r.negative_prompt = text_or(o->negative_prompt, r.negative_prompt);
    r.prompt_weights = o->prompt_weights;
    r.width = o->width ? o->width : r.width;
    r.height = o->height ? o->height : r.height;
    r.steps = o->steps ? o->steps : r.steps;
    r.cfg_scale = float_or(o->cfg_scale, r.cfg_scale);
    r.seed = o->has_seed ? o->seed : r.seed;
    r.sampler = text_or(o->sampler, r.sampler);
    r.scheduler = text_or(o->scheduler, as_sd_cpp ? sd_cpp_scheduler(r.sampler, r.scheduler) : r.scheduler);
    r.rng = text_or(o->rng, r.rng);
    r.sampler_rng = text_or(o->sampler_rng, r.sampler_rng);
    r.eta = float_or(o->eta, r.eta);
    r.flow_shift = float_or(o->flow_shift, r.flow_shift);
    r.sigmas = o->sigmas;
    r.sigma_count = o->sigma_count;
    return r;
}
