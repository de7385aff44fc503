/* The fields of stable-diffusion.cpp's own API that are not simply rows of the table. */
#include "request/dialects/peer.h"

#include "base/file.h"
#include "base/find.h"
#include "base/str.h"
#include "request/dialects/a1111.h"
#include "request/dialects/fields.h"
#include "request/dialects/listing.h"
#include "request/folder.h"
#include "request/infotext.h"
#include "request/recipe.h"

#include <inttypes.h>
#include <limits.h>

static gesso_status read_frames(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    int frames;
    TRY(fields_int(f, value, INT_MIN, INT_MAX, &frames, err));
    return field_lacking(c, f, json_boolean(frames > 1), err);
}

static gesso_status read_policy(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    bool dynamic;
    TRY(fields_bool(f, value, &dynamic, err));
    return fields_set_new(c, f, json_string(dynamic ? "dynamic" : "static"), err);
}

static gesso_status read_control_nets(client_request *c, const field *f, const json_t *value,
                                      gesso_error *err)
{
    for (size_t i = 0; i < (json_is_array(value) ? json_array_size(value) : 1); i++) {
        const char *name;
        TRY(fields_string(f, json_is_array(value) ? json_array_get(value, i) : value, &name, err));
        TRY(a1111_add_control_net(c, f->path, name, err));
    }
    return GESSO_OK;
}

static const field fields[] = {
    {"model", field_model, NULL},
    {"auto_resize_ref_image", field_opposite, "keep_reference_size"},
    {"sample_params", field_object, NULL},
    {"sample_params.shifted_timestep", field_lacking, "shifted timesteps"},
    {"sample_params.guidance", field_object, NULL},
    {"sample_params.guidance.slg.scale", field_lacking, "skip-layer guidance"},
    {"hires", field_object, NULL},
    {"lora", field_loras, NULL},
    {"output_format", field_format, NULL},
    {"output_compression", field_quality, NULL},
    {"save", field_save, NULL},
    {"embed_image_metadata", field_opposite, "no_metadata"},
    {"scm_policy_dynamic", read_policy, "cache_policy"},
    {"control_net", read_control_nets, NULL},
    {"regions", field_listed_pictures, "regions"},
    {"control_image", field_listed_pictures, "control_image"},
    {"ip_adapter_image", field_listed_pictures, "ip_adapter_image"},
    {"ad_model", field_text, "ad_model"},
    {"video_frames", read_frames, "video"},
    {"end_image", field_lacking, "video"},
    {"control_frames", field_lacking, "video"},
    {"init_image", field_init, NULL},
    {"mask_image", field_mask, NULL},
    {"ref_images", field_references, NULL},
    {0},
};

gesso_status peer_read_fields(client_request *c, const json_t *body, gesso_error *err)
{
    TRY(fields_read_options(c, DIALECT_PEER, body, err));
    return fields_read(c, fields, body, err);
}

gesso_status peer_read_request(client_request *c, gesso_error *err)
{
    TRY(peer_read_fields(c, c->body, err));
    return client_prepare(c, err);
}

/* ---- Upscaling ---- */

static gesso_status read_repeats(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    return fields_int(f, value, 1, 4, &c->settings.request.upscale_repeats, err);
}

/* Without a name, the first file. */
static gesso_status find_upscaler(job_settings *s, const json_t *given, const char **name, gesso_error *err)
{
    if (given && !json_is_string(given))
        return err_fail(err, GESSO_BAD_ARGUMENT, "upscaler needs a string");
    json_t *files;
    TRY(folder_list(s, STORE_UPSCALER, &files, err));
    const char *first = json_string_at(json_array_get(files, 0), "path");
    *name = json_string_length(given) > 0
                ? json_string_value(given)
                : str_format(&s->memory, "%.*s", (int)find_stem_bytes(first), first);
    json_decref(files);
    s->request.upscale_model = NULL;
    if (*name && file_stays_inside(*name))
        TRY(folder_find(s, STORE_UPSCALER, &s->memory, *name, &s->request.upscale_model, err));
    if (!s->request.upscale_model)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "upscaler: '%.200s' is not an ESRGAN model in `upscaler_folder`", *name ? *name : "");
    return GESSO_OK;
}

gesso_status peer_read_upscaling(client_request *c, const char **name, gesso_error *err)
{
    static const field upscaling[] = {
        {"repeats", read_repeats, NULL},
        {"output_format", field_format, NULL},
        {"output_compression", field_quality, NULL},
        {"save", field_save, NULL},
        {"image", field_init, NULL},
        {0},
    };
    settings_unset(&c->settings, "upscale_repeats");
    TRY(find_upscaler(&c->settings, json_at(c->body, "upscaler"), name, err));
    TRY(fields_read(c, upscaling, c->body, err));
    return c->job.init_image ? GESSO_OK : err_fail(err, GESSO_BAD_ARGUMENT, "the request needs an image");
}

/* ---- A picture's settings ---- */

