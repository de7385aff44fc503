/* Makes a sampler's task from ComfyUI's parts: each entry of its conditionings becomes a pass of the
 * denoiser, or half of one, with the tasks that give it its text, its weights, its references and its
 * controls. */
#include "comfy/tasks/denoise.h"
#include "sample/sample.h"

enum { MOST_SIDE_ENTRIES = 2 * COMFY_MAX_ENTRIES, FADE_CELLS = 8, LEAST_MASK_AREA = 8 };

/* An entry at the latent's size. */
typedef struct placed_entry {
    comfy_entry entry;
    pixels_box area; /* it may reach past the latent; without a width for none */
} placed_entry;

typedef struct side {
    placed_entry entries[MOST_SIDE_ENTRIES];
    int count;
} side;

typedef struct builder {
    comfy_call *c;
    const comfy_sampling *given;
    gesso_model *opened;
    const model *m;
    comfy_levels levels;
    gesso_value use; /* the model with its LoRAs */
    denoise_spec *spec;
    side sides[DENOISE_SIDES];
    gesso_value inputs[WORKFLOW_MAX_ARGUMENTS];
    int input_count;
} builder;

static denoise_input take(builder *b, gesso_value v)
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

static comfy_tensor rescaled(const builder *b, comfy_tensor latent, bool to_sampler)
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

/* ---- Areas ---- */

static pixels_box bounds_of(const builder *b, comfy_tensor mask)
{
    const float *values = comfy_compute_now(b->c, mask, "a mask that sets an area by its bounds");
    int left = mask.width, top = mask.height, right = 0, bottom = 0;
    for (int64_t i = 0; values && i < (int64_t)mask.count * mask.height * mask.width; i++) {
        const int x = (int)(i % mask.width), y = (int)(i / mask.width % mask.height);
        if (values[i] == 0)
            continue;
        left = MIN(left, x);
        top = MIN(top, y);
        right = MAX(right, x + 1);
        bottom = MAX(bottom, y + 1);
    }
    return (pixels_box){right ? left : 0, right ? top : 0, MAX(right - left, LEAST_MASK_AREA),
                        MAX(bottom - top, LEAST_MASK_AREA)};
}

static placed_entry place(const builder *b, comfy_entry e)
{
    const int width = b->spec->shape.width, height = b->spec->shape.height;
    e.mask = comfy_resize(b->c, e.mask, width, height, FILTER_BILINEAR, false);
    placed_entry p = {.entry = e};
    if (e.area == AREA_CELLS)
        p.area = (pixels_box){(int)e.x, (int)e.y, (int)e.width, (int)e.height};
    else if (e.area == AREA_SHARES)
        p.area = (pixels_box){comfy_round(e.x * width), comfy_round(e.y * height),
                              MAX(comfy_round(e.width * width), 1), MAX(comfy_round(e.height * height), 1)};
    else if (e.area == AREA_OF_MASK)
        p.area = bounds_of(b, e.mask);
    return p;
}

static bool encloses(pixels_box outer, pixels_box inner)
{
    return inner.x >= outer.x && inner.y >= outer.y && inner.x + inner.width <= outer.x + outer.width &&
           inner.y + inner.height <= outer.y + outer.height;
}

static int64_t size_of(const placed_entry *p)
{
    return p->area.width ? (int64_t)p->area.width * p->area.height : INT64_MAX;
}

/* Guidance compares answers about one area. So the other side gets this area too, with the text of its own
 * smallest entry that encloses it. */
static void mirror_area(const placed_entry *p, side *other)
{
    const placed_entry *smallest = NULL;
    for (const placed_entry *o = other->entries; p->area.width && o < other->entries + other->count; o++)
        if ((!o->area.width || encloses(o->area, p->area)) && (!smallest || size_of(o) < size_of(smallest)))
            smallest = o;
    if (!smallest || size_of(smallest) == size_of(p))
        return;
    other->entries[other->count] = *p;
    other->entries[other->count++].entry.matter = smallest->entry.matter;
}

