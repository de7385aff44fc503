#include "store/download.h"

#include "common/log.h"
#include "store/places.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_BYTES = 256 << 10, BAR_CELLS = 20 };
static const double bar_seconds = 0.1, line_seconds = 10, lock_seconds = 0.1;

typedef struct download {
    http *h;
    const hub_file *file;
    const char *path;
    char unfinished[STORE_PATH_BYTES];
    int fd;
    EVP_MD_CTX *digest;
    int64_t done_bytes;

    /* For the rate and the bar. */
    int64_t start_bytes;
    double start_time, shown_time;
} download;

static int64_t size_of(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) ? info.st_size : -1;
}

int64_t download_lacking_bytes(const hub_file *file, const char *path)
{
    char unfinished[STORE_PATH_BYTES];
    if (size_of(path) == file->bytes)
        return 0;
    const int64_t bytes = places_format(unfinished, "%s" PLACES_UNFINISHED, path) ? size_of(unfinished) : -1;
    return bytes < 0 || bytes > file->bytes ? file->bytes : file->bytes - bytes;
}

static gesso_status fail_on(const char *verb, const char *path, gesso_error *err)
{
    const bool is_full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    return app_fail(err, GESSO_IO_ERROR, "cannot %s %s: %s%s", verb, path, strerror(errno),
                    is_full ? ". Make room and pull again to resume, or set GESSO_HOME to another disk."
                            : "");
}

static gesso_status check_digest(int result, gesso_error *err)
{
    return result == 1 ? GESSO_OK : app_fail(err, GESSO_UNSUPPORTED, "libcrypto cannot compute the checksum");
}

static gesso_status add_to_digest(download *d, const void *data, size_t bytes, gesso_error *err)
{
    return check_digest(d->h->lib.EVP_DigestUpdate(d->digest, data, bytes), err);
}

/* Starts the digest with all that `fd` holds. git hashes "blob SIZE\0" before a file's bytes. */
static gesso_status read_digest(download *d, int fd, const char *path, gesso_error *err)
{
    const libraries *lib = &d->h->lib;
    const bool is_git = strlen(d->file->checksum) == HUB_SHA1_DIGITS;
    char buffer[READ_BYTES];
    APP_TRY(check_digest(
        lib->EVP_DigestInit_ex(d->digest, is_git ? lib->EVP_sha1() : lib->EVP_sha256(), NULL), err));
    if (is_git) {
        const int bytes = snprintf(buffer, sizeof buffer, "blob %lld", (long long)d->file->bytes);
        APP_TRY(add_to_digest(d, buffer, (size_t)bytes + 1, err));
    }
    for (d->done_bytes = 0;;) {
        APP_TRY(http_check_stop(d->h, err));
        const ssize_t bytes = pread(fd, buffer, sizeof buffer, d->done_bytes);
        if (bytes <= 0)
            return bytes == 0 ? GESSO_OK : fail_on("read", path, err);
        APP_TRY(add_to_digest(d, buffer, (size_t)bytes, err));
        d->done_bytes += bytes;
    }
}

static gesso_status finish_digest(download *d, bool *matches, gesso_error *err)
{
    unsigned char sum[EVP_MAX_MD_SIZE];
    unsigned bytes = 0;
    char text[2 * EVP_MAX_MD_SIZE + 1] = "";
    APP_TRY(check_digest(d->h->lib.EVP_DigestFinal_ex(d->digest, sum, &bytes), err));
    for (size_t i = 0; i < bytes; i++)
        snprintf(text + 2 * i, 3, "%02x", sum[i]);
    *matches = strcmp(text, d->file->checksum) == 0;
    return GESSO_OK;
}

static void show_progress(download *d)
{
    const double now = app_seconds(), total = (double)d->file->bytes, done = (double)d->done_bytes;
    const bool on_terminal = log_is_terminal(), last = d->done_bytes == d->file->bytes;
    if (!log_shows(LOG_INFO) || (!last && now - d->shown_time < (on_terminal ? bar_seconds : line_seconds)))
        return;
    d->shown_time = now;
    const double rate = (done - (double)d->start_bytes) / (now - d->start_time + 1e-6);
    const long long left_seconds = (long long)((total - done) / (rate + 1));
    char text[160], sizes[3][APP_SIZE_BYTES], bar[BAR_CELLS + 1] = "";
    snprintf(text, sizeof text, "%3d%%  %s of %s, %s/s, %lld:%02lld left", (int)(100 * done / total),
             app_size_text(done, sizes[0]), app_size_text(total, sizes[1]), app_size_text(rate, sizes[2]),
             left_seconds / 60, left_seconds % 60);
    memset(bar, '=', (size_t)(BAR_CELLS * done / total));
    if (on_terminal)
        log_bar(last, "  [%-*s] %s", BAR_CELLS, bar, text);
    else
        log_line(LOG_INFO, "  %s", text);
}

