#include "pictures/pixels.h"

#include <math.h>

#include "base/util.h"

static size_t row_bytes(const gesso_image *image)
{
    return (size_t)image->width * (size_t)image->channels;
}

int64_t pixels_in_proportion(int64_t length, int64_t numerator, int64_t denominator)
{
    return MAX((2 * length * numerator + denominator) / (2 * denominator), 1);
}

pixels_box pixels_shaped_within(int width, int height, int shape_width, int shape_height)
{
    const int inner_width = (int)MIN(pixels_in_proportion(height, shape_width, shape_height), width);
    const int inner_height = (int)MIN(pixels_in_proportion(width, shape_height, shape_width), height);
    return (pixels_box){(width - inner_width) / 2, (height - inner_height) / 2, inner_width, inner_height};
}

void pixels_crop(const gesso_image *image, pixels_box box, uint8_t *out)
{
    const size_t channels = (size_t)image->channels;
    for (int y = box.y; y < box.y + box.height; y++) {
        const uint8_t *row = image->pixels + (size_t)MAX(MIN(y, image->height - 1), 0) * row_bytes(image);
        for (int x = box.x, end = box.x + box.width, run; x < end; x += run, out += (size_t)run * channels) {
            run = x >= 0 && x < image->width ? MIN(end, image->width) - x : 1;
            memcpy(out, row + (size_t)MAX(MIN(x, image->width - 1), 0) * channels, (size_t)run * channels);
        }
    }
}

/* ---- Alpha ---- */

static size_t area_of(const gesso_image *image)
{
    return (size_t)image->width * (size_t)image->height;
}

bool pixels_are_opaque(const gesso_image *image)
{
    for (size_t i = 0; image->channels == 4 && i < area_of(image); i++)
        if (image->pixels[4 * i + 3] != 255)
            return false;
    return true;
}

void pixels_flatten(const gesso_image *image, uint8_t *out)
{
    const uint8_t *in = image->pixels;
    for (size_t i = 0, area = area_of(image); i < area; i++, in += image->channels) {
        int alpha = image->channels == 4 ? in[3] : 255;
        for (int k = 0; k < 3; k++)
            *out++ = (uint8_t)((in[k] * alpha + 255 * (255 - alpha) + 127) / 255);
    }
}

void pixels_drop_alpha(const gesso_image *image, uint8_t *out)
{
    for (size_t i = 0, area = area_of(image); i < area; i++)
        memmove(out + 3 * i, image->pixels + 4 * i, 3);
}

void pixels_add_alpha(const gesso_image *image, uint8_t *out)
{
    for (size_t i = 0, area = area_of(image); i < area; i++) {
        memcpy(out + 4 * i, image->pixels + 3 * i, 3);
        out[4 * i + 3] = 255;
    }
}

static void premultiply(const gesso_image *image, uint8_t *out)
{
    for (const uint8_t *in = image->pixels, *end = in + 4 * area_of(image); in < end; in += 4)
        for (int k = 0; k < 4; k++)
            *out++ = (uint8_t)(((k < 3 ? in[k] : 255) * in[3] + 127) / 255);
}

static void unpremultiply(uint8_t *pixels, size_t area)
{
    for (uint8_t *pixel = pixels; pixel < pixels + 4 * area; pixel += 4)
        for (int k = 0; k < 3 && pixel[3] > 0; k++)
            pixel[k] = (uint8_t)MIN(255 * pixel[k] / pixel[3], 255);
}

/* ---- Resizing: one axis after the other, in fixed point, rounded to 8 bits after each ---- */

enum { WEIGHT_BITS = 22, MAX_SUPPORT = 3 };

static double sinc(double x)
{
    x *= 3.14159265358979323846;
    return x == 0 ? 1 : sin(x) / x;
}

