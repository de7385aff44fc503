/* ComfyUI's sampler. One solver moves the whole batch, so that its noise is drawn as one tensor. In each
 * evaluation, every pass shows the denoiser its area of each latent, and the answers are averaged by their
 * weights. */
#include "comfy/tasks/denoise.h"

#include "nodes/sampling/sampling.h"
#include "sample/noise.h"

typedef struct pass {
    const denoise_pass *spec;
    sampling asking; /* only the members that denoiser.c reads */
    value latent, references[MODEL_MAX_REFERENCES];
    const value *reference_list[MODEL_MAX_REFERENCES], *control_list[MODEL_MAX_CONTROLS];
    int first_side; /* the one of its first text */
} pass;

typedef struct state {
    value_list inputs;
    const denoise_spec *spec;
    sampling whole; /* for the solver, previews and the report */
    pass *passes;
    int evaluations, *steps_of;
    int64_t cells, item_count, count; /* of one latent; its values; and those of the batch */

    float *noise, *held, *mask;            /* the second is the latent with its kept part put back */
    float *shown, *answers[DENOISE_SIDES]; /* of one pass */
    float *sums[DENOISE_SIDES], *totals[DENOISE_SIDES];
} state;

static const value *input_at(const state *s, denoise_input place)
{
    return place ? s->inputs.items[place - 1] : NULL;
}

static const model *networks_of(const state *s)
{
    return value_networks(s->whole.model);
}

static bool is_within(denoise_range range, float sigma)
{
    return sigma <= range.highest_sigma && sigma >= range.lowest_sigma;
}

static gesso_status take_floats(task *t, float **pointer, int64_t count, gesso_error *err)
{
    return task_scratch(t, pointer, count * (int64_t)sizeof(float), err);
}

/* ---- Planning ---- */

/* ComfyUI on the CPU draws the noise of later steps from the next seed. */
static gesso_status create_solver(task *t, state *s, gesso_error *err)
{
    const denoise_spec *spec = s->spec;
    smp_tuning tuning = smp_usual_tuning;
    tuning.ipndm_ends_with_euler = true;
    const smp_options options = {.sampler = spec->sampler,
                                 .sigmas = spec->sigmas,
                                 .steps = spec->steps + (spec->sigmas[spec->steps] != 0),
                                 .count = s->count,
                                 .cfg_scale = 1,
                                 .eta = NAN,
                                 .seed = spec->noise.seed + 1,
                                 .rng = "cpu",
                                 .tuning = &tuning,
                                 .diffusion = networks_of(s)->is_diffusion};
    TRY(smp_create(task_memory(t)->heap, &options, &s->whole.solver, err));
    task_hold(t, smp_bytes(s->whole.solver));
    for (int steps = 0; steps < spec->steps;)
        steps += smp_ends_step(s->whole.solver, s->evaluations++);
    if (!(s->steps_of = mem_arena_alloc(task_memory(t), (size_t)s->evaluations + 1, sizeof *s->steps_of)))
        return err_no_memory(err);
    for (int i = 0; i < s->evaluations; i++) /* to a pass, each evaluation is a step */
        s->steps_of[i] = i;
    return GESSO_OK;
}

static void list_references(const state *s, pass *p)
{
    const denoise_input *places = p->spec->setting.references;
    const int cell = networks_of(s)->cell;
    size_t count = 0;
    for (; count < MODEL_MAX_REFERENCES && places[count]; count++) {
        const value *given = input_at(s, places[count]);
        p->references[count] = (value){VALUE_LATENT, .bytes = given->bytes};
        latent_shape(&p->references[count], s->whole.model->model,
                     (model_size){given->width * cell, given->height * cell});
        p->reference_list[count] = &p->references[count];
    }
    p->asking.references = (value_list){p->reference_list, count};
}

