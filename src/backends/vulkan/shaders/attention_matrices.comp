#version 460
/* Attention with KHR cooperative matrices. Each of DOWN subgroups owns a run of queries. Heads are read, and
 * sliced, TILE_DEPTH columns at a time. Which thread holds which part of a matrix is the driver's secret, so
 * the scores pass through shared memory, where LANES threads share each row's softmax. */
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#include "matrices.glsl"

#define OWN_ARGUMENTS                         \
    uint keys, key_stride, sharing, head_dim; \
    float score_scale
#include "common.glsl"

#include "attention.glsl"

const uint RUN = TILE_ROWS / DOWN, OWN_ROWS = RUN / MATRIX_M, LANES = SUBGROUP / RUN;
const uint CHUNKS = TILE_DEPTH / 8, PITCH = CHUNKS + 1, LOADS = CEIL_DIV(TILE_COLS * CHUNKS, THREADS);
const bool ONE_PIECE = DEPTH == TILE_DEPTH; /* DEPTH is 0 for wider heads */
const uint OWN_CHUNKS = TILE_COLS / 8 / LANES;
const uint SCORE_PITCH = TILE_COLS / 4 + 1, SHARE_PITCH = TILE_COLS / 8 + 1,
           SHARES_AT = TILE_ROWS * SCORE_PITCH;

/* Shares may grow to 2^SLACK before the sums are scaled down, which then is rare (FlashAttention-4). */
const float SLACK = 8;

shared uvec4 tile[TILE_COLS * PITCH];                                    /* keys, then values */
shared uvec4 work[TILE_ROWS * LARGER(PITCH, SCORE_PITCH + SHARE_PITCH)]; /* queries, then scores and shares */

place at;
uvec4 coming[LOADS];
left_matrix queries[OWN_ROWS][TILE_DEPTH / MATRIX_K];
sum_matrix attended[OWN_ROWS][TILE_DEPTH / MATRIX_N];
float top = NO_SCORE, total = 0;

/* The row of the softmax that this thread helps with, and the first of its chunks there. */
uint own_row()
{
    return gl_SubgroupID * RUN + gl_SubgroupInvocationID % RUN;
}

uint own_chunk()
{
    return gl_SubgroupInvocationID / RUN * OWN_CHUNKS;
}

uint matrix_row(uint i)
{
    return gl_SubgroupID * RUN + i * MATRIX_M;
}

uvec4 fetch(address from, uint row_index, uint col)
{
    return col < p.head_dim ? u128_at(from).v[(row_index + col) / 8] : uvec4(0);
}

void fetch_tile(address from, uint stride, uint key, uint col)
{
    UNROLLED(i, LOADS) {
        uint item = gl_LocalInvocationID.x + i * THREADS;
        coming[i] = fetch(from, key_index(at, key + item / CHUNKS, stride), col + item % CHUNKS * 8);
    }
}

void stage_tile()
{
    UNROLLED(i, LOADS) {
        uint item = gl_LocalInvocationID.x + i * THREADS;
        if (TILE_COLS * CHUNKS % THREADS == 0 || item < TILE_COLS * CHUNKS)
            tile[item / CHUNKS * PITCH + item % CHUNKS] = coming[i];
    }
}

void load_queries(uint col)
{
    for (uint item = gl_LocalInvocationID.x; item < TILE_ROWS * CHUNKS; item += THREADS)
        work[item / CHUNKS * PITCH + item % CHUNKS] =
            fetch(p.x, query_index(at, item / CHUNKS), col + item % CHUNKS * 8);
    barrier();
    UNROLLED(i, OWN_ROWS)
        UNROLLED(k, TILE_DEPTH / MATRIX_K)
            coopMatLoad(queries[i][k], work, matrix_row(i) * PITCH + k * MATRIX_K / 8, PITCH, BY_ROWS);
}

void score(uint key)
{
    sum_matrix scores[OWN_ROWS][TILE_COLS / MATRIX_N];
    UNROLLED(i, OWN_ROWS)
        UNROLLED(j, TILE_COLS / MATRIX_N)
            scores[i][j] = sum_matrix(0);
    uint pieces = ONE_PIECE ? 1 : CEIL_DIV(p.head_dim, TILE_DEPTH);
    rolled_for(uint piece = 0; piece < pieces; piece++) {
        if (!ONE_PIECE) /* its barrier also ends the reading of the last piece's keys */
            load_queries(piece * TILE_DEPTH);
        stage_tile();
        barrier();
        if (piece + 1 < pieces)
            fetch_tile(p.weight, p.key_stride, key, (piece + 1) * TILE_DEPTH);
        else
            fetch_tile(p.times, p.times_stride, key, at.slice);
        UNROLLED(k, TILE_DEPTH / MATRIX_K) {
            UNROLLED(j, TILE_COLS / MATRIX_N) {
                right_matrix b;
                coopMatLoad(b, tile, j * MATRIX_N * PITCH + k * MATRIX_K / 8, PITCH, BY_COLS);
                UNROLLED(i, OWN_ROWS)
                    scores[i][j] = coopMatMulAdd(queries[i][k], b, scores[i][j]);
            }
        }
    }
    UNROLLED(i, OWN_ROWS)
        UNROLLED(j, TILE_COLS / MATRIX_N)
            coopMatStore(scores[i][j], work, matrix_row(i) * SCORE_PITCH + j * MATRIX_N / 4, SCORE_PITCH,
                         BY_ROWS);
}

