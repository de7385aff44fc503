/* The file is a hash, then the driver's data. Drivers check that data is theirs, but some crash on data that
 * is damaged. */
#include "backends/vulkan/device.h"

#include "base/cache.h"

#include <stdio.h>

static void name_file(const vk_device *d, char name[48])
{
    snprintf(name, 48, "vulkan-%04x-%04x.bin", d->adapter.properties.vendorID,
             d->adapter.properties.deviceID);
}

static uint64_t checksum(const vk_device *d, uint64_t version, const void *data, size_t bytes)
{
    return util_hash(util_hash(version, d->adapter.properties.pipelineCacheUUID, VK_UUID_SIZE), data, bytes);
}

/* The driver's data, or NULL. */
static const void *read_cache(vk_device *d, uint64_t version, mem_arena *arena, size_t *bytes)
{
    char name[48];
    name_file(d, name);
    size_t all = 0;
    const uint64_t *words = be_cache_read(arena, name, &all);
    if (!words || all <= sizeof *words || words[0] != checksum(d, version, words + 1, all - sizeof *words))
        return NULL;
    d->cache_checksum = words[0];
    *bytes = all - sizeof *words;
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
        char name[48];
        name_file(d, name);
        if (words[0] != d->cache_checksum && be_cache_write(&arena, name, words, sizeof *words + bytes))
            d->cache_checksum = words[0];
    }
    mem_arena_clear(&arena);
}
