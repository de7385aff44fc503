/* What a pass shows the denoiser beside its text: references, controls, and a model's own further input. */
#include "comfy/passes.h"

static void check_single(const pass_builder *b, comfy_tensor t, const char *what)
{
    if (t.count > 1)
        comfy_fail(b->c, GESSO_UNSUPPORTED,
                   "%s is a batch of %d, and Gesso takes one for all of a sampler's latents", what, t.count);
}

/* ---- References ---- */

/* FLUX.1 and Krea2 place references in several ways, and the others in one. Krea2's denoiser sees none unless
 * a way is named. */
static bool choose_numbering(const pass_builder *b, const char *method, denoise_setting *s)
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

static void add_references(pass_builder *b, const comfy_matter *matter, denoise_setting *s)
{
    if (!matter->references || !choose_numbering(b, matter->reference_method, s))
        return;
    for (const comfy_reference *r = matter->references; r; r = r->before) {
        const pixels_box seen = {0, 0, denoise_seen_cells(b->m, r->latent.width),
                                 denoise_seen_cells(b->m, r->latent.height)};
        check_single(b, r->latent, "a reference");
        s->references[r->count - 1] =
            pass_input(b, comfy_crop(b->c, pass_rescale(b, r->latent, true), seen).value);
    }
}

/* ---- Controls ---- */

static gesso_value fitted(const pass_builder *b, comfy_tensor t, model_size size, comfy_filter filter)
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
static comfy_control sort_pictures(const pass_builder *b, comfy_control k, bool *is_seen)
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
    k.type = opened->types || (k.init.value.id && opened->reading == READS_PIXELS) ? k.type : NULL;
    found->users--;
    return k;
}

static void append_control(pass_builder *b, denoise_setting *s, gesso_value added, denoise_range range)
{
    int at = 0;
    while (at < MODEL_MAX_CONTROLS && s->controls[at])
        at++;
    if (at == MODEL_MAX_CONTROLS) {
        comfy_fail(b->c, GESSO_BAD_ARGUMENT, "a sampler takes at most %d controls", MODEL_MAX_CONTROLS);
        return;
    }
    s->controls[at] = pass_input(b, added);
    s->control_ranges[at] = range;
}

static void add_control(pass_builder *b, comfy_control k, denoise_setting *s)
{
    const model_size size = {denoise_seen_cells(b->m, s->area.width) * b->m->cell,
                             denoise_seen_cells(b->m, s->area.height) * b->m->cell};
    bool is_seen = false;
    k = sort_pictures(b, k, &is_seen);
    const gesso_value picture = fitted(b, k.picture, is_seen ? (model_size){0} : size, k.filter);
    const gesso_value init = fitted(b, k.init, size, k.filter),
                      repaint = fitted(b, k.repaint, size, FILTER_BILINEAR);
    const gesso_value mask = fitted(b, k.mask, size, FILTER_BILINEAR);
    const gesso_value added = comfy_add(
        b->c, "control",
        GESSO_ARGUMENTS({"model", .value = b->use}, {"path", .text = k.path}, {"vision", .text = k.vision},
                        {"type", .text = k.type}, {"picture", .value = picture}, {"init", .value = init},
                        {"repaint", .value = repaint}, {"mask", .value = mask},
                        {"strength", .number = k.strength}, {"attenuation", .number = k.attenuation},
                        {"width", .number = size.width}, {"height", .number = size.height}));
    append_control(b, s, added, pass_range(b, k.start, k.end));
}

static void add_controls(pass_builder *b, const comfy_control *last, denoise_setting *s)
{
    for (int count = 1; last && count <= last->count; count++) {
        const comfy_control *k = last;
        while (k->count > count)
            k = k->before;
        add_control(b, *k, s);
    }
}

/* ---- Regions, in a U-Net's attention ---- */

static void add_regions(pass_builder *b, denoise_setting *s)
{
    const comfy_model *m = b->given->guider.model;
    const model_size size = {s->area.width * b->m->cell, s->area.height * b->m->cell};
    digest key = {0};
    DIGEST_ADD(&key, size);
    if (m->region_count > 0 &&
        (s->area.width != b->spec->shape.width || s->area.height != b->spec->shape.height))
        comfy_fail(b->c, GESSO_UNSUPPORTED, "ETN_AttentionMask does not work with a conditioning's area");
    for (const comfy_entry *e = m->regions; e && e < m->regions + m->region_count; e++) {
        const gesso_value inputs[] = {
            b->use, comfy_read_prompt(b->c, m, b->use, e->matter.prompt, COMFY_NO_TENSOR), e->mask.value};
        append_control(b, s,
                       comfy_add_task(b->c, &comfy_region_kind, comfy_copy(b->c, &size, sizeof size), key,
                                      inputs, COUNT(inputs)),
                       pass_range(b, 0, 1));
    }
}

