#include "cli/session.h"

#include "base/system.h"
#include "cli/output.h"
#include "common/log.h"
#include "common/signals.h"
#include "request/metadata.h"
#include "request/settings.h"

#include <stdlib.h>

#define SAY(s, event, ...)                  \
    do {                                    \
        if ((s)->voice->event)              \
            (s)->voice->event(__VA_ARGS__); \
    } while (0)

static void on_progress(const gesso_progress *p, void *user)
{
    session *s = user;
    if (p->done == p->total)
        preview_erase(&s->preview);
    display_follow(&s->d, s->voice, p);

    /* The last stage counts the networks that run, and the upscaler's turns end it. */
    const gesso_request *r = &s->d.request;
    if (s->voice == &display_sd_cli && r->upscale_model && p->stage == GESSO_STAGE_DECODE &&
        p->done == p->total - r->upscale_repeats)
        log_line(LOG_INFO, "upscaling from the first size");
}

static void on_preview(const gesso_image *image, int step, void *user)
{
    session *s = user;
    (void)step;
    preview_show(&s->preview, image);
}

/* Every picture of a job would bring the same ones. */
static void on_warning(const char *message, void *user)
{
    session *s = user;
    preview_erase(&s->preview);
    if (!s->has_run)
        log_line(LOG_WARN, "%s", message);
}

/* A batch prints a line of JSON for each picture, so that nothing piles up. */
static gesso_status list_picture(session *s, const char *path, gesso_error *err)
{
    const app_options *o = s->options;
    json_t *item = json_pack(
        "{s:o, s:o*, s:o*, s:O}", "path", json_text(path), "line", o->line ? json_integer(o->line) : NULL,
        "prompt", s->described->unpicked ? json_text(s->described->settings->request.prompt) : NULL, "report",
        s->d.report);
    if (!item)
        return err_no_memory(err);
    if (!o->line)
        return json_array_append_new(json_object_get(s->result, "images"), item) == 0 ? GESSO_OK
                                                                                      : err_no_memory(err);
    output_print_json(stdout, item, false);
    json_decref(item);
    return GESSO_OK;
}

static gesso_status save_picture(session *s, gesso_job *job, gesso_error *err)
{
    const app_options *o = s->options;
    gesso_picture picture = *gesso_job_picture(job);
    char path[PATH_MAX], *parameters = NULL;
    TRY(output_name(o, s->d.index, path, err));
    gesso_status status = o->settings.no_metadata ? GESSO_OK
                                                  : metadata_format(s->described->settings, &s->d.request,
                                                                    s->d.report, &parameters, err);
    picture.parameters = parameters;
    output_warn_of_lost_alpha(&picture, path);
    if (status == GESSO_OK)
        status = s->journal ? journal_save(s->journal, path, job, &picture, err)
                            : output_save(o, s->numbers[s->d.index], job, &picture, path, err);
    free(parameters);
    SAY(s, saved, &s->d, path, status == GESSO_OK);
    TRY(status);
    s->d.saved++;
    if (s->described->unpicked)
        log_line(LOG_INFO, "Prompt: %s", s->described->settings->request.prompt);
    if (s->on_saved)
        s->on_saved(s, gesso_job_image(job));
    return o->json && o->command == APP_RUN ? list_picture(s, path, err) : GESSO_OK;
}

/* After anything that read weights. */
static gesso_status check_files(session *s, gesso_status status, gesso_error *err)
{
    status = signals_check_files(status, err);
    s->cannot_go_on |= signals_losses() > 0 ||
                       (status == GESSO_IO_ERROR && gesso_engine_check_files(s->engine, NULL) != GESSO_OK);
    return status;
}

static gesso_status take_picture(session *s, gesso_job *job, int picture, gesso_error *err)
{
    const app_options *o = s->options;
    TRY(display_read_report(&s->d, job, err));
    display_turn_to(&s->d, picture);
    s->d.made++;
    s->has_run = true;
    SAY(s, made, &s->d);
    signals_set_writing(true);
    gesso_status status = output_count(o) > 0 ? save_picture(s, job, err) : GESSO_OK;
    if (status == GESSO_OK && o->report)
        status = output_save_json(o->report, s->d.report, err);
    signals_set_writing(false);
    s->cannot_go_on = status != GESSO_OK;
    s->d.job_start = os_seconds();
    return status;
}

static gesso_status on_result(gesso_job *job, int picture, void *user, gesso_error *err)
{
    session *s = user;
    preview_erase(&s->preview);
    TRY(check_files(s, GESSO_OK, err));
    return take_picture(s, job, picture, err);
}

/* A picture that could not be enlarged is saved as it is, except in a batch, which will make it again. */
static void save_rescued(session *s, gesso_job *job)
{
    gesso_error ignored; /* the first failure is the one to report */
    for (int picture; !s->journal && (picture = gesso_job_rescue(job)) >= 0;) {
        log_line(LOG_WARN, "the picture keeps its first size");
        (void)take_picture(s, job, picture, &ignored);
    }
}

