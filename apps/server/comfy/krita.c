/* The routes of Krita AI Diffusion. It sends and fetches pictures by id, which stay in memory, and it asks
 * what family each model is of. */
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

/* ---- Families ---- */

/* One side of the first tensor whose name ends so, in what gesso_inspect tells; 0 if there is none. A tensor
 * without that side gives 1. */
static json_int_t side_of(const json_t *inspected, const char *ending, size_t axis)
{
    const json_t *tensor;
    size_t i;
    json_array_foreach(json_object_get(inspected, "tensors"), i, tensor)
        if (util_ends_with(json_string_at(tensor, "name"), ending))
            return MAX(json_integer_value(json_item_at(tensor, "shape", axis)), 1);
    return 0;
}

/* In the plugin's words. It knows no later family than these. */
static json_t *describe_family(const json_t *inspected)
{
    enum { KLEIN_9B_TEXT_WIDTH = 4096, SD_CHANNELS = 4, FLUX_FILL_INPUTS = 384 };
    static const char *const names[][2] = {{"Stable Diffusion 1.x", "sd15"},
                                           {"SDXL", "sdxl"},
                                           {"SDXL refiner", "sdxl-refiner"},
                                           {"FLUX.1", "flux"},
                                           {"FLUX.2-klein", "flux2"},
                                           {"Z-Image", "z-image"},
                                           {"Anima", "anima"},
                                           {"Krea2", "krea2"}};
    const json_t *denoiser = json_item_at(inspected, "parts", 0);
    const char *title = json_string_at(denoiser, "kind"), *name = "unknown", *type = NULL;
    for (size_t i = 0; i < COUNT(names) && title && json_is_true(json_object_get(inspected, "runs")); i++)
        name = strcmp(title, names[i][0]) == 0 ? names[i][1] : name;
    if (strcmp(name, "flux2") == 0)
        type = json_number_at(denoiser, "encoder_width") == KLEIN_9B_TEXT_WIDTH ? "klein-9b" : "klein-4b";
    if (strcmp(name, "sdxl") == 0)
        type = side_of(inspected, "v_pred", 0) ? "v-prediction" : "eps";
    const bool inpaints =
        util_starts_with(name, "sd")
            ? side_of(inspected, "input_blocks.0.0.weight", 1) > SD_CHANNELS
            : strcmp(name, "flux") == 0 && side_of(inspected, "img_in.weight", 1) == FLUX_FILL_INPUTS;
    return json_pack("{ss ss* sb}", "base_model", name, "type", type, "is_inpaint", inpaints);
}

/* A file that cannot be read is of no family. */
static json_t *family_of(const exchange *x, const char *name)
{
    char *path = NULL, *text = NULL;
    json_t *inspected = NULL;
    if (gesso_comfy_find_model(x->desk->session, x->operand, name, &path, NULL) == GESSO_OK &&
        gesso_inspect(path, &text, NULL) == GESSO_OK)
        json_take(text, &inspected, NULL);
    json_t *family = describe_family(inspected);
    json_decref(inspected);
    gesso_free(path);
    return family;
}

static gesso_status send_families(exchange *x, gesso_error *err)
{
    long long offset = 0, limit = 1000;
    char *text;
    TRY(exchange_query_number(x, "offset", &offset, err));
    TRY(exchange_query_number(x, "limit", &limit, err));
    TRY(gesso_comfy_list_files(x->desk->session, x->operand, &text, err));
    TRY(json_take(text, &x->json, err));
    json_t *families = json_object();
    const long long total = (long long)json_array_size(x->json);
    for (long long i = MAX(offset, 0); i < total && (long long)json_object_size(families) < limit; i++) {
        const char *name = json_string_value(json_array_get(x->json, (size_t)i));
        json_object_set_new(families, name, family_of(x, name));
    }
    if (exchange_query(x, "limit"))
        json_object_set_new(families, "_meta",
                            json_pack("{sI sI sI}", "offset", (json_int_t)offset, "count",
                                      (json_int_t)json_object_size(families), "total", (json_int_t)total));
    return exchange_answer(x, families, err);
}

/* ---- What Gesso does not do ---- */

static gesso_status refuse_translation(exchange *x, gesso_error *err)
{
    return exchange_fail(x, 501, err, "Gesso has no translator. Turn prompt translation off.");
}

static gesso_status refuse_upload(exchange *x, gesso_error *err)
{
    return exchange_fail(x, 403, err,
                         "Gesso takes no models by upload. Copy the LoRA into the server's folder loras.");
}

const route comfy_krita_routes[] = {
    {"PUT", "/etn/image/*", put_picture, 0, NULL},
    {"GET", "/etn/image/*", send_picture, 0, NULL},
    {"GET", "/etn/model_info/*", send_families, 0, NULL},
    {"GET", "/etn/languages", NULL, 0, "[]"},
    {"GET", "/etn/translate/**", refuse_translation, 0, NULL},
    {"PUT", "/etn/upload/**", refuse_upload, 0, NULL},

    /* No editor publishes workflows here, so a subscriber has nothing to be sent. */
    {"POST", "/etn/workflow/subscribe", NULL, 0, "{\"status\":\"success\"}"},
    {"POST", "/etn/workflow/unsubscribe", NULL, 0, "{\"status\":\"success\"}"},
    {0},
};
