#include "server/http/exchange.h"

#include "base/disk.h"
#include "base/file.h"
#include "base/sockets.h"
#include "base/str.h"

#include <errno.h>
#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { DECODING_PIXEL_BYTES = 12 }; /* at the peak: see gesso_picture_measure */

const char *exchange_header(const exchange *x, const char *name)
{
    return MHD_lookup_connection_value(x->connection, MHD_HEADER_KIND, name);
}

const char *exchange_query(const exchange *x, const char *name)
{
    return MHD_lookup_connection_value(x->connection, MHD_GET_ARGUMENT_KIND, name);
}

bool exchange_query_is(const exchange *x, const char *name, bool usual)
{
    const char *value = exchange_query(x, name);
    return value ? str_is_listed("true, True, 1", value) : usual;
}

gesso_status exchange_query_number(const exchange *x, const char *name, long long *number, gesso_error *err)
{
    const char *text = exchange_query(x, name);
    char *end = NULL;
    *number = text ? strtoll(text, &end, 10) : *number;
    return !text || (*text && !*end) ? GESSO_OK
                                     : err_fail(err, GESSO_BAD_ARGUMENT, "%s needs a whole number", name);
}

gesso_status exchange_answer(exchange *x, json_t *value, gesso_error *err)
{
    x->answer = value;
    return value ? GESSO_OK : exchange_fail(x, 500, err, "out of memory");
}

gesso_status exchange_answer_task(exchange *x, json_t *value, gesso_error *err)
{
    queue_view view;
    queue_look(&x->server->queue, x->task, false, &view);
    if (json_array_size(view.state.warnings) > 0 || json_object_get(value, "warnings"))
        json_object_set(value, "warnings", view.state.warnings);
    queue_view_clear(&view);
    return exchange_answer(x, value, err);
}

gesso_status exchange_send_bytes(exchange *x, void *data, size_t bytes, const char *type, gesso_error *err)
{
    x->type = type;
    x->response = MHD_create_response_from_buffer(bytes, data, MHD_RESPMEM_MUST_FREE);
    if (!x->response) {
        free(data);
        return exchange_answer(x, NULL, err);
    }
    TRY(exchange_reserve(x, (long long)bytes, err));
    x->held_bytes += (long long)bytes;
    return GESSO_OK;
}

gesso_status exchange_send_file(exchange *x, const char *path, const char *type, gesso_error *err)
{
    os_info info;
    const int file = os_open(path, OS_READ);
    if (file < 0)
        return exchange_fail(x, 404, err, "cannot open the file: %s", strerror(errno));
    x->type = type;
    x->response =
        os_look_at_open(file, &info) ? MHD_create_response_from_fd64((uint64_t)info.bytes, file) : NULL;
    if (!x->response)
        os_close(file);
    return x->response ? GESSO_OK : exchange_answer(x, NULL, err);
}

const char *exchange_type_of(const char *extension)
{
    static const char *const types[][2] = {
        {"html", "text/html; charset=utf-8"},
        {"css", "text/css; charset=utf-8"},
        {"js", "text/javascript; charset=utf-8"},
        {"mjs", "text/javascript; charset=utf-8"},
        {"json", "application/json"},
        {"svg", "image/svg+xml"},
        {"png", "image/png"},
        {"jpg", "image/jpeg"},
        {"jpeg", "image/jpeg"},
        {"webp", "image/webp"},
        {"ico", "image/x-icon"},
        {"woff2", "font/woff2"},
        {"wasm", "application/wasm"},
    };
    for (size_t i = 0; i < COUNT(types); i++)
        if (strcasecmp(extension, types[i][0]) == 0)
            return types[i][1];
    return "application/octet-stream";
}

gesso_status exchange_reserve(exchange *x, long long bytes, gesso_error *err)
{
    long long held = x->server->held_bytes;
    while (held + bytes <= (long long)SERVER_MOST_HELD_MIB << 20)
        if (atomic_compare_exchange_weak(&x->server->held_bytes, &held, held + bytes))
            return GESSO_OK;
    return exchange_fail(x, 429, err,
                         "the server holds its limit of %d MiB of requests and answers. Try again later.",
                         SERVER_MOST_HELD_MIB);
}

/* Its text and its profile are compressed in the file too. */
static long long bytes_of(const gesso_picture *p)
{
    const size_t text_bytes = p->parameters ? strlen(p->parameters) : 0;
    return 4LL * p->image.width * p->image.height + (long long)(text_bytes + p->profile_bytes);
}

/* A small file may hold a huge picture, so its memory is counted before it is taken. */
gesso_status exchange_decode(exchange *x, const char *data, size_t bytes, gesso_colours colours,
                             gesso_picture **picture, gesso_error *err)
{
    server *s = x->server;
    const int64_t most_pixels = SERVER_MOST_PIXELS - x->task->pixels;
    int64_t pixels;
    TRY(gesso_picture_measure(data, bytes, &pixels, err));
    pixels = pixels > most_pixels ? 0 : pixels; /* which is refused by its header too */
    while (sem_wait(&s->decoders) != 0 && errno == EINTR) {
    }
    gesso_status status = exchange_reserve(x, DECODING_PIXEL_BYTES * pixels, err);
    if (status == GESSO_OK) {
        status = gesso_picture_decode(data, bytes, colours, most_pixels, picture, err);
        const long long kept = status == GESSO_OK ? bytes_of(*picture) : 0;
        x->task->pixels += pixels;
        x->task->held_bytes += kept;
        s->held_bytes += kept - DECODING_PIXEL_BYTES * pixels;
    }
    sem_post(&s->decoders);
    return status;
}

