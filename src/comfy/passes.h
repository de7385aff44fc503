/* What passes.c, areas.c and steering.c share while they describe one sampler's task. */
#ifndef GESSO_COMFY_PASSES_H
#define GESSO_COMFY_PASSES_H

#include "comfy/tasks/denoise.h"

enum { MOST_SIDE_ENTRIES = 2 * COMFY_MAX_ENTRIES }; /* its own, and one for each area of the other side */

/* An entry at the latent's size. */
typedef struct placed_entry {
    comfy_entry entry;
    pixels_box area; /* it may reach past the latent; without a width for none */
} placed_entry;

typedef struct side {
    placed_entry entries[MOST_SIDE_ENTRIES];
    int count;
} side;

typedef struct pass_builder {
    comfy_call *c;
    const comfy_sampling *given;
    gesso_model *opened;
    const model *m;
    comfy_levels levels;
    gesso_value use; /* the model with its LoRAs */
    denoise_spec *spec;
    side sides[DENOISE_SIDES];
    gesso_value inputs[WORKFLOW_MAX_ARGUMENTS];
    int input_count;
} pass_builder;

/* ---- passes.c ---- */

/* Makes a value one of the task's inputs, unless it is already. */
denoise_input pass_input(pass_builder *b, gesso_value v);

/* From shares of the model's time. */
denoise_range pass_range(const pass_builder *b, double start, double end);

/* From the VAE's scale to the sampler's, or back. */
comfy_tensor pass_rescale(const pass_builder *b, comfy_tensor latent, bool to_sampler);

/* ---- areas.c ---- */

/* Fills `sides`. */
void areas_place(pass_builder *b);

comfy_tensor areas_weigh(const pass_builder *b, const comfy_entry *e, pixels_box area);

/* ---- steering.c ---- */

/* For a setting that has its area. */
void steering_add(pass_builder *b, const comfy_entry *e, denoise_setting *s);

/* ---- tasks/revision.c ---- */

/* One row; or none for an empty list. */
comfy_tensor revision_summary(const pass_builder *b, const comfy_revision *last);

#endif
