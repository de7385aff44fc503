/* gesso preprocess. */
#include "cli/commands.h"

#include "cli/output.h"
#include "common/log.h"
#include "common/signals.h"
#include "request/maps.h"

static gesso_status run_and_save(const app_options *o, gesso_job *job, gesso_error *err)
{
    char path[PATH_MAX] = "";
    signals_watch(job);
    gesso_status status = signals_check_files(gesso_job_run(job, err), err);
    signals_watch(NULL);
    TRY(status);
    signals_set_writing(true);
    status = output_save(o, 0, NULL, gesso_job_picture(job), path, err);
    signals_set_writing(false);
    if (status == GESSO_OK)
        log_line(LOG_INFO, "Saved %s", path);
    return status;
}

gesso_status command_preprocess(const app_options *o, gesso_error *err)
{
    gesso_picture *picture;
    gesso_job *job;
    TRY(output_check(o, err));
    TRY(gesso_picture_load(o->settings.engine.model, GESSO_COLOURS_SRGB, INT64_MAX, &picture, err));
    gesso_status status = maps_plan(&o->settings, NULL, picture, 0, 0, &job, err);
    gesso_picture_free(picture);
    if (status == GESSO_OK)
        status = run_and_save(o, job, err);
    gesso_job_destroy(job);
    return status;
}
