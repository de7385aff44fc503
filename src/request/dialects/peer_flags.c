#include "base/str.h"
#include "request/dialects/peer.h"

/* Gesso plans memory and chooses kernels by itself. */
static const option tuning_flags[] = {
    {NULL, "--offload-to-cpu, --mmap, --eager-load, --stream-layers, --vae-tiling, --temporal-tiling",
     .kind = OPTION_SWITCH},
    {NULL, "--fa, --diffusion-fa, --sage-attn, --diffusion-conv-direct, --vae-conv-direct",
     .kind = OPTION_SWITCH},
    {NULL, "--disable-prefetch, --disable-segmented-compute", .kind = OPTION_SWITCH},
    {NULL, "--flash-attn", OPTION_MODES, .choices = "on, off, auto"},
    {NULL, "--conv-direct", OPTION_MODES, .choices = "on, off, auto"},
    {NULL, "--auto-fit", .kind = OPTION_ON_OFF},
    {NULL, "--batched-cfg", OPTION_CHOICE, .choices = "on, off"},
    {NULL, "--split-mode", OPTION_MODES, .choices = "layer, row"},
    {NULL, "--params-backend, --vae-tile-size, --vae-relative-tile-size, --extra-tiling-args",
     .kind = OPTION_TEXT},
    {NULL, "--vae-tile-overlap, --linear-scale, --attn-scale", .kind = OPTION_FLOAT},
    {NULL, "--conditioning-cache-size, --upscale-tile-size, --hires-upscale-tile-size", .kind = OPTION_INT},
    {NULL, "--lora-apply-mode", OPTION_CHOICE, .choices = "auto, immediately, at_runtime"},
};

/* Front ends send these whatever the job. Each only adjusts another model, or a feature that is refused. */
static const option dependent_flags[] = {
    {NULL, "--model-args", OPTION_LIST, offsetof(job_settings, model_arguments),
     .help = "only Chroma's and Qwen-Image's are accepted"},
    {NULL,
     "--increase-ref-index, --metadata-raw, --metadata-all, --control-net-cpu, "
     "--force-sdxl-vae-conv-scale, --chroma-disable-dit-mask, --chroma-enable-t5-mask, "
     "--qwen-image-zero-cond-t",
     .kind = OPTION_SWITCH},
    {NULL, "--skip-layers, --high-noise-skip-layers, --high-noise-sampling-method", .kind = OPTION_TEXT},
    {NULL, "--fps, --qwen-image-layers, --high-noise-steps, --chroma-t5-mask-pad", .kind = OPTION_INT},
    {NULL,
     "--skip-layer-start, --skip-layer-end, "
     "--pm-style-strength, --pulid-id-weight, --moe-boundary, "
     "--vace-strength, --high-noise-cfg-scale, --high-noise-img-cfg-scale, --high-noise-guidance, "
     "--high-noise-eta, --high-noise-slg-scale, --high-noise-skip-layer-start, --high-noise-skip-layer-end",
     .kind = OPTION_FLOAT},
};

static const option lacking_flags[] = {
    {NULL, "--slg-scale", OPTION_FLOAT, .neutral = "0", .help = "skip-layer guidance"},
    {NULL, "--timestep-shift", OPTION_INT, .neutral = "0", .help = "shifted timesteps"},
    {NULL, "--video-frames", OPTION_INT, .neutral = "1", .help = "video"},
    {NULL, "--imat-in, --imat-out", OPTION_PATH, .help = "importance matrices"},
    {NULL, "--rpc-servers", OPTION_TEXT, .help = "remote devices"},
    {NULL, "-l, --listen-ip, --listen-port, --serve-html-path", OPTION_TEXT, .tasks = FOR_FILES,
     .help = "serving over HTTP in this command: use sd-server or gesso serve"},
    {NULL,
     "--high-noise-diffusion-model, --uncond-diffusion-model, "
     "--embeddings-connectors",
     OPTION_PATH, .help = "the models that have these parts"},
    {NULL, "--photo-maker, --pm-id-images-dir, --pm-id-embed-path", OPTION_PATH, .help = "PhotoMaker"},
    {NULL, "--pulid-weights, --pulid-id-embedding", OPTION_PATH, .help = "PuLID"},
    {NULL,
     "--motion-module, --end-img, --control-video, --ref-video, --ref-video-audio, --ref-audio, --audio-vae, "
     "--audio-encoder",
     OPTION_PATH, .help = "video or audio"},
};
_Static_assert(COUNT(lacking_flags) <= PEER_MOST_LACKING, "the parser keeps a value for each");

const option_group peer_lacking_flags =
    OPTION_GROUP("Not supported: refused, unless the value changes nothing", OPTIONS_LACKING, lacking_flags);
const option_group peer_tuning_flags = OPTION_GROUP(
    "Accepted and not needed: Gesso plans memory and chooses kernels itself", OPTIONS_INERT, tuning_flags);
const option_group peer_dependent_flags =
    OPTION_GROUP("Accepted and unused: these adjust other models, or what is not supported", OPTIONS_INERT,
                 dependent_flags);

gesso_status peer_check_model_arguments(const job_settings *s, gesso_error *err)
{
    for (const char *list = s->model_arguments; list && *list;) {
        parse_entry e;
        TRY(parse_next_entry("--model-args", &list, &e, err));
        if (!str_is_listed(
                "chroma_use_dit_mask, chroma_use_t5_mask, chroma_t5_mask_pad, qwen_image_zero_cond_t", e.key))
            return err_fail(err, GESSO_UNSUPPORTED, "--model-args %s=%s: Gesso does not support it", e.key,
                            e.value);
    }
    return GESSO_OK;
}
