/* Decodes stored weights into the compute type. Layouts are GGUF's. */
#pragma once

#include "packs.cuh"

/* Eight small fields, one in each byte. */
typedef uint64_t Fields;

DEVICE Fields fields(Fields bytes, int shift, int bits)
{
    return bytes >> shift & 0x0101010101010101ull * ((1 << bits) - 1);
}

/* Reads within one block, whose address is a multiple of ALIGNMENT. */
template <int ALIGNMENT> struct Stored {
    const uint8_t *at, *end;

    DEVICE uint32_t byte(int i) const
    {
        return __ldg(at + i);
    }

    /* Byte i of the four from `first`, a multiple of 4. Several such reads share one load. */
    DEVICE uint32_t byte_of_word(int first, int i) const
    {
        static_assert(ALIGNMENT >= 4);
        return __byte_perm(__ldg((const uint32_t *)(at + first)), 0, 0x4440 + i);
    }

    DEVICE float half(int i) const
    {
        return from_f16(__ldg((const uint16_t *)(at + i)));
    }

    /* `i` is as aligned as the block. Words that lie wholly past the end are left out; only plain types can
     * end within the eight. */
    DEVICE Fields eight(int i) const
    {
        if (ALIGNMENT >= 8)
            return __ldg((const Fields *)(at + i));
        const int skew = (uintptr_t)(at + i) % 4, left = (int)min(end - at, (ptrdiff_t)INT16_MAX);
        const uint32_t *words = (const uint32_t *)(at + i - skew);
        uint32_t w[3];
        FOR_UNROLLED (int k = 0; k < 3; k++)
            w[k] = (ALIGNMENT == 1 ? i - skew + 4 * k < left : k < 2 || skew > 0) ? __ldg(words + k) : 0;
        return __funnelshift_r(w[0], w[1], 8 * skew) | (Fields)__funnelshift_r(w[1], w[2], 8 * skew) << 32;
    }

    /* Values i to i + 7 of 32, whose first half is in the low nibbles of 16 bytes. */
    DEVICE Fields nibbles(int first, int i) const
    {
        return fields(eight(first + i % 16), i / 16 * 4, 4);
    }

    /* Values i to i + 7 of 256: each 32 bytes hold 128 values, in four planes. */
    DEVICE Fields two_bits(int first, int i) const
    {
        return fields(eight(first + i / 128 * 32 + i % 32), i / 32 % 4 * 2, 2);
    }

    /* Bits i to i + 7, each as 0 or 16. */
    DEVICE Fields fifth_bits(int first, int i) const
    {
        uint32_t b = byte(first + i / 8);
        return fields((b & 15) * 0x00204081u | (Fields)((b >> 4) * 0x00204081u) << 32, 0, 1) << 4;
    }
};

typedef float Run[CUDA_EXPAND_RUN];

DEVICE void affine(Fields q, int zero, float scale, float offset, Run &v)
{
    /* A byte placed in the mantissa of 2^23 converts faster than an integer does. */
    FOR_UNROLLED (int k = 0; k < 8; k++) {
        float placed = __uint_as_float(__byte_perm((uint32_t)(q >> k / 4 * 32), 0x4B000000, 0x7540 + k % 4));
        v[k] = (placed - (8388608.0f + zero)) * scale + offset;
    }
}

DEVICE void signed_bytes(Fields q, float scale, Run &v)
{
    affine(q ^ 0x8080808080808080ull, 128, scale, 0, v);
}

/* The sixteen levels of IQ4, as signed bytes from the lowest: -127, -104, ... 89, 113. */
DEVICE void levels(Fields q, float scale, Run &v)
{
    FOR_UNROLLED (int k = 0; k < 8; k++) {
        int level = q >> 8 * k & 15;
        v[k] = scale * (int8_t)((level < 8 ? 0xF6EADDCFBFAD9881ull : 0x7159453526190D01ull) >> level % 8 * 8);
    }
}

