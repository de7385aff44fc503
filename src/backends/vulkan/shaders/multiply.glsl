/* Multiplies the tiles with ordinary arithmetic. Threads form a grid of DOWN x ACROSS; the one at (y, x)
 * owns rows y + i DOWN and columns x + j ACROSS. */

const uint OWN_ROWS = TILE_ROWS / DOWN, OWN_COLS = TILE_COLS / ACROSS;

float sums[OWN_ROWS][OWN_COLS];

/* 32 threads make a block of 4 x 8 in which neighbours share rows and columns, and so their reads. */
uint own_y()
{
    uint t = gl_LocalInvocationID.x;
    return (t & 1) + (t >> 3 & 2) + t / 32 / (ACROSS / 8) * 4;
}

uint own_x()
{
    uint t = gl_LocalInvocationID.x;
    return (t >> 1 & 7) + t / 32 % (ACROSS / 8) * 8;
}

void clear_sums()
{
    UNROLLED(i, OWN_ROWS)
        UNROLLED(j, OWN_COLS)
            sums[i][j] = 0;
}

float value_in(uvec4 word, uint k)
{
    return PACKED ? unpackHalf2x16(word[k / 2])[k % 2] : uintBitsToFloat(word[k % 4]);
}

void multiply(uint first)
{
    uint left = first + own_y() * PITCH, right = first + (TILE_ROWS + own_x()) * PITCH;
    [[dont_unroll]] for (uint word = 0; word < WORDS; word += UNROLL) {
        UNROLLED(u, UNROLL) {
            uvec4 b[OWN_COLS];
            UNROLLED(j, OWN_COLS)
                b[j] = tile[right + word + (j * ACROSS * PITCH + u)];
            UNROLLED(i, OWN_ROWS) {
                uvec4 a = tile[left + word + (i * DOWN * PITCH + u)];
                UNROLLED(k, PACKED ? 8 : 4)
                    UNROLLED(j, OWN_COLS)
                        sums[i][j] = fma(value_in(a, k), value_in(b[j], k), sums[i][j]);
            }
        }
    }
}
