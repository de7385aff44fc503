#include "request/dialects/listing.h"

#include "base/disk.h"
#include "base/file.h"
#include "base/find.h"
#include "base/str.h"
#include "request/folder.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

json_t *listing_names(gesso_list list)
{
    json_t *names = json_array();
    for (int i = 0; gesso_list_name(list, i); i++)
        json_array_append_new(names, json_string(gesso_list_name(list, i)));
    return names;
}

static void add_upscaler(json_t *list, const char *name, bool is_file)
{
    json_array_append_new(
        list, json_pack("{s:s, s:b, s:b}", "name", name, "model", is_file, "image_upscale", is_file));
}

/* A folder that cannot be listed does not keep a client from the rest. */
static json_t *files_of(const shelf *sh, store_kind kind)
{
    json_t *files;
    gesso_error err;
    if (folder_list(sh->settings, kind, &files, &err) == GESSO_OK)
        return files;
    tell(&sh->settings->listener, TELL_WARNING, "%s", err.message);
    return json_array();
}

json_t *listing_upscalers(shelf *sh)
{
    json_t *list = json_array(), *files = files_of(sh, STORE_UPSCALER);
    add_upscaler(list, "None", false);
    for (int i = 0; gesso_list_name(GESSO_LIST_UPSCALERS, i); i++)
        if (!str_is_listed("None", gesso_list_name(GESSO_LIST_UPSCALERS, i)))
            add_upscaler(list, gesso_list_name(GESSO_LIST_UPSCALERS, i), false);
    for (size_t i = 0; i < json_array_size(files); i++) {
        char name[PATH_MAX];
        const char *path = json_string_at(json_array_get(files, i), "path");
        snprintf(name, sizeof name, "%.*s", (int)find_stem_bytes(path), path);
        add_upscaler(list, name, true);
    }
    json_decref(files);
    return list;
}

void listing_make_names_unique(json_t *files)
{
    json_t *counts = json_object();
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *name = json_string_at(json_array_get(files, i), "name");
        json_object_set_new(counts, name,
                            json_integer(json_integer_value(json_object_get(counts, name)) + 1));
    }
    for (size_t i = 0; i < json_array_size(files); i++) {
        json_t *file = json_array_get(files, i);
        const char *path = json_string_at(file, "path");
        if (json_number_at(counts, json_string_at(file, "name")) > 1)
            json_object_set_new(file, "name", json_stringn(path, find_stem_bytes(path)));
    }
    json_decref(counts);
}

/* NULL for a file that cannot be read. */
static json_t *inspect(const char *path)
{
    char *text;
    json_t *description = NULL;
    gesso_error ignored;
    if (gesso_inspect(path, &text, &ignored) == GESSO_OK)
        (void)json_take(text, &description, &ignored);
    return description;
}

/* `shape` is the sum of the widths of its vectors: SDXL's have one for each encoder. */
static json_t *describe_embedding(const char *path)
{
    json_t *file = inspect(path);
    json_int_t widths[2] = {0}, vectors = 0;
    const json_t *tensor;
    for (size_t i = 0; (tensor = json_item_at(file, "tensors", i)) != NULL; i++) {
        const size_t rank = json_array_size(json_object_get(tensor, "shape"));
        const json_int_t width = json_integer_value(json_item_at(tensor, "shape", rank - 1));
        if (rank < 1 || rank > 2 || width == widths[0])
            continue;
        widths[widths[0] != 0] = width;
        vectors = rank == 2 ? json_integer_value(json_item_at(tensor, "shape", 0)) : 1;
    }
    json_decref(file);
    return json_pack("{s:n, s:n, s:n, s:I, s:I}", "step", "sd_checkpoint", "sd_checkpoint_name", "shape",
                     widths[0] + widths[1], "vectors", vectors);
}

