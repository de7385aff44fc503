/* Clients send every field with every request. So one that Gesso lacks is refused only if its value is not
 * the neutral one, and only in a job where it has an effect. */
#include "base/str.h"
#include "request/dialects/a1111.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef bool condition(const client_request *c);

typedef struct lack {
    const char *name;
    const char *neutral; /* as "a, b". False is 0, and what is empty is neutral too */
    condition *matters;  /* NULL for always */
    const char *feature;
} lack;

/* ---- Conditions ---- */

bool a1111_is_ancestral(const char *sampler)
{
    const char *mark = strstr(sampler, "_a");
    return (mark && (!mark[2] || mark[2] == '_')) || strstr(sampler, "sde");
}

static bool has_init(const client_request *c)
{
    return c->job.request.init_image != NULL;
}

static bool has_mask(const client_request *c)
{
    return c->job.request.mask != NULL;
}

static bool has_hires(const client_request *c)
{
    return settings_have_hires(&c->settings);
}

static bool has_refiner_and_hires(const client_request *c)
{
    return c->job.refiner && has_hires(c);
}

static bool starts_from_a_picture(const client_request *c)
{
    return has_init(c) || has_hires(c);
}

static bool uses_autoencoder_twice(const client_request *c)
{
    const char *upscaler = c->job.request.hires_upscaler;
    return has_init(c) || (has_hires(c) && strncmp(upscaler, "Latent", strlen("Latent")) != 0);
}

static bool is_guided(const client_request *c)
{
    return c->job.request.cfg_scale != 1 || c->job.request.hires_cfg_scale > 1;
}

static bool adds_noise(const client_request *c)
{
    const gesso_request *r = &c->job.request;
    return strcmp(r->sampler, "lcm") == 0 ||
           (a1111_is_ancestral(r->sampler) ? r->eta != 0
                                           : str_is_listed("ddim_trailing, tcd", r->sampler) && r->eta > 0);
}

static bool can_churn(const client_request *c)
{
    return str_is_listed("euler, heun, dpm2", c->job.request.sampler);
}

static bool is_ddim(const client_request *c)
{
    return strncmp(c->job.request.sampler, "ddim", strlen("ddim")) == 0;
}

static bool is_unipc(const client_request *c)
{
    return strncmp(c->job.request.sampler, "uni", strlen("uni")) == 0;
}

static bool has_rho(const client_request *c)
{
    const char *typed = c->settings.request.scheduler;
    return strcmp(c->job.request.scheduler, "karras") == 0 ||
           (typed && strcasecmp(typed, "polyexponential") == 0);
}

static bool is_stable_diffusion(const client_request *c)
{
    return !described_is_flow(c->model->description);
}

static bool is_sdxl(const client_request *c)
{
    return strcmp(json_string_at(c->model->description, "family"), "sdxl") == 0;
}

static bool has_brackets(const client_request *c)
{
    return strpbrk(c->job.request.prompt, "([") || strpbrk(c->job.request.negative_prompt, "([");
}

static bool has_loras(const client_request *c)
{
    return c->job.loras.count + c->job.tagged.count > 0;
}

/* ---- The tables ---- */

/* Both fields and settings. */
static const lack shared_lacks[] = {
    {"s_churn", "0", can_churn, "churn"},
    {"s_noise", "1", adds_noise, "scaling the sampler's noise. Use eta."},
    {"s_min_uncond", "0", is_guided, "dropping the negative prompt at low noise"},
    {"ddim_discretize", "uniform", is_ddim, "other steps for DDIM. Use a scheduler."},
    {"initial_noise_multiplier", "1", has_init, "scaling the first noise"},
    {"token_merging_ratio", "0", NULL, "token merging"},
    {"token_merging_ratio_hr", "0", has_hires, "token merging"},
    {0},
};

static const lack field_lacks[] = {
    {"styles", "None", NULL, "saved styles. Put their words in the prompt."},
    {"restore_faces", "0", NULL, "restoring faces"},
    {"script_name", "None", NULL, "scripts"},
    {"infotext", "", NULL, "settings as text. POST /gesso/v1/settings reads those of a picture."},
    {"disable_extra_networks", "0", has_loras, "turning LoRAs off. Leave their tags out."},
    {"firstpass_image", "", has_hires, "a given first pass. Use img2img."},
    {"latent_mask", "", has_mask, "a second mask"},
    {"hr_additional_modules", "Use same choices", has_hires, "other parts for the second pass"},
    {0},
};

