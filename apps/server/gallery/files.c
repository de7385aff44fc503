/* What the gallery does to its folder: stars, the trash and exports. */
#include "base/disk.h"
#include "base/file.h"
#include "base/find.h"
#include "base/str.h"
#include "base/system.h"
#include "base/utf8.h"
#include "common/shelter.h"
#include "server/comfy/desk.h"
#include "server/gallery/gallery.h"

#include <inttypes.h>
#include <minizip/zip.h>
#include <stdlib.h>

bool gallery_is_name(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && str_is_listed("image/png, image/jpeg, image/webp", exchange_type_of(dot + 1)) &&
           utf8_is_text(name, strlen(name)) && folders_can_count(name);
}

int64_t gallery_written(const char *path, int64_t *bytes)
{
    os_info info;
    if (!os_look(path, &info) || info.kind != OS_FILE)
        return -1;
    *bytes = info.bytes;
    return MAX(info.seconds * 1000000 + info.nanoseconds / 1000, 0);
}

/* `inner` is "" or a folder and a slash. */
static gesso_status locate(const char *folder, const char *inner, const char *name, char path[PATH_MAX],
                           gesso_error *err)
{
    if (!name || !gallery_is_name(name) ||
        snprintf(path, PATH_MAX, "%s/%s%s", folder, inner, name) >= PATH_MAX)
        return err_fail(err, GESSO_BAD_ARGUMENT, "'%.300s' is not the name of a picture in the gallery",
                        name ? name : "");
    return GESSO_OK;
}

static gesso_status locate_existing(const char *folder, const char *name, char path[PATH_MAX],
                                    gesso_error *err)
{
    TRY(locate(folder, "", name, path, err));
    return file_size(path) >= 0 ? GESSO_OK
                                : err_fail(err, GESSO_BAD_ARGUMENT, "the gallery has no '%.300s'", name);
}

gesso_status gallery_star(const char *folder, const char *name, bool is_starred, gesso_error *err)
{
    char path[PATH_MAX];
    TRY(locate_existing(folder, name, path, err));
    TRY(locate(folder, ".stars/", name, path, err));
    if (is_starred)
        return shelter_save_bytes("", 0, SHELTER_NONE, path, err);
    return os_remove_file(path) || errno == ENOENT ? GESSO_OK : shelter_refuse(path, strerror(errno), err);
}

/* ---- The trash: .trash/TICKET is laid out as the folder is, stars included ---- */

/* A name that has been taken meanwhile is not replaced. */
static gesso_status move_picture(const char *from, const char *to, const char *name, gesso_error *err)
{
    char source[PATH_MAX], target[PATH_MAX], wanted[PATH_MAX], star[PATH_MAX];
    TRY(locate(from, "", name, source, err));
    TRY(locate(to, "", name, wanted, err));
    TRY(shelter_make_folders(wanted, err));
    for (int number = 0; !shelter_spare_name(wanted, number, target) || !os_rename_if_free(source, target);
         number++)
        if (errno != EEXIST)
            return shelter_refuse(wanted, strerror(errno), err);
    TRY(locate(from, ".stars/", name, star, err));
    if (file_exists(star) && gallery_star(to, target + strlen(to) + 1, true, NULL) == GESSO_OK)
        os_remove_file(star);
    return GESSO_OK;
}

/* A ticket starts with its time. */
static void empty_old_tickets(const char *trash)
{
    mem_arena memory = {.heap = &(mem_heap){0}};
    const char **paths;
    size_t count = 0;
    (void)file_list(&memory, trash, &paths, &count, NULL);
    for (size_t i = 0; i < count; i++) {
        const long long made = strtoll(file_base_name(paths[i]), NULL, 10);
        if (made > 0 && time(NULL) - made > GALLERY_TRASH_DAYS * 24LL * 3600)
            folders_remove(paths[i]);
    }
    mem_arena_clear(&memory);
}

