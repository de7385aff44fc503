#include "engine/json.h"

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

void gesso_free(char *json)
{
    free(json);
}
