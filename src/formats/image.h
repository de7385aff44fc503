/* Picture files. Each is encoded in memory, then written in one go. */
#ifndef GESSO_FORMATS_IMAGE_H
#define GESSO_FORMATS_IMAGE_H

#include "base/error.h"
#include "base/memory.h"

enum { IMAGE_QUALITY = 90 }; /* of JPEG and WebP */

/* gesso_image_save, on a heap of the caller's. */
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

/* Each fills an empty buffer, whose `failed` the caller checks. `text` may be NULL. */
typedef gesso_status image_encoder(const gesso_image *image, const char *text, image_buffer *out,
                                   gesso_error *err);
image_encoder image_encode_png, image_encode_jpeg, image_encode_webp;

#endif
