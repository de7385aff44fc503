#include "store/library.h"

#include "base/file.h"
#include "base/find.h"
#include "base/str.h"
#include "base/utf8.h"
#include "store/extras.h"
#include "store/places.h"

enum { MOST_EMBEDDING_BYTES = 1 << 20 };

const char *store_kind_name(store_kind kind)
{
    static const char *const names[STORE_KINDS] = {"unknown",     "model",     "text_encoder", "vae",
                                                   "lora",        "embedding", "control",      "upscaler",
                                                   "clip_vision", "detector",  "depth_model",  "tiny_vae"};
    return names[kind];
}

store_kind library_kind_of(local_files *files, local_file *file)
{
    const store_kind kind = local_read(files, file)->kind;
    return kind != STORE_UNKNOWN ? kind : file->folder_kind;
}

/* ---- Names ---- */

/* The text whose last parts name the file. */
static const char *label_of(const local_file *file)
{
    return *file->key ? file->key : file->path;
}

/* The cache is shared with other programs, so what Gesso cannot tell the use of is not its business. A
 * prompt's words call embeddings, so a stranger's names there could change any picture. */
static bool is_of_kind(local_files *files, local_file *file, store_kind wanted)
{
    if (!file->is_listed || (wanted == STORE_MODEL && !local_may_be_part(file)))
        return false;
    const store_kind kind = library_kind_of(files, file);
    if (file->place == LOCAL_HUB_CACHE && (kind == STORE_UNKNOWN || kind == STORE_EMBEDDING))
        return false;
    return wanted == STORE_UNKNOWN || kind == wanted;
}

/* A file's names, shortest first: its stem, that with its extension, both with one folder before, and so on.
 * False past the last. A stem that every repository uses comes with its folder. */
static bool name_at(const local_file *file, size_t index, const char **start, size_t *bytes)
{
    static const char *const common[] = {"model", "diffusion_pytorch_model", "pytorch_model",
                                         "pytorch_lora_weights", "adapter_model"};
    const char *label = label_of(file);
    *start = file_base_name(label);
    for (size_t i = 0; i < COUNT(common); i++)
        index += util_starts_with(*start, common[i]) && strchr(".-", (*start)[strlen(common[i])]) ? 2 : 0;
    for (size_t up = 0; up < index / 2; up++) {
        if (*start <= label + 1)
            return false;
        for (--*start; *start > label && !file_is_separator((*start)[-1]);)
            --*start;
    }
    *bytes = index % 2 ? strlen(*start) : find_stem_bytes(*start);
    return true;
}

/* How many files of a kind have a name, after adding `more`. */
static json_int_t count_name(local_files *files, json_t *counts, store_kind kind, const char *name,
                             size_t bytes, int more)
{
    char key[STORE_PATH_BYTES + 8];
    snprintf(key, sizeof key, "%d %.*s", (int)kind, (int)bytes, name);
    const json_int_t count = json_integer_value(json_object_get(counts, key)) + more;
    if (more)
        files->out_of_memory |= json_object_set_new_nocheck(counts, key, json_integer(count)) != 0;
    return count;
}

/* The names that `gesso pull` takes mean their own files, so other files do not get them. */
static bool is_reserved(store_kind kind, const char *name)
{
    catalog_choice choice;
    return kind == STORE_MODEL ? strcmp(name, "demo") == 0 || catalog_parse(name, &choice, NULL) == GESSO_OK
                               : extras_named(name) != NULL;
}

static void choose_name(local_files *files, json_t *counts, local_file *file)
{
    const store_kind kind = library_kind_of(files, file);
    const char *start;
    size_t bytes;
    for (size_t i = 0; !file->name && name_at(file, i, &start, &bytes) && utf8_is_text(start, bytes); i++) {
        if (count_name(files, counts, kind, start, bytes, 0) > 1)
            continue;
        const char *name = mem_arena_strndup(&files->memory, start, bytes);
        files->out_of_memory |= !name;
        file->name = name && !is_reserved(kind, name) ? name : NULL;
    }
}

