/* What the store needs to know of a weight file, from gesso_inspect. */
#ifndef GESSO_STORE_WEIGHTS_H
#define GESSO_STORE_WEIGHTS_H

#include "store/store.h"

/* A view of a file's facts, which must outlive it. */
typedef struct weights {
    store_kind kind;
    const char *kinds[STORE_PARTS]; /* of the network in each role; "" if the file does not fill it */
    const char *family;             /* for people; "" if unknown */
    const char *problem;            /* why it will not run, or "" */
    const json_t *families;         /* of the models that it suits */
    const json_t *needs;            /* the roles that a denoiser's file leaves to others */
    const json_t *triggers;
    int64_t bytes;
    int64_t wanted_width; /* of the text encoder that its denoiser takes; 0 if unknown */
    int64_t width;        /* of its text encoder; 0 if unknown */
    bool has_vision;

    /* The widths of what an image encoder gives. An image prompt has the one that it reads. Otherwise 0. */
    int64_t states_width, summary_width;
} weights;

/* Gives the facts as JSON, which the index can keep. Fails on a file that is damaged or cut short. */
gesso_status weights_read(const char *path, json_t **facts, gesso_error *err);

/* `facts` may be NULL, for a file that holds nothing known. */
weights weights_of(const json_t *facts);

/* The `__metadata__` of a safetensors file; NULL if it has none. */
json_t *weights_metadata(const char *path);

#endif
