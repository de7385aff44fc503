/* What controls do with a grid of positions, [height * width, channels], that no op does by itself. */
#include "models/controls/kinds.h"

#include <stdlib.h>

enum { MEAN_HEAD_DIM = 8 };

/* A box of the grid, with each of its lines as one row. */
static g_value box_of(g_scope s, control_grid grid, int left, int top, int width, int height)
{
    const g_value lines = g_reshape(s, grid.x, grid.x.cols * grid.width);
    return g_cols(s, g_rows(s, lines, top, height), left * grid.x.cols, width * grid.x.cols);
}

static control_grid new_grid(g_scope s, g_value like, int width, int height)
{
    control_grid grid = {g_buffer(s, like.type, (int64_t)width * height, like.cols), width, height};
    grid.x.origin = like.origin;
    return grid;
}

control_grid grid_crop(g_scope s, control_grid grid, int left, int top, int width, int height)
{
    if (width == grid.width && height == grid.height)
        return grid;
    const control_grid out = new_grid(s, grid.x, width, height);
    g_map(s, box_of(s, grid, left, top, width, height), .into = box_of(s, out, 0, 0, width, height));
    return out;
}

control_grid grid_repeat_edges(g_scope s, control_grid grid)
{
    const int width = grid.width, height = grid.height;
    const control_grid out = new_grid(s, grid.x, width + 2, height + 2);
    g_map(s, box_of(s, grid, 0, 0, width, height), .into = box_of(s, out, 1, 1, width, height));
    for (int end = 0; end < 2; end++)
        g_map(s, box_of(s, grid, end * (width - 1), 0, 1, height),
              .into = box_of(s, out, end * (width + 1), 1, 1, height));
    for (int end = 0; end < 2; end++)
        g_map(s, box_of(s, out, 0, end ? height : 1, out.width, 1),
              .into = box_of(s, out, 0, end * (height + 1), out.width, 1));
    return out;
}

/* A kernel's columns are in the order (channel, dy, dx). `values` has no gaps. */
static void set_tap(g_scope s, g_value windows, int tap, g_value values)
{
    g_map(s, g_reshape(s, values, 1),
          .into = g_cols(s, g_reshape(s, windows, windows.cols / MAX(values.cols, 1)), tap, 1));
}

control_grid grid_patches(g_scope s, control_grid grid, int side)
{
    control_grid out = {.width = grid.width / side, .height = grid.height / side};
    out.x = g_buffer(s, g_compute(s), (int64_t)out.width * out.height, grid.x.cols * side * side);
    out.x.origin = grid.x.origin;
    for (int dy = 0; dy < side; dy++) {
        const g_value lines = g_piece(s, g_reshape(s, grid.x, grid.x.cols * grid.width * side), dy, side);
        const g_value runs = g_reshape(s, g_map(s, lines), grid.x.cols * side);
        for (int dx = 0; dx < side; dx++)
            set_tap(s, out.x, dy * side + dx, g_map(s, g_piece(s, runs, dx, side)));
    }
    return out;
}

g_value grid_dilated_windows(g_scope s, control_grid grid, int dilation)
{
    const g_value windows = g_buffer(s, g_compute(s), grid.x.rows, 9 * grid.x.cols), zero = g_scalar(s, 0);
    for (int tap = 0; tap < 9; tap++) {
        const int dx = (tap % 3 - 1) * dilation, dy = (tap / 3 - 1) * dilation;
        const int width = grid.width - abs(dx), height = grid.height - abs(dy);
        const control_grid shifted = {g_map(s, grid.x, .gate = zero), grid.width, grid.height};
        if (width > 0 && height > 0)
            g_map(s, box_of(s, grid, MAX(dx, 0), MAX(dy, 0), width, height),
                  .into = box_of(s, shifted, MAX(-dx, 0), MAX(-dy, 0), width, height));
        set_tap(s, windows, tap, shifted.x);
    }
    return windows;
}

/* Attention with a query of zeros weighs all rows alike. */
g_value grid_mean(g_scope s, g_value x)
{
    float *zeros;
    x = g_map(s, x);
    return g_attention(s, g_map(s, g_table(s, 1, x.cols, &zeros)), .keys = x, .values = x,
                       .head_dim = x.cols % (4 * MEAN_HEAD_DIM) == 0 ? 4 * MEAN_HEAD_DIM : MEAN_HEAD_DIM);
}
