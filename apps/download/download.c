#include "download/download.h"

#include "base/disk.h"
#include "base/file.h"
#include "base/str.h"
#include "base/system.h"
#include "common/log.h"
#include "store/places.h"

#include <errno.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <string.h>

enum { READ_BYTES = 256 << 10, BAR_CELLS = 20 };
static const double bar_seconds = 0.1, line_seconds = 10, lock_seconds = 0.1;

typedef struct download {
    http *h;
    const hub_file *file;
    const char *path;
    char unfinished[STORE_PATH_BYTES];
    int fd;
    const struct nettle_hash *hash;
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    } digest;
    int64_t done_bytes;

    /* Of a shorter file at `path`, which may be this one cut short; otherwise 0. */
    int64_t cut_bytes;
    char cut_checksum[HUB_SHA256_DIGITS + 1];

    /* For the rate and the bar. */
    int64_t start_bytes;
    double start_time, shown_time;
} download;

int64_t download_lacking_bytes(const hub_file *file, const char *path)
{
    char unfinished[STORE_PATH_BYTES];
    if (file_size(path) == file->bytes)
        return 0;
    const int64_t bytes =
        places_format(unfinished, "%s" PLACES_UNFINISHED, path) ? file_size(unfinished) : -1;
    return bytes < 0 || bytes > file->bytes ? file->bytes : file->bytes - bytes;
}

static gesso_status fail_on(const char *verb, const char *path, gesso_error *err)
{
    const bool is_full = errno == ENOSPC || errno == OS_OVER_QUOTA || errno == EFBIG;
    return err_fail(err, GESSO_IO_ERROR, "cannot %s %s: %s%s", verb, path, strerror(errno),
                    is_full ? ". Make room and pull again to resume, or set GESSO_HOME to another disk."
                            : "");
}

static void add_to_digest(download *d, const void *data, size_t bytes)
{
    d->hash->update(&d->digest, bytes, data);
}

/* Starts the digest with what `fd` holds, up to `most_bytes`. git hashes "blob SIZE\0" before a file's bytes.
 */
static gesso_status read_digest(download *d, int fd, const char *path, int64_t whole_bytes,
                                int64_t most_bytes, gesso_error *err)
{
    const bool is_git = strlen(d->file->checksum) == HUB_SHA1_DIGITS;
    char buffer[READ_BYTES];
    d->hash = is_git ? &nettle_sha1 : &nettle_sha256;
    d->hash->init(&d->digest);
    if (is_git) {
        const int bytes = snprintf(buffer, sizeof buffer, "blob %lld", (long long)whole_bytes);
        add_to_digest(d, buffer, (size_t)bytes + 1);
    }
    for (d->done_bytes = 0;;) {
        TRY(http_check_stop(d->h, err));
        const int64_t left = most_bytes - d->done_bytes;
        const int64_t bytes =
            os_read_at(fd, buffer, left < READ_BYTES ? (size_t)left : READ_BYTES, d->done_bytes);
        if (bytes <= 0)
            return bytes == 0 ? GESSO_OK : fail_on("read", path, err);
        add_to_digest(d, buffer, (size_t)bytes);
        d->done_bytes += bytes;
    }
}

static const char *finish_digest(download *d, char text[HUB_SHA256_DIGITS + 1])
{
    uint8_t sum[SHA256_DIGEST_SIZE];
    d->hash->digest(&d->digest, d->hash->digest_size, sum);
    for (size_t i = 0; i < d->hash->digest_size; i++)
        snprintf(text + 2 * i, 3, "%02x", sum[i]);
    return text;
}