static json_t *find_loras(client_request *c)
{
    job_settings *s = &c->settings;
    json_t *loras = json_array();
    for (int i = 0; i < s->recorded.lora_count; i++) {
        const named_lora *lora = &s->recorded.loras[i];
        const char *path = NULL;
        gesso_error err;
        if (file_stays_inside(lora->name) &&
            folder_find(s, STORE_LORA, &s->memory, lora->name, &path, &err) != GESSO_OK)
            client_warn(c, "%s", err.message);
        else if (path)
            json_array_append_new(loras, json_pack("{s:s, s:f, s:o*}", "path",
                                                   file_name_within(s->request.lora_folder, path)
                                                       ? file_name_within(s->request.lora_folder, path)
                                                       : lora->name,
                                                   "multiplier", (double)lora->strength, "encoder_multiplier",
                                                   lora->encoder_strength == lora->strength
                                                       ? NULL
                                                       : json_real(lora->encoder_strength)));
        else
            client_warn(c, "the picture was made with the LoRA '%.200s', which is not in `lora_folder`",
                        lora->name);
    }
    return loras;
}

/* A picture records the name of its model's file, which may be offered under a longer one, or the catalog's.
 */
static const shelf_model *find_model(shelf *sh, job_settings *s)
{
    const char *name = *s->recorded.model ? s->recorded.model : s->recorded.diffusion_model;
    const char *id = str_format(&s->memory, "%.*s", (int)find_stem_bytes(name), name);
    const shelf_model *found = id ? shelf_find(sh, id) : NULL;
    for (const shelf_model *m = NULL, *by_id = found; !by_id && (m = shelf_next(sh, m)) != NULL;) {
        if (strcmp(file_base_name(m->path), name) != 0)
            continue;
        if (found)
            return NULL;
        found = m;
    }
    return found && (found->description || shelf_renew(sh, &found, &(gesso_error){0}) == GESSO_OK) ? found
                                                                                                   : NULL;
}

/* Some of what a picture needs depends on the model, and shows only in a request. */
static gesso_status state_old_defaults(client_request *c, const shelf_model *m, gesso_error *err)
{
    static const char *const names[] = {"width",        "height",    "hires_width",
                                        "hires_height", "plain_rgb", "flow_shift"};
    gesso_status status = shelf_describe(c->shelf, m, &c->job, err);
    for (size_t i = 0; i < COUNT(names) && status == GESSO_OK; i++) {
        const option *row = option_named(names[i]);
        json_t *value = option_json(row, settings_field_in(&c->settings, &c->job.request, row));
        if (!json_is_null(value))
            status = settings_set(&c->settings, ORIGIN_PICTURE, names[i], value, err);
        json_decref(value);
    }
    return status;
}

static gesso_status describe_infotext(client_request *c, json_t *infotext, json_t **answer, gesso_error *err)
{
    /* The picture's settings count for more than the server's. */
    job_settings *s = &c->settings;
    settings_clear(s);
    settings_init(s, s->manners, s->listener);
    s->is_request = true;
    s->request.lora_folder = c->shelf->settings->request.lora_folder;
    s->uses_library = c->shelf->settings->uses_library;
    s->models_folder = c->shelf->settings->models_folder;
    s->upscaler_folder = NULL;
    TRY(recipe_read(s, infotext, err));
    s->request.prompt = s->recorded.plain_prompt ? s->recorded.plain_prompt : s->request.prompt;
    const shelf_model *model = find_model(c->shelf, s);
    if (s->recorded.is_format_1 || s->recorded.shift != 0)
        TRY(state_old_defaults(c, model ? model : c->model, err));
    json_t *request = listing_settings(c->shelf, model ? model : c->model, s);
    const bool has_seed = SETTINGS_ORIGIN(s, request.seed) && !s->seed_is_random;
    json_object_set_new(request, "seed",
                        has_seed ? json_sprintf("%" PRIu64, s->request.seed) : json_string("-1"));
    if (s->request.variation_strength > 0)
        json_object_set_new(request, "variation_seed", json_sprintf("%" PRIu64, s->request.variation_seed));
    json_object_set_new(request, "lora", find_loras(c));
    if (model)
        json_object_set_new(request, "model", json_string(model->id));
    *answer = json_pack("{s:s, s:o, s:[]}", "parameters", json_string_at(infotext, "parameters"), "request",
                        request, "warnings");
    return GESSO_OK;
}

gesso_status peer_describe_picture(client_request *c, json_t **answer, gesso_error *err)
{
    char *text;
    TRY(pictures_read_text(c, &(field){.path = "image"}, json_at(c->body, "image"), &text, err));
    if (!text)
        return err_fail(err, GESSO_BAD_FILE, "the picture records no parameters. " INFOTEXT_WHY_NONE);
    json_t *infotext = strlen(text) <= CLIENT_MOST_TEXT_BYTES ? infotext_parse(text) : NULL;
    gesso_free(text);
    const gesso_status status =
        infotext
            ? describe_infotext(c, infotext, answer, err)
            : err_fail(err, GESSO_BAD_FILE, "the picture's parameters are not UTF-8 text of at most 1 MiB");
    json_decref(infotext);
    return status;
}
