/* Connections, on libmicrohttpd: from a request's bytes to its route, and back. */
#include "base/sockets.h"
#include "base/system.h"
#include "common/log.h"
#include "server/http/exchange.h"

#include <errno.h>
#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Routes ---- */

static bool matches(const char *pattern, const char *path, char *operand, size_t capacity)
{
    const char *star = strchr(pattern, '*');
    if (!star)
        return strcmp(pattern, path) == 0;
    if (strncmp(pattern, path, (size_t)(star - pattern)) != 0)
        return false;
    path += star - pattern;
    const bool takes_rest = star[1] == '*';
    const size_t bytes = takes_rest ? strlen(path) : strcspn(path, "/");
    if (bytes == 0 || bytes >= capacity || strcmp(path + bytes, star + 1 + takes_rest) != 0)
        return false;
    snprintf(operand, capacity, "%.*s", (int)bytes, path);
    return true;
}

/* Notes the methods that the path has, until it finds the one that is asked for. */
static void search_table(exchange *x, const route *table, const char *method, const char *path)
{
    for (const route *r = table; r->path && !x->route; r++) {
        *x->operand = '\0';
        if (!matches(r->path, path, x->operand, sizeof x->operand))
            continue;
        const size_t used = strlen(x->allow);
        if (!strstr(x->allow, r->method))
            snprintf(x->allow + used, sizeof x->allow - used, "%s%s, ", r->method,
                     strcmp(r->method, "GET") == 0 ? ", HEAD" : "");
        x->route = strcmp(r->method, strcmp(method, "HEAD") == 0 ? "GET" : method) == 0 ? r : NULL;
    }
}

static void search_tables(exchange *x, const char *method, const char *path)
{
    static const route *const tables[] = {own_routes, studio_routes, native_routes, openai_routes,
                                          sdapi_routes};
    static const route *const comfy_tables[] = {comfy_prompt_routes,  comfy_history_routes,
                                                comfy_picture_routes, comfy_list_routes,
                                                comfy_user_routes,    comfy_krita_routes};
    const bool has_editor = x->server->options->comfy_frontend;
    if (has_editor)
        search_table(x, comfy_editor_routes, method, path);
    for (size_t i = 0; i < COUNT(tables); i++)
        search_table(x, tables[i], method, path);
    if (x->server->options->command == APP_SERVE)
        search_table(x, library_routes, method, path);
    for (size_t i = 0; i < COUNT(comfy_tables) && x->server->options->command == APP_SERVE; i++)
        search_table(x, comfy_tables[i], method,
                     util_starts_with(path, "/api/") ? path + strlen("/api") : path);
    if (has_editor && !*x->allow && strcmp(method, "GET") == 0)
        search_table(x, comfy_editor_file_routes, method, path);
}

static gesso_status find_route(exchange *x, const char *method, const char *path, gesso_error *err)
{
    static const route preflight = {.flags = ROUTE_OPEN};
    search_tables(x, method, path);
    const size_t used = x->route ? 0 : strlen(x->allow);
    snprintf(x->allow + used, sizeof x->allow - used, "%s", used ? "OPTIONS" : "");
    if (!x->route && strcmp(method, "OPTIONS") == 0)
        x->route = &preflight;
    return x->route ? GESSO_OK
           : used   ? exchange_fail(x, 405, err, "this route takes %s", x->allow)
                    : exchange_fail(x, 404, err, "there is no such route. /openapi.json lists them.");
}

static gesso_status check_head(exchange *x, const char *method, const char *path, gesso_error *err)
{
    TRY(guard_check_site(x, err));
    TRY(find_route(x, method, path, err));
    return x->route->flags & ROUTE_OPEN ? GESSO_OK : guard_check_key(x, err);
}

static void drop_body(exchange *x)
{
    free(x->body);
    x->body = NULL;
    x->bytes = x->capacity = 0;
}

static gesso_status handle(exchange *x, gesso_error *err)
{
    const route *r = x->route;
    if (r->flags & ROUTE_JSON) {
        TRY(client_parse_json("the body", x->body, x->bytes, &x->json, err));
        if (!(r->flags & ROUTE_KEEPS_BODY))
            drop_body(x);
    }
    x->text = r->constant;
    x->code = r->path ? 0 : 204;
    const gesso_status status = r->handle ? r->handle(x, err) : GESSO_OK;
    if (status != GESSO_OK && x->client) {
        client_respell(x->client, err->message, sizeof err->message);
        x->code = x->client->is_model_at_fault ? 500 : x->code;
    }
    return status;
}

/* ---- Answers ---- */

static void hold(exchange *x, long long bytes)
{
    x->server->held_bytes += bytes;
    x->held_bytes += bytes;
}

static void add_header(struct MHD_Response *response, const char *name, const char *value)
{
    if (value)
        MHD_add_response_header(response, name, value);
}

