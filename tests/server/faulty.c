/* Puts the fake GPU under the program. A job's prompt commands it:
 *
 *     hold      the job waits after its first step until it is cancelled
 *     pause N   with the seed N, it waits there until a file named "go" exists, or it is cancelled
 *     fail      after the first step, every call to the device fails until it is opened again
 *     lose      the same, and the device never opens again
 *     fault N   calls fail from the job's Nth on, wherever that is
 *     later     the program's clock gains 400 s
 */
#include "engine/engine.h"
#include "support/fake_gpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static fake_gpu gpu = {
    .inner = &be_cpu, .total_bytes = 256 * MIB, .overhead_bytes = 4 * MIB, .failure = FAKE_FROM_THEN_ON};
static bool is_lost;
static const named_backend backends[] = {{"fake", &be_fake_gpu, false}, {0}};

gesso_status __real_gesso_engine_open(const gesso_engine_options *options, gesso_engine **engine,
                                      gesso_error *err);
gesso_status __real_gesso_job_run(gesso_job *job, gesso_error *err);

gesso_status __wrap_gesso_engine_open(const gesso_engine_options *options, gesso_engine **engine,
                                      gesso_error *err)
{
    if (options->device_profile || options->runtime)
        return __real_gesso_engine_open(options, engine, err);
    if (*gpu.breach || gpu.open_devices != 0 || gpu.held_bytes != 0) {
        fprintf(stderr, "the device was not given back in order: %s\n", gpu.breach);
        abort();
    }
    gpu.fail_at = is_lost ? 1 : 0;
    fake_gpu_select(&gpu);
    return engine_open(options, backends, 0, engine, err);
}

gesso_status __real_gesso_runtime_open(const gesso_engine_options *options, gesso_runtime **runtime,
                                       gesso_error *err);

/* A graph opens a runtime of its own once a failure has closed the engines. */
gesso_status __wrap_gesso_runtime_open(const gesso_engine_options *options, gesso_runtime **runtime,
                                       gesso_error *err)
{
    if (!options->device || strcmp(options->device, "fake0") != 0)
        return __real_gesso_runtime_open(options, runtime, err);
    gpu.fail_at = is_lost ? 1 : 0;
    return runtime_open(options, backends, runtime, err);
}

static atomic_int gained_seconds;

double __real_os_seconds(void);

double __wrap_os_seconds(void)
{
    return __real_os_seconds() + gained_seconds;
}

gesso_status __real_gesso_image_encode(const gesso_image *image, const char *format, int quality,
                                       const char *parameters, char **data, size_t *bytes, gesso_error *err);

gesso_status __wrap_gesso_image_encode(const gesso_image *image, const char *format, int quality,
                                       const char *parameters, char **data, size_t *bytes, gesso_error *err)
{
    fprintf(stderr, "encoding %dx%d\n", image->width, image->height);
    return __real_gesso_image_encode(image, format, quality, parameters, data, bytes, err);
}

static gesso_job *running;
static void (*report)(const gesso_progress *progress, void *user);

/* The first text that the job encodes. */
static const char *prompt_of(const gesso_job *job)
{
    for (size_t i = 0; i < job->task_count; i++)
        for (size_t k = 0; k < job->tasks[i]->node->argument_count; k++)
            if (strcmp(job->tasks[i]->node->arguments[k].given.name, "text") == 0)
                return job->tasks[i]->node->arguments[k].given.text;
    return "";
}

static void obey(const gesso_progress *progress, void *user)
{
    const char *prompt = prompt_of(running);
    report(progress, user);
    if (progress->stage != GESSO_STAGE_SAMPLE || progress->done != 1)
        return;
    while (strcmp(prompt, "hold") == 0 && !running->cancelled)
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    const bool pauses = util_starts_with(prompt, "pause ") &&
                        strtoull(prompt + strlen("pause "), NULL, 10) ==
                            running->first_seed + running->seed_offset + (uint64_t)progress->picture;
    while (pauses && !running->cancelled && file_kind_of("go") == FILE_MISSING)
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    is_lost = strcmp(prompt, "lose") == 0;
    if (is_lost || strcmp(prompt, "fail") == 0)
        gpu.fail_at = gpu.calls + 1;
}

gesso_status __wrap_gesso_job_run(gesso_job *job, gesso_error *err)
{
    const fake_gpu before = gpu;
    if (util_starts_with(prompt_of(job), "fault "))
        gpu.fail_at = gpu.calls + strtol(prompt_of(job) + strlen("fault "), NULL, 10);
    if (strcmp(prompt_of(job), "later") == 0)
        gained_seconds += 400;
    running = job;
    report = job->options.on_progress;
    job->options.on_progress = obey;
    const gesso_status status = __real_gesso_job_run(job, err);
    job->options.on_progress = report;
    fprintf(stderr, "fake GPU: %lld calls, %lld uploads\n", gpu.calls - before.calls,
            gpu.uploads - before.uploads);
    if (status != GESSO_DEVICE_ERROR)
        gpu.fail_at = 0;
    return status;
}
