/* Runs the queue's tasks, one at a time, on engines that share one runtime. Its cache of weights decides
 * which models stay on the device. */
#include "base/process.h"
#include "common/display.h"
#include "common/log.h"
#include "common/signals.h"
#include "common/upscale.h"
#include "gesso_workflow.h"
#include "request/maps.h"
#include "request/metadata.h"
#include "request/settings.h"
#include "server/comfy/desk.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { REOPENINGS = 3 }; /* a second apart: a driver needs time to reset its GPU */

enum { MOST_ENGINES = 16 };

typedef struct open_model {
    const shelf_model *model;
    gesso_engine *engine;
} open_model;

typedef struct worker {
    server *server;
    queue *queue;
    open_model open[MOST_ENGINES]; /* the last to be used comes first */
    int open_count;
    gesso_runtime *runtime; /* the worker's own, if a graph needed one while no engine was open */
    int losses;             /* signals_losses, as they were opened */

    task *task;
    bool is_own_fault; /* a failure from here on is not the request's */
    display d;
    int second_pass_steps;
    uint8_t *preview_pixels;
} worker;

/* ---- The engines ---- */

static open_model take_out(worker *w, int index)
{
    const open_model taken = w->open[index];
    memmove(&w->open[index], &w->open[index + 1], (size_t)(--w->open_count - index) * sizeof taken);
    return taken;
}

/* The device is given back with the last engine. */
static void release(worker *w)
{
    while (w->open_count > 0)
        gesso_engine_close(take_out(w, 0).engine);
    for (size_t i = 0; i < w->server->users.count; i++)
        if (w->server->users.users[i].desk)
            gesso_comfy_use_runtime(w->server->users.users[i].desk->session, NULL);
    gesso_runtime_close(w->runtime);
    w->runtime = NULL;
    queue_set_loaded(w->queue, NULL);
}

static gesso_runtime *runtime_of(const worker *w)
{
    return w->open_count > 0 ? gesso_engine_runtime(w->open[0].engine) : w->runtime;
}

/* What was open when a mapped file was lost may hold zeros. */
static void release_if_lost(worker *w)
{
    (void)signals_check_files(GESSO_OK, &(gesso_error){0}); /* an earlier loss is not this task's */
    if (w->losses != signals_losses())
        release(w);
    w->losses = signals_losses();
}

static gesso_status open_engine(worker *w, open_model *m, gesso_error *err)
{
    job_settings s;
    json_t *description = NULL;
    settings_derive(&s, &m->model->settings);
    s.engine.runtime = runtime_of(w);
    log_line(LOG_INFO, "loading model from '%s'", m->model->path);
    const gesso_status status = settings_open_engine(&s, &m->engine, &description, err);
    json_decref(description);
    w->is_own_fault = status != GESSO_OK;
    if (status != GESSO_OK)
        gesso_engine_close(m->engine);
    return status;
}

/* Puts the model's engine first. An engine stays only while its files are as it opened them. */
static gesso_status load(worker *w, const shelf_model *model, gesso_error *err)
{
    open_model wanted = {model, NULL};
    gesso_error change;
    release_if_lost(w);
    for (int i = w->open_count - 1; i >= 0; i--) {
        const open_model *m = &w->open[i];
        if (m->model == model && gesso_engine_check_files(m->engine, &change) == GESSO_OK)
            wanted = take_out(w, i);
        else if (m->model == model || m->model->is_withdrawn || i == MOST_ENGINES - 1)
            gesso_engine_close(take_out(w, i).engine);
    }
    const gesso_status status = wanted.engine ? GESSO_OK : open_engine(w, &wanted, err);
    if (status == GESSO_OK) {
        memmove(&w->open[1], &w->open[0], (size_t)w->open_count++ * sizeof wanted);
        w->open[0] = wanted;
    }
    queue_set_loaded(w->queue, w->open_count > 0 ? w->open[0].model : NULL);
    return status;
}

/* Some errors of CUDA last as long as the process. Only a device that cannot be opened again ends the server:
 * however often a request fails, it does not. */
static gesso_status recover(worker *w, const shelf_model *model, gesso_error *err)
{
    release(w);
    for (int i = 1; !signals_received(); i++) {
        const gesso_status status = load(w, model, err);
        if (status != GESSO_DEVICE_ERROR && status != GESSO_UNSUPPORTED)
            break;
        if (i == REOPENINGS)
            return err_blame(err, "the device is lost, and only a new process can use it");
        os_sleep(1);
    }
    return GESSO_OK;
}

