/* Blocks of memory that are freed together. */
#ifndef GESSO_APPS_POOL_H
#define GESSO_APPS_POOL_H

#include <stddef.h>

/* Start from zero. */
typedef struct pool {
    void **blocks;
    size_t count;
} pool;

/* Takes a block from malloc and gives it back. Gives NULL if it is NULL, or had to be freed for want of
 * memory. */
void *pool_keep(pool *p, void *block);

/* Text from a printf format; NULL for want of memory. */
char *pool_print(pool *p, const char *format, ...);

void pool_clear(pool *p);

#endif
