/* The graphs that have ended: as /history has them, and with the queue's as /api/jobs does. */
#include "base/str.h"
#include "server/comfy/desk.h"

#include <stdlib.h>

/* Needs the lock. */
static void forget(desk *d, const char *id)
{
    if (json_object_get(d->history, id))
        spool_forget_entry(d->server, d->user, id);
    d->history_bytes -= json_integer_value(json_object_get(d->history_sizes, id));
    json_object_del(d->history_sizes, id);
    json_object_del(d->history, id);
}

void history_add(desk *d, const char *id, json_t *entry)
{
    const json_int_t bytes = (json_int_t)json_dumpb(entry, NULL, 0, JSON_COMPACT);
    forget(d, id);
    while (json_object_size(d->history) >= DESK_MOST_HISTORY ||
           (json_object_size(d->history) > 0 && d->history_bytes + bytes > (json_int_t)DESK_MOST_HISTORY_MIB
                                                                               << 20))
        forget(d, json_object_iter_key(json_object_iter(d->history)));
    if (json_object_set_new(d->history, id, entry) == 0 &&
        json_object_set_new(d->history_sizes, id, json_integer(bytes)) == 0)
        d->history_bytes += bytes;
}

bool history_has_item(const desk *d, const json_t *item)
{
    const json_t *entry = json_object_get(d->history, json_string_value(json_array_get(item, ITEM_ID)));
    return json_equal(json_object_get(entry, "prompt"), item);
}

/* The entry with this id, or for "" all of them, by their ids; NULL for want of memory. */
static json_t *copy_entries(desk *d, const char *id)
{
    pthread_mutex_lock(&d->lock);
    json_t *one = json_object_get(d->history, id);
    json_t *entries = !*id ? json_copy(d->history) : one ? json_pack("{s:O}", id, one) : json_object();
    pthread_mutex_unlock(&d->lock);
    return entries;
}

/* Without an offset, max_items counts from the latest. */
static gesso_status send_history(exchange *x, gesso_error *err)
{
    long long most = DESK_MOST_HISTORY, offset = -1, place = 0;
    TRY(exchange_query_number(x, "max_items", &most, err));
    TRY(exchange_query_number(x, "offset", &offset, err));
    TRY(exchange_reserve(x, 0, err));
    json_t *entries = copy_entries(x->desk, x->operand), *chosen = entries ? json_object() : NULL, *entry;
    const char *id;
    most = MAX(most, 0);
    offset = offset >= 0 ? offset : (long long)json_object_size(entries) - most;
    json_object_foreach(entries, id, entry)
        if (place++ >= offset && (long long)json_object_size(chosen) < most)
            json_object_set(chosen, id, entry);
    json_decref(entries);
    return desk_answer(x, chosen, err);
}

static gesso_status change_history(exchange *x, gesso_error *err)
{
    desk *d = x->desk;
    const json_t *id;
    TRY(desk_read_body(x, err));
    pthread_mutex_lock(&d->lock);
    while (json_is_true(json_object_get(x->json, "clear")) && json_object_size(d->history) > 0)
        forget(d, json_object_iter_key(json_object_iter(d->history)));
    for (size_t i = 0; (id = json_item_at(x->json, "delete", i)) != NULL; i++)
        if (json_is_string(id))
            forget(d, json_string_value(id));
    pthread_mutex_unlock(&d->lock);
    return GESSO_OK;
}

/* ---- Jobs ---- */

static json_t *describe_item(const json_t *item, const char *status)
{
    const json_t *extra = json_array_get(item, ITEM_EXTRA_DATA);
    return json_pack("{s:O, s:s, s:O, s:O, s:i, s:O*}", "id", json_array_get(item, ITEM_ID), "status", status,
                     "priority", json_array_get(item, ITEM_NUMBER), "create_time",
                     json_object_get(extra, "create_time"), "outputs_count", 0, "workflow_id",
                     json_at(extra, "extra_pnginfo.workflow.id"));
}

/* A saved picture stands for the job, or else a preview. */
static void describe_outputs(json_t *job, json_t *outputs)
{
    json_int_t count = 0;
    const char *node;
    const json_t *output, *image;
    json_object_foreach(outputs, node, output)
        for (size_t i = 0; (image = json_item_at(output, "images", i)) != NULL; i++, count++) {
            const json_t *chosen = json_object_get(job, "preview_output");
            if (chosen && (strcmp(json_string_at(chosen, "type"), "output") == 0 ||
                           strcmp(json_string_at(image, "type"), "output") != 0))
                continue;
            json_t *preview = json_deep_copy(image);
            json_object_update_new(preview, json_pack("{s:s, s:s}", "nodeId", node, "mediaType", "images"));
            json_object_set_new(job, "preview_output", preview);
        }
    json_object_set_new(job, "outputs_count", json_integer(count));
}