static gesso_status on_body(const char *data, size_t bytes, void *user, gesso_error *err)
{
    download *d = user;
    APP_TRY(add_to_digest(d, data, bytes, err));
    while (bytes > 0) {
        const ssize_t written = pwrite(d->fd, data, bytes, d->done_bytes);
        if (written < 0)
            return fail_on("write", d->unfinished, err);
        data += written;
        bytes -= (size_t)written;
        d->done_bytes += written;
    }
    show_progress(d);
    return GESSO_OK;
}

/* Whoever held the lock may have renamed or removed the file, so it counts only if the name still leads to
 * it. A file system that has no locks gives another error, and the download goes on without one. */
static gesso_status lock(download *d, gesso_error *err)
{
    for (bool said = false;;) {
        d->fd = open(d->unfinished, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
        if (d->fd < 0)
            return fail_on("create", d->unfinished, err);
        struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
        struct stat held, named;
        const bool is_taken = fcntl(d->fd, F_SETLK, &whole) != 0 && (errno == EAGAIN || errno == EACCES);
        if (!is_taken && fstat(d->fd, &held) == 0 && stat(d->unfinished, &named) == 0 &&
            held.st_ino == named.st_ino)
            return GESSO_OK;
        close(d->fd);
        d->fd = -1;
        if (!said)
            log_line(LOG_INFO, "waiting for another download of %s", d->file->key);
        said = true;
        APP_TRY(http_wait(d->h, lock_seconds, err));
    }
}

static gesso_status check_present(download *d, bool *matches, gesso_error *err)
{
    const int fd = size_of(d->path) == d->file->bytes ? open(d->path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return GESSO_OK;
    log_line(LOG_INFO, "checking %s, which is already here", d->file->key);
    const gesso_status status = read_digest(d, fd, d->path, err);
    close(fd);
    return status == GESSO_OK ? finish_digest(d, matches, err) : status;
}

/* Completes the unfinished file, and empties it if it turns out wrong. */
static gesso_status complete(download *d, bool *matches, gesso_error *err)
{
    char size[APP_SIZE_BYTES];
    log_line(LOG_INFO, "%s %s (%s)", size_of(d->unfinished) > 0 ? "resuming" : "downloading", d->file->key,
             app_size_text((double)d->file->bytes, size));
    APP_TRY(read_digest(d, d->fd, d->unfinished, err));
    d->start_bytes = d->done_bytes;
    d->start_time = d->shown_time = app_seconds();
    if (d->done_bytes < d->file->bytes) {
        http_request request = {.url = d->file->url,
                                .subject = d->file->key,
                                .on_body = on_body,
                                .user = d,
                                .done_bytes = d->done_bytes,
                                .total_bytes = d->file->bytes};
        APP_TRY(http_send(d->h, &request, err));
        APP_TRY(hub_check_reply(d->h, d->file->key, err));
    }
    APP_TRY(finish_digest(d, matches, err));
    return *matches || ftruncate(d->fd, 0) == 0 ? GESSO_OK : fail_on("empty", d->unfinished, err);
}

static gesso_status download_locked(download *d, bool *renamed, gesso_error *err)
{
    bool matches = false;
    APP_TRY(check_present(d, &matches, err));
    if (matches)
        return ftruncate(d->fd, 0) == 0 ? GESSO_OK : fail_on("empty", d->unfinished, err);
    APP_TRY(complete(d, &matches, err));
    if (!matches && d->start_bytes > 0) {
        log_line(LOG_WARN, "what was kept of %s is damaged or out of date; starting again", d->file->key);
        APP_TRY(complete(d, &matches, err));
    }
    if (!matches)
        return app_fail(err, GESSO_BAD_FILE,
                        "%s arrived without the checksum that the hub declares, and was discarded. Pull "
                        "again; if this repeats, check HF_ENDPOINT and any proxy.",
                        d->file->key);
    if (fsync(d->fd) != 0) {
        /* What was hashed may not be what the disk holds; a later pull reads it back. */
        return fail_on("write", d->unfinished, err);
    }
    *renamed = rename(d->unfinished, d->path) == 0;
    return *renamed ? GESSO_OK : fail_on("create", d->path, err);
}

gesso_status download_file(http *h, const hub_file *file, const char *path, gesso_error *err)
{
    download d = {.h = h, .file = file, .path = path};
    if (!places_format(d.unfinished, "%s" PLACES_UNFINISHED, path))
        return app_fail(err, GESSO_BAD_ARGUMENT, "the path for %s is too long", file->key);
    APP_TRY(places_make_parents(path, err));
    APP_TRY(lock(&d, err));
    bool renamed = false;
    d.digest = h->lib.EVP_MD_CTX_new();
    const gesso_status status = d.digest ? download_locked(&d, &renamed, err) : app_no_memory(err);
    h->lib.EVP_MD_CTX_free(d.digest);
    if (!renamed && size_of(d.unfinished) == 0)
        unlink(d.unfinished);
    close(d.fd);
    if (status == GESSO_CANCELLED)
        log_line(LOG_INFO, "the same command resumes the download");
    return status;
}
