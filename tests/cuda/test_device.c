/* The CUDA back end's promises apart from arithmetic: errors, allocation, threads and the queue. */
#define _POSIX_C_SOURCE 200809L
#include "cuda/gpu.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>

/* Counts this thread's allocations, the libraries' included. AddressSanitizer has its own malloc. */
static _Thread_local long allocations;
#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__)
#define COUNTS_ALLOCATIONS true
#include "support/count_malloc.h"
#else
#define COUNTS_ALLOCATIONS false
#endif

enum { ROWS = 2048, COLS = 1024, SLOTS = 6, OPS = 7 };
#define SLOT_BYTES (16 * MIB)

/* A device with a few matrices, and a list of ops that uses both libraries. */
typedef struct rig {
    mem_heap heap;
    be_device *device;
    void *buffer;
    uint16_t *staging; /* one slot */
    op ops[OPS];
    void *states[OPS];
    gesso_error err;
    gesso_status status; /* of a thread */
} rig;

static op_tensor slot(const rig *r, int index, dtype type, int64_t rows, int64_t cols)
{
    return (op_tensor){r->buffer, index * SLOT_BYTES, rows, cols, cols, type};
}

static gesso_status move(rig *r, be_direction direction, int index, int64_t bytes)
{
    TRY(be_cuda.transfer(r->device, direction, r->buffer, index * SLOT_BYTES, r->staging, bytes, &r->err));
    TRY(be_cuda.mark(r->device, index, &r->err));
    return be_cuda.wait(r->device, index, &r->err);
}

static gesso_status rig_open(rig *r)
{
    void *staging;
    TRY(be_cuda.open(0, &(be_options){.heap = &r->heap}, &r->device, &r->err));
    TRY(be_cuda.reserve(r->device, SLOTS * SLOT_BYTES, &r->buffer, &r->err));
    TRY(be_cuda.reserve_staging(r->device, SLOT_BYTES, &staging, &r->err));
    r->staging = staging;

    op_tensor x = slot(r, 0, DT_F16, ROWS, COLS), weight = slot(r, 1, DT_F16, COLS, COLS);
    op_tensor h = slot(r, 2, DT_F16, ROWS, COLS), a = slot(r, 3, DT_F16, ROWS, COLS);
    op_tensor stream = slot(r, 4, DT_F32, ROWS, COLS);
    const op *ops = (op[OPS]){
        {OP_MAP, .out = stream, .x = x},
        {OP_LINEAR, .out = slot(r, 2, DT_F16, 1, 64), .x = slot(r, 0, DT_F16, 1, 16384),
         .weight = slot(r, 1, DT_F16, 64, 16384)},
        {OP_LINEAR, .out = h, .x = x, .weight = weight},
        {OP_ATTENTION, .out = a, .x = h, .keys = x, .values = x, .head_dim = 128, .batches = 1,
         .score_scale = 0.1F},
        {OP_LINEAR, .out = a, .x = x, .weight = slot(r, 1, DT_F8_E5M2, COLS, COLS), .times = a,
         .act = ACT_SIGMOID},
        {OP_LINEAR, .out = stream, .x = a, .weight = weight, .residual = stream},
        {OP_NORM, .out = h, .x = stream, .eps = 1e-6F},
    };
    for (int i = 0; i < OPS; i++) {
        int64_t bytes;
        TRY(be_cuda.query(r->device, &ops[i], &bytes, &r->err));
        if (bytes > SLOT_BYTES)
            return err_fail(&r->err, GESSO_NO_MEMORY, "op %d wants too much scratch", i);
        r->ops[i] = ops[i];
        r->ops[i].scratch = slot(r, SLOTS - 1, DT_I8, 1, bytes);
    }
    TRY(be_cuda.prepare(r->device, r->ops, OPS, r->states, &r->err));

    /* Small numbers, whether they are read as f16 or as f8. */
    for (uint32_t i = 0; i < ROWS * COLS; i++)
        r->staging[i] = (uint16_t)((i * 2654435761U >> 13 & 0x8F8F) | 0x2020);
    TRY(move(r, BE_TO_DEVICE, 0, 2 * ROWS * COLS));
    return move(r, BE_TO_DEVICE, 1, 2 * ROWS * COLS);
}

static void rig_close(rig *r)
{
    if (!r->device)
        return;
    be_cuda.discard(r->device);
    be_cuda.release_staging(r->device, r->staging);
    be_cuda.release(r->device, r->buffer, SLOTS * SLOT_BYTES);
    be_cuda.close(r->device);
}

static gesso_status queue_passes(rig *r, int passes, float headroom)
{
    for (int i = 0; i < passes * OPS; i++)
        TRY(be_cuda.run(r->device, &r->ops[i % OPS], r->states[i % OPS], headroom, &r->err));
    return GESSO_OK;
}