static gesso_status list_controls(task *t, const state *s, pass *p, gesso_error *err)
{
    const denoise_setting *setting = &p->spec->setting;
    unsigned *acting = mem_arena_alloc(task_memory(t), (size_t)s->evaluations, sizeof *acting);
    if (!acting)
        return err_no_memory(err);
    size_t count = 0;
    for (; count < MODEL_MAX_CONTROLS && setting->controls[count]; count++) {
        p->control_list[count] = input_at(s, setting->controls[count]);
        for (int i = 0; i < s->evaluations; i++)
            acting[i] |=
                (unsigned)is_within(setting->control_ranges[count], smp_evaluation_sigmas(s->whole.solver)[i])
                << count;
    }
    p->asking.controls = (value_list){p->control_list, count};
    p->asking.acting_controls = acting;
    return controls_check(&p->asking, err);
}

static gesso_status infer_pass(task *t, state *s, pass *p, gesso_error *err)
{
    const model *m = networks_of(s);
    const denoise_setting *setting = &p->spec->setting;
    p->first_side = p->spec->texts[DENOISE_POSITIVE].context ? DENOISE_POSITIVE : DENOISE_NEGATIVE;
    const denoise_text *first = &p->spec->texts[p->first_side], *negative = &p->spec->texts[DENOISE_NEGATIVE];
    const model_size size = {denoise_seen_cells(m, setting->area.width) * m->cell,
                             denoise_seen_cells(m, setting->area.height) * m->cell};
    latent_shape(&p->latent, s->whole.model->model, size);
    p->asking = (sampling){
        .model = s->whole.model,
        .positive = input_at(s, first->context),
        .negative = input_at(s, negative->context),
        .latent = &p->latent,
        .reference_numbering = setting->numbering,
        .references_at_time_zero = setting->at_time_zero,
        .guidance = setting->guidance,
        .size = size,
        .count = model_latent_count(m, size),
        .end_step = s->evaluations,
        .end_evaluation = s->evaluations,
        .step_of = s->steps_of,
        .solver = s->whole.solver,
        .answers = first != negative && negative->context ? 2 : 1,
        .conditions = {m->is_diffusion ? first->sizes : NULL, m->is_diffusion ? negative->sizes : NULL},
        .has_whole_timesteps = true,
        .ignores_variant = true,
        .is_all_negative = first == negative};
    list_references(s, p);
    TRY(tiles_infer(t, &p->asking, err));
    TRY(list_controls(t, s, p, err));
    return denoiser_infer(t, &p->asking, err);
}

static gesso_status take_memory(task *t, state *s, gesso_error *err)
{
    const denoise_spec *spec = s->spec;
    int64_t largest = 0;
    for (int i = 0; i < spec->pass_count; i++)
        largest = MAX(largest, s->passes[i].asking.count);
    TRY(take_floats(t, &s->noise, s->count, err));
    TRY(take_floats(t, &s->held, s->count, err));
    TRY(take_floats(t, &s->mask, spec->mask ? spec->shape.count * s->cells : 0, err));
    TRY(take_floats(t, &s->shown, largest, err));
    for (int side = 0; side < DENOISE_SIDES; side++) {
        TRY(take_floats(t, &s->answers[side], largest, err));
        TRY(take_floats(t, &s->sums[side], s->count, err));
        TRY(take_floats(t, &s->totals[side], spec->shape.count * s->cells, err));
    }
    comfy_tensor both = spec->shape;
    both.count *= 2;
    return task_give_tensor(t, both, err);
}

