/* bench_cpu f32|bf16|int16 [FILTER [WITHOUT [THREADS]]]: times the ops at the models' real shapes. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench.h"

enum { REPEATS = 5, KLEIN_WIDTH = 3072, KLEIN_MLP = 9216, HEAD_DIM = 128 };

/* Starts a line of the report, unless the filter leaves it out. */
static bool UTIL_PRINTF(2, 3) begin(bench *b, const char *format, ...)
{
    char name[96];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    bench_clear(b);
    if (!strstr(name, b->filter))
        return false;
    printf("%-44s", name);
    return true;
}

static double best_seconds(bench *b, op o)
{
    bench_prepare(b, &o);
    double best = INFINITY;
    for (int i = 0; i < REPEATS; i++)
        best = fmin(best, bench_run(b, &o));
    return best;
}

static void report(double seconds, int64_t amount, const char *unit)
{
    printf("%9.2f ms %7.1f %s\n", seconds * 1e3, (double)amount / seconds * 1e-9, unit);
}

static op_tensor activation(bench *b, int64_t rows, int64_t cols)
{
    return bench_tensor(b, b->compute, rows, cols);
}

static op_tensor vector(bench *b, int64_t cols)
{
    return bench_tensor(b, DT_F32, 1, cols);
}

static op_tensor columns(op_tensor t, int64_t first, int64_t count)
{
    t.offset_bytes += dt_bytes(t.type, first);
    t.cols = count;
    return t;
}

static op linear(bench *b, op_tensor x, dtype weight, op_tensor out)
{
    return (op){.kind = OP_LINEAR, .x = x, .weight = bench_tensor(b, weight, out.cols, x.cols), .out = out};
}

static op new_linear(bench *b, int rows, int in, int cols, dtype weight)
{
    return linear(b, activation(b, rows, in), weight, activation(b, rows, cols));
}

/* Runs take turns, so that both see the same neighbours. oneDNN counts with the better of its two layouts. */
static void compare_product(bench *b, op o)
{
    bench_prepare(b, &o);
    double ours = INFINITY, theirs = INFINITY;
#ifdef BENCH_ONEDNN
    onednn *rivals[] = {onednn_create(b, &o, false), onednn_create(b, &o, true)};
    for (size_t i = 0; i < REPEATS * COUNT(rivals); i++) {
        if (i % COUNT(rivals) == 0)
            ours = fmin(ours, bench_run(b, &o));
        if (rivals[i % COUNT(rivals)])
            theirs = fmin(theirs, onednn_run(b, rivals[i % COUNT(rivals)]));
    }
    for (size_t i = 0; i < COUNT(rivals); i++)
        onednn_destroy(rivals[i]);
#else
    ours = best_seconds(b, o);
#endif
    double work = 2e-9 * (double)(o.x.rows * o.x.cols * o.out.cols);
    printf("%9.2f ms %7.1f GFLOP/s", ours * 1e3, work / ours);
    if (isfinite(theirs))
        printf(", %3.0f%% of oneDNN's %.1f", 100 * theirs / ours, work / theirs);
    printf("\n");
}

static void time_products(bench *b)
{
    static const int heights[] = {576, 4608};
    static const int shapes[][2] = {
        {KLEIN_WIDTH, KLEIN_WIDTH}, {KLEIN_WIDTH, KLEIN_MLP}, {KLEIN_WIDTH + KLEIN_MLP, KLEIN_WIDTH}};
    for (size_t i = 0; i < COUNT(heights) * COUNT(shapes); i++) {
        int rows = heights[i / COUNT(shapes)], in = shapes[i % COUNT(shapes)][0];
        int cols = shapes[i % COUNT(shapes)][1];
        if (begin(b, "product %dx%dx%d", rows, in, cols))
            compare_product(b, new_linear(b, rows, in, cols, DT_BF16));
    }
    for (dtype type = DT_F32; type < DT_F64; type++)
        if (begin(b, "weights %s, 576x3072x3072", dt_name(type)))
            report(best_seconds(b, new_linear(b, 576, 3072, 3072, type)), 2LL * 576 * 3072 * 3072, "GFLOP/s");
}

/* Qwen3-4B's width, with more columns than any cache holds. */
static void time_few_rows(bench *b)
{
    enum { IN = 2560, COLS = 65536 };
    static const dtype types[] = {DT_BF16, DT_Q8_0, DT_Q4_K};
    static const int heights[] = {1, 4, 12, 32};
    if (begin(b, "few rows: memchr, for memory's speed")) {
        op_tensor w = bench_tensor(b, DT_I8, COLS, 2 * IN);
        double best = INFINITY;
        for (int i = 0; i < REPEATS; i++) {
            double start = bench_clock(b);
            if (memchr(w.buffer, 0, (size_t)(w.rows * w.cols)))
                abort();
            best = fmin(best, bench_clock(b) - start);
        }
        report(best, w.rows * w.cols, "GB/s on one thread");
    }
    for (size_t i = 0; i < COUNT(types) * COUNT(heights); i++) {
        dtype type = types[i / COUNT(heights)];
        int rows = heights[i % COUNT(heights)];
        if (begin(b, "few rows: %s, %dx%dx%d", dt_name(type), rows, IN, COLS))
            report(best_seconds(b, new_linear(b, rows, IN, COLS, type)), dt_bytes(type, IN * COLS), "GB/s");
    }
}

