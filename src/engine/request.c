/* Checks a request. */
#include "base/options.h"
#include "engine/engine.h"
#include "lora/lora.h"
#include "pictures/image.h"
#include "sample/names.h"

#include <math.h>

enum {
    MAX_MASK_PADDING = 1 << 16,
    MAX_MASK_BLUR = 1024,
    MAX_HIRES_SCALE = 16,
    MAX_UPSCALE_REPEATS = 16,
};

/* NaN is outside every range. */
static gesso_status check_range(const char *what, double number, double least, double most, gesso_error *err)
{
    if (number >= least && number <= most)
        return GESSO_OK;
    return err_fail(err, GESSO_BAD_ARGUMENT, "%s is %g, but it must be from %.10g to %.10g", what, number,
                    least, most);
}

static gesso_status check_numbers(const gesso_request *r, gesso_error *err)
{
    if (!isfinite(r->cfg_scale) || r->cfg_scale < 0)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the guidance scale must be finite and 0 or more, not %g",
                        r->cfg_scale);
    if (r->width < 1 || r->width > NODE_MAX_SIDE || r->height < 1 || r->height > NODE_MAX_SIDE)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the size is %dx%d, but each side must be from 1 to %d",
                        r->width, r->height, NODE_MAX_SIDE);
    if (r->steps < 1 || r->steps > NODE_MAX_STEPS)
        return err_fail(err, GESSO_BAD_ARGUMENT, "there are %d steps, but there must be from 1 to %d",
                        r->steps, NODE_MAX_STEPS);
    return GESSO_OK;
}

static gesso_status check_picture(const char *what, const gesso_image *image, gesso_error *err)
{
    gesso_status status = image_check(image, err);
    if (status != GESSO_OK)
        err_prefix(err, "%s", what);
    return status;
}

static gesso_status check_init(composer *c, gesso_error *err)
{
    const gesso_request *r = &c->request;
    TRY(check_range("the strength", r->strength, 0, 1, err));
    TRY(check_range("the variation's strength", r->variation_strength, 0, 1, err));
    TRY(check_range("the mask's blur", r->mask_blur, 0, MAX_MASK_BLUR, err));
    TRY(check_range("the mask's padding", r->mask_padding, 0, MAX_MASK_PADDING, err));
    if (r->init_image)
        TRY(check_picture("the init picture", r->init_image, err));
    TRY(outpaint_grow(c, err));
    if (r->mask && !r->init_image)
        return err_fail(err, GESSO_BAD_ARGUMENT, "a mask needs an init picture to repaint");
    if (r->only_masked && !r->mask)
        return err_fail(err, GESSO_BAD_ARGUMENT, "repainting only the masked area needs a mask");
    return r->mask ? check_picture("the mask", r->mask, err) : GESSO_OK;
}

/* Leaves the profile only if it matters. */
static gesso_status take_profile(gesso_request *r, gesso_error *err)
{
    colour_profile profile = {r->init_profile, r->init_profile_bytes};
    if (!r->init_image || !r->init_profile || r->plain_rgb || !colour_differs_from_srgb(profile))
        r->init_profile = NULL;
    else if (r->mask && !colour_can_be_painted(profile))
        return err_fail(
            err, GESSO_UNSUPPORTED,
            "colours cannot be converted to the init picture's profile. Convert the picture to sRGB.");
    return GESSO_OK;
}

static gesso_status check_references(const gesso_request *r, gesso_error *err)
{
    TRY(check_range("the number of references", r->reference_count, 0, MODEL_MAX_REFERENCES, err));
    if (r->reference_pixels != 0)
        TRY(check_range("the largest area of a reference", r->reference_pixels, 256, INT32_MAX, err));
    for (int i = 0; i < r->reference_count; i++)
        TRY(check_picture("a reference", r->references ? &r->references[i] : NULL, err));
    return GESSO_OK;
}

