#include "request/dialects/fields.h"

#include "base/str.h"
#include "request/dialects/peer.h"

#include <float.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* ---- Values ---- */

static gesso_status needs(const field *f, const char *what, gesso_error *err)
{
    return err_fail(err, GESSO_BAD_ARGUMENT, "%s needs %s", f->path, what);
}

/* A form has only strings. */
gesso_status fields_int(const field *f, const json_t *value, int low, int high, int *result, gesso_error *err)
{
    char text[32];
    if (json_is_string(value))
        return parse_int(f->path, json_string_value(value), low, high, result, err);
    if (!json_is_number(value))
        return needs(f, "a whole number", err);
    snprintf(text, sizeof text, "%.17g", json_number_value(value));
    return parse_int(f->path, text, low, high, result, err);
}

gesso_status fields_bool(const field *f, const json_t *value, bool *result, gesso_error *err)
{
    const char *text = json_is_string(value) ? json_string_value(value) : "";
    *result = json_is_true(value) || json_number_value(value) != 0 || strcasecmp(text, "true") == 0;
    return *result || json_is_false(value) || json_is_number(value) || strcasecmp(text, "false") == 0
               ? GESSO_OK
               : needs(f, "true or false", err);
}

gesso_status fields_string(const field *f, const json_t *value, const char **result, gesso_error *err)
{
    *result = json_string_value(value);
    return *result ? GESSO_OK : needs(f, "a string", err);
}

/* ---- Options ---- */

gesso_status field_option(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    const size_t bytes = json_is_string(value) ? json_string_length(value) : json_dumpb(value, NULL, 0, 0);
    if (bytes > CLIENT_MOST_TEXT_BYTES) /* it would stay in memory while the request waits */
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s has %zu bytes; the limit is %d MiB", f->path, bytes,
                        CLIENT_MOST_TEXT_BYTES >> 20);
    json_object_set_new(c->field_names, f->detail, json_string(f->path));
    return settings_store_json(
        &c->settings, (option_use){option_named(f->detail), f->path, NULL, ORIGIN_CLIENT}, value, err);
}

gesso_status fields_set_new(client_request *c, const field *f, json_t *value, gesso_error *err)
{
    const gesso_status status = value ? field_option(c, f, value, err) : err_no_memory(err);
    json_decref(value);
    return status;
}

gesso_status field_switch(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    bool on;
    TRY(fields_bool(f, value, &on, err));
    return field_option(c, f, json_boolean(on), err);
}

gesso_status field_opposite(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    bool on;
    TRY(fields_bool(f, value, &on, err));
    return field_option(c, f, json_boolean(!on), err);
}

gesso_status field_size(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    return json_is_number(value) && json_number_value(value) <= 0 ? GESSO_OK : field_option(c, f, value, err);
}

gesso_status field_text(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    return json_is_string(value) && json_string_length(value) == 0 ? GESSO_OK
                                                                   : field_option(c, f, value, err);
}

static gesso_status field_sigmas(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    if (!json_is_array(value))
        return needs(f, "a list of numbers", err);
    return json_array_size(value) == 0 ? GESSO_OK : field_option(c, f, value, err);
}

/* Of steps or pictures, within the server's limit. Where the option takes 0, less than that is 0 too. */
static gesso_status field_count(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    const manners *m = c->settings.manners;
    const option *row = option_named(f->detail);
    const int most = row->traits & OPTION_COUNTS_STEPS ? m->most_steps : m->most_pictures;
    const bool clamps = m->passes_over;
    int given;
    if (row->low == 0 && fields_int(f, value, INT_MIN, 0, &given, NULL) == GESSO_OK)
        return fields_set_new(c, f, json_integer(0), err);
    TRY(fields_int(f, value, clamps ? INT_MIN : 1, clamps ? INT_MAX : most, &given, err));
    const int kept = given < 1 ? 1 : given > most ? most : given;
    if (kept != given)
        client_warn(c, "%s is from 1 to %d, so %d is taken as %d", f->path, most, given, kept);
    return fields_set_new(c, f, json_integer(kept), err);
}

/* Whether it begins as do the names of those samplers and schedulers of other programs that Gesso lacks. */
static bool is_known_elsewhere(const char *name)
{
    static const char *const beginnings[] = {"align",    "ddim", "dpm", "euler", "exp_",
                                             "gradient", "k_",   "res", "sa_",   "seeds"};
    for (size_t i = 0; i < COUNT(beginnings); i++)
        if (strncasecmp(name, beginnings[i], strlen(beginnings[i])) == 0)
            return true;
    return false;
}

