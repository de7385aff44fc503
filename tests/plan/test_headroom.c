/* A network that overflows f16 is computed twice only once, and each job always gives the same bits. */
#define _POSIX_C_SOURCE 200809L
#include "graph/builder.h"
#include "run/run.h"
#include "support/cache_folder.h"
#include "support/random.h"
#include "support/unit.h"

enum { WIDTH = 32, RUNS = 2 };

/* Faint values lose bits under headroom, so a result shows which one it had. */
#define FAINT 1e-3F
#define LOUD 1e6F

typedef struct outcome {
    float values[RUNS][WIDTH];
    int retries;
} outcome;

static gesso_error err;
static const atomic_int never;

static void ignore_progress(void *user, int64_t bytes)
{
    (void)user, (void)bytes;
}

/* On a device of its own, as in a new process. `seed` gives the weights, and each run starts afresh as in a
 * batch. */
static outcome job(uint64_t seed, float first_size, float second_size)
{
    float matrix[WIDTH * WIDTH];
    for (size_t i = 0; i < COUNT(matrix); i++)
        matrix[i] = random_value(&seed);
    const ckpt_tensor t = {"w",
                           "",
                           DT_F32,
                           "f32",
                           2,
                           {WIDTH, WIDTH},
                           COUNT(matrix),
                           sizeof matrix,
                           .mapped = (const uint8_t *)matrix};
    mem_heap heap = {0};
    run_host host = {0};
    run_device device;
    pool *threads;
    be_device *be;
    assert_ok(pool_create(&heap, 1, &threads, &err), err);
    assert_ok(be_ref.open(0, &(be_options){.heap = &heap, .pool = threads}, &be, &err), err);
    run_device_init(&device, be, &heap, threads, (run_caps){.host = &host});
    device.least_remembered_bytes = 0;

    run_program p = {.graph = {.heap = &heap, .options.compute = DT_F16}, .device = &device};
    g_scope s = {.g = &p.graph};
    g_value x = g_map(s, g_input(s, "x", 1, WIDTH)), y = g_output(s, "y", 1, WIDTH);
    g_value w = g_weight(s, (graph_weight){&t, 0, WIDTH, WIDTH, FORM_STORED, .type = DT_F32});
    graph_op o = {.op = {OP_LINEAR, .out = {NULL, 0, 1, WIDTH, WIDTH, DT_F32},
                         .x = {NULL, 0, 1, WIDTH, WIDTH, DT_F16},
                         .weight = {NULL, 0, WIDTH, WIDTH, WIDTH, DT_F32}},
                  .buffers = {y.buffer, x.buffer, w.buffer}};
    graph_add_op(&p.graph, &o);

    const run_watch watch = {&never, .on_loaded = ignore_progress};
    run_list only = {&(run_program *){&p}, 1};
    run_layout layout;
    bool too_small;
    assert_ok(run_plan(&device, only, (run_budget){64 * MIB, 64 * MIB}, &layout, &too_small, &err), err);
    assert_ok(run_reserve(&device, only, &layout, &err), err);
    assert_ok(run_load(&device, only, &watch, &err), err);
    outcome result = {0};
    heap.locked = true;
    for (int run = 0; run < RUNS; run++) {
        uint64_t random = 7;
        for (int i = 0; i < WIDTH; i++)
            run_find_port(&p, "x", 0).values[i] = (run ? second_size : first_size) * random_value(&random);
        run_program_restart(&p);
        assert_ok(run_start(&p, &watch, &err), err);
        assert_ok(run_finish(&p, &watch, &err), err);
        memcpy(result.values[run], run_find_port(&p, "y", 0).values, sizeof result.values[run]);
        result.retries += p.retries;
    }
    heap.locked = false;
    run_release(&device);
    run_program_clear(&p);
    run_device_close(&device);
    pool_destroy(threads);
    return result;
}

static void expect(outcome got, outcome wanted, int retries)
{
    assert_memory_equal(got.values, wanted.values, sizeof got.values);
    assert_int_equal(got.retries, retries);
}

static void an_overflow_is_remembered_for_that_network_alone(void **state)
{
    (void)state;
    outcome first = job(1, LOUD, FAINT);
    assert_int_equal(first.retries, 1);
    expect(job(1, LOUD, FAINT), first, 0);
    assert_int_equal(job(2, LOUD, FAINT).retries, 1);
}

static void a_later_overflow_changes_no_other_job(void **state)
{
    (void)state;
    outcome quiet = job(1, FAINT, FAINT), loud = job(1, LOUD, FAINT);
    expect(job(1, FAINT, FAINT), quiet, 0);
    expect(job(1, LOUD, FAINT), loud, 1);
}

static void without_a_cache_every_job_starts_at_1(void **state)
{
    (void)state;
    outcome remembered = job(1, LOUD, FAINT);
    setenv("XDG_CACHE_HOME", "/dev/null", 1);
    outcome first = job(1, LOUD, FAINT);
    expect(job(1, LOUD, FAINT), first, 1);
    assert_memory_not_equal(first.values[1], remembered.values[1], sizeof first.values[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(an_overflow_is_remembered_for_that_network_alone, make_cache,
                                        remove_cache),
        cmocka_unit_test_setup_teardown(a_later_overflow_changes_no_other_job, make_cache, remove_cache),
        cmocka_unit_test_setup_teardown(without_a_cache_every_job_starts_at_1, make_cache, remove_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
