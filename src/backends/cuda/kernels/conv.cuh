/* 3 x 3 convolution as nine shifted products. A block brings a patch of pixels and its border into shared
 * memory once for all nine taps, padding and upsampling as it reads. Stride 2, which only encoders use,
 * computes the patch at stride 1 and keeps a quarter. */
#pragma once

#include "tensor_cores.cuh"

constexpr int HALO_WIDTH = CUDA_CONV_WIDTH + 2, HALO_HEIGHT = CUDA_CONV_HEIGHT + 2;
constexpr int HALO_PIXELS = HALO_WIDTH * HALO_HEIGHT;

/* One row of a patch, with 64 columns, on its way from a warp's registers to the epilogue. */
typedef float Strip[CUDA_CONV_WIDTH][64 + 8];

/* The row of x for a place in the upsampled and padded picture; negative in the padding. */
DEVICE int row_of_tap(const op_conv &c, int y, int x)
{
    const unsigned from_y = (y - c.pad_top) >> c.upsample, from_x = (x - c.pad_left) >> c.upsample;
    return from_y < c.height && from_x < c.width ? (int)(from_y * c.width + from_x) : -1;
}

struct Patch {
    int y, x, col;

    DEVICE Patch(const cuda_conv_args &a, int block_cols)
    {
        const unsigned slices = ceil_div(a.cols, block_cols), tile = blockIdx.x / slices;
        col = blockIdx.x % slices * block_cols;
        y = tile / a.tiles_across * CUDA_CONV_HEIGHT;
        x = tile % a.tiles_across * CUDA_CONV_WIDTH;
    }

    DEVICE int source(const cuda_conv_args &a, int halo_y, int halo_x) const
    {
        return row_of_tap(a.conv, y + halo_y, x + halo_x);
    }

    template <int V>
    DEVICE void finish_as(const cuda_conv_args &a, const Strip &strip, int out_y, int first_col,
                          int cols) const
    {
        constexpr int N = 4, PACKS = 64 / V;
        const int halve = a.conv.stride - 1, out_x = x >> halve;
        const int pixels = min(CUDA_CONV_WIDTH >> halve, a.out_width - out_x);
        FOR_ROLLED (int unit = threadIdx.x % 32; unit < CUDA_CONV_WIDTH / N * PACKS; unit += 32) {
            const int c = unit % PACKS * V, pixel = unit / PACKS * N;
            if (c >= cols || pixel >= pixels)
                continue;
            const int64_t row = (int64_t)out_y * a.out_width + out_x + pixel;
            finish<V, N>(a.epilogue, row, pixels - pixel, first_col + c, [&](float(&v)[N][V]) {
                FOR_UNROLLED (int i = 0; i < N; i++)
                    read(&strip[(pixel + i) << halve][c], v[i]);
            });
        }
    }

    /* By a whole warp, which has just written `strip`. `row` and `first_col` are within the patch. */
    DEVICE void finish_strip(const cuda_conv_args &a, const Strip &strip, int row, int first_col,
                             int cols) const
    {
        const int halve = a.conv.stride - 1, out_y = (y + row) >> halve;
        first_col += col;
        cols = min(cols, a.cols - first_col);
        __syncwarp();
        if (!(row & halve) && out_y < a.out_height) {
            if (a.packed)
                finish_as<CUDA_PACK>(a, strip, out_y, first_col, cols);
            else
                finish_as<1>(a, strip, out_y, first_col, cols);
        }
        __syncwarp();
    }
};

/* Four warps, each with 4 rows of the patch and half of the COLS columns. A step is one tap of 32 channels;
 * weights arrive two steps ahead, and the next channels' halo during the first six taps. If SHORT, a step is
 * summed in f16. */