/* ---- While a job runs ---- */

/* The total leaves out a first pass that comes from the cache. */
static int pass_of(const worker *w, int step, int total)
{
    const int first_pass_steps = total - w->second_pass_steps;
    return step > first_pass_steps || first_pass_steps <= 0 ? 2 : 1;
}

static void on_progress(const gesso_progress *p, void *user)
{
    worker *w = user;
    if (!display_follow(&w->d, server_has_peer_wording(w->server) ? &display_sd_cli : NULL, p))
        return;
    pthread_mutex_lock(&w->queue->lock);
    task_progress *shown = &w->task->state.progress;
    if (p->stage == GESSO_STAGE_SAMPLE)
        *shown = (task_progress){.pass = pass_of(w, p->done, p->total),
                                 .step = p->done,
                                 .total_steps = p->total,
                                 .step_seconds = p->done ? p->seconds / p->done : 0};
    else if (p->stage < GESSO_STAGE_SAMPLE)
        shown->step = 0;
    shown->stage = p->stage;
    shown->image = w->d.index;
    pthread_mutex_unlock(&w->queue->lock);
}

static void on_preview(const gesso_image *image, int step, void *user)
{
    worker *w = user;
    const int total = w->task->state.progress.total_steps;
    queue_show(w->queue, image, w->preview_pixels,
               (task_progress){.pass = pass_of(w, step, total), .step = step, .total_steps = total});
}

static void on_warning(const char *message, void *user)
{
    worker *w = user;
    if (w->task->made == 0)
        task_warn(w->task, "%s", message);
}

static gesso_status on_result(gesso_job *job, int picture, void *user, gesso_error *err)
{
    worker *w = user;
    task *t = w->task;
    char *text, key[32];
    TRY(signals_check_files(GESSO_OK, err));
    TRY(display_read_report(&w->d, job, err));
    for (int stage = 0; stage < TASK_STAGES; stage++) {
        snprintf(key, sizeof key, "%s_seconds", task_stage_names[stage]);
        t->stage_seconds[stage] += json_number_at(w->d.report, key);
    }
    display_turn_to(&w->d, picture);
    TRY(metadata_format(t->client.job.settings, &w->d.request, w->d.report, &text, err));
    return task_add_image(t, w->d.index, job, gesso_job_picture(job), text, err);
}

/* ---- Tasks ---- */

static double area_of(const json_t *pass)
{
    return json_number_at(pass, "width") * json_number_at(pass, "height");
}

static gesso_status get_ready(worker *w, const gesso_job *job, gesso_error *err)
{
    int width, height;
    TRY(display_read_report(&w->d, job, err));
    if (display_rounds(&w->d, &width, &height))
        task_warn(w->task, "align image up %dx%d to %dx%d (multiple=%.0f)", w->d.request.width,
                  w->d.request.height, width, height, json_number_at(w->d.model, "size_multiple"));
    w->second_pass_steps = (int)json_number_at(json_at(w->d.report, "hires"), "steps_run");

    if (!w->d.request.preview)
        return GESSO_OK;
    w->preview_pixels =
        malloc(3 * (size_t)fmax(area_of(w->d.report), area_of(json_at(w->d.report, "hires"))));
    return w->preview_pixels ? GESSO_OK : err_no_memory(err);
}

static gesso_status run_watched(worker *w, gesso_job *job, gesso_error *err)
{
    w->is_own_fault = true;
    signals_watch(job);
    queue_watch(w->queue, job, NULL);
    const gesso_status status = signals_check_files(gesso_job_run(job, err), err);
    queue_watch(w->queue, NULL, NULL);
    signals_watch(NULL);
    return status;
}

static gesso_status run_job(worker *w, gesso_job *job, gesso_error *err)
{
    task *t = w->task;
    char *text;
    TRY(get_ready(w, job, err));
    if (t->kind == TASK_PLAN) {
        TRY(gesso_job_explain(job, &text, err));
        return json_take(text, &t->plan, err);
    }
    return run_watched(w, job, err);
}

