/* One engine, and one job for each picture. */
#include "cli/commands.h"

#include "cli/display.h"
#include "cli/output.h"
#include "cli/signals.h"
#include "common/log.h"
#include "common/metadata.h"
#include "common/settings.h"

#include <stdlib.h>

typedef struct run {
    display d;
    const display_voice *voice;
    gesso_engine *engine;
    json_t *result;                        /* what --json prints */
    unsigned stages_started, stages_ended; /* of the present job, a bit for each */
} run;

#define SAY(r, event, ...)                  \
    do {                                    \
        if ((r)->voice->event)              \
            (r)->voice->event(__VA_ARGS__); \
    } while (0)

/* In a stage with nothing to do, 0 of 0 is both the start and the end, however often it comes. */
static void on_progress(const gesso_progress *p, void *user)
{
    run *r = user;
    const unsigned stage_bit = 1U << p->stage;
    if (!(r->stages_started & stage_bit)) {
        r->stages_started |= stage_bit;
        r->d.previous = (gesso_progress){0};
        SAY(r, stage_started, &r->d, p);
    }
    if (p->done > r->d.previous.done) {
        SAY(r, stage_advanced, &r->d, p);
        r->d.previous = *p;
    }
    if (p->done == p->total && !(r->stages_ended & stage_bit)) {
        r->stages_ended |= stage_bit;
        SAY(r, stage_ended, &r->d, p);
    }
}

/* gesso bench keeps its picture only if asked to. */
static int pictures_to_save(const app_options *o)
{
    return o->command == APP_BENCH && !o->output ? 0 : o->batch_count;
}

static gesso_status update_report(run *r, const gesso_job *job, gesso_error *err)
{
    char *text;
    APP_TRY(gesso_job_report(job, &text, err));
    json_decref(r->d.report);
    return app_json_take(text, &r->d.report, err);
}

static gesso_status save_picture(run *r, const gesso_job *job, gesso_error *err)
{
    const app_options *o = r->d.options;
    char path[PATH_MAX], *parameters = NULL;
    APP_TRY(output_name(o, r->d.index, path, err));
    gesso_status status =
        o->no_metadata ? GESSO_OK : metadata_format(o, &r->d.request, r->d.report, &parameters, err);
    if (status == GESSO_OK)
        status = output_save_picture(path, gesso_job_image(job), parameters, err);
    free(parameters);
    SAY(r, saved, &r->d, path, status == GESSO_OK);
    APP_TRY(status);
    r->d.saved++;
    if (o->json && o->command == APP_RUN &&
        json_array_append_new(json_object_get(r->result, "images"),
                              json_pack("{s:o, s:O}", "path", app_json_text(path), "report", r->d.report)) !=
            0)
        return app_no_memory(err);
    return GESSO_OK;
}

static gesso_status save_files(run *r, const gesso_job *job, gesso_error *err)
{
    const app_options *o = r->d.options;
    if (pictures_to_save(o) > 0)
        APP_TRY(save_picture(r, job, err));
    return o->report ? output_save_json(o->report, r->d.report, err) : GESSO_OK;
}

/* For gesso plan and gesso bench. */
static gesso_status measure(run *r, gesso_job *job, gesso_error *err)
{
    const app_options *o = r->d.options;
    char *text;
    APP_TRY(o->command == APP_PLAN ? gesso_job_explain(job, &text, err)
                                   : gesso_job_bench(job, o->repeats, &text, err));
    json_decref(r->result);
    return app_json_take(text, &r->result, err);
}

static gesso_status run_job(run *r, gesso_job *job, gesso_error *err)
{
    APP_TRY(update_report(r, job, err));
    SAY(r, planned, &r->d);
    if (r->d.options->command == APP_PLAN)
        return measure(r, job, err);
    APP_TRY(r->d.options->command == APP_BENCH ? measure(r, job, err) : gesso_job_run(job, err));
    APP_TRY(update_report(r, job, err));
    SAY(r, made, &r->d);

    signals_set_writing(true);
    const gesso_status status = save_files(r, job, err);
    signals_set_writing(false);
    return status;
}

static gesso_status run_batch(run *r, gesso_error *err)
{
    const app_options *o = r->d.options;
    if (o->prompt && !*o->prompt)
        log_line(LOG_WARN, "the prompt is empty");
    r->d.request = settings_request(o, r->engine);
    r->d.request.on_progress = o->command == APP_BENCH ? NULL : on_progress;
    r->d.request.user = r;
    r->d.run_start = app_seconds();
    const int jobs = o->command == APP_PLAN ? 1 : o->batch_count;
    for (; r->d.index < jobs; r->d.index++, r->d.request.seed++) {
        gesso_job *job;
        r->d.job_start = app_seconds();
        r->stages_started = r->stages_ended = 0;
        APP_TRY(gesso_job_create(r->engine, &r->d.request, &job, err));
        signals_watch(job);
        const gesso_status status = run_job(r, job, err);
        signals_watch(NULL);
        gesso_job_destroy(job);
        APP_TRY(status);
    }
    return command_show(o, r->result,
                        o->command == APP_BENCH  ? command_print_bench
                        : o->command == APP_PLAN ? command_print_plan
                                                 : NULL,
                        err);
}

gesso_status command_generate(const app_options *o, int *saved, gesso_error *err)
{
    signals_install(o);
    if (o->command != APP_PLAN)
        APP_TRY(output_check(o, pictures_to_save(o), err));

    run r = {
        .d.options = o,
        .voice = o->command == APP_SD_CLI ? &display_sd_cli : &display_gesso,
        .result = json_pack("{s:[]}", "images"),
    };
    json_t *model = NULL;
    SAY(&r, opening, &r.d);
    gesso_status status = settings_open_engine(o, &r.engine, &model, err);
    r.d.model = model;
    if (status == GESSO_OK)
        status = run_batch(&r, err);
    SAY(&r, closing, &r.d);
    *saved = r.d.saved;

    gesso_engine_close(r.engine);
    json_decref(r.d.report);
    json_decref(r.result);
    json_decref(model);
    return status;
}
