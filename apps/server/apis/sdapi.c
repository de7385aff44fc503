/* /sdapi/v1: the API of AUTOMATIC1111's web UI. */
#include "base/file.h"
#include "base/str.h"
#include "base/system.h"
#include "request/dialects/a1111.h"
#include "request/dialects/listing.h"
#include "request/folder.h"
#include "server/http/exchange.h"

#include <stdlib.h>
#include <string.h>

static json_t *copy_stored(const exchange *x)
{
    pthread_mutex_lock(&x->server->queue.lock);
    json_t *copy = x->user->a1111_options ? json_deep_copy(x->user->a1111_options) : json_object();
    pthread_mutex_unlock(&x->server->queue.lock);
    return copy;
}

static gesso_status show_options(exchange *x, gesso_error *err)
{
    const shelf_model *m = user_model(x->user, &x->server->shelf);
    json_t *options = json_pack("{s:s, s:s}", "samples_format", "png", "sd_model_checkpoint", m->id);
    json_object_update_new(options, copy_stored(x));
    return exchange_answer(x, options, err);
}

/* A model that they name is loaded by the next job. */
static gesso_status set_options(exchange *x, gesso_error *err)
{
    server *s = x->server;
    json_t *kept;
    TRY(exchange_begin(x, TASK_LOAD, err));
    TRY(a1111_check_options(x->client, &kept, err));
    if (*json_string_at(x->json, "sd_model_checkpoint") && *x->user->name)
        x->user->model = x->client->model;
    else if (*json_string_at(x->json, "sd_model_checkpoint"))
        shelf_set_usual(&s->shelf, x->client->model);
    pthread_mutex_lock(&s->queue.lock);
    if (x->user->a1111_options)
        json_object_update_new(x->user->a1111_options, kept);
    else
        x->user->a1111_options = kept;
    pthread_mutex_unlock(&s->queue.lock);
    return exchange_answer_task(x, json_object(), err);
}

static gesso_status generate(exchange *x, bool is_img2img, gesso_error *err)
{
    TRY(exchange_begin(x, TASK_GENERATE, err));
    json_t *stored = copy_stored(x);
    gesso_status status = a1111_read_request(x->client, is_img2img, stored, err);
    json_decref(stored);
    TRY(status);
    const task *t = x->task;
    status = exchange_submit(x, err);
    if (status != GESSO_OK && !(status == GESSO_CANCELLED && x->code == 400))
        return status;
    x->code = 200; /* after /interrupt too */
    json_t *images = json_array(), *seeds = json_array(), *texts = json_array();
    for (const task_image *image = t->images; image < t->images + t->made; image++) {
        json_array_append_new(seeds, settings_seed_json(t->seed + t->seed_step * (uint64_t)image->index));
        json_array_append_new(texts, json_text(image->parameters));
    }
    for (int i = 0; i < t->made && !json_is_false(json_at(x->json, "send_images")); i++)
        json_array_append_new(images, task_image_json());
    return exchange_answer_task(x,
                                json_pack("{s:o, s:O, s:o}", "images", images, "parameters", x->json, "info",
                                          a1111_info(x->client, seeds, texts)),
                                err);
}

static gesso_status txt2img(exchange *x, gesso_error *err)
{
    return generate(x, false, err);
}

static gesso_status img2img(exchange *x, gesso_error *err)
{
    return generate(x, true, err);
}

/* ---- The running job ---- */

static gesso_status progress(exchange *x, gesso_error *err)
{
    queue *q = &x->server->queue;
    queue_view view = {0};
    const task *t = x->task = queue_current(q, x->user);
    if (t)
        queue_look(q, t, !exchange_query_is(x, "skip_current_image", false), &view);
    x->preview = json_incref(view.preview);
    const task_progress *p = &view.state.progress;
    const double done = t ? task_fraction(t, p) : 0;
    const double left = done > 0 ? (os_seconds() - view.state.start_seconds) * (1 - done) / done : 0;
    json_t *answer = json_pack(
        "{s:f, s:f, s:o?, s:n, s:{s:s, s:i, s:i, s:i, s:i, s:b, s:b}}", "progress", done, "eta_relative",
        left, "current_image", view.preview ? task_image_json() : NULL, "textinfo", "state", "job",
        t ? "img_gen" : "", "job_no", p->image, "job_count", t ? t->count : 0, "sampling_step", p->step,
        "sampling_steps", p->total_steps, "interrupted", view.state.cancel_requested, "skipped", false);
    queue_view_clear(&view);
    return exchange_answer(x, answer, err);
}

