/* Opens a model in a runtime, and describes it. */
#include "runtime/model.h"

#include "base/json.h"
#include "text/vocabulary.h"
#include "weights/type_rules.h"

typedef gesso_status opener(gesso_model *m, const gesso_engine_options *o, const gesso_model *lender,
                            gesso_error *err);

static gesso_status open_extras(gesso_model *m, const gesso_engine_options *o, gesso_error *err)
{
    mem_heap *heap = &m->runtime->heap;
    if (o->inversions && !(m->inversions = mem_strdup(heap, o->inversions)))
        return err_no_memory(err);
    if (o->tokenizer && !model_reads_qwen(&m->networks))
        return err_fail(err, GESSO_UNSUPPORTED, "%s: %s takes no tokenizer's file, as its own are built in",
                        o->tokenizer, m->networks.title);
    if (o->tokenizer)
        TRY(text_check_vocabulary(heap, o->tokenizer, err));
    if (o->type_rules)
        TRY(type_rules_open(heap, o->type_rules, &m->type_rules, err));
    if (m->parts.colours.rows)
        m->networks.colours = m->parts.colours;
    if (m->parts.tiny)
        TRY(model_add_tiny(heap, m->parts.tiny, &m->networks, err));
    if (o->vision_tower && !(m->tower_path = mem_strdup(heap, o->vision_tower)))
        return err_no_memory(err);
    m->decodes_tiny = m->parts.tiny && !o->tiny_previews_only;
    return GESSO_OK;
}

static gesso_status open_networks(gesso_model *m, const gesso_engine_options *o, const gesso_model *lender,
                                  gesso_error *err)
{
    gesso_runtime *rt = m->runtime;
    TRY(parts_open(rt, o, lender ? &lender->parts : NULL, &m->parts, err));
    TRY(model_open(&rt->heap, m->parts.files, m->parts.adapter, &m->networks, err));
    TRY(variant_choose(m, o, err));
    TRY(open_extras(m, o, err));
    const char *names[MODEL_ROLES] = {o->device, o->text_encoder_device, o->autoencoder_device};
    for (model_role role = 0; role < MODEL_ROLES; role++)
        TRY(runtime_find_device(rt, names[role] ? names[role] : o->device, &m->devices[role], err));
    return GESSO_OK;
}

static gesso_status open_one_file(gesso_model *m, const gesso_engine_options *o, gesso_error *err)
{
    if (!o->model)
        return err_fail(err, GESSO_BAD_ARGUMENT, "no %s model was given",
                        m->kind == OPENED_UPSCALER ? "upscaler" : "vision");
    TRY(files_open(m->runtime, o->model, m->maps_files, &m->parts.owned[0], err));
    m->parts.files[MODEL_AUTOENCODER] = m->parts.owned[m->parts.owned_count++];
    return runtime_find_device(m->runtime, o->device, &m->devices[MODEL_AUTOENCODER], err);
}

static gesso_status open_upscaler(gesso_model *m, const gesso_engine_options *o, const gesso_model *lender,
                                  gesso_error *err)
{
    (void)lender;
    m->kind = OPENED_UPSCALER;
    TRY(open_one_file(m, o, err));
    return esrgan_open(&m->runtime->heap, m->parts.owned[0], &m->upscaler, err);
}

/* These are small, so they always compute in f32, and every device finds the same boxes. */
static gesso_status open_vision(gesso_model *m, const gesso_engine_options *o, const gesso_model *lender,
                                gesso_error *err)
{
    (void)lender;
    m->kind = OPENED_VISION;
    m->precision = runtime_precision_of(&(gesso_engine_options){.precision = "f32"});
    TRY(open_one_file(m, o, err));
    return vision_open(&m->runtime->heap, m->parts.owned[0], &m->vision, err);
}

static gesso_status open_autoencoder(gesso_model *m, const gesso_engine_options *o, const gesso_model *lender,
                                     gesso_error *err)
{
    (void)lender;
    m->kind = OPENED_AUTOENCODER;
    TRY(files_open(m->runtime, o->autoencoder, m->maps_files, &m->parts.owned[0], err));
    m->parts.files[MODEL_AUTOENCODER] = m->parts.owned[m->parts.owned_count++];
    TRY(model_open_autoencoder(&m->runtime->heap, m->parts.owned[0], &m->networks, err));
    return runtime_find_device(m->runtime, o->autoencoder_device ? o->autoencoder_device : o->device,
                               &m->devices[MODEL_AUTOENCODER], err);
}

static gesso_status create(gesso_runtime *rt, const gesso_engine_options *options, opener *open,
                           const gesso_model *lender, gesso_model **result, gesso_error *err)
{
    *result = NULL;
    gesso_engine_options o;
    TRY(runtime_check_options(options, &o, err));
    gesso_model *m = mem_alloc(&rt->heap, 1, sizeof *m);
    if (!m)
        return err_no_memory(err);
    m->runtime = rt;
    m->next = rt->models;
    m->references = 1;
    m->serial = ++rt->models_opened;
    m->maps_files = !o.no_mmap;
    m->precision = runtime_precision_of(&o);
    rt->models = m;
    rt->references++;
    gesso_status status = open(m, &o, lender, err);
    if (status == GESSO_OK)
        *result = m;
    else
        gesso_model_close(m);
    return status;
}

