/* What can be told from a row alone. */
#include "request/options.h"

#include "base/str.h"
#include "request/settings.h"

#include <float.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

const option *option_named(const char *name)
{
    FOR_EACH_OPTION(row)
        if (row->name && strcmp(row->name, name) == 0)
            return row;
    return NULL;
}

const char *option_names_in(const option *row, option_dialect dialect)
{
    const char *const names[] = {row->peer, row->a1111, row->openai, row->flags, row->name};
    return names[dialect];
}

const char *option_choices(const option *row, char buffer[OPTION_CHOICES_BYTES])
{
    if (row->kind != OPTION_NAME)
        return row->choices;
    const char *name;
    int used = 0;
    *buffer = '\0';
    for (int i = 0; used < OPTION_CHOICES_BYTES && (name = gesso_list_name(row->list, i)) != NULL; i++)
        used += snprintf(buffer + used, (size_t)(OPTION_CHOICES_BYTES - used), "%s%s", i ? ", " : "", name);
    return buffer;
}

/* ---- As JSON ---- */

double option_decimal(float value)
{
    char text[32];
    for (int digits = 6; isfinite(value); digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtof(text, NULL) == value)
            return strtod(text, NULL);
    }
    return value;
}

static json_t *real_of(float value)
{
    return isfinite(value) ? json_real(option_decimal(value)) : json_null();
}

static json_t *list_of(const option *row, const void *field)
{
    json_t *list = json_array();
    if (option_repeats(row)) {
        const settings_list *given = field;
        for (int i = 0; i < given->count; i++)
            json_push(&list, row->kind == OPTION_NUMBERS ? real_of(strtof(given->items[i], NULL))
                                                         : json_text(given->items[i]));
    } else {
        const float *const *sigmas = field;
        for (int i = 0; i < *(const int *)(sigmas + 1); i++)
            json_push(&list, real_of((*sigmas)[i]));
    }
    return list;
}

json_t *option_json(const option *row, const void *field)
{
    switch (row->kind) {
    case OPTION_SWITCH: return json_boolean(*(const int *)field);
    case OPTION_INT: return json_integer(*(const int *)field);
    case OPTION_BYTES: return json_integer(*(const int64_t *)field);
    case OPTION_FLOAT: return real_of(*(const float *)field);
    case OPTION_SEED: return settings_seed_json(*(const uint64_t *)field);
    case OPTION_SIGMAS: return list_of(row, field);
    default: break;
    }
    if (option_repeats(row))
        return list_of(row, field);
    const char *text = option_holds_text(row) ? *(const char *const *)field : NULL;
    return text ? json_text(text) : json_null();
}

static json_t *schema_of_type(const option *row)
{
    switch (row->kind) {
    case OPTION_SWITCH: return json_pack("{s:s}", "type", "boolean");
    case OPTION_INT:
    case OPTION_BYTES: return json_pack("{s:s}", "type", "integer");
    case OPTION_FLOAT: return json_pack("{s:s}", "type", "number");
    case OPTION_SEED:
        return json_pack("{s:[s, s], s:s}", "type", "integer", "string", "pattern", "^-?[0-9]{1,20}$");
    case OPTION_SIGMAS:
        return json_pack("{s:s, s:{s:s, s:i}}", "type", "array", "items", "type", "number", "minimum", 0);
    case OPTION_NUMBERS:
        return json_pack("{s:[s, s], s:{s:s}}", "type", "number", "array", "items", "type", "number");
    case OPTION_TEXTS:
    case OPTION_RULES:
        return json_pack("{s:[s, s], s:{s:s}}", "type", "string", "array", "items", "type", "string");
    default: return json_pack("{s:s}", "type", "string");
    }
}

static void set_bound(json_t *schema, const option *row, const char *key, double bound)
{
    if (row->low < row->high && bound != INT_MIN && fabs(bound) != FLT_MAX)
        json_object_set_new(schema, key,
                            row->kind == OPTION_INT ? json_integer((json_int_t)bound) : json_real(bound));
}

json_t *option_schema(const option *row)
{
    char buffer[OPTION_CHOICES_BYTES], word[STR_ITEM_BYTES];
    json_t *schema = schema_of_type(row), *words = json_array();
    set_bound(schema, row, "minimum", row->low);
    set_bound(schema, row, "maximum", row->high);
    for (const char *choices = option_choices(row, buffer); str_next_item(&choices, word);)
        json_push(&words, json_string(word));
    const bool takes_others = row->kind == OPTION_TEXT || settings_is_sampling(row);
    if (json_array_size(words) > 0)
        json_object_set(schema, takes_others ? "examples" : "enum", words);
    json_decref(words);
    return schema;
}

/* ---- In messages ---- */

static void spell(const option *row, option_dialect dialect, const json_t *used, char word[STR_ITEM_BYTES])
{
    const char *names = json_string_value(json_object_get(used, row->name));
    names = names ? names : option_names_in(row, dialect);
    names = names ? names : row->flags ? row->flags : row->nearest_flag ? row->nearest_flag : row->name;
    while (str_next_item(&names, word) && word[0] == '-' && word[1] != '-') { /* past a flag's short form */
    }
}

void option_respell(char *message, size_t capacity, option_dialect dialect, const json_t *used)
{
    for (char *at = message; dialect != DIALECT_NAMES && (at = strchr(at, '`')) != NULL;) {
        char word[STR_ITEM_BYTES];
        const size_t name_bytes = strspn(at + 1, "abcdefghijklmnopqrstuvwxyz0123456789_");
        snprintf(word, sizeof word, "%.*s", (int)name_bytes, at + 1);
        const option *row = at[1 + name_bytes] == '`' ? option_named(word) : NULL;
        if (!row) {
            at++;
            continue;
        }
        spell(row, dialect, used, word);
        const char *rest = at + name_bytes + 2;
        const size_t room = capacity - 1 - (size_t)(at - message), word_bytes = MIN(strlen(word), room);
        const size_t rest_bytes = MIN(strlen(rest), room - word_bytes);
        memmove(at + word_bytes, rest, rest_bytes);
        at[word_bytes + rest_bytes] = '\0';
        memcpy(at, word, word_bytes);
        at += word_bytes;
    }
}