static const lack setting_lacks[] = {
    {"face_restoration", "0", NULL, "restoring faces"},
    {"sd_unet", "Automatic, None", NULL, "another U-Net"},
    {"sd_hypernetwork", "None", NULL, "hypernetworks"},
    {"sd_lora", "None", NULL, "a LoRA for every prompt. Use a tag."},
    {"sd_vae_encode_method", "Full", uses_autoencoder_twice,
     "choosing the autoencoder in a request. Use `tiny_autoencoder`."},
    {"sd_vae_decode_method", "Full", NULL, "choosing the autoencoder in a request. Use `tiny_autoencoder`."},
    {"fp8_storage", "Disable", NULL, "choosing the weights' type in a request. Use `weight_type`."},
    {"forge_unet_storage_dtype", "Automatic, Automatic (fp16 LoRA)", NULL,
     "choosing the weights' type in a request. Use `weight_type`."},
    {"forge_try_reproduce", "None", NULL, "imitating other programs"},
    {"hypertile_enable_unet", "0", NULL, "Hypertile"},
    {"hypertile_enable_unet_secondpass", "0", has_hires, "Hypertile"},
    {"hypertile_enable_vae", "0", NULL, "Hypertile"},
    {"hires_fix_refiner_pass", "second pass", has_refiner_and_hires, "a refiner in the first of two passes"},
    {"enable_quantization", "0", is_stable_diffusion, "rounding noise levels to timesteps"},
    {"emphasis", "Original, None", has_brackets, "other ways to weigh words"},
    {"use_old_emphasis_implementation", "0", has_brackets, "other ways to weigh words"},
    {"use_old_scheduling", "0", has_brackets, "the old timeline of prompt editing"},
    {"comma_padding_backtrack", "20", is_stable_diffusion, "other ways to cut a prompt into chunks"},
    {"pad_cond_uncond", "0", is_guided, "padding one prompt to the other's length"},
    {"pad_cond_uncond_v0", "0", is_guided, "padding one prompt to the other's length"},
    {"skip_early_cond", "0", is_guided, "dropping the negative prompt in early steps"},
    {"sdxl_clip_l_skip", "0", is_sdxl, "skipping layers of one encoder alone"},
    {"sdxl_crop_top", "0", is_sdxl, "SDXL's crop conditioning"},
    {"sdxl_crop_left", "0", is_sdxl, "SDXL's crop conditioning"},
    {"img2img_extra_noise", "0", starts_from_a_picture, "extra noise"},
    {"img2img_color_correction", "0", has_init, "colour correction"},
    {"img2img_fix_steps", "0", has_init, "fixing the number of steps"},
    {"img2img_background_color", "#ffffff, #FFFFFF", has_init, "another colour behind a transparent picture"},
    {"upscaler_for_img2img", "None, Lanczos", has_init, "another upscaler for the init picture"},
    {"token_merging_ratio_img2img", "0", has_init, "token merging"},
    {"overlay_inpaint", "1", has_mask, "leaving out the original around the mask"},
    {"return_mask", "0", has_mask, "returning the mask"},
    {"return_mask_composite", "0", has_mask, "returning the mask"},
    {"use_old_hires_fix_width_height", "0", has_hires, "the old sizes of the second pass"},
    {"eta_noise_seed_delta", "0", adds_noise, "another seed for the sampler's noise"},
    {"sgm_noise_multiplier", "0", is_stable_diffusion, "scaling the first noise"},
    {"sigma_min", "0", NULL, "other ends for the schedule. Use custom_sigmas."},
    {"sigma_max", "0", NULL, "other ends for the schedule. Use custom_sigmas."},
    {"rho", "0", has_rho, "another rho. Use custom_sigmas."},
    {"use_old_karras_scheduler_sigmas", "0", has_rho, "other ends for the schedule. Use custom_sigmas."},
    {"use_downcasted_alpha_bar", "0", is_stable_diffusion, "noise levels rounded to f16"},
    {"sd_noise_schedule", "Default", is_stable_diffusion, "choosing zero terminal SNR in a request"},
    {"uni_pc_variant", "bh1", is_unipc, "other forms of UniPC"},
    {"uni_pc_skip_type", "time_uniform", is_unipc, "other forms of UniPC"},
    {"uni_pc_order", "3", is_unipc, "other forms of UniPC"},
    {"uni_pc_lower_order_final", "1", is_unipc, "other forms of UniPC"},
    {0},
};

static bool is_neutral(const json_t *value, const char *neutral)
{
    const char *text = json_string_value(value);
    char *end;
    if (text && (!*text || str_is_listed(neutral, text)))
        return true;
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!is_neutral(json_array_get(value, i), neutral))
            return false;
    if (json_is_array(value) || json_is_null(value))
        return true;
    const double usual = strtod(neutral, &end);
    if (end == neutral || json_is_object(value))
        return false;
    if (text)
        return strtod(text, &end) == usual && !*end;
    return (json_is_true(value) ? 1 : json_number_value(value)) == usual;
}

