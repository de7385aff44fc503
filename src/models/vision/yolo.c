/* YOLOv8's detectors, with or without outlines ("-seg"). Layers are numbered as in their files. A side of a
 * box is the mean of a distribution (Li et al., 2020, arXiv:2006.04388), and an outline is a mixture of
 * prototype masks (Bolya et al., 2019, arXiv:1904.02689). */
#include "models/vision/vision.h"

#include <math.h>

#define HEAD "model.22"

enum { SIDES = 4, POOLINGS = 3, POOL_REACH = 2 };

static const float NORM_EPS = 1e-3F;

/* YOLOv9 has the same head, on other blocks. */
static bool has_split_blocks(const source *src)
{
    return source_find(src, "model.2.m.0.cv1.conv.weight") != NULL;
}

const network yolo_network = {"YOLOv8", {HEAD ".cv2.0.2.weight"}, .is_it = has_split_blocks};

void yolo_measure(g_scope s, vision *v)
{
    const int64_t bins = g_outs(s, HEAD ".cv2.0.2") / SIDES;
    const int64_t prototypes =
        g_has(s, HEAD ".proto.cv3.conv.weight") ? g_outs(s, HEAD ".proto.cv3.conv") : 0;
    if (bins < 2 || prototypes > YOLO_MOST_PROTOTYPES)
        g_fail(s, "the head of this detector is not YOLOv8's");
    v->kind = VISION_DETECTOR;
    v->family = "yolov8";
    v->title = yolo_network.title;
    v->classes = (int)g_outs(s, HEAD ".cv3.0.2");
    v->bins = (int)bins;
    v->prototypes = (int)prototypes;
}

/* ---- The network ---- */

/* A batch norm as a scale and a shift: the first two rows of a table. */
static g_value folded_norm(g_scope s, int64_t channels)
{
    static const char *const names[] = {"weight", "bias", "running_mean", "running_var"};
    float *values;
    const g_value table = g_table(s, COUNT(names), channels, &values);
    for (int64_t i = 0; i < (int64_t)COUNT(names); i++) {
        const ckpt_tensor *t = g_tensor(s, names[i]);
        if (t && t->count != channels)
            g_misfit(s, t, NULL);
        if (g_ok(s))
            ckpt_read_values(t, 0, channels, values + i * channels, &s.g->error);
    }
    for (int64_t k = 0; k < channels && g_ok(s); k++) {
        values[k] /= sqrtf(values[3 * channels + k] + NORM_EPS);
        values[channels + k] -= values[k] * values[2 * channels + k];
    }
    return table;
}

/* silu(norm(conv(m))), with a kernel of 1 or 3. A converted file has the norm in the convolution. */
static feature_map unit(g_scope s, feature_map m, g_args a)
{
    const ckpt_tensor *kernel = g_tensor(s, "conv.weight");
    const bool is_folded = !g_has(s, "bn.weight");
    const g_value norm = is_folded ? (g_value){0} : folded_norm(g_in(s, "bn"), g_outs(s, "conv"));
    a.act = ACT_SILU;
    g_args conv = is_folded ? a : (g_args){.downsample = a.downsample, .gate = g_rows(s, norm, 0, 1)};
    conv.x = m.x;
    conv.biased = is_folded;
    conv.unbiased = !is_folded;
    if (a.downsample || (kernel && kernel->rank == 4 && kernel->shape[3] == 3))
        m = feature_conv(s, "conv", m, conv);
    else
        m.x = g_add_linear(s, "conv", conv);
    if (!is_folded)
        m.x = g_map(s, m.x, .bias = g_rows(s, norm, 1, 1), .act = a.act, .residual = a.residual,
                    .into = a.into);
    return m;
}

static g_scope layer(g_scope s, int number)
{
    return g_in(s, "model.%d", number);
}

static feature_map halve(g_scope s, feature_map m)
{
    return unit(s, m, (g_args){.downsample = true});
}

/* "C2f": the input becomes two parts, a chain of bottlenecks adds one part each, and all are mixed. */
static feature_map split_block(g_scope s, feature_map m, bool has_shortcuts)
{
    const int count = g_blocks(s, "m");
    const int64_t width = CEIL_DIV(g_outs(s, "cv1.conv"), 2);
    const g_value parts = g_buffer(s, g_compute(s), m.x.rows, (2 + count) * width);
    unit(g_in(s, "cv1"), m, (g_args){.into = g_cols(s, parts, 0, 2 * width)});
    for (int i = 0; i < count; i++) {
        m.x = g_piece(s, parts, 1 + i, 2 + count);
        unit(g_in(s, "m.%d.cv2", i), unit(g_in(s, "m.%d.cv1", i), m, (g_args){0}),
             (g_args){.residual = has_shortcuts ? m.x : (g_value){0},
                      .into = g_piece(s, parts, 2 + i, 2 + count)});
    }
    m.x = parts;
    return unit(g_in(s, "cv2"), m, (g_args){0});
}

static feature_map beside(g_scope s, feature_map a, feature_map b)
{
    const g_value both = g_buffer(s, g_compute(s), a.x.rows, a.x.cols + b.x.cols);
    g_map(s, a.x, .into = g_cols(s, both, 0, a.x.cols));
    g_map(s, b.x, .into = g_cols(s, both, a.x.cols, b.x.cols));
    a.x = both;
    return a;
}

/* "SPPF": the input beside itself pooled once, twice and three times. */
static feature_map pooling_block(g_scope s, feature_map m)
{
    feature_map all = m = unit(g_in(s, "cv1"), m, (g_args){0});
    for (int i = 0; i < POOLINGS; i++) {
        m = feature_max_pool(s, m, POOL_REACH);
        all = beside(s, all, m);
    }
    return unit(g_in(s, "cv2"), all, (g_args){0});
}

