/* The models that a server offers. */
#ifndef GESSO_REQUEST_SHELF_H
#define GESSO_REQUEST_SHELF_H

#include "request/prepared.h"

#include <pthread.h>
#include <stdatomic.h>

/* A model is never changed or freed while the shelf is open. When its files change, another takes its place.
 * A model of the library is at first only listed, without a description, defaults or a planner. An opened one
 * takes its place when it is chosen or renewed. */
typedef struct shelf_model {
    const char *id;
    const char *path;               /* of the whole model, or else of its denoiser */
    job_settings settings;          /* the server's, with this model's files */
    json_t *description;            /* gesso_engine_describe */
    gesso_request official, sd_cpp; /* its two sets of defaults */

    /* The same files on a description of the devices. It holds no weights, and judges requests while the real
     * engine is busy or closed. It is closed when the model is withdrawn. */
    gesso_engine *planner;
    int losses; /* the shelf's count, as it was opened */

    bool is_of_folder;
    const struct shelf_model *listed; /* if it is the library's: itself as it was before it was opened */
    atomic_bool is_withdrawn;
    _Atomic(struct shelf_model *) next;
} shelf_model;

/* Start from zero, with the first three set. If the settings use the library, its models are offered. */
typedef struct shelf {
    const job_settings *settings;
    const char *folder;        /* of more models, or NULL */
    int (*count_losses)(void); /* of mapped files. An engine that was opened before the last may hold zeros */
    json_t *devices;           /* the description of the first real engine */
    const shelf_model *first;  /* the usual model as the shelf was opened */
    const shelf_model *stand_in;        /* the demo, while the library has no model; or NULL */
    shelf_model *models;                /* the withdrawn ones too */
    _Atomic(const shelf_model *) usual; /* for requests that name none; always opened */
    pthread_mutex_t lock;               /* for changes to the list, and for plans */
    pthread_mutex_t closing;            /* held to close a planner, and to look at one without that lock */
} shelf;

/* Gives the engine of `first` too. The caller closes both, after a
 * failure too. */
gesso_status shelf_open(shelf *sh, gesso_engine **engine, gesso_error *err);
void shelf_close(shelf *sh);

/* The models on offer: the one after `m`, or for NULL the first. NULL past the last. */
const shelf_model *shelf_next(const shelf *sh, const shelf_model *m);

static inline bool shelf_has_choice(const shelf *sh)
{
    return sh->settings->uses_library || shelf_next(sh, shelf_next(sh, NULL)) != NULL;
}

/* Reads the folder again. New models are offered, and those that have gone are withdrawn, apart from the
 * last. */
gesso_status shelf_refresh(shelf *sh, const listener *to, gesso_error *err);

/* Looks for models that have come to the library or left it. It opens no others, so it suits every listing.
 */
void shelf_notice(shelf *sh);

/* Gives the model as its files now are. If they cannot be opened, it fails and a later call tries again. */
gesso_status shelf_renew(shelf *sh, const shelf_model **m, gesso_error *err);

/* The model with this id, which may be only listed; or NULL. */
const shelf_model *shelf_find(const shelf *sh, const char *id);

/* The model that a request's `name` means. Where there is no choice, any name does. `name` may be NULL. */
gesso_status shelf_choose(shelf *sh, const char *name, const shelf_model **model, gesso_error *err);

/* Whether it is the model's id, or its file as A1111 names one: "xl/fox.safetensors [31e35c80fc]". */
bool shelf_is_named(const shelf_model *m, const char *name);

/* The same as shelf_choose, but even with one model the name must be its own. */
gesso_status shelf_choose_named(shelf *sh, const char *name, const shelf_model **model, gesso_error *err);

/* prepared_describe, and settings_overlay on the model's defaults. Neither waits for a plan. */
gesso_status shelf_describe(shelf *sh, const shelf_model *m, prepared_job *job, gesso_error *err);
gesso_request shelf_sampling(shelf *sh, const shelf_model *m, const job_settings *s);

/* For requests that name no model. */
void shelf_set_usual(shelf *sh, const shelf_model *m);

/* Gives settings this model's files. */
void shelf_assign(const shelf_model *m, job_settings *s);

static inline const gesso_request *shelf_defaults(const shelf_model *m, const job_settings *s)
{
    return s->sd_cpp_defaults ? &m->sd_cpp : &m->official;
}

/* Checks and plans a request without its adapters. Gives gesso_job_explain, unless `plan` is NULL. */
gesso_status shelf_plan(shelf *sh, const shelf_model *m, gesso_request request, json_t **plan,
                        gesso_error *err);

#endif
