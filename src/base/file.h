/* Files and folders. Paths are UTF-8, links are followed, and every error names the path. */
#ifndef GESSO_BASE_FILE_H
#define GESSO_BASE_FILE_H

#include "base/error.h"
#include "base/memory.h"

enum { FILE_MAX_PATH_BYTES = 4096 };

typedef enum file_kind {
    FILE_MISSING, /* or out of reach; file_open says why */
    FILE_REGULAR,
    FILE_FOLDER,
    FILE_SPECIAL, /* a pipe, socket or device */
} file_kind;

file_kind file_kind_of(const char *path);

static inline bool file_exists(const char *path)
{
    return file_kind_of(path) != FILE_MISSING;
}

/* In bytes; -1 for anything but a regular file. */
int64_t file_size(const char *path);

/* Whether both name one file, or are the same path. Either may be NULL. */
bool file_is_same(const char *a, const char *b);

/* A slash; on Windows, a backslash too. */
bool file_is_separator(char c);

bool file_is_absolute(const char *path);

/* Whether the text of a path keeps to the folder that it is relative to. */
bool file_stays_inside(const char *path);

/* The part after the last separator. NULL gives "". */
const char *file_base_name(const char *path);

/* Cuts the separators that end a path, short of its root. */
void file_trim_separators(char *path);

/* The rest of a path that starts with `folder` and stays inside it; otherwise NULL. `folder` may be NULL. */
const char *file_name_within(const char *folder, const char *path);

/* `name` inside `folder`, or in the folder that holds `path`. NULL if memory runs out. */
char *file_inside(mem_arena *arena, const char *folder, const char *name);
char *file_beside(mem_arena *arena, const char *path, const char *name);

/* For this user alone. A failure shows when the folder is used. */
void file_make_folder(const char *path);

/* Creates every folder before the last separator. On failure sets errno, and `folder` is the one at fault. */
bool file_make_parents(const char *path, char folder[FILE_MAX_PATH_BYTES]);

/* The paths of a folder's entries, sorted by their bytes, all in `arena`. Hidden names, which start with a
 * dot, are left out. */
gesso_status file_list(mem_arena *arena, const char *folder, const char ***paths, size_t *count,
                       gesso_error *err);

/* ---- Reading ---- */

typedef struct file_reader file_reader;

/* Opens a regular file. Anything else is refused, without waiting on it. */
gesso_status file_open(mem_heap *heap, const char *path, file_reader **result, gesso_error *err);
void file_close(file_reader *f);
int64_t file_bytes(const file_reader *f); /* when it was opened */

/* The file as it was opened: these bytes differ once it has been written to or replaced. */
typedef struct file_version {
    int64_t facts[7];
} file_version;
file_version file_version_of(const file_reader *f);

/* Fails if the file has been written to since it was opened, so that what is read from it may be a mixture.
 * One that was only renamed, removed or replaced by another stays whole. */
gesso_status file_check_unchanged(const file_reader *f, gesso_error *err);

/* Fails also if the path now leads to another file, or another version of it. */
gesso_status file_check_current(const file_reader *f, gesso_error *err);

/* Reads all of the range or fails. Safe from several threads at once. */
gesso_status file_read(const file_reader *f, int64_t offset_bytes, int64_t bytes, void *data,
                       gesso_error *err);

/* All of a file of at most `most_bytes`, and then a zero byte. */
gesso_status file_read_whole(mem_arena *arena, const char *path, int64_t most_bytes, char **data,
                             size_t *bytes, gesso_error *err);

/* Maps the whole file, read-only and shared, until it is closed. NULL if the system declines. */
const uint8_t *file_map(file_reader *f);

/* ---- Writing ---- */

/* Afterwards `path` holds all of `data`, or is as it was. A replaced file keeps the symbolic links to it and,
 * except on Windows, its permissions. A character device, such as /dev/null, is written to; other special
 * files are refused. */
gesso_status file_replace(const char *path, const void *data, int64_t bytes, gesso_error *err);

/* The same in pieces. Start with zeros, and end with file_abandon, which undoes what was not finished. */
typedef struct file_writer {
    int64_t bytes; /* written so far */
    const char *path;
    int descriptor;
    bool is_open;
    char target[FILE_MAX_PATH_BYTES], temporary[FILE_MAX_PATH_BYTES + 64]; /* empty for a device */
} file_writer;

/* Fails at once if the disk has no room for `total_bytes`. `path` must outlive the writer. */
gesso_status file_start(file_writer *w, const char *path, int64_t total_bytes, gesso_error *err);
gesso_status file_write(file_writer *w, const void *data, int64_t bytes, gesso_error *err);
gesso_status file_finish(file_writer *w, gesso_error *err);
void file_abandon(file_writer *w);

#endif
