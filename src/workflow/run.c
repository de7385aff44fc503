/* Runs a job's tasks, and tells the caller how far they are. Nothing is allocated here. */
#include "base/system.h"
#include "workflow/job.h"

void lane_report(job_lane *lane, int done)
{
    gesso_job *job = lane->job;
    lane->progress.done = done;
    lane->progress.seconds = os_seconds() - lane->stage_start;
    lane->stage_seconds[lane->progress.stage] = lane->progress.seconds;
    if (!job->options.on_progress)
        return;
    pthread_mutex_lock(&job->callback_turn);
    job->options.on_progress(&lane->progress, job->options.user);
    pthread_mutex_unlock(&job->callback_turn);
}

void lane_start_stage(job_lane *lane, gesso_stage stage, int total)
{
    lane->progress = (gesso_progress){.stage = stage, .total = total, .picture = lane->picture};
    lane->stage_start = os_seconds();
    lane_report(lane, 0);
}

/* ---- Tasks ---- */

typedef struct task_range {
    task **first, **end;
} task_range;

static bool lacks_input(const task *t)
{
    bool lacks = false;
    if (t->is_needed && !t->node->kind->takes_absent && !(t->cached && t->cached->is_filled))
        for (const task_link *link = t->inputs; link; link = link->next)
            lacks |= ((const task *)link->item)->is_absent;
    return lacks;
}

/* Its steps count as done, so that the stage still reaches its total. */
static void skip_task(task *t)
{
    task_give_nothing(t);
    t->lane->steps_skipped += t->steps;
    if (t->steps > 0)
        lane_report(t->lane, t->lane->steps_done + t->lane->steps_skipped);
}

static gesso_status run_task(task *t, gesso_error *err)
{
    t->is_absent = false;
    if (lacks_input(t)) {
        skip_task(t);
        return GESSO_OK;
    }
    if (!task_is_computed(t)) {
        if (t->cached)
            memcpy(t->output.data, t->cached->data, (size_t)t->output.bytes);
        return GESSO_OK;
    }
    const int fallback = t->job->workflow->fallback_image.id;
    if (t->programs || t->node->id > fallback) /* quick work on the host may still finish the fallback */
        TRY(run_check_cancel(&t->job->watch, err));
    for (const task_link *link = t->programs; link; link = link->next)
        run_program_restart(&((program *)link->item)->run);
    if (t->job->on_task)
        t->job->on_task(t, t->job->options.user);
    gesso_status status = t->node->kind->run(t, t->state, err);
    if (status != GESSO_OK && status != GESSO_CANCELLED && t->job->workflow->names_nodes)
        workflow_blame(t->job->workflow, t->node, err);
    if (status == GESSO_OK && t->cached) {
        memcpy(t->cached->data, t->output.data, (size_t)t->output.bytes);
        t->cached->is_filled = true;
    }
    if (status == GESSO_OK && t->node->id == fallback)
        t->lane->has_fallback = job_check_first_files(t->job, (size_t)fallback, NULL) == GESSO_OK;
    return status;
}

/* Such a stage counts the tasks that have work for a device. The caller reports its end. */
static gesso_status run_counted(job_lane *lane, gesso_stage stage, task_range tasks, gesso_error *err)
{
    int total = 0;
    for (task **t = tasks.first; t < tasks.end; t++)
        total += (*t)->is_needed && (*t)->programs;
    lane_start_stage(lane, stage, MAX(total, 1));
    for (task **t = tasks.first; t < tasks.end; t++) {
        TRY(run_task(*t, err));
        if ((*t)->is_needed && (*t)->programs && lane->progress.done + 1 < total)
            lane_report(lane, lane->progress.done + 1);
    }
    return GESSO_OK;
}

static gesso_status run_samplers(job_lane *lane, task_range tasks, gesso_error *err)
{
    int total = 0;
    for (task **t = tasks.first; t < tasks.end; t++)
        total += task_is_computed(*t) ? (*t)->steps : 0;
    if (total > 0)
        lane_start_stage(lane, GESSO_STAGE_SAMPLE, total);
    for (task **t = tasks.first; t < tasks.end; t++)
        TRY(run_task(*t, err));
    return GESSO_OK;
}

/* ---- Pictures ---- */

static task_range tasks_of(const job_lane *lane)
{
    const gesso_job *job = lane->job;
    size_t count = (job->task_count - job->shared_count) / (size_t)job->lane_count;
    task **first = job->tasks + job->shared_count + (size_t)lane->card * count;
    return (task_range){first, first + count};
}