/* Leaves the last op's result in staging. */
static gesso_status run_passes(rig *r, int passes, float headroom)
{
    TRY(queue_passes(r, passes, headroom));
    return move(r, BE_TO_HOST, 2, 2 * ROWS * COLS);
}

static void list_gives_a_device_or_a_reason(void **state)
{
    (void)state;
    be_info devices[16];
    gesso_error why = {0};
    int count = be_cuda.list(devices, COUNT(devices), &why);
    if (count > 0) {
        assert_true(util_starts_with(devices[0].name, "cuda"));
        assert_true(devices[0].has_f16 && !devices[0].host_memory && devices[0].total_bytes > 0);
    } else {
        assert_true(why.status != GESSO_OK && why.message[0]);
    }

    mem_heap heap = {0};
    be_device *device = NULL;
    assert_int_not_equal(be_cuda.open(count, &(be_options){.heap = &heap}, &device, NULL), GESSO_OK);
    assert_null(device);
}

static void running_allocates_nothing(void **state)
{
    (void)state;
    skip_without_gpu();
    if (!COUNTS_ALLOCATIONS)
        skip();
    rig r = {0};
    assert_ok(rig_open(&r), r.err);
    assert_true(allocations > 0);
    long before = allocations;
    for (int step = 0; step < 4; step++)
        assert_ok(run_passes(&r, 300, step % 2 ? 16 : 1), r.err);
    assert_int_equal(allocations - before, 0);
    rig_close(&r);
}

/* A file's pages, pinned, replace a weight that the main queue has just spoiled. */
static void uploads_keep_their_order(void **state)
{
    enum { BYTES = 2 * COLS * COLS, IDLE = 8, ARRIVED = 9 };
    static uint16_t wanted[ROWS * COLS];
    (void)state;
    skip_without_gpu();
    rig r = {0};
    assert_ok(rig_open(&r), r.err);
    FILE *file = tmpfile();
    assert_non_null(file);
    assert_int_equal(fwrite(r.staging, BYTES, 1, file), 1);
    assert_int_equal(fflush(file), 0);
    void *pages = mmap(NULL, BYTES, PROT_READ, MAP_SHARED, fileno(file), 0);
    assert_true(pages != MAP_FAILED);
    bool pinned = be_cuda.pin(r.device, pages, BYTES);
    void *copy;
    assert_ok(be_cuda.reserve_staging(r.device, BYTES, &copy, &r.err), r.err);
    memcpy(copy, pages, BYTES);
    assert_ok(run_passes(&r, 1, 1), r.err);
    memcpy(wanted, r.staging, sizeof wanted);

    long before = allocations;
    op spoil = {OP_MAP, .out = slot(&r, 1, DT_F16, COLS, COLS), .x = slot(&r, 3, DT_F16, COLS, COLS)};
    for (int round = 0; round < 400; round++) {
        assert_ok(be_cuda.run(r.device, &spoil, NULL, 1, &r.err), r.err);
        assert_ok(be_cuda.mark(r.device, IDLE, &r.err), r.err);
        assert_ok(be_cuda.upload(r.device, r.buffer, SLOT_BYTES, pinned ? pages : copy, BYTES, IDLE, ARRIVED,
                                 &r.err),
                  r.err);
        assert_ok(be_cuda.await(r.device, ARRIVED, &r.err), r.err);
        assert_ok(queue_passes(&r, 1, 1), r.err);
        if (round % 133 == 0) {
            assert_ok(run_passes(&r, 0, 1), r.err);
            assert_memory_equal(r.staging, wanted, sizeof wanted);
        }
    }
    assert_int_equal(allocations - before, 0);

    if (pinned)
        be_cuda.unpin(r.device, pages);
    be_cuda.release_staging(r.device, copy);
    munmap(pages, BYTES);
    fclose(file);
    rig_close(&r);
}

static void a_refused_reservation_does_no_harm(void **state)
{
    (void)state;
    skip_without_gpu();
    rig r = {0};
    void *buffer;
    assert_ok(rig_open(&r), r.err);
    int64_t free_bytes = be_cuda.free_bytes(r.device), total_bytes = r.device->info.total_bytes;
    assert_true(free_bytes > 0 && free_bytes < total_bytes);
    assert_int_equal(be_cuda.reserve(r.device, 64 * total_bytes, &buffer, &r.err), GESSO_NO_MEMORY);
    assert_ok(be_cuda.wait(r.device, BE_MARKS - 1, &r.err), r.err); /* never marked */
    assert_ok(run_passes(&r, 1, 1), r.err);
    rig_close(&r);
}