template <dtype T, int COLS, bool SHORT> DEVICE void convolve(const cuda_conv_args &a)
{
    constexpr int DEPTH = 32, PITCH = 2 * DEPTH, THREADS = CUDA_CONV_THREADS, M = 4, N = COLS / 16;
    constexpr int HALO_BYTES = HALO_PIXELS * PITCH, TAP_BYTES = COLS * PITCH, COPIES = COLS / 32;
    __shared__ __align__(128) union {
        char bytes[2 * HALO_BYTES + 3 * TAP_BYTES];
        Strip strips[4];
    } shared;
    const uint32_t halos = shared_address(&shared), taps = halos + 2 * HALO_BYTES;
    const Patch patch(a, COLS);
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warp_row = warp / 2 * M,
              warp_col = warp % 2 * 8 * N;
    const int my_chunk = threadIdx.x % 4, my_row = threadIdx.x / 4;

    Copy halo_copy, tap_copies[COPIES];
    auto start_halo = [&](int channel, int part) {
        const unsigned pixel = my_row + part * (THREADS / 4), y = pixel / HALO_WIDTH, x = pixel % HALO_WIDTH;
        if (pixel >= HALO_PIXELS || channel >= a.in)
            return false;
        const int row = patch.source(a, y, x), c = channel + my_chunk * 8;
        halo_copy.start(halos + (channel & DEPTH ? HALO_BYTES : 0) + y * HALO_WIDTH * PITCH +
                            shuffled_64(x, my_chunk),
                        (const uint16_t *)a.x.data + row * a.x.stride + c, row >= 0 && c < a.in);
        return true;
    };
    const uint16_t *my_weights =
        (const uint16_t *)a.weight.data + (patch.col + my_row) * a.weight.stride + my_chunk * 8;
    auto start_tap = [&](int channel, int tap, int buffer) {
        const int left = channel + my_chunk * 8 < a.in ? a.cols - patch.col - my_row : 0;
        const uint16_t *from = my_weights + tap * a.in + channel;
        FOR_UNROLLED (int i = 0; i < COPIES; i++, from += 32 * a.weight.stride)
            tap_copies[i].start(taps + buffer * TAP_BYTES + 32 * i * PITCH + shuffled_64(my_row, my_chunk),
                                from, 32 * i < left);
        Copy::commit();
    };
    auto land_tap = [&] {
        FOR_UNROLLED (int i = 0; i < COPIES; i++)
            tap_copies[i].land();
    };

    FOR_UNROLLED (int part = 0; part < 6; part++)
        if (start_halo(0, part))
            halo_copy.land();
    FOR_UNROLLED (int tap = 0; tap < 2; tap++) {
        start_tap(0, tap, tap);
        land_tap();
    }

    float sums[M][N][4] = {};
    const uint32_t weight_lane = shuffled_64(warp_col + lane % 8 + lane / 16 * 8, lane / 8 % 2);
    FOR_ROLLED (int channel = 0; channel < a.in; channel += DEPTH) {
        FOR_ROLLED (int dy = 0; dy < 3; dy++) {
            const uint32_t halo =
                halos + (channel & DEPTH ? HALO_BYTES : 0) + (warp_row + dy) * HALO_WIDTH * PITCH;
            _Pragma("unroll (SHORT ? 1 : 3)") for (int dx = 0; dx < 3; dx++)
            {
                const int tap = 3 * dy + dx;
                const uint32_t pixel_lane = shuffled_64(lane % 16 + dx, lane / 16);
                bool halo_started = false;
                Copy::wait<1>();
                __syncthreads();
                auto load_pixels = [&](int k, int m, uint32_t(&to)[4]) {
                    load_matrices(halo + (pixel_lane ^ 32 * k) + m * HALO_WIDTH * PITCH, to);
                };
                auto load_weights = [&](int k, int n, uint32_t(&to)[4]) {
                    load_matrices(taps + (weight_lane ^ 32 * k) + dx * TAP_BYTES + 16 * n * PITCH, to);
                };
                /* A turn takes half of the channels; or if SHORT, all of them for half of the rows. */
                FOR_UNROLLED (int turn = 0; turn < 2; turn++) {
                    uint32_t pixels[M][4], weights[2][4];
                    FOR_UNROLLED (int m = 0; m < M; m++)
                        SHORT ? load_pixels(m / 2, 2 * turn + m % 2, pixels[m])
                              : load_pixels(turn, m, pixels[m]);
                    FOR_UNROLLED (int n = 0; n < N / 2; n++) {
                        if (SHORT) {
                            load_weights(0, n, weights[0]), load_weights(1, n, weights[1]);
                            multiply_run((float(&)[2][N][4])sums[2 * turn], n, (uint32_t(&)[2][2][4])pixels,
                                         weights);
                        } else {
                            load_weights(turn, n, weights[0]);
                            multiply_all<T>(sums, n, pixels, weights[0]);
                        }
                    }
                    if (turn == 0) {
                        halo_started = start_halo(channel + DEPTH, tap);
                        start_tap(tap < 7 ? channel : channel + DEPTH, tap < 7 ? tap + 2 : tap - 7,
                                  (dx + 2) % 3);
                    }
                }
                if (halo_started)
                    halo_copy.land();
                land_tap();
            }
        }
    }

    Copy::wait<0>();
    __syncthreads();
    Strip &strip = shared.strips[warp];
    FOR_ROLLED (int row = 0; row < M; row++) {
        FOR_UNROLLED (int m = 0; m < M; m++) /* registers need a constant index */
            if (m == row)
                FOR_UNROLLED (int i = 0; i < 2 * N; i++)
                    *(float2 *)&strip[lane / 4 + i % 2 * 8][i / 2 * 8 + lane % 4 * 2] =
                        make_float2(sums[m][i / 2][i % 2 * 2], sums[m][i / 2][i % 2 * 2 + 1]);
        patch.finish_strip(a, strip, warp_row + row, warp_col, 8 * N);
    }
}

