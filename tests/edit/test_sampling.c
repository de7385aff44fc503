/* Counts of steps, and what a mask holds still under every sampler. */
#include "sample/sample.h"
#include "support/unit.h"

enum { VALUES = 1040, STEPS = 6 }; /* more than two of the sampler's blocks */

static void test_steps_follow_the_strength_as_it_was_typed(void **state)
{
    (void)state;
    for (int steps = 1; steps <= 200; steps++) {
        for (int thousandths = 0; thousandths <= 1000; thousandths++) {
            float strength = (float)(thousandths / 1000.0);
            assert_int_equal(smp_steps_at(steps, strength), MIN(steps * thousandths / 1000 + 1, steps));
            assert_int_equal(smp_steps_for(steps, strength),
                             thousandths ? MIN(steps * 1000 / thousandths, 10000) : 10000);
        }
    }
}

/* The model always sees a picture of 0.25, and the mask frees every other value. */
static void check_sampler(const char *name)
{
    static const float sigmas[STEPS + 1] = {0.9F, 0.8F, 0.6F, 0.4F, 0.2F, 0.1F, 0};
    float image[VALUES], mask[VALUES], velocity[VALUES], estimate[VALUES];
    for (int i = 0; i < VALUES; i++) {
        image[i] = (float)(i % 7) - 3;
        mask[i] = (float)(i % 2);
    }
    gesso_error err;
    mem_heap heap = {0};
    smp *s;
    smp_options options = {name, sigmas, STEPS, VALUES, 3, 0.5F, 1, "cpu", .tuning = NULL};
    assert_ok(smp_create(&heap, &options, &s, &err), err);
    smp_start_from(s, image, mask);
    for (int pass = 0; pass < smp_evaluations(s); pass++) {
        for (int i = 0; i < VALUES; i++)
            velocity[i] = (smp_latent(s)[i] - 0.25F) / smp_evaluation_sigmas(s)[pass];
        smp_estimate(s, velocity, velocity, estimate);
        for (int i = 0; i < VALUES; i++)
            assert_float_equal(estimate[i], (i % 2 ? 0.25F : image[i]), 1e-4);
        smp_advance(s, velocity, velocity);
    }
    float held[VALUES];
    memcpy(held, smp_latent(s), sizeof held);

    /* Without a mask, a model that sees the image itself where it was held must give the same. */
    smp_start_from(s, image, NULL);
    for (int pass = 0; pass < smp_evaluations(s); pass++) {
        for (int i = 0; i < VALUES; i++)
            velocity[i] = (smp_latent(s)[i] - (i % 2 ? 0.25F : image[i])) / smp_evaluation_sigmas(s)[pass];
        smp_advance(s, velocity, velocity);
    }
    for (int i = 0; i < VALUES; i++)
        assert_float_equal(held[i], smp_latent(s)[i], 1e-4);
    smp_destroy(s);
}

static void test_a_mask_replaces_the_estimate_under_every_sampler(void **state)
{
    (void)state;
    for (int i = 0; smp_sampler_name(i); i++)
        check_sampler(smp_sampler_name(i));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_steps_follow_the_strength_as_it_was_typed),
        cmocka_unit_test(test_a_mask_replaces_the_estimate_under_every_sampler),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
