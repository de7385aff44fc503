/* Plans a job, or refuses it with remedies. Each remedy has been planned, so it holds. */
#include "base/system.h"
#include "workflow/job.h"

enum { SMALLEST_ADVISED_SIDE = 64 };

/* Plans near the edge of what fits have many small ops. So that a refusal is quick, each search for advice
 * keeps what it has found once it has planned this many. */
enum { SEARCH_EFFORT = 40000 };

#define GIB (1024 * MIB)
#define BOUNDLESS_BYTES (1024 * GIB)

/* A job that does not fit, and the memory that it is short of. */
typedef struct shortage {
    gesso_job *job;
    run_device *gpu; /* NULL if it is the host's */
    int short_of;
} shortage;

static int64_t effort(const gesso_runtime *rt)
{
    int64_t ops = 0;
    for (size_t i = 0; i < rt->device_count; i++)
        ops += rt->devices[i].run.planning_effort;
    return ops;
}

/* ---- Trying other limits ---- */

/* As the options have them. */
typedef struct limits {
    int64_t device_bytes, buffer_bytes, host_bytes;
} limits;

static limits limits_of(const gesso_runtime *rt)
{
    return (limits){rt->options.max_device_bytes, rt->options.max_buffer_bytes, rt->host.cap_bytes};
}

/* Returns whether matrices are now cut otherwise, which changes the graphs. */
static bool set_limits(gesso_runtime *rt, limits l)
{
    bool changes_graphs = false;
    rt->host.cap_bytes = l.host_bytes;
    for (size_t i = 0; i < rt->device_count; i++) {
        run_device *d = &rt->devices[i].run;
        int64_t piece_bytes = d->piece_bytes;
        run_set_caps(d, (run_caps){l.device_bytes, l.buffer_bytes, &rt->host});
        changes_graphs |= d->piece_bytes != piece_bytes;
    }
    return changes_graphs;
}

static bool apply_limits(gesso_job *job, limits l)
{
    return !set_limits(job->runtime, l) || job_build(job, NULL) == GESSO_OK;
}

static int64_t *amount_in(const shortage *s, job_budget *budget)
{
    return s->gpu ? &budget->device_bytes[s->short_of] : &budget->host_bytes;
}

static bool fits_with(const shortage *s, int64_t bytes)
{
    job_budget budget = s->job->budget;
    int short_of;
    *amount_in(s, &budget) = bytes;
    return job_fit(s->job, &budget, &short_of, NULL) == GESSO_OK;
}

/* ---- More memory ---- */

/* Advice is in hundredths of a GiB, and is tried as it will be typed. */
static int64_t from_hundredths(int64_t hundredths)
{
    return hundredths * GIB / 100;
}

static bool fits_under_cap(const shortage *s, limits l, int64_t hundredths)
{
    int64_t *cap_bytes = s->gpu ? &l.device_bytes : &l.host_bytes;
    *cap_bytes = *cap_bytes > 0 ? from_hundredths(hundredths) : *cap_bytes;
    return apply_limits(s->job, l) && fits_with(s, from_hundredths(hundredths));
}

/* An amount with which the job was planned, or 0. The search starts from the roomiest plan, and bisects until
 * it is within a quarter of an amount that is too little, or has run out of effort. */
static int64_t find_enough(const shortage *s, limits given)
{
    gesso_job *job = s->job;
    if (!fits_with(s, BOUNDLESS_BYTES))
        return 0;
    int64_t fixed = (s->gpu ? s->gpu->be->info.overhead_bytes : job_host_base_bytes(job)) * 100 / GIB;
    int64_t roomiest =
        (s->gpu ? job->layouts[s->short_of].floor_bytes : job_host_need_bytes(job)) * 100 / GIB;
    int64_t too_little = MAX(*amount_in(s, &job->budget) * 100 / GIB, fixed);
    int64_t enough = MAX(roomiest, too_little) + 1;
    while (!fits_under_cap(s, given, enough)) {
        too_little = enough;
        enough += (enough - fixed) / 2 + 1;
        if (from_hundredths(enough) > BOUNDLESS_BYTES)
            return 0;
    }
    const int64_t end = effort(job->runtime) + SEARCH_EFFORT;
    while (enough - too_little > MAX((too_little - fixed) / 4, 1) && effort(job->runtime) < end) {
        int64_t middle = (too_little + enough) / 2;
        if (fits_under_cap(s, given, middle))
            enough = middle;
        else
            too_little = middle;
    }
    return enough;
}

