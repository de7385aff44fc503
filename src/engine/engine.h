/* An engine is a model in a runtime, and a request is a short way to write the workflow of a usual picture:
 *
 *     prompts, init picture, mask and references
 *         -> a first pass -> perhaps an enlargement and a second pass -> perhaps a refiner
 *         -> decode -> paste through the mask -> detailers -> upscale
 *
 * The files here turn a request into those nodes. They compute only what decides the nodes' shapes. */
#ifndef GESSO_ENGINE_ENGINE_H
#define GESSO_ENGINE_ENGINE_H

#include "nodes/sampling/tile_grid.h"
#include "pictures/pixels.h"
#include "sample/strength.h"
#include "sample/tuning.h"
#include "workflow/job.h"

/* ---- engine.c ---- */

enum { ENGINE_KEPT_MODELS = 8 };

struct gesso_engine {
    gesso_runtime *runtime;
    gesso_model *model;

    /* Refiners, hires models, upscalers and vision models that requests have named, the latest first. They
     * are opened with the engine's own devices and precision, and stay open so that their weights stay too.
     */
    gesso_engine_options shared_options;
    mem_arena texts;
    struct named_model {
        char *path;
        gesso_model *model;
    } others[ENGINE_KEPT_MODELS];
};

/* gesso_engine_open on other back ends, with an allocation that is to fail if `fail_at` is not 0. */
gesso_status engine_open(const gesso_engine_options *options, const named_backend *backends,
                         long long fail_at, gesso_engine **result, gesso_error *err);

/* The options' runtime with one more reference, or a new one. */
gesso_status engine_open_runtime(const gesso_engine_options *options, const named_backend *backends,
                                 long long fail_at, gesso_runtime **result, gesso_error *err);

/* The result lasts until ENGINE_KEPT_MODELS others have been asked for. */
gesso_status engine_find_model(gesso_engine *e, const char *path, opened_kind kind, gesso_model **result,
                               gesso_error *err);

/* ---- A request on its way to a workflow ---- */

/* A picture or a mask in the workflow, with its shape. Zeros for none. */
typedef struct picture_value {
    gesso_value value;
    model_size size;
    int channels;
    bool has_profile;
} picture_value;

/* The request's references, as one model takes them. */
typedef struct reference_values {
    model_editing editing;
    gesso_value latents[MODEL_MAX_REFERENCES], seen[MODEL_MAX_REFERENCES]; /* zeros past the last */
} reference_values;

typedef struct lora_list {
    lora_request items[LORA_MAX_FILES];
    int count;
} lora_list;

/* A model's part in the picture: the first pass, the second, or the refiner's end of the last. */
typedef struct pass {
    gesso_model *opened;
    gesso_value model; /* with its LoRAs */
    model_size size;
    int channels;                         /* of its pictures: 4 if it paints alpha */
    const char *prompt, *negative_prompt; /* without tags */
    lora_list loras;
    const char *sampler, *scheduler;
    float cfg_scale, guidance, flow_shift;
    int steps, steps_before; /* as prompt editing counts them */
    reference_values references;
    gesso_value positive, negative;
    gesso_value controls[MODEL_MAX_CONTROLS + 1]; /* with room for the model's own input */
    bool is_image_prompt[MODEL_MAX_CONTROLS + 1]; /* one without a mask, which suits any latent */
    int control_count;
} pass;

typedef struct composer {
    gesso_engine *engine;
    gesso_workflow *workflow;
    mem_arena memory;      /* until the workflow is whole */
    gesso_request request; /* checked, and with its defaults */
    smp_tuning tuning;
    strength_rule strength_rule;
    pass first, second, refiner; /* the last two may have no model */
    struct known_text *texts;
    bool is_detailing; /* the first pass is that of one of a detailer's regions */

    picture_value init; /* at the first pass's size; none if it has no effect */

    /* Inpainting. A pass shows the box `region` of `base` in its own box `inner`. The mask has the size of
     * `base`, which is the result's. */
    picture_value base, mask;
    picture_value repainted; /* the mask; if it is differential, white wherever it is not black */
    pixels_box region, first_inner, last_inner;

    /* As they were given. The first pass that needs one adds it. */
    picture_value control_pictures[MODEL_MAX_CONTROLS], control_masks[MODEL_MAX_CONTROLS],
        region_masks[TEXT_MAX_PARTS];
} composer;

static inline pass *last_pass(composer *c)
{
    return c->second.opened ? &c->second : &c->first;
}

static inline int autoencoder_tile(const composer *c)
{
    return tile_side_for_autoencoder(c->request.tile);
}

static inline size_t size_area(model_size size)
{
    return (size_t)size.width * (size_t)size.height;
}

