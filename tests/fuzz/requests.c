/* An input is "METHOD PATH", lines of headers, an empty line and the body. It goes through the server's own
 * handlers, with this file in place of the connection and the worker. With an Authorization header it goes to
 * `gesso serve`, which has a key and two models, and without one to sd-server. A body for /gesso/v1/settings
 * that is not JSON is sent as a picture's text. */
#include "server/http/http.c" /* NOLINT(bugprone-suspicious-include): for the callbacks that it gives libmicrohttpd */

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/file.h"
#include "base/util.h"
#include "common/signals.h"
#include "jobs.h"

enum { MOST_HEADERS = 8, MOST_STEPS = 1000 };

static struct {
    const char *names[MOST_HEADERS], *values[MOST_HEADERS];
    size_t header_count;
    char *answer;
    unsigned code;
} call;

static const uint8_t black[3];

/* ---- In place of the connection ---- */

/* libmicrohttpd sees this itself only if it was linked to ignore the program's functions, and then finds no
 * headers in it. */
static max_align_t no_connection[256];

const char *MHD_lookup_connection_value(struct MHD_Connection *connection, enum MHD_ValueKind kind,
                                        const char *key)
{
    (void)connection, (void)kind; /* so a header serves as a query's argument too */
    for (size_t i = 0; i < call.header_count; i++)
        if (strcasecmp(call.names[i], key) == 0)
            return call.values[i];
    return NULL;
}

enum MHD_Result MHD_lookup_connection_value_n(struct MHD_Connection *connection, enum MHD_ValueKind kind,
                                              const char *key, size_t key_size, const char **value_ptr,
                                              size_t *value_size_ptr)
{
    (void)key_size;
    const char *value = MHD_lookup_connection_value(connection, kind, key);
    if (value && value_ptr)
        *value_ptr = value;
    if (value && value_size_ptr)
        *value_size_ptr = strlen(value);
    return value ? MHD_YES : MHD_NO;
}

enum MHD_Result MHD_set_connection_option(struct MHD_Connection *connection, enum MHD_CONNECTION_OPTION which,
                                          ...)
{
    (void)connection, (void)which;
    return MHD_YES;
}

struct MHD_Response *__real_MHD_create_response_from_buffer(size_t bytes, void *text,
                                                            enum MHD_ResponseMemoryMode mode);

struct MHD_Response *__wrap_MHD_create_response_from_buffer(size_t bytes, void *text,
                                                            enum MHD_ResponseMemoryMode mode)
{
    require(!call.answer);
    call.answer = fuzz_text(text, mode == MHD_RESPMEM_PERSISTENT ? 0 : bytes);
    return __real_MHD_create_response_from_buffer(bytes, text, mode);
}

enum MHD_Result MHD_queue_response(struct MHD_Connection *connection, unsigned status_code,
                                   struct MHD_Response *response)
{
    (void)connection;
    const char *type = MHD_get_response_header(response, "Content-Type");
    call.code = status_code;
    require(status_code < 500);
    if (*call.answer && type && strcmp(type, "application/json") == 0) {
        json_t *answer = json_loads(call.answer, 0, NULL);
        require(answer && (json_object_get(answer, "error") != NULL) == (status_code >= 400));
        json_decref(answer);
    }
    return MHD_YES;
}

static bool reads_forms(void)
{
    body_form form = {0};
    call.names[0] = "Content-Type";
    call.values[0] = "multipart/form-data; boundary=bb";
    call.header_count = 1;
    gesso_error err = {0};
    body_parse_form((struct MHD_Connection *)no_connection, "--bb--\r\n", 8, &form, &err);
    body_form_clear(&form);
    return !strstr(err.message, "with a boundary");
}

/* ---- In place of the worker ---- */

static void check_file(const char *path, const char *only)
{
    require(!path || file_is_same(path, only));
}

/* Holds the task to the limits of docs/server.md, and gives it a picture of one pixel. */
gesso_status __wrap_exchange_submit(exchange *x, gesso_error *err)
{
    task *t = x->task;
    const job_settings *o = &t->client.settings, *usual = &x->server->options->settings;
    const gesso_request *r = &t->client.job.request;
    require(o->request.lora_folder == usual->request.lora_folder &&
            o->upscaler_folder == usual->upscaler_folder);
    require(t->pixels <= SERVER_MOST_PIXELS && t->client.quality >= 0 && t->client.quality <= 100);
    check_file(o->request.upscale_model, "upscalers/up.pth");
    if (t->kind == TASK_LOAD || t->kind == TASK_RELEASE)
        return GESSO_OK;

    char *parameters = NULL;
    t->client.is_saved = false;
    t->count = o->request.batch_count;
    if (t->kind != TASK_UPSCALE) {
        require(t->count >= 1 && t->count <= CLIENT_MOST_PICTURES);
        require(r->steps <= MOST_STEPS && r->sigma_count <= MOST_STEPS + 1);
        require(r->hires_steps <= MOST_STEPS && r->hires_sigma_count <= MOST_STEPS + 1);
        for (int i = 0; i < r->lora_count; i++)
            check_file(r->loras[i].path, "loras/a.safetensors");
        if (r->hires_upscaler && !parse_list_item(GESSO_LIST_UPSCALERS, r->hires_upscaler))
            check_file(r->hires_upscaler, "upscalers/up.pth");
        parameters = fuzz_check_job(&t->client.job);
        fuzz_check_request(&t->client.job, t->client.model->planner);
    }
    t->plan = json_object();
    require(task_add_image(t, 0, NULL, &(gesso_picture){.image = {1, 1, 3, black}}, parameters, err) ==
            GESSO_OK);
    return GESSO_OK;
}

