/* The harness passes the reference back end, and catches back ends with planted faults. */
#include "kernels/check.h"
#include "support/unit.h"

static gesso_status run_without_bias(be_device *device, const op *o, void *state, float headroom,
                                     gesso_error *err)
{
    op changed = *o;
    changed.bias.rows = 0;
    return be_ref.run(device, &changed, state, headroom, err);
}

static gesso_status run_without_last_row(be_device *device, const op *o, void *state, float headroom,
                                         gesso_error *err)
{
    op changed = *o;
    changed.out.rows--;
    return be_ref.run(device, &changed, state, headroom, err);
}

static gesso_status run_past_output(be_device *device, const op *o, void *state, float headroom,
                                    gesso_error *err)
{
    ((uint8_t *)o->out.buffer)[o->out.offset_bytes - 1] = 0;
    return be_ref.run(device, o, state, headroom, err);
}

static backend faulty;

static gesso_status open_faulty(int index, const be_options *options, be_device **device, gesso_error *err)
{
    TRY(be_ref.open(index, options, device, err));
    (*device)->backend = &faulty;
    return GESSO_OK;
}

static void every_case_is_sound(void **state)
{
    (void)state;
    check *c = check_open(&be_ref, NULL, 1);
    assert_non_null(c);
    check_all(c);
    assert_int_equal(check_close(c), 0);
}

static void faults_are_caught(void **state)
{
    (void)state;
    faulty = be_ref;
    faulty.open = open_faulty;
    for (int fault = 0; fault < 3; fault++) {
        faulty.run = fault == 0 ? run_without_bias : fault == 1 ? run_without_last_row : run_past_output;
        check *c = check_open(&faulty, NULL, 1);
        assert_non_null(c);
        check_op(c, &(check_case){OP_LINEAR, DT_BF16, 5, 9, .in = 32, .flags = WITH_BIAS});
        assert_int_equal(check_close(c), 1);
    }
}

static void a_case_without_memory_fails(void **state)
{
    (void)state;
    const check_case cases[] = {
        {OP_LINEAR, DT_F32, 5, 9, .in = 32, .weight = DT_Q8_0, .flags = WITH_BIAS | PLANTED_NAN},
        {OP_ROPE, DT_F32, 30, 16, .head_dim = 8, .flags = WITH_WEIGHT | WITH_ANGLES},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        for (int request = 1, refused = 1; refused; request++) {
            check *c = check_open(&be_ref, NULL, 1);
            assert_non_null(c);
            c->heap->fail_at = c->heap->requests + request;
            check_op(c, &cases[i]);
            refused = c->heap->requests >= c->heap->fail_at;
            assert_true(refused || request > 3);
            assert_int_equal(check_close(c), refused);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_case_is_sound),
        cmocka_unit_test(faults_are_caught),
        cmocka_unit_test(a_case_without_memory_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
