/* Operands go to shared memory in chunks of eight values. A chunk waits in registers meanwhile, so that its
 * load overlaps the arithmetic on the one before.
 *
 * Shared memory is words of 16 bytes: eight halves if PACKED, else four floats. */

/* Halves in `a`, or floats in both. */
struct chunk {
    uvec4 a, b;
};

const uint COMPUTE_TYPE = HALF ? F16 : F32;
const bool RAW_HALVES = HALF && ALIGNED; /* what `fetch` gives */
const chunk NO_CHUNK = chunk(uvec4(0), uvec4(0));

chunk chunk_of(mat2x4 values)
{
    return chunk(floatBitsToUint(values[0]), floatBitsToUint(values[1]));
}

chunk fetch(address at, uint index)
{
    if (RAW_HALVES)
        return chunk(u128_at(at).v[index / 8], uvec4(0));
    if (ALIGNED)
        return chunk(u128_at(at).v[index / 4], u128_at(at).v[index / 4 + 1]);
    mat2x4 values;
    UNROLLED(i, 8)
        values[i / 4][i % 4] = load_one(at, COMPUTE_TYPE, index + i);
    return chunk_of(values);
}

uvec4 as_halves(chunk c, bool halves)
{
    return halves ? c.a : uvec4(to_near_f16(uintBitsToFloat(c.a)), to_near_f16(uintBitsToFloat(c.b)));
}

chunk as_floats(chunk c, bool halves)
{
    return halves ? chunk_of(mat2x4(from_f16(c.a.xy), from_f16(c.a.zw))) : c;
}