gesso_status opened_model_create(gesso_runtime *rt, const gesso_engine_options *options,
                                 const gesso_model *lender, gesso_model **result, gesso_error *err)
{
    return create(rt, options, open_networks, lender, result, err);
}

gesso_status opened_model_create_autoencoder(gesso_runtime *rt, const gesso_engine_options *options,
                                             gesso_model **result, gesso_error *err)
{
    return create(rt, options, open_autoencoder, NULL, result, err);
}

gesso_status gesso_model_open(gesso_runtime *runtime, const gesso_engine_options *options,
                              gesso_model **opened, gesso_error *err)
{
    return create(runtime, options, open_networks, NULL, opened, err);
}

gesso_status gesso_model_open_upscaler(gesso_runtime *runtime, const gesso_engine_options *options,
                                       gesso_model **opened, gesso_error *err)
{
    return create(runtime, options, open_upscaler, NULL, opened, err);
}

gesso_status gesso_model_open_vision(gesso_runtime *runtime, const gesso_engine_options *options,
                                     gesso_model **opened, gesso_error *err)
{
    return create(runtime, options, open_vision, NULL, opened, err);
}

void gesso_model_close(gesso_model *opened)
{
    if (!opened || --opened->references > 0)
        return;
    gesso_runtime *rt = opened->runtime;
    gesso_model **at = &rt->models;
    while (*at != opened)
        at = &(*at)->next;
    *at = opened->next;
    loras_close_idle(opened);
    controls_close_idle(opened, 0);
    lora_layers_close(opened->lora_layers);
    type_rules_close(opened->type_rules);
    mem_free(opened->inversions);
    mem_free(opened->tower_path);
    files_close(rt, opened->tower);
    parts_close(rt, &opened->parts);
    mem_free(opened);
    gesso_runtime_close(rt);
}

runtime_device *opened_model_device(const gesso_model *m, model_role role, int card)
{
    return m->devices[role] == m->runtime->cards[0] ? m->runtime->cards[card] : m->devices[role];
}

graph_options opened_model_graph_options(const gesso_model *m, model_role role, int card)
{
    const run_device *d = &opened_model_device(m, role, card)->run;
    graph_options options = runtime_graph_options(d, m->precision);
    options.type_rules = m->type_rules;
    /* ESRGAN and Stable Diffusion are made for f16, and lose much in bf16, which has fewer bits. SDXL's VAE
     * needs bf16's range. */
    bool is_made_for_f16 =
        m->kind == OPENED_UPSCALER || (role != MODEL_AUTOENCODER && m->networks.is_diffusion);
    if (is_made_for_f16 && m->precision.weight_type != DT_BF16 && options.compute == DT_BF16 &&
        d->be->info.has_f16)
        options.compute = DT_F16;
    return options;
}

/* FLUX.1's makers give Fill and Canny 30, and Depth 10. Only its name tells Depth from Canny. */
float opened_model_guidance(const gesso_model *m)
{
    if (m->networks.input == INPUT_FILLED)
        return 30;
    if (m->networks.input == INPUT_HINT) {
        const model_words name = model_words_of(ckpt_path(m->parts.files[MODEL_DENOISER]));
        return model_words_have(&name, "depth") ? 10 : 30;
    }
    return m->settings->guidance != 0 ? m->settings->guidance : OPENED_MODEL_USUAL_GUIDANCE;
}

gesso_status opened_model_check_references(const gesso_model *m, gesso_error *err)
{
    if (m->networks.reference_pixels == 0)
        return err_fail(err, GESSO_UNSUPPORTED,
                        "%s takes no reference pictures. Edit with FLUX.2-klein, FLUX.1 Kontext or "
                        "Qwen-Image 2.1, or use image to image.",
                        m->networks.title);
    if (variant_reference_refusal(m))
        return err_fail(err, GESSO_UNSUPPORTED, "%s %s takes no reference pictures: %s", m->networks.title,
                        m->settings->variant, variant_reference_refusal(m));
    return GESSO_OK;
}

/* Front ends name a tower whatever the job, so a bad one fails only the jobs that need it. */
gesso_status opened_model_add_tower(gesso_model *m, gesso_error *err)
{
    if (m->tower_path && !m->tower) {
        ckpt *file;
        TRY(files_open(m->runtime, m->tower_path, m->maps_files, &file, err));
        gesso_status status = model_add_tower(&m->runtime->heap, file, &m->networks, err);
        if (status == GESSO_OK)
            m->tower = file;
        else
            files_close(m->runtime, file);
        return status;
    }
    if (!m->networks.tower.file)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "%s: this text encoder has no vision tower to see references with. Name the tower's "
                        "file, usually mmproj-*.gguf, with `vision_tower`.",
                        ckpt_path(model_file(&m->networks, MODEL_ENCODER)));
    return GESSO_OK;
}

