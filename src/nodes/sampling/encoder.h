/* A model's VAE from pictures to latents, for the nodes that use it. */
#ifndef GESSO_NODES_SAMPLING_ENCODER_H
#define GESSO_NODES_SAMPLING_ENCODER_H

#include "nodes/sampling/tile_grid.h"

/* Set the first three, as a member of a task's state. */
typedef struct encoder {
    model_use *model;
    model_size size;
    int tile; /* the most pixels on a side that the VAE sees; 0 for all */

    tile_grid tiles; /* of the latent's cells */
    program *program;
    float *tile_latent;
} encoder;

gesso_status encoder_check_size(const model *m, model_size size, gesso_error *err);

gesso_status encoder_infer(task *t, encoder *e, gesso_error *err);
gesso_status encoder_build(task *t, encoder *e, const char *name, gesso_error *err);

/* The picture is made grey where the mask `holes` repaints. Without a mask none of it is, and without a
 * picture all. */
gesso_status encoder_run(task *t, const encoder *e, const value *picture, const value *holes, float *latent,
                         gesso_error *err);

#endif
