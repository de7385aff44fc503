#include "server/queue/queue.h"

#include "base/process.h"
#include "server/http/body.h"
#include "server/queue/spool.h"

#include <stdlib.h>
#include <string.h>

/* How soon a signal, or a client that has gone, is noticed. */
static const double tick_seconds = 0.05;

void queue_init(queue *q, int user_jobs)
{
    q->user_jobs = user_jobs;
    os_condition_init(&q->changed);
    pthread_mutex_init(&q->lock, NULL);
}

static void release_all(task *t)
{
    while (t) {
        task *next = t->next_kept;
        task_release(t);
        t = next;
    }
}

void queue_clear(queue *q)
{
    release_all(q->kept);
    pthread_cond_destroy(&q->changed);
    pthread_mutex_destroy(&q->lock);
}

static void wait_a_tick(queue *q)
{
    os_condition_wait(&q->changed, &q->lock, tick_seconds);
}

/* The caller then releases the queue's share of the task, outside the lock. */
static void end(queue *q, task *t, gesso_status status, unsigned code, const char *message)
{
    t->state.status = status == GESSO_OK          ? TASK_COMPLETED
                      : status == GESSO_CANCELLED ? TASK_CANCELLED
                                                  : TASK_FAILED;
    t->state.completed = time(NULL);
    t->state.end_seconds = os_seconds();
    t->failure_code = code;
    t->is_postponed =
        t->spool_order && code == 503 && !t->state.cancel_requested && (t->state.admitted || !t->is_awaited);
    err_set(&t->error, status, "%s", message);
    q->figures.device_errors += status == GESSO_DEVICE_ERROR;
    if (t->kind == TASK_GENERATE || t->kind == TASK_GRAPH) {
        q->figures.finished[t->state.status]++;
        q->figures.images += t->made;
        for (int i = 0; i < TASK_STAGES; i++)
            q->figures.stage_seconds[i] += t->stage_seconds[i];
    }
    pthread_cond_broadcast(&q->changed);
}

static void let_go(task *t)
{
    if (t && t->is_polled) {
        task_forget_request(t);
        spool_settle(t);
    }
    task_release(t);
}

/* ---- Waiting tasks ---- */

static void count_task(const task *other, const task *t, int *alike, int *own)
{
    *alike += other && !other->graph == !t->graph;
    *own += other && other->user == t->user;
}

static queue_answer judge(const queue *q, const task *t, bool only_if_ready)
{
    int alike = 0, own = 0;
    count_task(q->current, t, &alike, &own);
    for (const task *other = q->waiting; other; other = other->next)
        count_task(other, t, &alike, &own);
    const bool ready = !q->waiting && !q->current && (t->graph || q->figures.loaded == t->client.model);
    return q->figures.stopped                       ? QUEUE_STOPPED
           : own >= q->user_jobs && !t->is_restored ? QUEUE_USER_FULL
           : alike >= queue_limit(t)                ? QUEUE_FULL
           : only_if_ready && !ready                ? QUEUE_BUSY
                                                    : QUEUE_TAKEN;
}

/* The rounds stay with the places, and the user's tasks move between them. */
static void move(queue *q, task *t, size_t place)
{
    task *all[QUEUE_MOST_OF_BOTH];
    size_t own[QUEUE_MOST_OF_BOTH] = {0}; /* the places in `all` of the user's tasks */
    size_t count = 0, own_count = 0, from = 0;
    for (task *at = q->waiting; at; at = at->next) {
        from = at == t ? own_count : from;
        if (at->user == t->user)
            own[own_count++] = count;
        all[count++] = at;
    }
    while (from != place && (from > place || from + 1 < own_count)) {
        const size_t to = from < place ? from + 1 : from - 1;
        task *passed = all[own[to]];
        const int64_t round = passed->round;
        passed->round = t->round;
        t->round = round;
        all[own[from]] = passed;
        all[own[to]] = t;
        from = to;
    }
    task **link = &q->waiting;
    for (size_t i = 0; i < count; i++, link = &(*link)->next)
        *link = all[i];
    *link = NULL;
}

/* It joins the first round in which its user has no job. A graph then goes before those of its user that have
 * a higher rank. */
static void insert(queue *q, task *t)
{
    size_t place = 0;
    bool is_passing = false;
    t->round = MAX(q->round, t->user->next_round);
    for (const task *other = q->waiting; other; other = other->next)
        if (other->user == t->user) {
            t->round = MAX(t->round, other->round + 1);
            is_passing |= t->graph && other->graph && other->rank > t->rank;
            place += !is_passing;
        }
    task **at = &q->waiting;
    while (*at && (*at)->round <= t->round)
        at = &(*at)->next;
    t->next = *at;
    *at = task_retain(t);
    if (is_passing)
        move(q, t, place);
}

