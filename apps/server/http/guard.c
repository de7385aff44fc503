/* Who may call the server. A web page can reach a local port in two ways: by a request from its own origin,
 * or by pointing its own name at this machine. Origin reveals the first, and Host the second. */
#include "server/http/exchange.h"

#include "base/sockets.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { HOST_BYTES = 256 };

/* The host of "host", "host:port" or "[address]:port"; "" if there is more to it. */
static const char *host_of(const char *authority, char host[HOST_BYTES])
{
    const bool bracketed = *authority == '[';
    const char *start = authority + bracketed, *end = start + strcspn(start, bracketed ? "]" : ":");
    const char *rest = end + (bracketed && *end);
    if (*rest == ':')
        rest += 1 + strspn(rest + 1, "0123456789");
    snprintf(host, HOST_BYTES, "%.*s", *rest || end - start >= HOST_BYTES ? 0 : (int)(end - start), start);
    return host;
}

/* Whether a list of a flag has a star, or this word in any case, give or take a final slash. */
static bool lists(const char *list, const char *word)
{
    while (list && *(list += strspn(list, ", "))) {
        const size_t bytes = strcspn(list, ", "), kept = bytes - (list[bytes - 1] == '/');
        if ((kept == 1 && *list == '*') || (kept == strlen(word) && strncasecmp(list, word, kept) == 0))
            return true;
        list += bytes;
    }
    return false;
}

bool guard_is_loopback(const char *host)
{
    struct in_addr four;
    struct in6_addr six;
    const char *dot = strrchr(host, '.');
    return strcasecmp(dot ? dot + 1 : host, "localhost") == 0 ||
           (inet_pton(AF_INET, host, &four) == 1 && ntohl(four.s_addr) >> 24 == 127) ||
           (inet_pton(AF_INET6, host, &six) == 1 && IN6_IS_ADDR_LOOPBACK(&six));
}

/* An address is safe: only a name can be pointed elsewhere. */
static bool allows_host(const app_options *o, const char *authority)
{
    char host[HOST_BYTES];
    struct in6_addr address;
    return guard_is_loopback(host_of(authority, host)) || inet_pton(AF_INET, host, &address) == 1 ||
           inet_pton(AF_INET6, host, &address) == 1 || (*host && strcasecmp(host, o->listen_ip) == 0) ||
           lists(o->allowed_hosts, host) || lists(o->allowed_hosts, authority);
}

bool guard_allows_origin(const exchange *x, const char *origin)
{
    const app_options *o = x->server->options;
    const char *scheme_end = strstr(origin, "://"), *own = exchange_header(x, "Host");
    char host[HOST_BYTES];
    if (lists(o->allowed_origins, origin))
        return true;
    return scheme_end && (guard_is_loopback(host_of(scheme_end + 3, host)) ||
                          (own && strcasecmp(scheme_end + 3, own) == 0 && allows_host(o, own)));
}

gesso_status guard_check_site(exchange *x, gesso_error *err)
{
    const char *authority = exchange_header(x, "Host"), *origin = exchange_header(x, "Origin");
    char host[HOST_BYTES];
    if (authority && !allows_host(x->server->options, authority))
        return exchange_fail(x, 403, err,
                             "the host '%.200s' is not allowed. Start the server with --allow-host %s",
                             authority, *host_of(authority, host) ? host : "NAME");
    if (origin && !guard_allows_origin(x, origin))
        return exchange_fail(
            x, 403, err, "the origin '%.200s' is not allowed. Start the server with --allow-origin %.200s",
            origin, origin);
    return GESSO_OK;
}

/* Clients of A1111, and browsers, send a user's name and a password. */
static account *find_by_password(const user_list *users, const char *base64)
{
    char *text;
    size_t bytes;
    if (body_from_base64(base64, &text, &bytes, &(gesso_error){0}) != GESSO_OK)
        return NULL;
    const char *colon = strchr(text, ':');
    account *found = colon ? users_with_key(users, colon + 1) : NULL;
    free(text);
    return found;
}

gesso_status guard_check_key(exchange *x, gesso_error *err)
{
    static const char bearer[] = "Bearer ", basic[] = "Basic ";
    const user_list *users = &x->server->users;
    const char *given = exchange_header(x, "Authorization");
    if (!users->users->key)
        x->user = users->users;
    else if (given && strncasecmp(given, bearer, strlen(bearer)) == 0)
        x->user = users_with_key(users, given + strlen(bearer));
    else if (given && strncasecmp(given, basic, strlen(basic)) == 0)
        x->user = find_by_password(users, given + strlen(basic));
    x->desk = x->user ? x->user->desk : NULL;
    if (x->user)
        return GESSO_OK;
    return exchange_fail(x, 401, err,
                         "this server needs its --api-key, sent as \"Authorization: Bearer KEY\"");
}
