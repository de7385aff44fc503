/* The CUDA back end against the reference, with each set of features. */
#include "cuda/gpu.h"
#include "kernels/check.h"

#define SAME_SIZE(height, width, upsample)     \
    {                                          \
        height, width, upsample, 1, 1, 1, 1, 1 \
    }

/* Shapes that span several tiles, or that choose a kernel which the shared cases do not reach. */
static const check_case larger[] = {
    {OP_CONV, .in = 128, .cols = 256, .conv = SAME_SIZE(17, 33, false),
     .flags = WITH_BIAS | WITH_RESIDUAL | IN_PLACE},
    {OP_CONV, .in = 104, .cols = 192, .conv = SAME_SIZE(9, 10, true), .flags = WITH_BIAS | SLICED | F32_OUT},
    {OP_CONV, .in = 64, .cols = 121, .conv = {35, 37, false, 2, 0, 1, 0, 1}, .flags = WITH_BIAS},
    {OP_CONV, .in = 40, .cols = 136, .conv = {34, 36, false, 2, 1, 1, 1, 1}, .flags = WITH_RESIDUAL | RAGGED},
    /* Deep enough to be gathered. */
    {OP_CONV, .in = 640, .cols = 24, .conv = SAME_SIZE(3, 5, true),
     .flags = WITH_BIAS | WITH_RESIDUAL | F32_OUT | SLICED},
    {OP_CONV, .in = 648, .cols = 20, .conv = {9, 12, false, 2, 1, 0, 1, 1}, .flags = WITH_BIAS},

    {OP_ATTENTION, .rows = 300, .cols = 256, .head_dim = 128, .keys = 300, .kv_heads = 1,
     .flags = CAUSAL | SLICED},
    {OP_ATTENTION, .rows = 270, .cols = 160, .head_dim = 80, .keys = 140, .kv_heads = 2, .batches = 2,
     .flags = CAUSAL},
    {OP_ATTENTION, .rows = 130, .cols = 272, .head_dim = 136, .keys = 100, .kv_heads = 2, .flags = CAUSAL},
    {OP_ATTENTION, .rows = 150, .cols = 512, .head_dim = 512, .keys = 257, .kv_heads = 1, .flags = SHARP},
    /* Long enough for cuDNN. */
    {OP_ATTENTION, .rows = 1027, .cols = 512, .head_dim = 128, .keys = 259, .kv_heads = 2, .flags = SLICED},
    {OP_ATTENTION, .rows = 1024, .cols = 64, .head_dim = 64, .keys = 256, .kv_heads = 1, .batches = 2,
     .flags = PLANTED_NAN},

    {OP_LINEAR, .rows = 520, .in = 512, .cols = 776, .flags = WITH_GATE | WITH_RESIDUAL | IN_PLACE | F32_OUT},
    /* cuBLASLt applies these epilogues. */
    {OP_LINEAR, .rows = 260, .in = 72, .cols = 136, .flags = WITH_BIAS | WITH_RESIDUAL | IN_PLACE | F32_OUT},
    {OP_LINEAR, .rows = 260, .in = 72, .cols = 136, .flags = WITH_BIAS | WITH_RESIDUAL | SLICED},
    {OP_LINEAR, .rows = 257, .in = 4096, .cols = 40, .flags = WITH_BIAS},
    {OP_LINEAR, .rows = 257, .in = 68, .cols = 40, .flags = WITH_RESIDUAL | F32_OUT | RAGGED},
    {OP_LINEAR, .rows = 3, .in = 16384, .cols = 256},
    {OP_LINEAR, .rows = 16, .in = 8192, .cols = 128, .flags = WITH_GATE | WITH_RESIDUAL | IN_PLACE | F32_OUT},
    {OP_LINEAR, .rows = 9, .in = 64, .cols = 40, .flags = WITH_WEIGHT_SCALE},

    {OP_NORM, .rows = 70, .cols = 3072, .flags = F32_X | CENTRED | WITH_MODULATION},
    {OP_NORM, .rows = 9, .cols = 1280, .flags = F32_X | WITH_WEIGHT},
    {OP_NORM, .rows = 3, .cols = 13000, .flags = CENTRED | WITH_WEIGHT | IN_PLACE},
    {OP_ROPE, .rows = 70, .cols = 9 * 128, .head_dim = 128, .flags = WITH_WEIGHT | WITH_ANGLES | IN_PLACE},
    {OP_ROPE, .rows = 5, .cols = 2 * 520, .head_dim = 520, .flags = WITH_WEIGHT | WITH_ANGLES | IN_PLACE},
    {OP_ROPE, .rows = 5, .cols = 5 * 6, .head_dim = 6, .flags = WITH_WEIGHT | WITH_ANGLES | HALVES},
    {OP_GROUP_STATS, .rows = 110000, .cols = 8, .groups = 4, .flags = F32_X | OFFSET},
    {OP_GROUP_STATS, .rows = 700, .cols = 384, .groups = 32},
};

