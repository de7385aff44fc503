#include "request/recipe.h"

#include "base/file.h"
#include "base/str.h"
#include "request/folder.h"
#include "request/infotext.h"
#include "request/migrate.h"
#include "request/prepared.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct recipe {
    job_settings *settings;
    json_t *text; /* from infotext_load */
    json_t *line; /* its line of settings, which loses each name as it is used */
    const json_t *sdcpp;
} recipe;

/* Never NULL. The value lasts as long as the options. */
static const char *take(recipe *r, const char *label)
{
    const char *value = str_format(&r->settings->memory, "%s", json_string_at(r->line, label));
    json_object_del(r->line, label);
    return value ? value : "";
}

static gesso_status set(recipe *r, const char *name, const json_t *value, gesso_error *err)
{
    const bool empty = !value || (json_is_array(value) && json_array_size(value) == 0);
    return empty ? GESSO_OK : settings_set(r->settings, ORIGIN_PICTURE, name, value, err);
}

static gesso_status set_text(recipe *r, const char *name, const char *text, gesso_error *err)
{
    return settings_set_text(r->settings, ORIGIN_PICTURE, name, text, err);
}

/* A1111 leaves the extension out. */
static bool has_name(const char *path, const char *name)
{
    const char *base = file_base_name(path);
    const size_t bytes = strlen(name);
    return bytes > 0 && strncmp(base, name, bytes) == 0 && (!base[bytes] || base[bytes] == '.');
}

/* ---- Settings ---- */

/* Takes a setting of the line only if it has this value. */
static bool take_if(recipe *r, const char *label, const char *value)
{
    return *value && strcmp(json_string_at(r->line, label), value) == 0 && *take(r, label);
}

/* The JSON has more digits than the line, and comes first. */
static gesso_status set_rows(recipe *r, gesso_error *err)
{
    FOR_EACH_OPTION(row) {
        const json_t *member = row->member ? json_at(r->sdcpp, row->member) : NULL;
        const char *written = row->label ? json_string_at(r->line, row->label) : "";
        if (!member && settings_is_sampling(row) && !settings_know_sampling(row, written))
            continue; /* it stays on the line, to be reported */
        const char *text = row->label ? take(r, row->label) : "";
        if (!option_names_files(row))
            TRY(member ? set(r, row->name, member, err) : set_text(r, row->name, text, err));
    }
    return GESSO_OK;
}

/* "WxH". */
static gesso_status set_size(recipe *r, const char *label, const char *width_name, const char *height_name,
                             gesso_error *err)
{
    char width[32];
    const char *text = take(r, label), *cross = strchr(text, 'x');
    if (!cross)
        return *text ? err_fail(err, GESSO_BAD_FILE, "%s: '%.100s' is not WIDTHxHEIGHT", label, text)
                     : GESSO_OK;
    snprintf(width, sizeof width, "%.*s", (int)(cross - text), text);
    TRY(set_text(r, width_name, width, err));
    return set_text(r, height_name, cross + 1, err);
}

/* A name that Gesso lacks stays among the settings, to be reported with the others that are not applied. */
static gesso_status set_rng(recipe *r, gesso_error *err)
{
    const char *name = json_string_at(r->line, "RNG");
    name = str_is_listed("GPU, NV", name) ? "cuda" : parse_list_item(GESSO_LIST_RNGS, name);
    return name && *take(r, "RNG") ? set_text(r, "rng", name, err) : GESSO_OK;
}

/* Old versions of A1111, and stable-diffusion.cpp, put the scheduler after the sampler: "DPM++ 2M Karras".
 * Where A1111 left the scheduler to the sampler, its name stays as it was written, as that is what brings
 * one. */
static gesso_status set_sampler_names(recipe *r, gesso_error *err)
{
    const char *type = json_string_at(r->line, "Schedule type"), *sampler = NULL, *scheduler = type;
    const bool is_automatic = strcasecmp(type, "Automatic") == 0, has_type = *type != '\0';
    if (has_type && gesso_resolve_sampling(NULL, &sampler, &scheduler, NULL) == GESSO_OK) {
        TRY(set_text(r, "scheduler", scheduler ? scheduler : "", err));
        take(r, "Schedule type");
    }
    sampler = json_string_at(r->line, "Sampler");
    scheduler = NULL;
    if (!*sampler || gesso_resolve_sampling(NULL, &sampler, &scheduler, NULL) != GESSO_OK)
        return GESSO_OK;
    const char *written = take(r, "Sampler");
    const bool chooses =
        !scheduler && (is_automatic || (!has_type && str_is_listed("DDIM, PLMS, UniPC", written)));
    TRY(set_text(r, "sampler", chooses || !sampler ? written : sampler, err));
    return scheduler ? set_text(r, "scheduler", scheduler, err) : GESSO_OK;
}

