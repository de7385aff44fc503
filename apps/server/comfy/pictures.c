/* ComfyUI's routes for pictures: uploads, and /view. */
#include "base/disk.h"
#include "base/file.h"
#include "base/str.h"
#include "common/shelter.h"
#include "server/comfy/desk.h"

#include <stdlib.h>
#include <strings.h>

static const char *or_else(const char *text, const char *usual)
{
    return text && *text ? text : usual;
}

/* Encodes the colours of one picture, or else black, with the alpha of another, or else none. */
static gesso_status encode(const gesso_image *colours, const gesso_image *alpha, const char *format,
                           int quality, char **file, size_t *bytes, gesso_error *err)
{
    gesso_image mixed = colours ? *colours : *alpha;
    const size_t area = (size_t)mixed.width * (size_t)mixed.height, channels = alpha ? 4 : 3;
    uint8_t *pixels = calloc(area, channels);
    if (!pixels)
        return err_no_memory(err);
    for (size_t i = 0; i < area; i++) {
        if (colours)
            memcpy(pixels + channels * i, colours->pixels + (size_t)colours->channels * i, 3);
        if (alpha)
            pixels[4 * i + 3] = alpha->channels == 4 ? alpha->pixels[4 * i + 3] : 255;
    }
    mixed.channels = (int)channels;
    mixed.pixels = pixels;
    const gesso_status status =
        gesso_picture_encode(&(gesso_picture){.image = mixed}, format, quality, file, bytes, err);
    free(pixels);
    return status;
}

/* ---- /view ---- */

static gesso_status find_picture(exchange *x, const char *type, const char *subfolder, const char *name,
                                 char **path, gesso_error *err)
{
    TRY(gesso_comfy_picture_path(x->desk->session, or_else(type, "output"), subfolder, or_else(name, ""),
                                 path, err));
    return file_size(*path) >= 0 ? GESSO_OK : exchange_fail(x, 404, err, "there is no such picture");
}

/* `preview` is "FORMAT;QUALITY". */
static gesso_status send_converted(exchange *x, const char *path, const char *preview, const char *channel,
                                   gesso_error *err)
{
    enum { USUAL_QUALITY = 90 };
    const bool wants_alpha = strcmp(channel, "rgb") != 0,
               wants_colours = preview || strcmp(channel, "a") != 0;
    const char *format = !preview                                                     ? "png"
                         : util_starts_with(preview, "jpeg") && !strchr(channel, 'a') ? "jpeg"
                                                                                      : "webp";
    const long quality =
        preview && strchr(preview, ';') ? strtol(strchr(preview, ';') + 1, NULL, 10) : USUAL_QUALITY;
    gesso_picture *picture;
    char *file;
    size_t bytes;
    TRY(exchange_begin(x, TASK_PLAN, err));
    TRY(exchange_read_picture(x, path, GESSO_COLOURS_IGNORED, &picture, err));
    const gesso_status status = encode(wants_colours ? &picture->image : NULL,
                                       wants_alpha && strcmp(format, "jpeg") != 0 ? &picture->image : NULL,
                                       format, (int)MIN(MAX(quality, 1), 100), &file, &bytes, err);
    gesso_picture_free(picture);
    return status == GESSO_OK ? exchange_send_bytes(x, file, bytes, exchange_type_of(format), err) : status;
}

/* The folders may hold anything, and only pictures are given out. */
static gesso_status send_picture(exchange *x, const char *path, gesso_error *err)
{
    const char *preview = exchange_query(x, "preview"), *channel = or_else(exchange_query(x, "channel"), "");
    const char *type = exchange_type_of(strrchr(file_base_name(path), '.') ? strrchr(path, '.') + 1 : "");
    if (preview || str_is_listed("rgb, a", channel) ||
        !str_is_listed("image/png, image/jpeg, image/webp", type))
        return send_converted(x, path, preview, channel, err);
    return exchange_send_file(x, path, type, err);
}

static gesso_status view(exchange *x, gesso_error *err)
{
    char *path = NULL;
    gesso_status status = find_picture(x, exchange_query(x, "type"), exchange_query(x, "subfolder"),
                                       exchange_query(x, "filename"), &path, err);
    if (status == GESSO_OK)
        status = send_picture(x, path, err);
    gesso_free(path);
    return status;
}

/* ---- Uploads ---- */

typedef struct upload {
    body_form form;
    const char *type, *subfolder, *name;
    const char *data;
    size_t bytes;
    char *own_data, *path, *original;
    char stored_name[NAME_MAX + 32];
} upload;

static const client_part *part_named(const upload *u, const char *name)
{
    for (size_t i = 0; i < u->form.count; i++)
        if (strcmp(u->form.parts[i].name, name) == 0)
            return &u->form.parts[i];
    return NULL;
}

static const char *field(const upload *u, const char *name, const char *usual)
{
    return or_else(part_named(u, name) ? part_named(u, name)->data : NULL, usual);
}

