/* Recognises networks by their tensors, and checks that three of them make a model. */
#include "models/family.h"

static const family *const families[] = {&klein_family, &anima_family, &krea2_family};

const char *model_role_name(model_role role)
{
    return role == MODEL_DENOISER  ? "diffusion model"
           : role == MODEL_ENCODER ? "text encoder"
                                   : "autoencoder";
}

static const network *network_of(const family *f, model_role role)
{
    return role == MODEL_DENOISER  ? &f->denoiser
           : role == MODEL_ENCODER ? &qwen3_network
                                   : &f->autoencoder->network;
}

/* The first family that could use the file in this role. */
static const family *find_family(const ckpt *file, model_role role)
{
    source unused;
    for (size_t i = 0; i < COUNT(families); i++)
        if (source_detect(file, network_of(families[i], role), &unused))
            return families[i];
    return NULL;
}

const char *model_recognise(const ckpt *file, model_role role)
{
    const family *f = find_family(file, role);
    return f ? network_of(f, role)->title : NULL;
}

const char *model_adapter_folder(const ckpt *denoiser)
{
    const family *f = find_family(denoiser, MODEL_DENOISER);
    source unused;
    return f && f->adapter && !source_detect(denoiser, f->adapter, &unused) ? f->adapter_folder : NULL;
}

/* Says what the file is instead. `f` is NULL if it was to be the denoiser. */
static gesso_status refuse_file(const ckpt *file, model_role role, const family *f, gesso_error *err)
{
    if (f)
        err_set(err, GESSO_BAD_FILE, "%s: this is not the %s %s that %s needs", ckpt_path(file),
                network_of(f, role)->title, model_role_name(role), f->denoiser.title);
    else
        err_set(err, GESSO_BAD_FILE, "%s: this is not a diffusion model that Gesso runs", ckpt_path(file));
    for (model_role other = 0; other < MODEL_ROLES; other++) {
        const char *title = model_recognise(file, other);
        if (title) {
            err_advise(err, "It holds the %s %s%s.", title, model_role_name(other),
                       other == role ? "" : "; check which file goes with which option");
            return GESSO_BAD_FILE;
        }
    }
    for (size_t i = 0; !f && i < COUNT(families); i++)
        err_advise(err, "It is not %s, having no tensor '%s'.", families[i]->denoiser.title,
                   families[i]->denoiser.markers[0]);
    return GESSO_BAD_FILE;
}

static gesso_status check_encoder(const model *m, graph *g, gesso_error *err)
{
    const family *f = m->family;
    g_scope encoder = {.g = g, .src = &m->parts[MODEL_ENCODER]}, adapter = {.g = g, .src = &m->adapter};
    int64_t width = qwen3_width(encoder), features = g_ins(adapter, f->features_layer);
    const ckpt_tensor *taker = g_sized_by(adapter, f->features_layer, (g_value){0}).origin;
    TRY(graph_finish(g, err));
    if (width * f->features_taps != features)
        g_fail(encoder,
               "the wrong text encoder: it gives %lld features, but tensor '%s' of %s takes %lld. %s",
               (long long)width * f->features_taps, taker->name, taker->path, (long long)features,
               f->encoder_advice);
    else if (!f->encoder.from_vl && qwen3_has_vision(encoder.src->file))
        g_fail(encoder, "the wrong text encoder: this is Qwen3-VL. %s", f->encoder_advice);
    return graph_finish(g, err);
}

static gesso_status check_autoencoder(model *m, graph *g, gesso_error *err)
{
    m->family->autoencoder->read_statistics((g_scope){.g = g, .src = &m->parts[MODEL_AUTOENCODER]}, m);
    return graph_finish(g, err);
}

/* Notes the width of the graph's output, if it has one of that name, and empties the graph. */
static gesso_status finish(graph *g, const char *output, int64_t *cols, gesso_error *err)
{
    TRY(graph_finish(g, err));
    if (output)
        *cols = g->buffers[graph_port(g, output, 0)].cols;
    graph_clear(g);
    return GESSO_OK;
}

/* Building each graph once reaches every tensor. */
static gesso_status check_graphs(model *m, graph *g, model_prompt *p, gesso_error *err)
{
    model_size size = {m->size_multiple, m->size_multiple};
    TRY(check_encoder(m, g, err));
    TRY(check_autoencoder(m, g, err));
    TRY(model_tokenize(m, g->heap, "", false, p, err));
    model_encode_graph(m, g, p);
    TRY(finish(g, "encoded", &m->encoded_cols, err));
    model_prompt_graph(m, g, p);
    TRY(finish(g, "context", &m->context_cols, err));
    model_time_graph(m, g, 1);
    TRY(finish(g, "modulation", &m->modulation_cols, err));
    model_decode_graph(m, g, size, false);
    TRY(finish(g, NULL, NULL, err));
    model_step_graph(m, g, (model_canvas){.size = size}, p, 1);
    return finish(g, NULL, NULL, err);
}

gesso_status model_open(mem_heap *heap, const ckpt *const files[MODEL_ROLES], const ckpt *adapter, model *m,
                        gesso_error *err)
{
    const family *f = find_family(files[MODEL_DENOISER], MODEL_DENOISER);
    if (!f)
        return refuse_file(files[MODEL_DENOISER], MODEL_DENOISER, NULL, err);
    *m = (model){.family = f, .name = f->name, .title = f->denoiser.title};
    m->size_multiple = 8 * f->autoencoder->pack;
    m->reference_pixels = f->reference_pixels;
    m->colours = f->autoencoder->colours;
    for (model_role role = 0; role < MODEL_ROLES; role++)
        if (!source_detect(files[role], network_of(f, role), &m->parts[role]))
            return refuse_file(files[role], role, f, err);

    m->adapter = m->parts[MODEL_DENOISER];
    adapter = adapter ? adapter : files[MODEL_DENOISER];
    if (f->adapter && !source_detect(adapter, f->adapter, &m->adapter))
        return err_fail(err, GESSO_BAD_FILE, "%s: %s is missing: no tensor's name ends in '%s'",
                        ckpt_path(adapter), f->adapter->title, f->adapter->markers[0]);

    graph g = {.heap = heap};
    model_prompt p = {0};
    gesso_status status = check_graphs(m, &g, &p, err);
    model_prompt_clear(&p);
    graph_clear(&g);
    return status;
}

gesso_status model_add_tiny(mem_heap *heap, const ckpt *file, model *m, gesso_error *err)
{
    const network *wanted = &m->family->autoencoder->tiny->network;
    graph g = {.heap = heap};
    if (source_detect(file, wanted, &m->tiny))
        model_decode_graph(m, &g, (model_size){m->size_multiple, m->size_multiple}, true);
    else
        err_set(&g.error, GESSO_BAD_FILE, "%s: this holds no tiny decoder for this model", ckpt_path(file));
    gesso_status status = graph_finish(&g, err);
    if (status == GESSO_BAD_FILE)
        err_advise(err, "%s takes %s.", m->title, wanted->title);
    graph_clear(&g);
    return status;
}
