/* A picture made ready to steer a sampler: through a ControlNet, as an image prompt, or as the further input
 * of a model that has one. The file says which. The data is the control's features, and then its reach. */
#include "nodes/sampling/encoder.h"
#include "pictures/pixels.h"

enum { MOST_SIDES_RATIO = 100 };

typedef struct state {
    const value *model, *picture, *mask, *init, *repaint;
    const char *path, *vision;
    float strength, start, end, attenuation;
    int type, width, height, tile;

    model_control *opened;
    steering steering;
    model_size size;   /* of the picture being made; zeros for an image prompt without a mask */
    model_size scaled; /* what an image prompt's picture is scaled to */
    program *network;  /* the features graph, unless the control reads latents */
    tile_grid tiles;   /* of the patches, if it reads pixels */
    encoder encoder;
    float *planes;
    uint8_t *scaled_pixels, *square;
    void *scratch;
} state;

static const node_parameter parameters[] = {
    {REQUIRED(model, VALUE), .accepts = VALUE_MODEL},
    {PARAMETER(path, TEXT)},
    {PARAMETER(vision, TEXT)},
    {PARAMETER(picture, VALUE), .accepts = VALUE_PICTURE},
    {PARAMETER(type, CHOICE), .choices = control_type_name, .usual = CONTROL_UNTYPED},
    {PARAMETER(strength, REAL), .least = -CONTROL_MAX_STRENGTH, .most = CONTROL_MAX_STRENGTH, .usual = 1},
    {PARAMETER(start, REAL), .least = 0, .most = 1},
    {PARAMETER(end, REAL), .least = 0, .most = 1, .usual = 1},
    {PARAMETER(attenuation, REAL), .least = -2, .most = 2},
    {PARAMETER(mask, VALUE), .accepts = VALUE_MASK},
    {PARAMETER(tile, WHOLE), .least = 0, .most = NODE_MAX_SIDE},

    /* For the controls that inpaint. The last two give the size where no picture does. */
    {PARAMETER(init, VALUE), .accepts = VALUE_PICTURE},
    {PARAMETER(repaint, VALUE), .accepts = VALUE_MASK},
    {PARAMETER(width, WHOLE), .least = 1, .most = NODE_MAX_SIDE},
    {PARAMETER(height, WHOLE), .least = 1, .most = NODE_MAX_SIDE},
    {0},
};

static const control *control_of(const state *s)
{
    return &s->opened->control;
}

/* ---- Planning ---- */

/* Drops the pictures that this control does not read. */
static gesso_status choose_pictures(state *s, gesso_error *err)
{
    const control *c = control_of(s);
    const bool is_repainter = c->only_repaints || (c->reading == READS_PIXELS && s->type == CONTROL_REPAINT);
    const bool may_repaint = is_repainter || control_has_plane(c, PLANE_MASKED);
    if (!s->init != !s->repaint)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the arguments init and repaint go together");
    if (!may_repaint)
        s->init = s->repaint = NULL;
    if (is_repainter && c->reading == READS_PIXELS && c->pixels.holes == HOLES_NONE)
        return err_fail(err, GESSO_UNSUPPORTED, "this %s was not made for `control_type` repaint", c->title);
    if (c->only_repaints && !s->init)
        return err_fail(err, GESSO_BAD_ARGUMENT, "this %s inpaints, so it needs `init_image` and `mask`",
                        c->title);
    if (is_repainter && !s->init)
        return err_fail(err, GESSO_BAD_ARGUMENT, "`control_type` repaint needs `init_image` and `mask`");
    const bool takes_picture =
        !is_repainter && (c->reading != READS_LATENTS || control_has_plane(c, PLANE_HINT));
    if (s->picture && !takes_picture)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "this %s takes `init_image` and `mask`, and no other picture", c->title);
    if (!s->picture && takes_picture && !s->init)
        return err_fail(err, GESSO_BAD_ARGUMENT, "this %s needs a picture. Give it as `%s`.", c->title,
                        c->reading == READS_SEEN ? "ip_adapter_image" : "control_image");
    return GESSO_OK;
}

static gesso_status check_settings(const state *s, gesso_error *err)
{
    const control *c = control_of(s);
    const char *option = c->reading == READS_SEEN ? "ip_adapter" : "control";
    if (s->start > s->end)
        return err_fail(err, GESSO_BAD_ARGUMENT, "`%s_start`, %g, is after `%s_end`, %g", option, s->start,
                        option, s->end);
    if (s->attenuation != 0 && (c->reading != READS_SEEN || !value_networks(s->model)->is_diffusion))
        return err_fail(err, GESSO_UNSUPPORTED, "only an IP-Adapter takes the argument attenuation");
    if (s->mask && c->lacks_reach)
        return err_fail(err, GESSO_UNSUPPORTED, "this %s acts on the whole picture, and takes no mask",
                        c->title);
    if (c->is_input && (s->strength != 1 || s->start != 0 || s->end != 1))
        return err_fail(err, GESSO_UNSUPPORTED,
                        "the model takes this picture as an input, which has no strength, start or end");
    return control_check_type(c, (control_type)s->type, err);
}

