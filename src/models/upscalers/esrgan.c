#include "models/upscalers/esrgan.h"

#include <stdio.h>

enum { MAX_DOUBLINGS = 3, DENSE_CONVS = 5 };

/* With no `upsampler`, the layers after the trunk are numbered in one list, counting those without weights.
 */
typedef struct esrgan_spelling {
    const char *marker, *first, *blocks, *dense, *conv_end, *trunk, *upsampler, *large, *last;
} esrgan_spelling;

static const esrgan_spelling spellings[] = {
    /* Real-ESRGAN; the later ESRGAN and BSRGAN; the "old architecture" of most community models */
    {"body.0.rdb1.conv1.weight", "conv_first", "body", "rdb", "", "conv_body", "conv_up", "conv_hr",
     "conv_last"},
    {"RRDB_trunk.0.RDB1.conv1.weight", "conv_first", "RRDB_trunk", "RDB", "", "trunk_conv", "upconv",
     "HRconv", "conv_last"},
    {"model.1.sub.0.RDB1.conv1.0.weight", "model.0", "model.1.sub", "RDB", ".0", NULL, NULL, NULL, NULL},
};

typedef struct layer_name {
    char text[32];
} layer_name;

static layer_name numbered(const char *start, int number, const char *end)
{
    layer_name name;
    snprintf(name.text, sizeof name.text, "%s%d%s", start, number, end);
    return name;
}

static layer_name upsampler_name(const esrgan_spelling *spelling, int index, const char *end)
{
    return spelling->upsampler ? numbered(spelling->upsampler, index + 1, end)
                               : numbered("model.", 3 * index + 3, end);
}

/* ---- The network ---- */

typedef struct trunk {
    const esrgan_spelling *spelling;
    int height, width;
    int64_t features, growth;
    g_value fifth; /* the constant 0.2 */
} trunk;

static g_value conv(const trunk *t, g_scope s, const char *layer, g_args a)
{
    a.height = t->height;
    a.width = t->width;
    return g_add_conv(s, layer, a);
}

/* A dense block's input, with room beside it for what its convolutions add. So nothing is concatenated. */
static g_value new_stack(const trunk *t, g_scope s, g_value like)
{
    g_value stack = g_buffer(s, like.type, like.rows, t->features + (DENSE_CONVS - 1) * t->growth);
    stack.origin = like.origin;
    return stack;
}

static g_value input_of(const trunk *t, g_scope s, g_value stack)
{
    return g_cols(s, stack, 0, t->features);
}

/* into = x + 0.2 conv5(x, x1, ..., x4), where xn = lrelu(convn(x, x1, ...)). ESRGAN+ (Rakotonirina and
 * Rasoanaivo, 2020) adds conv1x1(x) to x2, and x2 to x4. */
static void dense_block(const trunk *t, g_scope s, g_value stack, g_value into)
{
    g_value x = input_of(t, s, stack), skip = {0};
    for (int n = 1; n < DENSE_CONVS; n++) {
        int64_t known = t->features + (n - 1) * t->growth;
        g_args a = {.x = g_cols(s, stack, 0, known),
                    .into = g_cols(s, stack, known, t->growth),
                    .act = ACT_LEAKY_RELU};
        a.residual = n == 4 ? skip : a.residual;
        g_value added = conv(t, s, numbered("conv", n, t->spelling->conv_end).text, a);
        if (n == 2 && g_has(s, "conv1x1.weight"))
            skip = g_linear(s, "conv1x1", x, .residual = added);
    }
    conv(t, s, numbered("conv", DENSE_CONVS, t->spelling->conv_end).text,
         (g_args){.x = stack, .gate = t->fifth, .residual = x, .into = into});
}

/* x + 0.2 dense(dense(dense(x))), at the start of a new stack. */
static g_value residual_block(const trunk *t, g_scope s, g_value stack)
{
    g_value x = input_of(t, s, stack);
    for (int n = 1; n <= 3; n++) {
        g_value next = new_stack(t, s, stack);
        dense_block(t, g_in(s, "%s%d", t->spelling->dense, n), stack, input_of(t, s, next));
        stack = next;
    }
    g_map(s, input_of(t, s, stack), .gate = t->fifth, .residual = x, .into = input_of(t, s, stack));
    return stack;
}

void esrgan_graph(const esrgan *e, graph *g, int width, int height)
{
    const esrgan_spelling *names = e->spelling;
    g_scope s = {g, &e->src, ""}, blocks = g_in(s, "%s", names->blocks);
    float *fifth;
    trunk t = {names,
               CEIL_DIV(height, e->cell),
               CEIL_DIV(width, e->cell),
               g_outs(s, names->first),
               g_outs(g_in(blocks, "0.%s1", names->dense), numbered("conv", 1, names->conv_end).text),
               g_table(s, 1, 1, &fifth)};
    if (fifth)
        *fifth = 0.2F;

    g_value cells = g_input(s, "cells", (int64_t)t.height * t.width, 3 * e->cell * e->cell);
    g_value x = conv(&t, s, names->first, (g_args){.x = cells}), stack = new_stack(&t, s, x);
    g_map(s, x, .into = input_of(&t, s, stack));
    for (int i = 0; i < e->blocks; i++)
        stack = residual_block(&t, g_in(blocks, "%d", i), stack);
    x = conv(&t, s, names->trunk ? names->trunk : numbered("model.1.sub.", e->blocks, "").text,
             (g_args){.x = input_of(&t, s, stack), .residual = x});

    for (int i = 0; i < e->doublings; i++, t.height *= 2, t.width *= 2)
        x = conv(&t, s, upsampler_name(names, i, "").text,
                 (g_args){.x = x, .upsample = true, .act = ACT_LEAKY_RELU});
    x = conv(&t, s, names->large ? names->large : numbered("model.", 3 * e->doublings + 2, "").text,
             (g_args){.x = x, .act = ACT_LEAKY_RELU});
    conv(&t, s, names->last ? names->last : numbered("model.", 3 * e->doublings + 4, "").text,
         (g_args){.x = x, .into = g_output(s, "image", x.rows, 3)});
}

