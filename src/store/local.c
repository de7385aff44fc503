#include "store/local.h"

#include "base/file.h"
#include "base/find.h"
#include "base/str.h"
#include "store/places.h"

#include <inttypes.h>

/* Levels of subfolders. */
enum { STORE_DEPTH = 12, SNAPSHOT_DEPTH = 3, FOLDERS_ABOVE = 4 };

typedef struct walk {
    local_files *files;
    local_place place;
    store_kind folder_kind;
    const char *key_start; /* a key is this, then the path from `root_bytes` on; NULL for no keys */
    size_t root_bytes;
    const struct walk *above; /* with `folder`, it shows a loop of links */
    os_info folder;
    local_file *pipeline; /* the diffusers folder that this is inside, or NULL */
} walk;

/* Adds to the set `seen`. False if it was there. */
static bool see(local_files *files, const char *text)
{
    if (json_object_get(files->seen, text))
        return false;
    files->out_of_memory |= json_object_set_new_nocheck(files->seen, text, json_true()) != 0;
    return true;
}

static local_file *add(const walk *w, const char *path, const os_info *info, bool is_listed)
{
    local_files *files = w->files;
    local_file *file = mem_arena_alloc(&files->memory, 1, sizeof *file);
    const char *key =
        w->key_start ? str_format(&files->memory, "%s%s", w->key_start, path + w->root_bytes) : "";
    if (!file || !key || (path = str_format(&files->memory, "%s", path)) == NULL) {
        files->out_of_memory = true;
        return NULL;
    }
    char identity[48];
    snprintf(identity, sizeof identity, "#%" PRIx64 " %" PRIx64, info->volume, info->number);
    *file = (local_file){.path = path,
                         .key = key,
                         .place = w->place,
                         .folder_kind = w->folder_kind,
                         .bytes = info->kind == OS_FILE ? info->bytes : 0,
                         .is_listed =
                             is_listed && !w->pipeline && see(files, identity) && (!*key || see(files, key))};
    *(files->last ? &files->last->next : &files->first) = file;
    return files->last = file;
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

static bool is_sidecar(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot && str_is_listed(".png, .jpg, .jpeg, .webp, .json, .info", dot);
}

static void visit_file(const walk *w, const char *path, const os_info *info)
{
    const char *name = file_base_name(path);
    const bool is_weights = name[find_stem_bytes(name)] != '\0';
    const bool is_shard = strstr(name, "-of-0") != NULL;
    const uint64_t stamp = index_stamp(info);
    if (w->pipeline)
        w->pipeline->stamp = util_hash(w->pipeline->stamp, &stamp, sizeof stamp);
    local_file *file = is_weights || w->key_start
                           ? add(w, path, info, is_weights && (!is_shard || strstr(name, "00001-of-0")))
                           : NULL;
    if (file && !is_shard)
        file->stamp = stamp;
}

static visitor visit_weights;

static void visit_folder(const walk *w, const char *path, int depth)
{
    char marker[STORE_PATH_BYTES];
    walk inner = *w;
    inner.above = w;
    if (!os_look(path, &inner.folder) || inner.folder.kind != OS_FOLDER)
        return;
    for (const walk *up = w; up->above; up = up->above)
        if (up->folder.volume == inner.folder.volume && up->folder.number == inner.folder.number)
            return;
    if (!w->pipeline && strlen(path) >= w->root_bytes && places_format(marker, "%s/model_index.json", path) &&
        file_exists(marker))
        inner.pipeline = add(w, path, &inner.folder, true);
    visit_entries(&inner, path, depth, visit_weights);
}

static void visit_weights(const walk *w, const char *path, int depth)
{
    os_info info;
    if (is_sidecar(path)) {
        see(w->files, path);
        if (!w->key_start && !w->pipeline)
            return;
    }
    if (!os_look(path, &info))
        return;
    if (info.kind == OS_FILE)
        visit_file(w, path, &info);
    if (info.kind == OS_FOLDER && w->place == LOCAL_HUB_CACHE && depth == SNAPSHOT_DEPTH)
        add(w, path, &info, false); /* diffusers keeps each part in a folder */
    if (info.kind == OS_FOLDER && depth > 0)
        visit_folder(w, path, depth - 1);
}

static void visit_snapshot(const walk *w, const char *path, int depth)
{
    walk snapshot = *w;
    snapshot.root_bytes = strlen(path);
    visit_folder(&snapshot, path, depth);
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
    const walk inside = {.files = w->files, .place = w->place, .key_start = repository};
    FILE *ref = os_stream(inner, false);
    if (ref && fscanf(ref, "%40[0123456789abcdef]", commit) == 1 &&
        places_format(inner, "%s/snapshots/%s", path, commit))
        visit_snapshot(&inside, inner, depth);
    if (ref)
        fclose(ref);
    if (places_format(inner, "%s/snapshots", path))
        visit_entries(&inside, inner, depth, visit_snapshot);
}

static void scan_layout(local_files *files, const layout *l, bool is_beside)
{
    files->out_of_memory |= l->out_of_memory;
    for (const layout_folder *f = l->first; f; f = f->next) {
        const walk w = {.files = files,
                        .place = is_beside     ? LOCAL_BESIDE
                                 : f->is_forge ? LOCAL_FORGE
                                               : LOCAL_COMFYUI,
                        .folder_kind = f->kind};
        if (!is_beside || f->kind <= STORE_VAE)
            visit_folder(&w, f->path, FIND_MAX_DEPTH);
    }
}

/* Goes up by name, not by "..": a models folder is often made of links to other disks. */
static void scan_beside(local_files *files, const char *file)
{
    const walk w = {.files = files, .place = LOCAL_BESIDE};
    layout around = {.memory = &files->memory};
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
        layout_add_models(&around, folder);
    }
    scan_layout(files, &around, true);
}

