/* The nodes that say where, when and with which references a conditioning counts. */
#include "comfy/tensors.h"

comfy_entry *comfy_change_entries(comfy_call *c, comfy_conditioning given, comfy_conditioning *out)
{
    comfy_entry *entries = comfy_copy(c, given.entries, (size_t)given.count * sizeof *entries);
    *out = (comfy_conditioning){entries, entries ? given.count : 0};
    return entries;
}

/* A loop over the entries of the input "conditioning", as the first output has them. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `e` is a declarator */
#define FOR_ENTRIES(e)                                                                                     \
    for (comfy_entry *e =                                                                                  \
             comfy_change_entries(c, comfy_input_at(c, "conditioning")->conditioning, &out->conditioning); \
         e && e < out->conditioning.entries + out->conditioning.count; e++)
/* NOLINTEND(bugprone-macro-parentheses) */

static void combine(comfy_call *c, comfy_value *out)
{
    const comfy_conditioning a = comfy_input_at(c, "conditioning_1")->conditioning,
                             b = comfy_input_at(c, "conditioning_2")->conditioning;
    const int count = a.count + b.count;
    if (count > COMFY_MAX_ENTRIES)
        comfy_fail(c, GESSO_BAD_ARGUMENT, "a conditioning combines at most %d others", COMFY_MAX_ENTRIES);
    comfy_entry *entries = comfy_alloc(c, (size_t)count, sizeof *entries);
    for (int i = 0; entries && i < count; i++)
        entries[i] = i < a.count ? a.entries[i] : b.entries[i - a.count];
    out->conditioning = (comfy_conditioning){entries, count};
}

/* ComfyUI takes a cell to be 8 pixels, whatever the model. */
static void set_area(comfy_call *c, comfy_value *out)
{
    const bool is_in_pixels = strcmp(c->node->class_name, "ConditioningSetArea") == 0;
    FOR_ENTRIES(e) {
        double *sides[] = {&e->x, &e->y, &e->width, &e->height};
        static const char *const names[] = {"x", "y", "width", "height"};
        for (size_t i = 0; i < COUNT(names); i++)
            *sides[i] = is_in_pixels ? floor(comfy_real(c, names[i]) / 8) : comfy_real(c, names[i]);
        e->area = is_in_pixels ? AREA_CELLS : AREA_SHARES;
        e->strength = comfy_real(c, "strength");
    }
}

static void set_strength(comfy_call *c, comfy_value *out)
{
    FOR_ENTRIES(e)
        e->strength = comfy_real(c, "strength");
}

static void set_mask(comfy_call *c, comfy_value *out)
{
    FOR_ENTRIES(e) {
        e->mask = comfy_tensor_at(c, "mask");
        e->mask_strength = comfy_real(c, "strength");
        e->area = comfy_choice(c, "set_cond_area") == 1 ? AREA_OF_MASK
                  : e->area == AREA_OF_MASK             ? AREA_WHOLE
                                                        : e->area;
    }
}

static void set_range(comfy_call *c, comfy_value *out)
{
    FOR_ENTRIES(e) {
        e->start = comfy_real(c, "start");
        e->end = comfy_real(c, "end");
    }
}

static void set_guidance(comfy_call *c, comfy_value *out)
{
    FOR_ENTRIES(e)
        e->matter.guidance = comfy_real(c, "guidance");
}

/* ---- References ---- */

comfy_conditioning comfy_add_reference(comfy_call *c, comfy_conditioning given, comfy_tensor latent)
{
    comfy_entry *entries = comfy_change_entries(c, given, &given);
    for (int i = 0; i < given.count; i++) {
        const comfy_reference *before = entries[i].matter.references,
                              added = {latent, before ? before->count + 1 : 1, before};
        if (added.count > MODEL_MAX_REFERENCES)
            comfy_fail(c, GESSO_BAD_ARGUMENT, "a conditioning has at most %d references",
                       MODEL_MAX_REFERENCES);
        entries[i].matter.references = comfy_copy(c, &added, sizeof added);
    }
    return given;
}

static void refer(comfy_call *c, comfy_value *out)
{
    const comfy_value *latent = comfy_input_at(c, "latent");
    out->conditioning = comfy_input_at(c, "conditioning")->conditioning;
    if (latent)
        out->conditioning = comfy_add_reference(c, out->conditioning, comfy_samples(c, latent->latent));
}

