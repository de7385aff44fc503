#include "request/settings.h"

#include "base/str.h"
#include "base/suggest.h"
#include "base/system.h"
#include "request/prompt_file.h"

#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <strings.h>

_Static_assert(offsetof(job_settings, origins) <= SETTINGS_FIELD_BYTES, "every field needs an origin");
_Static_assert(offsetof(gesso_request, sigma_count) == offsetof(gesso_request, sigmas) + sizeof(float *) &&
                   offsetof(gesso_request, hires_sigma_count) ==
                       offsetof(gesso_request, hires_sigmas) + sizeof(float *),
               "a count follows its sigmas");

static size_t bytes_of(const option *row)
{
    switch (row->kind) {
    case OPTION_SWITCH:
    case OPTION_INT: return sizeof(int);
    case OPTION_FLOAT: return sizeof(float);
    case OPTION_BYTES:
    case OPTION_SEED: return sizeof(int64_t);
    case OPTION_SIGMAS: return sizeof(float *) + sizeof(int);
    case OPTION_BACKEND: return sizeof(placement);
    default: return option_repeats(row) ? sizeof(settings_list) : sizeof(char *);
    }
}

static void reset(job_settings *s, const option *row)
{
    memset((char *)s + row->field, 0, bytes_of(row));
    s->origins[row->field] = ORIGIN_NONE;
    s->seed_is_random &= settings_field(s, row) != &s->request.seed;
    s->variation_is_random &= settings_field(s, row) != &s->request.variation_seed;
    if (row->usual)
        (void)settings_store(s, s, &(option_use){row, row->name, row->usual, ORIGIN_NONE}, NULL);
}

void settings_init(job_settings *s, const manners *m, listener to)
{
    *s = (job_settings){
        .engine.size = sizeof s->engine, .manners = m, .listener = to, .memory.heap = &s->heap};
    FOR_EACH_OPTION(row)
        reset(s, row);
    s->sd_cpp_defaults = m->peer_defaults;
    s->uses_library = m->finds_models;
    s->dynamic_prompts = m->picks_in_prompts;
}

void settings_derive(job_settings *s, const job_settings *parent)
{
    *s = *parent;
    s->memory = (mem_arena){.heap = &s->heap};
}

void settings_clear(job_settings *s)
{
    mem_arena_clear(&s->memory);
}

/* ---- Setting ---- */

static gesso_status draw(uint64_t *seed, gesso_error *err)
{
    uint32_t drawn;
    if (!os_random(&drawn, sizeof drawn))
        return err_fail(err, GESSO_IO_ERROR, "cannot draw a random seed: %s", strerror(errno));
    *seed = drawn >> 1;
    return GESSO_OK;
}

gesso_status settings_draw_variation(job_settings *s, gesso_error *err)
{
    s->variation_is_random |= !SETTINGS_ORIGIN(s, request.variation_seed);
    return s->variation_is_random ? draw(&s->request.variation_seed, err) : GESSO_OK;
}

gesso_status settings_draw_seed(job_settings *s, gesso_error *err)
{
    TRY(draw(&s->request.seed, err));
    s->seed_is_random = true;
    SETTINGS_ORIGIN(s, request.seed) = (unsigned char)MAX(SETTINGS_ORIGIN(s, request.seed), ORIGIN_USER);
    return GESSO_OK;
}

bool settings_is_sampling(const option *row)
{
    return row->kind == OPTION_NAME &&
           (row->list == GESSO_LIST_SAMPLERS || row->list == GESSO_LIST_SCHEDULERS);
}

bool settings_know_sampling(const option *row, const char *name)
{
    const char *sampler = NULL, *scheduler = NULL;
    *(row->list == GESSO_LIST_SAMPLERS ? &sampler : &scheduler) = name;
    return *name && gesso_resolve_sampling(NULL, &sampler, &scheduler, NULL) == GESSO_OK;
}

/* A sampler's name is kept as it was typed, because its meaning can depend on the model. */
static gesso_status check_word(const option_use *u, const char *word, gesso_error *err)
{
    char buffer[OPTION_CHOICES_BYTES];
    const char *choices = option_choices(u->row, buffer);
    if (settings_is_sampling(u->row) ? settings_know_sampling(u->row, word) : str_is_listed(choices, word))
        return GESSO_OK;
    suggestion nearest = suggest_for(word);
    suggest_among(&nearest, choices);
    return err_fail(err, GESSO_BAD_ARGUMENT, "%s: '%.200s' is not one of [%s]%s%s", u->label, word, choices,
                    *nearest.text ? "." : "", nearest.text);
}

