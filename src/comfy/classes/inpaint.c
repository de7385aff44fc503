/* The nodes that prepare a selection for inpainting: its mask, and what it shows at first. */
#include "comfy/tensors.h"

/* Levels from here on count as selected in full. */
#define FULL_LEVEL 0.98999995

void comfy_check_mask(comfy_call *c, comfy_tensor picture, comfy_tensor mask)
{
    if (picture.width != mask.width || picture.height != mask.height)
        comfy_fail(c, GESSO_BAD_ARGUMENT, "the picture is %dx%d, but the mask is %dx%d", picture.width,
                   picture.height, mask.width, mask.height);
}

static int odd_at(const comfy_call *c, const char *name)
{
    return comfy_whole(c, name) > 0 ? comfy_whole(c, name) | 1 : 0;
}

/* ---- Masks ---- */

/* 1 where all of the square about a pixel is. */
static comfy_tensor eroded(comfy_call *c, comfy_tensor mask, int radius)
{
    return radius > 0 ? comfy_spread(c, comfy_above(c, mask, 0.9999999), radius, radius, true) : mask;
}

static comfy_tensor softened(comfy_call *c, comfy_tensor mask)
{
    return comfy_blur(c, mask, (comfy_blur_shape)comfy_choice(c, "blur_type"), odd_at(c, "blur"));
}

static void expand(comfy_call *c, comfy_value *out)
{
    const comfy_tensor mask = comfy_tensor_at(c, "mask");
    const int radius = comfy_whole(c, "grow");
    out->tensor =
        softened(c, radius > 0 ? comfy_spread(c, comfy_above(c, mask, 0), radius, radius, false) : mask);
}

static void shrink(comfy_call *c, comfy_value *out)
{
    out->tensor = softened(c, eroded(c, comfy_tensor_at(c, "mask"), comfy_whole(c, "shrink")));
}

static void raise_to_one(const comfy_work *w)
{
    for (int64_t i = 0; i < planes_count(w->out); i++)
        w->out.values[i] = w->in[0].values[i] > (float)w->numbers[0] ? 1 : w->in[0].values[i];
}

static void stabilise(comfy_call *c, comfy_value *out)
{
    out->tensor = comfy_compute(
        c, (comfy_op){raise_to_one, {comfy_tensor_at(c, "mask")}, .numbers = {1 - comfy_real(c, "epsilon")}});
}

/* ---- Fills ---- */

/* How much of a fill shows: only where the mask is full, and less within `falloff` of the edge there. */
static comfy_tensor share_of_fill(comfy_call *c, int falloff)
{
    const comfy_tensor given = comfy_tensor_at(c, "mask"), full = comfy_above(c, given, FULL_LEVEL);
    comfy_check_mask(c, comfy_tensor_at(c, "image"), given);
    if (falloff == 0)
        return full;
    return comfy_paste(c, full, comfy_blur(c, eroded(c, full, falloff), BLUR_GAUSSIAN, falloff), full, 0, 0);
}

static void blur(comfy_call *c, comfy_value *out)
{
    const comfy_tensor picture = comfy_tensor_at(c, "image");
    const int taps = odd_at(c, "blur");
    out->tensor = comfy_paste(c, picture, comfy_blur(c, picture, BLUR_GAUSSIAN, taps),
                              share_of_fill(c, MIN(odd_at(c, "falloff"), taps - 2)), 0, 0);
}

enum { HOLE, QUEUED, KNOWN };

typedef struct marching {
    comfy_planes picture;
    int32_t *queue, queued; /* of pixels, by their places in a plane */
    uint8_t *states;
} marching;

static void queue_neighbours(marching *m, int32_t at)
{
    const int width = m->picture.width, x = at % width, y = at / width;
    const int32_t neighbours[] = {x > 0 ? at - 1 : at, x + 1 < width ? at + 1 : at, y > 0 ? at - width : at,
                                  y + 1 < m->picture.height ? at + width : at};
    for (size_t i = 0; i < COUNT(neighbours); i++) {
        if (m->states[neighbours[i]] == HOLE) {
            m->states[neighbours[i]] = QUEUED;
            m->queue[m->queued++] = neighbours[i];
        }
    }
}

