/* WebSockets, on wslay. Each has its connection's thread to read it, and any thread may send. */
#ifndef GESSO_APPS_WEBSOCKET_H
#define GESSO_APPS_WEBSOCKET_H

#include "base/error.h"

#include <pthread.h>

/* docs/comfyui.md states each. */
enum {
    WEBSOCKET_MOST_OPEN = 256,
    WEBSOCKET_MOST_MESSAGE_BYTES = 64 << 10, /* from a client */
    WEBSOCKET_MOST_UNREAD_BYTES = 16 << 20,  /* that wait for one. Past that it is dropped */
    WEBSOCKET_NAME_BYTES = 256,
};

typedef struct websocket websocket;

/* Sockets that are sent to together, or by name. */
typedef struct websocket_group {
    /* Each runs on the socket's own thread, and may send. */
    void (*on_open)(struct websocket_group *group, const char *name);
    void (*on_text)(struct websocket_group *group, const char *name, const char *text, size_t bytes);
    void *user;

    pthread_mutex_t lock; /* nothing waits under it */
    websocket *sockets;
    int count;
    bool is_stopped;
} websocket_group;

void websocket_group_init(websocket_group *group);

/* Closes every socket, waits for that, and takes no more. */
void websocket_group_stop(websocket_group *group);
void websocket_group_clear(websocket_group *group);

struct exchange;

/* Answers a request to upgrade. The socket takes the place of any other of its name. */
gesso_status websocket_accept(struct exchange *x, websocket_group *group, const char *name, gesso_error *err);

/* To the socket of this name, if there is one; or for NULL to all. It does not wait. */
void websocket_send(websocket_group *group, const char *name, bool is_binary, const void *data, size_t bytes);

#endif
