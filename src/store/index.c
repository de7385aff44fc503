#include "store/index.h"

#include "base/file.h"
#include "base/system.h"
#include "store/places.h"

#include <stdlib.h>

enum { MOST_INDEX_BYTES = 256 << 20 };

/* Each version of Gesso has its own, since each knows other models. */
static bool find_path(char *path)
{
    mem_arena memory = {.heap = &(mem_heap){0}};
    const char *cache = os_cache_folder(&memory);
    const bool found = cache && places_format(path, "%s/gesso/library-%s.json", cache, gesso_version());
    mem_arena_clear(&memory);
    return found;
}

static json_t *entries_of(file_index *x)
{
    if (x->entries)
        return x->entries;
    mem_arena memory = {.heap = &(mem_heap){0}};
    char path[STORE_PATH_BYTES], *text;
    size_t bytes;
    if (find_path(path) && file_read_whole(&memory, path, MOST_INDEX_BYTES, &text, &bytes, NULL) == GESSO_OK)
        x->entries = json_loadb(text, bytes, 0, NULL);
    mem_arena_clear(&memory);
    if (!json_is_object(x->entries)) {
        json_decref(x->entries);
        x->entries = json_object();
    }
    return x->entries;
}

uint64_t index_stamp(const os_info *info)
{
    uint64_t stamp = util_hash(UTIL_HASH_START, &info->bytes, sizeof info->bytes);
    stamp = util_hash(stamp, &info->seconds, sizeof info->seconds);
    stamp = util_hash(stamp, &info->nanoseconds, sizeof info->nanoseconds);
    return util_hash(stamp, &info->number, sizeof info->number);
}

json_t *index_get(file_index *x, const char *path, uint64_t stamp)
{
    const json_t *entry = json_object_get(entries_of(x), path);
    return json_integer_value(json_array_get(entry, 0)) == (json_int_t)stamp ? json_array_get(entry, 1)
                                                                             : NULL;
}

void index_put(file_index *x, const char *path, uint64_t stamp, json_t *facts)
{
    x->has_changed |=
        json_object_set_new(entries_of(x), path, json_pack("[IO]", (json_int_t)stamp, facts)) == 0;
}

void index_save(file_index *x)
{
    if (!x->has_changed)
        return;
    x->has_changed = false;
    char path[STORE_PATH_BYTES], folder[FILE_MAX_PATH_BYTES];
    const char *key;
    json_t *entry;
    void *next;
    json_object_foreach_safe(x->entries, next, key, entry)
    {
        if (!file_exists(key))
            json_object_del(x->entries, key);
    }
    char *text = json_dumps(x->entries, JSON_COMPACT);
    if (text && find_path(path) && file_make_parents(path, folder))
        (void)file_replace(path, text, (int64_t)strlen(text), &(gesso_error){0});
    free(text);
}

void index_close(file_index *x)
{
    index_save(x);
    json_decref(x->entries);
    *x = (file_index){0};
}
