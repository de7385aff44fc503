/* Stored weights to f32 or bf16. Block layouts are GGUF's; the rarer ones are left to dt_decode. */
#include "backends/cpu/kernels/vector.h"

/* The magnitude of a finite float with a narrow exponent. Read as if it were normal, a subnormal number
 * comes out as half of (its value + the least normal number); the minimum undoes that without a branch. */
INLINE vf small_float(vu magnitude, int mantissa_bits, uint32_t bias)
{
    vf normal = (vf)((magnitude << (23 - mantissa_bits)) + ((127 - bias) << 23));
    return v_min(normal + normal - 1.0f / (float)(1 << (bias - 1)), normal);
}

INLINE vf from_f16_bits(vu bits)
{
    vu magnitude = bits & 0x7FFF;
    vu not_finite = (vu)((vi)((magnitude + 0x400) << 16) >> 31);
    return (vf)((vu)small_float(magnitude, 10, 15) | (not_finite & 0x7F800000) | (bits & 0x8000) << 16);
}

INLINE vf from_e4m3_bits(vu bits)
{
    vu magnitude = bits & 0x7F;
    vu is_nan = (vu)((vi)((magnitude + 1) << 24) >> 31);
    return (vf)((vu)small_float(magnitude, 3, 7) | is_nan | (bits & 0x80) << 24);
}

#if LEVEL == LEVEL_PLAIN
#define v_load_f16(from) from_f16_bits(v_load_u16(from))
#endif

/* A block's scale, in every lane. */
INLINE vf scale_at(const uint8_t *from)
{
    uint16_t bits;
    memcpy(&bits, from, sizeof bits);
#if LEVEL == LEVEL_PLAIN
    return from_f16_bits((vu){0} + bits);
#else
    return v_splat(_cvtsh_ss(bits));
#endif
}

INLINE vi bit_field(const uint8_t *from, int shift, uint32_t mask)
{
    return (vi)((v_load_u8(from) >> shift) & mask);
}

INLINE void decode_q8_0(const uint8_t *block, float *to)
{
    vf d = scale_at(block);
    for (int i = 0; i < 32; i += LANES)
        v_store(to + i, d * v_float(v_load_i8(block + 2 + i)));
}

INLINE void decode_q4_0(const uint8_t *block, float *to)
{
    vf d = scale_at(block);
    for (int i = 0; i < 16; i += LANES) {
        v_store(to + i, d * v_float(bit_field(block + 2 + i, 0, 15) - 8));
        v_store(to + i + 16, d * v_float(bit_field(block + 2 + i, 4, 15) - 8));
    }
}

/* d, dmin, 12 bytes of 6-bit scales and minima for 8 runs of 32, q5_K's fifth bits, then the nibbles. */
INLINE void decode_q45_k(const uint8_t *block, float *to, bool five_bits)
{
    vf d = scale_at(block), d_min = scale_at(block + 2);
    const uint8_t *packed = block + 4, *fifth = block + 16, *nibbles = block + (five_bits ? 48 : 16);
    UNROLLED
    for (int run = 0; run < 8; run++) {
        int scale = run < 4 ? packed[run] & 63 : (packed[run + 4] & 15) | (packed[run - 4] >> 6) << 4;
        int least = run < 4 ? packed[run + 4] & 63 : packed[run + 4] >> 4 | (packed[run] >> 6) << 4;
        vf step = d * (float)scale, offset = d_min * (float)-least;
        for (int i = 0; i < 32; i += LANES) {
            vi q = bit_field(nibbles + run / 2 * 32 + i, run % 2 * 4, 15);
            if (five_bits)
                q |= bit_field(fifth + i, run, 1) << 4;
            v_store(to + run * 32 + i, v_fma(step, v_float(q), offset));
        }
    }
}

/* 128 bytes of nibbles, 64 of bit pairs, signed scales for 16 runs of 16, then d. */
INLINE void decode_q6_k(const uint8_t *block, float *to)
{
    float steps[16];
    for (int i = 0; i < 16; i += LANES)
        v_store(steps + i, scale_at(block + 208) * v_float(v_load_i8(block + 192 + i)));
    for (int half = 0; half < 2; half++) {
        for (int i = 0; i < 32; i += LANES) {
            UNROLLED
            for (int part = 0; part < 4; part++) {
                vi low = bit_field(block + half * 64 + part % 2 * 32 + i, part / 2 * 4, 15);
                vi high = bit_field(block + 128 + half * 32 + i, part * 2, 3);
                int at = half * 128 + part * 32 + i;
                v_store(to + at, steps[at / 16] * v_float((low | high << 4) - 32));
            }
        }
    }
}

#define DECODE_RUNS(values, bytes, ...)                                           \
    for (; count >= (values); count -= (values), from += (bytes), to += (values)) \
    __VA_ARGS__

static void decode(dtype type, const uint8_t *from, float *to, int count)
{
    switch (type) {
    case DT_F16: DECODE_RUNS(LANES, 2 * LANES, v_store(to, v_load_f16(from))); break;
    case DT_F8_E4M3: DECODE_RUNS(LANES, LANES, v_store(to, from_e4m3_bits(v_load_u8(from)))); break;
    case DT_F8_E5M2: DECODE_RUNS(LANES, LANES, v_store(to, from_f16_bits(v_load_u8(from) << 8))); break;
    case DT_I8: DECODE_RUNS(LANES, LANES, v_store(to, v_float(v_load_i8(from)))); break;
    case DT_Q8_0: DECODE_RUNS(32, 34, decode_q8_0(from, to)); break;
    case DT_Q4_0: DECODE_RUNS(32, 18, decode_q4_0(from, to)); break;
    case DT_Q4_K: DECODE_RUNS(256, 144, decode_q45_k(from, to, false)); break;
    case DT_Q5_K: DECODE_RUNS(256, 176, decode_q45_k(from, to, true)); break;
    case DT_Q6_K: DECODE_RUNS(256, 210, decode_q6_k(from, to)); break;
    default: break;
    }
    if (count > 0)
        dt_decode(type, from, to, count);
}

INLINE void narrow(const char *from, char *to, int count)
{
    EACH_VECTOR(count, v_write(to, DT_BF16, i, n, v_read(from, DT_F32, i, n)));
}

/* `to` is aligned to its type, and `count` is at most a strip's row. */
static void convert(dtype type, const char *from, dtype operand, char *to, int count)
{
    if (type == operand) {
        memcpy(to, from, (size_t)count * (size_t)cpu_value_bytes(type));
    } else if (type == DT_BF16) {
        EACH_VECTOR(count, v_write(to, DT_F32, i, n, v_read(from, DT_BF16, i, n)));
    } else if (type == DT_F32) {
        narrow(from, to, count);
    } else if (operand == DT_F32) {
        decode(type, (const uint8_t *)from, (float *)to, count);
    } else {
        _Alignas(CPU_LINE_BYTES) float wide[2 * CPU_MAX_DEPTH];
        decode(type, (const uint8_t *)from, wide, count);
        narrow((const char *)wide, to, count);
    }
}
