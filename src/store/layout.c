#include "store/layout.h"

#include "base/disk.h"
#include "base/file.h"
#include "base/str.h"
#include "store/places.h"

/* The names of ComfyUI's folder_paths.py and of its common add-ons. Then A1111's and Forge's, each with
 * ComfyUI's for the same. */
static const struct subfolder {
    const char *name;
    store_kind kind;
    const char *comfy_name;
} subfolders[] = {
    {"diffusion_models", STORE_MODEL, NULL},
    {"unet", STORE_MODEL, NULL},
    {"text_encoders", STORE_ENCODER, NULL},
    {"clip", STORE_ENCODER, NULL},
    {"vae", STORE_VAE, NULL},
    {"checkpoints", STORE_MODEL, NULL},
    {"diffusers", STORE_MODEL, NULL},
    {"loras", STORE_LORA, NULL},
    {"embeddings", STORE_EMBEDDING, NULL},
    {"controlnet", STORE_CONTROL, NULL},
    {"t2i_adapter", STORE_CONTROL, NULL},
    {"model_patches", STORE_CONTROL, NULL},
    {"style_models", STORE_CONTROL, NULL},
    {"ipadapter", STORE_CONTROL, NULL},
    {"inpaint", STORE_CONTROL, NULL},
    {"upscale_models", STORE_UPSCALER, NULL},
    {"clip_vision", STORE_CLIP_VISION, NULL},
    {"ultralytics", STORE_DETECTOR, NULL},
    {"ultralytics_bbox", STORE_DETECTOR, NULL},
    {"depthanything", STORE_DEPTH_MODEL, NULL},
    {"geometry_estimation", STORE_DEPTH_MODEL, NULL},
    {"vae_approx", STORE_TINY_VAE, NULL},

    {"Stable-diffusion", STORE_MODEL, "checkpoints"},
    {"text_encoder", STORE_ENCODER, "text_encoders"},
    {"VAE", STORE_VAE, "vae"},
    {"Lora", STORE_LORA, "loras"},
    {"LyCORIS", STORE_LORA, "loras"},
    {"ControlNet", STORE_CONTROL, "controlnet"},
    {"ESRGAN", STORE_UPSCALER, "upscale_models"},
    {"RealESRGAN", STORE_UPSCALER, "upscale_models"},
    {"adetailer", STORE_DETECTOR, "ultralytics"},
    {"VAE-taesd", STORE_TINY_VAE, "vae_approx"},
};

static const char *const usual_places[] = {
    "~/ComfyUI",
    "~/comfy/ComfyUI",
    "~/Documents/ComfyUI",
    "~/ComfyUI_windows_portable/ComfyUI",
    "~/stable-diffusion-webui",
    "~/stable-diffusion-webui-forge",
    "~/stable-diffusion-webui-reForge",
    "~/sd-webui-forge-classic",
};

static bool has_any(const char *folder, const char *names)
{
    char name[STR_ITEM_BYTES], path[STORE_PATH_BYTES];
    while (str_next_item(&names, name))
        if (places_format(path, "%s/%s", folder, name) && file_kind_of(path) == FILE_FOLDER)
            return true;
    return false;
}

static bool is_models_folder(const char *folder)
{
    return has_any(folder, "checkpoints, diffusion_models, text_encoders, upscale_models, Stable-diffusion");
}

layout_shape layout_shape_of(const char *folder)
{
    char inner[STORE_PATH_BYTES];
    if (!folder)
        return LAYOUT_PLAIN;
    if (is_models_folder(folder))
        return LAYOUT_MODELS;
    if (!places_format(inner, "%s/models", folder) || !is_models_folder(inner))
        return LAYOUT_PLAIN;
    return has_any(inner, "checkpoints") || !has_any(inner, "Stable-diffusion") ? LAYOUT_COMFYUI
                                                                                : LAYOUT_FORGE;
}

static void add(layout *l, const struct subfolder *row, const char *path, bool is_default)
{
    if (file_kind_of(path) != FILE_FOLDER)
        return;
    const layout_folder wanted = {.path = str_format(l->memory, "%s", path),
                                  .comfy_kind = row->comfy_name ? row->comfy_name : row->name,
                                  .kind = row->kind,
                                  .is_forge = row->comfy_name != NULL};
    layout_folder *added = mem_arena_alloc(l->memory, 1, sizeof *added), **at = &l->first;
    if (!added || !wanted.path) {
        l->out_of_memory = true;
        return;
    }
    while (*at && !(strcmp((*at)->comfy_kind, wanted.comfy_kind) == 0 && file_is_same((*at)->path, path)))
        at = &(*at)->next;
    if (*at && !is_default)
        return;
    if (*at)
        *at = (*at)->next;
    at = is_default ? &l->first : at;
    *added = wanted;
    added->next = *at;
    *at = added;
}

void layout_add(layout *l, const char *name, const char *path, bool is_default)
{
    for (const struct subfolder *row = subfolders; row < subfolders + COUNT(subfolders); row++)
        if (strcmp(row->name, name) == 0)
            add(l, row, path, is_default);
}

void layout_add_models(layout *l, const char *folder)
{
    char path[STORE_PATH_BYTES];
    for (const struct subfolder *row = subfolders; row < subfolders + COUNT(subfolders); row++)
        if (places_format(path, "%s/%s", folder, row->name))
            add(l, row, path, false);
}

/* `given` is the program's own folder, or its models folder. */
static void add_program(layout *l, const char *given)
{
    char root[STORE_PATH_BYTES], path[STORE_PATH_BYTES];
    if (!places_expand(root, given) || file_kind_of(root) != FILE_FOLDER)
        return;
    file_trim_separators(root);
    layout_add_models(l, root);
    if (places_format(path, "%s/models", root))
        layout_add_models(l, path);
    if (strcmp(file_base_name(root), "models") == 0 && is_models_folder(root))
        memcpy(root + strlen(root) - strlen("models"), ".", sizeof ".");
    if (places_format(path, "%s/embeddings", root))
        layout_add(l, "embeddings", path, false);
    if (places_format(path, "%s/extensions/sd-webui-controlnet/models", root))
        layout_add(l, "ControlNet", path, false);
    if (places_format(path, "%s/extra_model_paths.yaml", root) && file_exists(path))
        layout_add_extra_paths(l, path);
}

void layout_add_programs(layout *l, const char *folder)
{
    if (folder) {
        add_program(l, folder);
        return;
    }
    char named[STORE_PATH_BYTES], item[STORE_PATH_BYTES];
    for (const char *list = places_variable("GESSO_COMFYUI", named); list && *list;) {
        const size_t bytes = strcspn(list, OS_LIST_SEPARATOR);
        if (bytes && places_format(item, "%.*s", (int)bytes, list))
            add_program(l, item);
        list += bytes + (list[bytes] != '\0');
    }
    for (size_t i = 0; i < COUNT(usual_places); i++)
        add_program(l, usual_places[i]);
}
