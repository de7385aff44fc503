#include "request/metadata.h"

#include "base/disk.h"
#include "base/file.h"
#include "request/folder.h"
#include "request/prepared.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- The JSON. Format 1 is laid out by hand: its text is part of the records of batches. ---- */

/* If a name is not UTF-8, as a path need not be, its bytes outside ASCII become '?'. */
static json_t *plain_text(const char *text)
{
    char plain[PATH_MAX];
    json_t *result = json_string(text);
    snprintf(plain, sizeof plain, "%s", text);
    for (char *c = plain; *c; c++)
        *c = (char)((unsigned char)*c < 0x80 ? *c : '?');
    return result ? result : json_string(plain);
}

/* NULL for none, which json_pack's "o*" leaves out. A folder may be named with a final slash. */
static json_t *name_of(const char *path)
{
    char name[PATH_MAX];
    if (!path)
        return NULL;
    snprintf(name, sizeof name, "%s", path);
    file_trim_separators(name);
    return plain_text(file_base_name(name));
}

static json_t *list_of(const float *values, int count)
{
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(list, json_real(values[i]));
    return list;
}

/* As it was asked for, even of a sampler that adds no noise; else the sampler's own. */
static double eta_of(const gesso_request *r, const json_t *report)
{
    return isnan(r->eta) ? json_number_at(report, "eta") : r->eta;
}

/* Of the whole schedule, however many of them an init picture leaves to run. */
static int steps_of(const gesso_request *r)
{
    return r->sigmas ? r->sigma_count - (r->sigmas[r->sigma_count - 1] == 0) : r->steps;
}

static json_t *describe_sampling(const gesso_request *r, const json_t *report)
{
    return json_pack(
        "{s:i, s:f, s:o, s:{s:f, s:f}, s:s, s:s*, s:o}", "steps", steps_of(r), "eta", eta_of(r, report),
        "flow_shift", isnan(r->flow_shift) ? json_null() : json_real(r->flow_shift), "guidance", "txt_cfg",
        (double)r->cfg_scale, "distilled_guidance", (double)r->guidance, "method", r->sampler, "scheduler",
        r->sigmas ? NULL : r->scheduler, "custom_sigmas", list_of(r->sigmas, r->sigma_count));
}

static json_t *name_within(const char *folder, const char *path)
{
    const char *name = path ? file_name_within(folder, path) : NULL;
    return name ? json_text(name) : name_of(path);
}

static json_t *describe_loras(const job_settings *s, const gesso_request *r)
{
    json_t *list = r->lora_count > 0 ? json_array() : NULL;
    for (int i = 0; i < r->lora_count; i++) {
        const gesso_lora *lora = &r->loras[i];
        const char *path = file_name_within(s->request.lora_folder, lora->path);
        const float in_encoder = r->lora_encoder_strengths ? r->lora_encoder_strengths[i] : lora->strength;
        json_array_append_new(list, json_pack("{s:o, s:f, s:b, s:o*, s:o*}", "name", name_of(lora->path),
                                              "multiplier", (double)lora->strength, "is_high_noise", false,
                                              "path", path ? json_text(path) : NULL, "encoder_multiplier",
                                              in_encoder != lora->strength ? json_real(in_encoder) : NULL));
    }
    return list;
}

static json_t *describe_hires(const job_settings *s, const gesso_request *r)
{
    if (!(r->hires_scale > 0))
        return NULL;
    return json_pack("{s:b, s:o*, s:f, s:i, s:i, s:i, s:f, s:o}", "enabled", true, "upscaler",
                     name_within(s->upscaler_folder, r->hires_upscaler), "scale", (double)r->hires_scale,
                     "target_width", r->hires_width, "target_height", r->hires_height, "steps",
                     r->hires_steps, "denoising_strength", (double)r->hires_strength, "custom_sigmas",
                     list_of(r->hires_sigmas, r->hires_sigma_count));
}

