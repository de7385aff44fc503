/* Against other programs' answers, which tools/make_sample_fixtures.py recorded. */
#include <jansson.h>

#include "sample/models.h"
#include "sample/noise.h"
#include "support/unit.h"

enum { MOST_VALUES = 64 };

static int load(void **state)
{
    *state = json_load_file("tests/sample/expected.json", 0, NULL);
    return *state ? 0 : -1;
}

static int unload(void **state)
{
    json_decref(*state);
    return 0;
}

static const char *text(const json_t *item, const char *key)
{
    return json_string_value(json_object_get(item, key));
}

static double number(const json_t *item, const char *key)
{
    return json_number_value(json_object_get(item, key));
}

static int numbers(const json_t *item, const char *key, float values[MOST_VALUES])
{
    const json_t *array = json_object_get(item, key);
    assert_in_range(json_array_size(array), 1, MOST_VALUES);
    for (size_t i = 0; i < json_array_size(array); i++)
        values[i] = (float)json_number_value(json_array_get(array, i));
    return (int)json_array_size(array);
}

/* Runs each case of a group, and requires at least one for every name in `list` but an alias. */
static void check_group(const json_t *cases, const char *(*list)(int),
                        void (*compute)(const json_t *item, float *values), double tolerance)
{
    int failures = 0;
    for (int index = 0; list(index); index++) {
        bool covered = strcmp(list(index), "normal") == 0;
        for (size_t i = 0; i < json_array_size(cases); i++) {
            const json_t *item = json_array_get(cases, i);
            if (strcmp(text(item, "name"), list(index)) != 0)
                continue;
            covered = true;
            float got[MOST_VALUES], expected[MOST_VALUES];
            compute(item, got);
            double difference = largest_difference(got, expected, numbers(item, "values", expected));
            if (difference > tolerance) {
                print_error("case %zu: %s is %g from %s\n", i, list(index), difference, text(item, "source"));
                failures++;
            }
        }
        if (!covered)
            fail_msg("no case for %s", list(index));
    }
    assert_int_equal(failures, 0);
}

static void compute_noise(const json_t *item, float *values)
{
    int kind = 0;
    while (strcmp(smp_rng_name(kind), text(item, "name")) != 0)
        kind++;
    noise_source source;
    noise_seed(&source, (noise_kind)kind, strtoull(text(item, "seed"), NULL, 10));
    int64_t count = (int64_t)number(item, "count");
    float *drawn = test_malloc(2 * (size_t)count * sizeof(float)), at[MOST_VALUES];
    noise_draw(&source, drawn, count);
    noise_draw(&source, drawn + count, count);
    for (int i = numbers(item, "at", at) - 1; i >= 0; i--)
        values[i] = drawn[(int)at[i]];
    test_free(drawn);
}

static void compute_schedule(const json_t *item, float *values)
{
    smp_schedule schedule = {text(item, "name"), (int)number(item, "steps"), number(item, "shift"),
                             (int64_t)number(item, "tokens"), NULL};
    gesso_error err;
    assert_ok(smp_sigmas(&schedule, values, &err), err);
}

static void compute_sampler(const json_t *item, float *values)
{
    float sigmas[MOST_VALUES];
    smp_options options = usual_options(text(item, "name"), sigmas, numbers(item, "sigmas", sigmas) - 1);
    options.eta = (float)number(item, "eta");
    sample(&options, wavy_model, options.steps, values);
}

/* The others round an angle of up to 2 pi to a float, and multiply its sine by up to 5. */
static void noise_matches(void **state)
{
    check_group(json_object_get(*state, "noise"), smp_rng_name, compute_noise, 3e-6);
}

static void schedules_match(void **state)
{
    check_group(json_object_get(*state, "schedules"), smp_scheduler_name, compute_schedule, 2e-6);
}

/* Eight steps in floats, on values of up to about 4. */
static void samplers_match(void **state)
{
    check_group(json_object_get(*state, "samplers"), smp_sampler_name, compute_sampler, 1e-5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(noise_matches),
        cmocka_unit_test(schedules_match),
        cmocka_unit_test(samplers_match),
    };
    return cmocka_run_group_tests(tests, load, unload);
}
