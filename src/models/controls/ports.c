/* A control's inputs: their place in the graphs, and their values. */
#include "models/controls/kinds.h"

/* ---- Shapes ---- */

/* In patches, after `level` halvings. */
static model_size grid_at(model_size grid, int level)
{
    return (model_size){CEIL_DIV(grid.width, 1 << level), CEIL_DIV(grid.height, 1 << level)};
}

static model_size grid_of(const model *m, model_size size)
{
    int side = model_patch_side(m);
    return (model_size){CEIL_DIV(size.width, side), CEIL_DIV(size.height, side)};
}

static int64_t area(model_size size)
{
    return (int64_t)size.width * size.height;
}

model_size control_image_size(const control *c, model_size size)
{
    const int multiple = MAX(c->pixels.multiple, 1);
    return (model_size){ROUND_UP(size.width, multiple), ROUND_UP(size.height, multiple)};
}

int64_t control_feature_rows(const model *m, const control *c, model_size size)
{
    if (c->reading == READS_PIXELS)
        return c->feature_rows * area(control_image_size(c, size)) / c->pixels.multiple / c->pixels.multiple;
    return c->reading == READS_SEEN ? c->feature_rows : model_patch_count(m, size);
}

int64_t control_reach_rows(const model *m, const control *c, model_size size)
{
    int64_t rows = 1;
    for (int level = 0; level < c->reach_levels; level++)
        rows += area(grid_at(grid_of(m, size), level));
    return rows;
}

int control_plane_channels(const model *m, control_plane plane)
{
    switch (plane) {
    case PLANE_NONE: return 0;
    case PLANE_HINT:
    case PLANE_MASKED: return m->channels;
    case PLANE_REPAINT_PIXELS: return m->cell * m->cell;
    default: return 1;
    }
}

/* ---- In graphs ---- */

void control_features_graph(const control_use *use, graph *g, model_size size)
{
    use->control->kind->features((g_scope){.g = g, .src = &use->control->net}, use,
                                 control_image_size(use->control, size));
}

control_grid control_image_input(g_scope s, const control *c, model_size size)
{
    return (control_grid){g_input(s, "image", area(size), 3 + c->pixels.has_mask), size.width, size.height};
}

static g_value beside(g_scope s, g_value left, g_value right)
{
    g_value both = g_buffer(s, g_compute(s), left.rows, left.cols + right.cols);
    g_map(s, left, .into = g_cols(s, both, 0, left.cols));
    g_map(s, right, .into = g_cols(s, both, left.cols, right.cols));
    return both;
}

void control_add_inputs(g_scope s, const model *m, model_canvas canvas, step_control *room, step_inputs *in)
{
    g_value own = {0};
    in->controls = room;
    for (int i = 0; i < canvas.control_count; i++) {
        const control_use *use = canvas.controls[i];
        const control *c = use->control;
        const g_value features =
            g_input(s, "control", control_feature_rows(m, c, canvas.size), c->feature_cols);
        if (c->is_input) {
            own = features;
            continue;
        }
        step_control *added = &room[in->control_count++];
        *added =
            (step_control){c, features, use->type, use->strength, g_scalar(s, use->strength), .reach = {0}};
        if (use->has_reach)
            added->reach = g_input(s, "reach", control_reach_rows(m, c, canvas.size), CONTROL_REACH_COLS);
    }
    if (m->input != INPUT_PLAIN) /* it lacks its control only while the model's tensors are checked */
        in->patches = beside(s, in->patches,
                             own.rows > 0 ? own : g_input(s, "control", in->patches.rows, m->input_cols));
}

/* No op spreads a column over a row, so the columns are doubled until there are enough. */
g_value control_reach(g_scope s, const step_inputs *in, const step_control *c, int64_t rows, int64_t cols)
{
    if (c->reach.rows == 0)
        return c->reach;
    const model_size grid = {in->width, in->height};
    int64_t first = 0;
    for (int level = 0; level + 1 < c->control->reach_levels && area(grid_at(grid, level)) != rows; level++)
        first += area(grid_at(grid, level));
    g_value wide = g_buffer(s, g_compute(s), rows, cols);
    int64_t done = MIN(cols, CONTROL_REACH_COLS);
    g_map(s, g_cols(s, g_rows(s, c->reach, first, rows), 0, done), .into = g_cols(s, wide, 0, done));
    for (int64_t more; (more = MIN(done, cols - done)) > 0; done += more)
        g_map(s, g_cols(s, wide, 0, more), .into = g_cols(s, wide, done, more));
    return wide;
}

