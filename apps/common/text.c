#include "common/text.h"

#include <stdarg.h>
#include <stdlib.h>

/* For `bytes` more, and a final zero. */
static bool make_room(app_text *t, size_t bytes)
{
    if (!t->failed && t->bytes + bytes >= t->capacity) {
        t->capacity = 2 * (t->bytes + bytes) + 256;
        char *larger = realloc(t->data, t->capacity);
        t->failed = !larger;
        t->data = larger ? larger : t->data;
    }
    return !t->failed;
}

void text_print(app_text *t, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const int bytes = vsnprintf(NULL, 0, format, args);
    va_end(args);
    t->failed |= bytes < 0;
    if (!make_room(t, (size_t)bytes))
        return;
    va_start(args, format);
    vsnprintf(t->data + t->bytes, (size_t)bytes + 1, format, args);
    va_end(args);
    t->bytes += (size_t)bytes;
}

void text_dump(app_text *t, const json_t *value, size_t flags)
{
    char *json = json_dumps(value, flags);
    t->failed |= !json;
    text_print(t, "%s", json ? json : "");
    free(json);
}

char *text_take(app_text *t)
{
    char *data = t->failed ? NULL : t->data;
    if (!data)
        free(t->data);
    *t = (app_text){0};
    return data;
}