static void add_headers(const exchange *x, struct MHD_Response *response)
{
    const char *origin = exchange_header(x, "Origin");
    add_header(response, "Content-Type",
               x->code == 204 || x->code == 101 ? NULL
               : x->type                        ? x->type
                                                : "application/json");
    add_header(response, "X-Content-Type-Options", "nosniff");
    add_header(response, "Cache-Control", "no-store");
    add_header(response, "Content-Security-Policy", x->policy);
    add_header(response, "Allow", *x->allow ? x->allow : NULL);
    add_header(response, "Server-Timing", *x->timing ? x->timing : NULL);
    add_header(response, "WWW-Authenticate",
               x->code != 401                          ? NULL
               : x->route->flags & ROUTE_ASKS_PASSWORD ? "Basic realm=\"Gesso\""
                                                       : "Bearer");
    add_header(response, "Retry-After", x->code == 429 ? "1" : NULL);
    if (origin && !guard_allows_origin(x, origin))
        return;
    add_header(response, "Access-Control-Allow-Origin", origin ? origin : "*");
    add_header(response, "Access-Control-Allow-Credentials", "true");
    add_header(response, "Access-Control-Allow-Methods", "*");
    add_header(response, "Access-Control-Allow-Headers", "*, Authorization, Content-Type");
}

/* OpenAI's clients show only the message of an object, and stable-diffusion.cpp's expect a string. */
static json_t *describe_failure(const exchange *x, const char *path, const gesso_error *failure)
{
    json_t *message = json_text(failure->message);
    if (server_has_peer_wording(x->server) || strncmp(path, "/v1/", strlen("/v1/")) != 0)
        return json_pack("{s:o}", "error", message);
    return json_pack("{s:{s:o, s:s}}", "error", "message", message, "type",
                     x->code < 500 ? "invalid_request_error" : "server_error");
}

static void drop_response(exchange *x)
{
    if (x->response)
        MHD_destroy_response(x->response);
    x->response = NULL;
}

static bool make_text_response(exchange *x)
{
    const char *text = x->own_text ? x->own_text : x->text ? x->text : "";
    const size_t bytes = strlen(text);
    x->response = MHD_create_response_from_buffer(
        bytes, (void *)text, x->own_text ? MHD_RESPMEM_MUST_FREE : MHD_RESPMEM_PERSISTENT);
    if (!x->response)
        return false;
    x->own_text = NULL;
    hold(x, (long long)bytes - x->held_bytes);
    return true;
}

/* `failure` is NULL for a success. */
static enum MHD_Result respond(exchange *x, const char *method, const char *path, const gesso_error *failure)
{
    x->code = x->code ? x->code : failure ? 400 : 200;
    if (failure) {
        json_decref(x->answer);
        x->answer = describe_failure(x, path, failure);
        x->type = NULL;
        free(x->own_text);
        drop_response(x);
    }
    log_line(failure && x->code != 404 ? LOG_WARN : LOG_DEBUG, "%.20s %.200s: %u%s%s", method, path, x->code,
             failure ? " " : "", failure ? failure->message : "");
    if (x->answer || failure) {
        x->own_text = task_dump(x->task, x->preview, x->answer);
        if (!x->own_text)
            return MHD_NO;
    }
    json_decref(x->answer);
    json_decref(x->preview);
    json_decref(x->json);
    task_release(x->task);
    x->answer = x->preview = x->json = NULL;
    x->task = NULL;
    drop_body(x);

    if (!x->response && !make_text_response(x))
        return MHD_NO;
    add_headers(x, x->response);
    x->server->answers[x->code]++;
    const enum MHD_Result result = MHD_queue_response(x->connection, x->code, x->response);
    drop_response(x);
    return result;
}

/* ---- Requests ---- */

static gesso_status refuse_size(exchange *x, gesso_error *err)
{
    return exchange_fail(x, 413, err, "the body is larger than the limit of %d MiB",
                         SERVER_MOST_BODY_BYTES >> 20);
}

/* A body counts twice: once more for what is parsed from it. */
static gesso_status take_bytes(exchange *x, const char *data, size_t bytes, gesso_error *err)
{
    if (x->received_bytes > SERVER_MOST_BODY_BYTES)
        return refuse_size(x, err);
    TRY(exchange_reserve(x, 2 * (long long)bytes, err));
    x->held_bytes += 2 * (long long)bytes;
    return body_append(&x->body, &x->bytes, &x->capacity, data, bytes)
               ? GESSO_OK
               : exchange_fail(x, 500, err, "out of memory");
}

/* The body of a refused request is read and dropped, as most clients read no answer before they have sent
 * all.
 */
