/* One download at a time, on a thread of its own. Any thread may call these. */
#ifndef GESSO_APPS_BACKGROUND_H
#define GESSO_APPS_BACKGROUND_H

#include "download/stopped.h"
#include "store/store.h"

#include <pthread.h>

typedef struct background {
    pthread_mutex_t lock; /* for all but `progress`. The thread never takes it */
    pthread_t thread;
    bool has_thread; /* that is still to be joined */
    char name[256];  /* "" before the first */
    fetch_progress progress;
    atomic_bool is_running;
    gesso_error outcome; /* once it is not */
} background;

void background_init(background *b);
void background_clear(background *b);

/* `name` is for pull_named. False while another is running. */
bool background_start(background *b, const char *name);

/* Waits until it has stopped. What has come stays, for a later pull to resume. */
void background_cancel(background *b);

/* {name, status, done_bytes, total_bytes, error} of the latest; NULL if there has been none. */
json_t *background_describe(background *b);

#endif
