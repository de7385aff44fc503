/* What is in a folder. */
#ifndef GESSO_APPS_FOLDER_H
#define GESSO_APPS_FOLDER_H

#include "common/util.h"

/* The names that are not hidden, sorted by their bytes and ended by NULL. NULL and errno on failure. */
char **folder_names(const char *folder);
void folder_free_names(char **names);

/* An array of {"name": stem, "path": relative path}, sorted by path. Links are followed, and hidden names
 * left out. It looks 8 folders deep, at 50,000 names at most. `folder` may be NULL, for none. */
json_t *folder_list_weights(const char *folder);

/* The path of the first file in a listing that has this stem or base name; or NULL. */
const char *folder_find(const json_t *listing, const char *name);

/* The length of a name without the extension of a weight file. */
size_t folder_stem_bytes(const char *name);

#endif