static void name_as_pulled(local_files *files, const catalog_choice *choice)
{
    char name[CATALOG_NAME_BYTES];
    local_file *file = local_find(files, choice, CATALOG_DENOISER);
    if (!file || !*file->key)
        return;
    file->name = str_format(&files->memory, "%s", catalog_name(choice, name));
    file->pulled_as = choice->model;
    files->out_of_memory |= !file->name;
}

gesso_status library_name_files(local_files *files, store_kind kind, gesso_error *err)
{
    json_t *counts = json_object();
    const char *start;
    size_t bytes;
    catalog_choice choice = {0};
    local_read_ahead(files, kind == STORE_MODEL);
    for (size_t i = 0; kind <= STORE_MODEL && (choice.model = catalog_at(i)) != NULL; i++) {
        do
            name_as_pulled(files, &choice);
        while (local_next_tag(files, &choice));
    }
    for (local_file *file = files->first; file; file = file->next)
        for (size_t i = 0; is_of_kind(files, file, kind) && name_at(file, i, &start, &bytes); i++)
            if (i % 2 == 0 || bytes != find_stem_bytes(start))
                count_name(files, counts, library_kind_of(files, file), start, bytes, 1);
    for (local_file *file = files->first; file; file = file->next)
        if (is_of_kind(files, file, kind))
            choose_name(files, counts, file);
    json_decref(counts);
    return files->out_of_memory ? err_no_memory(err) : GESSO_OK;
}

/* ---- Finding ---- */

/* Only the files that have the name are read. */
gesso_status library_find(local_files *files, store_kind kind, const char *name, local_file **found,
                          gesso_error *err)
{
    local_file *best[2] = {0};
    int best_rank = 0;
    *found = NULL;
    for (local_file *file = files->first; file; file = file->next) {
        const int rank = find_likeness(label_of(file), name);
        if (rank == 0 || rank < best_rank || !is_of_kind(files, file, kind))
            continue;
        best[1] = rank > best_rank ? NULL : file;
        best[0] = rank > best_rank ? file : best[0];
        best_rank = rank;
    }
    if (!best[1]) {
        *found = best[0];
        return GESSO_OK;
    }
    TRY(library_name_files(files, kind, err));
    return err_fail(err, GESSO_BAD_ARGUMENT, "'%.200s' could be '%s' or '%s'. Use one of those names.", name,
                    best[0]->name ? best[0]->name : name, best[1]->name ? best[1]->name : name);
}

gesso_status library_find_path(const char *folder, const listener *to, store_kind kind, const char *name,
                               mem_arena *memory, const char **path, gesso_error *err)
{
    local_files files;
    local_file *file;
    *path = NULL;
    if (!*name || !file_stays_inside(name))
        return GESSO_OK;
    TRY(local_scan(folder, NULL, &listener_deaf, &files, err)); /* `to` may be a client, who gets warnings */
    gesso_status status = library_find(&files, kind, name, &file, err);
    if (file && (*path = str_format(memory, "%s", file->path)) == NULL)
        status = err_no_memory(err);
    if (file)
        tell(to, TELL_NEWS, "%s: %s (%s)", name, file->path, local_place_name(file->place));
    local_clear(&files);
    return status;
}

/* Only a file whose stem is nearer than the best so far is read. */
suggestion library_suggest(const char *folder, store_kind kind, const char *name)
{
    suggestion best = suggest_for(name);
    local_files files;
    if (local_scan(folder, NULL, &listener_deaf, &files, NULL) != GESSO_OK)
        return best;
    for (local_file *file = files.first; file; file = file->next) {
        const char *base = file_base_name(file->path);
        char stem[NAME_MAX + 1];
        suggestion tried = best;
        snprintf(stem, sizeof stem, "%.*s", (int)find_stem_bytes(base), base);
        suggest_name(&tried, stem);
        if (strcmp(tried.text, best.text) != 0 && is_of_kind(&files, file, kind))
            best = tried;
    }
    local_clear(&files);
    return best;
}

