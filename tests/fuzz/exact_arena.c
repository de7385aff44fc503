/* Stands in for the arenas of base/memory.c, inside whose large blocks AddressSanitizer sees no overrun. */
#include "base/memory.h"

#include <string.h>

struct mem_block {
    struct mem_block *next;
    max_align_t data[];
};

void *__wrap_mem_arena_alloc(mem_arena *arena, size_t count, size_t item_bytes)
{
    if (item_bytes != 0 && count > SIZE_MAX / 4 / item_bytes)
        return NULL;
    struct mem_block *block = mem_alloc(arena->heap, 1, sizeof *block + count * item_bytes);
    if (!block)
        return NULL;
    block->next = arena->blocks;
    arena->blocks = block;
    return block->data;
}

char *__wrap_mem_arena_strndup(mem_arena *arena, const char *text, size_t length)
{
    char *copy = __wrap_mem_arena_alloc(arena, length + 1, 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

void __wrap_mem_arena_clear(mem_arena *arena)
{
    for (struct mem_block *block; (block = arena->blocks) != NULL; mem_free(block))
        arena->blocks = block->next;
}
