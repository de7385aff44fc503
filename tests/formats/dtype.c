/* Values against those of the gguf package and torch; tools/make_format_fixtures.py made the files. */
#include <math.h>
#include <stdio.h>

#include "support.h"

static const char *const fixtures[] = {"tests/formats/data/types.gguf",
                                       "tests/formats/data/types.safetensors"};

static const ckpt_tensor *find_with(const ckpt *c, const char *name, const char *suffix)
{
    char full[64];
    snprintf(full, sizeof full, "%s%s", name, suffix);
    return ckpt_find(c, full);
}

/* Bit for bit, except that any NaN matches another. */
static void assert_same(const char *name, const float *got, const float *expected, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if (isnan(expected[i]) ? !isnan(got[i])
                               : got[i] != expected[i] || !signbit(got[i]) != !signbit(expected[i]))
            fail_msg("%s[%d] is %a, not %a", name, (int)i, got[i], expected[i]);
}

static void test_every_type_decodes_exactly(void **state)
{
    (void)state;
    ckpt *files[] = {open_checkpoint(fixtures[0], true), open_checkpoint(fixtures[1], true)};
    for (dtype type = DT_F16; type < DT_OTHER; type++) {
        const ckpt *c = files[ckpt_find(files[0], dt_name(type)) ? 0 : 1];
        const ckpt_tensor *t = tensor(c, dt_name(type));
        assert_int_equal(t->type, type);
        assert_int_equal(t->bytes, dt_bytes(type, t->count));

        uint8_t *odd = malloc((size_t)t->bytes + 1);
        float got[512], *expected = values_of(find_with(c, t->name, ".expected"));
        dt_decode(type, memcpy(odd + 1, t->mapped, (size_t)t->bytes), got, t->count);
        assert_same(t->name, got, expected, t->count);
        free(expected);
        free(odd);
    }
    ckpt_close(files[0]);
    ckpt_close(files[1]);
}

static void test_encoders_give_the_same_bytes(void **state)
{
    (void)state;
    int compared = 0;
    for (size_t i = 0; i < COUNT(fixtures); i++) {
        ckpt *c = open_checkpoint(fixtures[i], true);
        float *source = values_of(tensor(c, "source"));
        for (dtype type = 0; type < DT_OTHER; type++) {
            const ckpt_tensor *t = find_with(c, dt_name(type), ".encoded");
            if (!t)
                continue;
            uint8_t odd[2048];
            memset(odd, 0xFF, sizeof odd);
            dt_encode(type, source, odd + 1, t->count);
            assert_memory_equal(odd + 1, t->mapped, (size_t)t->bytes);
            assert_int_equal(odd[t->bytes + 1], 0xFF);
            compared++;
        }
        free(source);
        ckpt_close(c);
    }
    assert_int_equal(compared, 7);
}

/* Against IEEE 754's definition, for every half and every point midway between two. */
static void test_f16_is_exact_and_rounds_to_even(void **state)
{
    (void)state;
    for (uint16_t bits = 0; bits < 0x7C00; bits++) {
        int exponent = bits >> 10, fraction = bits & 1023;
        float step = ldexpf(1, MAX(exponent, 1) - 25);
        float value = step * (float)(exponent ? 1024 + fraction : fraction), midway = value + step / 2;
        assert_true(dt_from_f16(bits) == value && dt_from_f16(bits | 0x8000) == -value);
        assert_int_equal(dt_to_f16(-value), bits | 0x8000);
        assert_int_equal(dt_to_f16(nextafterf(midway, 0)), bits);
        assert_int_equal(dt_to_f16(midway), bits + (bits & 1));
        assert_int_equal(dt_to_f16(nextafterf(midway, INFINITY)), bits + 1);
    }
    assert_true(dt_from_f16(0xFC00) == -INFINITY);
    assert_true(isnan(dt_from_f16(dt_to_f16(NAN))) && isnan(dt_from_bf16(dt_to_bf16(NAN))));
}

enum { SAMPLE = 16384 };

static double round_trip_error(dtype type, const float *values)
{
    static uint8_t stored[4 * SAMPLE];
    static float back[SAMPLE];
    dt_encode(type, values, stored, SAMPLE);
    dt_decode(type, stored, back, SAMPLE);
    double error = 0, size = 1e-30;
    for (int i = 0; i < SAMPLE; i++) {
        error += pow(back[i] - values[i], 2);
        size += pow(values[i], 2);
    }
    return sqrt(error / size);
}

