#include "base/sockets.h"

#include <errno.h>
#include <limits.h>

/* SO_REUSEADDR would let a second server take a port that is in use. */
bool os_listen(const struct addrinfo *address, os_socket *result)
{
    const SOCKET s = *result = socket(address->ai_family, SOCK_STREAM, 0);
    const BOOL yes = TRUE;
    if (s != INVALID_SOCKET &&
        setsockopt(s, SOL_SOCKET, SO_EXCLUSIVEADDRUSE, (const char *)&yes, sizeof yes) == 0 &&
        bind(s, address->ai_addr, (int)address->ai_addrlen) == 0 && listen(s, SOMAXCONN) == 0)
        return true;
    const int cause = WSAGetLastError();
    closesocket(s);
    errno = cause == WSAEADDRNOTAVAIL ? EADDRNOTAVAIL
            : cause == WSAEADDRINUSE  ? EADDRINUSE
            : cause == WSAEACCES      ? EACCES
                                      : EIO;
    return false;
}

/* Windows' strerror does not know these. */
const char *os_listen_fault(int cause)
{
    return cause == EADDRNOTAVAIL ? "Cannot assign requested address"
           : cause == EADDRINUSE  ? "Address already in use"
           : cause == EACCES      ? "The port is reserved or in use"
                                  : "The system refused";
}

bool os_peer_has_gone(os_socket connection)
{
    char byte;
    const int bytes = recv(connection, &byte, 1, MSG_PEEK);
    return bytes == 0 || (bytes < 0 && WSAGetLastError() != WSAEWOULDBLOCK);
}

static int64_t moved(int bytes)
{
    return bytes > 0 ? bytes : bytes < 0 && WSAGetLastError() == WSAEWOULDBLOCK ? 0 : -1;
}

int64_t os_receive(os_socket connection, void *data, size_t capacity)
{
    return moved(recv(connection, data, capacity < INT_MAX ? (int)capacity : INT_MAX, 0));
}

int64_t os_send(os_socket connection, const void *data, size_t bytes)
{
    return moved(send(connection, data, bytes < INT_MAX ? (int)bytes : INT_MAX, 0));
}

void os_await_socket(os_socket connection, bool or_room, double seconds)
{
    WSAPoll(&(WSAPOLLFD){connection, or_room ? POLLIN | POLLOUT : POLLIN, 0}, 1, (int)(1000 * seconds));
}

void os_send_at_once(os_socket connection)
{
    setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, (const char *)&(BOOL){TRUE}, sizeof(BOOL));
}
