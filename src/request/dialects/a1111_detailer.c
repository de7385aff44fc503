/* The units of A1111's ADetailer extension. Each becomes a detector, its prompts and its `extra_ad_args`. */
#include "base/str.h"
#include "request/dialects/a1111.h"
#include "request/folder.h"

#include <string.h>
#include <strings.h>

#define UNIT "alwayson_scripts: an ADetailer unit's "

/* A member counts only if its switch, where it has one, is on. */
static const struct number {
    const char *member, *key, *switch_member;
} numbers[] = {
    {"ad_confidence", "confidence", NULL},
    {"ad_mask_k_largest", "mask_k_largest", NULL},
    {"ad_mask_min_ratio", "mask_min_ratio", NULL},
    {"ad_mask_max_ratio", "mask_max_ratio", NULL},
    {"ad_dilate_erode", "dilate_erode", NULL},
    {"ad_x_offset", "x_offset", NULL},
    {"ad_y_offset", "y_offset", NULL},
    {"ad_mask_blur", "mask_blur", NULL},
    {"ad_denoising_strength", "denoising_strength", NULL},
    {"ad_inpaint_only_masked_padding", "inpaint_padding", NULL},
    {"ad_inpaint_width", "inpaint_width", "ad_use_inpaint_width_height"},
    {"ad_inpaint_height", "inpaint_height", "ad_use_inpaint_width_height"},
    {"ad_steps", "steps", "ad_use_steps"},
    {"ad_cfg_scale", "cfg_scale", "ad_use_cfg_scale"},
};

/* What a switch brings if its members are left out. */
static const char *const switched_defaults[][2] = {
    {"ad_use_inpaint_width_height", "inpaint_width=512,inpaint_height=512"},
    {"ad_use_steps", "steps=28"},
    {"ad_use_cfg_scale", "cfg_scale=7"},
};

static const char *const mask_modes[][2] = {
    {"", "none"}, {"None", "none"}, {"Merge", "merge"}, {"Merge and Invert", "merge_invert"}};

bool a1111_is_detailer(const char *script)
{
    return strcasecmp(script, "adetailer") == 0;
}

gesso_status a1111_detailer_models(const shelf *sh, json_t **result, gesso_error *err)
{
    json_t *files;
    TRY(folder_list(sh->settings, STORE_DETECTOR, &files, err));
    json_t *names = json_array();
    for (size_t i = 0; i < json_array_size(files); i++)
        json_push(&names, json_text(json_string_at(json_array_get(files, i), "path")));
    json_decref(files);
    *result = json_pack("{s:o}", "ad_model", names);
    return GESSO_OK;
}

static bool is_on(const json_t *unit, const char *member)
{
    return !fields_is_off(json_at(unit, member));
}

static gesso_status check_lacking(const json_t *unit, gesso_error *err)
{
    static const char *const lacking[] = {"ad_model_classes",        "ad_use_checkpoint", "ad_use_vae",
                                          "ad_use_noise_multiplier", "ad_use_clip_skip",  "ad_restore_face",
                                          "ad_controlnet_model"};
    for (size_t i = 0; i < COUNT(lacking); i++)
        if (is_on(unit, lacking[i]))
            return err_fail(err, GESSO_UNSUPPORTED, UNIT "%s: Gesso supports only leaving it off",
                            lacking[i]);
    if (json_at(unit, "ad_inpaint_only_masked") && !is_on(unit, "ad_inpaint_only_masked"))
        return err_fail(err, GESSO_UNSUPPORTED, UNIT "ad_inpaint_only_masked: Gesso supports only true");
    return GESSO_OK;
}

static gesso_status print_number(byte_buffer *args, const json_t *unit, const char *member, const char *key,
                                 gesso_error *err)
{
    const json_t *given = json_at(unit, member);
    if (given && !json_is_number(given))
        return err_fail(err, GESSO_BAD_ARGUMENT, UNIT "%s needs a number", member);
    if (given)
        buffer_print(args, "%s=%.9g,", key, json_number_value(given));
    return GESSO_OK;
}

static gesso_status print_sampler(byte_buffer *args, const json_t *unit, gesso_error *err)
{
    const char *sampler =
        json_at(unit, "ad_sampler") ? json_string_at(unit, "ad_sampler") : "DPM++ 2M Karras";
    const char *scheduler = json_string_at(unit, "ad_scheduler");
    sampler = strcmp(sampler, "Use same sampler") == 0 ? NULL : sampler;
    scheduler = strcmp(scheduler, "Use same scheduler") == 0 ? NULL : scheduler;
    if (gesso_resolve_sampling(NULL, &sampler, &scheduler, err) != GESSO_OK)
        return err_blame(err, UNIT "ad_sampler or ad_scheduler");
    if (sampler)
        buffer_print(args, "sample_method=%s,", sampler);
    if (scheduler)
        buffer_print(args, "scheduler=%s,", scheduler);
    return GESSO_OK;
}

