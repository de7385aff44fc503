#include "common/folder.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DEPTH = 8, MOST_NAMES = 50000 };

typedef struct scan {
    char path[PATH_MAX];
    size_t root_bytes;
    sys_info parents[MOST_DEPTH + 1];
    int names;
    json_t *files;
} scan;

static int by_name(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

char **folder_names(const char *folder)
{
    sys_folder *entries = sys_folder_open(folder);
    if (!entries)
        return NULL;
    char **names = calloc(1, sizeof *names);
    size_t count = 0;
    for (const char *name; names && (name = sys_folder_next(entries)) != NULL;) {
        if (*name == '.')
            continue;
        char *copy = strdup(name), **more = copy ? realloc(names, (count + 2) * sizeof *names) : NULL;
        if (more) {
            more[count++] = copy;
            more[count] = NULL;
        } else {
            free(copy);
            folder_free_names(names);
        }
        names = more;
    }
    sys_folder_close(entries);
    if (names)
        qsort(names, count, sizeof *names, by_name);
    else
        errno = ENOMEM;
    return names;
}

void folder_free_names(char **names)
{
    for (char **name = names; name && *name; name++)
        free(*name);
    free(names);
}

size_t folder_stem_bytes(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && app_is_listed(".safetensors, .gguf, .pt, .pth, .ckpt", dot) ? (size_t)(dot - name)
                                                                              : strlen(name);
}

static bool leads_back(const scan *s, int depth, const sys_info *folder)
{
    for (int i = 0; i <= depth; i++)
        if (s->parents[i].volume == folder->volume && s->parents[i].number == folder->number)
            return true;
    return false;
}

/* A name that is not UTF-8 could not be asked for, and json_pack leaves it out. */
static void walk(scan *s, int depth)
{
    sys_folder *folder = sys_folder_open(s->path);
    const size_t bytes = strlen(s->path);
    const char *name;
    while (folder && s->names++ < MOST_NAMES && (name = sys_folder_next(folder)) != NULL) {
        sys_info info;
        if (*name == '.' ||
            (size_t)snprintf(s->path + bytes, PATH_MAX - bytes, "/%s", name) >= PATH_MAX - bytes ||
            !sys_look(s->path, &info))
            continue;
        if (info.kind == SYS_FILE && name[folder_stem_bytes(name)]) {
            json_array_append_new(s->files, json_pack("{s:s%, s:s}", "name", name, folder_stem_bytes(name),
                                                      "path", s->path + s->root_bytes));
        } else if (info.kind == SYS_FOLDER && depth < MOST_DEPTH && !leads_back(s, depth, &info)) {
            s->parents[depth + 1] = info;
            walk(s, depth + 1);
        }
    }
    sys_folder_close(folder);
}

static int by_path(const void *a, const void *b)
{
    return strcmp(app_json_string(*(json_t *const *)a, "path"), app_json_string(*(json_t *const *)b, "path"));
}

json_t *folder_list_weights(const char *folder)
{
    scan s = {.files = json_array()};
    if (folder && snprintf(s.path, sizeof s.path, "%s", folder) < PATH_MAX &&
        sys_look(folder, &s.parents[0])) {
        s.root_bytes = strlen(folder) + 1;
        walk(&s, 0);
    }
    const size_t count = json_array_size(s.files);
    json_t **items = calloc(count + 1, sizeof(json_t *)), *sorted = items ? json_array() : NULL;
    for (size_t i = 0; sorted && i < count; i++)
        items[i] = json_array_get(s.files, i);
    if (sorted)
        qsort(items, count, sizeof(json_t *), by_path);
    for (size_t i = 0; sorted && i < count; i++)
        json_array_append(sorted, items[i]);
    free(items);
    json_decref(s.files);
    return sorted;
}

const char *folder_find(const json_t *listing, const char *name)
{
    for (size_t i = 0; i < json_array_size(listing); i++) {
        const json_t *file = json_array_get(listing, i);
        const char *path = app_json_string(file, "path");
        if (strcmp(app_json_string(file, "name"), name) == 0 || strcmp(app_base_name(path), name) == 0)
            return path;
    }
    return NULL;
}