/* For gesso plan and gesso bench. */
static gesso_status measure(session *s, gesso_job *job, gesso_error *err)
{
    const app_options *o = s->options;
    char *text;
    TRY(o->command == APP_PLAN ? gesso_job_explain(job, &text, err)
                               : gesso_job_bench(job, o->repeats, &text, err));
    json_decref(s->result);
    return json_take(text, &s->result, err);
}

static gesso_status run_job(session *s, gesso_job *job, gesso_error *err)
{
    const app_command command = s->options->command;
    TRY(display_read_report(&s->d, job, err));
    SAY(s, planned, &s->d);
    s->d.planned++;
    s->d.stages_started = s->d.stages_ended = 0;
    if (command == APP_PLAN)
        return measure(s, job, err);
    signals_watch(job);
    gesso_status status = command == APP_BENCH ? measure(s, job, err) : gesso_job_run(job, err);
    if (status == GESSO_OK && command == APP_BENCH)
        status = on_result(job, 0, s, err);
    signals_watch(NULL);
    preview_erase(&s->preview);
    save_rescued(s, job);
    return check_files(s, status, err);
}

/* One run makes all the pictures, on all the cards. But a journal may have some already, so there each has a
 * run of its own. They are still runs of one job, which keeps its LoRAs whatever becomes of their files,
 * unless each has its own prompt. */
static gesso_status make_pictures(session *s, prepared_job *described, gesso_error *err)
{
    const int runs = s->journal ? described->request.batch_count : prepared_runs(described);
    gesso_job *job = NULL;
    gesso_status status = GESSO_OK;
    s->d.request.batch_count /= runs;
    for (s->d.first_index = 0; s->d.first_index < runs && status == GESSO_OK; s->d.first_index++) {
        bool done = false;
        s->d.job_start = os_seconds();
        display_turn_to(&s->d, 0);
        if (s->d.first_index > 0 && prepared_runs(described) > 1) {
            gesso_job_destroy(job);
            job = NULL;
            status = prepared_pick(described, s->d.index, &s->d.request, err);
        }
        if (status == GESSO_OK && s->journal)
            status = journal_look_up(s->journal, s->options, described, s->d.index, &done, err);
        if (status == GESSO_OK && !done && !job)
            status = check_files(s, gesso_job_create(s->engine, &s->d.request, &job, err), err);
        if (s->d.first_index == runs - 1) /* the journal reads them for each look-up */
            prepared_drop_pictures(described);
        if (status == GESSO_OK && !done) {
            gesso_job_set_seed(job, *request_batch_seed(&s->d.request));
            status = run_job(s, job, err);
        }
    }
    gesso_job_destroy(job);
    return status;
}

gesso_status session_run(session *s, const app_options *given, prepared_job *job, gesso_error *err)
{
    app_options named = *given;
    const app_options *o = &named;
    named.named = &s->d.request;
    const app_options *usual = s->options;
    gesso_request *r = &s->d.request;
    TRY(prepared_describe(job, s->engine, s->model, err));
    *r = job->request;
    r->output_format = output_format_of(o->output ? o->output : "");
    r->on_progress = o->command == APP_BENCH ? NULL : on_progress;
    r->on_result = o->command == APP_BENCH ? NULL : on_result;
    r->on_preview = on_preview;
    r->on_warning = on_warning;
    r->user = s;
    s->numbers = mem_arena_alloc(&job->memory, (size_t)r->batch_count, sizeof *s->numbers);
    if (!s->numbers)
        return err_no_memory(err);
    if (o->command != APP_PLAN)
        TRY(output_choose_numbers(o, s->numbers, err));

    s->options = o;
    s->described = job;
    s->d.settings = &o->settings;
    s->d.run_start = os_seconds();
    s->d.index = s->d.made = 0;
    s->has_run = false;
    const gesso_status status = make_pictures(s, job, err);
    s->options = usual;
    s->d.settings = &usual->settings;
    return status;
}

gesso_status session_open(session *s, const app_options *o, gesso_error *err)
{
    s->options = o;
    s->d = (display){.settings = &o->settings, .is_of_batch = o->prompts != NULL};
    s->voice = o->settings.manners->peer_wording ? &display_sd_cli : &display_gesso;
    s->result = json_pack("{s:[]}", "images");
    TRY(preview_start(&s->preview, o, err));
    SAY(s, opening, &s->d);
    TRY(settings_open_engine(&o->settings, &s->engine, &s->model, err));
    s->d.model = s->model;
    return GESSO_OK;
}

void session_close(session *s)
{
    if (s->voice)
        SAY(s, closing, &s->d);

    gesso_engine_close(s->engine);
    json_decref(s->d.report);
    json_decref(s->result);
    json_decref(s->model);
}