/* Of what Stable Diffusion's U-Net attends to; 0 for a model that takes no inversions. */
static double context_width(const shelf_model *m)
{
    if (described_is_flow(m->description))
        return 0;
    json_t *file = inspect(json_string_at(json_item_at(m->description, "parts", 0), "path"));
    const json_t *tensor;
    double width = 0;
    for (size_t i = 0; width == 0 && (tensor = json_item_at(file, "tensors", i)) != NULL; i++)
        if (strstr(json_string_at(tensor, "name"), ".attn2.to_k.weight"))
            width = json_number_value(json_item_at(tensor, "shape", 1));
    json_decref(file);
    return width;
}

gesso_status listing_embeddings(const shelf_model *m, json_t **lists, gesso_error *err)
{
    const char *folder = settings_for_engine(&m->settings).inversions;
    json_t *files;
    TRY(folder_list_weights(folder, &files, err));
    if (folder && !find_is_list(folder)) /* whose paths are whole, and no client's business */
        listing_make_names_unique(files);
    const double width = json_array_size(files) > 0 ? context_width(m) : 0;
    *lists = json_pack("{s:{}, s:{}}", "loaded", "skipped");
    for (size_t i = 0; i < json_array_size(files); i++) {
        char path[PATH_MAX];
        const char *listed = json_string_at(json_array_get(files, i), "path");
        snprintf(path, sizeof path, "%s/%s", folder, listed);
        json_t *embedding = describe_embedding(find_is_list(folder) ? listed : path);
        const bool suits = width > 0 && json_number_at(embedding, "shape") == width;
        json_object_set_new(json_object_get(*lists, suits ? "loaded" : "skipped"),
                            json_string_at(json_array_get(files, i), "name"), embedding);
    }
    json_decref(files);
    return GESSO_OK;
}

/* These change nothing, and front ends fill their forms from them. */
static json_t *describe_unused(void)
{
    return json_loads(
        "{\"increase_ref_index\": false, \"qwen_image_layers\": 3, \"control_strength\": 0.9, "
        "\"ip_adapter_strength\": 1.0,"
        "\"vae_tiling_params\": {\"enabled\": false, \"temporal_tiling\": false, \"tile_size_x\": 0, "
        "\"tile_size_y\": 0,"
        "\"target_overlap\": 0.5, \"rel_size_x\": 0.0, \"rel_size_y\": 0.0, \"extra_tiling_args\": \"\"},"
        "\"sample_params\": {\"shifted_timestep\": 0,"
        "\"guidance\": {\"slg\": {\"layers\": [], \"layer_start\": 0.01, \"layer_end\": 0.2, \"scale\": "
        "0.0}}},"
        "\"hires\": {\"upscale_tile_size\": 128}, \"output_format\": \"png\", \"output_compression\": 100}",
        0, NULL);
}

/* `own` is the model's defaults with the settings over them. */
static json_t *describe_option(const job_settings *s, const gesso_request *own, const option *row)
{
    const bool is_set = s->origins[row->field] != ORIGIN_NONE;
    if (!is_set && (row->traits & OPTION_NULL_IF_UNSET))
        return json_null();
    if (!is_set && settings_is_sampling(row) && !row->needs && s->manners->peer_wording)
        return json_string("default");
    const bool is_as_given = (is_set || row->usual) && !(settings_is_sampling(row) && !row->needs);
    json_t *value = option_json(row, is_as_given ? settings_field(s, row) : settings_field_in(s, own, row));
    return json_is_null(value) && option_holds_text(row) ? json_string("") : value;
}

json_t *listing_settings(shelf *sh, const shelf_model *m, const job_settings *s)
{
    const gesso_request own = shelf_sampling(sh, m, s);
    json_t *all = describe_unused();
    FOR_EACH_OPTION(row)
        if (row->peer && !option_names_files(row) && !option_repeats(row) &&
            !util_starts_with(row->name, "preview"))
            json_set_at(all, row->peer, describe_option(s, &own, row));
    if (s->seed_is_random || (!s->manners->peer_defaults && !SETTINGS_ORIGIN(s, request.seed)))
        json_object_set_new(all, "seed", json_integer(-1));
    if (s->variation_is_random || !SETTINGS_ORIGIN(s, request.variation_seed))
        json_object_set_new(all, "variation_seed", json_integer(-1));
    json_object_update_new(all, json_pack("{s:b, s:b, s:b, s:b}", "circular_x", own.seamless_x, "circular_y",
                                          own.seamless_y, "auto_resize_ref_image", !s->keep_reference_size,
                                          "scm_policy_dynamic",
                                          !s->cache_policy || strcmp(s->cache_policy, "dynamic") == 0));
    return all;
}

