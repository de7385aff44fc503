#include "server/queue/task.h"

#include "base/system.h"
#include "common/log.h"
#include "server/comfy/desk.h"
#include "server/http/body.h"
#include "server/queue/saved.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_WARNINGS = 32 };

const char *const task_status_names[] = {"queued", "generating", "completed", "failed", "cancelled"};
const char *const task_stage_names[] = {"load", "encode", "sample", "decode"};

static void hear(tell_level level, const char *message, void *user)
{
    if (level == TELL_WARNING)
        task_warn(user, "%s", message);
    else
        log_listener.hear(level, message, NULL);
}

gesso_status task_create(server *s, account *u, task_kind kind, task **result, gesso_error *err)
{
    task *t = *result = calloc(1, sizeof *t);
    if (!t)
        return err_no_memory(err);
    t->server = s;
    t->user = u;
    t->owners = 1;
    t->kind = kind;
    t->created = time(NULL);
    t->state.warnings = json_array();
    TRY(client_start(&t->client, &s->shelf, (listener){hear, t}, err));
    t->client.model = user_model(u, &s->shelf);

    const app_options *o = s->options;
    uint64_t drawn; /* whoever has an id can see its pictures */
    if (!os_random(&drawn, sizeof drawn))
        return err_fail(err, GESSO_IO_ERROR, "cannot draw a job's id: %s", strerror(errno));
    snprintf(t->id, sizeof t->id, "job_%" PRIx32 "_%016" PRIx64 "%s%s", (uint32_t)t->created, drawn,
             o->instance ? "-" : "", o->instance ? o->instance : "");
    return GESSO_OK;
}

task *task_retain(task *t)
{
    t->owners++;
    return t;
}

void task_drop_pictures(task *t)
{
    prepared_drop_pictures(&t->client.job);
    t->server->held_bytes -= t->held_bytes;
    t->held_bytes = 0;
}

void task_forget_request(task *t)
{
    task_drop_pictures(t);
    client_forget_job(&t->client);
}

void task_release(task *t)
{
    if (!t || --t->owners > 0)
        return;
    task_forget_request(t);
    client_clear(&t->client);
    for (int i = 0; i < t->made && !t->graph; i++) {
        free(t->images[i].base64);
        free(t->images[i].parameters);
    }
    json_decref(t->state.warnings);
    json_decref(t->plan);
    graph_task_destroy(t->graph);
    free(t);
}

void task_warn(task *t, const char *format, ...)
{
    char text[sizeof t->error.message];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    client_respell(&t->client, text, sizeof text);
    pthread_mutex_lock(&t->server->queue.lock);
    const bool has_room = json_array_size(t->state.warnings) < MOST_WARNINGS;
    if (has_room)
        json_array_append_new(t->state.warnings, json_text(text));
    pthread_mutex_unlock(&t->server->queue.lock);
    if (has_room && t->kind != TASK_PLAN)
        log_line(LOG_WARN, "%s", text);
}

void task_on_warning(const char *message, void *user)
{
    task_warn(user, "%s", message);
}

gesso_status task_add_image(task *t, int index, gesso_job *job, const gesso_picture *picture,
                            char *parameters, gesso_error *err)
{
    char *own_file = NULL;
    const void *file = NULL;
    size_t bytes;
    if (t->made == 0 && picture->image.channels == 4 && strcmp(t->client.format, "jpeg") == 0)
        task_warn(t, "JPEG has no transparency, so the picture is laid over white. PNG and WebP keep it.");
    gesso_picture described = *picture;
    described.parameters = t->client.settings.no_metadata ? NULL : parameters;
    const gesso_status status =
        job ? gesso_job_encode(job, t->client.format, t->client.quality, described.parameters, &file, &bytes,
                               err)
            : gesso_picture_encode(&described, t->client.format, t->client.quality, &own_file, &bytes, err);
    file = job ? file : own_file;
    char *base64 = status == GESSO_OK ? body_to_base64(file, bytes) : NULL;
    if (status == GESSO_OK && t->client.is_saved && t->user->folder)
        saved_add(t, index, file, bytes);
    gesso_free(own_file);
    if (!base64 || t->is_polled) {
        free(parameters);
        parameters = NULL;
    }
    if (!base64)
        return status == GESSO_OK ? err_no_memory(err) : status;
    int at = t->made++;
    for (; at > 0 && t->images[at - 1].index > index; at--)
        t->images[at] = t->images[at - 1];
    t->images[at] = (task_image){index, base64, parameters};
    t->result_bytes += strlen(base64);
    t->width = picture->image.width;
    t->height = picture->image.height;
    return GESSO_OK;
}

/* Gives the end of the copy. */
static char *append(char *end, const char *text, size_t bytes)
{
    return (char *)memcpy(end, text, bytes) + bytes;
}

char *task_dump(const task *t, const json_t *preview, const json_t *answer)
{
    static const char mark[] = "\"\\u0000\"";
    char *text = json_dumps(answer, JSON_COMPACT | JSON_REAL_PRECISION(9));
    const char *at = text, *found = text && t ? strstr(text, mark) : NULL;
    if (!found)
        return text;
    const int count = preview ? 1 : t->made;
    char *whole = malloc(strlen(text) + (preview ? json_string_length(preview) : t->result_bytes) + 1),
         *end = whole;
    for (int i = 0; whole && found && i < count; i++, found = strstr(at + 1, mark)) {
        const char *picture = preview ? json_string_value(preview) : t->images[i].base64;
        end = append(append(end, at, (size_t)(found + 1 - at)), picture, strlen(picture));
        at = found + strlen(mark) - 1;
    }
    if (whole)
        append(end, at, strlen(at) + 1);
    free(text);
    return whole;
}
