/* The settings that Gesso applies. a1111_lacks.c has those that it refuses; the rest concern A1111's own page
 * and folders. */
#include "base/file.h"
#include "base/find.h"
#include "base/str.h"
#include "request/dialects/a1111.h"
#include "request/folder.h"

#include <limits.h>
#include <string.h>
#include <strings.h>

#define SETTING(name) "override_settings." name

static gesso_status read_checkpoint(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    const char *name;
    TRY(fields_string(f, value, &name, err));
    gesso_error cause;
    if (!*name || shelf_choose_named(c->shelf, name, &c->model, &cause) == GESSO_OK)
        return GESSO_OK;
    return shelf_has_choice(c->shelf)
               ? err_fail(err, cause.status, "sd_model_checkpoint: %s", cause.message)
               : fields_decline(c, "that one is used", err, "sd_model_checkpoint: %s", cause.message);
}

/* Clients send 1 for "none skipped", but SDXL reads the layer before the last whatever they say. */
static gesso_status read_clip_skip(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    int layer;
    TRY(fields_int(f, value, INT_MIN, INT_MAX, &layer, err));
    const bool is_sdxl = strcmp(json_string_at(c->model->description, "family"), "sdxl") == 0;
    return is_sdxl && layer < 2 ? GESSO_OK : field_option(c, f, value, err);
}

static gesso_status read_generator(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    const char *name;
    TRY(fields_string(f, value, &name, err));
    if (!str_is_listed("GPU, NV, CPU", name))
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s needs GPU, NV or CPU", f->path);
    return fields_set_new(c, f, json_string(*name == 'C' ? "cpu" : "cuda"), err);
}

static gesso_status read_emphasis(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    const char *name;
    TRY(fields_string(f, value, &name, err));
    return field_option(c, f, json_boolean(strcmp(name, "None") != 0), err);
}

/* `detail` is a key of sample_args. */
static gesso_status read_sample_argument(client_request *c, const field *f, const json_t *value,
                                         gesso_error *err)
{
    if (!json_is_number(value) && !json_is_boolean(value))
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s needs a number", f->path);
    return fields_set_new(
        c, &(field){f->path, NULL, "sample_args"},
        json_sprintf("%s=%.7g", f->detail, json_is_true(value) ? 1 : json_number_value(value)), err);
}

static bool has_part(const shelf_model *m, const char *name)
{
    const char *given = file_base_name(name);
    const size_t bytes = find_stem_bytes(given);
    const json_t *part;
    for (size_t i = 0; (part = json_item_at(m->description, "parts", i)) != NULL; i++) {
        const char *own = file_base_name(json_string_at(part, "path"));
        if (find_stem_bytes(own) == bytes && strncasecmp(own, given, bytes) == 0)
            return true;
    }
    return false;
}

/* One name or several. */
static gesso_status read_parts(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    const char *name;
    for (size_t i = 0; i < json_array_size(value); i++)
        TRY(read_parts(c, f, json_array_get(value, i), err));
    if (json_is_array(value))
        return GESSO_OK;
    TRY(fields_string(f, value, &name, err));
    if (!*name || str_is_listed("Automatic, auto, None", name) || has_part(c->model, name))
        return GESSO_OK;
    return err_fail(err, GESSO_UNSUPPORTED,
                    "%s: '%.200s' is not one of the model's files, which are chosen as the server starts",
                    f->path, name);
}

static const field applied[] = {
    {SETTING("sd_model_checkpoint"), read_checkpoint, NULL},
    {SETTING("sd_vae"), read_parts, NULL},
    {SETTING("forge_additional_modules"), read_parts, NULL},
    {SETTING("CLIP_stop_at_last_layers"), read_clip_skip, "clip_skip"},
    {SETTING("randn_source"), read_generator, "rng"},
    {SETTING("emphasis"), read_emphasis, "prompt_weights"},
    {SETTING("enable_emphasis"), field_switch, "prompt_weights"},
    {SETTING("tiling"), field_switch, "circular"},
    {SETTING("beta_dist_alpha"), read_sample_argument, "alpha"},
    {SETTING("beta_dist_beta"), read_sample_argument, "beta"},
    {SETTING("always_discard_next_to_last_sigma"), read_sample_argument, "discard_next_to_last_sigma"},
    {SETTING("samples_format"), field_format, NULL},
    {SETTING("jpeg_quality"), field_quality, NULL},
    {SETTING("enable_pnginfo"), field_opposite, "no_metadata"},
    {0},
};

static const field ancestral_eta[] = {{SETTING("eta_ancestral"), field_option, "eta"}, {0}};
static const field ddim_eta[] = {{SETTING("eta_ddim"), field_option, "eta"}, {0}};

gesso_status a1111_merge_settings(client_request *c, const json_t *stored, json_t **merged, gesso_error *err)
{
    json_t *given = (json_t *)json_at(c->body, "override_settings"), *settings = json_deep_copy(stored);
    *merged = json_pack("{s:o}", "override_settings", settings);
    if (given && !json_is_object(given))
        return err_fail(err, GESSO_BAD_ARGUMENT, "override_settings needs an object");
    return *merged && (!given || json_object_update(settings, given) == 0) ? GESSO_OK : err_no_memory(err);
}

gesso_status a1111_apply_settings(client_request *c, const json_t *merged, gesso_error *err)
{
    return fields_read(c, applied, merged, err);
}

gesso_status a1111_apply_eta(client_request *c, const json_t *merged, gesso_error *err)
{
    const job_settings *s = &c->settings;
    const char *sampler = shelf_sampling(c->shelf, c->model, s).sampler;
    const bool is_ddim = strncmp(sampler, "ddim", strlen("ddim")) == 0;
    if (SETTINGS_ORIGIN(s, request.eta) == ORIGIN_CLIENT || !(is_ddim || a1111_is_ancestral(sampler)))
        return GESSO_OK;
    return fields_read(c, is_ddim ? ddim_eta : ancestral_eta, merged, err);
}

/* ---- /sdapi/v1/options ---- */

static bool is_in(const field *table, const char *name)
{
    while (table->path && strcmp(table->path + strlen(SETTING("")), name) != 0)
        table++;
    return table->path != NULL;
}

/* The model is the server's to remember, and its parts were only checked. */
static json_t *keep(client_request *c)
{
    json_t *kept = json_object();
    for (void *at = json_object_iter(c->body); at; at = json_object_iter_next(c->body, at)) {
        const char *name = json_object_iter_key(at);
        if (str_is_listed("sd_model_checkpoint, sd_vae, forge_additional_modules", name))
            continue;
        if (is_in(applied, name) || is_in(ancestral_eta, name) || is_in(ddim_eta, name))
            json_object_set_new(kept, name, json_deep_copy(json_object_iter_value(at)));
        else if (!a1111_lacks_setting(name))
            client_warn(c, "the option '%.100s' has no meaning in Gesso", name);
    }
    return kept;
}

gesso_status a1111_check_options(client_request *c, json_t **kept, gesso_error *err)
{
    c->dialect = DIALECT_A1111;
    TRY(a1111_check_settings(NULL, c->body, err));
    json_t *merged = json_pack("{s:O}", "override_settings", c->body);
    gesso_status status = merged ? a1111_apply_settings(c, merged, err) : err_no_memory(err);
    if (status == GESSO_OK)
        status = fields_read(c, ancestral_eta, merged, err);
    if (status == GESSO_OK)
        status = fields_read(c, ddim_eta, merged, err);
    json_decref(merged);
    TRY(status);
    *kept = keep(c);
    return *kept ? GESSO_OK : err_no_memory(err);
}