static gesso_status infer(task *t, void *own, gesso_error *err)
{
    state *s = own;
    const denoise_spec *spec = s->spec = task_payload(t);
    const value *use = input_at(s, spec->model);
    const int cell = value_networks(use)->cell;
    s->cells = (int64_t)spec->shape.height * spec->shape.width;
    s->item_count = spec->shape.channels * s->cells;
    s->count = spec->shape.count * s->item_count;
    s->whole = (sampling){.model = use,
                          .cfg_scale = spec->cfg,
                          .preview = (int)spec->preview,
                          .preview_interval = 1,
                          .preview_noisy =
                              true, /* so that it takes no memory for the estimate, which `run` lends it */
                          .schedule = {.sampler = spec->sampler,
                                       .seed = spec->noise.seed,
                                       .sigmas = (float *)spec->sigmas,
                                       .steps = spec->steps,
                                       .steps_to_run = spec->steps},
                          .size = {spec->shape.width * cell, spec->shape.height * cell},
                          .end_step = spec->steps};
    TRY(create_solver(t, s, err));
    if (!(s->passes = mem_arena_alloc(task_memory(t), (size_t)spec->pass_count, sizeof *s->passes)))
        return err_no_memory(err);
    for (int i = 0; i < spec->pass_count; i++) {
        s->passes[i].spec = &spec->passes[i];
        TRY(infer_pass(t, s, &s->passes[i], err));
    }
    s->whole.positive = s->passes[0].asking.positive;
    s->whole.latent = &s->passes[0].latent;
    TRY(preview_infer(t, &s->whole, err));
    task_output(t)->model = use->model;
    task_will_sample(t, spec->steps, s->whole.size, spec->noise.seed);
    return take_memory(t, s, err);
}

static gesso_status build(task *t, void *own, gesso_error *err)
{
    state *s = own;
    for (int i = 0; i < s->spec->pass_count; i++)
        TRY(denoiser_build(t, &s->passes[i].asking, err));
    return preview_build(t, &s->whole, err);
}

/* ---- Running ---- */

/* The start's value, or 0 for an empty latent. */
static float start_at(const float *start, int64_t i)
{
    return start ? start[i] : 0;
}

static const float *start_of(const state *s)
{
    return s->spec->start ? input_at(s, s->spec->start)->data : NULL;
}

static float signal_at(const state *s, float sigma)
{
    return networks_of(s)->is_diffusion ? 1 : 1 - sigma;
}

/* From its greatest sigma, a diffusion model starts with the variance that a picture would add. */
static void start_solver(task *t, const state *s)
{
    const denoise_spec *spec = s->spec;
    noise_source generator;
    noise_seed(&generator, NOISE_CPU, spec->noise.seed + task_seed_offset(t));
    for (int i = 0; spec->noise.is_added && i < spec->first_noise; i++)
        noise_draw(&generator, s->noise, s->item_count);
    if (spec->noise.is_added)
        noise_draw(&generator, s->noise, s->count);
    else
        memset(s->noise, 0, (size_t)s->count * sizeof *s->noise);
    const float sigma = spec->sigmas[0], signal = signal_at(s, sigma), *start = start_of(s);
    const bool is_top = networks_of(s)->is_diffusion && sigma > spec->most_sigma * (1 - 1e-5F);
    const float scale = is_top ? hypotf(1, sigma) : sigma;
    for (int64_t i = 0; i < s->count; i++)
        s->held[i] = scale * s->noise[i] + signal * start_at(start, i);
    smp_set_seed(s->whole.solver, spec->noise.seed + task_seed_offset(t) + 1);
    smp_start_at(s->whole.solver, s->held);
}

static gesso_status start_pass(task *t, const state *s, pass *p, gesso_error *err)
{
    for (size_t i = 0; i < p->asking.references.count; i++)
        p->references[i].data = input_at(s, p->spec->setting.references[i])->data;
    p->asking.shown_latent = s->shown;
    p->asking.velocities[GUIDE_POSITIVE] = s->answers[p->first_side];
    p->asking.velocities[GUIDE_NEGATIVE] = s->answers[DENOISE_NEGATIVE];
    return denoiser_start(t, &p->asking, err);
}

/* With differential diffusion, a cell is free once its grey is at least the share of the time that is left.
 */
