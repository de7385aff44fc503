#include "common/display.h"

#include "common/log.h"
#include "request/prepared.h"

#include <math.h>
#include <string.h>

void display_turn_to(display *d, int picture)
{
    *request_batch_seed(&d->request) += (uint64_t)(d->first_index + picture - d->index);
    d->index = d->first_index + picture;
}

static void draw_trials(const gesso_progress *p)
{
    enum { CELLS = 30 };
    char bar[CELLS + 1];
    display_bar(bar, CELLS, &(gesso_progress){.done = p->trials_done, .total = p->trials_total}, '=', '>');
    if (log_shows(LOG_INFO) && log_is_terminal())
        log_bar(false, "Tuning   [%s] %d/%d, once for this card", bar, p->trials_done, p->trials_total);
}

/* In a stage with nothing to do, 0 of 0 is both the start and the end, however often it comes. */
bool display_follow(display *d, const display_voice *voice, const gesso_progress *p)
{
    static const display_voice silence;
    const unsigned stage_bit = 1U << p->stage;
    if (d->first_index + p->picture != d->followed) {
        if (d->stages_started && !(d->stages_ended & 1U << GESSO_STAGE_DECODE))
            return false;
        d->followed = d->first_index + p->picture;
        d->stages_started = d->stages_ended = 0;
    }
    voice = voice ? voice : &silence;
    display_turn_to(d, p->picture);
    if (!(d->stages_started & stage_bit)) {
        d->stages_started |= stage_bit;
        d->previous = (gesso_progress){0};
        if (voice->stage_started)
            voice->stage_started(d, p);
    }
    if (p->trials_total > 0 && voice->stage_advanced)
        draw_trials(p);
    if (p->done > d->previous.done) {
        if (voice->stage_advanced)
            voice->stage_advanced(d, p);
        d->previous = *p;
    }
    if (p->done == p->total && !(d->stages_ended & stage_bit) && voice->stage_ended)
        voice->stage_ended(d, p);
    d->stages_ended |= p->done == p->total ? stage_bit : 0;
    return true;
}

gesso_status display_read_report(display *d, const gesso_job *job, gesso_error *err)
{
    char *text;
    TRY(gesso_job_report(job, &text, err));
    json_decref(d->report);
    return json_take(text, &d->report, err);
}

void display_bar(char *bar, int cells, const gesso_progress *p, char fill, char head)
{
    const int filled = p->done < p->total ? (int)((int64_t)p->done * cells / p->total) : cells;
    memset(bar, ' ', (size_t)cells);
    memset(bar, fill, (size_t)filled);
    bar[filled] = head;
    bar[cells] = '\0';
}

bool display_rounds(const display *d, int *width, int *height)
{
    const gesso_request *r = &d->request;
    if (r->ad_only || (prepared_inpaints(r) && !r->mask_resize && !r->preprocess &&
                       !(r->hires_scale > 0))) /* it keeps its own size */
        return false;
    const int multiple = (int)fmax(json_number_at(d->model, "size_multiple"), 1);
    *width = (d->request.width + multiple - 1) / multiple * multiple;
    *height = (d->request.height + multiple - 1) / multiple * multiple;
    return *width != d->request.width || *height != d->request.height;
}

void display_variant(const json_t *model)
{
    const char *source = json_string_at(model, "variant_source");
    log_line(LOG_INFO, "variant %s: %s%s", json_string_at(model, "variant"),
             *source ? "known from " : "assumed, as nothing tells. --variant names another.", source);
    if (strcmp(json_string_at(model, "prediction"), "v") == 0)
        log_line(LOG_INFO, "v-prediction: known from %s", json_string_at(model, "prediction_source"));
}

void display_plan(const display *d)
{
    display_variant(d->model);
    const json_t *parts = json_object_get(d->model, "parts");
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        if (strcmp(json_string_at(part, "device"), json_string_at(d->report, "backend")) == 0 &&
            strcmp(d->settings->engine.device, "auto") == 0) {
            log_line(LOG_INFO, "auto chose the device %s (%s)", json_string_at(part, "device"),
                     json_string_at(part, "device_description"));
            break;
        }
    }
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        log_line(LOG_DEBUG, "%s: '%s' on %s (%s) in %s", json_string_at(part, "role"),
                 json_string_at(part, "path"), json_string_at(part, "device"),
                 json_string_at(part, "device_description"), json_string_at(part, "compute_type"));
    }
    log_line(LOG_DEBUG, "planned %.0f MiB of device memory; tokens in the prompt: %.0f",
             ceil(ldexp(json_number_at(d->report, "planned_device_bytes"), -20)),
             json_number_at(d->report, "prompt_tokens"));
}
