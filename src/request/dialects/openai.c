/* The fields of OpenAI's API for images that are not simply rows of the table. */
#include "request/dialects/openai.h"

#include "base/str.h"
#include "request/dialects/fields.h"

#include <stdlib.h>

static gesso_status read_size(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    static const char digits[] = "0123456789";
    job_settings *s = &c->settings;
    const char *text;
    TRY(fields_string(f, value, &text, err));
    const size_t width_bytes = strspn(text, digits);
    const char *height = text + width_bytes + (text[width_bytes] == 'x');
    if (width_bytes == 0 || !*height || height[strspn(height, digits)]) {
        return !*text || strcmp(text, "auto") == 0
                   ? GESSO_OK
                   : fields_decline(c, "the default is used", err, "size: '%.100s' is not WIDTHxHEIGHT",
                                    text);
    }
    const char *width = str_format(&s->memory, "%.*s", (int)width_bytes, text);
    if (!width)
        return err_no_memory(err);
    TRY(settings_store(s, s, &(option_use){option_named("width"), "the width of size", width, ORIGIN_CLIENT},
                       err));
    return settings_store(
        s, s, &(option_use){option_named("height"), "the height of size", height, ORIGIN_CLIENT}, err);
}

static gesso_status read_stream(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    bool on;
    TRY(fields_bool(f, value, &on, err));
    return field_lacking(c, f, json_boolean(on), err);
}

/* These choose among the ways of OpenAI's own models. `detail` lists the values that ask for nothing. */
static gesso_status read_wish(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    const char *wish;
    TRY(fields_string(f, value, &wish, err));
    return !*wish || str_is_listed(f->detail, wish)
               ? GESSO_OK
               : fields_decline(c, "it changes nothing", err, "%s: Gesso has only [%s], and not '%.100s'",
                                f->path, f->detail, wish);
}

static gesso_status read_background(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    const char *kind;
    TRY(fields_string(f, value, &kind, err));
    if (strcmp(kind, "opaque") == 0)
        return field_option(c, f, json_true(), err);
    if (strcmp(kind, "transparent") != 0)
        return read_wish(c, &(field){f->path, NULL, "auto, opaque, transparent"}, value, err);
    if (!json_is_true(json_at(c->model->description, "paints_alpha")))
        return fields_decline(c, "it is opaque", err, "background: %s does not draw transparency",
                              json_string_at(c->model->description, "title"));
    return strcmp(c->format, "jpeg") == 0
               ? fields_decline(c, "it is white", err, "background: JPEG has no transparency")
               : GESSO_OK;
}

static const field fields[] = {
    {"model", field_model, NULL},
    {"size", read_size, NULL},
    {"output_format", field_format, NULL},
    {"output_compression", field_quality, NULL},
    {"stream", read_stream, "streaming. Poll a job of /sdcpp/v1/img_gen for previews."},
    {"quality", read_wish, "auto, standard"},
    {"style", read_wish, "vivid"},
    {"input_fidelity", read_wish, "high"},
    {"background", read_background, "plain_rgb"},
    {0},
};

static gesso_status read_settings(client_request *c, gesso_error *err)
{
    c->dialect = DIALECT_OPENAI;
    TRY(fields_read_options(c, DIALECT_OPENAI, c->body, err));
    TRY(fields_read(c, fields, c->body, err));
    if (!json_at(c->body, "prompt"))
        return err_fail(err, GESSO_BAD_ARGUMENT, "the request needs a prompt");
    return fields_read_prompt(c, err);
}

gesso_status openai_read_generation(client_request *c, gesso_error *err)
{
    TRY(read_settings(c, err));
    return client_prepare(c, err);
}

/* ---- Edits ---- */

static bool is_image(const client_part *part)
{
    return strcmp(part->name, "image") == 0 || strncmp(part->name, "image[", strlen("image[")) == 0;
}

static bool is_text(const client_part *part)
{
    for (const field *f = fields; f->path; f++)
        if (strcmp(f->path, part->name) == 0)
            return true;
    FOR_EACH_OPTION(row)
        if (row->openai && !option_names_files(row) && str_is_listed(row->openai, part->name))
            return true;
    return strcmp(part->name, "prompt") == 0;
}

static gesso_status read_texts(client_request *c, const client_part *parts, size_t count, gesso_error *err)
{

    for (const client_part *part = parts; part < parts + count; part++) {
        const char *text = part->bytes > 0 ? part->data : "";
        const bool is_set = part->bytes > 0 || strcmp(part->name, "prompt") == 0;
        if (is_text(part) && is_set &&
            (strlen(text) != part->bytes || json_object_set_new(c->body, part->name, json_string(text)) != 0))
            return err_fail(err, GESSO_BAD_ARGUMENT, "%s is not UTF-8 text", part->name);
    }
    return read_settings(c, err);
}

static gesso_status add_part(client_request *c, picture_role role, const client_part *part, gesso_error *err)
{
    return pictures_add(c, role, role == PICTURE_CLEAR_MASK && !is_image(part) ? "mask" : "image",
                        (client_file){part->data, part->bytes, false}, err);
}

/* A model that edits by reference starts from noise, unless a mask says what to keep. Any other model starts
 * from the first picture. Without a mask, a hole in that picture is one, unless transparency is asked for. */
static gesso_status read_pictures(client_request *c, const client_part *parts, size_t count, gesso_error *err)
{
    const client_part *end = parts + count, *first = NULL;
    const bool by_reference = json_is_true(json_at(c->model->description, "takes_references"));
    for (const client_part *part = parts; part < end; part++) {
        if (strcmp(part->name, "mask") == 0)
            TRY(add_part(c, PICTURE_CLEAR_MASK, part, err));
        if (is_image(part))
            TRY(add_part(c, by_reference || first ? PICTURE_REFERENCE : PICTURE_INIT, part, err));
        first = !first && is_image(part) ? part : first;
    }
    if (!first)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the request needs an image");
    const bool has_hole =
        (by_reference ? c->settings.references.pictures[0] : c->job.init_image)->image.channels == 4 &&
        strcmp(json_string_at(c->body, "background"), "transparent") != 0;
    if (has_hole && !c->job.mask)
        TRY(add_part(c, PICTURE_CLEAR_MASK, first, err));
    if (has_hole && !SETTINGS_ORIGIN(&c->settings, request.strength)) /* nothing need be left under a hole */
        TRY(settings_set_text(&c->settings, ORIGIN_CLIENT, "strength", "1", err));
    if (by_reference && c->job.mask)
        TRY(add_part(c, PICTURE_INIT, first, err));
    return pictures_honour_size(c, err);
}

gesso_status openai_read_edit(client_request *c, const client_part *parts, size_t count, gesso_error *err)
{
    settings_unset(&c->settings, "width"); /* the first picture's, whatever the server's defaults say */
    settings_unset(&c->settings, "height");
    TRY(read_texts(c, parts, count, err));
    TRY(read_pictures(c, parts, count, err));
    return client_prepare(c, err);
}
