/* The kernels that memory bounds: map, norm, rope and the two halves of GroupNorm. */
#pragma once

#include "packs.cuh"

/* A thread's share of a matrix: one pack in each of up to N rows. The last rows go first, because the
 * kernel before has just left them in the cache. */
template <int V, int N> struct Column {
    int64_t row;
    int col, count;

    DEVICE Column(int rows, int cols)
    {
        unsigned unit = (gridDim.x - 1 - blockIdx.x) * CUDA_THREADS + threadIdx.x, packs = (unsigned)cols / V;
        row = (int64_t)(unit / packs) * N;
        col = unit % packs * V;
        count = (int)min((int64_t)N, rows - row);
    }
};

template <int V> DEVICE void map(const cuda_map_args &a)
{
    constexpr int N = CUDA_MAP_ROWS;
    const Column<V, N> my(a.rows, a.cols);
    if (my.count <= 0)
        return;
    Packs<V, N> x;
    x.load(a.x, my.row * a.x.stride + my.col, a.x.stride, my.count);
    finish<V, N>(a.epilogue, my.row, my.count, my.col, [&](float(&v)[N][V]) { x.convert(a.x, v); });
}
PACKED_KERNELS(map, cuda_map_args, 3)

/* A row that fits in its threads' registers is read once, and a longer one for each pass. */
template <int V> DEVICE void norm_rows(const cuda_norm_args &a)
{
    constexpr int N = CUDA_NORM_PACKS;
    const int shift = __ffs(a.lanes) - 1, step = a.lanes * V;
    const int64_t row = ((int64_t)(gridDim.x - 1 - blockIdx.x) * CUDA_THREADS + threadIdx.x) >> shift;
    const int first = (threadIdx.x & (a.lanes - 1)) * V, end = row < a.rows ? a.cols : 0;
    const bool fits = a.cols <= N * step;

    float v[N][V];
    auto pass = [&](bool loaded, auto use) {
        FOR_ROLLED (int col = first; col < end; col += N * step) {
            int count = ((end - col) / V + a.lanes - 1) >> shift;
            if (!loaded)
                load(a.x, row * a.x.stride + col, step, count, v);
            use(col, count);
        }
    };

    float sum = 0, squares = 0;
    pass(false, [&](int, int) { each(v, [&](float &x, int, int) { sum += x, squares += x * x; }); });
    float mean = 0;
    if (a.centred) {
        mean = sum_threads(sum, a.lanes) / a.cols;
        squares = 0;
        pass(fits, [&](int, int count) {
            each(v, [&](float &x, int i, int) { squares += i < count ? (x - mean) * (x - mean) : 0; });
        });
    }
    const float inverse = rsqrtf(sum_threads(squares, a.lanes) / a.cols + a.eps);

    pass(fits, [&](int col, int count) {
        auto apply = [&](const cuda_vector &vector, auto f) {
            float w[N][V];
            if (!vector.data)
                return;
            load(cuda_view{(char *)vector.data, 0, DT_F32, 1}, col, step, count, w);
            each(v, [&](float &x, int i, int k) { x = f(x, w[i][k]); });
        };
        each(v, [&](float &x, int, int) { x = (x - mean) * inverse; });
        apply(a.weight, [](float x, float w) { return x * w; });
        apply(a.scale, [](float x, float w) { return x * w + x; });
        apply(a.shift, [](float x, float w) { return x + w; });
        activate(a.act, v);
        store(a.out, row * a.out.stride + col, step, count, v);
    });
}
PACKED_KERNELS(norm_rows, cuda_norm_args, 4)

/* A thread turns V pairs in each of several heads, which share angles and weights. It holds a pack from each
 * half of the head; or, for single columns that pair with their neighbours, those two. */
