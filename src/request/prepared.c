#include "request/prepared.h"

#include "base/file.h"
#include "base/str.h"
#include "base/utf8.h"
#include "request/folder.h"
#include "request/migrate.h"
#include "request/prompt_file.h"
#include "store/extras.h"

#include <math.h>
#include <string.h>
#include <strings.h>

enum {
    LARGE_AREAS = 4
}; /* a picture of more than this many times the model's own area is too large to paint */

/* ---- Files ---- */

struct prepared_picture {
    gesso_picture *picture;
    struct prepared_picture *next;
};

gesso_status prepared_keep(prepared_job *job, gesso_picture *picture, gesso_error *err)
{
    struct prepared_picture *kept = mem_arena_alloc(&job->memory, 1, sizeof *kept);
    if (!kept) {
        gesso_picture_free(picture);
        return err_no_memory(err);
    }
    *kept = (struct prepared_picture){picture, job->owned};
    job->owned = kept;
    return GESSO_OK;
}

void prepared_drop_pictures(prepared_job *job)
{
    static const gesso_image gone = {0};
    for (; job->owned; job->owned = job->owned->next)
        gesso_picture_free(job->owned->picture);
    job->init_image = job->mask = NULL;
    for (int i = 0; i < job->control_count; i++)
        job->controls[i].image = job->controls[i].mask = NULL;
    for (int i = 0; i < job->region_count; i++)
        job->regions[i].mask = NULL;
    job->request.init_image = job->request.init_image ? &gone : NULL;
    job->request.mask = job->request.mask ? &gone : NULL;
}

gesso_status prepared_load_picture(prepared_job *job, const char *label, const char *path,
                                   gesso_colours colours, const gesso_picture **picture, gesso_error *err)
{
    gesso_picture *loaded;
    if (!path || *picture)
        return GESSO_OK;
    if (gesso_picture_load(path, colours, INT64_MAX, &loaded, err) != GESSO_OK)
        return err_blame(err, "%s", label);
    TRY(prepared_keep(job, loaded, err));
    *picture = loaded;
    return GESSO_OK;
}

gesso_status prepared_find_extra(prepared_job *job, store_kind kind, const char **path, gesso_error *err)
{
    const job_settings *s = job->settings;
    return s->manners->finds_models
               ? extras_resolve(s->models_folder, kind, path, &job->memory, &s->listener, err)
               : GESSO_OK;
}

/* The keys of `reference_args` that the library reads. */
static const char *const passed_keys[] = {
    "preset",          "ref_index_mode", "pass_to_dit",  "pass_to_vlm", "force_ref_timestep_zero",
    "vlm_resize_mode", "vlm_size",       "vlm_min_size", "vlm_max_size"};

/* One "key=value" of `reference_args`. `passed` keeps the last of each of those keys. */
static gesso_status read_reference_argument(prepared_job *job, const parse_entry *e, bool *resize,
                                            parse_entry passed[COUNT(passed_keys)], gesso_error *err)
{
    static const char yes[] = "1, true, on, yes", no[] = "0, false, off, no";
    if (strcmp(e->key, "vae_input_max_pixels") == 0)
        return parse_int("`reference_args` vae_input_max_pixels", e->value, 1,
                         SETTINGS_MOST_SIDE * SETTINGS_MOST_SIDE, &job->reference_pixels, err);
    if (strcmp(e->key, "resize_before_vae") == 0 &&
        (str_is_listed(yes, e->value) || str_is_listed(no, e->value))) {
        *resize = str_is_listed(yes, e->value);
        return GESSO_OK;
    }
    for (size_t i = 0; i < COUNT(passed_keys); i++) {
        if (strcmp(e->key, passed_keys[i]) == 0) {
            passed[i] = *e;
            return GESSO_OK;
        }
    }
    return err_fail(err, GESSO_UNSUPPORTED, "`reference_args` %s=%s: Gesso does not support it", e->key,
                    e->value);
}

