/* Loads and stores of any float type, and the epilogue.
 *
 * A pack is V neighbouring columns: CUDA_PACK where addresses allow it, otherwise 1. Types are known only
 * at run time. Each function branches on the type once for N packs, and loading is apart from converting,
 * so that a thread has all its loads in flight before it waits for the first. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "arguments.h"

#define DEVICE __device__ __forceinline__
#define FOR_UNROLLED _Pragma("unroll") for
#define FOR_IN_PAIRS _Pragma("unroll 2") for
#define FOR_ROLLED _Pragma("unroll 1") for

/* From sm_90 on, a kernel may be started while the last one ends. It waits here before it touches memory.
 * Letting the next one start sooner than this one ends is no quicker. */
DEVICE void follow_last_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

#define KERNEL(name, args, ...)                                                                    \
    DEVICE void name##_body(const args &a);                                                        \
    extern "C" __global__ void __launch_bounds__(__VA_ARGS__) name(const __grid_constant__ args a) \
    {                                                                                              \
        follow_last_kernel();                                                                      \
        name##_body(a);                                                                            \
    }                                                                                              \
    DEVICE void name##_body(const args &a)

/* The two forms of a function template that takes V. A multiprocessor holds `blocks` of the second. */
#define PACKED_KERNELS(name, args, blocks)            \
    KERNEL(name##_single, args, CUDA_THREADS)         \
    {                                                 \
        name<1>(a);                                   \
    }                                                 \
    KERNEL(name##_packed, args, CUDA_THREADS, blocks) \
    {                                                 \
        name<CUDA_PACK>(a);                           \
    }

constexpr unsigned WHOLE_WARP = 0xFFFFFFFF;

DEVICE int ceil_div(int n, int unit)
{
    return (n + unit - 1) / unit;
}

DEVICE float from_f16(uint32_t bits)
{
    return __half2float(__ushort_as_half((unsigned short)bits));
}

template <dtype T> DEVICE uint32_t to_pair(float low, float high)
{
    if constexpr (T == DT_F16) {
        __half2 pair = __floats2half2_rn(low, high);
        return reinterpret_cast<uint32_t &>(pair);
    } else {
        __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
        return reinterpret_cast<uint32_t &>(pair);
    }
}

template <typename F, int N, int V> DEVICE void each(float (&v)[N][V], F f)
{
    FOR_UNROLLED (int i = 0; i < N; i++)
        FOR_UNROLLED (int k = 0; k < V; k++)
            f(v[i][k], i, k);
}

/* N packs, `step` values apart. Those from `count` on are zero. */
template <int V, int N> struct Packs {
    uint32_t bits[N][V];

    template <typename Value> DEVICE void load_as(const Value *from, int64_t step, int count)
    {
        FOR_UNROLLED (int i = 0; i < N; i++, from += step) {
            if (i >= count)
                continue;
            if constexpr (V == 1) {
                bits[i][0] = *from;
            } else if constexpr (sizeof(Value) == 4) {
                uint4 w = *(const uint4 *)from;
                bits[i][0] = w.x, bits[i][1] = w.y, bits[i][2] = w.z, bits[i][3] = w.w;
            } else {
                uint2 w = *(const uint2 *)from;
                bits[i][0] = w.x, bits[i][1] = w.y;
            }
        }
    }

    DEVICE void load(const cuda_view &t, int64_t first, int64_t step, int count)
    {
        FOR_UNROLLED (int i = 0; i < N; i++)
            FOR_UNROLLED (int k = 0; k < V; k++)
                bits[i][k] = 0;
        if (t.type == DT_F32)
            load_as((const uint32_t *)t.data + first, step, count);
        else
            load_as((const uint16_t *)t.data + first, step, count);
    }

    DEVICE void convert(const cuda_view &t, float (&v)[N][V]) const
    {
        if (t.type == DT_F32)
            each(v, [&](float &to, int i, int k) { to = __uint_as_float(bits[i][k]); });
        else if (t.type == DT_BF16)
            each(v, [&](float &to, int i, int k) {
                to = __uint_as_float(k % 2 ? bits[i][k / 2] & 0xFFFF0000 : bits[i][k / 2] << 16);
            });
        else
            each(v, [&](float &to, int i, int k) { to = from_f16(bits[i][k / 2] >> k % 2 * 16) * t.factor; });
    }
};

template <int V, int N>
DEVICE void load(const cuda_view &t, int64_t first, int64_t step, int count, float (&v)[N][V])
{
    Packs<V, N> packs;
    packs.load(t, first, step, count);
    packs.convert(t, v);
}

template <dtype T, int V, int N>
DEVICE void store_as(const cuda_view &t, int64_t first, int64_t step, int count, const float (&v)[N][V])
{
    constexpr int BYTES = T == DT_F32 ? 4 : 2;
    const float f = T == DT_F16 ? t.factor : 1;
    char *to = t.data + first * BYTES;
    FOR_UNROLLED (int i = 0; i < N; i++, to += step * BYTES) {
        if (i >= count)
            continue;
        if constexpr (T == DT_F32 && V == 1)
            *(float *)to = v[i][0];
        else if constexpr (T == DT_F32)
            *(float4 *)to = make_float4(v[i][0], v[i][1], v[i][2], v[i][3]);
        else if constexpr (V == 1)
            *(uint16_t *)to = (uint16_t)to_pair<T>(v[i][0] * f, 0);
        else
            *(uint2 *)to =
                make_uint2(to_pair<T>(v[i][0] * f, v[i][1] * f), to_pair<T>(v[i][2] * f, v[i][3] * f));
    }
}

template <int V, int N>
DEVICE void store(const cuda_view &t, int64_t first, int64_t step, int count, const float (&v)[N][V])
{
    if (t.type == DT_F32)
        store_as<DT_F32>(t, first, step, count, v);
    else if (t.type == DT_BF16)
        store_as<DT_BF16>(t, first, step, count, v);
    else
        store_as<DT_F16>(t, first, step, count, v);
}

/* One pack from f32 memory, global or shared. */
template <int V> DEVICE void read(const float *from, float (&v)[V])
{
    if constexpr (V == 1) {
        v[0] = *from;
    } else if constexpr (V == 2) {
        float2 w = *(const float2 *)from;
        v[0] = w.x, v[1] = w.y;
    } else {
        float4 w = *(const float4 *)from;
        v[0] = w.x, v[1] = w.y, v[2] = w.z, v[3] = w.w;
    }
}

template <int V> DEVICE void read(const cuda_vector &vector, int col, float if_absent, float (&v)[V])
{
    if (vector.data && !vector.uniform)
        return read(vector.data + col, v);
    float all = vector.data ? *vector.data : if_absent;
    FOR_UNROLLED (int k = 0; k < V; k++)
        v[k] = all;
}

DEVICE float power_of_two(float x)
{
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

DEVICE float sigmoid(float x)
{
    float y;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(1 + power_of_two(x * -1.44269504f)));
    return y;
}

template <int V, int N> DEVICE void activate(op_act act, float (&v)[N][V])
{
    if (act == ACT_SILU)
        each(v, [](float &x, int, int) { x *= sigmoid(x); });
    else if (act == ACT_SIGMOID)
        each(v, [](float &x, int, int) { x = sigmoid(x); });
    else if (act == ACT_GELU_ERF)
        each(v, [](float &x, int, int) { x *= 0.5f + 0.5f * erff(x * 0.70710678f); });
    else if (act == ACT_GELU_TANH) /* (1 + tanh u) / 2 = sigmoid(2 u) */
        each(v, [](float &x, int, int) { x *= sigmoid(1.59576912f * (x + 0.044715f * x * x * x)); });
    else if (act == ACT_RELU)
        each(v, [](float &x, int, int) { x = x < 0 ? 0 : x; });
    else if (act == ACT_LEAKY_RELU)
        each(v, [](float &x, int, int) { x = x < 0 ? 0.2f * x : x; });
}

/* For values that were rounded to T. The hardware's tanh is within 2^-11, which suits bf16. The polynomial is
 * a fit of artanh(erf(x / sqrt 2)), which gives GELU within 3e-5. */
template <dtype T, int V, int N> DEVICE void activate_roughly(op_act act, float (&v)[N][V])
{
    auto step = [](float u) {
        if (T == DT_F16)
            return sigmoid(2 * u);
        asm("tanh.approx.f32 %0, %0;" : "+f"(u));
        return 0.5f + 0.5f * u;
    };
    if (act == ACT_SILU)
        each(v, [&](float &x, int, int) { x *= step(0.5f * x); });
    else if (act == ACT_GELU_ERF)
        each(v, [&](float &x, int, int) {
            const float square = fminf(x * x, 50);
            x *= step(x * (0.7975079f + square * (0.03700565f - 0.000351517f * square)));
        });
    else
        activate(act, v);
}

/* Applies the epilogue to one pack in each of `count` rows, which `produce` supplies, and stores them. They
 * have been rounded to T. */
template <int V, int N, dtype T = DT_F32, typename F>
DEVICE void finish(const cuda_epilogue &e, int64_t row, int count, int col, F produce)
{
    Packs<V, N> times, residual;
    if (e.times.data)
        times.load(e.times, row * e.times.stride + col, e.times.stride, count);
    if (e.residual.data)
        residual.load(e.residual, row * e.residual.stride + col, e.residual.stride, count);
    float scale[V], bias[V], gate[V], v[N][V], other[N][V];
    read(e.weight_scale, col, 1, scale);
    read(e.bias, col, -0.0f, bias); /* adding this changes nothing, not even a zero's sign */
    read(e.gate, col, 1, gate);

    produce(v);
    each(v, [&](float &x, int, int k) { x = x * (scale[k] * e.factor) + bias[k]; });
    T == DT_F32 ? activate(e.act, v) : activate_roughly<T>(e.act, v);
    each(v, [&](float &x, int, int k) { x *= gate[k]; });
    if (e.times.data) {
        times.convert(e.times, other);
        each(v, [&](float &x, int i, int k) { x *= other[i][k]; });
    }
    if (e.residual.data) {
        residual.convert(e.residual, other);
        each(v, [&](float &x, int i, int k) { x += other[i][k]; });
    }
    store(e.out, row * e.out.stride + col, e.out.stride, count, v);
}

/* Over each aligned run of `lanes` threads, a power of two up to 32. The whole warp takes part. */
template <typename T> DEVICE T sum_lanes(T x, int lanes)
{
    for (int apart = lanes / 2; apart > 0; apart /= 2)
        x += __shfl_xor_sync(WHOLE_WARP, x, apart);
    return x;
}

DEVICE float max_lanes(float x, int lanes)
{
    for (int apart = lanes / 2; apart > 0; apart /= 2)
        x = fmaxf(x, __shfl_xor_sync(WHOLE_WARP, x, apart));
    return x;
}

/* The same for runs of up to CUDA_THREADS. The whole block takes part. */
template <typename T> DEVICE T sum_threads(T x, int lanes)
{
    __shared__ T of_warp[CUDA_THREADS / 32];
    if (lanes <= 32)
        return sum_lanes(x, lanes);
    x = sum_lanes(x, 32);
    __syncthreads();
    if (threadIdx.x % 32 == 0)
        of_warp[threadIdx.x / 32] = x;
    __syncthreads();
    int warps = lanes / 32, first = threadIdx.x / 32 & -warps;
    return sum_lanes(of_warp[first + (threadIdx.x & (warps - 1))], warps);
}