/* ---- The further input of a model that inpaints, or follows a picture ---- */

/* A channel for each pixel of a cell. */
static void fold_cells(const comfy_work *w)
{
    const int cell = w->in[0].width / w->out.width;
    for (int channel = 0; channel < w->out.channels; channel++)
        for (int y = 0; y < w->out.height; y++)
            for (int x = 0; x < w->out.width; x++)
                planes_row(w->out, channel, y)[x] =
                    planes_row(w->in[0], 0, y * cell + channel / cell)[x * cell + channel % cell];
}

/* In the sampler's scale. Stable Diffusion takes the sampler's own latent if it has a mask, and else that of
 * a grey picture. */
static comfy_tensor shown_latent(const pass_builder *b, const comfy_matter *matter)
{
    static const comfy_colour grey = {{0.8223, -0.6876, 0.6364, 0.1380}};
    comfy_tensor whole = b->spec->shape;
    if (matter->init.value.id) {
        const comfy_tensor greyed = comfy_grey_out(b->c, matter->init, matter->repaint);
        const comfy_tensor latent =
            comfy_encode(b->c, ckpt_path(model_file(b->m, MODEL_AUTOENCODER)), greyed);
        return pass_rescale(b, comfy_resize(b->c, latent, whole.width, whole.height, FILTER_BILINEAR, true),
                            true);
    }
    const bool takes_own = b->m->input == INPUT_MASKED && b->given->latent.mask.value.id;
    if (takes_own && whole.value.id)
        return pass_rescale(b, b->given->latent.repeats_one ? comfy_items(b->c, whole, 0, 1) : whole, true);
    whole.count = 1;
    if (b->m->input == INPUT_MASKED)
        return comfy_filled(b->c, whole, takes_own ? COMFY_ZEROS : grey);
    return pass_rescale(b, comfy_filled(b->c, whole, COMFY_ZEROS), true);
}

static comfy_tensor shown_mask(const pass_builder *b, const comfy_matter *matter)
{
    const int width = b->spec->shape.width, height = b->spec->shape.height, cell = b->m->cell;
    comfy_tensor mask = matter->repaint;
    if (!mask.value.id)
        mask = comfy_resize(b->c, b->given->latent.mask, width, height, FILTER_BILINEAR, false);
    if (!mask.value.id)
        mask = comfy_filled(b->c, (comfy_tensor){{0}, 1, 1, height, width}, (comfy_colour){{1}});
    if (b->m->input == INPUT_MASKED)
        return comfy_above(b->c, comfy_resize(b->c, mask, width, height, FILTER_BILINEAR, true), 0.5);
    mask = comfy_resize(b->c, mask, width * cell, height * cell, FILTER_BILINEAR, true);
    return comfy_compute(
        b->c, (comfy_op){fold_cells, {mask}, .shape = {{0}, mask.count, cell * cell, height, width}});
}

static void add_own_input(pass_builder *b, const comfy_matter *matter, denoise_setting *s)
{
    const pixels_box seen = {0, 0, denoise_seen_cells(b->m, s->area.width),
                             denoise_seen_cells(b->m, s->area.height)};
    const bool has_mask = b->m->input != INPUT_HINT, is_mask_first = b->m->input == INPUT_MASKED;
    gesso_value inputs[3] = {b->use};
    for (int i = 0; i < 1 + has_mask; i++) {
        const comfy_tensor planes =
            (i == 0) == is_mask_first ? shown_mask(b, matter) : shown_latent(b, matter);
        check_single(b, planes, "the picture that the model is shown");
        inputs[1 + i] = comfy_crop(b->c, comfy_crop(b->c, planes, s->area), seen).value;
    }
    append_control(
        b, s, comfy_add_task(b->c, &comfy_own_input_kind, NULL, (digest){0}, inputs, 2 + (size_t)has_mask),
        pass_range(b, 0, 1));
}

void steering_add(pass_builder *b, const comfy_entry *e, denoise_setting *s)
{
    add_references(b, &e->matter, s);
    if (b->m->is_diffusion)
        add_regions(b, s);
    add_controls(b, b->given->guider.model->controls, s);
    add_controls(b, e->controls, s);
    if (b->m->input != INPUT_PLAIN)
        add_own_input(b, &e->matter, s);
}
