/* Fits a job's graphs to its devices, or says what would fit. */
#include "engine/engine.h"

enum { SMALLEST_ADVISED_SIDE = 64 };

/* Plans near the edge of what fits have many small ops. So that a refusal is quick, each search for advice
 * keeps what it has found once it has planned this many. */
enum { SEARCH_EFFORT = 40000 };

#define GIB (1024 * MIB)
#define BOUNDLESS_BYTES (1024 * GIB)

static bool fits(gesso_job *job, size_t device, int64_t capacity_bytes)
{
    bool too_small;
    return run_plan(&job->engine->devices[device], job_programs(job), capacity_bytes, &job->layouts[device],
                    &too_small, NULL) == GESSO_OK;
}

/* Caps decide how matrices are cut, and so change the graphs. */
static void set_caps(gesso_job *job, size_t device, run_caps caps)
{
    gesso_engine *e = job->engine;
    run_device *d = &e->devices[device];
    int64_t piece_bytes = d->piece_bytes;
    run_set_caps(d, caps);
    for (model_role role = 0; role < MODEL_ROLES; role++)
        e->roles[role].options.piece_bytes = e->roles[role].device->piece_bytes;
    if (d->piece_bytes != piece_bytes)
        job_build_graphs(job);
}

/* Advice is in hundredths of a GiB, and is tried as it will be typed. */
static int64_t from_hundredths(int64_t hundredths)
{
    return hundredths * GIB / 100;
}

static bool fits_in(gesso_job *job, size_t device, int64_t hundredths)
{
    const run_device *d = &job->engine->devices[device];
    run_caps caps = d->caps;
    if (caps.device_bytes > 0)
        *(d->be->info.host_memory ? &caps.host_bytes : &caps.device_bytes) = from_hundredths(hundredths);
    set_caps(job, device, caps);
    return fits(job, device, from_hundredths(hundredths));
}

/* An amount with which the job was planned, or 0. The search comes from above, and ends within a quarter
 * of an amount that is too little, unless it runs out of effort. */
static int64_t find_enough(gesso_job *job, size_t device, int64_t capacity_bytes)
{
    int64_t overhead = job->engine->devices[device].be->info.overhead_bytes * 100 / GIB;
    if (!fits(job, device, BOUNDLESS_BYTES))
        return 0;
    int64_t low = MAX(capacity_bytes * 100 / GIB, overhead);
    int64_t high = MAX(job->layouts[device].floor_bytes * 100 / GIB, low) + 1;
    for (; !fits_in(job, device, high); high += (high - overhead) / 2 + 1)
        if (from_hundredths(low = high) > BOUNDLESS_BYTES)
            return 0;
    const int64_t *effort = &job->engine->devices[device].planning_effort, end = *effort + SEARCH_EFFORT;
    while (high - low > MAX((low - overhead) / 4, 1) && *effort < end) {
        int64_t middle = (low + high) / 2;
        *(fits_in(job, device, middle) ? &high : &low) = middle;
    }
    return high;
}

static bool fits_every_device(gesso_job *job)
{
    for (size_t i = 0; i < job->engine->device_count; i++)
        if (!fits(job, i, run_capacity(&job->engine->devices[i])))
            return false;
    return true;
}

/* 3/4, 1/2, 3/8, 1/4, ... of the job's size. */
static model_size shrunk(const gesso_job *job, int turn)
{
    int64_t parts = turn % 2 ? 2 : 3, whole = (int64_t)4 << turn / 2,
            multiple = job->engine->model.size_multiple;
    return (model_size){(int)ROUND_UP(job->size.width * parts / whole, multiple),
                        (int)ROUND_UP(job->size.height * parts / whole, multiple)};
}

/* A smaller size of the same shape that was planned; a width of 0 if there is none. */
static model_size find_smaller(gesso_job *job, size_t device)
{
    const int64_t *effort = &job->engine->devices[device].planning_effort, end = *effort + SEARCH_EFFORT;
    int turns = 0;
    while (MIN(shrunk(job, turns).width, shrunk(job, turns).height) >= SMALLEST_ADVISED_SIDE)
        turns++;
    model_size found = {0};
    while (turns-- > 0 && *effort < end) {
        job_build_sized_graphs(job, shrunk(job, turns));
        if (!fits_every_device(job))
            break;
        found = shrunk(job, turns);
    }
    return found;
}

/* The option without which the job was planned, or NULL. */
static const char *find_needless_cap(gesso_job *job, size_t device, run_caps caps)
{
    run_device *d = &job->engine->devices[device];
    set_caps(job, device, (run_caps){caps.device_bytes, 0, caps.host_bytes});
    if (caps.buffer_bytes > 0 && fits(job, device, run_capacity(d)))
        return "--max-buffer";
    set_caps(job, device, (run_caps){caps.device_bytes, caps.buffer_bytes, 0});
    return caps.host_bytes > 0 && fits(job, device, run_capacity(d)) ? "--max-ram" : NULL;
}