static gesso_status check_steering(const gesso_request *r, gesso_error *err)
{
    TRY(check_range("the number of controls", r->control_count, 0, r->controls ? MODEL_MAX_CONTROLS : 0,
                    err));
    TRY(check_range("the number of regions", r->region_count, 0, r->regions ? TEXT_MAX_PARTS - 1 : 0, err));
    for (int i = 0; i < r->control_count; i++) {
        if (r->controls[i].image)
            TRY(check_picture("a control's picture", r->controls[i].image, err));
        if (r->controls[i].mask)
            TRY(check_picture("a control's mask", r->controls[i].mask, err));
        TRY(check_range("a control's strength", r->controls[i].strength, -CONTROL_MAX_STRENGTH,
                        CONTROL_MAX_STRENGTH, err));
        TRY(check_range("a control's start", r->controls[i].start, 0, 1, err));
        TRY(check_range("a control's end", r->controls[i].end, 0, 1, err));
    }
    for (int i = 0; i < r->region_count; i++) {
        if (!r->regions[i].prompt)
            return err_fail(err, GESSO_BAD_ARGUMENT, "region %d has no prompt", i + 1);
        if (r->regions[i].mask)
            TRY(check_picture("a region's mask", r->regions[i].mask, err));
        TRY(check_range("a region's weight", r->regions[i].weight, 0, TEXT_MAX_WEIGHT, err));
    }
    TRY(check_range("the side of a tile", r->tile, 0, NODE_MAX_SIDE, err));
    return check_range("the tiles' overlap", r->tile_overlap, -1, NODE_MAX_SIDE, err);
}

static gesso_status check_detailers(const gesso_request *r, gesso_error *err)
{
    TRY(check_range("the number of detailers", r->detailer_count, 0, r->detailers ? GESSO_MAX_DETAILERS : 0,
                    err));
    TRY(check_range("the detailer's strength", r->ad_strength, 0, 1, err));
    TRY(check_range("the detailer's side", r->ad_size, 0, NODE_MAX_SIDE, err));
    return detailer_check(r, err);
}

static gesso_status check_hires(const gesso_request *r, gesso_error *err)
{
    TRY(check_range("the hires scale", r->hires_scale, 0, MAX_HIRES_SCALE, err));
    TRY(check_range("the hires width", r->hires_width, 0, NODE_MAX_SIDE, err));
    TRY(check_range("the hires height", r->hires_height, 0, NODE_MAX_SIDE, err));
    TRY(check_range("the number of hires steps", r->hires_steps, 0, NODE_MAX_STEPS, err));
    TRY(check_range("the number of hires sigmas", r->hires_sigma_count, 0, NODE_MAX_STEPS + 1, err));
    if (!isnan(r->hires_cfg_scale))
        TRY(check_range("the hires guidance scale", r->hires_cfg_scale, 0, 1e6, err));
    TRY(check_range("the share of the steps before the refiner", r->refiner_switch, 0, 1, err));
    TRY(check_range("the number of upscalings", r->upscale_repeats, 1, MAX_UPSCALE_REPEATS, err));
    return check_range("the hires strength", r->hires_strength, 0, 1, err);
}

static gesso_status check_preview(const gesso_request *r, gesso_error *err)
{
    TRY(check_range("the kind of preview", r->preview, GESSO_PREVIEW_NONE, GESSO_PREVIEW_FULL, err));
    return r->preview ? check_range("the preview interval", r->preview_interval, 1, INT32_MAX, err)
                      : GESSO_OK;
}