queue_answer queue_add(queue *q, task *t, bool only_if_ready)
{
    pthread_mutex_lock(&q->lock);
    const queue_answer answer = judge(q, t, only_if_ready);
    if (answer == QUEUE_TAKEN) {
        t->is_awaited = only_if_ready;
        insert(q, t);
        q->figures.waiting++;
        pthread_cond_broadcast(&q->changed);
    }
    pthread_mutex_unlock(&q->lock);
    return answer;
}

void queue_move(queue *q, task *t, size_t place)
{
    pthread_mutex_lock(&q->lock);
    if (t->state.status == TASK_QUEUED)
        move(q, t, place);
    pthread_mutex_unlock(&q->lock);
}

static task *unlink_waiting(queue *q, task *t)
{
    task **at = &q->waiting;
    while (*at != t)
        at = &(*at)->next;
    *at = t->next;
    q->figures.waiting--;
    return t;
}

bool queue_await(queue *q, task *t, bool admission_is_enough)
{
    pthread_mutex_lock(&q->lock);
    if (!task_has_finished(&t->state) && !(admission_is_enough && t->state.admitted))
        wait_a_tick(q);
    const bool done = task_has_finished(&t->state) || (admission_is_enough && t->state.admitted);
    pthread_mutex_unlock(&q->lock);
    return done;
}

static void stop_if_asked(task *t)
{
    if (t->state.cancel_requested && t->running)
        gesso_job_cancel(t->running);
    if (t->state.cancel_requested && t->upscaler)
        gesso_upscaler_cancel(t->upscaler);
}

void queue_cancel(queue *q, task *t)
{
    pthread_mutex_lock(&q->lock);
    const bool waits = t->state.status == TASK_QUEUED;
    t->state.cancel_requested |= !task_has_finished(&t->state);
    stop_if_asked(t);
    if (waits)
        end(q, unlink_waiting(q, t), GESSO_CANCELLED, 400, "the job was cancelled");
    pthread_mutex_unlock(&q->lock);
    let_go(waits ? t : NULL);
}

void queue_stop(queue *q)
{
    for (task *t = NULL;; let_go(t)) {
        pthread_mutex_lock(&q->lock);
        q->figures.stopped = true;
        t = q->waiting;
        if (t)
            end(q, unlink_waiting(q, t), GESSO_CANCELLED, 503, "the server is shutting down");
        pthread_mutex_unlock(&q->lock);
        if (!t)
            return;
    }
}

/* ---- Kept tasks ---- */

void queue_keep(queue *q, task *t)
{
    pthread_mutex_lock(&q->lock);
    task **at = &q->kept;
    while (*at)
        at = &(*at)->next_kept;
    *at = task_retain(t);
    q->figures.kept++;
    pthread_mutex_unlock(&q->lock);
}

/* Gives a list of the tasks that have expired. The latest result is kept whatever its size. */
static task *sweep(queue *q)
{
    const double now = os_seconds();
    size_t bytes = 0;
    task *gone = NULL;
    for (const task *t = q->kept; t; t = t->next_kept)
        bytes += task_has_finished(&t->state) ? t->result_bytes : 0;
    for (task **at = &q->kept, *t; (t = *at) != NULL;) {
        if (!task_has_finished(&t->state) ||
            (now - t->state.end_seconds < QUEUE_KEEP_SECONDS && q->figures.kept <= QUEUE_MOST_KEPT &&
             (bytes <= QUEUE_MOST_KEPT_BYTES || bytes == t->result_bytes))) {
            at = &t->next_kept;
            continue;
        }
        struct queue_expired *mark = &q->expired[q->expired_count++ % QUEUE_MOST_EXPIRED];
        memcpy(mark->id, t->id, sizeof mark->id);
        mark->user = t->user;
        mark->seconds = now;
        bytes -= t->result_bytes;
        q->figures.kept--;
        *at = t->next_kept;
        t->next_kept = gone;
        gone = t;
    }
    return gone;
}

static void expire_all(task *gone)
{
    for (const task *t = gone; t; t = t->next_kept)
        spool_note_expired(t);
    release_all(gone);
}

task *queue_find(queue *q, const account *u, const char *id, bool *expired)
{
    pthread_mutex_lock(&q->lock);
    task *gone = sweep(q), *t = q->kept;
    while (t && (t->user != u || strcmp(t->id, id) != 0))
        t = t->next_kept;
    *expired = false;
    for (size_t i = 0; !t && i < QUEUE_MOST_EXPIRED && i < q->expired_count; i++)
        *expired |= q->expired[i].user == u && strcmp(q->expired[i].id, id) == 0 &&
                    os_seconds() - q->expired[i].seconds < QUEUE_KEEP_SECONDS;
    if (t)
        task_retain(t);
    pthread_mutex_unlock(&q->lock);
    expire_all(gone);
    return t;
}

/* ---- Looking ---- */

task *queue_current(queue *q, const account *u)
{
    pthread_mutex_lock(&q->lock);
    task *t = q->current && q->current->kind == TASK_GENERATE && q->current->user == u
                  ? task_retain(q->current)
                  : NULL;
    pthread_mutex_unlock(&q->lock);
    return t;
}

