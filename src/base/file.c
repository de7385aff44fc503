#define _XOPEN_SOURCE 700
#define _FILE_OFFSET_BITS 64
#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Some systems refuse to move 2 GiB or more in one call. */
#define MOST_AT_ONCE_BYTES (1024 * MIB)

struct file_reader {
    int descriptor;
    int64_t bytes;
    file_version version;
    void *mapping;
    char path[];
};

static gesso_status fail_with(int code, const char *verb, const char *path, gesso_error *err)
{
    char reason[128];
    if (strerror_r(code, reason, sizeof reason) != 0)
        snprintf(reason, sizeof reason, "error %d", code);
    return err_fail(err, GESSO_IO_ERROR, "cannot %s %.1500s: %s", verb, path, reason);
}

static gesso_status refuse_kind(mode_t mode, const char *verb, const char *path, gesso_error *err)
{
    return err_fail(err, GESSO_IO_ERROR, "cannot %s %s: it is a %s, not a regular file", verb, path,
                    S_ISDIR(mode) ? "folder" : "pipe, socket or device");
}

/* ---- Paths and folders ---- */

file_kind file_kind_of(const char *path)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return FILE_MISSING;
    if (S_ISDIR(info.st_mode))
        return FILE_FOLDER;
    return S_ISREG(info.st_mode) ? FILE_REGULAR : FILE_SPECIAL;
}