/* The yardstick is the best fixed, even grid of 4, 8, ... 64 levels for normal values, which scales for each
 * group must clearly beat. Its error is the integral over the normal density, minimised over the step. */
static void test_k_types_beat_the_best_fixed_grid(void **state)
{
    (void)state;
    static const double mean_squared_error[] = {0.1188, 0.03744, 0.01154, 0.003495, 0.00104};
    static float normal[SAMPLE], positive[SAMPLE], negative[SAMPLE], constant[SAMPLE], zero[SAMPLE];
    uint64_t seed = 1;
    for (int i = 0; i < SAMPLE; i++) {
        double radius = sqrt(-2 * log((next_random(&seed) + 1.0) / 0x1p32));
        normal[i] = (float)(0.02 * radius * cos(next_random(&seed) / 0x1p32 * 6.283185307179586));
        positive[i] = 1 + normal[i];
        negative[i] = -positive[i];
        constant[i] = i / 256 % 2 ? 0.3F : -0.3F;
    }
    for (dtype type = DT_Q2_K; type <= DT_Q6_K; type++) {
        double bound = sqrt(mean_squared_error[type - DT_Q2_K]);
        assert_true(round_trip_error(type, normal) < 0.85 * bound);
        assert_true(round_trip_error(type, positive) < 0.03);
        assert_true(round_trip_error(type, negative) < 0.03);
        assert_true(round_trip_error(type, constant) < 0.001);
        assert_true(round_trip_error(type, zero) == 0);
    }
    assert_true(round_trip_error(DT_F32, normal) == 0);
}

static void test_a_wild_value_spoils_only_its_block(void **state)
{
    (void)state;
    const float wild[] = {NAN, INFINITY, -INFINITY, 3e38F, 1e-44F};
    for (dtype type = DT_Q8_0; type <= DT_Q6_K; type++) {
        for (size_t i = 0; i < COUNT(wild); i++) {
            float values[512] = {wild[i], 0, -wild[i]};
            uint8_t stored[1024];
            values[511] = 1;
            dt_encode(type, values, stored, 512);
            dt_decode(type, stored, values, 512);
            assert_true(fabsf(values[511] - 1) < 0.01F);
        }
    }
}

/* Ranges that start and end inside blocks and rows, with scales and rotations. */
static void check_ranges(const ckpt_tensor *t, const float *expected, uint64_t *seed)
{
    int64_t unit = MAX(t->rotation_group, 1), units = t->count / unit;
    for (int trial = 0; trial < 40; trial++) {
        int64_t first = trial ? next_random(seed) % units : 0;
        int64_t count = (trial ? 1 + next_random(seed) % (units - first) : units) * unit;
        float *got = malloc((size_t)count * sizeof *got);
        gesso_error err;
        first *= unit;
        assert_ok(ckpt_read_values(t, first, count, got, &err), err);
        if (!t->rotation_group)
            assert_same(t->name, got, expected + first, count);
        for (int64_t i = 0; t->rotation_group && i < count; i++)
            assert_true(fabsf(got[i] - expected[first + i]) < 1e-6F); /* values are below 2 */
        free(got);
    }
}

static void test_any_range_has_the_true_values(void **state)
{
    (void)state;
    uint64_t seed = 2;
    int compared = 0;
    for (int i = 0; i < 4; i++) {
        bool map = i % 2;
        ckpt *c = open_checkpoint(fixtures[i / 2], map);
        heap.locked = true;
        for (size_t k = 0; k < ckpt_count(c); k++) {
            const ckpt_tensor *t = ckpt_at(c, k), *answer = find_with(c, t->name, ".expected");
            assert_int_equal(t->mapped != NULL, map);
            if (!answer)
                continue;
            float *expected = values_of(answer);
            check_ranges(t, expected, &seed);
            free(expected);
            compared++;
        }
        heap.locked = false;
        ckpt_close(c);
    }
    assert_int_equal(compared, 2 * (14 + 9));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_type_decodes_exactly),
        cmocka_unit_test(test_encoders_give_the_same_bytes),
        cmocka_unit_test(test_f16_is_exact_and_rounds_to_even),
        cmocka_unit_test(test_k_types_beat_the_best_fixed_grid),
        cmocka_unit_test(test_a_wild_value_spoils_only_its_block),
        cmocka_unit_test(test_any_range_has_the_true_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
