/* The nodes that encode text, and those that work on its encoding. */
#include "comfy/tensors.h"

enum { MOST_PROMPT_PARTS = 128 };

static const comfy_prompt *keep(comfy_call *c, comfy_prompt prompt)
{
    prompt.origin = c->node;
    prompt.clip = prompt.first ? prompt.first->clip : comfy_input_at(c, "clip")->clip;
    prompt.size = 1 + (prompt.first ? prompt.first->size : 0) + (prompt.second ? prompt.second->size : 0);
    if (prompt.size > MOST_PROMPT_PARTS)
        comfy_fail(c, GESSO_BAD_ARGUMENT, "a conditioning is made of at most %d texts and changes to them",
                   MOST_PROMPT_PARTS);
    return comfy_copy(c, &prompt, sizeof prompt);
}

static comfy_conditioning conditioning_of(comfy_call *c, comfy_prompt prompt, double guidance,
                                          const double *sizes)
{
    const comfy_entry entry = {{keep(c, prompt), .guidance = guidance,
                                .sizes = sizes ? comfy_copy(c, sizes, COMFY_SIZES * sizeof *sizes) : NULL},
                               .strength = 1,
                               .mask_strength = 1,
                               .end = 1};
    const comfy_entry *entries = comfy_copy(c, &entry, sizeof entry);
    return (comfy_conditioning){entries, entries != NULL};
}

static comfy_conditioning plain_conditioning(comfy_call *c, comfy_prompt prompt)
{
    return conditioning_of(c, prompt, OPENED_MODEL_USUAL_GUIDANCE, NULL);
}

static void encode(comfy_call *c, comfy_value *out)
{
    out->conditioning = plain_conditioning(c, (comfy_prompt){.text = comfy_text(c, "text")});
}

static void encode_for_flux(comfy_call *c, comfy_value *out)
{
    const comfy_prompt prompt = {.text = comfy_text(c, "t5xxl"), .clip_l_text = comfy_text(c, "clip_l")};
    out->conditioning = conditioning_of(c, prompt, comfy_real(c, "guidance"), NULL);
}

static void encode_for_sdxl(comfy_call *c, comfy_value *out)
{
    const double sizes[COMFY_SIZES] = {comfy_real(c, "height"),        comfy_real(c, "width"),
                                       comfy_real(c, "crop_h"),        comfy_real(c, "crop_w"),
                                       comfy_real(c, "target_height"), comfy_real(c, "target_width")};
    const comfy_prompt prompt = {.text = comfy_text(c, "text_g"), .clip_l_text = comfy_text(c, "text_l")};
    out->conditioning = conditioning_of(c, prompt, 0, sizes);
}

static void encode_for_refiner(comfy_call *c, comfy_value *out)
{
    const double sizes[COMFY_SIZES] = {comfy_real(c, "height"), comfy_real(c, "width"), 0, 0,
                                       comfy_real(c, "ascore")};
    out->conditioning = conditioning_of(c, (comfy_prompt){.text = comfy_text(c, "text")}, 0, sizes);
}

static void set_last_layer(comfy_call *c, comfy_value *out)
{
    out->clip = comfy_input_at(c, "clip")->clip;
    out->clip.skip = -comfy_whole(c, "stop_at_clip_layer");
}

/* ---- Prompts with pictures ---- */

static int in_seen_cells(double side)
{
    return MAX(comfy_round(side / MODEL_SEEN_CELL), 1) * MODEL_SEEN_CELL;
}

static comfy_tensor over_white(comfy_call *c, comfy_tensor picture)
{
    const comfy_tensor colours = comfy_channels(c, picture, 0, 3);
    if (picture.channels < 4)
        return colours;
    return comfy_paste(c, comfy_filled(c, colours, (comfy_colour){{1, 1, 1}}), colours,
                       comfy_channels(c, picture, 3, 1), 0, 0);
}

