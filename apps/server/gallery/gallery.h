/* The page's gallery: the pictures in a user's folder of outputs, whoever put them there.
 *
 * The folder is the truth. A star is an empty file in .stars, a deleted picture waits in .trash, and
 * .index.sqlite holds only what can be read from those and the pictures again. A name is a path in the
 * folder. */
#ifndef GESSO_APPS_GALLERY_H
#define GESSO_APPS_GALLERY_H

#include "base/json.h"

/* docs/server-page.md states each. */
enum { GALLERY_TRASH_DAYS = 30, GALLERY_MOST_NAMES = 2000, /* in one request */ GALLERY_MOST_WORDS = 16 };

/* ---- index.c. Calls on one folder must take turns ---- */

typedef struct gallery_query {
    const char *words; /* each must be in the prompt, the model's name, the seed or the file's name */
    bool only_starred;
    bool rescans;
    int64_t offset, limit;
} gallery_query;

/* Gives {total, unread, pictures}, the newest first. A scan reads new files for a moment only, and `unread`
 * counts those that are left for the next. */
gesso_status gallery_search(const char *folder, const gallery_query *query, json_t **result,
                            gesso_error *err);

/* A small WebP file, to free; NULL if the index has none for the picture as it was written then. */
void gallery_recall_thumbnail(const char *folder, const char *name, int64_t written, char **file,
                              size_t *bytes);
void gallery_keep_thumbnail(const char *folder, const char *name, int64_t written, const char *file,
                            size_t bytes);

/* ---- files.c ---- */

/* Whether it could name one of the gallery's pictures. */
bool gallery_is_name(const char *name);

/* When a file was written, in microseconds since 1970; or -1. */
int64_t gallery_written(const char *path, int64_t *bytes);

gesso_status gallery_star(const char *folder, const char *name, bool is_starred, gesso_error *err);

/* Moves pictures to the trash, and gives the ticket that brings them back. Old tickets are emptied. */
enum { GALLERY_TICKET_BYTES = 32 };
gesso_status gallery_delete(const char *folder, const json_t *names, char ticket[GALLERY_TICKET_BYTES],
                            gesso_error *err);
gesso_status gallery_undelete(const char *folder, const char *ticket, gesso_error *err);

/* Writes the pictures to a new ZIP file. */
gesso_status gallery_export(const char *folder, const json_t *names, const char *path, gesso_error *err);

#endif
