/* ComfyUI's routes for queueing graphs, which it calls prompts, and for stopping them. */
#include "base/system.h"
#include "server/comfy/desk.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_OUTPUTS_NAMED = 1024 };

/* A parsed graph takes this many times the bytes of its text. */
enum { PARSED_GROWTH = 10 };

void graph_task_destroy(graph_task *g)
{
    if (!g)
        return;
    gesso_comfy_graph_destroy(g->graph);
    json_decref(g->item);
    json_decref(g->entry);
    gesso_free(g->refusal);
    free(g);
}

/* ---- The queue ---- */

typedef struct listing {
    const desk *desk;
    json_t *running, *pending;
} listing;

static void add_item(task *t, void *user)
{
    listing *l = user;
    if (t->graph && t->graph->desk == l->desk)
        json_push(t->state.status == TASK_QUEUED ? &l->pending : &l->running, json_incref(t->graph->item));
}

json_t *prompts_list(desk *d)
{
    listing l = {d, json_array(), json_array()};
    queue_visit(&d->server->queue, add_item, &l);
    return json_pack("{s:o, s:o}", "queue_running", l.running, "queue_pending", l.pending);
}

typedef struct search {
    const desk *desk;
    const char *id;
    unsigned among;
    task *found[QUEUE_MOST_GRAPHS];
    size_t count;
} search;

static void gather(task *t, void *user)
{
    search *s = user;
    if (t->graph && t->graph->desk == s->desk && (!s->id || strcmp(t->graph->id, s->id) == 0) &&
        s->among & (t->state.status == TASK_QUEUED ? PROMPTS_WAITING : PROMPTS_RUNNING))
        s->found[s->count++] = task_retain(t);
}

bool prompts_cancel(desk *d, const char *id, unsigned among)
{
    search s = {d, id, among, {0}, 0};
    queue_visit(&d->server->queue, gather, &s);
    for (size_t i = s.count; i-- > 0;) { /* from the last, so that none of them starts meanwhile */
        queue_cancel(&d->server->queue, s.found[i]);
        task_release(s.found[i]);
    }
    if (s.count > 0 && among & PROMPTS_WAITING)
        desk_send_status(d);
    return s.count > 0;
}

static gesso_status send_count(exchange *x, gesso_error *err)
{
    return desk_answer(x, desk_queue_status(x->desk), err);
}

static gesso_status send_queue(exchange *x, gesso_error *err)
{
    return desk_answer(x, prompts_list(x->desk), err);
}

static void cancel_each(desk *d, const json_t *ids, unsigned among, bool *any)
{
    size_t i;
    const json_t *id;
    json_array_foreach(ids, i, id)
        if (i < QUEUE_MOST_GRAPHS && json_is_string(id))
            *any |= prompts_cancel(d, json_string_value(id), among);
}

static gesso_status change_queue(exchange *x, gesso_error *err)
{
    TRY(desk_read_body(x, err));
    if (json_is_true(json_object_get(x->json, "clear")))
        prompts_cancel(x->desk, NULL, PROMPTS_WAITING);
    cancel_each(x->desk, json_object_get(x->json, "delete"), PROMPTS_WAITING, &(bool){false});
    return GESSO_OK;
}

static gesso_status interrupt(exchange *x, gesso_error *err)
{
    TRY(desk_read_body(x, err));
    const char *id = json_string_at(x->json, "prompt_id");
    prompts_cancel(x->desk, *id ? id : NULL, PROMPTS_RUNNING);
    return GESSO_OK;
}

static gesso_status cancel_jobs(exchange *x, gesso_error *err)
{
    TRY(desk_read_body(x, err));
    bool any = *x->operand && prompts_cancel(x->desk, x->operand, PROMPTS_RUNNING | PROMPTS_WAITING);
    cancel_each(x->desk, json_object_get(x->json, "job_ids"), PROMPTS_RUNNING | PROMPTS_WAITING, &any);
    return desk_answer(x, json_pack("{s:b}", "cancelled", any), err);
}

/* It takes effect in its turn, and the answer does not wait for that. */
static gesso_status free_memory(exchange *x, gesso_error *err)
{
    TRY(desk_read_body(x, err));
    if (!json_is_true(json_object_get(x->json, "unload_models")) &&
        !json_is_true(json_object_get(x->json, "free_memory")))
        return GESSO_OK;
    TRY(exchange_begin(x, TASK_RELEASE, err));
    return exchange_judge(x, queue_add(&x->server->queue, x->task, false), err);
}