/* ---- The servers ---- */

static server servers[2];

static void open_server(server *s, app_options *o, app_command command)
{
    static char *arguments[] = {"-m",
                                "demo",
                                "--backend",
                                "cpu",
                                "-t",
                                "1",
                                "-W",
                                "64",
                                "-H",
                                "64",
                                "--lora-model-dir",
                                "loras",
                                "--hires-upscalers-dir",
                                "upscalers",
                                "--allow-host",
                                "a.test",
                                "--allow-origin",
                                "https://b.test/"};
    gesso_engine *engine = NULL;
    gesso_error err;
    require(options_parse(o, command, COUNT(arguments), arguments, &err) == GESSO_OK);
    s->options = o;
    sem_init(&s->decoders, 0, 1);
    queue_init(&s->queue, INT_MAX);
    o->output_folder = "";
    spool_init(&s->spool, o);
    static mem_heap heap;
    static mem_arena memory = {.heap = &heap};
    require(users_read(o, &memory, &s->users, &err) == GESSO_OK);
    s->shelf = (shelf){.settings = &o->settings, .count_losses = signals_losses};
    require(shelf_open(&s->shelf, &engine, &err) == GESSO_OK);
    gesso_engine_close(engine);
}

static void open_servers(void)
{
    static app_options options[2];
    open_server(&servers[0], &options[0], APP_SD_SERVER);
    open_server(&servers[1], &options[1], APP_SERVE);
    servers[1].users.users->key = "key";

    static shelf_model other;
    other = *servers[1].shelf.models;
    other.id = "other";
    other.description = json_pack("{s:s, s:b}", "title", "Other", "takes_references", false);
    servers[1].shelf.models->next = &other;
    if (!reads_forms())
        fputs("This libmicrohttpd cannot be given forms without a connection.\n", stderr);
}

/* Gives where the body starts. */
static size_t read_head(char *text)
{
    size_t at = strcspn(text, "\n");
    while (text[at] == '\n') {
        text[at++] = '\0';
        char *line = text + at;
        if (*line == '\n')
            return at + 1;
        at += strcspn(line, "\n");
        char *colon = memchr(line, ':', (size_t)(text + at - line));
        if (colon && call.header_count < MOST_HEADERS) {
            *colon = '\0';
            call.names[call.header_count] = line;
            call.values[call.header_count++] = colon + 1 + strspn(colon + 1, " ");
        }
    }
    return at;
}

static char *in_picture(const char *text)
{
    char *file;
    size_t bytes;
    require(gesso_image_encode(&(gesso_image){1, 1, 3, black}, "png", 100, text, &file, &bytes, NULL) ==
            GESSO_OK);
    char *base64 = body_to_base64(file, bytes);
    json_t *body = json_pack("{s:s}", "image", base64);
    char *result = json_dumps(body, 0);
    json_decref(body);
    free(base64);
    gesso_free(file);
    return result;
}

/* As libmicrohttpd calls: once for the head, once for each piece of the body, and once more. */
static void send_request(server *s, const char *method, const char *path, const char *body, size_t bytes)
{
    struct MHD_Connection *connection = (struct MHD_Connection *)no_connection;
    void *state = NULL;
    size_t pieces[] = {0, bytes / 2, bytes - bytes / 2, 0};
    for (size_t i = 0; i < COUNT(pieces) && !call.code; body += pieces[i++]) {
        size_t piece = pieces[i];
        if (piece > 0 || i == 0 || i == COUNT(pieces) - 1)
            require(on_request(s, connection, path, method, "HTTP/1.1", body, &piece, &state) == MHD_YES);
    }
    on_end(s, connection, &state, MHD_REQUEST_TERMINATED_COMPLETED_OK);
    require(call.code && s->held_bytes == 0 && s->exchanges == 0);
}

bool fuzz_target(const uint8_t *data, size_t bytes)
{
    if (fuzz_enter_job_folder())
        open_servers();
    memset(&call, 0, sizeof call);
    char *method = fuzz_text(data, bytes);
    size_t start = read_head(method);
    char *body = method + start, *path = method + strcspn(method, " ");
    if (*path)
        *path++ = '\0';

    server *s = &servers[MHD_lookup_connection_value(NULL, MHD_HEADER_KIND, "Authorization") != NULL];
    s->shelf.usual = s->shelf.models;
    char *picture = strcmp(path, "/gesso/v1/settings") == 0 && *body != '{' ? in_picture(body) : NULL;
    send_request(s, method, path, picture ? picture : body, picture ? strlen(picture) : bytes - start);
    if (call.code >= 400)
        fprintf(stderr, "%s\n", call.answer);
    free(picture);
    free(method);
    free(call.answer);
    return call.code < 400;
}
