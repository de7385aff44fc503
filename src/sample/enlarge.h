/* Resizes a latent as torch.nn.functional.interpolate does, without aligned corners. */
#ifndef GESSO_SAMPLE_ENLARGE_H
#define GESSO_SAMPLE_ENLARGE_H

#include <stdint.h>

typedef enum enlarge_mode {
    ENLARGE_NEAREST,
    ENLARGE_NEAREST_EXACT,
    ENLARGE_BILINEAR,
    ENLARGE_BILINEAR_ANTIALIASED,
    ENLARGE_BICUBIC,
    ENLARGE_BICUBIC_ANTIALIASED,
    ENLARGE_AREA,
} enlarge_mode;

typedef struct enlarge_shape {
    int64_t channels, height, width;
} enlarge_shape;

/* `scratch` holds channels * height * from.width values. */
void enlarge_latent(enlarge_mode mode, enlarge_shape from, const float *latent, int height, int width,
                    float *scratch, float *result);

#endif