/* Clients of stable-diffusion.cpp send placeholders such as "N/A", for which it takes the default. */
gesso_status field_method(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    const char *given;
    TRY(fields_string(f, value, &given, err));
    if (!*given || strcasecmp(given, "default") == 0)
        return GESSO_OK;
    const char *sampler = NULL, *scheduler = NULL;
    *(option_named(f->detail)->list == GESSO_LIST_SCHEDULERS ? &scheduler : &sampler) = given;
    if (!c->settings.manners->passes_over || is_known_elsewhere(given) ||
        gesso_resolve_sampling(NULL, &sampler, &scheduler, NULL) != GESSO_BAD_ARGUMENT)
        return field_option(c, f, value, err);
    client_warn(c, "%s: '%.100s' is unknown, so the default is used", f->path, given);
    return GESSO_OK;
}

/* One rule or several. */
static gesso_status read_rules(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    if (json_array_size(value) > CLIENT_MOST_RULES)
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s takes at most %d rules", f->path, CLIENT_MOST_RULES);
    for (size_t i = 0; i < json_array_size(value); i++)
        TRY(field_text(c, f, json_array_get(value, i), err));
    return json_is_array(value) ? GESSO_OK : field_text(c, f, value, err);
}

/* ---- What is not offered ---- */

gesso_status field_object(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    (void)c;
    return json_is_object(value) ? GESSO_OK : needs(f, "an object", err);
}

bool fields_is_off(const json_t *value)
{
    if (json_is_string(value))
        return json_string_length(value) == 0 ||
               str_is_listed("off, none, None, disabled", json_string_value(value));
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!fields_is_off(json_array_get(value, i)))
            return false;
    json_t *object = (json_t *)value;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        if (!fields_is_off(json_object_iter_value(at)))
            return false;
    return !json_is_true(value) && json_number_value(value) == 0;
}

gesso_status field_lacking(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    (void)c;
    return fields_is_off(value)
               ? GESSO_OK
               : err_fail(err, GESSO_UNSUPPORTED, "%s: Gesso does not support %s", f->path, f->detail);
}

gesso_status fields_decline(client_request *c, const char *outcome, gesso_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    err->status = GESSO_UNSUPPORTED;
    if (!c->settings.manners->passes_over)
        return err->status;
    client_warn(c, "%s, so %s", err->message, outcome);
    return GESSO_OK;
}

/* ---- The request's own ---- */

gesso_status field_model(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    const char *name;
    if (!shelf_has_choice(c->shelf))
        return GESSO_OK;
    TRY(fields_string(f, value, &name, err));
    return *name && strcmp(name, "sd-cpp-local") != 0 ? shelf_choose(c->shelf, name, &c->model, err)
                                                      : GESSO_OK;
}

gesso_status field_save(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    return fields_bool(f, value, &c->is_saved, err);
}

/* `*weight` stays as it is without that member. */
static gesso_status read_weight(const field *f, const json_t *lora, const char *key, float *weight,
                                gesso_error *err)
{
    const json_t *given = json_at(lora, key);
    if (given && !json_is_number(given))
        return needs(f, "a number as each multiplier", err);
    if (json_number_value(given) < -FLT_MAX || json_number_value(given) > FLT_MAX)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the weight of the LoRA '%.200s' is too large",
                        json_string_at(lora, "path"));
    *weight = given ? (float)json_number_value(given) : *weight;
    return GESSO_OK;
}

gesso_status field_loras(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    if (!json_is_array(value) || json_array_size(value) > TAGS_MOST_LORAS)
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s needs a list of at most %d", f->path, TAGS_MOST_LORAS);
    c->job.loras = (tags_loras){0};
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *item = json_array_get(value, i);
        named_lora lora = {.name = json_string_at(item, "path"), .strength = 1};
        if (!*lora.name)
            return needs(f, "a path for each", err);
        if (json_is_true(json_at(item, "is_high_noise")))
            return err_fail(err, GESSO_UNSUPPORTED, "%s: Gesso does not support is_high_noise", f->path);
        TRY(read_weight(f, item, "multiplier", &lora.strength, err));
        lora.encoder_strength = lora.strength;
        TRY(read_weight(f, item, "encoder_multiplier", &lora.encoder_strength, err));
        TRY(tags_add_lora(&c->settings, ORIGIN_CLIENT, &c->job.memory, &c->job.loras, lora, err));
    }
    return GESSO_OK;
}

