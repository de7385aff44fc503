/* From settings to an engine. */
#include "request/settings.h"

#include "base/disk.h"
#include "base/file.h"
#include "base/str.h"
#include "request/migrate.h"
#include "store/library.h"

#include <math.h>
#include <string.h>

/* Stable Diffusion's prediction aside, the tensors decide both, so these options may only agree with them. */
static gesso_status check_overrides(const job_settings *s, const json_t *description, gesso_error *err)
{
    const char *title = json_string_at(description, "title");
    const char *predictions = json_string_at(description, "sd_cpp_predictions");
    const char *formats = json_string_at(description, "sd_cpp_vae_formats");
    if (s->engine.prediction && !str_is_listed(predictions, s->engine.prediction))
        return err_fail(err, GESSO_UNSUPPORTED, "`prediction` %s does not suit %s, which takes [%s]",
                        s->engine.prediction, title, predictions);
    if (s->vae_format && !str_is_listed(formats, s->vae_format))
        return err_fail(err, GESSO_UNSUPPORTED, "`vae_format` %s does not suit %s, which takes [%s]",
                        s->vae_format, title, formats);
    return GESSO_OK;
}

static gesso_status open_and_describe(const gesso_engine_options *options, gesso_engine **engine,
                                      json_t **description, gesso_error *err)
{
    char *text;
    TRY(gesso_engine_open(options, engine, err));
    TRY(gesso_engine_describe(*engine, &text, err));
    return json_take(text, description, err);
}

gesso_status settings_choose_devices(job_settings *s, gesso_error *err)
{
    gesso_engine_options *e = &s->engine;
    const char *devices[PLACE_DEFAULT];
    TRY(placement_finish(&s->placement, &s->memory, devices, &e->max_device_bytes, err));
    e->device = devices[PLACE_DIFFUSION];
    e->text_encoder_device = devices[PLACE_TEXT_ENCODER];
    e->autoencoder_device = devices[PLACE_AUTOENCODER];
    e->upscaler_device = devices[PLACE_UPSCALER];
    if (s->max_buffer_mib > 0)
        e->max_buffer_bytes = (int64_t)ceil(ldexp(s->max_buffer_mib, 20));
    if (s->max_ram_gib > 0)
        e->max_host_bytes = (int64_t)ceil(ldexp(s->max_ram_gib, 30));
    e->threads = MAX(e->threads, 0);
    return GESSO_OK;
}

gesso_engine_options settings_for_engine(const job_settings *s)
{
    gesso_engine_options options = s->engine;
    options.inversions = options.inversions ? options.inversions : s->library_embeddings;
    if (options.prediction && !str_is_listed("eps, v, v-zsnr", options.prediction))
        options.prediction = NULL; /* a flow model's is only checked */
    return options;
}

gesso_engine_options settings_for_upscaler(const job_settings *s)
{
    gesso_engine_options options = s->engine;
    options.model = s->request.upscale_model;
    options.device = options.upscaler_device;
    options.text_encoder_device = options.autoencoder_device = options.weight_type = options.type_rules =
        NULL;
    return options;
}

bool described_is_flow(const json_t *description)
{
    return strcmp(json_string_at(description, "prediction"), "flow") == 0;
}

bool described_imitates_guidance(const json_t *description)
{
    return strcmp(json_string_at(description, "family"), "flux1") == 0 &&
           strcmp(json_string_at(description, "variant"), "schnell") != 0;
}

gesso_status settings_open_engine(const job_settings *s, gesso_engine **engine, json_t **description,
                                  gesso_error *err)
{
    gesso_engine_options options = settings_for_engine(s);
    TRY(open_and_describe(&options, engine, description, err));
    if (s->recorded.is_format_1 && migrate_engine(s, *description, &options)) {
        gesso_engine_close(*engine);
        json_decref(*description);
        *description = NULL;
        TRY(open_and_describe(&options, engine, description, err));
    }
    if (*json_string_at(*description, "advice"))
        tell(&s->listener, TELL_WARNING, "%s", json_string_at(*description, "advice"));
    return check_overrides(s, *description, err);
}

/* ---- Finding the model ---- */

/* The recorded name is only ever compared with those of the files in the folders of models, so it cannot lead
 * anywhere else. Files of one name and different sizes, such as those that diffusers names, are not chosen
 * from. */
static const char *find_recorded(const job_settings *s, mem_arena *memory, const local_files *files,
                                 const char *name)
{
    name = strrchr(name, '\\') ? strrchr(name, '\\') + 1 : file_base_name(name);
    const char *hash = strstr(name, " ["); /* A1111 may give a subfolder before the name, and this after it */
    const size_t bytes = hash ? (size_t)(hash - name) : strlen(name);
    const local_file *found = NULL;
    for (const local_file *file = files->first; file && bytes > 0; file = file->next) {
        const char *base = file_base_name(file->path);
        if (file->bytes == 0 || !local_may_be_part(file) || strncmp(base, name, bytes) != 0 ||
            (base[bytes] && !str_is_listed(".safetensors, .gguf", base + bytes))) /* A1111 leaves it out */
            continue;
        if (found && found->bytes != file->bytes)
            return NULL;
        found = found ? found : file;
    }
    if (found)
        tell(&s->listener, TELL_NEWS, "Found %s (%s)", found->path, local_place_name(found->place));
    return found ? str_format(memory, "%s", found->path) : NULL;
}

