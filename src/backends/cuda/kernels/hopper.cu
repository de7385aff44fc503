/* Matrix products for compute capability 9.0, in 16 bits or in bytes, whose epilogue hides behind the next
 * tile.
 *
 * A block stays on its multiprocessor, and takes tile after tile. One warp starts the copies, eight multiply
 * and leave the product in shared memory in 16 bits, and three or seven apply the epilogue to that. Two
 * blocks take neighbouring tiles, and each fetches half of the operand that they share. A term of low rank
 * passes through the same stages, after the rest. In f16 they convolve too, as the copy engine can gather a
 * tap's pixels. */
#include "hopper_units.cuh"
#include "measure.cuh"

constexpr int ROWS = CUDA_PRODUCT_ROWS, DEPTH = CUDA_HOPPER_DEPTH;
constexpr int MULTIPLIERS = 256;

/* T is the operands' type: DT_F16, DT_BF16 or DT_I8. */
template <dtype T, int COLS> struct Block {
    static constexpr bool BYTES = T == DT_I8;
    static constexpr dtype FLOAT = BYTES ? DT_BF16 : T; /* of the product, and of a term of low rank */

    /* Narrow tiles leave registers for more finishers, which a U-Net's short products need. */
    static constexpr bool IS_NARROW = T == DT_F16 && COLS <= CUDA_HOPPER_NARROW_COLS;
    static constexpr int FINISHERS = IS_NARROW ? 224 : 96, THREADS = MULTIPLIERS + 32 + FINISHERS;
    static constexpr int STAGE_BYTES = (ROWS + COLS) * DEPTH, PITCH = COLS + 8;
    static constexpr int STAGES =
        (CUDA_HOPPER_SHARED_BYTES - 256 - 4 * COLS - 2 * ROWS * PITCH) / STAGE_BYTES;

    struct Shared {
        char stages[STAGES][STAGE_BYTES];
        uint16_t product[ROWS][PITCH];
        float weight_scales[COLS];
        Barrier filled[STAGES], emptied[STAGES], multiplied, finished;
    };

    const cuda_hopper_args &a;
    const cuda_product_args &p;
    Shared &s;
    int stage = 0, round = 0;

    DEVICE void next_stage()
    {
        if (++stage == STAGES)
            stage = 0, round++;
    }

    DEVICE int turns() const
    {
        return ceil_div(a.pairs_down * a.pairs_across - blockIdx.x / 2, gridDim.x / 2);
    }

    /* The first row and column of this turn's tile. */
    DEVICE int2 corner(int turn) const
    {
        const int2 pair = tile_at(blockIdx.x / 2 + turn * (gridDim.x / 2), a.pairs_down, a.pairs_across,
                                  a.side_by_side ? 16 : 8);
        const int half = blockIdx.x % 2;
        return a.side_by_side ? int2{pair.x * ROWS, (2 * pair.y + half) * COLS}
                              : int2{(2 * pair.x + half) * ROWS, pair.y * COLS};
    }

    /* Pixels past the last lie in a further picture, which reads as zeros. */
    DEVICE int3 first_tap_of(int pixel) const
    {
        const int line = pixel / a.out_width;
        return {pixel % a.out_width * a.conv.stride - a.conv.pad_left,
                line % a.out_height * a.conv.stride - a.conv.pad_top, line / a.out_height};
    }

    /* copy_x(to, byte, half) brings half of the tile's rows of x. The weight's rows start at `first_byte`. */
    template <typename F>
    DEVICE void fetch(int col, const cuda_boxes &weight, int first_byte, int depth, F copy_x)
    {
        for (int byte = 0; byte < depth; byte += DEPTH, next_stage()) {
            s.emptied[stage].wait(round - 1);
            s.filled[stage].arrive_expecting(STAGE_BYTES);
            const uint32_t to = shared_address(s.stages[stage]);
            FOR_UNROLLED (int half = 0; half < 2; half++) {
                const bool mine = half == blockIdx.x % 2;
                if (mine || !a.side_by_side)
                    copy_x(to + half * ROWS / 2 * DEPTH, byte, half);
                if (mine || a.side_by_side)
                    copy_box(to + (ROWS + half * COLS / 2) * DEPTH, weight, first_byte + byte,
                             col + half * COLS / 2, s.filled[stage], !a.side_by_side);
            }
        }
    }

    DEVICE void fetch_rows(int2 at, const cuda_boxes &x, const cuda_boxes &weight, int depth)
    {
        fetch(at.y, weight, 0, depth, [&](uint32_t to, int byte, int half) {
            copy_box(to, x, byte, at.x + half * ROWS / 2, s.filled[stage], a.side_by_side);
        });
    }

    /* Past its last channel x is zero, so a tap's last stage may hold weights of the next. */
    DEVICE void fetch_taps(int2 at)
    {
        const int3 firsts[] = {first_tap_of(at.x), first_tap_of(at.x + ROWS / 2)};
        FOR_ROLLED (int tap = 0; tap < a.taps; tap++)
            fetch(at.y, a.weight, tap * p.x.depth, p.x.depth, [&](uint32_t to, int byte, int half) {
                copy_pixels(to, a.x, byte, firsts[half], tap, s.filled[stage], a.side_by_side);
            });
    }

    /* Takes the first USED bytes of each stage's rows. */
    template <dtype TYPE, int USED> DEVICE void multiply_stages(uint32_t (&sums)[128], int depth, bool adds)
    {
        const int lane = threadIdx.x % 32, group = __shfl_sync(WHOLE_WARP, threadIdx.x / 128, 0);
        FOR_ROLLED (int byte = 0; byte < depth; byte += DEPTH, next_stage()) {
            s.filled[stage].wait(round);
            const uint32_t from = shared_address(s.stages[stage]);
            multiply_rows<TYPE, COLS, USED>(sums, from + group * 64 * DEPTH, from + ROWS * DEPTH,
                                            adds || byte > 0);
            if (lane < 2)
                s.emptied[stage].arrive_in(lane);
        }
    }

    /* The weight's scales are left to the finishers, unless a term of low rank has to be added after them. */
    DEVICE bool scales_early() const
    {
        return BYTES && p.low.depth > 0;
    }

    DEVICE void multiply(int2 at, int turn)
    {
        const int lane = threadIdx.x % 32, row = threadIdx.x / 32 * 16;
        float scales[2];
        FOR_UNROLLED (int h = 0; BYTES && h < 2; h++)
            scales[h] = end_of(p.x, at.x + row + 8 * h + lane / 4).scale;

        const float weight_scale = BYTES ? end_of(p.weight, at.y + threadIdx.x).scale : 1;

        uint32_t sums[128];
        multiply_stages<T, DEPTH>(sums, a.taps * ceil_div(p.x.depth, DEPTH) * DEPTH, false);
        s.finished.wait(turn - 1);
        if (BYTES && threadIdx.x < COLS)
            s.weight_scales[threadIdx.x] = weight_scale;
        /* In assembly, or the compiler gives the floats registers of their own, and spills. */
        FOR_UNROLLED (int i = 0; BYTES && i < COLS / 2; i++)
            asm volatile("{ .reg .f32 x; cvt.rn.f32.s32 x, %0; mul.f32 %0, x, %1; }"
                         : "+r"(sums[i])
                         : "f"(scales[i / 2 % 2]));
        if (scales_early()) {
            asm volatile("bar.sync 1, %0;" ::"n"(MULTIPLIERS) : "memory");
            FOR_UNROLLED (int n = 0; n < COLS / 8; n++) {
                float pair[2];
                read(&s.weight_scales[8 * n + lane % 4 * 2], pair);
                FOR_UNROLLED (int i = 0; i < 4; i++)
                    asm volatile("mul.f32 %0, %0, %1;" : "+r"(sums[4 * n + i]) : "f"(pair[i % 2]));
            }
        }
        if (p.low.depth > DEPTH / 2)
            multiply_stages<FLOAT, DEPTH>(sums, p.low.depth, true);
        else
            multiply_stages<FLOAT, DEPTH / 2>(sums, p.low.depth, true);

        FOR_UNROLLED (int n = 0; n < COLS / 16; n++) {
            uint32_t pairs[4];
            FOR_UNROLLED (int i = 0; i < 4; i++)
                pairs[i] = to_pair<FLOAT>(__uint_as_float(sums[8 * n + 2 * i]),
                                          __uint_as_float(sums[8 * n + 2 * i + 1]));
            store_matrices(shared_address(&s.product[row + lane % 16][16 * n + lane / 16 * 8]), pairs);
        }
        s.multiplied.arrive();
    }

    /* Brings a tile of an operand into the cache. */
    DEVICE void expect(const cuda_view &t, int2 at, int thread) const
    {
        const int bytes = t.type == DT_F32 ? 4 : 2,
                  lines = ceil_div(min(COLS, p.weight.count - at.y) * bytes, 128);
        for (int row = at.x + thread; t.data && row < min(at.x + ROWS, p.x.count); row += FINISHERS)
            for (int line = 0; line < lines; line++)
                asm volatile(
                    "prefetch.global.L2 [%0];" ::"l"(t.data + (row * t.stride + at.y) * bytes + line * 128));
    }

    /* The last warps have the least to finish, so they take the samples. Tiles take turns at their columns.
     */
    DEVICE void measure_tile(int2 at, int warp, int warps) const
    {
        FOR_ROLLED (int i = warps - 1 - warp; i < ROWS / SAMPLE_SIDE; i += warps) {
            const int turn = (at.x / ROWS / max(p.weight.count / COLS, 1) + at.y / COLS) % 2;
            const int r = i * SAMPLE_SIDE, c = (2 * i + turn) %
                                               (max(min(COLS, p.weight.count - at.y) / SAMPLE_SIDE, 1)) *
                                               SAMPLE_SIDE;
            measure_sample(p, at.x + r, at.y + c, [&](int row, float scale, float(&sums)[SAMPLE_SIDE]) {
                typedef float Packed[SAMPLE_SIDE / CUDA_PACK][CUDA_PACK];
                load(cuda_view{(char *)s.product, 0, DT_BF16, 1}, (r + row) * PITCH + c, CUDA_PACK,
                     SAMPLE_SIDE, (Packed &)sums);
                each((Packed &)sums, [&](float &x, int n, int k) {
                    x = __fdividef(x,
                                   scales_early() ? scale * s.weight_scales[c + n * CUDA_PACK + k] : scale);
                });
            });
        }
    }

    DEVICE void finish_tile(int2 at, int thread, int threads) const
    {
        constexpr int V = CUDA_PACK, N = IS_NARROW ? 4 : 8, PACKS = COLS / V;
        if (BYTES && is_measured(p, at.x / ROWS, at.y / COLS, COLS))
            measure_tile(at, thread / 32, threads / 32);
        FOR_ROLLED (int unit = thread; unit < ROWS / N * PACKS; unit += threads) {
            const int r = unit / PACKS * N, c = unit % PACKS * V, row = at.x + r, col = at.y + c;
            if (row >= p.x.count || col >= p.weight.count)
                continue;
            finish<V, N, FLOAT>(p.epilogue, row, p.x.count - row, col, [&](float(&v)[N][V]) {
                load(cuda_view{(char *)s.product, 0, FLOAT, 1}, r * PITCH + c, PITCH, N, v);
                if (BYTES && !scales_early()) {
                    float scales[V];
                    read(&s.weight_scales[c], scales);
                    each(v, [&](float &x, int, int k) { x *= scales[k]; });
                }
            });
        }
    }

    DEVICE void run()
    {
        if (threadIdx.x == 0) {
            for (int i = 0; i < STAGES; i++) {
                s.filled[i].start(1);
                s.emptied[i].start(2 * MULTIPLIERS / 32);
            }
            s.multiplied.start(MULTIPLIERS);
            s.finished.start(FINISHERS);
            asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        }
        arrive_at_cluster();
        wait_for_cluster();
        follow_last_kernel();

        const int last = turns() - 1, finisher = (int)threadIdx.x - (THREADS - FINISHERS);
        if (threadIdx.x < MULTIPLIERS) {
            FOR_ROLLED (int turn = 0; turn <= last; turn++)
                multiply(corner(turn), turn);
        } else if (finisher >= 0) {
            FOR_ROLLED (int turn = 0;; turn++) {
                expect(p.epilogue.times, corner(turn), finisher);
                expect(p.epilogue.residual, corner(turn), finisher);
                if (turn == last)
                    break;
                s.multiplied.wait(turn);
                finish_tile(corner(turn), finisher, FINISHERS);
                s.finished.arrive();
            }
        } else if (threadIdx.x == MULTIPLIERS) {
            FOR_ROLLED (int turn = 0; turn <= last; turn++) {
                if (T == DT_F16 && a.taps > 1)
                    fetch_taps(corner(turn));
                else
                    fetch_rows(corner(turn), a.x, a.weight, p.x.depth);
                fetch_rows(corner(turn), a.low, a.up, p.low.depth);
            }
        }

        /* Nothing is left to hide the last epilogue behind, so all warps share it. A block must not end
         * while the other may still arrive at its barriers. */
        __syncthreads();
        arrive_at_cluster();
        finish_tile(corner(last), threadIdx.x, THREADS);
        wait_for_cluster();
    }
};

#define PRODUCT_KERNEL(name, type, cols)                                                              \
    extern "C" __global__ void __cluster_dims__(2) __launch_bounds__((Block<type, cols>::THREADS), 1) \
        name(const __grid_constant__ cuda_hopper_args a)                                              \
    {                                                                                                 \
        extern __shared__ __align__(1024) char memory[];                                              \
        Block<type, cols>{a, a.product, *(Block<type, cols>::Shared *)memory}.run();                  \
    }
#define PRODUCT_KERNELS(cols)                         \
    PRODUCT_KERNEL(hopper_##cols##_f16, DT_F16, cols) \
    PRODUCT_KERNEL(hopper_##cols##_bf16, DT_BF16, cols) PRODUCT_KERNEL(hopper_##cols##_bytes, DT_I8, cols)
CUDA_HOPPER_WIDTHS(PRODUCT_KERNELS)