static op attention(op_tensor x, op_tensor keys, op_tensor values, op_tensor out, int head_dim)
{
    op o = {.kind = OP_ATTENTION, .x = x, .keys = keys, .values = values, .out = out, .head_dim = head_dim};
    o.batches = 1;
    o.score_scale = 12 / sqrtf((float)head_dim); /* scores of variance 1 */
    return o;
}

static void time_attention(bench *b)
{
    static const struct shape {
        const char *name;
        int batches, queries, keys, heads, kv_heads, head_dim;
        bool causal;
    } shapes[] = {
        {"24 heads, 1536 rows", 1, 1536, 1536, 24, 24, 128, false},
        {"6 heads, 4608 rows", 1, 4608, 4608, 6, 6, 128, false},
        {"16 heads, 4096 rows on 512", 1, 4096, 512, 16, 16, 128, false},
        {"causal, 32 heads on 8, 512 rows", 1, 512, 512, 32, 8, 128, true},
        {"512 batches of 12, 20 heads", 512, 12, 12, 20, 20, 128, false},
        {"1 head of 512, 4096 rows", 1, 4096, 4096, 1, 1, 512, false},
    };
    for (const struct shape *s = shapes; s < shapes + COUNT(shapes); s++) {
        if (!begin(b, "attention %s", s->name))
            continue;
        int64_t rows = s->batches * s->queries, width = s->heads * s->head_dim;
        int64_t count = s->batches * s->keys, kv_width = s->kv_heads * s->head_dim;
        op o = attention(activation(b, rows, width), activation(b, count, kv_width),
                         activation(b, count, kv_width), activation(b, rows, width), s->head_dim);
        o.batches = s->batches;
        o.causal = s->causal;
        report(best_seconds(b, o), (s->causal ? 2 : 4) * rows * s->keys * width, "GFLOP/s");
    }
}

static void time_convolutions(bench *b)
{
    static const struct shape {
        int side, in, cols;
        bool upsample;
    } shapes[] = {{64, 512, 512, false}, {64, 256, 256, true},  {256, 128, 128, false},
                  {256, 96, 96, false},  {128, 32, 512, false}, {512, 128, 3, false}};
    for (const struct shape *s = shapes; s < shapes + COUNT(shapes); s++) {
        if (!begin(b, "conv %d to %d, side %d%s", s->in, s->cols, s->side, s->upsample ? " doubled" : ""))
            continue;
        op o = {.kind = OP_CONV, .conv = {s->side, s->side, s->upsample, 1, 1, 1, 1, 1}};
        o.x = activation(b, s->side * s->side, s->in);
        o.weight = activation(b, s->cols, 9 * s->in);
        o.bias = vector(b, s->cols);
        o.out = o.residual = activation(b, op_conv_height(&o.conv) * op_conv_width(&o.conv), s->cols);
        report(best_seconds(b, o), 2 * o.out.rows * s->cols * 9 * s->in, "GFLOP/s");
    }
}

static op modulated_norm(bench *b, op_tensor x, op_tensor out)
{
    op o = {.kind = OP_NORM, .x = x, .out = out, .centred = true, .eps = 1e-6F};
    o.scale = vector(b, x.cols);
    o.shift = vector(b, x.cols);
    return o;
}

static op rope(bench *b, op_tensor x)
{
    op o = {.kind = OP_ROPE, .x = x, .out = x, .head_dim = HEAD_DIM, .eps = 1e-6F};
    o.weight = vector(b, HEAD_DIM);
    o.angles = bench_tensor(b, DT_F32, x.rows, HEAD_DIM);
    return o;
}

static void report_pass(bench *b, op o)
{
    int64_t bytes = dt_bytes(o.x.type, o.x.rows * o.x.cols) + dt_bytes(o.out.type, o.out.rows * o.out.cols);
    report(best_seconds(b, o), bytes, "GB/s");
}

/* An op of an autoencoder, on an image of 1024 x 1024. */
static op image_op(bench *b, op_kind kind, int channels)
{
    op o = {.kind = kind, .x = activation(b, 1 << 20, channels), .act = ACT_SILU, .eps = 1, .groups = 32};
    o.out = kind == OP_GROUP_STATS ? bench_tensor(b, DT_F32, o.groups, 2) : activation(b, 1 << 20, channels);
    if (kind == OP_GROUP_APPLY) {
        o.stats = bench_tensor(b, DT_F32, o.groups, 2);
        o.bias = vector(b, channels);
    }
    if (kind != OP_GROUP_STATS)
        o.weight = vector(b, channels);
    return o;
}