/* A test's state is the features to do without. */
static check *open_without(const char *features)
{
    skip_without_gpu();
    check *c = check_open(&be_cuda, features, 1);
    assert_non_null(c);
    bool as_sm75 = be_lacks(features, "sm80");
    assert_false((as_sm75 || be_lacks(features, "bf16")) && check_info(c)->has_bf16);
    assert_false((as_sm75 || be_lacks(features, "cudnn")) && strstr(check_info(c)->description, "cuDNN"));
    return c;
}

static void shared_cases(void **state)
{
    check *c = open_without(*state);
    check_all(c);
    assert_int_equal(check_close(c), 0);
}

static void larger_cases(void **state)
{
    check *c = open_without(*state);
    for (dtype compute = DT_F32; compute <= DT_BF16; compute++) {
        for (size_t i = 0; i < COUNT(larger); i++) {
            check_case k = larger[i];
            k.compute = k.weight = compute;
            check_op(c, &k);
            k.headroom = 16;
            if (compute == DT_F16)
                check_op(c, &k);
        }
    }
    assert_int_equal(check_close(c), 0);
}

/* Each has a weight or a product beyond the limit on scratch. */
static void linear_in_pieces(void **state)
{
    static const check_case cases[] = {
        {OP_LINEAR, DT_F32, 2, 25000, 1024, DT_Q8_0, ACT_SILU,
         .flags = WITH_BIAS | WITH_GATE | WITH_TIMES | IN_PLACE},
        {OP_LINEAR, DT_F32, 2, 25000, 1024, DT_I8,
         .flags = WITH_WEIGHT_SCALE | WITH_SCALAR_GATE | WITH_RESIDUAL},
        {OP_LINEAR, DT_F16, 2, 25000, 4096, DT_Q4_0, .flags = IN_BYTES | WITH_BIAS},
        {OP_LINEAR, DT_F16, 270000, 4, 256, DT_Q8_0, .flags = IN_BYTES | WITH_BIAS},
        {OP_LINEAR, DT_F16, 12500, 1024, 32, DT_Q4_0,
         .flags = WITH_BIAS | WITH_RESIDUAL | IN_PLACE | F32_OUT},
    };
    check *c = open_without(*state);
    for (size_t i = 0; i < COUNT(cases); i++)
        check_op(c, &cases[i]);
    assert_int_equal(check_close(c), 0);
}

/* Hopper's kernels take several rounds of tiles here, of each width and in both pairings. */
static void own_products(void **state)
{
    static const int shapes[][2] = {{2100, 4000}, {2300, 3100}, {2300, 2600},
                                    {1150, 2040}, {8400, 500},  {2040, 1272}};
    static const int epilogues[] = {WITH_GATE | WITH_RESIDUAL | IN_PLACE | F32_OUT,
                                    WITH_BIAS | WITH_TIMES | IN_PLACE | SLICED};
    check *c = open_without(*state);
    dtype compute = check_info(c)->has_bf16 ? DT_BF16 : DT_F16;
    for (size_t i = 0; i < COUNT(shapes); i++) {
        check_case k = {
            OP_LINEAR, compute, shapes[i][0], shapes[i][1], 72, compute, .flags = epilogues[i % 2]};
        if (!*state) {
            check_op(c, &k);
            check_op(c, &(check_case){OP_LINEAR, DT_F16, k.rows, k.cols, 72, DT_F16, ACT_GELU_ERF,
                                      epilogues[1], .headroom = i % 2 ? 4 : 1});
        }
        k.in = 256, k.weight = DT_Q8_0, k.flags = IN_BYTES | (i % 2 ? SLICED : F32_OUT);
        if (!*state || i == 3)
            check_op(c, &k);
    }
    check_op(c, &(check_case){OP_LINEAR, compute, 5, 40, OP_BYTE_MOST_COLS, DT_Q8_0, .flags = IN_BYTES});
    check_op(c, &(check_case){OP_LINEAR, compute, 5, 40, OP_BYTE_MOST_COLS, DT_Q4_K, .flags = IN_BYTES});
    check_op(c, &(check_case){OP_LINEAR, compute, 70, 300, 1280, DT_Q4_K, .flags = IN_BYTES});
    assert_int_equal(check_close(c), 0);
}