static gesso_status load_references(prepared_job *job, gesso_error *err)
{
    const job_settings *s = job->settings;
    bool resize = !s->keep_reference_size;
    job->reference_pixels = s->request.reference_pixels;
    parse_entry passed[COUNT(passed_keys)] = {0};
    for (const char *list = s->request.reference_args; list && *list;) {
        parse_entry e;
        TRY(parse_next_entry("`reference_args`", &list, &e, err));
        TRY(read_reference_argument(job, &e, &resize, passed, err));
    }
    for (const parse_entry *e = passed; e < passed + COUNT(passed); e++) {
        const char *before = job->reference_args;
        if (*e->key && !(job->reference_args = str_format(&job->memory, "%s%s%s=%s", before ? before : "",
                                                          before ? "," : "", e->key, e->value)))
            return err_no_memory(err);
    }
    if (!resize)
        job->reference_pixels = SETTINGS_MOST_SIDE * SETTINGS_MOST_SIDE;
    for (int i = 0; i < s->references.count; i++) {
        const gesso_picture *picture = s->references.pictures[i];
        TRY(prepared_load_picture(job, "`references`", s->references.items[i],
                                  settings_colours(s, GESSO_COLOURS_SRGB), &picture, err));
        job->references[i] = picture->image;
    }
    return GESSO_OK;
}

static gesso_status find_hires_upscaler(prepared_job *job, gesso_error *err)
{
    const job_settings *s = job->settings;
    const char *name = s->request.hires_upscaler;
    char choices[OPTION_CHOICES_BYTES];
    job->hires_upscaler = parse_list_item(GESSO_LIST_UPSCALERS, name);
    if (job->hires_upscaler)
        return GESSO_OK;
    const bool trusted = SETTINGS_TRUST(s, request.hires_upscaler);
    if ((trusted || file_stays_inside(name)) &&
        folder_find(s, STORE_UPSCALER, &job->memory, name, &job->hires_upscaler, err) != GESSO_OK)
        return err_blame(err, "`hires_upscaler`");
    if (!job->hires_upscaler && trusted && file_size(name) >= 0)
        job->hires_upscaler = name;
    if (!job->hires_upscaler && SETTINGS_ORIGIN(s, request.hires_upscaler) == ORIGIN_PICTURE)
        tell(&s->listener, TELL_WARNING,
             "the picture was enlarged with '%.200s', which is not in `upscaler_folder`. Name an "
             "upscaler with `hires_upscaler`, or the result will differ.",
             name);
    else if (!job->hires_upscaler)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "`hires_upscaler`: '%.200s' is not one of [%s], nor a file in `upscaler_folder` '%s'",
                        name,
                        option_choices(&(option){.kind = OPTION_NAME, .list = GESSO_LIST_UPSCALERS}, choices),
                        s->upscaler_folder ? s->upscaler_folder : "");
    return GESSO_OK;
}

/* Whether the user set it for this job, and would want to hear that it has no effect. */
static bool is_typed(const job_settings *s, const option *row)
{
    const option_origin origin = s->origins[row->field];
    return s->manners->warns_of_idle && !s->is_request && (origin == ORIGIN_USER || origin == ORIGIN_LINE);
}

static gesso_status check_combination(const job_settings *s, gesso_error *err)
{
    FOR_EACH_OPTION(row)
        if (is_typed(s, row) && !settings_give_effect(s, row) && !(s->hires && strstr(row->needs, "hires")))
            tell(&s->listener, TELL_WARNING, "`%s` without `%.*s` changes nothing", row->name,
                 (int)strcspn(row->needs, ","), row->needs);
    if (s->hires && !settings_have_hires(s))
        tell(&s->listener, TELL_WARNING, "`hires_upscaler` None turns the second pass off");
    if (s->request.prompt && !*s->request.prompt)
        tell(&s->listener, TELL_WARNING, "the prompt is empty");
    if (s->mask && !s->init_image)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "`mask` needs the picture to repaint. Give it as `init_image`.");
    return GESSO_OK;
}

