#include "common/folder.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MOST_DEPTH = 8, MOST_NAMES = 50000 };

typedef struct scan {
    char path[PATH_MAX];
    size_t root_bytes;
    struct stat parents[MOST_DEPTH + 1];
    int names;
    json_t *files;
} scan;

size_t folder_stem_bytes(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && app_is_listed(".safetensors, .gguf, .pt, .pth, .ckpt", dot) ? (size_t)(dot - name)
                                                                              : strlen(name);
}

static bool leads_back(const scan *s, int depth, const struct stat *folder)
{
    for (int i = 0; i <= depth; i++)
        if (s->parents[i].st_dev == folder->st_dev && s->parents[i].st_ino == folder->st_ino)
            return true;
    return false;
}

/* A name that is not UTF-8 could not be asked for, and json_pack leaves it out. */
static void walk(scan *s, int depth)
{
    DIR *folder = opendir(s->path);
    const size_t bytes = strlen(s->path);
    const struct dirent *entry;
    while (folder && s->names++ < MOST_NAMES && (entry = readdir(folder)) != NULL) {
        const char *name = entry->d_name;
        struct stat info;
        if (*name == '.' ||
            (size_t)snprintf(s->path + bytes, PATH_MAX - bytes, "/%s", name) >= PATH_MAX - bytes ||
            stat(s->path, &info) != 0)
            continue;
        if (S_ISREG(info.st_mode) && name[folder_stem_bytes(name)]) {
            json_array_append_new(s->files, json_pack("{s:s%, s:s}", "name", name, folder_stem_bytes(name),
                                                      "path", s->path + s->root_bytes));
        } else if (S_ISDIR(info.st_mode) && depth < MOST_DEPTH && !leads_back(s, depth, &info)) {
            s->parents[depth + 1] = info;
            walk(s, depth + 1);
        }
    }
    if (folder)
        closedir(folder);
}

static int by_path(const void *a, const void *b)
{
    return strcmp(app_json_string(*(json_t *const *)a, "path"), app_json_string(*(json_t *const *)b, "path"));
}

json_t *folder_list_weights(const char *folder)
{
    scan s = {.files = json_array()};
    if (folder && snprintf(s.path, sizeof s.path, "%s", folder) < PATH_MAX &&
        stat(folder, &s.parents[0]) == 0) {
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
