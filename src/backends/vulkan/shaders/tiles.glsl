/* Tiles of two operands in shared memory: TILE_ROWS rows of the left one and TILE_COLS of the right one, each
 * TILE_DEPTH values long. A thread always moves the same chunk of its rows, whose slots lie ROW_STEP apart.
 */
#include "chunks.glsl"

const uint CHUNKS = TILE_DEPTH / 8, ROW_STEP = THREADS / CHUNKS;
const uint ROW_LOADS = CEIL_DIV(TILE_ROWS, ROW_STEP), COL_LOADS = CEIL_DIV(TILE_COLS, ROW_STEP);
const bool LEFT = false, RIGHT = true;

uint moved_slot(uint i)
{
    return gl_LocalInvocationID.x / CHUNKS + i * ROW_STEP;
}

uint moved_chunk()
{
    return gl_LocalInvocationID.x % CHUNKS;
}

bool is_in_tile(bool side, uint slot)
{
    uint slots = side == RIGHT ? TILE_COLS : TILE_ROWS;
    return slots % ROW_STEP == 0 || slot < slots;
}