static gesso_status check_modes(const option_use *u, gesso_error *err)
{
    for (const char *at = u->value;; at++) {
        const char *end = at + strcspn(at, ",");
        const char *equals = memchr(at, '=', (size_t)(end - at));
        at = equals ? equals + 1 : at;
        at += strspn(at, " ");
        char mode[32];
        snprintf(mode, sizeof mode, "%.*s", (int)(end - at), at);
        TRY(check_word(u, mode, err));
        if (!*end)
            return GESSO_OK;
        at = end;
    }
}

static gesso_status store_number(const option_use *u, void *field, gesso_error *err)
{
    const option *row = u->row;
    const bool ranged = row->low < row->high;
    if (row->kind == OPTION_INT)
        return parse_int(u->label, u->value, ranged ? (int)row->low : INT_MIN,
                         ranged ? (int)row->high : INT_MAX, field, err);
    if (row->kind == OPTION_BYTES)
        return parse_int64(u->label, u->value, INT64_MIN, INT64_MAX, field, err);
    double value;
    TRY(parse_real(u->label, u->value, ranged ? row->low : -FLT_MAX, ranged ? row->high : FLT_MAX, &value,
                   err));
    *(float *)field = (float)value;
    return GESSO_OK;
}

static gesso_status add_item(const option_use *u, settings_list *list, gesso_error *err)
{
    if (!*u->value && option_names_files(u->row))
        return GESSO_OK;
    if (list->count == SETTINGS_MOST_REFERENCES)
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s takes at most %d %s", u->label, SETTINGS_MOST_REFERENCES,
                        u->row->kind == OPTION_PICTURES ? "pictures" : "values");
    if (u->row->kind == OPTION_NUMBERS)
        TRY(store_number(u, &(float){0}, err));
    if (u->row->kind == OPTION_TEXTS)
        TRY(parse_check_utf8(u->label, u->value, err));
    list->pictures[list->count] = NULL;
    list->items[list->count++] = u->value;
    return GESSO_OK;
}

static gesso_status add_to_list(mem_arena *memory, const option_use *u, const char *before, const char **list,
                                gesso_error *err)
{
    const char separator = u->row->kind == OPTION_RULES ? ';' : ',';
    *list = !*u->value ? before
            : before   ? str_format(memory, "%s%c%s", before, separator, u->value)
                       : u->value;
    return *list || !*u->value ? GESSO_OK : err_no_memory(err);
}

static gesso_status store_text(const option_use *u, const char **field, gesso_error *err)
{
    const option_kind kind = u->row->kind;
    if (kind == OPTION_PATH && u->row->field && !*u->value)
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s needs a path, and this one is empty", u->label);
    if (kind == OPTION_CHOICE || kind == OPTION_NAME)
        TRY(check_word(u, u->value, err));
    if (kind == OPTION_PROMPT)
        TRY(parse_check_utf8(u->label, u->value, err));
    *field = !*u->value && (kind == OPTION_MODEL || kind == OPTION_PATH_OR_NONE || kind == OPTION_PICTURE)
                 ? NULL
                 : u->value;
    return GESSO_OK;
}

/* `extends` says whether a list goes on from what the field holds. */
static gesso_status store(job_settings *s, void *field, bool extends, const option_use *u, gesso_error *err)
{
    switch (u->row->kind) {
    case OPTION_SWITCH:
        *(int *)field = (strcmp(u->value, "false") == 0) == ((u->row->traits & OPTION_TURNS_OFF) != 0);
        return GESSO_OK;
    case OPTION_ON_OFF: return GESSO_OK;
    case OPTION_MODES: return check_modes(u, err);
    case OPTION_INT:
    case OPTION_BYTES:
    case OPTION_FLOAT: return store_number(u, field, err);
    case OPTION_SEED: {
        bool *is_random = field == &s->request.seed ? &s->seed_is_random : &s->variation_is_random;
        TRY(parse_seed(u->label, u->value, field, is_random, err));
        return *is_random ? draw(field, err) : GESSO_OK;
    }
    case OPTION_SIGMAS:
        return parse_reals(&s->memory, u->label, u->value, field, (int *)((const float **)field + 1), err);
    case OPTION_PROMPT_FILE:
        *(field == &s->request.prompt ? &s->prompt_path : &s->negative_prompt_path) = u->value;
        return prompt_file_read(&s->memory, u->label, u->value, field, err);
    case OPTION_PICTURES:
    case OPTION_FILES:
    case OPTION_NUMBERS:
    case OPTION_TEXTS:
        if (!extends && field != &s->references)
            ((settings_list *)field)->count = 0;
        return add_item(u, field, err);
    case OPTION_RULES:
    case OPTION_LIST: return add_to_list(&s->memory, u, extends ? *(const char **)field : NULL, field, err);
    case OPTION_BACKEND: return placement_assign(field, &s->memory, u->label, u->value, err);
    default: return store_text(u, field, err);
    }
}

