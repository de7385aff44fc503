/* The fields of txt2img and img2img that Gesso applies, besides the rows of the table. */
#include "request/dialects/a1111.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static gesso_status read_iterations(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    return fields_int(f, value, 1, CLIENT_MOST_PICTURES, &c->batches, err);
}

/* The older name of sampler_name. Clients send both, and then the newer counts. */
static gesso_status read_sampler_index(client_request *c, const field *f, const json_t *value,
                                       gesso_error *err)
{
    if (*json_string_at(c->body, "sampler_name"))
        return GESSO_OK;
    return json_is_number(value) && json_number_value(value) == 0 ? GESSO_OK : field_method(c, f, value, err);
}

static gesso_status read_strength(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    json_t *one = json_number_value(value) > 1 ? json_integer(1) : NULL;
    const gesso_status status = field_option(c, f, one ? one : value, err);
    json_decref(one);
    return status;
}

static gesso_status read_init(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    if (json_array_size(value) == 0)
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s needs a list with a picture", f->path);
    if (json_array_size(value) > 1)
        TRY(fields_decline(c, "only the first is used", err,
                           "%s takes one picture, and references go in extra_images", f->path));
    return field_init(c, f, json_array_get(value, 0), err);
}

/* What marks is the alpha, if there is one. */
static gesso_status read_round(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    bool rounds;
    TRY(fields_bool(f, value, &rounds, err));
    if (!c->job.mask || !rounds)
        return GESSO_OK;
    const gesso_image *mask = &c->job.mask->image;
    const size_t stride = mask->channels == 4 ? 4 : 1;
    uint8_t *pixels = (uint8_t *)mask->pixels; /* which are the request's own */
    for (size_t i = stride - 1; i < (size_t)mask->width * (size_t)mask->height * (size_t)mask->channels;
         i += stride)
        pixels[i] = pixels[i] > 128 ? 255 : 0;
    return GESSO_OK;
}

/* The other direction is 4 unless it is given, and mask_blur sets both. */
static gesso_status read_blur(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    const json_t *other =
        json_at(c->body, strcmp(f->path, "mask_blur_x") == 0 ? "mask_blur_y" : "mask_blur_x");
    int own, across = 4;
    if (!c->job.mask || json_at(c->body, "mask_blur"))
        return GESSO_OK;
    TRY(fields_int(f, value, 0, INT_MAX, &own, err));
    if (other)
        TRY(fields_int(f, other, 0, INT_MAX, &across, err));
    return own == across
               ? field_option(c, f, value, err)
               : err_fail(err, GESSO_UNSUPPORTED,
                          "mask_blur_x and mask_blur_y: Gesso does not support two blurs. Use mask_blur.");
}

static gesso_status read_save(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    return json_is_true(json_at(c->body, "do_not_save_samples")) ? GESSO_OK : field_save(c, f, value, err);
}

static gesso_status read_fill(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    enum { FILL = 0, ORIGINAL = 1 };
    int fill;
    TRY(fields_int(f, value, INT_MIN, INT_MAX, &fill, err));
    if (c->job.mask && fill != FILL && fill != ORIGINAL && c->settings.request.strength < 1)
        return err_fail(
            err, GESSO_UNSUPPORTED,
            "%s %d: Gesso does not support filling the latent. Use 0 or 1, or a denoising_strength of 1.",
            f->path, fill);
    return field_option(c, f, json_boolean(fill == FILL), err);
}

static const field shared_fields[] = {
    {"n_iter", read_iterations, NULL},
    {"sampler_index", read_sampler_index, "sampler"},
    {"lora", field_loras, NULL},
    {"save_images", read_save, NULL},
    {"extra_images", field_references, NULL},
    {0},
};

static const field txt2img_fields[] = {
    {"enable_hr", field_switch, "hires"},
    {"firstphase_width", field_size, "width"},
    {"firstphase_height", field_size, "height"},
    {0},
};

static const field hires_fields[] = {{"denoising_strength", read_strength, "hires_strength"}, {0}};

static const field img2img_fields[] = {
    {"denoising_strength", read_strength, "strength"},
    {"init_images", read_init, NULL},
    {"mask", field_mask, NULL},
    {"mask_blur_x", read_blur, "mask_blur"},
    {"mask_blur_y", read_blur, "mask_blur"},
    {"mask_round", read_round, NULL},
    {"inpainting_fill", read_fill, "mask_fill"},
    {0},
};

enum { RESIZE_STRETCH, RESIZE_CROP, RESIZE_FILL, RESIZE_LATENT };

