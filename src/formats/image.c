#include "formats/image.h"

#include "base/file.h"

void image_append(image_buffer *buffer, const void *data, size_t bytes)
{
    if (buffer->failed || bytes == 0)
        return;
    uint8_t *larger = mem_grow(buffer->heap, buffer->data, &buffer->capacity, buffer->bytes + bytes, 1);
    buffer->failed = !larger;
    if (larger) {
        buffer->data = larger;
        memcpy(larger + buffer->bytes, data, bytes);
        buffer->bytes += bytes;
    }
}

static image_encoder *find_encoder(const char *path)
{
    static const struct {
        const char *extension;
        image_encoder *encode;
    } formats[] = {
        {".png", image_encode_png},  {".jpg", image_encode_jpeg},  {".jpeg", image_encode_jpeg},
        {".jpe", image_encode_jpeg}, {".webp", image_encode_webp},
    };
    const char *dot = strrchr(path, '.');
    char extension[8] = {0};
    for (size_t i = 0; dot && dot[i] && i < sizeof extension - 1; i++) /* tolower would follow the locale */
        extension[i] = (char)(dot[i] >= 'A' && dot[i] <= 'Z' ? dot[i] - 'A' + 'a' : dot[i]);
    for (size_t i = 0; i < COUNT(formats); i++)
        if (strcmp(extension, formats[i].extension) == 0)
            return formats[i].encode;
    return NULL;
}

static gesso_status encode(const gesso_image *image, const char *path, const char *text, image_buffer *out,
                           gesso_error *err)
{
    image_encoder *encoder = find_encoder(path);
    if (!encoder)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the name must end in .png, .jpg, .jpeg, .jpe or .webp");
    if (!image || !image->pixels)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the picture has no pixels");
    if (image->channels != 3)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the picture has %d channels, not 3", image->channels);
    if (MIN(image->width, image->height) < 1 || MAX(image->width, image->height) > IMAGE_MAX_SIDE)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the picture is %dx%d, and each side must be 1 to %d",
                        image->width, image->height, IMAGE_MAX_SIDE);
    if (text && strlen(text) > IMAGE_MAX_TEXT_BYTES)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the text is longer than the limit of %d MiB",
                        IMAGE_MAX_TEXT_BYTES >> 20);
    gesso_status status = encoder(image, text, out, err);
    if (out->failed)
        return err_no_memory(err);
    return status;
}

gesso_status image_save(mem_heap *heap, const gesso_image *image, const char *path, const char *parameters,
                        gesso_error *err)
{
    if (!path)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the picture's path is NULL");
    image_buffer out = {.heap = heap};
    gesso_status status = encode(image, path, parameters, &out, err);
    if (status == GESSO_OK)
        status = file_replace(path, out.data, (int64_t)out.bytes, err);
    else
        err_prefix(err, "cannot write %s", path);
    mem_free(out.data);
    return status;
}

gesso_status gesso_image_save(const gesso_image *image, const char *path, const char *parameters,
                              gesso_error *err)
{
    mem_heap heap = {0};
    return image_save(&heap, image, path, parameters, err);
}