static int64_t count_uploads(const gesso_job *job)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < job->runtime->device_count; i++)
        bytes += atomic_load(&job->runtime->devices[i].run.uploaded_bytes);
    return bytes;
}

static gesso_status deliver(job_lane *lane, gesso_error *err)
{
    gesso_job *job = lane->job;
    lane->has_fallback = false;
    pthread_mutex_lock(&job->callback_turn);
    job_show_results(job, lane);
    job->figures.uploaded_bytes = count_uploads(job) - job->figures.uploaded_before_bytes;
    gesso_status status = job->options.on_result
                              ? job->options.on_result(job, lane->picture, job->options.user, err)
                              : GESSO_OK;
    pthread_mutex_unlock(&job->callback_turn);
    return status;
}

static gesso_status make_picture(job_lane *lane, gesso_error *err)
{
    const task_range all = tasks_of(lane);
    task **after_samplers = all.end;
    while (after_samplers > all.first && !task_is_sampler(after_samplers[-1]))
        after_samplers--;
    lane->steps_done = lane->steps_skipped = lane->passes_reused = 0;
    TRY(run_samplers(lane, (task_range){all.first, after_samplers}, err));
    TRY(run_counted(lane, GESSO_STAGE_DECODE, (task_range){after_samplers, all.end}, err));
    TRY(job_check_files(lane->job, err));
    lane_report(lane, lane->progress.total);
    return deliver(lane, err);
}

/* A lane takes the next picture whenever it is free. After a failure the others finish theirs, and stop. */
static void run_lane(void *context, int64_t index, int thread)
{
    (void)thread;
    gesso_job *job = context;
    job_lane *lane = &job->lanes[index];
    gesso_error why = {0};
    for (int picture = (int)index; picture < job->options.batch_count;
         picture = atomic_fetch_add(&job->next_picture, 1)) {
        if (picture != index)
            lane->stage_seconds[GESSO_STAGE_LOAD] = lane->stage_seconds[GESSO_STAGE_ENCODE] = 0;
        lane->picture = picture;
        gesso_status status = make_picture(lane, &why);
        if (status != GESSO_OK) {
            err_set(&lane->error, status, "%s", why.message);
            atomic_store(&job->next_picture, job->options.batch_count);
        }
    }
}

static gesso_status run_tasks(gesso_job *job, gesso_error *err)
{
    job_lane *first = &job->lanes[0];
    TRY(run_counted(first, GESSO_STAGE_ENCODE, (task_range){job->tasks, job->tasks + job->shared_count},
                    err));
    lane_report(first, first->progress.total);
    atomic_store(&job->next_picture, job->lane_count);
    if (job->lane_count == 1) /* a sampler may then need the crew itself */
        run_lane(job, 0, 0);
    else
        pool_run(job->runtime->crew, job->lane_count, run_lane, job);
    for (const job_lane *lane = first; lane < first + job->lane_count; lane++)
        if (lane->error.status != GESSO_OK)
            return err_fail(err, lane->error.status, "%s", lane->error.message);
    return GESSO_OK;
}

static void forget_last_run(gesso_job *job)
{
    job_show_results(job, NULL);
    job->figures = (struct job_figures){.uploaded_before_bytes = count_uploads(job)};
    for (job_lane *lane = job->lanes; lane < job->lanes + job->lane_count; lane++) {
        memset(lane->stage_seconds, 0, sizeof lane->stage_seconds);
        lane->picture = lane->steps_done = lane->passes_reused = 0;
        lane->has_fallback = false;
        lane->error.status = GESSO_OK;
    }
}

gesso_status job_run(gesso_job *job, gesso_error *err)
{
    mem_heap *heap = &job->runtime->heap;
    forget_last_run(job);
    TRY(run_check_cancel(&(run_watch){.cancelled = job->cancel_flag}, err));
    TRY(job_check_files(job, err));
    if (!job->is_planned)
        TRY(job_plan(job, NULL, err));
    TRY(job_reserve(job, err));
    long long requests = heap->requests;
    heap->locked = true;
    gesso_status status = run_tasks(job, err);
    heap->locked = false;
    job->figures.allocations_while_sampling = heap->requests - requests;
    if (status != GESSO_OK)
        job_show_results(job, NULL);
    return status;
}

/* After a failure, a file that has changed is taken for its cause. */
gesso_status gesso_job_run(gesso_job *job, gesso_error *err)
{
    gesso_status status = job_run(job, err);
    job_release(job);
    if (status != GESSO_OK && job_check_files(job, err) != GESSO_OK) {
        results_trim(&job->runtime->results, 0); /* some may come from a mixture of the old and the new */
        return GESSO_IO_ERROR;
    }
    return status;
}