/* ---- Opening ---- */

/* Training saves the moving average of the weights, which is the better, beside the latest ones. */
static bool detect(const ckpt *file, const char *marker, source *src)
{
    if (!source_detect(file, &(network){"ESRGAN", .markers = {marker}}, src))
        return false;
    source average = {.file = file, .prefix = "params_ema."};
    if (source_find(&average, marker))
        *src = average;
    return true;
}

static void measure(g_scope s, esrgan *e)
{
    e->blocks = g_blocks(s, e->spelling->blocks) - !e->spelling->trunk;
    while (e->doublings <= MAX_DOUBLINGS &&
           g_has(s, upsampler_name(e->spelling, e->doublings, ".weight").text))
        e->doublings++;
    int64_t channels = g_ins(s, e->spelling->first);
    e->cell = channels == 48 ? 4 : channels == 12 ? 2 : 1;
    e->factor = (1 << e->doublings) / e->cell;
    if (channels != 3 * e->cell * e->cell)
        g_fail(s, "this ESRGAN model takes %lld channels, not red, green and blue", (long long)channels);
    if (e->factor < 1 || e->doublings > MAX_DOUBLINGS)
        g_fail(s, "this ESRGAN model does not enlarge 1, 2, 4 or 8 times");
}

gesso_status esrgan_open(mem_heap *heap, const ckpt *file, esrgan *e, gesso_error *err)
{
    *e = (esrgan){0};
    for (size_t i = 0; i < COUNT(spellings) && !e->spelling; i++)
        if (detect(file, spellings[i].marker, &e->src))
            e->spelling = &spellings[i];
    if (!e->spelling)
        return err_fail(err, GESSO_UNSUPPORTED,
                        "%s: this is not an ESRGAN (RRDBNet) model. Other upscalers, such as Compact, SPAN, "
                        "SwinIR and DAT, are not supported. Use one like RealESRGAN_x4plus.pth.",
                        ckpt_path(file));
    graph trial = {.heap = heap};
    measure((g_scope){&trial, &e->src, ""}, e);
    esrgan_graph(e, &trial, 1, 1);
    gesso_status status = graph_finish(&trial, err);
    graph_clear(&trial);
    return status;
}

/* ---- Pixels ---- */

/* As torch's "reflect" padding, which Real-ESRGAN uses to fill the last cells. */
static int reflect(int index, int count)
{
    return index < count ? index : MAX(2 * count - 2 - index, 0);
}

/* torch's pixel_unshuffle: a cell's values are ordered (channel, y, x). The colours come from `planes` if the
 * picture has no pixels. */
static void fill_cells(const esrgan *e, const gesso_image *image, const float *planes, float *cells)
{
    int area = e->cell * e->cell;
    for (int top = 0; top < image->height; top += e->cell) {
        for (int left = 0; left < image->width; left += e->cell, cells += 3 * area) {
            for (int i = 0; i < area; i++) {
                ptrdiff_t y = reflect(top + i / e->cell, image->height),
                          x = reflect(left + i % e->cell, image->width);
                for (int channel = 0; channel < 3; channel++)
                    cells[channel * area + i] =
                        image->pixels
                            ? (float)image->pixels[(y * image->width + x) * image->channels + channel] / 255
                            : planes[((ptrdiff_t)channel * image->height + y) * image->width + x];
            }
        }
    }
}

void esrgan_to_cells(const esrgan *e, const gesso_image *image, float *cells)
{
    if (image->pixels)
        fill_cells(e, image, NULL, cells);
}

void esrgan_planes_to_cells(const esrgan *e, int width, int height, const float *planes, float *cells)
{
    fill_cells(e, &(gesso_image){width, height, 3, NULL}, planes, cells);
}

void esrgan_to_pixels(const esrgan *e, const gesso_image *image, const float *values, uint8_t *pixels)
{
    ptrdiff_t width = (ptrdiff_t)e->factor * image->width,
              stride = 3 * e->factor * ROUND_UP(image->width, e->cell);
    for (int y = 0; y < e->factor * image->height; y++, values += stride) {
        for (ptrdiff_t x = 0; x < width; x++, pixels += image->channels) {
            for (int channel = 0; channel < 3; channel++) {
                float level = MAX(values[3 * x + channel] * 255 + 0.5F, 0);
                pixels[channel] = (uint8_t)(int)MIN(level, 255);
            }
        }
    }
}