static void start(local_files *files, const listener *to)
{
    *files = (local_files){.listener = to, .memory.heap = &files->heap, .seen = json_object()};
}

static gesso_status finish(local_files *files, gesso_error *err)
{
    if (!files->out_of_memory)
        return GESSO_OK;
    local_clear(files);
    return err_no_memory(err);
}

gesso_status local_scan(const char *folder, const char *beside, const listener *to, local_files *files,
                        gesso_error *err)
{
    char path[STORE_PATH_BYTES];
    if (folder && file_kind_of(folder) != FILE_FOLDER)
        return err_fail(err, GESSO_IO_ERROR, "the folder of models: '%.1500s' is not a folder", folder);
    start(files, to);
    if (beside)
        scan_beside(files, beside);
    if (places_store(path, &(gesso_error){0}) == GESSO_OK)
        visit_folder(
            &(walk){.files = files, .place = LOCAL_STORE, .key_start = "", .root_bytes = strlen(path) + 1},
            path, STORE_DEPTH);
    if (places_hub_cache(path))
        visit_entries(&(walk){.files = files, .place = LOCAL_HUB_CACHE}, path, SNAPSHOT_DEPTH,
                      visit_repository);
    layout programs = {.memory = &files->memory, .listener = to};
    if (folder && layout_shape_of(folder) == LAYOUT_PLAIN)
        visit_folder(&(walk){.files = files, .place = LOCAL_GIVEN}, folder, FIND_MAX_DEPTH);
    else
        layout_add_programs(&programs, folder);
    scan_layout(files, &programs, false);
    files->folders = programs.first;
    return finish(files, err);
}

gesso_status local_scan_folder(const char *folder, store_kind kind, const listener *to, local_files *files,
                               gesso_error *err)
{
    start(files, to);
    if (folder)
        visit_folder(&(walk){.files = files, .place = LOCAL_GIVEN, .folder_kind = kind}, folder,
                     FIND_MAX_DEPTH);
    return finish(files, err);
}

void local_clear(local_files *files)
{
    for (local_file *file = files->first; file; file = file->next)
        json_decref(file->facts);
    index_close(&files->index);
    json_decref(files->seen);
    json_decref(files->lacks);
    mem_arena_clear(&files->memory);
    *files = (local_files){0};
}

const char *local_place_name(local_place place)
{
    static const char *const names[] = {"beside the model", "store",          "Hugging Face cache",
                                        "ComfyUI",          "A1111 or Forge", "folder of models"};
    return names[place];
}

void local_hide_folder(local_files *files, const char *folder)
{
    for (local_file *file = files->first; file; file = file->next)
        file->is_listed &= !file_name_within(folder, file->path);
}

bool local_has_sidecar(const local_files *files, const local_file *file, const char *ending,
                       char path[STORE_PATH_BYTES])
{
    return places_format(path, "%.*s%s", (int)find_stem_bytes(file->path), file->path, ending) &&
           json_object_get(files->seen, path);
}

bool local_is(local_files *files, local_file *file, const catalog_part *part)
{
    char tag[CATALOG_TAG_BYTES];
    const bool was_read = file->facts != NULL;
    const weights *w = local_read(files, file);
    if (!was_read && file->is_damaged)
        tell(files->listener, local_is_named(file, part, tag) ? TELL_WARNING : TELL_DETAIL, "not using %s",
             w->problem);
    return strcmp(w->kinds[part->role], part->kind) == 0;
}

bool local_is_named(const local_file *file, const catalog_part *part, char tag[CATALOG_TAG_BYTES])
{
    if (!*file->key)
        return local_may_be_part(file) && catalog_matches(part, file->path, tag);
    if (catalog_publishes(part, file->key, tag))
        return true;
    *tag = '\0';
    return catalog_is_copy(part, file->key, file->bytes);
}

local_file *local_find(local_files *files, const catalog_choice *choice, catalog_role role)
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
bool local_needs(local_files *files, const catalog_choice *choice, catalog_role role)
{
    if (!catalog_part_of(choice->model, role))
        return false;
    if (role != CATALOG_TOWER)
        return true;
    const local_file *encoder = local_find(files, choice, CATALOG_ENCODER);
    return *choice->tag && !(encoder && encoder->weights.has_vision);
}

bool local_next_tag(local_files *files, catalog_choice *choice)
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