/* The library takes the mask and its policy as two more options. */
static gesso_status join_cache_options(prepared_job *job, gesso_error *err)
{
    const job_settings *s = job->settings;
    char *mask = (char *)str_format(&job->memory, "%s", s->cache_mask ? s->cache_mask : ""), *end = mask;
    if (!mask)
        return err_no_memory(err);
    for (const char *at = mask; *at; at++)
        if (*at != ',' && *at != ' ')
            *end++ = *at;
    *end = '\0';
    job->cache_args = str_format(
        &job->memory, "%s%s%s%s%s", s->request.cache_args ? s->request.cache_args : "", *mask ? ",mask=" : "",
        mask, s->cache_policy ? ",policy=" : "", s->cache_policy ? s->cache_policy : "");
    return job->cache_args ? GESSO_OK : err_no_memory(err);
}

/* The picture records these in JSON, which would fail only once it had been made. */
static gesso_status check_recorded_texts(const job_settings *s, gesso_error *err)
{
    FOR_EACH_OPTION(row) {
        const bool is_words =
            row->kind == OPTION_LIST || row->kind == OPTION_RULES || (row->traits & OPTION_EMPTY_IS_SET);
        const char *text = is_words ? *(const char *const *)settings_field(s, row) : NULL;
        if (text && !utf8_is_text(text, strlen(text)))
            return err_fail(err, GESSO_BAD_FILE, "`%s`: the text is not UTF-8", row->name);
    }
    return GESSO_OK;
}

/* The engine finds tags in `lora_folder` alone, which may be a list of files. */
static gesso_status list_tag_files(prepared_job *job, gesso_error *err)
{
    const char *list = "";
    bool is_needed = false;
    for (int i = 0; list && i < job->tagged.count; i++) {
        const char *path = job->tagged.items[i].path;
        is_needed |= !file_name_within(job->settings->request.lora_folder, path);
        list = str_format(&job->prompt_memory, "%s%s\n", list, path);
    }
    job->tag_files = is_needed && job->settings->uses_library ? list : NULL;
    return list ? GESSO_OK : err_no_memory(err);
}

/* A picture's JSON says which words and files made it, whatever its tags would mean today. */
static gesso_status take_tags(prepared_job *job, bool has_comments, gesso_error *err)
{
    const job_settings *s = job->settings;
    const option_origin origin = SETTINGS_ORIGIN(s, request.prompt);
    const bool is_recorded = s->recorded.plain_prompt && origin <= ORIGIN_PICTURE;
    const char *second = s->request.hires_prompt, *plain;
    job->prompt = is_recorded ? s->recorded.plain_prompt : s->request.prompt ? s->request.prompt : "";
    for (int i = 0; is_recorded && i < s->recorded.lora_count; i++)
        TRY(tags_add_lora(s, ORIGIN_PICTURE, &job->prompt_memory, &job->loras, s->recorded.loras[i], err));
    const bool has_second = settings_have_hires(s) && second && *second;
    job->keeps_tags = has_second || detailers_have_tags(s);
    if (!job->keeps_tags)
        return is_recorded ? GESSO_OK
                           : tags_take_all(s, origin, job->prompt, has_comments, &job->prompt_memory,
                                           &job->prompt, &job->loras, err);
    TRY(tags_take_all(s, is_recorded ? ORIGIN_PICTURE : origin, job->prompt, has_comments,
                      &job->prompt_memory, &plain, &job->tagged, err));
    for (int i = 0; i < s->detailer.prompts.count && s->detailer.files.count > 0; i++)
        TRY(tags_take_all(s, SETTINGS_ORIGIN(s, detailer.prompts), s->detailer.prompts.items[i], has_comments,
                          &job->prompt_memory, &plain, &job->tagged, err));
    if (has_second)
        TRY(tags_take_all(s, SETTINGS_ORIGIN(s, request.hires_prompt), second, has_comments,
                          &job->prompt_memory, &plain, &job->tagged, err));
    return list_tag_files(job, err);
}

/* Replaces the job's settings by a copy in which each prompt is as picture `index` has it. */
static gesso_status pick_prompts(prepared_job *job, int index, gesso_error *err)
{
    job_settings *picked =
        job->unpicked ? (job_settings *)job->settings : mem_arena_alloc(&job->memory, 1, sizeof *picked);
    if (!picked)
        return err_no_memory(err);
    job->unpicked = job->unpicked ? job->unpicked : job->settings;
    settings_derive(picked, job->unpicked);
    job->settings = picked;
    return wildcards_pick(&job->wildcards, &job->prompt_memory, picked,
                          picked->request.seed + (uint64_t)index, err);
}

