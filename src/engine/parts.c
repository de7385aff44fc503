/* Finds a model's three parts: in the files named, in a folder, in one file, or in the binary. */
#include "base/embedded.h"
#include "base/file.h"
#include "engine/engine.h"

EMBEDDED(demo_transformer);
EMBEDDED(demo_text_encoder);
EMBEDDED(demo_vae);

static const model_settings demo_settings = {"demo", 128, 4, 1, "euler", "flux2", false};

/* From tools/make_demo_colours.py. */
static const float demo_colours[][3] = {
    {0.141F, 0.080F, 0.061F},  {-0.108F, 0.410F, 0.360F},  {-0.130F, 0.383F, -0.536F},
    {0.263F, -0.354F, 0.117F}, {-0.629F, -0.109F, 0.313F},
};

typedef struct search {
    mem_arena paths;
    bool map;
    engine_parts *parts;
} search;

static const ckpt *keep(engine_parts *parts, ckpt *file)
{
    return parts->owned[parts->owned_count++] = file;
}

static gesso_status open_file(search *s, const char *path, const ckpt **slot, gesso_error *err)
{
    ckpt *file;
    if (!path)
        return err_no_memory(err);
    TRY(ckpt_open(s->paths.heap, path, s->map, &file, err));
    *slot = keep(s->parts, file);
    return GESSO_OK;
}

static gesso_status open_demo(search *s, gesso_error *err)
{
    const uint8_t *data[] = {demo_transformer, demo_text_encoder, demo_vae};
    const int64_t bytes[] = {demo_transformer_bytes, demo_text_encoder_bytes, demo_vae_bytes};
    if (!s->parts->files[MODEL_DENOISER])
        s->parts->settings = &demo_settings;
    if (!s->parts->files[MODEL_AUTOENCODER])
        s->parts->colours = (model_colours){demo_colours, COUNT(demo_colours) - 1};
    for (model_role role = 0; role < MODEL_ROLES; role++) {
        ckpt *file;
        if (s->parts->files[role])
            continue;
        TRY(ckpt_open_memory(s->paths.heap, "demo", data[role], bytes[role], &file, err));
        s->parts->files[role] = keep(s->parts, file);
    }
    return GESSO_OK;
}

/* The file fills the `wanted` roles that it can, and is closed if there are none. */
static gesso_status offer(search *s, const char *path, const bool wanted[MODEL_ROLES], gesso_error *err)
{
    ckpt *file;
    TRY(ckpt_open(s->paths.heap, path, s->map, &file, err));
    bool used = false;
    gesso_status status = GESSO_OK;
    for (model_role role = 0; role < MODEL_ROLES && status == GESSO_OK; role++) {
        const ckpt *rival = s->parts->files[role];
        if (!wanted[role] || !model_recognise(file, role))
            continue;
        if (!rival) {
            s->parts->files[role] = file;
            used = true;
        } else if (strcmp(ckpt_at(rival, 0)->path, ckpt_at(file, 0)->path) != 0) { /* not shards of one set */
            status = err_fail(err, GESSO_BAD_ARGUMENT, "both %s and %s could be the %s. Name the one to use.",
                              ckpt_path(rival), path, model_role_name(role));
        }
    }
    if (used)
        keep(s->parts, file);
    else
        ckpt_close(file);
    return status;
}

/* diffusers' and ComfyUI's subfolders come first; loose files fill the roles that remain. */
static gesso_status open_folder(search *s, const char *folder, gesso_error *err)
{
    static const char *const subfolders[MODEL_ROLES][2] = {
        {"transformer", "diffusion_models"}, {"text_encoder", "text_encoders"}, {"vae"}};
    bool wanted[MODEL_ROLES], any_wanted = false;
    for (model_role role = 0; role < MODEL_ROLES; role++) {
        for (size_t i = 0; i < 2 && subfolders[role][i] && !s->parts->files[role]; i++) {
            const char *path = file_inside(&s->paths, folder, subfolders[role][i]);
            if (!path || file_kind_of(path) == FILE_FOLDER)
                TRY(open_file(s, path, &s->parts->files[role], err));
        }
        any_wanted |= wanted[role] = !s->parts->files[role];
    }
    const char **paths;
    size_t count = 0;
    if (any_wanted)
        TRY(file_list(&s->paths, folder, &paths, &count, err));
    for (size_t i = 0; i < count; i++)
        if (util_ends_with(paths[i], ".safetensors") || util_ends_with(paths[i], ".gguf"))
            TRY(offer(s, paths[i], wanted, err));
    return GESSO_OK;
}

static gesso_status open_all_in_one(search *s, const char *path, gesso_error *err)
{
    const ckpt *file;
    TRY(open_file(s, path, &file, err));
    for (model_role role = 0; role < MODEL_ROLES; role++)
        if (!s->parts->files[role] && (role == MODEL_DENOISER || model_recognise(file, role)))
            s->parts->files[role] = file;
    return GESSO_OK;
}

static gesso_status open_adapter(search *s, gesso_error *err)
{
    const ckpt *denoiser = s->parts->files[MODEL_DENOISER];
    const char *name = model_adapter_folder(denoiser);
    if (!name)
        return GESSO_OK;
    const char *parent = file_beside(&s->paths, ckpt_at(denoiser, 0)->path, "..");
    const char *path = parent ? file_inside(&s->paths, parent, name) : NULL;
    return !path || file_kind_of(path) == FILE_FOLDER ? open_file(s, path, &s->parts->adapter, err)
                                                      : GESSO_OK;
}

static gesso_status open_all(search *s, const gesso_engine_options *options, gesso_error *err)
{
    static const char *const flags[] = {"--diffusion-model", "--llm", "--vae"};
    const char *named[] = {options->diffusion_model, options->text_encoder, options->autoencoder};
    const char *whole = options->model;
    for (model_role role = 0; role < MODEL_ROLES; role++)
        if (named[role])
            TRY(open_file(s, named[role], &s->parts->files[role], err));
    if (whole && strcmp(whole, "demo") == 0)
        TRY(open_demo(s, err));
    else if (whole)
        TRY(file_kind_of(whole) == FILE_FOLDER ? open_folder(s, whole, err) : open_all_in_one(s, whole, err));

    for (model_role role = 0; role < MODEL_ROLES; role++) {
        const ckpt *denoiser = s->parts->files[MODEL_DENOISER];
        if (!s->parts->files[role] && denoiser && model_recognise(denoiser, role))
            s->parts->files[role] = denoiser;
        if (s->parts->files[role])
            continue;
        if (whole)
            err_set(err, GESSO_BAD_ARGUMENT, "%s: it holds no %s that Gesso knows", whole,
                    model_role_name(role));
        else
            err_set(err, GESSO_BAD_ARGUMENT, "no %s was given", model_role_name(role));
        err_advise(err, "Name its file with %s.", flags[role]);
        return GESSO_BAD_ARGUMENT;
    }
    if (options->tiny_autoencoder)
        TRY(open_file(s, options->tiny_autoencoder, &s->parts->tiny, err));
    return open_adapter(s, err);
}

gesso_status parts_open(mem_heap *heap, const gesso_engine_options *options, engine_parts *parts,
                        gesso_error *err)
{
    *parts = (engine_parts){0};
    search s = {.paths.heap = heap, .map = !options->no_mmap, .parts = parts};
    gesso_status status = open_all(&s, options, err);
    mem_arena_clear(&s.paths);
    return status;
}

void parts_close(engine_parts *parts)
{
    for (size_t i = 0; i < parts->owned_count; i++)
        ckpt_close(parts->owned[i]);
    *parts = (engine_parts){0};
}