static gesso_status interrupt(exchange *x, gesso_error *err)
{
    (void)err;
    x->task = queue_current(&x->server->queue, x->user);
    if (x->task)
        queue_cancel(&x->server->queue, x->task);
    return GESSO_OK;
}

/* ---- Models ---- */

static gesso_status refresh_models(exchange *x, gesso_error *err)
{
    TRY(exchange_begin(x, TASK_LOAD, err));

    const gesso_status status = shelf_refresh(&x->server->shelf, &x->client->settings.listener, err);

    x->code = status == GESSO_OK ? 0 : 500;
    return status == GESSO_OK ? exchange_answer_task(x, json_object(), err) : status;
}

static gesso_status unload(exchange *x, gesso_error *err)
{
    TRY(exchange_begin(x, TASK_RELEASE, err));
    return exchange_submit(x, err);
}

static gesso_status reload(exchange *x, gesso_error *err)
{
    TRY(exchange_begin(x, TASK_LOAD, err));
    TRY(client_renew_model(x->client, err));
    return exchange_submit(x, err);
}

/* ---- Lists ---- */

static gesso_status list_models(exchange *x, gesso_error *err)
{
    shelf_notice(&x->server->shelf);
    return exchange_answer(x, a1111_models(&x->server->shelf), err);
}

static gesso_status list_samplers(exchange *x, gesso_error *err)
{
    return exchange_answer(x, a1111_samplers(), err);
}

static gesso_status list_schedulers(exchange *x, gesso_error *err)
{
    return exchange_answer(x, a1111_schedulers(), err);
}

static gesso_status list_loras(exchange *x, gesso_error *err)
{
    json_t *list;
    TRY(a1111_loras(&x->server->shelf, &list, err));
    return exchange_answer(x, list, err);
}

static gesso_status list_embeddings(exchange *x, gesso_error *err)
{
    json_t *lists;
    TRY(listing_embeddings(user_model(x->user, &x->server->shelf), &lists, err));
    return exchange_answer(x, lists, err);
}

static gesso_status list_upscalers(exchange *x, gesso_error *err)
{
    return exchange_answer(x, a1111_upscalers(&x->server->shelf, false), err);
}

static gesso_status list_latent_upscalers(exchange *x, gesso_error *err)
{
    return exchange_answer(x, a1111_upscalers(&x->server->shelf, true), err);
}

/* A server without controls is like A1111 without the extension. */
static gesso_status check_extension(exchange *x, gesso_error *err)
{
    return folder_is_offered(x->server->shelf.settings, STORE_CONTROL)
               ? GESSO_OK
               : exchange_fail(x, 404, err, "this server was started without --control-net-dir");
}

static gesso_status list_controls(exchange *x, gesso_error *err)
{
    json_t *list;
    TRY(check_extension(x, err));
    TRY(a1111_control_models(&x->server->shelf, &list, err));
    return exchange_answer(x, list, err);
}

static gesso_status list_control_modules(exchange *x, gesso_error *err)
{
    TRY(check_extension(x, err));
    return exchange_answer(x, a1111_control_modules(), err);
}

static gesso_status show_control_version(exchange *x, gesso_error *err)
{
    TRY(check_extension(x, err));
    return exchange_answer(x, json_pack("{s:i}", "version", 3), err);
}

static gesso_status show_control_settings(exchange *x, gesso_error *err)
{
    TRY(check_extension(x, err));
    return exchange_answer(x, json_pack("{s:i}", "control_net_unit_count", GESSO_MAX_CONTROLS), err);
}

static gesso_status list_control_types(exchange *x, gesso_error *err)
{
    json_t *types;
    TRY(check_extension(x, err));
    TRY(a1111_control_types(&x->server->shelf, &types, err));
    return exchange_answer(x, types, err);
}

/* It needs no ControlNet, so any server answers it. */
static gesso_status detect(exchange *x, gesso_error *err)
{
    TRY(exchange_begin(x, TASK_PREPROCESS, err));
    TRY(a1111_read_detection(x->client, err));
    TRY(exchange_submit(x, err));
    json_t *images = json_array();
    for (int i = 0; i < x->task->made; i++)
        json_array_append_new(images, task_image_json());
    return exchange_answer(x, json_pack("{s:o, s:s}", "images", images, "info", "Success"), err);
}

