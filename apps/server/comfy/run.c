/* Runs a graph on the worker, and tells its client in the order that ComfyUI does. */
#include "base/str.h"
#include "base/system.h"
#include "common/log.h"
#include "common/signals.h"
#include "server/comfy/desk.h"

#include <stdlib.h>

typedef struct graph_run {
    task *task;
    graph_task *g;
    desk *desk;
    json_t *messages, *outputs, *meta; /* for the history */
    json_t *executed;                  /* the ids of the nodes that have run */
    json_t *running;                   /* the id of the one that does, or NULL */
} graph_run;

/* Each takes `data`, and adds the prompt's id. A prompt without a client tells nobody. */
static void tell_client(const graph_task *g, const char *type, json_t *data)
{
    json_object_set_new(data, "prompt_id", json_string(g->id));
    if (g->client)
        desk_send(g->desk, g->client, type, data);
    else
        json_decref(data);
}

static void record(graph_run *r, const char *type, json_t *data)
{
    json_object_set_new(data, "prompt_id", json_string(r->g->id));
    json_object_set_new(data, "timestamp", json_integer(os_unix_milliseconds()));
    json_array_append_new(r->messages, json_pack("[s, O]", type, data));
    if (strcmp(type, "execution_interrupted") == 0)
        desk_send(r->desk, NULL, type, data);
    else
        tell_client(r->g, type, data);
}

/* ---- The job's callbacks ---- */

static void send_state(const graph_run *r, const char *node, const char *state, int done, int total)
{
    desk_send(r->desk, r->g->client, "progress_state",
              json_pack("{s:s, s:{s:{s:i, s:i, s:s, s:s, s:s, s:s, s:n, s:s}}}", "prompt_id", r->g->id,
                        "nodes", node, "value", done, "max", total, "state", state, "node_id", node,
                        "prompt_id", r->g->id, "display_node_id", node, "parent_node_id", "real_node_id",
                        node));
}

static void end_node(graph_run *r)
{
    if (r->running)
        send_state(r, json_string_value(r->running), "finished", 1, 1);
    json_array_append_new(r->executed, r->running);
    r->running = NULL;
}

static void on_cached(const char *const *nodes, size_t count, void *user)
{
    json_t *ids = json_array();
    for (size_t i = 0; i < count; i++)
        json_push(&ids, json_string(nodes[i]));
    record(user, "execution_cached", json_pack("{s:o}", "nodes", ids));
}

static void on_executing(const char *node, void *user)
{
    graph_run *r = user;
    end_node(r);
    r->running = json_string(node);
    tell_client(r->g, "executing", json_pack("{s:s, s:s}", "node", node, "display_node", node));
    send_state(r, node, "running", 0, 1);
}

static void on_step(const char *node, int done, int total, void *user)
{
    const graph_run *r = user;
    send_state(r, node, "running", done, total);
    desk_send(
        r->desk, r->g->client, "progress",
        json_pack("{s:i, s:i, s:s, s:s}", "value", done, "max", total, "prompt_id", r->g->id, "node", node));
}

/* Krita would take a PNG for the result. */
static void on_preview(const char *node, const gesso_image *preview, void *user)
{
    (void)node;
    enum { QUALITY = 85 };
    static const uint8_t jpeg_preview[] = {0, 0, 0, 1, 0, 0, 0, 1};
    const graph_run *r = user;
    byte_buffer frame = {.heap = &(mem_heap){0}};
    char *file;
    size_t bytes;
    if (gesso_image_encode(preview, "jpeg", QUALITY, NULL, &file, &bytes, NULL) != GESSO_OK)
        return;
    buffer_append(&frame, jpeg_preview, sizeof jpeg_preview);
    buffer_append(&frame, file, bytes);
    if (!frame.failed)
        websocket_send(&r->desk->sockets, r->g->client, true, frame.data, frame.bytes);
    mem_free(frame.data);
    gesso_free(file);
}

static void on_executed(const char *node, const char *output_json, void *user)
{
    graph_run *r = user;
    json_t *output = json_loads(output_json, 0, NULL);
    const json_t *image;
    for (size_t i = 0; (image = json_item_at(output, "images", i)) != NULL; i++) {
        r->task->made++;
        if (strcmp(json_string_at(image, "type"), "temp") == 0)
            folders_count_temp(r->desk, json_string_at(image, "subfolder"),
                               json_string_at(image, "filename"));
    }
    json_object_set(r->outputs, node, output);
    json_object_set_new(r->meta, node,
                        json_pack("{s:s, s:s, s:n, s:s}", "node_id", node, "display_node", node,
                                  "parent_node", "real_node_id", node));
    tell_client(r->g, "executed",
                json_pack("{s:s, s:s, s:o}", "node", node, "display_node", node, "output", output));
}

static void on_warning(const char *message, void *user)
{
    log_line(LOG_WARN, "%s: %s", ((const graph_run *)user)->g->id, message);
}

/* ---- The start and the end ---- */

static void start(graph_run *r)
{
    r->g->has_started = true;
    desk_send_status(r->desk);
    record(r, "execution_start", json_object());
}

