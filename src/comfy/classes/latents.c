/* Latents: empty ones, the VAE, masks and batches. */
#include "comfy/tensors.h"

static void make_empty(const comfy_call *c, int channels, int cell, comfy_value *out)
{
    out->latent.samples = (comfy_tensor){{0},
                                         comfy_whole(c, "batch_size"),
                                         channels,
                                         comfy_whole(c, "height") / cell,
                                         comfy_whole(c, "width") / cell};
    out->latent.cell = cell;
}

static void empty(comfy_call *c, comfy_value *out)
{
    make_empty(c, 4, 8, out);
}

static void empty_for_sd3(comfy_call *c, comfy_value *out)
{
    make_empty(c, 16, 8, out);
}

static void empty_for_flux2(comfy_call *c, comfy_value *out)
{
    make_empty(c, 128, 16, out);
    out->latent.cell = 0; /* ComfyUI does not refit this one's size */
}

static const char *vae_of(const comfy_call *c)
{
    return comfy_input_at(c, "vae")->path;
}

static void encode(comfy_call *c, comfy_value *out)
{
    out->latent.samples = comfy_encode(c, vae_of(c), comfy_tensor_at(c, "pixels"));
}

static void decode(comfy_call *c, comfy_value *out)
{
    out->tensor = comfy_decode(c, vae_of(c), comfy_samples(c, comfy_input_at(c, "samples")->latent));
}

/* ---- Inpainting ---- */

static comfy_latent *changed(const comfy_call *c, comfy_value *out)
{
    out->latent = comfy_input_at(c, "samples")->latent;
    return &out->latent;
}

static void set_mask(comfy_call *c, comfy_value *out)
{
    changed(c, out)->mask = comfy_tensor_at(c, "mask");
}

/* The inputs "pixels" and "mask" at one size, cropped about their centre to a multiple. */
static void take_masked(comfy_call *c, int multiple, comfy_tensor *picture, comfy_tensor *mask)
{
    const comfy_tensor given = comfy_tensor_at(c, "pixels");
    const int spare_x = given.width % multiple, spare_y = given.height % multiple;
    const pixels_box box = {spare_x / 2, spare_y / 2, given.width - spare_x, given.height - spare_y};
    *picture = comfy_crop(c, given, box);
    *mask = comfy_crop(
        c, comfy_resize(c, comfy_tensor_at(c, "mask"), given.width, given.height, FILTER_BILINEAR, false),
        box);
}

static void encode_for_inpainting(comfy_call *c, comfy_value *out)
{
    comfy_tensor picture, mask;
    take_masked(c, comfy_cell_of(c, vae_of(c)), &picture, &mask);
    const int side = MAX(comfy_whole(c, "grow_mask_by"), 1);
    out->latent.samples = comfy_encode(c, vae_of(c), comfy_grey_out(c, picture, mask));
    out->latent.mask = comfy_spread(c, comfy_above(c, mask, 0.5), side / 2, (side - 1) / 2, false);
}

comfy_latent comfy_condition_for_inpainting(comfy_call *c, comfy_value *out, comfy_tensor *picture)
{
    comfy_tensor mask;
    take_masked(c, 8, picture, &mask);
    for (int own = 0; own < 2; own++) {
        const comfy_conditioning given = comfy_input_at(c, own == 0 ? "positive" : "negative")->conditioning;
        comfy_entry *entries = comfy_change_entries(c, given, &out[own].conditioning);
        for (int i = 0; i < out[own].conditioning.count; i++) {
            entries[i].matter.init = *picture;
            entries[i].matter.repaint = mask;
        }
    }
    return (comfy_latent){comfy_encode(c, vae_of(c), comfy_tensor_at(c, "pixels")), .mask = mask};
}

static void condition_for_inpainting(comfy_call *c, comfy_value *out)
{
    out[2].latent = comfy_condition_for_inpainting(c, out, &(comfy_tensor){.count = 0});
    if (!comfy_is_on(c, "noise_mask"))
        out[2].latent.mask = COMFY_NO_TENSOR;
}

/* ---- Sizes and batches. An empty latent stays empty ---- */

static void resize(comfy_call *c, comfy_latent *latent, int width, int height, bool crops)
{
    const comfy_filter filter = (comfy_filter)comfy_choice(c, "upscale_method");
    latent->samples = comfy_resize(c, latent->samples, width, height,
                                   filter == FILTER_LANCZOS ? FILTER_BISLERP : filter, crops);
    latent->samples.width = width;
    latent->samples.height = height;
    comfy_check_shape(c, latent->samples);
}

static void scale_to(comfy_call *c, comfy_value *out)
{
    enum { LEAST_SIDE = 64 };
    comfy_latent *latent = changed(c, out);
    const int width = comfy_whole(c, "width"), height = comfy_whole(c, "height");
    const double ratio = (double)latent->samples.width / latent->samples.height;
    const int wide = width ? width : comfy_round(MAX(height, LEAST_SIDE) * ratio),
              high = height ? height : comfy_round(MAX(width, LEAST_SIDE) / ratio);
    if (width || height)
        resize(c, latent, MAX(wide, LEAST_SIDE) / 8, MAX(high, LEAST_SIDE) / 8, comfy_choice(c, "crop") == 1);
}

