/* The task that makes a control of a region. Its inputs are the model, the region's text and its mask, and
 * its payload is the size of the picture. */
#include "comfy/tasks/denoise.h"

typedef struct state {
    value_list inputs;
    control control;
    steering steering;
} state;

static gesso_status infer(task *t, void *own, gesso_error *err)
{
    state *s = own;
    const model *m = value_networks(s->inputs.items[0]);
    const model_size size = *(const model_size *)task_payload(t);
    value *out = task_output(t);
    s->control = control_of_region(m, s->inputs.items[1]->height);
    s->steering = (steering){{&s->control, CONTROL_UNTYPED, .strength = 1, .has_reach = true},
                             .end = 1,
                             .feature_count = s->control.feature_rows * s->control.feature_cols,
                             .reach_count = control_reach_rows(m, &s->control, size) * CONTROL_REACH_COLS};
    out->model = s->inputs.items[0]->model;
    out->steering = &s->steering;
    out->width = size.width;
    out->height = size.height;
    return task_give_bytes(t, (s->steering.feature_count + s->steering.reach_count) * (int64_t)sizeof(float),
                           err);
}

/* Each position takes the mask's value at its top left corner, as torch's "nearest" does. */
static float *sample_mask(comfy_planes mask, int width, int height, float *reach)
{
    for (int64_t y = 0; y < height; y++)
        for (int64_t x = 0; x < width; x++)
            for (int i = 0; i < CONTROL_REACH_COLS; i++)
                *reach++ = planes_row(mask, 0, (int)(y * mask.height / height))[x * mask.width / width];
    return reach;
}

static gesso_status run(task *t, void *own, gesso_error *err)
{
    (void)err;
    const state *s = own;
    const value *out = task_output(t), *text = s->inputs.items[1];
    float *next = out->data;
    memset(next, 0, (size_t)out->bytes);
    for (int64_t row = 0; row < text->height; row++, next += s->control.feature_cols)
        memcpy(next, (const float *)text->data + row * text->width,
               (size_t)s->control.feature_cols * sizeof *next);
    for (int level = 0; level < s->control.reach_levels; level++) {
        const int side = model_patch_side(value_networks(out)) << level;
        next = sample_mask(planes_of(s->inputs.items[2], 0), CEIL_DIV(out->width, side),
                           CEIL_DIV(out->height, side), next);
    }
    return GESSO_OK;
}

const node_kind comfy_region_kind = {.name = "attention region",
                                     .gives = VALUE_CONTROL,
                                     .parameters = comfy_task_inputs,
                                     .state_bytes = sizeof(state),
                                     .infer = infer,
                                     .run = run};