static enum MHD_Result receive(exchange *x, const char *data, size_t bytes)
{
    x->received_bytes += bytes;
    if (x->received_bytes > 2 * (size_t)SERVER_MOST_BODY_BYTES ||
        os_seconds() - x->start_seconds > SERVER_BODY_SECONDS)
        return MHD_NO;
    if (x->refusal.status == GESSO_OK && take_bytes(x, data, bytes, &x->refusal) != GESSO_OK) {
        drop_body(x);
        hold(x, -x->held_bytes);
    }
    return MHD_YES;
}

static enum MHD_Result begin(exchange *x, const char *method, const char *path)
{
    const char *length = exchange_header(x, "Content-Length");
    if (length && strtoull(length, NULL, 10) > SERVER_MOST_BODY_BYTES) {
        (void)refuse_size(x, &x->refusal);
        return respond(x, method, path, &x->refusal);
    }
    gesso_error err;
    if (check_head(x, method, path, &err) != GESSO_OK)
        x->refusal = err;
    return MHD_YES;
}

static enum MHD_Result on_request(void *user, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *data, size_t *bytes,
                                  void **state)
{
    (void)version;
    exchange *x = *state;
    if (!x) {
        x = *state = calloc(1, sizeof *x);
        if (!x)
            return MHD_NO;
        *x = (exchange){.server = user, .connection = connection, .start_seconds = os_seconds()};
        x->memory.heap = &x->heap;
        x->server->exchanges++;
        return begin(x, method, path);
    }
    if (*bytes > 0) {
        const size_t arrived = *bytes;
        *bytes = 0;
        return receive(x, data, arrived);
    }
    if (x->refusal.status != GESSO_OK)
        return respond(x, method, path, &x->refusal);

    /* Waiting for a job is not idling. Setting a timeout where there was none restarts its clock. */
    gesso_error err;
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    const enum MHD_Result result = respond(x, method, path, handle(x, &err) == GESSO_OK ? NULL : &err);
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, (unsigned)SERVER_IDLE_SECONDS);
    return result;
}

static void on_end(void *user, struct MHD_Connection *connection, void **state,
                   enum MHD_RequestTerminationCode why)
{
    (void)user, (void)connection, (void)why;
    exchange *x = *state;
    if (!x)
        return;
    json_decref(x->answer);
    json_decref(x->preview);
    json_decref(x->json);
    task_release(x->task);
    free(x->body);
    free(x->own_text);
    drop_response(x);
    mem_arena_clear(&x->memory);
    hold(x, -x->held_bytes);
    x->server->exchanges--;
    free(x);
    *state = NULL;
}

/* ---- Listening ---- */

/* `port` gets the one in use. */
static gesso_status open_socket(const app_options *o, os_socket *fd, char *port, unsigned capacity,
                                gesso_error *err)
{
    struct addrinfo *addresses;
    snprintf(port, capacity, "%d", o->listen_port);
    const int failure =
        getaddrinfo(o->listen_ip, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    if (failure)
        return err_fail(err, GESSO_BAD_ARGUMENT, "--listen-ip %.200s: %s", o->listen_ip,
                        gai_strerror(failure));
    const bool listens = os_listen(addresses, fd);
    const int cause = errno;
    freeaddrinfo(addresses);
    if (!listens)
        return err_fail(err, GESSO_IO_ERROR, "cannot listen on %.200s port %s: %s. Choose another %s.",
                        o->listen_ip, port, os_listen_fault(cause),
                        cause == EADDRNOTAVAIL ? "--listen-ip" : "--listen-port");
    struct sockaddr_storage own;
    socklen_t bytes = sizeof own;
    if (getsockname(*fd, (struct sockaddr *)&own, &bytes) == 0)
        getnameinfo((struct sockaddr *)&own, bytes, NULL, 0, port, capacity, NI_NUMERICSERV);
    return GESSO_OK;
}

gesso_status http_start(server *s, gesso_error *err)
{
    const char *host = s->options->listen_ip;
    char port[16];
    os_socket fd;
    TRY(open_socket(s->options, &fd, port, sizeof port, err));
    s->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_ITC | MHD_ALLOW_UPGRADE, 0,
        NULL, NULL, on_request, s, MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_NOTIFY_COMPLETED, on_end, s,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)SERVER_MOST_CONNECTIONS, MHD_OPTION_CONNECTION_TIMEOUT,
        (unsigned)SERVER_IDLE_SECONDS, MHD_OPTION_END);
    if (!s->daemon)
        return err_fail(err, GESSO_IO_ERROR, "libmicrohttpd did not start");
    if (!s->users.users->key && !guard_is_loopback(host))
        log_line(LOG_WARN, "anyone who can reach %s can use this server. Set --api-key.", host);
    const bool bracketed = strchr(host, ':') != NULL;
    log_line(LOG_INFO, "listening on: http://%s%s%s:%s", bracketed ? "[" : "", host, bracketed ? "]" : "",
             port);
    return GESSO_OK;
}

void http_stop(server *s)
{
    MHD_stop_daemon(s->daemon);
}
