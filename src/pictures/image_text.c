/* Text and orientation in pictures' metadata: plain strings, EXIF and XMP. */
#include <libexif/exif-data.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#undef MIN /* libexif leaks them */
#undef MAX
#include "base/utf8.h"
#include "pictures/image_read.h"

enum { REPLACEMENT = 0xFFFD, CHARSET_BYTES = 8 };

static void append_text(byte_buffer *out, const char *text)
{
    buffer_append(out, text, strlen(text));
}

static void append_character(byte_buffer *out, int32_t code)
{
    uint8_t bytes[4];
    code = code != 0 && utf8proc_codepoint_valid(code) ? code : REPLACEMENT;
    buffer_append(out, bytes, (size_t)utf8proc_encode_char(code, bytes));
}

/* Broken UTF-8 gives U+FFFD for each byte. */
static int32_t next_character(const char **text)
{
    utf8proc_int32_t code;
    utf8proc_ssize_t bytes = utf8proc_iterate((const uint8_t *)*text, -1, &code);
    *text += MAX(bytes, 1);
    return bytes > 0 ? code : REPLACEMENT;
}

void image_set_text(image_reader *r, const void *text, size_t bytes)
{
    const uint8_t *start = text, *end = bytes > 0 ? memchr(text, 0, bytes) : NULL;
    bytes = end ? (size_t)(end - start) : bytes;
    r->text.bytes = 0;
    if (utf8_is_text(text, bytes))
        buffer_append(&r->text, text, bytes);
    else
        for (size_t i = 0; i < bytes; i++)
            append_character(&r->text, start[i]);
}

void image_offer_graph(image_reader *r, const char *name, size_t name_bytes, const char *text, size_t bytes)
{
    const bool is_prompt = name_bytes == strlen("prompt") && strncasecmp(name, "prompt", name_bytes) == 0;
    if (!r->graph ||
        !(is_prompt || (name_bytes == strlen("workflow") && strncasecmp(name, "workflow", name_bytes) == 0)))
        return;
    byte_buffer *out = is_prompt ? &r->graph->prompt : &r->graph->workflow;
    const char *end = memchr(text, 0, bytes);
    out->bytes = 0;
    buffer_append(out, text, end ? (size_t)(end - text) : bytes);
}

/* ---- EXIF. A UserComment is 8 bytes that name its character set, then the text. ---- */

/* piexif writes big-endian text whatever the block's order, so the zero halves of ASCII letters decide. */
static ExifByteOrder order_of(const uint8_t *units, size_t count, ExifByteOrder block_order)
{
    long lean = 0;
    for (size_t i = 0; i < count; i++)
        lean += (units[2 * i] == 0) - (units[2 * i + 1] == 0);
    uint16_t mark = count > 0 ? exif_get_short(units, EXIF_BYTE_ORDER_MOTOROLA) : 0;
    if (mark == 0xFEFF || mark == 0xFFFE)
        lean = mark == 0xFEFF ? 1 : -1;
    if (lean == 0)
        return block_order;
    return lean > 0 ? EXIF_BYTE_ORDER_MOTOROLA : EXIF_BYTE_ORDER_INTEL;
}

static void append_utf16(byte_buffer *out, const uint8_t *units, size_t count, ExifByteOrder order)
{
    for (size_t i = 0; i < count; i++) {
        int32_t code = exif_get_short(units + 2 * i, order);
        int32_t next = i + 1 < count ? exif_get_short(units + 2 * i + 2, order) : 0;
        if (code == 0)
            return;
        if (code >> 10 == 0xD800 >> 10 && next >> 10 == 0xDC00 >> 10) {
            code = 0x10000 + ((code & 0x3FF) << 10) + (next & 0x3FF);
            i++;
        }
        if (i > 0 || code != 0xFEFF)
            append_character(out, code);
    }
}

/* As cameras leave it. */
static bool is_blank(const uint8_t *text, size_t bytes)
{
    while (bytes > 0 && (text[bytes - 1] == ' ' || text[bytes - 1] == 0))
        bytes--;
    return bytes == 0;
}

