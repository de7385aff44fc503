#include "pictures/image_read.h"

#include "base/file.h"
#include "pictures/colour.h"
#include "pictures/pixels.h"

enum { MAX_FILE_BYTES = 1 << 30, SIGNATURE_BYTES = 16 };

gesso_status image_reserve(image_reader *r, int64_t width, int64_t height, int channels, gesso_error *err)
{
    TRY(image_check_size(width, height, GESSO_UNSUPPORTED, err));
    r->width = (int)width;
    r->height = (int)height;
    if (width * height > r->max_pixels)
        return err_fail(err, GESSO_UNSUPPORTED, "a picture of %lldx%lld is past the limit of %lld pixels",
                        (long long)width, (long long)height, (long long)r->max_pixels);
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

/* ---- From what was stored to a picture ---- */

static size_t area_of(const image_reader *r)
{
    return (size_t)r->width * (size_t)r->height;
}

static gesso_image image_of(const image_reader *r)
{
    return (gesso_image){r->width, r->height, r->channels, r->pixels};
}

/* Without a profile, as Pillow does. */
static void convert_inks(image_reader *r, colour_profile profile)
{
    colour_transform *t = colour_to_srgb(profile, COLOUR_INKS);
    if (t)
        colour_apply(t, r->pixels, r->pixels, area_of(r));
    for (uint8_t *pixel = r->pixels; pixel < r->pixels + 4 * area_of(r); pixel += 4) {
        for (int k = 0; k < 3 && !t; k++)
            pixel[k] = (uint8_t)((pixel[k] * pixel[3] + 127) / 255);
        pixel[3] = 255;
    }
    colour_close(t);
}

/* The decoders have already repeated grey in three channels. */
static void convert_grey(image_reader *r, colour_profile profile)
{
    uint8_t levels[256], colours[256][3];
    colour_transform *t = colour_to_srgb(profile, COLOUR_GREY);
    if (!t)
        return;
    for (size_t i = 0; i < sizeof levels; i++)
        levels[i] = (uint8_t)i;
    colour_apply(t, levels, colours[0], sizeof levels);
    colour_close(t);
    for (size_t at = 0; at < area_of(r) * (size_t)r->channels; at += (size_t)r->channels)
        memcpy(r->pixels + at, colours[r->pixels[at + 1]], 3);
}

/* Whether the profile stays. One that is damaged is ignored, as viewers do. */
static bool convert_colours(image_reader *r, gesso_colours colours)
{
    colour_profile profile = {r->profile.data, colours == GESSO_COLOURS_IGNORED ? 0 : r->profile.bytes};
    if (r->has_inks) {
        convert_inks(r, profile);
        return false;
    }
    if (!colour_differs_from_srgb(profile)) {
        convert_grey(r, profile);
        return false;
    }
    if (colours == GESSO_COLOURS_OWN && profile.bytes <= IMAGE_MAX_PROFILE_BYTES &&
        colour_can_be_painted(profile))
        return true;
    colour_transform *t = colour_to_srgb(profile, (colour_layout)r->channels);
    if (t)
        colour_apply(t, r->pixels, r->pixels, area_of(r));
    colour_close(t);
    return false;
}

static gesso_status turn_upright(image_reader *r, gesso_error *err)
{
    if (r->orientation <= 1)
        return GESSO_OK;
    bool swapped = r->orientation >= 5;
    bool from_right = r->orientation == 2 || r->orientation == 3 || r->orientation >= 7;
    bool from_bottom =
        r->orientation == 3 || r->orientation == 4 || r->orientation == 6 || r->orientation == 7;
    int width = swapped ? r->height : r->width, height = swapped ? r->width : r->height;
    uint8_t *turned = mem_alloc(r->heap, area_of(r), (size_t)r->channels), *out = turned;
    if (!turned)
        return err_no_memory(err);
    for (int y = 0; y < height; y++) {
        for (int x = 0; x < width; x++, out += r->channels) {
            int column = swapped ? y : x, row = swapped ? x : y;
            column = from_right ? r->width - 1 - column : column;
            row = from_bottom ? r->height - 1 - row : row;
            memcpy(out, r->pixels + ((ptrdiff_t)row * r->width + column) * r->channels, (size_t)r->channels);
        }
    }
    mem_free(r->pixels);
    r->pixels = turned;
    r->width = width;
    r->height = height;
    return GESSO_OK;
}

/* Moves what the picture needs out of the reader. */
static gesso_status finish(image_reader *r, gesso_colours colours, gesso_picture **result, gesso_error *err)
{
    if (r->text.bytes > 0)
        buffer_append(&r->text, "", 1);
    if (r->text.failed || r->profile.failed)
        return err_no_memory(err);
    if (r->has_unknown_colours && colours != GESSO_COLOURS_IGNORED)
        return err_fail(
            err, GESSO_UNSUPPORTED,
            "the picture's cICP chunk names HDR or other colours that Gesso cannot convert. Save it "
            "in sRGB or Display P3.");
    bool keeps_profile = convert_colours(r, colours);
    gesso_image stored = image_of(r);
    if (r->channels == 4 && pixels_are_opaque(&stored)) {
        pixels_drop_alpha(&stored, r->pixels);
        r->channels = 3;
    }
    TRY(turn_upright(r, err));
    gesso_picture *picture = *result = mem_alloc(r->heap, 1, sizeof *picture);
    if (!picture)
        return err_no_memory(err);
    picture->image = image_of(r);
    r->pixels = NULL;
    if (keeps_profile) {
        picture->profile = r->profile.data;
        picture->profile_bytes = r->profile.bytes;
        r->profile.data = NULL;
    }
    if (r->text.bytes > 0) {
        picture->parameters = (const char *)r->text.data;
        r->text.data = NULL;
    }
    return GESSO_OK;
}

image_reader image_start_reader(mem_heap *heap, const void *data, size_t bytes, int64_t max_pixels)
{
    return (image_reader){.heap = heap,
                          .data = data,
                          .bytes = data ? bytes : 0,
                          .max_pixels = max_pixels,
                          .profile = {.heap = heap},
                          .text = {.heap = heap}};
}

gesso_status image_read_stored(image_reader *r, gesso_error *err)
{
    image_decoder *decoder;
    TRY(recognise(r->data, r->bytes, &decoder, err));
    return decoder(r, err);
}

void image_clear_reader(image_reader *r)
{
    mem_free(r->pixels);
    mem_free(r->profile.data);
    mem_free(r->text.data);
}

static gesso_status decode(mem_heap *heap, const void *data, size_t bytes, gesso_colours colours,
                           int64_t max_pixels, gesso_picture **picture, gesso_error *err)
{
    *picture = NULL;
    image_reader r = image_start_reader(heap, data, bytes, max_pixels);
    gesso_status status = image_read_stored(&r, err);
    if (status == GESSO_OK)
        status = finish(&r, colours, picture, err);
    image_clear_reader(&r);
    return status;
}

gesso_status gesso_picture_decode(const void *data, size_t bytes, gesso_colours colours, int64_t max_pixels,
                                  gesso_picture **picture, gesso_error *err)
{
    mem_heap heap = {0};
    return decode(&heap, data, bytes, colours, max_pixels, picture, err);
}

bool image_has_signature(const void *data, size_t bytes)
{
    image_decoder *decoder;
    return recognise(data, bytes, &decoder, NULL) == GESSO_OK;
}

gesso_status image_read_graph(const void *data, size_t bytes, image_graph *graph, gesso_error *err)
{
    image_reader r = image_start_reader(graph->prompt.heap, data, bytes, IMAGE_MAX_PIXELS);
    r.graph = graph;
    const gesso_status status = image_read_stored(&r, err);
    image_clear_reader(&r);
    return graph->prompt.failed || graph->workflow.failed ? err_no_memory(err) : status;
}

/* With room for no pixel, a decoder stops as soon as it knows the size. */
gesso_status gesso_picture_measure(const void *data, size_t bytes, int64_t *pixels, gesso_error *err)
{
    mem_heap heap = {0};
    gesso_error own;
    image_reader r = image_start_reader(&heap, data, bytes, 0);
    gesso_status status = image_read_stored(&r, &own);
    image_clear_reader(&r);
    *pixels = (int64_t)area_of(&r);
    return *pixels > 0 ? GESSO_OK : err_fail(err, status, "%s", own.message);
}

void gesso_picture_free(gesso_picture *picture)
{
    if (!picture)
        return;
    mem_free((void *)picture->image.pixels);
    mem_free((void *)picture->profile);
    mem_free((void *)picture->parameters);
    mem_free(picture);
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

gesso_status gesso_picture_load(const char *path, gesso_colours colours, int64_t max_pixels,
                                gesso_picture **picture, gesso_error *err)
{
    *picture = NULL;
    if (!path)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the picture's path is NULL");
    mem_heap heap = {0};
    file_reader *f;
    uint8_t *data = NULL;
    TRY(file_open(&heap, path, &f, err));
    gesso_status status = read_whole(&heap, f, &data, err);
    if (status == GESSO_OK)
        status = decode(&heap, data, (size_t)file_bytes(f), colours, max_pixels, picture, err);
    if (status != GESSO_OK && status != GESSO_IO_ERROR)
        err_prefix(err, "%s", path);
    mem_free(data);
    file_close(f);
    return status;
}

/* ---- Three channels of sRGB ---- */

static gesso_image *show_transparency(mem_heap *heap, const gesso_image *image)
{
    uint8_t *out;
    gesso_image *shown = image_create(heap, image->width, image->height, 3, &out);
    for (size_t i = 0; shown && i < (size_t)image->width * (size_t)image->height; i++)
        memset(out + 3 * i, 255 - image->pixels[4 * i + 3], 3);
    return shown;
}

/* Takes a picture that was read with this status. */
static gesso_status flatten(mem_heap *heap, gesso_status status, gesso_picture *picture, gesso_image **image,
                            gesso_image **transparency, char **parameters, gesso_error *err)
{
    uint8_t *pixels = NULL;
    gesso_image *clear = NULL;
    *image = picture ? image_create(heap, picture->image.width, picture->image.height, 3, &pixels) : NULL;
    if (*image && transparency && picture->image.channels == 4 &&
        (clear = show_transparency(heap, &picture->image)) == NULL) {
        gesso_image_free(*image);
        *image = NULL;
    }
    if (transparency)
        *transparency = clear;
    if (parameters)
        *parameters = *image ? (char *)picture->parameters : NULL;
    if (*image) {
        pixels_flatten(&picture->image, pixels);
        picture->parameters = parameters ? NULL : picture->parameters;
    }
    gesso_picture_free(picture);
    return status == GESSO_OK && !*image ? err_no_memory(err) : status;
}

gesso_status image_decode(mem_heap *heap, const void *data, size_t bytes, gesso_image **image,
                          char **parameters, gesso_error *err)
{
    gesso_picture *picture;
    gesso_status status = decode(heap, data, bytes, GESSO_COLOURS_SRGB, IMAGE_MAX_PIXELS, &picture, err);
    return flatten(heap, status, picture, image, NULL, parameters, err);
}

gesso_status gesso_image_decode_within(const void *data, size_t bytes, int64_t max_pixels,
                                       gesso_image **image, gesso_image **transparency, char **parameters,
                                       gesso_error *err)
{
    mem_heap heap = {0};
    gesso_picture *picture;
    gesso_status status = decode(&heap, data, bytes, GESSO_COLOURS_SRGB, max_pixels, &picture, err);
    return flatten(&heap, status, picture, image, transparency, parameters, err);
}

gesso_status gesso_image_decode(const void *data, size_t bytes, gesso_image **image, char **parameters,
                                gesso_error *err)
{
    return gesso_image_decode_within(data, bytes, IMAGE_MAX_PIXELS, image, NULL, parameters, err);
}

gesso_status gesso_image_load_within(const char *path, int64_t max_pixels, gesso_image **image,
                                     gesso_image **transparency, char **parameters, gesso_error *err)
{
    mem_heap heap = {0};
    gesso_picture *picture;
    gesso_status status = gesso_picture_load(path, GESSO_COLOURS_SRGB, max_pixels, &picture, err);
    return flatten(&heap, status, picture, image, transparency, parameters, err);
}

gesso_status gesso_image_load(const char *path, gesso_image **image, char **parameters, gesso_error *err)
{
    return gesso_image_load_within(path, IMAGE_MAX_PIXELS, image, NULL, parameters, err);
}
