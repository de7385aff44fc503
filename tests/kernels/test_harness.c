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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_case_is_sound),
        cmocka_unit_test(faults_are_caught),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
