/* Makes a sampler's task from ComfyUI's parts: each entry of its conditionings becomes a pass of the
 * denoiser, or half of one, with the tasks that give it its text, its weights, its references and its
 * controls. */
#include "comfy/passes.h"
#include "sample/sample.h"

denoise_input pass_input(pass_builder *b, gesso_value v)
{
    int at = 0;
    while (at < b->input_count && b->inputs[at].id != v.id)
        at++;
    if (at == WORKFLOW_MAX_ARGUMENTS)
        comfy_fail(b->c, GESSO_BAD_ARGUMENT,
                   "a sampler takes at most %d texts, masks, references and controls", at);
    if (!v.id || !comfy_ok(b->c))
        return 0;
    b->inputs[at] = v;
    b->input_count = MAX(b->input_count, at + 1);
    return at + 1;
}

denoise_range pass_range(const pass_builder *b, double start, double end)
{
    return (denoise_range){(float)comfy_level_after(b->levels, start),
                           (float)comfy_level_after(b->levels, end)};
}

/* ---- Between the VAE's scale and the sampler's ---- */

/* The table has the channels' means, then their deviations. */
static void rescale(const comfy_work *w)
{
    for (int channel = 0; channel < w->out.channels; channel++) {
        const float mean = w->table[channel], deviation = w->table[w->out.channels + channel];
        const float *from = planes_row(w->in[0], channel, 0);
        float *to = planes_row(w->out, channel, 0);
        for (int64_t i = 0; i < planes_area(w->out); i++)
            to[i] = w->numbers[0] != 0 ? (from[i] - mean) / deviation : from[i] * deviation + mean;
    }
}

comfy_tensor pass_rescale(const pass_builder *b, comfy_tensor latent, bool to_sampler)
{
    const size_t channels = (size_t)b->m->channels;
    if (latent.channels != b->m->channels)
        comfy_fail(b->c, GESSO_BAD_ARGUMENT,
                   "a latent has %d channels, but those of %s have %d. Encode it with that model's VAE.",
                   latent.channels, b->m->title, b->m->channels);
    if (model_shares_scale(b->m) || !latent.value.id)
        return latent;
    float table[2 * MODEL_MAX_CHANNELS];
    memcpy(table, b->m->mean, channels * sizeof *table);
    memcpy(table + channels, b->m->deviation, channels * sizeof *table);
    return comfy_compute(
        b->c, (comfy_op){rescale, {latent}, {to_sampler}, .table = table, .table_count = 2 * channels});
}

/* ---- Passes ---- */

/* ComfyUI tells SDXL the size of the whole latent, whatever the area. */
static void fill_sizes(const pass_builder *b, const comfy_matter *matter, int own, double sizes[COMFY_SIZES])
{
    const double height = b->spec->shape.height * b->m->cell, width = b->spec->shape.width * b->m->cell;
    const bool is_refiner = strcmp(b->m->name, "sdxl-refiner") == 0;
    const double usual[COMFY_SIZES] = {
        height, width, 0, 0, !is_refiner ? height : own == DENOISE_NEGATIVE ? 2.5 : 6, width};
    memcpy(sizes, matter->sizes ? matter->sizes : usual, sizeof usual);
}

static bool is_same(const denoise_setting *a, const denoise_setting *b)
{
    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-*): equal settings have equal bits */
    return memcmp(a, b, sizeof *a) == 0;
}

static void add_entry(pass_builder *b, const placed_entry *p, int own)
{
    const comfy_entry *e = &p->entry;
    denoise_spec *spec = b->spec;
    const pixels_box whole = {0, 0, spec->shape.width, spec->shape.height};
    denoise_setting s = {comfy_box_within(spec->shape, p->area.width ? p->area : whole),
                         pass_range(b, e->start, e->end), .guidance = (float)e->matter.guidance};
    if (s.area.width == 0 || s.area.height == 0) {
        comfy_fail(b->c, GESSO_BAD_ARGUMENT, "the area of a conditioning starts outside the latent");
        return;
    }
    steering_add(b, e, &s);
    denoise_pass *pass = spec->passes;
    while (pass < spec->passes + spec->pass_count &&
           (pass->texts[own].context || !is_same(&pass->setting, &s)))
        pass++;
    spec->pass_count += pass == spec->passes + spec->pass_count;
    pass->setting = s;
    pass->texts[own].context =
        pass_input(b, comfy_read_prompt(b->c, b->given->guider.model, b->use, e->matter.prompt,
                                        revision_summary(b, e->matter.revisions)));
    pass->texts[own].weights = pass_input(b, areas_weigh(b, e, s.area).value);
    fill_sizes(b, &e->matter, own, pass->texts[own].sizes);
}

/* ---- The whole ---- */

/* An empty latent gets the model's channels, and keeps its size in pixels. */
static comfy_tensor shape_of(const pass_builder *b)
{
    const comfy_latent *latent = &b->given->latent;
    comfy_tensor shape = latent->samples;
    const double scale = latent->cell ? (double)latent->cell / b->m->cell : 1;
    if (!shape.value.id)
        shape = (comfy_tensor){{0},
                               shape.count,
                               b->m->channels,
                               comfy_round(shape.height * scale),
                               comfy_round(shape.width * scale)};
    const int width = shape.width * b->m->cell, height = shape.height * b->m->cell,
              multiple = b->m->size_multiple;
    if (comfy_check_shape(b->c, shape) &&
        (MAX(width, height) > NODE_MAX_SIDE || width % multiple || height % multiple))
        comfy_fail(b->c, GESSO_BAD_ARGUMENT,
                   "the latent is %dx%d, but %s takes sides that are multiples of %d, up to %d", width,
                   height, b->m->title, multiple, NODE_MAX_SIDE);
    return shape;
}