static json_t *describe_entry(const json_t *entry)
{
    const json_t *messages = json_at(entry, "status.messages"),
                 *last = json_array_get(messages, json_array_size(messages) - 1);
    const char *end = json_string_value(json_array_get(last, 0));
    const char *status = !end || strcmp(end, "execution_error") == 0 ? "failed"
                         : strcmp(end, "execution_success") == 0     ? "completed"
                                                                     : "cancelled";
    json_t *job = describe_item(json_object_get(entry, "prompt"), status);
    json_object_set(job, "execution_start_time",
                    json_object_get(json_array_get(json_array_get(messages, 0), 1), "timestamp"));
    json_object_set(job, "execution_end_time", json_object_get(json_array_get(last, 1), "timestamp"));
    if (strcmp(status, "failed") == 0)
        json_object_set(job, "execution_error", json_array_get(last, 1));
    describe_outputs(job, json_object_get(entry, "outputs"));
    return job;
}

/* The job with this id, or for "" all of them, by their ids. The queue is read first, so that one that ends
 * meanwhile is not missed. */
static json_t *describe_jobs(desk *d, const char *wanted)
{
    static const char *const lists[][2] = {{"queue_running", "in_progress"}, {"queue_pending", "pending"}};
    json_t *queued = prompts_list(d), *entries = copy_entries(d, wanted),
           *jobs = queued && entries ? json_object() : NULL;
    const json_t *item;
    const char *id;
    for (size_t list = 0; list < COUNT(lists); list++)
        for (size_t i = 0; (item = json_item_at(queued, lists[list][0], i)) != NULL; i++)
            json_object_set_new(jobs, json_string_value(json_array_get(item, ITEM_ID)),
                                describe_item(item, lists[list][1]));
    json_object_foreach(entries, id, item) {
        json_t *job = describe_entry(item);
        const json_t *prompt = json_object_get(item, "prompt");
        if (*wanted)
            json_object_update_new(job, json_pack("{s:O, s:O, s:{s:O, s:O}}", "outputs",
                                                  json_object_get(item, "outputs"), "execution_status",
                                                  json_object_get(item, "status"), "workflow", "prompt",
                                                  json_array_get(prompt, ITEM_PROMPT), "extra_data",
                                                  json_array_get(prompt, ITEM_EXTRA_DATA)));
        json_object_set_new(jobs, id, job);
    }
    json_decref(queued);
    json_decref(entries);
    return jobs;
}

static gesso_status send_job(exchange *x, gesso_error *err)
{
    json_t *jobs = describe_jobs(x->desk, x->operand), *job = json_incref(json_object_get(jobs, x->operand));
    json_decref(jobs);
    return job ? desk_answer(x, job, err) : exchange_fail(x, 404, err, "there is no such job");
}

typedef struct ranked_job {
    double key, priority;
    json_t *job;
} ranked_job;

static int compare_jobs(const void *first, const void *second)
{
    const ranked_job *a = first, *b = second;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key)
                            : (a->priority > b->priority) - (a->priority < b->priority);
}

static bool is_asked_for(const exchange *x, const json_t *job)
{
    const char *statuses = exchange_query(x, "status"), *workflow = exchange_query(x, "workflow_id");
    return (!statuses || strstr(statuses, json_string_at(job, "status"))) &&
           (!workflow || strcmp(workflow, json_string_at(job, "workflow_id")) == 0);
}

static gesso_status send_jobs(exchange *x, gesso_error *err)
{
    long long limit = DESK_MOST_HISTORY + QUEUE_MOST_GRAPHS, offset = 0, total = 0;
    TRY(exchange_query_number(x, "limit", &limit, err));
    TRY(exchange_query_number(x, "offset", &offset, err));
    const char *by = exchange_query(x, "sort_by"), *order = exchange_query(x, "sort_order"), *id;
    const double sign = order && strcmp(order, "asc") == 0 ? 1 : -1;
    json_t *jobs = describe_jobs(x->desk, ""), *job;
    ranked_job *ranked = jobs ? calloc(json_object_size(jobs) + 1, sizeof *ranked) : NULL;
    json_t *page = ranked ? json_array() : NULL;
    json_object_foreach(jobs, id, job) {
        const double key =
            by && strcmp(by, "execution_duration") == 0
                ? json_number_at(job, "execution_end_time") - json_number_at(job, "execution_start_time")
                : json_number_at(job, "create_time");
        if (ranked && is_asked_for(x, job))
            ranked[total++] = (ranked_job){sign * key, sign * json_number_at(job, "priority"), job};
    }
    if (total > 0)
        qsort(ranked, (size_t)total, sizeof *ranked, compare_jobs);
    long long end = offset = MAX(offset, 0);
    while (end < total && end - offset < limit)
        json_push(&page, json_incref(ranked[end++].job));
    free(ranked);
    json_decref(jobs);
    return desk_answer(x,
                       json_pack("{s:o, s:{s:I, s:I, s:I, s:b}}", "jobs", page, "pagination", "offset",
                                 (json_int_t)offset, "limit", (json_int_t)limit, "total", (json_int_t)total,
                                 "has_more", end < total),
                       err);
}

const route comfy_history_routes[] = {
    {"GET", "/history", send_history, 0, NULL},    {"GET", "/history/*", send_history, 0, NULL},
    {"POST", "/history", change_history, 0, NULL}, {"GET", "/jobs", send_jobs, 0, NULL},
    {"GET", "/jobs/*", send_job, 0, NULL},         {0},
};
