#include "server/http/websocket.h"

#include "base/process.h"
#include "base/sockets.h"
#include "server/http/exchange.h"

#include <microhttpd.h>
#include <nettle/sha1.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <wslay/wslay.h>

/* How soon a socket's thread sees that it is to close, or that bytes wait to be sent. */
static const double tick_seconds = 0.05;

static const double ping_seconds = 30; /* proxies close a socket that is silent for long */

struct websocket {
    websocket *next;
    char name[WEBSOCKET_NAME_BYTES];
    os_socket socket;
    wslay_event_context_ptr frames;
    const char *early; /* what came with the handshake */
    size_t early_bytes;
    bool may_read; /* once in each turn, so that a flood cannot keep the group's lock */
    bool is_over;
    json_t *texts; /* that have come in this turn */
};

/* ---- wslay's callbacks ---- */

static ssize_t result_of(wslay_event_context_ptr frames, int64_t bytes)
{
    if (bytes > 0)
        return (ssize_t)bytes;
    wslay_event_set_error(frames, bytes == 0 ? WSLAY_ERR_WOULDBLOCK : WSLAY_ERR_CALLBACK_FAILURE);
    return -1;
}

static ssize_t on_receive(wslay_event_context_ptr frames, uint8_t *data, size_t capacity, int flags,
                          void *user)
{
    (void)flags;
    websocket *w = user;
    const size_t early = MIN(w->early_bytes, capacity);
    if (early > 0) {
        memcpy(data, w->early, early);
        w->early += early;
        w->early_bytes -= early;
        return (ssize_t)early;
    }
    const bool may_read = w->may_read;
    w->may_read = false;
    return result_of(frames, may_read ? os_receive(w->socket, data, capacity) : 0);
}

static ssize_t on_send(wslay_event_context_ptr frames, const uint8_t *data, size_t bytes, int flags,
                       void *user)
{
    (void)flags;
    return result_of(frames, os_send(((websocket *)user)->socket, data, bytes));
}

static void on_message(wslay_event_context_ptr frames, const struct wslay_event_on_msg_recv_arg *message,
                       void *user)
{
    (void)frames;
    if (message->opcode == WSLAY_TEXT_FRAME)
        json_array_append_new(((websocket *)user)->texts,
                              json_stringn((const char *)message->msg, message->msg_length));
}

/* ---- Under the group's lock ---- */

static void flush(websocket *w)
{
    w->is_over |= wslay_event_send(w->frames) != 0 ||
                  wslay_event_get_queued_msg_length(w->frames) > WEBSOCKET_MOST_UNREAD_BYTES ||
                  wslay_event_get_queued_msg_count(w->frames) > WEBSOCKET_MOST_UNREAD_BYTES / 128;
}

static void put(websocket *w, uint8_t opcode, const void *data, size_t bytes)
{
    if (w->is_over)
        return;
    w->is_over =
        wslay_event_queue_msg(w->frames, &(struct wslay_event_msg){opcode, data, bytes}) == WSLAY_ERR_NOMEM;
    flush(w);
}

static void say_goodbye(websocket *w)
{
    wslay_event_queue_close(w->frames, WSLAY_CODE_GOING_AWAY, NULL, 0);
    flush(w);
    w->is_over = true;
}

/* ---- A socket's thread ---- */

static void join(websocket_group *group, websocket *w)
{
    pthread_mutex_lock(&group->lock);
    for (websocket *other = group->sockets; other; other = other->next)
        if (strcmp(other->name, w->name) == 0)
            say_goodbye(other);
    w->next = group->sockets;
    w->is_over = group->is_stopped;
    group->sockets = w;
    group->count++;
    pthread_mutex_unlock(&group->lock);
}

static void leave(websocket_group *group, const websocket *w)
{
    pthread_mutex_lock(&group->lock);
    websocket **at = &group->sockets;
    while (*at != w)
        at = &(*at)->next;
    *at = w->next;
    group->count--;
    pthread_mutex_unlock(&group->lock);
}

/* wslay answers pings, and closes the socket with the standard's code after a frame that breaks its rules. */
static void converse(websocket_group *group, websocket *w)
{
    double pinged = os_seconds();
    for (bool is_over = false, has_unsent = false; !is_over;) {
        os_await_socket(w->socket, has_unsent, w->early_bytes > 0 ? 0 : tick_seconds);
        pthread_mutex_lock(&group->lock);
        w->may_read = true;
        w->is_over |= wslay_event_recv(w->frames) != 0;
        if (os_seconds() - pinged > ping_seconds) {
            put(w, WSLAY_PING, NULL, 0);
            pinged = os_seconds();
        }
        flush(w);
        has_unsent = wslay_event_want_write(w->frames);
        is_over = w->is_over || !wslay_event_want_read(w->frames);
        pthread_mutex_unlock(&group->lock);

        size_t i;
        const json_t *text;
        json_array_foreach(w->texts, i, text)
            group->on_text(group, w->name, json_string_value(text), json_string_length(text));
        json_array_clear(w->texts);
    }
}

