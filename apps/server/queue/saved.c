#include "server/queue/saved.h"

#include "base/file.h"
#include "common/log.h"
#include "common/shelter.h"
#include "server/http/body.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool name_picture(const account *u, const char *id, int index, const char *format, char path[PATH_MAX])
{
    return snprintf(path, PATH_MAX, "%s/%s_%d.%s", u->folder, id, index, format) < PATH_MAX;
}

static gesso_status write_picture(const task *t, int index, const char *data, size_t bytes,
                                  char path[PATH_MAX], gesso_error *err)
{
    if (!name_picture(t->user, t->id, index, t->client.format, path))
        return shelter_refuse(path, strerror(ENAMETOOLONG), err);
    if (t->is_restored && shelter_is_taken(path)) /* it was saved before the restart */
        return GESSO_OK;
    return shelter_save_bytes(data, bytes, SHELTER_NEW_NAME, path, err);
}

void saved_add(task *t, int index, const char *file, size_t bytes)
{
    char path[PATH_MAX];
    gesso_error err;
    if (write_picture(t, index, file, bytes, path, &err) == GESSO_OK)
        log_line(LOG_INFO, "Saved %s", path);
    else
        task_warn(t, "the picture is not saved on the server: %s. Choose a folder with --output-dir.",
                  err.message);
}

static bool find_picture(const account *u, const char *id, int index, char path[PATH_MAX])
{
    static const char *const formats[] = {"png", "jpeg", "webp"};
    for (size_t i = 0; i < COUNT(formats); i++)
        if (name_picture(u, id, index, formats[i], path) && file_size(path) >= 0)
            return true;
    return false;
}

static json_t *read_as_base64(const char *path)
{
    mem_arena memory = {.heap = &(mem_heap){0}};
    char *data;
    size_t bytes;
    char *text = file_read_whole(&memory, path, INT32_MAX, &data, &bytes, NULL) == GESSO_OK
                     ? body_to_base64(data, bytes)
                     : NULL;
    json_t *result = json_string_nocheck(text);
    free(text);
    mem_arena_clear(&memory);
    return result;
}

static bool is_id(const char *text)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
    return strncmp(text, "job_", strlen("job_")) == 0 && !text[strspn(text, allowed)];
}

gesso_status saved_read(const account *u, const char *id, json_t **images, gesso_error *err)
{
    char path[PATH_MAX];
    *images = json_array();
    for (int i = 0; u->folder && is_id(id) && i < CLIENT_MOST_PICTURES; i++) {
        if (!find_picture(u, id, i, path))
            continue;
        json_t *text = read_as_base64(path);
        if (json_array_append_new(*images, json_pack("{s:i, s:o}", "index", i, "b64_json", text)) != 0) {
            json_decref(*images);
            *images = NULL;
            return err_fail(err, GESSO_IO_ERROR, "cannot read '%.1500s'", path);
        }
    }
    return GESSO_OK;
}
