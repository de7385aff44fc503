/* Hopper's barriers, copy engine and warpgroup products, as the PTX manual defines them for sm_90a. */
#pragma once

#include "tensor_cores.cuh"

/* In shared memory. Its phases are counted from 0, and waiting for phase -1 returns at once. */
struct Barrier {
    uint64_t word;

    DEVICE void start(int arrivals)
    {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals));
    }

    DEVICE void arrive()
    {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
    }

    /* At the same barrier of this block of the cluster. */
    DEVICE void arrive_in(int block)
    {
        asm volatile("{ .reg .b32 other; mapa.shared::cluster.u32 other, %0, %1;"
                     "mbarrier.arrive.shared::cluster.b64 _, [other]; }" ::"r"(shared_address(this)),
                     "r"(block)
                     : "memory");
    }

    /* The phase also waits for copies of this many bytes. */
    DEVICE void arrive_expecting(int bytes)
    {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                     "r"(bytes)
                     : "memory");
    }

    DEVICE void wait(int phase)
    {
        asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
                     "@!done bra again; }" ::"r"(shared_address(this)),
                     "r"(phase & 1)
                     : "memory");
    }
};

DEVICE void arrive_at_cluster()
{
    asm volatile("barrier.cluster.arrive;" ::: "memory");
}

DEVICE void wait_for_cluster()
{
    asm volatile("barrier.cluster.wait;" ::: "memory");
}

#define COPY_BOX "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"

/* One box of a matrix, with zeros past its edges: to this block, or to the same place in both of a pair. */
DEVICE void copy_box(uint32_t to, const cuda_boxes &from, int byte, int row, Barrier &done, bool to_both)
{
    if (to_both)
        asm volatile(COPY_BOX ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to), "l"(&from),
                     "r"(byte), "r"(row), "r"(shared_address(&done)), "h"((uint16_t)3)
                     : "memory");
    else
        asm volatile(COPY_BOX " [%0], [%1, {%2, %3}], [%4];" ::"r"(to), "l"(&from), "r"(byte), "r"(row),
                     "r"(shared_address(&done))
                     : "memory");
}

#define COPY_PIXELS "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"

/* The same for one tap of a run of a convolution's pixels. `first` is the first one's first tap: x, y,
 * picture. */
DEVICE void copy_pixels(uint32_t to, const cuda_boxes &from, int byte, int3 first, int tap, Barrier &done,
                        bool to_both)
{
    const uint16_t dx = tap % 3, dy = tap / 3;
    if (to_both)
        asm volatile(COPY_PIXELS
                     ".multicast::cluster [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8}, %9;" ::"r"(to),
                     "l"(&from), "r"(byte), "r"(first.x), "r"(first.y), "r"(first.z),
                     "r"(shared_address(&done)), "h"(dx), "h"(dy), "h"((uint16_t)3)
                     : "memory");
    else
        asm volatile(COPY_PIXELS " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to), "l"(&from),
                     "r"(byte), "r"(first.x), "r"(first.y), "r"(first.z), "r"(shared_address(&done)), "h"(dx),
                     "h"(dy)
                     : "memory");
}

/* Four 8 x 8 matrices, addressed as in load_matrices. */
DEVICE void store_matrices(uint32_t address, const uint32_t (&r)[4])
{
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(r[0]),
                 "r"(r[1]), "r"(r[2]), "r"(r[3])
                 : "memory");
}

/* Rows of 128 bytes, swizzled as copy_box leaves them. */
DEVICE uint64_t describe_rows(uint32_t address)
{
    return (address & 0x3FFFF) >> 4 | 1 << 16 | 64ull << 32 | 1ull << 62;
}

// clang-format off
#define TEN(tens) \
    "%" #tens "0, %" #tens "1, %" #tens "2, %" #tens "3, %" #tens "4, " \
    "%" #tens "5, %" #tens "6, %" #tens "7, %" #tens "8, %" #tens "9, "
#define SUMS_128 TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) "%60, %61, %62, %63"
#define SUMS_160 SUMS_128 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define SUMS_192 SUMS_160 ", " TEN(8) "%90, %91, %92, %93, %94, %95"
#define SUMS_224 SUMS_192 ", %96, %97, %98, %99, " TEN(10) "%110, %111"
#define SUMS_256 SUMS_224 ", %112, %113, %114, %115, %116, %117, %118, %119, " \
    "%120, %121, %122, %123, %124, %125, %126, %127"
#define BIND_4(i) "+r"(c[i]), "+r"(c[i + 1]), "+r"(c[i + 2]), "+r"(c[i + 3])
#define BIND_16(i) BIND_4(i), BIND_4(i + 4), BIND_4(i + 8), BIND_4(i + 12)
#define BIND_64(i) BIND_16(i), BIND_16(i + 16), BIND_16(i + 32), BIND_16(i + 48)
#define MULTIPLY_WIDE(cols, types, options) \
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %130, 0; wgmma.mma_async.sync.aligned.m64n" #cols types \
                 " {" SUMS_##cols "}, %128, %129, adds" options "; }" \
                 : BIND_64(0), BIND_64(64) : "l"(a), "l"(b), "r"(adds))
#define MULTIPLY_IF_WIDTH(cols) \
    if constexpr (COLS == cols && T == DT_I8) MULTIPLY_WIDE(cols, "k32.s32.s8.s8", ""); \
    if constexpr (COLS == cols && T == DT_F16) MULTIPLY_WIDE(cols, "k16.f32.f16.f16", ", 1, 1, 0, 0"); \
    if constexpr (COLS == cols && T == DT_BF16) MULTIPLY_WIDE(cols, "k16.f32.bf16.bf16", ", 1, 1, 0, 0");
// clang-format on

/* Four warps start c[64, COLS] (+)= a b^T over 32 bytes of each row, whose values are of type T. A warp has
 * 16 rows, and each four of `c` are a fragment of `multiply`. */
template <dtype T, int COLS> DEVICE void multiply_wide(uint32_t (&c)[128], uint64_t a, uint64_t b, int adds)
{
    CUDA_HOPPER_WIDTHS(MULTIPLY_IF_WIDTH)
}

/* The same over DEPTH bytes, to its end. */
template <dtype T, int COLS, int DEPTH>
DEVICE void multiply_rows(uint32_t (&c)[128], uint32_t a, uint32_t b, bool adds)
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    FOR_UNROLLED (int k = 0; k < DEPTH / 32; k++)
        multiply_wide<T, COLS>(c, describe_rows(a) + 2 * k, describe_rows(b) + 2 * k, adds || k > 0);
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                 : BIND_64(0), BIND_64(64)::"memory");
}
