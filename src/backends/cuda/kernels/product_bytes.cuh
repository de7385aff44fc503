/* The product of rows from pack_rows, with its epilogue. Eight warps each take 64 x 64 of the tile. */
#pragma once

#include "product.cuh"

/* c[16, 8] += a[16, 32] b[32, 8], in the fragments that `multiply` has for values of twice the size. */
DEVICE void multiply_bytes(int (&c)[4], const uint32_t (&a)[4], const uint32_t *b)
{
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
    FOR_UNROLLED (int i = 0; i < 4; i++)
        asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(c[i % 2 * 2]), "+r"(c[i % 2 * 2 + 1])
            : "r"(a[i]), "r"(b[i / 2]));
#endif
}

/* 16 rows of a warp's sums, on their way to the epilogue. */
typedef float SumStrip[16][64 + 8];

template <int V> DEVICE void finish_sums(const cuda_product_args &a, const SumStrip &strip, int row, int col)
{
    constexpr int N = 4, PACKS = 64 / V;
    FOR_ROLLED (int unit = threadIdx.x % 32; unit < 16 / N * PACKS; unit += 32) {
        const int c = unit % PACKS * V, r = unit / PACKS * N;
        if (col + c >= a.weight.count || row + r >= a.x.count)
            continue;
        finish<V, N>(a.epilogue, row + r, a.x.count - row - r, col + c, [&](float(&v)[N][V]) {
            FOR_UNROLLED (int i = 0; i < N; i++)
                read(&strip[r + i][c], v[i]);
        });
    }
}

KERNEL(product_bytes, cuda_product_args, CUDA_THREADS, 1)
{
    constexpr int ROWS = CUDA_PRODUCT_ROWS, COLS = CUDA_BYTES_COLS, DEPTH = CUDA_BYTES_DEPTH;
    constexpr int STAGES = BY_ARCH(CUDA_BYTES_STAGES, CUDA_BYTES_STAGES_SM75);
    constexpr int STAGE_BYTES = (ROWS + COLS) * DEPTH, STEP = CUDA_THREADS / 4, COPIES = (ROWS + COLS) / STEP;
    extern __shared__ __align__(128) char memory[];
    const int2 tile = tile_at(blockIdx.x, ceil_div(a.x.count, ROWS), ceil_div(a.weight.count, COLS), 16);
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int warp_row = warp / 4 * 64, warp_col = warp % 4 * 64;
    const uint32_t base = shared_address(memory);

    /* Rows past the end repeat the last one, and their sums are dropped. */
    const char *sources[COPIES];
    FOR_UNROLLED (int i = 0; i < COPIES; i++) {
        const cuda_rows &t = i * STEP < ROWS ? a.x : a.weight;
        const int row = (i * STEP < ROWS ? tile.x * ROWS : tile.y * COLS - ROWS) + i * STEP + threadIdx.x / 4;
        sources[i] = t.data + min(row, t.count - 1) * t.pitch + threadIdx.x % 4 * 16;
    }
    Copy copies[COPIES];
    auto start = [&](int at, int stage) {
        const uint32_t to = base + stage * STAGE_BYTES + shuffled_64(threadIdx.x / 4, threadIdx.x % 4);
        FOR_UNROLLED (int i = 0; i < COPIES; i++)
            copies[i].start(to + i * STEP * DEPTH, sources[i] + at, at < a.x.depth);
        Copy::commit();
    };
    auto land = [&] {
        FOR_UNROLLED (int i = 0; i < COPIES; i++)
            copies[i].land();
    };
    FOR_UNROLLED (int stage = 0; stage < STAGES - 1; stage++) {
        start(stage * DEPTH, stage);
        land();
    }

    int sums[4][8][4] = {};
    const uint32_t x_lane = shuffled_64(warp_row + lane % 16, lane / 16);
    const uint32_t weight_lane = shuffled_64(ROWS + warp_col + lane % 8 + lane / 16 * 8, lane / 8 % 2);
    FOR_ROLLED (int at = 0, stage = 0; at < a.x.depth; at += DEPTH, stage = (stage + 1) % STAGES) {
        Copy::wait<STAGES - 2>();
        __syncthreads();
        const uint32_t from = base + stage * STAGE_BYTES;
        FOR_UNROLLED (int k = 0; k < 2; k++) {
            uint32_t x[4][4], weights[4];
            FOR_UNROLLED (int m = 0; m < 4; m++)
                load_matrices(from + (x_lane ^ 32 * k) + 16 * m * DEPTH, x[m]);
            FOR_UNROLLED (int n = 0; n < 4; n++) {
                load_matrices(from + (weight_lane ^ 32 * k) + 16 * n * DEPTH, weights);
                FOR_UNROLLED (int i = 0; i < 8; i++)
                    multiply_bytes(sums[i / 2][2 * n + i % 2], x[i / 2], weights + i % 2 * 2);
                if (k == 0 && n == 0)
                    start(at + (STAGES - 1) * DEPTH, (stage + STAGES - 1) % STAGES);
            }
        }
        land();
    }

    const int row = tile.x * ROWS + warp_row, col = tile.y * COLS + warp_col;
    float row_scales[4][2], col_scales[8][2];
    each(row_scales, [&](float &s, int m, int h) { s = scale_of(a.x, row + 16 * m + 8 * h + lane / 4); });
    each(col_scales, [&](float &s, int n, int k) { s = scale_of(a.weight, col + 8 * n + lane % 4 * 2 + k); });
    Copy::wait<0>();
    __syncthreads();
    SumStrip &strip = ((SumStrip *)memory)[warp];
    FOR_ROLLED (int part = 0; part < 4; part++) {
        FOR_UNROLLED (int m = 0; m < 4; m++) /* registers need a constant index */
            if (m == part)
                FOR_UNROLLED (int i = 0; i < 16; i++) {
                    const int n = i / 2, h = i % 2;
                    *(float2 *)&strip[lane / 4 + 8 * h][8 * n + lane % 4 * 2] =
                        make_float2(sums[m][n][2 * h] * row_scales[m][h] * col_scales[n][0],
                                    sums[m][n][2 * h + 1] * row_scales[m][h] * col_scales[n][1]);
                }
        __syncwarp();
        if (a.packed)
            finish_sums<CUDA_PACK>(a, strip, row + 16 * part, col);
        else
            finish_sums<1>(a, strip, row + 16 * part, col);
        __syncwarp();
    }
}
