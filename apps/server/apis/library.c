/* The files that a request can name, their previews, and downloads. No answer holds a whole path. */
#include "store/library.h"
#include "base/file.h"
#include "common/log.h"
#include "download/fetch.h"
#include "download/pull.h"
#include "request/folder.h"
#include "server/http/exchange.h"

static const struct list {
    const char *name;
    store_kind kind;
} lists[] = {{"models", STORE_MODEL},     {"loras", STORE_LORA},         {"embeddings", STORE_EMBEDDING},
             {"controls", STORE_CONTROL}, {"upscalers", STORE_UPSCALER}, {"detectors", STORE_DETECTOR}};

/* Empty unless the server offers the library. */
static gesso_status scan_library(const job_settings *s, local_files *files, gesso_error *err)
{
    return s->uses_library ? local_scan(s->models_folder, NULL, &listener_deaf, files, err)
                           : local_scan_folder(NULL, STORE_UNKNOWN, &listener_deaf, files, err);
}

/* The folder of an option, such as --lora-model-dir. */
static gesso_status scan_own(const shelf *sh, store_kind kind, local_files *files, gesso_error *err)
{
    TRY(local_scan_folder(folder_of(sh->settings, kind), kind, &listener_deaf, files, err));
    const gesso_status status = library_name_files(files, kind, err);
    if (status != GESSO_OK)
        local_clear(files);
    return status;
}

/* ---- Lists ---- */

/* `taken` has the names that are in the list. */
static void add_files(local_files *files, store_kind kind, json_t *taken, json_t **list)
{
    for (local_file *file = files->first; file; file = file->next) {
        if (!file->name || library_kind_of(files, file) != kind || json_object_get(taken, file->name))
            continue;
        json_t *entry = library_describe(files, file);
        json_object_set(taken, file->name, entry);
        json_push(list, entry);
    }
}

/* A model that is not the library's has been opened, and is described from that. */
static json_t *describe_opened(const shelf_model *m)
{
    const json_t *part;
    const char *family = json_string_at(m->description, "title");
    json_int_t bytes = 0;
    for (size_t i = 0; (part = json_item_at(m->description, "parts", i)) != NULL && bytes <= 0; i++)
        bytes = file_size(json_string_at(part, "path"));
    return json_pack("{ss ss ss s[s] sI sb s[] sn s[] sb}", "name", m->id, "kind", "model", "family", family,
                     "families", family, "bytes", MAX(bytes, 0), "ready", true, "lacks", "problem",
                     "triggers", "preview", false);
}

static json_t *list_models(const shelf *sh, local_files *library)
{
    json_t *list = json_array(), *taken = json_object(), *entry;
    size_t i;
    for (const shelf_model *m = NULL; (m = shelf_next(sh, m)) != NULL;) {
        if (m->listed)
            continue;
        json_object_set_new(taken, m->id, json_null());
        json_push(&list, describe_opened(m));
    }
    add_files(library, STORE_MODEL, taken, &list);
    json_array_foreach(list, i, entry) {
        if (json_is_true(json_at(entry, "ready")) && !shelf_find(sh, json_string_at(entry, "name")))
            json_object_update_new(
                entry, json_pack("{sb ss}", "ready", false, "problem",
                                 "the server does not offer it: it is in a folder for other files, or is "
                                 "offered under another name"));
    }
    json_decref(taken);
    return list;
}

/* A name in an option's folder wins, as it does in a request. */
static gesso_status list_others(const shelf *sh, local_files *library, store_kind kind, json_t **list,
                                gesso_error *err)
{
    local_files own;
    TRY(scan_own(sh, kind, &own, err));
    json_t *taken = json_object();
    *list = json_array();
    add_files(&own, kind, taken, list);
    if (kind != STORE_EMBEDDING || !sh->settings->engine.inversions)
        add_files(library, kind, taken, list);
    json_decref(taken);
    local_clear(&own);
    return GESSO_OK;
}

/* NULL if it may. */
static const char *download_refusal(const server *s)
{
    if (!s->options->settings.uses_library)
        return "this server offers only the models that it was started with. Use `gesso pull`.";
    if (!s->options->allow_downloads && !guard_is_loopback(s->options->listen_ip))
        return "a server that other machines can reach downloads only with --allow-downloads";
    return NULL;
}

