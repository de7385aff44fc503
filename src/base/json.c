#include "base/json.h"

#include <stdlib.h>
#include <utf8proc.h>

json_t *json_text(const char *text)
{
    size_t length = strlen(text), used = 0;
    utf8proc_uint8_t *clean = malloc(3 * length + 1);
    for (size_t at = 0; clean && at < length;) {
        utf8proc_int32_t code;
        utf8proc_ssize_t bytes =
            utf8proc_iterate((const utf8proc_uint8_t *)text + at, (utf8proc_ssize_t)(length - at), &code);
        used += (size_t)utf8proc_encode_char(bytes > 0 ? code : 0xFFFD, clean + used);
        at += (size_t)MAX(bytes, 1);
    }
    json_t *string = json_stringn((const char *)clean, used);
    free(clean);
    return string;
}

void json_push(json_t **array, json_t *item)
{
    if (json_array_append_new(*array, item) != 0) {
        json_decref(*array);
        *array = NULL;
    }
}

gesso_status json_finish(json_t *value, char **text, gesso_error *err)
{
    *text = value ? json_dumps(value, JSON_INDENT(2) | JSON_REAL_PRECISION(9)) : NULL;
    json_decref(value);
    return *text ? GESSO_OK : err_no_memory(err);
}

gesso_status json_finish_exact(json_t *value, char **text, gesso_error *err)
{
    *text = value ? json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
    json_decref(value);
    return *text ? GESSO_OK : err_no_memory(err);
}

/* A string, a number, a word or else one byte. */
static size_t token_bytes(const char *at, const char *end)
{
    const char *stop = at + 1;
    if (*at == '"') {
        while (stop < end && *stop != '"')
            stop += *stop == '\\' && stop + 1 < end ? 2 : 1;
        return (size_t)(stop - at) + (stop < end);
    }
    while (!strchr("[]{},: \t\r\n", *at) && stop < end && !strchr("[]{},: \t\r\n\"", *stop))
        stop++;
    return (size_t)(stop - at);
}

static bool is_too_wide(const char *token, size_t bytes)
{
    static const char most[] = "9223372036854775807";
    const size_t sign = *token == '-', digits = bytes - sign;
    for (size_t i = sign; i < bytes; i++)
        if (token[i] < '0' || token[i] > '9')
            return false;
    return digits > strlen(most) || (digits == strlen(most) && memcmp(token + sign, most, digits) > 0);
}

static bool is_word(const char *token, size_t bytes, const char *word)
{
    return bytes == strlen(word) && memcmp(token, word, bytes) == 0;
}

static gesso_status narrow(byte_buffer *out, const char *what, const char *at, const char *end,
                           gesso_error *err)
{
    int depth = 0, values = 0;
    for (size_t bytes; at < end; at += bytes) {
        bytes = token_bytes(at, end);
        depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
        values += *at == '[' || *at == '{' || *at == ',';
        if (depth > JSON_WIDE_MOST_NESTING)
            return err_fail(err, GESSO_BAD_ARGUMENT, "%s is nested more than %d deep", what,
                            JSON_WIDE_MOST_NESTING);
        if (values > JSON_WIDE_MOST_VALUES)
            return err_fail(err, GESSO_BAD_ARGUMENT, "%s has more than %d values", what,
                            JSON_WIDE_MOST_VALUES);
        if (is_word(at, bytes, "NaN") || is_word(at, bytes, "Infinity") || is_word(at, bytes, "-Infinity"))
            buffer_print(out, "null");
        else if (is_too_wide(at, bytes))
            buffer_print(out, "\"%.*s\"", (int)MIN(bytes, 64), at);
        else
            buffer_append(out, at, bytes);
    }
    return out->failed ? err_no_memory(err) : GESSO_OK;
}

gesso_status json_load_wide(const char *what, const char *text, size_t bytes, json_t **result,
                            gesso_error *err)
{
    *result = NULL;
    const size_t mark = bytes >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    if (bytes == mark)
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s is empty", what);
    byte_buffer plain = {.heap = &(mem_heap){0}};
    json_error_t why;
    const gesso_status status = narrow(&plain, what, text + mark, text + bytes, err);
    json_t *value =
        status == GESSO_OK ? json_loadb((const char *)plain.data, plain.bytes, JSON_DECODE_ANY, &why) : NULL;
    mem_free(plain.data);
    TRY(status);
    if (!value)
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s is not valid JSON: %s, in line %d", what, why.text,
                        why.line);
    if (json_is_object(value)) {
        *result = value;
        return GESSO_OK;
    }
    json_decref(value);
    return err_fail(err, GESSO_BAD_ARGUMENT, "%s is not a JSON object", what);
}

gesso_status json_take(char *text, json_t **result, gesso_error *err)
{
    json_error_t error;
    *result = json_loads(text, JSON_ALLOW_NUL, &error);
    free(text);
    if (!*result)
        return err_fail(err, GESSO_BAD_RESULT, "cannot read the library's answer: %s", error.text);
    return GESSO_OK;
}

const char *json_string_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double json_number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

const json_t *json_at(const json_t *object, const char *path)
{
    while (object && *path) {
        const size_t bytes = strcspn(path, ".");
        object = json_object_getn(object, path, bytes);
        path += bytes + (path[bytes] == '.');
    }
    return json_is_null(object) ? NULL : object;
}

const json_t *json_item_at(const json_t *object, const char *key, size_t index)
{
    return json_array_get(json_object_get(object, key), index);
}

void json_print(byte_buffer *out, const json_t *value, size_t flags)
{
    char *text = json_dumps(value, flags);
    out->failed |= !text;
    buffer_append(out, text, text ? strlen(text) : 0);
    free(text);
}

char *json_dump_in(mem_arena *arena, const json_t *value)
{
    const size_t bytes = json_dumpb(value, NULL, 0, JSON_ENCODE_ANY);
    char *text = bytes > 0 ? mem_arena_alloc(arena, bytes + 1, 1) : NULL;
    return text && json_dumpb(value, text, bytes, JSON_ENCODE_ANY) == bytes ? text : NULL;
}

bool json_set_at(json_t *object, const char *path, json_t *value)
{
    for (const char *dot; object && (dot = strchr(path, '.')) != NULL; path = dot + 1) {
        if (!json_object_getn(object, path, (size_t)(dot - path)))
            json_object_setn_new(object, path, (size_t)(dot - path), json_object());
        object = json_object_getn(object, path, (size_t)(dot - path));
    }
    return json_object_set_new(object, path, value) == 0;
}
