/* The pictures of a request. One that is sent is used or refused, never skipped. */
#include "request/dialects/fields.h"

#include <string.h>

gesso_status pictures_add(client_request *c, picture_role role, const char *name, client_file file,
                          gesso_error *err)
{
    job_settings *s = &c->settings;
    if (role == PICTURE_REFERENCE && !s->references.pictures[0])
        s->references.count = 0; /* a request's replace the server's */
    if (role == PICTURE_REFERENCE && s->references.count == SETTINGS_MOST_REFERENCES)
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s takes at most %d pictures", name,
                        SETTINGS_MOST_REFERENCES);
    gesso_picture *picture = NULL;
    const gesso_picture **slot;
    const gesso_colours colours = role == PICTURE_INIT        ? GESSO_COLOURS_OWN
                                  : role == PICTURE_REFERENCE ? GESSO_COLOURS_SRGB
                                                              : GESSO_COLOURS_IGNORED;
    if (c->decode(c->user, file, settings_colours(s, colours), &picture, err) != GESSO_OK)
        return err_blame(err, "%s", name);
    TRY(prepared_keep(&c->job, picture, err));
    if (role == PICTURE_INIT) {
        slot = &c->job.init_image;
        s->init_image = name;
    } else if (role == PICTURE_REFERENCE) {
        slot = &s->references.pictures[s->references.count];
        s->references.items[s->references.count++] = name;
    } else {
        slot = &c->job.mask;
        s->mask = name;
    }

    *slot = picture;
    const bool has_hole = role == PICTURE_CLEAR_MASK && picture->image.channels == 4;
    return has_hole ? settings_set_text(s, ORIGIN_USER, "mask_reading", "hole", err) : GESSO_OK;
}

gesso_status pictures_honour_size(client_request *c, gesso_error *err)
{
    job_settings *s = &c->settings;
    const gesso_request *asked = &s->request;
    if (!c->job.init_image || !c->job.mask || SETTINGS_ORIGIN(s, request.mask_resize))
        return GESSO_OK;
    const gesso_image *init = &c->job.init_image->image;
    const bool has_other_size =
        (asked->width && asked->width != init->width) || (asked->height && asked->height != init->height);
    const bool resizes = (has_other_size && !asked->only_masked) || prepared_shapes_differ(&c->job);
    return resizes ? settings_set(s, ORIGIN_CLIENT, "mask_resize", json_true(), err) : GESSO_OK;
}

static gesso_status read_file(const field *f, const json_t *value, client_file *file, gesso_error *err)
{
    *file = (client_file){json_string_value(value), json_string_length(value), true};
    return file->data
               ? GESSO_OK
               : err_fail(err, GESSO_BAD_ARGUMENT, "%s needs a picture as one string of base64", f->path);
}

static gesso_status add_base64(client_request *c, picture_role role, const field *f, const json_t *value,
                               gesso_error *err)
{
    client_file file;
    TRY(read_file(f, value, &file, err));
    if (role != PICTURE_REFERENCE && file.bytes == 0)
        return GESSO_OK; /* how clients say that there is none */
    return pictures_add(c, role, f->path, file, err);
}

gesso_status field_init(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    return add_base64(c, PICTURE_INIT, f, value, err);
}

gesso_status field_mask(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    return add_base64(c, PICTURE_MASK, f, value, err);
}

gesso_status field_references(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    if (!json_is_array(value))
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s needs a list of pictures", f->path);
    for (size_t i = 0; i < json_array_size(value); i++)
        TRY(add_base64(c, PICTURE_REFERENCE, f, json_array_get(value, i), err));
    return GESSO_OK;
}

gesso_status pictures_add_listed(client_request *c, const char *option_name, const char *name,
                                 const json_t *value, gesso_colours colours, gesso_error *err)
{
    job_settings *s = &c->settings;
    const option *row = option_named(option_name);
    settings_list *list = (settings_list *)settings_field(s, row);
    client_file file;
    gesso_picture *picture = NULL;
    TRY(read_file(&(field){.path = name}, value, &file, err));
    TRY(settings_store(s, s, &(option_use){row, name, name, ORIGIN_CLIENT}, err));
    if (c->decode(c->user, file, settings_colours(s, colours), &picture, err) != GESSO_OK)
        return err_blame(err, "%s", name);
    TRY(prepared_keep(&c->job, picture, err));
    list->pictures[list->count - 1] = picture;
    return GESSO_OK;
}

gesso_status field_listed_pictures(client_request *c, const field *f, const json_t *value, gesso_error *err)
{
    if (json_is_string(value) && json_string_length(value) == 0)
        return GESSO_OK; /* how clients say that there is none */
    for (size_t i = 0; i < (json_is_array(value) ? json_array_size(value) : 1); i++)
        TRY(pictures_add_listed(c, f->detail, f->path,
                                json_is_array(value) ? json_array_get(value, i) : value, GESSO_COLOURS_SRGB,
                                err));
    return GESSO_OK;
}

gesso_status pictures_read_text(client_request *c, const field *f, const json_t *value, char **text,
                                gesso_error *err)
{
    client_file file;
    gesso_picture *picture = NULL;
    TRY(read_file(f, value, &file, err));
    const gesso_status status = c->decode(c->user, file, GESSO_COLOURS_IGNORED, &picture, err);
    if (picture) { /* the text becomes the caller's */
        *text = (char *)picture->parameters;
        picture->parameters = NULL;
    }
    gesso_picture_free(picture);

    return status == GESSO_OK ? status : err_blame(err, "%s", f->path);
}
