/* ControlNets and image prompts. Some go with a conditioning, and others with the model. */
#include "comfy/tensors.h"

const comfy_control *comfy_add_control(comfy_call *c, const comfy_control *before, comfy_control added)
{
    added.count = before ? before->count + 1 : 1;
    added.before = before;
    if (added.count > MODEL_MAX_CONTROLS)
        comfy_fail(c, GESSO_BAD_ARGUMENT, "a sampler takes at most %d controls", MODEL_MAX_CONTROLS);
    return added.strength == 0 ? before : comfy_copy(c, &added, sizeof added);
}

static void steer(comfy_call *c, const char *input, comfy_control added, comfy_value *out)
{
    added = comfy_find_holes(c, added);
    comfy_entry *entries =
        comfy_change_entries(c, comfy_input_at(c, input)->conditioning, &out->conditioning);
    for (int i = 0; i < out->conditioning.count; i++)
        entries[i].controls = comfy_add_control(c, entries[i].controls, added);
}

static comfy_control with_picture(const comfy_call *c, comfy_control k, comfy_filter filter)
{
    k.picture = comfy_tensor_at(c, "image");
    k.filter = filter;
    k.strength = comfy_real(c, "strength");
    k.end = 1;
    return k;
}

static comfy_control with_range(const comfy_call *c, comfy_control k)
{
    k.start = comfy_real(c, "start_percent");
    k.end = comfy_real(c, "end_percent");
    return k;
}

static void apply(comfy_call *c, comfy_value *out)
{
    comfy_control k = with_picture(c, comfy_input_at(c, "control_net")->control, FILTER_NEAREST);
    k.is_for_both = true;
    steer(c, "conditioning", k, out);
}

static void apply_to_both(comfy_call *c, comfy_value *out)
{
    comfy_control k =
        with_range(c, with_picture(c, comfy_input_at(c, "control_net")->control, FILTER_NEAREST));
    k.vae = comfy_input_at(c, "vae") ? comfy_input_at(c, "vae")->path : NULL;
    steer(c, "positive", k, &out[0]);
    steer(c, "negative", k, &out[1]);
}

/* After "auto", the choices are in the order of control_type. */
static void set_type(comfy_call *c, comfy_value *out)
{
    const int choice = comfy_choice(c, "type");
    out->control = comfy_input_at(c, "control_net")->control;
    out->control.type = choice > 0 ? control_type_name(choice - 1) : NULL;
}

/* ---- Patches of the model ---- */

static comfy_control patch_of(const comfy_call *c, comfy_filter filter)
{
    return with_picture(
        c, (comfy_control){comfy_input_at(c, "model_patch")->path, .repaint = comfy_tensor_at(c, "mask")},
        filter);
}

static void patch(comfy_call *c, comfy_control added, comfy_value *out)
{
    out->model = comfy_input_at(c, "model")->model;
    out->model.controls = comfy_add_control(c, out->model.controls, added);
}

static void patch_with_fun(comfy_call *c, comfy_value *out)
{
    comfy_control k = with_range(c, patch_of(c, FILTER_AREA));
    k.vae = comfy_input_at(c, "vae")->path;
    k.init = comfy_tensor_at(c, "inpaint_image");
    patch(c, k, out);
}

static void patch_with_lllite(comfy_call *c, comfy_value *out)
{
    patch(c, with_range(c, patch_of(c, FILTER_BICUBIC)), out);
}

/* ---- Image prompts ---- */

static void see(comfy_call *c, comfy_value *out)
{
    comfy_tensor picture = comfy_tensor_at(c, "image");
    const int side = MIN(picture.width, picture.height);
    if (comfy_choice(c, "crop") == 0)
        picture = comfy_crop(
            c, picture, (pixels_box){(picture.width - side) / 2, (picture.height - side) / 2, side, side});
    out->sight = (comfy_sight){comfy_input_at(c, "clip_vision")->path, picture};
}

static void apply_style(comfy_call *c, comfy_value *out)
{
    const comfy_sight sight = comfy_input_at(c, "clip_vision_output")->sight;
    const comfy_control k = {comfy_input_at(c, "style_model")->path, sight.vision, .picture = sight.picture,
                             .strength = comfy_real(c, "strength"), .end = 1};
    if (comfy_choice(c, "strength_type") == 1 && k.strength != 1)
        comfy_fail(c, GESSO_UNSUPPORTED, "Gesso has no attn_bias at a strength other than 1. Use multiply.");
    steer(c, "conditioning", k, out);
}