static void find_companion(job_settings *s, const local_files *files, const char *name, const char **path)
{
    if (!*path && *name && (*path = find_recorded(s, &s->memory, files, name)) == NULL)
        tell(&s->listener, TELL_WARNING,
             "the picture was made with '%.200s', which is not in the folders of models", name);
}

static gesso_status take_recorded(job_settings *s, gesso_error *err)
{
    const settings_recorded *names = &s->recorded;
    catalog_choice choice;
    local_files files;
    TRY(local_scan(s->models_folder, NULL, &s->listener, &files, err));
    const bool is_name =
        strcmp(names->model, "demo") == 0 ||
        (!strpbrk(names->model, OS_SEPARATORS ".") && catalog_parse(names->model, &choice, err) == GESSO_OK);
    s->engine.model = is_name ? names->model : find_recorded(s, &s->memory, &files, names->model);
    s->engine.diffusion_model = find_recorded(s, &s->memory, &files, names->diffusion_model);
    const bool found = s->engine.diffusion_model || is_name || (s->engine.model && !*names->diffusion_model);
    if (found) {
        find_companion(s, &files, names->diffusion_model, &s->engine.diffusion_model);
        find_companion(s, &files, names->text_encoder, &s->engine.text_encoder);
        find_companion(s, &files, names->autoencoder, &s->engine.autoencoder);
        find_companion(s, &files, names->clip_l, &s->engine.clip_l);
        find_companion(s, &files, names->clip_g, &s->engine.clip_g);
        find_companion(s, &files, names->vision_tower, &s->engine.vision_tower);
    }
    local_clear(&files);
    const char *missing = *names->diffusion_model ? names->diffusion_model : names->model;
    if (!found && !*missing)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the picture does not record its model. Name one.");
    if (!found)
        return err_fail(
            err, GESSO_BAD_ARGUMENT,
            "the picture was made with '%.200s', which is not in the folders of models. Name that model.",
            missing);
    return GESSO_OK;
}

gesso_status settings_find_other_model(const job_settings *s, const option *row, mem_arena *memory,
                                       const char **path, gesso_error *err)
{
    const char *name = *(const char *const *)settings_field(s, row);
    const option_origin origin = s->origins[row->field];
    *path = name;
    if (origin == ORIGIN_CLIENT)
        return err_fail(err, GESSO_BAD_ARGUMENT, "`%s`: '%.200s' is not one of the server's models",
                        row->name, name);
    if (origin == ORIGIN_PICTURE && strcmp(name, "demo") != 0) {
        local_files files;
        TRY(local_scan(s->models_folder, s->engine.model ? s->engine.model : s->engine.diffusion_model,
                       &s->listener, &files, err));
        *path = find_recorded(s, memory, &files, name);
        local_clear(&files);
        if (!*path)
            tell(&s->listener, TELL_WARNING,
                 "the picture was made with '%.200s', which is not in the folders of models. Name it with "
                 "`%s`, or the result will differ.",
                 name, row->name);
    } else if (s->manners->finds_models && !file_exists(name)) {
        gesso_engine_options found = {.size = sizeof found, .model = name};
        if (store_resolve_stem(s->models_folder, STORE_MODEL, &found.model, memory, &s->listener, err) !=
                GESSO_OK ||
            store_resolve(s->models_folder, &found, memory, &s->listener, NULL, err) != GESSO_OK)
            return err_blame(err, "`%s`", row->name);
        *path = found.model ? found.model : found.diffusion_model;
    }
    return GESSO_OK;
}

gesso_status settings_find_upscaler(job_settings *s, gesso_error *err)
{
    return !s->uses_library ? GESSO_OK
                            : store_resolve_stem(s->models_folder, STORE_UPSCALER, &s->request.upscale_model,
                                                 &s->memory, &s->listener, err);
}

static gesso_status resolve_stems(job_settings *s, gesso_error *err)
{
    gesso_engine_options *e = &s->engine;
    const struct {
        const char **name;
        store_kind kind;
    } parts[] = {{&e->model, STORE_MODEL},          {&e->diffusion_model, STORE_MODEL},
                 {&e->text_encoder, STORE_ENCODER}, {&e->vision_tower, STORE_ENCODER},
                 {&e->clip_l, STORE_ENCODER},       {&e->clip_g, STORE_ENCODER},
                 {&e->autoencoder, STORE_VAE},      {&e->tiny_autoencoder, STORE_TINY_VAE}};
    for (size_t i = 0; i < COUNT(parts); i++)
        TRY(store_resolve_stem(s->models_folder, parts[i].kind, parts[i].name, &s->memory, &s->listener,
                               err));
    return settings_find_upscaler(s, err);
}

gesso_status settings_find_model(job_settings *s, store_download *download, gesso_error *err)
{
    if (s->recorded.model && !s->engine.model && !s->engine.diffusion_model)
        TRY(take_recorded(s, err));
    TRY(resolve_stems(s, err));
    if (s->uses_library && !s->engine.inversions)
        TRY(library_list_embeddings(s->models_folder, &s->memory, &s->library_embeddings, err));
    s->model_name = s->model_name ? s->model_name : s->engine.model;
    return store_resolve(s->models_folder, &s->engine, &s->memory, &s->listener, download, err);
}
