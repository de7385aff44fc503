#include "store/local.h"

#include "base/disk.h"
#include "base/file.h"
#include "store/places.h"

#include <stdlib.h>
#include <string.h>

/* Levels of subfolders, which also bound a loop of links. */
enum { STORE_DEPTH = 12, SNAPSHOT_DEPTH = 3, COMFYUI_DEPTH = 3, FOLDERS_ABOVE = 4 };

typedef struct walk {
    local_files *files;
    local_place place;
    const char *key_start; /* a key is this, then the path from `root_bytes` on; NULL for no keys */
    size_t root_bytes;
} walk;

static void add(const walk *w, const char *path, int64_t bytes)
{
    char key[STORE_PATH_BYTES] = "";
    if (w->key_start && !places_format(key, "%s%s", w->key_start, path + w->root_bytes))
        return;
    const size_t path_bytes = strlen(path) + 1, key_bytes = strlen(key) + 1;
    local_file *file = malloc(sizeof *file + path_bytes + key_bytes);
    if (!file) {
        w->files->out_of_memory = true;
        return;
    }
    *file = (local_file){.place = w->place, .bytes = bytes};
    memcpy(file->path, path, path_bytes);
    file->key = memcpy(file->path + path_bytes, key, key_bytes);
    *(w->files->last ? &w->files->last->next : &w->files->first) = file;
    w->files->last = file;
}

typedef void visitor(const walk *w, const char *path, int depth);

static void visit_entries(const walk *w, const char *folder, int depth, visitor *visit)
{
    mem_arena memory = {.heap = &(mem_heap){0}};
    const char **paths;
    size_t count;
    const gesso_status status = file_list(&memory, folder, &paths, &count, NULL);
    w->files->out_of_memory |= status == GESSO_NO_MEMORY;
    for (size_t i = 0; status == GESSO_OK && i < count; i++)
        if (strlen(paths[i]) < STORE_PATH_BYTES)
            visit(w, paths[i], depth);
    mem_arena_clear(&memory);
}

static void visit_weights(const walk *w, const char *path, int depth)
{
    os_info info;
    if (!os_look(path, &info))
        return;
    if (info.kind == OS_FOLDER) {
        if (w->place == LOCAL_HUB_CACHE && depth == SNAPSHOT_DEPTH)
            add(w, path, 0); /* diffusers keeps each part in a folder */
        if (depth > 0)
            visit_entries(w, path, depth - 1, visit_weights);
    } else if (info.kind == OS_FILE &&
               (w->key_start || places_ends_with(path, ".safetensors") || places_ends_with(path, ".gguf"))) {
        add(w, path, info.bytes);
    }
}

static void visit_snapshot(const walk *w, const char *path, int depth)
{
    walk snapshot = *w;
    snapshot.root_bytes = strlen(path);
    visit_entries(&snapshot, path, depth, visit_weights);
}

/* models--OWNER--REPOSITORY/snapshots/COMMIT/PATH, where refs/main holds the newest commit. */
static void visit_repository(const walk *w, const char *path, int depth)
{
    static const char prefix[] = "models--";
    const char *name = file_base_name(path);
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return;
    const char *owner = name + strlen(prefix), *dashes = strstr(owner, "--");
    char repository[STORE_PATH_BYTES], inner[STORE_PATH_BYTES], commit[41];
    if (!dashes || !places_format(inner, "%s/refs/main", path))
        return;
    places_format(repository, "%.*s/%s", (int)(dashes - owner), owner, dashes + 2);
    const walk inside = {w->files, w->place, repository, 0};
    FILE *ref = os_stream(inner, false);
    if (ref && fscanf(ref, "%40[0123456789abcdef]", commit) == 1 &&
        places_format(inner, "%s/snapshots/%s", path, commit))
        visit_snapshot(&inside, inner, depth);
    if (ref)
        fclose(ref);
    if (places_format(inner, "%s/snapshots", path))
        visit_entries(&inside, inner, depth, visit_snapshot);
}

/* The subfolders of ComfyUI's folder_paths.py. */
static void scan_models_folder(const walk *w, const char *folder)
{
    static const char *const names[] = {"diffusion_models", "unet", "text_encoders", "clip", "vae",
                                        "checkpoints"};
    char path[STORE_PATH_BYTES];
    for (size_t i = 0; i < COUNT(names); i++)
        if (places_format(path, "%s/%s", folder, names[i]))
            visit_entries(w, path, COMFYUI_DEPTH, visit_weights);
}

/* `list` is separated as PATH is. Each item is ComfyUI's own folder, or its models folder. */
static void scan_comfyui(local_files *files, const char *list)
{
    const walk w = {.files = files, .place = LOCAL_COMFYUI};
    while (list && *list) {
        char item[STORE_PATH_BYTES], folder[STORE_PATH_BYTES];
        const size_t bytes = strcspn(list, OS_LIST_SEPARATOR);
        if (bytes && places_format(item, "%.*s", (int)bytes, list) && places_expand(folder, item)) {
            scan_models_folder(&w, folder);
            if (places_format(item, "%s/models", folder))
                scan_models_folder(&w, item);
        }
        list += bytes + (list[bytes] != '\0');
    }
}

