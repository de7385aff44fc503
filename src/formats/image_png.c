#include <png.h>
#include <zlib.h>

#include "formats/image.h"
#include "formats/utf8.h"

static void on_error(png_structp png, png_const_charp message)
{
    err_set(png_get_error_ptr(png), GESSO_IO_ERROR, "libpng: %s", message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp message)
{
    (void)png;
    (void)message;
}

static png_voidp on_allocate(png_structp png, png_alloc_size_t bytes)
{
    byte_buffer *out = png_get_mem_ptr(png);
    void *memory = mem_alloc(out->heap, bytes, 1);
    out->failed |= !memory;
    return memory;
}

static void on_free(png_structp png, png_voidp memory)
{
    (void)png;
    mem_free(memory);
}

static void on_write(png_structp png, png_bytep data, size_t bytes)
{
    buffer_append(png_get_io_ptr(png), data, bytes);
}

static void on_flush(png_structp png)
{
    (void)png;
}

static bool is_utf8_beyond_ascii(const char *text)
{
    bool beyond = false;
    for (const char *at = text; *at; at++)
        beyond |= (uint8_t)*at > 127;
    return beyond && utf8_is_text(text, strlen(text));
}

/* Front ends for diffusion models expect raw UTF-8 in tEXt, which the standard defines as Latin-1. Readers
 * that follow the standard get the right text from the iTXt chunk after it. */
static void set_text(png_structp png, png_infop info, const char *text)
{
    png_text chunks[] = {
        {.compression = PNG_TEXT_COMPRESSION_NONE, .key = "parameters", .text = (png_charp)text},
        {.compression = PNG_ITXT_COMPRESSION_NONE, .key = "parameters", .text = (png_charp)text},
    };
    png_set_text(png, info, chunks, is_utf8_beyond_ascii(text) ? 2 : 1);
}

static gesso_status write_png(png_structp png, png_infop info, const gesso_image *image, const char *text)
{
    if (setjmp(png_jmpbuf(png)))
        return GESSO_IO_ERROR;
    png_set_IHDR(png, info, (png_uint_32)image->width, (png_uint_32)image->height, 8, PNG_COLOR_TYPE_RGB,
                 PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    /* Filtered photographs have few long matches, so searching for them takes most of the time and gains
     * little. */
    png_set_filter(png, PNG_FILTER_TYPE_BASE, PNG_FILTER_PAETH);
    png_set_compression_strategy(png, Z_RLE);
    if (text)
        set_text(png, info, text);
    png_write_info(png, info);
    for (int y = 0; y < image->height; y++)
        png_write_row(png, image->pixels + (size_t)y * (size_t)image->width * 3);
    png_write_end(png, NULL);
    return GESSO_OK;
}

gesso_status image_encode_png(const gesso_image *image, const char *text, int quality, byte_buffer *out,
                              gesso_error *err)
{
    (void)quality;
    png_structp png = png_create_write_struct_2(PNG_LIBPNG_VER_STRING, err, on_error, on_warning, out,
                                                on_allocate, on_free);
    png_infop info = png_create_info_struct(png);
    gesso_status status;
    if (info) {
        png_set_write_fn(png, out, on_write, on_flush);
        status = write_png(png, info, image, text);
    } else {
        status = err_fail(err, GESSO_IO_ERROR, "libpng did not start");
    }
    png_destroy_write_struct(&png, &info);
    return status;
}
