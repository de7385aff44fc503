/* What has been read from files before, kept in the cache folder. It is only ever a short cut: if it is
 * missing, damaged or cannot be written, the files are read again. It is replaced in one step, so processes
 * can share it. Of two that write at once, the later one's stays. */
#ifndef GESSO_STORE_INDEX_H
#define GESSO_STORE_INDEX_H

#include "base/disk.h"
#include "base/json.h"

/* Start from zero. It is read when it is first used. */
typedef struct file_index {
    json_t *entries; /* {path: [stamp, facts]} */
    bool has_changed;
} file_index;

/* A number that changes when the file does. */
uint64_t index_stamp(const os_info *info);

/* NULL unless the index has this version of the file. */
json_t *index_get(file_index *x, const char *path, uint64_t stamp);
void index_put(file_index *x, const char *path, uint64_t stamp, json_t *facts);

/* Each writes it if it has changed, without the files that have gone. */
void index_save(file_index *x);
void index_close(file_index *x);

#endif
