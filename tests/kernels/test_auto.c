/* Which device "auto" chooses, among mocks that only move a clock. */
#define _POSIX_C_SOURCE 200809L

#include "runtime/runtime.h"
#include "support/cache_folder.h"
#include "support/unit.h"

#include <stdio.h>

typedef struct mock {
    be_device device;
    double op_seconds; /* 0 if it fails */
    int runs, buffers;
} mock;

static const backend first_backend, second_backend;
static mock mocks[2];
static double now;

static double mock_clock(void)
{
    return now;
}

#define ENTRY_POINTS(name, number)                                                                        \
    static int list_##name(be_info *devices, int capacity, gesso_error *why)                              \
    {                                                                                                     \
        (void)capacity, (void)why;                                                                        \
        *devices = mocks[number].device.info;                                                             \
        return 1;                                                                                         \
    }                                                                                                     \
    static gesso_status open_##name(int index, const be_options *o, be_device **device, gesso_error *err) \
    {                                                                                                     \
        (void)index, (void)o, (void)err;                                                                  \
        *device = &mocks[number].device;                                                                  \
        return GESSO_OK;                                                                                  \
    }
ENTRY_POINTS(first, 0)
ENTRY_POINTS(second, 1)

static void close_device(be_device *device)
{
    assert_int_equal(((mock *)device)->buffers, 0);
}

static gesso_status query(const be_device *device, const op *o, int64_t *scratch_bytes, gesso_error *err)
{
    (void)device, (void)o, (void)err;
    *scratch_bytes = 1000;
    return GESSO_OK;
}

static gesso_status reserve(be_device *device, int64_t bytes, void **buffer, gesso_error *err)
{
    ((mock *)device)->buffers++;
    return (*buffer = malloc((size_t)bytes)) ? GESSO_OK : err_no_memory(err);
}

static void release_staging(be_device *device, void *host)
{
    ((mock *)device)->buffers--;
    free(host);
}

static void release(be_device *device, void *buffer, int64_t bytes)
{
    (void)bytes;
    release_staging(device, buffer);
}

static gesso_status transfer(be_device *device, be_direction direction, void *buffer, int64_t offset_bytes,
                             void *host, int64_t bytes, gesso_error *err)
{
    (void)device, (void)direction, (void)err;
    memcpy((char *)buffer + offset_bytes, host, (size_t)bytes);
    return GESSO_OK;
}

static gesso_status pass(be_device *device, int mark, gesso_error *err)
{
    (void)device, (void)mark, (void)err;
    return GESSO_OK;
}

static gesso_status run(be_device *device, const op *o, void *state, float headroom, gesso_error *err)
{
    (void)o, (void)state, (void)headroom;
    mock *m = (mock *)device;
    m->runs++;
    now += m->op_seconds;
    return m->op_seconds > 0 ? GESSO_OK : err_no_memory(err);
}

#define BACKEND(name)                                                                                        \
    {                                                                                                        \
        .list = list_##name, .open = open_##name, .close = close_device, .query = query, .reserve = reserve, \
        .release = release, .reserve_staging = reserve, .release_staging = release_staging,                  \
        .transfer = transfer, .mark = pass, .wait = pass, .run = run                                         \
    }
static const backend first_backend = BACKEND(first), second_backend = BACKEND(second);

static const be_info card = {.name = "card", .has_f16 = true},
                     gtx_16 = {.name = "gtx", .has_f16 = true, .may_be_slow = true},
                     integrated = {.name = "integrated", .has_f16 = true, .gpu_class = BE_INTEGRATED},
                     processor = {.name = "cpu", .host_memory = true};

/* Each machine gets descriptions of its own, and so a race of its own. */
static bool race(be_info first, double first_seconds, be_info second, double second_seconds)
{
    static int machines;
    snprintf(first.description, sizeof first.description, "driver %d", machines++);
    mocks[0] = (mock){{&first_backend, .info = first}, first_seconds, 0, 0};
    mocks[1] = (mock){{&second_backend, .info = second}, second_seconds, 0, 0};
    return race_is_won(&(race_entry){&first_backend, 0, first}, &(race_entry){&second_backend, 0, second},
                       mock_clock);
}

/* It must not time them again. */
static const backend *chosen(void)
{
    static const named_backend backends[] = {
        {"first", &first_backend, false}, {"second", &second_backend, false}, {0}};
    device_choice choice;
    gesso_error err;
    int runs = mocks[0].runs + mocks[1].runs;
    assert_ok(devices_choose(backends, "auto", &choice, &err), err);
    assert_int_equal(mocks[0].runs + mocks[1].runs, runs);
    return choice.backend;
}

static void test_a_doubtful_device_must_not_be_clearly_slower(void **state)
{
    (void)state;
    assert_true(race(integrated, 0.05, processor, 0.02));
    assert_ptr_equal(chosen(), &second_backend);
    assert_false(race(integrated, 0.05, processor, 0.045));
    assert_ptr_equal(chosen(), &first_backend);
    assert_true(race(gtx_16, 0.05, card, 0.02));
    assert_ptr_equal(chosen(), &second_backend);
}

static void test_other_cards_are_taken_as_they_are(void **state)
{
    (void)state;
    assert_true(race(card, 0.05, processor, 0.02));
    assert_ptr_equal(chosen(), &first_backend);
    assert_true(race(gtx_16, 0.05, processor, 0.02));
    assert_ptr_equal(chosen(), &first_backend);
    assert_false(race(integrated, 0.02, card, 0.05));
    assert_ptr_equal(chosen(), &second_backend);
}

static void test_a_failure_leaves_the_usual_device(void **state)
{
    (void)state;
    assert_false(race(integrated, 0, processor, 0.02));
    assert_false(race(integrated, 0.05, processor, 0));
    assert_ptr_equal(chosen(), &first_backend);
}

static void test_without_a_cache_nothing_is_timed(void **state)
{
    (void)state;
    setenv("XDG_CACHE_HOME", "/dev/null", 1);
    assert_false(race(integrated, 0.05, processor, 0.02));
    assert_int_equal(mocks[0].runs, 0);
    setenv("XDG_CACHE_HOME", cache_root, 1);
}

/* The usual device reads it before its two laps and after each. */
static int readings;
static double quickening_clock(void)
{
    return now += readings++ < 3 ? 1 : 0.2;
}

/* A challenger wins only if both have run their laps. */
static void test_real_devices_finish_a_race(void **state)
{
    (void)state;
    race_entry cpu = {&be_cpu, 0, processor};
    for (const named_backend *b = runtime_backends; b->name; b++) {
        race_entry e = {.backend = b->backend};
        if (b->hidden || b->backend->list(&e.info, 1, NULL) == 0 || e.info.gpu_class == BE_SOFTWARE)
            continue;
        readings = 0;
        assert_true(race_is_won(&cpu, &e, quickening_clock));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_doubtful_device_must_not_be_clearly_slower),
        cmocka_unit_test(test_other_cards_are_taken_as_they_are),
        cmocka_unit_test(test_a_failure_leaves_the_usual_device),
        cmocka_unit_test(test_without_a_cache_nothing_is_timed),
        cmocka_unit_test(test_real_devices_finish_a_race),
    };
    return cmocka_run_group_tests(tests, make_cache, remove_cache);
}
