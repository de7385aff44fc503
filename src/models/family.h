/* What a family of models supplies, and the networks that families share. */
#ifndef GESSO_MODELS_FAMILY_H
#define GESSO_MODELS_FAMILY_H

#include "base/find.h"
#include "graph/builder.h"
#include "models/model.h"

/* ---- Autoencoders ---- */

/* It takes the sampler's latent as it is, and gives colours from 0 to 1. */
typedef struct tiny_decoder {
    network network;
    void (*decode)(g_scope s, g_value latent, int height, int width); /* writes "image" */
} tiny_decoder;

extern const tiny_decoder taesd_decoder, taesdxl_decoder, taef1_decoder, taef2_decoder, taew2_1_decoder;

typedef struct autoencoder {
    network network;
    int pack; /* the sampler's latent holds cells of pack x pack positions as channels */

    /* Sets the model's channels, mean and deviation. */
    void (*read_statistics)(g_scope s, model *m);

    g_value (*norm)(g_scope s, const char *layer, g_args a);
    g_value (*attention)(g_scope s, g_value x); /* adds to x */
    const char *resampler, *last_norm;
    bool lacks_quant_convs;
    bool lists_encoder; /* the layers of its four levels are numbered as one list */
    bool has_shortcuts; /* it has five levels, not four, and a shortcut around each */
    bool has_alpha;     /* its pictures have a fourth channel */

    const tiny_decoder *tiny; /* may be NULL */
    model_colours colours;
} autoencoder;

extern const autoencoder sd_autoencoder, sdxl_autoencoder, flux1_autoencoder, flux2_autoencoder,
    qwen_image_autoencoder, qwen_image_2_autoencoder;

/* The side, in pixels, of a position of its latent. */
static inline int autoencoder_cell(const autoencoder *kind)
{
    return kind->has_shortcuts ? 16 : 8;
}

/* latent: [height * width, channels]. Writes the output "image". */
void autoencoder_decode(g_scope s, const autoencoder *kind, g_value latent, int height, int width);

/* From the input "image" of this many pixels to the output "latent". */
void autoencoder_encode(g_scope s, const autoencoder *kind, int height, int width, int channels);

/* ---- Readers: from a prompt to the port "encoded" ---- */

enum { READS_CLIP_L = 1, READS_CLIP_G = 2 };

typedef struct reader {
    const network *encoder; /* of the part MODEL_ENCODER, or NULL */
    int clips;              /* READS_CLIP_L, READS_CLIP_G, both or neither */

    /* Fails the graph unless the encoders suit the denoiser. Sets summary_cols. */
    void (*check)(model *m, graph *g);
    gesso_status (*tokenize)(const model *m, const model_text *text, const text_prompt *parsed,
                             model_prompt *p, gesso_error *err);
    void (*encode)(const model *m, graph *g, const model_prompt *p);
    void (*pass)(const model *m, const model_prompt *p, const float *output, float *input);
} reader;

extern const reader qwen_reader, clip_reader, twin_clip_reader, clip_g_reader, t5_reader;

typedef gesso_status prompt_encoder(const char *text, size_t bytes, float weight, text_tokens *tokens,
                                    gesso_error *err);

gesso_status prompt_check_count(const text_tokens *tokens, gesso_error *err);
gesso_status prompt_encode_runs(prompt_encoder *encode, const text_prompt *parsed, bool weighted,
                                text_tokens *tokens, gesso_error *err);

/* Scales each row by its token's weight, and by `factor`. */
void prompt_scale_rows(const struct text_token *tokens, double factor, float *values, int64_t rows,
                       int64_t cols);

/* The factor that then restores the mean of all values, as in A1111. `tokens` are some of the prompt's. */
double prompt_mean_factor(const model_prompt *p, const struct text_token *tokens, const float *values,
                          int64_t rows, int64_t cols);

/* Both. */
void prompt_weigh(const model_prompt *p, const struct text_token *tokens, float *values, int64_t rows,
                  int64_t cols);

/* Fails the graph unless the denoiser's features_layer takes this many. */
void prompt_check_features(const model *m, graph *g, int part, int64_t features);

