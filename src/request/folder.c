#include "request/folder.h"

#include "base/find.h"
#include "store/library.h"

const char *folder_of(const job_settings *s, store_kind kind)
{
    switch (kind) {
    case STORE_LORA: return s->request.lora_folder;
    case STORE_EMBEDDING: return s->engine.inversions;
    case STORE_CONTROL: return s->control_folder;
    case STORE_UPSCALER: return s->upscaler_folder;
    case STORE_DETECTOR: return s->detector_folder;
    default: return NULL;
    }
}

bool folder_is_offered(const job_settings *s, store_kind kind)
{
    return folder_of(s, kind) || s->uses_library;
}

gesso_status folder_list_weights(const char *folder, json_t **files, gesso_error *err)
{
    char *text;
    json_t *listing = NULL;
    *files = NULL;
    if (folder) {
        TRY(gesso_weights_list(folder, &text, err));
        TRY(json_take(text, &listing, err));
    }
    *files = listing ? json_incref(json_object_get(listing, "files")) : json_array();
    json_decref(listing);
    return *files ? GESSO_OK : err_no_memory(err);
}

/* A path is a name with its extension. */
static void add_library(const local_files *library, json_t **files)
{
    for (const local_file *file = library->first; file; file = file->next) {
        if (!file->name || *file->weights.problem)
            continue;
        const bool has_extension = file->name[find_stem_bytes(file->name)] != '\0';
        json_push(files, json_pack("{ss ss+}", "name", file->name, "path", file->name,
                                   has_extension ? "" : file->path + find_stem_bytes(file->path)));
    }
}

gesso_status folder_list(const job_settings *s, store_kind kind, json_t **files, gesso_error *err)
{
    local_files library;
    TRY(folder_list_weights(folder_of(s, kind), files, err));
    if (!s->uses_library)
        return GESSO_OK;
    gesso_status status = local_scan(s->models_folder, NULL, &listener_deaf, &library, err);
    if (status == GESSO_OK) {
        local_hide_folder(&library, folder_of(s, kind));
        status = library_name_files(&library, kind, err);
        add_library(&library, files);
        local_clear(&library);
    }
    if (status == GESSO_OK)
        return *files ? GESSO_OK : err_no_memory(err);
    json_decref(*files);
    *files = NULL;
    return status;
}

/* The folder is "." unless it is set. That may be a whole home, so its subfolders come after the library. */
gesso_status folder_find(const job_settings *s, store_kind kind, mem_arena *memory, const char *name,
                         const char **path, gesso_error *err)
{
    const char *folder = folder_of(s, kind);
    const bool is_last = s->uses_library && folder && strcmp(folder, ".") == 0;
    *path = NULL;
    if (folder)
        TRY((is_last ? find_directly : find_file)(memory, folder, name, path, err));
    if (!*path && s->uses_library)
        TRY(library_find_path(s->models_folder, &s->listener, kind, name, memory, path, err));
    return !*path && is_last ? find_file(memory, folder, name, path, err) : GESSO_OK;
}
