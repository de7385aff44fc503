/* A model: a text encoder, a denoiser and an autoencoder that belong together. This is all that the rest
 * of the library knows of them, whatever the family.
 *
 * A picture takes five graphs. Each port is named here with its shape:
 *
 *     encode   (tokens)                       -> encoded [rows, features]    once for each prompt
 *     prompt   encoded                        -> context [rows, width]       once for each prompt
 *     time     embedding [sigmas, width]      -> modulation [sigmas, width]
 *     step     patches, modulation [1, width], a context for each prompt -> a velocity for each prompt
 *     decode   latent [cells, channels]       -> image [pixels, 3], from -1 to 1; a fourth column is alpha
 *
 * If a model has `summary_cols`, the last row of `encoded` and of `context` starts with a summary of the
 * whole prompt. That goes into the embedding, so there is then a row of embedding and modulation for each
 * prompt too.
 *
 * A sixth, `picture`, is the reverse of `decode`. Some models have a seventh, `prefix`, which takes the
 * step's contexts and the references' patches. Its outputs "prefix" are, in order, the step's inputs of that
 * name.
 */
#ifndef GESSO_MODELS_MODEL_H
#define GESSO_MODELS_MODEL_H

#include "base/pool.h"
#include "graph/graph.h"
#include "graph/source.h"
#include "text/text.h"

enum {
    MODEL_MAX_TOKENS = 4096,
    MODEL_MAX_CHANNELS = 1024,
    MODEL_MAX_REFERENCES = 16,
    MODEL_MAX_CONTROLS = GESSO_MAX_CONTROLS,
    MODEL_SEEN_CELL = 32, /* the side, in pixels, of what a text encoder sees as one token */
    MODEL_MAX_SEEN_TOKENS = 20000,
    MODEL_TIMESTEPS = 1000
};

typedef enum model_role { MODEL_DENOISER, MODEL_ENCODER, MODEL_AUTOENCODER, MODEL_ROLES } model_role;

/* A model's files: one for each role, and two more text encoders. No model has all five. */
enum { MODEL_CLIP_L = MODEL_ROLES, MODEL_CLIP_G, MODEL_PARTS };

/* What the makers recommend for one variant of a family. */
typedef struct model_settings {
    const char *variant;
    int side, steps;
    float cfg_scale;
    const char *sampler, *scheduler;
    bool shift_follows_size;
    float shift;      /* unless 0, in place of the family's, and never a logarithm */
    float guidance;   /* for a model that takes it as an input */
    int t5_padding;   /* the least number of T5's tokens, which come in blocks of 256 */
    float peer_shift; /* unless 0, stable-diffusion.cpp's flow shift, in place of the family's */

    /* These two change `scheduler`, at the model's own shift. */
    float last_sigma;    /* unless 0, the schedule is stretched to end here */
    const float *sigmas; /* unless NULL, the schedule for `steps` steps, with its final 0 */

    const char *words;             /* as model_words_have takes them: what its files are called */
    bool yields;                   /* another variant's words outrank these, wherever they stand */
    bool lacks_marker;             /* its files lack the family's `variant_marker` */
    bool one_step_differs;         /* its makers' file for a single step is another kind of model */
    const char *reference_refusal; /* unless NULL, why it takes no references though its family does */
} model_settings;

/* A reference's place on RoPE's first axis: 1, 2, ...; always 1, side by side; 0, -1, ...; or always 0, each
 * below and right of the picture before it. */
typedef enum model_numbering { MODEL_INCREASE, MODEL_FIXED, MODEL_DECREASE, MODEL_DIAGONAL } model_numbering;

/* What becomes of references. */
typedef struct model_editing {
    bool to_encoder, to_denoiser;
    bool at_time_zero; /* the denoiser is told that they have no noise */
    int numbering;     /* a model_numbering */
    bool in_prompt;    /* their patches take the place of the encoder's tokens, so both see one size */
    bool fitted;       /* they are scaled to the job's area, up too */
} model_editing;

/* A colour from -1 to 1 is the first row, plus a row for each of the decoder's channels times its value. */
typedef struct model_colours {
    const float (*rows)[3];
    int channels;
} model_colours;

/* What a denoiser takes beside the latent: nothing; a mask and the masked picture, as Stable Diffusion's
 * inpainting checkpoints do; the same as FLUX.1 Fill does; or a picture to follow. See control.h. */
