/* Every level of the CPU back end against the reference one. */
#include "cpu/levels.h"
#include "kernels/check.h"
#include "support/unit.h"

static void on_every_level(void (*cases)(check *), int threads)
{
    int failures = 0;
    for (int level = 0; level_without(level); level++) {
        check *c = check_open(&be_cpu, level_without(level), threads);
        assert_non_null(c);
        print_message("%s\n", check_info(c)->description);
        cases(c);
        failures += check_close(c);
    }
    assert_int_equal(failures, 0);
}

static void shared_cases(void **state)
{
    (void)state;
    on_every_level(check_all, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shared_cases),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