static void read_comment(image_reader *r, const ExifEntry *comment, ExifByteOrder order)
{
    const uint8_t *text = comment->data + CHARSET_BYTES;
    size_t bytes = comment->size - CHARSET_BYTES;
    if (is_blank(text, bytes))
        return;
    if (memcmp(comment->data, "UNICODE", CHARSET_BYTES) == 0) {
        r->text.bytes = 0;
        append_utf16(&r->text, text, bytes / 2, order_of(text, bytes / 2, order));
    } else if (comment->data[CHARSET_BYTES - 1] == 0) {
        image_set_text(r, text, bytes);
    } else { /* some writers name no character set */
        image_set_text(r, comment->data, comment->size);
    }
}

static void read_tags(image_reader *r, ExifData *tags)
{
    ExifByteOrder order = exif_data_get_byte_order(tags);
    const ExifEntry *turn = exif_content_get_entry(tags->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    if (turn && turn->data && (turn->format == EXIF_FORMAT_SHORT || turn->format == EXIF_FORMAT_LONG)) {
        ExifLong value = turn->format == EXIF_FORMAT_SHORT ? exif_get_short(turn->data, order)
                                                           : exif_get_long(turn->data, order);
        r->orientation = value <= 8 ? (int)value : 0;
    }
    const ExifEntry *comment = exif_content_get_entry(tags->ifd[EXIF_IFD_EXIF], EXIF_TAG_USER_COMMENT);
    if (comment && comment->data && comment->size > CHARSET_BYTES)
        read_comment(r, comment, order);
    for (ExifTag tag = EXIF_TAG_DOCUMENT_NAME; tag <= EXIF_TAG_MODEL; tag++) { /* ComfyUI's "prompt:{...}" */
        const ExifEntry *entry = exif_content_get_entry(tags->ifd[EXIF_IFD_0], tag);
        const char *text = entry ? (const char *)entry->data : NULL,
                   *colon = text ? memchr(text, ':', entry->size) : NULL;
        if (colon)
            image_offer_graph(r, text, (size_t)(colon - text), colon + 1,
                              entry->size - (size_t)(colon + 1 - text));
    }
}

gesso_status image_read_exif(image_reader *r, const uint8_t *exif, size_t bytes, gesso_error *err)
{
    byte_buffer block = {.heap = r->heap}; /* libexif needs the heading, which only JPEG is sure to have */
    if (bytes < IMAGE_EXIF_HEADING_BYTES || memcmp(exif, IMAGE_EXIF_HEADING, IMAGE_EXIF_HEADING_BYTES) != 0)
        buffer_append(&block, IMAGE_EXIF_HEADING, IMAGE_EXIF_HEADING_BYTES);
    buffer_append(&block, exif, MIN(bytes, IMAGE_MAX_SEGMENT_BYTES));
    ExifData *tags = block.failed ? NULL : exif_data_new();
    gesso_status status = tags ? GESSO_OK : err_no_memory(err);
    if (tags) {
        exif_data_unset_option(tags, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION); /* it rewrites comments */
        exif_data_load_data(tags, block.data, (unsigned)block.bytes);
        read_tags(r, tags);
        exif_data_unref(tags);
    }
    mem_free(block.data);
    return status;
}

static void append_big_endian(byte_buffer *out, uint32_t value, size_t bytes)
{
    uint8_t stored[4];
    exif_set_long(stored, EXIF_BYTE_ORDER_MOTOROLA, value);
    buffer_append(out, stored + 4 - bytes, bytes);
}

/* A directory of one entry, with none after it: 18 bytes. */
static void append_directory(byte_buffer *out, ExifTag tag, ExifFormat format, size_t count, uint32_t value)
{
    append_big_endian(out, 1, 2);
    append_big_endian(out, tag, 2);
    append_big_endian(out, format, 2);
    append_big_endian(out, (uint32_t)count, 4);
    append_big_endian(out, value, 4);
    append_big_endian(out, 0, 4);
}

/* Other readers keep a byte-order mark as text, so there is one only where read_comment would otherwise go
 * wrong: U+4E00, for one, is an "N" in the other order. */
static bool needs_mark(const uint8_t *units, size_t bytes)
{
    return bytes > 0 && (order_of(units, bytes / 2, EXIF_BYTE_ORDER_MOTOROLA) != EXIF_BYTE_ORDER_MOTOROLA ||
                         exif_get_short(units, EXIF_BYTE_ORDER_MOTOROLA) == 0xFEFF || is_blank(units, bytes));
}

void image_write_exif(byte_buffer *out, const char *text)
{
    byte_buffer units = {.heap = out->heap};
    while (*text) {
        uint32_t code = (uint32_t)next_character(&text);
        if (code > 0xFFFF)
            append_big_endian(&units, 0xD800 + ((code - 0x10000) >> 10), 2);
        append_big_endian(&units, code > 0xFFFF ? 0xDC00 + (code & 0x3FF) : code, 2);
    }
    size_t heading_bytes = CHARSET_BYTES + (needs_mark(units.data, units.bytes) ? 2 : 0);
    out->failed |= units.failed;
    buffer_append(out, IMAGE_EXIF_HEADING "MM\0*\0\0\0\x08", IMAGE_EXIF_HEADING_BYTES + 8);
    append_directory(out, EXIF_TAG_EXIF_IFD_POINTER, EXIF_FORMAT_LONG, 1, 8 + 18);
    append_directory(out, EXIF_TAG_USER_COMMENT, EXIF_FORMAT_UNDEFINED, heading_bytes + units.bytes,
                     8 + 2 * 18);
    buffer_append(out, "UNICODE\0\xFE\xFF", heading_bytes);
    buffer_append(out, units.data, units.bytes);
    mem_free(units.data);
}

/* ---- XMP ---- */

#define XMP_COMMENT "<exif:UserComment><rdf:Alt><rdf:li xml:lang=\"x-default\">"

/* What XML 1.0 cannot hold, which is most control characters and broken UTF-8, becomes U+FFFD. */
void image_write_xmp(byte_buffer *out, const char *text)
{
    append_text(out,
                "<x:xmpmeta xmlns:x=\"adobe:ns:meta/\">"
                "<rdf:RDF xmlns:rdf=\"http://www.w3.org/1999/02/22-rdf-syntax-ns#\">"
                "<rdf:Description rdf:about=\"\" xmlns:exif=\"http://ns.adobe.com/exif/1.0/\">" XMP_COMMENT);
    while (*text) {
        int32_t code = next_character(&text);
        if (code == '&' || code == '<' || code == '>' || code == '\r') {
            char reference[16];
            snprintf(reference, sizeof reference, "&#%d;", (int)code);
            append_text(out, reference);
        } else {
            bool barred = (code < ' ' && code != '\t' && code != '\n') || code == 0xFFFE || code == 0xFFFF;
            append_character(out, barred ? REPLACEMENT : code);
        }
    }
    append_text(out, "</rdf:li></rdf:Alt></exif:UserComment></rdf:Description></rdf:RDF></x:xmpmeta>");
}

static int32_t next_xml_character(const char **text)
{
    static const char *const names[] = {"&amp;", "&lt;", "&gt;", "&quot;", "&apos;"};
    for (size_t i = 0; **text == '&' && i < COUNT(names); i++) {
        if (util_starts_with(*text, names[i])) {
            *text += strlen(names[i]);
            return "&<>\"'"[i];
        }
    }
    if (util_starts_with(*text, "&#")) {
        char *end;
        unsigned long code = (*text)[2] == 'x' ? strtoul(*text + 3, &end, 16) : strtoul(*text + 2, &end, 10);
        if (*end == ';') {
            *text = end + 1;
            return (int32_t)MIN(code, INT32_MAX);
        }
    }
    return next_character(text);
}

/* Finds the elements as Gesso and stable-diffusion.cpp spell them. */
void image_read_xmp(image_reader *r, const uint8_t *xmp, size_t bytes)
{
    static const char *const openings[] = {XMP_COMMENT, "<sdcpp:parameters>"};
    byte_buffer packet = {.heap = r->heap};
    buffer_append(&packet, xmp, bytes);
    buffer_append(&packet, "", 1);
    r->text.failed |= packet.failed;
    for (size_t i = 0; i < COUNT(openings) && !packet.failed; i++) {
        const char *at = strstr((const char *)packet.data, openings[i]);
        if (!at)
            continue;
        r->text.bytes = 0;
        for (at += strlen(openings[i]); *at && *at != '<';)
            append_character(&r->text, next_xml_character(&at));
    }
    mem_free(packet.data);
}
