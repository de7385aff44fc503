/* With a row for each line of a picture, its lines are runs of rows, and its columns are runs of columns. So
 * OP_MAP can move and mix either, and no back end needs a kernel for resizing or pooling. */
#include "models/vision/vision.h"

enum { MOST_STRIDE = 4 };

typedef enum axis { DOWN, ACROSS } axis;

static int length_of(feature_map m, axis along)
{
    return along == DOWN ? m.height : m.width;
}

/* Some of its lines or columns. */
static g_value slice(g_scope s, feature_map m, axis along, int first, int count)
{
    const g_value lines = g_reshape(s, m.x, m.width * m.x.cols);
    return along == DOWN ? g_rows(s, lines, first, count)
                         : g_cols(s, lines, first * m.x.cols, count * m.x.cols);
}

static feature_map new_map(g_scope s, g_value like, int height, int width)
{
    feature_map m = {g_buffer(s, like.type, (int64_t)height * width, like.cols), height, width};
    m.x.origin = like.origin;
    return m;
}

feature_map feature_conv(g_scope s, const char *layer, feature_map m, g_args a)
{
    const int stride = a.downsample ? 2 : 1;
    a.x = m.x;
    a.height = m.height;
    a.width = m.width;
    a.pads_first = a.downsample;
    return (feature_map){g_add_conv(s, layer, a), CEIL_DIV(m.height, stride), CEIL_DIV(m.width, stride)};
}

/* ---- Resizing ---- */

static feature_map resize_along(g_scope s, feature_map m, axis along, int length)
{
    float *values;
    const g_value shares = g_table(s, length, 2, &values);
    const feature_map out =
        new_map(s, m.x, along == DOWN ? length : m.height, along == ACROSS ? length : m.width);
    const int last = length_of(m, along) - 1;
    for (int i = 0; i < length && g_ok(s); i++, values += 2) {
        const double place = (double)i * last / MAX(length - 1, 1);
        const int before = (int)place;
        const g_value pair = g_rows(s, shares, i, 1), into = slice(s, out, along, i, 1);
        values[1] = (float)(place - before);
        values[0] = 1 - values[1];
        g_map(s, slice(s, m, along, before, 1), .gate = g_cols(s, pair, 0, 1), .into = into);
        if (before < last)
            g_map(s, slice(s, m, along, before + 1, 1), .gate = g_cols(s, pair, 1, 1), .residual = into);
    }
    return out;
}

feature_map feature_resize(g_scope s, feature_map m, int height, int width)
{
    return resize_along(s, resize_along(s, m, ACROSS, width), DOWN, height);
}

/* Each pixel becomes a square of `side`, whose pixels come from the parts in reading order. */
static feature_map spread(g_scope s, const g_value *parts, int side, feature_map m, g_value bias)
{
    const int64_t channels = parts[0].cols;
    const feature_map out = new_map(s, parts[0], side * m.height, side * m.width);
    const g_value line_groups = g_reshape(s, out.x, channels * side * out.width);
    for (int y = 0; y < side && g_ok(s); y++) {
        const g_value wide = g_buffer(s, out.x.type, m.x.rows, side * channels);
        for (int x = 0; x < side; x++)
            g_map(s, parts[y * side + x], .bias = bias, .into = g_piece(s, wide, x, side));
        g_map(s, g_reshape(s, wide, channels * out.width), .into = g_piece(s, line_groups, y, side));
    }
    return out;
}

feature_map feature_double(g_scope s, feature_map m)
{
    return spread(s, (const g_value[]){m.x, m.x, m.x, m.x}, 2, m, (g_value){0});
}

/* The kernel is [in, out, stride, stride], so a product gives each channel's square in one run. */
feature_map feature_unfold(g_scope s, const char *layer, feature_map m, int stride)
{
    g_value parts[MOST_STRIDE * MOST_STRIDE] = {{0}};
    const int area = stride * stride;
    s = g_in(s, "%s", layer);
    const g_value product = g_linear(s, "weight", m.x, .transposed = true, .flattened = true);
    const g_value bias = g_vector(s, "bias", (g_value){0}), squares = g_reshape(s, product, area);
    if (product.cols != area * bias.cols)
        g_misfit(s, product.origin, bias.origin);
    for (int i = 0; i < area; i++)
        parts[i] = g_reshape(s, g_map(s, g_cols(s, squares, i, 1)), bias.cols);
    return spread(s, parts, stride, m, bias);
}

/* ---- Pooling ---- */

/* max(a, b) = a + relu(b - a), in place of a. */
static void raise_to(g_scope s, g_value a, g_value b, g_value minus_one)
{
    const g_value excess = g_buffer(s, a.type, a.rows, a.cols);
    g_map(s, a, .gate = minus_one, .residual = b, .into = excess);
    g_map(s, excess, .act = ACT_RELU, .residual = a);
}

static feature_map pool_along(g_scope s, feature_map m, axis along, int reach)
{
    const feature_map out = {g_map(s, m.x), m.height, m.width};
    const g_value minus_one = g_scalar(s, -1);
    for (int shift = 1; shift <= reach && shift < length_of(m, along); shift++) {
        const int count = length_of(m, along) - shift;
        raise_to(s, slice(s, out, along, 0, count), slice(s, m, along, shift, count), minus_one);
        raise_to(s, slice(s, out, along, shift, count), slice(s, m, along, 0, count), minus_one);
    }
    return out;
}

feature_map feature_max_pool(g_scope s, feature_map m, int reach)
{
    return pool_along(s, pool_along(s, m, ACROSS, reach), DOWN, reach);
}
