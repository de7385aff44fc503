/* What ComfyUI's editor needs besides: its own files, its settings, and the workflows that users save. */
#include "base/disk.h"
#include "base/file.h"
#include "base/find.h"
#include "base/str.h"
#include "common/shelter.h"
#include "server/comfy/desk.h"

#include <stdlib.h>

/* ---- The user's files ---- */

static gesso_status find_path(exchange *x, const char *name, const char **path, gesso_error *err)
{
    if (!x->desk->folders.user)
        return exchange_fail(x, 404, err, "the server has no folder for users' data");
    if (!folders_can_count(name))
        return exchange_fail(x, 403, err, "'%.300s' is not a plain name inside the folder", name);
    *path = file_inside(&x->memory, x->desk->folders.user, name);
    return *path ? GESSO_OK : exchange_answer(x, NULL, err);
}

static gesso_status find_existing(exchange *x, const char *name, const char **path, gesso_error *err)
{
    TRY(find_path(x, name, path, err));
    return file_size(*path) >= 0 ? GESSO_OK : exchange_fail(x, 404, err, "there is no such file");
}

static json_t *describe_file(const exchange *x, const char *name, const char *path)
{
    os_info info = {0};
    if (!exchange_query_is(x, "full_info", false))
        return json_text(name);
    os_look(path, &info);
    const json_int_t written = 1000 * info.seconds + info.nanoseconds / 1000000;
    return json_pack("{s:o, s:I, s:I, s:I}", "path", json_text(name), "size", (json_int_t)info.bytes,
                     "modified", written, "created", written);
}

/* The name, and then each of its parts. */
static json_t *split_name(const char *name)
{
    json_t *parts = json_pack("[o]", json_text(name));
    for (const char *part = name; *part; part += strcspn(part, "/"), part += *part == '/')
        json_push(&parts, json_stringn(part, strcspn(part, "/")));
    return parts;
}

static gesso_status list_files(exchange *x, gesso_error *err)
{
    const char *name = exchange_query(x, "dir"), *folder;
    find_list list;
    if (!name || !*name)
        return err_fail(err, GESSO_BAD_ARGUMENT, "name a folder with ?dir=");
    TRY(find_path(x, name, &folder, err));
    if (file_kind_of(folder) != FILE_FOLDER)
        return exchange_fail(x, 404, err, "there is no such folder");
    TRY(find_every_file(&x->memory, folder, &list, err));
    json_t *files = json_array();
    for (size_t i = 0; i < list.count; i++) {
        name = list.paths[i] + list.name_at;
        if (exchange_query_is(x, "recurse", false) || file_base_name(name) == name)
            json_push(&files,
                      exchange_query_is(x, "split", false) && !exchange_query_is(x, "full_info", false)
                          ? split_name(name)
                          : describe_file(x, name, list.paths[i]));
    }
    return desk_answer(x, files, err);
}

/* A browser must not run what a user has stored. */
static gesso_status send_user_file(exchange *x, gesso_error *err)
{
    const char *path;
    TRY(find_existing(x, x->operand, &path, err));
    const char *type = exchange_type_of(strrchr(x->operand, '.') ? strrchr(x->operand, '.') + 1 : "");
    const bool is_harmless = strcmp(type, "application/json") == 0 || strcmp(x->operand, "user.css") == 0;
    return exchange_send_file(x, path, is_harmless ? type : "application/octet-stream", err);
}

/* Needs the lock. */
static gesso_status write_file(exchange *x, const char *path, const char *data, size_t bytes,
                               gesso_error *err)
{
    x->code = 507;
    TRY(folders_check_room(x->desk->folders.user, DESK_MOST_USER_MIB,
                           (int64_t)bytes - MAX(file_size(path), 0), err));
    x->code = 0;
    TRY(shelter_make_folders(path, err));
    return file_replace(path, data, (int64_t)bytes, err);
}

/* POST FILE writes, and POST FILE/move/TARGET without a body renames. */
static gesso_status put_or_move(exchange *x, gesso_error *err)
{
    static const char word[] = "/move/";
    char *move = x->bytes == 0 ? strstr(x->operand, word) : NULL;
    const char *name = move ? move + strlen(word) : x->operand, *source = NULL, *path;
    if (move) {
        *move = '\0';
        TRY(find_existing(x, x->operand, &source, err));
    }
    TRY(find_path(x, name, &path, err));
    if (!exchange_query_is(x, "overwrite", true) && shelter_is_taken(path))
        return exchange_fail(x, 409, err, "the file exists");
    TRY(source ? shelter_make_folders(path, err) : write_file(x, path, x->body, x->bytes, err));
    if (source && !os_rename(source, path))
        return shelter_refuse(name, strerror(errno), err);
    return desk_answer(x, describe_file(x, name, path), err);
}

