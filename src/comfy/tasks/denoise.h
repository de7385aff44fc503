/* The task that samples as ComfyUI does. passes.c describes it, and denoise.c runs it. */
#ifndef GESSO_COMFY_TASKS_DENOISE_H
#define GESSO_COMFY_TASKS_DENOISE_H

#include "comfy/tensors.h"

enum { DENOISE_POSITIVE, DENOISE_NEGATIVE, DENOISE_SIDES };

/* An input's place among the task's, from 1; 0 for none. The structs below that hold these have no padding,
 * as their bytes are compared and digested. */
typedef int denoise_input;

/* Both ends count. */
typedef struct denoise_range {
    float highest_sigma, lowest_sigma;
} denoise_range;

/* What two texts must share to go through the denoiser together. */
typedef struct denoise_setting {
    pixels_box area; /* in cells */
    denoise_range range;
    float guidance;
    int numbering, at_time_zero; /* of the references; -1 for the model's own */
    denoise_input references[MODEL_MAX_REFERENCES], controls[MODEL_MAX_CONTROLS];
    denoise_range control_ranges[MODEL_MAX_CONTROLS];
} denoise_setting;

typedef struct denoise_text {
    double sizes[COMFY_SIZES]; /* as `conditions` in model_moment, for Stable Diffusion */
    denoise_input context;
    denoise_input weights; /* of its answer, for each cell of the area */
} denoise_text;

typedef struct denoise_pass {
    denoise_setting setting;
    denoise_text texts[DENOISE_SIDES]; /* one may have no context */
} denoise_pass;

/* Latents are in the sampler's scale. The result has twice the batch: the latents, then the last estimates.
 */
typedef struct denoise_spec {
    comfy_tensor shape;
    const char *sampler;
    const float *sigmas; /* for `steps`, and then a 0 unless they end in one */
    int steps;
    float most_sigma, least_sigma; /* the model's */
    float cfg, differential;
    comfy_noise noise;
    int first_noise;
    gesso_preview preview;
    denoise_input model, start, mask;
    denoise_pass passes[4 * COMFY_MAX_ENTRIES];
    int pass_count;
} denoise_spec;

extern const node_kind comfy_denoise_kind, comfy_own_input_kind, comfy_region_kind;

/* The sides of what the denoiser sees of an area: whole patches, for which the area repeats. */
static inline int denoise_seen_cells(const model *m, int cells)
{
    const int patch = model_patch_side(m) / m->cell;
    return ROUND_UP(cells, patch);
}

#endif
