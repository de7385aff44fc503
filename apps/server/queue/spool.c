#include "server/queue/spool.h"

#include "base/file.h"
#include "base/str.h"
#include "base/system.h"
#include "common/log.h"
#include "common/shelter.h"
#include "server/comfy/desk.h"

#include <inttypes.h>
#include <stdlib.h>

enum { FORMAT = 1, MOST_FOLDERS = 256, MOST_FILE_BYTES = 4 * SERVER_MOST_BODY_BYTES, SWEEP_SECONDS = 60 };

/* ---- The folder ---- */

/* sd-server writes nothing that it is not asked to, as stable-diffusion.cpp does not. */
void spool_init(spool *sp, const app_options *o)
{
    const char *outputs = o->command == APP_SERVE || o->output_folder ? users_output_folder(o) : NULL;
    *sp = (spool){.lock_file = -1};
    pthread_mutex_init(&sp->lock, NULL);
    if (outputs)
        snprintf(sp->root, sizeof sp->root, "%s/.queue%s%s", outputs, o->instance ? "-" : "",
                 o->instance ? o->instance : "");
}

void spool_clear(spool *sp)
{
    if (sp->lock_file >= 0)
        os_close(sp->lock_file);
    pthread_mutex_destroy(&sp->lock);
}

/* Servers may share a folder of outputs, so each takes the first subfolder that no other has locked. Needs
 * the lock, and sets errno. */
static bool take_folder(spool *sp)
{
    char path[PATH_MAX], fault[PATH_MAX];
    if (sp->lock_file < 0 && !file_make_parents(sp->root, fault))
        return false;
    for (int number = 0; sp->lock_file < 0 && number < MOST_FOLDERS; number++) {
        snprintf(path, sizeof path, "%s/%d/lock", sp->root, number);
        file_make_folder(sp->root);
        const int file = file_make_parents(path, fault) ? os_open(path, OS_UPDATE) : -1;
        if (file < 0)
            return false;
        if (os_lock(file)) {
            sp->lock_file = file;
            snprintf(sp->folder, sizeof sp->folder, "%s/%d", sp->root, number);
        } else {
            os_close(file);
        }
    }
    errno = EBUSY;
    return sp->lock_file >= 0;
}

/* False if the server has no folder, or the id could not be one of its own. */
static bool name_result(spool *sp, const account *u, const char *id, const char *extension,
                        char path[PATH_MAX])
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
    pthread_mutex_lock(&sp->lock);
    const bool has_folder = sp->lock_file >= 0;
    pthread_mutex_unlock(&sp->lock);
    return has_folder && !id[strspn(id, allowed)] &&
           snprintf(path, PATH_MAX, "%s/%s.%s.%s", sp->folder, id, u->name, extension) < PATH_MAX;
}

static void name_request(const task *t, const char *extension, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/%020" PRId64 ".%.8s", t->server->spool.folder, t->spool_order, extension);
}

static bool has_extension(const char *path, const char *extension)
{
    return strrchr(path, '.') && strcmp(strrchr(path, '.') + 1, extension) == 0;
}

/* ---- Requests ---- */

static gesso_status write_request(const task *t, const char *body, size_t bytes, gesso_error *err)
{
    char path[PATH_MAX], *head;
    TRY(json_finish_exact(json_pack("{s:i, s:s, s:s, s:s, s:I, s:s, s:o, s:o}", "format", FORMAT, "kind",
                                    t->graph ? "graph" : "img_gen", "id", t->id, "user", t->user->name,
                                    "created", (json_int_t)t->created, "model", t->client.model->id, "seed",
                                    json_sprintf("%" PRIu64, t->client.job.request.seed), "variation_seed",
                                    json_sprintf("%" PRIu64, t->client.job.request.variation_seed)),
                          &head, err));
    file_writer w;
    name_request(t, "job", path);
    gesso_status status = file_start(&w, path, (int64_t)(strlen(head) + 1 + bytes), err);
    const char *const parts[] = {head, "\n", body};
    for (size_t i = 0; i < COUNT(parts) && status == GESSO_OK; i++)
        status = file_write(&w, parts[i], (int64_t)(parts[i] == body ? bytes : strlen(parts[i])), err);
    if (status == GESSO_OK)
        status = file_finish(&w, err);
    file_abandon(&w);
    free(head);
    return status;
}