typedef enum model_input { INPUT_PLAIN, INPUT_MASKED, INPUT_FILLED, INPUT_HINT } model_input;

typedef struct model {
    const struct family *family;
    source parts[MODEL_PARTS]; /* those that it lacks have no file */
    source projection;         /* what holds CLIP-G's last matrix */
    source adapter;            /* what the prompt graph reads: part of the denoiser, or a file of its own */
    source tiny;               /* the tiny autoencoder; it may have no file */
    source tower;              /* the text encoder's vision tower, likewise */

    const char *name, *title;
    int size_multiple;
    int cell;             /* the side, in pixels, of a position of the sampler's latent */
    int reference_pixels; /* the largest area of a reference picture; 0 if the model takes none */
    model_editing editing;
    bool edits_by_adapter; /* only with an adapter, so that `editing` is a default */
    int channels;          /* of the sampler's latent */
    model_colours colours;
    float mean[MODEL_MAX_CHANNELS], deviation[MODEL_MAX_CHANNELS];
    model_input input;
    int64_t input_cols; /* of a patch, for that */
    int64_t encoded_cols, context_cols, modulation_cols, summary_cols;
    bool clip_ends_in_nan; /* CLIP-L's last layer is not finite, so it cannot be run */
    int64_t time_cols;     /* of the embedding, which the summary and other conditions follow */

    /* A diffusion model, unlike a flow, has a ratio of noise to signal for each timestep. */
    bool is_diffusion, predicts_v;
    float levels[MODEL_TIMESTEPS];
    const float *aligned_steps; /* its own table for the `ays` scheduler, or NULL */
} model;

/* ---- Recognising files ---- */

/* These take a role or another part. */
const char *model_role_name(int part);

/* The title of the network that the file holds as this part, or NULL. */
const char *model_recognise(const ckpt *file, int part);

/* The width of the Qwen text encoder that the file's denoiser takes; 0 if it takes none, or does not tell. */
int64_t model_encoder_width(const ckpt *denoiser);

/* Whether this denoiser needs the part, and whether the file could be it. Without a denoiser that is known,
 * the three roles are needed, and any network of the role will do. */
bool model_needs(const ckpt *denoiser, int part);
bool model_could_use(const ckpt *denoiser, const ckpt *file, int part);

/* The name of a folder, beside the denoiser's own, that holds the rest of it; or NULL. */
const char *model_adapter_folder(const ckpt *denoiser);

/* Refuses, by name, a relative of a family that would pass for it. Call it before model_open. */
gesso_status model_check_denoiser(const ckpt *file, gesso_error *err);

/* Checks every tensor that the model needs. Each part that it needs must have a file, and the files must
 * outlive it. `adapter` may be NULL. For a diffusion model, model_set_prediction must follow. */
gesso_status model_open(mem_heap *heap, const ckpt *const files[MODEL_PARTS], const ckpt *adapter, model *m,
                        gesso_error *err);

/* A model that has an autoencoder and nothing else. Its latents are in that network's own scale. */
gesso_status model_open_autoencoder(mem_heap *heap, const ckpt *file, model *m, gesso_error *err);

/* Whether the autoencoder's own scale is the sampler's: FLUX.2's normalises its latents itself. */
bool model_shares_scale(const model *m);

/* What a denoiser's file says by itself. */
typedef struct model_outline {
    const char *name, *title; /* NULL if it is no denoiser that Gesso knows */
    bool is_diffusion, marks_v, marks_zero_terminal_snr;
    bool has_variant_marker; /* FLUX.1 takes guidance, or FLUX.3-klein is distilled */
} model_outline;
model_outline model_outline_of(const ckpt *denoiser);

/* For messages: the file of a role; of several text encoders, the first. */
const ckpt *model_file(const model *m, model_role role);

/* What a diffusion model's tensors may leave unsaid: that it predicts v, and that its last timestep has no
 * signal. */
void model_set_prediction(model *m, bool v, bool zero_terminal_snr);
bool model_marks(const model *m, const char *word); /* "v_pred" or "ztsnr" */

/* Adds a tiny autoencoder, and checks its decoder's tensors. */
gesso_status model_add_tiny(mem_heap *heap, const ckpt *file, model *m, gesso_error *err);

