/* ComfyUI loads a denoiser, its text encoders and its VAE apart. Here they meet, and become a model. */
#include "comfy/compile.h"
#include "models/examine.h"

/* It stays open as long as the job, so that a model that takes it does not read its header again. */
static const ckpt *open_file(comfy_call *c, const char *path)
{
    gesso_runtime *rt = c->stock->runtime;
    ckpt *file;
    for (const comfy_held *held = c->files; held && comfy_ok(c); held = held->next)
        if (strcmp(ckpt_path(held->item), path) == 0)
            return held->item;
    if (!comfy_ok(c) || files_open(rt, path, !c->stock->options.no_mmap, &file, comfy_error(c)) != GESSO_OK)
        return NULL;
    if (comfy_hold(c, &c->files, file))
        return file;
    files_close(rt, file);
    return NULL;
}

static const ckpt *open_denoiser(comfy_call *c, const comfy_model *m, model_outline *outline)
{
    const ckpt *file = open_file(c, m->path);
    *outline = file ? model_outline_of(file) : (model_outline){0};
    if (file && model_check_denoiser(file, comfy_error(c)) == GESSO_OK && !outline->name)
        examine_stranger(file, comfy_error(c));
    if (comfy_ok(c) && (outline->is_diffusion ? m->levels != 0 : m->prediction != NULL))
        comfy_fail(c, GESSO_UNSUPPORTED, "%s is %s, which the graph's ModelSampling node does not suit",
                   outline->title, outline->is_diffusion ? "no flow model" : "a flow model");
    return comfy_ok(c) ? file : NULL;
}

/* ComfyUI goes by the tensors alone, and not by a file's name or header. */
static const char *prediction_of(const comfy_model *m, model_outline outline)
{
    if (!outline.is_diffusion || m->prediction)
        return m->prediction;
    return !outline.marks_v ? "eps" : outline.marks_zero_terminal_snr ? "v-zsnr" : "v";
}

static const float *diffusion_table(comfy_call *c, const char *prediction)
{
    model *scratch = comfy_alloc(c, 1, sizeof *scratch);
    const bool ends_in_noise = util_ends_with(prediction, "zsnr");
    if (!scratch)
        return NULL;
    model_set_prediction(scratch, true, ends_in_noise);
    if (ends_in_noise) /* ComfyUI leaves a little less signal there than diffusers does */
        scratch->levels[MODEL_TIMESTEPS - 1] = 4518.7636F;
    return scratch->levels;
}

comfy_levels comfy_levels_of(comfy_call *c, const comfy_model *m)
{
    const struct {
        const char *family;
        comfy_levels levels;
    } flows[] = {{"anima", {1000, .shift = 3}},
                 {"z-image", {1000, .shift = 3}},
                 {"flux1", {10000, .shift = exp(1.15)}},
                 {"krea2", {10000, .shift = exp(1.15)}},
                 {"klein", {10000, .shift = exp(2.02)}},
                 {"flux3", {10000, .shift = 6.93}},
                 {"qwen-image-2.1", {10000, .shift = exp(0.69)}}};
    const comfy_levels unshifted = {1000, .shift = 1};
    model_outline outline;
    if (!open_denoiser(c, m, &outline))
        return unshifted;
    if (outline.is_diffusion)
        return (comfy_levels){MODEL_TIMESTEPS, 1, diffusion_table(c, prediction_of(m, outline))};
    if (m->levels)
        return (comfy_levels){m->levels, .shift = m->shift};
    if (strcmp(outline.name, "flux1") == 0 && !outline.has_variant_marker) /* schnell */
        return unshifted;
    for (size_t i = 0; i < COUNT(flows); i++)
        if (strcmp(flows[i].family, outline.name) == 0)
            return flows[i].levels;
    comfy_fail(c, GESSO_UNSUPPORTED, "Gesso does not know ComfyUI's noise levels for %s", outline.title);
    return unshifted;
}

