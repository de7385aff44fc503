#include "common/comfy_folders.h"

#include "base/file.h"
#include "common/log.h"
#include "store/layout.h"

gesso_status comfy_folders_find(const app_options *o, mem_arena *memory, comfy_folders *folders,
                                gesso_error *err)
{
    const char *given = o->models_folder;
    *folders = (comfy_folders){0};
    if (given && file_kind_of(given) != FILE_FOLDER)
        return err_fail(err, GESSO_IO_ERROR, "--models-dir: '%.1500s' is not a folder", given);
    if (layout_shape_of(given) == LAYOUT_MODELS) {
        folders->models = given;
    } else if (layout_shape_of(given) == LAYOUT_COMFYUI) {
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

/* They go first, in their own order. Those that no node reads are left out. */
static gesso_status add_library(const char *given, gesso_comfy *session, gesso_error *err)
{
    mem_arena memory = {.heap = &(mem_heap){0}};
    layout programs = {.memory = &memory, .listener = &log_listener};
    layout_add_programs(&programs, given);
    gesso_status status = programs.out_of_memory ? err_no_memory(err) : GESSO_OK;
    for (const layout_folder *f, *added = NULL; added != programs.first && status == GESSO_OK; added = f) {
        for (f = programs.first; f->next != added;)
            f = f->next;
        status = gesso_comfy_add_folder(session, f->comfy_kind, f->path, true, err);
        status = status == GESSO_UNSUPPORTED ? GESSO_OK : status;
    }
    mem_arena_clear(&memory);
    return status;
}

gesso_status comfy_folders_open(const app_options *o, const comfy_folders *folders,
                                gesso_comfy_options options, gesso_comfy **session, gesso_error *err)
{
    const job_settings *s = &o->settings;
    const char *plain = layout_shape_of(o->models_folder) == LAYOUT_PLAIN ? o->models_folder : NULL;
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
    if (s->uses_library && !plain)
        TRY(add_library(o->models_folder, *session, err));
    for (size_t i = 0; i < COUNT(others); i++)
        if (others[i][1] && *others[i][1])
            TRY(gesso_comfy_add_folder(*session, others[i][0], others[i][1], true, err));
    return GESSO_OK;
}