/* Leaves the job's graphs in any state. */
static gesso_status refuse(gesso_job *job, size_t device, int64_t capacity_bytes, gesso_error *err)
{
    run_device *d = &job->engine->devices[device];
    const be_info *info = &d->be->info;
    run_caps caps = d->caps;
    int64_t enough = find_enough(job, device, capacity_bytes), enough_bytes = from_hundredths(enough);
    const char *needless = enough > 0 ? NULL : find_needless_cap(job, device, caps);
    set_caps(job, device, (run_caps){0});
    int64_t free_bytes = run_capacity(d);
    set_caps(job, device, caps);
    model_size smaller = find_smaller(job, device);

    bool capped = caps.device_bytes < 0 || (caps.device_bytes > 0 && caps.device_bytes <= capacity_bytes);
    if (enough > 0)
        err_set(err, GESSO_NO_MEMORY,
                "%dx%d needs up to %lld MiB on %s even with every weight streamed, and %lld MiB are %s",
                job->size.width, job->size.height, (long long)CEIL_DIV(enough_bytes, MIB), info->name,
                (long long)(capacity_bytes / MIB), capped ? "allowed" : "free");
    else
        err_set(err, GESSO_NO_MEMORY,
                "%dx%d cannot be fitted into buffers of %lld MiB on %s and %lld MiB of host memory",
                job->size.width, job->size.height, (long long)(d->block_bytes / MIB), info->name,
                (long long)(run_host_capacity(d) / MIB));
    if (smaller.width > 0)
        err_advise(err, "%dx%d would fit.", smaller.width, smaller.height);
    const char *option = info->host_memory ? "--max-ram" : "--max-vram";
    if (needless)
        err_advise(err, "To keep the size, leave out %s.", needless);
    else if (enough > 0 && enough_bytes <= free_bytes && caps.device_bytes > 0)
        err_advise(err, "To keep the size, pass %s %.2f.", option, (double)enough / 100);
    else if (enough > 0 && enough_bytes <= free_bytes && caps.device_bytes < 0)
        err_advise(err, "To keep the size, leave out %s.", option);
    else if (enough > 0 && enough_bytes <= info->total_bytes)
        err_advise(err, "To keep the size, close other programs that use this memory%s%s%s.",
                   info->host_memory ? " or raise this process's limit on it" : "",
                   caps.device_bytes ? ", and leave out " : "", caps.device_bytes ? option : "");
    else if (smaller.width == 0)
        err_advise(err, "Choose another device or a smaller model.");
    return GESSO_NO_MEMORY;
}

/* A prefix is only a saving. A job that does not fit with it goes without, so advice is sought without it
 * too, and holds whichever way the next job decides. */
static gesso_status plan_graphs(gesso_job *job, bool with_prefix, gesso_error *err)
{
    gesso_engine *e = job->engine;
    for (int b = 0; b < job->branches; b++)
        job->prompts[b].has_prefix = with_prefix;
    job_build_graphs(job);
    for (size_t i = 0; i < e->device_count; i++) {
        bool too_small;
        gesso_error why;
        int64_t capacity_bytes = run_capacity(&e->devices[i]);
        gesso_status status =
            run_plan(&e->devices[i], job_programs(job), capacity_bytes, &job->layouts[i], &too_small, &why);
        if (status != GESSO_OK && too_small)
            return with_prefix ? GESSO_OK : refuse(job, i, capacity_bytes, err);
        if (status != GESSO_OK)
            return err_fail(err, status, "%s", why.message);
    }
    job->planned = true;
    return GESSO_OK;
}

gesso_status job_plan(gesso_job *job, gesso_error *err)
{
    job->planned = false;
    if (prefix_has_room(job))
        TRY(plan_graphs(job, true, err));
    return job->planned ? GESSO_OK : plan_graphs(job, false, err);
}

gesso_status job_reserve(gesso_job *job, size_t device, const bool cached[2], gesso_error *err)
{
    run_device *d = &job->engine->devices[device];
    for (;;) {
        for (int b = 0; b < job->branches; b++)
            job->programs[PROGRAM_ENCODE + b].unneeded = job->programs[PROGRAM_PROMPT + b].unneeded =
                cached[b];
        gesso_error why; /* a refusal that is overcome must not reach `err` */
        gesso_status status =
            adapters_reserve(&job->adapters, d, job_programs(job), &job->layouts[device], &why);
        if (status != GESSO_NO_MEMORY)
            return status == GESSO_OK ? status : err_fail(err, status, "%s", why.message);

        /* The reading of free memory was wrong, or another program has been quicker. */
        int64_t floor_bytes = job->layouts[device].floor_bytes,
                cut = floor_bytes - d->be->info.overhead_bytes;
        if (!fits(job, device, floor_bytes - cut / 4 - 1) && !fits(job, device, floor_bytes - cut / 16 - 1)) {
            job->planned = false;
            err_set(err, status, "cannot reserve the %lld MiB that %dx%d needs on %s: %s",
                    (long long)CEIL_DIV(floor_bytes, MIB), job->size.width, job->size.height,
                    d->be->info.name, why.message);
            err_advise(err, "Use a smaller size, or close other programs that use this memory.");
            return status;
        }
    }
}
