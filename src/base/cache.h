/* Files in the user's cache folder, for what has been learnt about this machine's devices. Trouble with one
 * is no error. */
#ifndef GESSO_BASE_CACHE_H
#define GESSO_BASE_CACHE_H

#include "base/file.h"
#include "base/system.h"

#define BE_CACHE_MOST_BYTES (256 * MIB)

/* NULL if the user has no home. XDG's specification has relative paths ignored. */
static inline const char *be_cache_path(mem_arena *arena, const char *name, bool make_folders)
{
    const char *root = os_variable(arena, "XDG_CACHE_HOME");
    if (!root || !file_is_absolute(root))
        root = os_cache_folder(arena);
    const char *folder = root ? file_inside(arena, root, "gesso") : NULL;
    if (!folder)
        return NULL;
    if (make_folders) {
        file_make_folder(root);
        file_make_folder(folder);
    }
    return file_inside(arena, folder, name);
}

/* The whole file, or NULL. */
static inline const void *be_cache_read(mem_arena *arena, const char *name, size_t *bytes)
{
    const char *path = be_cache_path(arena, name, false);
    file_reader *file;
    gesso_error ignored;
    if (!path || file_open(arena->heap, path, &file, &ignored) != GESSO_OK)
        return NULL;
    int64_t all = file_bytes(file);
    void *data = all > 0 && all <= BE_CACHE_MOST_BYTES ? mem_arena_alloc(arena, (size_t)all, 1) : NULL;
    bool is_read = data && file_read(file, 0, all, data, &ignored) == GESSO_OK;
    file_close(file);
    *bytes = (size_t)all;
    return is_read ? data : NULL;
}

static inline bool be_cache_write(mem_arena *arena, const char *name, const void *data, size_t bytes)
{
    const char *path = be_cache_path(arena, name, true);
    gesso_error ignored;
    return path && file_replace(path, data, (int64_t)bytes, &ignored) == GESSO_OK;
}

#endif
