/* The first row and column of this workgroup's tile of a product. Groups that run together go down a band
 * of tiles and then across, so that they find each other's operands in the cache. */
uvec2 tile_corner()
{
    const uint BAND = 8;
    uint down = CEIL_DIV(p.rows, TILE_ROWS), across = CEIL_DIV(p.cols, TILE_COLS);
    uint top = group_index() / (BAND * across) * BAND, place = group_index() - top * across;
    uint height = min(BAND, down - top);
    return uvec2((top + place % height) * TILE_ROWS, place / height * TILE_COLS);
}
