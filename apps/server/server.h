/* What the parts of the server share.
 *
 * Each connection has a thread, which reads a request into a task and puts it in the queue. The main thread
 * takes tasks from there, and is the only one that touches a device. */
#ifndef GESSO_APPS_SERVER_H
#define GESSO_APPS_SERVER_H

#include "common/options.h"
#include "download/background.h"
#include "server/queue/queue.h"
#include "server/queue/spool.h"

#include <semaphore.h>

/* docs/server.md states each. */
enum {
    SERVER_MOST_BODY_BYTES = 64 << 20,
    SERVER_MOST_PARTS = 128,
    SERVER_MOST_PIXELS = 100000000,                /* in all the pictures of a request */
    SERVER_MOST_HELD_MIB = CLIENT_MOST_RESULT_MIB, /* in all bodies, pictures and answers on their way */
    SERVER_MOST_CONNECTIONS = 512,
    SERVER_IDLE_SECONDS = 30,
    SERVER_BODY_SECONDS = 300,
    SERVER_DECODERS = 4, /* pictures being decoded at once */
};

enum { SERVER_CODES = 600 };

typedef struct server {
    const app_options *options;
    user_list users;
    const char *html; /* of --serve-html-path, or NULL */
    shelf shelf;
    queue queue;
    spool spool;
    background download;
    _Atomic(const account *) downloader; /* who started the latest */
    struct MHD_Daemon *daemon;
    sem_t decoders;
    atomic_llong held_bytes;
    atomic_int exchanges; /* that have begun and are not yet answered */
    atomic_llong answers[SERVER_CODES];
} server;

/* Whether its log and its answers read as stable-diffusion.cpp's. */
static inline bool server_has_peer_wording(const server *s)
{
    return s->options->settings.manners->peer_wording;
}

/* ---- http.c ---- */

gesso_status http_start(server *s, gesso_error *err);
void http_stop(server *s);

/* ---- worker.c ---- */

/* Takes tasks until a signal comes or the device is lost. It closes `engine`, which is that of the shelf's
 * `first`. */
gesso_status worker_run(server *s, gesso_engine *engine, gesso_error *err);

#endif
