/* cmocka's set-up and tear-down for an empty XDG_CACHE_HOME. The includer asks for POSIX 2008. */
#ifndef GESSO_TESTS_CACHE_FOLDER_H
#define GESSO_TESTS_CACHE_FOLDER_H

#include "base/file.h"

#include <stdio.h>
#include <stdlib.h>

static char cache_root[32];

static inline int make_cache(void **state)
{
    (void)state;
    strcpy(cache_root, "/tmp/gesso-cache-XXXXXX");
    return !mkdtemp(cache_root) || setenv("XDG_CACHE_HOME", cache_root, 1) != 0;
}

static inline int remove_cache(void **state)
{
    (void)state;
    mem_arena arena = {.heap = &(mem_heap){0}};
    const char **paths, *folder = file_inside(&arena, cache_root, "gesso");
    size_t count = 0;
    bool is_listed = file_list(&arena, folder, &paths, &count, NULL) == GESSO_OK;
    for (size_t i = 0; is_listed && i < count; i++)
        remove(paths[i]);
    remove(folder);
    mem_arena_clear(&arena);
    remove(cache_root); /* unless a driver has put a cache of its own there */
    return 0;
}

#endif
