/* The routes of Krita AI Diffusion. It sends and fetches pictures by id, and they stay in memory. */
#include "server/comfy/desk.h"

#include <stdio.h>
#include <stdlib.h>

enum { ID_BYTES = 64 };

typedef struct held_picture {
    struct held_picture *next;
    char id[ID_BYTES];
    const char *type;
    size_t bytes;
    char file[];
} held_picture;

/* Needs the lock. Moves it to the front. */
static held_picture *find(desk *d, const char *id)
{
    held_picture **at = &d->pictures;
    while (*at && strcmp((*at)->id, id) != 0)
        at = &(*at)->next;
    held_picture *found = *at;
    if (found) {
        *at = found->next;
        found->next = d->pictures;
        d->pictures = found;
    }
    return found;
}

static void forget_from(held_picture **at)
{
    for (held_picture *p; (p = *at) != NULL; free(p))
        *at = p->next;
}

void krita_forget_pictures(desk *d)
{
    forget_from(&d->pictures);
}

/* The one that was used longest ago makes room. */
static gesso_status hold(desk *d, const char *id, const char *type, const void *file, size_t bytes,
                         bool *was_held, gesso_error *err)
{
    held_picture *p = malloc(sizeof *p + bytes);
    if (!p)
        return err_no_memory(err);
    *p = (held_picture){.type = type, .bytes = bytes};
    snprintf(p->id, sizeof p->id, "%.*s", ID_BYTES - 1, id);
    memcpy(p->file, file, bytes);
    pthread_mutex_lock(&d->lock);
    held_picture *old = find(d, id), **at = &p->next;
    *was_held = old != NULL;
    p->next = old ? old->next : d->pictures;
    d->pictures = p;
    for (size_t count = 1;
         *at && count < DESK_MOST_PICTURES && (bytes += (*at)->bytes) <= (size_t)DESK_MOST_PICTURES_MIB << 20;
         count++)
        at = &(*at)->next;
    forget_from(at);
    pthread_mutex_unlock(&d->lock);
    free(old);
    return GESSO_OK;
}

static gesso_status copy(desk *d, const char *id, void **file, size_t *bytes, const char **type,
                         gesso_error *err)
{
    pthread_mutex_lock(&d->lock);
    const held_picture *p = find(d, id);
    *file = p ? malloc(p->bytes) : NULL;
    if (*file) {
        memcpy(*file, p->file, p->bytes);
        *bytes = p->bytes;
        *type = p->type;
    }
    pthread_mutex_unlock(&d->lock);
    return *file ? GESSO_OK
           : p   ? err_no_memory(err)
                 : err_fail(err, GESSO_BAD_ARGUMENT, "the server holds no picture with the id '%.100s'", id);
}

gesso_status krita_get_picture(const char *id, void **file, size_t *bytes, void *user, gesso_error *err)
{
    return copy(user, id, file, bytes, &(const char *){NULL}, err);
}

gesso_status krita_put_picture(const void *file, size_t bytes, const char *format, char id[64], void *user,
                               gesso_error *err)
{
    TRY(desk_draw_uuid(id, err));
    return hold(user, id, exchange_type_of(format), file, bytes, &(bool){false}, err);
}

/* ---- Routes ---- */

static gesso_status put_picture(exchange *x, gesso_error *err)
{
    bool was_held;
    if (strlen(x->operand) >= ID_BYTES)
        return err_fail(err, GESSO_BAD_ARGUMENT, "a picture's id has at most %d bytes", ID_BYTES - 1);
    TRY(gesso_picture_measure(x->body, x->bytes, &(int64_t){0}, err));
    const char *format = *x->body == 'R' ? "webp" : *x->body == '\xFF' ? "jpeg" : "png";
    TRY(hold(x->desk, x->operand, exchange_type_of(format), x->body, x->bytes, &was_held, err));
    x->code = was_held ? 200 : 201;
    x->text = was_held ? "{\"status\":\"cached\"}" : "{\"status\":\"success\"}";
    return GESSO_OK;
}

static gesso_status send_picture(exchange *x, gesso_error *err)
{
    void *file;
    size_t bytes;
    const char *type;
    x->code = 404;
    TRY(copy(x->desk, x->operand, &file, &bytes, &type, err));
    x->code = 0;
    return exchange_send_bytes(x, file, bytes, type, err);
}

const route comfy_krita_routes[] = {
    {"PUT", "/etn/image/*", put_picture, 0, NULL},
    {"GET", "/etn/image/*", send_picture, 0, NULL},
    {0},
};
