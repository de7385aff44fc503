/* Files that have names and go with a model: controls, vision encoders, depth estimators and detectors. */
#ifndef GESSO_STORE_EXTRAS_H
#define GESSO_STORE_EXTRAS_H

#include "store/store.h"

enum { EXTRA_MOST_FILES = 3 };

typedef struct extra {
    const char *name;
    const char *flag; /* the one that takes it */
    const char *key;
    const char *companion; /* the key of a file that must lie beside it, or NULL */
    const char *vision;    /* the name of its vision encoder, or NULL */
} extra;

/* NULL past the last. */
const extra *extras_at(size_t index);

/* In any case. NULL if none has this name. */
const extra *extras_named(const char *name);

bool extras_have_key(const char *key);

/* Lists all that it needs, its own file first, and gives the count. Each item's path is that of its file in
 * the store or the Hugging Face cache, or "". */
struct local_files;
size_t extras_locate(const struct local_files *files, const extra *e, store_paths *paths,
                     store_item items[EXTRA_MOST_FILES]);

/* If `*path` is no file, but a name, the key of something pulled or a stem of this kind, it becomes that
 * file's path, in `memory`. A name whose file is missing fails with the command that fetches it. `*path` may
 * be NULL. */
gesso_status extras_resolve(const char *folder, store_kind kind, const char **path, mem_arena *memory,
                            const listener *to, gesso_error *err);

#endif