gesso_status settings_store(job_settings *s, void *base, const option_use *use, gesso_error *err)
{
    settings_list dropped = {0}; /* as large as any field that is dropped */
    const size_t at = use->row->field;
    const bool extends = base != s || s->origins[at] >= use->origin; /* a job's list replaces the user's */
    TRY(store(s, at ? (void *)((char *)base + at) : &dropped, extends, use, err));
    if (base == s)
        s->origins[at] = (unsigned char)use->origin;
    return GESSO_OK;
}

static gesso_status store_one(job_settings *s, option_use u, const json_t *value, gesso_error *err)
{
    const option_kind kind = u.row->kind;
    const bool is_numeric = (kind >= OPTION_INT && kind <= OPTION_SEED) || kind == OPTION_NUMBERS;
    const bool suits = kind == OPTION_SWITCH
                           ? json_is_boolean(value)
                           : json_is_string(value) || (is_numeric && json_is_number(value)) ||
                                 (kind == OPTION_SIGMAS && json_is_array(value));
    if (!suits)
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s needs %s", u.label,
                        kind == OPTION_SWITCH ? "true or false"
                        : is_numeric          ? "a number"
                                              : "a string");
    if (json_is_string(value))
        u.value = str_format(&s->memory, "%s", json_string_value(value));
    else if (json_is_real(value))
        u.value = str_format(&s->memory, "%.*g", kind == OPTION_FLOAT ? 9 : 15, json_real_value(value));
    else
        u.value = json_dump_in(&s->memory, value);
    return u.value ? settings_store(s, s, &u, err) : err_no_memory(err);
}

gesso_status settings_store_json(job_settings *s, option_use use, const json_t *value, gesso_error *err)
{
    if (s->origins[use.row->field] > use.origin)
        return GESSO_OK;
    if (option_repeats(use.row))
        reset(s, use.row);
    if (!option_repeats(use.row) || !json_is_array(value))
        return store_one(s, use, value, err);
    for (size_t i = 0; i < json_array_size(value); i++)
        TRY(store_one(s, use, json_array_get(value, i), err));
    return GESSO_OK;
}

gesso_status settings_set(job_settings *s, option_origin origin, const char *name, const json_t *value,
                          gesso_error *err)
{
    char label[STR_ITEM_BYTES];
    snprintf(label, sizeof label, "`%s`", name);
    return settings_store_json(s, (option_use){option_named(name), label, NULL, origin}, value, err);
}

gesso_status settings_set_text(job_settings *s, option_origin origin, const char *name, const char *text,
                               gesso_error *err)
{
    json_t *value = *text ? json_string_nocheck(text) : NULL;
    const gesso_status status = value   ? settings_set(s, origin, name, value, err)
                                : *text ? err_no_memory(err)
                                        : GESSO_OK;
    json_decref(value);
    return status;
}

void settings_unset(job_settings *s, const char *name)
{
    reset(s, option_named(name));
}

void settings_copy(job_settings *s, const job_settings *from, const option *row)
{
    memcpy((char *)s + row->field, settings_field(from, row), bytes_of(row));
}

void settings_settle(job_settings *s)
{
#define OUTRANKS(a, b) (SETTINGS_ORIGIN(s, request.a) > SETTINGS_ORIGIN(s, request.b))
    if (OUTRANKS(steps, sigmas) || OUTRANKS(scheduler, sigmas))
        settings_unset(s, "sigmas");
    if (OUTRANKS(hires_steps, hires_sigmas))
        settings_unset(s, "hires_sigmas");
    if (OUTRANKS(hires_scale, hires_width) && OUTRANKS(hires_scale, hires_height))
        s->request.hires_width = s->request.hires_height = 0;
#undef OUTRANKS
}

