/* The guard on products in 8 bits, on a mock GPU whose results show which way each product went. */
#include "graph/builder.h"
#include "plan/random_graph.h"
#include "run/run.h"
#include "support/fake_gpu.h"
#include "support/random.h"
#include "support/unit.h"

/* A norm, which passes bytes to three products, and an attention. One may be made to lose, usually the
 * second. */
enum { ROWS = 6, IN = 256, PRODUCTS = 3, ATTENTION = PRODUCTS, RESULTS, LOSSY = 1 };
static const int widths[RESULTS] = {8, 16, 24, 32};
enum { MOST_VALUES = ROWS * 32, ALL = (1 << RESULTS) - 1, ALL_BUT_LOSSY = ALL & ~(1 << LOSSY) };

static const op_tally no_loss = {1, OP_TALLY_UNIT / 5000, OP_TALLY_UNIT / 100},
                      slight_loss = {1, OP_TALLY_UNIT / 2000, OP_TALLY_UNIT / 100},
                      great_loss = {1, OP_TALLY_UNIT / 500, OP_TALLY_UNIT / 100},
                      one_lost_row = {1, OP_TALLY_UNIT / 5000, OP_TALLY_UNIT / 2};

typedef struct bench {
    mem_heap heap;
    pool *pool;
    fake_gpu gpu;
    run_device device;
    run_host host;
    run_program program, *programs[1];
    bool streams;
    float exact[RESULTS][MOST_VALUES];
} bench;

static const atomic_int never;

static void ignore_progress(void *user, int64_t bytes)
{
    (void)user, (void)bytes;
}

static const run_watch watch = {&never, .on_loaded = ignore_progress};

static graph three_products(const void *weights, mem_heap *heap, bool in_bytes)
{
    graph g = random_graph(weights, heap, 1, DT_F32);
    const ckpt_tensor *t = NULL;
    for (size_t i = 0; i < g.buffer_count; i++)
        t = g.buffers[i].weight.tensor ? g.buffers[i].weight.tensor : t;
    graph_clear(&g);

    g_scope s = {.g = &g};
    g_value x = g_input(s, "x", ROWS, IN), h = g_norm(s, NULL, x, .norm = {.eps = 1e-6F});
    for (int i = 0; t && i < PRODUCTS; i++) {
        graph_weight w = {t, 32 * i, widths[i], IN, FORM_VALUES, DT_F32, .packed = in_bytes};
        graph_op o = {.op = {.kind = OP_LINEAR, .in_bytes = in_bytes},
                      .buffers = {g_output(s, "y", ROWS, w.rows).buffer, h.buffer, g_weight(s, w).buffer}};
        o.op.out = (op_tensor){NULL, 0, ROWS, w.rows, w.rows, DT_F32};
        o.op.x = (op_tensor){NULL, 0, ROWS, IN, IN, DT_F32};
        o.op.weight = (op_tensor){NULL, 0, w.rows, IN, IN, DT_F32};
        graph_add_op(&g, &o);
    }
    g_value head = g_cols(s, x, 8, widths[ATTENTION]);
    g.rounds_to_bytes = in_bytes;
    g_attention(s, head, .keys = head, .values = head, .head_dim = 8,
                .into = g_output(s, "y", ROWS, head.cols));
    graph_pass_bytes(&g);
    return g;
}

/* The device keeps its weights from the job before. */
static void start_job(bench *b, const void *weights, bool in_bytes, float outlier)
{
    gesso_error err;
    run_layout layout;
    bool too_small;
    b->programs[0] = &b->program;
    run_list only = {b->programs, 1};
    run_release(&b->device);
    run_program_clear(&b->program);
    b->program = (run_program){three_products(weights, &b->heap, in_bytes), &b->device, .runs_late = true};
    assert_ok(run_plan(&b->device, only, (run_budget){b->gpu.total_bytes, run_host_room(&b->host, 0)},
                       &layout, &too_small, &err),
              err);
    layout.planned_bytes = b->streams ? layout.floor_bytes : layout.planned_bytes;
    assert_ok(run_reserve(&b->device, only, &layout, &err), err);
    assert_ok(run_load(&b->device, only, &watch, &err), err);
    uint64_t random = 1;
    float *x = run_find_port(&b->program, "x", 0).values;
    for (int i = 0; i < ROWS * IN; i++)
        x[i] = i % IN == 5 ? outlier : random_value(&random);
}

static void run(bench *b)
{
    gesso_error err;
    b->heap.locked = true;
    assert_ok(run_start(&b->program, &watch, &err), err);
    assert_ok(run_finish(&b->program, &watch, &err), err);
    b->heap.locked = false;
}

