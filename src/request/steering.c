/* From the settings' lists to a request's controls, regions and outpainting. The nth of each list belongs
 * together. */
#include "request/prepared.h"

#include "base/str.h"
#include "store/extras.h"
#include "store/library.h"

#include <math.h>
#include <stdio.h>

static const char *word_at(const settings_list *list, int index)
{
    return index < list->count && strcmp(list->items[index], "none") != 0 ? list->items[index] : NULL;
}

/* It was checked as it was set. */
static float number_at(const settings_list *list, int index, float usual)
{
    double number = usual;
    if (index < list->count)
        (void)parse_real("", list->items[index], -INFINITY, INFINITY, &number, NULL);
    return (float)number;
}

static const option *row_of(const job_settings *s, const settings_list *list)
{
    FOR_EACH_OPTION(row)
        if (settings_field(s, row) == list)
            return row;
    return NULL;
}

/* NULL for none. */
static gesso_status image_at(prepared_job *job, const settings_list *list, int index, gesso_colours colours,
                             const gesso_image **image, gesso_error *err)
{
    char label[STR_ITEM_BYTES];
    const gesso_picture *picture = index < list->count ? list->pictures[index] : NULL;
    snprintf(label, sizeof label, "`%s`", row_of(job->settings, list)->name);
    TRY(prepared_load_picture(job, label, word_at(list, index), colours, &picture, err));
    *image = picture ? &picture->image : NULL;
    return GESSO_OK;
}

/* A value without its control would change nothing. */
static gesso_status check_lengths(const job_settings *s, const settings_list *const *lists, size_t list_count,
                                  int most, const char *leader, gesso_error *err)
{
    for (size_t i = 0; i < list_count; i++)
        if (lists[i]->count > most)
            return err_fail(err, GESSO_BAD_ARGUMENT, "`%s` is given %d times, but `%s` only %d",
                            row_of(s, lists[i])->name, lists[i]->count, leader, most);
    return GESSO_OK;
}

/* ---- Controls ---- */

static gesso_status add_control(prepared_job *job, const settings_controls *lists, int index,
                                gesso_error *err)
{
    const job_settings *s = job->settings;
    const bool is_net = lists == &s->control, has_file = index < lists->files.count;
    gesso_control added = {
        .path = has_file ? lists->files.items[index] : NULL,
        .type = word_at(&lists->types, index),
        .preprocessor = is_net && s->canny ? "canny" : word_at(&lists->preprocessors, index),
        .strength = number_at(&lists->strengths, index, is_net && has_file && s->sd_cpp_defaults ? 0.9F : 1),
        .start = number_at(&lists->starts, index, 0),
        .end = number_at(&lists->ends, index, 1)};
    TRY(image_at(job, &lists->images, index, settings_colours(s, GESSO_COLOURS_SRGB), &added.image, err));
    TRY(image_at(job, &lists->masks, index, GESSO_COLOURS_IGNORED, &added.mask, err));
    const bool repaints = added.type && strcmp(added.type, "repaint") == 0 && (job->mask || s->outpaint);
    if (s->is_request && !added.image && !repaints) /* a server's control waits for a client's picture */
        return GESSO_OK;
    if (s->is_request && !has_file) /* clients send a strength whatever the model */
        added.strength = 1;
    const char *name = added.path;
    TRY(prepared_find_extra(job, STORE_CONTROL, &added.path, err));
    if (!job->clip_vision && added.path != name && extras_named(name))
        job->clip_vision = extras_named(name)->vision;
    job->controls[job->control_count++] = added;
    return GESSO_OK;
}

/* A picture without a file is for a model that takes one itself. */
static gesso_status add_controls(prepared_job *job, const settings_controls *lists, gesso_error *err)
{
    const job_settings *s = job->settings;
    const bool is_net = lists == &s->control;
    const char *leader = row_of(s, &lists->files)->name;
    const settings_list *const followers[] = {&lists->images,       &lists->masks, &lists->strengths,
                                              &lists->starts,       &lists->ends,  &lists->types,
                                              &lists->preprocessors};
    const int count = MAX(lists->files.count, is_net && lists->images.count > 0);
    if (count == 0 && lists->images.count > 0)
        return err_fail(err, GESSO_BAD_ARGUMENT, "`ip_adapter_image` needs `ip_adapter`");
    if (count > 0)
        TRY(check_lengths(s, followers, COUNT(followers), count, leader, err));
    for (int i = 0; i < count; i++)
        TRY(add_control(job, lists, i, err));
    return GESSO_OK;
}