static void show_progress(download *d)
{
    const double now = os_seconds(), total = (double)d->file->bytes, done = (double)d->done_bytes;
    const bool on_terminal = log_is_terminal(), last = d->done_bytes == d->file->bytes;
    if (d->h->progress) {
        d->h->progress->done_bytes = d->h->progress->earlier_bytes + d->done_bytes;
        return;
    }
    if (!log_shows(LOG_INFO) || (!last && now - d->shown_time < (on_terminal ? bar_seconds : line_seconds)))
        return;
    d->shown_time = now;
    const double rate = (done - (double)d->start_bytes) / (now - d->start_time + 1e-6);
    const long long left_seconds = (long long)((total - done) / (rate + 1));
    char text[160], sizes[3][STR_SIZE_BYTES], bar[BAR_CELLS + 1] = "";
    snprintf(text, sizeof text, "%3d%%  %s of %s, %s/s, %lld:%02lld left", (int)(100 * done / total),
             str_size(done, sizes[0]), str_size(total, sizes[1]), str_size(rate, sizes[2]), left_seconds / 60,
             left_seconds % 60);
    memset(bar, '=', (size_t)(BAR_CELLS * done / total));
    if (on_terminal)
        log_bar(last, "  [%-*s] %s", BAR_CELLS, bar, text);
    else
        log_line(LOG_INFO, "  %s", text);
}