static void record_failure(graph_run *r, const gesso_comfy_job *job, const gesso_error *failure)
{
    const char *node = NULL, *class = NULL;
    json_t *refusal = r->g->refusal ? json_loads(r->g->refusal, 0, NULL) : NULL;
    void *first = json_object_iter(json_object_get(refusal, "node_errors"));
    if (first) {
        node = json_object_iter_key(first);
        class = json_string_at(json_object_iter_value(first), "class_type");
    } else if (job) {
        gesso_comfy_failed_node(job, &node, &class);
    }
    json_t *data = json_pack("{s:s, s:s, s:O}", "node_id", node ? node : "", "node_type", class ? class : "",
                             "executed", r->executed);
    if (failure->status != GESSO_CANCELLED)
        json_object_update_new(data, json_pack("{s:o, s:s, s:[], s:{}, s:[]}", "exception_message",
                                               json_text(failure->message), "exception_type", "GessoError",
                                               "traceback", "current_inputs", "current_outputs"));
    record(r, failure->status == GESSO_CANCELLED ? "execution_interrupted" : "execution_error", data);
    json_decref(refusal);
}

/* `failure` is NULL for a success. */
static void finish(graph_run *r, const gesso_comfy_job *job, const gesso_error *failure)
{
    if (!r->g->has_started)
        start(r);
    if (!failure)
        end_node(r);
    /* Some clients ask for the history as soon as they hear of the end. */
    pthread_mutex_lock(&r->desk->lock);
    if (failure)
        record_failure(r, job, failure);
    else
        record(r, "execution_success", json_object());
    json_t *entry = json_pack("{s:O, s:O, s:{s:s, s:b, s:O}, s:O}", "prompt", r->g->item, "outputs",
                              r->outputs, "status", "status_str", failure ? "error" : "success", "completed",
                              !failure, "messages", r->messages, "meta", r->meta);
    history_add(r->desk, r->g->id, json_incref(entry));
    pthread_mutex_unlock(&r->desk->lock);
    if (r->task->spool_order && !(failure && failure->status == GESSO_CANCELLED && signals_received()))
        r->g->entry = entry;
    else
        json_decref(entry);
}

void graph_task_conclude(const task *t)
{
    desk_send_status(t->graph->desk);
    if (t->graph->has_started)
        tell_client(t->graph, "executing", json_pack("{s:n}", "node"));
}

/* ---- The job ---- */

/* The editor has a setting for it. Without one, the server's --preview holds. */
static gesso_preview choose_preview(const graph_run *r)
{
    const char *asked = json_string_at(json_array_get(r->g->item, ITEM_EXTRA_DATA), "preview_method");
    const char *usual = r->desk->server->options->settings.preview;
    if (!*asked || strcmp(asked, "default") == 0)
        asked = usual ? usual : "none";
    return r->g->client && strcmp(asked, "none") != 0 ? GESSO_PREVIEW_LINEAR : GESSO_PREVIEW_NONE;
}

static gesso_status plan(graph_run *r, gesso_comfy_job **job, gesso_error *err)
{
    char *texts = NULL;
    json_t *extra = json_object_get(json_array_get(r->g->item, ITEM_EXTRA_DATA), "extra_pnginfo");
    if (r->desk->folders.output)
        TRY(folders_check_disk(r->desk->folders.output, 0, err));
    if (json_is_object(extra))
        TRY(json_finish_exact(json_incref(extra), &texts, err));
    const gesso_comfy_job_options options = {.size = sizeof options,
                                             .extra_pnginfo = texts,
                                             .preview = choose_preview(r),
                                             .no_metadata = r->desk->server->options->settings.no_metadata,
                                             .on_cached = on_cached,
                                             .on_executing = on_executing,
                                             .on_step = on_step,
                                             .on_preview = on_preview,
                                             .on_executed = on_executed,
                                             .on_warning = on_warning,
                                             .user = r};
    const gesso_status status = gesso_comfy_plan(r->g->graph, &options, job, &r->g->refusal, err);
    free(texts);
    return status;
}

static gesso_status run(graph_run *r, gesso_comfy_job *job, gesso_error *err)
{
    queue *q = &r->desk->server->queue;
    signals_watch(gesso_comfy_job_plan(job));
    queue_watch(q, gesso_comfy_job_plan(job), NULL);
    start(r);
    const gesso_status status = signals_check_files(gesso_comfy_run(job, err), err);
    queue_watch(q, NULL, NULL);
    signals_watch(NULL);
    return status;
}

gesso_status graph_task_run(task *t, gesso_status ready, gesso_error *err)
{
    const double start_seconds = os_seconds();
    graph_run r = {t,   t->graph, t->graph->desk, json_array(), json_object(), json_object(), json_array(),
                   NULL};
    gesso_comfy_job *job = NULL;
    gesso_status status = ready == GESSO_OK ? plan(&r, &job, err) : ready;
    if (status == GESSO_OK)
        status = run(&r, job, err);
    if (r.g->has_started || !t->is_awaited)
        finish(&r, job, status == GESSO_OK ? NULL : err);
    if (status == GESSO_OK)
        log_line(LOG_INFO, "Ran the graph %s in %.2f s", r.g->id, os_seconds() - start_seconds);
    gesso_comfy_job_destroy(job);
    json_t *const held[] = {r.messages, r.outputs, r.meta, r.executed, r.running};
    for (size_t i = 0; i < COUNT(held); i++)
        json_decref(held[i]);
    return status;
}