/* ---- Regions ---- */

bool steering_read_box(const char *text, gesso_region *region)
{
    int *const numbers[] = {&region->left, &region->top, &region->width, &region->height};
    char word[STR_ITEM_BYTES];
    for (size_t i = 0; i < COUNT(numbers); i++) {
        const size_t bytes = strcspn(text, ",");
        snprintf(word, sizeof word, "%.*s", (int)MIN(bytes, sizeof word), text);
        if (parse_int("", word, INT32_MIN, INT32_MAX, numbers[i], NULL) != GESSO_OK ||
            !text[bytes] != (i + 1 == COUNT(numbers)))
            return false;
        text += bytes + (text[bytes] != '\0');
    }
    return true;
}

static gesso_status add_regions(prepared_job *job, gesso_error *err)
{
    const job_settings *s = job->settings;
    const settings_list *const followers[] = {&s->region_prompts, &s->region_weights};
    TRY(check_lengths(s, followers, COUNT(followers), s->regions.count, "regions", err));
    if (s->region_prompts.count < s->regions.count)
        return err_fail(err, GESSO_BAD_ARGUMENT, "each `regions` needs its `region_prompts`");
    for (; job->region_count < s->regions.count; job->region_count++) {
        const int i = job->region_count;
        gesso_region *added = &job->regions[i];
        *added = (gesso_region){s->region_prompts.items[i], .weight = number_at(&s->region_weights, i, 1)};
        if (!steering_read_box(s->regions.items[i], added))
            TRY(image_at(job, &s->regions, i, GESSO_COLOURS_IGNORED, &added->mask, err));
    }
    return GESSO_OK;
}

/* ---- Outpainting ---- */

static gesso_status read_outpaint(const char *list, int pixels[PREPARED_SIDES], gesso_error *err)
{
    static const char *const sides[PREPARED_SIDES] = {"left", "right", "top", "bottom"};
    while (*list) {
        parse_entry e;
        TRY(parse_next_entry("`outpaint`", &list, &e, err));
        bool is_known = false;
        for (size_t i = 0; i < COUNT(sides); i++) {
            if (strcmp(e.key, sides[i]) != 0 && strcmp(e.key, "all") != 0)
                continue;
            TRY(parse_int("`outpaint`", e.value, 0, SETTINGS_MOST_SIDE, &pixels[i], err));
            is_known = true;
        }
        if (!is_known)
            return err_fail(err, GESSO_BAD_ARGUMENT,
                            "`outpaint`: '%s' is not left, right, top, bottom or all", e.key);
    }
    if (pixels[PREPARED_LEFT] + pixels[PREPARED_RIGHT] + pixels[PREPARED_TOP] + pixels[PREPARED_BOTTOM] == 0)
        return err_fail(err, GESSO_BAD_ARGUMENT, "`outpaint` adds no pixels. Give a side, as in left=256.");
    return GESSO_OK;
}

/* Those that the controls need, and that no option names. */
static gesso_status find_helpers(prepared_job *job, gesso_error *err)
{
    const job_settings *s = job->settings;
    for (const gesso_control *c = job->controls; s->uses_library && c < job->controls + job->control_count;
         c++) {
        if (!job->clip_vision && c->path)
            TRY(library_find_image_encoder(s->models_folder, &s->listener, c->path, &job->memory,
                                           &job->clip_vision, err));
        if (!job->depth_model && c->preprocessor && util_starts_with(c->preprocessor, "depth"))
            TRY(library_find_depth_model(s->models_folder, &s->listener, &job->memory, &job->depth_model,
                                         err));
    }
    return GESSO_OK;
}

gesso_status steering_load(prepared_job *job, gesso_error *err)
{
    if (job->settings->outpaint)
        TRY(read_outpaint(job->settings->outpaint, job->outpaint, err));
    job->clip_vision = job->settings->request.clip_vision;
    TRY(add_controls(job, &job->settings->control, err));
    TRY(add_controls(job, &job->settings->ip_adapter, err));
    TRY(prepared_find_extra(job, STORE_CLIP_VISION, &job->clip_vision, err));
    job->depth_model =
        job->settings->control.preprocessors.count > 0 ? job->settings->request.depth_model : NULL;
    TRY(prepared_find_extra(job, STORE_DEPTH_MODEL, &job->depth_model, err));
    TRY(find_helpers(job, err));
    return add_regions(job, err);
}