static void encode_for_qwen_image_2(comfy_call *c, comfy_value *out)
{
    enum { CELL = 16, CHANNELS = 64, USUAL_SIDE = 1024 };
    const comfy_value *vae = comfy_input_at(c, "vae"), *given;
    const int side = comfy_whole(c, "resolution");
    comfy_tensor references[MODEL_MAX_REFERENCES], *seen = comfy_alloc(c, MODEL_MAX_REFERENCES, sizeof *seen);
    int count = 0;
    for (; seen && (given = comfy_series_at(c, "images", count)) != NULL; count++) {
        comfy_tensor picture = comfy_items(c, given->tensor, 0, 1);
        const double scale = side ? side / sqrt((double)picture.width * picture.height) : 1;
        const int width = in_seen_cells(picture.width * scale),
                  height = in_seen_cells(picture.height * scale);
        if (width != picture.width || height != picture.height)
            picture = comfy_resize(c, picture, width, height, FILTER_LANCZOS, false);
        seen[count] = over_white(c, picture);
        if (!vae)
            comfy_fail(c, GESSO_UNSUPPORTED, "Gesso needs the input vae to show Qwen-Image 2.1 a picture");
        references[count] = vae ? comfy_encode(c, vae->path, picture) : picture;
    }
    for (int own = 0; own < 2; own++) {
        const char *text = comfy_text(c, own == 0 ? "prompt" : "negative_prompt");
        out[own].conditioning =
            plain_conditioning(c, (comfy_prompt){.text = text, .pictures = seen, .picture_count = count});
        for (int i = 0; i < count; i++)
            out[own].conditioning = comfy_add_reference(c, out[own].conditioning, references[i]);
    }
    const int square = side ? side : USUAL_SIDE;
    out[2].latent.samples = (comfy_tensor){
        {0}, 1, CHANNELS, (count ? seen[0].height : square) / CELL, (count ? seen[0].width : square) / CELL};
}

/* The system prompt that Qwen's makers trained Qwen-Image-Edit with. */
#define EDITING_OPENING                                                                                     \
    "<|im_start|>system\nDescribe the key features of the input image (color, shape, size, texture, "       \
    "objects, "                                                                                             \
    "background), then explain how the user's text instruction should alter or modify the image. Generate " \
    "a new "                                                                                                \
    "image that meets the user's requirements while maintaining consistency with the original input where " \
    "appropriate.<|im_end|>\n<|im_start|>user\n"

static void encode_for_editing(comfy_call *c, comfy_value *out)
{
    static const char *const names[] = {"image1", "image2", "image3"};
    const comfy_value *vae = comfy_input_at(c, "vae");
    comfy_tensor given[COUNT(names)], *seen = comfy_alloc(c, COUNT(names), sizeof *seen);
    int count = 0;
    for (size_t i = 0; seen && i < COUNT(names); i++) {
        if (!comfy_input_at(c, names[i]))
            continue;
        given[count] = comfy_channels(c, comfy_tensor_at(c, names[i]), 0, 3);
        const comfy_tensor small = comfy_resize_to_area(c, given[count], 384 * 384, 1, FILTER_AREA);
        seen[count++] = comfy_resize(c, small, in_seen_cells(small.width), in_seen_cells(small.height),
                                     FILTER_BILINEAR, false);
    }
    const comfy_prompt prompt = {.text = comfy_text(c, "prompt"),
                                 .opening = EDITING_OPENING,
                                 .pictures = seen,
                                 .picture_count = count};
    out->conditioning = plain_conditioning(c, prompt);
    for (int i = 0; vae && i < count; i++) {
        const comfy_tensor large = comfy_resize_to_area(c, given[i], 1024 * 1024, 8, FILTER_AREA);
        out->conditioning = comfy_add_reference(c, out->conditioning, comfy_encode(c, vae->path, large));
    }
}

/* ---- Changes to an encoding ---- */

/* The change is made to each entry. Of a second conditioning, only the first entry counts. */
static void change(comfy_call *c, const char *input, comfy_prompt changed, comfy_value *out)
{
    comfy_entry *entries =
        comfy_change_entries(c, comfy_input_at(c, input)->conditioning, &out->conditioning);
    for (int i = 0; i < out->conditioning.count; i++) {
        changed.first = entries[i].matter.prompt;
        entries[i].matter.prompt = keep(c, changed);
    }
}