static void refer_to_pictures(comfy_call *c, comfy_value *out)
{
    const comfy_value *negative = comfy_input_at(c, "negative"), *vae = comfy_input_at(c, "vae"), *given;
    const bool resizes = comfy_choice(c, "resolution") == 1;
    const double area = (resizes ? comfy_real(c, "resolution.megapixels") : 1) * 1024 * 1024;
    const int cells = comfy_round(sqrt(area)) / 8;
    out[0].conditioning = comfy_input_at(c, "positive")->conditioning;
    out[1].conditioning = negative ? negative->conditioning : out[0].conditioning;
    out[2].latent = (comfy_latent){{{0}, 1, 4, cells, cells}, .cell = 8};
    for (int i = 0; vae && (given = comfy_series_at(c, "images", i)) != NULL; i++) {
        const comfy_tensor picture =
            resizes ? comfy_resize_to_area(c, given->tensor, area, 1, FILTER_LANCZOS) : given->tensor;
        const comfy_tensor latent = comfy_encode(c, vae->path, picture);
        for (int own = 0; own < 2; own++)
            out[own].conditioning = comfy_add_reference(c, out[own].conditioning, latent);
        if (i == 0)
            out[2].latent =
                (comfy_latent){.samples = {{0}, latent.count, latent.channels, latent.height, latent.width}};
    }
}

static void set_reference_method(comfy_call *c, comfy_value *out)
{
    FOR_ENTRIES(e)
        e->matter.reference_method = comfy_text(c, "reference_latents_method");
}

#define CONDITIONING                            \
    {                                           \
        IN_LINK("conditioning", "CONDITIONING") \
    }
#define STRENGTH                            \
    {                                       \
        IN_REAL("strength", 1, 0, 10, 0.01) \
    }

static const comfy_class classes[] = {
    {"ConditioningCombine", combine,
     INPUTS({IN_LINK("conditioning_1", "CONDITIONING")}, {IN_LINK("conditioning_2", "CONDITIONING")}),
     .outputs = "CONDITIONING"},
    {"ConditioningSetArea", set_area,
     INPUTS(CONDITIONING, {IN_SIDE("width", 64, 64, 8)}, {IN_SIDE("height", 64, 64, 8)},
            {IN_SIDE("x", 0, 0, 8)}, {IN_SIDE("y", 0, 0, 8)}, STRENGTH),
     .outputs = "CONDITIONING"},
    {"ConditioningSetAreaPercentage", set_area,
     INPUTS(CONDITIONING, {IN_SHARE("width", 1)}, {IN_SHARE("height", 1)}, {IN_SHARE("x", 0)},
            {IN_SHARE("y", 0)}, STRENGTH),
     .outputs = "CONDITIONING"},
    {"ConditioningSetAreaStrength", set_strength, INPUTS(CONDITIONING, STRENGTH), .outputs = "CONDITIONING"},
    {"ConditioningSetMask", set_mask,
     INPUTS(CONDITIONING, {IN_LINK("mask", "MASK")}, STRENGTH,
            {IN_CHOICE("set_cond_area", "default|mask bounds")}),
     .outputs = "CONDITIONING"},
    {"ConditioningSetTimestepRange", set_range,
     INPUTS(CONDITIONING, {IN_SHARE("start", 0)}, {IN_SHARE("end", 1)}), .outputs = "CONDITIONING"},
    {"FluxGuidance", set_guidance, INPUTS(CONDITIONING, {IN_REAL("guidance", 3.5, 0, 100, 0.1)}),
     .outputs = "CONDITIONING"},
    {"ReferenceLatent", refer, INPUTS(CONDITIONING, {IN_OPTIONAL("latent", "LATENT")}),
     .outputs = "CONDITIONING"},
    {"ReferenceMultiLatent", refer_to_pictures,
     INPUTS({IN_LINK("positive", "CONDITIONING")}, {IN_OPTIONAL("negative", "CONDITIONING")},
            {IN_OPTIONAL("vae", "VAE")}, {IN_MODE("resolution", "keep resolution|resize")},
            {IN_REAL("resolution.megapixels", 1, 0.01, 16, 0.01), .when = "resize"},
            {IN_SERIES("images", "IMAGE", "image", 0, 0, 100), .is_optional = true}),
     .outputs = "CONDITIONING:positive|CONDITIONING:negative|LATENT:empty_latent"},
    {"FluxKontextMultiReferenceLatentMethod", set_reference_method,
     INPUTS(CONDITIONING,
            {IN_CHOICE("reference_latents_method", "offset|index|uxo/uno|index_timestep_zero")}),
     .outputs = "CONDITIONING"},
};

const comfy_subject comfy_conditioning_subject = {"model/conditioning", classes, COUNT(classes)};