/* ---- Reading ---- */

static bool is_of_request(const option *row)
{
    return row->field - offsetof(job_settings, request) < sizeof(gesso_request);
}

const void *settings_field(const job_settings *s, const option *row)
{
    return (const char *)s + row->field;
}

const void *settings_field_in(const job_settings *s, const gesso_request *r, const option *row)
{
    return is_of_request(row) ? (const char *)r + (row->field - offsetof(job_settings, request))
                              : settings_field(s, row);
}

bool settings_have_hires(const job_settings *s)
{
    return s->hires && !(s->request.hires_upscaler && strcasecmp(s->request.hires_upscaler, "None") == 0);
}

static bool is_on(const job_settings *s, const option *row)
{
    const void *field = settings_field(s, row);
    if (field == &s->hires)
        return settings_have_hires(s);
    if (field == &s->request.cache_mode && s->request.cache_mode)
        return *s->request.cache_mode && !str_is_listed("off, none, disabled", s->request.cache_mode);
    if (option_repeats(row))
        return ((const settings_list *)field)->count > 0;
    return (option_holds_text(row) ? *(const char *const *)field != NULL : *(const int *)field != 0) &&
           settings_give_effect(s, row);
}

bool settings_give_effect(const job_settings *s, const option *row)
{
    char name[STR_ITEM_BYTES];
    for (const char *needs = row->needs; str_next_item(&needs, name);)
        if (is_on(s, option_named(name)))
            return true;
    return !row->needs;
}

gesso_colours settings_colours(const job_settings *s, gesso_colours usual)
{
    return s->request.plain_rgb ? GESSO_COLOURS_IGNORED : usual;
}

/* In stable-diffusion.cpp, three samplers bring their own scheduler. */
static const char *sd_cpp_scheduler(const char *sampler, const char *models_own)
{
    if (str_is_listed("lcm, tcd", sampler))
        return "lcm";
    return strcmp(sampler, "ddim_trailing") == 0 ? "simple" : models_own;
}

void settings_overlay(const job_settings *s, const gesso_engine *engine, gesso_request *r)
{
    const gesso_request usual = *r;
    FOR_EACH_OPTION(row)
        if (is_of_request(row) && (s->origins[row->field] || row->usual) && settings_give_effect(s, row))
            memcpy((void *)settings_field_in(s, r, row), settings_field(s, row), bytes_of(row));

    const char *sampler = s->request.sampler, *scheduler = s->request.scheduler;
    (void)gesso_resolve_sampling(engine, &sampler, &scheduler, NULL); /* both were checked as they were set */
    r->sampler = sampler ? sampler : usual.sampler;
    r->scheduler = scheduler            ? scheduler
                   : s->sd_cpp_defaults ? sd_cpp_scheduler(r->sampler, usual.scheduler)
                                        : usual.scheduler;
    r->variation_seed = s->request.variation_seed; /* which may have been drawn, and not set */
    r->cache_mode = is_on(s, option_named("cache_mode")) ? r->cache_mode : NULL;
    r->seamless_x |= s->circular;
    r->seamless_y |= s->circular;
    r->image_cfg_scale = r->image_cfg_scale < 0 ? 1 : r->image_cfg_scale;
    if (settings_have_hires(s) && r->hires_scale == 0 && (r->hires_width || r->hires_height))
        r->hires_scale = 1; /* a size takes the place of the scale, which then only turns the pass on */
    r->preview = strcmp(s->preview, "proj") == 0  ? GESSO_PREVIEW_LINEAR
                 : strcmp(s->preview, "tae") == 0 ? GESSO_PREVIEW_TINY
                 : strcmp(s->preview, "vae") == 0 ? GESSO_PREVIEW_FULL
                                                  : GESSO_PREVIEW_NONE;
    r->preview_interval = MAX(r->preview_interval, 1);
}

json_t *settings_seed_json(uint64_t seed)
{
    return seed <= INT64_MAX ? json_integer((json_int_t)seed) : json_sprintf("%" PRIu64, seed);
}
