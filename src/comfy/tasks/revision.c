/* ReVision: SDXL takes CLIP's summaries of pictures, with some noise, in place of that of its prompt. */
#include "comfy/passes.h"
#include "sample/noise.h"

enum { LEVELS = 1000, SEEDS_BEFORE = 10 };

/* ---- The task. Its payload is the vision encoder's path, and its inputs are the model and a square ---- */

typedef struct state {
    value_list inputs;
    model_control *opened;
    program *network;
} state;

static gesso_status infer(task *t, void *own, gesso_error *err)
{
    state *s = own;
    TRY(controls_open_eye(s->inputs.items[0]->model->opened, task_payload(t), &s->opened, err));
    DIGEST_ADD(&task_output(t)->key, s->opened->serial);
    return task_give_tensor(t, (comfy_tensor){{0}, 1, 1, 1, (int)s->opened->control.feature_cols}, err);
}

static gesso_status build(task *t, void *own, gesso_error *err)
{
    state *s = own;
    const control_use use = {&s->opened->control, CONTROL_UNTYPED, .strength = 1};
    const program_options options = {"image prompt", s->inputs.items[0]->model, MODEL_ENCODER,
                                     .file = s->opened->eye};
    TRY(task_add_program(t, options, &s->network, err));
    control_features_graph(&use, &s->network->run.graph, (model_size){1, 1});
    return GESSO_OK;
}

static gesso_status run(task *t, void *own, gesso_error *err)
{
    const state *s = own;
    const gesso_image square = value_image(s->inputs.items[1]);
    const run_port seen = program_port(s->network, "seen", 0);
    control_to_seen(&s->opened->control, &square, seen.values, seen.cols);
    TRY(task_execute(t, s->network, err));
    memcpy(task_output(t)->data, program_port(s->network, "features", 0).values,
           (size_t)task_output(t)->bytes);
    return GESSO_OK;
}

static void clear(void *own)
{
    const state *s = own;
    if (s->opened)
        s->opened->users--;
}

static const node_kind summary_kind = {.name = "see",
                                       .gives = VALUE_TENSOR,
                                       .parameters = comfy_task_inputs,
                                       .state_bytes = sizeof(state),
                                       .infer = infer,
                                       .build = build,
                                       .run = run,
                                       .clear = clear,
                                       .is_cached = true};

static comfy_tensor summary_of(const pass_builder *b, comfy_sight sight, int item)
{
    comfy_call *c = b->c;
    model_control *eye;
    if (!comfy_ok(c) || controls_open_eye(b->opened, sight.vision, &eye, comfy_error(c)) != GESSO_OK)
        return COMFY_NO_TENSOR;
    const int pixels = eye->control.side, cols = (int)eye->control.feature_cols;
    eye->users--;
    if (cols != b->m->summary_cols)
        comfy_fail(c, GESSO_BAD_FILE, "%s gives %d features, but %s takes the %d of CLIP ViT-bigG",
                   sight.vision, cols, b->m->title, (int)b->m->summary_cols);
    const gesso_value picture =
        comfy_to_bytes(c, comfy_channels(c, comfy_items(c, sight.picture, item, 1), 0, 3));
    const gesso_value inputs[] = {
        comfy_add_model(c, b->opened),
        comfy_add(c, "resize",
                  GESSO_ARGUMENTS({"picture", .value = picture}, {"width", .number = pixels},
                                  {"height", .number = pixels}, {"filter", .text = "bicubic"}))};
    digest key = {0};
    digest_add(&key, sight.vision, strlen(sight.vision));
    return (comfy_tensor){comfy_add_task(c, &summary_kind, sight.vision, key, inputs, COUNT(inputs)), 1, 1, 1,
                          cols};
}

/* ---- Noise ---- */

/* The cosine schedule of Nichol and Dhariwal 2021, whose last step leaves a thousandth. */
static double signal_power(int level)
{
    const double offset = 0.008, angle = acos(0) / (1 + offset), time = MIN(level + 1.0, LEVELS - 1) / LEVELS;
    return pow(cos((time + offset) * angle) / cos(offset * angle), 2) * (level == LEVELS - 1 ? 0.001 : 1);
}

static void add_weighted(const comfy_work *w)
{
    for (int i = 0; i < w->out.width; i++)
        w->out.values[i] = (float)(w->numbers[0] * w->in[0].values[i] + w->numbers[1] * w->table[i]) +
                           (w->in[1].values ? w->in[1].values[i] : 0);
}

/* `sum` may be none. */
static comfy_tensor add_noised(comfy_call *c, comfy_tensor sum, comfy_tensor summary, double weight,
                               int level, noise_source *generator)
{
    const size_t count = ROUND_UP((size_t)summary.width, NOISE_GROUP);
    float *noise = comfy_alloc(c, count, sizeof *noise);
    if (!noise || !comfy_ok(c))
        return summary;
    noise_draw(generator, noise, (int64_t)count);
    const double power = signal_power(level);
    return comfy_compute(c, (comfy_op){add_weighted,
                                       {summary, sum},
                                       {weight * sqrt(power), weight * sqrt(1 - power)},
                                       .table = noise,
                                       .table_count = count});
}

/* Each picture gets the same noise, and the sum of several gets the next, at the lowest level. */
comfy_tensor revision_summary(const pass_builder *b, const comfy_revision *last)
{
    comfy_tensor sum = COMFY_NO_TENSOR;
    noise_source generator;
    if (last && (!b->m->is_diffusion || b->m->summary_cols == 0))
        comfy_fail(b->c, GESSO_UNSUPPORTED, "unCLIPConditioning is for SDXL, and not for %s", b->m->title);
    for (const comfy_revision *r = last; r; r = r->before) {
        for (int item = 0; item < r->sight.picture.count && comfy_ok(b->c); item++) {
            noise_seed(&generator, NOISE_CPU, b->given->noise.seed - SEEDS_BEFORE);
            sum = add_noised(b->c, sum, summary_of(b, r->sight, item), r->strength,
                             comfy_round((LEVELS - 1) * r->noise), &generator);
        }
    }
    const bool has_several = last && (last->before || last->sight.picture.count > 1);
    return has_several ? add_noised(b->c, COMFY_NO_TENSOR, sum, 1, 0, &generator) : sum;
}
