#include "models/family.h"

#include <math.h>

g_value table_of_tokens(g_scope s, const char *layer, int64_t vocabulary, const text_tokens *tokens)
{
    int64_t width = g_ins(s, layer);
    float *values;
    g_value table = g_sized_by(s, layer, g_table(s, (int64_t)tokens->count, width, &values));
    const ckpt_tensor *t = table.origin;
    if (t && (t->rank != 2 || t->shape[0] < vocabulary))
        g_fail(s, "tensor '%s' has %lld rows, but the tokenizer has %lld tokens", t->name,
               (long long)t->shape[0], (long long)vocabulary);
    for (size_t i = 0; t && g_ok(s) && i < tokens->count; i++)
        ckpt_read_values(t, tokens->items[i].id * width, width, values + (int64_t)i * width, &s.g->error);
    return table;
}

g_value table_of_tensor(g_scope s, const char *name, int64_t cols)
{
    enum { MOST_VALUES = 1 << 24 };
    const ckpt_tensor *t = g_tensor(s, name);
    if (t && (t->count % cols != 0 || t->count < 1 || t->count > MOST_VALUES))
        g_misfit(s, t, NULL);
    if (!t || !g_ok(s))
        return (g_value){0};
    float *values;
    g_value table = g_table(s, t->count / cols, cols, &values);
    table.origin = t;
    if (values)
        ckpt_read_values(t, 0, t->count, values, &s.g->error);
    return table;
}

void table_embed_number(double number, float *embedding, int64_t cols)
{
    int64_t half = cols / 2;
    for (int64_t k = 0; k < half; k++) {
        double angle = number * pow(10000, -(double)k / (double)half);
        embedding[k] = (float)cos(angle);
        embedding[half + k] = (float)sin(angle);
    }
}

/* Fills one axis of a row of angles, given its first cosine. */
static void turn(float *cosines, int64_t pairs, int dims, double theta, double position)
{
    for (int j = 0; j < dims / 2; j++) {
        double angle = position != 0 ? position * pow(theta, -2.0 * j / dims) : 0;
        cosines[j] = (float)cos(angle);
        cosines[pairs + j] = (float)sin(angle);
    }
}

static void copy_axis(float *cosines, const float *from, int64_t pairs, int dims)
{
    memcpy(cosines, from, (size_t)dims / 2 * sizeof *from);
    memcpy(cosines + pairs, from + pairs, (size_t)dims / 2 * sizeof *from);
}

/* Returns the end of the grid's rows. */
static float *turn_grid(float *cosines, rope_axes axes, int64_t dims, rope_grid grid)
{
    int64_t pairs = dims / 2;
    int row_at = axes.picture / 2, column_at = row_at + axes.row / 2, text_at = column_at + axes.column / 2;
    double spacing = grid.closer ? 0.5 : 1;
    for (int y = 0; y < grid.height; y++) {
        for (int x = 0; x < grid.width; x++, cosines += dims) {
            if (x == 0) {
                turn(cosines, pairs, axes.picture, axes.theta, grid.number);
                turn(cosines + row_at, pairs, axes.row, axes.theta, grid.top + spacing * y);
                turn(cosines + text_at, pairs, axes.text, axes.theta, grid.text_place);
            } else {
                copy_axis(cosines, cosines - dims, pairs, axes.picture + axes.row);
                copy_axis(cosines + text_at, cosines + text_at - dims, pairs, axes.text);
            }
            if (y == 0)
                turn(cosines + column_at, pairs, axes.column, axes.theta, grid.left + spacing * x);
            else
                copy_axis(cosines + column_at, cosines + column_at - grid.width * dims, pairs, axes.column);
        }
    }
    return cosines;
}

g_value table_of_grids(g_scope s, rope_axes axes, int64_t text_rows, const rope_grid *grids, int count)
{
    int64_t dims = axes.picture + axes.row + axes.column + axes.text, pairs = dims / 2, rows = text_rows;
    for (int i = 0; i < count; i++)
        rows += (int64_t)grids[i].height * grids[i].width * (1 + grids[i].more);
    float *values;
    g_value table = g_table(s, rows, dims, &values);
    if (!values)
        return table;
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < pairs; j++)
            values[i * dims + j] = 1;
    for (int64_t i = 0; i < text_rows; i++, values += dims)
        turn(values + pairs - axes.text / 2, pairs, axes.text, axes.theta, (double)i);
    for (int i = 0; i < count; i++) {
        for (rope_grid grid = grids[i]; grid.more >= 0; grid.more--, grid.number++) {
            values = turn_grid(values, axes, dims, grid);
            grid.top += grid.diagonal;
            grid.left += grid.diagonal;
        }
    }
    return table;
}

g_value table_of_angles(g_scope s, rope_axes axes, int64_t text_rows, int height, int width)
{
    return table_of_grids(s, axes, text_rows, &(rope_grid){height, width, .number = 0}, 1);
}

/* As in ComfyUI and stable-diffusion.cpp, those of one number each lie beside or below the earlier ones. */
void table_place_references(const model_size *references, int count, model_numbering numbering,
                            rope_grid *grids)
{
    for (int i = 0, bottom = 0, right = 0; i < count; i++) {
        int height = references[i].height, width = references[i].width;
        bool beside = height + bottom > width + right;
        int top = beside ? 0 : bottom, left = beside ? right : 0;
        rope_grid *grid = &grids[1 + i];
        *grid = (rope_grid){CEIL_DIV(height, 16), CEIL_DIV(width, 16), .number = 1};
        if (numbering == MODEL_FIXED) {
            grid->top = CEIL_DIV(top, 16);
            grid->left = CEIL_DIV(left, 16);
        } else if (numbering == MODEL_DIAGONAL) {
            grid->number = 0;
            grid->top = grid[-1].top + grid[-1].height;
            grid->left = grid[-1].left + grid[-1].width;
        } else {
            grid->number = numbering == MODEL_INCREASE ? 1 + i : -i;
        }
        bottom = MAX(bottom, top + height);
        right = MAX(right, left + width);
    }
}

g_value table_of_time_zero(g_scope s, const char *time_layer)
{
    float *values;
    g_value table = g_sized_by(s, time_layer, g_table(s, 1, g_ins(s, time_layer), &values));
    for (int64_t i = 0; values && i < table.cols / 2; i++)
        values[i] = 1; /* the cosines */
    return table;
}

tanh_tables table_for_tanh(g_scope s, int64_t cols)
{
    float *values;
    g_value two = g_scalar(s, 2), minus_half = g_table(s, 1, cols, &values);
    for (int64_t i = 0; values && i < cols; i++)
        values[i] = -0.5F;
    return (tanh_tables){two, minus_half};
}

/* tanh x = 2 (sigmoid(2 x) - 1/2) */
void table_tanh(g_scope s, g_value x, tanh_tables tables)
{
    g_map(s, x, .gate = tables.two, .into = x);
    g_map(s, x, .act = ACT_SIGMOID, .into = x);
    g_map(s, x, .bias = tables.minus_half, .gate = tables.two, .into = x);
}

void table_clear(g_scope s, g_value into)
{
    float *zeros;
    g_map(s, g_table(s, into.rows, into.cols, &zeros), .into = into);
}
