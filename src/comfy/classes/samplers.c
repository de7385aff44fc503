/* Samplers, whole and in parts. */
#include "comfy/compile.h"

/* Those of ComfyUI's that Gesso has. */
#define SAMPLERS                                                                                           \
    "euler|euler_cfg_pp|euler_ancestral|euler_ancestral_cfg_pp|heun|heunpp2|dpm_2|dpm_2_ancestral|lms|"    \
    "dpmpp_2s_ancestral|dpmpp_sde|dpmpp_sde_gpu|dpmpp_2m|dpmpp_2m_sde|dpmpp_2m_sde_gpu|dpmpp_2m_sde_heun|" \
    "dpmpp_2m_sde_heun_gpu|dpmpp_3m_sde|dpmpp_3m_sde_gpu|ddpm|lcm|ipndm|ipndm_v|deis|res_multistep|"       \
    "res_multistep_ancestral|gradient_estimation|er_sde|ddim|uni_pc|uni_pc_bh2"

static comfy_guider guider_of(const comfy_call *c)
{
    return (comfy_guider){&comfy_input_at(c, "model")->model, comfy_input_at(c, "positive")->conditioning,
                          comfy_input_at(c, "negative")->conditioning, comfy_real(c, "cfg")};
}

static comfy_noise noise_of(const comfy_call *c, const char *seed, bool is_added)
{
    return (comfy_noise){comfy_input_at(c, seed)->scalar.seed, is_added};
}

static comfy_sampling whole_sampling(comfy_call *c, comfy_noise noise, double denoise)
{
    comfy_sampling s = {guider_of(c), noise, comfy_text(c, "sampler_name"),
                        .latent = comfy_input_at(c, "latent_image")->latent};
    const bool discards = comfy_list_find("dpm_2|dpm_2_ancestral|uni_pc|uni_pc_bh2", s.sampler) >= 0;
    s.sigmas = comfy_schedule(c, comfy_levels_of(c, s.guider.model), comfy_choice(c, "scheduler"),
                              comfy_whole(c, "steps"), denoise > 0.9999 ? 1 : denoise, discards);
    return s;
}

static void sample(comfy_call *c, comfy_value *out)
{
    const comfy_sampling s = whole_sampling(c, noise_of(c, "seed", true), comfy_real(c, "denoise"));
    out->latent = comfy_sample(c, &s, NULL);
}

static void sample_some_steps(comfy_call *c, comfy_value *out)
{
    comfy_sampling s = whole_sampling(c, noise_of(c, "noise_seed", comfy_choice(c, "add_noise") == 0), 1);
    const int first = comfy_whole(c, "start_at_step"),
              end = MIN(comfy_whole(c, "end_at_step"), s.sigmas.count - 1);
    const int count = end > first ? end - first + 1 : 0;
    float *sigmas = count ? comfy_copy(c, s.sigmas.values + first, (size_t)count * sizeof *sigmas) : NULL;
    if (sigmas && comfy_choice(c, "return_with_leftover_noise") == 0)
        sigmas[count - 1] = 0;
    s.sigmas = (comfy_sigmas){sigmas, sigmas ? count : 0};
    out->latent = comfy_sample(c, &s, NULL);
}

static void sample_with(comfy_call *c, comfy_guider guider, comfy_noise noise, comfy_value *out)
{
    const comfy_sampling s = {guider, noise, comfy_input_at(c, "sampler")->scalar.text,
                              comfy_input_at(c, "sigmas")->sigmas, comfy_input_at(c, "latent_image")->latent};
    out[0].latent = comfy_sample(c, &s, &out[1].latent);
}

static void sample_custom(comfy_call *c, comfy_value *out)
{
    sample_with(c, guider_of(c), noise_of(c, "noise_seed", comfy_is_on(c, "add_noise")), out);
}

static void sample_from_parts(comfy_call *c, comfy_value *out)
{
    sample_with(c, comfy_input_at(c, "guider")->guider, comfy_input_at(c, "noise")->noise, out);
}

static void select_sampler(comfy_call *c, comfy_value *out)
{
    out->scalar.text = comfy_text(c, "sampler_name");
}

static void make_noise(comfy_call *c, comfy_value *out)
{
    out->noise = comfy_input_at(c, "noise_seed") ? noise_of(c, "noise_seed", true) : (comfy_noise){0};
}

static void guide(comfy_call *c, comfy_value *out)
{
    out->guider = guider_of(c);
}

static void guide_without_negative(comfy_call *c, comfy_value *out)
{
    out->guider = (comfy_guider){&comfy_input_at(c, "model")->model,
                                 comfy_input_at(c, "conditioning")->conditioning, .cfg = 1};
}

#define MODEL                     \
    {                             \
        IN_LINK("model", "MODEL") \
    }
#define CFG                            \
    {                                  \
        IN_REAL("cfg", 8, 0, 100, 0.1) \
    }
#define CONDITIONINGS                       \
    {IN_LINK("positive", "CONDITIONING")},  \
    {                                       \
        IN_LINK("negative", "CONDITIONING") \
    }
#define LATENT                            \
    {                                     \
        IN_LINK("latent_image", "LATENT") \
    }
#define METHOD                                                                        \
    {IN_WHOLE("steps", 20, 1, 10000, 1)}, CFG, {IN_CHOICE("sampler_name", SAMPLERS)}, \
        {IN_CHOICE("scheduler", COMFY_SCHEDULERS)}, CONDITIONINGS, LATENT
#define PARTS {IN_LINK("sampler", "SAMPLER")}, {IN_LINK("sigmas", "SIGMAS")}, LATENT

static const comfy_class classes[] = {
    {"KSampler", sample, INPUTS(MODEL, {IN_SEED("seed")}, METHOD, {IN_REAL("denoise", 1, 0, 1, 0.01)}),
     .outputs = "LATENT"},
    {"KSamplerAdvanced", sample_some_steps,
     INPUTS(MODEL, {IN_CHOICE("add_noise", "enable|disable")}, {IN_SEED("noise_seed")}, METHOD,
            {IN_WHOLE("start_at_step", 0, 0, 10000, 1)}, {IN_WHOLE("end_at_step", 10000, 0, 10000, 1)},
            {IN_CHOICE("return_with_leftover_noise", "disable|enable")}),
     .outputs = "LATENT"},
    {"SamplerCustom", sample_custom,
     INPUTS(MODEL, {IN_SWITCH("add_noise", true)}, {IN_SEED("noise_seed")}, CFG, CONDITIONINGS, PARTS),
     .outputs = "LATENT:output|LATENT:denoised_output"},
    {"SamplerCustomAdvanced", sample_from_parts,
     INPUTS({IN_LINK("noise", "NOISE")}, {IN_LINK("guider", "GUIDER")}, PARTS),
     .outputs = "LATENT:output|LATENT:denoised_output"},
    {"KSamplerSelect", select_sampler, INPUTS({IN_CHOICE("sampler_name", SAMPLERS)}), .outputs = "SAMPLER"},
    {"RandomNoise", make_noise, INPUTS({IN_SEED("noise_seed")}), .outputs = "NOISE"},
    {"DisableNoise", make_noise, NULL, .outputs = "NOISE"},
    {"CFGGuider", guide, INPUTS(MODEL, CONDITIONINGS, CFG), .outputs = "GUIDER"},
    {"BasicGuider", guide_without_negative, INPUTS(MODEL, {IN_LINK("conditioning", "CONDITIONING")}),
     .outputs = "GUIDER"},
};

const comfy_subject comfy_samplers_subject = {"model/sampling", classes, COUNT(classes)};
