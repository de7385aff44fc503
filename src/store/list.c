/* What `gesso list` shows. */
#include "store/store.h"

#include "base/file.h"
#include "base/str.h"
#include "store/extras.h"
#include "store/library.h"
#include "store/places.h"
#include "store/triggers.h"

#include <stdio.h>
#include <string.h>

static json_t *describe_part(const catalog_choice *choice, catalog_role role, const local_file *file)
{
    const catalog_part *part = catalog_part_of(choice->model, role);
    const bool is_quantised = *catalog_stand_in(part, choice->tag, 0);
    return json_pack("{ss ss? so ss? so}", "role", catalog_role_name(role), "source",
                     is_quantised ? NULL : part->key, "path", file ? json_text(file->path) : json_null(),
                     "place", file ? local_place_name(file->place) : NULL, "bytes",
                     file           ? json_integer(file->bytes)
                     : is_quantised ? json_null()
                                    : json_integer(part->bytes));
}

static json_t *describe_model(local_files *files, const catalog_choice *choice)
{
    const catalog_model *model = choice->model;
    char name[CATALOG_NAME_BYTES];
    json_t *parts = json_array();
    bool ready = true;
    for (catalog_role role = 0; role < CATALOG_ROLES; role++) {
        if (!local_needs(files, choice, role))
            continue;
        const local_file *file = local_find(files, choice, role);
        ready &= file != NULL;
        json_push(&parts, describe_part(choice, role, file));
    }
    return json_pack("{ss ss ss ss sb sb so}", "name", catalog_name(choice, name), "title",
                     model->denoiser.title, "variant", model->variant, "licence", model->licence, "gated",
                     model->gated && !*choice->tag, "ready", ready, "parts", parts);
}

static bool is_here(const local_files *files, const extra *e, store_paths *paths)
{
    store_item items[EXTRA_MOST_FILES];
    bool ready = true;
    for (size_t i = 0, count = extras_locate(files, e, paths, items); i < count; i++)
        ready &= *items[i].path != '\0';
    return ready;
}

static json_t *describe_extra(const local_files *files, const extra *e)
{
    store_paths paths;
    const bool ready = is_here(files, e, &paths);
    return json_pack("{ss ss ss sb so}", "name", e->name, "flag", e->flag, "source", e->key, "ready", ready,
                     "path", *paths.of[0] ? json_text(paths.of[0]) : json_null());
}

/* ---- The library ---- */

json_t *library_hide_folder(const char *text, const char *path)
{
    const size_t bytes = (size_t)(file_base_name(path) - path);
    char kept[STORE_PATH_BYTES];
    size_t used = 0;
    while (*text && used + 1 < sizeof kept) {
        if (bytes > 0 && strncmp(text, path, bytes) == 0)
            text += bytes;
        else
            kept[used++] = *text++;
    }
    kept[used] = '\0';
    return json_text(kept);
}

/* Those of a file beside it come first, since a person chose them. */
static json_t *describe_triggers(local_files *files, const local_file *file)
{
    static const char *const endings[] = {".json", ".civitai.info", ".cm-info.json", ".metadata.json"};
    char path[STORE_PATH_BYTES];
    os_info info;
    for (size_t i = 0; file->weights.kind == STORE_LORA && i < COUNT(endings); i++) {
        if (!local_has_sidecar(files, file, endings[i], path) || !os_look(path, &info))
            continue;
        json_t *words = json_incref(index_get(&files->index, path, index_stamp(&info)));
        if (!words && (words = triggers_in_sidecar(path)) != NULL)
            index_put(&files->index, path, index_stamp(&info), words);
        if (json_array_size(words) > 0)
            return words;
        json_decref(words);
    }
    return file->weights.triggers ? json_deep_copy(file->weights.triggers) : json_array();
}

json_t *library_describe(local_files *files, local_file *file)
{
    char preview[STORE_PATH_BYTES];
    const weights *w = local_read(files, file);
    const json_t *lacks = library_lacks(files, file);
    return json_pack("{ss ss ss? so sI sb so so so sb}", "name", file->name, "kind",
                     store_kind_name(library_kind_of(files, file)), "family", *w->family ? w->family : NULL,
                     "families", w->families ? json_deep_copy(w->families) : json_array(), "bytes",
                     (json_int_t)file->bytes, "ready", !*w->problem && json_array_size(lacks) == 0, "lacks",
                     json_deep_copy(lacks), "problem",
                     *w->problem ? library_hide_folder(w->problem, file->path) : json_null(), "triggers",
                     describe_triggers(files, file), "preview", library_preview(files, file, preview));
}