/* ---- CLIP ---- */

enum { CLIP_CHUNK = 77, CLIP_PAD = TEXT_CLIP_END + 1 /* stands for the encoder's own */ };

extern const network clip_network;

int64_t clip_width(const source *src); /* 0 without a file, or if its table is not a matrix */

typedef struct clip_layers {
    int head_dim, batches;
    bool causal;
    float eps;
    op_act act; /* ACT_NONE stands for clip_quick_gelu */
} clip_layers;

/* Changes x, which is f32. */
void clip_layer(g_scope s, g_value x, clip_layers kind);
g_value clip_quick_gelu(g_scope s, g_value x);

typedef struct clip_use {
    bool is_g;
    int64_t vector_first, vector_cols; /* its part of the rows of the prompt's `vectors` */
    g_value states;                    /* unless absent, gets those `clip_skip` - 1 layers before the end */
    bool norms_states;
} clip_use;

/* If `pools`, returns the first chunk's last state at its end token, normalised. */
g_value clip_encode(g_scope s, const model_prompt *p, clip_use use, bool pools);

/* Call it after adding text, or one textual inversion, to the prompt's CLIP tokens from `first` on. With
 * A1111's syntax it ends a chunk early, rather than cut a short phrase or an inversion in two. */
gesso_status clip_keep_together(const model_text *text, model_prompt *p, size_t first, gesso_error *err);

/* Turns the prompt's CLIP tokens into at most `most` chunks, and counts those kept in real_tokens. */
gesso_status clip_make_chunks(model_prompt *p, size_t most, gesso_error *err);

/* The files of a folder of textual inversions. Start with {.arena.heap = heap}, and clear the arena. */
typedef struct inversions {
    mem_arena arena;
    find_list files;
} inversions;

gesso_status inversions_list(const model_text *text, inversions *list, gesso_error *err);

/* Appends text to the prompt's CLIP tokens, with each inversion that it names in place of that word, or
 * of embedding:NAME. */
gesso_status inversions_encode(const model *m, const model_text *text, inversions *list, const char *words,
                               size_t bytes, float weight, model_prompt *p, gesso_error *err);

/* ---- Qwen3 ---- */

enum { QWEN3_MAX_TAPS = 12 };

typedef struct qwen3_use {
    double theta;
    bool from_vl; /* the family was trained with Qwen3-VL's text tower */

    /* The result is the states after these many layers, side by side; with none, the final normed one. */
    int taps[QWEN3_MAX_TAPS], tap_count;
    bool skips_norm; /* of that one */

    bool pads_at_one; /* all padding has the place 1, as Qwen3-VL's had in transformers 4 */
} qwen3_use;

extern const network qwen3_network;

int64_t qwen3_width(g_scope s);
bool qwen3_has_vision(const ckpt *file);

/* Writes the output "encoded". Only a prompt with pictures needs the tower. */
void qwen3_encode(g_scope s, const source *tower, const qwen3_use *use, const model_prompt *p);

/* ---- Qwen3-VL's vision tower ---- */

enum { VISION_DEEP_STACK = 3, VISION_PICTURE_TOKEN = 151655 };

extern const network vision_network;

static inline int64_t vision_tokens(const gesso_image *picture)
{
    return (int64_t)(picture->width / MODEL_SEEN_CELL) * (picture->height / MODEL_SEEN_CELL);
}

/* Writes the picture's tokens to `rows`, and gives what is added to them after each of the first layers. */
void vision_encode(g_scope s, const gesso_image *picture, g_value rows, g_value deep[VISION_DEEP_STACK]);

/* OP_ROPE's angles for a prompt with pictures, whose tokens have a row and a column too. */
g_value vision_prompt_angles(g_scope s, const model_prompt *p, int head_dim, double theta);

/* ---- Tables, made on the host ---- */

/* The tokens' rows of an embedding, which must have `vocabulary` rows or more. */
g_value table_of_tokens(g_scope s, const char *layer, int64_t vocabulary, const text_tokens *tokens);

/* A small tensor's values, as rows of this width. */
g_value table_of_tensor(g_scope s, const char *name, int64_t cols);

