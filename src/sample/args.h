/* Lists of the form "key=value,key=value", read into a struct by a table. */
#ifndef GESSO_SAMPLE_ARGS_H
#define GESSO_SAMPLE_ARGS_H

#include "base/error.h"

/* Part of the list, which must outlive it. */
typedef struct args_text {
    const char *start;
    size_t bytes;
} args_text;

typedef enum args_kind {
    ARGS_REAL,   /* double, from `low` to `high` */
    ARGS_WHOLE,  /* int, likewise */
    ARGS_SWITCH, /* bool: 1, true, on, yes, or their opposites */
    ARGS_CHOICE, /* int: its place among `choices` */
    ARGS_TEXT,   /* args_text */
    ARGS_UNUSED  /* accepted, and stored nowhere */
} args_kind;

/* A table ends with a row that has no name. */
typedef struct args_key {
    const char *name;
    args_kind kind;
    size_t offset;
    double low, high;
    const char *choices; /* "a, b, c" */
} args_key;

static inline args_text args_of(const char *text)
{
    return (args_text){text ? text : "", text ? strlen(text) : 0};
}

bool args_is(args_text text, const char *word);

/* Takes what comes before the first of `separators` off the list, and returns it without blanks around it. */
args_text args_cut(args_text *list, const char *separators);

/* A finite number, with a point whatever the locale. */
bool args_number(args_text text, double *value);

/* Commas or semicolons separate the entries, and the last value of a key wins. `what` names the list. */
gesso_status args_read(const char *what, args_text list, const args_key *keys, void *result,
                       gesso_error *err);

#endif
