#include "base/file_system.h"

#include "base/disk.h"
#include "base/str.h"

#include <stdio.h>
#include <stdlib.h>

gesso_status file_refuse_kind(file_kind kind, const char *verb, const char *path, gesso_error *err)
{
    return err_fail(err, GESSO_IO_ERROR, "cannot %s %s: it is a %s, not a regular file", verb, path,
                    kind == FILE_FOLDER ? "folder" : "pipe, socket or device");
}

gesso_status file_refuse_room(const char *path, int64_t bytes, int64_t free_bytes, gesso_error *err)
{
    return err_fail(err, GESSO_IO_ERROR,
                    "cannot write %.1500s: it needs %lld MiB, and the disk has %lld MiB free", path,
                    (long long)CEIL_DIV(bytes, MIB), (long long)(free_bytes / MIB));
}

gesso_status file_refuse_changed(const char *path, gesso_error *err)
{
    return err_fail(err, GESSO_IO_ERROR, "'%.1500s' was changed or cut short while in use", path);
}

/* ---- Paths and folders ---- */

file_kind file_kind_of(const char *path)
{
    os_info info;
    if (!os_look(path, &info))
        return FILE_MISSING;
    return info.kind == OS_FILE ? FILE_REGULAR : info.kind == OS_FOLDER ? FILE_FOLDER : FILE_SPECIAL;
}

int64_t file_size(const char *path)
{
    os_info info;
    return os_look(path, &info) && info.kind == OS_FILE ? info.bytes : -1;
}

bool file_is_same(const char *a, const char *b)
{
    os_info x, y;
    if (!a || !b)
        return false;
    return strcmp(a, b) == 0 ||
           (os_look(a, &x) && os_look(b, &y) && x.volume == y.volume && x.number == y.number);
}

bool file_is_separator(char c)
{
    return c && strchr(OS_SEPARATORS, c);
}

const char *file_base_name(const char *path)
{
    if (!path)
        return "";
    const char *name = path + os_root_bytes(path);
    for (const char *separator; (separator = strpbrk(name, OS_SEPARATORS)) != NULL;)
        name = separator + 1;
    return name;
}

bool file_is_absolute(const char *path)
{
    return os_root_bytes(path) > 0;
}

void file_trim_separators(char *path)
{
    for (size_t end = strlen(path); end > os_root_bytes(path) && file_is_separator(path[end - 1]);)
        path[--end] = '\0';
}

const char *file_name_within(const char *folder, const char *path)
{
    const size_t bytes = folder ? strlen(folder) : 0;
    if (bytes == 0 || strncmp(path, folder, bytes) != 0)
        return NULL;
    const char *name = path + bytes + strspn(path + bytes, OS_SEPARATORS);
    return file_is_separator(name[-1]) && file_stays_inside(name) ? name : NULL;
}

void file_make_folder(const char *path)
{
    os_make_folder(path, true);
}

bool file_make_parents(const char *path, char folder[FILE_MAX_PATH_BYTES])
{
    for (const char *end = path + os_root_bytes(path); (end = strpbrk(end, OS_SEPARATORS)) != NULL; end++) {
        snprintf(folder, FILE_MAX_PATH_BYTES, "%.*s", (int)(end - path), path);
        if (!file_exists(folder) && !os_make_folder(folder, false) && errno != EEXIST)
            return false;
    }
    return true;
}

bool file_stays_inside(const char *path)
{
    for (const char *part = path; *part; part += strspn(part, OS_SEPARATORS)) {
        size_t bytes = strcspn(part, OS_SEPARATORS);
        if (util_starts_with(part, "..") &&
            strspn(part, ". ") == bytes) /* Windows drops final dots and blanks */
            return false;
        part += bytes;
    }
    return !file_is_absolute(path);
}

static char *join(mem_arena *arena, const char *folder, size_t length, const char *name)
{
    const bool is_drive = length == 2 && os_root_bytes(folder) == 2 && folder[1] == ':';
    const bool needs_slash = length > 0 && !is_drive && !file_is_separator(folder[length - 1]);
    return str_format(arena, "%.*s%s%s", (int)length, folder, needs_slash ? "/" : "", name);
}

char *file_inside(mem_arena *arena, const char *folder, const char *name)
{
    return join(arena, folder, strlen(folder), name);
}

char *file_beside(mem_arena *arena, const char *path, const char *name)
{
    return join(arena, path, (size_t)(file_base_name(path) - path), name);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool add_path(mem_arena *arena, const char *path, const char ***paths, size_t *count)
{
    if (path && (*count & (*count - 1)) == 0) { /* the array is full at each power of two */
        const char **larger = mem_arena_alloc(arena, 2 * *count + 1, sizeof *larger);
        if (!larger)
            return false;
        for (size_t i = 0; i < *count; i++)
            larger[i] = (*paths)[i];
        *paths = larger;
    }
    if (path)
        (*paths)[(*count)++] = path;
    return path != NULL;
}

gesso_status file_list(mem_arena *arena, const char *folder, const char ***paths, size_t *count,
                       gesso_error *err)
{
    *paths = NULL;
    *count = 0;
    os_folder *entries = os_folder_open(folder);
    if (!entries)
        return err_fail(err, GESSO_IO_ERROR, "cannot list %.1500s: %s", folder, strerror(errno));
    bool fits = true;
    for (const char *name; fits && (name = os_folder_next(entries)) != NULL;)
        fits = *name == '.' || add_path(arena, file_inside(arena, folder, name), paths, count);
    const int cause = errno;
    os_folder_close(entries);
    if (!fits)
        return err_no_memory(err);
    if (cause)
        return err_fail(err, GESSO_IO_ERROR, "cannot list %.1500s: %s", folder, strerror(cause));
    if (*count > 1)
        qsort(*paths, *count, sizeof **paths, compare_paths);
    return GESSO_OK;
}

gesso_status file_read_whole(mem_arena *arena, const char *path, int64_t most_bytes, char **data,
                             size_t *bytes, gesso_error *err)
{
    file_reader *f;
    TRY(file_open(arena->heap, path, &f, err));
    const bool fits = file_bytes(f) <= most_bytes;
    *bytes = (size_t)file_bytes(f);
    *data = fits ? mem_arena_alloc(arena, *bytes + 1, 1) : NULL;
    const gesso_status status =
        *data  ? file_read(f, 0, file_bytes(f), *data, err)
        : fits ? err_no_memory(err)
               : err_fail(err, GESSO_UNSUPPORTED, "%.1500s is larger than the limit of %lld MiB", path,
                          (long long)most_bytes >> 20);
    file_close(f);
    return status;
}

/* ---- Writing ---- */

gesso_status file_replace(const char *path, const void *data, int64_t bytes, gesso_error *err)
{
    file_writer w;
    gesso_status status = file_start(&w, path, bytes, err);
    if (status == GESSO_OK)
        status = file_write(&w, data, bytes, err);
    if (status == GESSO_OK)
        status = file_finish(&w, err);
    file_abandon(&w);
    return status;
}