/* A server that may not write its folder of outputs still serves. */
gesso_status spool_add(exchange *x, const char *body, size_t bytes, gesso_error *err)
{
    spool *sp = &x->server->spool;
    task *t = x->task;
    if (!*sp->root)
        return GESSO_OK;
    pthread_mutex_lock(&sp->lock);
    const int cause = take_folder(sp) ? 0 : errno;
    const int64_t order = sp->last_order = MAX(sp->last_order + 1, os_unix_milliseconds());
    pthread_mutex_unlock(&sp->lock);
    if (cause == ENOSPC || cause == OS_OVER_QUOTA)
        return exchange_fail(x, 507, err, "the job is not accepted, as the server's disk is full");
    if (cause) {
        task_warn(
            t,
            "the job would not survive a restart: cannot write '%s': %s. Choose a folder with --output-dir.",
            sp->root, strerror(cause));
        return GESSO_OK;
    }
    t->spool_order = order;
    if (write_request(t, body, bytes, err) == GESSO_OK)
        return GESSO_OK;
    t->spool_order = 0;
    x->code = 507;
    return err_blame(err, "the job is not accepted, as the server cannot keep it");
}

void spool_withdraw(task *t)
{
    char path[PATH_MAX];
    if (!t->spool_order)
        return;
    name_request(t, "job", path);
    os_remove_file(path);
    name_request(t, "starts", path);
    os_remove_file(path);
}

gesso_status spool_start(const task *t, gesso_error *err)
{
    char path[PATH_MAX];
    if (!t->spool_order)
        return GESSO_OK;
    name_request(t, "starts", path);
    const int64_t starts = MAX(file_size(path), 0);
    if (starts >= SPOOL_MOST_STARTS)
        return err_fail(err, GESSO_IO_ERROR,
                        "the server was stopped %d times while it ran this job, so the job is given up",
                        SPOOL_MOST_STARTS);
    const int file = os_open(path, OS_UPDATE);
    if (file >= 0) {
        os_write_at(file, "\n", 1, starts);
        os_close(file);
    }
    return GESSO_OK;
}

/* ---- Results ---- */

/* Takes the text. */
static bool write_result(const char *path, char *text)
{
    gesso_error err;
    const bool is_written =
        (text ? file_replace(path, text, (int64_t)strlen(text), &err) : err_no_memory(&err)) == GESSO_OK;
    if (!is_written)
        log_line(LOG_WARN, "a result is held in memory alone: %s", err.message);
    free(text);
    return is_written;
}

/* Its age starts anew, so that a client whose download broke can ask again. */
static void mark_fetched(spool *sp, const account *u, const char *id)
{
    char done[PATH_MAX], seen[PATH_MAX];
    if (!name_result(sp, u, id, "done", done) || !name_result(sp, u, id, "seen", seen) ||
        !os_rename(done, seen))
        return;
    const int file = os_open(seen, OS_UPDATE);
    if (file >= 0) {
        os_write_at(file, "{", 1, 0); /* the byte that is there already */
        os_close(file);
    }
}

/* If the result cannot be written, the request stays, and the job runs again after a restart. */
void spool_settle(task *t)
{
    spool *sp = &t->server->spool;
    char path[PATH_MAX];
    if (!t->spool_order || t->is_postponed)
        return;
    if (t->graph && t->graph->entry && name_result(sp, t->user, t->graph->id, "entry", path))
        write_result(path, json_dumps(t->graph->entry, JSON_COMPACT));
    const bool was_refused = t->is_awaited && !t->state.admitted;
    if (!t->graph && !was_refused && name_result(sp, t->user, t->id, "done", path) &&
        !write_result(path, native_dump_job(t)) && t->state.status == TASK_COMPLETED)
        return;
    spool_withdraw(t);
    if (t->was_fetched)
        mark_fetched(sp, t->user, t->id);
}

void spool_note_fetched(task *t)
{
    if (t->spool_order && !atomic_exchange(&t->was_fetched, true))
        mark_fetched(&t->server->spool, t->user, t->id);
}

void spool_note_expired(const task *t)
{
    char path[PATH_MAX];
    if (t->was_fetched && name_result(&t->server->spool, t->user, t->id, "seen", path))
        os_remove_file(path);
}

bool spool_send_result(exchange *x, const char *id)
{
    char path[PATH_MAX];
    mark_fetched(&x->server->spool, x->user, id);
    return name_result(&x->server->spool, x->user, id, "seen", path) && file_exists(path) &&
           exchange_send_file(x, path, "application/json", NULL) == GESSO_OK;
}

void spool_forget_entry(server *s, const account *u, const char *id)
{
    char path[PATH_MAX];
    if (name_result(&s->spool, u, id, "entry", path))
        os_remove_file(path);
}

/* ---- Old results ---- */

typedef struct dated_file {
    const char *path;
    os_info info;
} dated_file;

static int compare_ages(const void *first, const void *second)
{
    const os_info *a = &((const dated_file *)first)->info, *b = &((const dated_file *)second)->info;
    return a->seconds != b->seconds ? (a->seconds > b->seconds) - (a->seconds < b->seconds)
                                    : (a->nanoseconds > b->nanoseconds) - (a->nanoseconds < b->nanoseconds);
}