/* True if `attended` must be multiplied by the factors that now stand in place of the scores. */
bool turn_scores_into_shares(uint key)
{
    uint first = own_row() * SCORE_PITCH + 2 * own_chunk(), seen = keys_seen_by(at.query + own_row());
    vec4 scores[2 * OWN_CHUNKS], four = vec4(top);
    UNROLLED(w, 2 * OWN_CHUNKS)
        scores[w] = uintBitsToFloat(work[first + w]) * score_factor();
    if (key + TILE_COLS > keys_seen_by(at.query))
        UNROLLED(w, 2 * OWN_CHUNKS)
            scores[w] = mix(vec4(NO_SCORE), scores[w],
                            lessThan(key + 8 * own_chunk() + 4 * w + uvec4(0, 1, 2, 3), uvec4(seen)));
    UNROLLED(w, 2 * OWN_CHUNKS)
        four = max(four, scores[w]);
    float highest = max(max(four.x, four.y), max(four.z, four.w));

    bool fades = subgroupAny(highest > top + SLACK);
    if (fades) {
        for (uint other = RUN; other < SUBGROUP; other *= 2)
            highest = max(highest, subgroupShuffleXor(highest, other));
        float fade = exp2(top - highest);
        top = highest;
        total *= fade;
        UNROLLED(w, 2 * OWN_CHUNKS)
            work[first + w] = uvec4(floatBitsToUint(fade));
    }
    four = vec4(0);
    UNROLLED(c, OWN_CHUNKS) {
        vec4 a = exp2(scores[2 * c] - top), b = exp2(scores[2 * c + 1] - top);
        four += a + b;
        work[SHARES_AT + own_row() * SHARE_PITCH + own_chunk() + c] = uvec4(to_near_f16(a), to_near_f16(b));
    }
    total += dot(four, vec4(1));
    return fades;
}

void add_values(bool fades)
{
    if (fades) {
        UNROLLED(i, OWN_ROWS) {
            sum_matrix fade;
            coopMatLoad(fade, work, matrix_row(i) * SCORE_PITCH, SCORE_PITCH, BY_ROWS);
            UNROLLED(j, TILE_DEPTH / MATRIX_N)
                attended[i][j] = attended[i][j] * fade;
        }
    }
    UNROLLED(k, TILE_COLS / MATRIX_K) {
        left_matrix shares[OWN_ROWS];
        UNROLLED(i, OWN_ROWS)
            coopMatLoad(shares[i], work, SHARES_AT + matrix_row(i) * SHARE_PITCH + k * MATRIX_K / 8,
                        SHARE_PITCH, BY_ROWS);
        UNROLLED(j, TILE_DEPTH / MATRIX_N) {
            right_matrix b;
            coopMatLoad(b, tile, k * MATRIX_K * PITCH + j * MATRIX_N / 8, PITCH, BY_ROWS);
            UNROLLED(i, OWN_ROWS)
                attended[i][j] = coopMatMulAdd(shares[i], b, attended[i][j]);
        }
    }
}

/* Through the scores' place, TILE_COLS columns at a time. */
void store_all()
{
    for (uint other = RUN; other < SUBGROUP; other *= 2)
        total += subgroupShuffleXor(total, other);
    rolled_for(uint first = 0; first < TILE_DEPTH; first += TILE_COLS) {
        UNROLLED(j, TILE_DEPTH / MATRIX_N)
            if (j * MATRIX_N / TILE_COLS * TILE_COLS == first)
                UNROLLED(i, OWN_ROWS)
                    coopMatStore(attended[i][j], work,
                                 matrix_row(i) * SCORE_PITCH + j * MATRIX_N % TILE_COLS / 4, SCORE_PITCH,
                                 BY_ROWS);
        barrier();
        rolled_for(uint w = gl_SubgroupInvocationID / RUN; w < min(TILE_COLS, TILE_DEPTH - first) / 4;
                   w += LANES)
            store_attended(at, own_row(), first + 4 * w,
                           uintBitsToFloat(work[own_row() * SCORE_PITCH + w]) / total);
        barrier();
    }
}

void main()
{
    at = find_place(TILE_DEPTH);
    UNROLLED(i, OWN_ROWS)
        UNROLLED(j, TILE_DEPTH / MATRIX_N)
            attended[i][j] = sum_matrix(0);
    fetch_tile(p.weight, p.key_stride, 0, 0);
    if (ONE_PIECE)
        load_queries(0);
    rolled_for(uint key = 0; key < at.end; key += TILE_COLS) {
        score(key);
        barrier();
        stage_tile();
        fetch_tile(p.weight, p.key_stride, key + TILE_COLS, 0);
        bool fades = turn_scores_into_shares(key);
        barrier();
        add_values(fades);
        barrier();
    }
    store_all();
}
