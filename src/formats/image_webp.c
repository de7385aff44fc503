#include <stdio.h>
#include <utf8proc.h>
#include <webp/encode.h>
#include <webp/mux.h>

#include "formats/image.h"

static void append_text(image_buffer *buffer, const char *text)
{
    image_append(buffer, text, strlen(text));
}

/* What XML 1.0 cannot hold, which is most control characters and broken UTF-8, becomes U+FFFD. */
static void append_escaped(image_buffer *buffer, const char *text)
{
    for (const uint8_t *at = (const uint8_t *)text; *at;) {
        utf8proc_int32_t code;
        utf8proc_ssize_t bytes = utf8proc_iterate(at, -1, &code);
        if (code == '&' || code == '<' || code == '>' || code == '\r') {
            char reference[16];
            snprintf(reference, sizeof reference, "&#%d;", (int)code);
            append_text(buffer, reference);
        } else if ((code < ' ' && code != '\t' && code != '\n') || code == 0xFFFE || code == 0xFFFF) {
            append_text(buffer, "\xEF\xBF\xBD");
        } else {
            image_append(buffer, at, (size_t)bytes);
        }
        at += MAX(bytes, 1);
    }
}

static void append_xmp(image_buffer *buffer, const char *text)
{
    append_text(buffer, "<x:xmpmeta xmlns:x=\"adobe:ns:meta/\">"
                        "<rdf:RDF xmlns:rdf=\"http://www.w3.org/1999/02/22-rdf-syntax-ns#\">"
                        "<rdf:Description rdf:about=\"\" xmlns:exif=\"http://ns.adobe.com/exif/1.0/\">"
                        "<exif:UserComment><rdf:Alt><rdf:li xml:lang=\"x-default\">");
    append_escaped(buffer, text);
    append_text(buffer, "</rdf:li></rdf:Alt></exif:UserComment></rdf:Description></rdf:RDF></x:xmpmeta>");
}

static int on_write(const uint8_t *data, size_t bytes, const WebPPicture *picture)
{
    image_buffer *out = picture->custom_ptr;
    image_append(out, data, bytes);
    return !out->failed;
}

static gesso_status encode_pixels(const gesso_image *image, image_buffer *out, gesso_error *err)
{
    WebPConfig config;
    WebPPicture picture;
    if (!WebPConfigPreset(&config, WEBP_PRESET_DEFAULT, IMAGE_QUALITY) || !WebPPictureInit(&picture))
        return err_fail(err, GESSO_IO_ERROR, "libwebp does not match the version that Gesso was built with");
    picture.width = image->width;
    picture.height = image->height;
    picture.writer = on_write;
    picture.custom_ptr = out;
    bool imported = WebPPictureImportRGB(&picture, image->pixels, 3 * image->width);
    bool encoded = imported && WebPEncode(&config, &picture);
    WebPEncodingError code = picture.error_code;
    WebPPictureFree(&picture);
    if (encoded)
        return GESSO_OK;
    if (!imported || code == VP8_ENC_ERROR_OUT_OF_MEMORY || code == VP8_ENC_ERROR_BITSTREAM_OUT_OF_MEMORY)
        return err_no_memory(err);
    return err_fail(err, GESSO_IO_ERROR, "libwebp failed with error %d. Save the picture as PNG.", (int)code);
}

/* Rewrites the file in `out` with an XMP chunk. */
static gesso_status add_xmp(image_buffer *out, const image_buffer *xmp, gesso_error *err)
{
    WebPData plain = {out->data, out->bytes}, chunk = {xmp->data, xmp->bytes}, whole = {0};
    WebPMux *mux = WebPMuxCreate(&plain, 0);
    WebPMuxError code = mux ? WebPMuxSetChunk(mux, "XMP ", &chunk, 0) : WEBP_MUX_MEMORY_ERROR;
    if (code == WEBP_MUX_OK)
        code = WebPMuxAssemble(mux, &whole);
    WebPMuxDelete(mux);
    out->bytes = 0;
    image_append(out, whole.bytes, whole.size);
    WebPDataClear(&whole);
    if (code == WEBP_MUX_MEMORY_ERROR)
        return err_no_memory(err);
    if (code != WEBP_MUX_OK)
        return err_fail(err, GESSO_IO_ERROR, "libwebpmux failed with error %d", (int)code);
    return GESSO_OK;
}

gesso_status image_encode_webp(const gesso_image *image, const char *text, image_buffer *out,
                               gesso_error *err)
{
    TRY(encode_pixels(image, out, err));
    if (!text)
        return GESSO_OK;
    image_buffer xmp = {.heap = out->heap};
    append_xmp(&xmp, text);
    gesso_status status = add_xmp(out, &xmp, err);
    out->failed |= xmp.failed;
    mem_free(xmp.data);
    return status;
}
