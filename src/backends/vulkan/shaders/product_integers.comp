#version 460
/* Products with integer dot products, on operands from quantise.comp. A block of 32 values is summed in
 * integers, and joins the f32 sums times its two scales. */
#extension GL_EXT_integer_dot_product : require

#define OWN_ARGUMENTS uint depth
#include "common.glsl"

#include "owners.glsl"

const uint SLAB_ROWS = DOWN, SLAB_PITCH = TILE_COLS / 4 + 2;

/* A slot is one block of one line. The lines are the tile's rows of x, then its rows of the weight. */
const uint LINES = TILE_ROWS + TILE_COLS, BLOCKS = TILE_DEPTH / 32, SLOTS = BLOCKS * LINES;
const uint LOADS = CEIL_DIV(SLOTS, THREADS);

shared uvec4 tile[LARGER(2 * STAGES * SLOTS, SLAB_ROWS *SLAB_PITCH)];
shared float scales[STAGES * SLOTS];

void spill_sums(uint i)
{
    UNROLLED(j, OWN_COLS)
        tile[own_y() * SLAB_PITCH + j * ACROSS / 4 + own_x() / 4][own_x() % 4] = floatBitsToUint(sums[i][j]);
}

#include "product_result.glsl"

struct run {
    uvec4 low, high;
    float scale;
};

run fetched[LOADS];

/* Rows and blocks past the end repeat the last one, and such blocks get a scale of 0. */
void fetch_tiles(uvec2 corner, uint first_block)
{
    uint blocks = p.depth / 32;
    UNROLLED(i, LOADS) {
        uint slot = gl_LocalInvocationID.x + i * THREADS, line = slot % LINES;
        if (SLOTS % THREADS != 0 && slot >= SLOTS)
            continue;
        bool is_x = line < TILE_ROWS;
        address at = is_x ? p.x : p.weight;
        uint rows = is_x ? p.rows : p.cols, wanted = first_block + slot / LINES;
        uint row = min(is_x ? corner.x + line : corner.y + line - TILE_ROWS, rows - 1);
        uint block = min(wanted, blocks - 1);
        fetched[i] = run(u128_at(at).v[2 * block * rows + row], u128_at(at).v[(2 * block + 1) * rows + row],
                         wanted < blocks ? uintBitsToFloat(u32_at(at).v[(8 * blocks + block) * rows + row]) : 0);
    }
}

void stage_tiles(uint first)
{
    UNROLLED(i, LOADS) {
        uint slot = gl_LocalInvocationID.x + i * THREADS;
        if (SLOTS % THREADS != 0 && slot >= SLOTS)
            continue;
        tile[first + slot] = fetched[i].low;
        tile[first + slot + STAGES * SLOTS] = fetched[i].high;
        scales[first + slot] = fetched[i].scale;
    }
}

run staged(uint slot)
{
    return run(tile[slot], tile[slot + STAGES * SLOTS], scales[slot]);
}

/* Cards convert integers to floats slowly. But a sum that starts from the bits of 1.5 * 2^23 is already a
 * float, as a block moves it by less than 2^22. */
float dot_product(run a, run b)
{
    const float START = 12582912;
    int sum = floatBitsToInt(START);
    UNROLLED(k, 4) {
        sum += dotPacked4x8EXT(int(a.low[k]), int(b.low[k]));
        sum += dotPacked4x8EXT(int(a.high[k]), int(b.high[k]));
    }
    precise float value = intBitsToFloat(sum) - START;
    return value;
}

void multiply(uint first)
{
    rolled_for(uint at = first; at < first + SLOTS; at += LINES) {
        run b[OWN_COLS];
        UNROLLED(j, OWN_COLS)
            b[j] = staged(at + TILE_ROWS + own_x() + j * ACROSS);
        UNROLLED(i, OWN_ROWS) {
            run a = staged(at + own_y() + i * DOWN);
            UNROLLED(j, OWN_COLS)
                sums[i][j] = fma(dot_product(a, b[j]), a.scale * b[j].scale, sums[i][j]);
        }
    }
}

void main()
{
    uvec2 corner = tile_corner();
    clear_sums();
    fetch_tiles(corner, 0);
    uint first = 0;
    rolled_for(uint block = 0; block < p.depth / 32; block += BLOCKS) {
        stage_tiles(first);
        barrier();
        fetch_tiles(corner, block + BLOCKS);
        multiply(first);
        if (STAGES == 1)
            barrier();
        else
            first = SLOTS - first;
    }
    barrier();
    store_sums(corner);
}
