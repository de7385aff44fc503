/* What passes between a graph's nodes while it is compiled. A tensor is a value of the workflow, of which
 * only the shape is known yet. Models and conditionings are descriptions, since Gesso joins a denoiser, its
 * text encoders and its VAE only where a sampler uses them together. None changes once a node has given it.
 */
#ifndef GESSO_COMFY_VALUES_H
#define GESSO_COMFY_VALUES_H

#include "comfy/graph.h"

enum { COMFY_MAX_ENTRIES = 32, COMFY_MAX_BATCH = 4096, COMFY_SIZES = 6 };

/* Floats: [count, channels, height, width]. An IMAGE has 3 or 4 channels from 0 to 1, and a MASK has one. */
typedef struct comfy_tensor {
    gesso_value value; /* zero for none */
    int count, channels, height, width;
} comfy_tensor;

#define COMFY_NO_TENSOR ((comfy_tensor){.count = 0})

/* A picture, and its latent with a part of it made grey. */
typedef struct comfy_hole {
    const char *vae;
    comfy_tensor picture, latent;
} comfy_hole;

/* In the VAE's own scale. */
typedef struct comfy_latent {
    comfy_tensor samples;   /* without a value if it is empty */
    int cell;               /* of an empty one, in pixels, so that a sampler can refit it; or 0 */
    int first_noise;        /* its first item's place in the batch that it was cut from */
    comfy_tensor mask;      /* where a sampler paints, at any size; or none */
    bool repeats_one;       /* all of its items are the same */
    const comfy_hole *hole; /* what it was first made from; or NULL */
} comfy_latent;

typedef struct comfy_lora {
    const char *path;
    double strength;
    int count; /* with those before it */
    const struct comfy_lora *before;
} comfy_lora;

/* In the order of COMFY_PICTURE_FILTERS, then bislerp. */
typedef enum comfy_filter {
    FILTER_NEAREST,
    FILTER_BILINEAR,
    FILTER_AREA,
    FILTER_BICUBIC,
    FILTER_LANCZOS,
    FILTER_BISLERP
} comfy_filter;

#define COMFY_PICTURE_FILTERS "nearest-exact|bilinear|area|bicubic|lanczos"

/* The arguments of the workflow's node "control". Its tensors may have any size, and may be none. */
typedef struct comfy_control {
    const char *path, *vision, *type;
    const char *vae; /* or NULL */
    comfy_tensor picture, mask, init, repaint;
    comfy_filter filter;         /* by which `picture` and `init` get the latent's size */
    double strength, start, end; /* the last two are shares of the model's time, not of the steps */
    double attenuation;
    bool is_for_both; /* it goes to a negative conditioning that has no controls too */
    int count;        /* with those before it */
    const struct comfy_control *before;
} comfy_control;

typedef struct comfy_model {
    const char *path;
    const comfy_lora *loras;
    const comfy_control *controls;
    const char *prediction; /* unless NULL, in place of the file's */
    double shift;           /* with `levels` */
    int levels;             /* unless 0, how many a flow's table of sigmas has, in place of the family's */
    double differential;    /* the strength of differential diffusion, or 0 */

    const struct comfy_entry *regions; /* in place of the positive prompt. Their masks add up to 1 */
    int region_count;
} comfy_model;

typedef struct comfy_clip {
    const char *paths[2]; /* the second may be NULL */
    const comfy_lora *loras;
    int skip; /* 0 for the model's own */
} comfy_clip;

typedef enum prompt_form { PROMPT_TEXT, PROMPT_ZEROS, PROMPT_JOINED, PROMPT_MIXED } prompt_form;

/* A text, or what is made of the encodings of others. */
typedef struct comfy_prompt {
    prompt_form form;
    const comfy_node *origin;
    comfy_clip clip; /* of its first text */
    int size;        /* how many such structs it is made of */

    const char *text;
    const char *clip_l_text; /* unless NULL, what CLIP-L reads, and `text` is for the other encoder */
    const char *opening;     /* as in model_text */
    const comfy_tensor *pictures;
    int picture_count;

    const struct comfy_prompt *first, *second;
    double share; /* of the first, in a mixture */
} comfy_prompt;

typedef struct comfy_reference {
    comfy_tensor latent;
    int count; /* with those before it */
    const struct comfy_reference *before;
} comfy_reference;

/* A picture with the vision encoder that is to see it. */
typedef struct comfy_sight {
    const char *vision;
    comfy_tensor picture;
} comfy_sight;

typedef struct comfy_revision {
    comfy_sight sight;
    double strength, noise;
    const struct comfy_revision *before;
} comfy_revision;

typedef enum area_form { AREA_WHOLE, AREA_CELLS, AREA_SHARES, AREA_OF_MASK } area_form;

/* What the denoiser is told beside the latent. */
typedef struct comfy_matter {
    const comfy_prompt *prompt;
    const comfy_reference *references;
    const comfy_revision *revisions;
    const char *reference_method; /* NULL for the model's own */
    double guidance;
    const double *sizes;        /* COMFY_SIZES conditions of SDXL or of its refiner; NULL for the usual */
    comfy_tensor init, repaint; /* for a model that inpaints; or none */
} comfy_matter;

/* One pass of the denoiser in each step. */
typedef struct comfy_entry {
    comfy_matter matter;
    const comfy_control *controls;
    area_form area;
    double x, y, width, height;
    comfy_tensor mask;
    double strength, mask_strength;
    double start, end; /* as in comfy_control */
} comfy_entry;

typedef struct comfy_conditioning {
    const comfy_entry *entries;
    int count;
} comfy_conditioning;

typedef struct comfy_sigmas {
    const float *values;
    int count;
} comfy_sigmas;

typedef struct comfy_noise {
    uint64_t seed;
    bool is_added;
} comfy_noise;

typedef struct comfy_guider {
    const comfy_model *model;
    comfy_conditioning positive, negative; /* the second may have no entries */
    double cfg;
} comfy_guider;

/* The type of the link says which member counts. */
typedef union comfy_value {
    unsigned char bytes[sizeof(comfy_control)]; /* first, so that {0} clears all */
    comfy_scalar scalar;                        /* INT, FLOAT, BOOLEAN, STRING; and SAMPLER, by its name */
    comfy_tensor tensor;                        /* IMAGE, MASK */
    comfy_latent latent;
    comfy_model model;
    comfy_clip clip;
    const char *path;      /* VAE, UPSCALE_MODEL, CLIP_VISION, STYLE_MODEL, MODEL_PATCH */
    comfy_control control; /* CONTROL_NET: its path and type */
    comfy_conditioning conditioning;
    comfy_sigmas sigmas;
    comfy_noise noise;
    comfy_guider guider;
    comfy_sight sight; /* CLIP_VISION_OUTPUT */
    const void *other; /* for a type that one file keeps to itself */
} comfy_value;

#endif
