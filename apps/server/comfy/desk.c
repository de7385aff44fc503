#include "server/comfy/desk.h"

#include "base/disk.h"
#include "base/file.h"
#include "base/str.h"
#include "base/system.h"

#include <stdio.h>
#include <stdlib.h>

/* ---- Events ---- */

void desk_send(desk *d, const char *client, const char *type, json_t *data)
{
    char *text;
    if (json_finish_exact(json_pack("{s:s, s:o}", "type", type, "data", data), &text, NULL) == GESSO_OK)
        websocket_send(&d->sockets, client, false, text, strlen(text));
    free(text);
}

json_t *desk_queue_status(desk *d)
{
    json_t *items = prompts_list(d);
    const size_t count = json_array_size(json_object_get(items, "queue_running")) +
                         json_array_size(json_object_get(items, "queue_pending"));
    json_decref(items);
    return json_pack("{s:{s:I}}", "exec_info", "queue_remaining", (json_int_t)count);
}

void desk_send_status(desk *d)
{
    pthread_mutex_lock(&d->status_lock);
    desk_send(d, NULL, "status", json_pack("{s:o}", "status", desk_queue_status(d)));
    pthread_mutex_unlock(&d->status_lock);
}

json_t *desk_features(void)
{
    return json_pack("{s:b, s:i, s:b, s:b, s:{}}", "supports_preview_metadata", false, "max_upload_size",
                     SERVER_MOST_BODY_BYTES, "node_replacements", false, "assets", false, "extension");
}

static void on_open(websocket_group *group, const char *name)
{
    desk *d = group->user;
    pthread_mutex_lock(&d->status_lock);
    desk_send(d, name, "status",
              json_pack("{s:o, s:o}", "status", desk_queue_status(d), "sid", json_text(name)));
    pthread_mutex_unlock(&d->status_lock);
}

static void on_text(websocket_group *group, const char *name, const char *text, size_t bytes)
{
    json_t *message = json_loadb(text, bytes, 0, NULL);
    if (strcmp(json_string_at(message, "type"), "feature_flags") == 0)
        desk_send(group->user, name, "feature_flags", desk_features());
    json_decref(message);
}

/* ---- For the routes ---- */

gesso_status desk_answer(exchange *x, json_t *value, gesso_error *err)
{
    return json_finish_exact(value, &x->own_text, err) == GESSO_OK ? GESSO_OK : exchange_answer(x, NULL, err);
}

gesso_status desk_read_body(exchange *x, gesso_error *err)
{
    return x->bytes > 0 ? json_load_wide("the body", x->body, x->bytes, &x->json, err) : GESSO_OK;
}

/* Of version 4. */
gesso_status desk_draw_uuid(char text[DESK_UUID_BYTES], gesso_error *err)
{
    uint8_t drawn[DESK_UUID_BYTES];
    if (!os_random(drawn, sizeof drawn))
        return err_fail(err, GESSO_IO_ERROR, "cannot draw an id: %s", strerror(errno));
    memcpy(text, "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx", DESK_UUID_BYTES);
    for (size_t i = 0; text[i]; i++)
        if (text[i] == 'x' || text[i] == 'y')
            text[i] = "0123456789abcdef"[text[i] == 'x' ? drawn[i] % 16 : 8 + drawn[i] % 4];
    return GESSO_OK;
}

/* ---- Opening ---- */

/* A server that was killed has left its previews behind. Any that have lain for a day are removed. */
static void remove_old_previews(mem_arena *memory, const char *cache)
{
    const char *root = file_inside(memory, cache, "gesso/temp"), **folders;
    size_t count;
    if (!root || file_list(memory, root, &folders, &count, NULL) != GESSO_OK)
        return;
    os_info info;
    for (size_t i = 0; i < count; i++)
        if (os_look_at_link(folders[i], &info) && info.kind == OS_FOLDER &&
            time(NULL) - info.seconds > 24LL * 3600)
            folders_remove(folders[i]);
}

/* Without a ComfyUI folder, uploads and the editor's settings go with Gesso's own data. Previews always have
 * a folder of this server's alone, so that it may be emptied. None is made until it is used. */
static gesso_status choose_folders(desk *d, gesso_error *err)
{
    const app_options *o = d->server->options;
    comfy_folders *f = &d->folders;
    char id[DESK_UUID_BYTES];
    TRY(comfy_folders_find(o, &d->memory, f, err));
    TRY(desk_draw_uuid(id, err));
    const char *data = os_data_folder(&d->memory), *cache = os_cache_folder(&d->memory);
    if (!f->input && data)
        f->input = file_inside(&d->memory, data, "gesso/comfyui/input");
    if (!f->user && data)
        f->user = file_inside(&d->memory, data, "gesso/comfyui/user");
    if (!f->output && !o->output_folder)
        f->output = users_output_folder(o);
    TRY(user_subfolder(d->user, &d->memory, &f->input, err));
    TRY(user_subfolder(d->user, &d->memory, &f->output, err));
    TRY(user_subfolder(d->user, &d->memory, &f->user, err));
    if (cache && d->user == d->server->users.users) /* one sweep serves all users */
        remove_old_previews(&d->memory, cache);
    f->temp = cache ? str_format(&d->memory, "%s/gesso/temp/%s", cache, id) : NULL;
    return GESSO_OK;
}

gesso_status desk_open(server *s, account *u, gesso_error *err)
{
    desk *d = u->desk = calloc(1, sizeof *d);
    if (!d)
        return err_no_memory(err);
    *d = (desk){.server = s,
                .user = u,
                .memory = {.heap = &d->heap},
                .sockets = {.on_open = on_open, .on_text = on_text, .user = d},
                .history = json_object(),
                .history_sizes = json_object(),
                .temp_sizes = json_object()};
    websocket_group_init(&d->sockets);
    pthread_mutex_init(&d->lock, NULL);
    pthread_mutex_init(&d->files_lock, NULL);
    pthread_mutex_init(&d->status_lock, NULL);
    TRY(choose_folders(d, err));
    const gesso_engine_options engine = settings_for_engine(&s->shelf.first->settings);
    return comfy_folders_open(
        s->options, &d->folders,
        (gesso_comfy_options){
            .engine = &engine, .get_picture = krita_get_picture, .put_picture = krita_put_picture, .user = d},
        &d->session, err);
}

void desk_close(desk *d)
{
    if (!d)
        return;
    gesso_comfy_close(d->session);
    krita_forget_pictures(d);
    if (d->folders.temp)
        folders_remove(d->folders.temp);
    json_decref(d->history);
    json_decref(d->history_sizes);
    json_decref(d->temp_sizes);
    websocket_group_clear(&d->sockets);
    pthread_mutex_destroy(&d->lock);
    pthread_mutex_destroy(&d->files_lock);
    pthread_mutex_destroy(&d->status_lock);
    mem_arena_clear(&d->memory);
    free(d);
}