template <int V> DEVICE void rope(const cuda_rope_args &a)
{
    constexpr int N = CUDA_ROPE_HEADS;
    const unsigned unit = ((int64_t)blockIdx.x * CUDA_THREADS + threadIdx.x) >> (__ffs(a.lanes) - 1);
    const unsigned units_across = ceil_div(a.heads, N);
    const int64_t row = unit / units_across;
    const int head = unit % units_across * N, count = min(N, a.heads - head);
    const int first = (threadIdx.x & (a.lanes - 1)) * V, half = a.head_dim / 2, end = row < a.rows ? half : 0;
    const bool across = a.halves || V == 1; /* each pair has one value in either pack */
    const int spread = V == 1 && !a.halves ? 2 : 1, apart = spread == 2 ? 1 : half;
    const int64_t from = row * a.x.stride + head * a.head_dim, to = row * a.out.stride + head * a.head_dim;

    float low[N][V], high[N][V], cosine[V], sine[V], inverse[N] = {};
    auto fetch = [&](int pair) {
        Packs<V, N> low_packs, high_packs;
        low_packs.load(a.x, from + pair * spread, a.head_dim, count);
        high_packs.load(a.x, from + pair * spread + apart, a.head_dim, count);
        if (a.angles.data) {
            const float *angles = (const float *)a.angles.data + row * a.angles.stride;
            FOR_UNROLLED (int k = 0; k < V; k += 2) {
                const int at = across ? pair + k : (pair + k / 2 * half) / 2;
                read(angles + at, (float(&)[(V + 1) / 2]) cosine[k]);
                read(angles + half + at, (float(&)[(V + 1) / 2]) sine[k]);
            }
        }
        low_packs.convert(a.x, low);
        high_packs.convert(a.x, high);
    };

    FOR_ROLLED (int pair = first; pair < end; pair += a.lanes * V) {
        fetch(pair);
        each(low, [&](float &x, int i, int k) { inverse[i] += x * x + high[i][k] * high[i][k]; });
    }
    FOR_UNROLLED (int gap = 16; gap > 0; gap /= 2)
        if (gap < a.lanes)
            FOR_UNROLLED (int i = 0; i < N; i++)
                inverse[i] += __shfl_xor_sync(WHOLE_WARP, inverse[i], gap);
    FOR_UNROLLED (int i = 0; i < N; i++)
        inverse[i] = a.weight.data ? rsqrtf(__fdividef(inverse[i], a.head_dim) + a.eps) : 1;

    FOR_ROLLED (int pair = first; pair < end; pair += a.lanes * V) {
        if (half > a.lanes * V)
            fetch(pair);
        float low_weight[V], high_weight[V];
        read(a.weight, pair * spread, 1, low_weight);
        read(a.weight, pair * spread + apart, 1, high_weight);
        each(low, [&](float &x, int i, int k) { x *= inverse[i] * low_weight[k]; });
        each(high, [&](float &x, int i, int k) { x *= inverse[i] * high_weight[k]; });

        if (a.angles.data) {
            auto turn = [&](float &p, float &q, int k) {
                float turned = p * cosine[k] - q * sine[k];
                q = p * sine[k] + q * cosine[k];
                p = turned;
            };
            if (across)
                each(low, [&](float &x, int i, int k) { turn(x, high[i][k], k); });
            else
                each(low, [&](float &, int i, int k) {
                    float(&pack)[V] = 2 * k < V ? low[i] : high[i];
                    turn(pack[2 * k % V], pack[(2 * k + 1) % V], k);
                });
        }
        store(a.out, to + pair * spread, a.head_dim, count, low);
        store(a.out, to + pair * spread + apart, a.head_dim, count, high);
    }
}
PACKED_KERNELS(rope, cuda_rope_args, 3)

/* A block sums 32 packs of columns over one slab of rows. Each thread sums differences from its first
 * value in f32, so that a large mean cannot cancel the variance, and all later sums are f64. */
