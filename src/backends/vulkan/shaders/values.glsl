/* Activations and vectors, SPAN values at a time, and the epilogue. A lone value fills all of its vec4. */

const uint SPAN = WIDE ? 4 : 1;

vec4 from_f16(uvec2 bits)
{
    return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y));
}

vec4 from_bf16(uvec2 bits)
{
    return uintBitsToFloat(uvec4(bits.x << 16, bits.x & 0xFFFF0000U, bits.y << 16, bits.y & 0xFFFF0000U));
}

/* Rounds whichever way the driver likes. */
uvec2 to_near_f16(vec4 v)
{
    return uvec2(packHalf2x16(v.xy), packHalf2x16(v.zw));
}

/* A driver may round towards zero, which would turn an overflow into 65504 and so hide it. */
uvec2 to_f16(vec4 v)
{
    uvec4 bits = floatBitsToUint(v), size = bits & 0x7FFFFFFFU;
    uvec4 rounded = (size + 0xFFFU + (size >> 13 & 1U)) & ~0x1FFFU;
    rounded = mix(rounded, max(size, 0x7F800000U), greaterThanEqual(size, uvec4(0x477FF000U)));
    return to_near_f16(uintBitsToFloat(rounded | (bits ^ size)));
}

uvec2 to_bf16(vec4 v)
{
    uvec4 bits = floatBitsToUint(v);
    bvec4 is_nan = greaterThan(bits & 0x7FFFFFFFU, uvec4(0x7F800000U));
    bits = mix(bits + 0x7FFFU + (bits >> 16 & 1U), bits | 0x400000U, is_nan) >> 16;
    return bits.xz | bits.yw << 16;
}

/* As stored: without the headroom. */
float load_one(address at, uint type, uint index)
{
    if (type == F32)
        return uintBitsToFloat(u32_at(at).v[index]);
    uint bits = uint(u16_at(at).v[index]);
    return type == F16 ? unpackHalf2x16(bits).x : uintBitsToFloat(bits << 16);
}

/* A load in two halves, so that several can be under way at once. */
uvec4 load_bits(address at, uint type, uint index)
{
    if (type == F32)
        return WIDE ? u128_at(at).v[index / 4] : uvec4(u32_at(at).v[index]);
    return uvec4(WIDE ? u64_at(at).v[index / 4] : uvec2(uint(u16_at(at).v[index]) * 0x10001U), 0, 0);
}

vec4 from_bits(uvec4 bits, uint type)
{
    return type == F32   ? uintBitsToFloat(bits)
           : type == F16 ? from_f16(bits.xy) * p.headroom
                         : from_bf16(bits.xy);
}

vec4 load(address at, uint type, uint index)
{
    return from_bits(load_bits(at, type, index), type);
}

vec4 load_x(uint row, uint col)
{
    return load(p.x, type_at(X_TYPE_AT), row * p.x_stride + col);
}

vec4 vector_or(uint flag, address at, uint col, float absent)
{
    return has(flag) ? load(at, F32, col) : vec4(absent);
}

void store_result(uint row, uint col, vec4 v)
{
    uint type = type_at(OUT_TYPE_AT), index = row * p.result_stride + col;
    if (type == F32) {
        if (WIDE)
            u128_at(p.result).v[index / 4] = floatBitsToUint(v);
        else
            u32_at(p.result).v[index] = floatBitsToUint(v.x);
        return;
    }
    uvec2 bits = type == F16 ? to_f16(v * (1 / p.headroom)) : to_bf16(v);
    if (WIDE)
        u64_at(p.result).v[index / 4] = bits;
    else
        u16_at(p.result).v[index] = uint16_t(bits.x);
}

vec4 activate(vec4 a)
{
    uint act = p.flags >> ACT_AT & 7;
    if (act == 0)
        return a;
    if (act >= ACT_RELU)
        return mix(a, act == ACT_RELU ? vec4(0) : 0.2 * a, lessThan(a, vec4(0)));
    if (act == ACT_GELU_ERF) {
        /* erfc(|a| / sqrt(2)) / 2, by Abramowitz and Stegun's 7.1.26. */
        vec4 t = 1 / (1 + 0.2316418883 * abs(a));
        vec4 series =
            0.127414796 + t * (-0.142248368 + t * (0.7107068705 + t * (-0.7265760135 + t * 0.5307027145)));
        vec4 tail = t * series * exp(-0.5 * a * a);
        return a * mix(1 - tail, tail, lessThan(a, vec4(0)));
    }
    /* (1 + tanh(u)) / 2 is the sigmoid of 2 u. */
    vec4 u = act == ACT_GELU_TANH ? a * (1.5957691216 + 0.0713548163 * a * a) : a;
    vec4 sigmoid = 1 / (1 + exp(-u));
    return act == ACT_SIGMOID ? sigmoid : a * sigmoid;
}

/* The epilogue's vectors at one column. */
struct column {
    vec4 scale, bias, gate;
};

column load_column(uint col)
{
    return column(vector_or(HAS_SCALE, p.scale, col, 1), vector_or(HAS_BIAS, p.bias, col, 0),
                  has(ONE_GATE) ? vec4(load_one(p.gate, F32, 0)) : vector_or(HAS_GATE, p.gate, col, 1));
}

/* Its activations at one place. */
struct partners {
    uvec4 times, residual;
};

partners load_partners(uint row, uint col)
{
    partners bits = partners(uvec4(0), uvec4(0));
    if (has(HAS_TIMES))
        bits.times = load_bits(p.times, type_at(TIMES_TYPE_AT), row * p.times_stride + col);
    if (has(HAS_RESIDUAL))
        bits.residual = load_bits(p.residual, type_at(RESIDUAL_TYPE_AT), row * p.residual_stride + col);
    return bits;
}

vec4 epilogue(vec4 a, column c, partners bits)
{
    a = c.gate * activate(a * c.scale + c.bias);
    if (has(HAS_TIMES))
        a *= from_bits(bits.times, type_at(TIMES_TYPE_AT));
    return has(HAS_RESIDUAL) ? a + from_bits(bits.residual, type_at(RESIDUAL_TYPE_AT)) : a;
}
