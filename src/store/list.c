/* What `gesso list` shows. */
#include "store/store.h"

#include "base/json.h"
#include "base/str.h"
#include "store/extras.h"
#include "store/local.h"
#include "store/places.h"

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

static json_t *describe_model(const local_files *files, const catalog_choice *choice)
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

static json_t *describe_extra(const local_files *files, const extra *e)
{
    store_paths paths;
    store_item items[EXTRA_MOST_FILES];
    bool ready = true;
    for (size_t i = 0, count = extras_locate(files, e, &paths, items); i < count; i++)
        ready &= *items[i].path != '\0';
    return json_pack("{ss ss ss sb so}", "name", e->name, "flag", e->flag, "source", e->key, "ready", ready,
                     "path", *paths.of[0] ? json_text(paths.of[0]) : json_null());
}

static json_t *describe_all(const local_files *files, const char *store)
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
        if (file->place == LOCAL_STORE)
            json_push(&stored,
                      json_pack("{so sI sb}", "name", json_text(file->key), "bytes", (json_int_t)file->bytes,
                                "finished", !places_ends_with(file->key, PLACES_UNFINISHED)));
    return json_pack("{so so so so}", "store", store ? json_text(store) : json_null(), "models", models,
                     "extras", extras, "files", stored);
}

gesso_status store_describe(const listener *to, json_t **result, gesso_error *err)
{
    local_files files;
    char store[STORE_PATH_BYTES];
    TRY(local_scan(NULL, to, &files, err));
    *result = describe_all(&files, places_store(store, NULL) == GESSO_OK ? store : NULL);
    local_clear(&files);
    return *result ? GESSO_OK : err_no_memory(err);
}
