/* Puts the fake GPU under the program. The prompt commands it:
 *
 *     fault N   the job's Nth call to the device fails, and so does every later one until the device is
 * reopened lose      the same from the first call, and the device never opens again hold      the job waits
 * in its first step until it is cancelled
 */
#include "engine/engine.h"
#include "support/fake_gpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static fake_gpu gpu = {.inner = &be_cpu, .total_bytes = 256 * MIB, .overhead_bytes = 4 * MIB};
static bool is_lost;

gesso_status __real_gesso_engine_open(const gesso_engine_options *options, gesso_engine **engine,
                                      gesso_error *err);
gesso_status __real_gesso_job_run(gesso_job *job, gesso_error *err);

gesso_status __wrap_gesso_engine_open(const gesso_engine_options *options, gesso_engine **engine,
                                      gesso_error *err)
{
    static const engine_backend backends[] = {{"fake", &be_fake_gpu, false}, {0}};
    if (options->device_profile)
        return __real_gesso_engine_open(options, engine, err);
    if (*gpu.breach || gpu.open_devices != 0 || gpu.held_bytes != 0) {
        fprintf(stderr, "the device was not given back in order: %s\n", gpu.breach);
        abort();
    }
    gpu.fail_at = is_lost ? 1 : 0;
    fake_gpu_select(&gpu);
    return engine_open(options, backends, 0, engine, err);
}

static gesso_job *held;
static void (*report)(const gesso_progress *progress, void *user);

static void hold(const gesso_progress *progress, void *user)
{
    report(progress, user);
    while (progress->stage == GESSO_STAGE_SAMPLE && progress->done == 1 && !held->cancelled)
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
}

gesso_status __wrap_gesso_job_run(gesso_job *job, gesso_error *err)
{
    const char *prompt = job->request.prompt;
    is_lost = strcmp(prompt, "lose") == 0;
    gpu.failure = FAKE_FROM_THEN_ON;
    if (is_lost || util_starts_with(prompt, "fault "))
        gpu.fail_at = gpu.calls + (is_lost ? 1 : strtol(prompt + strlen("fault "), NULL, 10));
    if (strcmp(prompt, "hold") == 0) {
        held = job;
        report = job->request.on_progress;
        job->request.on_progress = hold;
    }
    const fake_gpu before = gpu;
    const gesso_status status = __real_gesso_job_run(job, err);
    fprintf(stderr, "fake GPU: %lld calls, %lld uploads\n", gpu.calls - before.calls,
            gpu.uploads - before.uploads);
    if (status != GESSO_DEVICE_ERROR)
        gpu.fail_at = 0;
    return status;
}