template <int V> DEVICE void group_sums(const cuda_group_args &a)
{
    constexpr int N = CUDA_GROUP_ROWS, WARPS = CUDA_THREADS / 32;
    __shared__ double2 of_warp[WARPS][32 * V];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, tiles = ceil_div(a.cols, 32 * V);
    const int slab = blockIdx.x / tiles, first_col = blockIdx.x % tiles * 32 * V, col = first_col + lane * V;
    const int64_t start = (int64_t)slab * a.slab_rows;
    const int rows = col < a.cols ? (int)min((int64_t)a.slab_rows, a.rows - start) : 0;
    const int mine = (rows - warp + WARPS - 1) / WARPS;
    const int64_t first = (start + warp) * a.x.stride + col, step = WARPS * a.x.stride;

    float pivot[1][V], sum[V] = {}, squares[V] = {}, v[N][V];
    load(a.x, first, step, mine, pivot);
    for (int done = 0; done < mine; done += N) {
        load(a.x, first + done * step, step, mine - done, v);
        each(v, [&](float &x, int i, int k) {
            float d = done + i < mine ? x - pivot[0][k] : 0;
            sum[k] += d, squares[k] += d * d;
        });
    }
    FOR_UNROLLED (int k = 0; k < V; k++) {
        double p = pivot[0][k];
        of_warp[warp][lane * V + k] =
            make_double2(mine * p + sum[k], (mine * p + 2.0 * sum[k]) * p + squares[k]);
    }
    __syncthreads();

    const int total_col = first_col + threadIdx.x;
    if (threadIdx.x >= 32 * V || total_col >= a.cols)
        return;
    double2 total = {};
    for (int w = 0; w < WARPS; w++)
        total.x += of_warp[w][threadIdx.x].x, total.y += of_warp[w][threadIdx.x].y;
    ((double2 *)a.sums)[(int64_t)slab * a.cols + total_col] = total;
}
PACKED_KERNELS(group_sums, cuda_group_args, 3)

/* A block for each group. */
KERNEL(group_stats, cuda_group_args, CUDA_THREADS)
{
    const double2 *sums = (const double2 *)a.sums + blockIdx.x * a.group_cols;
    double sum = 0, squares = 0, count = (double)a.rows * a.group_cols;
    for (int i = threadIdx.x; i < a.slabs * a.group_cols; i += CUDA_THREADS) {
        double2 part = sums[(int64_t)(i / a.group_cols) * a.cols + i % a.group_cols];
        sum += part.x, squares += part.y;
    }
    double mean = sum_threads(sum, CUDA_THREADS) / count;
    double variance = sum_threads(squares, CUDA_THREADS) / count - mean * mean;
    if (threadIdx.x == 0) {
        float *out = (float *)a.out.data + blockIdx.x * a.out.stride;
        out[0] = (float)mean;
        out[1] = variance < 0 ? 0 : (float)variance;
    }
}

template <int V> DEVICE void group_apply(const cuda_group_args &a)
{
    constexpr int N = CUDA_GROUP_ROWS;
    const Column<V, N> my(a.rows, a.cols);
    if (my.count <= 0)
        return;
    Packs<V, N> x;
    x.load(a.x, my.row * a.x.stride + my.col, a.x.stride, my.count);
    float mean[V], weight[V], bias[V], v[N][V];
    read(a.weight, my.col, 1, weight);
    read(a.bias, my.col, 0, bias);
    FOR_UNROLLED (int k = 0; k < V; k++) {
        const float *stats =
            (const float *)a.stats.data + (unsigned)(my.col + k) / a.group_cols * a.stats.stride;
        mean[k] = stats[0];
        weight[k] *= rsqrtf(stats[1] + a.eps);
    }
    x.convert(a.x, v);
    each(v, [&](float &value, int, int k) { value = (value - mean[k]) * weight[k] + bias[k]; });
    activate(a.act, v);
    store(a.out, my.row * a.out.stride + my.col, a.out.stride, my.count, v);
}
PACKED_KERNELS(group_apply, cuda_group_args, 3)