static gesso_status find_model(prepared_job *job, const char *name, const char **path, gesso_error *err)
{
    const job_settings *s = job->settings;
    const option *row = option_named(name);
    const bool is_used = *(const char *const *)settings_field(s, row) && settings_give_effect(s, row);
    return is_used ? settings_find_other_model(s, row, &job->memory, path, err) : GESSO_OK;
}

void prepared_init(prepared_job *job, const job_settings *s)
{
    *job = (prepared_job){.settings = s,
                          .memory.heap = &job->heap,
                          .prompt_memory.heap = &job->heap,
                          .wildcards.memory = &job->memory};
}

gesso_status prepared_load(prepared_job *job, gesso_error *err)
{
    const job_settings *s = job->settings;
    TRY(check_combination(s, err));
    TRY(check_recorded_texts(s, err));
    TRY(join_cache_options(job, err));
    job->given_loras = job->loras;
    if (wildcards_are_used(s))
        TRY(pick_prompts(job, 0, err));
    s = job->settings;
    job->tags_wait = tags_follow_a_hash(s->request.prompt) || tags_follow_a_hash(s->request.hires_prompt);
    if (!job->tags_wait)
        TRY(take_tags(job, false, err));
    TRY(find_model(job, "hires_model", &job->hires_model, err));
    TRY(find_model(job, "refiner", &job->refiner, err));
    TRY(prepared_load_picture(job, "`init_image`", s->init_image, settings_colours(s, GESSO_COLOURS_OWN),
                              &job->init_image, err));
    TRY(prepared_load_picture(job, "`mask`", s->mask, GESSO_COLOURS_IGNORED, &job->mask, err));
    TRY(steering_load(job, err));
    TRY(detailers_load(job, err));
    if (s->references.count > 0)
        TRY(load_references(job, err));
    return settings_have_hires(s) && s->request.hires_upscaler ? find_hires_upscaler(job, err) : GESSO_OK;
}

void prepared_clear(prepared_job *job)
{
    prepared_drop_pictures(job);
    mem_arena_clear(&job->prompt_memory);
    mem_arena_clear(&job->memory);
    *job = (prepared_job){0};
}

/* ---- The request ---- */

static void set_prompt(gesso_request *r, const prepared_job *job)
{
    r->prompt = job->prompt;
    r->loras = job->loras.count > 0 ? job->loras.items : NULL;
    r->lora_encoder_strengths = job->loras.encoder_strengths;
    r->lora_count = job->loras.count;
    r->lora_folder = job->tag_files ? job->tag_files
                     : job->keeps_tags && job->settings->request.lora_folder
                         ? job->settings->request.lora_folder
                         : "";
}

static void set_files(gesso_request *r, const prepared_job *job)
{
    set_prompt(r, job);
    r->hires_model = job->hires_model;
    r->refiner = job->refiner;
    r->init_image = job->init_image ? &job->init_image->image : NULL;
    r->init_profile = job->init_image ? job->init_image->profile : NULL;
    r->init_profile_bytes = job->init_image ? job->init_image->profile_bytes : 0;
    r->mask = job->mask ? &job->mask->image : NULL;
    r->reference_count = job->settings->references.count;
    r->references = r->reference_count > 0 ? job->references : NULL;
    r->reference_pixels = job->reference_pixels;
    r->reference_args = job->reference_args;
    r->cache_args = job->cache_args;
    r->clip_vision = job->clip_vision;
    r->depth_model = job->depth_model;
    r->controls = job->controls;
    r->control_count = job->control_count;
    r->regions = job->regions;
    r->region_count = job->region_count;
    r->outpaint_left = job->outpaint[PREPARED_LEFT];
    r->outpaint_right = job->outpaint[PREPARED_RIGHT];
    r->outpaint_top = job->outpaint[PREPARED_TOP];
    r->outpaint_bottom = job->outpaint[PREPARED_BOTTOM];
}

