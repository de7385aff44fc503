#include "nodes/sampling/tile_grid.h"

enum { MOST_TILES = 4096 };

/* The fewest tiles that overlap so much. */
static tile_axis cut_axis(int pixels, tile_cut cut)
{
    const int length = CEIL_DIV(pixels, cut.unit), step = cut.step / cut.unit;
    const int side = MAX(cut.side / cut.step, 1);
    if (cut.side == 0 || side * cut.step >= pixels)
        return (tile_axis){length, length, .count = 1, .step = step};
    const int overlap = MIN(CEIL_DIV(cut.overlap < 0 ? cut.side / 8 : cut.overlap, cut.step), side / 2);
    return (tile_axis){length, side * step, CEIL_DIV(CEIL_DIV(pixels, cut.step) - overlap, side - overlap),
                       step, .overlap = overlap * step};
}

tile_grid tile_grid_of(model_size size, tile_cut cut)
{
    const tile_axis across = cut_axis(size.width, cut), down = cut_axis(size.height, cut);
    return (tile_grid){
        across, down, across.count * down.count, {across.side * cut.unit, down.side * cut.unit}};
}

/* They are spread evenly. */
static int start_of(const tile_axis *a, int index)
{
    const int slack = CEIL_DIV(a->length - a->side, a->step);
    return a->count > 1 ? index * slack / (a->count - 1) * a->step : 0;
}

/* A tile's weight rises from its edges, over the overlap. */
static float ramp(const tile_axis *a, int within)
{
    return (float)MIN(MIN(within + 1, a->side - within), a->overlap + 1);
}

static gesso_status sum_weights(task *t, tile_axis *a, gesso_error *err)
{
    if (!(a->weight_sums = mem_arena_alloc(task_memory(t), (size_t)a->length, sizeof *a->weight_sums)))
        return err_no_memory(err);
    for (int index = 0; index < a->count; index++)
        for (int within = 0, at = start_of(a, index); within < a->side && at < a->length; within++, at++)
            a->weight_sums[at] += ramp(a, within);
    return GESSO_OK;
}

gesso_status tile_grid_plan(task *t, tile_grid *grid, gesso_error *err)
{
    if (grid->count > MOST_TILES)
        return err_fail(err, GESSO_BAD_ARGUMENT, "`tile` %d makes %d tiles, and the limit is %d",
                        MAX(grid->tile_size.width, grid->tile_size.height), grid->count, MOST_TILES);
    TRY(sum_weights(t, &grid->across, err));
    return sum_weights(t, &grid->down, err);
}

pixels_box tile_grid_box(const tile_grid *grid, int tile)
{
    return (pixels_box){start_of(&grid->across, tile % grid->across.count),
                        start_of(&grid->down, tile / grid->across.count), grid->across.side, grid->down.side};
}

static float share(const tile_axis *axis, int start, int position)
{
    return ramp(axis, position - start) / axis->weight_sums[position];
}

void tile_grid_cut_planes(const tile_grid *grid, int tile, int channels, const float *whole, float *part)
{
    const pixels_box box = tile_grid_box(grid, tile);
    const int width = grid->across.length, height = grid->down.length;
    for (int64_t channel = 0; channel < channels; channel++)
        for (int y = box.y; y < box.y + box.height; y++)
            for (int x = box.x; x < box.x + box.width; x++)
                *part++ = y < height && x < width ? whole[(channel * height + y) * width + x] : 0;
}

void tile_grid_add_planes(const tile_grid *grid, int tile, int channels, const float *part, float weight,
                          const float *region, float *sum)
{
    const pixels_box box = tile_grid_box(grid, tile);
    const int width = grid->across.length, height = grid->down.length;
    for (int64_t channel = 0; channel < channels; channel++) {
        for (int y = box.y; y < MIN(box.y + box.height, height); y++) {
            const float row_weight = weight * share(&grid->down, box.y, y);
            const float *from = part + (channel * box.height + y - box.y) * box.width;
            const int64_t row = (int64_t)y * width;
            float *to = sum + channel * height * width + row;
            for (int x = box.x; x < MIN(box.x + box.width, width); x++)
                to[x] += row_weight * share(&grid->across, box.x, x) * (region ? region[row + x] : 1) *
                         from[x - box.x];
        }
    }
}

void tile_grid_add_rows(const tile_grid *grid, int tile, run_port part, int lines, float *sum)
{
    const pixels_box box = tile_grid_box(grid, tile);
    const int width = grid->across.length;
    for (int y = box.y; y < MIN(box.y + box.height, grid->down.length); y++) {
        const float row_weight = share(&grid->down, box.y, y);
        const float *from = part.values + (int64_t)(y - box.y) * box.width * part.cols;
        float *to = sum + ((int64_t)(y % lines) * width + box.x) * part.cols;
        for (int x = box.x; x < MIN(box.x + box.width, width); x++) {
            const float weight = row_weight * share(&grid->across, box.x, x);
            for (int64_t k = 0; k < part.cols; k++)
                *to++ += weight * *from++;
        }
    }
}
