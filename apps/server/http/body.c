#include "server/http/body.h"

#include "server/server.h"

#include <microhttpd.h>
#include <nettle/base64.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool body_append(char **block, size_t *bytes, size_t *capacity, const char *data, size_t more)
{
    if (*bytes + more >= *capacity) {
        const size_t larger = *bytes + more + *bytes / 2 + 1;
        char *moved = realloc(*block, larger);
        if (!moved)
            return false;
        *block = moved;
        *capacity = larger;
    }
    if (more > 0)
        memcpy(*block + *bytes, data, more);
    *bytes += more;
    (*block)[*bytes] = '\0';
    return true;
}

/* A part comes in pieces. The reader is given the whole body at once, so only an empty part has an empty one.
 */
static enum MHD_Result on_piece(void *user, enum MHD_ValueKind kind, const char *name, const char *file_name,
                                const char *type, const char *encoding, const char *data, uint64_t offset,
                                size_t bytes)
{
    (void)kind, (void)type, (void)encoding;
    body_form *form = user;
    if (!name)
        return MHD_NO;
    client_part *part = &form->parts[form->count ? form->count - 1 : 0];
    if (form->count == 0 || offset == 0) {
        if (form->count == SERVER_MOST_PARTS)
            return MHD_NO;
        part = &form->parts[form->count++];
        part->name = strdup(name);
        part->file_name = file_name ? strdup(file_name) : NULL;
    }
    return part->name && body_append(&part->data, &part->bytes, &part->capacity, data, bytes) ? MHD_YES
                                                                                              : MHD_NO;
}

gesso_status body_parse_form(struct MHD_Connection *connection, const char *data, size_t bytes,
                             body_form *form, gesso_error *err)
{
    enum { BUFFER_BYTES = 1 << 14 };
    static const char wanted[] = MHD_HTTP_POST_ENCODING_MULTIPART_FORMDATA;
    const char *type = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_CONTENT_TYPE);
    form->parts = calloc(SERVER_MOST_PARTS, sizeof *form->parts);
    if (!form->parts)
        return err_no_memory(err);
    struct MHD_PostProcessor *reader =
        type && strncasecmp(type, wanted, strlen(wanted)) == 0
            ? MHD_create_post_processor(connection, BUFFER_BYTES, on_piece, form)
            : NULL;
    if (!reader)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the body must be %s, with a boundary", wanted);
    const bool read = MHD_post_process(reader, data, bytes) == MHD_YES;
    if (MHD_destroy_post_processor(reader) != MHD_YES || !read)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "the form is malformed, cut short, or has more than %d parts", SERVER_MOST_PARTS);
    return GESSO_OK;
}

void body_form_clear(body_form *form)
{
    for (size_t i = 0; i < form->count; i++) {
        free(form->parts[i].name);
        free(form->parts[i].file_name);
        free(form->parts[i].data);
    }
    free(form->parts);
    *form = (body_form){0};
}

char *body_to_base64(const void *data, size_t bytes)
{
    const size_t length = BASE64_ENCODE_RAW_LENGTH(bytes);
    char *text = malloc(length + 1);
    if (text) {
        base64_encode_raw(text, bytes, data);
        text[length] = '\0';
    }
    return text;
}

/* Padding may be left out, as stable-diffusion.cpp allows. */
gesso_status body_from_base64(const char *text, char **data, size_t *bytes, gesso_error *err)
{
    const char *comma = strchr(text, ',');
    text = comma ? comma + 1 : text;
    const size_t length = strlen(text);
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    *data = malloc(BASE64_DECODE_LENGTH(length) + 1);
    if (!*data)
        return err_no_memory(err);
    if (base64_decode_update(&decoder, bytes, (uint8_t *)*data, length, text)) {
        (*data)[*bytes] = '\0';
        return GESSO_OK;
    }
    free(*data);
    *data = NULL;
    return err_fail(err, GESSO_BAD_ARGUMENT, "the text is not base64");
}
