/* Fails one allocation, or one call to the device, in jobs with a ControlNet and an image prompt. The mini
 * model of tests/engine takes neither, so test_control_faults.py names the files:
 *
 *     control_faults MODEL CONTROLNET IP_ADAPTER CLIP_VISION [DEPTH_MODEL DETECTOR]
 *
 * With the last two, which tests/vision names, the jobs have a depth map and a detailer too. */
#include "engine/workshop.h"

enum { SIDE = 8, BYTES = SIDE * SIDE * 3, TRIES = 16 };

static char **paths;

typedef struct rig {
    workshop shop;
    gesso_engine *engine;
} rig;

static void open_rig(rig *r)
{
    r->shop = workshop_usual();
    r->shop.gpus[0].total_bytes = 256 * MIB;
    workshop_open(&r->shop);
    gesso_engine_options options = r->shop.options;
    options.runtime = r->shop.runtime;
    options.model = paths[0];
    assert_ok(gesso_engine_open(&options, &r->engine, &r->shop.err), r->shop.err);
}

static void close_rig(rig *r)
{
    gesso_engine_close(r->engine);
    workshop_close(&r->shop);
}

static gesso_status draw(rig *r, uint8_t pixels[BYTES])
{
    static uint8_t levels[BYTES];
    for (int i = 0; i < BYTES; i++)
        levels[i] = (uint8_t)(37 * i);
    const gesso_image image = {SIDE, SIDE, 3, levels};
    const gesso_control controls[] = {
        {paths[1], &image, &image, .preprocessor = paths[4] ? "depth" : NULL, .strength = 1, .end = 1},
        {paths[2], &image, .strength = 1, .end = 1}};
    gesso_request request = {.size = sizeof request};
    gesso_request_defaults(r->engine, GESSO_DEFAULTS_OFFICIAL, &request);
    request.width = request.height = SIDE;
    request.steps = 1;
    request.cfg_scale = 1;
    request.controls = controls;
    request.control_count = COUNT(controls);
    request.clip_vision = paths[3];
    request.depth_model = paths[4];
    request.detailers =
        &(gesso_detailer){paths[4] ? paths[5] : NULL, .args = "input_size=32,confidence=0,max_regions=1"};
    request.detailer_count = paths[4] != NULL;
    request.ad_size = SIDE;
    gesso_job *job;
    TRY(gesso_job_create(r->engine, &request, &job, &r->shop.err));
    gesso_status status = gesso_job_run(job, &r->shop.err);
    if (status == GESSO_OK)
        memcpy(pixels, gesso_job_image(job)->pixels, BYTES);
    gesso_job_destroy(job);
    return status;
}

static long long counter(rig *r, bool of_device)
{
    return of_device ? r->shop.gpus[0].calls : r->shop.runtime->heap.requests;
}

/* Returns whether the job failed. Either way the next one succeeds. */
static bool fails(bool of_device, long long nth, const uint8_t *expected)
{
    uint8_t actual[BYTES];
    rig r;
    open_rig(&r);
    long long *fail_at = of_device ? &r.shop.gpus[0].fail_at : &r.shop.runtime->heap.fail_at;
    r.shop.gpus[0].failure = (fake_failure)(nth % FAKE_FAILURES);
    *fail_at = nth + counter(&r, of_device);
    const gesso_status status = draw(&r, actual);
    *fail_at = 0;
    if (status != GESSO_OK) {
        assert_true(status == GESSO_NO_MEMORY || (of_device && status == GESSO_DEVICE_ERROR));
        assert_ok(draw(&r, actual), r.shop.err);
    }
    for (int i = 0; i < BYTES; i++) /* a refused reservation may lead to other cuts, which round otherwise */
        assert_true(abs(actual[i] - expected[i]) <= 2);
    close_rig(&r);
    return status != GESSO_OK;
}

static void any_allocation_or_call_may_fail(void **state)
{
    (void)state;
    for (int of_device = 0; of_device < 2; of_device++) {
        uint8_t expected[BYTES];
        rig r;
        open_rig(&r);
        const long long before = counter(&r, of_device);
        assert_ok(draw(&r, expected), r.shop.err);
        const long long count = counter(&r, of_device) - before;
        close_rig(&r);
        int failures = 0;
        for (long long i = 0; i < TRIES; i++) /* closer together at the start, where the files are opened */
            failures += fails(of_device, 1 + count * i * i / TRIES / TRIES, expected);
        print_message("%lld %s, %d failures\n", count, of_device ? "calls" : "allocations", failures);
        assert_true(failures > TRIES / 2);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_allocation_or_call_may_fail)};
    paths = argv + 1;
    return argc == 5 || argc == 7 ? cmocka_run_group_tests(tests, workshop_write_files, workshop_remove_files)
                                  : 2;
}