/* The oldest first. */
static dated_file *list_by_age(const spool *sp, mem_arena *memory, size_t *count)
{
    const char **paths;
    dated_file *files = file_list(memory, sp->folder, &paths, count, NULL) == GESSO_OK
                            ? mem_arena_alloc(memory, *count + 1, sizeof *files)
                            : NULL;
    *count = files ? *count : 0;
    for (size_t i = 0; i < *count; i++) {
        files[i].path = paths[i];
        os_look(paths[i], &files[i].info);
    }
    if (files)
        qsort(files, *count, sizeof *files, compare_ages);
    return files;
}

void spool_sweep(spool *sp)
{
    pthread_mutex_lock(&sp->lock);
    const bool is_due =
        sp->lock_file >= 0 && (sp->swept_seconds == 0 || os_seconds() - sp->swept_seconds >= SWEEP_SECONDS);
    sp->swept_seconds = is_due ? os_seconds() : sp->swept_seconds;
    pthread_mutex_unlock(&sp->lock);
    mem_arena memory = {.heap = &(mem_heap){0}};
    size_t count = 0, kept = 0;
    const dated_file *files = is_due ? list_by_age(sp, &memory, &count) : NULL;
    for (int64_t bytes = 0; count-- > 0;) {
        const dated_file *f = &files[count];
        const bool is_unfetched = has_extension(f->path, "done");
        const int64_t age = time(NULL) - f->info.seconds;
        bytes += is_unfetched ? f->info.bytes : 0;
        kept += is_unfetched;
        const bool is_old =
            has_extension(f->path, "seen")
                ? age > QUEUE_KEEP_SECONDS
                : (is_unfetched || has_extension(f->path, "entry")) && age > SPOOL_KEEP_DAYS * 24LL * 3600;
        const bool is_surplus =
            is_unfetched && (kept > SPOOL_MOST_RESULTS || bytes > (int64_t)SPOOL_MOST_RESULT_MIB << 20);
        if (is_unfetched && (is_old || is_surplus))
            log_line(LOG_WARN, "nobody has fetched %s, and it is removed", file_base_name(f->path));
        if (is_old || is_surplus)
            os_remove_file(f->path);
    }
    mem_arena_clear(&memory);
}

/* ---- After a restart ---- */

/* One that can no longer be read still gets its turn, so that its client learns why. */
static gesso_status read_task(exchange *x, const json_t *head, gesso_error *err)
{
    const bool is_graph = strcmp(json_string_at(head, "kind"), "graph") == 0;
    const char *model = json_string_at(head, "model");
    gesso_error fault = {0};
    if (!is_graph && json_object_update_new(x->json, json_pack("{s:s, s:O}", "model", model, "seed",
                                                               json_object_get(head, "seed"))) != 0)
        return err_fail(err, GESSO_BAD_FILE, "it has no seed");
    if (json_at(x->json, "variation_strength"))
        json_object_set(x->json, "variation_seed", json_object_get(head, "variation_seed"));
    if (is_graph && !x->desk)
        return err_fail(err, GESSO_UNSUPPORTED, "it is a graph, which only gesso serve runs");
    const gesso_status status = is_graph ? prompts_restore(x, &fault) : native_read_job(x, &fault);
    if (!x->task || (is_graph && !(x->task->graph && x->task->graph->id))) {
        *err = fault;
        return err_blame(err, "it cannot be read");
    }
    if (status != GESSO_OK)
        err_set(&x->task->error, status, "after a restart of the server: %s", fault.message);
    else if (!is_graph && strcmp(x->task->client.model->id, model) != 0)
        err_set(&x->task->error, GESSO_BAD_ARGUMENT,
                "the server was started again without the job's model, '%.200s'", model);
    return GESSO_OK;
}

static gesso_status requeue(exchange *x, const char *path, const json_t *head, const char *body,
                            gesso_error *err)
{
    spool *sp = &x->server->spool;
    char result[PATH_MAX];
    if (json_number_at(head, "format") != FORMAT)
        return err_fail(err, GESSO_UNSUPPORTED, "another version of Gesso wrote it");
    x->user = users_named(&x->server->users, json_string_at(head, "user"));
    if (!x->user)
        return err_fail(err, GESSO_BAD_ARGUMENT, "its user has no key now");
    x->desk = x->user->desk;
    TRY(json_load_wide("its request", body, strlen(body), &x->json, err));
    TRY(read_task(x, head, err));

    task *t = x->task;
    snprintf(t->id, sizeof t->id, "%.*s", (int)sizeof t->id - 1, json_string_at(head, "id"));
    t->created = (time_t)json_number_at(head, "created");
    t->spool_order = strtoll(file_base_name(path), NULL, 10);
    t->is_restored = true;
    sp->last_order = MAX(sp->last_order, t->spool_order);
    static const char *const endings[] = {"done", "seen"};
    bool has_ended = t->graph && history_has_item(x->desk, t->graph->item);
    for (size_t i = 0; i < COUNT(endings); i++)
        has_ended |= name_result(sp, t->user, t->id, endings[i], result) && file_exists(result);
    if (has_ended) {
        spool_withdraw(t);
        return GESSO_OK;
    }
    if (queue_add(&x->server->queue, t, false) != QUEUE_TAKEN)
        return err_fail(err, GESSO_NO_MEMORY, "the queue is full, so it waits for the next start");
    if (!t->graph)
        queue_keep(&x->server->queue, t);
    return GESSO_OK;
}