/* A1111's and Forge's settings that are sampling arguments here. */
static gesso_status set_sample_arguments(recipe *r, gesso_error *err)
{
    static const char *const rows[][2] = {{"Beta schedule alpha", "alpha"}, {"Beta schedule beta", "beta"}};
    if (take_if(r, "Discard penultimate sigma", "True"))
        TRY(set_text(r, "sample_args", "discard_next_to_last_sigma=1", err));
    for (size_t i = 0; i < COUNT(rows); i++) {
        const char *value = take(r, rows[i][0]);
        const char *entry = *value ? str_format(&r->settings->memory, "%s=%s", rows[i][1], value) : "";
        TRY(entry ? set_text(r, "sample_args", entry, err) : err_no_memory(err));
    }
    return GESSO_OK;
}

static gesso_status set_sampler(recipe *r, gesso_error *err)
{
    const bool own_sampler = r->settings->request.sampler != NULL;
    const char *sigmas = take(r, "Custom Sigmas"), *eta = take(r, "Eta");
    eta = *eta ? eta : take(r, "Eta DDIM");
    TRY(set_sampler_names(r, err));
    TRY(set_rng(r, err));
    TRY(set_sample_arguments(r, err));
    TRY(set_text(r, "guidance", take(r, "Distilled CFG Scale"), err));
    if (take_if(r, "Tiling", "True"))
        TRY(set(r, "circular", json_true(), err));
    TRY(r->sdcpp ? set(r, "sigmas", json_at(r->sdcpp, "sampling.custom_sigmas"), err)
                 : set_text(r, "sigmas", sigmas, err));
    if (own_sampler) /* another sampler has another eta */
        return GESSO_OK;
    /* stable-diffusion.cpp writes the sampler's own as "inf", or as null. */
    return r->sdcpp ? set(r, "eta", json_at(r->sdcpp, "sampling.eta"), err)
                    : set_text(r, "eta", strcmp(eta, "inf") == 0 ? "" : eta, err);
}

/* Pictures that do not say otherwise counted a strength in whole steps, and resized a masked picture. A
 * strength or a size that the user gives has today's meaning. */
static gesso_status set_meanings(recipe *r, bool had_strength, gesso_error *err)
{
    const job_settings *s = r->settings;

    const bool own_strength = SETTINGS_ORIGIN(s, request.strength) > ORIGIN_PICTURE ||
                              SETTINGS_ORIGIN(s, request.hires_strength) > ORIGIN_PICTURE;
    const bool by_other =
        r->sdcpp && !json_at(r->sdcpp, "gesso"); /* its JSON does not tell of an init picture */
    const bool counted_steps = (had_strength || (by_other && s->init_image)) && !own_strength;
    if (counted_steps && !s->request.strength_rule)
        TRY(set_text(r, "strength_rule", "whole_steps", err));
    const bool resized = json_at(r->sdcpp, "gesso.mask") && !json_at(r->sdcpp, "gesso.mask.resize");
    return set(r, "mask_resize", resized ? json_true() : NULL, err);
}

/* On the line, one strength serves an init picture or the second pass. "Hires upscale" is the scale for A1111
 * and the upscaler for stable-diffusion.cpp. */
