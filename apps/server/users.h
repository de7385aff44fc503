/* Those who share a server. Each sees and cancels only their own work. Without --api-keys there is one, whose
 * name is "". */
#ifndef GESSO_APPS_USERS_H
#define GESSO_APPS_USERS_H

#include "common/options.h"
#include "request/shelf.h"

/* docs/operating.md states each. */
enum { USERS_MOST = 256, USER_NAME_BYTES = 33, USER_LEAST_KEY_BYTES = 8, USER_USUAL_MOST_JOBS = 16 };

typedef struct account {
    char name[USER_NAME_BYTES];
    const char *key;    /* or NULL */
    const char *folder; /* of the saved pictures; NULL if none are saved */
    struct desk *desk;  /* for ComfyUI's routes; NULL in sd-server */

    pthread_mutex_t gallery_lock;
    _Atomic(const shelf_model *) model; /* for requests that name none; or NULL for the server's */

    /* Under the queue's lock. */
    json_t *a1111_options; /* or NULL */
    int64_t next_round;    /* the earliest for their next job */
} account;

typedef struct user_list {
    account *users;
    size_t count;
} user_list;

/* From --api-keys, or else --api-key and GESSO_API_KEY. All is in `memory`. */
gesso_status users_read(const app_options *o, mem_arena *memory, user_list *list, gesso_error *err);

/* Each gives NULL if there is none. The first takes as long whichever key it is. */
account *users_with_key(const user_list *list, const char *key);
account *users_named(const user_list *list, const char *name);

/* The user's own part of a folder, which for the nameless one is all of it. NULL gives NULL. */
gesso_status user_subfolder(const account *u, mem_arena *memory, const char **folder, gesso_error *err);

/* Where pictures are saved, before it is divided among the users; or NULL. */
const char *users_output_folder(const app_options *o);

const shelf_model *user_model(const account *u, const shelf *sh);

#endif