static inline void composer_warn(const composer *c, const char *message)
{
    if (c->request.on_warning)
        c->request.on_warning(message, c->request.user);
}

#define ADD_NODE(c, kind, ...) gesso_workflow_add((c)->workflow, kind, GESSO_ARGUMENTS(__VA_ARGS__))

/* ---- compose.c ---- */

/* Gives the pass its model with LoRAs: that of the pass `before`, if there is one and it has the same. */
void compose_add_model(composer *c, pass *p, const pass *before);

/* ---- request.c ---- */

/* The caller's request over the defaults. */
gesso_status request_copy(const gesso_engine *e, const gesso_request *given, gesso_request *r,
                          gesso_error *err);

/* Checks the composer's request, and settles what it leaves open. */
gesso_status request_check(composer *c, gesso_error *err);

/* ---- outpaint.c ---- */

/* If the request outpaints, points it at a larger init picture and at a mask. It has been checked that far.
 */
gesso_status outpaint_grow(composer *c, gesso_error *err);

/* ---- passes.c ---- */

/* Gives each pass its model, size, prompts and settings. */
gesso_status passes_choose(composer *c, gesso_error *err);

const char *passes_upscaler_name(int index);

/* Adds the samplers, and gives the last one's picture. */
gesso_status passes_add(composer *c, picture_value *painted, gesso_error *err);

/* ---- prompts.c ---- */

/* Gives a copy of the prompt without comments and tags, and adds the tags' LoRAs to the list. */
gesso_status prompts_read(composer *c, const gesso_model *reader, const char *prompt, const char **text,
                          lora_list *loras, gesso_error *err);

/* Adds the pass's conditionings, once it has its references. */
gesso_status prompts_add(composer *c, pass *p, gesso_error *err);

/* ---- tags.c ---- */

/* Moves the LoRAs that a prompt names from there to the list. */
gesso_status tags_take(composer *c, char *prompt, lora_list *list, gesso_error *err);

/* ---- masks.c and preprocess.c: each points the request at changed pictures ---- */

const char *masks_reading_name(int index);

/* The mask becomes one channel, which is white where it is to be repainted. */
gesso_status masks_read(composer *c, gesso_error *err);

/* Adds a control's or a region's mask, unless `added` has it already. It changes nothing of the request. */
gesso_status masks_add_other(composer *c, const gesso_image *mask, picture_value *added, gesso_error *err);

gesso_status preprocess_pictures(composer *c, gesso_error *err);

/* ---- pictures.c: each adds nodes only if the picture changes ---- */

picture_value picture_add(composer *c, const gesso_picture *picture);
picture_value picture_crop(composer *c, picture_value p, pixels_box box);
picture_value picture_resize(composer *c, picture_value p, model_size size, pixels_filter filter);
picture_value picture_in_srgb(composer *c, picture_value p, bool keeps_alpha);
gesso_value picture_encode(composer *c, const pass *by, picture_value p, const char *stage);

/* The largest box of this shape about the centre. */
pixels_box picture_shaped_within(model_size outer, model_size shape);

/* These two compute at once, in the composer's memory. The second lays the image over white. */
gesso_status picture_scale_now(composer *c, gesso_image *image, pixels_box box, pixels_filter filter,
                               model_size size, gesso_error *err);
gesso_status picture_flatten_now(composer *c, gesso_image *image, gesso_error *err);

/* ---- canvas.c ---- */

/* The part of the first pass that shows a masked picture which keeps its size; zeros for any other job. */
model_size canvas_fitted_size(const gesso_request *r);

/* Once the passes have their sizes: reads the request's pictures, and sets the composer's. */
gesso_status canvas_add(composer *c, gesso_error *err);

/* The composer's `mask`, `repainted` and `base` as a pass sees them; none if there is no mask. */
picture_value canvas_mask_for(composer *c, const pass *p);
picture_value canvas_repainted_for(composer *c, const pass *p);
picture_value canvas_base_for(composer *c, const pass *p);

/* Any picture or mask that lies over the whole result, as a pass sees it. */
picture_value canvas_fit_for(composer *c, picture_value picture, const pass *p);

/* The painted picture, pasted through the mask if there is one. */
picture_value canvas_paste(composer *c, picture_value painted);

/* ---- controls.c ---- */

gesso_status controls_add(composer *c, pass *p, gesso_error *err);

/* ---- detailer.c ---- */

gesso_status detailer_check(const gesso_request *r, gesso_error *err);
bool detailer_precedes_hires(const composer *c);

/* Adds the detailers that follow this pass, and gives their picture. */
gesso_status detailer_add(composer *c, const pass *after, picture_value *picture, gesso_error *err);

/* ---- references.c ---- */

gesso_status references_add(composer *c, pass *p, gesso_error *err);

#endif