/* Only the sides of the init picture, after any outpainting. */
static gesso_image grown_init(const gesso_request *r)
{
    return (gesso_image){.width = r->init_image->width + r->outpaint_left + r->outpaint_right,
                         .height = r->init_image->height + r->outpaint_top + r->outpaint_bottom};
}

/* Unless both sides are given, the first picture may supply them. With `only_masked` the size is that of the
 * repainted area, which has nothing to do with the picture's. */
static gesso_status set_size(prepared_job *job, double own_area, int multiple, gesso_error *err)
{
    const job_settings *s = job->settings;
    gesso_request *r = &job->request;
    const int given_width = s->request.width, given_height = s->request.height;
    const gesso_image *hint =
        s->control.images.count > 0 && r->control_count > 0 ? r->controls[0].image : NULL;
    const gesso_image init = r->init_image ? grown_init(r) : (gesso_image){0};
    const gesso_image *first = r->only_masked                      ? NULL
                               : r->init_image                     ? &init
                               : r->references                     ? r->references
                               : s->manners->size == SIZE_IN_SHAPE ? hint
                                                                   : NULL;
    if (!first || (given_width && given_height) || s->manners->size == SIZE_OF_MODEL)
        return GESSO_OK;
    const bool in_shape = s->manners->size == SIZE_IN_SHAPE;
    const double scale = in_shape && given_width    ? (double)given_width / first->width
                         : in_shape && given_height ? (double)given_height / first->height
                                                    : 1;
    double width = fmax(round(scale * first->width), 1), height = fmax(round(scale * first->height), 1);
    if (in_shape && !r->ad_only && !given_width && !given_height && width * height > LARGE_AREAS * own_area) {
        const double shrink = sqrt(own_area / (width * height));
        job->unlimited_width = first->width;
        job->unlimited_height = first->height;
        width = multiple * fmax(round(shrink * width / multiple), 1);
        height = multiple * fmax(round(shrink * height / multiple), 1);
        tell(&s->listener, TELL_NEWS,
             "%dx%d is far larger than this model's pictures, so it paints at %.0fx%.0f. `width` chooses "
             "another size.",
             first->width, first->height, width, height);
    }
    if (width > SETTINGS_MOST_SIDE || height > SETTINGS_MOST_SIDE)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "the first picture gives a size of %.0fx%.0f, and a side is at most %d. Give `width` "
                        "and `height`.",
                        width, height, SETTINGS_MOST_SIDE);
    r->width = (int)width;
    r->height = (int)height;
    return GESSO_OK;
}

bool prepared_shapes_differ(const prepared_job *job)
{
    const gesso_image *init = &job->init_image->image, *mask = &job->mask->image;
    return (int64_t)mask->width * init->height != (int64_t)mask->height * init->width;
}

/* Front ends of stable-diffusion.cpp count on the size that they ask for. */
static bool resizes_masked(const prepared_job *job)
{
    const job_settings *s = job->settings;
    const gesso_request *r = &job->request;
    if (!r->init_image || !prepared_inpaints(r))
        return false;
    if (SETTINGS_ORIGIN(s, request.mask_resize) || s->manners->size == SIZE_OF_MODEL)
        return r->mask_resize;
    const gesso_image init = grown_init(r);
    return s->manners->resizes_masked &&
           (r->width != init.width || r->height != init.height || (r->mask && prepared_shapes_differ(job)));
}

static void warn_if_idle(const job_settings *s, const char *name, bool is_idle, const char *when,
                         const char *title)
{
    if (is_idle && is_typed(s, option_named(name)))
        tell(&s->listener, TELL_WARNING, "`%s` changes nothing %s%s", name, when, title);
}

static void warn_of_what_the_model_ignores(const job_settings *s, const gesso_request *r,
                                           const json_t *description)
{
    if (r->hires_model || r->refiner) /* which may use them */
        return;
    const char *title = json_string_at(description, "title");
    const bool is_unguided = r->cfg_scale == 1 && isnan(r->hires_cfg_scale) && r->image_cfg_scale == 1 &&
                             !strstr(r->sampler, "cfg_pp") &&
                             !(r->sample_args && strstr(r->sample_args, "guidance_schedule"));
    warn_if_idle(s, "negative_prompt", is_unguided && *r->negative_prompt, "at a `cfg_scale` of 1", "");
    warn_if_idle(s, "guidance", !described_imitates_guidance(description), "in ", title);
    warn_if_idle(s, "clip_skip", r->clip_skip > 0 && described_is_flow(description), "in ", title);
    warn_if_idle(s, "flow_shift", !described_is_flow(description), "in ", title);
}

