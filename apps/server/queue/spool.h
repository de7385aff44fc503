/* Jobs on the disk, so that a restart or a crash loses none that was accepted. docs/operating.md has the
 * format.
 *
 * Only jobs that are polled are kept: the client of any other sees its connection close. */
#ifndef GESSO_APPS_SPOOL_H
#define GESSO_APPS_SPOOL_H

#include "base/disk.h"
#include "server/queue/task.h"

#include <pthread.h>

/* docs/operating.md states each. */
enum {
    SPOOL_KEEP_DAYS = 7,
    SPOOL_MOST_RESULT_MIB = 4096,
    SPOOL_MOST_RESULTS = 20000,
    SPOOL_MOST_STARTS = 10, /* of one job, so that one that brings the server down does not do so for ever */
};

typedef struct spool {
    char root[PATH_MAX - 256]; /* "" if nothing is kept */
    pthread_mutex_t lock;
    char folder[PATH_MAX - 200]; /* this server's own, once it has taken one */
    int lock_file;
    int64_t last_order;
    double swept_seconds;
} spool;

struct server;
struct exchange;

void spool_init(spool *sp, const app_options *o);
void spool_clear(spool *sp);

/* Queues what an earlier run left unfinished, and gives each desk its history. */
gesso_status spool_restore(struct server *s, gesso_error *err);

/* Writes the exchange's task before it is queued. `body` is all that reading it again will need. */
gesso_status spool_add(struct exchange *x, const char *body, size_t bytes, gesso_error *err);

/* For a task that was refused after all. */
void spool_withdraw(task *t);

/* Counts a start, and fails if there have been too many. */
gesso_status spool_start(const task *t, gesso_error *err);

/* Puts the result of a task that has ended in the place of its request, unless the server's own end stopped
 * it. */
void spool_settle(task *t);

/* Notes that its client has had the result, which then goes when it expires from memory. */
void spool_note_fetched(task *t);
void spool_note_expired(const task *t);

/* Answers with a job's result, if one is kept. */
bool spool_send_result(struct exchange *x, const char *id);

/* Removes an entry of ComfyUI's history. */
void spool_forget_entry(struct server *s, const account *u, const char *id);

/* Removes old results. It does so once a minute, however often it is called. */
void spool_sweep(spool *sp);

/* ---- From the APIs ---- */

/* Each reads `x->json` into a new task, as the route did that accepted it. */
gesso_status native_read_job(struct exchange *x, gesso_error *err);
gesso_status prompts_restore(struct exchange *x, gesso_error *err);

/* A finished job as its route shows it, to free; or NULL. */
char *native_dump_job(const task *t);

#endif
