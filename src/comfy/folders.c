/* ComfyUI's folders of models and pictures. No name leads out of its folder. */
#include "base/find.h"
#include "base/str.h"
#include "comfy/session.h"
#include "pictures/image.h"

#include <stdlib.h>

typedef enum gguf_rule { WITHOUT_GGUF, WITH_GGUF, ONLY_GGUF } gguf_rule;

typedef struct folder_kind {
    const char *name;
    const char *older_name; /* of a second folder, or NULL */
    const char *shares;     /* unless NULL, the kind whose folders it lists */
    gguf_rule gguf;
} folder_kind;

/* GGUF files have loaders of their own, with lists of their own. */
static const folder_kind kinds[] = {
    {"checkpoints", .gguf = WITH_GGUF},
    {"diffusion_models", .older_name = "unet"},
    {"text_encoders", .older_name = "clip"},
    {"unet_gguf", .shares = "diffusion_models", .gguf = ONLY_GGUF},
    {"clip_gguf", .shares = "text_encoders", .gguf = WITH_GGUF},
    {"vae", .gguf = WITH_GGUF},
    {"loras", .gguf = WITH_GGUF},
    {"embeddings", .gguf = WITHOUT_GGUF},
    {"upscale_models", .gguf = WITH_GGUF},
    {"controlnet", "t2i_adapter", .gguf = WITH_GGUF},
    {"model_patches", .gguf = WITH_GGUF},
    {"clip_vision", .gguf = WITH_GGUF},
    {"style_models", .gguf = WITH_GGUF},
    {"ipadapter", .gguf = WITH_GGUF},
    {"inpaint", .gguf = WITH_GGUF},
    {"geometry_estimation", .gguf = WITH_GGUF},
};

const char *gesso_comfy_folder_kind(int index)
{
    return index >= 0 && index < (int)COUNT(kinds) ? kinds[index].name : NULL;
}

static gesso_status find_kind(const char *name, const folder_kind **kind, gesso_error *err)
{
    for (*kind = kinds; *kind < kinds + COUNT(kinds); ++*kind)
        if (strcmp((*kind)->name, name) == 0 ||
            ((*kind)->older_name && strcmp((*kind)->older_name, name) == 0))
            return GESSO_OK;
    return err_fail(err, GESSO_UNSUPPORTED, "Gesso reads no models of the kind '%.100s'", name);
}

static const char *folders_name(const folder_kind *kind)
{
    return kind->shares ? kind->shares : kind->name;
}

gesso_status gesso_comfy_add_folder(gesso_comfy *comfy, const char *kind, const char *folder, int is_first,
                                    gesso_error *err)
{
    const folder_kind *known;
    TRY(find_kind(kind, &known, err));
    comfy_folder *added = mem_arena_alloc(&comfy->memory, 1, sizeof *added), **at = &comfy->folders;
    const char *path = folder ? mem_arena_strndup(&comfy->memory, folder, strlen(folder)) : NULL;
    if (!added || !path)
        return err_no_memory(err);
    while (*at && !is_first)
        at = &(*at)->next;
    *added = (comfy_folder){folders_name(known), path, *at};
    *at = added;
    return GESSO_OK;
}

gesso_status folders_add_usual(gesso_comfy *comfy, gesso_error *err)
{
    const char *root = comfy->options.models_folder;
    for (const folder_kind *kind = kinds; root && kind < kinds + COUNT(kinds); kind++) {
        const char *names[] = {kind->shares ? NULL : kind->name, kind->older_name};
        for (size_t i = 0; i < COUNT(names) && names[i]; i++)
            TRY(gesso_comfy_add_folder(comfy, kind->name, file_inside(&comfy->memory, root, names[i]), 0,
                                       err));
    }
    return GESSO_OK;
}

/* ---- Listing ---- */

/* The names are an object's keys, so that each counts once. One that is not UTF-8 cannot be asked for. */
static void add_name(json_t *set, const char *name)
{
    json_object_set_new(set, name, json_null());
}

static gesso_status gather_models(const gesso_comfy *comfy, mem_arena *arena, const char *name, json_t *set,
                                  gesso_error *err)
{
    const folder_kind *kind;
    TRY(find_kind(name, &kind, err));
    for (const comfy_folder *f = comfy->folders; f; f = f->next) {
        find_list files = {0};
        if (strcmp(f->kind, folders_name(kind)) == 0)
            TRY(find_all(arena, f->path, &files, err));
        for (size_t i = 0; i < files.count; i++)
            if (kind->gguf != (util_ends_with(files.paths[i], ".gguf") ? WITHOUT_GGUF : ONLY_GGUF))
                add_name(set, files.paths[i] + files.name_at);
    }
    return GESSO_OK;
}