/* The older ControlNetApply steers the negative side too, unless that has a control of its own. */
static void share_controls(const side *positive, side *negative)
{
    const comfy_control *shared = NULL;
    for (const placed_entry *p = positive->entries; p < positive->entries + positive->count && !shared; p++)
        if (!p->area.width && p->entry.controls && p->entry.controls->is_for_both)
            shared = p->entry.controls;
    for (const placed_entry *p = negative->entries; p < negative->entries + negative->count; p++)
        shared = !p->area.width && p->entry.controls ? NULL : shared;
    for (placed_entry *p = negative->entries; shared && p < negative->entries + negative->count; p++) {
        if (!p->area.width) {
            p->entry.controls = shared;
            return;
        }
    }
}

static void place_entries(builder *b)
{
    const comfy_conditioning given[] = {b->given->guider.positive, b->given->guider.negative};
    for (int own = 0; own < DENOISE_SIDES; own++)
        for (int i = 0; i < given[own].count; i++)
            b->sides[own].entries[b->sides[own].count++] = place(b, given[own].entries[i]);
    for (int own = 0; own < DENOISE_SIDES; own++)
        for (int i = 0; i < given[own].count; i++)
            mirror_area(&b->sides[own].entries[i], &b->sides[!own]);
    share_controls(&b->sides[DENOISE_POSITIVE], &b->sides[DENOISE_NEGATIVE]);
}

/* An area without a mask fades at those of its edges that lie inside the latent. */
static comfy_tensor weights_of(const builder *b, const comfy_entry *e, pixels_box area)
{
    if (e->mask.value.id)
        return comfy_affine(b->c, comfy_crop(b->c, e->mask, area), e->strength * e->mask_strength, 0);
    const int across = MIN(FADE_CELLS, area.width / 4), down = MIN(FADE_CELLS, area.height / 4);
    const comfy_margins fades = {area.x > 0 ? across : 0, area.y > 0 ? down : 0,
                                 area.x + area.width < b->spec->shape.width ? across : 0,
                                 area.y + area.height < b->spec->shape.height ? down : 0};
    return comfy_fade(
        b->c,
        comfy_filled(b->c, (comfy_tensor){{0}, 1, 1, area.height, area.width}, (comfy_colour){{e->strength}}),
        fades);
}

/* ---- References and controls ---- */

static denoise_range range_of(const builder *b, double start, double end)
{
    return (denoise_range){(float)comfy_level_after(b->levels, start),
                           (float)comfy_level_after(b->levels, end)};
}

static void check_single(const builder *b, comfy_tensor t, const char *what)
{
    if (t.count > 1)
        comfy_fail(b->c, GESSO_UNSUPPORTED,
                   "%s is a batch of %d, and Gesso takes one for all of a sampler's latents", what, t.count);
}

/* FLUX.1 and Krea2 place references in several ways, and the others in one. Krea2's denoiser sees none unless
 * a way is named. */
static bool choose_numbering(const builder *b, const char *method, denoise_setting *s)
{
    const bool is_flux1 = strcmp(b->m->name, "flux1") == 0, is_krea2 = b->m->edits_by_adapter;
    const char *own = is_flux1 ? "offset" : b->m->editing.at_time_zero ? "index_timestep_zero" : "index";
    s->numbering = s->at_time_zero = -1;
    if (is_krea2) {
        s->numbering = MODEL_INCREASE;
        s->at_time_zero = method && strcmp(method, "index_timestep_zero") == 0;
    } else if (is_flux1 && method && (strcmp(method, "index") == 0 || strcmp(method, "uxo/uno") == 0)) {
        s->numbering = *method == 'i' ? MODEL_INCREASE : MODEL_DIAGONAL;
    } else if (method && strcmp(method, own) != 0) {
        comfy_fail(b->c, GESSO_UNSUPPORTED, "Gesso places no references of %s by the method %s", b->m->title,
                   method);
    }
    return method || !is_krea2;
}

