/* Helpers for jansson. In building a value, a failure to allocate gives NULL, which spreads upwards through
 * json_pack. */
#ifndef GESSO_BASE_JSON_H
#define GESSO_BASE_JSON_H

#include "base/buffer.h"
#include "base/error.h"

#include <jansson.h>

/* A string from a path or a file, which need not be UTF-8. Bytes that are not become U+FFFD. */
json_t *json_text(const char *text);

/* Takes the item. On failure the array is freed and becomes NULL. */
void json_push(json_t **array, json_t *item);

/* Takes the value, and gives its text. */
gesso_status json_finish(json_t *value, char **text, gesso_error *err);

/* The same on one line, with every digit of its numbers. */
gesso_status json_finish_exact(json_t *value, char **text, gesso_error *err);

/* Parses an object as Python and Windows write it, which jansson alone would refuse: an integer past 63 bits
 * becomes a string, NaN and Infinity become null, and a byte-order mark is skipped. `what` names it in a
 * message. */
enum { JSON_WIDE_MOST_VALUES = 2000000, JSON_WIDE_MOST_NESTING = 128 };
gesso_status json_load_wide(const char *what, const char *text, size_t bytes, json_t **result,
                            gesso_error *err);

/* The opposite of json_finish: takes the text of one of the library's results, and gives its value. */
gesso_status json_take(char *text, json_t **result, gesso_error *err);

/* A value as text: appended with the flags of json_dumps, or in an arena. */
void json_print(byte_buffer *out, const json_t *value, size_t flags);
char *json_dump_in(mem_arena *arena, const json_t *value);

/* Members of an object; "" or 0 where there is none of that type. */
const char *json_string_at(const json_t *object, const char *key);
double json_number_at(const json_t *object, const char *key);

/* The member at a path such as "a.b"; NULL if it is absent or null. */
const json_t *json_at(const json_t *object, const char *path);

/* Takes `value` and puts it there, adding the objects on the way. False for want of memory. */
bool json_set_at(json_t *object, const char *path, json_t *value);

/* NULL past the end of the array that is this member. */
const json_t *json_item_at(const json_t *object, const char *key, size_t index);

#endif
