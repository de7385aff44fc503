/* What the picture decoders share. */
#ifndef GESSO_PICTURES_IMAGE_READ_H
#define GESSO_PICTURES_IMAGE_READ_H

#include "pictures/image.h"

/* A file being decoded. Whoever starts it frees what the decoder leaves in it, after a failure too. */
typedef struct image_reader {
    mem_heap *heap;
    const uint8_t *data;
    size_t bytes;
    int64_t max_pixels;
    bool may_skip_pixels; /* a PNG file is then read only up to them */

    int width, height;
    int channels;  /* 3, or 4 with alpha that is not premultiplied */
    bool has_inks; /* the four are CMYK, inverted as Photoshop began */
    byte_buffer profile;
    bool has_unknown_colours; /* the file names a space for which there is no profile */
    uint8_t *pixels;          /* as stored, before turning */
    int orientation;          /* EXIF's 1 to 8, or 0 */
    byte_buffer text;         /* UTF-8, with no terminator */
    image_graph *graph;       /* NULL unless it is wanted */
} image_reader;

image_reader image_start_reader(mem_heap *heap, const void *data, size_t bytes, int64_t max_pixels);
gesso_status image_read_stored(image_reader *r, gesso_error *err);
void image_clear_reader(image_reader *r);

typedef gesso_status image_decoder(image_reader *r, gesso_error *err);
image_decoder image_decode_png, image_decode_jpeg, image_decode_webp;

/* Checks the size against the limits, and allocates `pixels`. */
gesso_status image_reserve(image_reader *r, int64_t width, int64_t height, int channels, gesso_error *err);

#define image_cut_short(err, format) \
    err_fail(err, GESSO_BAD_FILE, "the %s file is cut short. Download or save it again.", format)

/* Replaces the text by this one, which is UTF-8 or else Latin-1, and ends at any zero byte. */
void image_set_text(image_reader *r, const void *text, size_t bytes);

/* Takes the text for `graph`, if its name is "prompt" or "workflow" in any case. */
void image_offer_graph(image_reader *r, const char *name, size_t name_bytes, const char *text, size_t bytes);

/* Each sets what it finds, and ignores a block that it cannot parse, as viewers do. */
gesso_status image_read_exif(image_reader *r, const uint8_t *exif, size_t bytes, gesso_error *err);
void image_read_xmp(image_reader *r, const uint8_t *xmp, size_t bytes);

#endif