/* What changes the picture and has no place in stable-diffusion.cpp's schema. */
static json_t *describe_own(const job_settings *s, const gesso_request *r)
{
    json_t *references = r->reference_count > 0 ? json_array() : NULL;
    for (int i = 0; i < r->reference_count; i++)
        json_array_append_new(references, name_of(s->references.items[i]));
    json_t *mask = !prepared_inpaints(r)
                       ? NULL
                       : json_pack("{s:o*, s:f, s:b, s:i, s:b}", "name", name_of(s->mask), "blur",
                                   (double)r->mask_blur, "only_masked", r->only_masked, "padding",
                                   s->request.mask_padding, "fill", r->mask_fill);
    json_t *upscale =
        !s->request.upscale_model
            ? NULL
            : json_pack("{s:o, s:i}", "model", name_within(s->upscaler_folder, s->request.upscale_model),
                        "repeats", s->request.upscale_repeats);
    return json_pack("{s:b, s:s*, s:s*, s:o*, s:o*, s:o*, s:o*, s:o*}", "prompt_weights", r->prompt_weights,
                     "type", s->engine.weight_type, "precision", s->engine.precision, "init_image",
                     name_of(s->init_image), "mask", mask, "references", references, "upscale", upscale,
                     "inversions", name_of(s->engine.inversions));
}

/* Takes both, and gives NULL if either is. */
static json_t *add_members(json_t *root, json_t *members)
{
    const int failed = json_object_update_recursive(root, members);
    json_decref(members);
    if (failed)
        json_decref(root);
    return failed ? NULL : root;
}

/* Few pictures have these. Takes `root`. */
static json_t *add_extras(json_t *root, const job_settings *s, const gesso_request *r)
{
    json_t *extras = json_pack(
        "{s:{s:s*, s:{s:o*}}, s:o*, s:o*, s:s*, s:{s:s*, s:s*, s:s*}}", "sampling", "extra_sample_args",
        r->sample_args, "guidance", "img_cfg", r->image_cfg_scale != 1 ? json_real(r->image_cfg_scale) : NULL,
        "circular_x", r->seamless_x ? json_true() : NULL, "circular_y", r->seamless_y ? json_true() : NULL,
        "image_preprocess", r->preprocess, "gesso", "type_rules", s->engine.type_rules, "cache_mode",
        r->cache_mode, "cache_option", r->cache_mode ? r->cache_args : NULL);
    return add_members(root, extras);
}

/* Whether a row's value is worth recording, if the layout above has not. */
static bool is_to_record(const job_settings *s, const option *row, const json_t *root, const json_t *value)
{
    return row->member && !json_at(root, row->member) && settings_give_effect(s, row) &&
           !json_is_null(value) && !(json_is_string(value) && json_string_length(value) == 0) &&
           !(option_repeats(row) && json_array_size(value) == 0) &&
           (row->needs ||
            !(json_is_false(value) || (json_is_integer(value) && json_integer_value(value) == 0)));
}

/* Files have their base names. */
static json_t *value_to_record(const option *row, const void *field)
{
    const char *path =
        row->kind == OPTION_MODEL || row->kind == OPTION_PATH_OR_NONE ? *(const char *const *)field : NULL;
    if (!option_repeats(row) || !option_names_files(row))
        return path ? name_of(path) : option_json(row, field);
    const settings_list *files = field;
    json_t *names = json_array();
    for (int i = 0; i < files->count; i++)
        json_push(&names, name_of(files->items[i]));
    return names;
}

/* Format 2 adds the model's variant, and every other row of the table that has a member. Those that have a
 * label go into `labelled` too. Takes `root`. */
static json_t *add_format_2(json_t *root, const job_settings *s, const gesso_request *r, const json_t *report,
                            json_t *labelled)
{
    root = add_members(root, json_pack("{s:{s:i, s:s*, s:s*}}", "gesso", "format", 2, "variant",
                                       json_string_value(json_object_get(report, "variant")), "prediction",
                                       json_string_value(json_object_get(report, "prediction"))));
    job_settings used = *s;
    used.request.refiner = r->refiner; /* which a picture may have named in vain */
    FOR_EACH_OPTION(row) {
        json_t *value = value_to_record(row, settings_field_in(s, r, row));
        if (is_to_record(&used, row, root, value) &&
            (!json_set_at(root, row->member, json_incref(value)) ||
             (row->label && json_object_set(labelled, row->label, value) != 0))) {
            json_decref(root);
            root = NULL;
        }
        json_decref(value);
    }
    return root;
}

static json_t *describe_reference_arguments(const gesso_request *r)
{
    const char *rest = r->reference_args;
    if (!r->reference_pixels)
        return rest ? json_text(rest) : NULL;
    return json_sprintf("vae_input_max_pixels=%d%s%s", r->reference_pixels, rest ? "," : "",
                        rest ? rest : "");
}