static void find_mask(const state *s, float sigma)
{
    const denoise_spec *spec = s->spec;
    const model *m = networks_of(s);
    const double last = model_timestep(m, fmaxf(spec->sigmas[spec->steps], spec->least_sigma));
    const float left =
        (float)((model_timestep(m, sigma) - last) / (model_timestep(m, spec->sigmas[0]) - last));
    for (int item = 0; item < spec->shape.count; item++) {
        const float *grey = planes_of(input_at(s, spec->mask), item).values;
        for (int64_t i = 0; i < s->cells; i++)
            s->mask[item * s->cells + i] =
                spec->differential * (grey[i] >= left ? 1.0F : 0.0F) + (1 - spec->differential) * grey[i];
    }
}

/* What the denoiser sees: outside the mask, the start with the first noise at this sigma. */
static const float *hold(const state *s, float sigma)
{
    const float *latent = smp_latent(s->whole.solver), *start = start_of(s), signal = signal_at(s, sigma);
    if (!s->mask)
        return latent;
    find_mask(s, sigma);
    for (int64_t first = 0; first < s->count; first += s->cells) {
        const float *mask = s->mask + first / s->item_count * s->cells;
        for (int64_t cell = 0, i = first; cell < s->cells; cell++, i++)
            s->held[i] = mask[cell] * latent[i] +
                         (1 - mask[cell]) * (sigma * s->noise[i] + signal * start_at(start, i));
    }
    return s->held;
}

static comfy_planes item_of(const state *s, const float *batch, int channels, int item)
{
    return (comfy_planes){(float *)batch + (int64_t)item * channels * s->cells, NULL, channels,
                          s->spec->shape.height, s->spec->shape.width};
}

static comfy_planes seen_by(const state *s, const pass *p, float *values)
{
    const int cell = networks_of(s)->cell;
    return (comfy_planes){values, NULL, s->spec->shape.channels, p->asking.size.height / cell,
                          p->asking.size.width / cell};
}

static void show_area(const state *s, const pass *p, comfy_planes latent)
{
    const pixels_box area = p->spec->setting.area;
    const comfy_planes shown = seen_by(s, p, s->shown);
    for (int channel = 0; channel < shown.channels; channel++) {
        for (int y = 0; y < shown.height; y++) {
            float *row = planes_row(shown, channel, y);
            memcpy(row, planes_row(latent, channel, area.y + y % area.height) + area.x,
                   (size_t)area.width * sizeof *row);
            for (int x = area.width; x < shown.width; x++)
                row[x] = row[x - area.width];
        }
    }
}

static void add_answer(const state *s, const pass *p, int side, int item)
{
    const pixels_box area = p->spec->setting.area;
    const comfy_planes answer = seen_by(s, p, s->answers[side]),
                       sum = item_of(s, s->sums[side], answer.channels, item);
    const comfy_planes weights = planes_of(input_at(s, p->spec->texts[side].weights), item),
                       total = item_of(s, s->totals[side], 1, item);
    for (int y = 0; y < area.height; y++) {
        const float *weight = planes_row(weights, 0, y);
        for (int x = 0; x < area.width; x++)
            planes_row(total, 0, area.y + y)[area.x + x] += weight[x];
        for (int channel = 0; channel < answer.channels; channel++) {
            float *to = planes_row(sum, channel, area.y + y) + area.x;
            const float *from = planes_row(answer, channel, y);
            for (int x = 0; x < area.width; x++)
                to[x] += weight[x] * from[x];
        }
    }
}

static gesso_status ask_pass(task *t, const state *s, const pass *p, int evaluation, const float *seen,
                             gesso_error *err)
{
    TRY(denoiser_modulate(t, &p->asking, evaluation, err));
    if (!is_within(p->spec->setting.range, smp_evaluation_sigmas(s->whole.solver)[evaluation]))
        return GESSO_OK;
    for (int item = 0; item < s->spec->shape.count; item++) {
        show_area(s, p, item_of(s, seen, s->spec->shape.channels, item));
        TRY(denoiser_answer(t, &p->asking, evaluation, err));
        for (int side = 0; side < DENOISE_SIDES; side++)
            if (p->spec->texts[side].context)
                add_answer(s, p, side, item);
    }
    return GESSO_OK;
}

