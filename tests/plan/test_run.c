/* Random graphs, cut up and streamed through an unhelpful GPU, against the same graphs run whole. */
#include "graph/builder.h"
#include "plan/random_graph.h"
#include "run/run.h"
#include "support/fake_gpu.h"
#include "support/random.h"
#include "support/unit.h"

#include <math.h>

enum { GRAPHS = 300, MAX_OUTPUT_VALUES = 1 << 20 };

typedef struct bench {
    mem_heap heap;
    pool *pool;
    run_device device;
    run_host host;
    run_program program, *programs[1];
    run_layout layout;
} bench;

typedef struct outputs {
    float values[MAX_OUTPUT_VALUES];
    size_t count;
} outputs;

static outputs expected, actual;
static const atomic_int never;

static void ignore_progress(void *user, int64_t bytes)
{
    (void)user, (void)bytes;
}

static const run_watch watch = {&never, .on_loaded = ignore_progress};

static run_list only(bench *b)
{
    b->programs[0] = &b->program;
    return (run_list){b->programs, 1};
}

static void bench_open(bench *b, const backend *be, int64_t buffer_bytes)
{
    gesso_error err;
    be_device *device;
    *b = (bench){0};
    assert_ok(pool_create(&b->heap, 1, &b->pool, &err), err);
    assert_ok(be->open(0, &(be_options){.heap = &b->heap, .pool = b->pool}, &device, &err), err);
    run_device_init(&b->device, device, &b->heap, b->pool,
                    (run_caps){.buffer_bytes = buffer_bytes, .host = &b->host});
    b->program = (run_program){.device = &b->device, .runs_late = true};
}

static void bench_close(bench *b)
{
    run_release(&b->device);
    run_program_clear(&b->program);
    run_device_close(&b->device);
    pool_destroy(b->pool);
}

static bool fits(bench *b, int64_t capacity_bytes)
{
    gesso_error err;
    bool too_small;
    if (run_plan(&b->device, only(b), (run_budget){capacity_bytes, run_host_room(&b->host, 0)}, &b->layout,
                 &too_small, &err) != GESSO_OK &&
        !too_small)
        fail_msg("%s", err.message);
    return !too_small;
}

static void load(bench *b)
{
    gesso_error err;
    assert_ok(run_reserve(&b->device, only(b), &b->layout, &err), err);
    assert_ok(run_load(&b->device, only(b), &watch, &err), err);
}

static void run(bench *b, outputs *result)
{
    gesso_error err;
    assert_ok(run_start(&b->program, &watch, &err), err);
    assert_ok(run_finish(&b->program, &watch, &err), err);
    result->count = 0;
    for (int i = 0; graph_port(&b->program.graph, "out", i) >= 0; i++) {
        run_port port = run_find_port(&b->program, "out", i);
        size_t count = (size_t)(port.rows * port.cols);
        assert_true(result->count + count <= MAX_OUTPUT_VALUES);
        memcpy(result->values + result->count, port.values, count * sizeof(float));
        memset(port.values, 0xFF, count * sizeof(float));
        result->count += count;
    }
}

static void assert_near(uint64_t seed, double tolerance)
{
    double largest = 0, worst = 0;
    assert_int_equal(actual.count, expected.count);
    for (size_t i = 0; i < expected.count; i++) {
        largest = MAX(largest, fabsf(expected.values[i]));
        worst = MAX(worst, fabsf(expected.values[i] - actual.values[i]));
    }
    if (worst > tolerance * largest)
        fail_msg("seed %d: values up to %g differ by %g", (int)seed, largest, worst);
}

/* Runs the bench's graph whole and in host memory. Returns the work memory that this takes. */
static int64_t run_whole(const void *weights, const backend *be, uint64_t seed, dtype compute)
{
    bench b;
    bench_open(&b, be, 0);
    b.program.graph = random_graph(weights, &b.heap, seed, compute);
    b.program.as_written = true;
    assert_true(fits(&b, 64 * MIB));
    load(&b);
    run(&b, &expected);
    bench_close(&b);
    return b.layout.work_bytes + b.layout.ring_bytes;
}

static void split_graphs_match_whole_ones(void **state)
{
    int ran = 0, split = 0, spilled = 0, in_blocks = 0, streamed = 0, pinned = 0;
    for (uint64_t seed = 0; seed < GRAPHS; seed++) {
        uint64_t random = ~seed;
        const backend *inner = seed % 5 ? &be_ref : &be_cpu;
        int64_t bytes =
            run_whole(*state, inner, seed, DT_F32) * random_between(&random, 15, 90) / 100 + 32768;
        fake_gpu gpu = {.inner = inner, .total_bytes = bytes, .can_pin = seed % 3 == 0, .seed = seed};
        gpu.order = (fake_order)(seed % FAKE_ORDERS);
        gpu.max_buffer_bytes = random_chance(&random, 2) ? 0 : random_between(&random, 32768, 65536);
        fake_gpu_select(&gpu);

        bench b;
        bench_open(&b, &be_fake_gpu, 0);
        b.program.graph = random_graph(*state, &b.heap, seed, DT_F32);
        if (fits(&b, bytes)) {
            b.layout.planned_bytes = random_between(&random, b.layout.floor_bytes, b.layout.planned_bytes);
            load(&b);
            long long loading_uploads = gpu.uploads;
            run(&b, &actual);
            assert_near(seed, 1e-5);
            assert_true(gpu.peak_bytes <= b.layout.planned_bytes);
            ran++;
            split += b.program.plan.graph.op_count > b.program.graph.op_count;
            spilled += b.layout.spill_bytes > 0;
            in_blocks += b.layout.work_bytes > b.device.block_bytes;
            streamed += gpu.uploads > loading_uploads;
            pinned += gpu.pinned_uploads > 0;
        }
        bench_close(&b);
        assert_string_equal(gpu.breach, "");
    }
    print_message("%d ran: %d split, %d spilled, %d in several blocks, %d streamed, %d pinned\n", ran, split,
                  spilled, in_blocks, streamed, pinned);
    assert_true(ran > GRAPHS * 3 / 4 && split > GRAPHS / 2 && streamed > GRAPHS / 2);
    assert_true(spilled > GRAPHS / 20 && in_blocks > GRAPHS / 10 && pinned > GRAPHS / 10);
}

