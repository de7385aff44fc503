/* From the settings' lists to a request's detailers. The nth of each list belongs to the nth detector. */
#include "request/prepared.h"

#include "base/file.h"
#include "base/str.h"
#include "request/folder.h"

#include <stdio.h>
#include <string.h>

static const char *text_at(const settings_list *list, int index)
{
    return index < list->count ? list->items[index] : NULL;
}

/* A name in the folder of detectors; or from the user, any path or a name of `gesso pull`. */
static gesso_status find_detector(prepared_job *job, const char *name, const char **path, gesso_error *err)
{
    const job_settings *s = job->settings;
    const bool is_trusted = SETTINGS_TRUST(s, detailer.files);
    *path = is_trusted && file_exists(name) ? name : NULL;
    if (!*path && file_stays_inside(name))
        TRY(folder_find(s, STORE_DETECTOR, &job->memory, name, path, err));
    if (!*path && !is_trusted)
        return err_fail(err, GESSO_BAD_ARGUMENT, "`ad_model`: '%.200s' is not in `detector_folder`", name);
    if (*path)
        return GESSO_OK;
    *path = name;
    return prepared_find_extra(job, STORE_DETECTOR, path, err);
}

/* A client may not pass the server's limit on steps in this way either. */
static gesso_status check_steps(const job_settings *s, const char *args, gesso_error *err)
{
    for (const char *at = args; (at = strstr(at, "steps")) != NULL;) {
        char number[PARSE_WORD_BYTES];
        at += strlen("steps");
        at += strspn(at, " =");
        snprintf(number, sizeof number, "%.*s", (int)strcspn(at, " ,;"), at);
        TRY(parse_int("the detailer's steps", number, 0, s->manners->most_steps, &(int){0}, err));
    }
    return GESSO_OK;
}

/* As in stable-diffusion.cpp, a single detector takes every use of the option. */
static gesso_status take_arguments(prepared_job *job, int index, const char **args, gesso_error *err)
{
    const job_settings *s = job->settings;
    const settings_detailers *lists = &s->detailer;
    *args = text_at(&lists->args, index);
    for (int i = 1; i < lists->args.count && lists->files.count == 1; i++)
        if (!(*args = str_format(&job->memory, "%s,%s", *args, lists->args.items[i])))
            return err_no_memory(err);
    return *args && SETTINGS_ORIGIN(s, detailer.args) == ORIGIN_CLIENT ? check_steps(s, *args, err)
                                                                       : GESSO_OK;
}

void detailers_take_prompts(prepared_job *job)
{
    const settings_detailers *lists = &job->settings->detailer;
    for (int i = 0; i < lists->files.count; i++) {
        job->detailers[i].prompt = text_at(&lists->prompts, i);
        job->detailers[i].negative_prompt = text_at(&lists->negative_prompts, i);
    }
}

gesso_status detailers_load(prepared_job *job, gesso_error *err)
{
    const settings_detailers *lists = &job->settings->detailer;
    const int count = lists->files.count;
    if (count > 0 && (MAX(lists->prompts.count, lists->negative_prompts.count) > count ||
                      (count > 1 && lists->args.count > count)))
        return err_fail(
            err, GESSO_BAD_ARGUMENT,
            "`ad_prompt`, `ad_negative_prompt` and `extra_ad_args` are each given at most once for "
            "each `ad_model`");
    detailers_take_prompts(job);
    for (int i = 0; i < count; i++) {
        gesso_detailer *added = &job->detailers[i];
        TRY(find_detector(job, lists->files.items[i], &added->detector, err));
        TRY(take_arguments(job, i, &added->args, err));
    }
    return GESSO_OK;
}

bool detailers_have_tags(const job_settings *s)
{
    bool has_tags = false;
    for (int i = 0; i < s->detailer.prompts.count && s->detailer.files.count > 0; i++)
        has_tags |=
            strstr(s->detailer.prompts.items[i], "<lora:") || strstr(s->detailer.prompts.items[i], "<lyco:");
    return has_tags;
}

/* A picture that is only detailed is resized only on request. stable-diffusion.cpp repaints its regions at
 * the picture's own size and at `strength`. */
void detailers_describe(prepared_job *job)
{
    const job_settings *s = job->settings;
    gesso_request *r = &job->request;
    r->detailers = job->detailers;
    r->detailer_count = s->detailer.files.count;
    if (!r->ad_only)
        return;
    r->mask_resize = s->request.width || s->request.height;
    if (r->init_image && !r->mask_resize) {
        r->width = r->init_image->width;
        r->height = r->init_image->height;
    }
    if (!SETTINGS_ORIGIN(s, request.ad_strength) &&
        (s->sd_cpp_defaults || SETTINGS_ORIGIN(s, request.strength)))
        r->ad_strength = r->strength;
    if (!SETTINGS_ORIGIN(s, request.ad_size) && s->sd_cpp_defaults)
        r->ad_size = 0;
}