/* Leaves the guided and the negative velocity of the solver's latent in `sums`. Where no pass has answered,
 * the estimate is 0. Outside the mask it is the start. */
static void join_answers(const state *s, float sigma, const float *seen, float *estimate)
{
    const float *latent = smp_latent(s->whole.solver), *start = start_of(s), cfg = s->spec->cfg,
                rate = 1 / sigma;
    float *positives = s->sums[DENOISE_POSITIVE], *negatives = s->sums[DENOISE_NEGATIVE];
    for (int64_t first = 0; first < s->count; first += s->cells) {
        const int64_t first_cell = first / s->item_count * s->cells;
        for (int64_t cell = first_cell, i = first; i < first + s->cells; cell++, i++) {
            const float for_it = s->totals[DENOISE_POSITIVE][cell],
                        against = s->totals[DENOISE_NEGATIVE][cell];
            const float positive = for_it != 0 ? positives[i] / for_it : seen[i] * rate;
            const float negative = against != 0 ? negatives[i] / against : seen[i] * rate;
            const float moved = (latent[i] - seen[i]) * rate, free = s->mask ? s->mask[cell] : 1;
            const float guided = (cfg == 1 ? positive : negative + cfg * (positive - negative)) + moved;
            positives[i] = free * guided + (1 - free) * (latent[i] - start_at(start, i)) * rate;
            negatives[i] = negative + moved;
        }
    }
    for (int64_t i = 0; estimate && i < s->count; i++)
        estimate[i] = latent[i] - sigma * positives[i];
}

static gesso_status evaluate(task *t, const state *s, int evaluation, gesso_error *err)
{
    smp *solver = s->whole.solver;
    const float sigma = smp_evaluation_sigmas(solver)[evaluation], *seen = hold(s, sigma);
    for (int side = 0; side < DENOISE_SIDES; side++) {
        memset(s->sums[side], 0, (size_t)s->count * sizeof(float));
        memset(s->totals[side], 0, (size_t)(s->spec->shape.count * s->cells) * sizeof(float));
    }
    for (int i = 0; i < s->spec->pass_count; i++)
        TRY(ask_pass(t, s, &s->passes[i], evaluation, seen, err));
    join_answers(s, sigma, seen,
                 evaluation == 0 || smp_ends_step(solver, evaluation - 1) ? s->whole.estimate : NULL);
    smp_advance(solver, s->sums[DENOISE_POSITIVE], s->sums[DENOISE_NEGATIVE]);
    return GESSO_OK;
}

/* A flow's latent leaves at the scale of its signal, which the next sampler's start undoes. */
static gesso_status run(task *t, void *own, gesso_error *err)
{
    state *s = own;
    float *result = task_output(t)->data;
    s->whole.estimate = result + s->count;
    start_solver(t, s);
    for (int i = 0; i < s->spec->pass_count; i++)
        TRY(start_pass(t, s, &s->passes[i], err));
    task_start_steps(t);
    for (int i = 0; i < s->evaluations; i++) {
        TRY(evaluate(t, s, i, err));
        if (smp_ends_step(s->whole.solver, i)) {
            TRY(preview_send(t, &s->whole, task_time_step(t), err));
            task_end_step(t);
        }
    }
    const float *latent = smp_latent(s->whole.solver), signal = signal_at(s, s->spec->sigmas[s->spec->steps]);
    for (int64_t i = 0; i < s->count; i++)
        result[i] = latent[i] / signal;
    return GESSO_OK;
}

static void clear(void *own)
{
    sampling_clear(&((state *)own)->whole);
}

static json_t *describe(const task *t, const void *own)
{
    return sampling_describe(t, &((const state *)own)->whole);
}

const node_kind comfy_denoise_kind = {.name = "denoise",
                                      .gives = VALUE_TENSOR,
                                      .parameters = comfy_task_inputs,
                                      .state_bytes = sizeof(state),
                                      .infer = infer,
                                      .build = build,
                                      .run = run,
                                      .clear = clear,
                                      .describe = describe,
                                      .is_cached = true};
