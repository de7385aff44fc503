/* The one kind of request that all three APIs make. */
#ifndef GESSO_APPS_TASK_H
#define GESSO_APPS_TASK_H

#include "request/dialects/client.h"
#include "server/users.h"

#include <time.h>

enum { TASK_ID_BYTES = 56 };

typedef enum task_kind {
    TASK_GENERATE,
    TASK_PLAN,
    TASK_UPSCALE,
    TASK_PREPROCESS,
    TASK_LOAD,
    TASK_RELEASE,
    TASK_GRAPH
} task_kind;

typedef enum task_status {
    TASK_QUEUED,
    TASK_GENERATING,
    TASK_COMPLETED,
    TASK_FAILED,
    TASK_CANCELLED,
    TASK_STATUSES
} task_status;

extern const char *const task_status_names[TASK_STATUSES];

enum { TASK_STAGES = GESSO_STAGE_DECODE + 1 };
extern const char *const task_stage_names[TASK_STAGES];

typedef struct task_progress {
    gesso_stage stage;
    int image, pass, step, total_steps;
    double step_seconds;
} task_progress;

/* What changes while a task is in the queue, under the queue's lock. */
typedef struct task_state {
    task_status status;
    bool admitted; /* the engine has planned it */
    bool cancel_requested;
    time_t started, completed;
    double start_seconds, end_seconds; /* by os_seconds */
    task_progress progress;
    json_t *warnings;
} task_state;

typedef struct task_image {
    int index; /* in the batch */
    char *base64;
    char *parameters; /* or NULL */
} task_image;

typedef struct task {
    struct server *server;
    account *user;
    atomic_int owners;
    task_kind kind;
    char id[TASK_ID_BYTES];
    time_t created;

    /* The request, which its connection fills. */
    client_request client;
    int count;
    uint64_t seed, seed_step; /* picture i has seed + i * seed_step: variations share theirs */
    char title[200];          /* how its prompt starts */
    int64_t pixels;           /* of its pictures */
    long long held_bytes;     /* what those take */
    bool is_polled;           /* nobody waits for it, and it is found by its id */
    struct graph_task *graph; /* for that kind */
    double rank;              /* a graph goes before those of a higher one */

    bool is_awaited; /* its request waits until it is admitted, and reports a refusal itself */

    /* The spool's. */
    int64_t spool_order; /* 0 unless it is there */
    bool is_restored;
    bool is_postponed; /* the server's end stopped it, and it runs after the restart */
    atomic_bool was_fetched;

    /* The queue's. */
    int64_t round; /* each user has one job in a round */
    task_state state;
    gesso_job *running;
    gesso_upscaler *upscaler;
    struct task *next, *next_kept;

    /* The result. The worker fills it, and anyone may read it once the task has finished. */
    task_image images[CLIENT_MOST_PICTURES];
    int made, width, height, factor;
    size_t result_bytes;
    double stage_seconds[TASK_STAGES];
    json_t *plan;
    gesso_error error;
    unsigned failure_code; /* of HTTP */
} task;

/* With the server's defaults, and one owner. */
gesso_status task_create(struct server *s, account *u, task_kind kind, task **result, gesso_error *err);
task *task_retain(task *t);
void task_release(task *t);

/* Frees the pictures that were sent, once a job has copied them. */
void task_drop_pictures(task *t);

/* Frees the request, of which a polled task needs nothing once it has finished. */
void task_forget_request(task *t);

/* Logs it, and adds it to the answer. */
void task_warn(task *t, const char *format, ...);

/* The same as a callback, whose `user` is the task. */
void task_on_warning(const char *message, void *user);

/* Encodes a picture of the result, in the memory of the job that made it unless that is NULL. It takes
 * `parameters`. The pictures may come in any order, and are kept in that of their indices. */
gesso_status task_add_image(task *t, int index, gesso_job *job, const gesso_picture *picture,
                            char *parameters, gesso_error *err);

/* Stands in an answer for the task's next picture, which task_dump puts there: jansson would take ten
 * milliseconds over each megabyte. It is a zero byte, which no request can hold. */
static inline json_t *task_image_json(void)
{
    return json_stringn("", 1);
}

/* An answer as text, to free; NULL for want of memory. `t` may be NULL. If there is a `preview`, it is the
 * answer's one picture. */
char *task_dump(const task *t, const json_t *preview, const json_t *answer);

/* How much of the whole task is done, from 0 to 1. */
static inline double task_fraction(const task *t, const task_progress *p)
{
    return (p->image + (p->total_steps ? (double)p->step / p->total_steps : 0)) / t->count;
}

static inline bool task_has_finished(const task_state *state)
{
    return state->status >= TASK_COMPLETED;
}

#endif
