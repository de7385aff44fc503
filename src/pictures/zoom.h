/* Repainting only what a mask marks: which part of the picture a model is shown, at a size of its own. */
#ifndef GESSO_PICTURES_ZOOM_H
#define GESSO_PICTURES_ZOOM_H

#include "pictures/pixels.h"

/* The box `region` of the picture fills the box `inner` of what the model sees. */
typedef struct zoom {
    pixels_box region, inner;
} zoom;

/* The box around all that is not black, with padding; false if there is nothing. */
bool zoom_find_marked(const gesso_image *mask, int padding, pixels_box *box);

/* Grows a box of the mask to the shape of what the model sees. If the mask is too small for that, the box
 * fills only a part of it. */
zoom zoom_on(const gesso_image *mask, pixels_box box, int width, int height);

#endif