/* A number as a timestep is embedded: cosines, then sines. */
void table_embed_number(double number, float *embedding, int64_t cols);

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
    int top, left;  /* the place of its first patch */
    int more;       /* grids like it that follow, with the next numbers */
    int text_place; /* its place on the text's axis */
    bool diagonal;  /* each grid that follows is a row lower and a column further too */
    bool closer;    /* its patches are half a place apart */
} rope_grid;

/* The same for several pictures in turn. */
g_value table_of_grids(g_scope s, rope_axes axes, int64_t text_rows, const rope_grid *grids, int count);

/* The grids of references with patches of 16 pixels. They follow grids[0], that of a picture with the number
 * 0. */
void table_place_references(const model_size *references, int count, model_numbering numbering,
                            rope_grid *grids);

/* The time graph's input for a flow at sigma 0. */
g_value table_of_time_zero(g_scope s, const char *time_layer);

/* x = tanh x, in place, for rows as wide as the one that the tables were made for. */
typedef struct tanh_tables {
    g_value two, minus_half;
} tanh_tables;

tanh_tables table_for_tanh(g_scope s, int64_t cols);
void table_tanh(g_scope s, g_value x, tanh_tables tables);

/* Zeros, written to a view. */
void table_clear(g_scope s, g_value into);

/* ---- Families ---- */

typedef struct step_inputs {
    g_value patches, modulation, context;
    int height, width; /* in patches */
    g_value velocity;  /* the output to write */

    const model_size *references; /* their patches follow the picture's */
    int reference_count;

    const model_prompt *prompt;
    const struct step_inputs *other; /* with `joins_passes`: the negative prompt's pass, or NULL */

    const struct step_control *controls;
    int control_count;
    bool is_negative;
    g_value embedding, encoded; /* what `modulation` and `context` were made of, if a control needs them */
} step_inputs;

/* ---- The blocks of FLUX.1 and FLUX.2. x: [tokens, width], the text's rows first ---- */

/* What their spellings in diffusers share. */
/* clang-format off */
#define FLUX_DIFFUSERS_RULES \
    {"^final_layer.adaLN_modulation.1", "norm_out.linear"}, \
    {"^final_layer.linear", "proj_out"}, \
    {"^double_blocks.", "transformer_blocks."}, \
    {"^single_blocks.", "single_transformer_blocks."}, \
    {"img_attn.proj", "attn.to_out.0"}, \
    {"txt_attn.proj", "attn.to_add_out"}, \
    {"txt_attn.norm.query_norm.scale", "attn.norm_added_q.weight"}, \
    {"txt_attn.norm.key_norm.scale", "attn.norm_added_k.weight"}, \
    {"img_attn.norm.", "norm."}, \
    {"norm.query_norm.scale", "attn.norm_q.weight"}, \
    {"norm.key_norm.scale", "attn.norm_k.weight"}, \
    {"img_attn.", "attn.to_"}, \
    {"txt_attn.q.", "attn.add_q_proj."}, \
    {"txt_attn.k.", "attn.add_k_proj."}, \
    {"txt_attn.v.", "attn.add_v_proj."}
/* clang-format on */

typedef struct flux_kind {
    bool biased;
    bool gated;                        /* the MLPs are SwiGLU, not GELU */
    bool splits_double, splits_single; /* the file has q, k and v apart in these blocks */
} flux_kind;

/* A modulation is pieces as wide as the model: shift, scale and gate for each sub-layer. */
enum {
    FLUX_DOUBLE_PIECES = 12 /* the picture's, then the text's */,
    FLUX_SINGLE_PIECES = 3,
    FLUX_FINAL_PIECES = 2
};

/* An MLP's hidden values, from the layer's rows from `first` on. For SwiGLU those are the gate's, then as
 * many that it multiplies. */
g_value flux_hidden(g_scope s, flux_kind kind, const char *layer, g_value h, int64_t first, g_value into);

void flux_double_block(g_scope s, flux_kind kind, g_value x, int64_t text_rows, g_value modulation,
                       g_value angles);
void flux_single_block(g_scope s, flux_kind kind, g_value x, g_value modulation, g_value angles);