static gesso_status restore_job(server *s, const char *path, gesso_error *err)
{
    exchange x = {.server = s};
    json_t *head = NULL;
    char *text;
    size_t bytes;
    x.memory.heap = &x.heap;
    gesso_status status = file_read_whole(&x.memory, path, MOST_FILE_BYTES, &text, &bytes, err);
    if (status == GESSO_OK)
        status = json_load_wide("its first line", text, strcspn(text, "\n"), &head, err);
    if (status == GESSO_OK)
        status = requeue(&x, path, head, text + strcspn(text, "\n"), err);
    json_decref(head);
    json_decref(x.json);
    task_release(x.task);
    mem_arena_clear(&x.memory);
    return status;
}

static gesso_status restore_entry(server *s, const char *path, gesso_error *err)
{
    mem_arena memory = {.heap = &(mem_heap){0}};
    const char *name = file_base_name(path), *owner = strchr(name, '.') + 1;
    const char *id = mem_arena_strndup(&memory, name, strcspn(name, ".")),
               *user_name = mem_arena_strndup(&memory, owner, strcspn(owner, "."));
    const account *u = id && user_name ? users_named(&s->users, user_name) : NULL;
    json_t *entry = NULL;
    char *text;
    size_t bytes;
    gesso_status status =
        u && u->desk ? file_read_whole(&memory, path, MOST_FILE_BYTES, &text, &bytes, err) : GESSO_CANCELLED;
    if (status == GESSO_OK)
        status = json_load_wide("it", text, bytes, &entry, err);
    if (status == GESSO_OK)
        history_add(u->desk, id, entry);
    mem_arena_clear(&memory);
    return status == GESSO_CANCELLED ? GESSO_OK : status;
}

/* Takes over what servers that have ended left in the other subfolders. */
static void adopt_orphans(const spool *sp)
{
    mem_arena memory = {.heap = &(mem_heap){0}};
    const char **folders, **paths;
    size_t folder_count, count;
    if (file_list(&memory, sp->root, &folders, &folder_count, NULL) != GESSO_OK)
        folder_count = 0;
    for (size_t f = 0; f < folder_count; f++) {
        const char *lock = file_inside(&memory, folders[f], "lock");
        const int file = lock && !file_is_same(folders[f], sp->folder) ? os_open(lock, OS_UPDATE) : -1;
        if (file < 0)
            continue;
        if (!os_lock(file) || file_list(&memory, folders[f], &paths, &count, NULL) != GESSO_OK)
            count = 0;
        for (size_t i = 0; i < count; i++) {
            const char *own = file_inside(&memory, sp->folder, file_base_name(paths[i]));
            if (own && !file_exists(own))
                os_rename(paths[i], own);
        }
        os_close(file);
    }
    mem_arena_clear(&memory);
}

gesso_status spool_restore(server *s, gesso_error *err)
{
    spool *sp = &s->spool;
    if (!*sp->root || !file_exists(sp->root) || !take_folder(sp))
        return GESSO_OK;
    adopt_orphans(sp);
    spool_sweep(sp);
    mem_arena memory = {.heap = &(mem_heap){0}};
    gesso_error fault;
    const char **paths;
    size_t count;
    const dated_file *files = list_by_age(sp, &memory, &count);
    for (size_t i = 0; i < count; i++)
        if (has_extension(files[i].path, "entry") && restore_entry(s, files[i].path, &fault) != GESSO_OK)
            log_line(LOG_WARN, "%s is left out of the history: %s", files[i].path, fault.message);
    const gesso_status status = file_list(&memory, sp->folder, &paths, &count, err);
    for (size_t i = 0; status == GESSO_OK && i < count; i++)
        if (has_extension(paths[i], "job") && restore_job(s, paths[i], &fault) != GESSO_OK)
            log_line(LOG_WARN, "the job in %s is left as it is: %s", paths[i], fault.message);
    mem_arena_clear(&memory);
    const int waiting = queue_count(&s->queue).waiting;
    if (waiting > 0)
        log_line(LOG_INFO, "going on with %d job%s from before the restart", waiting,
                 waiting == 1 ? "" : "s");
    return status;
}
