#include "formats/image_read.h"

#include "base/file.h"

enum { MAX_FILE_BYTES = 1 << 30, SIGNATURE_BYTES = 16 };

gesso_status image_reserve(image_reader *r, int64_t width, int64_t height, int channels, gesso_error *err)
{
    TRY(image_check_size(width, height, GESSO_UNSUPPORTED, err));
    if (width * height > r->max_pixels)
        return err_fail(err, GESSO_UNSUPPORTED, "a picture of %lldx%lld is past the limit of %lld pixels",
                        (long long)width, (long long)height, (long long)r->max_pixels);
    r->width = (int)width;
    r->height = (int)height;
    r->channels = channels;
    r->pixels = mem_alloc(r->heap, (size_t)(width * height), (size_t)channels);
    return r->pixels ? GESSO_OK : err_no_memory(err);
}

/* In a signature, ? stands for any byte. */
static bool has_signature(const uint8_t *data, size_t bytes, const char *signature)
{
    for (size_t i = 0; signature[i]; i++)
        if (i == bytes || (signature[i] != '?' && (uint8_t)signature[i] != data[i]))
            return false;
    return true;
}

static gesso_status recognise(const uint8_t *data, size_t bytes, image_decoder **decoder, gesso_error *err)
{
    static const struct {
        const char *signature, *name;
        image_decoder *decode;
    } formats[] = {
        {"\x89PNG", "PNG", image_decode_png},
        {"\xFF\xD8\xFF", "JPEG", image_decode_jpeg},
        {"RIFF????WEBP", "WebP", image_decode_webp},
        {"GIF8", "GIF", NULL},
        {"????ftypavi", "AVIF", NULL},
        {"????ftyphe", "HEIC", NULL},
        {"????ftypm?f1", "HEIC or AVIF", NULL},
        {"BM", "BMP", NULL},
        {"II*", "TIFF", NULL},
        {"MM?*", "TIFF", NULL},
        {"\xFF\x0A", "JPEG XL", NULL},
        {"????JXL ", "JPEG XL", NULL},
        {"????jP  ", "JPEG 2000", NULL},
        {"8BPS", "Photoshop", NULL},
        {"%PDF", "PDF", NULL},
        {"<", "HTML or SVG", NULL},
    };
    if (bytes == 0)
        return err_fail(err, GESSO_BAD_FILE, "the file is empty");
    for (size_t i = 0; i < COUNT(formats); i++) {
        if (!has_signature(data, bytes, formats[i].signature))
            continue;
        *decoder = formats[i].decode;
        if (*decoder)
            return GESSO_OK;
        return err_fail(err, GESSO_UNSUPPORTED,
                        "the file is %s, which Gesso cannot read. Save the picture as PNG, JPEG or WebP.",
                        formats[i].name);
    }
    return err_fail(err, GESSO_BAD_FILE, "the file is not a PNG, JPEG or WebP picture");
}

static bool is_opaque(const image_reader *r)
{
    for (ptrdiff_t i = 0; r->channels == 4 && i < (ptrdiff_t)r->width * r->height; i++)
        if (r->pixels[4 * i + 3] != 255)
            return false;
    return true;
}

/* Turns the picture, or its shape in black, upright and lays it over white. NULL if memory runs out. */
static gesso_image *finish(const image_reader *r, bool in_black)
{
    bool swapped = r->orientation >= 5;
    bool from_right = r->orientation == 2 || r->orientation == 3 || r->orientation >= 7;
    bool from_bottom =
        r->orientation == 3 || r->orientation == 4 || r->orientation == 6 || r->orientation == 7;
    uint8_t *out;
    gesso_image *image =
        image_create(r->heap, swapped ? r->height : r->width, swapped ? r->width : r->height, &out);
    for (int y = 0; image && y < image->height; y++) {
        for (int x = 0; x < image->width; x++) {
            int column = swapped ? y : x, row = swapped ? x : y;
            column = from_right ? r->width - 1 - column : column;
            row = from_bottom ? r->height - 1 - row : row;
            const uint8_t *in = r->pixels + ((ptrdiff_t)row * r->width + column) * r->channels;
            int alpha = r->channels == 4 ? in[3] : 255;
            for (int channel = 0; channel < 3; channel++)
                *out++ = (uint8_t)(((in_black ? 0 : in[channel]) * alpha + 255 * (255 - alpha) + 127) / 255);
        }
    }
    return image;
}

