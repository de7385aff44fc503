/* The tasks that wait, the one that runs, and the polled ones that have finished. One lock guards them all,
 * and nothing slow happens under it. */
#ifndef GESSO_APPS_QUEUE_H
#define GESSO_APPS_QUEUE_H

#include "server/queue/task.h"

enum {
    QUEUE_MOST_TASKS = 64,    /* the running one included */
    QUEUE_MOST_GRAPHS = 1024, /* besides */
    QUEUE_MOST_OF_BOTH = QUEUE_MOST_TASKS + QUEUE_MOST_GRAPHS,
    QUEUE_KEEP_SECONDS = 600,
    QUEUE_MOST_KEPT = 1024,
    QUEUE_MOST_KEPT_BYTES = 1 << 30,
    QUEUE_MOST_EXPIRED = 4096,
};

typedef struct queue_figures {
    int waiting, kept;
    bool generating, stopped;
    const shelf_model *loaded; /* or NULL */
    long long finished[TASK_STATUSES], images, device_errors;
    double stage_seconds[TASK_STAGES];
} queue_figures;

typedef struct queue {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    task *waiting, *current;
    task *kept; /* the polled ones, finished or not, the oldest first */
    queue_figures figures;
    int user_jobs; /* the most that one user may have unfinished */
    int64_t round; /* of the last task to start */

    struct queue_expired {
        char id[TASK_ID_BYTES];
        const account *user;
        double seconds;
    } expired[QUEUE_MOST_EXPIRED];
    size_t expired_count;

    /* The latest of the current task. The worker owns the pixels. */
    gesso_image preview;
    task_progress preview_progress;
    uint64_t preview_number;
    json_t *preview_text; /* as in queue_view, once somebody has asked for it */
} queue;

void queue_init(queue *q, int user_jobs);
void queue_clear(queue *q);

/* ---- For connections ---- */

typedef enum queue_answer {
    QUEUE_TAKEN,
    QUEUE_BUSY,
    QUEUE_FULL,
    QUEUE_USER_FULL,
    QUEUE_STOPPED
} queue_answer;

/* How many of its like the queue holds. */
static inline int queue_limit(const task *t)
{
    return t->graph ? QUEUE_MOST_GRAPHS : QUEUE_MOST_TASKS;
}

/* Users take turns. With `only_if_ready`, it is taken only if it would start at once on an engine that is
 * open. */
queue_answer queue_add(queue *q, task *t, bool only_if_ready);

/* Makes a polled task known by its id. */
void queue_keep(queue *q, task *t);

/* Waits for a short while. Gives whether the task has finished or, if that is enough, been admitted. */
bool queue_await(queue *q, task *t, bool admission_is_enough);

void queue_cancel(queue *q, task *t);

/* Gives a task that waits this place among its user's, from 0. The others' keep theirs. */
void queue_move(queue *q, task *t, size_t place);

/* Each gives a task of this user to release, or NULL. */
task *queue_find(queue *q, const account *u, const char *id, bool *expired);
task *queue_current(queue *q, const account *u);

/* Shows the current task and then those that wait, under the lock. */
void queue_visit(queue *q, void (*visit)(task *t, void *user), void *user);

/* A task at one moment. */
typedef struct queue_view {
    task_state state;
    int position;    /* from 1 while it waits */
    json_t *preview; /* a PNG file in base64, or NULL */
    task_progress preview_progress;
} queue_view;

void queue_look(queue *q, const task *t, bool with_preview, queue_view *view);
void queue_view_clear(queue_view *view);

queue_figures queue_count(queue *q);

/* ---- For the worker ---- */

/* Waits for a short while, and gives the task that is now current, or NULL. */
task *queue_take(queue *q);

/* Names what queue_cancel must stop, if anything. Naming something admits the task. */
void queue_watch(queue *q, gesso_job *job, gesso_upscaler *upscaler);

/* Copies the current task's latest preview to `pixels`, which must last until queue_watch is next called. */
void queue_show(queue *q, const gesso_image *preview, uint8_t *pixels, task_progress progress);

/* Ends the current task. `code` is the HTTP status of a failure. `announce`, unless it is NULL, is called
 * before the result is written to the disk. */
void queue_finish(queue *q, gesso_status status, unsigned code, const gesso_error *err,
                  void (*announce)(const task *t));

void queue_set_loaded(queue *q, const shelf_model *model);

/* Ends the tasks that wait, and takes no more. */
void queue_stop(queue *q);

#endif