static gesso_status on_body(const char *data, size_t bytes, void *user, gesso_error *err)
{
    download *d = user;
    add_to_digest(d, data, bytes);
    while (bytes > 0) {
        const int64_t written = os_write_at(d->fd, data, bytes, d->done_bytes);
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
 * it. */
static gesso_status lock(download *d, gesso_error *err)
{
    for (bool said = false;;) {
        d->fd = os_open(d->unfinished, OS_UPDATE);
        if (d->fd < 0)
            return fail_on("create", d->unfinished, err);
        os_info held, named;
        if (os_lock(d->fd) && os_look_at_open(d->fd, &held) && os_look(d->unfinished, &named) &&
            held.number == named.number)
            return GESSO_OK;
        os_close(d->fd);
        d->fd = -1;
        if (!said)
            log_line(LOG_INFO, "waiting for another download of %s", d->file->key);
        said = true;
        TRY(http_wait(d->h, lock_seconds, err));
    }
}

/* Other servers' files go to folders that are Gesso's alone. */
static bool is_from_hub(const download *d)
{
    return d->h->server == &http_hub;
}

/* Without one, a newer version is refused rather than fetched, so a failure here loses nothing. */
static void write_receipt(const hub_file *file)
{
    char path[STORE_PATH_BYTES];
    const bool has_place =
        places_receipt(path, file->checksum) && places_make_parents(path, &(gesso_error){0}) == GESSO_OK;
    const int fd = has_place ? os_open(path, OS_UPDATE) : -1;
    if (fd >= 0)
        os_close(fd);
}

static bool has_receipt(const char *checksum)
{
    char path[STORE_PATH_BYTES];
    return places_receipt(path, checksum) && file_exists(path);
}

static gesso_status refuse_present(const download *d, gesso_error *err)
{
    return err_fail(
        err, GESSO_IO_ERROR,
        "%s is already there and differs from the hub's file, so it is not replaced. If you do not "
        "need it, move or delete it, and pull again.",
        d->path);
}

/* Fails if what has the file's name is neither the file nor an older one from the hub, nor perhaps an earlier
 * download that has been cut short. */
static gesso_status check_present(download *d, bool *matches, gesso_error *err)
{
    const int64_t bytes = file_size(d->path);
    const int fd = bytes >= 0 ? os_open(d->path, OS_READ) : -1;
    char checksum[HUB_SHA256_DIGITS + 1];
    if (fd < 0)
        return is_from_hub(d) ? refuse_present(d, err) : GESSO_OK;
    log_line(LOG_INFO, "checking %s, which is already here", d->file->key);
    const gesso_status status = read_digest(d, fd, d->path, bytes, bytes, err);
    os_close(fd);
    TRY(status);
    *matches = strcmp(finish_digest(d, checksum), d->file->checksum) == 0;
    if (*matches || has_receipt(checksum) || bytes == 0 || !is_from_hub(d))
        return GESSO_OK;
    if (bytes >= d->file->bytes || !has_receipt(d->file->checksum))
        return refuse_present(d, err);
    d->cut_bytes = bytes;
    memcpy(d->cut_checksum, checksum, sizeof checksum);
    return GESSO_OK;
}

/* Whether the file that was there is the start of the one that has arrived. */
static gesso_status check_cut(download *d, gesso_error *err)
{
    char checksum[HUB_SHA256_DIGITS + 1];
    TRY(read_digest(d, d->fd, d->unfinished, d->cut_bytes, d->cut_bytes, err));
    if (strcmp(finish_digest(d, checksum), d->cut_checksum) == 0)
        return GESSO_OK;
    return refuse_present(d, err);
}

/* Completes the unfinished file, and empties it if it turns out wrong. */
static gesso_status complete(download *d, bool *matches, gesso_error *err)
{
    char size[STR_SIZE_BYTES];
    log_line(LOG_INFO, "%s %s (%s)", file_size(d->unfinished) > 0 ? "resuming" : "downloading", d->file->key,
             str_size((double)d->file->bytes, size));
    TRY(read_digest(d, d->fd, d->unfinished, d->file->bytes, INT64_MAX, err));
    d->start_bytes = d->done_bytes;
    d->start_time = d->shown_time = os_seconds();
    if (d->done_bytes < d->file->bytes) {
        http_request request = {.url = d->file->url,
                                .subject = d->file->key,
                                .on_body = on_body,
                                .user = d,
                                .done_bytes = d->done_bytes,
                                .total_bytes = d->file->bytes};
        TRY(http_send(d->h, &request, err));
        TRY(hub_check_reply(d->h, d->file->key, err));
    }
    char checksum[HUB_SHA256_DIGITS + 1];
    *matches = strcmp(finish_digest(d, checksum), d->file->checksum) == 0;
    return *matches || os_empty(d->fd) ? GESSO_OK : fail_on("empty", d->unfinished, err);
}

static gesso_status download_locked(download *d, bool *renamed, gesso_error *err)
{
    os_info info;
    bool matches = false;
    const bool was_there = os_look_at_link(d->path, &info);
    if (was_there)
        TRY(check_present(d, &matches, err));
    if (matches)
        return os_empty(d->fd) ? GESSO_OK : fail_on("empty", d->unfinished, err);
    TRY(complete(d, &matches, err));
    if (!matches && d->start_bytes > 0) {
        log_line(LOG_WARN, "what was kept of %s is damaged or out of date; starting again", d->file->key);
        TRY(complete(d, &matches, err));
    }
    if (!matches)
        return err_fail(err, GESSO_BAD_FILE,
                        "%s arrived without the checksum that %s declares, and was discarded. Pull "
                        "again; if this repeats, check %s and any proxy.",
                        d->file->key, d->h->server->title, d->h->server->variable);
    if (!os_sync(d->fd)) {
        /* What was hashed may not be what the disk holds; a later pull reads it back. */
        return fail_on("write", d->unfinished, err);
    }
    if (d->cut_bytes > 0)
        TRY(check_cut(d, err));
    if (is_from_hub(d) && !was_there && os_look_at_link(d->path, &info))
        return refuse_present(d, err);
    *renamed = os_rename(d->unfinished, d->path);
    return *renamed ? GESSO_OK : fail_on("create", d->path, err);
}

gesso_status download_file(http *h, const hub_file *file, const char *path, gesso_error *err)
{
    download d = {.h = h, .file = file, .path = path};
    if (!places_format(d.unfinished, "%s" PLACES_UNFINISHED, path))
        return err_fail(err, GESSO_BAD_ARGUMENT, "the path for %s is too long", file->key);
    TRY(places_make_parents(path, err));
    TRY(lock(&d, err));
    bool renamed = false;
    const gesso_status status = download_locked(&d, &renamed, err);
    if (!renamed && file_size(d.unfinished) == 0)
        os_remove_file(d.unfinished);
    os_close(d.fd);
    if (status == GESSO_OK && is_from_hub(&d))
        write_receipt(file);
    if (status == GESSO_CANCELLED)
        log_line(LOG_INFO, "the same command resumes the download");
    return status;
}
