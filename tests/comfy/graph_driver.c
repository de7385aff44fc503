/* Drives one session of gesso_comfy.h for the tests: graph_driver FOLDER [OPTIONS]. The folder holds models/,
 * input/, output/ and temp/, and the options are JSON. Each line of the input is a request, and gets one line
 * as its answer. */
#include "gesso_comfy.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct driver {
    gesso_comfy *comfy;
    const json_t *request;
    json_t *answer, *events;
    gesso_comfy_job *job;
} driver;

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static void note(void *user, json_t *event)
{
    json_array_append_new(((driver *)user)->events, event);
}

/* Takes the library's text. */
static void keep(driver *d, const char *key, char *json)
{
    if (json)
        json_object_set_new(d->answer, key, json_string(json));
    gesso_free(json);
}

static void on_cached(const char *const *nodes, size_t count, void *user)
{
    json_t *ids = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(ids, json_string(nodes[i]));
    note(user, json_pack("[so]", "cached", ids));
}

static void on_executing(const char *node, void *user)
{
    note(user, json_pack("[ss]", "executing", node));
}

/* The request may ask for a cancellation, or for a rehearsal while this job runs. */
static void on_step(const char *node, int done, int total, void *user)
{
    driver *d = user;
    const char *other = text_at(d->request, "rehearse_meanwhile");
    gesso_comfy_graph *graph = NULL;
    note(user, json_pack("[ssii]", "step", node, done, total));
    if (json_is_true(json_object_get(d->request, "cancel")))
        gesso_job_cancel(gesso_comfy_job_plan(d->job));
    if (other && done == 1 &&
        gesso_comfy_read(d->comfy, other, strlen(other), NULL, &graph, NULL, NULL) == GESSO_OK)
        note(user, json_pack("[si]", "rehearsed", (int)gesso_comfy_rehearse(graph, NULL, NULL)));
    gesso_comfy_graph_destroy(graph);
}

static void on_preview(const char *node, const gesso_image *preview, void *user)
{
    note(user, json_pack("[ssii]", "preview", node, preview->width, preview->height));
}

static void on_executed(const char *node, const char *output, void *user)
{
    note(user, json_pack("[sso]", "executed", node, json_loads(output, 0, NULL)));
}

static void on_warning(const char *message, void *user)
{
    note(user, json_pack("[ss]", "warning", message));
}

static gesso_status run_graph(driver *d, const gesso_comfy_graph *graph, char **refusal, gesso_error *err)
{
    const gesso_comfy_job_options options = {
        sizeof options,
        text_at(d->request, "extra_pnginfo"),
        .preview = json_object_get(d->request, "preview") ? GESSO_PREVIEW_LINEAR : GESSO_PREVIEW_NONE,
        .on_cached = on_cached,
        .on_executing = on_executing,
        .on_step = on_step,
        .on_preview = on_preview,
        .on_executed = on_executed,
        .on_warning = on_warning,
        .user = d};
    gesso_status status = gesso_comfy_plan(graph, &options, &d->job, refusal, err);
    if (status != GESSO_OK)
        return status;
    const char *node, *class_name;
    char *report = NULL;
    status = gesso_comfy_run(d->job, err);
    gesso_comfy_failed_node(d->job, &node, &class_name);
    if (status != GESSO_OK)
        json_object_set_new(d->answer, "failed", json_pack("[ss]", node, class_name));
    else
        status = gesso_job_report(gesso_comfy_job_plan(d->job), &report, err);
    keep(d, "report", report);
    gesso_comfy_job_destroy(d->job);
    return status;
}

static gesso_status perform(driver *d, gesso_error *err)
{
    const char *action = text_at(d->request, "action"), *text = text_at(d->request, "graph");
    gesso_comfy_graph *graph = NULL;
    char *json = NULL;
    gesso_status status = text ? gesso_comfy_read(d->comfy, text, strlen(text), NULL, &graph, &json, err)
                               : gesso_comfy_object_info(d->comfy, NULL, 0, &json, err);
    if (graph && strcmp(action, "rehearse") == 0)
        status = gesso_comfy_rehearse(graph, &json, err);
    if (graph && strcmp(action, "run") == 0)
        status = run_graph(d, graph, &json, err);
    keep(d, text ? "refusal" : "object_info", json);
    gesso_comfy_graph_destroy(graph);
    return status;
}

static gesso_status open_session(const char *root, const json_t *given, gesso_comfy **comfy, gesso_error *err)
{
    static const char *const names[] = {"models", "input", "output", "temp"};
    char folders[4][4096];
    for (int i = 0; i < 4; i++)
        snprintf(folders[i], sizeof folders[i], "%s/%s", root, names[i]);
    const gesso_engine_options engine = {
        sizeof engine, .device = text_at(given, "device"), .precision = text_at(given, "precision"),
        .max_host_bytes = json_integer_value(json_object_get(given, "max_host_bytes")),
        .device_profile = text_at(given, "device_profile")};
    const gesso_comfy_options options = {sizeof options, &engine,    folders[0],
                                         folders[1],     folders[2], .temp_folder = folders[3]};
    return gesso_comfy_open(&options, comfy, err);
}

int main(int argc, char **argv)
{
    driver d = {0};
    gesso_error err = {.message = "usage: graph_driver FOLDER [OPTIONS]"};
    json_t *options = argc > 2 ? json_loads(argv[2], 0, NULL) : NULL;
    const gesso_status opened =
        argc > 1 ? open_session(argv[1], options, &d.comfy, &err) : GESSO_BAD_ARGUMENT;
    json_decref(options);
    if (opened != GESSO_OK) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    for (json_t *request; (request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL)) != NULL;
         json_decref(request)) {
        d.request = request;
        d.answer = json_pack("{so}", "events", d.events = json_array());
        const gesso_status status = perform(&d, &err);
        json_object_set_new(d.answer, "status", json_integer(status));
        json_object_set_new(d.answer, "error", json_string(status == GESSO_OK ? "" : err.message));
        json_dumpf(d.answer, stdout, 0);
        printf("\n");
        fflush(stdout);
        json_decref(d.answer);
    }
    gesso_comfy_close(d.comfy);
    return 0;
}
