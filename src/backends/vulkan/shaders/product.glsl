/* OP_LINEAR and OP_CONV: one tile of x weight^T. A convolution reads row (y, x), column (dy, dx, channel)
 * of its x straight from the image.
 *
 * The includer defines clear_sums, multiply and spill_sums. The sums leave through shared memory, SLAB_ROWS
 * rows at a time, so that the epilogue is compiled once and its accesses are contiguous. */
#include "product_place.glsl"
#include "weights.glsl"

uint x_rows[ROW_LOADS], weight_rows[COL_LOADS];
chunk x_chunks[ROW_LOADS], weight_chunks[COL_LOADS];

/* The index of the row's start; for CONV, the output pixel. Rows past the end repeat the last one. */
uint x_row(uvec2 corner, uint i)
{
    uint row = min(corner.x + moved_row(i), p.rows - 1);
    return CONV ? (row / p.out_width << 16 | row % p.out_width) : row * p.x_stride;
}

uint weight_row(uvec2 corner, uint i)
{
    return min(corner.y + moved_row(i), p.cols - 1);
}

/* False where x is zero: in the padding, and past the row's end. */
bool find_x(uint row, uint k, out uint index)
{
    if (!CONV) {
        index = row + k;
        return k < p.depth;
    }
    uint tap = k / p.channels, zoom = uint(has(UPSAMPLES)), stride = uint(has(STRIDES_TWO));
    uint y = (((row >> 16) << stride) + tap / 3 - uint(has(PADS_TOP))) >> zoom;
    uint x = (((row & 0xFFFF) << stride) + tap % 3 - uint(has(PADS_LEFT))) >> zoom;
    index = (y * p.width + x) * p.x_stride + k - tap * p.channels;
    return k < p.depth && y < p.height && x < p.width;
}

/* Operands that are ALIGNED and in the compute type are fetched a step ahead. */
void fetch_tiles(uint k)
{
    uint index;
    if (ALIGNED)
        UNROLLED(i, ROW_LOADS)
            x_chunks[i] = find_x(x_rows[i], k, index) ? fetch(p.x, index) : NO_CHUNK;
    if (!DECODES)
        UNROLLED(i, COL_LOADS)
            weight_chunks[i] = k < p.depth ? fetch(p.weight, weight_rows[i] + k) : NO_CHUNK;
}

/* The others are read when they are needed, by loops that keep the code small. */
chunk gather_x(uint row, uint k)
{
    uint index;
    mat2x4 values = mat2x4(0);
    [[dont_unroll]] for (uint i = 0; i < 8; i++)
        if (find_x(row, k + i, index))
            values[i / 4][i % 4] = load_one(p.x, COMPUTE_TYPE, index);
    return chunk_of(values);
}

chunk decode_weight(uint row, uint k)
{
    if (k >= p.depth)
        return NO_CHUNK;
    if (ALIGNED || WEIGHT_TYPE >= Q8_0)
        return chunk_of(weight_values(row * (p.depth / 8) + k / 8));
    mat2x4 values = mat2x4(0);
    [[dont_unroll]] for (uint i = 0; i < min(8, p.depth - k); i++)
        values[i / 4][i % 4] = weight_value(row * p.depth + k + i);
    return chunk_of(values);
}

void stage_tiles(uint first, uvec2 corner, uint k)
{
    if (ALIGNED)
        UNROLLED(i, ROW_LOADS)
            stage(first, TILE_ROWS, i, x_chunks[i], HALF);
    else
        [[dont_unroll]] for (uint i = 0; i < ROW_LOADS; i++)
            stage(first, TILE_ROWS, i, gather_x(x_row(corner, i), k), false);
    first += TILE_ROWS * PITCH;
    if (DECODES)
        [[dont_unroll]] for (uint i = 0; i < COL_LOADS; i++)
            stage(first, TILE_COLS, i, decode_weight(weight_row(corner, i), k), false);
    else
        UNROLLED(i, COL_LOADS)
            stage(first, TILE_COLS, i, weight_chunks[i], HALF);
}

void store_sums(uvec2 corner)
{
    const uint SPANS = TILE_COLS / SPAN;
    [[dont_unroll]] for (uint slab = 0; slab < TILE_ROWS / SLAB_ROWS; slab++) {
        UNROLLED(i, TILE_ROWS / SLAB_ROWS)
            if (i == slab)
                spill_sums(i);
        barrier();
        [[dont_unroll]] for (uint item = gl_LocalInvocationID.x; item < SLAB_ROWS * SPANS; item += THREADS) {
            uint y = item / SPANS, x = item % SPANS * SPAN, row = corner.x + slab * SLAB_ROWS + y, col = corner.y + x;
            vec4 sum = uintBitsToFloat(tile[y * SLAB_PITCH + x / 4]) * (HALF ? p.headroom : 1);
            if (row < p.rows && col < p.cols)
                store_epilogue(row, col, load_column(col), WIDE ? sum : vec4(sum[x % 4]));
        }
        barrier();
    }
}

void main()
{
    uvec2 corner = tile_corner();
    UNROLLED(i, ROW_LOADS)
        x_rows[i] = x_row(corner, i);
    UNROLLED(i, COL_LOADS)
        weight_rows[i] = weight_row(corner, i) * p.depth;
    clear_sums();
    fetch_tiles(moved_col());
    uint first = 0;
    [[dont_unroll]] for (uint k = 0; k < p.depth; k += TILE_DEPTH) {
        stage_tiles(first, corner, k + moved_col());
        barrier();
        fetch_tiles(k + TILE_DEPTH + moved_col());
        multiply(first);
        if (STAGES == 1)
            barrier();
        else
            first = STAGE_WORDS - first;
    }
    barrier();
    store_sums(corner);
}