/* With a thread for each connection, libmicrohttpd lets this last as long as the socket. */
static void on_upgrade(void *user, struct MHD_Connection *connection, void *state, const char *early,
                       size_t early_bytes, MHD_socket socket, struct MHD_UpgradeResponseHandle *handle)
{
    (void)connection;
    static const struct wslay_event_callbacks callbacks = {
        .recv_callback = on_receive, .send_callback = on_send, .on_msg_recv_callback = on_message};
    websocket_group *group = user;
    websocket w = {.socket = socket, .early = early, .early_bytes = early_bytes, .texts = json_array()};
    snprintf(w.name, sizeof w.name, "%.*s", WEBSOCKET_NAME_BYTES - 1, ((const exchange *)state)->operand);
    if (wslay_event_context_server_init(&w.frames, &callbacks, &w) == 0) {
        wslay_event_config_set_max_recv_msg_length(w.frames, WEBSOCKET_MOST_MESSAGE_BYTES);
        os_send_at_once(socket);
        join(group, &w);
        group->on_open(group, w.name);
        converse(group, &w);
        leave(group, &w);
        wslay_event_context_free(w.frames);
    }
    json_decref(w.texts);
    MHD_upgrade_action(handle, MHD_UPGRADE_ACTION_CLOSE);
}

/* ---- The handshake, from RFC 6455 ---- */

static char *answer_to_key(const char *key)
{
    static const char constant[] = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
    uint8_t digest[SHA1_DIGEST_SIZE];
    struct sha1_ctx hash;
    sha1_init(&hash);
    sha1_update(&hash, strlen(key), (const uint8_t *)key);
    sha1_update(&hash, strlen(constant), (const uint8_t *)constant);
    sha1_digest(&hash, sizeof digest, digest);
    return body_to_base64(digest, sizeof digest);
}

static int count_sockets(websocket_group *group)
{
    pthread_mutex_lock(&group->lock);
    const int count = group->count;
    pthread_mutex_unlock(&group->lock);
    return count;
}

gesso_status websocket_accept(exchange *x, websocket_group *group, const char *name, gesso_error *err)
{
    const char *upgrade = exchange_header(x, "Upgrade"), *key = exchange_header(x, "Sec-WebSocket-Key"),
               *version = exchange_header(x, "Sec-WebSocket-Version");
    if (!upgrade || strcasecmp(upgrade, "websocket") != 0 || !key || !version || strcmp(version, "13") != 0)
        return exchange_fail(x, 400, err, "this route is a WebSocket, of version 13");
    if (strlen(name) >= WEBSOCKET_NAME_BYTES)
        return exchange_fail(x, 400, err, "the client's id is longer than %d bytes",
                             WEBSOCKET_NAME_BYTES - 1);
    if (count_sockets(group) >= WEBSOCKET_MOST_OPEN)
        return exchange_fail(x, 429, err, "the server has its limit of %d WebSockets open",
                             WEBSOCKET_MOST_OPEN);
    snprintf(x->operand, sizeof x->operand, "%s", name);
    char *accept = answer_to_key(key);
    x->response = accept ? MHD_create_response_for_upgrade(on_upgrade, group) : NULL;
    const bool is_ready = x->response &&
                          MHD_add_response_header(x->response, "Upgrade", "websocket") == MHD_YES &&
                          MHD_add_response_header(x->response, "Sec-WebSocket-Accept", accept) == MHD_YES;
    free(accept);
    x->code = MHD_HTTP_SWITCHING_PROTOCOLS;
    return is_ready ? GESSO_OK : exchange_answer(x, NULL, err);
}

/* ---- Groups ---- */

void websocket_group_init(websocket_group *group)
{
    pthread_mutex_init(&group->lock, NULL);
}

void websocket_send(websocket_group *group, const char *name, bool is_binary, const void *data, size_t bytes)
{
    pthread_mutex_lock(&group->lock);
    for (websocket *w = group->sockets; w; w = w->next)
        if (!name || strcmp(w->name, name) == 0)
            put(w, is_binary ? WSLAY_BINARY_FRAME : WSLAY_TEXT_FRAME, data, bytes);
    pthread_mutex_unlock(&group->lock);
}

void websocket_group_stop(websocket_group *group)
{
    pthread_mutex_lock(&group->lock);
    group->is_stopped = true;
    for (websocket *w = group->sockets; w; w = w->next)
        say_goodbye(w);
    pthread_mutex_unlock(&group->lock);
    while (count_sockets(group) > 0)
        os_sleep(tick_seconds / 10);
}

void websocket_group_clear(websocket_group *group)
{
    pthread_mutex_destroy(&group->lock);
}
