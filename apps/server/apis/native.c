/* /sdcpp/v1: stable-diffusion.cpp's own API, in which a job is started and then polled. */
#include "base/file.h"
#include "base/find.h"
#include "base/str.h"
#include "request/dialects/listing.h"
#include "request/dialects/peer.h"
#include "server/http/exchange.h"

#include <limits.h>
#include <string.h>

static gesso_status capabilities(exchange *x, gesso_error *err)
{
    shelf_notice(&x->server->shelf);
    const shelf_model *model = user_model(x->user, &x->server->shelf);
    if (exchange_query(x, "model"))
        TRY(shelf_choose(&x->server->shelf, exchange_query(x, "model"), &model, err));
    return exchange_answer(x, listing_capabilities(&x->server->shelf, model, QUEUE_MOST_TASKS), err);
}

gesso_status native_read_job(exchange *x, gesso_error *err)
{
    TRY(exchange_begin(x, TASK_GENERATE, err));
    task *t = x->task;
    t->is_polled = true;
    const gesso_status status = peer_read_request(x->client, err);
    t->count = t->client.settings.request.batch_count;
    t->seed = t->client.job.request.seed;
    t->seed_step = t->client.job.request.variation_strength == 0;
    snprintf(t->title, sizeof t->title, "%s", json_string_at(x->json, "prompt"));
    return status;
}

static gesso_status start_job(exchange *x, gesso_error *err)
{
    TRY(native_read_job(x, err));
    task *t = x->task;
    TRY(spool_add(x, x->body, x->bytes, err));
    if (exchange_submit(x, err) != GESSO_OK) {
        spool_withdraw(t);
        return err->status;
    }
    x->code = 202;
    return exchange_answer_task(x,
                                json_pack("{s:s, s:s, s:s, s:I, s:s+}", "id", t->id, "kind", "img_gen",
                                          "status", "queued", "created", (json_int_t)t->created, "poll_url",
                                          "/sdcpp/v1/jobs/", t->id),
                                err);
}

static gesso_status refuse_video(exchange *x, gesso_error *err)
{
    return exchange_fail(x, 400, err, "loaded model does not support vid_gen");
}

/* ---- A job ---- */

static json_t *time_or_null(time_t when)
{
    return when ? json_integer(when) : json_null();
}

static json_t *describe_progress(const task *t, const task_progress *p)
{
    return json_pack("{s:s, s:i, s:i, s:i, s:i, s:i, s:f, s:f}", "stage", task_stage_names[p->stage], "image",
                     p->image, "images", t->count, "pass", p->pass, "step", p->step, "total_steps",
                     p->total_steps, "s_per_it", p->step_seconds, "fraction", task_fraction(t, p));
}

static json_t *describe_preview(const queue_view *view)
{
    const task_progress *p = &view->preview_progress;
    return json_pack("{s:i, s:i, s:i, s:o}", "pass", p->pass, "step", p->step, "total_steps", p->total_steps,
                     "b64_json", task_image_json());
}

static json_t *describe_images(const task *t)
{
    json_t *images = json_array();
    for (int i = 0; i < t->made; i++)
        if (json_array_append_new(
                images,
                json_pack("{s:i, s:o, s:o*}", "index", t->images[i].index, "b64_json", task_image_json(),
                          "seed",
                          t->kind == TASK_GENERATE
                              ? settings_seed_json(t->seed + t->seed_step * (uint64_t)t->images[i].index)
                              : NULL)) != 0) {
            json_decref(images);
            return NULL;
        }
    return images;
}

static json_t *describe_result(const task *t)
{
    const double *s = t->stage_seconds;
    return json_pack("{s:s, s:o, s:{s:f, s:f, s:f, s:f}}", "output_format", t->client.format, "images",
                     describe_images(t), "timings", "load_seconds", s[GESSO_STAGE_LOAD], "encode_seconds",
                     s[GESSO_STAGE_ENCODE], "sample_seconds", s[GESSO_STAGE_SAMPLE], "decode_seconds",
                     s[GESSO_STAGE_DECODE]);
}

/* One that failed or was cancelled has the pictures that it finished. */
static bool has_result(const task *t, const task_state *s)
{
    return task_has_finished(s) && t->made > 0;
}

