#include "download/background.h"

#include "base/system.h"
#include "common/log.h"
#include "download/pull.h"
#include "store/library.h"
#include "store/places.h"

void background_init(background *b)
{
    *b = (background){0};
    pthread_mutex_init(&b->lock, NULL);
}

void background_clear(background *b)
{
    background_cancel(b);
    pthread_mutex_destroy(&b->lock);
}

static void *run(void *argument)
{
    background *b = argument;
    b->outcome.status = pull_named(b->name, &b->progress, &b->outcome);
    if (b->outcome.status != GESSO_OK && b->outcome.status != GESSO_CANCELLED)
        log_line(LOG_WARN, "%s", b->outcome.message);
    b->is_running = false;
    return NULL;
}

static void join(background *b)
{
    if (b->has_thread)
        pthread_join(b->thread, NULL);
    b->has_thread = false;
}

bool background_start(background *b, const char *name)
{
    pthread_mutex_lock(&b->lock);
    const bool is_free = !b->is_running;
    if (is_free) {
        join(b);
        snprintf(b->name, sizeof b->name, "%s", name);
        b->progress = (fetch_progress){0};
        b->is_running = true;
        b->has_thread = os_start_thread(&b->thread, run, b);
        if (!b->has_thread) {
            err_set(&b->outcome, GESSO_NO_MEMORY, "cannot start a thread");
            b->is_running = false;
        }
    }
    pthread_mutex_unlock(&b->lock);
    return is_free;
}

void background_cancel(background *b)
{
    pthread_mutex_lock(&b->lock);
    b->progress.is_cancelled = true;
    join(b);
    pthread_mutex_unlock(&b->lock);
}

/* Without the folders of the store and of the token, which the log has. */
static json_t *describe_failure(const char *message)
{
    char store[STORE_PATH_BYTES] = "", token[STORE_PATH_BYTES] = "";
    (void)places_store(store, NULL);
    places_hub_token(token);
    json_t *shorter = library_hide_folder(message, store);
    json_t *text = shorter ? library_hide_folder(json_string_value(shorter), token) : NULL;
    json_decref(shorter);
    return text;
}

json_t *background_describe(background *b)
{
    pthread_mutex_lock(&b->lock);
    const char *status = b->is_running                          ? "running"
                         : b->outcome.status == GESSO_OK        ? "completed"
                         : b->outcome.status == GESSO_CANCELLED ? "cancelled"
                                                                : "failed";
    json_t *state = !*b->name ? NULL
                              : json_pack("{ss ss sI sI so}", "name", b->name, "status", status, "done_bytes",
                                          (json_int_t)b->progress.done_bytes, "total_bytes",
                                          (json_int_t)b->progress.total_bytes, "error",
                                          strcmp(status, "failed") == 0 ? describe_failure(b->outcome.message)
                                                                        : json_null());
    pthread_mutex_unlock(&b->lock);
    return state;
}
