#version 460
/* Lays out an operand of product_integers.comp: a Q8_0 weight as it is, or else x, rounded to 8 bits.
 *
 * The operand has `rows` rows of `cols` blocks. The result is words of 16 values, [block][2][row], and then
 * f32 scales, [block][row]. A workgroup takes 32 rows of several blocks. */
#include "common.glsl"
#include "weights.glsl"

const uint GROUP_ROWS = 32, GROUP_BLOCKS = THREADS / GROUP_ROWS;

float copy_weight(uint row, uint block, out uvec4 words[2])
{
    uint at = (row * p.cols + block) * 34;
    UNROLLED(i, 2)
        words[i] = uvec4(weight_bytes(at + 2 + 16 * i), weight_bytes(at + 10 + 16 * i));
    return weight_f16(at);
}

uint to_bytes(uvec2 halves, float factor)
{
    uvec4 levels = uvec4(ivec4(round(from_f16(halves) * factor))) & 255U;
    return levels.x | levels.y << 8 | levels.z << 16 | levels.w << 24;
}

/* Sizes are compared as integers, so that an infinity or a NaN becomes the scale and reaches the sums. */
float round_x(uint row, uint block, out uvec4 words[2])
{
    uvec4 halves[4], sizes = uvec4(0);
    UNROLLED(i, 4) {
        halves[i] = u128_at(p.x).v[row * (p.x_stride / 8) + block * 4 + i];
        sizes = max(sizes, max(halves[i] & 0x7FFFU, halves[i] >> 16 & 0x7FFFU));
    }
    float largest = unpackHalf2x16(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w))).x;
    float factor = largest > 0 ? 127 / largest : 0;
    UNROLLED(i, 2)
        words[i] = uvec4(to_bytes(halves[2 * i].xy, factor), to_bytes(halves[2 * i].zw, factor),
                         to_bytes(halves[2 * i + 1].xy, factor), to_bytes(halves[2 * i + 1].zw, factor));
    return largest / 127;
}

void main()
{
    uint across = CEIL_DIV(p.cols, GROUP_BLOCKS);
    uint row = group_index() / across * GROUP_ROWS + gl_LocalInvocationID.x % GROUP_ROWS;
    uint block = group_index() % across * GROUP_BLOCKS + gl_LocalInvocationID.x / GROUP_ROWS;
    if (row >= p.rows || block >= p.cols)
        return;
    uvec4 words[2];
    float scale = has(HAS_WEIGHT) ? copy_weight(row, block, words) : round_x(row, block, words);
    UNROLLED(i, 2)
        u128_at(p.result).v[(2 * block + i) * p.rows + row] = words[i];
    u32_at(p.result).v[(8 * p.cols + block) * p.rows + row] = floatBitsToUint(scale);
}