void queue_visit(queue *q, void (*visit)(task *t, void *user), void *user)
{
    pthread_mutex_lock(&q->lock);
    if (q->current)
        visit(q->current, user);
    for (task *t = q->waiting; t; t = t->next)
        visit(t, user);
    pthread_mutex_unlock(&q->lock);
}

static json_t *encode_preview(const gesso_image *image)
{
    char *file;
    size_t bytes;
    char *text = gesso_image_encode(image, "png", 100, NULL, &file, &bytes, NULL) == GESSO_OK
                     ? body_to_base64(file, bytes)
                     : NULL;
    json_t *result = json_string_nocheck(text);
    gesso_free(file);
    free(text);
    return result;
}

/* The first to ask for a preview encodes it, outside the lock. */
static void look_at_preview(queue *q, queue_view *view)
{
    gesso_image copy = q->preview;
    const uint64_t number = q->preview_number;
    const size_t bytes = (size_t)copy.width * (size_t)copy.height * 3;
    view->preview_progress = q->preview_progress;
    view->preview = json_copy(q->preview_text);
    uint8_t *pixels = !view->preview && bytes > 0 ? malloc(bytes) : NULL;
    if (!pixels)
        return;
    copy.pixels = memcpy(pixels, copy.pixels, bytes);
    pthread_mutex_unlock(&q->lock);
    view->preview = encode_preview(&copy);
    free(pixels);
    pthread_mutex_lock(&q->lock);
    if (number == q->preview_number && !q->preview_text)
        q->preview_text = json_copy(view->preview);
}

static void forget_preview(queue *q)
{
    json_decref(q->preview_text);
    q->preview_text = NULL;
    q->preview = (gesso_image){0};
    q->preview_number++;
}

void queue_look(queue *q, const task *t, bool with_preview, queue_view *view)
{
    pthread_mutex_lock(&q->lock);
    *view = (queue_view){.state = t->state};
    view->state.warnings = json_deep_copy(t->state.warnings);
    int position = 1;
    for (const task *at = q->waiting; at; at = at->next, position++)
        view->position = at == t ? position : view->position;
    if (with_preview && t == q->current)
        look_at_preview(q, view);
    pthread_mutex_unlock(&q->lock);
}

void queue_view_clear(queue_view *view)
{
    json_decref(view->state.warnings);
    json_decref(view->preview);
}

queue_figures queue_count(queue *q)
{
    pthread_mutex_lock(&q->lock);
    queue_figures figures = q->figures;
    figures.generating = q->current && (q->current->kind == TASK_GENERATE || q->current->kind == TASK_GRAPH);
    pthread_mutex_unlock(&q->lock);
    return figures;
}

/* ---- The worker's side ---- */

task *queue_take(queue *q)
{
    pthread_mutex_lock(&q->lock);
    if (!q->waiting)
        wait_a_tick(q);
    task *gone = sweep(q), *t = q->current = q->waiting ? unlink_waiting(q, q->waiting) : NULL;
    if (t) {
        q->round = t->round;
        t->user->next_round = t->round + 1;
        t->state.status = TASK_GENERATING;
        t->state.started = time(NULL);
        t->state.start_seconds = os_seconds();
        t->state.progress.pass = 1;
    }
    pthread_mutex_unlock(&q->lock);
    expire_all(gone);
    return t;
}

void queue_watch(queue *q, gesso_job *job, gesso_upscaler *upscaler)
{
    pthread_mutex_lock(&q->lock);
    task *t = q->current;
    t->running = job;
    t->upscaler = upscaler;
    t->state.admitted |= job || upscaler;
    forget_preview(q);
    stop_if_asked(t);
    pthread_cond_broadcast(&q->changed);
    pthread_mutex_unlock(&q->lock);
}

void queue_show(queue *q, const gesso_image *preview, uint8_t *pixels, task_progress progress)
{
    pthread_mutex_lock(&q->lock);
    forget_preview(q);
    q->preview = *preview;
    q->preview.pixels = memcpy(pixels, preview->pixels, (size_t)preview->width * (size_t)preview->height * 3);
    q->preview_progress = progress;
    pthread_mutex_unlock(&q->lock);
}

void queue_finish(queue *q, gesso_status status, unsigned code, const gesso_error *err,
                  void (*announce)(const task *t))
{
    pthread_mutex_lock(&q->lock);
    task *t = q->current;
    q->current = NULL;
    end(q, t, status, code, status == GESSO_OK ? "" : err->message);
    pthread_mutex_unlock(&q->lock);
    if (announce)
        announce(t);
    let_go(t);
}

void queue_set_loaded(queue *q, const shelf_model *model)
{
    pthread_mutex_lock(&q->lock);
    q->figures.loaded = model;
    pthread_mutex_unlock(&q->lock);
}