static gesso_status describe_all(server *s, local_files *library, json_t *answer, gesso_error *err)
{
    TRY(library_name_files(library, STORE_UNKNOWN, err));
    for (const struct list *l = lists; l < lists + COUNT(lists); l++) {
        json_t *list = NULL;
        if (l->kind == STORE_MODEL)
            list = list_models(&s->shelf, library);
        else
            TRY(list_others(&s->shelf, library, l->kind, &list, err));
        if (json_object_set_new(answer, l->name, list) != 0)
            return err_no_memory(err);
    }
    json_t *catalog = s->options->settings.uses_library ? library_describe_catalog(library) : json_array();
    json_t *rest = json_pack("{so sb so?}", "catalog", catalog, "can_download",
                             !download_refusal(s) && fetch_check(err) == GESSO_OK, "download",
                             background_describe(&s->download));
    return json_object_update_new(answer, rest) == 0 ? GESSO_OK : err_no_memory(err);
}

/* Its cause may name a folder. */
static gesso_status fail_quietly(exchange *x, gesso_error *err)
{
    log_line(LOG_ERROR, "%s", err->message);
    return exchange_fail(x, 500, err, "the library cannot be listed. The server's log says why.");
}

static gesso_status send_library(exchange *x, gesso_error *err)
{
    local_files library;
    shelf_notice(&x->server->shelf);
    if (scan_library(&x->server->options->settings, &library, err) != GESSO_OK)
        return fail_quietly(x, err);
    x->json = json_object();
    const gesso_status status = describe_all(x->server, &library, x->json, err);
    local_clear(&library);
    return status == GESSO_OK ? exchange_answer(x, json_incref(x->json), err) : fail_quietly(x, err);
}

/* ---- Previews ---- */

/* Clears the files. `path` stays "" unless one has the name and a picture. */
static void find_preview(local_files *files, store_kind kind, const char *name, char path[STORE_PATH_BYTES])
{
    local_file *file;
    if (library_find(files, kind, name, &file, NULL) != GESSO_OK || !file ||
        !library_preview(files, file, path))
        *path = '\0';
    local_clear(files);
}

static gesso_status send_preview(exchange *x, gesso_error *err)
{
    const char *list = exchange_query(x, "list"), *name = exchange_query(x, "name");
    const struct list *l = lists;
    while (l < lists + COUNT(lists) && !(list && strcmp(l->name, list) == 0))
        l++;
    if (l == lists + COUNT(lists) || !name || !file_stays_inside(name))
        return exchange_fail(x, 400, err,
                             "a preview needs the `list` and the `name` of a file of the library");
    const job_settings *s = &x->server->options->settings;
    char path[STORE_PATH_BYTES];
    local_files files;
    if (local_scan_folder(folder_of(s, l->kind), l->kind, &listener_deaf, &files, err) != GESSO_OK)
        return fail_quietly(x, err);
    find_preview(&files, l->kind, name, path);
    if (!*path) {
        if (scan_library(s, &files, err) != GESSO_OK)
            return fail_quietly(x, err);
        find_preview(&files, l->kind, name, path);
    }
    return *path ? exchange_send_file(x, path, exchange_type_of(strrchr(path, '.') + 1), err)
                 : exchange_fail(x, 404, err, "there is no preview of '%.200s'", name);
}

/* ---- Downloads ---- */

static gesso_status send_download(exchange *x, gesso_error *err)
{
    json_t *state = background_describe(&x->server->download);
    return state ? exchange_answer(x, state, err)
                 : exchange_fail(x, 404, err, "no download has been started");
}

static gesso_status start_download(exchange *x, gesso_error *err)
{
    const char *name = json_string_at(x->json, "name"), *refusal = download_refusal(x->server);
    if (refusal)
        return exchange_fail(x, 403, err, "%s", refusal);
    if (!pull_is_of_catalog(name))
        return exchange_fail(x, 400, err, "name: '%.200s' is not in the catalog", name);
    if (!background_start(&x->server->download, name))
        return exchange_fail(x, 409, err, "another download is running");
    x->server->downloader = x->user;
    x->code = 202;
    return send_download(x, err);
}

static gesso_status cancel_download(exchange *x, gesso_error *err)
{
    if (x->server->download.is_running && x->server->downloader != x->user)
        return exchange_fail(x, 403, err, "another user started this download");
    background_cancel(&x->server->download);
    return send_download(x, err);
}

const route library_routes[] = {
    {"GET", "/gesso/v1/library", send_library, 0, NULL},
    {"GET", "/gesso/v1/library/preview", send_preview, 0, NULL},
    {"GET", "/gesso/v1/download", send_download, 0, NULL},
    {"POST", "/gesso/v1/download", start_download, ROUTE_JSON, NULL},
    {"DELETE", "/gesso/v1/download", cancel_download, 0, NULL},
    {0},
};