/* `rounded` has a bit for each product that must have run in bytes. */
static void expect(bench *b, op_tally loss, int rounded, int retries)
{
    b->gpu.loss = loss;
    run(b);
    for (int i = 0; i < RESULTS; i++) {
        const float *y = run_find_port(&b->program, "y", i).values;
        assert_true(y[0] == b->exact[i][0] + (float)(rounded >> i & 1));
        assert_memory_equal(y + 1, b->exact[i] + 1, (size_t)(ROWS * widths[i] - 1) * sizeof *y);
    }
    assert_int_equal(b->program.rounding.retries, retries);
}

static void in_every_setting(const void *weights, float outlier, void (*jobs)(bench *b, const void *weights))
{
    for (int setting = 0; setting < 2 * FAKE_ORDERS; setting++) {
        bench b = {.gpu = {&be_ref, 16 * MIB, .has_bytes = true, .lossy_cols = widths[LOSSY]},
                   .streams = setting % 2};
        b.gpu.order = (fake_order)(setting / 2);
        gesso_error err;
        be_device *device;
        fake_gpu_select(&b.gpu);
        assert_ok(pool_create(&b.heap, 1, &b.pool, &err), err);
        assert_ok(be_fake_gpu.open(0, &(be_options){.heap = &b.heap, .pool = b.pool}, &device, &err), err);
        run_device_init(&b.device, device, &b.heap, b.pool, (run_caps){.host = &b.host});
        start_job(&b, weights, false, outlier);
        run(&b);
        for (int i = 0; i < RESULTS; i++)
            memcpy(b.exact[i], run_find_port(&b.program, "y", i).values,
                   (size_t)(ROWS * widths[i]) * sizeof(float));

        start_job(&b, weights, true, outlier);
        jobs(&b, weights);

        run_release(&b.device);
        run_program_clear(&b.program);
        run_device_close(&b.device);
        pool_destroy(b.pool);
        assert_string_equal(b.gpu.breach, "");
    }
}

static void lose_at_once(bench *b, const void *weights)
{
    const op_tally losses[] = {slight_loss, great_loss, one_lost_row};
    for (size_t i = 0; i < COUNT(losses); i++) {
        expect(b, losses[i], ALL_BUT_LOSSY, 0);
        expect(b, no_loss, ALL_BUT_LOSSY, 0);
        assert_int_equal(b->program.rounding.widened_count, 1);
        assert_int_equal(b->program.rounding.rounded_count, PRODUCTS - 1);
        start_job(b, weights, true, 1);
    }
    expect(b, no_loss, ALL, 0);
    expect(b, no_loss, ALL, 0);
}

static void a_loss_in_the_first_run_widens_one_weight_for_one_job(void **state)
{
    in_every_setting(*state, 1, lose_at_once);
}

static void lose_later(bench *b, const void *weights)
{
    expect(b, no_loss, ALL, 0);
    expect(b, slight_loss, ALL, 0);
    expect(b, no_loss, ALL_BUT_LOSSY, 0);
    for (int i = 0; i < 2; i++) {
        start_job(b, weights, true, 1);
        expect(b, no_loss, ALL, 0);
        expect(b, i ? great_loss : one_lost_row, ALL_BUT_LOSSY, 1);
    }
}

static void a_later_run_is_repeated_only_if_it_was_spoilt(void **state)
{
    in_every_setting(*state, 1, lose_later);
}

static void lose_in_attention(bench *b, const void *weights)
{
    const int products = ALL & ~(1 << ATTENTION);
    b->gpu.lossy_cols = widths[ATTENTION];
    expect(b, slight_loss, products, 0);
    expect(b, no_loss, products, 0);
    assert_int_equal(b->program.rounding.rounded_count, PRODUCTS);
    start_job(b, weights, true, 1);
    expect(b, no_loss, ALL, 0);
    expect(b, great_loss, products, 1);
}

static void attention_is_guarded_like_a_weight(void **state)
{
    in_every_setting(*state, 1, lose_in_attention);
}

static void be_ruled(bench *b, const void *weights)
{
    (void)weights;
    expect(b, no_loss, 0, 1);
    expect(b, no_loss, 0, 1);
}

static void outliers_that_rule_many_products_widen_all(void **state)
{
    in_every_setting(*state, 1000, be_ruled);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_loss_in_the_first_run_widens_one_weight_for_one_job),
        cmocka_unit_test(a_later_run_is_repeated_only_if_it_was_spoilt),
        cmocka_unit_test(attention_is_guarded_like_a_weight),
        cmocka_unit_test(outliers_that_rule_many_products_widen_all),
    };
    return cmocka_run_group_tests(tests, random_weights_open, random_weights_close);
}
