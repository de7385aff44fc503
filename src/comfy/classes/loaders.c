/* Loaders only name files. The weights say what they are and the planner places them, so a loader's `type`,
 * `device` and `weight_dtype` are not needed. */
#include "comfy/compile.h"
#include "lora/lora.h"

static void load_checkpoint(comfy_call *c, comfy_value *out)
{
    out[0].model.path = out[1].clip.paths[0] = out[2].path = comfy_path(c, "ckpt_name");
}

static const char *first_path(comfy_call *c)
{
    return comfy_path(c, c->node->class->inputs[0].name);
}

static void load_denoiser(comfy_call *c, comfy_value *out)
{
    out->model.path = first_path(c);
}

static void load_clip(comfy_call *c, comfy_value *out)
{
    out->clip.paths[0] = first_path(c);
}

static void load_two_clips(comfy_call *c, comfy_value *out)
{
    out->clip = (comfy_clip){.paths = {first_path(c), comfy_path(c, "clip_name2")}};
}

static void load_control(comfy_call *c, comfy_value *out)
{
    out->control.path = first_path(c);
}

static void load_path(comfy_call *c, comfy_value *out)
{
    out->path = first_path(c);
}

static const comfy_lora *add_lora(comfy_call *c, const comfy_lora *before, const char *strength)
{
    const comfy_lora added = {comfy_path(c, "lora_name"), comfy_real(c, strength),
                              before ? before->count + 1 : 1, before};
    if (added.count > LORA_MAX_FILES)
        comfy_fail(c, GESSO_BAD_ARGUMENT, "a model takes at most %d LoRAs", LORA_MAX_FILES);
    return added.strength == 0 ? before : comfy_copy(c, &added, sizeof added);
}

static void load_lora_for_model(comfy_call *c, comfy_value *out)
{
    out->model = comfy_input_at(c, "model")->model;
    out->model.loras = add_lora(c, out->model.loras, "strength_model");
}

static void load_lora(comfy_call *c, comfy_value *out)
{
    load_lora_for_model(c, out);
    out[1].clip = comfy_input_at(c, "clip")->clip;
    out[1].clip.loras = add_lora(c, out[1].clip.loras, "strength_clip");
}

#define CLIP_TYPE                                                                                  \
    {                                                                                              \
        IN_CHOICE("type", "stable_diffusion|lumina2|omnigen2|qwen_image|flux2|flux3|krea2|cosmos") \
    }
#define DUAL_CLIP_TYPE                 \
    {                                  \
        IN_CHOICE("type", "sdxl|flux") \
    }
#define CLIP_DEVICE                                             \
    {                                                           \
        IN_CHOICE("device", "default|cpu"), .is_optional = true \
    }
#define STRENGTH(name)                    \
    {                                     \
        IN_REAL(name, 1, -100, 100, 0.01) \
    }

static const comfy_class classes[] = {
    {"CheckpointLoaderSimple", load_checkpoint, INPUTS({IN_FILE("ckpt_name", "checkpoints")}),
     .outputs = "MODEL|CLIP|VAE"},
    {"UNETLoader", load_denoiser,
     INPUTS({IN_FILE("unet_name", "diffusion_models")},
            {IN_CHOICE("weight_dtype", "default|fp8_e4m3fn|fp8_e4m3fn_fast|fp8_e5m2")}),
     .outputs = "MODEL"},
    {"UnetLoaderGGUF", load_denoiser, INPUTS({IN_FILE("unet_name", "unet_gguf")}), .outputs = "MODEL"},
    {"CLIPLoader", load_clip, INPUTS({IN_FILE("clip_name", "text_encoders")}, CLIP_TYPE, CLIP_DEVICE),
     .outputs = "CLIP"},
    {"CLIPLoaderGGUF", load_clip, INPUTS({IN_FILE("clip_name", "clip_gguf")}, CLIP_TYPE), .outputs = "CLIP"},
    {"DualCLIPLoader", load_two_clips,
     INPUTS({IN_FILE("clip_name1", "text_encoders")}, {IN_FILE("clip_name2", "text_encoders")},
            DUAL_CLIP_TYPE, CLIP_DEVICE),
     .outputs = "CLIP"},
    {"DualCLIPLoaderGGUF", load_two_clips,
     INPUTS({IN_FILE("clip_name1", "clip_gguf")}, {IN_FILE("clip_name2", "clip_gguf")}, DUAL_CLIP_TYPE),
     .outputs = "CLIP"},
    {"VAELoader", load_path, INPUTS({IN_FILE("vae_name", "vae")}), .outputs = "VAE"},
    {"LoraLoader", load_lora,
     INPUTS({IN_LINK("model", "MODEL")}, {IN_LINK("clip", "CLIP")}, {IN_FILE("lora_name", "loras")},
            STRENGTH("strength_model"), STRENGTH("strength_clip")),
     .outputs = "MODEL|CLIP"},
    {"LoraLoaderModelOnly", load_lora_for_model,
     INPUTS({IN_LINK("model", "MODEL")}, {IN_FILE("lora_name", "loras")}, STRENGTH("strength_model")),
     .outputs = "MODEL"},
    {"UpscaleModelLoader", load_path, INPUTS({IN_FILE("model_name", "upscale_models")}),
     .outputs = "UPSCALE_MODEL"},
    {"ControlNetLoader", load_control, INPUTS({IN_FILE("control_net_name", "controlnet")}),
     .outputs = "CONTROL_NET"},
    {"ModelPatchLoader", load_path, INPUTS({IN_FILE("name", "model_patches")}), .outputs = "MODEL_PATCH"},
    {"CLIPVisionLoader", load_path, INPUTS({IN_FILE("clip_name", "clip_vision")}), .outputs = "CLIP_VISION"},
    {"StyleModelLoader", load_path, INPUTS({IN_FILE("style_model_name", "style_models")}),
     .outputs = "STYLE_MODEL"},
};

const comfy_subject comfy_loaders_subject = {"model/loaders", classes, COUNT(classes)};
