/* ComfyUI's protocol. A desk is all that one user's clients share: folders, sockets and history. */
#ifndef GESSO_APPS_DESK_H
#define GESSO_APPS_DESK_H

#include "common/comfy_folders.h"
#include "gesso_comfy.h"
#include "server/http/exchange.h"
#include "server/http/websocket.h"

/* docs/comfyui.md states each. */
enum {
    DESK_MOST_HISTORY = 10000,
    DESK_MOST_HISTORY_MIB = 64,
    DESK_MOST_INPUT_MIB = 32 << 10,
    DESK_MOST_TEMP_MIB = 1024,
    DESK_MOST_USER_MIB = 1024,
    DESK_MOST_FILES = 100000,     /* in each of those folders */
    DESK_SPARE_DISK_MIB = 256,    /* no upload or output may leave less */
    DESK_MOST_PICTURES_MIB = 512, /* held for Krita */
    DESK_MOST_PICTURES = 4096,
};

typedef struct desk {
    server *server;
    account *user;
    gesso_comfy *session;
    mem_heap heap;
    mem_arena memory;
    comfy_folders folders;
    websocket_group sockets;
    pthread_mutex_t status_lock; /* so that the last count to be sent is the latest */

    pthread_mutex_t files_lock; /* held to change the folders */

    pthread_mutex_t lock; /* for the rest. The queue's lock is never taken under it */
    json_int_t next_number;
    json_t *history;       /* ComfyUI's entries by their ids, the oldest first. An entry is never changed */
    json_t *history_sizes; /* the bytes of each as text */
    json_int_t history_bytes;
    json_t *temp_sizes; /* of the files in that folder, by their paths, the oldest first */
    json_int_t temp_bytes;
    struct held_picture *pictures; /* the last to be used comes first */
} desk;

/* ---- desk.c ---- */

/* Gives the user one. Close it after a failure too. */
gesso_status desk_open(server *s, account *u, gesso_error *err);
void desk_close(desk *d);

/* Sends {type, data} to one client, or for NULL to all. It takes `data`. */
void desk_send(desk *d, const char *client, const char *type, json_t *data);

/* Tells everybody how many graphs remain. */
void desk_send_status(desk *d);

json_t *desk_queue_status(desk *d);
json_t *desk_features(void);

/* As exchange_answer, with every digit of the numbers. */
gesso_status desk_answer(exchange *x, json_t *value, gesso_error *err);

/* The body as an object in `x->json`. No body is an empty one. */
gesso_status desk_read_body(exchange *x, gesso_error *err);

enum { DESK_UUID_BYTES = 37 };
gesso_status desk_draw_uuid(char text[DESK_UUID_BYTES], gesso_error *err);

/* ---- prompts.c ---- */

/* What a task of the kind TASK_GRAPH has besides. */
typedef struct graph_task {
    desk *desk;
    gesso_comfy_graph *graph;
    json_t *item;       /* as the queue and the history show it: [number, id, prompt, extra_data, outputs] */
    const char *id;     /* in the item */
    const char *client; /* likewise; or NULL */

    char *refusal;
    bool has_started;
    json_t *entry; /* of the history, for the spool; or NULL */
} graph_task;

enum { ITEM_NUMBER, ITEM_ID, ITEM_PROMPT, ITEM_EXTRA_DATA, ITEM_OUTPUTS };

void graph_task_destroy(graph_task *g);

/* Gives {queue_running, queue_pending}, or NULL. */
json_t *prompts_list(desk *d);

/* Cancels the graph with this id, or for NULL every one, among those that run or wait. Gives whether any was.
 */
enum { PROMPTS_RUNNING = 1, PROMPTS_WAITING = 2 };
bool prompts_cancel(desk *d, const char *id, unsigned among);

/* ---- run.c, for the worker ---- */

/* Plans and runs the current task, with its events and its entry in the history. If the session could not be
 * given a runtime, `ready` and `err` say why, and the task fails for that. */
gesso_status graph_task_run(task *t, gesso_status ready, gesso_error *err);

/* The last events, once it has left the queue. */
void graph_task_conclude(const task *t);

/* ---- history.c ---- */

/* Needs the lock, and takes the entry. */
void history_add(desk *d, const char *id, json_t *entry);

/* Needs the lock. Whether this very item has ended, and not only one of its id. */
bool history_has_item(const desk *d, const json_t *item);

/* ---- folders.c ---- */

/* Refuses if `bytes` more would take the folder past `most_mib`, or nearly fill its disk. */
gesso_status folders_check_room(const char *folder, int most_mib, int64_t bytes, gesso_error *err);
gesso_status folders_check_disk(const char *folder, int64_t bytes, gesso_error *err);

/* Whether a name stays in its folder, and is neither hidden nor too deep for that check to find. */
bool folders_can_count(const char *name);

/* Counts a new file of the temp folder, and removes the oldest past the limit. */
void folders_count_temp(desk *d, const char *subfolder, const char *name);

/* Removes a folder with all that it holds. */
void folders_remove(const char *folder);

/* ---- krita.c ---- */

/* gesso_comfy_options' store of pictures, whose `user` is the desk. */
gesso_status krita_get_picture(const char *id, void **file, size_t *bytes, void *user, gesso_error *err);
gesso_status krita_put_picture(const void *file, size_t bytes, const char *format, char id[64], void *user,
                               gesso_error *err);
void krita_forget_pictures(desk *d);

#endif
