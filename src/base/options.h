/* The public option structs, which start with their `size` and grow at their end. */
#ifndef GESSO_BASE_OPTIONS_H
#define GESSO_BASE_OPTIONS_H

#include "base/util.h"

/* The size of a struct whose last field was `member`. */
#define OPTIONS_UP_TO(type, member) (offsetof(type, member) + sizeof(((type *)NULL)->member))

/* Copies what the caller's struct has over the defaults in `own`. False if it is smaller than the first
 * release's. A struct must not end in padding, or a later field could start in what an old caller counts. */
static inline bool options_take(void *own, size_t own_bytes, const void *given, size_t first_bytes)
{
    size_t bytes = given ? *(const size_t *)given : 0;
    if (bytes >= first_bytes)
        memcpy(own, given, MIN(bytes, own_bytes));
    return bytes >= first_bytes;
}

#endif
