/* Picture files. Each is encoded or decoded in memory, and written or read in one go. */
#ifndef GESSO_PICTURES_IMAGE_H
#define GESSO_PICTURES_IMAGE_H

#include "base/buffer.h"
#include "base/error.h"
#include "base/pool.h"

enum {
    IMAGE_QUALITY = 90,     /* of JPEG and WebP */
    IMAGE_MAX_SIDE = 65500, /* libjpeg's limit */
    IMAGE_MAX_PIXELS = 1 << 28,
    IMAGE_MAX_TEXT_BYTES = 32 << 20,
    IMAGE_MAX_PROFILE_BYTES = 8 << 20,
    IMAGE_MAX_SEGMENT_BYTES = 65533, /* of a JPEG comment, and so of an EXIF block */
};

/* Fails with `status` if the size is past the limits. */
gesso_status image_check_size(int64_t width, int64_t height, gesso_status status, gesso_error *err);

/* Checks a caller's picture. */
gesso_status image_check(const gesso_image *image, gesso_error *err);

/* A black picture for gesso_image_free, or NULL. */
gesso_image *image_create(mem_heap *heap, int width, int height, int channels, uint8_t **pixels);

/* gesso_image_decode and gesso_image_save, on a heap of the caller's. */
gesso_status image_decode(mem_heap *heap, const void *data, size_t bytes, gesso_image **image,
                          char **parameters, gesso_error *err);
gesso_status image_save(mem_heap *heap, const gesso_image *image, const char *path, const char *parameters,
                        gesso_error *err);

/* Whether the bytes start as a PNG, JPEG or WebP file does. */
bool image_has_signature(const void *data, size_t bytes);

/* What ComfyUI keeps in a picture: the graph that ran, and the editor's workflow. Each is JSON, or empty. */
typedef struct image_graph {
    byte_buffer prompt, workflow;
} image_graph;
gesso_status image_read_graph(const void *data, size_t bytes, image_graph *graph, gesso_error *err);

#define IMAGE_EXIF_HEADING "Exif\0\0"
enum { IMAGE_EXIF_HEADING_BYTES = 6 };

/* Each appends a block that holds the text as its UserComment. EXIF's starts with the heading. */
void image_write_exif(byte_buffer *out, const char *text);
void image_write_xmp(byte_buffer *out, const char *text);

/* Each fills an empty buffer, whose `failed` the caller checks. */
typedef gesso_status image_encoder(const gesso_picture *picture, int quality, byte_buffer *out,
                                   gesso_error *err);
image_encoder image_encode_png, image_encode_jpeg, image_encode_webp;

/* By a format's name, or by a path's extension. */
gesso_status image_find_encoder(const char *format, image_encoder **encoder, gesso_error *err);
gesso_status image_find_encoder_for(const char *path, image_encoder **encoder, gesso_error *err);

/* Checks what an encoder is to be given. */
gesso_status image_check_picture(const gesso_picture *picture, int quality, gesso_error *err);

/* That check, then the encoder. */
gesso_status image_encode(const gesso_picture *picture, image_encoder *encoder, int quality, byte_buffer *out,
                          gesso_error *err);

/* Appends a tEXt chunk, which may be put into a PNG file after its head. */
enum { IMAGE_PNG_HEAD_BYTES = 33 };
void image_write_png_text(byte_buffer *out, const char *key, const char *text);

/* A PNG without allocating: the file is the first `*bytes` of a workspace, which is aligned as mem_alloc's
 * memory is. Its size does not depend on the pixels, and `text_bytes` stands for the picture's text. */
size_t image_png_workspace_bytes(const gesso_picture *picture, size_t text_bytes, int threads);
gesso_status image_encode_png_within(const gesso_picture *picture, pool *threads, uint8_t *workspace,
                                     size_t *bytes, gesso_error *err);

#endif
