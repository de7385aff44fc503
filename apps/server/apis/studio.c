/* The routes of the page's gallery and of its view of the queue. */
#include "base/file.h"
#include "base/str.h"
#include "common/shelter.h"
#include "server/comfy/desk.h"
#include "server/gallery/gallery.h"

#include <stdlib.h>

enum { THUMBNAIL_SIDE = 256, THUMBNAIL_QUALITY = 80, USUAL_PAGE = 200 };

/* ---- The gallery ---- */

static gesso_status check_gallery(exchange *x, gesso_error *err)
{
    return x->user->folder && x->desk ? GESSO_OK : exchange_fail(x, 404, err, "this server keeps no gallery");
}

static gesso_status take_turn(exchange *x, route_handler *handle, gesso_error *err)
{
    TRY(check_gallery(x, err));
    pthread_mutex_lock(&x->user->gallery_lock);
    const gesso_status status = handle(x, err);
    pthread_mutex_unlock(&x->user->gallery_lock);
    x->code = status == GESSO_IO_ERROR ? 500 : x->code;
    return status;
}

static gesso_status search(exchange *x, gesso_error *err)
{
    long long offset = 0, limit = USUAL_PAGE;
    TRY(exchange_query_number(x, "offset", &offset, err));
    TRY(exchange_query_number(x, "limit", &limit, err));
    const char *words = exchange_query(x, "q");
    const gallery_query query = {words ? words : "", exchange_query_is(x, "starred", false), offset <= 0,
                                 MAX(offset, 0), MIN(MAX(limit, 0), GALLERY_MOST_NAMES)};
    return gallery_search(x->user->folder, &query, &x->answer, err);
}

static gesso_status list_pictures(exchange *x, gesso_error *err)
{
    return take_turn(x, search, err);
}

static gesso_status find_picture(exchange *x, const char **name, const char **path, gesso_error *err)
{
    TRY(check_gallery(x, err));
    *name = exchange_query(x, "name");
    *path = *name && gallery_is_name(*name) ? file_inside(&x->memory, x->user->folder, *name) : NULL;
    return *path && file_size(*path) >= 0 ? GESSO_OK
                                          : exchange_fail(x, 404, err, "the gallery has no such picture");
}

static gesso_status send_picture(exchange *x, gesso_error *err)
{
    const char *name, *path;
    TRY(find_picture(x, &name, &path, err));
    return exchange_send_file(x, path, exchange_type_of(strrchr(name, '.') + 1), err);
}

static gesso_status make_thumbnail(exchange *x, const char *path, char **file, size_t *bytes,
                                   gesso_error *err)
{
    gesso_picture *picture;
    gesso_image *small = NULL;
    TRY(exchange_begin(x, TASK_PLAN, err));
    TRY(exchange_read_picture(x, path, GESSO_COLOURS_SRGB, &picture, err));
    gesso_status status = gesso_image_shrink(&picture->image, THUMBNAIL_SIDE, &small, err);
    if (status == GESSO_OK)
        status = gesso_image_encode(small, "webp", THUMBNAIL_QUALITY, NULL, file, bytes, err);
    gesso_image_free(small);
    gesso_picture_free(picture);
    return status;
}

static gesso_status send_thumbnail(exchange *x, gesso_error *err)
{
    const char *name, *path;
    char *file;
    size_t bytes;
    TRY(find_picture(x, &name, &path, err));
    const int64_t written = gallery_written(path, &(int64_t){0});
    pthread_mutex_lock(&x->user->gallery_lock);
    gallery_recall_thumbnail(x->user->folder, name, written, &file, &bytes);
    pthread_mutex_unlock(&x->user->gallery_lock);
    if (!file) {
        TRY(make_thumbnail(x, path, &file, &bytes, err));
        pthread_mutex_lock(&x->user->gallery_lock);
        gallery_keep_thumbnail(x->user->folder, name, written, file, bytes);
        pthread_mutex_unlock(&x->user->gallery_lock);
    }
    return exchange_send_bytes(x, file, bytes, "image/webp", err);
}

static gesso_status read_names(const exchange *x, const json_t **names, gesso_error *err)
{
    *names = json_object_get(x->json, "names");
    return json_array_size(*names) > 0 && json_array_size(*names) <= GALLERY_MOST_NAMES
               ? GESSO_OK
               : err_fail(err, GESSO_BAD_ARGUMENT, "names needs a list of 1 to %d pictures",
                          GALLERY_MOST_NAMES);
}

static gesso_status star(exchange *x, gesso_error *err)
{
    const json_t *names;
    TRY(read_names(x, &names, err));
    for (size_t i = 0; i < json_array_size(names); i++)
        TRY(gallery_star(x->user->folder, json_string_value(json_array_get(names, i)),
                         !json_is_false(json_object_get(x->json, "starred")), err));
    return GESSO_OK;
}

static gesso_status trash(exchange *x, gesso_error *err)
{
    char ticket[GALLERY_TICKET_BYTES];
    const json_t *names;
    TRY(read_names(x, &names, err));
    TRY(gallery_delete(x->user->folder, names, ticket, err));
    return exchange_answer(x, json_pack("{s:s}", "ticket", ticket), err);
}