static json_t *describe_library(local_files *files)
{
    json_t *all = json_array();
    for (local_file *file = files->first; file; file = file->next) {
        if (!file->name)
            continue;
        json_t *entry = library_describe(files, file);
        if (json_object_update_new(entry, json_pack("{so ss}", "path", json_text(file->path), "place",
                                                    local_place_name(file->place))) != 0) {
            json_decref(entry);
            entry = NULL;
        }
        json_push(&all, entry);
    }
    return all;
}

static json_t *describe_download(local_files *files, const catalog_model *model)
{
    const catalog_choice choice = {.model = model};
    json_int_t bytes = 0;
    for (catalog_role role = 0; role < CATALOG_ROLES; role++)
        if (local_needs(files, &choice, role) && !local_find(files, &choice, role))
            bytes += catalog_part_of(model, role)->bytes;
    return json_pack("{ss ss ss ss sI ss sb sb sb}", "name", model->name, "title", model->denoiser.title,
                     "kind", "model", "family", model->denoiser.kind, "bytes", bytes, "licence",
                     model->licence, "gated", model->gated, "ready", bytes == 0, "quantised",
                     model->denoiser.gguf_repositories[0] != NULL);
}

json_t *library_describe_catalog(local_files *files)
{
    static const char *const kinds[][2] = {{"--control-net", "control"},
                                           {"--ip-adapter", "ip_adapter"},
                                           {"--clip-vision", "clip_vision"},
                                           {"--depth-model", "depth_model"},
                                           {"--ad-model", "detector"}};
    json_t *all = json_array();
    const extra *e;
    for (size_t i = 0; catalog_at(i); i++)
        json_push(&all, describe_download(files, catalog_at(i)));
    for (size_t i = 0; (e = extras_at(i)) != NULL; i++) {
        store_paths paths;
        size_t k = 0;
        while (k + 1 < COUNT(kinds) && strcmp(kinds[k][0], e->flag) != 0)
            k++;
        json_push(&all, json_pack("{ss ss ss sn sn sn sb sb sb}", "name", e->name, "title", e->name, "kind",
                                  kinds[k][1], "family", "bytes", "licence", "gated", false, "ready",
                                  is_here(files, e, &paths), "quantised", false));
    }
    return all;
}

/* ---- All together ---- */

static json_t *describe_all(local_files *files, const char *store)
{
    json_t *models = json_array(), *extras = json_array(), *stored = json_array();
    catalog_choice choice = {0};
    for (size_t i = 0; (choice.model = catalog_at(i)) != NULL; i++) {
        do
            json_push(&models, describe_model(files, &choice));
        while (local_next_tag(files, &choice));
    }
    for (size_t i = 0; extras_at(i); i++)
        json_push(&extras, describe_extra(files, extras_at(i)));
    for (const local_file *file = files->first; file; file = file->next)
        if (file->place == LOCAL_STORE && file_kind_of(file->path) != FILE_FOLDER)
            json_push(&stored,
                      json_pack("{so sI sb}", "name", json_text(file->key), "bytes", (json_int_t)file->bytes,
                                "finished", !places_ends_with(file->key, PLACES_UNFINISHED)));
    return json_pack("{so so so so so}", "library", describe_library(files), "store",
                     store ? json_text(store) : json_null(), "models", models, "extras", extras, "files",
                     stored);
}

gesso_status store_describe(const char *folder, const listener *to, json_t **result, gesso_error *err)
{
    local_files files;
    char store[STORE_PATH_BYTES];
    TRY(local_scan(folder, NULL, to, &files, err));
    *result = library_name_files(&files, STORE_UNKNOWN, err) == GESSO_OK
                  ? describe_all(&files, places_store(store, NULL) == GESSO_OK ? store : NULL)
                  : NULL;
    local_clear(&files);
    return *result ? GESSO_OK : err_no_memory(err);
}
