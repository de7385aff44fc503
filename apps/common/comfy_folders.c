#include "common/comfy_folders.h"

#include "base/file.h"
#include "base/str.h"

static bool has_folder(const char *folder, const char *name)
{
    char path[FILE_MAX_PATH_BYTES];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path &&
           file_kind_of(path) == FILE_FOLDER;
}

static bool is_models_folder(const char *folder)
{
    return has_folder(folder, "checkpoints") || has_folder(folder, "diffusion_models") ||
           has_folder(folder, "text_encoders") || has_folder(folder, "upscale_models");
}

bool comfy_folders_is_layout(const char *folder)
{
    char inner[FILE_MAX_PATH_BYTES];
    return folder && (is_models_folder(folder) ||
                      (snprintf(inner, sizeof inner, "%s/models", folder) < (int)sizeof inner &&
                       is_models_folder(inner)));
}

gesso_status comfy_folders_find(const app_options *o, mem_arena *memory, comfy_folders *folders,
                                gesso_error *err)
{
    const char *given = o->models_folder;
    *folders = (comfy_folders){0};
    if (given && file_kind_of(given) != FILE_FOLDER)
        return err_fail(err, GESSO_IO_ERROR, "--models-dir: '%.1500s' is not a folder", given);
    if (comfy_folders_is_layout(given) && is_models_folder(given)) {
        folders->models = given;
    } else if (comfy_folders_is_layout(given)) {
        *folders = (comfy_folders){.models = file_inside(memory, given, "models"),
                                   .input = file_inside(memory, given, "input"),
                                   .output = file_inside(memory, given, "output"),
                                   .user = file_inside(memory, given, "user/default")};
        if (!folders->models || !folders->input || !folders->output || !folders->user)
            return err_no_memory(err);
    }
    folders->input = o->input_folder ? o->input_folder : folders->input;
    folders->output = !o->output_folder ? folders->output : *o->output_folder ? o->output_folder : NULL;
    return GESSO_OK;
}

gesso_status comfy_folders_open(const app_options *o, const comfy_folders *folders,
                                gesso_comfy_options options, gesso_comfy **session, gesso_error *err)
{
    const job_settings *s = &o->settings;
    const char *plain = folders->models ? NULL : o->models_folder;
    const char *const others[][2] = {
        {"checkpoints", plain},
        {"diffusion_models", plain},
        {"loras", SETTINGS_ORIGIN(s, request.lora_folder) ? s->request.lora_folder : NULL},
        {"upscale_models", SETTINGS_ORIGIN(s, upscaler_folder) ? s->upscaler_folder : NULL},
        {"controlnet", s->control_folder},
        {"embeddings", s->engine.inversions},
    };
    options.size = sizeof options;
    options.models_folder = folders->models;
    options.input_folder = folders->input;
    options.output_folder = folders->output;
    options.temp_folder = folders->temp;
    TRY(gesso_comfy_open(&options, session, err));
    for (size_t i = 0; i < COUNT(others); i++)
        if (others[i][1] && *others[i][1])
            TRY(gesso_comfy_add_folder(*session, others[i][0], others[i][1], true, err));
    return GESSO_OK;
}