static const ckpt *if_usable(comfy_call *c, const ckpt *denoiser, const char *path, int part)
{
    const ckpt *file = path ? open_file(c, path) : NULL;
    return file && model_could_use(denoiser, file, part) ? file : NULL;
}

/* The first among those that the graph's loaders of this kind name. */
static const ckpt *find_vae(comfy_call *c, const ckpt *denoiser, const char *kind)
{
    const gesso_comfy_graph *g = c->graph;
    for (size_t i = 0; i < g->order_count; i++) {
        const comfy_argument *a = g->order[i]->arguments;
        const char *path;
        if (g->order[i]->argument_count == 0 || !a->input->folder || strcmp(a->input->folder, kind) != 0 ||
            !a->source.constant.text ||
            folders_find_model(g->comfy, &c->memory, kind, a->source.constant.text, &path, NULL) != GESSO_OK)
            continue;
        const ckpt *file = if_usable(c, denoiser, path, MODEL_AUTOENCODER);
        if (file)
            return file;
    }
    return NULL;
}

gesso_model *comfy_open_model(comfy_call *c, const comfy_model *m, const comfy_clip *clip, const char *vae)
{
    model_outline outline;
    const ckpt *denoiser = open_denoiser(c, m, &outline), *files[MODEL_PARTS] = {denoiser};
    for (int part = MODEL_ENCODER; comfy_ok(c) && part < MODEL_PARTS; part++) {
        if (!model_needs(denoiser, part))
            continue;
        const bool is_vae = part == MODEL_AUTOENCODER;
        const ckpt **file = &files[part];
        *file = if_usable(c, denoiser, is_vae ? vae : clip->paths[0], part);
        if (!*file)
            *file = is_vae ? find_vae(c, denoiser, "vae") : if_usable(c, denoiser, clip->paths[1], part);
        if (!*file && is_vae)
            *file = find_vae(c, denoiser, "checkpoints");
        if (!*file && is_vae)
            comfy_fail(c, GESSO_BAD_FILE, "no VAE that the graph loads suits %s", outline.title);
        else if (!*file)
            comfy_fail(c, GESSO_BAD_FILE, "%s needs a %s that %s%s%s does not hold", outline.title,
                       model_role_name(part), clip->paths[0], clip->paths[1] ? " or " : "",
                       clip->paths[1] ? clip->paths[1] : "");
    }
    gesso_model *opened = NULL;
    if (comfy_ok(c) && stock_open(c->stock, OPENED_DENOISER, files, prediction_of(m, outline), &opened,
                                  comfy_error(c)) == GESSO_OK)
        comfy_add_model(c, opened);
    return comfy_ok(c) ? opened : NULL;
}

gesso_model *comfy_open_part(comfy_call *c, opened_kind kind, const char *path)
{
    const ckpt *files[MODEL_PARTS] = {[MODEL_AUTOENCODER] = open_file(c, path)};
    gesso_model *opened = NULL;
    if (comfy_ok(c) && stock_open(c->stock, kind, files, NULL, &opened, comfy_error(c)) == GESSO_OK)
        comfy_add_model(c, opened);
    return comfy_ok(c) ? opened : NULL;
}

gesso_value comfy_with_loras(comfy_call *c, gesso_model *opened, const comfy_lora *denoiser,
                             const comfy_lora *encoder)
{
    gesso_value use = comfy_add_model(c, opened);
    const comfy_lora *lists[] = {denoiser, encoder};
    for (int role = 0; role < 2; role++) {
        for (int count = 1; lists[role] && count <= lists[role]->count; count++) {
            const comfy_lora *lora = lists[role];
            while (lora->count > count)
                lora = lora->before;
            use = comfy_add(c, "lora",
                            GESSO_ARGUMENTS({"model", .value = use}, {"path", .text = lora->path},
                                            {"strength", .number = role == 0 ? lora->strength : 0},
                                            {"encoder_strength", .number = role == 1 ? lora->strength : 0}));
        }
    }
    return use;
}
