/* The nodes that change how a model is sampled. */
#include "comfy/compile.h"

static comfy_model *changed(const comfy_call *c, comfy_value *out)
{
    out->model = comfy_input_at(c, "model")->model;
    return &out->model;
}

static void shift_flow(comfy_call *c, comfy_value *out)
{
    comfy_model *m = changed(c, out);
    m->levels = 1000;
    m->shift = comfy_real(c, "shift");
}

/* The shift's logarithm is linear in the picture's tokens, from 256 to 4096 of them. */
static void shift_by_size(comfy_call *c, comfy_value *out)
{
    comfy_model *m = changed(c, out);
    const double tokens = comfy_real(c, "width") * comfy_real(c, "height") / 256,
                 base = comfy_real(c, "base_shift");
    m->levels = 10000;
    m->shift = exp(base + (comfy_real(c, "max_shift") - base) * (tokens - 256) / (4096 - 256));
}

static void set_prediction(comfy_call *c, comfy_value *out)
{
    const bool is_v = comfy_choice(c, "sampling") == 1, ends_in_noise = comfy_is_on(c, "zsnr");
    if (ends_in_noise && !is_v)
        comfy_fail(c, GESSO_UNSUPPORTED, "Gesso has zsnr only with v_prediction");
    changed(c, out)->prediction = !is_v ? "eps" : ends_in_noise ? "v-zsnr" : "v";
}

/* A strength of 0 is the same as 1 in ComfyUI. */
static void make_differential(comfy_call *c, comfy_value *out)
{
    const double strength = comfy_real(c, "strength");
    changed(c, out)->differential = strength == 0 ? 1 : strength;
}

/* Gesso keeps the prefix, without loss, wherever the plan has room for it. */
static void keep_prefix(comfy_call *c, comfy_value *out)
{
    changed(c, out);
}

#define MODEL                     \
    {                             \
        IN_LINK("model", "MODEL") \
    }

static const comfy_class classes[] = {
    {"ModelSamplingAuraFlow", shift_flow,
     INPUTS(MODEL, {IN_REAL("shift", 1.73, 0, 100, 0.01)},
            {IN_CHOICE("sampling", "flow"), .is_optional = true}),
     .outputs = "MODEL"},
    {"ModelSamplingSD3", shift_flow, INPUTS(MODEL, {IN_REAL("shift", 3, 0, 100, 0.01)}), .outputs = "MODEL"},
    {"ModelSamplingFlux", shift_by_size,
     INPUTS(MODEL, {IN_REAL("max_shift", 1.15, 0, 100, 0.01)}, {IN_REAL("base_shift", 0.5, 0, 100, 0.01)},
            {IN_SIDE("width", 1024, 16, 8)}, {IN_SIDE("height", 1024, 16, 8)}),
     .outputs = "MODEL"},
    {"ModelSamplingDiscrete", set_prediction,
     INPUTS(MODEL, {IN_CHOICE("sampling", "eps|v_prediction")}, {IN_SWITCH("zsnr", false)}),
     .outputs = "MODEL"},
    {"DifferentialDiffusion", make_differential,
     INPUTS(MODEL, {IN_SHARE("strength", 1), .is_optional = true}), .outputs = "MODEL"},
    {"QwenImage21Cache", keep_prefix,
     INPUTS(MODEL, {IN_CHOICE("device", "auto|gpu|cpu|off")}, {IN_CHOICE("dtype", "default")}),
     .outputs = "MODEL"},
};

const comfy_subject comfy_patches_subject = {"model/patch", classes, COUNT(classes)};
