/* Fits a job's graphs to its devices, or says what would fit. */
#include "engine/engine.h"

enum { SMALLEST_ADVISED_SIDE = 64 };

static bool fits(gesso_job *job, size_t device, int64_t capacity_bytes)
{
    bool too_small;
    return run_plan(&job->engine->devices[device], job_programs(job), capacity_bytes, &job->layouts[device],
                    &too_small, NULL) == GESSO_OK;
}

/* An amount with which the job was planned, at most a quarter above one with which it could not be; or 0. */
static int64_t find_enough(gesso_job *job, size_t device, int64_t capacity_bytes)
{
    int64_t overhead = job->engine->devices[device].be->info.overhead_bytes;
    int64_t low = MAX(capacity_bytes - overhead, MIB), high = 2 * low;
    for (; !fits(job, device, overhead + high); high *= 2) {
        low = high;
        if (high > 1024 * 1024 * MIB)
            return 0;
    }
    for (int i = 0; i < 2; i++) {
        int64_t middle = (low + high) / 2;
        *(fits(job, device, overhead + middle) ? &high : &low) = middle;
    }
    return overhead + high;
}

/* A smaller size of the same shape that was planned; a width of 0 if there is none. */
static model_size find_smaller(gesso_job *job, size_t device, int64_t capacity_bytes)
{
    for (int turn = 0;; turn++) {
        int64_t parts = (turn % 2 ? 2 : 3) * ((int64_t)1 << 20) >> (turn / 2),
                multiple = job->engine->model.size_multiple;
        model_size size = {(int)ROUND_UP(job->size.width * parts >> 22, multiple),
                           (int)ROUND_UP(job->size.height * parts >> 22, multiple)};
        if (MIN(size.width, size.height) < SMALLEST_ADVISED_SIDE)
            return (model_size){0};
        job_build_sized_graphs(job, size);
        if (fits(job, device, capacity_bytes))
            return size;
    }
}

static gesso_status refuse(gesso_job *job, size_t device, int64_t capacity_bytes, gesso_error *err)
{
    run_device *d = &job->engine->devices[device];
    int64_t enough = find_enough(job, device, capacity_bytes), cap = d->caps.device_bytes;
    model_size smaller = find_smaller(job, device, capacity_bytes);
    bool capped = cap > 0 && cap <= capacity_bytes;
    long long capacity_mib = capacity_bytes / MIB;
    if (enough > 0)
        err_set(err, GESSO_NO_MEMORY,
                "%dx%d needs %lld MiB on %s even with every weight streamed, and %lld MiB are %s",
                job->size.width, job->size.height, (long long)CEIL_DIV(enough, MIB), d->be->info.name,
                capacity_mib, capped ? "allowed" : "free");
    else
        err_set(err, GESSO_NO_MEMORY,
                "%dx%d cannot be fitted into buffers of %lld MiB on %s and the host's free memory",
                job->size.width, job->size.height, (long long)(d->block_bytes / MIB), d->be->info.name);
    if (smaller.width > 0)
        err_advise(err, "%dx%d would fit.", smaller.width, smaller.height);
    if (enough > 0 && capped)
        err_advise(err, "To keep the size, pass %s %.2f.",
                   d->be->info.host_memory ? "--max-ram" : "--max-vram",
                   (double)CEIL_DIV(enough * 100, 1024 * MIB) / 100);
    else if (enough > 0)
        err_advise(err, "To keep the size, close other programs that use this memory.");
    return GESSO_NO_MEMORY;
}

gesso_status job_plan(gesso_job *job, gesso_error *err)
{
    gesso_engine *e = job->engine;
    job_build_graphs(job);
    for (size_t i = 0; i < e->device_count; i++) {
        bool too_small;
        int64_t capacity_bytes = run_capacity(&e->devices[i]);
        gesso_status status =
            run_plan(&e->devices[i], job_programs(job), capacity_bytes, &job->layouts[i], &too_small, err);
        if (status != GESSO_OK)
            return too_small ? refuse(job, i, capacity_bytes, err) : status;
    }
    job->planned = true;
    return GESSO_OK;
}

gesso_status job_reserve(gesso_job *job, size_t device, const bool cached[2], gesso_error *err)
{
    run_device *d = &job->engine->devices[device];
    for (;;) {
        for (int b = 0; b < job->branches; b++)
            job->programs[PROGRAM_ENCODE + b].unneeded = job->programs[PROGRAM_PROMPT + b].unneeded =
                cached[b];
        gesso_status status = run_reserve(d, job_programs(job), &job->layouts[device], err);
        if (status != GESSO_NO_MEMORY)
            return status;

        /* The reading of free memory was wrong, or another program has been quicker. */
        int64_t floor_bytes = job->layouts[device].floor_bytes, overhead = d->be->info.overhead_bytes;
        if (!fits(job, device, overhead + (floor_bytes - overhead) / 4 * 3)) {
            job->planned = false;
            err_prefix(err, "cannot reserve the %lld MiB that %dx%d needs on %s",
                       (long long)CEIL_DIV(floor_bytes, MIB), job->size.width, job->size.height,
                       d->be->info.name);
            err_advise(err, "Use a smaller size, or close other programs that use this memory.");
            return status;
        }
    }
}