static gesso_status find_size(state *s, gesso_error *err)
{
    const bool is_seen = control_of(s)->reading == READS_SEEN;
    const value *sized[] = {is_seen ? NULL : s->picture, s->init, s->repaint, s->mask};
    s->size = is_seen ? (model_size){0} : (model_size){s->width, s->height};
    for (size_t i = 0; i < COUNT(sized); i++) {
        if (sized[i] && s->size.width == 0)
            s->size = value_size(sized[i]);
        if (sized[i] && (sized[i]->width != s->size.width || sized[i]->height != s->size.height))
            return err_fail(err, GESSO_BAD_ARGUMENT, "its pictures and masks differ in size: %dx%d and %dx%d",
                            s->size.width, s->size.height, sized[i]->width, sized[i]->height);
    }
    if (!is_seen && (s->size.width == 0 || s->size.height == 0))
        return err_fail(err, GESSO_BAD_ARGUMENT, "without a picture it needs the arguments width and height");
    return s->size.width > 0 ? encoder_check_size(value_networks(s->model), s->size, err) : GESSO_OK;
}

static gesso_status check_colours(const value *picture, gesso_error *err)
{
    if (picture && (picture->profile.bytes > 0 || picture->channels != 3))
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "a control takes no alpha and no colour profile. Use the node srgb.");
    return GESSO_OK;
}

/* As transformers does it: the shorter side is scaled to the square's, unless both are. */
static gesso_status plan_square(task *t, state *s, gesso_error *err)
{
    const gesso_image given = value_image(s->picture);
    const int64_t side = control_of(s)->side, shorter = MIN(given.width, given.height);
    if (MAX(given.width, given.height) > MOST_SIDES_RATIO * shorter)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "the picture is %dx%d, but one side may be at most %d times the other", given.width,
                        given.height, MOST_SIDES_RATIO);
    s->scaled = control_of(s)->squeezes
                    ? (model_size){(int)side, (int)side}
                    : (model_size){(int)(side * given.width / shorter), (int)(side * given.height / shorter)};
    TRY(task_scratch(t, &s->scaled_pixels, 3 * (int64_t)s->scaled.width * s->scaled.height, err));
    TRY(task_scratch(t, &s->square, 3 * side * side, err));
    return task_scratch(t, &s->scratch,
                        (int64_t)pixels_resize_scratch_bytes(&given, s->scaled.width, s->scaled.height), err);
}

static int64_t cells_of(const state *s)
{
    const model *m = value_networks(s->model);
    return model_latent_count(m, s->size) / m->channels;
}

static int plane_channels(const state *s)
{
    int channels = 0;
    for (size_t i = 0; i < CONTROL_MAX_PLANES; i++)
        channels += control_plane_channels(value_networks(s->model), control_of(s)->planes[i]);
    return channels;
}

static gesso_status plan_reading(task *t, state *s, gesso_error *err)
{
    const control *c = control_of(s);
    const int side = model_patch_side(value_networks(s->model));
    if (c->reading == READS_SEEN)
        return plan_square(t, s, err);
    if (c->reading == READS_PIXELS) {
        s->tiles = tile_grid_of(s->size, (tile_cut){c->is_whole ? 0 : s->tile, -1, side, side});
        return tile_grid_plan(t, &s->tiles, err);
    }
    s->encoder = (encoder){s->model->model, s->size, .tile = s->tile};
    TRY(encoder_infer(t, &s->encoder, err));
    return task_scratch(t, &s->planes, plane_channels(s) * cells_of(s) * (int64_t)sizeof(float), err);
}

static gesso_status take_memory(task *t, state *s, gesso_error *err)
{
    const model *m = value_networks(s->model);
    const control *c = control_of(s);
    value *out = task_output(t);
    s->steering =
        (steering){{c, (control_type)s->type, s->strength, s->mask != NULL, s->attenuation},
                   s->start,
                   s->end,
                   .feature_count = control_feature_rows(m, c, s->size) * c->feature_cols,
                   .reach_count = s->mask ? control_reach_rows(m, c, s->size) * CONTROL_REACH_COLS : 0};
    out->model = s->model->model;
    out->steering = &s->steering;
    out->width = s->size.width;
    out->height = s->size.height;
    DIGEST_ADD(&out->key, s->opened->serial);
    TRY(plan_reading(t, s, err));
    return task_give_bytes(t, (s->steering.feature_count + s->steering.reach_count) * (int64_t)sizeof(float),
                           err);
}

static gesso_status infer(task *t, void *own, gesso_error *err)
{
    state *s = own;
    TRY(controls_open(s->model->model->opened, s->path, s->vision, &s->opened, err));
    TRY(check_settings(s, err));
    TRY(choose_pictures(s, err));
    TRY(check_colours(s->picture, err));
    TRY(check_colours(s->init, err));
    TRY(find_size(s, err));
    return take_memory(t, s, err);
}

