/* The one rule by which a weight file of any kind is found by its name. */
#ifndef GESSO_BASE_FIND_H
#define GESSO_BASE_FIND_H

#include "base/error.h"
#include "base/memory.h"

enum { FIND_MAX_DEPTH = 8, FIND_MAX_NAMES = 200000 };

/* The weight files in a folder and below it. */
typedef struct find_list {
    const char **paths; /* each is the folder, a slash, and the file's name within the folder */
    size_t count, name_at;
} find_list;

/* The length of a name without the extension of a weight file; all of it if it has none. */
size_t find_stem_bytes(const char *name);

/* Sorted by the names of each folder. Links are followed; hidden names, and folders that cannot be read, are
 * left out. All is in `arena`. `folder` may also be several folders and files, each ended by a line feed. */
gesso_status find_all(mem_arena *arena, const char *folder, find_list *list, gesso_error *err);

/* The same for files of every kind. */
gesso_status find_every_file(mem_arena *arena, const char *folder, find_list *list, gesso_error *err);

/* Whether the text is such a list, and no folder. */
bool find_is_list(const char *folder);

/* 2 if the name is the path's last parts, with or without the extension; 1 if so in another case; else 0. */
int find_likeness(const char *path, const char *name);

/* As gesso_weights_find, among the files of a list. `path` is NULL if none has the name. */
gesso_status find_among(const find_list *list, const char *name, const char **path, gesso_error *err);

/* The file that the name leads straight to, with or without an extension; or NULL. */
gesso_status find_directly(mem_arena *arena, const char *folder, const char *name, const char **path,
                           gesso_error *err);

/* gesso_weights_find, with the result in `arena`. */
gesso_status find_file(mem_arena *arena, const char *folder, const char *name, const char **path,
                       gesso_error *err);

#endif
