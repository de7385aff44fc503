/* Four lanes for ARM64; see vector.h. Every ARM64 processor has these instructions. */
#include <arm_neon.h>

#define v_fma(a, b, c) vfmaq_f32(c, a, b)
#define v_swap_pairs vrev64q_f32
#define v_sum vaddvq_f32
#define v_greatest vmaxvq_f32

/* The instructions of these names would give NaN if `a` is. */
INLINE vf v_min(vf a, vf b)
{
    return vbslq_f32(vcltq_f32(a, b), a, b);
}

INLINE vf v_max(vf a, vf b)
{
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

/* In the low half. */
INLINE uint8x8_t load_32(const void *from)
{
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return vreinterpret_u8_u32(vdup_n_u32(word));
}

INLINE vu v_load_u8(const void *from)
{
    return vmovl_u16(vget_low_u16(vmovl_u8(load_32(from))));
}

INLINE vi v_load_i8(const void *from)
{
    return vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u8(load_32(from)))));
}

INLINE vu v_load_u16(const void *from)
{
    return vmovl_u16(vreinterpret_u16_u8(vld1_u8(from)));
}

INLINE vf v_load_f16(const void *from)
{
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

INLINE void v_store_u16(void *to, vu v)
{
    vst1_u8(to, vreinterpret_u8_u16(vmovn_u32(v)));
}

INLINE vf v_load_twice(const void *from)
{
    float32x2_t pair = vreinterpret_f32_u8(vld1_u8(from));
    vf both = vcombine_f32(pair, pair);
    return vzip1q_f32(both, both);
}

INLINE void v_transpose(vf v[LANES])
{
    vf ac_low = vzip1q_f32(v[0], v[2]), ac_high = vzip2q_f32(v[0], v[2]);
    vf bd_low = vzip1q_f32(v[1], v[3]), bd_high = vzip2q_f32(v[1], v[3]);
    v[0] = vzip1q_f32(ac_low, bd_low);
    v[1] = vzip2q_f32(ac_low, bd_low);
    v[2] = vzip1q_f32(ac_high, bd_high);
    v[3] = vzip2q_f32(ac_high, bd_high);
}
