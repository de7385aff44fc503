/* The models that a server offers. */
#ifndef GESSO_APPS_SHELF_H
#define GESSO_APPS_SHELF_H

#include "common/job.h"

#include <pthread.h>
#include <stdatomic.h>

/* Nothing in it changes once the shelf is open. */
typedef struct shelf_model {
    const char *id;
    const char *path;               /* of the whole model, or else of its denoiser */
    app_options options;            /* the server's, with this model's files */
    json_t *description;            /* gesso_engine_describe */
    gesso_request official, sd_cpp; /* its two sets of defaults */

    /* The same files on a description of the devices. It holds no weights, and judges requests while the real
     * engine is busy or closed. */
    gesso_engine *planner;
} shelf_model;

/* Start from zero. */
typedef struct shelf {
    shelf_model *models;
    size_t count;
    _Atomic(const shelf_model *) usual; /* for requests that name none */
    pthread_mutex_t planning;
    pool memory;
} shelf;

/* Gives the first model's engine too. The caller closes both, after a failure too. */
gesso_status shelf_open(shelf *s, const app_options *o, gesso_engine **engine, gesso_error *err);
void shelf_close(shelf *s);

/* The model with this id; or NULL. */
const shelf_model *shelf_find(const shelf *s, const char *id);

/* The model that a request's `name` means. With one model, any name does. `name` may be NULL. */
gesso_status shelf_choose(shelf *s, const char *name, const shelf_model **model, gesso_error *err);

/* Gives options this model's files. */
void shelf_assign(const shelf_model *m, app_options *o);

static inline const gesso_request *shelf_defaults(const shelf_model *m, const app_options *o)
{
    return o->sd_cpp_defaults ? &m->sd_cpp : &m->official;
}

/* Checks and plans a request without its adapters. Gives gesso_job_explain, unless `plan` is NULL. */
gesso_status shelf_plan(shelf *s, const shelf_model *m, gesso_request request, json_t **plan,
                        gesso_error *err);

#endif
