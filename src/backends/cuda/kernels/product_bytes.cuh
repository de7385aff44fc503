/* The product of rows from pack_rows, with its epilogue. Each warp takes 64 x 64 of the tile. Blocks that
 * stay for tile after tile, and fetch the next during the epilogue, are no quicker.
 *
 * Weights of under 8 bits come through scratch too. Reading their blocks here would leave them unturned, and
 * then x could not be turned either, which is what lets a row have one scale: a third of trained
 * layers then fall under the guard's 35 dB. And as each tile would decode its weights again, Q4_K took twice
 * as long that way on an H100. */
#pragma once

#include "measure.cuh"

template <int COLS, int STAGES> struct ByteTile {
    static constexpr int ROWS = CUDA_PRODUCT_ROWS, DEPTH = CUDA_BYTES_DEPTH;
    static constexpr int THREADS = COLS, ACROSS = COLS / 64;
    static constexpr int STAGE_BYTES = (ROWS + COLS) * DEPTH, SLICES = DEPTH / 32;
    static constexpr int CHUNKS = DEPTH / 16, STEP = THREADS / CHUNKS, COPIES = (ROWS + COLS) / STEP;

    static_assert(2 * ROWS * COLS <= STAGES * STAGE_BYTES, "the sums take the place of the stages");

    const cuda_product_args &a;
    char *memory;
    float *scales; /* in shared memory: of the tile's rows, then of its columns */
    int row, col;
    int sums[4][8][4];

    DEVICE static int lane()
    {
        return threadIdx.x % 32;
    }

    DEVICE static int warp_row()
    {
        return threadIdx.x / 32 / ACROSS * 64;
    }

    DEVICE static int warp_col()
    {
        return threadIdx.x / 32 % ACROSS * 64;
    }

    /* Where this lane's first fragments lie in a stage. */
    DEVICE static uint32_t x_lane()
    {
        return shuffled_64(warp_row() + lane() % 16, lane() / 16);
    }

    DEVICE static uint32_t weight_lane()
    {
        return shuffled_64(ROWS + warp_col() + lane() % 8 + lane() / 16 * 8, lane() / 8 % 2);
    }

    /* This thread's copies of a tile's operands. Rows past the end repeat the last one, and their sums are
     * dropped. */
    struct Fetcher {
        const char *x_rows, *weight_rows;
        uint32_t offsets[COPIES], own;
        int depth;
        Copy copies[COPIES];

        DEVICE Fetcher(const cuda_product_args &a, int row, int col)
        {
            x_rows = a.x.data + row * a.x.pitch, weight_rows = a.weight.data + col * a.weight.pitch;
            own = shuffled_64(threadIdx.x / CHUNKS, threadIdx.x % CHUNKS), depth = a.x.depth;
            FOR_UNROLLED (int i = 0; i < COPIES; i++) {
                const int line = i * STEP + threadIdx.x / CHUNKS;
                offsets[i] =
                    threadIdx.x % CHUNKS * 16 +
                    (i * STEP < ROWS ? min(line, a.x.count - 1 - row) * (int)a.x.pitch
                                     : min(line - ROWS, a.weight.count - 1 - col) * (int)a.weight.pitch);
            }
        }

        DEVICE void start(int i, int at, uint32_t stage)
        {
            const char *from = (i * STEP < ROWS ? x_rows : weight_rows) + at;
            copies[i].start(stage + own + i * STEP * DEPTH, from + offsets[i], at < depth);
        }

        DEVICE void land() const
        {
            FOR_UNROLLED (int i = 0; i < COPIES; i++)
                copies[i].land();
        }

        /* The last of all stages has yet to land. */
        DEVICE void fill(uint32_t base)
        {
            FOR_UNROLLED (int stage = 0; stage < STAGES; stage++) {
                FOR_UNROLLED (int i = 0; i < COPIES; i++)
                    start(i, stage * DEPTH, base + stage * STAGE_BYTES);
                Copy::commit();
                if (stage + 1 < STAGES)
                    land();
            }
        }
    };

    /* Fragments are loaded one slice of 32 bytes ahead. So a stage is free before its last slice has been
     * multiplied, and that work hides the barrier and the first loads from the next. Keep branches out of the
     * loop: one that fetched the epilogue's operands ahead cost a tenth of the speed. */
    DEVICE void multiply()
    {
        const uint32_t base = shared_address(memory);
        for (int i = threadIdx.x; i < ROWS + COLS; i += THREADS)
            Copy::single(&scales[i],
                         &(i < ROWS ? end_of(a.x, row + i) : end_of(a.weight, col + i - ROWS)).scale);
        Fetcher fetcher(a, row, col);
        fetcher.fill(base);

        uint32_t stage = base, x[2][4][4], weights[4][4];
        Copy::wait<STAGES - 1>();
        __syncthreads();
        FOR_UNROLLED (int i = 0; i < 4; i++) {
            load_matrices(stage + x_lane() + 16 * i * DEPTH, x[0][i]);
            load_matrices(stage + weight_lane() + 16 * i * DEPTH, weights[i]);
        }
        FOR_UNROLLED (int i = 0; i < 128; i++)
            sums[i / 32][i / 4 % 8][i % 4] = 0;

        FOR_ROLLED (int at = 0; at < a.x.depth; at += DEPTH) {
            const uint32_t freed = stage;
            FOR_UNROLLED (int slice = 0; slice < SLICES; slice++) {
                const int next = (slice + 1) % SLICES;
                if (next == 0) {
                    fetcher.land();
                    Copy::wait<STAGES - 2>();
                    __syncthreads();
                    stage = stage == base + (STAGES - 1) * STAGE_BYTES ? base : stage + STAGE_BYTES;
                }
                FOR_UNROLLED (int n = 0; n < 4; n++) {
                    FOR_UNROLLED (int m = 2 * n; m < min(2 * n + 2, 4); m++)
                        load_matrices(stage + (x_lane() ^ 32 * next) + 16 * m * DEPTH, x[next % 2][m]);
                    FOR_UNROLLED (int i = 0; i < 8; i++)
                        multiply_bytes(sums[i / 2][2 * n + i % 2], x[slice % 2][i / 2],
                                       weights[n] + i % 2 * 2);
                    load_matrices(stage + (weight_lane() ^ 32 * next) + 16 * n * DEPTH, weights[n]);
                    FOR_UNROLLED (int i = n * COPIES / 4; next == 0 && i < (n + 1) * COPIES / 4; i++)
                        fetcher.start(i, at + STAGES * DEPTH, freed);
                }
            }
            Copy::commit();
        }
        Copy::wait<0>();
        __syncthreads();
    }

    /* Room for this warp's sums in bf16. */
    DEVICE char *own_memory() const
    {
        return memory + threadIdx.x / 32 * 2 * 64 * 64;
    }

    /* Each warp gives one of its quarters. Together they have all of the tile's rows and columns. */
    DEVICE void measure() const
    {
        typedef int Sample[SAMPLE_SIDE][SAMPLE_SIDE + 1];
        Sample &sample = *(Sample *)own_memory();
        const int down = warp_col() / 64 % 2, across = warp_row() / 64;
        FOR_UNROLLED (int quarter = 0; quarter < 4; quarter++) /* registers need a constant index */
            if (quarter == 2 * down + across)
                FOR_UNROLLED (int i = 0; i < 32; i++) {
                    const int m = i / 16, n = i / 4 % 4, k = i % 4;
                    sample[16 * m + 8 * (k / 2) + lane() / 4][8 * n + lane() % 4 * 2 + k % 2] =
                        sums[quarter / 2 * 2 + m][quarter % 2 * 4 + n][k];
                }
        __syncwarp();
        measure_sample(a, row + warp_row() + 32 * down, col + warp_col() + 32 * across,
                       [&](int i, float, float(&row_sums)[SAMPLE_SIDE]) {
                           FOR_UNROLLED (int j = 0; j < SAMPLE_SIDE; j++)
                               row_sums[j] = sample[i][j];
                       });
        __syncwarp();
    }

    /* From here on, `sums` holds the bits of floats. */
    DEVICE void apply_scales()
    {
        FOR_UNROLLED (int n = 0; n < 8; n++) {
            float pair[2];
            read(&scales[ROWS + warp_col() + 8 * n + lane() % 4 * 2], pair);
            FOR_UNROLLED (int i = 0; i < 16; i++) {
                int &sum = sums[i / 4][n][i % 4];
                sum = __float_as_int(sum * scales[warp_row() + 8 * (i / 2) + lane() / 4] * pair[i % 2]);
            }
        }
    }

    /* Adds low up^T. Any order of the ranks gives the same sums, so a lane takes eight neighbours. */
    template <dtype T> DEVICE void add_low_rank()
    {
        FOR_ROLLED (int at = lane() % 4 * 16; at < (a.low.depth + 63) / 64 * 64; at += 64) {
            auto eight = [&](const cuda_rows &t, int first) {
                const char *from = t.data + min(first + lane() / 4, t.count - 1) * t.pitch + at;
                return at < t.depth ? __ldg((const uint4 *)from) : uint4{};
            };
            uint4 low[8], up[8];
            FOR_UNROLLED (int i = 0; i < 8; i++)
                low[i] = eight(a.low, row + warp_row() + 8 * i),
                up[i] = eight(a.up, col + warp_col() + 8 * i);
            FOR_UNROLLED (int i = 0; i < 32; i++) {
                const uint4 upper = low[i / 8 * 2], lower = low[i / 8 * 2 + 1];
                const uint32_t b[] = {up[i % 8].x, up[i % 8].y, up[i % 8].z, up[i % 8].w};
                float(&c)[4] = (float(&)[4])sums[i / 8][i % 8];
                ::multiply<T>(c, {upper.x, lower.x, upper.y, lower.y}, b);
                ::multiply<T>(c, {upper.z, lower.z, upper.w, lower.w}, b + 2);
            }
        }
    }

    /* The place of a column among a warp's sums, where eight rows of one column lie in different banks. */
    DEVICE static int place(int r, int c)
    {
        return 64 * r + (c ^ r % 8 * 8);
    }

    /* The sums leave the registers to the epilogue. Rounding them to bf16 adds a fortieth to their noise. */
    DEVICE void set_aside() const
    {
        FOR_UNROLLED (int i = 0; i < 64; i++) {
            const int *pair = &sums[i / 16][i % 8][i / 8 % 2 * 2];
            *(uint32_t *)(own_memory() +
                          2 * (place(lane() / 4, i % 8 * 8 + lane() % 4 * 2) + i / 8 * 8 * 64)) =
                to_pair<DT_BF16>(__int_as_float(pair[0]), __int_as_float(pair[1]));
        }
        __syncwarp();
    }

    /* Finishes `count` of the warp's rows, which were set aside as T, N at a time. */
    template <int V, dtype T = DT_BF16, int N = 8> DEVICE void store(int first = 0, int count = 64) const
    {
        constexpr int PACKS = 64 / V;
        const cuda_view product = {own_memory(), 0, T, 1};
        FOR_ROLLED (int unit = lane(); unit < count / N * PACKS; unit += 32) {
            const int c = unit % PACKS * V, r = unit / PACKS * N;
            const int out_row = row + warp_row() + first + r, out_col = col + warp_col() + c;
            if (out_col >= a.weight.count || out_row >= a.x.count)
                continue;
            finish<V, N, T>(a.epilogue, out_row, a.x.count - out_row, out_col, [&](float(&v)[N][V]) {
                FOR_UNROLLED (int i = 0; i < N; i++)
                    load(product, place(r + i, c), 0, 1, (float(&)[1][V])v[i]);
            });
        }
    }
};