/* Everything but the seed, which need not fit jansson's signed integers. */
static json_t *describe(const job_settings *s, const gesso_request *r, const json_t *report,
                        const char *version)
{
    json_t *generator = s->manners->peer_wording
                            ? json_pack("{s:s, s:s+, s:s}", "name", "stable-diffusion.cpp", "version",
                                        "gesso-", version, "commit", "unknown")
                            : json_pack("{s:s, s:s}", "name", "Gesso", "version", version);
    json_t *prompt = json_pack("{s:s, s:s}", "positive", r->prompt, "negative",
                               r->negative_prompt ? r->negative_prompt : "");
    json_t *models = json_pack(
        "{s:o*, s:o*, s:o*, s:o*, s:o*, s:o*, s:o*, s:o*}", "model",
        name_of(s->model_name ? s->model_name : s->engine.model), "llm", name_of(s->engine.text_encoder),
        "llm_vision", name_of(r->reference_count > 0 ? s->engine.vision_tower : NULL), "clip_l",
        name_of(s->engine.clip_l), "clip_g", name_of(s->engine.clip_g), "diffusion_model",
        name_of(s->engine.diffusion_model), "vae", name_of(s->engine.autoencoder), "taesd",
        name_of(s->engine.tiny_previews_only ? NULL : s->engine.tiny_autoencoder));
    return json_pack(
        "{s:s, s:s, s:o, s:i, s:i, s:o, s:o, s:o, s:i, s:f, s:s, s:s*, s:o*, s:o*, s:o*, s:o}", "schema",
        "sdcpp.image.params/v1", "mode", "img_gen", "generator", generator, "width", r->width, "height",
        r->height, "prompt", prompt, "sampling", describe_sampling(r, report), "models", models, "clip_skip",
        s->request.clip_skip, "strength", (double)(r->init_image ? r->strength : s->request.strength), "rng",
        r->rng, "sampler_rng", r->sampler_rng, "ref_image_args", describe_reference_arguments(r), "loras",
        describe_loras(s, r), "hires", describe_hires(s, r), "gesso", describe_own(s, r));
}

/* ---- The line of settings ---- */

/* A name that could pass for more settings is quoted, as A1111 does. */
static void print_name(byte_buffer *out, const char *label, const json_t *name)
{
    const char *text = json_string_value(name);
    buffer_print(out, "%s: ", label);
    if (text && (strpbrk(text, ",:\"\r\n") || *text == '[' || *text == '{'))
        json_print(out, name, JSON_ENCODE_ANY);
    else if (text)
        buffer_print(out, "%s", text);
    buffer_print(out, ", ");
}

static void print_member(byte_buffer *out, const char *label, const json_t *root, const char *path)
{
    if (json_at(root, path))
        print_name(out, label, json_at(root, path));
}

static void print_passes(byte_buffer *out, const gesso_request *r, const json_t *root)
{
    const bool hires = r->hires_scale > 0;
    if (r->init_image || hires)
        buffer_print(out, "Denoising strength: %g, ", r->init_image ? r->strength : r->hires_strength);
    if (prepared_inpaints(r))
        buffer_print(out, "Mask blur: %g, ", r->mask_blur);
    if (r->mask_invert)
        buffer_print(out, "Mask mode: Inpaint not masked, ");
    if (r->mask_fill)
        buffer_print(out, "Masked content: fill, ");
    if (r->only_masked)
        buffer_print(out, "Inpaint area: Only masked, Masked area padding: %d, ", r->mask_padding);
    if (hires && (r->hires_width || r->hires_height))
        buffer_print(out, "Hires resize: %dx%d, ", r->hires_width, r->hires_height);
    else if (hires)
        buffer_print(out, "Hires upscale: %g, ", r->hires_scale);
    if (hires && r->hires_steps)
        buffer_print(out, "Hires steps: %d, ", r->hires_steps);
    print_member(out, "Hires upscaler", root, "hires.upscaler");
    print_member(out, "Postprocess upscaler", root, "gesso.upscale.model");
}

