/* Requests to the hub, or to another server: its address, the token, redirects and retries. */
#ifndef GESSO_APPS_HTTP_H
#define GESSO_APPS_HTTP_H

#include "base/json.h"
#include "download/libraries.h"
#include "download/stopped.h"
#include "store/store.h"

enum { HTTP_URL_BYTES = 16384 };

typedef struct http_server {
    const char *title;
    const char *variable, *usual; /* its address is the variable's value, or else the usual one */
} http_server;

extern const http_server http_hub;

typedef struct http {
    const http_server *server;
    libraries lib;
    CURL *curl;
    fetch_stopped *stopped;
    fetch_progress *progress;            /* or NULL */
    char endpoint[STORE_PATH_BYTES];     /* no final slash */
    char token[STORE_PATH_BYTES];        /* "" if there is none */
    char token_source[STORE_PATH_BYTES]; /* a variable or a file, for messages */
    bool withholds_token;                /* since the hub has refused it */
    bool has_answered;
    bool sent_token; /* with the last request */
    long status;     /* of the last reply */
    json_t *headers;
} http;

typedef struct http_request {
    const char *url;
    const char *subject; /* for messages, which never show a URL: one may hold a signature or a password */

    /* NULL makes it a HEAD request. Gets the body's bytes from `done_bytes` on, each once, however often the
     * request is repeated and whether or not the server honours ranges. */
    gesso_status (*on_body)(const char *data, size_t bytes, void *user, gesso_error *err);
    void *user;
    int64_t done_bytes;
    int64_t total_bytes; /* -1 if unknown: such a body cannot be resumed, and `on_restart` discards it */
    void (*on_restart)(void *user);
} http_request;

/* Close it after a failure too. Only the hub has a token. */
gesso_status http_open(http *h, const http_server *server, fetch_stopped *stopped, gesso_error *err);
void http_close(http *h);

/* Succeeds with any reply that is not worth repeating, such as a 404: see `status`. A HEAD request ends at a
 * redirect that describes the file. */
gesso_status http_send(http *h, http_request *request, gesso_error *err);

/* Of the last reply, by its name in lower case; "" if it is absent. http.c lists those that are kept. */
const char *http_header(const http *h, const char *name);

/* The decimal number that starts the text, or -1. */
int64_t http_number(const char *text);

/* Each gives GESSO_CANCELLED once the user has asked to stop. */
gesso_status http_check_stop(const http *h, gesso_error *err);
gesso_status http_wait(const http *h, double seconds, gesso_error *err);

#endif
