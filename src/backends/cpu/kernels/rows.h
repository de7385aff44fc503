/* Kernels that pass over rows: the epilogue, norms, rotations and statistics. Their options are tested for
 * each vector; those branches never change, and cost less than the memory traffic. */
#include "backends/cpu/kernels/functions.h"

INLINE vf read_vector(cpu_vector v, int64_t at, int n)
{
    return v.single ? v_splat_at(v.data) : v_read(v.data, DT_F32, at, n);
}

/* `e` has its views at the start of a row. */
INLINE void finish_vector(const cpu_epilogue *e, vf v, int64_t at, int n)
{
    if (e->centre.data)
        v -= read_vector(e->centre, at, n);
    if (e->factor.data)
        v *= read_vector(e->factor, at, n);
    if (e->bias.data)
        v += read_vector(e->bias, at, n);
    v = v_activate(v, e->act);
    if (e->gate.data)
        v *= read_vector(e->gate, at, n);
    if (e->times.data)
        v *= v_read(e->times.data, e->times.type, at, n);
    if (e->residual.data)
        v += v_read(e->residual.data, e->residual.type, at, n);
    v_write(e->out.data, e->out.type, at, n, v);
}

static void finish(const cpu_epilogue *e, cpu_view from, cpu_block block)
{
    cpu_epilogue row = *e;
    for (int64_t r = 0; r < block.rows; r++) {
        const char *a = cpu_at(from, r, 0).data;
        row.out = cpu_at(e->out, block.row + r, 0);
        row.times = cpu_at(e->times, block.row + r, 0);
        row.residual = cpu_at(e->residual, block.row + r, 0);
        EACH_VECTOR(block.cols, finish_vector(&row, v_read(a, from.type, i, n), block.col + i, n));
    }
}

INLINE float row_mean(cpu_view x, int64_t count)
{
    vf sum = v_splat(0);
    EACH_VECTOR(count, sum += v_read(x.data, x.type, i, n));
    return v_sum(sum) / (float)count;
}

/* 1 / sqrt(the mean square distance from `mean` + eps) */
INLINE float inverse_deviation(cpu_view x, int64_t count, float mean, float eps)
{
    static const int32_t first_lanes[2 * CPU_MAX_LANES] = {-1, -1, -1, -1, -1, -1, -1, -1,
                                                           -1, -1, -1, -1, -1, -1, -1, -1};
    vf sum = v_splat(0);
    EACH_VECTOR(count, {
        vf v = v_read(x.data, x.type, i, n) - mean;
        if (n < LANES)
            v = v_select((vi)v_load(first_lanes + CPU_MAX_LANES - n), v, v_splat(0));
        sum = v_fma(v, v, sum);
    });
    return 1 / sqrtf(v_sum(sum) / (float)count + eps);
}

static void norm(const op *o, int64_t row, int64_t rows)
{
    const char *weight = cpu_address_or_null(&o->weight), *scale = cpu_address_or_null(&o->scale);
    const char *shift = cpu_address_or_null(&o->shift);
    const int64_t cols = o->x.cols;
    const op_act act = o->act;
    for (int64_t r = row; r < row + rows; r++) {
        cpu_view x = cpu_at(cpu_view_of(&o->x), r, 0), out = cpu_at(cpu_view_of(&o->out), r, 0);
        float mean = o->centred ? row_mean(x, cols) : 0, factor = inverse_deviation(x, cols, mean, o->eps);
        EACH_VECTOR(cols, {
            vf v = (v_read(x.data, x.type, i, n) - mean) * factor;
            if (weight)
                v *= v_read(weight, DT_F32, i, n);
            if (scale)
                v *= 1 + v_read(scale, DT_F32, i, n);
            if (shift)
                v += v_read(shift, DT_F32, i, n);
            v_write(out.data, out.type, i, n, v_activate(v, act));
        });
    }
}

typedef struct head {
    cpu_view x, out;
    const char *weight, *angles; /* either may be NULL */
    float factor;
    int pairs;
} head;

INLINE vf read_head(const head *h, int64_t at, int n)
{
    vf v = v_read(h->x.data, h->x.type, at, n);
    return h->weight ? v * h->factor * v_read(h->weight, DT_F32, at, n) : v;
}

INLINE void rotate_halves(const head *h, int64_t at, int n)
{
    vf a = read_head(h, at, n), b = read_head(h, h->pairs + at, n);
    vf cosine = v_read(h->angles, DT_F32, at, n), sine = v_read(h->angles, DT_F32, h->pairs + at, n);
    v_write(h->out.data, h->out.type, at, n, a * cosine - b * sine);
    v_write(h->out.data, h->out.type, h->pairs + at, n, a * sine + b * cosine);
}

/* The angles' cosines or sines for `n` values, from pair `at` on. */
INLINE vf read_twice(const char *angles, int64_t at, int n)
{
    if (n == LANES)
        return v_load_twice(angles + 4 * at);
    vf part = v_read(angles, DT_F32, at, n / 2);
    return v_load_twice(&part);
}

INLINE void rotate_neighbours(const head *h, int64_t at, int n)
{
    static const float signs[CPU_MAX_LANES] = {-1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1};
    vf v = read_head(h, at, n);
    if (h->angles) {
        vf cosine = read_twice(h->angles, at / 2, n), sine = read_twice(h->angles, h->pairs + at / 2, n);
        v = v * cosine + v_swap_pairs(v) * sine * v_load(signs);
    }
    v_write(h->out.data, h->out.type, at, n, v);
}

static void rope(const op *o, int64_t row, int64_t rows)
{
    const int width = o->head_dim;
    head h = {.weight = cpu_address_or_null(&o->weight), .pairs = width / 2};
    for (int64_t r = row; r < row + rows; r++) {
        h.angles = cpu_at(cpu_view_of(&o->angles), r, 0).data;
        for (int64_t col = 0; col < o->x.cols; col += width) {
            h.x = cpu_at(cpu_view_of(&o->x), r, col);
            h.out = cpu_at(cpu_view_of(&o->out), r, col);
            h.factor = h.weight ? inverse_deviation(h.x, width, 0, o->eps) : 1;
            if (h.angles && o->halves)
                EACH_VECTOR(h.pairs, rotate_halves(&h, i, n));
            else
                EACH_VECTOR(width, rotate_neighbours(&h, i, n));
        }
    }
}

/* Sums are f32 over a few rows, and taken from the first of them so that a large mean cancels nothing. */
INLINE void column_moments(cpu_view x, int rows, int64_t at, int n, double *restrict sums,
                           double *restrict squares)
{
    vf first = v_read(x.data, x.type, at, n), sum = v_splat(0), square = v_splat(0);
    for (int r = 1; r < rows; r++) {
        vf v = v_read(x.data + r * x.stride_bytes, x.type, at, n) - first;
        sum += v;
        square = v_fma(v, v, square);
    }
    for (int lane = 0; lane < LANES; lane++) {
        double origin = first[lane], total = sum[lane] + rows * origin;
        sums[at + lane] += total;
        squares[at + lane] += square[lane] + origin * (total + sum[lane]);
    }
}

static void moments(cpu_view from, int64_t rows, int64_t cols, double *sums, double *squares)
{
    enum { RUN_ROWS = 16 };
    for (int64_t r = 0; r < rows; r += RUN_ROWS)
        EACH_VECTOR(cols,
                    column_moments(cpu_at(from, r, 0), (int)MIN(RUN_ROWS, rows - r), i, n, sums, squares));
}
