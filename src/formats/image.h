/* Picture files. Each is encoded or decoded in memory, and written or read in one go. */
#ifndef GESSO_FORMATS_IMAGE_H
#define GESSO_FORMATS_IMAGE_H

#include "base/error.h"
#include "base/memory.h"

enum {
    IMAGE_QUALITY = 90,     /* of JPEG and WebP */
    IMAGE_MAX_SIDE = 16383, /* when writing: WebP's limit, the lowest of the three */
    IMAGE_MAX_READ_SIDE = 65535,
    IMAGE_MAX_READ_PIXELS = 1 << 28,
    IMAGE_MAX_TEXT_BYTES = 32 << 20,
    IMAGE_MAX_SEGMENT_BYTES = 65533, /* of a JPEG comment, and so of an EXIF block */
};

/* A black picture for gesso_image_free, or NULL. */
gesso_image *image_create(mem_heap *heap, int width, int height, uint8_t **pixels);

/* gesso_image_decode and gesso_image_save, on a heap of the caller's. */
gesso_status image_decode(mem_heap *heap, const void *data, size_t bytes, gesso_image **image,
                          char **parameters, gesso_error *err);
gesso_status image_save(mem_heap *heap, const gesso_image *image, const char *path, const char *parameters,
                        gesso_error *err);

/* Start with {.heap = heap}, and pass `data` to mem_free. Once memory has run out, appending does nothing. */
typedef struct image_buffer {
    mem_heap *heap;
    uint8_t *data;
    size_t bytes, capacity;
    bool failed;
} image_buffer;

void image_append(image_buffer *buffer, const void *data, size_t bytes);

bool image_is_utf8(const void *text, size_t bytes);

#define IMAGE_EXIF_HEADING "Exif\0\0"
enum { IMAGE_EXIF_HEADING_BYTES = 6 };

/* Each appends a block that holds the text as its UserComment. EXIF's starts with the heading. */
void image_write_exif(image_buffer *out, const char *text);
void image_write_xmp(image_buffer *out, const char *text);

/* Each fills an empty buffer, whose `failed` the caller checks. `text` may be NULL. */
typedef gesso_status image_encoder(const gesso_image *image, const char *text, image_buffer *out,
                                   gesso_error *err);
image_encoder image_encode_png, image_encode_jpeg, image_encode_webp;

#endif