/* ---- A new graph ---- */

static gesso_status refuse(exchange *x, const char *type, const char *message, gesso_error *err)
{
    x->code = 400;
    return desk_answer(x,
                       json_pack("{s:{s:s, s:o, s:s, s:{}}, s:{}}", "error", "type", type, "message",
                                 json_text(message), "details", "", "extra_info", "node_errors"),
                       err);
}

static bool is_uuid(const char *text)
{
    static const char shape[] = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
    for (size_t i = 0; shape[i]; i++)
        if (!text[i] || !strchr(shape[i] == 'x' ? "0123456789abcdef" : "-", text[i]))
            return false;
    return !text[strlen(shape)];
}

/* The lowest runs first. */
static json_t *choose_number(desk *d, const json_t *body)
{
    json_t *given = json_object_get(body, "number");
    if (json_is_number(given))
        return json_incref(given);
    pthread_mutex_lock(&d->lock);
    const json_int_t number = d->next_number++;
    pthread_mutex_unlock(&d->lock);
    return json_integer(json_is_true(json_object_get(body, "front")) ? -number - 1 : number);
}

/* Clients put their keys for ComfyUI's paid services here, which the queue and the history must not show. */
static json_t *choose_extra_data(const json_t *body)
{
    json_t *given = json_object_get(body, "extra_data"), *client = json_object_get(body, "client_id");
    json_t *extra = json_is_object(given) ? json_copy(given) : json_object();
    json_object_del(extra, "auth_token_comfy_org");
    json_object_del(extra, "api_key_comfy_org");
    if (json_is_string(client))
        json_object_set(extra, "client_id", client);
    json_object_set_new(extra, "create_time", json_integer(os_unix_milliseconds()));
    return extra;
}

static gesso_status read_graph(graph_task *g, json_t *prompt, const json_t *targets, gesso_error *err)
{
    const char *names[MOST_OUTPUTS_NAMED + 1] = {0};
    for (size_t i = 0; i < json_array_size(targets); i++)
        if (i == MOST_OUTPUTS_NAMED || (names[i] = json_string_value(json_array_get(targets, i))) == NULL)
            return err_fail(err, GESSO_BAD_ARGUMENT,
                            "partial_execution_targets needs at most %d ids, as strings", MOST_OUTPUTS_NAMED);
    char *text;
    TRY(json_finish_exact(json_incref(prompt), &text, err));
    const gesso_status status =
        gesso_comfy_read(g->desk->session, text, strlen(text), json_is_array(targets) ? names : NULL,
                         &g->graph, &g->refusal, err);
    free(text);
    return status;
}

static gesso_status make_item(const exchange *x, json_t **item, gesso_error *err)
{
    char drawn[DESK_UUID_BYTES];
    TRY(desk_draw_uuid(drawn, err));
    const char *id = json_string_at(x->json, "prompt_id"), *output;
    json_t *outputs = json_array();
    for (int i = 0; (output = gesso_comfy_graph_output(x->task->graph->graph, i)) != NULL; i++)
        json_push(&outputs, json_string(output));
    *item = json_pack("[o, s, O, o, o]", choose_number(x->desk, x->json), *id ? id : drawn,
                      json_object_get(x->json, "prompt"), choose_extra_data(x->json), outputs);
    return *item ? GESSO_OK : err_no_memory(err);
}

static void take_item(task *t, json_t *item)
{
    graph_task *g = t->graph;
    g->item = item;
    g->id = json_string_value(json_array_get(item, ITEM_ID));
    g->client = json_string_value(json_object_get(json_array_get(item, ITEM_EXTRA_DATA), "client_id"));
    t->rank = json_number_value(json_array_get(item, ITEM_NUMBER));
}

static gesso_status begin(exchange *x, gesso_error *err)
{
    TRY(exchange_begin(x, TASK_GRAPH, err));
    x->client = NULL; /* the messages are about nodes, and not about a request's fields */
    x->task->is_polled = true;
    x->task->graph = calloc(1, sizeof(graph_task));
    if (!x->task->graph)
        return exchange_answer(x, NULL, err);
    x->task->graph->desk = x->desk;
    return GESSO_OK;
}

