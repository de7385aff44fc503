/* Four lanes in portable C; see vector.h. */

INLINE vf v_fma(vf a, vf b, vf c)
{
#ifdef __FP_FAST_FMAF /* the architecture always has the instruction, as ARM64 does */
    UNROLLED
    for (int i = 0; i < LANES; i++)
        c[i] = __builtin_fmaf(a[i], b[i], c[i]);
    return c;
#else
    return a * b + c;
#endif
}

INLINE vf v_min(vf a, vf b)
{
    return v_select(a < b, a, b);
}

INLINE vf v_max(vf a, vf b)
{
    return v_select(a > b, a, b);
}

INLINE vu v_load_u8(const void *from)
{
    const uint8_t *b = from;
    return (vu){b[0], b[1], b[2], b[3]};
}

INLINE vi v_load_i8(const void *from)
{
    return (vi)(v_load_u8(from) << 24) >> 24;
}

INLINE vu v_load_u16(const void *from)
{
    uint16_t h[LANES];
    memcpy(h, from, sizeof h);
    return (vu){h[0], h[1], h[2], h[3]};
}

INLINE void v_store_u16(void *to, vu v)
{
    uint16_t h[LANES] = {(uint16_t)v[0], (uint16_t)v[1], (uint16_t)v[2], (uint16_t)v[3]};
    memcpy(to, h, sizeof h);
}

INLINE vf v_swap_pairs(vf v)
{
    return (vf){v[1], v[0], v[3], v[2]};
}

INLINE vf v_load_twice(const void *from)
{
    float v[LANES / 2];
    memcpy(v, from, sizeof v);
    return (vf){v[0], v[0], v[1], v[1]};
}

INLINE void v_transpose(vf v[LANES])
{
    vf a = v[0], b = v[1], c = v[2], d = v[3];
    UNROLLED
    for (int i = 0; i < LANES; i++)
        v[i] = (vf){a[i], b[i], c[i], d[i]};
}

INLINE float v_sum(vf v)
{
    return (v[0] + v[2]) + (v[1] + v[3]);
}

INLINE float v_greatest(vf v)
{
    v = v_max(v, v_swap_pairs(v));
    return MAX(v[0], v[2]);
}