/* Widths that `wanted` leaves at 0 do not count. The cache has other programs' image encoders of the same
 * widths, so there a file must be one of the catalog's. */
static gesso_status find_first(const char *folder, const listener *to, const weights *wanted,
                               mem_arena *memory, const char **path, gesso_error *err)
{
    local_files files;
    TRY(local_scan(folder, NULL, &listener_deaf, &files, err));
    local_file *file = files.first;
    for (; file; file = file->next) {
        const weights *w = &file->weights;
        const bool may_be = file->place == LOCAL_HUB_CACHE
                                ? extras_have_key(file->key)
                                : file->folder_kind == wanted->kind || file->folder_kind == STORE_UNKNOWN;
        if (may_be && is_of_kind(&files, file, wanted->kind) && !*w->problem &&
            (!wanted->states_width || w->states_width == wanted->states_width) &&
            (!wanted->summary_width || w->summary_width == wanted->summary_width))
            break;
    }
    if (file)
        tell(to, TELL_NEWS, "%s: %s (%s)", store_kind_name(wanted->kind), file->path,
             local_place_name(file->place));
    *path = file ? str_format(memory, "%s", file->path) : NULL;
    const bool has_failed = file && !*path;
    local_clear(&files);
    return has_failed ? err_no_memory(err) : GESSO_OK;
}

gesso_status library_find_depth_model(const char *folder, const listener *to, mem_arena *memory,
                                      const char **path, gesso_error *err)
{
    return find_first(folder, to, &(weights){.kind = STORE_DEPTH_MODEL}, memory, path, err);
}

gesso_status library_find_image_encoder(const char *folder, const listener *to, const char *control,
                                        mem_arena *memory, const char **path, gesso_error *err)
{
    json_t *facts;
    *path = NULL;
    (void)weights_read(control, &facts, &(gesso_error){0}); /* the engine says what is wrong with a file */
    const weights reader = weights_of(facts), wanted = {.kind = STORE_CLIP_VISION,
                                                        .states_width = reader.states_width,
                                                        .summary_width = reader.summary_width};
    json_decref(facts);
    return wanted.states_width || wanted.summary_width ? find_first(folder, to, &wanted, memory, path, err)
                                                       : GESSO_OK;
}

gesso_status library_list_embeddings(const char *folder, mem_arena *memory, const char **list,
                                     gesso_error *err)
{
    local_files files;
    TRY(local_scan(folder, NULL, &listener_deaf, &files, err));
    byte_buffer lines = {.heap = &(mem_heap){0}};
    for (const layout_folder *f = files.folders; f; f = f->next)
        if (f->kind == STORE_EMBEDDING)
            buffer_print(&lines, "%s\n", f->path);
    for (local_file *file = files.first; file; file = file->next)
        if (file->folder_kind != STORE_EMBEDDING && file->place != LOCAL_HUB_CACHE &&
            file->bytes <= MOST_EMBEDDING_BYTES && is_of_kind(&files, file, STORE_EMBEDDING))
            buffer_print(&lines, "%s\n", file->path);
    local_clear(&files);
    *list = lines.bytes ? mem_arena_strndup(memory, (const char *)lines.data, lines.bytes) : NULL;
    mem_free(lines.data);
    return lines.failed || (lines.bytes && !*list) ? err_no_memory(err) : GESSO_OK;
}

bool library_preview(const local_files *files, const local_file *file, char path[STORE_PATH_BYTES])
{
    static const char *const endings[] = {".preview.png", ".preview.jpg", ".preview.jpeg", ".preview.webp",
                                          ".png",         ".jpg",         ".jpeg",         ".webp"};
    for (size_t i = 0; i < COUNT(endings); i++)
        if (local_has_sidecar(files, file, endings[i], path))
            return true;
    return false;
}