/* The second run is after every slab has been given back. 16-bit weights are retyped on the device. */
static void residency_changes_no_bit(void **state)
{
    int64_t given_back_bytes = 0;
    for (uint64_t seed = 0; seed < GRAPHS / 5; seed++) {
        fake_gpu gpu = {.inner = &be_ref, .total_bytes = 16 * MIB, .can_pin = seed % 3 == 0, .seed = seed};
        gpu.order = (fake_order)(seed % FAKE_ORDERS);
        fake_gpu_select(&gpu);
        bench b;
        bench_open(&b, &be_fake_gpu, 65536);
        b.program.graph = random_graph(*state, &b.heap, seed, seed / FAKE_ORDERS % 2 ? DT_F16 : DT_BF16);
        if (fits(&b, gpu.total_bytes)) {
            load(&b);
            run(&b, &expected);
            gpu.taken_bytes = gpu.total_bytes;
            for (int64_t bytes; (bytes = run_relieve(&b.device)) > 0;)
                given_back_bytes += bytes;
            run(&b, &actual);
            assert_near(seed, 0);
        }
        bench_close(&b);
        assert_string_equal(gpu.breach, "");
    }
    assert_true(given_back_bytes > GRAPHS * 1024);
}

/* x += x W^T / 16, for many matrices of uneven sizes, each used for a few runs of rows in turn. */
static graph long_chain(const void *weights, mem_heap *heap, uint64_t seed)
{
    graph g = random_graph(weights, heap, 1, DT_F32);
    graph_weight w = {0};
    for (size_t i = 0; i < g.buffer_count; i++)
        w.tensor = g.buffers[i].weight.tensor ? g.buffers[i].weight.tensor : w.tensor;
    assert_non_null(w.tensor);
    graph_clear(&g);

    g_scope s = {.g = &g};
    float *values;
    g_value start = g_table(s, 4, 32, &values), x = g_output(s, "out", 4, 32);
    for (int i = 0; i < 4 * 32; i++)
        values[i] = random_value(&seed);
    g_map(s, start, .into = x);
    for (int i = 0; i < 5 * RUN_FLIGHTS; i++) {
        w = (graph_weight){w.tensor,       i,          random_chance(&seed, 40) ? 1000 : 32, 32, FORM_STORED,
                           w.tensor->type, .frames = 0};
        g_value matrix = g_weight(s, w), h = g_map(s, x, .act = ACT_SIGMOID);
        for (int64_t row = 0; row < 4; row += 2) {
            graph_op o = {.op = {.kind = OP_LINEAR}, .buffers = {x.buffer, h.buffer, matrix.buffer}};
            o.op.x = o.op.out = (op_tensor){NULL, dt_bytes(DT_F32, row * 32), 2, 32, 32, DT_F32};
            o.op.weight = (op_tensor){NULL, dt_bytes(w.type, (w.rows - 32) * 32), 32, 32, 32, w.type};
            o.op.residual = o.op.out;
            o.buffers[&o.op.residual - o.op.operands] = x.buffer;
            graph_add_op(&g, &o);
        }
    }
    return g;
}

/* The ring holds more small matrices than there are marks, and a large one overwrites many. */
static void a_long_chain_survives_the_ring(void **state)
{
    for (uint64_t seed = 0; seed < 6 * FAKE_ORDERS; seed++) {
        uint64_t random = seed;
        fake_gpu gpu = {
            .inner = &be_ref, .total_bytes = 16 * MIB, .can_pin = seed / FAKE_ORDERS % 2, .seed = seed};
        gpu.order = (fake_order)(seed % FAKE_ORDERS);
        fake_gpu_select(&gpu);
        for (int on_gpu = 0; on_gpu < 2; on_gpu++) {
            bench b;
            bench_open(&b, on_gpu ? &be_fake_gpu : &be_ref, 200000);
            b.program.graph = long_chain(*state, &b.heap, seed);
            assert_true(fits(&b, gpu.total_bytes));
            b.layout.planned_bytes = b.layout.floor_bytes + random_between(&random, 0, 100000);
            load(&b);
            run(&b, on_gpu ? &actual : &expected);
            bench_close(&b);
        }
        assert_near(seed, 0);
        assert_true(gpu.uploads >= 5 * RUN_FLIGHTS);
        assert_string_equal(gpu.breach, "");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(split_graphs_match_whole_ones),
        cmocka_unit_test(residency_changes_no_bit),
        cmocka_unit_test(a_long_chain_survives_the_ring),
    };
    return cmocka_run_group_tests(tests, random_weights_open, random_weights_close);
}
