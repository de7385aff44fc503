/* Multiplies tiles with ordinary arithmetic. A thread owns a multiple of four rows, and of four columns.
 *
 * Shared memory holds the tiles transposed: a line has one value, or two if PACKED, of every row, and a word
 * has those of four rows with one owner. Each chunk's lines are shifted to banks of their own, where 32 KiB
 * leave room. The includer defines OTHER_WORDS: the most that it keeps there at other times. */
#include "owners.glsl"
#include "tiles.glsl"

const uint LINE = (TILE_ROWS + TILE_COLS) / 4, CHUNK_LINES = PACKED ? 4 : 8;
const uint LINES = CHUNKS * CHUNK_LINES, LINES_AT_ONCE = UNROLL < LINES ? UNROLL : LINES;
const uint SHIFT = 16 * STAGES * LINES * LINE < 32768 ? 8 / CHUNKS : 0;
const uint CHUNK_WORDS = CHUNK_LINES * LINE + SHIFT, STAGE_WORDS = CHUNKS * CHUNK_WORDS;

shared uvec4 tile[LARGER(STAGES * STAGE_WORDS, OTHER_WORDS)];

uint moved_row(bool side, uint i)
{
    uint slot = moved_slot(i), owners = side == RIGHT ? ACROSS : DOWN;
    return slot / 4 % owners + (slot / 4 / owners * 4 + slot % 4) * owners;
}

/* Puts the thread's i-th chunk of an operand into the tiles that start at word `first`. */
void stage(uint first, bool side, uint i, chunk c, bool halves)
{
    if (!is_in_tile(side, moved_slot(i)))
        return;
    c = PACKED ? chunk(as_halves(c, halves), uvec4(0)) : as_floats(c, halves);
    uint slot = moved_slot(0), at = first + moved_chunk() * CHUNK_WORDS + slot / 4;
    at += (i * ROW_STEP + (side == RIGHT ? TILE_ROWS : 0)) / 4;
    UNROLLED(line, CHUNK_LINES)
        tile[at + line * LINE][slot % 4] = line < 4 ? c.a[line % 4] : c.b[line % 4];
}

uint line_start(uint line)
{
    return line / CHUNK_LINES * CHUNK_WORDS + line % CHUNK_LINES * LINE;
}

float value_in(uint bits, uint k)
{
    return PACKED ? unpackHalf2x16(bits)[k] : uintBitsToFloat(bits);
}

void multiply(uint first)
{
    rolled_for(uint line = 0; line < LINES; line += LINES_AT_ONCE) {
        uint left = first + line_start(line) + own_y(), right = first + line_start(line) + own_x();
        UNROLLED(u, LINES_AT_ONCE) {
            uvec4 a[OWN_ROWS / 4], b[OWN_COLS / 4];
            UNROLLED(i, OWN_ROWS / 4)
                a[i] = tile[left + (line_start(u) + i * DOWN)];
            UNROLLED(j, OWN_COLS / 4)
                b[j] = tile[right + (line_start(u) + TILE_ROWS / 4 + j * ACROSS)];
            UNROLLED(k, PACKED ? 2 : 1)
                UNROLLED(i, OWN_ROWS)
                    UNROLLED(j, OWN_COLS)
                        sums[i][j] =
                            fma(value_in(a[i / 4][i % 4], k), value_in(b[j / 4][j % 4], k), sums[i][j]);
        }
    }
}