/* These fill an H100, so they take Hopper's kernels. Tiles start within lines, and the last ones are cut
 * short. */
static void convolutions_as_products(void **state)
{
    static const check_case cases[] = {
        {OP_CONV, .in = 64, .cols = 320, .conv = SAME_SIZE(81, 83, false),
         .flags = WITH_BIAS | WITH_RESIDUAL | IN_PLACE | F32_OUT},
        {OP_CONV, .in = 72, .cols = 260, .conv = SAME_SIZE(37, 45, true), .flags = SLICED, .headroom = 4},
        {OP_CONV, .in = 64, .cols = 640, .conv = {101, 104, false, 2, 1, 1, 1, 0}, .flags = WITH_BIAS},
        {OP_CONV, .in = 64, .cols = 512, .conv = {114, 116, false, 2, 0, 1, 0, 1}, .flags = PLANTED_NAN},
    };
    check *c = open_without(*state);
    for (size_t i = 0; i < COUNT(cases); i++) {
        check_case k = cases[i];
        k.compute = k.weight = DT_F16;
        check_op(c, &k);
    }
    assert_int_equal(check_close(c), 0);
}

/* Each path of a product adds an adapter's term: Hopper's kernels, the others in bytes, and cuBLASLt. */
static void low_rank_terms(void **state)
{
    static const check_case cases[] = {
        {OP_LINEAR, .rows = 1150, .cols = 1040, .in = 72, .rank = 32},
        {OP_LINEAR, .rows = 2300, .cols = 2600, .in = 16, .rank = 8, .flags = WITH_RESIDUAL | IN_PLACE},
        {OP_LINEAR, .rows = 1030, .cols = 1000, .in = 40, .rank = 72, .act = ACT_SILU,
         .flags = WITH_TIMES | SLICED},
        {OP_LINEAR, .rows = 9, .cols = 41, .in = 64, .rank = 16, .flags = WITH_BIAS | F32_OUT},
        {OP_LINEAR, .rows = 70, .cols = 96, .in = 64, .rank = 16, .flags = WITH_RESIDUAL},
        {OP_LINEAR, .rows = 270, .cols = 96, .in = 64, .rank = 16,
         .flags = WITH_BIAS | WITH_RESIDUAL | F32_OUT},
        {OP_LINEAR, .rows = 2300, .cols = 2100, .in = 256, .rank = 32, .flags = IN_BYTES | SLICED},
        {OP_LINEAR, .rows = 300, .cols = 520, .in = 512, .rank = 136,
         .flags = IN_BYTES | WITH_GATE | WITH_RESIDUAL | IN_PLACE | F32_OUT},
        {OP_LINEAR, .rows = 130, .cols = 67, .in = 256, .rank = 8, .flags = IN_BYTES | WITH_BIAS},
        {OP_LINEAR, .rows = 300, .cols = 32, .in = 512, .flags = IN_BYTES}, /* an adapter's `down` */
    };
    check *c = open_without(*state);
    for (dtype compute = DT_F16; compute <= DT_BF16; compute++) {
        for (size_t i = 0; i < COUNT(cases); i++) {
            check_case k = cases[i];
            k.compute = k.weight = compute, k.headroom = compute == DT_F16 ? 4 : 1;
            check_op(c, &k);
        }
    }
    assert_int_equal(check_close(c), 0);
}

static void attention_in_bytes(void **state)
{
    static const check_case cases[] = {
        {.rows = 515, .cols = 512, .keys = 1027, .kv_heads = 2, .flags = SLICED},
        {.rows = 512, .cols = 128, .keys = 1024, .kv_heads = 1, .flags = LARGE},
        {.rows = 700, .cols = 128, .keys = 1201, .kv_heads = 1, .flags = PLANTED_NAN},
        {.rows = 512, .cols = 128, .keys = 1024, .kv_heads = 1, .flags = UNREAD_OUTLIERS},
    };
    check *c = open_without(*state);
    for (dtype compute = DT_F16; compute <= DT_BF16; compute++) {
        for (size_t i = 0; i < COUNT(cases); i++) {
            check_case k = cases[i];
            k.kind = OP_ATTENTION, k.compute = compute, k.head_dim = 128, k.flags |= IN_BYTES;
            k.headroom = compute == DT_F16 ? 4 : 1;
            check_op(c, &k);
        }
    }
    assert_int_equal(check_close(c), 0);
}

