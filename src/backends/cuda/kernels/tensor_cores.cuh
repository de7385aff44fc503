/* Matrix instructions and copies into shared memory. All that differs on sm_75 is here: it has no bf16,
 * no asynchronous copy, and products half as deep. Fragment layouts are those of the PTX manual. */
#pragma once

#include "packs.cuh"

#if __CUDA_ARCH__ >= 800
#define BY_ARCH(from_sm80, on_sm75) from_sm80
#else
#define BY_ARCH(from_sm80, on_sm75) on_sm75
#endif

DEVICE uint32_t shared_address(const void *p)
{
    return (uint32_t)__cvta_generic_to_shared(p);
}

/* Brings 16 bytes, or zeros, into shared memory. They are there after `land`, a commit, a wait and a
 * barrier. Work placed between `start` and `land` hides the latency on sm_75 too. */
struct Copy {
#if __CUDA_ARCH__ >= 800
    DEVICE void start(uint32_t to, const void *from, bool inside)
    {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                     "r"(inside ? 16 : 0)
                     : "memory");
    }

    DEVICE void land() const
    {
    }

    /* One float, which needs no `land`. */
    DEVICE static void single(float *to, const float *from)
    {
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)), "l"(from)
                     : "memory");
    }

    DEVICE static void commit()
    {
        asm volatile("cp.async.commit_group;" ::: "memory");
    }

    /* Until all but the latest PENDING commits are done. */
    template <int PENDING> DEVICE static void wait()
    {
        asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
    }
#else
    uint4 held;
    uint32_t place;

    DEVICE void start(uint32_t to, const void *from, bool inside)
    {
        place = to;
        held = inside ? __ldg((const uint4 *)from) : uint4{};
    }

    DEVICE void land() const
    {
        /* Not through __cvta_shared_to_generic, on which nvcc 13.0 never finishes. */
        asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(place), "r"(held.x), "r"(held.y),
                     "r"(held.z), "r"(held.w)
                     : "memory");
    }

    DEVICE static void single(float *to, const float *from)
    {
        *to = *from;
    }

    DEVICE static void commit()
    {
    }
    template <int PENDING> DEVICE static void wait()
    {
    }
#endif
};

/* The place of 16 bytes among rows of 64, such that one chunk of any eight neighbouring rows lies in
 * different banks. */
DEVICE uint32_t shuffled_64(unsigned row, unsigned chunk)
{
    return row * 64 + (chunk ^ row / 2 % 4) * 16;
}

/* Four 8 x 8 matrices; lanes 8 i to 8 i + 7 give the addresses of the rows of matrix i. */
DEVICE void load_matrices(uint32_t address, uint32_t (&r)[4])
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(address)
                 : "memory");
}

DEVICE void load_transposed(uint32_t address, uint32_t (&r)[4])
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(address)
                 : "memory");
}

#define MULTIPLY_16_DEEP(type)                                            \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "    \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                  \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

/* c[16, 8] += a[16, 16] b[16, 8]. A lane holds columns 2 (lane % 4) and the next, of row lane / 4 in
 * c[0] and c[1], and of the row 8 below in c[2] and c[3]. */
template <dtype T> DEVICE void multiply(float (&c)[4], const uint32_t (&a)[4], const uint32_t *b)
{
#if __CUDA_ARCH__ >= 800
    if constexpr (T == DT_F16)
        MULTIPLY_16_DEEP("f16");
    else
        MULTIPLY_16_DEEP("bf16");
#else
    static_assert(T == DT_F16);
    FOR_UNROLLED (int k = 0; k < 2; k++)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, "
            "%3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(b[k]));
#endif
}

/* Columns 16 n to 16 n + 15 of c[16 M, 8 N] += a[16 M, 16] b[16, 16]. */
template <dtype T, int M, int N>
DEVICE void multiply_all(float (&c)[M][N][4], int n, const uint32_t (&a)[M][4], const uint32_t (&b)[4])
{
    FOR_UNROLLED (int m = 0; m < M; m++) {
        multiply<T>(c[m][2 * n], a[m], b);
        multiply<T>(c[m][2 * n + 1], a[m], b + 2);
    }
}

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

/* `multiply` with sums in f16, two to a register. GeForce cards do this at twice the rate. */
DEVICE void multiply_in_f16(uint32_t (&c)[2], const uint32_t (&a)[4], const uint32_t *b)
{
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
        : "+r"(c[0]), "+r"(c[1])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
    FOR_UNROLLED (int k = 0; k < 2; k++)
        asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4}, {%0, %1};"
            : "+r"(c[0]), "+r"(c[1])
            : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(b[k]));
#endif
}

/* multiply_all over 32 terms, which are summed in f16 before they join `c`. */
template <int M, int N>
DEVICE void multiply_run(float (&c)[M][N][4], int n, const uint32_t (&a)[2][M][4], const uint32_t (&b)[2][4])
{
    FOR_UNROLLED (int i = 0; i < 2 * M; i++) {
        uint32_t run[2] = {};
        FOR_UNROLLED (int k = 0; k < 2; k++)
            multiply_in_f16(run, a[k][i / 2], b[k] + i % 2 * 2);
        FOR_UNROLLED (int j = 0; j < 4; j++)
            c[i / 2][2 * n + i % 2][j] += from_f16(run[j / 2] >> j % 2 * 16);
    }
}

/* Of an 8 x 8 matrix of 16-bit values, of which each lane has a pair. */
DEVICE uint32_t transposed(uint32_t pair)
{
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}
