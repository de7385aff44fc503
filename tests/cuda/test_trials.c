/* Tuning: every tiling gives the same bits, and a card is timed once. */
#define _POSIX_C_SOURCE 200809L
#include "backends/cuda/device.h"
#include "cuda/gpu.h"
#include "support/cache_folder.h"
#include "support/random.h"

enum { X, WEIGHT, OUT, TALLY, SCRATCH, SLOTS, OPS = 3 };
#define SLOT_BYTES (8 * MIB)

typedef struct rig {
    mem_heap heap;
    cuda_device *device;
    void *buffer, *staging;
    op ops[OPS];
    void *states[OPS];
    int reports, done, total;
} rig;

static gesso_error err;

static void on_trials(void *user, int done, int total)
{
    rig *r = user;
    r->reports++, r->done = done, r->total = total;
}

static op_tensor slot(const rig *r, int index, dtype type, int64_t rows, int64_t cols)
{
    return (op_tensor){r->buffer, index * SLOT_BYTES, rows, cols, cols, type};
}

static void move(rig *r, be_direction direction, int index)
{
    be_device *d = &r->device->base;
    assert_ok(be_cuda.transfer(d, direction, r->buffer, index * SLOT_BYTES, r->staging, SLOT_BYTES, &err),
              err);
    assert_ok(be_cuda.mark(d, 0, &err), err);
    assert_ok(be_cuda.wait(d, 0, &err), err);
}

static op in_bytes(const rig *r, int64_t rows, int64_t cols)
{
    return (op){OP_LINEAR,
                .out = slot(r, OUT, DT_F16, rows, cols),
                .x = slot(r, X, DT_F16, rows, 512),
                .weight = slot(r, WEIGHT, DT_I8, cols, 512),
                .scratch = slot(r, SCRATCH, DT_I8, 1, SLOT_BYTES),
                .in_bytes = true};
}

static void open_and_prepare(rig *r, const char *without)
{
    be_device *d;
    assert_ok(be_cuda.open(0, &(be_options){.heap = &r->heap, .without = without}, &d, &err), err);
    r->device = (cuda_device *)d;
    r->device->least_trial_flops = 0;
    d->on_trials = on_trials, d->user = r;
    assert_ok(be_cuda.reserve(d, SLOTS * SLOT_BYTES, &r->buffer, &err), err);
    assert_ok(be_cuda.reserve_staging(d, SLOT_BYTES, &r->staging, &err), err);
    r->ops[0] = in_bytes(r, 4300, 900);
    r->ops[1] = in_bytes(r, 300, 96);
    r->ops[2] = (op){OP_CONV, .out = slot(r, OUT, DT_F16, 20 * 30, 200), .x = slot(r, X, DT_F16, 20 * 30, 72),
                     .weight = slot(r, WEIGHT, DT_F16, 200, 9 * 72), .conv = {20, 30, false, 1, 1, 1, 1, 1}};
    assert_ok(be_cuda.prepare(d, r->ops, OPS, r->states, &err), err);
}

static void rig_close(rig *r)
{
    be_device *d = &r->device->base;
    be_cuda.release_staging(d, r->staging);
    be_cuda.release(d, r->buffer, SLOTS * SLOT_BYTES);
    be_cuda.close(d);
}

/* Of the result and the tally, which start as zeros. */
static uint64_t hash_of_run(rig *r, const op *o, int tiling)
{
    memset(r->staging, 0, SLOT_BYTES);
    move(r, BE_TO_DEVICE, OUT);
    move(r, BE_TO_DEVICE, TALLY);
    assert_ok(cuda_run_tiled(&(cuda_run){r->device, o, NULL, 1, tiling}, &err), err);
    move(r, BE_TO_HOST, TALLY);
    assert_true(!o->in_bytes || ((const op_tally *)r->staging)->samples > 0);
    uint64_t hash = util_hash(0, r->staging, sizeof(op_tally));
    move(r, BE_TO_HOST, OUT);
    assert_true(o->only_measures || *(const uint64_t *)r->staging != 0);
    return util_hash(hash, r->staging, SLOT_BYTES);
}

static void every_tiling_gives_the_same_bits(void **state)
{
    skip_without_gpu();
    setenv("XDG_CACHE_HOME", "/dev/null", 1);
    rig r = {0};
    open_and_prepare(&r, *state);
    assert_int_equal(r.reports, 0); /* as nothing could be kept */
    uint64_t random = 1;
    for (int index = X; index <= WEIGHT; index++) {
        for (int64_t i = 0; i < SLOT_BYTES / 2; i++)
            dt_encode(DT_F16, &(float){random_value(&random) / 8}, (uint16_t *)r.staging + i, 1);
        move(&r, BE_TO_DEVICE, index);
    }
    for (int i = 0; i < 2 * OPS; i++) {
        op o = r.ops[i / 2];
        o.tally = slot(&r, TALLY, DT_I8, 1, sizeof(op_tally));
        o.only_measures = o.in_bytes && i % 2;
        int count = o.in_bytes ? cuda_bytes_tilings(r.device, &o) : cuda_conv_tilings(r.device, &o);
        assert_true(count > 1);
        uint64_t usual = hash_of_run(&r, &o, 0);
        for (int tiling = 1; tiling < count; tiling++)
            assert_int_equal(hash_of_run(&r, &o, tiling), usual);
    }
    rig_close(&r);
}

static void a_card_is_timed_once(void **state)
{
    skip_without_gpu();
    rig first = {0}, second = {0};
    open_and_prepare(&first, *state);
    assert_int_equal(first.reports, OPS + 1);
    assert_true(first.done == OPS && first.total == OPS);
    open_and_prepare(&second, *state);
    assert_int_equal(second.reports, 0);
    assert_memory_equal(&second.device->trials, &first.device->trials, sizeof(cuda_trials));
    rig_close(&first);
    rig_close(&second);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        {"tilings_without_sm90", every_tiling_gives_the_same_bits, NULL, NULL, "sm90"},
        {"tilings_without_sm80", every_tiling_gives_the_same_bits, NULL, NULL, "sm80"},
        {"a_card_is_timed_once", a_card_is_timed_once, make_cache, remove_cache, "sm90"},
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