static gesso_status read_resize_mode(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    const job_settings *s = &c->settings;
    const gesso_image *init = &c->job.init_image->image;
    int mode;
    TRY(fields_int(f, value, RESIZE_STRETCH, RESIZE_LATENT, &mode, err));
    if (!s->request.width || !s->request.height || (s->mask && s->request.only_masked) ||
        (s->request.width == init->width && s->request.height == init->height))
        return GESSO_OK;
    const double scale =
        fmax((double)s->request.width / init->width, (double)s->request.height / init->height);
    const bool keeps_shape =
        fmax(scale * init->width - s->request.width, scale * init->height - s->request.height) < 1;
    if (mode == RESIZE_LATENT || (mode == RESIZE_FILL && !keeps_shape))
        return err_fail(err, GESSO_UNSUPPORTED, "%s %d: Gesso does not support %s. Use 0 or 1.", f->path,
                        mode,
                        mode == RESIZE_FILL ? "filling from the picture's edges" : "resizing the latent");
    return mode == RESIZE_STRETCH && !keeps_shape
               ? fields_set_new(c, f, json_string("target=init,mode=stretch"), err)
               : GESSO_OK;
}

static void unset_size(job_settings *s)
{
    settings_unset(s, "width");
    settings_unset(s, "height");
}

/* Here stable-diffusion.cpp has defaults of its own, in place of the command line's. */
static gesso_status set_defaults(client_request *c, gesso_error *err)
{
    job_settings *s = &c->settings;
    s->request.batch_count = 1;
    s->request.prompt = s->request.prompt ? s->request.prompt : "";
    s->preview = strcmp(s->preview, "none") == 0 ? "proj" : s->preview; /* for /progress */
    if (SETTINGS_ORIGIN(s, request.prompt_weights) == ORIGIN_NONE)
        TRY(field_option(c, &(field){"prompt_weights", NULL, "prompt_weights"}, json_true(), err));
    if (!s->manners->peer_defaults)
        return GESSO_OK;
    unset_size(s);
    settings_unset(s, "negative_prompt");
    return settings_draw_seed(s, err);
}

static gesso_status read_txt2img(client_request *c, gesso_error *err)
{
    TRY(fields_read(c, txt2img_fields, c->body, err));
    if (!c->settings.hires)
        return GESSO_OK;
    TRY(fields_read_group(c, GROUP_HIRES, DIALECT_A1111, c->body, err));
    return fields_read(c, hires_fields, c->body, err);
}

static gesso_status read_img2img(client_request *c, gesso_error *err)
{
    static const field resizing[] = {{"resize_mode", read_resize_mode, "preprocess"}, {0}};
    job_settings *s = &c->settings;
    TRY(fields_read_group(c, GROUP_INPUTS, DIALECT_A1111, c->body, err));
    TRY(fields_read(c, img2img_fields, c->body, err));
    const bool picture_gives_size = !(s->mask && s->request.only_masked);
    if (picture_gives_size && SETTINGS_ORIGIN(s, request.width) != ORIGIN_CLIENT &&
        SETTINGS_ORIGIN(s, request.height) != ORIGIN_CLIENT)
        unset_size(s);
    if (!c->job.init_image)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the request needs a picture in init_images");
    TRY(pictures_honour_size(c, err));
    return fields_read(c, resizing, c->body, err);
}

/* So a strength gives Stable Diffusion the noise that it has in A1111. A flow model keeps its own rule. */
static gesso_status count_strength_in_steps(client_request *c, gesso_error *err)
{
    if (c->settings.request.strength_rule || described_is_flow(c->model->description))
        return GESSO_OK;
    return settings_set_text(&c->settings, ORIGIN_CLIENT, "strength_rule", "steps", err);
}

static gesso_status read_all(client_request *c, bool is_img2img, const json_t *settings, gesso_error *err)
{
    static const field model[] = {{"model", field_model, NULL}, {0}};
    TRY(set_defaults(c, err));
    TRY(fields_read(c, model, c->body, err));
    TRY(a1111_apply_settings(c, settings, err));
    for (int group = 0; group < GROUP_COUNT; group++)
        if (group != GROUP_INPUTS && group != GROUP_HIRES) /* which each belong to one route */
            TRY(fields_read_group(c, group, DIALECT_A1111, c->body, err));
    TRY(fields_read(c, shared_fields, c->body, err));
    TRY(is_img2img ? read_img2img(c, err) : read_txt2img(c, err));
    TRY(a1111_read_controls(c, err));
    TRY(a1111_read_detailers(c, err));
    TRY(fields_read_prompt(c, err));
    TRY(client_renew_model(c, err));
    TRY(count_strength_in_steps(c, err));
    TRY(a1111_apply_eta(c, settings, err));
    TRY(client_prepare(c, err));
    TRY(a1111_check_fields(c, c->body, err));
    return a1111_check_settings(c, json_at(settings, "override_settings"), err);
}

gesso_status a1111_read_request(client_request *c, bool is_img2img, const json_t *stored, gesso_error *err)
{
    json_t *settings;
    c->dialect = DIALECT_A1111;
    gesso_status status = a1111_merge_settings(c, stored, &settings, err);
    if (status == GESSO_OK)
        status = read_all(c, is_img2img, settings, err);
    json_decref(settings);
    return status;
}
