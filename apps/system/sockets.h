/* The system's socket headers, and what differs between them. */
#ifndef GESSO_APPS_SOCKETS_H
#define GESSO_APPS_SOCKETS_H

#include <stdbool.h>

#ifdef _WIN32
#include <ws2tcpip.h>
typedef SOCKET sys_socket;
#else
#include <arpa/inet.h>
#include <netdb.h>
#include <sys/socket.h>
typedef int sys_socket;
#endif

/* Sets errno on failure: EADDRNOTAVAIL if the address is not this machine's. */
bool sys_listen(const struct addrinfo *address, sys_socket *result);

/* Of an errno value from sys_listen. */
const char *sys_listen_fault(int cause);

/* Whether the other end has closed a socket that does not block. */
bool sys_peer_has_gone(sys_socket connection);

#endif
