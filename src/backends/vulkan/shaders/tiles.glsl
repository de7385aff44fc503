/* Tiles of two operands in shared memory: TILE_ROWS rows of one, then TILE_COLS of the other, each
 * TILE_DEPTH values long. The includer defines OTHER_WORDS: the most that it keeps there at other times. */
#include "chunks.glsl"

const uint CHUNKS = TILE_DEPTH / 8, WORDS = PACKED ? CHUNKS : 2 * CHUNKS, PITCH = WORDS + 1;
const uint STAGE_WORDS = (TILE_ROWS + TILE_COLS) * PITCH;

/* A thread always moves the same chunk of its rows, which lie ROW_STEP apart. */
const uint ROW_STEP = THREADS / CHUNKS;
const uint ROW_LOADS = CEIL_DIV(TILE_ROWS, ROW_STEP), COL_LOADS = CEIL_DIV(TILE_COLS, ROW_STEP);

shared uvec4 tile[LARGER(STAGES * STAGE_WORDS, OTHER_WORDS)];

uint moved_row(uint i)
{
    return gl_LocalInvocationID.x / CHUNKS + i * ROW_STEP;
}

uint moved_col()
{
    return gl_LocalInvocationID.x % CHUNKS * 8;
}

/* Puts the thread's i-th chunk into the operand of `rows` rows that starts at word `first`. */
void stage(uint first, uint rows, uint i, chunk c, bool halves)
{
    if (rows % ROW_STEP != 0 && moved_row(i) >= rows)
        return;
    uint at = first + moved_row(i) * PITCH;
    if (PACKED) {
        tile[at + moved_col() / 8] = as_halves(c, halves);
    } else {
        c = as_floats(c, halves);
        tile[at + moved_col() / 4] = c.a;
        tile[at + moved_col() / 4 + 1] = c.b;
    }
}
