/* The files that a request can name: those in the folder of an option, and those of the library. */
#ifndef GESSO_REQUEST_FOLDER_H
#define GESSO_REQUEST_FOLDER_H

#include "request/settings.h"

/* The folder that an option names for this kind, or NULL. */
const char *folder_of(const job_settings *s, store_kind kind);

/* Whether there is anywhere to look. */
bool folder_is_offered(const job_settings *s, store_kind kind);

/* An array of {"name": stem, "path": relative path}, from gesso_weights_list. `folder` may be NULL, for none.
 */
gesso_status folder_list_weights(const char *folder, json_t **files, gesso_error *err);

/* The same for the option's folder, followed by the library's files that can be used. */
gesso_status folder_list(const job_settings *s, store_kind kind, json_t **files, gesso_error *err);

/* As gesso_weights_find in the option's folder, or else in the library. The path is in `memory`. */
gesso_status folder_find(const job_settings *s, store_kind kind, mem_arena *memory, const char *name,
                         const char **path, gesso_error *err);

#endif
