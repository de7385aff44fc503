/* Building JSON results. A failure to allocate gives NULL, which spreads upwards through json_pack. */
#ifndef GESSO_ENGINE_JSON_H
#define GESSO_ENGINE_JSON_H

#include "base/error.h"

#include <jansson.h>

/* A string from a path or a file, which need not be UTF-8. Bytes that are not become U+FFFD. */
json_t *json_text(const char *text);

/* Takes the item. On failure the array is freed and becomes NULL. */
void json_push(json_t **array, json_t *item);

/* Takes the value, and gives its text. */
gesso_status json_finish(json_t *value, char **text, gesso_error *err);

json_t *json_of_report(const gesso_job *job);

#endif
