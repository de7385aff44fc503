/* Classes that the official templates hold, and Gesso cannot run. A graph is refused only if an output needs
 * one. Their inputs are here because a saved workflow holds its values by position. */
#include "comfy/schema.h"

#define LACKS_DEPTH "Gesso lacks the network of Depth Anything 3"

static const comfy_class classes[] = {
    {"TextGenerate", NULL,
     INPUTS({IN_LINK("clip", "CLIP")}, {IN_PROMPT("prompt")}, {IN_WHOLE("max_length", 512, 1, 32768, 1)},
            {IN_MODE("sampling_mode", "on|off")},
            {IN_REAL("sampling_mode.temperature", 0.7, 0.01, 2, 0.01), .when = "on"},
            {IN_WHOLE("sampling_mode.top_k", 64, 0, 1000, 1), .when = "on"},
            {IN_SHARE("sampling_mode.top_p", 0.95), .when = "on"},
            {IN_SHARE("sampling_mode.min_p", 0.05), .when = "on"},
            {IN_REAL("sampling_mode.repetition_penalty", 1.05, 0, 5, 0.01), .when = "on"},
            {"sampling_mode.seed", COMFY_SEED, "INT", .when = "on"},
            {IN_REAL("sampling_mode.presence_penalty", 0, 0, 5, 0.01), .when = "on", .is_optional = true},
            {IN_OPTIONAL("image", "IMAGE")}, {IN_OPTIONAL("video", "IMAGE")}, {IN_OPTIONAL("audio", "AUDIO")},
            {IN_SWITCH("thinking", false), .is_optional = true},
            {IN_SWITCH("use_default_template", true), .is_optional = true},
            {IN_CHOICE("mtp", "auto|off"), .is_optional = true},
            {IN_TEXT("system_prompt", NULL), .options = "{\"forceInput\": true}", .is_optional = true}),
     "STRING:generated_text|STRING:thinking",
     .refusal = "it writes text with a language model. Turn the workflow's prompt enhancer off."},
    {"FluxKVCache", NULL, INPUTS({IN_LINK("model", "MODEL")}), "MODEL",
     .refusal = "klein 9B KV's references attend only to themselves, which Gesso does not do. Edit with the "
                "plain klein 9B."},
    {"LoadDA3Model", NULL,
     INPUTS({IN_FILE("model_name", "geometry_estimation")},
            {IN_CHOICE("weight_dtype", "default|fp16|bf16|fp32")}),
     "DA3_MODEL", .refusal = LACKS_DEPTH},
    {"DA3Inference", NULL,
     INPUTS({IN_LINK("da3_model", "DA3_MODEL")}, {IN_LINK("image", "IMAGE")},
            {IN_WHOLE("resolution", 504, 140, 2520, 14)},
            {IN_CHOICE("resize_method", "upper_bound_resize|lower_bound_resize")},
            {IN_MODE("mode", "mono|multiview")},
            {IN_CHOICE("mode.ref_view_strategy", "saddle_balanced|saddle_sim_range|first|middle"),
             .when = "multiview"},
            {IN_CHOICE("mode.pose_method", "cam_dec|ray_pose"), .when = "multiview"}),
     "DA3_GEOMETRY:da3_geometry", .refusal = LACKS_DEPTH},
    {"DA3Render", NULL,
     INPUTS({IN_LINK("da3_geometry", "DA3_GEOMETRY")},
            {IN_MODE("output", "depth|depth_colored|sky_mask|confidence")},
            {IN_CHOICE("output.normalization", "v2_style|min_max|raw"), .when = "depth|depth_colored"},
            {IN_SWITCH("output.apply_sky_clip", false), .when = "depth|depth_colored"},
            {IN_SWITCH("output.colored", false), .when = "sky_mask|confidence"}),
     "IMAGE", .refusal = LACKS_DEPTH},
};

const comfy_subject comfy_refused_subject = {"refused", classes, COUNT(classes)};