/* The title of the vision tower that the file holds without a text encoder, or NULL. */
const char *model_recognise_tower(const ckpt *file);

/* Checks the file's tower, and puts it in place of the encoder's. A failure leaves the model as it was. */
gesso_status model_add_tower(mem_heap *heap, const ckpt *file, model *m, gesso_error *err);

/* Whether its autoencoder takes and gives pictures with alpha. */
bool model_has_alpha(const model *m);

/* ---- Settings ---- */

/* The variants' settings, for index 0, 1, ...; NULL past the last. */
const model_settings *model_variant(const model *m, int index);

/* A name or a title in small letters, with blanks around its words and marks at its ends. So zImageTurbo_v10
 * is "^ z image turbo v 10 $". */
enum { MODEL_WORDS_BYTES = 512 };
typedef struct model_words {
    char text[MODEL_WORDS_BYTES];
} model_words;
model_words model_words_of(const char *text);

/* Whether the text has any of these pieces, which are separated by '|'. They may be NULL. */
bool model_words_have(const model_words *words, const char *phrases);

/* The 4 of "4step", or 0. */
int model_words_steps(const model_words *words);

/* The one of model_variant that the words stand for, or NULL. */
const model_settings *model_variant_named(const model *m, const model_words *words);

/* stable-diffusion.cpp's choices for this model. */
const char *model_peer_sampler(const model *m);
const char *model_peer_scheduler(const model *m);
float model_peer_flow_shift(const model *m);

/* The values of its --prediction and --vae-format that suit the model, separated by ", ". */
typedef struct model_peer_names {
    const char *predictions, *vae_formats;
} model_peer_names;
model_peer_names model_peer_names_of(const model *m);

/* The schedule's shift. `flow_shift` is as in gesso_request. */
double model_shift(const model *m, const model_settings *settings, float flow_shift, int64_t image_tokens);

/* Applies `last_sigma` and `sigmas` to a schedule. */
void model_adjust_sigmas(const model_settings *settings, float *sigmas, int steps);

/* ---- Prompts ---- */

typedef struct model_text {
    const char *text;
    bool weights, is_negative;
    int clip_skip;                                 /* as in gesso_request */
    const char *inversions;                        /* their folder, or NULL */
    void (*warn)(const char *message, void *user); /* may be NULL */
    void *user;

    model_editing editing; /* zeros without references */
    const gesso_image
        *pictures; /* for the encoder: their sizes, in whole cells. The array must outlive the model_prompt */
    int picture_count;

    int t5_padding;                          /* as in model_settings */
    bool has_peer_syntax, restores_any_mean; /* as stable-diffusion.cpp does */
    bool has_comfy_syntax;                   /* its caller then applies the weights of CLIP and FLUX.1's T5 */
    const char
        *opening; /* unless NULL, Qwen's template up to the prompt, of which the denoiser gets nothing */

    /* The tensors of the textual inversions inside adapters, named MODEL_BUNDLE_PREFIX "NAME.*". */
    const ckpt_tensor *bundled;
    size_t bundled_count;
} model_text;

#define MODEL_BUNDLE_PREFIX "bundle_emb."

bool model_reads_inversions(const model *m);

/* For Stable Diffusion, replaces each # and the rest of its line by a line break, in place, as A1111 does
 * before it reads any other syntax. Other models take # as text: they know colours such as #ff8800. */
void model_strip_comments(const model *m, char *prompt);

typedef struct model_prompt {
    text_tokens qwen, t5;
    text_tokens clip; /* whole chunks. The id -1 - n stands for row n of `vectors` */
    float *vectors;   /* of textual inversions: in each row CLIP-L's, then CLIP-G's */
    size_t vector_count, vector_capacity;
    size_t last_break; /* while `clip` is being filled: its count after the latest BREAK */
    int clip_skip;
    bool is_blank; /* the context is to be zeros */
    bool restores_any_mean, leaves_weights;
    uint64_t key; /* differs where one text gives another context */

    model_editing editing;
    const gesso_image *pictures;
    int64_t picture_starts[MODEL_MAX_REFERENCES]; /* among the `qwen` tokens */
    int picture_count;
    bool taps_after_pictures; /* a layer's output is taken with what the vision tower adds to it */
    bool has_prefix; /* set by whoever runs the prefix graph; otherwise each step does that work again */

    int64_t real_tokens;    /* the main encoder's, before any padding */
    int64_t dropped_tokens; /* Qwen's first, which are not among the encoded rows */
    int64_t encoded_rows, context_rows;
} model_prompt;