static gesso_status print_arguments(byte_buffer *args, const json_t *unit, gesso_error *err)
{
    const bool by_confidence = strcmp(json_string_at(unit, "ad_mask_filter_method"), "Confidence") == 0;
    for (size_t i = 0; i < COUNT(switched_defaults); i++)
        if (is_on(unit, switched_defaults[i][0]))
            buffer_print(args, "%s,", switched_defaults[i][1]);
    for (const struct number *n = numbers; n < numbers + COUNT(numbers); n++)
        if (!n->switch_member || is_on(unit, n->switch_member))
            TRY(print_number(args, unit, n->member, n->key, err));
    if (is_on(unit, "ad_mask_k"))
        TRY(print_number(args, unit, "ad_mask_k", by_confidence ? "max_detections" : "mask_k_largest", err));
    if (is_on(unit, "ad_use_sampler"))
        TRY(print_sampler(args, unit, err));
    for (size_t i = 0; i < COUNT(mask_modes); i++) {
        if (strcmp(json_string_at(unit, "ad_mask_merge_invert"), mask_modes[i][0]) == 0) {
            buffer_print(args, "mask_mode=%s", mask_modes[i][1]);
            return GESSO_OK;
        }
    }
    return err_fail(err, GESSO_BAD_ARGUMENT, UNIT "ad_mask_merge_invert is None, Merge or Merge and Invert");
}

static gesso_status append(client_request *c, const char *name, const char *text, gesso_error *err)
{
    return fields_set_new(c, &(field){name, field_option, name}, text ? json_string(text) : NULL, err);
}

static gesso_status read_unit(client_request *c, const json_t *unit, gesso_error *err)
{
    byte_buffer args = {.heap = &c->settings.heap};
    TRY(check_lacking(unit, err));
    TRY(append(c, "ad_model", json_string_at(unit, "ad_model"), err));
    TRY(append(c, "ad_prompt", json_string_at(unit, "ad_prompt"), err));
    TRY(append(c, "ad_negative_prompt", json_string_at(unit, "ad_negative_prompt"), err));
    gesso_status status = print_arguments(&args, unit, err);
    if (status == GESSO_OK)
        status = append(
            c, "extra_ad_args",
            args.failed ? NULL
                        : str_format(&c->settings.memory, "%.*s", (int)args.bytes, (const char *)args.data),
            err);
    mem_free(args.data);
    return status;
}

/* Two switches may come before the units: one for the whole extension, and one that skips img2img. The
 * extension repaints at the request's own size. */
static gesso_status read_script(client_request *c, const json_t *arguments, gesso_error *err)
{
    bool is_used = false;
    for (size_t i = 0; i < json_array_size(arguments); i++) {
        const json_t *unit = json_array_get(arguments, i);
        if (!json_is_object(unit) && !json_is_boolean(unit))
            return err_fail(err, GESSO_BAD_ARGUMENT, UNIT "form needs an object for each unit");
        if (!is_on(unit, "ad_model") || json_is_false(json_at(unit, "ad_tab_enable")))
            continue;
        TRY(read_unit(c, unit, err));
        is_used = true;
    }
    if (is_used && c->job.init_image && json_is_true(json_array_get(arguments, 1))) {
        TRY(settings_set(&c->settings, ORIGIN_CLIENT, "ad_only", json_true(), err));
        TRY(settings_set_text(&c->settings, ORIGIN_CLIENT, "ad_strength", "0.4", err));
    }
    return is_used ? settings_set_text(&c->settings, ORIGIN_CLIENT, "ad_size", "0", err) : GESSO_OK;
}

gesso_status a1111_read_detailers(client_request *c, gesso_error *err)
{
    json_t *scripts = (json_t *)json_at(c->body, "alwayson_scripts");
    for (void *at = json_object_iter(scripts); at; at = json_object_iter_next(scripts, at)) {
        const json_t *arguments = json_at(json_object_iter_value(at), "args");
        if (a1111_is_detailer(json_object_iter_key(at)) && !json_is_false(json_array_get(arguments, 0)))
            TRY(read_script(c, arguments, err));
    }
    return GESSO_OK;
}
