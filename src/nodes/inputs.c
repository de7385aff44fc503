/* The nodes that bring something of the caller's into a workflow: a model, a picture or a latent. */
#include "pictures/image.h"
#include "workflow/workflow.h"

/* ---- Models ---- */

static gesso_status infer_model(task *t, void *state, gesso_error *err)
{
    (void)err;
    model_use *use = task_output(t)->model = state;
    use->opened = (gesso_model *)task_payload(t);
    return GESSO_OK;
}

static const node_kind model_node = {
    .name = "model", .gives = VALUE_MODEL, .state_bytes = sizeof(model_use), .infer = infer_model};

gesso_value gesso_workflow_model(gesso_workflow *workflow, gesso_model *opened)
{
    if (workflow->error.status == GESSO_OK && (!opened || opened->runtime != workflow->runtime))
        err_set(&workflow->error, GESSO_BAD_ARGUMENT, "the model is not one of the workflow's runtime");
    node *n = opened ? workflow_add(workflow, &model_node, NULL) : NULL;
    if (n) {
        n->type = opened->kind == OPENED_UPSCALER ? VALUE_UPSCALER
                  : opened->kind == OPENED_VISION ? VALUE_VISION
                                                  : VALUE_MODEL;
        n->payload = n->model = opened;
        opened->references++;
        DIGEST_ADD(&n->payload_key, opened->serial);
    }
    return workflow_value(n);
}

/* ---- Pictures and latents. Their payload is a value with its data ---- */

typedef struct state {
    const value *model;
} state;

static void take_payload(task *t)
{
    value *out = task_output(t), given = *(const value *)task_payload(t);
    given.maker = t;
    given.key = out->key;
    *out = given;
}

static gesso_value attach(gesso_workflow *w, node *n, value given, const void *data)
{
    if (!n)
        return (gesso_value){0};
    const int shape[] = {given.width, given.height, given.channels};
    DIGEST_ADD(&n->payload_key, shape);
    digest_add(&n->payload_key, data, (size_t)given.bytes);
    digest_add(&n->payload_key, given.profile.data, given.profile.bytes);
    given.type = n->type;
    given.frames = 1;
    given.data = workflow_copy(w, data, (size_t)given.bytes);
    if (given.profile.bytes > 0)
        given.profile.data = workflow_copy(w, given.profile.data, given.profile.bytes);
    n->payload = workflow_copy(w, &given, sizeof given);
    return workflow_value(n->payload ? n : NULL);
}

static gesso_status infer_picture(task *t, void *own, gesso_error *err)
{
    (void)own;
    (void)err;
    take_payload(t);
    return GESSO_OK;
}

static const node_kind picture_node = {.name = "picture", .gives = VALUE_PICTURE, .infer = infer_picture};
static const node_kind mask_node = {.name = "mask", .gives = VALUE_MASK, .infer = infer_picture};

gesso_value gesso_workflow_picture(gesso_workflow *workflow, const gesso_picture *picture)
{
    gesso_picture given = picture ? *picture : (gesso_picture){0};
    const gesso_image image = given.image;
    bool is_mask = image.channels == 1;
    given.image.channels = is_mask ? 3 : image.channels;
    if (workflow->error.status != GESSO_OK || image_check_picture(&given, 0, &workflow->error) != GESSO_OK)
        return (gesso_value){0};
    value v = {.bytes = (int64_t)image.width * image.height * image.channels,
               .width = image.width,
               .height = image.height,
               .channels = image.channels};
    const colour_profile profile = {given.profile, given.profile_bytes};
    if (!is_mask && given.profile && colour_differs_from_srgb(profile))
        v.profile = profile;
    return attach(workflow, workflow_add(workflow, is_mask ? &mask_node : &picture_node, NULL), v,
                  image.pixels);
}

/* Its size was given in cells, as the model was not known. */
static gesso_status infer_latent(task *t, void *own, gesso_error *err)
{
    const state *s = own;
    const model *m = value_networks(s->model);
    value *out = task_output(t);
    take_payload(t);
    out->model = s->model->model;
    out->width *= m->cell;
    out->height *= m->cell;
    if (out->channels != m->channels || out->width % m->size_multiple || out->height % m->size_multiple ||
        MAX(out->width, out->height) > NODE_MAX_SIDE)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "a latent of %s has %d channels, and sides that are multiples of %d up to %d, not "
                        "[%d, %d, %d]",
                        m->title, m->channels, m->size_multiple / m->cell, NODE_MAX_SIDE / m->cell,
                        out->channels, out->height / m->cell, out->width / m->cell);
    return GESSO_OK;
}

static const node_parameter latent_parameters[] = {{REQUIRED(model, VALUE), .accepts = VALUE_MODEL}, {0}};

static const node_kind latent_node = {.name = "latent",
                                      .gives = VALUE_LATENT,
                                      .parameters = latent_parameters,
                                      .state_bytes = sizeof(state),
                                      .infer = infer_latent};

static gesso_status check_latent(int channels, int height, int width, const float *values, gesso_error *err)
{
    enum { MOST_CELLS = NODE_MAX_SIDE / 8 };
    if (!values || channels < 1 || channels > MODEL_MAX_CHANNELS || MIN(height, width) < 1 ||
        MAX(height, width) > MOST_CELLS)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "a latent needs values, 1 to %d channels and sides from 1 to %d, not [%d, %d, %d]",
                        MODEL_MAX_CHANNELS, MOST_CELLS, channels, height, width);
    for (int64_t i = 0; i < (int64_t)channels * height * width; i++)
        if (!isfinite(values[i]))
            return err_fail(err, GESSO_BAD_ARGUMENT, "the latent's value %lld is not finite", (long long)i);
    return GESSO_OK;
}

gesso_value gesso_workflow_latent(gesso_workflow *workflow, gesso_value owner, int channels, int height,
                                  int width, const float *values)
{
    if (workflow->error.status != GESSO_OK ||
        check_latent(channels, height, width, values, &workflow->error) != GESSO_OK)
        return (gesso_value){0};
    const value v = {.bytes = (int64_t)channels * height * width * (int64_t)sizeof *values,
                     .width = width,
                     .height = height,
                     .channels = channels};
    return attach(workflow, workflow_add(workflow, &latent_node, GESSO_ARGUMENTS({"model", .value = owner})),
                  v, values);
}