static void add_references(builder *b, const comfy_matter *matter, denoise_setting *s)
{
    if (!matter->references || !choose_numbering(b, matter->reference_method, s))
        return;
    for (const comfy_reference *r = matter->references; r; r = r->before) {
        const pixels_box seen = {0, 0, denoise_seen_cells(b->m, r->latent.width),
                                 denoise_seen_cells(b->m, r->latent.height)};
        check_single(b, r->latent, "a reference");
        s->references[r->count - 1] = take(b, comfy_crop(b->c, rescaled(b, r->latent, true), seen).value);
    }
}

static gesso_value fitted(const builder *b, comfy_tensor t, model_size size, comfy_filter filter)
{
    if (!t.value.id)
        return t.value;
    check_single(b, t, "a control's picture");
    t = comfy_channels(b->c, t, 0, t.channels == 1 ? 1 : 3);
    return comfy_to_bytes(b->c,
                          size.width ? comfy_resize(b->c, t, size.width, size.height, filter, true) : t);
}

/* A control that only inpaints takes the picture as the one to repaint, and one that cannot takes no such
 * picture. */
static comfy_control sort_pictures(const builder *b, comfy_control k, bool *is_seen)
{
    model_control *found;
    if (!comfy_ok(b->c) || controls_open(b->opened, k.path, k.vision, &found, comfy_error(b->c)) != GESSO_OK)
        return k;
    const control *opened = &found->control;
    const bool takes_hint = opened->reading != READS_LATENTS || control_has_plane(opened, PLANE_HINT);
    *is_seen = opened->reading == READS_SEEN;
    if (opened->only_repaints || !takes_hint || (k.type && strcmp(k.type, "repaint") == 0)) {
        k.init = k.init.value.id ? k.init : k.picture;
        k.picture = COMFY_NO_TENSOR;
    } else if (!k.picture.value.id && !control_has_plane(opened, PLANE_MASKED)) {
        k.picture = k.init;
    }
    if (k.init.value.id && !k.repaint.value.id)
        k.repaint = comfy_filled(b->c, (comfy_tensor){{0}, 1, 1, k.init.height, k.init.width}, COMFY_ZEROS);
    if (k.repaint.value.id && !k.init.value.id)
        k.init = comfy_filled(b->c, (comfy_tensor){{0}, 1, 3, k.repaint.height, k.repaint.width},
                              (comfy_colour){{0.5, 0.5, 0.5}});
    k.type = opened->types ? k.type : NULL;
    found->users--;
    return k;
}

static void add_control(builder *b, comfy_control k, denoise_setting *s)
{
    const model_size size = {denoise_seen_cells(b->m, s->area.width) * b->m->cell,
                             denoise_seen_cells(b->m, s->area.height) * b->m->cell};
    int at = 0;
    while (at < MODEL_MAX_CONTROLS && s->controls[at])
        at++;
    if (at == MODEL_MAX_CONTROLS) {
        comfy_fail(b->c, GESSO_BAD_ARGUMENT, "a sampler takes at most %d controls", MODEL_MAX_CONTROLS);
        return;
    }
    bool is_seen = false;
    k = sort_pictures(b, k, &is_seen);
    const gesso_value picture = fitted(b, k.picture, is_seen ? (model_size){0} : size, k.filter);
    const gesso_value init = fitted(b, k.init, size, k.filter),
                      repaint = fitted(b, k.repaint, size, FILTER_BILINEAR);
    const gesso_value mask = fitted(b, k.mask, size, FILTER_BILINEAR);
    s->control_ranges[at] = range_of(b, k.start, k.end);
    s->controls[at] =
        take(b, comfy_add(b->c, "control",
                          GESSO_ARGUMENTS({"model", .value = b->use}, {"path", .text = k.path},
                                          {"vision", .text = k.vision}, {"type", .text = k.type},
                                          {"picture", .value = picture}, {"init", .value = init},
                                          {"repaint", .value = repaint}, {"mask", .value = mask},
                                          {"strength", .number = k.strength}, {"width", .number = size.width},
                                          {"height", .number = size.height})));
}

static void add_controls(builder *b, const comfy_control *last, denoise_setting *s)
{
    for (int count = 1; last && count <= last->count; count++) {
        const comfy_control *k = last;
        while (k->count > count)
            k = k->before;
        add_control(b, *k, s);
    }
}