static gesso_status gather_pictures(const char *folder, mem_arena *arena, json_t *set, gesso_error *err)
{
    const char **paths;
    size_t count = 0;
    if (folder && file_kind_of(folder) == FILE_FOLDER)
        TRY(file_list(arena, folder, &paths, &count, err));
    for (size_t i = 0; i < count; i++)
        if (image_find_encoder_for(paths[i], &(image_encoder *){0}, NULL) == GESSO_OK &&
            file_kind_of(paths[i]) == FILE_REGULAR)
            add_name(set, file_base_name(paths[i]));
    return GESSO_OK;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static json_t *sorted_keys(mem_arena *arena, json_t *set)
{
    const char **names = mem_arena_alloc(arena, json_object_size(set) + 1, sizeof *names);
    if (!names)
        return NULL;
    size_t count = 0;
    for (void *at = json_object_iter(set); at; at = json_object_iter_next(set, at))
        names[count++] = json_object_iter_key(at);
    qsort(names, count, sizeof *names, compare_names);
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_push(&list, json_string(names[i]));
    return list;
}

gesso_status folders_list(const gesso_comfy *comfy, const char *kind, json_t **names, gesso_error *err)
{
    mem_arena arena = {.heap = &(mem_heap){0}};
    json_t *set = json_object();
    gesso_status status = strcmp(kind, "input") == 0
                              ? gather_pictures(comfy->options.input_folder, &arena, set, err)
                              : gather_models(comfy, &arena, kind, set, err);
    *names = status == GESSO_OK && set ? sorted_keys(&arena, set) : NULL;
    json_decref(set);
    mem_arena_clear(&arena);
    return status == GESSO_OK && !*names ? err_no_memory(err) : status;
}

gesso_status gesso_comfy_list_files(const gesso_comfy *comfy, const char *kind, char **json, gesso_error *err)
{
    json_t *names;
    *json = NULL;
    TRY(folders_list(comfy, kind, &names, err));
    return json_finish(names, json, err);
}

const char *folders_of_inversions(const gesso_comfy *comfy)
{
    mem_arena arena = {.heap = &(mem_heap){0}};
    const comfy_folder *f = comfy->folders;
    for (find_list files; f; f = f->next)
        if (strcmp(f->kind, "embeddings") == 0 && find_all(&arena, f->path, &files, NULL) == GESSO_OK &&
            files.count > 0)
            break;
    mem_arena_clear(&arena);
    return f ? f->path : NULL;
}

/* ---- Finding ---- */

/* Graphs that were made on Windows name files with backslashes. */
static gesso_status confine(mem_arena *arena, const char *name, size_t bytes, const char **result,
                            gesso_error *err)
{
    char *plain = mem_arena_strndup(arena, name, bytes);
    if (!plain)
        return err_no_memory(err);
    for (char *at = plain; (at = strchr(at, '\\')) != NULL;)
        *at = '/';
    *result = plain;
    if (!file_stays_inside(plain) || bytes >= FILE_MAX_PATH_BYTES)
        return err_fail(err, GESSO_BAD_ARGUMENT, "'%.200s' leads out of its folder", plain);
    return GESSO_OK;
}

gesso_status folders_find_model(const gesso_comfy *comfy, mem_arena *arena, const char *kind,
                                const char *name, const char **path, gesso_error *err)
{
    const folder_kind *known;
    TRY(find_kind(kind, &known, err));
    TRY(confine(arena, name, strlen(name), &name, err));
    for (const comfy_folder *f = comfy->folders; f && name[find_stem_bytes(name)]; f = f->next) {
        if (strcmp(f->kind, folders_name(known)) != 0)
            continue;
        if (!(*path = file_inside(arena, f->path, name)))
            return err_no_memory(err);
        if (file_kind_of(*path) == FILE_REGULAR)
            return GESSO_OK;
    }
    return err_fail(err, GESSO_IO_ERROR, "there is no model '%.200s' in the folder %s", name,
                    folders_name(known));
}

gesso_status folders_picture_path(const gesso_comfy *comfy, mem_arena *arena, const char *type,
                                  const char *subfolder, const char *name, const char **path,
                                  gesso_error *err)
{
    static const char *const types[][2] = {
        {"input", " [input]"}, {"output", " [output]"}, {"temp", " [temp]"}};
    const gesso_comfy_options *o = &comfy->options;
    const char *folders[] = {o->input_folder, o->output_folder, o->temp_folder}, *folder = NULL;
    size_t bytes = strlen(name);
    for (size_t i = 0; i < COUNT(types); i++) {
        if (util_ends_with(name, types[i][1])) {
            type = types[i][0];
            bytes -= strlen(types[i][1]);
        }
    }
    for (size_t i = 0; i < COUNT(types); i++)
        folder = strcmp(type, types[i][0]) == 0 ? folders[i] : folder;
    if (!folder)
        return err_fail(err, GESSO_BAD_ARGUMENT, "there is no folder for pictures of the type '%.100s'",
                        type);
    TRY(confine(arena, name, bytes, &name, err));
    if (subfolder && *subfolder) {
        TRY(confine(arena, subfolder, strlen(subfolder), &subfolder, err));
        folder = file_inside(arena, folder, subfolder);
    }
    *path = folder ? file_inside(arena, folder, name) : NULL;
    return *path ? GESSO_OK : err_no_memory(err);
}

/* Clears the arena, and gives the caller a path that was in it. */
static gesso_status hand_over(gesso_status status, mem_arena *arena, const char *found, char **path,
                              gesso_error *err)
{
    *path = status == GESSO_OK ? mem_strdup(arena->heap, found) : NULL;
    mem_arena_clear(arena);
    return status == GESSO_OK && !*path ? err_no_memory(err) : status;
}

gesso_status gesso_comfy_find_model(const gesso_comfy *comfy, const char *kind, const char *name, char **path,
                                    gesso_error *err)
{
    mem_arena arena = {.heap = &(mem_heap){0}};
    const char *found = NULL;
    const gesso_status status = folders_find_model(comfy, &arena, kind, name, &found, err);
    return hand_over(status, &arena, found, path, err);
}

gesso_status gesso_comfy_picture_path(const gesso_comfy *comfy, const char *type, const char *subfolder,
                                      const char *name, char **path, gesso_error *err)
{
    mem_arena arena = {.heap = &(mem_heap){0}};
    const char *found = NULL;
    const gesso_status status = folders_picture_path(comfy, &arena, type, subfolder, name, &found, err);
    return hand_over(status, &arena, found, path, err);
}