static double kernel(pixels_filter filter, double x)
{
    x = fabs(x);
    if (filter == PIXELS_BILINEAR)
        return x < 1 ? 1 - x : 0;
    if (filter == PIXELS_LANCZOS)
        return x < 3 ? sinc(x) * sinc(x / 3) : 0;
    if (x < 1) /* Keys' cubic, a = -1/2 */
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static size_t most_taps(int from, int to)
{
    return 2 * MAX_SUPPORT * (size_t)CEIL_DIV(from, to) + 2;
}

/* The weights of result `index`, which apply to the sources from *first on. Gives their number. */
static int weigh(pixels_filter filter, int from, int to, int index, int *first, int32_t *weights)
{
    static const int supports[] = {[PIXELS_BILINEAR] = 1, [PIXELS_BICUBIC] = 2, [PIXELS_LANCZOS] = 3};
    double scale = (double)from / to, stretch = MAX(scale, 1), centre = (index + 0.5) * scale;
    double support = supports[filter] * stretch, step = 1 / stretch, total = 0;
    *first = MAX((int)(centre - support + 0.5), 0);
    int count = MIN((int)(centre + support + 0.5), from) - *first;
    for (int i = 0; i < count; i++)
        total += kernel(filter, (*first + i - centre + 0.5) * step);
    for (int i = 0; i < count; i++) {
        double weight = kernel(filter, (*first + i - centre + 0.5) * step) / total;
        weights[i] = (int32_t)lround(weight * (1 << WEIGHT_BITS));
    }
    return count;
}

/* [outer, from, inner] to [outer, to, inner]. */
static void resample(pixels_filter filter, const uint8_t *in, size_t outer, int from, int to, size_t inner,
                     uint8_t *out, int32_t *weights)
{
    for (int index = 0; index < to; index++) {
        int first, count = weigh(filter, from, to, index, &first, weights);
        for (size_t line = 0; line < outer; line++) {
            const uint8_t *source = in + (line * (size_t)from + (size_t)first) * inner;
            uint8_t *result = out + (line * (size_t)to + (size_t)index) * inner;
            for (size_t at = 0; at < inner; at++) {
                int32_t sum = 1 << (WEIGHT_BITS - 1);
                for (int i = 0; i < count; i++)
                    sum += source[(size_t)i * inner + at] * weights[i];
                result[at] = (uint8_t)MIN(MAX(sum, 0) >> WEIGHT_BITS, 255);
            }
        }
    }
}

/* The positions are running sums, whose rounding decides ties as Pillow does. */
static void resize_nearest(const gesso_image *image, int width, int height, uint8_t *out)
{
    double step_x = (double)image->width / width, step_y = (double)image->height / height;
    size_t channels = (size_t)image->channels;
    double at_y = step_y / 2;
    for (int y = 0; y < height; y++) {
        const uint8_t *row = image->pixels + (size_t)at_y * row_bytes(image);
        double at_x = step_x / 2;
        for (int x = 0; x < width; x++, out += channels) {
            memcpy(out, row + (size_t)at_x * channels, channels);
            at_x += step_x;
        }
        at_y += step_y;
    }
}

/* The order of the passes shows in the rounding. This is Pillow 13's. */
static bool is_height_first(const gesso_image *image, int width, int height)
{
    return image->height - height > MAX(2 * (image->width - width), 0);
}

static size_t weights_bytes(const gesso_image *image, int width, int height)
{
    return sizeof(int32_t) * MAX(most_taps(image->width, width), most_taps(image->height, height));
}

static size_t resampling_bytes(const gesso_image *image, int width, int height)
{
    size_t between = is_height_first(image, width, height) ? (size_t)image->width * (size_t)height
                                                           : (size_t)width * (size_t)image->height;
    return weights_bytes(image, width, height) + between * (size_t)image->channels;
}

size_t pixels_resize_scratch_bytes(const gesso_image *image, int width, int height)
{
    return resampling_bytes(image, width, height) + (image->channels == 4 ? 4 * area_of(image) : 0);
}

size_t pixels_resize_most_scratch_bytes(const gesso_image *image, int width, int height)
{
    const size_t between = MAX((size_t)image->width * (size_t)height, (size_t)width * (size_t)image->height);
    return weights_bytes(image, 1, 1) + between * (size_t)image->channels +
           (image->channels == 4 ? 4 * area_of(image) : 0);
}

/* Colours count by their alpha, so that those under what is transparent do not show at its edge. */
void pixels_resize(const gesso_image *image, pixels_filter filter, int width, int height, uint8_t *out,
                   void *scratch)
{
    if (filter == PIXELS_NEAREST || (width == image->width && height == image->height)) {
        resize_nearest(image, width, height, out);
        return;
    }
    uint8_t *between = (uint8_t *)scratch + weights_bytes(image, width, height);
    size_t channels = (size_t)image->channels;
    const uint8_t *in = image->pixels;
    if (channels == 4) {
        uint8_t *premultiplied = (uint8_t *)scratch + resampling_bytes(image, width, height);
        premultiply(image, premultiplied);
        in = premultiplied;
    }
    if (is_height_first(image, width, height)) {
        resample(filter, in, 1, image->height, height, row_bytes(image), between, scratch);
        resample(filter, between, (size_t)height, image->width, width, channels, out, scratch);
    } else {
        resample(filter, in, (size_t)image->height, image->width, width, channels, between, scratch);
        resample(filter, between, 1, image->height, height, (size_t)width * channels, out, scratch);
    }
    if (channels == 4)
        unpremultiply(out, (size_t)width * (size_t)height);
}

/* ---- Blurring: three extended box filters on each axis (Gwosdek et al., 2011, "Theoretical Foundations of
 * Gaussian Convolution by Extended Box Filtering") ---- */

enum { BOX_PASSES = 3, BOX_BITS = 24, MAX_DEVIATION = 1 << 20 };

typedef struct box_filter {
    int radius;
    uint32_t inner_weight, edge_weight; /* of each pixel within the radius, and of the two just beyond it */
} box_filter;

static box_filter box_for(float deviation)
{
    float variance = deviation * deviation / BOX_PASSES;
    float length = (float)sqrt(12.0 * variance + 1);
    float whole = (float)floor((length - 1.0) / 2);
    float part = (2 * whole + 1) * (whole * (whole + 1) - 3 * variance);
    float radius = whole + part / (6 * (variance - (whole + 1) * (whole + 1)));
    box_filter box = {.radius = (int)radius, .inner_weight = (uint32_t)((1 << BOX_BITS) / (2 * radius + 1))};
    box.edge_weight = ((1u << BOX_BITS) - (uint32_t)(2 * box.radius + 1) * box.inner_weight) / 2;
    return box;
}

/* Beyond its ends, the line repeats its end values. */
static void blur_line(box_filter box, uint8_t *line, int count, size_t stride, uint8_t *copy)
{
    int last = count - 1;
    for (int pass = 0; pass < BOX_PASSES; pass++) {
        for (int i = 0; i < count; i++)
            copy[i] = line[(size_t)i * stride];
        uint32_t sum = (uint32_t)box.radius * copy[0] + (uint32_t)MAX(box.radius - last, 0) * copy[last];
        for (int i = 0; i <= MIN(box.radius, last); i++)
            sum += copy[i];
        for (int i = 0; i < count; i++) {
            uint32_t before = copy[MAX(i - box.radius - 1, 0)], after = copy[MIN(i + box.radius + 1, last)];
            uint32_t total = sum * box.inner_weight + (before + after) * box.edge_weight;
            line[(size_t)i * stride] = (uint8_t)((total + (1u << (BOX_BITS - 1))) >> BOX_BITS);
            sum += after - copy[MAX(i - box.radius, 0)];
        }
    }
}

size_t pixels_blur_scratch_bytes(const gesso_image *image)
{
    return (size_t)MAX(image->width, image->height);
}

void pixels_blur(const gesso_image *image, float deviation, uint8_t *out, void *scratch)
{
    size_t bytes = row_bytes(image), channels = (size_t)image->channels;
    memmove(out, image->pixels, bytes * (size_t)image->height);
    if (!(deviation > 0))
        return;
    box_filter box = box_for(MIN(deviation, MAX_DEVIATION));
    for (size_t y = 0; y < (size_t)image->height; y++)
        for (size_t channel = 0; channel < channels; channel++)
            blur_line(box, out + y * bytes + channel, image->width, channels, scratch);
    for (size_t at = 0; at < bytes; at++)
        blur_line(box, out + at, image->height, bytes, scratch);
}

/* ---- Filling ---- */

/* The blur's own, then what is kept and its blur, both with alpha, and the result's alpha. */
size_t pixels_fill_scratch_bytes(const gesso_image *image)
{
    return pixels_blur_scratch_bytes(image) + 9 * area_of(image);
}

/* The colours of `layer` are multiplied by its alpha, and those of `rgb` are not. */
static void lay_over(const uint8_t *layer, uint8_t *rgb, uint8_t *alpha)
{
    int above = 255 * layer[3], below = *alpha * (255 - layer[3]), both = above + below;
    if (above == 0)
        return;
    for (int k = 0; k < 3; k++)
        rgb[k] = (uint8_t)((MIN(255 * layer[k] / layer[3], 255) * above + rgb[k] * below + both / 2) / both);
    *alpha = (uint8_t)((both + 127) / 255);
}

/* Ever sharper blurs of what is kept are laid over one another. */
void pixels_fill(const gesso_image *image, const uint8_t *mask, uint8_t *out, void *scratch)
{
    static const struct {
        float deviation;
        int times;
    } layers[] = {{256, 1}, {64, 1}, {16, 2}, {4, 4}, {2, 2}, {0, 1}};
    size_t area = area_of(image);
    uint8_t *kept = (uint8_t *)scratch + pixels_blur_scratch_bytes(image), *layer = kept + 4 * area,
            *alpha = layer + 4 * area;
    for (size_t i = 0; i < area; i++)
        for (size_t k = 0; k < 4; k++)
            kept[4 * i + k] =
                (uint8_t)(((k < 3 ? image->pixels[3 * i + k] : 255) * (255 - mask[i]) + 127) / 255);
    memset(out, 0, 3 * area);
    memset(alpha, 0, area);
    for (size_t n = 0; n < COUNT(layers); n++) {
        pixels_blur(&(gesso_image){image->width, image->height, 4, kept}, layers[n].deviation, layer,
                    scratch);
        for (size_t i = 0; i < area; i++)
            for (int again = 0; again < layers[n].times; again++)
                lay_over(layer + 4 * i, out + 3 * i, alpha + i);
    }
}

bool pixels_are_blank(const gesso_image *image)
{
    size_t channels = (size_t)image->channels, area = (size_t)image->width * (size_t)image->height;
    return memcmp(image->pixels, image->pixels + channels, (area - 1) * channels) == 0;
}

const char *pixels_filter_name(int index)
{
    static const char *const names[] = {"nearest", "bilinear", "bicubic", "lanczos"};
    return index <= PIXELS_LANCZOS ? names[index] : NULL;
}
