/* The CPU as a device: its levels, its refusals and the size of its scratch. */
#include <stdio.h>

#include "backends/backend.h"
#include "base/system.h"
#include "support/unit.h"

enum { THREADS = 16 };

typedef struct fixture {
    mem_heap heap;
    be_options options;
    be_device *device;
} fixture;

static int set_up(void **state)
{
    static fixture f;
    *state = &f;
    f.options.heap = &f.heap;
    return pool_create(&f.heap, THREADS, &f.options.pool, NULL) ||
           be_cpu.open(0, &f.options, &f.device, NULL);
}

static int tear_down(void **state)
{
    fixture *f = *state;
    be_cpu.close(f->device);
    pool_destroy(f->options.pool);
    return 0;
}

/* By the compiler's own run-time test. Two designs have AVX without F16C. */
static int expected_level(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512vnni"))
        return !__builtin_cpu_supports("avx512bf16") ? 4 : os_allow_amx() ? 6 : 5;
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
        return 3;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return 2;
    return __builtin_cpu_supports("avx") && !__builtin_cpu_is("sandybridge") && !__builtin_cpu_is("bdver1");
#elif defined(__aarch64__)
    return 1;
#else
    return 0;
#endif
}

#ifdef __aarch64__
static const char *const names[] = {"plain C", "NEON"};
#else
static const char *const names[] = {"plain C",      "AVX",          "AVX2", "AVX-512",
                                    "AVX-512 VNNI", "AVX-512 bf16", "AMX"};
#endif

static void each_missing_feature_removes_the_levels_above(void **state)
{
    static const struct {
        const char *without;
        int level;
    } cases[] = {{NULL, 6},   {"cudnn", 6},  {"amx", 5},       {"bf16", 4},
                 {"vnni", 3}, {"avx512", 2}, {"bf16,avx2", 1}, {"avx,neon", 0}};
    be_options options = ((fixture *)*state)->options;
    for (size_t i = 0; i < COUNT(cases); i++) {
        gesso_error err;
        be_device *device;
        options.without = cases[i].without;
        assert_ok(be_cpu.open(0, &options, &device, &err), err);
        int level = MIN(cases[i].level, expected_level());
        char ending[64];
        snprintf(ending, sizeof ending, ", %s kernels", names[level]);
        assert_true(util_ends_with(device->info.description, ending));
        assert_int_equal(device->info.has_bf16, level >= 5);
        be_cpu.close(device);
    }
}

static void one_device_is_listed(void **state)
{
    be_info devices[2];
    assert_int_equal(be_cpu.list(devices, 0, NULL), 0);
    assert_int_equal(be_cpu.list(devices, 2, NULL), 1);
    print_message("%s\n", devices[0].description);
    assert_string_equal(devices[0].name, "cpu");
    assert_string_equal(devices[0].description, ((fixture *)*state)->device->info.description);
    assert_true(devices[0].host_memory && !devices[0].has_f16 && devices[0].total_bytes > 0);
}

static op_tensor shape(dtype type, int64_t rows, int64_t cols)
{
    return (op_tensor){NULL, 0, rows, cols, cols, type};
}

static void refusals_are_errors(void **state)
{
    fixture *f = *state;
    gesso_error err;
    be_device *device;
    assert_int_equal(be_cpu.open(1, &f->options, &device, &err), GESSO_BAD_ARGUMENT);
    f->heap.fail_at = f->heap.requests + 1;
    assert_int_equal(be_cpu.open(0, &f->options, &device, &err), GESSO_NO_MEMORY);
    assert_null(device);

    void *buffer;
    assert_int_equal(be_cpu.reserve(f->device, (int64_t)1 << 60, &buffer, &err), GESSO_NO_MEMORY);

    int64_t bytes;
    op_tensor half = shape(DT_F16, 4, 4), single = shape(DT_F32, 4, 4);
    op o = {OP_LINEAR, .out = single, .x = single, .weight = half};
    assert_ok(be_cpu.query(f->device, &o, &bytes, &err), err);
    o.x = half;
    assert_int_equal(be_cpu.query(f->device, &o, &bytes, &err), GESSO_UNSUPPORTED);
    assert_string_equal(err.message, "the CPU does not take f16 activations");
}

/* Images of 2048 x 2048. */
static void scratch_does_not_grow_with_the_image(void **state)
{
    const dtype type = DT_F32;
    op_tensor tokens = shape(type, 16896, 6144), wide = shape(type, 16896, 24576);
    op_tensor pixels = shape(type, 1 << 22, 128), latent = shape(type, 1 << 16, 512);
    const op ops[] = {
        {OP_LINEAR, .out = tokens, .x = wide, .weight = shape(DT_Q4_K, 6144, 24576)},
        {OP_LINEAR, .out = shape(type, 24, 6144), .x = shape(type, 24, 24576),
         .weight = shape(DT_Q8_0, 6144, 24576)},
        {OP_CONV, .out = pixels, .x = pixels, .weight = shape(type, 128, 9 * 128),
         .conv = {2048, 2048, false, 1, 1, 1, 1, 1}},
        {OP_ATTENTION, .out = tokens, .x = tokens, .keys = tokens, .values = tokens, .head_dim = 128,
         .batches = 1},
        {OP_ATTENTION, .out = latent, .x = latent, .keys = latent, .values = latent, .head_dim = 512,
         .batches = 1},
        {OP_GROUP_STATS, .out = shape(type, 32, 2), .x = pixels, .groups = 32},
    };
    for (size_t i = 0; i < COUNT(ops); i++) {
        gesso_error err;
        int64_t bytes;
        assert_ok(be_cpu.query(((fixture *)*state)->device, &ops[i], &bytes, &err), err);
        assert_in_range(bytes, 1, THREADS * 2 * MIB);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_device_is_listed),
        cmocka_unit_test(each_missing_feature_removes_the_levels_above),
        cmocka_unit_test(refusals_are_errors),
        cmocka_unit_test(scratch_does_not_grow_with_the_image),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
