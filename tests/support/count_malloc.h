/* Replaces the allocator with one that adds each call, the libraries' too, to the includer's `allocations`.
 * glibc allows that, and keeps its own functions under other names. Not for AddressSanitizer's builds. */
#ifndef GESSO_TESTS_COUNT_MALLOC_H
#define GESSO_TESTS_COUNT_MALLOC_H

#include <stddef.h>

void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_realloc(void *old, size_t bytes);

void *malloc(size_t bytes)
{
    allocations++;
    return __libc_malloc(bytes);
}

void *calloc(size_t count, size_t bytes)
{
    allocations++;
    return __libc_calloc(count, bytes);
}

void *realloc(void *old, size_t bytes)
{
    allocations++;
    return __libc_realloc(old, bytes);
}

#endif
