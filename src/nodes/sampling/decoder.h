/* A VAE's decoder at one size, for pictures and for previews. */
#ifndef GESSO_NODES_SAMPLING_DECODER_H
#define GESSO_NODES_SAMPLING_DECODER_H

#include "nodes/sampling/tile_grid.h"

/* Set the first five, as a member of a task's state. */
typedef struct decoder {
    model_use *model;
    model_size size;
    bool is_tiny;
    int channels;
    int tile; /* the most pixels on a side that the VAE sees; 0 for all */

    tile_grid cells, pixels; /* the same tiles, in the latent and in the picture */
    float *tile_latent;
    float *lines; /* the sums for as many lines of the picture as a tile has */
    program *program;
    float *extended; /* a seamless latent with its margins */
} decoder;

gesso_status decoder_infer(task *t, decoder *d, gesso_error *err);
gesso_status decoder_build(task *t, decoder *d, const char *name, int runs, gesso_error *err);
gesso_status decoder_run(task *t, const decoder *d, const float *latent, uint8_t *pixels, gesso_error *err);

/* Rounds and clamps values that run from `black` to 1. NaN becomes black. */
void decoder_quantise(const float *restrict values, float black, uint8_t *restrict pixels, size_t count);

#endif
