#version 460
/* Attention with ordinary arithmetic, as two products in turn. The second takes ACROSS keys at a time: one
 * column of each thread's scores. Slices have DEPTH columns. */
#define OWN_ARGUMENTS                         \
    uint keys, key_stride, sharing, head_dim; \
    float score_scale
#include "common.glsl"

const uint SLICE = DEPTH, OWN_WORDS = SLICE / 4 / ACROSS;
const uint SHARE_PITCH = ACROSS / 4 + 1, VALUES_AT = TILE_ROWS * SHARE_PITCH;
const uint OTHER_WORDS = VALUES_AT + ACROSS * SLICE / 4;

#include "attention.glsl"
#include "multiply.glsl"

const uint VALUE_CHUNKS = ACROSS * SLICE / 8, VALUE_LOADS = CEIL_DIV(VALUE_CHUNKS, THREADS);

place at;
chunk queries[ROW_LOADS], keys[COL_LOADS], values[VALUE_LOADS];
vec4 attended[OWN_ROWS][OWN_WORDS];
float top[OWN_ROWS], total[OWN_ROWS]; /* `total` covers this thread's columns only */

void fetch_tiles(uint key, uint col)
{
    col += 8 * moved_chunk();
    UNROLLED(i, ROW_LOADS)
        queries[i] = col < p.head_dim ? fetch(p.x, query_index(at, moved_row(LEFT, i)) + col) : NO_CHUNK;
    UNROLLED(i, COL_LOADS)
        keys[i] = col < p.head_dim
                      ? fetch(p.weight, key_index(at, key + moved_row(RIGHT, i), p.key_stride) + col)
                      : NO_CHUNK;
}

void fetch_values(uint key)
{
    UNROLLED(i, VALUE_LOADS) {
        uint item = gl_LocalInvocationID.x + i * THREADS,
             col = min(at.slice + item % (SLICE / 8) * 8, p.head_dim - 8);
        values[i] = fetch(p.times, key_index(at, key + item / (SLICE / 8), p.times_stride) + col);
    }
}

void score(uint key)
{
    clear_sums();
    rolled_for(uint col = 0; col < p.head_dim; col += TILE_DEPTH) {
        UNROLLED(i, ROW_LOADS)
            stage(0, LEFT, i, queries[i], RAW_HALVES);
        UNROLLED(i, COL_LOADS)
            stage(0, RIGHT, i, keys[i], RAW_HALVES);
        barrier();
        if (col + TILE_DEPTH < p.head_dim)
            fetch_tiles(key, col + TILE_DEPTH);
        multiply(0);
        barrier();
    }
}

/* Each of a row's threads posts one number, and all can then read them. */
void post(uint i, float value)
{
    tile[(own_y() + i * DOWN) * SHARE_PITCH + own_x() / 4][own_x() % 4] = floatBitsToUint(value);
}

vec4 posted(uint i, uint word)
{
    return uintBitsToFloat(tile[(own_y() + i * DOWN) * SHARE_PITCH + word]);
}

void turn_scores_into_shares(uint key)
{
    float factor = score_factor();
    UNROLLED(i, OWN_ROWS) {
        uint seen = keys_seen_by(at.query + own_y() + i * DOWN);
        float highest = top[i];
        UNROLLED(j, OWN_COLS) {
            sums[i][j] = key + own_x() + j * ACROSS < seen ? sums[i][j] * factor : NO_SCORE;
            highest = max(highest, sums[i][j]);
        }
        post(i, highest);
    }
    barrier();
    UNROLLED(i, OWN_ROWS) {
        vec4 four = posted(i, 0);
        UNROLLED(word, ACROSS / 4 - 1)
            four = max(four, posted(i, word + 1));
        float highest = max(max(four.x, four.y), max(four.z, four.w)), fade = exp2(top[i] - highest);
        top[i] = highest;
        total[i] *= fade;
        UNROLLED(j, OWN_COLS) {
            sums[i][j] = exp2(sums[i][j] - highest);
            total[i] += sums[i][j];
        }
        UNROLLED(w, OWN_WORDS)
            attended[i][w] *= fade;
    }
    barrier();
}

void stage_values()
{
    UNROLLED(i, VALUE_LOADS) {
        uint item = gl_LocalInvocationID.x + i * THREADS;
        if (VALUE_CHUNKS % THREADS == 0 || item < VALUE_CHUNKS) {
            chunk c = as_floats(values[i], RAW_HALVES);
            tile[VALUES_AT + 2 * item] = c.a;
            tile[VALUES_AT + 2 * item + 1] = c.b;
        }
    }
}

void add_values()
{
    const uint WORDS_AT_ONCE = CEIL_DIV(UNROLL, 4);
    rolled_for(uint first = 0; first < ACROSS / 4; first += WORDS_AT_ONCE) {
        UNROLLED(u, WORDS_AT_ONCE) {
            vec4 shares[OWN_ROWS];
            UNROLLED(i, OWN_ROWS)
                shares[i] = posted(i, first + u);
            UNROLLED(k, 4) {
                UNROLLED(w, OWN_WORDS) {
                    vec4 v = uintBitsToFloat(
                        tile[VALUES_AT + (first + u) * SLICE + own_x() + (k * SLICE / 4 + w * ACROSS)]);
                    UNROLLED(i, OWN_ROWS)
                        attended[i][w] = fma(vec4(shares[i][k]), v, attended[i][w]);
                }
            }
        }
    }
}

void main()
{
    at = find_place(SLICE);
    UNROLLED(i, OWN_ROWS) {
        top[i] = NO_SCORE, total[i] = 0;
        UNROLLED(w, OWN_WORDS)
            attended[i][w] = vec4(0);
    }
    rolled_for(uint key = 0; key < at.end; key += TILE_COLS) {
        fetch_tiles(key, 0);
        score(key);
        fetch_values(key);
        turn_scores_into_shares(key);
        rolled_for(uint turn = 0; turn < min(OWN_COLS, CEIL_DIV(at.end - key, ACROSS)); turn++) {
            UNROLLED(j, OWN_COLS)
                if (j == turn)
                    UNROLLED(i, OWN_ROWS)
                        post(i, sums[i][j]);
            stage_values();
            barrier();
            if (turn + 1 < OWN_COLS)
                fetch_values(key + (turn + 1) * ACROSS);
            add_values();
            barrier();
        }
    }
    UNROLLED(i, OWN_ROWS)
        post(i, total[i]);
    barrier();
    UNROLLED(i, OWN_ROWS) {
        vec4 four = vec4(0);
        UNROLLED(word, ACROSS / 4)
            four += posted(i, word);
        UNROLLED(w, OWN_WORDS)
            store_attended(at, own_y() + i * DOWN, (own_x() + w * ACROSS) * 4,
                           attended[i][w] / dot(four, vec4(1)));
    }
}