/* Goes up by name, not by "..": a models folder is often made of links to other disks. */
static void scan_beside(local_files *files, const char *file)
{
    const walk w = {.files = files, .place = LOCAL_BESIDE};
    char here[PATH_MAX] = "", folder[STORE_PATH_BYTES];
    while (*file == '.' && strspn(file + 1, OS_SEPARATORS) > 0)
        file += 1 + strspn(file + 1, OS_SEPARATORS);
    if ((os_root_bytes(file) == 0 && !os_current_folder(here)) ||
        !places_format(folder, "%s%s%s", here, *here ? "/" : "", file))
        return;
    for (int up = 0; up < FOLDERS_ABOVE && folder[os_root_bytes(folder)] && strpbrk(folder, OS_SEPARATORS);
         up++) {
        folder[file_base_name(folder) - folder - 1] = '\0';
        if (up == 0)
            visit_entries(&w, folder, 0, visit_weights);
        scan_models_folder(&w, folder);
    }
}

gesso_status local_scan(const char *beside, const listener *to, local_files *files, gesso_error *err)
{
    char folder[STORE_PATH_BYTES];
    *files = (local_files){.listener = to};
    if (beside)
        scan_beside(files, beside);
    if (places_store(folder, &(gesso_error){0}) == GESSO_OK)
        visit_entries(&(walk){files, LOCAL_STORE, "", strlen(folder) + 1}, folder, STORE_DEPTH,
                      visit_weights);
    if (places_hub_cache(folder))
        visit_entries(&(walk){.files = files, .place = LOCAL_HUB_CACHE}, folder, SNAPSHOT_DEPTH,
                      visit_repository);
    scan_comfyui(files, PLACES_VARIABLE("GESSO_COMFYUI"));
    scan_comfyui(files,
                 "~/ComfyUI" OS_LIST_SEPARATOR "~/comfy/ComfyUI" OS_LIST_SEPARATOR "~/Documents/ComfyUI");
    if (!files->out_of_memory)
        return GESSO_OK;
    local_clear(files);
    return err_no_memory(err);
}

void local_clear(local_files *files)
{
    for (local_file *file = files->first, *next; file; file = next) {
        next = file->next;
        free(file);
    }
    *files = (local_files){0};
}

const char *local_place_name(local_place place)
{
    static const char *const names[] = {"beside the model", "store", "Hugging Face cache", "ComfyUI"};
    return names[place];
}

bool local_is(const local_files *files, local_file *file, const catalog_part *part)
{
    gesso_error err;
    char tag[CATALOG_TAG_BYTES];
    if (!file->was_read && weights_read(file->path, &file->weights, &err) != GESSO_OK)
        tell(files->listener, local_is_named(file, part, tag) ? TELL_WARNING : TELL_DETAIL, "not using %s",
             err.message);
    file->was_read = true;
    if (!file->bytes)
        file->bytes = file->weights.bytes;
    return strcmp(file->weights.kinds[part->role], part->kind) == 0;
}

bool local_is_named(const local_file *file, const catalog_part *part, char tag[CATALOG_TAG_BYTES])
{
    if (!*file->key)
        return catalog_matches(part, file->path, tag);
    if (catalog_publishes(part, file->key, tag))
        return true;
    *tag = '\0';
    return catalog_is_copy(part, file->key, file->bytes);
}

local_file *local_find(const local_files *files, const catalog_choice *choice, catalog_role role)
{
    const catalog_part *part = catalog_part_of(choice->model, role);
    const char *wanted;
    char tag[CATALOG_TAG_BYTES];
    for (size_t i = 0; (wanted = catalog_stand_in(part, choice->tag, i)) != NULL; i++)
        for (local_file *file = files->first; file; file = file->next)
            if (local_is_named(file, part, tag) && strcmp(tag, wanted) == 0 && local_is(files, file, part))
                return file;
    return NULL;
}

/* Only a GGUF of the text encoder lacks its vision tower. */
bool local_needs(const local_files *files, const catalog_choice *choice, catalog_role role)
{
    if (!catalog_part_of(choice->model, role))
        return false;
    if (role != CATALOG_TOWER)
        return true;
    const local_file *encoder = local_find(files, choice, CATALOG_ENCODER);
    return *choice->tag && !(encoder && encoder->weights.has_vision);
}

bool local_next_tag(const local_files *files, catalog_choice *choice)
{
    const catalog_part *part = &choice->model->denoiser;
    char tag[CATALOG_TAG_BYTES], next[CATALOG_TAG_BYTES] = "";
    for (local_file *file = files->first; file; file = file->next)
        if (local_is_named(file, part, tag) && strcmp(tag, choice->tag) > 0 &&
            (!*next || strcmp(tag, next) < 0) && local_is(files, file, part))
            memcpy(next, tag, sizeof next);
    memcpy(choice->tag, next, sizeof next);
    return *next;
}