static gesso_status check_detailer(exchange *x, gesso_error *err)
{
    return folder_is_offered(x->server->shelf.settings, STORE_DETECTOR)
               ? GESSO_OK
               : exchange_fail(x, 404, err, "this server was started without --ad-model-dir");
}

static gesso_status list_detectors(exchange *x, gesso_error *err)
{
    json_t *list;
    TRY(check_detailer(x, err));
    TRY(a1111_detailer_models(&x->server->shelf, &list, err));
    return exchange_answer(x, list, err);
}

/* That of the extension whose units are read. */
static gesso_status show_detailer_version(exchange *x, gesso_error *err)
{
    TRY(check_detailer(x, err));
    return exchange_answer(x, json_pack("{s:s}", "version", "26.2.0"), err);
}

/* Clients look here for the extensions that they may use. */
static gesso_status list_scripts(exchange *x, gesso_error *err)
{
    const job_settings *s = x->server->shelf.settings;
    json_t *names = json_pack("[s*, s*]", folder_is_offered(s, STORE_CONTROL) ? "controlnet" : NULL,
                              folder_is_offered(s, STORE_DETECTOR) ? "adetailer" : NULL);
    return exchange_answer(x, json_pack("{s:O, s:o}", "txt2img", names, "img2img", names), err);
}

const route sdapi_routes[] = {
    {"POST", "/sdapi/v1/txt2img", txt2img, ROUTE_JSON, NULL},
    {"POST", "/sdapi/v1/img2img", img2img, ROUTE_JSON, NULL},
    {"GET", "/sdapi/v1/progress", progress, 0, NULL},
    {"POST", "/sdapi/v1/interrupt", interrupt, 0, "{}"},
    {"GET", "/sdapi/v1/sd-models", list_models, 0, NULL},
    {"GET", "/sdapi/v1/options", show_options, 0, NULL},
    {"POST", "/sdapi/v1/options", set_options, ROUTE_JSON, NULL},
    {"POST", "/sdapi/v1/unload-checkpoint", unload, 0, "{}"},
    {"POST", "/sdapi/v1/reload-checkpoint", reload, 0, "{}"},
    {"POST", "/sdapi/v1/refresh-checkpoints", refresh_models, 0, NULL},
    {"POST", "/sdapi/v1/refresh-loras", NULL, 0, "{}"}, /* these two folders are read at each use */
    {"POST", "/sdapi/v1/refresh-embeddings", NULL, 0, "{}"},
    {"GET", "/sdapi/v1/samplers", list_samplers, 0, NULL},
    {"GET", "/sdapi/v1/schedulers", list_schedulers, 0, NULL},
    {"GET", "/sdapi/v1/loras", list_loras, 0, NULL},
    {"GET", "/sdapi/v1/upscalers", list_upscalers, 0, NULL},
    {"GET", "/sdapi/v1/latent-upscale-modes", list_latent_upscalers, 0, NULL},
    {"GET", "/sdapi/v1/sd-vae", NULL, 0, "[]"},
    {"GET", "/sdapi/v1/hypernetworks", NULL, 0, "[]"},
    {"GET", "/sdapi/v1/prompt-styles", NULL, 0, "[]"},
    {"GET", "/sdapi/v1/face-restorers", NULL, 0, "[]"},
    {"GET", "/sdapi/v1/scripts", list_scripts, 0, NULL},
    {"GET", "/sdapi/v1/embeddings", list_embeddings, 0, NULL},
    {"GET", "/controlnet/version", show_control_version, 0, NULL},
    {"GET", "/controlnet/settings", show_control_settings, 0, NULL},
    {"GET", "/controlnet/model_list", list_controls, 0, NULL},
    {"GET", "/controlnet/module_list", list_control_modules, 0, NULL},
    {"GET", "/controlnet/control_types", list_control_types, 0, NULL},
    {"POST", "/controlnet/detect", detect, ROUTE_JSON, NULL},
    {"GET", "/adetailer/v1/version", show_detailer_version, 0, NULL},
    {"GET", "/adetailer/v1/ad_model", list_detectors, 0, NULL},
    {0},
};