static gesso_status check_loras(const gesso_request *r, gesso_error *err)
{
    if (r->lora_count < 0 || r->lora_count > LORA_MAX_FILES)
        return err_fail(err, GESSO_BAD_ARGUMENT, "there are %d adapters, but there must be from 0 to %d",
                        r->lora_count, LORA_MAX_FILES);
    for (int i = 0; i < r->lora_count; i++) {
        if (!r->loras || !r->loras[i].path)
            return err_fail(err, GESSO_BAD_ARGUMENT, "adapter %d of %d has no path", i + 1, r->lora_count);
        if (!isfinite(r->loras[i].strength) ||
            (r->lora_encoder_strengths && !isfinite(r->lora_encoder_strengths[i])))
            return err_fail(err, GESSO_BAD_ARGUMENT, "%s: its strength must be finite", r->loras[i].path);
    }
    return GESSO_OK;
}

gesso_status request_copy(const gesso_engine *e, const gesso_request *given, gesso_request *r,
                          gesso_error *err)
{
    r->size = sizeof *r;
    gesso_request_defaults(e, GESSO_DEFAULTS_OFFICIAL, r);
    return options_take(r, sizeof *r, given)
               ? GESSO_OK
               : err_fail(err, GESSO_BAD_ARGUMENT, "the request's `size` is not set to its sizeof");
}

/* NULL text takes the model's default, and for some settings empty text is none. */
static gesso_status take_defaults(const gesso_engine *e, gesso_request *r, gesso_error *err)
{
    gesso_request usual = {.size = sizeof usual};
    gesso_request_defaults(e, GESSO_DEFAULTS_OFFICIAL, &usual);
    const char **optional[] = {
        &r->cache_mode,    &r->refiner,    &r->hires_model, &r->hires_prompt, &r->hires_negative_prompt,
        &r->upscale_model, &r->depth_model};
    for (size_t i = 0; i < COUNT(optional); i++)
        *optional[i] = *optional[i] && **optional[i] ? *optional[i] : NULL;
    TRY(gesso_resolve_sampling(e, &r->sampler, &r->scheduler, err));
    r->image_cfg_scale = r->reference_count > 0 ? r->image_cfg_scale : 1;
    r->prompt = r->prompt ? r->prompt : usual.prompt;
    r->negative_prompt = r->negative_prompt ? r->negative_prompt : usual.negative_prompt;
    r->sampler = r->sampler ? r->sampler : usual.sampler;
    r->scheduler = r->scheduler ? r->scheduler : usual.scheduler;
    r->strength_rule = r->strength_rule ? r->strength_rule : usual.strength_rule;
    r->hires_upscaler = r->hires_upscaler ? r->hires_upscaler : usual.hires_upscaler;
    r->sigmas = r->sigma_count > 0 ? r->sigmas : NULL;
    r->hires_sigmas = r->hires_sigma_count > 0 ? r->hires_sigmas : NULL;
    if (r->sigmas)
        r->steps = r->sigma_count - (r->sigmas[r->sigma_count - 1] == 0);
    return GESSO_OK;
}

gesso_status request_check(composer *c, gesso_error *err)
{
    gesso_request *r = &c->request;
    int rule;
    TRY(take_defaults(c->engine, r, err));
    TRY(check_numbers(r, err));
    TRY(check_range("the image guidance scale", r->image_cfg_scale, 0, 1e6, err));
    TRY(check_range("the distilled guidance", r->guidance, -1e6, 1e6, err));
    TRY(check_init(c, err));
    TRY(take_profile(r, err));
    TRY(smp_find_name("rule for the strength", strength_rule_name, r->strength_rule, &rule, err));
    c->strength_rule = (strength_rule)rule;
    if (rule == STRENGTH_WHOLE_STEPS && r->strength == 1 && !r->mask && !r->ad_only && r->sigmas &&
        r->sigmas[0] >= 1)
        r->init_image = NULL; /* this rule takes a first sigma of 1 or more for pure noise, in any model */
    TRY(check_references(r, err));
    TRY(check_steering(r, err));
    TRY(check_detailers(r, err));
    TRY(check_hires(r, err));
    TRY(check_preview(r, err));
    TRY(check_loras(r, err));
    return smp_read_tuning(r->sample_args, &c->tuning, err);
}
