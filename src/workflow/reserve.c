/* Before a job's first task: decides what the cache spares it, takes all of its memory, and loads weights. */
#include "base/system.h"
#include "workflow/job.h"

/* Reports, metadata and file names take a little memory after the last task. */
#define LEAST_FREE_BYTES MIB

/* ---- The cache of results ---- */

/* The last sampler usually runs. Each picture of a batch has another seed, so there no sampler is cached. */
bool job_caches(const gesso_job *job, const task *t)
{
    return t->node->kind->is_cached && !job->is_measured &&
           (!t->repeats ||
            ((t->feeds_sampler || job->workflow->caches_last_sampler) && job->options.batch_count == 1));
}

int64_t job_cache_limit(const gesso_job *job)
{
    return MAX(MIN((job->budget.host_bytes - job_host_need_bytes(job)) / 4, RESULTS_MOST_BYTES), 0);
}

static digest key_of(const task *t)
{
    digest key = t->output.key;
    if (t->repeats)
        DIGEST_ADD(&key, t->job->seed_offset);
    return key;
}

/* From the last task to the first, since a result that is found spares all that it was made from. */
static void find_needed_tasks(gesso_job *job)
{
    for (size_t i = 0; i < job->task_count; i++) {
        task *t = job->tasks[i];
        t->is_needed = t->is_kept || (t->node->kind->has_effect && !t->is_spared);
        t->cached = NULL;
    }
    for (size_t i = job->task_count; i-- > 0;) {
        task *t = job->tasks[i];
        if (t->is_needed && job_caches(job, t))
            t->cached = results_find(&job->runtime->results, key_of(t), t->output.bytes);
        for (const task_link *link = t->inputs; link && t->is_needed && !t->cached; link = link->next)
            ((task *)link->item)->is_needed = true;
    }
}

static void consult_cache(gesso_job *job)
{
    result_cache *cache = &job->runtime->results;
    const int64_t limit_bytes = job_cache_limit(job);
    results_unpin(cache);
    results_trim(cache, limit_bytes);
    find_needed_tasks(job);
    for (size_t i = 0; i < job->program_count; i++)
        job->programs[i]->unneeded = job_program(job, i)->maker != NULL;
    job->figures.cached_nodes = 0;
    for (size_t i = 0; i < job->task_count; i++) {
        task *t = job->tasks[i];
        job->figures.cached_nodes += t->cached != NULL;
        if (!t->is_needed || t->cached)
            continue;
        for (const task_link *link = t->programs; link; link = link->next)
            ((program *)link->item)->run.unneeded = false;
        if (job_caches(job, t))
            t->cached = results_add(cache, key_of(t), t->output.bytes, limit_bytes);
    }
}

/* ---- The host's memory ---- */

static gesso_status take_pages(gesso_job *job, void **pages, int64_t bytes, gesso_error *err)
{
    if (*pages || bytes == 0)
        return GESSO_OK;
    if (!mem_admit(&job->runtime->heap) || !(*pages = os_pages_reserve(bytes)))
        return err_no_memory(err);
    return GESSO_OK;
}

static gesso_status take_host_memory(gesso_job *job, gesso_error *err)
{
    int64_t bytes = job->block_bytes + job->lane_count * job->encoding_bytes;
    job->runtime->host.held_bytes += bytes - job->reserved_bytes;
    job->reserved_bytes = bytes;
    TRY(take_pages(job, &job->block, job->block_bytes, err));
    for (int i = 0; i < job->lane_count; i++)
        TRY(take_pages(job, &job->lanes[i].encoding, job->encoding_bytes, err));
    for (size_t i = 0; i < job->span_count; i++) {
        void *address = (char *)job->block + job->spans[i].offset;
        memcpy(job->spans[i].pointer, &address, sizeof address);
    }
    return GESSO_OK;
}

void job_free_host_memory(gesso_job *job)
{
    if (job->block)
        os_pages_release(job->block, job->block_bytes);
    for (int i = 0; i < job->lane_count; i++)
        if (job->lanes[i].encoding)
            os_pages_release(job->lanes[i].encoding, job->encoding_bytes);
    job->runtime->host.held_bytes -= job->reserved_bytes;
}

/* ---- The whole ---- */

/* Floors on GPUs come before any cache in the host's memory. `*short_of` is what failed. */
static gesso_status try_to_reserve(gesso_job *job, int *short_of, gesso_error *err)
{
    gesso_runtime *rt = job->runtime;
    int64_t lacking_bytes = job->block_bytes + job->lane_count * job->encoding_bytes - job->reserved_bytes;
    for (size_t i = 0; i < rt->device_count; i++)
        lacking_bytes += run_trim(&rt->devices[i].run, &job->layouts[i]);
    consult_cache(job);
    *short_of = SHORT_OF_HOST;
    if (!runtime_make_host_room(rt, lacking_bytes) && rt->host.cap_bytes > 0 &&
        rt->host.held_bytes + lacking_bytes > rt->host.cap_bytes)
        return err_fail(err, GESSO_NO_MEMORY, "other jobs hold some of what is allowed");
    TRY(take_host_memory(job, err));
    for (int on_host = 0; on_host < 2; on_host++) {
        for (size_t i = 0; i < rt->device_count; i++) {
            *short_of = on_host ? SHORT_OF_HOST : (int)i;
            if (rt->devices[i].run.be->info.host_memory == on_host)
                TRY(run_reserve(&rt->devices[i].run, job_programs(job), &job->layouts[i], err));
        }
    }
    return GESSO_OK;
}

