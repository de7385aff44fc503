#include "base/find.h"

#include "base/file.h"

#include <stdio.h>

static const char *const extensions[] = {".safetensors", ".sft", ".gguf", ".pt", ".pth", ".ckpt", ".bin"};

/* Workflows that were saved on Windows name files with backslashes. */
static bool is_slash(char c)
{
    return c == '/' || c == '\\';
}

static char folded(char c, bool any_case)
{
    return (char)(is_slash(c) ? '/' : any_case && c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

static bool is_alike(const char *a, const char *b, size_t bytes, bool any_case)
{
    for (size_t i = 0; i < bytes; i++)
        if (folded(a[i], any_case) != folded(b[i], any_case))
            return false;
    return true;
}

size_t find_stem_bytes(const char *name)
{
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && i < COUNT(extensions); i++)
        if (strlen(dot) == strlen(extensions[i]) && is_alike(dot, extensions[i], strlen(dot), true))
            return (size_t)(dot - name);
    return util_ends_with(name, ".fooocus.patch") ? (size_t)(dot - name) : strlen(name);
}

/* ---- Listing ---- */

typedef struct walk {
    mem_arena *arena;
    bool only_weights;
    const char *parents[FIND_MAX_DEPTH + 1];
    const char **paths;
    size_t count, capacity, names;
} walk;

static bool leads_back(const walk *w, int depth, const char *folder)
{
    for (int i = 0; i <= depth; i++)
        if (file_is_same(w->parents[i], folder))
            return true;
    return false;
}

static gesso_status keep(walk *w, const char *path, gesso_error *err)
{
    const char **grown = mem_grow(w->arena->heap, w->paths, &w->capacity, w->count + 1, sizeof *grown);
    if (!grown)
        return err_no_memory(err);
    w->paths = grown;
    w->paths[w->count++] = path;
    return GESSO_OK;
}

static gesso_status visit(walk *w, int depth, gesso_error *err)
{
    const char **entries;
    size_t count;
    gesso_status status = file_list(w->arena, w->parents[depth], &entries, &count, NULL);
    if (status != GESSO_OK)
        return status == GESSO_NO_MEMORY ? err_no_memory(err) : GESSO_OK;
    w->names += count;
    if (w->names > FIND_MAX_NAMES)
        return err_fail(
            err, GESSO_UNSUPPORTED,
            "'%s' holds more than %d names, which is too many to search. Choose a smaller folder.",
            w->parents[0], FIND_MAX_NAMES);
    for (const char **entry = entries; entry < entries + count; entry++) {
        file_kind kind = file_kind_of(*entry);
        if (kind == FILE_FOLDER && depth < FIND_MAX_DEPTH && !leads_back(w, depth, *entry)) {
            w->parents[depth + 1] = *entry;
            TRY(visit(w, depth + 1, err));
        } else if (kind == FILE_REGULAR && (!w->only_weights || (*entry)[find_stem_bytes(*entry)])) {
            TRY(keep(w, *entry, err));
        }
    }
    return GESSO_OK;
}

bool find_is_list(const char *folder)
{
    return util_ends_with(folder, "\n") && !file_exists(folder);
}

static gesso_status visit_lines(walk *w, const char *lines, gesso_error *err)
{
    for (const char *end; (end = strchr(lines, '\n')) != NULL; lines = end + 1) {
        const char *path = w->parents[0] = mem_arena_strndup(w->arena, lines, (size_t)(end - lines));
        if (!path)
            return err_no_memory(err);
        TRY(file_kind_of(path) == FILE_REGULAR ? keep(w, path, err) : visit(w, 0, err));
    }
    return GESSO_OK;
}

static gesso_status list_files(mem_arena *arena, const char *folder, bool only_weights, find_list *list,
                               gesso_error *err)
{
    *list = (find_list){0};
    walk w = {.arena = arena, .only_weights = only_weights, .parents = {folder}};
    const bool is_list = find_is_list(folder);
    gesso_status status = is_list ? visit_lines(&w, folder, err) : visit(&w, 0, err);
    const char *start = is_list ? "" : file_inside(arena, folder, "");
    const char **paths = mem_arena_alloc(arena, w.count + 1, sizeof *paths);
    if (status == GESSO_OK && (!start || !paths))
        status = err_no_memory(err);
    if (status == GESSO_OK && w.count > 0) {
        memcpy(paths, w.paths, w.count * sizeof *paths);
        *list = (find_list){paths, w.count, strlen(start)};
    }
    mem_free(w.paths);
    return status;
}

gesso_status find_all(mem_arena *arena, const char *folder, find_list *list, gesso_error *err)
{
    return list_files(arena, folder, true, list, err);
}

gesso_status find_every_file(mem_arena *arena, const char *folder, find_list *list, gesso_error *err)
{
    return list_files(arena, folder, false, list, err);
}

/* ---- Finding ---- */

/* The files that answer to a name equally well. Links to one file count once. */
typedef struct matches {
    const char *first, *second;
} matches;

static void add_match(matches *m, const char *path)
{
    if (!m->first)
        m->first = path;
    else if (!m->second && !file_is_same(m->first, path))
        m->second = path;
}

static gesso_status choose(matches m, const char *name, const char **path, gesso_error *err)
{
    *path = m.second ? NULL : m.first;
    if (!m.second)
        return GESSO_OK;
    return err_fail(err, GESSO_BAD_ARGUMENT,
                    "'%.200s' could be '%s' or '%s'. Add its folder or its extension to the name.", name,
                    m.first, m.second);
}

/* Whether the name is all of these bytes of the file's own, or their last parts. */
static bool answers_to(const char *own, size_t bytes, const char *name, bool whole, bool any_case)
{
    size_t wanted = strlen(name);
    if (bytes != wanted && (whole || bytes < wanted || !is_slash(own[bytes - wanted - 1])))
        return false;
    return is_alike(own + bytes - wanted, name, wanted, any_case);
}

static bool is_named(const char *own, const char *name, bool whole, bool any_case)
{
    return answers_to(own, strlen(own), name, whole, any_case) ||
           answers_to(own, find_stem_bytes(own), name, whole, any_case);
}

int find_likeness(const char *path, const char *name)
{
    return is_named(path, name, false, true) ? 1 + is_named(path, name, false, false) : 0;
}

gesso_status find_among(const find_list *list, const char *name, const char **path, gesso_error *err)
{
    static const struct {
        bool whole, any_case;
    } turns[] = {{true, false}, {false, false}, {true, true}, {false, true}};
    matches m = {0};
    for (size_t turn = 0; turn < COUNT(turns) && !m.first; turn++) {
        for (size_t i = 0; i < list->count; i++) {
            if (is_named(list->paths[i] + list->name_at, name, turns[turn].whole, turns[turn].any_case))
                add_match(&m, list->paths[i]);
        }
    }
    return choose(m, name, path, err);
}

gesso_status find_directly(mem_arena *arena, const char *folder, const char *name, const char **path,
                           gesso_error *err)
{
    *path = NULL;
    const char *written = file_is_absolute(name) ? mem_arena_strndup(arena, name, strlen(name))
                                                 : file_inside(arena, folder, name);
    if (!written)
        return err_no_memory(err);
    matches m = {.first = file_kind_of(written) == FILE_REGULAR ? written : NULL};
    for (size_t i = 0; i < COUNT(extensions) && m.first != written; i++) {
        size_t bytes = strlen(written) + strlen(extensions[i]) + 1;
        char *longer = mem_arena_alloc(arena, bytes, 1);
        if (!longer)
            return err_no_memory(err);
        snprintf(longer, bytes, "%s%s", written, extensions[i]);
        if (file_kind_of(longer) == FILE_REGULAR)
            add_match(&m, longer);
    }
    return choose(m, name, path, err);
}

/* A name that leads straight to a file needs no search, and may lead out of the folder. */
gesso_status find_file(mem_arena *arena, const char *folder, const char *name, const char **path,
                       gesso_error *err)
{
    TRY(find_directly(arena, folder, name, path, err));
    if (*path || !file_stays_inside(name))
        return GESSO_OK;
    find_list list;
    TRY(find_all(arena, folder, &list, err));
    return find_among(&list, name, path, err);
}