/* The mean of the known pixels nearby, of which the nearest count most. */
static void fill_pixel(const marching *m, int32_t at)
{
    enum { RADIUS = 3 };
    const comfy_planes p = m->picture;
    const int x = at % p.width, y = at / p.width;
    float sums[3] = {0}, total = 0;
    for (int v = MAX(y - RADIUS, 0); v <= MIN(y + RADIUS, p.height - 1); v++) {
        for (int u = MAX(x - RADIUS, 0); u <= MIN(x + RADIUS, p.width - 1); u++) {
            const int square = (u - x) * (u - x) + (v - y) * (v - y);
            const float weight = m->states[v * p.width + u] == KNOWN ? 1 / (float)(1 + square * square) : 0;
            total += weight;
            for (int channel = 0; channel < 3; channel++)
                sums[channel] += weight * planes_row(p, channel, v)[u];
        }
    }
    for (int channel = 0; channel < 3; channel++)
        planes_row(p, channel, y)[x] = sums[channel] / total;
    m->states[at] = KNOWN;
}

/* Carries the colours at a hole's border inwards, ring by ring. */
static void march_inwards(const comfy_work *w)
{
    const int32_t area = (int32_t)planes_area(w->out);
    marching m = {w->out, w->scratch, .states = (uint8_t *)((int32_t *)w->scratch + area)};
    memcpy(w->out.values, w->in[0].values, (size_t)planes_count(w->out) * sizeof(float));
    for (int32_t at = 0; at < area; at++)
        m.states[at] = w->in[1].values[at] >= 1.0F / 255 ? HOLE : KNOWN;
    for (int32_t at = 0; at < area; at++)
        if (m.states[at] == KNOWN)
            queue_neighbours(&m, at);
    for (int32_t done = 0; done < m.queued; done++) {
        fill_pixel(&m, m.queue[done]);
        queue_neighbours(&m, m.queue[done]);
    }
}

static void fill(comfy_call *c, comfy_value *out)
{
    const comfy_tensor picture = comfy_tensor_at(c, "image"), share = share_of_fill(c, odd_at(c, "falloff"));
    const int64_t scratch_bytes = (int64_t)picture.width * picture.height * (int64_t)(sizeof(int32_t) + 1);
    comfy_tensor filled =
        comfy_choice(c, "fill") == 0
            ? comfy_filled(c, picture, (comfy_colour){{0.5, 0.5, 0.5}})
            : comfy_compute(c, (comfy_op){march_inwards, {picture, share}, .scratch_bytes = scratch_bytes});
    if (picture.channels == 4)
        filled = comfy_with_alpha(c, filled, comfy_channels(c, picture, 3, 1));
    out->tensor = comfy_paste(c, picture, filled, share, 0, 0);
}

/* ---- For the denoiser ---- */

/* A ControlNet that inpaints finds -1 in the holes, or black. */
static void mark_holes(comfy_call *c, comfy_value *out)
{
    const comfy_tensor picture = comfy_tensor_at(c, "image");
    const comfy_tensor mask =
        comfy_resize(c, comfy_tensor_at(c, "mask"), picture.width, picture.height, FILTER_BILINEAR, false);
    const double hole = comfy_is_on(c, "black_pixel_for_xinsir_cn") ? 0 : -1;
    out->tensor = comfy_paste(c, picture, comfy_filled(c, picture, (comfy_colour){{hole, hole, hole, hole}}),
                              comfy_above(c, mask, 0.5), 0, 0);
}

comfy_control comfy_find_holes(comfy_call *c, comfy_control k)
{
    const comfy_node *maker = k.picture.value.id ? c->owners[k.picture.value.id - 1] : NULL;
    if (maker && maker->class->compile == mark_holes && (!k.type || strcmp(k.type, "repaint") == 0)) {
        k.type = "repaint";
        k.repaint = comfy_above(c, comfy_affine(c, comfy_channels(c, k.picture, 0, 1), -1, 0), 0.5);
    }
    return k;
}

static void encode(comfy_call *c, comfy_value *out)
{
    comfy_hole hole = {.vae = comfy_input_at(c, "vae")->path};
    out[3].latent = comfy_condition_for_inpainting(c, out, &hole.picture);
    hole.latent = comfy_encode(c, hole.vae, comfy_grey_out(c, hole.picture, out[3].latent.mask));
    out[2].latent = (comfy_latent){hole.latent, .mask = comfy_above(c, out[3].latent.mask, 0.5),
                                   .hole = comfy_copy(c, &hole, sizeof hole)};
}

static void load_fooocus(comfy_call *c, comfy_value *out)
{
    const char *head = comfy_path(c, "head");
    out->control = (comfy_control){comfy_path(c, "patch"), .strength = 1, .end = 1};
    const char *usual = file_beside(&c->memory, out->control.path, FOOOCUS_HEAD);
    if (!usual || strcmp(head, usual) != 0)
        comfy_fail(c, GESSO_UNSUPPORTED, "the head must be the file " FOOOCUS_HEAD " beside the patch");
}

