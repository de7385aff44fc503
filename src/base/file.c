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
#include <unistd.h>

/* Some systems refuse to move 2 GiB or more in one call. */
#define MOST_AT_ONCE_BYTES (1024 * MIB)

struct file_reader {
    int descriptor;
    int64_t bytes;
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
    *result = f;
    return GESSO_OK;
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

/* ---- Writing; the helpers give 0 or an errno ---- */

static int write_all(int descriptor, const char *data, int64_t bytes)
{
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    for (int64_t done = 0; done < bytes;) {
        if ((rlim_t)done >= limit.rlim_cur) /* writing here would end the process with SIGXFSZ */
            return EFBIG;
        ssize_t put = write(descriptor, data + done, (size_t)MIN(bytes - done, MOST_AT_ONCE_BYTES));
        if (put == 0)
            return ENOSPC;
        if (put < 0 && errno != EINTR)
            return errno;
        done += MAX(put, 0);
    }
    return 0;
}

static int write_device(const char *path, const void *data, int64_t bytes)
{
    int descriptor = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (descriptor < 0)
        return errno;
    int code = write_all(descriptor, data, bytes);
    close(descriptor);
    return code;
}

/* The temporary name does not contain the final one, which may already be as long as names can be. */
static int write_and_rename(const char *path, const struct stat *old, const void *data, int64_t bytes)
{
    char temporary[PATH_MAX + 64];
    int descriptor = -1;
    for (int attempt = 0; descriptor < 0; attempt++) {
        snprintf(temporary, sizeof temporary, "%.*s.gesso-%ld-%d.tmp", (int)(file_base_name(path) - path),
                 path, (long)getpid(), attempt);
        descriptor = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (descriptor < 0 && (errno != EEXIST || attempt == 9999))
            return errno;
    }
    if (old)
        fchmod(descriptor, old->st_mode & 0777); /* fails only where the file system has no modes */
    int code = write_all(descriptor, data, bytes);
    if (!code && fsync(descriptor) != 0 && errno != EINVAL)
        code = errno;
    if (close(descriptor) != 0 && !code)
        code = errno;
    if (!code && rename(temporary, path) != 0)
        code = errno;
    if (code)
        unlink(temporary);
    return code;
}

gesso_status file_replace(const char *path, const void *data, int64_t bytes, gesso_error *err)
{
    struct stat old;
    char target[PATH_MAX];
    int code;
    if (stat(path, &old) != 0)
        code = errno == ENOENT ? write_and_rename(path, NULL, data, bytes) : errno;
    else if (S_ISREG(old.st_mode))
        code = realpath(path, target) ? write_and_rename(target, &old, data, bytes) : errno;
    else if (S_ISCHR(old.st_mode))
        code = write_device(path, data, bytes);
    else
        return refuse_kind(old.st_mode, "write", path, err);
    return code ? fail_with(code, "write", path, err) : GESSO_OK;
}