g_value control_mean_strength(g_scope s, const step_control *c)
{
    if (c->reach.rows == 0)
        return c->strength;
    return g_map(s, g_cols(s, g_rows(s, c->reach, c->reach.rows - 1, 1), 0, 1), .gate = c->strength,
                 .f32 = true);
}

/* ---- Values ---- */

static float *put_pixel(const control_pixels *p, const uint8_t *levels, bool repaints, float *to)
{
    for (int k = 0; k < 3; k++) {
        const float level = (float)levels[k] / 255;
        if (repaints && p->holes != HOLES_SHOWN)
            *to++ = p->holes == HOLES_ZERO ? 0 : -1;
        else
            *to++ = p->is_signed ? 2 * level - 1 : level;
    }
    if (p->has_mask)
        *to++ = repaints ? 1 : -1;
    return to;
}

void control_to_image(const control *c, const gesso_image *picture, const uint8_t *repaint, int left, int top,
                      model_size size, float *image)
{
    size = control_image_size(c, size);
    for (int y = top; y < top + size.height; y++) {
        for (int x = left; x < left + size.width; x++) {
            const int64_t at =
                (int64_t)MIN(y, picture->height - 1) * picture->width + MIN(x, picture->width - 1);
            image = put_pixel(&c->pixels, picture->pixels + 3 * at, repaint && control_repaints(repaint[at]),
                              image);
        }
    }
}

/* A patch's values are in the order (channel, y, x), and normalised as the encoder's makers did. */
void control_to_seen(const control *c, const gesso_image *square, float *seen, int64_t cols)
{
    static const float clip_mean[] = {0.48145466F, 0.4578275F, 0.40821073F};
    static const float clip_deviation[] = {0.26862954F, 0.26130258F, 0.27577711F};
    int64_t patch = 1;
    while (3 * patch * patch < cols)
        patch++;
    const int64_t across = square->width / patch;
    for (int64_t i = 0; i < across * across * cols; i++) {
        int64_t row = i / cols, channel = i % cols / (patch * patch);
        int64_t y = row / across * patch + i / patch % patch, x = row % across * patch + i % patch;
        float level = (float)square->pixels[3 * (y * square->width + x) + channel] / 255;
        seen[i] = c->squeezes ? 2 * level - 1 : (level - clip_mean[channel]) / clip_deviation[channel];
    }
}

float control_mean_level(const gesso_image *mask, int left, int top, int side)
{
    const int right = MIN(left + side, mask->width), bottom = MIN(top + side, mask->height);
    int64_t sum = 0;
    for (int64_t y = top; y < bottom; y++)
        for (int x = left; x < right; x++)
            sum += mask->pixels[y * mask->width + x];
    return (float)((double)sum / 255 / (right - left) / (bottom - top));
}

void control_to_reach(const model *m, const control *c, const gesso_image *mask, float *reach)
{
    for (int level = 0; level < c->reach_levels; level++) {
        const int side = model_patch_side(m) << level;
        for (int top = 0; top < mask->height; top += side) {
            for (int left = 0; left < mask->width; left += side) {
                const float share = control_mean_level(mask, left, top, side);
                for (int i = 0; i < CONTROL_REACH_COLS; i++)
                    *reach++ = share;
            }
        }
    }
    for (int i = 0; i < CONTROL_REACH_COLS; i++)
        reach[i] = i > 0 ? reach[0] : control_mean_level(mask, 0, 0, MAX(mask->width, mask->height));
}

static bool repaints_any(const uint8_t *corner, int64_t stride, int side)
{
    bool any = false;
    for (int i = 0; i < side * side; i++)
        any |= control_repaints(corner[i / side * stride + i % side]);
    return any;
}

/* Other planes of one channel than PLANE_REPAINT_ANY take the first pixel of each cell, as the makers do. */
void control_mask_to_plane(const model *m, control_plane plane, model_size size, const uint8_t *repaint,
                           float *values)
{
    const float masked = plane == PLANE_KEEP ? 0 : 1;
    const int side = plane == PLANE_REPAINT_ANY ? m->cell : 1;
    for (int channel = 0; channel < control_plane_channels(m, plane); channel++)
        for (int64_t y = channel / m->cell; y < size.height; y += m->cell)
            for (int x = channel % m->cell; x < size.width; x += m->cell)
                *values++ = !repaint || repaints_any(repaint + y * size.width + x, size.width, side)
                                ? masked
                                : 1 - masked;
}