static bool fits_under(gesso_job *job, limits l)
{
    int short_of;
    if (!apply_limits(job, l))
        return false;
    job_budget budget = job_current_budget(job);
    return job_fit(job, &budget, &short_of, NULL) == GESSO_OK;
}

/* The setting without which the job was planned, or NULL. */
static const char *find_needless_limit(gesso_job *job, limits given)
{
    if (given.buffer_bytes > 0 && fits_under(job, (limits){given.device_bytes, 0, given.host_bytes}))
        return "`max_buffer_bytes`";
    if (given.host_bytes > 0 && fits_under(job, (limits){given.device_bytes, given.buffer_bytes, 0}))
        return "`max_host_bytes`";
    return NULL;
}

/* ---- A smaller picture ---- */

/* 3/4, 1/2, 3/8, 1/4, ... of the job's size. */
static model_size shrunk(const gesso_job *job, int turn)
{
    int64_t parts = turn % 2 ? 2 : 3, whole = (int64_t)4 << turn / 2, multiple = job->size_multiple;
    return (model_size){(int)ROUND_UP(job->size.width * parts / whole, multiple),
                        (int)ROUND_UP(job->size.height * parts / whole, multiple)};
}

/* The trial gets the budget that the refused job had, and what that job holds on top. */
static bool fits_at(const gesso_job *job, const job_resizer *resizer, model_size size, int tile)
{
    gesso_workflow *w = NULL;
    gesso_job *trial = NULL;
    gesso_job_options options = job->options;
    options.on_warning = NULL;
    options.output_format = resizer->output_format;
    bool fits = resizer->make(resizer->user, job->size, size, tile, &w, NULL) == GESSO_OK &&
                job_create(w, &options, &trial, NULL) == GESSO_OK;
    if (fits) {
        int short_of;
        job_budget budget = job->budget;
        budget.host_bytes += job->charged_bytes + job->workflow->held_bytes;
        trial->is_frugal = true;
        fits = job_build(trial, NULL) == GESSO_OK && job_fit(trial, &budget, &short_of, NULL) == GESSO_OK;
    }
    gesso_job_destroy(trial);
    gesso_workflow_destroy(w);
    return fits;
}

/* The largest of those sizes that was planned; a width of 0 if there is none. Small plans are the quickest to
 * make, so the search goes upwards. */
static model_size find_smaller(const gesso_job *job, const job_resizer *resizer)
{
    model_size found = {0};
    int turns = 0;
    while (resizer && job->size_multiple > 0 &&
           MIN(shrunk(job, turns).width, shrunk(job, turns).height) >= SMALLEST_ADVISED_SIDE)
        turns++;
    const int64_t end = effort(job->runtime) + SEARCH_EFFORT;
    while (turns-- > 0 && effort(job->runtime) < end && fits_at(job, resizer, shrunk(job, turns), 0))
        found = shrunk(job, turns);
    return found;
}

/* A side of tiles with which a picture larger than the model's own was planned, or 0. */
static int find_tile(const gesso_job *job, const job_resizer *resizer)
{
    const int side = resizer ? resizer->model_side : 0;
    if (side == 0 || MAX(job->size.width, job->size.height) <= side)
        return 0;
    return fits_at(job, resizer, job->size, side)       ? side
           : fits_at(job, resizer, job->size, side / 2) ? side / 2
                                                        : 0;
}

/* ---- The refusal ---- */