/* Q4_K and Q5_K: eight 6-bit scales and minima in 12 bytes. */
DEVICE void scaled_with_minimum(const Stored<8> &s, int part, Fields q, Run &v)
{
    uint32_t a = s.byte_of_word(4, part % 4), b = s.byte_of_word(8, part % 4),
             c = s.byte_of_word(12, part % 4);
    uint32_t scale = part < 4 ? a & 63 : (c & 15) | a >> 6 << 4,
             minimum = part < 4 ? b & 63 : c >> 4 | b >> 6 << 4;
    affine(q, 0, s.half(0) * scale, -s.half(2) * minimum, v);
}

/* Values i to i + 7 of a block. */
template <dtype T, int ALIGNMENT> DEVICE void decode(const Stored<ALIGNMENT> &s, int i, Run &v)
{
    const int part = i / 32, sixteenth = i / 16;
    if constexpr (T == DT_F32) {
        FOR_UNROLLED (int k = 0; k < 8; k++)
            v[k] = __uint_as_float(s.eight(k / 2 * 8) >> k % 2 * 32);
    } else if constexpr (T == DT_F16 || T == DT_BF16) {
        FOR_UNROLLED (int k = 0; k < 8; k++) {
            uint32_t bits = s.eight(k / 4 * 8) >> k % 4 * 16;
            v[k] = T == DT_F16 ? from_f16(bits) : __uint_as_float(bits << 16);
        }
    } else if constexpr (T == DT_F8_E4M3 || T == DT_F8_E5M2) {
        FOR_UNROLLED (int k = 0; k < 8; k++) {
            uint32_t b = s.eight(0) >> 8 * k & 255;
            if (T == DT_F8_E5M2)
                v[k] = from_f16(b << 8);
            else
                v[k] = (b & 127) == 127 ? NAN : 256 * from_f16((b & 128) << 8 | (b & 127) << 7);
        }
    } else if constexpr (T == DT_I8) {
        signed_bytes(s.eight(0), 1, v);
    } else if constexpr (T == DT_Q8_0) {
        signed_bytes(s.eight(2 + i), s.half(0), v);
    } else if constexpr (T == DT_Q4_0) {
        affine(s.nibbles(2, i), 8, s.half(0), 0, v);
    } else if constexpr (T == DT_Q4_1) {
        affine(s.nibbles(4, i), 0, s.half(0), s.half(2), v);
    } else if constexpr (T == DT_Q5_0) {
        affine(s.nibbles(6, i) | s.fifth_bits(2, i), 16, s.half(0), 0, v);
    } else if constexpr (T == DT_Q5_1) {
        affine(s.nibbles(8, i) | s.fifth_bits(4, i), 0, s.half(0), s.half(2), v);
    } else if constexpr (T == DT_Q2_K) {
        uint32_t both = s.byte(sixteenth);
        affine(s.two_bits(16, i), 0, s.half(80) * (both & 15), -s.half(82) * (both >> 4), v);
    } else if constexpr (T == DT_Q3_K) {
        int scale = (s.byte(96 + sixteenth % 8) >> sixteenth / 8 * 4 & 15) |
                    (s.byte(104 + sixteenth % 4) >> sixteenth / 4 * 2 & 3) << 4;
        affine(s.two_bits(32, i) | fields(s.eight(i % 32), part, 1) << 2, 4, s.half(108) * (scale - 32), 0,
               v);
    } else if constexpr (T == DT_Q4_K || T == DT_Q5_K) {
        Fields q = fields(s.eight((T == DT_Q4_K ? 16 : 48) + part / 2 * 32 + i % 32), part % 2 * 4, 4);
        if (T == DT_Q5_K)
            q |= fields(s.eight(16 + i % 32), part, 1) << 4;
        scaled_with_minimum(s, part, q, v);
    } else if constexpr (T == DT_Q6_K) {
        Fields q = fields(s.eight(i / 128 * 64 + i % 64), i / 64 % 2 * 4, 4) | s.two_bits(128, i) << 4;
        affine(q, 32, s.half(208) * (int8_t)s.byte(192 + sixteenth), 0, v);
    } else if constexpr (T == DT_IQ4_NL) {
        levels(s.nibbles(2, i), s.half(0), v);
    } else {
        static_assert(T == DT_IQ4_XS);
        int scale = (s.byte(4 + part / 2) >> part % 2 * 4 & 15) | (s.byte(2 + part / 4) >> part % 4 * 2 & 3)
                                                                      << 4;
        levels(s.nibbles(8 + 16 * part, i % 32), s.half(0) * (scale - 32), v);
    }
}