/* The reading of free memory was wrong, or another program has been quicker. Plans for a quarter less of what
 * can be cut, or else for a sixteenth less. */
static bool plan_for_less(gesso_job *job, int short_of)
{
    const bool is_host = short_of == SHORT_OF_HOST;
    const int64_t needed = is_host ? job_host_need_bytes(job) : job->layouts[short_of].floor_bytes;
    const int64_t fixed =
        is_host ? job_host_base_bytes(job) : job->runtime->devices[short_of].run.be->info.overhead_bytes;
    for (int share = 4; share <= 16; share *= 4) {
        int still_short_of;
        *(is_host ? &job->budget.host_bytes : &job->budget.device_bytes[short_of]) =
            needed - (needed - fixed) / share - 1;
        if (job_fit(job, &job->budget, &still_short_of, NULL) == GESSO_OK)
            return true;
    }
    return false;
}

static gesso_status reserve(gesso_job *job, gesso_error *err)
{
    for (;;) {
        int short_of;
        gesso_error why; /* a refusal that is overcome must not reach `err` */
        gesso_status status = try_to_reserve(job, &short_of, &why);
        if (status != GESSO_NO_MEMORY)
            return status == GESSO_OK ? status : err_fail(err, status, "%s", why.message);
        const bool is_host = short_of == SHORT_OF_HOST;
        int64_t needed_bytes = is_host ? job_host_need_bytes(job) : job->layouts[short_of].floor_bytes;
        if (plan_for_less(job, short_of))
            continue;
        job->is_planned = false;
        err_set(err, status, "cannot reserve the %lld MiB that %dx%d needs on %s: %s",
                (long long)CEIL_DIV(needed_bytes, MIB), job->size.width, job->size.height,
                is_host ? "the host" : job->runtime->devices[short_of].run.be->info.name, why.message);
        err_advise(err, "Use a smaller size, or close other programs that use this memory.");
        return status;
    }
}

static void on_loaded(void *user, int64_t bytes)
{
    gesso_job *job = user;
    job_lane *lane = &job->lanes[0];
    job->loaded_bytes += bytes;
    int done = (int)MIN(job->loaded_bytes / MIB, lane->progress.total - 1);
    if (done > lane->progress.done)
        lane_report(lane, done);
}

/* A stage reports its start only once, so a job that has loaded nothing is silent. */
static void on_trials(void *user, int done, int total)
{
    job_lane *lane = &((gesso_job *)user)->lanes[0];
    lane->progress.trials_done = done, lane->progress.trials_total = total;
    if (lane->progress.done > 0)
        lane_report(lane, lane->progress.done);
    lane->progress.trials_done = lane->progress.trials_total = 0;
}

static void note_figures(gesso_job *job)
{
    if (job->program_count == 0)
        return;
    run_device *d = job->programs[0]->device;
    int64_t unloaded_bytes;
    run_count_weights(d, (run_list){job->programs, 1}, &unloaded_bytes, &job->figures.streamed_bytes);
    job->figures.peak_bytes =
        d->held_bytes - run_kept_bytes(d) + job->layouts[job_main_device(job)].driver_bytes;
    job->figures.largest_buffer_bytes = d->largest_buffer_bytes;
}

gesso_status job_reserve(gesso_job *job, gesso_error *err)
{
    gesso_runtime *rt = job->runtime;
    job_lane *lane = &job->lanes[0];
    double start = os_seconds();
    TRY(reserve(job, err));
    note_figures(job);

    int64_t total_bytes = 0, unloaded_bytes, streamed_bytes;
    for (size_t i = 0; i < rt->device_count; i++) {
        run_count_weights(&rt->devices[i].run, job_programs(job), &unloaded_bytes, &streamed_bytes);
        total_bytes += unloaded_bytes;
    }
    job->watch = (run_watch){job->cancel_flag, on_loaded, job, on_trials};
    job->loaded_bytes = 0;
    lane_start_stage(lane, GESSO_STAGE_LOAD, (int)(total_bytes / MIB) + 1);
    lane->stage_start = start;
    TRY(job_check_files(job, err));
    for (size_t i = 0; i < rt->device_count; i++)
        if (job->layouts[i].floor_bytes > 0)
            TRY(run_load(&rt->devices[i].run, job_programs(job), &job->watch, err));
    if (os_available_bytes() < LEAST_FREE_BYTES)
        return err_fail(err, GESSO_NO_MEMORY,
                        "the job has left the host no memory to finish with. Use a smaller size, close other "
                        "programs, or raise this process's limit on memory.");
    lane_report(lane, lane->progress.total);
    return GESSO_OK;
}

void job_release(gesso_job *job)
{
    gesso_runtime *rt = job->runtime;
    results_unpin(&rt->results);
    for (size_t i = 0; i < rt->device_count; i++)
        if (job->layouts[i].floor_bytes > 0 || !job->is_planned)
            run_release(&rt->devices[i].run);
}