/* On an H100, this is deep enough for wide tiles, and narrow ones would take two rounds. */
static void wide_tiles(void **state)
{
    check *c = open_without(*state);
    check_op(c, &(check_case){OP_LINEAR, DT_BF16, 129, 34 * 256 - 4, 4096, DT_BF16, ACT_SILU,
                              IN_BYTES | WITH_TIMES, .rank = 8});
    assert_int_equal(check_close(c), 0);
}

/* The products fill an H100. With headroom, the same ops take the kernels that sum in f32. */
static void short_sums(void **state)
{
    static const check_case cases[] = {
        {OP_LINEAR, .rows = 1500, .cols = 1412, .in = 32},
        {OP_LINEAR, .rows = 8321, .cols = 132, .in = 224, .act = ACT_GELU_ERF,
         .flags = WITH_BIAS | WITH_TIMES | SLICED},
        {OP_LINEAR, .rows = 17000, .cols = 40, .in = 288, .rank = 16,
         .flags = WITH_GATE | WITH_RESIDUAL | IN_PLACE | F32_OUT},
        {OP_LINEAR, .rows = 128, .cols = 17000, .in = 96, .weight = DT_Q8_0, .flags = PLANTED_NAN},
        {OP_CONV, .in = 128, .cols = 256, .conv = SAME_SIZE(17, 33, false),
         .flags = WITH_BIAS | WITH_RESIDUAL},
        {OP_CONV, .in = 104, .cols = 192, .conv = SAME_SIZE(9, 10, true), .flags = SLICED | F32_OUT},
        {OP_CONV, .in = 40, .cols = 21, .conv = {35, 37, false, 2, 0, 1, 0, 1}, .flags = WITH_BIAS},
    };
    check *c = open_without(*state);
    assert_true(check_info(c)->has_f16_sums);
    for (size_t i = 0; i < 2 * COUNT(cases); i++) {
        check_case k = cases[i / 2];
        k.compute = DT_F16, k.weight = k.weight ? k.weight : DT_F16, k.flags |= MAY_ROUND;
        k.headroom = i % 2 ? 16 : 1;
        check_op(c, &k);
    }
    assert_int_equal(check_close(c), 0);
}

#define BOTH_LISTS(suffix, features)                              \
    {"shared_cases" suffix, shared_cases, NULL, NULL, features},  \
    {                                                             \
        "larger_cases" suffix, larger_cases, NULL, NULL, features \
    }

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        BOTH_LISTS("", NULL),
        BOTH_LISTS("_without_cudnn", "cudnn"),
        BOTH_LISTS("_without_bf16", "bf16,cudnn"),
        BOTH_LISTS("_without_sm80", "sm80"),
        BOTH_LISTS("_as_rtx_30", "sm90,datacenter,cudnn"),
        BOTH_LISTS("_as_rtx_20", "sm80,datacenter"),
        {"shared_cases_without_sm90", shared_cases, NULL, NULL, "sm90"},
        {"shared_cases_without_cubin", shared_cases, NULL, NULL, "cubin"},
        {"shared_cases_without_cubin_as_rtx_30", shared_cases, NULL, NULL, "cubin,sm90,datacenter,cudnn"},
        cmocka_unit_test(linear_in_pieces),
        cmocka_unit_test(own_products),
        cmocka_unit_test(convolutions_as_products),
        {"own_products_without_sm90", own_products, NULL, NULL, "sm90"},
        {"own_products_without_sm80", own_products, NULL, NULL, "sm80"},
        {"wide_tiles", wide_tiles, NULL, NULL, "sm90"},
        {"short_sums_as_rtx_30", short_sums, NULL, NULL, "sm90,datacenter"},
        {"short_sums_as_rtx_20", short_sums, NULL, NULL, "sm80,datacenter"},
        cmocka_unit_test(low_rank_terms),
        {"low_rank_terms_without_sm90", low_rank_terms, NULL, NULL, "sm90"},
        {"low_rank_terms_without_sm80", low_rank_terms, NULL, NULL, "sm80"},
        {"attention_in_bytes", attention_in_bytes, NULL, NULL, "sm90"},
        {"attention_in_bytes_as_rtx_30", attention_in_bytes, NULL, NULL, "sm90,datacenter"},
        {"attention_in_bytes_as_rtx_20", attention_in_bytes, NULL, NULL, "sm80,datacenter"},
        {"attention_in_bytes_without_sm80", attention_in_bytes, NULL, NULL, "sm80"},
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
