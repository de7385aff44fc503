/* What the nodes "sample" and "resume" share. A step has one evaluation of the denoiser, or more with some
 * samplers. An evaluation asks it about each text that counts in that step, and those answers become one
 * velocity for the positive conditioning and one for the negative. */
#ifndef GESSO_NODES_SAMPLING_SAMPLING_H
#define GESSO_NODES_SAMPLING_SAMPLING_H

#include "nodes/sampling/decoder.h"
#include "sample/guide.h"
#include "sample/reuse.h"
#include "sample/sample.h"

enum {
    SAMPLING_MOST_TEXTS = TEXT_MAX_PARTS + 1, /* in one step, the negative one included */
    SAMPLING_MOST_QUERIES = 64
};

/* What "sample" has settled, and "resume" goes on with. */
typedef struct schedule {
    smp_tuning tuning;
    const char *sampler, *scheduler; /* the second is NULL if sigmas were given */
    const char *rng, *sampler_rng;
    float eta, variation_strength;
    uint64_t seed, variation_seed; /* a batch counts up the second if it has a strength, and else the first */
    float *sigmas;
    int steps, steps_to_run;   /* the last of the schedule's steps run */
    const value *start, *mask; /* the latent under the noise, which may be empty; the second may be NULL */
    bool is_differential;      /* the mask's grey says when a cell is released */
} schedule;

/* The denoiser's program for one or two texts. */
typedef struct query {
    const value *texts[2];
    model_prompt prompts[2];
    int count;
    bool also_bare; /* it answers the last text once more, without the references */
    int card;
    unsigned controls;      /* a bit for each of the sampler's that acts */
    bool ends_in_negative;  /* set only where there are controls, which alone can tell */
    program *step, *prefix; /* the second may be NULL */
} query;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the fields are grouped by subject */
typedef struct sampling {
    /* ---- The arguments of both kinds ---- */
    const value *model, *positive, *negative, *latent;
    value_list references, controls;
    int tile, tile_overlap;
    int reference_numbering, references_at_time_zero; /* each is -1 for the model's own */
    float cfg_scale, image_cfg_scale, guidance, stop_at;
    const char *cache_mode, *cache_args;
    int preview, preview_interval;
    bool preview_noisy;

    /* ---- Those of "sample" alone ---- */
    const value *mask;
    int steps, strength_rule;
    float strength, eta, flow_shift;
    bool all_steps, differential;
    const char *sampler, *scheduler, *rng, *sampler_rng, *sample_args;
    number_list sigmas;
    uint64_t seed, variation_seed;
    float variation_strength;

    /* ---- The kind's `infer` sets these two before sampling_infer ---- */
    schedule schedule;
    int first_step; /* among those that run */

    model_size size;
    int64_t count; /* of the latent's values */
    int end_step, first_evaluation, end_evaluation;
    int *step_of; /* each evaluation's */
    smp *solver;
    guide guide;
    reuse *reuse;
    int answers; /* how many of the velocities the guide or the solver takes */
    float *velocities[GUIDE_BRANCHES], *mask_cells, *grey_cells;

    /* ---- For a caller of denoiser.c that joins several passes itself; otherwise zeros ---- */
    const float *shown_latent;       /* in place of the solver's */
    const unsigned *acting_controls; /* for each step, in place of controls_at */
    const double *conditions[2]; /* as in model_moment: for the positive texts, and for the negative one */
    bool has_whole_timesteps;
    bool ignores_variant; /* it shows references to a variant that was not trained for them */
    bool is_all_negative; /* `positive` stands for a negative prompt */

    /* ---- denoiser.c ---- */
    bool asks_negative;
    int cards, most_texts;
    model_size reference_sizes[MODEL_MAX_REFERENCES];
    query *queries[SAMPLING_MOST_QUERIES];
    int query_count;
    program *time;
    float *extended, *spare_velocity;
    float *regions; /* for each of the positive terms that has one, its share of each cell */

    /* ---- tiles.c ---- */
    tile_grid tiles;
    int tile_count;
    float *tile_latent;

    /* ---- preview.c ---- */
    decoder previewer;
    float *estimate, *preview_colours;
    uint8_t *preview_pixels;
} sampling;