static gesso_status with_lock(exchange *x, route_handler *handle, gesso_error *err)
{
    pthread_mutex_lock(&x->desk->files_lock);
    const gesso_status status = handle(x, err);
    pthread_mutex_unlock(&x->desk->files_lock);
    return status;
}

static gesso_status post_user_file(exchange *x, gesso_error *err)
{
    return with_lock(x, put_or_move, err);
}

static gesso_status delete_user_file(exchange *x, gesso_error *err)
{
    const char *path;
    TRY(find_existing(x, x->operand, &path, err));
    if (!os_remove_file(path))
        return exchange_fail(x, 500, err, "cannot remove the file: %s", strerror(errno));
    x->code = 204;
    return GESSO_OK;
}

/* ---- Settings ---- */

/* A file that cannot be read is reported, and never replaced. */
static gesso_status read_settings(exchange *x, const char **path, json_t **settings, gesso_error *err)
{
    char *text = "{}";
    size_t bytes = strlen(text);
    TRY(find_path(x, "comfy.settings.json", path, err));
    if (file_size(*path) > 0)
        TRY(file_read_whole(&x->memory, *path, SERVER_MOST_BODY_BYTES, &text, &bytes, err));
    return json_load_wide("comfy.settings.json", text, bytes, settings, err);
}

static gesso_status send_settings(exchange *x, gesso_error *err)
{
    const char *path;
    TRY(read_settings(x, &path, &x->json, err));
    json_t *value = *x->operand ? json_object_get(x->json, x->operand) : x->json;
    return desk_answer(x, value ? json_incref(value) : json_null(), err);
}

static gesso_status change_settings(exchange *x, gesso_error *err)
{
    const char *path, *member = x->body;
    json_t *change;
    char *text;
    if (*x->operand && (member = str_format(&x->memory, "{\"value\":%s}", x->body ? x->body : "")) == NULL)
        return exchange_answer(x, NULL, err);
    TRY(read_settings(x, &path, &x->json, err));
    TRY(json_load_wide("the body", member, member ? strlen(member) : 0, &change, err));
    const bool is_changed =
        (*x->operand ? json_object_set(x->json, x->operand, json_object_get(change, "value"))
                     : json_object_update(x->json, change)) == 0;
    json_decref(change);
    if (!is_changed)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the setting's name is not UTF-8");
    TRY(json_finish_exact(json_incref(x->json), &text, err));
    const gesso_status status = write_file(x, path, text, strlen(text), err);
    free(text);
    return status;
}

static gesso_status post_settings(exchange *x, gesso_error *err)
{
    return with_lock(x, change_settings, err);
}

/* ---- The editor's own files ---- */

static gesso_status send_from(exchange *x, const char *folder, const char *name, gesso_error *err)
{
    const char *path = folder && folders_can_count(name) ? file_inside(&x->memory, folder, name) : NULL;
    if (!path || file_size(path) < 0)
        return exchange_fail(x, 404, err, "there is no such route or file");
    x->policy = "frame-ancestors 'self'";
    return exchange_send_file(x, path, exchange_type_of(strrchr(name, '.') ? strrchr(name, '.') + 1 : ""),
                              err);
}

static gesso_status send_editor_file(exchange *x, gesso_error *err)
{
    return send_from(x, x->server->options->comfy_frontend, *x->operand ? x->operand : "index.html", err);
}

static gesso_status send_template(exchange *x, gesso_error *err)
{
    return send_from(x, x->server->options->comfy_templates, x->operand, err);
}

const route comfy_user_routes[] = {
    {"GET", "/users", NULL, 0, "{\"storage\":\"server\",\"migrated\":true}"},
    {"GET", "/settings", send_settings, 0, NULL},
    {"GET", "/settings/*", send_settings, 0, NULL},
    {"POST", "/settings", post_settings, 0, NULL},
    {"POST", "/settings/*", post_settings, 0, NULL},
    {"GET", "/userdata", list_files, 0, NULL},
    {"GET", "/userdata/**", send_user_file, 0, NULL},
    {"POST", "/userdata/**", post_user_file, 0, NULL},
    {"DELETE", "/userdata/**", delete_user_file, 0, NULL},

    /* ComfyUI's add-ons would fill these. */
    {"GET", "/extensions", NULL, 0, "[]"},
    {"GET", "/i18n", NULL, 0, "{}"},
    {"GET", "/global_subgraphs", NULL, 0, "{}"},
    {"GET", "/workflow_templates", NULL, 0, "{}"},
    {0},
};

const route comfy_editor_routes[] = {
    {"GET", "/", send_editor_file, ROUTE_ASKS_PASSWORD, NULL},
    {"GET", "/templates/**", send_template, ROUTE_ASKS_PASSWORD, NULL},
    {0},
};

const route comfy_editor_file_routes[] = {
    {"GET", "/**", send_editor_file, ROUTE_ASKS_PASSWORD, NULL},
    {0},
};
