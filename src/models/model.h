/* A model: a text encoder, a denoiser and an autoencoder that belong together. This is all that the rest
 * of the library knows of them, whatever the family.
 *
 * A picture takes five graphs. Each port is named here with its shape:
 *
 *     encode   (tokens)                       -> encoded [rows, features]    once for each prompt
 *     prompt   encoded                        -> context [rows, width]       once for each prompt
 *     time     embedding [sigmas, width]      -> modulation [sigmas, width]
 *     step     patches, modulation [1, width], a context for each prompt -> a velocity for each prompt
 *     decode   latent [pixels / 64, channels] -> image [pixels, 3], from -1 to 1
 *
 * A sixth, `picture`, is the reverse of `decode`.
 */
#ifndef GESSO_MODELS_MODEL_H
#define GESSO_MODELS_MODEL_H

#include "graph/graph.h"
#include "graph/source.h"
#include "text/text.h"

enum { MODEL_MAX_TOKENS = 4096, MODEL_MAX_CHANNELS = 1024, MODEL_MAX_REFERENCES = 16 };

typedef enum model_role { MODEL_DENOISER, MODEL_ENCODER, MODEL_AUTOENCODER, MODEL_ROLES } model_role;

/* What the makers recommend for one variant of a family. */
typedef struct model_settings {
    const char *variant;
    int side, steps;
    float cfg_scale;
    const char *sampler, *scheduler;
    bool shift_follows_size;
} model_settings;

/* A colour from -1 to 1 is the first row, plus a row for each of the decoder's channels times its value. */
typedef struct model_colours {
    const float (*rows)[3];
    int channels;
} model_colours;

typedef struct model {
    const struct family *family;
    source parts[MODEL_ROLES];
    source adapter; /* what the prompt graph reads: part of the denoiser, or a file of its own */
    source tiny;    /* the tiny autoencoder; it may have no file */

    const char *name, *title;
    int size_multiple;
    int reference_pixels; /* the largest area of a reference picture; 0 if the model takes none */
    int channels;         /* of the sampler's latent */
    model_colours colours;
    float mean[MODEL_MAX_CHANNELS], deviation[MODEL_MAX_CHANNELS];
    int64_t encoded_cols, context_cols, modulation_cols;
} model;

/* ---- Recognising files ---- */

const char *model_role_name(model_role role);

/* The title of the network that the file holds in this role, or NULL. */
const char *model_recognise(const ckpt *file, model_role role);

/* The name of a folder, beside the denoiser's own, that holds the rest of it; or NULL. */
const char *model_adapter_folder(const ckpt *denoiser);

/* Checks every tensor that the model needs. The files must outlive it; `adapter` may be NULL. */
gesso_status model_open(mem_heap *heap, const ckpt *const files[MODEL_ROLES], const ckpt *adapter, model *m,
                        gesso_error *err);

/* Adds a tiny autoencoder, and checks its decoder's tensors. */
gesso_status model_add_tiny(mem_heap *heap, const ckpt *file, model *m, gesso_error *err);

/* ---- Settings ---- */

/* The variants' settings, for index 0, 1, ...; NULL past the last. */
const model_settings *model_variant(const model *m, int index);

/* stable-diffusion.cpp's choices for this model. */
const char *model_peer_scheduler(const model *m);
float model_peer_flow_shift(const model *m);

/* The schedule's shift. `flow_shift` is as in gesso_request. */
double model_shift(const model *m, const model_settings *settings, float flow_shift, int64_t image_tokens);

/* ---- Prompts ---- */

typedef struct model_prompt {
    text_tokens qwen, t5;
    int64_t real_tokens; /* Qwen's, before any padding */
    int64_t encoded_rows, context_rows;
} model_prompt;

/* Clear the result, after a failure too. */
gesso_status model_tokenize(const model *m, mem_heap *heap, const char *text, bool weights, model_prompt *p,
                            gesso_error *err);
void model_prompt_clear(model_prompt *p);

/* From the encode graph's output to the prompt graph's input, which may have fewer rows. */
void model_pass_encoded(const model *m, const model_prompt *p, const float *output, float *input);

/* Finishes the prompt graph's output, in place. Between them, these two apply the prompt's weights. */
void model_weigh_context(const model *m, const model_prompt *p, float *context);

/* ---- Graphs. A failure is left in the graph ---- */

/* In pixels, each a multiple of size_multiple. */
typedef struct model_size {
    int width, height;
} model_size;

void model_encode_graph(const model *m, graph *g, const model_prompt *p);
void model_prompt_graph(const model *m, graph *g, const model_prompt *p);
void model_time_graph(const model *m, graph *g, int sigmas);
void model_picture_graph(const model *m, graph *g, model_size size);

/* The tiny decoder's image is from 0 to 1. */
void model_decode_graph(const model *m, graph *g, model_size size, bool tiny);

/* The picture being made, and the references whose patches follow its own. */
typedef struct model_canvas {
    model_size size;
    const model_size *references;
    int reference_count;
    bool also_bare; /* one more velocity: the last prompt's, without the references */
} model_canvas;

/* A `context` input may have more rows than the prompt graph gives. They must be zeros. */
void model_step_graph(const model *m, graph *g, model_canvas canvas, const model_prompt *prompts, int count);

/* ---- Between the sampler's latent [channels, height, width] and the graphs' ports ---- */

int64_t model_latent_count(const model *m, model_size size);
int64_t model_patch_count(const model *m, model_size size);
void model_embed_sigma(const model *m, float sigma, float *embedding, int64_t cols);

/* Writes only the latent's values: the padding must be zeros already. */
void model_to_patches(const model *m, model_size size, const float *latent, float *patches, int64_t cols);
void model_from_patches(const model *m, model_size size, const float *patches, float *latent);
void model_to_decoder(const model *m, model_size size, const float *latent, bool tiny, float *input);
void model_from_encoder(const model *m, model_size size, const float *output, float *latent);

/* A rough picture with an eighth of each side: [pixels / 64, 3], from -1 to 1. */
void model_to_colours(const model *m, model_size size, const float *latent, float *image);

#endif
