#include "download/http.h"

#include "base/disk.h"
#include "base/file.h"
#include "base/process.h"
#include "base/str.h"
#include "common/log.h"
#include "store/places.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

enum { MAX_REDIRECTS = 10, MAX_RETRIES = 6, MAX_WAIT_SECONDS = 600, MAX_UNWANTED_BYTES = 1 << 20 };
static const long connect_seconds = 30, silent_seconds = 60, buffer_bytes = 512L << 10;

static const char kept_headers[] = "content-length, content-range, etag, link, ratelimit, retry-after, "
                                   "x-error-code, x-error-message, x-linked-etag, x-linked-size";

const http_server http_hub = {"the hub", "HF_ENDPOINT", "https://huggingface.co"};

/* One request and its reply. */
typedef struct exchange {
    http *h;
    http_request *request;
    bool started;
    int64_t position; /* of the next byte that arrives */
    gesso_status status;
    gesso_error *err;
} exchange;

static bool starts_with(const char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

const char *http_header(const http *h, const char *name)
{
    return json_string_at(h->headers, name);
}

int64_t http_number(const char *text)
{
    errno = 0;
    const long long value = isdigit((unsigned char)*text) ? strtoll(text, NULL, 10) : -1;
    return errno ? -1 : value;
}

static bool is_stopped(const http *h)
{
    return (h->stopped && h->stopped()) || (h->progress && h->progress->is_cancelled);
}

gesso_status http_check_stop(const http *h, gesso_error *err)
{
    return is_stopped(h) ? err_fail(err, GESSO_CANCELLED, "cancelled") : GESSO_OK;
}

gesso_status http_wait(const http *h, double seconds, gesso_error *err)
{
    const double end = os_seconds() + seconds;
    while (os_seconds() < end && http_check_stop(h, err) == GESSO_OK)
        os_sleep(0.05);
    return http_check_stop(h, err);
}

static size_t on_header(char *line, size_t unit, size_t bytes, void *user)
{
    const http *h = ((exchange *)user)->h;
    const char *colon = memchr(line, ':', bytes), *end = line + bytes;
    char name[32] = "";
    if (bytes > 5 && memcmp(line, "HTTP/", 5) == 0) /* a proxy's reply may have come first */
        json_object_clear(h->headers);
    for (size_t i = 0; colon && line + i < colon && i + 1 < sizeof name; i++)
        name[i] = (char)tolower((unsigned char)line[i]);
    if (colon && str_is_listed(kept_headers, name)) {
        const char *value = colon + 1;
        while (value < end && isspace((unsigned char)*value))
            value++;
        while (end > value && isspace((unsigned char)end[-1]))
            end--;
        json_object_set_new(h->headers, name, json_stringn_nocheck(value, (size_t)(end - value)));
    }
    return unit * bytes;
}

static gesso_status refuse_body(const exchange *x)
{
    return err_fail(x->err, GESSO_BAD_FILE,
                    "%s: the server sent something other than the %lld bytes that were expected",
                    x->request->subject, (long long)x->request->total_bytes);
}

/* "Content-Range: bytes FIRST-LAST/TOTAL" places a 206. Any other body starts at the file's first byte. */
static gesso_status start_body(exchange *x)
{
    const char *range = http_header(x->h, "content-range");
    const int64_t length = http_number(http_header(x->h, "content-length")), total = x->request->total_bytes;
    x->started = true;
    if (x->h->status == 206)
        x->position = http_number(range + strcspn(range, "0123456789"));
    else if (length >= 0 && total >= 0 && length != total)
        return refuse_body(x);
    return x->position < 0 || x->position > x->request->done_bytes ? refuse_body(x) : GESSO_OK;
}

static gesso_status take_body(exchange *x, const char *data, int64_t bytes)
{
    http_request *r = x->request;
    if (!x->started)
        TRY(start_body(x));
    const int64_t known = r->done_bytes - x->position;
    x->position += bytes;
    if (r->total_bytes >= 0 && x->position > r->total_bytes)
        return refuse_body(x);
    if (known >= bytes)
        return GESSO_OK;
    TRY(r->on_body(data + known, (size_t)(bytes - known), r->user, x->err));
    r->done_bytes = x->position;
    return GESSO_OK;
}

static bool has_file(const http *h)
{
    return h->status == 200 || h->status == 206;
}

static size_t on_body(char *data, size_t unit, size_t bytes, void *user)
{
    exchange *x = user;
    x->h->lib.curl_easy_getinfo(x->h->curl, CURLINFO_RESPONSE_CODE, &x->h->status);
    if (has_file(x->h))
        x->status = take_body(x, data, (int64_t)bytes);
    else if ((x->position += (int64_t)bytes) > MAX_UNWANTED_BYTES)
        return 0;
    return x->status == GESSO_OK ? unit * bytes : 0;
}

static int on_progress(void *user, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent)
{
    const exchange *x = user;
    (void)to_get, (void)got, (void)to_send, (void)sent;
    return is_stopped(x->h);
}

/* The same scheme, host and port: in a URL, the first slash after "//" ends them. */
static bool is_at_hub(const http *h, const char *url)
{
    const char *host = strstr(h->endpoint, "//") + 2;
    const size_t bytes = (size_t)(host - h->endpoint) + strcspn(host, "/");
    return strncasecmp(url, h->endpoint, bytes) == 0 && url[bytes] == '/';
}

/* `code` tells how the connection fared; the status is for failures that no retry would mend. */
static gesso_status exchange_once(http *h, http_request *r, const char *url, CURLcode *code, gesso_error *err)
{
    const libraries *lib = &h->lib;
    exchange x = {.h = h, .request = r, .err = err};
    struct curl_slist *headers = NULL;
    char text[STORE_PATH_BYTES + 32];
    h->sent_token = *h->token && !h->withholds_token && is_at_hub(h, url);
    if (h->sent_token) {
        snprintf(text, sizeof text, "Authorization: Bearer %s", h->token);
        if ((headers = lib->curl_slist_append(NULL, text)) == NULL)
            return err_no_memory(err);
    }
    snprintf(text, sizeof text, "%lld-", (long long)r->done_bytes);
    lib->curl_easy_setopt(h->curl, CURLOPT_RANGE, r->done_bytes ? text : NULL);
    lib->curl_easy_setopt(h->curl, r->on_body ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    lib->curl_easy_setopt(h->curl, CURLOPT_HTTPHEADER, headers);
    lib->curl_easy_setopt(h->curl, CURLOPT_HEADERDATA, &x);
    lib->curl_easy_setopt(h->curl, CURLOPT_WRITEDATA, &x);
    lib->curl_easy_setopt(h->curl, CURLOPT_XFERINFODATA, &x);
    json_object_clear(h->headers);
    *code = lib->curl_easy_setopt(h->curl, CURLOPT_URL, url);
    if (*code == CURLE_OK)
        *code = lib->curl_easy_perform(h->curl);
    lib->curl_easy_getinfo(h->curl, CURLINFO_RESPONSE_CODE, &h->status);
    lib->curl_easy_setopt(h->curl, CURLOPT_HTTPHEADER, NULL);
    lib->curl_easy_setopt(h->curl, CURLOPT_HEADERDATA, NULL);
    lib->curl_easy_setopt(h->curl, CURLOPT_XFERINFODATA, NULL);
    lib->curl_slist_free_all(headers);

    h->has_answered |= h->status != 0;
    if (*code == CURLE_OK && has_file(h) && r->on_body && r->done_bytes < r->total_bytes)
        *code = CURLE_PARTIAL_FILE;
    TRY(http_check_stop(h, err));
    return x.status;
}

/* Redirects are followed here, not by libcurl, to choose for each host whether it gets the token. */
static gesso_status follow(http *h, http_request *r, CURLcode *code, gesso_error *err)
{
    char url[HTTP_URL_BYTES];
    const char *next = r->url;
    for (int i = 0; i <= MAX_REDIRECTS; i++) {
        const bool allowed = starts_with(next, "https://") ||
                             (starts_with(next, "http://") && starts_with(h->endpoint, "http://"));
        if (!allowed || strlen(next) >= sizeof url)
            return err_fail(err, GESSO_IO_ERROR, "%s: the server points to an address that is %s", r->subject,
                            allowed ? "too long" : "not HTTPS");
        memcpy(url, next, strlen(next) + 1);
        TRY(exchange_once(h, r, url, code, err));
        h->lib.curl_easy_getinfo(h->curl, CURLINFO_REDIRECT_URL, &next);
        if (*code != CURLE_OK || !next || (!r->on_body && *http_header(h, "x-linked-size")))
            return GESSO_OK;
    }
    return err_fail(err, GESSO_IO_ERROR, "%s: the server redirects more than %d times", r->subject,
                    MAX_REDIRECTS);
}

/* The hub refuses an expired token even for a public file. */
static gesso_status follow_with_any_rights(http *h, http_request *r, CURLcode *code, gesso_error *err)
{
    TRY(follow(h, r, code, err));
    if (h->status != 401 || !h->sent_token)
        return GESSO_OK;
    h->withholds_token = true;
    TRY(follow(h, r, code, err));
    h->withholds_token = h->status > 0 && h->status < 400;
    if (h->withholds_token)
        log_line(LOG_WARN, "the hub refused the token in %s, which may have expired; going on without it",
                 h->token_source);
    return GESSO_OK;
}

/* Retry-After has seconds or a date; the hub's own limit reads: RateLimit: "api";r=0;t=SECONDS. */
static double seconds_to_wait(const http *h, int failures)
{
    const char *after = http_header(h, "retry-after"), *limit = strstr(http_header(h, "ratelimit"), ";t=");
    const time_t date = h->lib.curl_getdate(after, NULL);
    if (http_number(after) >= 0)
        return (double)http_number(after);
    if (date >= 0)
        return fmax(difftime(date, time(NULL)), 0);
    if (h->status == 429 && limit && http_number(limit + 3) >= 0)
        return (double)http_number(limit + 3) + 1;
    return failures ? ldexp(0.5, failures) : 0;
}

gesso_status http_send(http *h, http_request *r, gesso_error *err)
{
    for (int failures = 0;;) {
        const int64_t before = r->done_bytes;
        CURLcode code = CURLE_OK;
        TRY(follow_with_any_rights(h, r, &code, err));
        const bool is_busy = h->status == 408 || h->status == 429 || h->status >= 500;
        const bool has_all = r->on_body && r->done_bytes == r->total_bytes;
        if (has_all || (!is_busy && (code == CURLE_OK || h->status >= 400)))
            return GESSO_OK;

        char cause[128];
        if (is_busy)
            snprintf(cause, sizeof cause, "the server is %s (HTTP %ld)",
                     h->status == 429 ? "limiting requests" : "in trouble", h->status);
        else
            snprintf(cause, sizeof cause, "%s", h->lib.curl_easy_strerror(code));
        if (!h->has_answered)
            return err_fail(err, GESSO_IO_ERROR,
                            "cannot reach %s for %s: %s. Check the network, and %s if it is set.",
                            h->server->title, r->subject, cause, h->server->variable);
        if (r->total_bytes < 0 && r->on_restart) {
            r->on_restart(r->user);
            r->done_bytes = 0;
        }
        failures = r->done_bytes > before ? 0 : failures + 1;
        const double seconds = seconds_to_wait(h, failures);
        if (seconds > MAX_WAIT_SECONDS)
            return err_fail(err, GESSO_IO_ERROR,
                            "%s: %s, and asks for a wait of %.0f minutes. Pull again after that.", r->subject,
                            cause, ceil(seconds / 60));
        if (failures > MAX_RETRIES)
            return err_fail(err, GESSO_IO_ERROR, "%s: %s, after %d tries. Pull again later to resume.",
                            r->subject, cause, failures);
        log_line(LOG_WARN, "%s: %s; trying again in %.0f s", file_base_name(r->subject), cause, seconds);
        TRY(http_wait(h, seconds, err));
    }
}

static gesso_status read_endpoint(http *h, gesso_error *err)
{
    const char *offline = h->server == &http_hub ? PLACES_VARIABLE("HF_HUB_OFFLINE") : NULL;
    const char *endpoint = PLACES_VARIABLE(h->server->variable);
    static const char *const yes[] = {"1", "on", "yes", "true"};
    for (size_t i = 0; offline && i < COUNT(yes); i++)
        if (strcasecmp(offline, yes[i]) == 0)
            return err_fail(err, GESSO_BAD_ARGUMENT, "nothing is downloaded while HF_HUB_OFFLINE is set");
    const bool fits = places_format(h->endpoint, "%s", endpoint ? endpoint : h->server->usual);
    for (size_t end = strlen(h->endpoint); end > 0 && h->endpoint[end - 1] == '/';)
        h->endpoint[--end] = '\0';
    if (!fits || !(starts_with(h->endpoint, "https://") || starts_with(h->endpoint, "http://")))
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s must be an address that starts with https:// or http://",
                        h->server->variable);
    return GESSO_OK;
}

/* In huggingface_hub's order. */
static gesso_status read_token(http *h, gesso_error *err)
{
    char stored[STORE_PATH_BYTES] = "";
    const char *variable = PLACES_VARIABLE("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
    const char *text = PLACES_VARIABLE(variable);
    places_format(h->token_source, "%s", variable);
    if (!text) {
        FILE *file = places_hub_token(h->token_source) ? os_stream(h->token_source, false) : NULL;
        if (file) {
            stored[fread(stored, 1, sizeof stored - 1, file)] = '\0';
            fclose(file);
        }
        text = stored;
    }
    static const char blanks[] = " \t\r\n", byte_order_mark[] = "\xEF\xBB\xBF";
    text += starts_with(text, byte_order_mark) ? strlen(byte_order_mark) : 0;
    text += strspn(text, blanks);
    size_t bytes = 0;
    while (isgraph((unsigned char)text[bytes]))
        bytes++;
    if (text[bytes + strspn(text + bytes, blanks)] || !places_format(h->token, "%.*s", (int)bytes, text))
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s does not hold a token: one is a single word in ASCII",
                        h->token_source);
    return GESSO_OK;
}

gesso_status http_open(http *h, const http_server *server, fetch_stopped *stopped, gesso_error *err)
{
    const libraries *lib = &h->lib;
    *h = (http){.server = server, .stopped = stopped};
    TRY(read_endpoint(h, err));
    if (server == &http_hub)
        TRY(read_token(h, err));
    TRY(libraries_open(&h->lib, err));
    if (lib->curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return err_fail(err, GESSO_UNSUPPORTED, "libcurl cannot start");
    if ((h->curl = lib->curl_easy_init()) == NULL)
        lib->curl_global_cleanup();
    if (!h->curl || (h->headers = json_object()) == NULL)
        return err_no_memory(err);

    char agent[64];
    snprintf(agent, sizeof agent, "gesso/%s", gesso_version());
    lib->curl_easy_setopt(h->curl, CURLOPT_USERAGENT, agent);
    lib->curl_easy_setopt(h->curl, CURLOPT_NOSIGNAL, 1L);
    lib->curl_easy_setopt(h->curl, CURLOPT_CONNECTTIMEOUT, connect_seconds);
    lib->curl_easy_setopt(h->curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    lib->curl_easy_setopt(h->curl, CURLOPT_LOW_SPEED_TIME, silent_seconds);
    lib->curl_easy_setopt(h->curl, CURLOPT_BUFFERSIZE, buffer_bytes);
    lib->curl_easy_setopt(h->curl, CURLOPT_ACCEPT_ENCODING, "identity"); /* sizes are of the file itself */
    lib->curl_easy_setopt(h->curl, CURLOPT_HEADERFUNCTION, on_header);
    lib->curl_easy_setopt(h->curl, CURLOPT_WRITEFUNCTION, on_body);
    lib->curl_easy_setopt(h->curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    lib->curl_easy_setopt(h->curl, CURLOPT_NOPROGRESS, 0L);
    const char *certificates =
        PLACES_VARIABLE(PLACES_VARIABLE("CURL_CA_BUNDLE") ? "CURL_CA_BUNDLE" : "SSL_CERT_FILE");
    if (certificates)
        lib->curl_easy_setopt(h->curl, CURLOPT_CAINFO, certificates);
    return GESSO_OK;
}

void http_close(http *h)
{
    if (h->curl) {
        h->lib.curl_easy_setopt(h->curl, CURLOPT_NOPROGRESS, 1L); /* closing may call back */
        h->lib.curl_easy_setopt(h->curl, CURLOPT_HEADERFUNCTION, NULL);
        h->lib.curl_easy_cleanup(h->curl);
        h->lib.curl_global_cleanup();
    }
    json_decref(h->headers);
}