static gesso_status set_passes(recipe *r, bool *had_init, gesso_error *err)
{
    const char *strength = take(r, "Denoising strength"), *upscale = take(r, "Hires upscale");
    const bool hires = r->sdcpp ? json_is_true(json_at(r->sdcpp, "hires.enabled"))
                                : *upscale || json_object_get(r->line, "Hires resize");
    *had_init = r->sdcpp ? json_at(r->sdcpp, "gesso.init_image") != NULL : *strength && !hires;
    TRY(set(r, "hires", hires ? json_true() : NULL, err));
    TRY(set_size(r, "Hires resize", "hires_width", "hires_height", err));
    TRY(set(r, "only_masked", strcmp(take(r, "Inpaint area"), "Only masked") == 0 ? json_true() : NULL, err));
    TRY(set(r, "mask_fill", take_if(r, "Masked content", "fill") ? json_true() : NULL, err));
    TRY(set(r, "mask_invert", take_if(r, "Mask mode", "Inpaint not masked") ? json_true() : NULL, err));
    take_if(r, "Masked content", "original");
    TRY(set_meanings(r, *had_init || hires, err));
    if (r->sdcpp)
        return set(r, "strength", json_at(r->sdcpp, "strength"), err);
    TRY(set_text(r, *upscale >= '0' && *upscale <= '9' ? "hires_scale" : "hires_upscaler", upscale, err));
    return set_text(r, hires ? "hires_strength" : "strength", strength, err);
}

/* Pictures of format 1 and of stable-diffusion.cpp record a LoRA's base name alone. A tag may say more. */
static const char *name_in_tags(recipe *r, const char *base_name)
{
    const char *rest = json_string_at(r->text, "prompt");
    gesso_error ignored;
    for (gesso_lora_tag tag; gesso_lora_tag_next(rest, &tag, &ignored), tag.bytes;
         rest += tag.start + tag.bytes) {
        const char *own = file_base_name(tag.name);
        if (!has_name(base_name, own))
            continue;
        const char *name =
            str_format(&r->settings->memory, "%.*s%s", (int)(own - tag.name), tag.name, base_name);
        int known = 0;
        while (name && known < r->settings->recorded.lora_count &&
               strcmp(r->settings->recorded.loras[known].name, name) != 0)
            known++;
        if (known == r->settings->recorded.lora_count)
            return name;
    }
    return str_format(&r->settings->memory, "%s", base_name);
}

/* The JSON has the words as they were encoded, and every LoRA, also those of a request's list. */
static gesso_status note_loras(recipe *r, gesso_error *err)
{
    job_settings *s = r->settings;
    const json_t *plain = json_at(r->sdcpp, "prompt.positive");
    const size_t count = json_array_size(json_at(r->sdcpp, "loras"));
    if (!json_is_string(plain) || (count == 0 && !json_at(r->sdcpp, "gesso")))
        return GESSO_OK;
    if (count > TAGS_MOST_LORAS)
        return err_fail(err, GESSO_BAD_FILE, "it names more than %d LoRAs", TAGS_MOST_LORAS);
    named_lora *loras = mem_arena_alloc(&s->memory, count + 1, sizeof *loras);
    s->recorded.loras = loras;
    s->recorded.plain_prompt = str_format(&s->memory, "%s", json_string_value(plain));
    if (!loras || !s->recorded.plain_prompt)
        return err_no_memory(err);
    for (size_t i = 0; i < count; i++, s->recorded.lora_count++) {
        const json_t *lora = json_item_at(r->sdcpp, "loras", i);
        const char *path = json_string_at(lora, "path");
        const char *encoder = json_at(lora, "encoder_multiplier") ? "encoder_multiplier" : "multiplier";
        const double strength = json_number_at(lora, "multiplier"),
                     in_encoder = json_number_at(lora, encoder);
        if (fmax(fabs(strength), fabs(in_encoder)) > FLT_MAX)
            return err_fail(err, GESSO_BAD_FILE, "the weight of a LoRA is too large");
        loras[i] = (named_lora){*path ? str_format(&s->memory, "%s", path)
                                      : name_in_tags(r, json_string_at(lora, "name")),
                                (float)strength, (float)in_encoder};
        if (!loras[i].name)
            return err_no_memory(err);
    }
    return GESSO_OK;
}

static gesso_status set_prompts(recipe *r, gesso_error *err)
{
    TRY(set_text(r, "prompt", json_string_at(r->text, "prompt"), err));
    TRY(set(r, "negative_prompt", json_at(r->text, "negative_prompt"), err));

    const bool by_gesso = strncmp(take(r, "Version"), "Gesso", strlen("Gesso")) == 0;
    const json_t *weights = json_at(r->sdcpp, "gesso.prompt_weights");
    TRY(set(r, "sd_cpp_defaults", json_boolean(r->sdcpp && !by_gesso), err));
    return set(r, "prompt_weights",
               weights ? weights : json_boolean(!by_gesso && !take_if(r, "Emphasis", "None")), err);
}