static gesso_status untrash(exchange *x, gesso_error *err)
{
    return gallery_undelete(x->user->folder, json_string_at(x->json, "ticket"), err);
}

static gesso_status star_pictures(exchange *x, gesso_error *err)
{
    return take_turn(x, star, err);
}

static gesso_status delete_pictures(exchange *x, gesso_error *err)
{
    return take_turn(x, trash, err);
}

static gesso_status undelete_pictures(exchange *x, gesso_error *err)
{
    return take_turn(x, untrash, err);
}

/* The archive has a name only while it is written. */
static gesso_status export_pictures(exchange *x, gesso_error *err)
{
    char path[PATH_MAX];
    const json_t *names;
    TRY(check_gallery(x, err));
    TRY(read_names(x, &names, err));
    const char *beside = file_inside(&x->memory, x->user->folder, "export.zip");
    TRY(beside ? shelter_waiting_name(beside, path, err) : err_no_memory(err));
    gesso_status status = gallery_export(x->user->folder, names, path, err);
    if (status == GESSO_OK)
        status = exchange_send_file(x, path, "application/zip", err);
    os_remove_file(path);
    return status;
}

/* For a grid's sheet, which the page draws. */
static gesso_status add_picture(exchange *x, gesso_error *err)
{
    char path[PATH_MAX], *data, *file = NULL;
    size_t bytes;
    gesso_picture *picture = NULL;
    TRY(check_gallery(x, err));
    TRY(exchange_begin(x, TASK_PLAN, err));
    TRY(body_from_base64(json_string_at(x->json, "image"), &data, &bytes, err));
    gesso_status status = exchange_decode(x, data, bytes, GESSO_COLOURS_OWN, &picture, err);
    if (status == GESSO_OK)
        status =
            gesso_image_encode(&picture->image, "png", 100,
                               json_string_value(json_object_get(x->json, "parameters")), &file, &bytes, err);
    snprintf(path, sizeof path, "%s/%s_sheet.png", x->user->folder, x->task->id);
    if (status == GESSO_OK &&
        ((status = folders_check_disk(x->user->folder, (int64_t)bytes, err)) != GESSO_OK ||
         (status = shelter_save_bytes(file, bytes, SHELTER_NEW_NAME, path, err)) != GESSO_OK))
        x->code = 507;
    free(data);
    gesso_free(file);
    gesso_picture_free(picture);
    return status == GESSO_OK ? exchange_answer(x, json_pack("{s:s}", "name", file_base_name(path)), err)
                              : status;
}

/* ---- The queue ---- */

typedef struct listing {
    const account *user;
    json_t *jobs;
    int position;
} listing;

static void list_job(task *t, void *user)
{
    listing *l = user;
    l->position += t->state.status == TASK_QUEUED;
    if (t->user == l->user && t->kind == TASK_GENERATE && t->is_polled)
        json_push(&l->jobs, json_pack("{s:s, s:s, s:i, s:s, s:o}", "id", t->id, "status",
                                      task_status_names[t->state.status], "queue_position", l->position,
                                      "model", t->client.model->id, "prompt", json_text(t->title)));
}

static gesso_status list_queue(exchange *x, gesso_error *err)
{
    listing l = {x->user, json_array(), 0};
    queue_visit(&x->server->queue, list_job, &l);
    return exchange_answer(x, json_pack("{s:o}", "jobs", l.jobs), err);
}

static gesso_status move_job(exchange *x, gesso_error *err)
{
    const json_t *place = json_object_get(x->json, "place");
    if (!json_is_integer(place) || json_integer_value(place) < 0)
        return err_fail(err, GESSO_BAD_ARGUMENT, "place needs a whole number from 0");
    x->task = queue_find(&x->server->queue, x->user, x->operand, &(bool){false});
    if (!x->task)
        return exchange_fail(x, 404, err, "there is no such job");
    queue_move(&x->server->queue, x->task, (size_t)json_integer_value(place));
    return list_queue(x, err);
}

const route studio_routes[] = {
    {"GET", "/gesso/v1/gallery", list_pictures, 0, NULL},
    {"GET", "/gesso/v1/gallery/picture", send_picture, 0, NULL},
    {"GET", "/gesso/v1/gallery/thumbnail", send_thumbnail, 0, NULL},
    {"POST", "/gesso/v1/gallery/star", star_pictures, ROUTE_JSON, "{}"},
    {"POST", "/gesso/v1/gallery/delete", delete_pictures, ROUTE_JSON, NULL},
    {"POST", "/gesso/v1/gallery/undelete", undelete_pictures, ROUTE_JSON, "{}"},
    {"POST", "/gesso/v1/gallery/export", export_pictures, ROUTE_JSON, NULL},
    {"POST", "/gesso/v1/gallery/add", add_picture, ROUTE_JSON, NULL},
    {"GET", "/gesso/v1/queue", list_queue, 0, NULL},
    {"POST", "/gesso/v1/queue/*/move", move_job, ROUTE_JSON, NULL},
    {0},
};
