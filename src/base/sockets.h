/* The system's socket headers, and what differs between them. */
#ifndef GESSO_BASE_SOCKETS_H
#define GESSO_BASE_SOCKETS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#include <ws2tcpip.h>
typedef SOCKET os_socket;
#else
#include <arpa/inet.h>
#include <netdb.h>
#include <sys/socket.h>
typedef int os_socket;
#endif

/* Sets errno on failure: EADDRNOTAVAIL if the address is not this machine's. */
bool os_listen(const struct addrinfo *address, os_socket *result);

/* Of an errno value from os_listen. */
const char *os_listen_fault(int cause);

/* Whether the other end has closed a socket that does not block. */
bool os_peer_has_gone(os_socket connection);

/* On such a socket. Each gives the bytes that it moved: 0 if it would have to wait, and -1 once it is closed.
 */
int64_t os_receive(os_socket connection, void *data, size_t capacity);
int64_t os_send(os_socket connection, const void *data, size_t bytes);

/* Waits until there is something to receive or, if that is of use, room to send. */
void os_await_socket(os_socket connection, bool or_room, double seconds);

/* Small messages do not wait to be sent together. */
void os_send_at_once(os_socket connection);

#endif
