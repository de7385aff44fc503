/* The file is a hash, then the driver's data. Drivers check that data is theirs, but some crash on data that
 * is damaged. */
#include "backends/vulkan/device.h"

#include "base/file.h"
#include "base/system.h"

#include <stdio.h>

#define MOST_BYTES (256 * MIB)

/* NULL if the user has no home. XDG's specification has relative paths ignored. */
static const char *cache_path(const vk_device *d, mem_arena *arena, bool make_folders)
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
    char name[48];
    snprintf(name, sizeof name, "vulkan-%04x-%04x.bin", d->adapter.properties.vendorID,
             d->adapter.properties.deviceID);
    return file_inside(arena, folder, name);
}

static uint64_t checksum(const vk_device *d, uint64_t version, const void *data, size_t bytes)
{
    return util_hash(util_hash(version, d->adapter.properties.pipelineCacheUUID, VK_UUID_SIZE), data, bytes);
}

/* The driver's data, or NULL. */
static const void *read_cache(vk_device *d, uint64_t version, mem_arena *arena, size_t *bytes)
{
    const char *path = cache_path(d, arena, false);
    file_reader *file;
    gesso_error ignored;
    if (!path || file_open(d->heap, path, &file, &ignored) != GESSO_OK)
        return NULL;
    int64_t all = file_bytes(file);
    uint64_t *words =
        all > (int64_t)sizeof *words && all <= MOST_BYTES ? mem_arena_alloc(arena, (size_t)all, 1) : NULL;
    bool read = words && file_read(file, 0, all, words, &ignored) == GESSO_OK;
    file_close(file);
    if (!read || words[0] != checksum(d, version, words + 1, (size_t)all - sizeof *words))
        return NULL;
    d->cache_checksum = words[0];
    *bytes = (size_t)all - sizeof *words;
    return words + 1;
}

gesso_status vk_cache_open(vk_device *d, uint64_t version, gesso_error *err)
{
    mem_arena arena = {.heap = d->heap};
    VkPipelineCacheCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO};
    info.pInitialData = read_cache(d, version, &arena, &info.initialDataSize);
    VkPipelineCache cache;
    gesso_status status = VK_CALL(&d->vk, err, CreatePipelineCache, d->handle, &info, NULL, &cache);
    if (status == GESSO_OK)
        d->cache = cache;
    mem_arena_clear(&arena);
    return status;
}

void vk_cache_save(vk_device *d, uint64_t version)
{
    size_t bytes;
    if (d->vk.GetPipelineCacheData(d->handle, d->cache, &bytes, NULL) != VK_SUCCESS)
        return;
    mem_arena arena = {.heap = d->heap};
    uint64_t *words = mem_arena_alloc(&arena, sizeof *words + bytes, 1);
    if (words && d->vk.GetPipelineCacheData(d->handle, d->cache, &bytes, words + 1) == VK_SUCCESS) {
        words[0] = checksum(d, version, words + 1, bytes);
        const char *path = words[0] == d->cache_checksum ? NULL : cache_path(d, &arena, true);
        gesso_error ignored;
        if (path && file_replace(path, words, (int64_t)(sizeof *words + bytes), &ignored) == GESSO_OK)
            d->cache_checksum = words[0];
    }
    mem_arena_clear(&arena);
}