bool file_is_same(const char *a, const char *b)
{
    struct stat x, y;
    return stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

const char *file_base_name(const char *path)
{
    const char *separator = strrchr(path, '/');
    return separator ? separator + 1 : path;
}

static char *join(mem_arena *arena, const char *folder, size_t length, const char *name)
{
    size_t bytes = length + strlen(name) + 2;
    char *path = mem_arena_alloc(arena, bytes, 1);
    if (path)
        snprintf(path, bytes, "%.*s%s%s", (int)length, folder,
                 length > 0 && folder[length - 1] != '/' ? "/" : "", name);
    return path;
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

static gesso_status read_entries(mem_arena *arena, DIR *stream, const char *folder, const char ***paths,
                                 size_t *count, gesso_error *err)
{
    for (size_t capacity = 0;;) {
        errno = 0;
        const struct dirent *entry = readdir(stream);
        if (!entry)
            return errno ? fail_with(errno, "list", folder, err) : GESSO_OK;
        if (entry->d_name[0] == '.')
            continue;
        if (*count == capacity) {
            capacity = 2 * capacity + 16;
            const char **larger = mem_arena_alloc(arena, capacity, sizeof *larger);
            if (!larger)
                return err_no_memory(err);
            for (size_t i = 0; i < *count; i++)
                larger[i] = (*paths)[i];
            *paths = larger;
        }
        const char *path = file_inside(arena, folder, entry->d_name);
        if (!path)
            return err_no_memory(err);
        (*paths)[(*count)++] = path;
    }
}

gesso_status file_list(mem_arena *arena, const char *folder, const char ***paths, size_t *count,
                       gesso_error *err)
{
    *paths = NULL;
    *count = 0;
    DIR *stream = opendir(folder);
    if (!stream)
        return fail_with(errno, "list", folder, err);
    gesso_status status = read_entries(arena, stream, folder, paths, count, err);
    closedir(stream);
    if (status == GESSO_OK && *count > 1)
        qsort(*paths, *count, sizeof **paths, compare_paths);
    return status;
}

/* ---- Reading ---- */

gesso_status file_open(mem_heap *heap, const char *path, file_reader **result, gesso_error *err)
{
    *result = NULL;
    struct stat info;
    if (stat(path, &info) != 0) {
        int code = errno;
        if (code == ENOENT && lstat(path, &info) == 0)
            return err_fail(err, GESSO_IO_ERROR, "cannot open %s: it is a link to a missing file", path);
        return fail_with(code, "open", path, err);
    }
    if (!S_ISREG(info.st_mode))
        return refuse_kind(info.st_mode, "read", path, err);

    size_t path_bytes = strlen(path) + 1;
    file_reader *f = mem_alloc(heap, 1, sizeof *f + path_bytes);
    if (!f)
        return err_no_memory(err);
    memcpy(f->path, path, path_bytes);
    f->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* it may have become a pipe since */
    if (f->descriptor < 0 || fstat(f->descriptor, &info) != 0) {
        int code = errno;
        file_close(f);
        return fail_with(code, "open", path, err);
    }
    f->bytes = info.st_size;
    f->version =
        (file_version){{(int64_t)info.st_dev, (int64_t)info.st_ino, info.st_size, info.st_mtim.tv_sec,
                        info.st_mtim.tv_nsec, info.st_ctim.tv_sec, info.st_ctim.tv_nsec}};
    *result = f;
    return GESSO_OK;
}

file_version file_version_of(const file_reader *f)
{
    return f->version;
}

void file_close(file_reader *f)
{
    if (!f)
        return;
    if (f->mapping)
        munmap(f->mapping, (size_t)f->bytes);
    if (f->descriptor >= 0)
        close(f->descriptor);
    mem_free(f);
}

int64_t file_bytes(const file_reader *f)
{
    return f->bytes;
}

gesso_status file_read(const file_reader *f, int64_t offset_bytes, int64_t bytes, void *data,
                       gesso_error *err)
{
    for (int64_t done = 0; done < bytes;) {
        ssize_t got = pread(f->descriptor, (char *)data + done, (size_t)MIN(bytes - done, MOST_AT_ONCE_BYTES),
                            offset_bytes + done);
        if (got == 0)
            return err_fail(err, GESSO_IO_ERROR, "cannot read %s: it was cut short while in use", f->path);
        if (got < 0 && errno != EINTR)
            return fail_with(errno, "read", f->path, err);
        done += MAX(got, 0);
    }
    return GESSO_OK;
}

const uint8_t *file_map(file_reader *f)
{
    if (!f->mapping) {
        void *mapping = mmap(NULL, (size_t)f->bytes, PROT_READ, MAP_SHARED, f->descriptor, 0);
        f->mapping = mapping == MAP_FAILED ? NULL : mapping;
    }
    return f->mapping;
}

/* ---- Writing ---- */

_Static_assert(FILE_MAX_PATH_BYTES >= PATH_MAX, "realpath fills the target");

/* The temporary name does not contain the final one, which may already be as long as names can be. */
static int open_temporary(file_writer *w)
{
    for (int attempt = 0;; attempt++) {
        snprintf(w->temporary, sizeof w->temporary, "%.*s.gesso-%ld-%d.tmp",
                 (int)(file_base_name(w->target) - w->target), w->target, (long)getpid(), attempt);
        int descriptor = open(w->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (descriptor >= 0)
            return descriptor;
        if (errno != EEXIST || attempt == 9999) {
            w->temporary[0] = '\0';
            return -1;
        }
    }
}

/* Some file systems report no size at all. */
static gesso_status check_room(const file_writer *w, int64_t bytes, gesso_error *err)
{
    struct statvfs disk;
    if (fstatvfs(w->descriptor, &disk) != 0 || disk.f_blocks == 0 || disk.f_frsize == 0 ||
        disk.f_bfree >= (uint64_t)bytes / disk.f_frsize)
        return GESSO_OK;
    return err_fail(err, GESSO_IO_ERROR,
                    "cannot write %.1500s: it needs %lld MiB, and the disk has %lld MiB free", w->path,
                    (long long)CEIL_DIV(bytes, MIB), (long long)(disk.f_bavail * disk.f_frsize) / MIB);
}

gesso_status file_start(file_writer *w, const char *path, int64_t total_bytes, gesso_error *err)
{
    *w = (file_writer){.path = path, .descriptor = -1};
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (!exists && errno == ENOENT) { /* so the path is not too long */
        snprintf(w->target, sizeof w->target, "%s", path);
        w->descriptor = open_temporary(w);
    } else if (exists && S_ISREG(old.st_mode)) {
        w->descriptor = realpath(path, w->target) ? open_temporary(w) : -1;
    } else if (exists && S_ISCHR(old.st_mode)) {
        w->descriptor = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    } else if (exists) {
        return refuse_kind(old.st_mode, "write", path, err);
    }
    w->is_open = w->descriptor >= 0;
    if (!w->is_open)
        return fail_with(errno, "write", path, err);
    if (!w->temporary[0])
        return GESSO_OK;
    if (exists)
        fchmod(w->descriptor, old.st_mode & 0777); /* fails only where the file system has no modes */
    return check_room(w, total_bytes, err);
}

gesso_status file_write(file_writer *w, const void *data, int64_t bytes, gesso_error *err)
{
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    for (int64_t done = 0; done < bytes;) {
        if ((rlim_t)w->bytes >= limit.rlim_cur) /* writing here would end the process with SIGXFSZ */
            return fail_with(EFBIG, "write", w->path, err);
        ssize_t put =
            write(w->descriptor, (const char *)data + done, (size_t)MIN(bytes - done, MOST_AT_ONCE_BYTES));
        if (put == 0 || (put < 0 && errno != EINTR))
            return fail_with(put == 0 ? ENOSPC : errno, "write", w->path, err);
        done += MAX(put, 0);
        w->bytes += MAX(put, 0);
    }
    return GESSO_OK;
}

gesso_status file_finish(file_writer *w, gesso_error *err)
{
    if (w->temporary[0] && fsync(w->descriptor) != 0 && errno != EINVAL)
        return fail_with(errno, "write", w->path, err);
    w->is_open = false;
    if (close(w->descriptor) != 0 || (w->temporary[0] && rename(w->temporary, w->target) != 0))
        return fail_with(errno, "write", w->path, err);
    w->temporary[0] = '\0';
    return GESSO_OK;
}

void file_abandon(file_writer *w)
{
    if (w->is_open)
        close(w->descriptor);
    if (w->temporary[0])
        unlink(w->temporary);
    *w = (file_writer){0};
}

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
