/* The task that makes a control of the channels that a model takes beside its latent. Its inputs are the
 * model, then tensors of the latent's size. */
#include "comfy/tasks/denoise.h"

typedef struct state {
    value_list inputs;
    model_control *opened;
    steering steering;
    float *planes;
} state;

static gesso_status infer(task *t, void *own, gesso_error *err)
{
    state *s = own;
    const value *use = s->inputs.items[0], *first = s->inputs.items[1];
    const model *m = value_networks(use);
    value *out = task_output(t);
    TRY(controls_open(use->model->opened, NULL, NULL, &s->opened, err));
    const control *c = &s->opened->control;
    out->model = use->model;
    out->steering = &s->steering;
    out->width = first->width * m->cell;
    out->height = first->height * m->cell;
    s->steering = (steering){{c, CONTROL_UNTYPED, .strength = 1},
                             .end = 1,
                             .feature_count = control_feature_rows(m, c, value_size(out)) * c->feature_cols};
    int64_t bytes = 0;
    for (size_t i = 1; i < s->inputs.count; i++)
        bytes += s->inputs.items[i]->bytes;
    TRY(task_scratch(t, &s->planes, bytes, err));
    return task_give_bytes(t, s->steering.feature_count * (int64_t)sizeof(float), err);
}

static gesso_status run(task *t, void *own, gesso_error *err)
{
    (void)err;
    const state *s = own;
    const value *out = task_output(t);
    int channels = 0;
    for (size_t i = 1; i < s->inputs.count; i++) {
        const value *planes = s->inputs.items[i];
        memcpy(s->planes + channels * planes_area(planes_of(planes, 0)), planes->data, (size_t)planes->bytes);
        channels += planes->channels;
    }
    memset(out->data, 0, (size_t)out->bytes);
    model_planes_to_patches(value_networks(out), task_threads(t), value_size(out), s->planes, channels,
                            out->data, s->opened->control.feature_cols);
    return GESSO_OK;
}

static void clear(void *own)
{
    const state *s = own;
    if (s->opened)
        s->opened->users--;
}

const node_kind comfy_own_input_kind = {.name = "own input",
                                        .gives = VALUE_CONTROL,
                                        .parameters = comfy_task_inputs,
                                        .state_bytes = sizeof(state),
                                        .infer = infer,
                                        .run = run,
                                        .clear = clear};
