/* ESRGAN's network, RRDBNet (Wang et al., 2018, arXiv:1809.00219), with Real-ESRGAN's pixel unshuffle. */
#ifndef GESSO_MODELS_ESRGAN_H
#define GESSO_MODELS_ESRGAN_H

#include "graph/builder.h"

typedef struct esrgan {
    source src;
    const struct esrgan_spelling *spelling;
    int blocks;
    int doublings; /* upsampling layers */
    int cell;      /* the network takes squares of 1, 2 or 4 pixels a side */
    int factor;    /* 1, 2, 4 or 8: of the whole */
} esrgan;

/* Checks every tensor. The file must outlive the result. */
gesso_status esrgan_open(mem_heap *heap, const ckpt *file, esrgan *e, gesso_error *err);

/* For a picture of this size. The input is "cells" and the output "image". */
void esrgan_graph(const esrgan *e, graph *g, int width, int height);

void esrgan_to_cells(const esrgan *e, const gesso_image *image, float *cells);

/* The same from colours from 0 to 1: [3, height, width]. */
void esrgan_planes_to_cells(const esrgan *e, int width, int height, const float *planes, float *cells);

/* `pixels` is `factor` times as wide and as high as the picture, and has its channels. Alpha is left as it
 * is. */
void esrgan_to_pixels(const esrgan *e, const gesso_image *image, const float *values, uint8_t *pixels);

#endif
