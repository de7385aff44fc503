/* Text that grows. Start with zeros. After a failure to allocate, additions are ignored. */
#ifndef GESSO_APPS_TEXT_H
#define GESSO_APPS_TEXT_H

#include "common/util.h"

typedef struct app_text {
    char *data;
    size_t bytes, capacity;
    bool failed;
} app_text;

/* From a printf format. */
void text_print(app_text *t, const char *format, ...);

/* With the flags of json_dumps. */
void text_dump(app_text *t, const json_t *value, size_t flags);

/* Gives the text, for the caller to free; NULL if memory ran out or nothing was added. */
char *text_take(app_text *t);

#endif
