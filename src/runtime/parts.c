/* Finds a model's parts: in the files named, in a folder, in one file, or in the binary. */
#include "base/embedded.h"
#include "base/file.h"
#include "runtime/model.h"

EMBEDDED(demo_transformer);
EMBEDDED(demo_text_encoder);
EMBEDDED(demo_vae);
EMBEDDED(demo_control);

static const model_settings demo_settings = {"demo", 128, 4, 1, "euler", .scheduler = "flux2"};

/* From tools/make_demo_colours.py. */
static const float demo_colours[][3] = {
    {0.141F, 0.080F, 0.061F},  {-0.108F, 0.410F, 0.360F},  {-0.130F, 0.383F, -0.536F},
    {0.263F, -0.354F, 0.117F}, {-0.629F, -0.109F, 0.313F},
};

typedef struct search {
    gesso_runtime *runtime;
    const model_parts *lender;
    mem_arena paths;
    bool map;
    model_parts *parts;
} search;

static const ckpt *keep(model_parts *parts, ckpt *file)
{
    return parts->owned[parts->owned_count++] = file;
}

static gesso_status open_file(search *s, const char *path, const ckpt **slot, gesso_error *err)
{
    ckpt *file;
    if (!path)
        return err_no_memory(err);
    TRY(files_open(s->runtime, path, s->map, &file, err));
    *slot = keep(s->parts, file);
    return GESSO_OK;
}

static gesso_status open_demo(search *s, gesso_error *err)
{
    const uint8_t *data[] = {demo_transformer, demo_text_encoder, demo_vae};
    const int64_t bytes[] = {demo_transformer_bytes, demo_text_encoder_bytes, demo_vae_bytes};
    ckpt *file;
    if (!s->parts->files[MODEL_DENOISER]) {
        s->parts->settings = &demo_settings;
        TRY(files_open_memory(s->runtime, "demo", demo_control, demo_control_bytes, &file, err));
        s->parts->control = keep(s->parts, file);
    }
    if (!s->parts->files[MODEL_AUTOENCODER])
        s->parts->colours = (model_colours){demo_colours, COUNT(demo_colours) - 1};
    for (model_role role = 0; role < MODEL_ROLES; role++) {
        if (s->parts->files[role])
            continue;
        TRY(files_open_memory(s->runtime, "demo", data[role], bytes[role], &file, err));
        s->parts->files[role] = keep(s->parts, file);
    }
    return GESSO_OK;
}

static bool lacks(const search *s, int part)
{
    return !s->parts->files[part] && model_needs(s->parts->files[MODEL_DENOISER], part);
}

/* The file becomes the `wanted` parts that it can, and is closed if there are none. */
static gesso_status offer(search *s, const char *path, const bool wanted[MODEL_PARTS], gesso_error *err)
{
    ckpt *file;
    TRY(files_open(s->runtime, path, s->map, &file, err));
    bool used = false;
    gesso_status status = GESSO_OK;
    for (int part = 0; part < MODEL_PARTS && status == GESSO_OK; part++) {
        const ckpt *rival = s->parts->files[part];
        if (!wanted[part] ||
            !model_could_use(part == MODEL_DENOISER ? NULL : s->parts->files[MODEL_DENOISER], file, part))
            continue;
        if (!rival) {
            s->parts->files[part] = file;
            used = true;
        } else if (strcmp(ckpt_at(rival, 0)->path, ckpt_at(file, 0)->path) != 0) { /* not shards of one set */
            status = err_fail(err, GESSO_BAD_ARGUMENT, "both %s and %s could be the %s. Name the one to use.",
                              ckpt_path(rival), path, model_role_name(part));
        }
    }
    if (used)
        keep(s->parts, file);
    else
        files_close(s->runtime, file);
    return status;
}

/* Offers the files of a folder for the parts from `first` to `last` that are lacking. */
static gesso_status offer_files(search *s, const char *folder, int first, int last, gesso_error *err)
{
    bool wanted[MODEL_PARTS] = {0}, any_wanted = false;
    for (int part = first; part <= last; part++)
        any_wanted |= wanted[part] = lacks(s, part);
    const char **paths;
    size_t count = 0;
    if (!folder)
        return err_no_memory(err);
    if (any_wanted && file_kind_of(folder) == FILE_FOLDER)
        TRY(ckpt_list_folder(&s->paths, folder, &paths, &count, err));
    for (size_t i = 0; i < count; i++)
        if (util_ends_with(paths[i], ".safetensors") || util_ends_with(paths[i], ".gguf"))
            TRY(offer(s, paths[i], wanted, err));
    return GESSO_OK;
}

static gesso_status open_subfolder(search *s, const char *folder, const char *name, int part,
                                   gesso_error *err)
{
    const char *path = file_inside(&s->paths, folder, name);
    if (!lacks(s, part) || (path && file_kind_of(path) != FILE_FOLDER))
        return GESSO_OK;
    return open_file(s, path, &s->parts->files[part], err);
}

