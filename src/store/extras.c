#include "store/extras.h"

#include "base/file.h"
#include "base/str.h"
#include "store/local.h"
#include "store/places.h"

#include <string.h>
#include <strings.h>

#define CONTROL(name, file)                  \
    {                                        \
        name, "--control-net", .key = (file) \
    }
#define SD15(name, file)             \
    CONTROL("controlnet-sd15-" name, \
            "comfyanonymous/ControlNet-v1-1_fp16_safetensors/control_" file "_fp16.safetensors")
#define Z_IMAGE(name, file)                                                                         \
    CONTROL("controlnet-z-image" name,                                                              \
            "alibaba-pai/Z-Image-Turbo-Fun-Controlnet-Union-2.1/Z-Image-Turbo-Fun-Controlnet-" file \
            "-8steps.safetensors")
#define ANIMA(name, file) \
    CONTROL("lllite-anima-" name, "kohya-ss/Anima-LLLite/anima-lllite-" file ".safetensors")
#define IP_ADAPTER(name, file)                                                                            \
    {                                                                                                     \
        "ip-adapter-" name, "--ip-adapter", "h94/IP-Adapter/" file ".safetensors", .vision = "clip-vit-h" \
    }
#define DETECTOR(name, file)                                      \
    {                                                             \
        name, "--ad-model", .key = "Bingsu/adetailer/" file ".pt" \
    }

static const extra extras[] = {
    SD15("canny", "v11p_sd15_canny"),
    SD15("depth", "v11f1p_sd15_depth"),
    SD15("pose", "v11p_sd15_openpose"),
    SD15("scribble", "v11p_sd15_scribble"),
    SD15("lineart", "v11p_sd15_lineart"),
    SD15("tile", "v11f1e_sd15_tile"),
    SD15("inpaint", "v11p_sd15_inpaint"),
    CONTROL("controlnet-sdxl", "xinsir/controlnet-union-sdxl-1.0/diffusion_pytorch_model_promax.safetensors"),
    CONTROL("controlnet-flux1",
            "Shakker-Labs/FLUX.1-dev-ControlNet-Union-Pro-2.0/diffusion_pytorch_model.safetensors"),
    Z_IMAGE("", "Union-2.1"),
    Z_IMAGE("-lite", "Union-2.1-lite-2601"),
    Z_IMAGE("-tile", "Tile-2.1"),
    CONTROL(
        "controlnet-qwen-image-21",
        "alibaba-pai/Qwen-Image-2.1-Fun-Controlnet-Union/Qwen-Image-2.1-Fun-Controlnet-Union.safetensors"),
    ANIMA("any", "any-test-like-v2"),
    ANIMA("depth", "depth-1"),
    ANIMA("pose", "pose-1"),
    ANIMA("scribble", "scribble-1"),
    ANIMA("lineart", "lineart-1"),
    ANIMA("inpaint", "inpainting-v2"),
    {"fooocus-inpaint", "--control-net", "lllyasviel/fooocus_inpaint/inpaint_v26.fooocus.patch",
     .companion = "lllyasviel/fooocus_inpaint/fooocus_inpaint_head.pth"},

    IP_ADAPTER("sd15", "models/ip-adapter_sd15"),
    IP_ADAPTER("sd15-plus", "models/ip-adapter-plus_sd15"),
    IP_ADAPTER("sd15-face", "models/ip-adapter-plus-face_sd15"),
    IP_ADAPTER("sdxl", "sdxl_models/ip-adapter_sdxl_vit-h"),
    IP_ADAPTER("sdxl-plus", "sdxl_models/ip-adapter-plus_sdxl_vit-h"),
    IP_ADAPTER("sdxl-face", "sdxl_models/ip-adapter-plus-face_sdxl_vit-h"),
    {"flux1-redux", "--ip-adapter", "black-forest-labs/FLUX.1-Redux-dev/flux1-redux-dev.safetensors",
     .vision = "siglip"},
    {"clip-vit-h", "--clip-vision", .key = "h94/IP-Adapter/models/image_encoder/model.safetensors"},
    {"clip-vit-bigg", "--clip-vision", .key = "h94/IP-Adapter/sdxl_models/image_encoder/model.safetensors"},
    {"siglip", "--clip-vision", .key = "Comfy-Org/sigclip_vision_384/sigclip_vision_patch14_384.safetensors"},

    {"depth-anything-v2-small", "--depth-model",
     .key = "depth-anything/Depth-Anything-V2-Small-hf/model.safetensors"},
    DETECTOR("face-yolov8n", "face_yolov8n"),
    DETECTOR("face-yolov8s", "face_yolov8s"),
    DETECTOR("hand-yolov8n", "hand_yolov8n"),
};

const extra *extras_at(size_t index)
{
    return index < COUNT(extras) ? &extras[index] : NULL;
}

const extra *extras_named(const char *name)
{
    for (size_t i = 0; i < COUNT(extras); i++)
        if (strcasecmp(name, extras[i].name) == 0)
            return &extras[i];
    return NULL;
}

bool extras_have_key(const char *key)
{
    for (size_t i = 0; i < COUNT(extras); i++)
        if (strcmp(key, extras[i].key) == 0)
            return true;
    return false;
}

/* "" if it is not here. */
static const char *path_of_key(const local_files *files, const char *key)
{
    for (const local_file *file = files->first; file; file = file->next)
        if (strcmp(file->key, key) == 0)
            return file->path;
    return "";
}

size_t extras_locate(const local_files *files, const extra *e, store_paths *paths,
                     store_item items[EXTRA_MOST_FILES])
{
    const char *const keys[EXTRA_MOST_FILES] = {e->key, e->companion,
                                                e->vision ? extras_named(e->vision)->key : NULL};
    size_t count = 0;
    for (size_t i = 0; i < COUNT(keys); i++) {
        if (!keys[i])
            continue;
        places_format(paths->of[i], "%s", path_of_key(files, keys[i]));
        items[count++] = (store_item){.key = keys[i], .path = paths->of[i]};
    }
    return count;
}

gesso_status extras_resolve(const char *folder, store_kind kind, const char **path, mem_arena *memory,
                            const listener *to, gesso_error *err)
{
    const extra *named = *path ? extras_named(*path) : NULL;
    if (!*path || file_exists(*path))
        return GESSO_OK;
    if (!named && !places_is_key(*path))
        return store_resolve_stem(folder, kind, path, memory, to, err);
    local_files files;
    TRY(local_scan(folder, NULL, to, &files, err));
    const char *found = str_format(memory, "%s", path_of_key(&files, named ? named->key : *path));
    local_clear(&files);
    if (!found)
        return err_no_memory(err);
    if (!*found && named)
        return err_fail(err, GESSO_IO_ERROR, "%s is not on this machine. Download it with: gesso pull %s",
                        named->name, named->name);
    *path = *found ? found : *path;
    return store_resolve_stem(folder, kind, path, memory, to, err);
}