gesso_status exchange_read_picture(exchange *x, const char *path, gesso_colours colours,
                                   gesso_picture **picture, gesso_error *err)
{
    mem_arena memory = {.heap = &x->heap};
    char *data;
    size_t bytes;
    gesso_status status = file_read_whole(&memory, path, 4LL * SERVER_MOST_BODY_BYTES, &data, &bytes, err);
    if (status == GESSO_OK)
        status = exchange_decode(x, data, bytes, colours, picture, err);
    mem_arena_clear(&memory);
    return status;
}

static gesso_status decode_file(void *user, client_file file, gesso_colours colours, gesso_picture **picture,
                                gesso_error *err)
{
    char *data = NULL;
    if (file.is_base64)
        TRY(body_from_base64(file.data, &data, &file.bytes, err));
    const gesso_status status =
        exchange_decode(user, data ? data : file.data, file.bytes, colours, picture, err);
    free(data);
    return status;
}

gesso_status exchange_begin(exchange *x, task_kind kind, gesso_error *err)
{
    const gesso_status status = task_create(x->server, x->user, kind, &x->task, err);
    x->code = status == GESSO_OK ? 0 : 500;
    TRY(status);
    x->client = &x->task->client;
    x->client->body = x->json;
    x->client->decode = decode_file;
    x->client->user = x;
    return GESSO_OK;
}

/* libmicrohttpd's sockets do not block. */
static bool client_has_gone(const exchange *x)
{
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(x->connection, MHD_CONNECTION_INFO_CONNECTION_FD);
    return os_peer_has_gone(info->connect_fd);
}

gesso_status exchange_await(exchange *x, gesso_error *err)
{
    queue *q = &x->server->queue;
    task *t = x->task;
    while (!queue_await(q, t, t->is_polled))
        if (client_has_gone(x)) {
            queue_cancel(q, t);
            return exchange_fail(x, 400, err, "the client has gone, so its job is cancelled");
        }
    queue_view view;
    queue_look(q, t, false, &view);
    queue_view_clear(&view);
    if (view.state.status == TASK_COMPLETED || (t->is_polled && view.state.admitted))
        return GESSO_OK;
    if (t->made > 0) {
        task_warn(t, "only %d of %d pictures were made: %s", t->made, t->count, t->error.message);
        return GESSO_OK;
    }
    x->code = t->failure_code;
    *err = t->error;
    return err->status;
}

gesso_status exchange_judge(exchange *x, queue_answer answer, gesso_error *err)
{
    if (answer == QUEUE_USER_FULL)
        return exchange_fail(x, 429, err,
                             "you have %d unfinished jobs, which is the limit for one user. Try again later.",
                             x->server->queue.user_jobs);
    if (answer == QUEUE_FULL)
        return exchange_fail(x, 429, err, "the queue is full, with %d jobs. Try again later.",
                             queue_limit(x->task));
    return answer == QUEUE_STOPPED ? exchange_fail(x, 503, err, "the server is shutting down") : GESSO_OK;
}

/* An idle engine judges the task itself, as it starts on it. Otherwise its planner does. */
gesso_status exchange_submit(exchange *x, gesso_error *err)
{
    server *s = x->server;
    task *t = x->task;
    const bool needs_plan = t->kind == TASK_GENERATE || t->kind == TASK_PLAN;
    t->count = t->client.settings.request.batch_count;
    t->seed = t->client.job.request.seed;
    t->seed_step = t->client.job.request.variation_strength == 0;
    queue_answer answer = queue_add(&s->queue, t, needs_plan);
    if (t->kind == TASK_PLAN && answer != QUEUE_TAKEN) {
        t->client.job.request.on_warning = task_on_warning;
        t->client.job.request.user = t;
        return shelf_plan(&s->shelf, t->client.model, t->client.job.request, &t->plan, err);
    }
    const bool is_planned = answer == QUEUE_BUSY;
    if (is_planned) {
        TRY(shelf_plan(&s->shelf, t->client.model, t->client.job.request, NULL, err));
        answer = queue_add(&s->queue, t, false);
    }
    TRY(exchange_judge(x, answer, err));
    if (!t->is_polled || !is_planned)
        TRY(exchange_await(x, err));
    const double *seconds = t->stage_seconds;
    if (t->is_polled)
        queue_keep(&s->queue, t);
    else if (t->kind == TASK_GENERATE)
        snprintf(x->timing, sizeof x->timing,
                 "load;dur=%.1f, encode;dur=%.1f, sample;dur=%.1f, decode;dur=%.1f",
                 1000 * seconds[GESSO_STAGE_LOAD], 1000 * seconds[GESSO_STAGE_ENCODE],
                 1000 * seconds[GESSO_STAGE_SAMPLE], 1000 * seconds[GESSO_STAGE_DECODE]);
    return GESSO_OK;
}
