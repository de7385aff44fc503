/* Bounds on what clients can put on the disk. */
#include "base/disk.h"
#include "base/file.h"
#include "base/find.h"
#include "base/str.h"
#include "server/comfy/desk.h"

#include <stdlib.h>

gesso_status folders_check_disk(const char *folder, int64_t bytes, gesso_error *err)
{
    char existing[PATH_MAX], size[STR_SIZE_BYTES];
    snprintf(existing, sizeof existing, "%s", folder);
    while (existing[os_root_bytes(existing)] && !file_exists(existing)) {
        existing[file_base_name(existing) - existing] = '\0';
        file_trim_separators(existing);
    }
    const int64_t free_bytes = os_free_bytes(*existing ? existing : ".");
    if (free_bytes >= 0 && free_bytes - bytes < (int64_t)DESK_SPARE_DISK_MIB << 20)
        return err_fail(err, GESSO_IO_ERROR,
                        "the server's disk is full: it has %s left, and keeps %d MiB spare",
                        str_size((double)free_bytes, size), DESK_SPARE_DISK_MIB);
    return GESSO_OK;
}

gesso_status folders_check_room(const char *folder, int most_mib, int64_t bytes, gesso_error *err)
{
    TRY(folders_check_disk(folder, bytes, err));
    mem_arena memory = {.heap = &(mem_heap){0}};
    find_list list;
    const gesso_status status = find_every_file(&memory, folder, &list, err);
    for (size_t i = 0; i < list.count; i++)
        bytes += MAX(file_size(list.paths[i]), 0);
    mem_arena_clear(&memory);
    TRY(status);
    if (list.count >= DESK_MOST_FILES || bytes > (int64_t)most_mib << 20)
        return err_fail(err, GESSO_IO_ERROR,
                        "the server's folder is full: it holds at most %d files and %d MiB", DESK_MOST_FILES,
                        most_mib);
    return GESSO_OK;
}

bool folders_can_count(const char *name)
{
    int depth = 0;
    for (const char *part = name; *part;
         part += strcspn(part, OS_SEPARATORS), part += *part != '\0', depth++) {
        const size_t bytes = strcspn(part, OS_SEPARATORS);
        if (*part == '.' || bytes == 0 || os_name_fault(".", part, bytes))
            return false;
    }
    return depth > 0 && depth <= FIND_MAX_DEPTH && file_stays_inside(name);
}

/* ---- The temp folder ---- */

/* A file counts as no less, so that their number is bounded too. */
enum { LEAST_TEMP_BYTES = 64 << 10 };

void folders_count_temp(desk *d, const char *subfolder, const char *name)
{
    char *path;
    if (gesso_comfy_picture_path(d->session, "temp", subfolder, name, &path, NULL) != GESSO_OK)
        return;
    const json_int_t bytes = MAX(file_size(path), LEAST_TEMP_BYTES);
    pthread_mutex_lock(&d->lock);
    d->temp_bytes += bytes - json_integer_value(json_object_get(d->temp_sizes, path));
    json_object_del(d->temp_sizes, path);
    json_object_set_new_nocheck(d->temp_sizes, path, json_integer(bytes));
    while (d->temp_bytes > (json_int_t)DESK_MOST_TEMP_MIB << 20 && json_object_size(d->temp_sizes) > 1) {
        void *oldest = json_object_iter(d->temp_sizes);
        d->temp_bytes -= json_integer_value(json_object_iter_value(oldest));
        os_remove_file(json_object_iter_key(oldest));
        json_object_del(d->temp_sizes, json_object_iter_key(oldest));
    }
    pthread_mutex_unlock(&d->lock);
    gesso_free(path);
}

/* Links are removed, and not followed. */
void folders_remove(const char *folder)
{
    mem_arena memory = {.heap = &(mem_heap){0}};
    os_folder *entries = os_folder_open(folder);
    for (const char *name; entries && (name = os_folder_next(entries)) != NULL;) {
        const char *path = file_inside(&memory, folder, name);
        os_info info;
        if (path && os_look_at_link(path, &info) && info.kind == OS_FOLDER)
            folders_remove(path);
        else if (path)
            os_remove_file(path);
    }
    if (entries)
        os_folder_close(entries);
    os_remove_folder(folder);
    mem_arena_clear(&memory);
}
