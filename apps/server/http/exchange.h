/* One HTTP request and its answer. */
#ifndef GESSO_APPS_EXCHANGE_H
#define GESSO_APPS_EXCHANGE_H

#include "server/http/body.h"
#include "server/server.h"

typedef struct exchange {
    server *server;
    struct MHD_Connection *connection;
    const struct route *route;
    account *user;      /* NULL on a route that needs no key */
    struct desk *desk;  /* the user's */
    char operand[1024]; /* what stands for the route's star */
    mem_heap heap;
    mem_arena memory; /* it lasts as long as the exchange */
    double start_seconds;
    gesso_error refusal; /* found before the body had come */

    char *body;
    size_t bytes, capacity, received_bytes;
    long long held_bytes;
    json_t *json; /* the body, for a route that takes JSON */
    task *task;
    client_request *client; /* the task's, if this exchange began it */

    /* The answer is JSON, or else `text` of this `type`. A code of 0 is 200 for a success, 400 for a failure.
     */
    unsigned code;
    json_t *answer;
    json_t *preview; /* for task_dump, or NULL */
    const char *text, *type;
    char *own_text;                /* to free */
    struct MHD_Response *response; /* in place of all those */
    char allow[64];
    const char *policy;
    char timing[128];
} exchange;

typedef gesso_status route_handler(exchange *x, gesso_error *err);

enum {
    ROUTE_OPEN = 1, /* needs no key */
    ROUTE_JSON = 2,
    ROUTE_KEEPS_BODY = 8,    /* its text too, after it is parsed */
    ROUTE_ASKS_PASSWORD = 4, /* a browser asks its user for the key, and then sends it with every request */
};

typedef struct route {
    const char *method, *path; /* a star stands for one segment, and two for all the rest */
    route_handler *handle;
    unsigned flags;
    const char *constant; /* JSON, in place of a handler */
} route;

/* Each ends with an empty route. */
extern const route library_routes[]; /* gesso serve's alone */
extern const route own_routes[], studio_routes[], native_routes[], openai_routes[], sdapi_routes[];

/* ComfyUI's, each of which answers under /api too. The last two tables are for a server that has its editor.
 */
extern const route comfy_prompt_routes[], comfy_history_routes[], comfy_picture_routes[], comfy_list_routes[],
    comfy_user_routes[], comfy_krita_routes[], comfy_editor_routes[], comfy_editor_file_routes[];

#define exchange_fail(x, http_code, err, ...) \
    ((x)->code = (http_code), err_fail(err, GESSO_BAD_ARGUMENT, __VA_ARGS__))

/* ---- exchange.c ---- */

/* NULL if there is none. */
const char *exchange_header(const exchange *x, const char *name);
const char *exchange_query(const exchange *x, const char *name);

/* Whether the query has NAME=true. The second leaves `number` as it is if the query lacks it. */
bool exchange_query_is(const exchange *x, const char *name, bool usual);
gesso_status exchange_query_number(const exchange *x, const char *name, long long *number, gesso_error *err);

/* Takes `value`, which is NULL for want of memory. */
gesso_status exchange_answer(exchange *x, json_t *value, gesso_error *err);

/* The same, with the task's warnings if it has any. */
gesso_status exchange_answer_task(exchange *x, json_t *value, gesso_error *err);

/* The answer is a block from malloc, which this takes; or a file. */
gesso_status exchange_send_bytes(exchange *x, void *data, size_t bytes, const char *type, gesso_error *err);
gesso_status exchange_send_file(exchange *x, const char *path, const char *type, gesso_error *err);

/* The media type of a file, by its extension without the dot. */
const char *exchange_type_of(const char *extension);

/* Adds to the server's `held_bytes`, or refuses if that would pass the limit. */
gesso_status exchange_reserve(exchange *x, long long bytes, gesso_error *err);

/* Creates the exchange's task. */
gesso_status exchange_begin(exchange *x, task_kind kind, gesso_error *err);

/* Decodes a picture within the limits of the server and of the exchange's task. */
gesso_status exchange_decode(exchange *x, const char *data, size_t bytes, gesso_colours colours,
                             gesso_picture **picture, gesso_error *err);

gesso_status exchange_read_picture(exchange *x, const char *path, gesso_colours colours,
                                   gesso_picture **picture, gesso_error *err);

/* Fails if the queue did not take a task. */
gesso_status exchange_judge(exchange *x, queue_answer answer, gesso_error *err);

/* Waits for the end of the queued task or, if it is polled, until it is admitted. */
gesso_status exchange_await(exchange *x, gesso_error *err);

/* Queues the task, or refuses it. Unless it is polled, this waits for its end, and cancels it if the client
 * goes. A batch that ends early succeeds with the pictures that it has, and a warning. */
gesso_status exchange_submit(exchange *x, gesso_error *err);

/* ---- guard.c ---- */

/* Checks Host and Origin. */
gesso_status guard_check_site(exchange *x, gesso_error *err);

/* Finds the user. */
gesso_status guard_check_key(exchange *x, gesso_error *err);
bool guard_allows_origin(const exchange *x, const char *origin);
bool guard_is_loopback(const char *host);

#endif
