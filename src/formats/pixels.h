/* Cropping, resizing and blurring of 8-bit pictures of 1 or 3 channels, with the same results as Pillow.
 * Nothing is allocated: `out` and `scratch` are the caller's, and `scratch` is aligned as mem_alloc's is. */
#ifndef GESSO_FORMATS_PIXELS_H
#define GESSO_FORMATS_PIXELS_H

#include "gesso.h"

typedef struct pixels_box {
    int x, y, width, height;
} pixels_box;

/* The box lies inside the picture. */
void pixels_crop(const gesso_image *image, pixels_box box, uint8_t *out);

typedef enum pixels_filter { PIXELS_NEAREST, PIXELS_BILINEAR, PIXELS_BICUBIC, PIXELS_LANCZOS } pixels_filter;

/* Enough for any filter. Only the picture's size and channels are read. */
size_t pixels_resize_scratch_bytes(const gesso_image *image, int width, int height);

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