gesso_status gallery_delete(const char *folder, const json_t *names, char ticket[GALLERY_TICKET_BYTES],
                            gesso_error *err)
{
    char trash[PATH_MAX], path[PATH_MAX];
    uint32_t drawn = 0;
    const json_t *name;
    size_t i;
    json_array_foreach(names, i, name)
        TRY(locate_existing(folder, json_string_value(name), path, err));
    snprintf(trash, sizeof trash, "%s/.trash", folder);
    empty_old_tickets(trash);
    (void)os_random(&drawn, sizeof drawn);
    snprintf(ticket, GALLERY_TICKET_BYTES, "%lld-%08" PRIx32, (long long)time(NULL), drawn);
    snprintf(trash, sizeof trash, "%s/.trash/%s", folder, ticket);
    json_array_foreach(names, i, name)
        if (locate_existing(folder, json_string_value(name), path, NULL) ==
            GESSO_OK) /* it may be named twice */
            TRY(move_picture(folder, trash, json_string_value(name), err));
    return GESSO_OK;
}

gesso_status gallery_undelete(const char *folder, const char *ticket, gesso_error *err)
{
    char trash[PATH_MAX];
    snprintf(trash, sizeof trash, "%s/.trash/%.*s", folder, GALLERY_TICKET_BYTES, ticket);
    if (!*ticket || ticket[strspn(ticket, "0123456789abcdef-")] || file_kind_of(trash) != FILE_FOLDER)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the trash does not have those pictures any more");
    mem_arena memory = {.heap = &(mem_heap){0}};
    find_list list;
    gesso_status status = find_every_file(&memory, trash, &list, err);
    for (size_t i = 0; i < list.count && status == GESSO_OK; i++)
        status = move_picture(trash, folder, list.paths[i] + list.name_at, err);
    mem_arena_clear(&memory);
    if (status == GESSO_OK)
        folders_remove(trash);
    return status;
}

/* ---- Exports ---- */

static voidpf open_archive(voidpf unused, const void *path, int mode)
{
    (void)unused, (void)mode;
    return os_stream(path, true);
}

/* Pictures are compressed already. */
static gesso_status add_to_archive(zipFile zip, const char *folder, const char *name, gesso_error *err)
{
    enum { STORED = 0, UTF8_NAMES = 1 << 11 };
    mem_arena memory = {.heap = &(mem_heap){0}};
    char path[PATH_MAX], *data;
    size_t bytes;
    const struct tm now = os_local_time();
    zip_fileinfo info = {0};
    info.dosDate = (uLong)(now.tm_year - 80) << 25 |
                   (uLong)((now.tm_mon + 1) << 21 | now.tm_mday << 16 | now.tm_hour << 11 | now.tm_min << 5);
    TRY(locate_existing(folder, name, path, err));
    gesso_status status = file_read_whole(&memory, path, INT32_MAX, &data, &bytes, err);
    if (status == GESSO_OK &&
        (zipOpenNewFileInZip4(zip, name, &info, NULL, 0, NULL, 0, NULL, STORED, 0, 0, 0, 0, 0, NULL, 0, 0,
                              UTF8_NAMES) != ZIP_OK ||
         zipWriteInFileInZip(zip, data, (unsigned)bytes) != ZIP_OK || zipCloseFileInZip(zip) != ZIP_OK))
        status = shelter_refuse("the export", strerror(errno), err);
    mem_arena_clear(&memory);
    return status;
}

gesso_status gallery_export(const char *folder, const json_t *names, const char *path, gesso_error *err)
{
    zlib_filefunc64_def functions;
    fill_fopen64_filefunc(&functions);
    functions.zopen64_file = open_archive;
    zipFile zip = zipOpen2_64(path, APPEND_STATUS_CREATE, NULL, &functions);
    if (!zip)
        return shelter_refuse(path, strerror(errno), err);
    gesso_status status = GESSO_OK;
    for (size_t i = 0; i < json_array_size(names) && status == GESSO_OK; i++)
        status = add_to_archive(zip, folder, json_string_value(json_array_get(names, i)), err);
    if (zipClose(zip, NULL) != ZIP_OK && status == GESSO_OK)
        status = shelter_refuse("the export", strerror(errno), err);
    return status;
}