static void revise(comfy_call *c, comfy_value *out)
{
    comfy_revision added = {comfy_input_at(c, "clip_vision_output")->sight, comfy_real(c, "strength"),
                            .noise = comfy_real(c, "noise_augmentation")};
    comfy_entry *entries =
        comfy_change_entries(c, comfy_input_at(c, "conditioning")->conditioning, &out->conditioning);
    for (int i = 0; added.strength != 0 && i < out->conditioning.count; i++) {
        added.before = entries[i].matter.revisions;
        entries[i].matter.revisions = comfy_copy(c, &added, sizeof added);
    }
}

#define CONTROL_NET                           \
    {                                         \
        IN_LINK("control_net", "CONTROL_NET") \
    }
#define IMAGE                     \
    {                             \
        IN_LINK("image", "IMAGE") \
    }
#define STRENGTH(least)                         \
    {                                           \
        IN_REAL("strength", 1, least, 10, 0.01) \
    }
#define RANGE                       \
    {IN_SHARE("start_percent", 0)}, \
    {                               \
        IN_SHARE("end_percent", 1)  \
    }
#define OPTIONAL_RANGE                                   \
    {IN_SHARE("start_percent", 0), .is_optional = true}, \
    {                                                    \
        IN_SHARE("end_percent", 1), .is_optional = true  \
    }
#define PATCHED                               \
    {IN_LINK("model", "MODEL")},              \
    {                                         \
        IN_LINK("model_patch", "MODEL_PATCH") \
    }

static const comfy_class classes[] = {
    {"ControlNetApply", apply,
     INPUTS({IN_LINK("conditioning", "CONDITIONING")}, CONTROL_NET, IMAGE, STRENGTH(0)),
     .outputs = "CONDITIONING"},
    {"ControlNetApplyAdvanced", apply_to_both,
     INPUTS({IN_LINK("positive", "CONDITIONING")}, {IN_LINK("negative", "CONDITIONING")}, CONTROL_NET, IMAGE,
            STRENGTH(0), RANGE, {IN_OPTIONAL("vae", "VAE")}),
     .outputs = "CONDITIONING:positive|CONDITIONING:negative"},
    {"SetUnionControlNetType", set_type,
     INPUTS(CONTROL_NET, {IN_CHOICE("type", "auto|openpose|depth|hed/pidi/scribble/ted|canny/lineart/"
                                            "anime_lineart/mlsd|normal|segment|tile|repaint")}),
     .outputs = "CONTROL_NET"},
    {"QwenImageDiffsynthControlnet", patch_with_fun,
     INPUTS(PATCHED, {IN_LINK("vae", "VAE")}, IMAGE, STRENGTH(-10), {IN_OPTIONAL("mask", "MASK")},
            OPTIONAL_RANGE),
     .outputs = "MODEL"},
    {"ZImageFunControlnet", patch_with_fun,
     INPUTS(PATCHED, {IN_LINK("vae", "VAE")}, STRENGTH(-10), {IN_OPTIONAL("image", "IMAGE")},
            {IN_OPTIONAL("inpaint_image", "IMAGE")}, {IN_OPTIONAL("mask", "MASK")}, OPTIONAL_RANGE),
     .outputs = "MODEL"},
    {"AnimaLLLiteApply", patch_with_lllite,
     INPUTS(PATCHED, IMAGE, STRENGTH(-10), RANGE, {IN_OPTIONAL("mask", "MASK")}), .outputs = "MODEL"},
    {"CLIPVisionEncode", see,
     INPUTS({IN_LINK("clip_vision", "CLIP_VISION")}, IMAGE, {IN_CHOICE("crop", "center|none")}),
     .outputs = "CLIP_VISION_OUTPUT"},
    {"unCLIPConditioning", revise,
     INPUTS({IN_LINK("conditioning", "CONDITIONING")}, {IN_LINK("clip_vision_output", "CLIP_VISION_OUTPUT")},
            STRENGTH(-10), {IN_SHARE("noise_augmentation", 0)}),
     .outputs = "CONDITIONING"},
    {"StyleModelApply", apply_style,
     INPUTS({IN_LINK("conditioning", "CONDITIONING")}, {IN_LINK("style_model", "STYLE_MODEL")},
            {IN_LINK("clip_vision_output", "CLIP_VISION_OUTPUT")}, STRENGTH(0),
            {IN_CHOICE("strength_type", "multiply|attn_bias")}),
     .outputs = "CONDITIONING"},
};

const comfy_subject comfy_controls_subject = {"model/conditioning/controlnet", classes, COUNT(classes)};