/* diffusers' and ComfyUI's subfolders come first; loose files become the parts that remain. */
static gesso_status open_folder(search *s, const char *folder, gesso_error *err)
{
    TRY(open_subfolder(s, folder, "transformer", MODEL_DENOISER, err));
    TRY(open_subfolder(s, folder, "unet", MODEL_DENOISER, err));
    TRY(open_subfolder(s, folder, "diffusion_models", MODEL_DENOISER, err));
    TRY(offer_files(s, folder, MODEL_DENOISER, MODEL_DENOISER, err));
    const ckpt *denoiser = s->parts->files[MODEL_DENOISER];

    TRY(open_subfolder(s, folder, "vae", MODEL_AUTOENCODER, err));
    if (model_needs(denoiser, MODEL_CLIP_L) || model_needs(denoiser, MODEL_CLIP_G)) {
        TRY(open_subfolder(s, folder, "text_encoder", MODEL_CLIP_L, err));
        TRY(open_subfolder(s, folder, "text_encoder_2", MODEL_CLIP_G, err));
        TRY(open_subfolder(s, folder, "text_encoder_2", MODEL_ENCODER, err));
        TRY(offer_files(s, file_inside(&s->paths, folder, "text_encoders"), MODEL_ENCODER, MODEL_CLIP_G,
                        err));
    } else {
        TRY(open_subfolder(s, folder, "text_encoder", MODEL_ENCODER, err));
        TRY(open_subfolder(s, folder, "text_encoders", MODEL_ENCODER, err));
    }
    return offer_files(s, folder, MODEL_ENCODER, MODEL_CLIP_G, err);
}

/* A network of the wrong kind is taken too, so that the model can say what is wrong with it. */
static void take_held(search *s, const ckpt *file)
{
    for (int part = 0; part < MODEL_PARTS; part++)
        if (lacks(s, part) &&
            (part == MODEL_DENOISER || model_could_use(s->parts->files[MODEL_DENOISER], file, part) ||
             (part < MODEL_ROLES && model_recognise(file, part))))
            s->parts->files[part] = file;
}

static gesso_status open_all_in_one(search *s, const char *path, gesso_error *err)
{
    const ckpt *file;
    TRY(open_file(s, path, &file, err));
    take_held(s, file);
    return GESSO_OK;
}

static void borrow(search *s)
{
    for (int part = MODEL_ENCODER; part < MODEL_PARTS; part++) {
        const ckpt *file = s->lender->files[part];
        if (!file || !lacks(s, part) || !model_could_use(s->parts->files[MODEL_DENOISER], file, part))
            continue;
        s->parts->files[part] = keep(s->parts, files_share(s->runtime, file));
        if (part == MODEL_AUTOENCODER)
            s->parts->colours = s->lender->colours;
    }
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
    static const char *const settings[] = {"`diffusion_model`", "`text_encoder`", "`autoencoder`", "`clip_l`",
                                           "`clip_g`"};
    const char *named[] = {options->diffusion_model, options->text_encoder, options->autoencoder,
                           options->clip_l, options->clip_g};
    const char *whole = options->model;
    for (int part = 0; part < MODEL_PARTS; part++)
        if (named[part])
            TRY(open_file(s, named[part], &s->parts->files[part], err));
    if (whole && strcmp(whole, "demo") == 0)
        TRY(open_demo(s, err));
    else if (whole)
        TRY(file_kind_of(whole) == FILE_FOLDER ? open_folder(s, whole, err) : open_all_in_one(s, whole, err));

    const ckpt *denoiser = s->parts->files[MODEL_DENOISER];
    if (denoiser) {
        TRY(model_check_denoiser(denoiser, err));
        take_held(s, denoiser);
        if (s->lender)
            borrow(s);
    }
    for (int part = 0; part < MODEL_PARTS; part++) {
        if (!lacks(s, part))
            continue;
        s->parts->is_lacking = true;
        if (whole)
            err_set(err, GESSO_BAD_ARGUMENT, "%s: it holds no %s that Gesso knows", whole,
                    model_role_name(part));
        else
            err_set(err, GESSO_BAD_ARGUMENT, "no %s was given", model_role_name(part));
        err_advise(err, "Name its file with %s.",
                   part == MODEL_ENCODER && model_needs(denoiser, MODEL_CLIP_L) ? "`t5xxl`" : settings[part]);
        return GESSO_BAD_ARGUMENT;
    }
    if (options->tiny_autoencoder)
        TRY(open_file(s, options->tiny_autoencoder, &s->parts->tiny, err));
    return open_adapter(s, err);
}

gesso_status parts_open(gesso_runtime *rt, const gesso_engine_options *options, const model_parts *lender,
                        model_parts *parts, gesso_error *err)
{
    *parts = (model_parts){0};
    search s = {rt, lender, .paths.heap = &rt->heap, .map = !options->no_mmap, .parts = parts};
    gesso_status status = open_all(&s, options, err);
    mem_arena_clear(&s.paths);
    return status;
}

void parts_close(gesso_runtime *rt, model_parts *parts)
{
    for (size_t i = 0; i < parts->owned_count; i++)
        files_close(rt, parts->owned[i]);
    *parts = (model_parts){0};
}