/* In other families, `flow_shift` is a logarithm or nothing. */
static void apply_recorded_shift(const job_settings *s, gesso_request *r, const json_t *description)
{
    if (s->recorded.shift == 0 || SETTINGS_ORIGIN(s, request.flow_shift))
        return;
    if (str_is_listed("anima, z-image", json_string_at(description, "family")))
        r->flow_shift = s->recorded.shift;
    else
        tell(&s->listener, TELL_WARNING, "the picture has settings that are not applied: Shift (%g)",
             s->recorded.shift);
}

int prepared_runs(const prepared_job *job)
{
    const gesso_request *r = &job->settings->request;
    return job->unpicked && r->variation_strength == 0 ? r->batch_count : 1; /* variations share their seed */
}

gesso_status prepared_pick(prepared_job *job, int index, gesso_request *r, gesso_error *err)
{
    TRY(pick_prompts(job, index, err));
    const job_settings *s = job->settings;
    job->loras = job->given_loras;
    job->tagged.count = 0;
    job->tag_files = NULL;
    TRY(take_tags(job, job->has_comments, err));
    set_prompt(r, job);
    FOR_EACH_OPTION(row) {
        const char *text = row->kind == OPTION_PROMPT ? *(const char *const *)settings_field(s, row) : NULL;
        const char **field = (const char **)settings_field_in(s, r, row);
        if (text && field != &r->prompt && settings_give_effect(s, row))
            *field = text;
    }
    for (int i = 0; i < job->region_count; i++)
        job->regions[i].prompt = s->region_prompts.items[i];
    detailers_take_prompts(job);
    return GESSO_OK;
}

/* So that a missing file is found before any picture is made. It ends with the first picture's. */
static gesso_status try_every_pick(prepared_job *job, gesso_error *err)
{
    for (int i = prepared_runs(job) - 1; i >= 0; i--) {
        mem_arena_clear(&job->prompt_memory);
        TRY(prepared_pick(job, i, &job->request, err));
    }
    return GESSO_OK;
}

gesso_status prepared_describe(prepared_job *job, const gesso_engine *engine, const json_t *description,
                               gesso_error *err)
{
    const job_settings *s = job->settings;
    gesso_request *r = &job->request;
    *r = (gesso_request){.size = sizeof *r};
    gesso_request_defaults(engine, GESSO_DEFAULTS_OFFICIAL, r);
    const double own_area = (double)r->width * r->height;
    if (s->sd_cpp_defaults)
        gesso_request_defaults(engine, GESSO_DEFAULTS_SD_CPP, r);
    const char *usual_upscaler = r->hires_upscaler;
    settings_overlay(s, engine, r);
    job->has_comments = !described_is_flow(description) && r->prompt_weights &&
                        !(r->sample_args && strstr(r->sample_args, "a1111_syntax=0"));
    if (job->tags_wait)
        TRY(take_tags(job, job->has_comments, err));
    set_files(r, job);
    const bool paints_anew =
        s->outpaint || (r->mask && json_is_true(json_at(description, "is_for_inpainting")));
    if (paints_anew && !SETTINGS_ORIGIN(s, request.strength))
        r->strength = 1;
    r->hires_upscaler = job->hires_upscaler ? job->hires_upscaler : usual_upscaler;
    TRY(set_size(job, own_area, (int)fmax(json_number_at(description, "size_multiple"), 1), err));
    r->mask_resize = resizes_masked(job);
    detailers_describe(job);
    apply_recorded_shift(s, r, description);
    warn_of_what_the_model_ignores(s, r, description);
    if (prepared_runs(job) > 1)
        TRY(try_every_pick(job, err));
    return s->recorded.is_format_1 ? migrate_request(s, description, r, &job->memory, err) : GESSO_OK;
}