static gesso_status build(task *t, void *own, gesso_error *err)
{
    state *s = own;
    const control *c = control_of(s);
    if (c->reading == READS_LATENTS)
        return encoder_build(t, &s->encoder, task_stage(t, "hint"), err);
    const bool is_seen = c->reading == READS_SEEN;
    const program_options options = {task_stage(t, is_seen ? "image prompt" : "hint"), s->model->model,
                                     is_seen ? MODEL_ENCODER : MODEL_DENOISER,
                                     .file = is_seen ? c->eye.file : c->net.file};
    TRY(task_add_program(t, options, &s->network, err));
    control_features_graph(&s->steering.use, &s->network->run.graph, s->tiles.tile_size);
    return GESSO_OK;
}

/* ---- Running ---- */

static void fill_seen(const state *s)
{
    const control *c = control_of(s);
    const gesso_image given = value_image(s->picture),
                      scaled = {s->scaled.width, s->scaled.height, 3, s->scaled_pixels};
    const run_port seen = program_port(s->network, "seen", 0);
    pixels_resize(&given, PIXELS_BICUBIC, scaled.width, scaled.height, s->scaled_pixels, s->scratch);
    pixels_crop(&scaled,
                (pixels_box){(scaled.width - c->side) / 2, (scaled.height - c->side) / 2, c->side, c->side},
                s->square);
    control_to_seen(c, &(gesso_image){c->side, c->side, 3, s->square}, seen.values, seen.cols);
}

static gesso_status run_graph(task *t, const state *s, float *features, gesso_error *err)
{
    TRY(task_execute(t, s->network, err));
    memcpy(features, program_port(s->network, "features", 0).values,
           (size_t)s->steering.feature_count * sizeof *features);
    return GESSO_OK;
}

static void fill_image(const state *s, int tile)
{
    const gesso_image picture = value_image(s->init ? s->init : s->picture);
    const pixels_box box = tile_grid_box(&s->tiles, tile);
    const int side = model_patch_side(value_networks(s->model));
    control_to_image(control_of(s), &picture, s->repaint ? s->repaint->data : NULL, side * box.x,
                     side * box.y, s->tiles.tile_size, program_port(s->network, "image", 0).values);
}

static gesso_status run_tiles(task *t, const state *s, float *features, gesso_error *err)
{
    memset(features, 0, (size_t)s->steering.feature_count * sizeof *features);
    for (int tile = 0; tile < s->tiles.count; tile++) {
        fill_image(s, tile);
        TRY(task_execute(t, s->network, err));
        tile_grid_add_rows(&s->tiles, tile, program_port(s->network, "features", 0), s->tiles.down.length,
                           features);
    }
    return GESSO_OK;
}

/* `values` start as zeros. */
static gesso_status fill_plane(task *t, const state *s, control_plane plane, float *values, gesso_error *err)
{
    const model *m = value_networks(s->model);
    if (plane == PLANE_HINT ? !s->picture : !s->init && control_of(s)->skips_unmasked)
        return GESSO_OK;
    if (plane == PLANE_HINT)
        return encoder_run(t, &s->encoder, s->picture, NULL, values, err);
    if (plane == PLANE_MASKED)
        return encoder_run(t, &s->encoder, s->init, s->repaint, values, err);
    control_mask_to_plane(m, plane, s->size, s->repaint ? s->repaint->data : NULL, values);
    return GESSO_OK;
}

static gesso_status run_planes(task *t, const state *s, float *features, gesso_error *err)
{
    const model *m = value_networks(s->model);
    const control *c = control_of(s);
    float *next = s->planes;
    memset(s->planes, 0, (size_t)(plane_channels(s) * cells_of(s)) * sizeof *s->planes);
    for (size_t i = 0; i < CONTROL_MAX_PLANES; i++) {
        TRY(fill_plane(t, s, c->planes[i], next, err));
        next += control_plane_channels(m, c->planes[i]) * cells_of(s);
    }
    memset(features, 0, (size_t)s->steering.feature_count * sizeof *features);
    model_planes_to_patches(m, task_threads(t), s->size, s->planes, plane_channels(s), features,
                            c->feature_cols);
    return GESSO_OK;
}

static gesso_status run(task *t, void *own, gesso_error *err)
{
    const state *s = own;
    float *features = task_output(t)->data;
    if (s->mask) {
        const gesso_image mask = value_image(s->mask);
        control_to_reach(value_networks(s->model), control_of(s), &mask,
                         features + s->steering.feature_count);
    }
    if (control_of(s)->reading == READS_LATENTS)
        return run_planes(t, s, features, err);
    if (s->tiles.count > 1)
        return run_tiles(t, s, features, err);
    if (control_of(s)->reading == READS_SEEN)
        fill_seen(s);
    else
        fill_image(s, 0);
    return run_graph(t, s, features, err);
}

static void clear(void *own)
{
    const state *s = own;
    if (s->opened)
        s->opened->users--;
}

const node_kind control_node = {
    .name = "control",
    .summary =
        "Prepares a picture to steer a sampler, with a ControlNet, an IP-Adapter, Redux or the model's "
        "own input.",
    .gives = VALUE_CONTROL,
    .parameters = parameters,
    .state_bytes = sizeof(state),
    .infer = infer,
    .build = build,
    .run = run,
    .clear = clear,
    .is_cached = true,
};
