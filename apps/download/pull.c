/* gesso pull, and the offer to download what a job lacks. */
#include "download/pull.h"

#include "base/process.h"
#include "base/str.h"
#include "common/log.h"
#include "common/signals.h"
#include "download/fetch.h"
#include "store/extras.h"
#include "store/local.h"
#include "store/places.h"

/* How much of a key is owner/repository. */
static int repository_bytes(const char *key)
{
    return (int)(strchr(strchr(key, '/') + 1, '/') - key);
}

static void state_licence(const store_lack *l)
{
    const catalog_model *model = l->choice.model;
    const char *key = model->denoiser.key;
    if (l->items[0].part == &model->denoiser)
        log_line(LOG_INFO, "The licence of %s is %s. Read it at https://huggingface.co/%.*s", model->name,
                 model->licence, repository_bytes(key), key);
}

static gesso_status pull_key(const char *key, fetch_progress *progress, gesso_error *err)
{
    char path[STORE_PATH_BYTES];
    if (!places_is_key(key))
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "'%.1100s' does not name a file as owner/repository/path/file", key);
    TRY(fetch_items(&(store_item){.key = key, .path = path}, 1, signals_received, progress, err));
    log_line(LOG_INFO, "%s", path);
    return GESSO_OK;
}

static gesso_status pull_extra(const extra *e, fetch_progress *progress, gesso_error *err)
{
    local_files files;
    store_paths paths;
    store_item items[EXTRA_MOST_FILES];
    size_t lacking = 0;
    TRY(local_scan(NULL, NULL, &log_listener, &files, err));
    const size_t count = extras_locate(&files, e, &paths, items);
    local_clear(&files);
    const bool is_split = e->companion && !(*items[0].path && *items[1].path); /* they must share a folder */
    for (size_t i = 0; i < count; i++)
        if (!*items[i].path || is_split)
            items[lacking++] = items[i];
    if (lacking > 0) {
        log_line(LOG_INFO, "Read the licence of %s at https://huggingface.co/%.*s", e->name,
                 repository_bytes(e->key), e->key);
        TRY(fetch_items(items, lacking, signals_received, progress, err));
    }
    log_line(LOG_INFO, "%s is ready: %s %s", e->name, e->flag, e->name);
    return GESSO_OK;
}

/* Polls, since a handler for Ctrl-C may have reads restarted. */
static gesso_status read_answer(bool *yes, gesso_error *err)
{
    char first;
    while (!os_read_answer(0.1, &first))
        if (signals_received())
            return err_fail(err, GESSO_CANCELLED, "cancelled");
    *yes = first == 'y' || first == 'Y';
    return GESSO_OK;
}

bool pull_is_of_catalog(const char *name)
{
    catalog_choice choice;
    for (size_t i = 0; catalog_at(i); i++)
        for (catalog_role role = 0; role < CATALOG_ROLES; role++)
            if (catalog_part_of(catalog_at(i), role) &&
                strcmp(catalog_part_of(catalog_at(i), role)->key, name) == 0)
                return true;
    return extras_named(name) || catalog_parse(name, &choice, NULL) == GESSO_OK;
}

gesso_status pull_named(const char *name, fetch_progress *progress, gesso_error *err)
{
    if (strcmp(name, "cuda") == 0)
        return fetch_cuda(signals_received, err);
    if (strchr(name, '/'))
        return pull_key(name, progress, err);
    if (extras_named(name))
        return pull_extra(extras_named(name), progress, err);
    store_paths paths;
    store_lack l;
    TRY(store_find_lack(name, &log_listener, &paths, &l, err));
    if (l.count) {
        state_licence(&l);
        TRY(fetch_items(l.items, l.count, signals_received, progress, err));
    }
    char text[CATALOG_NAME_BYTES];
    catalog_name(&l.choice, text);
    log_line(LOG_INFO, "%s is ready: gesso run %s -p \"...\"", text, text);
    return GESSO_OK;
}

gesso_status pull_offer(const store_lack *l, gesso_error *err)
{
    bool yes = false;
    if (!os_is_terminal(stdin) || !os_is_terminal(stderr))
        return err->status;
    TRY(fetch_check(err));
    state_licence(l);
    for (size_t i = 0; i < l->count; i++) {
        const catalog_part *part = l->items[i].part;
        const char *tag = catalog_stand_in(part, l->choice.tag, 0);
        char size[STR_SIZE_BYTES];
        log_print(stderr, "Not here: the %s %s (%s)", part->title, catalog_role_name(part->role),
                  *tag ? tag : str_size((double)part->bytes, size));
    }
    fputs("Download from Hugging Face? [y/N] ", stderr);
    fflush(stderr);
    TRY(read_answer(&yes, err));
    return yes ? fetch_items(l->items, l->count, signals_received, NULL, err) : err->status;
}