static void advise_more_memory(const shortage *s, limits given, int64_t enough, int64_t uncapped_bytes,
                               gesso_error *err)
{
    const char *setting = s->gpu ? "`max_device_bytes`" : "`max_host_bytes`";
    int64_t cap_bytes = s->gpu ? given.device_bytes : given.host_bytes;
    if (from_hundredths(enough) <= uncapped_bytes && cap_bytes > 0)
        err_advise(err, "To keep the size, pass %s %.2f.", s->gpu ? "`max_vram`" : "`max_ram`",
                   (double)enough / 100);
    else if (from_hundredths(enough) <= uncapped_bytes && cap_bytes < 0)
        err_advise(err, "To keep the size, leave out %s.", setting);
    else
        err_advise(err, "To keep the size, close other programs that use this memory%s%s%s.",
                   s->gpu ? "" : " or raise this process's limit on it", cap_bytes ? ", and leave out " : "",
                   cap_bytes ? setting : "");
}

static void state_need(const shortage *s, limits given, int64_t enough, gesso_error *err)
{
    gesso_job *job = s->job;
    const run_device *d = s->gpu ? s->gpu : &job->runtime->devices[job_main_device(job)].run;
    int64_t had_bytes = *amount_in(s, &job->budget),
            cap_bytes = s->gpu ? given.device_bytes : given.host_bytes;
    if (enough > 0)
        err_set(err, GESSO_NO_MEMORY,
                "%dx%d needs up to %lld MiB on %s even with every weight streamed, and %lld MiB are %s",
                job->size.width, job->size.height, (long long)CEIL_DIV(from_hundredths(enough), MIB),
                s->gpu || (d->be && d->be->info.host_memory) ? d->be->info.name : "the host",
                (long long)(MAX(had_bytes, 0) / MIB),
                cap_bytes != 0 && cap_bytes <= had_bytes ? "allowed" : "free");
    else
        err_set(err, GESSO_NO_MEMORY,
                "%dx%d cannot be fitted into buffers of %lld MiB on %s and %lld MiB of host memory",
                job->size.width, job->size.height, (long long)(d->block_bytes / MIB),
                d->be ? d->be->info.name : "the host", (long long)(job->budget.host_bytes / MIB));
}

/* Leaves the job's programs in any state. */
static gesso_status refuse(gesso_job *job, int short_of, const job_resizer *resizer, gesso_error *err)
{
    gesso_runtime *rt = job->runtime;
    const shortage s = {job, short_of == SHORT_OF_HOST ? NULL : &rt->devices[short_of].run, short_of};
    const limits given = limits_of(rt);
    int64_t enough = find_enough(&s, given);
    const char *needless = enough > 0 ? NULL : find_needless_limit(job, given);
    set_limits(rt, (limits){0});
    job_budget uncapped = job_current_budget(job);
    set_limits(rt, given);
    state_need(&s, given, enough, err);
    job_clear_programs(job);

    model_size smaller = find_smaller(job, resizer);
    if (smaller.width > 0)
        err_advise(err, "%dx%d would fit.", smaller.width, smaller.height);
    const int tile = find_tile(job, resizer);
    if (tile > 0)
        err_advise(err, "With `tile` %d the whole size would fit.", tile);
    if (needless)
        err_advise(err, "To keep the size, leave out %s.", needless);
    else if (enough > 0 &&
             from_hundredths(enough) <= (s.gpu ? s.gpu->be->info.total_bytes : os_total_bytes()))
        advise_more_memory(&s, given, enough, *amount_in(&s, &uncapped), err);
    else if (smaller.width == 0 && tile == 0)
        err_advise(err, "Choose another device or a smaller model.");
    return GESSO_NO_MEMORY;
}

gesso_status job_plan(gesso_job *job, const job_resizer *resizer, gesso_error *err)
{
    int short_of;
    gesso_status status = job_try_plan(job, &short_of, err);
    return short_of == SHORT_OF_NOTHING ? status : refuse(job, short_of, resizer, err);
}

gesso_status job_create_planned(gesso_workflow *w, const gesso_job_options *options,
                                const job_resizer *resizer, gesso_job **result, gesso_error *err)
{
    TRY(job_create(w, options, result, err));
    gesso_status status = job_plan(*result, resizer, err);
    if (status != GESSO_OK) {
        gesso_job_destroy(*result);
        *result = NULL;
    }
    return status;
}

gesso_status gesso_job_plan(gesso_workflow *workflow, const gesso_job_options *options, gesso_job **job,
                            gesso_error *err)
{
    return job_create_planned(workflow, options, NULL, job, err);
}
