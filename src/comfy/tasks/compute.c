/* The task that calls a function on the host for each item of a batch. */
#include "comfy/tensors.h"
#include "workflow/job.h"

#define MOST_VALUES ((int64_t)1 << 34)

typedef struct state {
    value_list inputs;
    void *scratch;
} state;

gesso_status task_give_tensor(task *t, comfy_tensor shape, gesso_error *err)
{
    value *out = task_output(t);
    out->frames = shape.count;
    out->channels = shape.channels;
    out->height = shape.height;
    out->width = shape.width;
    const int64_t count = (int64_t)shape.count * shape.channels * shape.height * shape.width;
    return task_give_bytes(t, count * (out->type == VALUE_TENSOR ? (int64_t)sizeof(float) : 1), err);
}

comfy_planes planes_of(const value *v, int item)
{
    comfy_planes p = {.channels = v->channels, .height = v->height, .width = v->width};
    if (v->type == VALUE_TENSOR)
        p.values = (float *)v->data + item % v->frames * planes_count(p);
    else
        p.bytes = v->data;
    return p;
}

static gesso_status infer(task *t, void *own, gesso_error *err)
{
    const comfy_op *asked = task_payload(t);
    TRY(task_scratch(t, &((state *)own)->scratch, asked->scratch_bytes, err));
    return task_give_tensor(t, asked->shape, err);
}

static gesso_status run(task *t, void *own, gesso_error *err)
{
    const state *s = own;
    const comfy_op *asked = task_payload(t);
    for (int item = 0; item < asked->shape.count; item++) {
        comfy_work w = {planes_of(task_output(t), item), .numbers = asked->numbers, .table = asked->table,
                        .scratch = s->scratch, .item = item};
        for (size_t i = 0; i < s->inputs.count; i++)
            w.in[i] = planes_of(s->inputs.items[i], item + asked->first_items[i]);
        TRY(run_check_cancel(&t->job->watch, err));
        asked->function(&w);
    }
    return GESSO_OK;
}

static const node_kind compute_node = {.name = "compute",
                                       .gives = VALUE_TENSOR,
                                       .parameters = comfy_task_inputs,
                                       .state_bytes = sizeof(state),
                                       .infer = infer,
                                       .run = run};

bool comfy_check_shape(comfy_call *c, comfy_tensor shape)
{
    if (MIN(MIN(shape.count, shape.channels), MIN(shape.height, shape.width)) < 1)
        comfy_fail(c, GESSO_BAD_ARGUMENT, "the result would be empty: %dx%d", shape.width, shape.height);
    if (shape.count > 2 * COMFY_MAX_BATCH || (double)shape.height * shape.width > IMAGE_MAX_PIXELS ||
        MAX(shape.height, shape.width) > IMAGE_MAX_SIDE ||
        (double)shape.count * shape.channels * shape.height * shape.width > (double)MOST_VALUES)
        comfy_fail(c, GESSO_BAD_ARGUMENT, "the result would be too large: %d of %dx%d", shape.count,
                   shape.width, shape.height);
    return comfy_ok(c);
}

comfy_tensor comfy_compute(comfy_call *c, comfy_op asked)
{
    const comfy_tensor *first = &asked.in[0];
    comfy_tensor *shape = &asked.shape;
    gesso_value inputs[OP_MAX_INPUTS] = {0};
    size_t count = 0;
    int most_items = 1;
    for (; count < OP_MAX_INPUTS && asked.in[count].value.id; count++) {
        inputs[count] = asked.in[count].value;
        most_items = MAX(most_items, asked.in[count].count);
    }
    *shape = (comfy_tensor){{0},
                            shape->count ? shape->count : most_items,
                            shape->channels ? shape->channels : first->channels,
                            shape->height ? shape->height : first->height,
                            shape->width ? shape->width : first->width};
    if (!comfy_check_shape(c, *shape))
        return (comfy_tensor){{0}, 1, 1, 1, 1};
    digest key = {0};
    DIGEST_ADD(&key, asked.function);
    DIGEST_ADD(&key, asked.numbers);
    DIGEST_ADD(&key, asked.shape);
    DIGEST_ADD(&key, asked.first_items);
    digest_add(&key, asked.table, asked.table_count * sizeof *asked.table);
    asked.table = asked.table ? comfy_copy(c, asked.table, asked.table_count * sizeof *asked.table) : NULL;
    shape->value = comfy_add_task(c, &compute_node, comfy_copy(c, &asked, sizeof asked), key, inputs, count);
    if (shape->value.id && asked.gives)
        c->workflow->nodes[shape->value.id - 1]->type = asked.gives;
    return *shape;
}

/* ---- Computing at once ---- */

static bool needs_a_model(const gesso_job *job)
{
    for (size_t i = 0; i < job->task_count; i++)
        if (job->tasks[i]->node->model)
            return true;
    return false;
}

const float *comfy_compute_now(comfy_call *c, comfy_tensor t, const char *what)
{
    gesso_workflow *w = c->workflow;
    gesso_job *job = NULL;
    gesso_result result = {0};
    gesso_error why;
    if (!comfy_ok(c))
        return NULL;
    w->only_value = t.value;
    gesso_status status = job_create(w, NULL, &job, &why);
    if (status == GESSO_OK && needs_a_model(job))
        status = err_fail(&why, GESSO_UNSUPPORTED,
                          "%s must be known before the job starts, so no model can make it", what);
    if (status == GESSO_OK)
        status = gesso_job_run(job, &why);
    if (status == GESSO_OK)
        status = gesso_job_result(job, t.value, &result, &why);
    w->only_value = (gesso_value){0};
    if (status != GESSO_OK)
        comfy_fail(c, status, "%s", why.message);
    const size_t count = (size_t)t.count * (size_t)t.channels * (size_t)t.height * (size_t)t.width;
    const float *values = comfy_copy(c, result.values, count * sizeof *values);
    gesso_job_destroy(job);
    return values;
}
