#include "base/sockets.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

bool os_listen(const struct addrinfo *address, os_socket *result)
{
    const int fd = *result = socket(address->ai_family, SOCK_STREAM, 0), yes = 1;
    if (fd < 0)
        return false;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0 &&
        bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0)
        return true;
    const int cause = errno;
    close(fd);
    errno = cause;
    return false;
}

const char *os_listen_fault(int cause)
{
    return strerror(cause);
}

bool os_peer_has_gone(os_socket connection)
{
    char byte;
    const ssize_t bytes = recv(connection, &byte, 1, MSG_PEEK);
    return bytes == 0 || (bytes < 0 && errno != EAGAIN && errno != EINTR);
}

static int64_t moved(ssize_t bytes)
{
    return bytes > 0 ? bytes : bytes < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
}

int64_t os_receive(os_socket connection, void *data, size_t capacity)
{
    return moved(recv(connection, data, capacity, 0));
}

int64_t os_send(os_socket connection, const void *data, size_t bytes)
{
    return moved(send(connection, data, bytes, MSG_NOSIGNAL));
}

void os_await_socket(os_socket connection, bool or_room, double seconds)
{
    poll(&(struct pollfd){connection, or_room ? POLLIN | POLLOUT : POLLIN, 0}, 1, (int)(1000 * seconds));
}

void os_send_at_once(os_socket connection)
{
    setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}
