/* What a family of models supplies, and the networks that families share. */
#ifndef GESSO_MODELS_FAMILY_H
#define GESSO_MODELS_FAMILY_H

#include "graph/builder.h"
#include "models/model.h"

/* ---- Autoencoders: both reduce each side by 8 ---- */

/* It takes the sampler's latent as it is, and gives colours from 0 to 1. */
typedef struct tiny_decoder {
    network network;
    void (*decode)(g_scope s, g_value latent, int height, int width); /* writes "image" */
} tiny_decoder;

extern const tiny_decoder taef2_decoder, taew2_1_decoder;

typedef struct autoencoder {
    network network;
    int pack; /* the sampler's latent holds cells of pack x pack positions as channels */

    /* Sets the model's channels, mean and deviation. */
    void (*read_statistics)(g_scope s, model *m);

    g_value (*norm)(g_scope s, const char *layer, g_args a);
    g_value (*attention)(g_scope s, g_value x); /* adds to x */
    const char *resampler, *last_norm;
    bool lists_encoder; /* the layers of its four levels are numbered as one list */

    const tiny_decoder *tiny;
    model_colours colours;
} autoencoder;

extern const autoencoder flux2_autoencoder, qwen_image_autoencoder;

/* latent: [height * width, channels]. Writes the output "image". */
void autoencoder_decode(g_scope s, const autoencoder *kind, g_value latent, int height, int width);

/* From the input "image" of this many pixels to the output "latent". */
void autoencoder_encode(g_scope s, const autoencoder *kind, int height, int width, int channels);

/* ---- The text encoder ---- */

enum { QWEN3_MAX_TAPS = 12 };

typedef struct qwen3_use {
    double theta;
    bool from_vl; /* the family was trained with Qwen3-VL's text tower */

    /* The result is the states after these many layers, side by side; with none, the final normed one. */
    int taps[QWEN3_MAX_TAPS], tap_count;
} qwen3_use;

extern const network qwen3_network;

int64_t qwen3_width(g_scope s);
bool qwen3_has_vision(const ckpt *file);

/* Writes the output "encoded". */
void qwen3_encode(g_scope s, const qwen3_use *use, const model_prompt *p);

/* ---- Tables, made on the host ---- */

/* The tokens' rows of an embedding, which must have `vocabulary` rows or more. */
g_value table_of_tokens(g_scope s, const char *layer, int64_t vocabulary, const text_tokens *tokens);

/* A head's dimensions, in order: those that turn with a picture's number, then those that turn with a patch's
 * row, with its column, and with a text token's place. Pair j of an axis of d dimensions has frequency
 * theta^(-2 j / d). */
typedef struct rope_axes {
    int picture, row, column, text;
    double theta;
} rope_axes;

/* OP_ROPE's angles for `text_rows` tokens followed by height x width patches. */
g_value table_of_angles(g_scope s, rope_axes axes, int64_t text_rows, int height, int width);

/* A picture's grid of patches, and its place on the first axis. */
typedef struct rope_grid {
    int height, width, number;
} rope_grid;

/* The same for several pictures in turn. */
g_value table_of_grids(g_scope s, rope_axes axes, int64_t text_rows, const rope_grid *grids, int count);

/* ---- Families ---- */

typedef struct step_inputs {
    g_value patches, modulation, context;
    int height, width; /* in patches */
    g_value velocity;  /* the output to write */

    const model_size *references; /* their patches follow the picture's */
    int reference_count;
} step_inputs;

typedef struct family {
    const char *name;
    network denoiser;
    const network *adapter; /* if the prompt graph's tensors have a prefix or a file of their own */
    const char *adapter_folder;
    const autoencoder *autoencoder;

    qwen3_use encoder;
    const char *encoder_advice;
    const char *features_layer; /* of the prompt graph: it takes the states of `features_taps` layers */
    int features_taps;

    const char *before_prompt, *after_prompt;
    int dropped_tokens;      /* the denoiser does not get the encoder's first rows */
    int padded_tokens;       /* Qwen's tokens are padded to this many */
    bool context_follows_t5; /* the context has a row for each T5 token, and the weights go with those */
    int min_context_rows;

    const char *time_layer; /* takes the embedding of time_scale * sigma */
    double time_scale;

    /* A patch is `patch` x `patch` positions, each channel's together. A velocity is the same, or has each
     * position's channels together. */
    int patch, zero_channels;
    bool velocity_by_position;

    int reference_pixels; /* the largest area of a reference; 0 if it takes none */

    model_settings variants[2];
    const char *peer_scheduler;
    float flow_shift;
    bool shift_is_log;

    void (*prompt)(g_scope s, const model_prompt *p, g_value encoded); /* writes "context" */
    void (*time)(g_scope s, g_value embedding);                        /* writes "modulation" */
    void (*step)(g_scope s, const step_inputs *in);
} family;

extern const family klein_family, anima_family, krea2_family;

#endif