template <int COLS, int STAGES> DEVICE void product_bytes(const cuda_product_args &a)
{
    constexpr int ROWS = CUDA_PRODUCT_ROWS;
    extern __shared__ __align__(128) char memory[];
    __shared__ __align__(16) float scales[ROWS + COLS];
    const int down = ceil_div(a.x.count, ROWS), across = ceil_div(a.weight.count, COLS);

    /* Both widths measure the same samples, so that the choice between them cannot sway the guard. */
    constexpr int PARTS = CUDA_MEASURED_COLS / COLS;
    const int turn = blockIdx.x / PARTS, whole = max(a.weight.count / CUDA_MEASURED_COLS, 1);
    const int2 at = a.only_measures ? make_int2(turn % down, turn % whole * PARTS + blockIdx.x % PARTS)
                                    : tile_at(blockIdx.x, down, across, a.band);
    if (at.y >= across)
        return;
    ByteTile<COLS, STAGES> tile = {a, memory, scales, at.x * ROWS, at.y * COLS};
    tile.multiply();
    if (is_measured(a, at.x, at.y / PARTS, CUDA_MEASURED_COLS))
        tile.measure();
    if (a.only_measures)
        return;
    tile.apply_scales();
    if (BY_ARCH(a.low_is_bf16, false))
        tile.template add_low_rank<BY_ARCH(DT_BF16, DT_F16)>();
    else
        tile.template add_low_rank<DT_F16>();
    tile.set_aside();
    a.packed ? tile.template store<CUDA_PACK>() : tile.template store<1>();
}

#define PRODUCT_KERNEL(cols, stages)                                  \
    KERNEL(product_bytes_##cols, cuda_product_args, cols, 256 / cols) \
    {                                                                 \
        product_bytes<cols, stages>(a);                               \
    }
BY_ARCH(CUDA_BYTES_SHAPES(PRODUCT_KERNEL), PRODUCT_KERNEL(128, CUDA_BYTES_STAGES_SM75))
