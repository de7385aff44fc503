/* What the attention shaders share. A workgroup takes TILE_ROWS queries of one head through the keys,
 * TILE_COLS at a time, with the running softmax of FlashAttention (Dao and others, 2022). A wide
 * head's output is cut into slices, each of which computes the scores again.
 *
 * `rows` counts one batch's queries. `weight` holds the keys and `times` the values. */

const float NO_SCORE = -1e30;

struct place {
    uint query;                    /* the tile's first, in its batch */
    uint first_row, first_key_row; /* of the batch */
    uint col, key_col;             /* of the head */
    uint slice;                    /* the first of the head's columns that this group writes */
    uint end;                      /* no query of the tile sees this key or a later one */
};

place find_place(uint slice_cols)
{
    uint tiles = CEIL_DIV(p.rows, TILE_ROWS), slices = CEIL_DIV(p.head_dim, slice_cols),
         heads = p.cols / p.head_dim;
    uint query = group_index() % tiles * TILE_ROWS, rest = group_index() / tiles;
    uint head = rest / slices % heads, batch = rest / slices / heads;
    return place(query, batch * p.rows, batch * p.keys, head * p.head_dim, head / p.sharing * p.head_dim,
                 rest % slices * slice_cols, has(IS_CAUSAL) ? min(query + TILE_ROWS, p.keys) : p.keys);
}

/* Turns a product of stored values into a power of two. */
float score_factor()
{
    return p.score_scale * 1.4426950409 * (HALF ? p.headroom * p.headroom : 1);
}

uint keys_seen_by(uint query)
{
    return has(IS_CAUSAL) ? min(query + 1, p.keys) : p.keys;
}

/* Rows past the end repeat the last one. */
uint query_index(place at, uint row)
{
    return (at.first_row + min(at.query + row, p.rows - 1)) * p.x_stride + at.col;
}

uint key_index(place at, uint key, uint stride)
{
    return (at.first_key_row + min(key, p.keys - 1)) * stride + at.key_col;
}

/* Four of the slice's columns, as sums of stored values. */
void store_attended(place at, uint row, uint col, vec4 v)
{
    if (at.query + row >= p.rows || at.slice + col >= p.head_dim)
        return;
    v *= HALF ? p.headroom : 1;
    UNROLLED(i, 4 / SPAN)
        store_result(at.first_row + at.query + row, at.col + at.slice + col + i, WIDE ? v : vec4(v[i]));
}
