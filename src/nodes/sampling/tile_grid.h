/* Tiles that cover a picture and overlap, for a network that is to see only one at a time. */
#ifndef GESSO_NODES_SAMPLING_TILE_GRID_H
#define GESSO_NODES_SAMPLING_TILE_GRID_H

#include "pictures/pixels.h"
#include "workflow/node.h"

/* All in pixels. */
typedef struct tile_cut {
    int side;    /* 0 for one tile, which is the whole picture */
    int overlap; /* -1 for an eighth of the side */
    int step;    /* tiles start at multiples of this */
    int unit;    /* the side of a position of the grid; it divides `step` */
} tile_cut;

/* How tiles cover one side, in positions. */
typedef struct tile_axis {
    int length, side, count, step, overlap;
    float *weight_sums; /* for each position, over the tiles that cover it */
} tile_axis;

typedef struct tile_grid {
    tile_axis across, down;
    int count;
    model_size tile_size; /* in pixels */
} tile_grid;

/* The side of the VAE's tiles, given the denoiser's. A VAE takes less memory for a pixel, and each of its
 * tiles has its own statistics, so fewer are better. */
static inline int tile_side_for_autoencoder(int side)
{
    return MIN(2 * side, NODE_MAX_SIDE);
}

tile_grid tile_grid_of(model_size size, tile_cut cut);

/* In a task's `infer`, before any function below. */
gesso_status tile_grid_plan(task *t, tile_grid *grid, gesso_error *err);

/* In positions. Tiles are numbered row by row, and the last may reach less than a step past the edge. */
pixels_box tile_grid_box(const tile_grid *grid, int tile);

/* For planes, [channels, height, width]. Past the edge there are zeros. */
void tile_grid_cut_planes(const tile_grid *grid, int tile, int channels, const float *whole, float *part);

/* Each adds a tile's values to the whole's, with its share of each position. `region` has one more factor for
 * each position, or is NULL. The second has a row for each position, and `sum` keeps only `lines` lines: line
 * y lies at y modulo that. */
void tile_grid_add_planes(const tile_grid *grid, int tile, int channels, const float *part, float weight,
                          const float *region, float *sum);
void tile_grid_add_rows(const tile_grid *grid, int tile, run_port part, int lines, float *sum);

#endif