static void clear_results(gesso_image **image, gesso_image **transparency, char **parameters)
{
    *image = NULL;
    if (transparency)
        *transparency = NULL;
    if (parameters)
        *parameters = NULL;
}

static gesso_status decode(mem_heap *heap, const void *data, size_t bytes, int64_t max_pixels,
                           gesso_image **image, gesso_image **transparency, char **parameters,
                           gesso_error *err)
{
    clear_results(image, transparency, parameters);
    image_decoder *decoder;
    TRY(recognise(data, data ? bytes : 0, &decoder, err));
    image_reader r = {
        .heap = heap, .data = data, .bytes = bytes, .max_pixels = max_pixels, .text = {.heap = heap}};
    gesso_status status = decoder(&r, err);
    if (r.text.bytes > 0)
        buffer_append(&r.text, "", 1);
    if (status == GESSO_OK && !r.text.failed)
        *image = finish(&r, false);
    if (*image && transparency && !is_opaque(&r) && (*transparency = finish(&r, true)) == NULL) {
        gesso_image_free(*image);
        *image = NULL;
    }
    if (status == GESSO_OK && !*image)
        status = err_no_memory(err);
    if (status == GESSO_OK && parameters && r.text.bytes > 0)
        *parameters = (char *)r.text.data;
    else
        mem_free(r.text.data);
    mem_free(r.pixels);
    return status;
}

gesso_status image_decode(mem_heap *heap, const void *data, size_t bytes, gesso_image **image,
                          char **parameters, gesso_error *err)
{
    return decode(heap, data, bytes, IMAGE_MAX_PIXELS, image, NULL, parameters, err);
}

gesso_status gesso_image_decode_within(const void *data, size_t bytes, int64_t max_pixels,
                                       gesso_image **image, gesso_image **transparency, char **parameters,
                                       gesso_error *err)
{
    mem_heap heap = {0};
    return decode(&heap, data, bytes, max_pixels, image, transparency, parameters, err);
}

gesso_status gesso_image_decode(const void *data, size_t bytes, gesso_image **image, char **parameters,
                                gesso_error *err)
{
    mem_heap heap = {0};
    return image_decode(&heap, data, bytes, image, parameters, err);
}

/* Looks at the first bytes before it reads them all: the path may be a model's. */
static gesso_status read_whole(mem_heap *heap, const file_reader *f, uint8_t **data, gesso_error *err)
{
    uint8_t signature[SIGNATURE_BYTES];
    int64_t bytes = file_bytes(f), signature_bytes = MIN(bytes, SIGNATURE_BYTES);
    image_decoder *decoder;
    TRY(file_read(f, 0, signature_bytes, signature, err));
    TRY(recognise(signature, (size_t)signature_bytes, &decoder, err));
    if (bytes > MAX_FILE_BYTES)
        return err_fail(err, GESSO_UNSUPPORTED, "the file is larger than the limit of %d MiB for a picture",
                        MAX_FILE_BYTES >> 20);
    *data = mem_alloc(heap, (size_t)bytes, 1);
    return *data ? file_read(f, 0, bytes, *data, err) : err_no_memory(err);
}

gesso_status gesso_image_load(const char *path, gesso_image **image, char **parameters, gesso_error *err)
{
    return gesso_image_load_within(path, IMAGE_MAX_PIXELS, image, NULL, parameters, err);
}

gesso_status gesso_image_load_within(const char *path, int64_t max_pixels, gesso_image **image,
                                     gesso_image **transparency, char **parameters, gesso_error *err)
{
    clear_results(image, transparency, parameters);
    if (!path)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the picture's path is NULL");
    mem_heap heap = {0};
    file_reader *f;
    uint8_t *data = NULL;
    TRY(file_open(&heap, path, &f, err));
    gesso_status status = read_whole(&heap, f, &data, err);
    if (status == GESSO_OK)
        status = decode(&heap, data, (size_t)file_bytes(f), max_pixels, image, transparency, parameters, err);
    if (status != GESSO_OK && status != GESSO_IO_ERROR)
        err_prefix(err, "%s", path);
    mem_free(data);
    file_close(f);
    return status;
}
