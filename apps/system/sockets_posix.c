#include "system/sockets.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

bool sys_listen(const struct addrinfo *address, sys_socket *result)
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

const char *sys_listen_fault(int cause)
{
    return strerror(cause);
}

bool sys_peer_has_gone(sys_socket connection)
{
    char byte;
    const ssize_t bytes = recv(connection, &byte, 1, MSG_PEEK);
    return bytes == 0 || (bytes < 0 && errno != EAGAIN && errno != EINTR);
}