static void print_settings(byte_buffer *out, const job_settings *s, const gesso_request *r,
                           const json_t *report, const json_t *root, json_t *labelled)
{
    buffer_print(out, "Steps: %d, CFG scale: %f, Guidance: %f, Eta: %f, Seed: %" PRIu64 ", Size: %dx%d, ",
                 steps_of(r), r->cfg_scale, r->guidance, eta_of(r, report), r->seed, r->width, r->height);
    if (r->variation_strength > 0)
        buffer_print(out, "Variation seed: %" PRIu64 ", Variation seed strength: %.9g, ", r->variation_seed,
                     option_decimal(r->variation_strength));
    print_name(out, "Model", json_at(root, "models.model"));
    print_member(out, "RNG", root, "rng");
    print_member(out, "Sampler RNG", root, "sampler_rng");
    buffer_print(out, "Sampler: %s", r->sampler);
    for (int i = 0; i < r->sigma_count; i++)
        buffer_print(out, "%s%.4f", i ? ", " : ", Custom Sigmas: [", r->sigmas[i]);
    if (r->sigmas)
        buffer_print(out, "], ");
    else
        buffer_print(out, " %s, ", r->scheduler);
    print_member(out, "TE", root, "models.llm");
    print_member(out, "Unet", root, "models.diffusion_model");
    print_member(out, "VAE", root, "models.vae");
    if (s->request.clip_skip != -1)
        buffer_print(out, "Clip skip: %d, ", s->request.clip_skip);
    print_passes(out, r, root);
    for (void *at = json_object_iter(labelled); at; at = json_object_iter_next(labelled, at)) {
        const json_t *value = json_object_iter_value(at);
        if (json_is_string(value))
            print_name(out, json_object_iter_key(at), value);
        else
            buffer_print(out, "%s: %g, ", json_object_iter_key(at),
                         json_is_true(value) ? 1 : json_number_value(value));
    }
    if (s->manners->peer_wording)
        buffer_print(out, "Version: stable-diffusion.cpp, ");
    else
        buffer_print(out, "Version: Gesso %s, ", json_string_value(json_at(root, "generator.version")));
}

/* Takes `root`. */
static gesso_status print_all(const job_settings *s, const gesso_request *request, const json_t *report,
                              json_t *root, json_t *labelled, char **text, gesso_error *err)
{
    byte_buffer out = {.heap = &(mem_heap){0}, .failed = !root};
    if (root) {
        buffer_print(&out, "%s\n", s->request.prompt ? s->request.prompt : "");
        if (request->negative_prompt && *request->negative_prompt)
            buffer_print(&out, "Negative prompt: %s\n", request->negative_prompt);
        print_settings(&out, s, request, report, root, labelled);
        buffer_print(&out, "SDCPP: {");
        json_print(&out, root, JSON_COMPACT | JSON_EMBED | JSON_REAL_PRECISION(9));
        buffer_print(&out, ",\"seed\":%" PRIu64 "}", request->seed);
    }
    json_decref(root);
    *text = buffer_take_text(&out);
    return *text ? GESSO_OK : err_no_memory(err);
}

gesso_status metadata_format(const job_settings *s, const gesso_request *request, const json_t *report,
                             char **text, gesso_error *err)
{
    job_settings applied = *s;
    if (json_is_true(json_object_get(report, "rescued")))
        applied.request.upscale_model = NULL;
    s = &applied;
    json_t *root = add_extras(describe(s, request, report, gesso_version()), s, request);
    json_t *labelled = json_object();
    const gesso_status status =
        print_all(s, request, report, add_format_2(root, s, request, report, labelled), labelled, text, err);
    json_decref(labelled);
    return status;
}

gesso_status metadata_format_1(const job_settings *s, const gesso_request *request, char **text,
                               gesso_error *err)
{
    job_settings old = *s;
    gesso_request r = *request;
    old.request.lora_folder = old.upscaler_folder = NULL; /* files had only their base names */
    r.prompt_weights = s->request.prompt_weights;
    return print_all(&old, &r, NULL, add_extras(describe(&old, &r, NULL, "0.1.0"), &old, &r), NULL, text,
                     err);
}

bool metadata_fits_format_1(const job_settings *s, const gesso_request *request)
{
    json_t *root = add_extras(describe(s, request, NULL, "0.1.0"), s, request);
    bool fits = true;
    FOR_EACH_OPTION(row) {
        json_t *value = option_json(row, settings_field_in(s, request, row));
        if (s->origins[row->field] && is_to_record(s, row, root, value) &&
            util_starts_with(row->member, "gesso."))
            fits &= json_is_false(value);
        json_decref(value);
    }
    json_decref(root);
    return fits;
}