/* ---- Files ---- */

static void warn_unless(const recipe *r, bool given, const char *what, const json_t *file, const char *name)
{
    if (!given && json_is_string(file))
        tell(&r->settings->listener, TELL_WARNING,
             "the picture was made with the %s '%.200s', which it does not hold. Name it with `%s`, or the "
             "result will differ.",
             what, json_string_value(file), name);
}

/* The files of controls, regions and detailers. Regions that are all boxes need none. */
static gesso_status find_steering(recipe *r, gesso_error *err)
{
    job_settings *s = r->settings;
    const json_t *regions = json_at(r->sdcpp, option_named("regions")->member);
    size_t boxes = 0;
    while (json_is_string(json_array_get(regions, boxes)) &&
           steering_read_box(json_string_value(json_array_get(regions, boxes)), &(gesso_region){0}))
        boxes++;
    if (boxes == json_array_size(regions))
        TRY(set(r, "regions", regions, err));
    warn_unless(r, s->request.depth_model, "depth model",
                json_at(r->sdcpp, option_named("depth_model")->member), "depth_model");
    FOR_EACH_OPTION(row) {
        const json_t *files = option_repeats(row) && option_names_files(row) && row->member
                                  ? json_at(r->sdcpp, row->member)
                                  : NULL;
        for (size_t i = 0; i < MIN(json_array_size(files), SETTINGS_MOST_REFERENCES); i++)
            warn_unless(r, (int)i < ((const settings_list *)settings_field(s, row))->count, "file",
                        json_array_get(files, i), row->name);
    }
    return GESSO_OK;
}

static gesso_status find_inputs(recipe *r, bool had_init, gesso_error *err)
{
    job_settings *s = r->settings;
    const char *path = NULL;
    const json_t *init = json_at(r->sdcpp, "gesso.init_image"),
                 *upscaler = json_at(r->sdcpp, "gesso.upscale.model");
    if (had_init && !init && !s->init_image)
        tell(&r->settings->listener, TELL_WARNING,
             "the picture was made from an init picture, which it does not hold. Name it with "
             "`init_image`, or the result will differ.");
    warn_unless(r, s->init_image, "init picture", init, "init_image");
    warn_unless(r, s->mask, "mask", json_at(r->sdcpp, "gesso.mask.name"), "mask");
    for (size_t i = 0; i < SETTINGS_MOST_REFERENCES; i++)
        warn_unless(r, (int)i < s->references.count, "reference",
                    json_item_at(json_at(r->sdcpp, "gesso"), "references", i), "references");
    warn_unless(r, s->engine.tiny_autoencoder, "tiny autoencoder", json_at(r->sdcpp, "models.taesd"),
                "tiny_autoencoder");
    warn_unless(r, s->engine.inversions, "folder of inversions", json_at(r->sdcpp, "gesso.inversions"),
                "inversions");

    if (json_is_string(upscaler) && file_stays_inside(json_string_value(upscaler)))
        TRY(folder_find(s, STORE_UPSCALER, &s->memory, json_string_value(upscaler), &path, err));
    if (path)
        TRY(set_text(r, "upscale_model", path, err));
    warn_unless(r, SETTINGS_ORIGIN(s, request.upscale_model), "upscaler", upscaler, "upscale_model");
    return GESSO_OK;
}