static const comfy_prompt *second_prompt(const comfy_call *c)
{
    return comfy_input_at(c, "conditioning_from")->conditioning.entries[0].matter.prompt;
}

static void zero_out(comfy_call *c, comfy_value *out)
{
    change(c, "conditioning", (comfy_prompt){.form = PROMPT_ZEROS}, out);
}

static void concatenate(comfy_call *c, comfy_value *out)
{
    change(c, "conditioning_to", (comfy_prompt){PROMPT_JOINED, .second = second_prompt(c)}, out);
}

static void average(comfy_call *c, comfy_value *out)
{
    const comfy_prompt mixed = {PROMPT_MIXED, .second = second_prompt(c),
                                .share = comfy_real(c, "conditioning_to_strength")};
    change(c, "conditioning_to", mixed, out);
}

#define CLIP                    \
    {                           \
        IN_LINK("clip", "CLIP") \
    }
#define SIZE(name, usual)          \
    {                              \
        IN_SIDE(name, usual, 0, 1) \
    }
#define TWO_CONDITIONINGS                            \
    {IN_LINK("conditioning_to", "CONDITIONING")},    \
    {                                                \
        IN_LINK("conditioning_from", "CONDITIONING") \
    }

static const comfy_class classes[] = {
    {"CLIPTextEncode", encode, INPUTS({IN_PROMPT("text")}, CLIP), .outputs = "CONDITIONING"},
    {"CLIPTextEncodeFlux", encode_for_flux,
     INPUTS(CLIP, {IN_PROMPT("clip_l")}, {IN_PROMPT("t5xxl")}, {IN_REAL("guidance", 3.5, 0, 100, 0.1)}),
     .outputs = "CONDITIONING"},
    {"CLIPTextEncodeSDXL", encode_for_sdxl,
     INPUTS(CLIP, SIZE("width", 1024), SIZE("height", 1024), SIZE("crop_w", 0), SIZE("crop_h", 0),
            SIZE("target_width", 1024), SIZE("target_height", 1024), {IN_PROMPT("text_g")},
            {IN_PROMPT("text_l")}),
     .outputs = "CONDITIONING"},
    {"CLIPTextEncodeSDXLRefiner", encode_for_refiner,
     INPUTS({IN_REAL("ascore", 6, 0, 1000, 0.01)}, SIZE("width", 1024), SIZE("height", 1024),
            {IN_PROMPT("text")}, CLIP),
     .outputs = "CONDITIONING"},
    {"CLIPSetLastLayer", set_last_layer, INPUTS(CLIP, {IN_WHOLE("stop_at_clip_layer", -1, -24, -1, 1)}),
     .outputs = "CLIP"},
    {"TextEncodeQwenImage21", encode_for_qwen_image_2,
     INPUTS(CLIP, {IN_PROMPT("prompt")}, {IN_PROMPT("negative_prompt")}, {IN_OPTIONAL("vae", "VAE")},
            {IN_WHOLE("resolution", 1024, 0, 4096, 32)},
            {IN_SERIES("images", "IMAGE", "image_", 1, 0, MODEL_MAX_REFERENCES)}),
     .outputs = "CONDITIONING:positive|CONDITIONING:negative|LATENT:latent"},
    {"TextEncodeQwenImageEditPlus", encode_for_editing,
     INPUTS(CLIP, {IN_PROMPT("prompt")}, {IN_OPTIONAL("vae", "VAE")}, {IN_OPTIONAL("image1", "IMAGE")},
            {IN_OPTIONAL("image2", "IMAGE")}, {IN_OPTIONAL("image3", "IMAGE")}),
     .outputs = "CONDITIONING"},
    {"ConditioningZeroOut", zero_out, INPUTS({IN_LINK("conditioning", "CONDITIONING")}),
     .outputs = "CONDITIONING"},
    {"ConditioningConcat", concatenate, INPUTS(TWO_CONDITIONINGS), .outputs = "CONDITIONING"},
    {"ConditioningAverage", average, INPUTS(TWO_CONDITIONINGS, {IN_SHARE("conditioning_to_strength", 1)}),
     .outputs = "CONDITIONING"},
};

const comfy_subject comfy_prompts_subject = {"model/conditioning", classes, COUNT(classes)};