static json_t *describe_model(const shelf_model *m)
{
    const json_t *d = m->description;
    return json_pack("{s:s, s:o, s:s, s:o, s:s, s:s, s:s, s:i, s:s}", "id", m->id, "name",
                     json_text(*file_base_name(m->path) ? file_base_name(m->path) : m->id), "stem", m->id,
                     "path", json_text(m->path), "title", json_string_at(d, "title"), "family",
                     json_string_at(d, "family"), "variant", json_string_at(d, "variant"), "size_multiple",
                     (int)json_number_at(d, "size_multiple"), "device", m->settings.engine.device);
}

static json_t *describe_features(const shelf_model *m)
{
    return json_pack("{s:b, s:b, s:b, s:b, s:b, s:b, s:b, s:b, s:b, s:b, s:b, s:b}", "init_image", true,
                     "mask_image", true, "control_image", m->settings.control.files.count > 0,
                     "ip_adapter_image", m->settings.ip_adapter.files.count > 0, "ref_images",
                     json_is_true(json_at(m->description, "takes_references")), "lora", true, "vae_tiling",
                     true, "hires", true, "cache", true, "cancel_queued", true, "cancel_generating", true,
                     "preview", true);
}

static json_t *describe_limits(const shelf *sh, int most_queued)
{
    return json_pack("{s:i, s:i, s:i, s:i, s:i, s:i, s:i, s:i}", "min_width", 64, "min_height", 64,
                     "max_width", SETTINGS_MOST_SIDE, "max_height", SETTINGS_MOST_SIDE, "max_batch_count",
                     sh->settings->manners->most_pictures, "max_queue_size", most_queued, "max_upscale_width",
                     SETTINGS_MOST_SIDE, "max_upscale_height", SETTINGS_MOST_SIDE);
}

/* Takes `value`. */
static void set_mirrored(json_t *object, const char *key, json_t *value)
{
    char by_mode[64];
    snprintf(by_mode, sizeof by_mode, "%s_by_mode", key);
    json_object_set_new(object, by_mode, json_pack("{s:O}", "img_gen", value));
    json_object_set_new(object, key, value);
}

json_t *listing_capabilities(shelf *sh, const shelf_model *m, int most_queued)
{
    json_t *ids = json_array(), *upscalers = listing_upscalers(sh);
    for (const shelf_model *each = NULL; (each = shelf_next(sh, each)) != NULL;)
        json_array_append_new(ids, json_string(each->id));
    const bool has_files =
        json_is_true(json_at(json_array_get(upscalers, json_array_size(upscalers) - 1), "model"));
    json_t *all =
        json_pack("{s:s, s:o, s:o, s:s, s:[s], s:o, s:o, s:o, s:o, s:o, s:b, s:[s, s, s*, s]}", "version",
                  gesso_version(), "model", describe_model(m), "models", ids, "current_mode", "img_gen",
                  "supported_modes", "img_gen", "limits", describe_limits(sh, most_queued), "samplers",
                  listing_names(GESSO_LIST_SAMPLERS), "schedulers", listing_names(GESSO_LIST_SCHEDULERS),
                  "loras", files_of(sh, STORE_LORA), "upscalers", upscalers, "upscale", has_files,
                  "preview_modes", "none", "proj", m->settings.engine.tiny_autoencoder ? "tae" : NULL, "vae");
    set_mirrored(all, "defaults", listing_settings(sh, m, &m->settings));
    set_mirrored(all, "features", describe_features(m));
    set_mirrored(all, "output_formats", json_pack("[s, s, s]", "png", "jpeg", "webp"));
    return all;
}
