#include "download/fetch.h"

#include "base/disk.h"
#include "base/str.h"
#include "download/download.h"
#include "store/places.h"

#include <stdio.h>
#include <string.h>

static const double spare_bytes = 16 << 20; /* for the file system's own needs */

gesso_status fetch_check(gesso_error *err)
{
    return libraries_open(&(libraries){0}, err);
}

/* Notes the key of each tag that the repository has of the part, unless an earlier one had it. */
static gesso_status gather_tags(http *h, const catalog_part *part, const char *repository, json_t *by_tag,
                                gesso_error *err)
{
    json_t *keys;
    TRY(hub_list(h, repository, &keys, err));
    int failed = 0;
    for (size_t i = 0; i < json_array_size(keys); i++) {
        json_t *key = json_array_get(keys, i);
        char tag[CATALOG_TAG_BYTES];
        if (catalog_publishes(part, json_string_value(key), tag) && !json_object_get(by_tag, tag))
            failed |= json_object_set(by_tag, tag, key);
    }
    json_decref(keys);
    return failed ? err_no_memory(err) : GESSO_OK;
}

static gesso_status refuse_tag(const store_item *item, json_t *by_tag, gesso_error *err)
{
    char tags[STORE_PATH_BYTES] = "";
    int used = 0;
    for (void *at = json_object_iter(by_tag); at; at = json_object_iter_next(by_tag, at))
        used +=
            snprintf(tags + used, CATALOG_TAG_BYTES + 2, "%s%s", used ? ", " : "", json_object_iter_key(at));
    return err_fail(err, GESSO_BAD_ARGUMENT, "%s is not published as %s. %s%s.", item->part->title, item->tag,
                    used ? "Its tags are " : "Leave the tag out", tags);
}

/* The names of GGUF files follow no rule, so they are read from the repositories' listings. */
static gesso_status describe_part(http *h, const store_item *item, json_t *by_tag, hub_file *file,
                                  gesso_error *err)
{
    const catalog_part *part = item->part;
    const char *tag = catalog_stand_in(part, item->tag, 0);
    gesso_status listing = GESSO_OK;
    for (size_t i = 0;
         *tag && i < CATALOG_REPOSITORIES && part->gguf_repositories[i] && !json_object_get(by_tag, tag);
         i++) {
        const gesso_status status = gather_tags(h, part, part->gguf_repositories[i], by_tag, err);
        const bool is_gone =
            status == GESSO_IO_ERROR && (h->status == 401 || h->status == 403 || h->status == 404);
        if (status != GESSO_OK && !is_gone)
            return status;
        listing = is_gone ? status : listing;
    }
    if (listing != GESSO_OK && json_object_size(by_tag) == 0)
        return listing;
    for (size_t i = 0; (tag = catalog_stand_in(part, item->tag, i)) != NULL; i++)
        if (!*tag || json_object_get(by_tag, tag))
            return hub_describe(h, *tag ? json_string_at(by_tag, tag) : part->key, file, err);
    return refuse_tag(item, by_tag, err);
}

static gesso_status describe(http *h, const store_item *item, hub_file *file, gesso_error *err)
{
    if (!item->part)
        return hub_describe(h, item->key, file, err);
    json_t *by_tag = json_object();
    const gesso_status status = by_tag ? describe_part(h, item, by_tag, file, err) : err_no_memory(err);
    json_decref(by_tag);
    return status;
}

gesso_status fetch_check_space(const char *store, double needed_bytes, gesso_error *err)
{
    char inside[STORE_PATH_BYTES], needed[STR_SIZE_BYTES], available[STR_SIZE_BYTES];
    places_format(inside, "%s/", store);
    TRY(places_make_parents(inside, err));
    const double free_bytes = (double)os_free_bytes(store);
    if (needed_bytes == 0 || free_bytes < 0 || needed_bytes + spare_bytes <= free_bytes)
        return GESSO_OK;
    return err_fail(
        err, GESSO_IO_ERROR,
        "the download needs %s, and %s has %s free. Make room, or set GESSO_HOME to another disk.",
        str_size(needed_bytes + spare_bytes, needed), store, str_size(free_bytes, available));
}

static gesso_status fetch_all(http *h, const store_item *items, size_t count, gesso_error *err)
{
    char store[STORE_PATH_BYTES];
    hub_file files[STORE_PARTS];
    double needed_bytes = 0;
    int64_t total_bytes = 0;
    TRY(places_store(store, err));
    for (size_t i = 0; i < count; i++) {
        TRY(describe(h, &items[i], &files[i], err));
        if (!places_format(items[i].path, "%s/%s", store, files[i].key))
            return err_fail(err, GESSO_BAD_ARGUMENT, "the path for %s is too long", files[i].key);
        needed_bytes += (double)download_lacking_bytes(&files[i], items[i].path);
        total_bytes += files[i].bytes;
    }
    TRY(fetch_check_space(store, needed_bytes, err));
    if (h->progress)
        h->progress->total_bytes = total_bytes;
    for (size_t i = 0; i < count; i++) {
        TRY(download_file(h, &files[i], items[i].path, err));
        if (h->progress)
            h->progress->done_bytes = h->progress->earlier_bytes += files[i].bytes;
    }
    return GESSO_OK;
}

gesso_status fetch_items(const store_item *items, size_t count, fetch_stopped *stopped,
                         fetch_progress *progress, gesso_error *err)
{
    http h;
    gesso_status status = http_open(&h, &http_hub, stopped, err);
    h.progress = progress;
    if (status == GESSO_OK)
        status = fetch_all(&h, items, count, err);
    http_close(&h);
    return status;
}
