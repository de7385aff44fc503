/* For people: a line on the job, a bar with the time left, and a line on the result. */
#include "common/display.h"

#include "base/system.h"
#include "common/log.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { BAR_CELLS = 30, PIPED_LINES = 10 };

static void planned(const display *d)
{
    if (d->index > 0)
        return;
    const int width = (int)json_number_at(d->report, "width"),
              height = (int)json_number_at(d->report, "height");
    const int steps = (int)json_number_at(d->report, "steps");
    int rounded_width, rounded_height;
    if (display_rounds(d, &rounded_width, &rounded_height))
        log_line(LOG_WARN, "%dx%d is rounded up to %dx%d, as this model needs multiples of %.0f",
                 d->request.width, d->request.height, rounded_width, rounded_height,
                 json_number_at(d->model, "size_multiple"));
    if (d->planned > 0)
        return;
    log_line(LOG_INFO, "%s on %s: %dx%d, %d step%s of %s, CFG %g", json_string_at(d->model, "title"),
             json_string_at(d->report, "backend"), width, height, steps, steps == 1 ? "" : "s",
             d->request.sampler, d->request.cfg_scale);
    display_plan(d);
}

static const char *stage_title(gesso_stage stage)
{
    switch (stage) {
    case GESSO_STAGE_LOAD: return "Loading";
    case GESSO_STAGE_ENCODE: return "Encoding";
    case GESSO_STAGE_SAMPLE: return "Sampling";
    case GESSO_STAGE_DECODE: return "Decoding";
    default: return "Working";
    }
}

/* A terminal has one line, drawn again and again. Elsewhere each tenth of the steps gets a plain line,
 * except in a batch of prompts. */
static void draw(const display *d, const gesso_progress *p)
{
    if (!log_shows(LOG_INFO))
        return;
    char bar[BAR_CELLS + 1], left[48] = "";
    display_bar(bar, BAR_CELLS, p, '=', '>');
    if (p->done > 0) {
        const long seconds = lround(ceil(p->seconds / p->done * (p->total - p->done)));
        snprintf(left, sizeof left, ", %ld:%02ld left", seconds / 60, seconds % 60);
    }
    char line[128];
    snprintf(line, sizeof line, "%-8s [%s] %d/%d%s%s", stage_title(p->stage), bar, p->done, p->total,
             p->stage == GESSO_STAGE_LOAD ? " MiB" : "", left);
    if (log_is_terminal())
        log_bar(false, "%s", line);
    else if (p->stage == GESSO_STAGE_SAMPLE && p->done > 0 && !d->is_of_batch &&
             (d->previous.done == 0 ||
              p->done * PIPED_LINES / p->total > d->previous.done * PIPED_LINES / p->total))
        log_line(LOG_INFO, "%s", line);
}

static void stage_ended(const display *d, const gesso_progress *p)
{
    (void)d;
    log_line(LOG_DEBUG, "%s took %.2f s", stage_title(p->stage), p->seconds);
}

static void made(const display *d)
{
    (void)d;
    log_erase_bar();
}

static void saved(const display *d, const char *path, bool success)
{
    char variation[48] = "";
    if (d->request.variation_strength > 0)
        snprintf(variation, sizeof variation, ", variation seed %" PRIu64, d->request.variation_seed);
    if (success)
        log_line(LOG_INFO, "Saved %s (seed %" PRIu64 "%s, %.1f s)", path, d->request.seed, variation,
                 os_seconds() - d->job_start);
}

const display_voice display_gesso = {
    .planned = planned,
    .stage_started = draw,
    .stage_advanced = draw,
    .stage_ended = stage_ended,
    .made = made,
    .saved = saved,
};