static void apply_fooocus(comfy_call *c, comfy_value *out)
{
    const comfy_latent latent = comfy_input_at(c, "latent")->latent;
    comfy_control k = comfy_input_at(c, "patch")->control;
    out->model = comfy_input_at(c, "model")->model;
    if (!latent.hole || latent.hole->latent.value.id != latent.samples.value.id) {
        comfy_fail(c, GESSO_UNSUPPORTED,
                   "the latent must be the output latent_inpaint of INPAINT_VAEEncodeInpaintConditioning");
        return;
    }
    k.vae = latent.hole->vae;
    k.init = latent.hole->picture;
    k.repaint = latent.mask;
    out->model.controls = comfy_add_control(c, out->model.controls, k);
}

#define LACKS_NETWORK \
    "Gesso lacks the networks MAT and LaMa. In Krita, choose another fill than Remove Content or Inpaint."

/* Krita connects only if it finds one of these files in this class's list, so the class is listed. */
static void load_network(comfy_call *c, comfy_value *out)
{
    (void)out;
    comfy_fail(c, GESSO_UNSUPPORTED, "%s: " LACKS_NETWORK, comfy_text(c, "model_name"));
}

/* clang-format off */
#define MASK {IN_LINK("mask", "MASK")}
#define MASKED {IN_LINK("image", "IMAGE")}, MASK
#define FALLOFF {IN_WHOLE("falloff", 0, 0, 8191, 1)}
#define RESHAPED(by) \
    MASK, {IN_WHOLE(by, 16, 0, 8096, 1)}, {IN_WHOLE("blur", 7, 0, 8096, 1)}, \
    {IN_CHOICE("blur_type", COMFY_BLUR_SHAPES), .text = "gaussian"}
/* clang-format on */

static const comfy_class classes[] = {
    {"INPAINT_ExpandMask", expand, INPUTS(RESHAPED("grow")), .outputs = "MASK:mask"},
    {"INPAINT_ShrinkMask", shrink, INPUTS(RESHAPED("shrink")), .outputs = "MASK:mask"},
    {"INPAINT_StabilizeMask", stabilise, INPUTS(MASK, {IN_REAL("epsilon", 0.01, 0, 1, 0.0001)}),
     .outputs = "MASK:mask"},
    {"INPAINT_MaskedBlur", blur, INPUTS(MASKED, {IN_WHOLE("blur", 255, 3, 8191, 1)}, FALLOFF),
     .outputs = "IMAGE:image"},
    {"INPAINT_MaskedFill", fill, INPUTS(MASKED, {IN_CHOICE("fill", "neutral|navier-stokes")}, FALLOFF),
     .outputs = "IMAGE:image"},
    {"InpaintPreprocessor", mark_holes,
     INPUTS(MASKED, {IN_SWITCH("black_pixel_for_xinsir_cn", false), .is_optional = true}),
     .outputs = "IMAGE"},
    {"INPAINT_VAEEncodeInpaintConditioning", encode,
     INPUTS({IN_LINK("positive", "CONDITIONING")}, {IN_LINK("negative", "CONDITIONING")},
            {IN_LINK("vae", "VAE")}, {IN_LINK("pixels", "IMAGE")}, MASK),
     .outputs = "CONDITIONING:positive|CONDITIONING:negative|LATENT:latent_inpaint|LATENT:latent_samples"},
    {"INPAINT_LoadFooocusInpaint", load_fooocus,
     INPUTS({IN_FILE("head", "inpaint")}, {IN_FILE("patch", "inpaint")}), .outputs = "INPAINT_PATCH"},
    {"INPAINT_ApplyFooocusInpaint", apply_fooocus,
     INPUTS({IN_LINK("model", "MODEL")}, {IN_LINK("patch", "INPAINT_PATCH")}, {IN_LINK("latent", "LATENT")}),
     .outputs = "MODEL:model"},
    {"INPAINT_LoadInpaintModel", load_network, INPUTS({IN_FILE("model_name", "inpaint")}),
     .outputs = "INPAINT_MODEL"},
    {"INPAINT_InpaintWithModel", NULL,
     INPUTS({IN_LINK("inpaint_model", "INPAINT_MODEL")}, MASKED, {IN_SEED("seed")},
            {IN_LINK("optional_upscale_model", "UPSCALE_MODEL"), .is_optional = true}),
     "IMAGE", .refusal = LACKS_NETWORK},
};

const comfy_subject comfy_inpaint_subject = {"krita/inpaint", classes, COUNT(classes)};
