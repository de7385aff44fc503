/* How a finished file gets its name without the loss of an older one.
 *
 * It is written under a hidden name, and then renamed in a way that cannot replace anything. So two runs at
 * once keep each other's work too. */
#ifndef GESSO_APPS_SHELTER_H
#define GESSO_APPS_SHELTER_H

#include "base/error.h"

#include "base/disk.h"

#define shelter_refuse(path, cause, err) \
    err_fail(err, GESSO_IO_ERROR, "cannot write '%.1500s': %s", path, cause)

/* Creates the folders that a file of this name needs. */
gesso_status shelter_make_folders(const char *path, gesso_error *err);

/* What happens if the name is taken. */
typedef enum shelter_policy {
    SHELTER_NONE,     /* the old file is replaced */
    SHELTER_NEW_NAME, /* the new file gets the first free spare name */
    SHELTER_MOVE_OLD, /* the old file does */
} shelter_policy;

/* "fox.2.png" for "fox.png" and 2; the name itself for 0. False if it is too long for a path. */
bool shelter_spare_name(const char *name, int number, char spare[PATH_MAX]);

/* Whether anything has this name, even a link to nothing. */
bool shelter_is_taken(const char *name);

/* A hidden name beside `name`, with its extension. */
gesso_status shelter_waiting_name(const char *name, char waiting[PATH_MAX], gesso_error *err);

/* Renames `waiting`, or on failure removes it. `name` is changed to the one that it got. */
gesso_status shelter_place(const char *waiting, shelter_policy policy, char name[PATH_MAX], gesso_error *err);

/* Moves the file that has this name, if there is one, to the first free spare name, and logs that. */
gesso_status shelter_move_old(const char *name, gesso_error *err);

/* Writes a picture: in the memory and on the threads of the job that made it, unless that is NULL. */
gesso_status shelter_write(gesso_job *job, const gesso_picture *picture, const char *path, gesso_error *err);

/* All of that for a file's bytes, which are on the disk before it has its name. Missing folders are created.
 */
gesso_status shelter_save_bytes(const void *data, size_t bytes, shelter_policy policy, char name[PATH_MAX],
                                gesso_error *err);

/* Likewise for a picture. */
gesso_status shelter_save_picture(gesso_job *job, const gesso_picture *picture, shelter_policy policy,
                                  char name[PATH_MAX], gesso_error *err);

#endif