/* The file that splits its double blocks, diffusers', has the scale before the shift here. */
void flux_final_layer(g_scope s, flux_kind kind, g_value image, g_value modulation, g_value velocity);

enum { FAMILY_MAX_CONDITIONS = 6, FAMILY_MAX_VARIANTS = 9 };

/* What people call a model that takes a few steps, and one that was not distilled. */
#define FAMILY_QUICK_WORDS "turbo|distil|lightning"
#define FAMILY_BASE_WORDS " base | bbase |kleinbase |imagebase |animabase |xlbase "
#define FAMILY_UNDISTILLED_WORDS \
    " de turbo| deturbo| non turbo| no turbo| de distil|dedistil|undistil| non distil"

typedef struct family {
    const char *name;
    network denoiser;
    const network *adapter; /* if the prompt graph's tensors have a prefix or a file of their own */
    const char *adapter_folder;
    const autoencoder *autoencoder;

    const reader *reader;
    qwen3_use encoder;
    const char *encoder_advice;
    const char *features_layer; /* it takes the states of `features_taps` layers */
    int features_taps;

    const char *before_prompt, *after_prompt;
    const char *empty_prompt; /* unless NULL, stands for one that is empty */
    int dropped_tokens;       /* the denoiser does not get the encoder's first rows */
    int padded_tokens;        /* Qwen's tokens are padded to this many */
    int token_multiple;       /* unless 0, and then to a multiple of this */
    bool context_follows_t5;  /* the context has a row for each T5 token, and the weights go with those */
    bool has_weights;         /* its makers or its users write prompts with them */
    int min_context_rows;
    int context_multiple; /* unless 0, the prompt graph pads its rows to this */

    const char *time_layer; /* takes the embedding of time_start + time_scale * sigma, or of the timestep */
    double time_start, time_scale;
    bool is_diffusion;
    const float *aligned_steps;

    /* The time graph's further inputs: any summary, then the embeddings of the numbers that `conditions`
     * gives. */
    const char *condition_layers[2];
    int (*conditions)(model_moment at, double numbers[FAMILY_MAX_CONDITIONS]);

    /* A patch or a velocity is `patch` x `patch` positions, with each channel's together or each position's.
     */
    int patch, zero_channels;
    bool patches_by_position, velocity_by_position;
    bool context_keeps_encoded; /* its last columns are the prompt graph's input, for controls alone */
    int size_multiple;          /* unless 0, in place of the latent's cell */

    int reference_pixels;         /* the largest area of a reference; 0 if it takes none */
    model_editing editing;        /* those that it takes always go to the denoiser */
    const char *picture_label[3]; /* between pictures, then before and after each one's number */

    model_settings variants[FAMILY_MAX_VARIANTS];
    const char *variant_marker; /* unless NULL, a tensor that only some of the variants have */
    model_peer_names peer_names;
    const char *peer_sampler, *peer_scheduler; /* the first is NULL for Euler's */
    float flow_shift;
    bool shift_is_log;
    double shift_per_token; /* where it follows the size: from 0.5 at 256 tokens */

    bool edits_by_adapter;  /* so `editing` is only a default */
    bool joins_passes;      /* one call of `step` takes both prompts */
    bool has_unlike_blocks; /* so the blocks that an adapter reaches say nothing of its model's depth */

    const char *input_layer; /* unless NULL, it takes the patches, and any further channels */

    void (*check)(g_scope s); /* refuses relatives that have the markers; may be NULL */
    void (*prompt)(g_scope s, const model_prompt *p, g_value encoded); /* writes "context" */
    void (*time)(g_scope s, g_value embedding);                        /* writes "modulation" */
    void (*step)(g_scope s, const step_inputs *in);

    /* Both NULL unless prompt and references are a prefix that is the same in every step. */
    void (*prefix)(g_scope s, const step_inputs *in); /* writes the outputs "prefix" */
    int64_t (*prefix_bytes)(g_scope s, const model_prompt *p);
} family;

extern const family klein_family, anima_family, krea2_family, sdxl_family, sd1_family, z_image_family,
    flux1_family, flux3_family, qwen_image_2_family, sdxl_refiner_family;

#endif