/* The rows of both kinds' tables, for a file in which `state` is `sampling`. */
#define SAMPLING_PARAMETERS                                                                        \
    {REQUIRED(model, VALUE), .accepts = VALUE_MODEL},                                              \
        {REQUIRED(positive, VALUE), .accepts = VALUE_CONDITIONING},                                \
        {PARAMETER(negative, VALUE), .accepts = VALUE_CONDITIONING},                               \
        {REQUIRED(latent, VALUE), .accepts = VALUE_LATENT},                                        \
        {PARAMETER(cfg_scale, REAL), .least = 0, .most = INFINITY, .usual = NAN},                  \
        {PARAMETER(guidance, REAL), .least = -1e6, .most = 1e6, .usual = NAN},                     \
        {PARAMETER(stop_at, REAL), .least = 0, .most = 1, .usual = NAN},                           \
        {PARAMETER(references, VALUES), .accepts = VALUE_LATENT},                                  \
        {PARAMETER(controls, VALUES), .accepts = VALUE_CONTROL},                                   \
        {PARAMETER(tile, WHOLE), .least = 0, .most = NODE_MAX_SIDE},                               \
        {PARAMETER(tile_overlap, WHOLE), .least = -1, .most = NODE_MAX_SIDE, .usual = -1},         \
        {PARAMETER(image_cfg_scale, REAL), .least = 0, .most = 1e6, .usual = 1},                   \
        {PARAMETER(reference_numbering, CHOICE), .choices = sampling_numbering_name, .usual = -1}, \
        {PARAMETER(references_at_time_zero, WHOLE), .least = 0, .most = 1, .usual = -1},           \
        {PARAMETER(cache_mode, TEXT)}, {PARAMETER(cache_args, TEXT)},                              \
        {PARAMETER(preview, CHOICE), .choices = sampling_preview_name},                            \
        {PARAMETER(preview_interval, WHOLE), .least = 1, .most = INT32_MAX, .usual = 1},           \
    {                                                                                              \
        PARAMETER(preview_noisy, SWITCH)                                                           \
    }

/* In the order of model_numbering, and of gesso_preview. */
const char *sampling_numbering_name(int index);
const char *sampling_preview_name(int index);

/* ---- steps.c: these are the kinds' functions ---- */

gesso_status sampling_infer(task *t, sampling *s, gesso_error *err);
gesso_status sampling_build(task *t, void *state, gesso_error *err);
gesso_status sampling_run(task *t, void *state, gesso_error *err);
void sampling_clear(void *state);
json_t *sampling_describe(const task *t, const void *state);

/* ---- denoiser.c ---- */

/* Whether the weights of a step's positive texts add up to 1, apart from rounding. */
static inline bool denoiser_weights_are_whole(double sum)
{
    return fabs(sum - 1) < 1e-5;
}

gesso_status denoiser_infer(task *t, sampling *s, gesso_error *err);
gesso_status denoiser_build(task *t, sampling *s, gesso_error *err);

/* Gives the programs all that is the same in every step. */
gesso_status denoiser_start(task *t, const sampling *s, gesso_error *err);

/* Goes before each evaluation, whether or not the denoiser is then asked. */
gesso_status denoiser_modulate(task *t, const sampling *s, int evaluation, gesso_error *err);

/* Fills `velocities` for the solver's latent. */
gesso_status denoiser_answer(task *t, const sampling *s, int evaluation, gesso_error *err);

/* ---- controls.c ---- */

gesso_status controls_check(const sampling *s, gesso_error *err);

/* A bit for each control that acts in this step. */
unsigned controls_at(const sampling *s, int step);

void controls_add_to_canvas(const sampling *s, unsigned acting, model_canvas *canvas);
bool controls_skip_prefix(const model_canvas *canvas);
void controls_fill(const sampling *s, const query *q, int tile);

/* ---- tiles.c ---- */

/* Of one tile. It needs only the arguments. */
model_size tiles_size(const sampling *s);

gesso_status tiles_infer(task *t, sampling *s, gesso_error *err);

/* One tile of the solver's latent, which lasts until the next call; and of rows for each patch. */
const float *tiles_cut_latent(const sampling *s, int tile);
void tiles_cut_patches(const sampling *s, int tile, const float *whole, run_port into);

/* Adds a tile's answer to a whole velocity, with its share of each cell. `region` may be NULL. */
void tiles_add(const sampling *s, int tile, const float *answer, float weight, const float *region,
               float *sum);

/* ---- preview.c ---- */

gesso_status preview_infer(task *t, sampling *s, gesso_error *err);
gesso_status preview_build(task *t, sampling *s, gesso_error *err);
gesso_status preview_send(task *t, const sampling *s, int step, gesso_error *err);

#endif
