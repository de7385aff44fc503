/* Cropping, resizing and blurring of 8-bit pictures of 1, 3 or 4 channels, with the same results as Pillow.
 * Nothing is allocated: `out` and `scratch` are the caller's, and `scratch` is aligned as mem_alloc's is. */
#ifndef GESSO_PICTURES_PIXELS_H
#define GESSO_PICTURES_PIXELS_H

#include "gesso.h"

#include <stdbool.h>

typedef struct pixels_box {
    int x, y, width, height;
} pixels_box;

/* round(length * numerator / denominator), and at least 1. */
int64_t pixels_in_proportion(int64_t length, int64_t numerator, int64_t denominator);

/* The largest box of a shape, about the centre of a picture. */
pixels_box pixels_shaped_within(int width, int height, int shape_width, int shape_height);

/* Where the box reaches past an edge, that edge repeats. */
void pixels_crop(const gesso_image *image, pixels_box box, uint8_t *out);

/* ITU-R 601's. */
static inline uint8_t pixels_grey(int red, int green, int blue)
{
    return (uint8_t)((299 * red + 587 * green + 114 * blue + 500) / 1000);
}

/* Without alpha, or with none below 255. */
bool pixels_are_opaque(const gesso_image *image);

/* Whether all pixels are the same. */
bool pixels_are_blank(const gesso_image *image);

/* Each gives three channels: laid over white, or as they are under the alpha. `out` may be the picture's own
 * pixels. */
void pixels_flatten(const gesso_image *image, uint8_t *out);
void pixels_drop_alpha(const gesso_image *image, uint8_t *out);

/* From three channels to four that are opaque. */
void pixels_add_alpha(const gesso_image *image, uint8_t *out);

typedef enum pixels_filter { PIXELS_NEAREST, PIXELS_BILINEAR, PIXELS_BICUBIC, PIXELS_LANCZOS } pixels_filter;

const char *pixels_filter_name(int index); /* NULL past the last */

/* Enough for any filter. Only the picture's size and channels are read. */
size_t pixels_resize_scratch_bytes(const gesso_image *image, int width, int height);

/* Enough for any picture up to this one's size, and any result up to that size. */
size_t pixels_resize_most_scratch_bytes(const gesso_image *image, int width, int height);

/* Pillow's Image.resize. `out` does not overlap the picture. */
void pixels_resize(const gesso_image *image, pixels_filter filter, int width, int height, uint8_t *out,
                   void *scratch);

/* Only the picture's size is read. */
size_t pixels_blur_scratch_bytes(const gesso_image *image);

/* Pillow's GaussianBlur. `deviation` is in pixels, 0 or more. `out` may be the picture's own pixels. */
void pixels_blur(const gesso_image *image, float deviation, uint8_t *out, void *scratch);

/* Replaces what is white in `mask`, which has one channel, by the colours around it, as A1111's "fill" does.
 * What none of them reaches is black. */
size_t pixels_fill_scratch_bytes(const gesso_image *image);
void pixels_fill(const gesso_image *image, const uint8_t *mask, uint8_t *out, void *scratch);

#endif