/* A model that was made for inpainting takes a picture beside its latent. */
static void add_own_input(builder *b, const comfy_matter *matter, denoise_setting *s)
{
    const comfy_latent *latent = &b->given->latent;
    comfy_control k = {
        .init = matter->init, .repaint = matter->repaint, .filter = FILTER_BILINEAR, .strength = 1, .end = 1};
    if (!k.init.value.id && b->m->input == INPUT_MASKED && latent->mask.value.id) {
        k.init = latent->picture;
        k.repaint = latent->mask;
        if (!k.init.value.id)
            comfy_fail(b->c, GESSO_UNSUPPORTED,
                       "this model inpaints, so it needs InpaintModelConditioning or VAEEncodeForInpaint");
    }
    if (b->m->input == INPUT_HINT)
        k = (comfy_control){.picture = k.init, .filter = FILTER_BILINEAR, .strength = 1, .end = 1};
    add_control(b, k, s);
}

/* ---- Passes ---- */

/* ComfyUI tells SDXL the size of the whole latent, whatever the area. */
static void fill_sizes(const builder *b, const comfy_matter *matter, int own, double sizes[COMFY_SIZES])
{
    const double height = b->spec->shape.height * b->m->cell, width = b->spec->shape.width * b->m->cell;
    const bool is_refiner = strcmp(b->m->name, "sdxl-refiner") == 0;
    const double usual[COMFY_SIZES] = {
        height, width, 0, 0, !is_refiner ? height : own == DENOISE_NEGATIVE ? 2.5 : 6, width};
    memcpy(sizes, matter->sizes ? matter->sizes : usual, sizeof usual);
}

static void add_entry(builder *b, const placed_entry *p, int own)
{
    const comfy_entry *e = &p->entry;
    denoise_spec *spec = b->spec;
    const pixels_box whole = {0, 0, spec->shape.width, spec->shape.height};
    denoise_setting s = {comfy_box_within(spec->shape, p->area.width ? p->area : whole),
                         range_of(b, e->start, e->end), .guidance = (float)e->matter.guidance};
    if (s.area.width == 0 || s.area.height == 0) {
        comfy_fail(b->c, GESSO_BAD_ARGUMENT, "the area of a conditioning starts outside the latent");
        return;
    }
    add_references(b, &e->matter, &s);
    add_controls(b, b->given->guider.model->controls, &s);
    add_controls(b, e->controls, &s);
    if (b->m->input != INPUT_PLAIN)
        add_own_input(b, &e->matter, &s);
    denoise_pass *pass = spec->passes;
    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): equal settings are made of the same bits */
    while (pass < spec->passes + spec->pass_count &&
           (pass->texts[own].context || memcmp(&pass->setting, &s, sizeof s) != 0))
        pass++;
    spec->pass_count += pass == spec->passes + spec->pass_count;
    pass->setting = s;
    pass->texts[own].context =
        take(b, comfy_read_prompt(b->c, b->given->guider.model, b->use, e->matter.prompt));
    pass->texts[own].weights = take(b, weights_of(b, e, s.area).value);
    fill_sizes(b, &e->matter, own, pass->texts[own].sizes);
}

/* ---- The whole ---- */

/* An empty latent gets the model's channels, and keeps its size in pixels. */
static comfy_tensor shape_of(const builder *b)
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

static void take_sigmas(builder *b)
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

static void describe(builder *b)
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
    spec->model = take(b, b->use);
    spec->start = take(b, rescaled(b, spec->shape, true).value);
    spec->mask = take(b, comfy_resize(b->c, given->latent.mask, spec->shape.width, spec->shape.height,
                                      FILTER_BILINEAR, false)
                             .value);
    place_entries(b);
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
    builder *b = s->sigmas.count > 1 ? comfy_alloc(c, 1, sizeof *b) : NULL;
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
    result.samples = rescaled(b, comfy_items(c, both, 0, count), false);
    if (estimate) {
        *estimate = result;
        estimate->samples = rescaled(b, comfy_items(c, both, count, count), false);
    }
    return result;
}