static gesso_status note_model(recipe *r, gesso_error *err)
{
    job_settings *s = r->settings;
    s->recorded = (settings_recorded){
        .model = take(r, "Model"),
        .diffusion_model = take(r, "Unet"),
        .text_encoder = take(r, "TE"),
        .autoencoder = take(r, "VAE"),
        .clip_l = str_format(&s->memory, "%s", json_string_at(json_at(r->sdcpp, "models"), "clip_l")),
        .clip_g = str_format(&s->memory, "%s", json_string_at(json_at(r->sdcpp, "models"), "clip_g")),
        .vision_tower =
            str_format(&s->memory, "%s", json_string_at(json_at(r->sdcpp, "models"), "llm_vision"))};
    if (!s->recorded.clip_l || !s->recorded.clip_g || !s->recorded.vision_tower)
        return err_no_memory(err);
    const char *given = s->engine.diffusion_model ? s->engine.diffusion_model : s->engine.model;
    const char *made_by = *s->recorded.diffusion_model ? s->recorded.diffusion_model : s->recorded.model;
    const bool is_folder = given && !*file_base_name(given); /* typed with its slash, which hides its name */
    if (!given || is_folder || has_name(given, made_by) || has_name(given, s->recorded.model)) {
        s->recorded.is_same_model = true;
        TRY(set(r, "prediction", json_at(r->sdcpp, "gesso.prediction"), err));
        return set(r, "variant", json_at(r->sdcpp, "gesso.variant"), err);
    }
    if (*made_by)
        tell(&r->settings->listener, TELL_WARNING, "the picture was made with the model '%.200s'", made_by);
    return GESSO_OK;
}

/* Forge records the second pass's settings even where they are the first's. */
static void take_repeated(recipe *r, const char *label, float first)
{
    if (strtof(json_string_at(r->line, label), NULL) == first)
        take(r, label);
}

static void warn_of_the_rest(recipe *r)
{
    const job_settings *s = r->settings;
    static const char notes[] =
        "Model hash, VAE hash, Lora hashes, TI hashes, Hashes, Civitai resources, Civitai metadata, "
        "Created Date, User, TI, Template, Negative Template";
    char names[1024] = "";
    size_t used = 0;
    take_if(r, "Emphasis", "Original");
    take_if(r, "Hires Module 1", "Use same choices");

    take_repeated(r, "Hires Distilled CFG Scale", s->request.guidance);
    if (json_at(r->sdcpp, "gesso.upscale"))
        json_object_del(r->line, "Postprocess upscaler");
    if (json_at(r->sdcpp, "cache"))
        json_object_set_new(r->line, "cache", json_string("on"));
    for (void *at = json_object_iter(r->line); at && used < sizeof names;
         at = json_object_iter_next(r->line, at))
        if (!str_is_listed(notes, json_object_iter_key(at)))
            used +=
                (size_t)snprintf(names + used, sizeof names - used, "%s%s (%.60s)", used ? ", " : "",
                                 json_object_iter_key(at), json_string_at(r->line, json_object_iter_key(at)));
    if (used > 0)
        tell(&r->settings->listener, TELL_WARNING, "the picture has settings that are not applied: %s",
             names);
}

static gesso_status apply(recipe *r, gesso_error *err)
{
    bool had_init;
    if (json_object_size(r->line) == 0)
        return err_fail(err, GESSO_BAD_FILE,
                        "its parameters have no line of settings that starts with \"Steps:\"");
    TRY(set_rows(r, err));
    TRY(set_size(r, "Size", "width", "height", err));
    TRY(set_sampler(r, err));
    TRY(set_passes(r, &had_init, err));
    TRY(set_prompts(r, err));
    TRY(note_model(r, err));
    TRY(note_loras(r, err));
    double shift;
    if (parse_real("Shift", json_string_at(r->line, "Shift"), 1e-3, 1e3, &shift, NULL) == GESSO_OK &&
        *take(r, "Shift"))
        r->settings->recorded.shift = (float)shift;
    r->settings->recorded.is_format_1 = json_at(r->sdcpp, "gesso") && !json_at(r->sdcpp, "gesso.format");
    if (r->settings->recorded.is_format_1)
        TRY(migrate_options(r->settings, r->sdcpp, err));
    TRY(find_inputs(r, had_init, err));
    TRY(find_steering(r, err));
    warn_of_the_rest(r);
    return GESSO_OK;
}

gesso_status recipe_read(job_settings *s, json_t *infotext, gesso_error *err)
{
    recipe r = {s, infotext, json_object_get(infotext, "settings"), json_at(infotext, "sdcpp")};
    const gesso_status status = apply(&r, err);
    settings_settle(s);
    return status;
}

gesso_status recipe_apply(job_settings *s, gesso_error *err)
{
    json_t *infotext;
    TRY(infotext_load(s->from, &infotext, err));
    const gesso_status status = recipe_read(s, infotext, err);
    json_decref(infotext);
    return status == GESSO_OK ? status : err_blame(err, "`from_picture` %s", s->from);
}