gesso_status field_format(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    static const char *const formats[][2] = {
        {"png", "png"}, {"jpeg", "jpeg"}, {"jpg", "jpeg"}, {"webp", "webp"}};
    const char *name;
    TRY(fields_string(f, value, &name, err));
    for (size_t i = 0; i < COUNT(formats); i++)
        if (strcasecmp(name, formats[i][0]) == 0) {
            c->format = formats[i][1];
            return GESSO_OK;
        }
    return needs(f, "png, jpeg or webp", err);
}

gesso_status field_quality(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    int given;
    TRY(fields_int(f, value, INT_MIN, INT_MAX, &given, err));
    c->quality = given < 0 ? 0 : given > 100 ? 100 : given;
    return GESSO_OK;
}

/* ---- Tables ---- */

gesso_status fields_read(client_request *c, const field *table, const json_t *body, gesso_error *err)
{
    for (const field *f = table; f->path; f++) {
        const json_t *value = json_at(body, f->path);
        if (value)
            TRY(f->read(c, f, value, err));
    }
    return GESSO_OK;
}

static field_reader *reader_of(const option *row, option_dialect dialect)
{
    if (row->traits & (OPTION_COUNTS_STEPS | OPTION_COUNTS_PICTURES))
        return field_count;
    if ((row->traits & OPTION_ZERO_IS_UNSET) && (dialect == DIALECT_PEER || row->low == 0))
        return field_size;
    if (settings_is_sampling(row))
        return field_method;
    switch (row->kind) {
    case OPTION_SWITCH: return field_switch;
    case OPTION_SIGMAS: return field_sigmas;
    case OPTION_RULES: return read_rules;
    case OPTION_PROMPT: return field_option;
    default:
        return option_holds_text(row) && !(row->traits & OPTION_EMPTY_IS_SET) ? field_text : field_option;
    }
}

gesso_status fields_read_group(client_request *c, int group, option_dialect dialect, const json_t *body,
                               gesso_error *err)
{
    char path[STR_ITEM_BYTES];
    FOR_OPTIONS_IN(&option_groups[group], row)
        for (const char *names = option_names_in(row, dialect);
             !option_names_files(row) && str_next_item(&names, path);) {
            const json_t *value = json_at(body, path);
            if (row->neutral && json_is_string(value) &&
                str_is_listed(row->neutral, json_string_value(value)))
                settings_unset(&c->settings, row->name);
            else if (value)
                TRY(reader_of(row, dialect)(c, &(field){path, NULL, row->name}, value, err));
        }
    return GESSO_OK;
}

gesso_status fields_read_options(client_request *c, option_dialect dialect, const json_t *body,
                                 gesso_error *err)
{
    for (int group = 0; group < GROUP_COUNT; group++)
        TRY(fields_read_group(c, group, dialect, body, err));
    return GESSO_OK;
}

/* Only what remains is kept with the request: a block may hold pictures. */
gesso_status fields_read_prompt(client_request *c, gesso_error *err)
{
    static const char opening[] = "<sd_cpp_extra_args>", closing[] = "</sd_cpp_extra_args>";
    static const field prompt = {"prompt", NULL, "prompt"};
    const json_t *given = json_at(c->body, prompt.path);
    const char *at = "", *start, *end, *first = NULL;
    if (!given)
        return GESSO_OK;
    TRY(fields_string(&prompt, given, &at, err));
    char *text = malloc(strlen(at) + 1), *kept = text;
    if (!text)
        return err_no_memory(err);
    size_t first_bytes = 0;
    while ((start = strstr(at, opening)) != NULL && (end = strstr(start, closing)) != NULL) {
        if (!first) {
            first = start + strlen(opening);
            first_bytes = (size_t)(end - first);
        }
        memcpy(kept, at, (size_t)(start - at));
        kept += start - at;
        at = end + strlen(closing);
    }
    memcpy(kept, at, strlen(at) + 1);
    json_t *rest = json_string_nocheck(text), *extra;
    free(text);
    TRY(fields_set_new(c, &prompt, rest, err));
    if (!first)
        return GESSO_OK;
    TRY(client_parse_json(opening, first, first_bytes, &extra, err));
    const gesso_status status = peer_read_fields(c, extra, err);
    json_decref(extra);
    return status;
}