/* All of a batch, or one picture if each has its own prompt. */
static gesso_status create_and_run(worker *w, bool is_last, gesso_error *err)
{
    gesso_job *job;
    w->is_own_fault = false;
    display_turn_to(&w->d, 0);
    if (w->d.index > 0)
        TRY(prepared_pick(&w->task->client.job, w->d.index, &w->d.request, err));
    gesso_status status = gesso_job_create(w->open[0].engine, &w->d.request, &job, err);
    if (is_last)
        task_drop_pictures(w->task);
    if (status == GESSO_OK)
        status = run_job(w, job, err);
    gesso_job_destroy(job);
    free(w->preview_pixels);
    w->preview_pixels = NULL;
    return status;
}

static gesso_status generate(worker *w, gesso_error *err)
{
    task *t = w->task;
    TRY(load(w, t->client.model, err));
    w->d = (display){.settings = &t->client.settings,
                     .model = t->client.model->description,
                     .request = t->client.job.request,
                     .run_start = os_seconds()};
    w->d.request.on_progress = on_progress;
    w->d.request.on_preview = on_preview;
    w->d.request.on_warning = on_warning;
    w->d.request.on_result = on_result;
    w->d.request.user = w;
    const int runs = t->kind == TASK_PLAN ? 1 : prepared_runs(&t->client.job);
    gesso_status status = GESSO_OK;
    w->d.request.batch_count /= runs;
    for (; w->d.first_index < runs && status == GESSO_OK; w->d.first_index++)
        status = create_and_run(w, w->d.first_index == runs - 1, err);
    json_decref(w->d.report);
    TRY(status);
    if (t->kind == TASK_GENERATE && server_has_peer_wording(w->server))
        log_line(LOG_INFO, "generate_image completed in %.2fs", os_seconds() - w->d.run_start);
    else if (t->kind == TASK_GENERATE)
        log_line(LOG_INFO, "Made %d of %dx%d with %s from seed %" PRIu64 " in %.2f s", t->made, t->width,
                 t->height, t->client.model->id, t->seed, os_seconds() - w->d.run_start);
    return GESSO_OK;
}

static gesso_status enlarge(worker *w, gesso_upscaler *upscaler, gesso_error *err)
{
    task *t = w->task;
    const gesso_image *small = &t->client.job.init_image->image;
    t->factor = gesso_upscaler_factor(upscaler);
    const double scale = pow(t->factor, t->client.settings.request.upscale_repeats);
    if (scale * fmax(small->width, small->height) > SETTINGS_MOST_SIDE)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the result would be %.0fx%.0f, and a side is at most %d",
                        scale * small->width, scale * small->height, SETTINGS_MOST_SIDE);
    gesso_image *large;
    w->is_own_fault = true;
    queue_watch(w->queue, NULL, upscaler);
    gesso_status status = upscale_run(upscaler, &t->client.settings, small, &large, err);
    queue_watch(w->queue, NULL, NULL);
    const gesso_picture *given = t->client.job.init_image;
    if (status == GESSO_OK) /* it keeps its parameters, as on the command line */
        status =
            task_add_image(t, 0, NULL, &(gesso_picture){*large, given->profile, given->profile_bytes, NULL},
                           given->parameters ? strdup(given->parameters) : NULL, err);
    gesso_image_free(large);
    return status;
}

static gesso_status upscale(worker *w, gesso_error *err)
{
    gesso_upscaler *upscaler = NULL;
    gesso_status status = upscale_open(&w->task->client.settings, runtime_of(w), &upscaler, err);
    if (status == GESSO_OK)
        status = enlarge(w, upscaler, err);
    upscale_close(upscaler);
    return status;
}

static gesso_status make_map(worker *w, int index, gesso_error *err)
{
    const job_settings *s = &w->task->client.settings;
    const gesso_picture *picture = s->control.images.pictures[index];
    const double scale = s->request.width / fmin(picture->image.width, picture->image.height);
    const double width = round(scale * picture->image.width), height = round(scale * picture->image.height);
    gesso_job *job;
    w->is_own_fault = false;
    if (fmax(width, height) > SETTINGS_MOST_SIDE)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the map would be %.0fx%.0f, and a side is at most %d",
                        width, height, SETTINGS_MOST_SIDE);
    TRY(maps_plan(s, runtime_of(w), picture, (int)width, (int)height, &job, err));
    gesso_status status = run_watched(w, job, err);
    if (status == GESSO_OK)
        status = task_add_image(w->task, index, NULL, gesso_job_picture(job), NULL, err);
    gesso_job_destroy(job);
    return status;
}