static gesso_status read_upload(exchange *x, upload *u, gesso_error *err)
{
    char whole[PATH_MAX];
    TRY(body_parse_form(x->connection, x->body, x->bytes, &u->form, err));
    const client_part *image = part_named(u, "image");
    if (!image || !image->file_name)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the form needs a file named \"image\"");
    u->type = field(u, "type", "input");
    u->subfolder = field(u, "subfolder", "");
    u->name = image->file_name;
    u->data = image->data;
    u->bytes = image->bytes;
    snprintf(whole, sizeof whole, "%s%s%s", u->subfolder,
             *u->subfolder && !file_is_separator(u->subfolder[strlen(u->subfolder) - 1]) ? "/" : "", u->name);
    if (!folders_can_count(whole) || file_base_name(u->name) != u->name ||
        strchr(u->name, ']') == u->name + strlen(u->name) - 1)
        return err_fail(err, GESSO_BAD_ARGUMENT, "'%.300s' is not a plain name inside the folder", whole);
    return gesso_picture_measure(u->data, u->bytes, &(int64_t){0}, err);
}

static bool holds(const char *path, const char *data, size_t bytes)
{
    mem_arena memory = {.heap = &(mem_heap){0}};
    char *old;
    const bool is_same = file_size(path) == (int64_t)bytes &&
                         file_read_whole(&memory, path, (int64_t)bytes, &old, &bytes, NULL) == GESSO_OK &&
                         memcmp(old, data, bytes) == 0;
    mem_arena_clear(&memory);
    return is_same;
}

/* Needs the lock. A name that is taken by other bytes becomes "a (1).png". */
static gesso_status store(exchange *x, upload *u, gesso_error *err)
{
    desk *d = x->desk;
    const char *extension = strrchr(u->name, '.') ? strrchr(u->name, '.') : u->name + strlen(u->name);
    const bool overwrites = str_is_listed("true, 1", field(u, "overwrite", ""));
    snprintf(u->stored_name, sizeof u->stored_name, "%s", u->name);
    for (int number = 1;; number++) {
        TRY(gesso_comfy_picture_path(d->session, u->type, u->subfolder, u->stored_name, &u->path, err));
        if (holds(u->path, u->data, u->bytes))
            return GESSO_OK;
        if (overwrites || !shelter_is_taken(u->path))
            break;
        gesso_free(u->path);
        u->path = NULL;
        snprintf(u->stored_name, sizeof u->stored_name, "%.*s (%d)%s", (int)(extension - u->name), u->name,
                 number, extension);
    }
    const bool is_temp = strcmp(u->type, "temp") == 0;
    const char *folder = is_temp                         ? d->folders.temp
                         : strcmp(u->type, "input") == 0 ? d->folders.input
                                                         : d->folders.output;
    x->code = 507;
    TRY(folders_check_room(folder, DESK_MOST_INPUT_MIB, (int64_t)u->bytes, err));
    x->code = 0;
    TRY(shelter_make_folders(u->path, err));
    TRY(file_replace(u->path, u->data, (int64_t)u->bytes, err));
    if (is_temp)
        folders_count_temp(d, u->subfolder, u->stored_name);
    return GESSO_OK;
}

/* The upload's alpha goes onto the picture that `original_ref` names. */
static gesso_status apply_mask(exchange *x, upload *u, gesso_error *err)
{
    gesso_picture *original = NULL, *mask = NULL;
    const char *reference = field(u, "original_ref", "");
    TRY(json_load_wide("original_ref", reference, strlen(reference), &x->json, err));
    TRY(find_picture(x, json_string_at(x->json, "type"), json_string_at(x->json, "subfolder"),
                     json_string_at(x->json, "filename"), &u->original, err));
    TRY(exchange_begin(x, TASK_PLAN, err));
    TRY(exchange_read_picture(x, u->original, GESSO_COLOURS_IGNORED, &original, err));
    gesso_status status = exchange_decode(x, u->data, u->bytes, GESSO_COLOURS_IGNORED, &mask, err);
    if (status == GESSO_OK &&
        (mask->image.width != original->image.width || mask->image.height != original->image.height))
        status =
            err_fail(err, GESSO_BAD_ARGUMENT, "the mask is %dx%d, and its picture %dx%d", mask->image.width,
                     mask->image.height, original->image.width, original->image.height);
    if (status == GESSO_OK)
        status = encode(&original->image, &mask->image, "png", 100, &u->own_data, &u->bytes, err);
    u->data = u->own_data;
    gesso_picture_free(original);
    gesso_picture_free(mask);
    return status;
}

static gesso_status take_upload(exchange *x, bool is_mask, gesso_error *err)
{
    upload u = {0};
    gesso_status status = read_upload(x, &u, err);
    if (status == GESSO_OK && is_mask)
        status = apply_mask(x, &u, err);
    if (status == GESSO_OK) {
        pthread_mutex_lock(&x->desk->files_lock);
        status = store(x, &u, err);
        pthread_mutex_unlock(&x->desk->files_lock);
    }
    if (status == GESSO_OK)
        status = desk_answer(x,
                             json_pack("{s:o, s:o, s:s}", "name", json_text(u.stored_name), "subfolder",
                                       json_text(u.subfolder), "type", u.type),
                             err);
    body_form_clear(&u.form);
    gesso_free(u.own_data);
    gesso_free(u.path);
    gesso_free(u.original);
    return status;
}

static gesso_status upload_image(exchange *x, gesso_error *err)
{
    return take_upload(x, false, err);
}

static gesso_status upload_mask(exchange *x, gesso_error *err)
{
    return take_upload(x, true, err);
}

const route comfy_picture_routes[] = {
    {"GET", "/view", view, 0, NULL},
    {"POST", "/upload/image", upload_image, 0, NULL},
    {"POST", "/upload/mask", upload_mask, 0, NULL},
    {0},
};
