/* The product of rows in f16 on the tile of product_bytes.cuh, with short sums: each run of 32 terms is
 * summed in f16, which GeForce cards do at twice the rate, and the runs are added in f32. */
#pragma once

#include "product_bytes.cuh"

template <int STAGES> struct HalfTile : ByteTile<CUDA_HALVES_COLS, STAGES> {
    typedef ByteTile<CUDA_HALVES_COLS, STAGES> Base;
    using Base::DEPTH;
    using Base::lane;
    using Base::sums;

    /* A stage is one run. `sums` holds the bits of floats. */
    DEVICE void multiply()
    {
        const uint32_t base = shared_address(this->memory);
        typename Base::Fetcher fetcher(this->a, this->row, this->col);
        fetcher.fill(base);
        FOR_UNROLLED (int i = 0; i < 128; i++)
            sums[i / 32][i / 4 % 8][i % 4] = 0;
        Copy::wait<STAGES - 1>();
        __syncthreads();

        uint32_t stage = base;
        FOR_ROLLED (int at = 0; at < this->a.x.depth; at += DEPTH) {
            uint32_t x[2][4][4], weights[2][4];
            FOR_UNROLLED (int i = 0; i < 8; i++)
                load_matrices(stage + (Base::x_lane() ^ 32 * (i / 4)) + 16 * (i % 4) * DEPTH,
                              x[i / 4][i % 4]);
            FOR_UNROLLED (int n = 0; n < 4; n++) {
                FOR_UNROLLED (int k = 0; k < 2; k++)
                    load_matrices(stage + (Base::weight_lane() ^ 32 * k) + 16 * n * DEPTH, weights[k]);
                multiply_run((float(&)[4][8][4])sums, n, x, weights);
            }
            fetcher.land();
            Copy::wait<STAGES - 2>();
            __syncthreads();
            FOR_UNROLLED (int i = 0; i < Base::COPIES; i++)
                fetcher.start(i, at + STAGES * DEPTH, stage);
            Copy::commit();
            stage = stage == base + (STAGES - 1) * Base::STAGE_BYTES ? base : stage + Base::STAGE_BYTES;
        }
        Copy::wait<0>();
        __syncthreads();
    }

    /* A warp has room for half of its sums in f32. */
    DEVICE void store_half(int half) const
    {
        FOR_UNROLLED (int i = 0; i < 32; i++) {
            const int *upper = &sums[i / 16][i % 8][i / 8 % 2 * 2], *lower = upper + 2 * 8 * 4;
            ((int2 *)this
                 ->own_memory())[Base::place(i / 8 * 8 + lane() / 4, i % 8 * 8 + lane() % 4 * 2) / 2] =
                half ? make_int2(lower[0], lower[1]) : make_int2(upper[0], upper[1]);
        }
        __syncwarp();
        this->template store<CUDA_PACK, DT_F32, 4>(32 * half, 32);
        __syncwarp();
    }
};

KERNEL(product_halves, cuda_product_args, CUDA_HALVES_COLS, 2)
{
    extern __shared__ __align__(128) char memory[];
    const int2 at = tile_at(blockIdx.x, ceil_div(a.x.count, CUDA_PRODUCT_ROWS),
                            ceil_div(a.weight.count, CUDA_HALVES_COLS), a.band);
    HalfTile<BY_ARCH(CUDA_HALVES_STAGES, CUDA_BYTES_STAGES_SM75)> tile = {
        {a, memory, nullptr, at.x * CUDA_PRODUCT_ROWS, at.y * CUDA_HALVES_COLS}};
    tile.multiply();
    tile.add_low_rank<DT_F16>();
    FOR_ROLLED (int half = 0; half < 2; half++)
        tile.store_half(half);
}
