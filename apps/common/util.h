/* Errors, strings and JSON for the programs. */
#ifndef GESSO_APPS_UTIL_H
#define GESSO_APPS_UTIL_H

#include <gesso.h>
#include <jansson.h>
#include <stdbool.h>

#define APP_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Returns from the caller unless the status is GESSO_OK. */
#define APP_TRY(call)                        \
    do {                                     \
        const gesso_status failure = (call); \
        if (failure != GESSO_OK)             \
            return failure;                  \
    } while (0)

/* Fills `err` from a printf format and gives `code`. */
#define app_fail(err, code, ...) (app_set_error(err, code, __VA_ARGS__), (gesso_status)(code))
#define app_no_memory(err) app_fail(err, GESSO_NO_MEMORY, "out of memory")
void app_set_error(gesso_error *err, gesso_status status, const char *format, ...);

/* Whether `word` is an item of a list written "a, b, c". */
bool app_is_listed(const char *list, const char *word);

/* What follows the last slash. NULL gives "". */
const char *app_base_name(const char *path);

/* A JSON string. If `text` is not UTF-8, as a path need not be, its bytes outside ASCII become '?'. */
json_t *app_json_text(const char *text);

/* Parses and frees JSON text from the library. */
gesso_status app_json_take(char *text, json_t **result, gesso_error *err);

/* Members of an object; "" or 0 where there is none of that type. */
const char *app_json_string(const json_t *object, const char *key);
double app_json_number(const json_t *object, const char *key);

/* NULL past the end of the array that is this member. */
const json_t *app_json_item(const json_t *object, const char *key, size_t index);

/* Writes and gives a size such as "1.5 GiB". */
enum { APP_SIZE_BYTES = 32 };
const char *app_size_text(double bytes, char text[APP_SIZE_BYTES]);

/* Seconds on a clock that never steps back. */
double app_seconds(void);

#endif