gesso_status opened_model_will_see(gesso_model *m, const gesso_image *pictures, size_t count,
                                   gesso_error *err)
{
    if (count == 0)
        return GESSO_OK;
    if (!m->networks.editing.to_encoder || count > MODEL_MAX_REFERENCES)
        return err_fail(err, GESSO_UNSUPPORTED, "the text encoder of %s sees %s", m->networks.title,
                        m->networks.editing.to_encoder ? "at most 16 pictures" : "no pictures");
    size_t tokens = 0;
    for (size_t i = 0; i < count && tokens <= MODEL_MAX_SEEN_TOKENS; i++)
        tokens +=
            (size_t)(pictures[i].width / MODEL_SEEN_CELL) * (size_t)(pictures[i].height / MODEL_SEEN_CELL);
    if (tokens > MODEL_MAX_SEEN_TOKENS)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "the references make at least %zu tokens for the text encoder, and the limit is "
                        "%d. Use fewer or smaller ones.",
                        tokens, MODEL_MAX_SEEN_TOKENS);
    return opened_model_add_tower(m, err);
}

bool opened_models_share_latents(const gesso_model *a, const gesso_model *b)
{
    const model *x = &a->networks, *y = &b->networks;
    bool same = x->channels == y->channels && x->cell == y->cell;
    for (int c = 0; same && c < x->channels; c++)
        same = x->mean[c] == y->mean[c] && x->deviation[c] == y->deviation[c];
    return same;
}

gesso_status opened_model_check_files(const gesso_model *m, file_check *check, gesso_error *err)
{
    for (size_t i = 0; i < m->parts.owned_count; i++)
        TRY(files_check(m->parts.owned[i], check, err));
    for (const model_control *c = m->controls; c; c = c->next) {
        TRY(files_check(c->users > 0 ? c->file : NULL, check, err));
        TRY(files_check(c->users > 0 ? c->eye : NULL, check, err));
    }
    return files_check(m->tower, check, err);
}

/* ---- The description. docs/library.md lists its members ---- */

static json_t *describe_part(const gesso_model *m, const char *name, model_role role, const ckpt *file)
{
    const be_info *info = &m->devices[role]->run.be->info;
    return json_pack("{ss so ss so sI sI sI ss}", "role", name, "path", json_text(ckpt_path(file)), "device",
                     info->name, "device_description", json_text(info->description), "device_bytes",
                     (json_int_t)info->total_bytes, "device_overhead_bytes", (json_int_t)info->overhead_bytes,
                     "device_max_buffer_bytes", (json_int_t)info->max_buffer_bytes, "compute_type",
                     dt_name(opened_model_graph_options(m, role, 0).compute));
}

/* The three roles come first. CLIP is the text encoder of a model that has no other. */
static json_t *describe_parts(const gesso_model *m)
{
    json_t *parts = json_array();
    int first_clip = m->parts.files[MODEL_CLIP_L] ? MODEL_CLIP_L : MODEL_CLIP_G;
    for (int part = 0; part < MODEL_PARTS; part++) {
        model_role role = part < MODEL_ROLES ? (model_role)part : MODEL_ENCODER;
        const ckpt *file = part < MODEL_ROLES ? model_file(&m->networks, role) : m->parts.files[part];
        if (file && (part != first_clip || m->parts.files[MODEL_ENCODER]))
            json_push(&parts, describe_part(m, model_role_name(part), role, file));
    }
    return parts;
}

gesso_status gesso_model_describe(const gesso_model *opened, char **json, gesso_error *err)
{
    if (opened->kind == OPENED_VISION)
        return json_finish(
            json_pack("{ss ss si sb s[o]}", "family", opened->vision.family, "title", opened->vision.title,
                      "classes", opened->vision.classes, "outlines", opened->vision.prototypes > 0, "parts",
                      describe_part(opened, "vision", MODEL_AUTOENCODER, opened->parts.owned[0])),
            json, err);
    if (opened->kind == OPENED_UPSCALER)
        return json_finish(
            json_pack("{ss si s[o]}", "family", "esrgan", "factor", opened->upscaler.factor, "parts",
                      describe_part(opened, "upscaler", MODEL_AUTOENCODER, opened->parts.owned[0])),
            json, err);
    const model *m = &opened->networks;
    const char *prediction = !m->is_diffusion ? "flow" : m->predicts_v ? "v" : "eps";
    return json_finish(
        json_pack("{ss ss ss ss? ss ss? si sb sb sb so so ss ss}", "family", m->name, "title", m->title,
                  "variant", opened->settings->variant, "variant_source", opened->variant_source,
                  "prediction", prediction, "prediction_source", opened->prediction_source, "size_multiple",
                  m->size_multiple, "paints_alpha", model_has_alpha(m), "is_for_inpainting",
                  m->input == INPUT_MASKED || m->input == INPUT_FILLED, "takes_references",
                  m->reference_pixels > 0 && !m->edits_by_adapter && !variant_reference_refusal(opened),
                  "parts", describe_parts(opened), "advice",
                  json_text(opened->devices[MODEL_DENOISER]->choice.advice), "sd_cpp_predictions",
                  model_peer_names_of(m).predictions, "sd_cpp_vae_formats",
                  model_peer_names_of(m).vae_formats),
        json, err);
}
