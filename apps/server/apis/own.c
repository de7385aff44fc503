/* Gesso's own routes: the page, what it needs beyond the three APIs, and those for operators. */
#include "request/dialects/listing.h"
#include "request/dialects/peer.h"
#include "server/http/exchange.h"
#include "server/queue/saved.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Embedded files ---- */

#define EMBEDDED(symbol, name) extern const char(symbol)[];
#include "embedded_files.h"
#undef EMBEDDED

static gesso_status send_file(exchange *x, const char *name, gesso_error *err)
{
    static const struct {
        const char *name, *text;
    } files[] = {
#define EMBEDDED(symbol, name) {name, symbol},
#include "embedded_files.h"
    };
    for (size_t i = 0; i < COUNT(files) && !x->text; i++)
        x->text = strcmp(files[i].name, name) == 0 ? files[i].text : NULL;
    if (!x->text)
        return exchange_fail(x, 404, err, "there is no such file");
    x->type = exchange_type_of(strrchr(name, '.') + 1);
    x->policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; "
                "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    return GESSO_OK;
}

static gesso_status send_page(exchange *x, gesso_error *err)
{
    x->text = x->server->html;
    x->type = "text/html; charset=utf-8";
    return x->text ? GESSO_OK : send_file(x, "page/index.html", err);
}

static gesso_status send_page_file(exchange *x, gesso_error *err)
{
    char name[sizeof "page/" + sizeof x->operand];
    snprintf(name, sizeof name, "page/%s", x->operand);
    return send_file(x, name, err);
}

static gesso_status send_openapi(exchange *x, gesso_error *err)
{
    TRY(send_file(x, "apis/openapi.json", err));
    json_t *document = json_loads(x->text, 0, NULL);
    listing_complete_openapi(document, x->server->options->settings.manners);
    return exchange_answer(x, document, err);
}

/* ---- For the page ---- */

static gesso_status plan(exchange *x, gesso_error *err)
{
    TRY(exchange_begin(x, TASK_PLAN, err));
    TRY(peer_read_request(x->client, err));
    TRY(exchange_submit(x, err));
    json_t *answer = json_deep_copy(x->task->plan);
    json_object_set_new(answer, "warnings", json_array());
    return exchange_answer_task(x, answer, err);
}

static gesso_status settings(exchange *x, gesso_error *err)
{
    json_t *answer;
    TRY(exchange_begin(x, TASK_PLAN, err));
    TRY(peer_describe_picture(x->client, &answer, err));
    return exchange_answer_task(x, answer, err);
}

static gesso_status send_saved(exchange *x, gesso_error *err)
{
    json_t *images;
    TRY(exchange_reserve(x, 0, err));
    if (saved_read(x->user, x->operand, &images, err) != GESSO_OK) {
        x->code = 500;
        return err->status;
    }
    if (json_array_size(images) > 0)
        return exchange_answer(x, json_pack("{s:o}", "images", images), err);
    json_decref(images);
    return exchange_fail(x, 404, err, "no picture of this job is saved");
}

/* ---- For operators ---- */

static gesso_status health(exchange *x, gesso_error *err)
{
    const queue_figures f = queue_count(&x->server->queue);
    const shelf_model *model = f.loaded ? f.loaded : x->server->shelf.usual;
    if (f.stopped)
        return exchange_fail(x, 503, err, "the server is shutting down");
    return exchange_answer(x,
                           json_pack("{s:s, s:s, s:b, s:i, s:b}", "status", "ok", "model", model->id,
                                     "loaded", f.loaded != NULL, "queued", f.waiting, "generating",
                                     f.generating),
                           err);
}

static void print_heading(byte_buffer *out, const char *name, const char *help)
{
    buffer_print(out, "# HELP gesso_%s %s\n# TYPE gesso_%s %s\n", name, help, name,
                 strstr(name, "_total") ? "counter" : "gauge");
}

static void print_metric(byte_buffer *out, const char *name, long long value, const char *help)
{
    print_heading(out, name, help);
    buffer_print(out, "gesso_%s %lld\n", name, value);
}

static void print_metrics(byte_buffer *out, server *s)
{
    const queue_figures f = queue_count(&s->queue);
    print_metric(out, "jobs_queued", f.waiting, "Jobs that wait for their turn.");
    print_metric(out, "jobs_generating", f.generating, "1 while a job runs.");
    print_metric(out, "jobs_kept", f.kept, "Jobs that can be polled.");
    print_metric(out, "model_loaded", f.loaded != NULL, "1 while a model holds its device.");
    print_metric(out, "held_bytes", s->held_bytes, "Memory in requests and answers on their way.");
    print_metric(out, "images_total", f.images, "Pictures made.");
    print_metric(out, "device_errors_total", f.device_errors, "Jobs that a device's error ended.");
    print_heading(out, "jobs_total", "Jobs that have ended.");
    for (int i = TASK_COMPLETED; i < TASK_STATUSES; i++)
        buffer_print(out, "gesso_jobs_total{status=\"%s\"} %lld\n", task_status_names[i], f.finished[i]);
    print_heading(out, "stage_seconds_total", "Time in each stage of the jobs that have ended.");
    for (int i = 0; i < TASK_STAGES; i++)
        buffer_print(out, "gesso_stage_seconds_total{stage=\"%s\"} %.6f\n", task_stage_names[i],
                     f.stage_seconds[i]);
    print_heading(out, "http_responses_total", "Answers, by status code.");
    for (int code = 0; code < SERVER_CODES; code++)
        if (s->answers[code] > 0)
            buffer_print(out, "gesso_http_responses_total{code=\"%d\"} %lld\n", code,
                         (long long)s->answers[code]);
}

static gesso_status metrics(exchange *x, gesso_error *err)
{
    byte_buffer out = {.heap = &(mem_heap){0}};
    print_metrics(&out, x->server);
    x->own_text = buffer_take_text(&out);
    if (!x->own_text)
        return exchange_answer(x, NULL, err);
    x->type = "text/plain; version=0.0.4; charset=utf-8";
    return GESSO_OK;
}

const route own_routes[] = {
    {"GET", "/", send_page, ROUTE_OPEN, NULL},
    {"GET", "/gesso", send_page, ROUTE_OPEN, NULL}, /* for when ComfyUI's editor has the other */
    {"GET", "/page/*", send_page_file, ROUTE_OPEN, NULL},
    {"GET", "/openapi.json", send_openapi, ROUTE_OPEN, NULL},
    {"GET", "/health", health, ROUTE_OPEN, NULL},
    {"GET", "/metrics", metrics, 0, NULL},
    {"POST", "/gesso/v1/plan", plan, ROUTE_JSON, NULL},
    {"POST", "/gesso/v1/settings", settings, ROUTE_JSON, NULL},
    {"GET", "/gesso/v1/saved/*", send_saved, 0, NULL},
    {0},
};