template <dtype T> DEVICE uint4 to_pairs(const Run &v)
{
    return make_uint4(to_pair<T>(v[0], v[1]), to_pair<T>(v[2], v[3]), to_pair<T>(v[4], v[5]),
                      to_pair<T>(v[6], v[7]));
}

/* For a plain type, a block is one run, which may start at any value. */
template <dtype T, int BLOCK_VALUES, int BLOCK_BYTES> struct Format {
    DEVICE void read(const uint8_t *stored, const uint8_t *end, unsigned run, Run &v) const
    {
        constexpr int RUNS = BLOCK_VALUES / CUDA_EXPAND_RUN;
        constexpr int ALIGNMENT = RUNS == 1 ? 1 : BLOCK_BYTES % 8 == 0 ? 8 : 2;
        decode<T, ALIGNMENT>({stored + (size_t)(run / RUNS) * BLOCK_BYTES, end}, run % RUNS * CUDA_EXPAND_RUN,
                             v);
    }
};

template <typename F> DEVICE void with_format(dtype type, F use)
{
    switch (type) {
    case DT_F32: return use(Format<DT_F32, 8, 32>{});
    case DT_F16: return use(Format<DT_F16, 8, 16>{});
    case DT_BF16: return use(Format<DT_BF16, 8, 16>{});
    case DT_F8_E4M3: return use(Format<DT_F8_E4M3, 8, 8>{});
    case DT_F8_E5M2: return use(Format<DT_F8_E5M2, 8, 8>{});
    case DT_I8: return use(Format<DT_I8, 8, 8>{});
    case DT_Q8_0: return use(Format<DT_Q8_0, 32, 34>{});
    case DT_Q4_0: return use(Format<DT_Q4_0, 32, 18>{});
    case DT_Q4_1: return use(Format<DT_Q4_1, 32, 20>{});
    case DT_Q5_0: return use(Format<DT_Q5_0, 32, 22>{});
    case DT_Q5_1: return use(Format<DT_Q5_1, 32, 24>{});
    case DT_Q2_K: return use(Format<DT_Q2_K, 256, 84>{});
    case DT_Q3_K: return use(Format<DT_Q3_K, 256, 110>{});
    case DT_Q4_K: return use(Format<DT_Q4_K, 256, 144>{});
    case DT_Q5_K: return use(Format<DT_Q5_K, 256, 176>{});
    case DT_Q6_K: return use(Format<DT_Q6_K, 256, 210>{});
    case DT_IQ4_NL: return use(Format<DT_IQ4_NL, 32, 18>{});
    case DT_IQ4_XS: return use(Format<DT_IQ4_XS, 256, 136>{});
    default: return;
    }
}

KERNEL(expand, cuda_expand_args, CUDA_THREADS, 4)
{
    constexpr int N = CUDA_EXPAND_RUNS;
    const unsigned first = blockIdx.x * N * CUDA_THREADS + threadIdx.x;
    const unsigned last = (unsigned)((a.count - 1) / CUDA_EXPAND_RUN);
    Run v[N];
    with_format(a.stored_type, [&](auto format) {
        FOR_UNROLLED (int n = 0; n < N; n++)
            format.read(a.stored, a.stored_end, min(first + n * CUDA_THREADS, last), v[n]);
    });
    FOR_UNROLLED (int n = 0; n < N; n++) {
        size_t run = first + n * CUDA_THREADS;
        if (run > last)
            return;
        if (a.out_type == DT_BF16) {
            ((uint4 *)a.out)[run] = to_pairs<DT_BF16>(v[n]);
        } else if (a.out_type == DT_F16) {
            ((uint4 *)a.out)[run] = to_pairs<DT_F16>(v[n]);
        } else {
            ((float4 *)a.out)[2 * run] = make_float4(v[n][0], v[n][1], v[n][2], v[n][3]);
            ((float4 *)a.out)[2 * run + 1] = make_float4(v[n][4], v[n][5], v[n][6], v[n][7]);
        }
    }
}