static gesso_status preprocess(worker *w, gesso_error *err)
{
    for (int i = 0; i < w->task->client.settings.control.images.count; i++)
        TRY(make_map(w, i, err));
    return GESSO_OK;
}

/* Graphs share the engines' runtime, and so their weights and their limits. */
static gesso_status lend_runtime(worker *w, gesso_comfy *session, gesso_error *err)
{
    const gesso_engine_options options = settings_for_engine(&w->server->shelf.usual->settings);
    release_if_lost(w);
    if (!runtime_of(w))
        TRY(gesso_runtime_open(&options, &w->runtime, err));
    if (gesso_comfy_runtime(session) != runtime_of(w))
        gesso_comfy_use_runtime(session, runtime_of(w));
    return GESSO_OK;
}

/* A task that was restored may have failed already. */
static gesso_status check_task(const task *t, gesso_error *err)
{
    if (t->error.status == GESSO_OK)
        return spool_start(t, err);
    *err = t->error;
    return err->status;
}

static gesso_status perform(worker *w, gesso_error *err)
{
    const gesso_status status = check_task(w->task, err);
    if (w->task->graph)
        return graph_task_run(
            w->task, status == GESSO_OK ? lend_runtime(w, w->task->graph->desk->session, err) : status, err);
    TRY(status);
    switch (w->task->kind) {
    case TASK_UPSCALE: return upscale(w, err);
    case TASK_PREPROCESS: return preprocess(w, err);
    case TASK_LOAD: return load(w, w->task->client.model, err);
    case TASK_RELEASE: release(w); return GESSO_OK;
    default: return generate(w, err);
    }
}

/* Clients repeat a request after a 5xx, which is of no use if its own settings gave a bad result. */
static unsigned code_of(const worker *w, gesso_status status, gesso_error *err)
{
    if (status == GESSO_CANCELLED) {
        err_set(err, status, signals_received() ? "the server is shutting down" : "the job was cancelled");
        return signals_received() ? 503 : 400;
    }
    return status == GESSO_DEVICE_ERROR || (w->is_own_fault && status != GESSO_BAD_RESULT) ? 500 : 400;
}

static gesso_status run_task(worker *w, gesso_error *err)
{
    const shelf_model *model = w->task->client.model;
    w->is_own_fault = false;
    const gesso_status status = perform(w, err);
    const unsigned code = code_of(w, status, err);
    if (status != GESSO_OK)
        client_respell(&w->task->client, err->message, sizeof err->message);
    if (status != GESSO_OK && w->task->kind != TASK_PLAN)
        log_line(code == 500 ? LOG_ERROR : LOG_INFO, "%s: %s", w->task->id, err->message);
    if (status == GESSO_DEVICE_ERROR)
        queue_set_loaded(w->queue, NULL);
    queue_finish(w->queue, status, code, err, w->task->graph ? graph_task_conclude : NULL);
    return status == GESSO_DEVICE_ERROR ? recover(w, model, err) : GESSO_OK;
}

gesso_status worker_run(server *s, gesso_engine *engine, gesso_error *err)
{
    worker w = {.server = s, .queue = &s->queue, .open = {{s->shelf.first, engine}}, .open_count = 1};
    for (size_t i = 0; i < s->users.count; i++) /* so that graphs can be rehearsed for these devices */
        if (s->users.users[i].desk)
            gesso_comfy_use_runtime(s->users.users[i].desk->session, runtime_of(&w));
    const double most_idle = s->options->idle_seconds;
    double busy_until = os_seconds();
    gesso_status status = GESSO_OK;
    while (status == GESSO_OK && !signals_received()) {
        spool_sweep(&s->spool);
        w.task = queue_take(w.queue);
        if (w.task) {
            status = run_task(&w, err);
            busy_until = os_seconds();
        } else if (runtime_of(&w) && most_idle > 0 && os_seconds() - busy_until >= most_idle) {
            release(&w);
            log_line(LOG_INFO, "idle: the device is free until the next request");
        }
    }
    release(&w);
    return status;
}