static gesso_status refuse(const char *name, const char *feature, gesso_error *err)
{
    return err_fail(err, GESSO_UNSUPPORTED, "%.200s: Gesso does not support %s", name, feature);
}

static gesso_status check(const client_request *c, const lack *table, const json_t *object, gesso_error *err)
{
    for (const lack *l = table; l->name; l++) {
        const json_t *value = json_at(object, l->name);
        if (value && !is_neutral(value, l->neutral) && (!c || !l->matters || l->matters(c)))
            return refuse(l->name, l->feature, err);
    }
    return GESSO_OK;
}

static bool is_in(const lack *table, const char *name)
{
    while (table->name && strcmp(table->name, name) != 0)
        table++;
    return table->name != NULL;
}

bool a1111_lacks_setting(const char *name)
{
    return is_in(shared_lacks, name) || is_in(setting_lacks, name);
}

gesso_status a1111_check_settings(const client_request *c, const json_t *settings, gesso_error *err)
{
    TRY(check(c, shared_lacks, settings, err));
    return check(c, setting_lacks, settings, err);
}

/* ---- Fields whose neutral value depends on the job ---- */

/* NaN if it is absent. */
static double number_at(const json_t *body, const char *name)
{
    const json_t *value = json_at(body, name);
    return !value                  ? NAN
           : json_is_string(value) ? strtod(json_string_value(value), NULL)
                                   : json_number_value(value);
}

/* An extension's first argument, or each unit's "enabled", turns it off. */
static bool is_active(const json_t *arguments)
{
    if (json_is_false(json_array_get(arguments, 0)))
        return false;
    for (size_t i = 0; i < json_array_size(arguments); i++) {
        const json_t *argument = json_array_get(arguments, i);
        if (!json_is_false(json_at(argument, "enabled")) && !json_is_false(json_at(argument, "enable")) &&
            !fields_is_off(argument))
            return true;
    }
    return false;
}

static gesso_status check_scripts(const json_t *body, gesso_error *err)
{
    json_t *scripts = (json_t *)json_at(body, "alwayson_scripts");
    for (void *at = json_object_iter(scripts); at; at = json_object_iter_next(scripts, at))
        if (!a1111_is_controlnet(json_object_iter_key(at)) && !a1111_is_detailer(json_object_iter_key(at)) &&
            is_active(json_at(json_object_iter_value(at), "args")))
            return err_fail(err, GESSO_UNSUPPORTED,
                            "alwayson_scripts: Gesso does not support the extension '%.100s'",
                            json_object_iter_key(at));
    return is_active(json_at(body, "controlnet_units"))
               ? refuse("controlnet_units", "units outside alwayson_scripts", err)
               : GESSO_OK;
}

static bool is_another_number(const json_t *body, const char *name, float first)
{
    const double number = number_at(body, name);
    return fabs(number - first) > 1e-6 * fabs(number);
}

static gesso_status check_second_pass(const client_request *c, const json_t *body, gesso_error *err)
{
    const gesso_request *r = &c->job.request;
    const bool imitates_guidance = described_imitates_guidance(c->model->description);
    if (imitates_guidance && is_another_number(body, "hr_distilled_cfg", r->guidance))
        return refuse("hr_distilled_cfg", "another guidance for the second pass", err);

    /* A1111 crops to such a size, in cells of 8 pixels. stable-diffusion.cpp stretches, as Gesso does. */
    const double scale = fmax((double)r->hires_width / r->width, (double)r->hires_height / r->height);
    if (!c->settings.manners->peer_defaults && r->hires_width && r->hires_height &&
        fmax(scale * r->width - r->hires_width, scale * r->height - r->hires_height) >= 8)
        return refuse("hr_resize_x and hr_resize_y", "cropping to another shape. Give only one of them.",
                      err);
    return GESSO_OK;
}

gesso_status a1111_check_fields(const client_request *c, const json_t *body, gesso_error *err)
{
    const gesso_request *r = &c->job.request;
    const double from_width = number_at(body, "seed_resize_from_w"),
                 from_height = number_at(body, "seed_resize_from_h");
    TRY(check(c, shared_lacks, body, err));
    TRY(check(c, field_lacks, body, err));
    TRY(check_scripts(body, err));
    if (from_width > 0 && from_height > 0 && (from_width != r->width || from_height != r->height))
        return refuse("seed_resize_from_w and seed_resize_from_h", "the noise of another size", err);
    return has_hires(c) ? check_second_pass(c, body, err) : GESSO_OK;
}