static void time_passes(bench *b)
{
    if (begin(b, "pass: layer norm, 4608x3072"))
        report_pass(b, modulated_norm(b, bench_tensor(b, DT_F32, 4608, 3072), activation(b, 4608, 3072)));
    if (begin(b, "pass: rope, 4608x3072"))
        report_pass(b, rope(b, activation(b, 4608, 3072)));
    if (begin(b, "pass: GELU, 4096x8192"))
        report_pass(b, (op){.kind = OP_MAP,
                            .x = activation(b, 4096, 8192),
                            .out = activation(b, 4096, 8192),
                            .act = ACT_GELU_ERF});
    if (begin(b, "pass: RMS norm and SiLU, 1048576x96"))
        report_pass(b, image_op(b, OP_NORM, 96));
    if (begin(b, "pass: group stats, 1048576x128"))
        report_pass(b, image_op(b, OP_GROUP_STATS, 128));
    if (begin(b, "pass: group apply and SiLU, 1048576x128"))
        report_pass(b, image_op(b, OP_GROUP_APPLY, 128));
}

/* One of klein's single-stream blocks, against its products without epilogues and its attention. */
static void time_block(bench *b, int rows)
{
    op_tensor x = bench_tensor(b, DT_F32, rows, KLEIN_WIDTH), h = activation(b, rows, KLEIN_WIDTH);
    op_tensor qkv = activation(b, rows, 3 * KLEIN_WIDTH), both = activation(b, rows, KLEIN_WIDTH + KLEIN_MLP);
    op_tensor q = columns(qkv, 0, KLEIN_WIDTH), k = columns(qkv, KLEIN_WIDTH, KLEIN_WIDTH);
    op_tensor v = columns(qkv, 2 * KLEIN_WIDTH, KLEIN_WIDTH), mlp = columns(both, KLEIN_WIDTH, KLEIN_MLP);
    op gated = linear(b, h, DT_BF16, mlp), down = linear(b, both, DT_BF16, x);
    gated.act = ACT_SILU;
    gated.times = mlp;
    down.gate = vector(b, KLEIN_WIDTH);
    down.residual = x;
    op ops[] = {modulated_norm(b, x, h),
                linear(b, h, DT_BF16, qkv),
                rope(b, q),
                rope(b, k),
                attention(q, k, v, columns(both, 0, KLEIN_WIDTH), HEAD_DIM),
                linear(b, h, DT_BF16, mlp),
                gated,
                down};

    double whole = INFINITY, core = INFINITY;
    for (size_t i = 0; i < COUNT(ops); i++)
        bench_prepare(b, &ops[i]);
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        double whole_now = 0, core_now = 0;
        for (size_t i = 0; i < COUNT(ops); i++) {
            op bare = ops[i];
            bare.act = ACT_NONE;
            bare.times = bare.gate = bare.residual = (op_tensor){0};
            if (repeat % 2 == 1) /* whichever runs second finds warm caches, so they take turns */
                whole_now += bench_run(b, &ops[i]);
            if (bare.kind == OP_LINEAR || bare.kind == OP_ATTENTION)
                core_now += bench_run(b, &bare);
            if (repeat % 2 == 0)
                whole_now += bench_run(b, &ops[i]);
        }
        whole = fmin(whole, whole_now);
        core = fmin(core, core_now);
    }
    printf("%9.2f ms, %3.0f%% in products and attention\n", whole * 1e3, 100 * core / whole);
}

int main(int argc, char **argv)
{
    bench b = {.filter = argc > 2 ? argv[2] : "", .threads = argc > 4 ? (int)strtol(argv[4], NULL, 10) : 1};
    const char *type = argc > 1 ? argv[1] : "";
    b.may_round = strcmp(type, "int16") == 0;
    b.compute = b.may_round ? DT_F32 : dt_named(type);
    if ((b.compute != DT_F32 && b.compute != DT_BF16) || b.threads < 1) {
        fprintf(stderr, "usage: %s f32|bf16|int16 [FILTER [WITHOUT [THREADS]]]\n", argv[0]);
        return 2;
    }

    gesso_error err;
    mem_heap heap = {0};
    be_options options = {.heap = &heap, .without = argc > 3 ? argv[3] : NULL};
    if (pool_create(&heap, b.threads, &options.pool, &err) != GESSO_OK ||
        be_cpu.open(0, &options, &b.device, &err) != GESSO_OK) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    printf("%s; %s; %s\n", b.device->info.description, argv[1], b.threads == 1 ? "CPU time" : "wall time");

    time_products(&b);
    time_few_rows(&b);
    time_attention(&b);
    time_convolutions(&b);
    time_passes(&b);
    for (int rows = 576; rows <= 4608; rows *= 8)
        if (begin(&b, "klein block, %d rows", rows))
            time_block(&b, rows);

    bench_clear(&b);
    be_cpu.close(b.device);
    pool_destroy(options.pool);
    return 0;
}