/* Whether its prompts have weights by default. */
bool model_has_weights(const model *m);

bool model_reads_qwen(const model *m);

/* The width of CLIP-L, if the model has that beside another text encoder; otherwise 0. */
int64_t model_clip_l_cols(const model *m);

/* Clear the result, after a failure too. */
gesso_status model_tokenize(const model *m, mem_heap *heap, const model_text *text, model_prompt *p,
                            gesso_error *err);
void model_prompt_clear(model_prompt *p);

/* Sets `encoded_rows`, and the `context_rows` that follow from them. */
void model_set_encoded_rows(const model *m, model_prompt *p, int64_t rows);

/* Fills the encode graph's input "seen", of which it has one for each of the prompt's pictures. */
void model_to_seen_patches(const gesso_image *picture, float *values, int64_t cols);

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
void model_time_graph(const model *m, graph *g, int rows);
void model_picture_graph(const model *m, graph *g, model_size size);

/* The tiny decoder's image is from 0 to 1. */
void model_decode_graph(const model *m, graph *g, model_size size, bool tiny);

/* The picture being made, and the references whose patches follow its own. */
typedef struct model_canvas {
    model_size size;
    const model_size *references;
    int reference_count;
    bool also_bare; /* one more velocity: the last prompt's, without the references */

    const struct control_use *controls[MODEL_MAX_CONTROLS];
    int control_count;
    bool ends_in_negative; /* the last prompt is the negative one, which image prompts treat differently */
} model_canvas;

/* A `context` input may have more rows than the prompt graph gives, which must be zeros, and fewer columns.
 */
void model_step_graph(const model *m, graph *g, model_canvas canvas, const model_prompt *prompts, int count);

/* The size of the prefix graph's outputs for this prompt; 0 if the model has no such graph. */
int64_t model_prefix_bytes(const model *m, const model_prompt *p, dtype compute);
void model_prefix_graph(const model *m, graph *g, model_canvas canvas, const model_prompt *prompts,
                        int count);

/* ---- Between the sampler's latent [channels, height, width] and the graphs' ports ---- */

int64_t model_latent_count(const model *m, model_size size);
int model_patch_side(const model *m); /* in pixels */
int64_t model_patch_count(const model *m, model_size size);

/* What a row of the time graph's input says. */
typedef struct model_moment {
    float sigma, guidance;
    model_size size;
    const float *summary; /* the last row of a context */
    float next_sigma;     /* of the model's next pass, or 0 after the last */
    bool is_negative;     /* the row is for the negative prompt */

    bool has_whole_timestep;  /* a diffusion model is told the nearest of those that it was trained on */
    const double *conditions; /* unless NULL, SDXL's sizes and score, in place of those that `size` implies */
} model_moment;

/* How far from the picture a sigma is: a diffusion model's nearest timestep, or a flow's sigma itself. */
double model_timestep(const model *m, float sigma);

void model_embed(const model *m, model_moment at, float *embedding, int64_t cols);

/* Between the sampler's terms at a sigma and the network's, in place: the patches that go in, and the result
 * of model_from_patches, which becomes a velocity. */
void model_scale_patches(const model *m, float sigma, float *patches, int64_t count);
void model_to_velocity(const model *m, float sigma, const float *latent, float *result, int64_t count);

/* Writes only the latent's values: the padding must be zeros already. */
void model_to_patches(const model *m, pool *threads, model_size size, const float *latent, float *patches,
                      int64_t cols);
void model_planes_to_patches(const model *m, pool *threads, model_size size, const float *planes,
                             int channels, float *patches,
                             int64_t cols); /* the same for any number of channels */
void model_from_patches(const model *m, pool *threads, model_size size, const float *patches, float *latent);
void model_to_decoder(const model *m, model_size size, const float *latent, bool tiny, float *input);
void model_from_encoder(const model *m, model_size size, const float *output, float *latent);

/* A rough picture with an eighth of each side: [pixels / 64, 3], from -1 to 1. */
void model_to_colours(const model *m, model_size size, const float *latent, float *image);

#endif
