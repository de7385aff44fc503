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

/* Fills one axis of a row of angles, given its first cosine. */
static void turn(float *cosines, int64_t pairs, int dims, double theta, int64_t position)
{
    for (int j = 0; j < dims / 2; j++) {
        double angle = position ? (double)position * pow(theta, -2.0 * j / dims) : 0;
        cosines[j] = (float)cos(angle);
        cosines[pairs + j] = (float)sin(angle);
    }
}

static void copy_axis(float *cosines, const float *from, int64_t pairs, int dims)
{
    memcpy(cosines, from, (size_t)dims / 2 * sizeof *from);
    memcpy(cosines + pairs, from + pairs, (size_t)dims / 2 * sizeof *from);
}

g_value table_of_angles(g_scope s, rope_axes axes, int64_t text_rows, int height, int width)
{
    int64_t dims = axes.still + axes.row + axes.column + axes.text, pairs = dims / 2;
    int row_at = axes.still / 2, column_at = row_at + axes.row / 2, text_at = column_at + axes.column / 2;
    float *values;
    g_value table = g_table(s, text_rows + (int64_t)height * width, dims, &values);
    for (int64_t i = 0; values && i < table.rows; i++) {
        float *cosines = values + i * dims;
        for (int64_t j = 0; j < pairs; j++)
            cosines[j] = 1;
        if (i < text_rows) {
            turn(cosines + text_at, pairs, axes.text, axes.theta, i);
            continue;
        }
        int64_t y = (i - text_rows) / width, x = (i - text_rows) % width;
        if (x == 0)
            turn(cosines + row_at, pairs, axes.row, axes.theta, y);
        else
            copy_axis(cosines + row_at, cosines + row_at - dims, pairs, axes.row);
        if (y == 0)
            turn(cosines + column_at, pairs, axes.column, axes.theta, x);
        else
            copy_axis(cosines + column_at, cosines + column_at - width * dims, pairs, axes.column);
    }
    return table;
}