static void each_host_allocation_may_fail(void **state)
{
    (void)state;
    skip_without_gpu();
    rig whole = {0};
    assert_ok(rig_open(&whole), whole.err);
    for (long long request = 1; request <= whole.heap.requests; request++) {
        rig r = {.heap.fail_at = request};
        assert_int_equal(rig_open(&r), GESSO_NO_MEMORY);
        rig_close(&r);
    }
    assert_ok(run_passes(&whole, 1, 1), whole.err);
    rig_close(&whole);
}

static void weights_convert_in_place(void **state)
{
    (void)state;
    skip_without_gpu();
    rig r = {0};
    assert_ok(rig_open(&r), r.err);
    for (int cols = 255; cols <= 256; cols++) {
        for (dtype from = DT_F16; from <= DT_BF16; from++) {
            dtype to = from == DT_F16 ? DT_BF16 : DT_F16;
            for (int i = 0; i <= UINT16_MAX; i++)
                r.staging[i] = (uint16_t)i;
            op o = {OP_MAP, .out = slot(&r, 0, to, 256, cols), .x = slot(&r, 0, from, 256, cols)};
            assert_ok(move(&r, BE_TO_DEVICE, 0, 2 * 256 * cols), r.err);
            assert_ok(be_cuda.run(r.device, &o, NULL, 1, &r.err), r.err);
            assert_ok(move(&r, BE_TO_HOST, 0, 2 * 256 * cols), r.err);
            for (int i = 0; i < 256 * cols; i++) {
                float value, got;
                uint16_t stored = (uint16_t)i, wanted;
                dt_decode(from, &stored, &value, 1);
                dt_encode(to, &value, &wanted, 1);
                dt_decode(to, &r.staging[i], &got, 1);
                assert_true(isnan(value) ? isnan(got) : r.staging[i] == wanted);
            }
        }
    }
    rig_close(&r);
}

static void *open_and_run(void *context)
{
    rig *r = context;
    r->status = r->device ? GESSO_OK : rig_open(r);
    if (r->status == GESSO_OK)
        r->status = run_passes(r, 20, 1);
    return NULL;
}

/* The first device changes threads; the others open and prepare while it runs. */
static void devices_share_a_card(void **state)
{
    (void)state;
    skip_without_gpu();
    rig rigs[3] = {0};
    pthread_t threads[COUNT(rigs)];
    assert_ok(rig_open(&rigs[0]), rigs[0].err);
    for (size_t i = 0; i < COUNT(rigs); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, open_and_run, &rigs[i]), 0);
    for (size_t i = 0; i < COUNT(rigs); i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    for (size_t i = 0; i < COUNT(rigs); i++) {
        assert_ok(rigs[i].status, rigs[i].err);
        assert_memory_equal(rigs[i].staging, rigs[0].staging, 2 * ROWS * COLS);
    }
    double squares = 0;
    for (int i = 0; i < COLS; i++)
        squares += pow(dt_from_f16(rigs[0].staging[i]), 2);
    assert_true(fabs(squares / COLS - 1) < 0.01); /* the last op is an RMS norm */
    for (size_t i = 0; i < COUNT(rigs); i++)
        rig_close(&rigs[i]);
}

static void query_refuses_what_cannot_run(void **state)
{
    (void)state;
    skip_without_gpu();
    mem_heap heap = {0};
    be_device *device;
    gesso_error err;
    assert_ok(be_cuda.open(0, &(be_options){.heap = &heap, .without = "bf16"}, &device, &err), err);
    op_tensor f16 = {.rows = 8, .cols = 1024, .stride = 1024, .type = DT_F16}, bf16 = f16, f64 = f16,
              huge = f16;
    bf16.type = DT_BF16, f64.type = DT_F64, huge.rows = 1 << 23;
    enum { REFUSED = 4 };
    const op *refused = (op[REFUSED]){
        {OP_LINEAR, .out = bf16, .x = bf16, .weight = bf16},
        {OP_LINEAR, .out = f16, .x = f16, .weight = f64},
        {OP_ATTENTION, .out = f16, .x = f16, .keys = f16, .values = f16, .head_dim = 4096, .batches = 1},
        {OP_MAP, .out = huge, .x = huge},
    };
    int64_t bytes;
    for (int i = 0; i < REFUSED; i++)
        assert_int_equal(be_cuda.query(device, &refused[i], &bytes, &err), GESSO_UNSUPPORTED);
    assert_ok(be_cuda.query(device, &(op){OP_MAP, .out = f16, .x = bf16}, &bytes, &err), err);
    be_cuda.close(device);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(list_gives_a_device_or_a_reason),
        cmocka_unit_test(running_allocates_nothing),
        cmocka_unit_test(uploads_keep_their_order),
        cmocka_unit_test(a_refused_reservation_does_no_harm),
        cmocka_unit_test(each_host_allocation_may_fail),
        cmocka_unit_test(weights_convert_in_place),
        cmocka_unit_test(devices_share_a_card),
        cmocka_unit_test(query_refuses_what_cannot_run),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