static void scale_by(comfy_call *c, comfy_value *out)
{
    comfy_latent *latent = changed(c, out);
    const double scale = comfy_real(c, "scale_by");
    resize(c, latent, comfy_round(latent->samples.width * scale), comfy_round(latent->samples.height * scale),
           false);
}

static void take_items(comfy_call *c, comfy_latent *latent, int first, int count)
{
    const bool is_one = latent->samples.count == 1;
    if (latent->samples.value.id)
        latent->samples = comfy_items(c, latent->samples, first, count);
    if (latent->mask.count > 1)
        latent->mask = comfy_items(c, latent->mask, first, count);
    latent->repeats_one |= is_one;
    latent->samples.count = count;
    latent->first_noise += first;
    comfy_check_shape(c, latent->samples);
}

static void repeat(comfy_call *c, comfy_value *out)
{
    comfy_latent *latent = changed(c, out);
    take_items(c, latent, 0, latent->samples.count * comfy_whole(c, "amount"));
}

static void cut_from_batch(comfy_call *c, comfy_value *out)
{
    comfy_latent *latent = changed(c, out);
    const int first = comfy_item_at(latent->samples, comfy_whole(c, "batch_index"));
    take_items(c, latent, first, MIN(comfy_whole(c, "length"), latent->samples.count - first));
}

#define SIZES(usual, step)                                                     \
    {IN_SIDE("width", usual, 16, step)}, {IN_SIDE("height", usual, 16, step)}, \
    {                                                                          \
        IN_WHOLE("batch_size", 1, 1, COMFY_MAX_BATCH, 1)                       \
    }
#define SAMPLES                      \
    {                                \
        IN_LINK("samples", "LATENT") \
    }
#define PIXELS                     \
    {                              \
        IN_LINK("pixels", "IMAGE") \
    }
#define VAE                   \
    {                         \
        IN_LINK("vae", "VAE") \
    }
#define MASK                    \
    {                           \
        IN_LINK("mask", "MASK") \
    }
#define METHOD                                                                     \
    {                                                                              \
        IN_CHOICE("upscale_method", "nearest-exact|bilinear|area|bicubic|bislerp") \
    }

/* The planner cuts a VAE's work into bands where memory is short, without seams, so these sizes are not
 * needed. */
#define TILES(step)                                                                       \
    {IN_WHOLE("tile_size", 512, 64, 4096, step)}, {IN_WHOLE("overlap", 64, 0, 4096, 32)}, \
        {IN_WHOLE("temporal_size", 64, 8, 4096, 4), .is_optional = true},                 \
    {                                                                                     \
        IN_WHOLE("temporal_overlap", 8, 4, 4096, 4), .is_optional = true                  \
    }

static const comfy_class classes[] = {
    {"EmptyLatentImage", empty, INPUTS(SIZES(512, 8)), .outputs = "LATENT"},
    {"EmptySD3LatentImage", empty_for_sd3, INPUTS(SIZES(1024, 16)), .outputs = "LATENT"},
    {"EmptyFlux2LatentImage", empty_for_flux2, INPUTS(SIZES(1024, 16)), .outputs = "LATENT"},
    {"VAEEncode", encode, INPUTS(PIXELS, VAE), .outputs = "LATENT"},
    {"VAEDecode", decode, INPUTS(SAMPLES, VAE), .outputs = "IMAGE"},
    {"VAEEncodeTiled", encode, INPUTS(PIXELS, VAE, TILES(64)), .outputs = "LATENT"},
    {"VAEDecodeTiled", decode, INPUTS(SAMPLES, VAE, TILES(32)), .outputs = "IMAGE"},
    {"SetLatentNoiseMask", set_mask, INPUTS(SAMPLES, MASK), .outputs = "LATENT"},
    {"VAEEncodeForInpaint", encode_for_inpainting,
     INPUTS(PIXELS, VAE, MASK, {IN_WHOLE("grow_mask_by", 6, 0, 64, 1)}), .outputs = "LATENT"},
    {"InpaintModelConditioning", condition_for_inpainting,
     INPUTS({IN_LINK("positive", "CONDITIONING")}, {IN_LINK("negative", "CONDITIONING")}, VAE, PIXELS, MASK,
            {IN_SWITCH("noise_mask", true)}),
     .outputs = "CONDITIONING:positive|CONDITIONING:negative|LATENT:latent"},
    {"LatentUpscale", scale_to,
     INPUTS(SAMPLES, METHOD, {IN_SIDE("width", 512, 0, 8)}, {IN_SIDE("height", 512, 0, 8)},
            {IN_CHOICE("crop", "disabled|center")}),
     .outputs = "LATENT"},
    {"LatentUpscaleBy", scale_by, INPUTS(SAMPLES, METHOD, {IN_REAL("scale_by", 1.5, 0.01, 8, 0.01)}),
     .outputs = "LATENT"},
    {"RepeatLatentBatch", repeat, INPUTS(SAMPLES, {IN_WHOLE("amount", 1, 1, 64, 1)}), .outputs = "LATENT"},
    {"LatentFromBatch", cut_from_batch,
     INPUTS(SAMPLES, {IN_SIDE("batch_index", 0, -COMFY_MAX_SIDE, 1)}, {IN_WHOLE("length", 1, 1, 64, 1)}),
     .outputs = "LATENT"},
};

const comfy_subject comfy_latents_subject = {"model/latent", classes, COUNT(classes)};