/* The spool has {"item": ...}. */
gesso_status prompts_restore(exchange *x, gesso_error *err)
{
    json_t *item = json_object_get(x->json, "item");
    if (json_array_size(item) != ITEM_OUTPUTS + 1)
        return err_fail(err, GESSO_BAD_FILE, "it holds no graph");
    TRY(begin(x, err));
    take_item(x->task, json_incref(item));
    x->desk->next_number =
        MAX(x->desk->next_number, 1 + json_integer_value(json_array_get(item, ITEM_NUMBER)) % INT32_MAX);
    return read_graph(x->task->graph, json_array_get(item, ITEM_PROMPT), json_array_get(item, ITEM_OUTPUTS),
                      err);
}

/* An idle worker judges the graph itself, as it starts on it. Otherwise it is rehearsed. */
static gesso_status submit(exchange *x, gesso_error *err)
{
    queue *q = &x->server->queue;
    graph_task *g = x->task->graph;
    queue_answer answer = queue_add(q, x->task, true);
    if (answer == QUEUE_TAKEN)
        return exchange_await(x, err);
    if (answer == QUEUE_BUSY) {
        TRY(gesso_comfy_rehearse(g->graph, &g->refusal, err));
        answer = queue_add(q, x->task, false);
    }
    TRY(exchange_judge(x, answer, err));
    desk_send_status(g->desk);
    return GESSO_OK;
}

static gesso_status accept_graph(exchange *x, gesso_error *err)
{
    json_t *item;
    char *text;
    TRY(begin(x, err));
    TRY(exchange_reserve(x, PARSED_GROWTH * (long long)x->bytes, err));
    x->task->held_bytes = PARSED_GROWTH * (long long)x->bytes;
    TRY(read_graph(x->task->graph, json_object_get(x->json, "prompt"),
                   json_object_get(x->json, "partial_execution_targets"), err));
    TRY(make_item(x, &item, err));
    take_item(x->task, item);
    TRY(json_finish_exact(json_pack("{s:O}", "item", item), &text, err));
    gesso_status status = spool_add(x, text, strlen(text), err);
    free(text);
    if (status == GESSO_OK && (status = submit(x, err)) != GESSO_OK)
        spool_withdraw(x->task);
    return status;
}

static gesso_status post_prompt(exchange *x, gesso_error *err)
{
    gesso_error fault;
    if (desk_read_body(x, &fault) != GESSO_OK)
        return refuse(x, "invalid_prompt", fault.message, err);
    if (!json_at(x->json, "prompt"))
        return refuse(x, "no_prompt", "the body has no \"prompt\"", err);
    if (json_at(x->json, "prompt_id") && !is_uuid(json_string_at(x->json, "prompt_id")))
        return refuse(x, "invalid_prompt_id", "prompt_id must be a UUID in lower case", err);
    if (accept_graph(x, &fault) == GESSO_OK) {
        const json_t *item = x->task->graph->item;
        return desk_answer(x,
                           json_pack("{s:O, s:O, s:{}}", "prompt_id", json_array_get(item, ITEM_ID), "number",
                                     json_array_get(item, ITEM_NUMBER), "node_errors"),
                           err);
    }
    if (x->code > 400) {
        *err = fault;
        return err->status;
    }
    queue_view view; /* a graph whose client has gone may still be with the worker */
    queue_look(&x->server->queue, x->task, false, &view);
    queue_view_clear(&view);
    const char *refusal = view.state.status == TASK_GENERATING ? NULL : x->task->graph->refusal;
    if (!refusal)
        return refuse(x, "invalid_prompt", fault.message, err);
    x->own_text = strdup(refusal);
    x->code = 400;
    return x->own_text ? GESSO_OK : exchange_answer(x, NULL, err);
}

static gesso_status open_socket(exchange *x, gesso_error *err)
{
    char drawn[DESK_UUID_BYTES];
    const char *client = exchange_query(x, "clientId");
    TRY(desk_draw_uuid(drawn, err));
    return websocket_accept(x, &x->desk->sockets, client && *client ? client : drawn, err);
}

const route comfy_prompt_routes[] = {
    {"GET", "/ws", open_socket, 0, NULL},
    {"GET", "/prompt", send_count, 0, NULL},
    {"POST", "/prompt", post_prompt, 0, NULL},
    {"GET", "/queue", send_queue, 0, NULL},
    {"POST", "/queue", change_queue, 0, NULL},
    {"POST", "/interrupt", interrupt, 0, NULL},
    {"POST", "/free", free_memory, 0, NULL},
    {"POST", "/jobs/cancel", cancel_jobs, 0, NULL},
    {"POST", "/jobs/*/cancel", cancel_jobs, 0, NULL},
    {0},
};