static void take_sigmas(pass_builder *b)
{
    const comfy_sigmas given = b->given->sigmas;
    denoise_spec *spec = b->spec;
    float *sigmas = comfy_alloc(b->c, (size_t)given.count + 1, sizeof *sigmas);
    if (!sigmas)
        return;
    memcpy(sigmas, given.values, (size_t)given.count * sizeof *sigmas);
    spec->sigmas = sigmas;
    spec->steps = given.count - 1;
    spec->most_sigma = (float)comfy_level_at(b->levels, b->levels.count - 1);
    spec->least_sigma = (float)comfy_level_at(b->levels, 0);
    if (!b->levels.table && sigmas[spec->steps] >= 1)
        comfy_fail(b->c, GESSO_BAD_ARGUMENT,
                   "the last sigma is %g, where a flow's latent is nothing but noise", sigmas[spec->steps]);
}

static digest key_of(const denoise_spec *spec)
{
    const double numbers[] = {spec->shape.count, spec->shape.height, spec->shape.width,  spec->most_sigma,
                              spec->least_sigma, spec->cfg,          spec->differential, spec->noise.is_added,
                              spec->first_noise, spec->start,        spec->mask};
    digest key = {0};
    DIGEST_ADD(&key, numbers);
    DIGEST_ADD(&key, spec->noise.seed);
    digest_add(&key, spec->sampler, strlen(spec->sampler));
    digest_add(&key, spec->sigmas, (size_t)(spec->steps + 1) * sizeof *spec->sigmas);
    digest_add(&key, spec->passes, (size_t)spec->pass_count * sizeof *spec->passes);
    return key;
}

static void describe(pass_builder *b)
{
    const comfy_sampling *given = b->given;
    denoise_spec *spec = b->spec;
    const gesso_preview preview = b->c->options->preview;
    spec->shape = shape_of(b);
    spec->sampler = given->sampler;
    spec->cfg = (float)given->guider.cfg;
    spec->differential = (float)given->guider.model->differential;
    spec->noise = given->noise;
    spec->first_noise = given->latent.first_noise;
    spec->preview = preview == GESSO_PREVIEW_TINY ? GESSO_PREVIEW_LINEAR : preview;
    take_sigmas(b);
    if (!comfy_ok(b->c) ||
        smp_resolve_names(&spec->sampler, &(const char *){0}, false, comfy_error(b->c)) != GESSO_OK)
        return;
    spec->model = pass_input(b, b->use);
    spec->start = pass_input(b, pass_rescale(b, spec->shape, true).value);
    spec->mask = pass_input(b, comfy_resize(b->c, given->latent.mask, spec->shape.width, spec->shape.height,
                                            FILTER_BILINEAR, false)
                                   .value);
    areas_place(b);
    for (int own = 0; own < (smp_reads_negative(spec->sampler, spec->cfg) ? DENOISE_SIDES : 1); own++)
        for (int i = 0; i < b->sides[own].count && comfy_ok(b->c); i++)
            add_entry(b, &b->sides[own].entries[i], own);
}

/* The one that a control names encodes its picture. */
static const char *vae_of(const comfy_guider *guider)
{
    const comfy_control *lists[] = {guider->model->controls, guider->positive.entries[0].controls};
    for (size_t i = 0; i < COUNT(lists); i++)
        for (const comfy_control *k = lists[i]; k; k = k->before)
            if (k->vae)
                return k->vae;
    return NULL;
}

comfy_latent comfy_sample(comfy_call *c, const comfy_sampling *s, comfy_latent *estimate)
{
    comfy_latent result = s->latent;
    if (estimate)
        *estimate = result;
    if (s->sigmas.count == 1 && s->sigmas.values[0] != 0 && s->noise.is_added)
        comfy_fail(c, GESSO_UNSUPPORTED,
                   "there is only one sigma, so the sampler would add noise and take no step");
    pass_builder *b = s->sigmas.count > 1 ? comfy_alloc(c, 1, sizeof *b) : NULL;
    gesso_model *opened =
        b ? comfy_open_model(c, s->guider.model, &s->guider.positive.entries[0].matter.prompt->clip,
                             vae_of(&s->guider))
          : NULL;
    if (!opened || !(b->spec = comfy_alloc(c, 1, sizeof *b->spec)))
        return result;
    b->c = c;
    b->given = s;
    b->opened = opened;
    b->m = &opened->networks;
    b->levels = comfy_levels_of(c, s->guider.model);
    b->use = comfy_with_loras(c, opened, s->guider.model->loras, NULL);
    describe(b);
    if (!comfy_ok(c))
        return result;
    comfy_tensor both = b->spec->shape;
    const int count = both.count;
    both.count *= 2;
    both.value =
        comfy_add_task(c, &comfy_denoise_kind, b->spec, key_of(b->spec), b->inputs, (size_t)b->input_count);
    result.cell = 0;
    result.repeats_one = false;
    result.samples = pass_rescale(b, comfy_items(c, both, 0, count), false);
    if (estimate) {
        *estimate = result;
        estimate->samples = pass_rescale(b, comfy_items(c, both, count, count), false);
    }
    return result;
}