static json_t *describe_job(const task *t, const queue_view *view)
{
    const task_state *s = &view->state;
    json_t *error =
        s->status <= TASK_COMPLETED
            ? json_null()
            : json_pack("{s:s, s:o}", "code", s->status == TASK_FAILED ? "generation_failed" : "cancelled",
                        "message", json_text(t->error.message));
    return json_pack("{s:s, s:s, s:s, s:I, s:o, s:o, s:i, s:s, s:o, s:b, s:O, s:o, s:o, s:o, s:o}", "id",
                     t->id, "kind", "img_gen", "status", task_status_names[s->status], "created",
                     (json_int_t)t->created, "started", time_or_null(s->started), "completed",
                     time_or_null(s->completed), "queue_position", view->position, "model",
                     t->client.model->id, "seed", settings_seed_json(t->seed), "cancel_requested",
                     s->cancel_requested, "warnings", s->warnings, "progress",
                     s->status == TASK_GENERATING ? describe_progress(t, &s->progress) : json_null(),
                     "preview", view->preview ? describe_preview(view) : json_null(), "result",
                     has_result(t, s) ? describe_result(t) : json_null(), "error", error);
}

char *native_dump_job(const task *t)
{
    queue_view view;
    queue_look(&t->server->queue, t, false, &view);
    json_t *answer = describe_job(t, &view);
    char *text = task_dump(t, NULL, answer);
    json_decref(answer);
    queue_view_clear(&view);
    return text;
}

static gesso_status answer_job(exchange *x, gesso_error *err)
{
    queue_view view;
    queue_look(&x->server->queue, x->task, true, &view);
    x->preview = json_incref(view.preview);
    gesso_status status = has_result(x->task, &view.state) ? exchange_reserve(x, 0, err) : GESSO_OK;
    if (task_has_finished(&view.state) && x->task->is_postponed)
        status =
            exchange_fail(x, 503, err, "the server is shutting down. The job goes on when it starts again.");
    if (status == GESSO_OK && task_has_finished(&view.state))
        spool_note_fetched(x->task);
    if (status == GESSO_OK)
        status = exchange_answer(x, describe_job(x->task, &view), err);
    queue_view_clear(&view);
    return status;
}

/* One that has ended may be on the disk alone. */
static gesso_status answer_about(exchange *x, bool cancels, gesso_error *err)
{
    bool expired;
    x->task = queue_find(&x->server->queue, x->user, x->operand, &expired);
    if (x->task && cancels)
        queue_cancel(&x->server->queue, x->task);
    if (x->task)
        return answer_job(x, err);
    if (spool_send_result(x, x->operand))
        return GESSO_OK;
    return expired ? exchange_fail(x, 410, err, "the job has expired")
                   : exchange_fail(x, 404, err, "there is no such job");
}

static gesso_status show_job(exchange *x, gesso_error *err)
{
    return answer_about(x, false, err);
}

static gesso_status cancel_job(exchange *x, gesso_error *err)
{
    return answer_about(x, true, err);
}

/* ---- Upscaling ---- */

static gesso_status upscale(exchange *x, gesso_error *err)
{
    const char *name;
    TRY(exchange_begin(x, TASK_UPSCALE, err));
    task *t = x->task;
    TRY(peer_read_upscaling(x->client, &name, err));
    TRY(exchange_submit(x, err));
    return exchange_answer(x,
                           json_pack("{s:s, s:o, s:s, s:i, s:i, s:i, s:i, s:s}", "id", t->id, "images",
                                     describe_images(t), "upscaler", name, "scale", t->factor, "repeats",
                                     t->client.settings.request.upscale_repeats, "width", t->width, "height",
                                     t->height, "output_format", t->client.format),
                           err);
}

const route native_routes[] = {
    {"GET", "/sdcpp/v1/capabilities", capabilities, 0, NULL},
    {"POST", "/sdcpp/v1/img_gen", start_job, ROUTE_JSON | ROUTE_KEEPS_BODY, NULL},
    {"POST", "/sdcpp/v1/vid_gen", refuse_video, 0, NULL},
    {"GET", "/sdcpp/v1/jobs/*", show_job, 0, NULL},
    {"POST", "/sdcpp/v1/jobs/*/cancel", cancel_job, 0, NULL},
    {"POST", "/sdcpp/v1/upscale", upscale, ROUTE_JSON, NULL},
    {0},
};
