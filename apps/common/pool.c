#include "common/pool.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void *pool_keep(pool *p, void *block)
{
    void **blocks = block ? realloc(p->blocks, (p->count + 1) * sizeof *blocks) : NULL;
    if (!blocks) {
        free(block);
        return NULL;
    }
    p->blocks = blocks;
    blocks[p->count++] = block;
    return block;
}

char *pool_print(pool *p, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const int bytes = vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *text = bytes < 0 ? NULL : malloc((size_t)bytes + 1);
    va_start(args, format);
    if (text)
        vsnprintf(text, (size_t)bytes + 1, format, args);
    va_end(args);
    return pool_keep(p, text);
}

void pool_clear(pool *p)
{
    for (size_t i = 0; i < p->count; i++)
        free(p->blocks[i]);
    free(p->blocks);
    *p = (pool){0};
}