static void head_branch(g_scope s, feature_map m, g_value into)
{
    m = unit(g_in(s, "1"), unit(g_in(s, "0"), m, (g_args){0}), (g_args){0});
    g_linear(s, "2", m.x, .biased = true, .into = into);
}

static void prototypes(g_scope s, feature_map m, int count)
{
    m = feature_unfold(s, "upsample", unit(g_in(s, "cv1"), m, (g_args){0}), 2);
    m = unit(g_in(s, "cv2"), m, (g_args){0});
    unit(g_in(s, "cv3"), m, (g_args){.into = g_output(s, "prototypes", m.x.rows, count)});
}

static void head(g_scope s, const vision *v, const feature_map levels[YOLO_LEVELS])
{
    const int64_t sides = (int64_t)SIDES * v->bins;
    for (int i = 0; i < YOLO_LEVELS; i++) {
        const g_value cells = g_output(s, "cells", levels[i].x.rows, sides + v->classes + v->prototypes);
        head_branch(g_in(s, "cv2.%d", i), levels[i], g_cols(s, cells, 0, sides));
        head_branch(g_in(s, "cv3.%d", i), levels[i], g_cols(s, cells, sides, v->classes));
        if (v->prototypes > 0)
            head_branch(g_in(s, "cv4.%d", i), levels[i], g_cols(s, cells, sides + v->classes, v->prototypes));
    }
    if (v->prototypes > 0)
        prototypes(g_in(s, "proto"), levels[0], v->prototypes);
}

/* Down to a 32nd of the size, up to an 8th, and down again. */
void yolo_graph(const vision *v, graph *g, model_size seen)
{
    const g_scope s = {g, &v->src, ""};
    feature_map m = {g_input(s, "image", (int64_t)seen.height * seen.width, 3), seen.height, seen.width};
    m = split_block(layer(s, 2), halve(layer(s, 1), halve(layer(s, 0), m)), true);
    feature_map fine = split_block(layer(s, 4), halve(layer(s, 3), m), true);
    feature_map middle = split_block(layer(s, 6), halve(layer(s, 5), fine), true);
    feature_map coarse =
        pooling_block(layer(s, 9), split_block(layer(s, 8), halve(layer(s, 7), middle), true));

    middle = split_block(layer(s, 12), beside(s, feature_double(s, coarse), middle), false);
    fine = split_block(layer(s, 15), beside(s, feature_double(s, middle), fine), false);
    middle = split_block(layer(s, 18), beside(s, halve(layer(s, 16), fine), middle), false);
    coarse = split_block(layer(s, 21), beside(s, halve(layer(s, 19), middle), coarse), false);
    head(g_in(s, HEAD), v, (const feature_map[]){fine, middle, coarse});
}

/* ---- Boxes ---- */

static int largest_of(const float *values, int count)
{
    int largest = 0;
    for (int i = 1; i < count; i++)
        largest = values[i] > values[largest] ? i : largest;
    return largest;
}

/* In cells, from the cell's centre. */
static float mean_distance(const float *logits, int bins)
{
    const float peak = logits[largest_of(logits, bins)];
    float total = 0, weighted = 0;
    for (int i = 0; i < bins; i++) {
        const float share = expf(logits[i] - peak);
        total += share;
        weighted += share * (float)i;
    }
    return weighted / total;
}

size_t yolo_read_level(const vision *v, const float *cells, int level, model_size seen, float least,
                       yolo_box *boxes)
{
    const int stride = YOLO_FINEST_STRIDE << level;
    const int64_t bins = v->bins;
    size_t count = 0;
    for (int y = stride / 2; y < seen.height; y += stride) {
        for (int x = stride / 2; x < seen.width;
             x += stride, cells += SIDES * bins + v->classes + v->prototypes) {
            const float *logits = cells + SIDES * bins;
            const int best = largest_of(logits, v->classes);
            const float confidence = 1 / (1 + expf(-logits[best]));
            if (!(confidence > least))
                continue;
            float reach[SIDES];
            for (int64_t side = 0; side < SIDES; side++)
                reach[side] = (float)stride * mean_distance(cells + side * bins, v->bins);
            boxes[count++] = (yolo_box){(float)x - reach[0], (float)y - reach[1], (float)x + reach[2],
                                        (float)y + reach[3], confidence,          best,
                                        logits + v->classes};
        }
    }
    return count;
}

static float area_of(const yolo_box *b)
{
    return (b->right - b->left) * (b->bottom - b->top);
}

static bool overlaps(const yolo_box *a, const yolo_box *b, float most)
{
    const float shared = fmaxf(fminf(a->right, b->right) - fmaxf(a->left, b->left), 0) *
                         fmaxf(fminf(a->bottom, b->bottom) - fmaxf(a->top, b->top), 0);
    return a->class_index == b->class_index && shared > most * (area_of(a) + area_of(b) - shared);
}

size_t yolo_suppress(yolo_box *boxes, size_t count, float overlap, size_t most)
{
    size_t kept = 0;
    for (; kept < MIN(count, most); kept++) {
        size_t best = kept, left = kept + 1;
        for (size_t i = kept + 1; i < count; i++)
            best = boxes[i].confidence > boxes[best].confidence ? i : best;
        const yolo_box winner = boxes[best];
        boxes[best] = boxes[kept];
        boxes[kept] = winner;
        for (size_t i = kept + 1; i < count; i++)
            if (!overlaps(&winner, &boxes[i], overlap))
                boxes[left++] = boxes[i];
        count = left;
    }
    return kept;
}