#define CONV_KERNEL(name, type, cols, is_short)                       \
    KERNEL(name, cuda_conv_args, CUDA_CONV_THREADS, is_short ? 2 : 0) \
    {                                                                 \
        convolve<type, cols, is_short>(a);                            \
    }
#define CONV_KERNELS(name, cols)                                                       \
    CONV_KERNEL(name##_f16, DT_F16, cols, false)                                       \
    CONV_KERNEL(name##_short, DT_F16, BY_ARCH(cols, CUDA_SHORT_COLS_SM75(cols)), true) \
    BY_ARCH(CONV_KERNEL(name##_bf16, DT_BF16, cols, false), )
CUDA_CONV_SHAPES(CONV_KERNELS)

/* Any type, alignment and channel count, in f32 arithmetic. A warp has one row of the patch, and each of its
 * threads 8 pixels and 8 columns. */
KERNEL(conv_general, cuda_conv_args, CUDA_THREADS, 2)
{
    constexpr int DEPTH = 8, COLS = CUDA_CONV_COLS, STEP = CUDA_THREADS / DEPTH;
    __shared__ __align__(16) union {
        struct {
            float halo[DEPTH][HALO_HEIGHT][HALO_WIDTH + 2], weights[9][DEPTH][COLS + 4];
        };
        Strip strips[CUDA_CONV_HEIGHT];
    } shared;
    const Patch patch(a, COLS);
    const int warp = threadIdx.x / 32, x = threadIdx.x / 16 % 2 * 8, col = threadIdx.x % 16 * 4;
    const int my_channel = threadIdx.x % DEPTH, my_row = threadIdx.x / DEPTH;
    float sums[2][8][4] = {};

    FOR_ROLLED (int channel = 0; channel < a.in; channel += DEPTH) {
        const bool inside = channel + my_channel < a.in;
        __syncthreads();
        for (int pixel = my_row; pixel < HALO_PIXELS; pixel += STEP) {
            const int row = patch.source(a, pixel / HALO_WIDTH, pixel % HALO_WIDTH);
            float v[1][1];
            load(a.x, row * a.x.stride + channel + my_channel, 0, inside && row >= 0, v);
            shared.halo[my_channel][pixel / HALO_WIDTH][pixel % HALO_WIDTH] = v[0][0];
        }
        FOR_ROLLED (int c = my_row; c < COLS; c += STEP) {
            float v[9][1];
            load(a.weight, (patch.col + c) * a.weight.stride + channel + my_channel, a.in,
                 inside && patch.col + c < a.cols ? 9 : 0, v);
            each(v, [&](float &w, int tap, int) { shared.weights[tap][my_channel][c] = w; });
        }
        __syncthreads();

        FOR_ROLLED (int c = 0; c < DEPTH; c++) {
            FOR_UNROLLED (int dy = 0; dy < 3; dy++) {
                float pixels[3][4], w[4];
                FOR_UNROLLED (int i = 0; i < 3; i++)
                    read(&shared.halo[c][warp + dy][x + 4 * i], pixels[i]);
                FOR_UNROLLED (int e = 0; e < 6; e++) {
                    const int dx = e / 2;
                    read(&shared.weights[3 * dy + dx][c][e % 2 * 64 + col], w);
                    each(sums[e % 2],
                         [&](float &sum, int i, int k) { sum += pixels[(i + dx) / 4][(i + dx) % 4] * w[k]; });
                }
            }
        }
    }

    __syncthreads();
    FOR_UNROLLED (int half = 0; half < 2; half++) {
        each(sums[half], [&](float &sum, int i, int k) { shared.strips[warp][x + i][col + k] = sum; });
        patch.finish_strip(a, shared.strips[warp], warp, 64 * half, 64);
    }
}

/* A block copies the taps of one pixel of the result, as they are stored, to a row of a.epilogue.out. */
KERNEL(gather_taps, cuda_conv_args, CUDA_THREADS)
{
    const op_conv &c = a.conv;
    const int y = blockIdx.x / a.out_width * c.stride, x = blockIdx.x % a.out_width * c.stride;
    const int chunks = a.in / 8;
    uint4 *to = (uint4 *)a.epilogue.out.data + (int64_t)blockIdx.x * a.taps * chunks;
    _Pragma("unroll 4") for (int i = threadIdx.x; i < a.taps * chunks; i += CUDA_THREADS)
    {
        const int tap = i / chunks, row = row_of_tap(c, y + tap / 3, x + tap % 3);
        to[i] = row < 0 ? uint4{} : __ldg((const uint4 *)(a.x.data + 2 * row * a.x.stride) + i % chunks);
    }
}
