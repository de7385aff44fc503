/* Recognises networks by their tensors, and checks that they make a model. */
#include "models/open.h"

#include "models/control.h"

#include <stdio.h>

static const family *const families[] = {
    &klein_family,   &anima_family, &krea2_family, &sdxl_family,         &sd1_family,
    &z_image_family, &flux1_family, &flux3_family, &qwen_image_2_family, &sdxl_refiner_family};

enum { SDXL_CONTEXT_WIDTH = 2048, MOST_CLIPS = 4 };

const family *open_family(size_t index)
{
    return index < COUNT(families) ? families[index] : NULL;
}

const char *model_role_name(int part)
{
    static const char *const names[MODEL_PARTS] = {"diffusion model", "text encoder", "autoencoder",
                                                   "CLIP-L text encoder", "CLIP-G text encoder"};
    return names[part];
}

/* NULL if the family has no such part. */
static const network *network_of(const family *f, int part)
{
    switch (part) {
    case MODEL_DENOISER: return &f->denoiser;
    case MODEL_ENCODER: return f->reader->encoder;
    case MODEL_AUTOENCODER: return &f->autoencoder->network;
    case MODEL_CLIP_L: return f->reader->clips & READS_CLIP_L ? &clip_network : NULL;
    default: return f->reader->clips & READS_CLIP_G ? &clip_network : NULL;
    }
}

/* 0 if the network lacks the layer that takes them. */
static int64_t features_taken(const family *f, const source *net)
{
    char name[SOURCE_NAME_BYTES];
    snprintf(name, sizeof name, "%s.weight", f->features_layer);
    const ckpt_tensor *taker = source_find(net, name);
    return taker && taker->rank == 2 ? taker->shape[1] : 0;
}

/* The two CLIPs have the same tensors. Side by side they make SDXL's context, of which CLIP-G's is the larger
 * share. Its refiner's context is CLIP-G's alone. `denoiser` may be NULL. */
static bool find_clip(const family *f, const source *denoiser, const ckpt *file, int part, source *found)
{
    int64_t taken = denoiser && f->reader->clips & READS_CLIP_G ? features_taken(f, denoiser) : 0;
    int64_t widest_l = taken == 0                        ? SDXL_CONTEXT_WIDTH / 2
                       : f->reader->clips & READS_CLIP_L ? taken / 2
                                                         : taken - 1;
    for (int i = 0; i < MOST_CLIPS && source_detect_next(file, &clip_network, i, found); i++)
        if ((clip_width(found) > widest_l) == (part == MODEL_CLIP_G))
            return true;
    return false;
}

bool open_find_part(const family *f, const source *denoiser, const ckpt *file, int part, source *found)
{
    const network *net = network_of(f, part);
    return net == &clip_network ? find_clip(f, denoiser, file, part, found)
                                : net && source_detect(file, net, found);
}

const family *open_find_family(const ckpt *file, int part, source *found)
{
    for (size_t i = 0; file && i < COUNT(families); i++)
        if (open_find_part(families[i], NULL, file, part, found))
            return families[i];
    return NULL;
}

const char *model_recognise(const ckpt *file, int part)
{
    const family *f = open_find_family(file, part, &(source){0});
    return f ? network_of(f, part)->title : NULL;
}

int64_t model_encoder_width(const ckpt *denoiser)
{
    source taker;
    const family *f = open_find_family(denoiser, MODEL_DENOISER, &taker);
    if (!f || f->features_taps == 0 || (f->adapter && !source_detect(denoiser, f->adapter, &taker)))
        return 0;
    return features_taken(f, &taker) / f->features_taps;
}

bool model_needs(const ckpt *denoiser, int part)
{
    const family *f = open_find_family(denoiser, MODEL_DENOISER, &(source){0});
    return f ? network_of(f, part) != NULL : part < MODEL_ROLES;
}

bool model_could_use(const ckpt *denoiser, const ckpt *file, int part)
{
    source own;
    const family *f = open_find_family(denoiser, MODEL_DENOISER, &own);
    return f ? open_find_part(f, &own, file, part, &(source){0})
             : part < MODEL_ROLES && model_recognise(file, part);
}

const ckpt *model_file(const model *m, model_role role)
{
    int clip = m->parts[MODEL_CLIP_L].file ? MODEL_CLIP_L : MODEL_CLIP_G;
    return m->parts[m->parts[role].file ? (int)role : clip].file;
}

const char *model_adapter_folder(const ckpt *denoiser)
{
    source unused;
    const family *f = open_find_family(denoiser, MODEL_DENOISER, &unused);
    return f && f->adapter && !source_detect(denoiser, f->adapter, &unused) ? f->adapter_folder : NULL;
}

typedef struct part_title {
    char text[96];
} part_title;

static part_title title_of(const char *network_title, int part)
{
    part_title t;
    bool in_name = part >= MODEL_ROLES;
    snprintf(t.text, sizeof t.text, "%s%s%s", in_name ? "" : network_title, in_name ? "" : " ",
             model_role_name(part));
    return t;
}

/* Says what the file is instead. `f` is NULL if it was to be the denoiser. */
static gesso_status refuse_file(const ckpt *file, int part, const family *f, gesso_error *err)
{
    if (f)
        err_set(err, GESSO_BAD_FILE, "%s: this is not the %s that %s needs", ckpt_path(file),
                title_of(network_of(f, part)->title, part).text, f->denoiser.title);
    else
        err_set(err, GESSO_BAD_FILE, "%s: this is not a diffusion model that Gesso runs", ckpt_path(file));
    for (int other = 0; other < MODEL_PARTS; other++) {
        const char *title = model_recognise(file, other);
        if (title) {
            err_advise(err, "It holds the %s%s.", title_of(title, other).text,
                       other == part ? "" : "; check which file goes with which option");
            return GESSO_BAD_FILE;
        }
    }
    const char *stranger = clues_of_stranger(file);
    if (stranger)
        err_advise(err, "It seems to be %s.", stranger);
    for (size_t i = 0; !f && !stranger && i < COUNT(families); i++)
        err_advise(err, "It is not %s, having no tensor '%s'.", families[i]->denoiser.title,
                   families[i]->denoiser.markers[0]);
    return GESSO_BAD_FILE;
}

/* The family's `check` has refused other widths. */
static void find_input(model *m, g_scope s)
{
    const family *f = m->family;
    const int64_t area = (int64_t)f->patch * f->patch, own = m->channels * area;
    m->input_cols = f->input_layer ? MAX(g_ins(s, f->input_layer) - own, 0) : 0;
    if (m->input_cols == 0)
        return;
    m->input = m->input_cols == own ? INPUT_HINT : m->input_cols == own + area ? INPUT_MASKED : INPUT_FILLED;
    m->reference_pixels = 0;
}

static gesso_status check_parts(model *m, graph *g, gesso_error *err)
{
    const family *f = m->family;
    f->reader->check(m, g);
    f->autoencoder->read_statistics((g_scope){.g = g, .src = &m->parts[MODEL_AUTOENCODER]}, m);
    m->time_cols = g_ins((g_scope){.g = g, .src = &m->parts[MODEL_DENOISER]}, f->time_layer);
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

gesso_status open_check_decoder(const model *m, graph *g, gesso_error *err)
{
    model_decode_graph(m, g, (model_size){m->size_multiple, m->size_multiple}, false);
    return finish(g, NULL, NULL, err);
}

static gesso_status build_denoiser(model *m, graph *g, const model_prompt *p, gesso_error *err)
{
    model_size size = {m->size_multiple, m->size_multiple};
    find_input(m, (g_scope){.g = g, .src = &m->parts[MODEL_DENOISER]});
    model_prompt_graph(m, g, p);
    TRY(finish(g, "context", &m->context_cols, err));
    model_time_graph(m, g, 1);
    TRY(finish(g, "modulation", &m->modulation_cols, err));
    model_step_graph(m, g, (model_canvas){size, &size, .reference_count = m->reference_pixels > 0}, p, 1);
    TRY(finish(g, NULL, NULL, err));
    TRY(unread_check(m, &m->parts[MODEL_DENOISER], err));
    return unread_check(m, &m->adapter, err);
}

gesso_status open_check_denoiser(model *m, graph *g, const model_prompt *p, gesso_error *err)
{
    source *net = &m->parts[MODEL_DENOISER];
    size_t own = ckpt_count(net->file),
           apart = m->adapter.file == net->file ? 0 : ckpt_count(m->adapter.file);
    net->found = mem_alloc(g->heap, own + apart, sizeof *net->found);
    if (!net->found)
        return err_no_memory(err);
    m->adapter.found = net->found + (apart > 0 ? own : 0);
    gesso_status status = build_denoiser(m, g, p, err);
    mem_free(net->found);
    net->found = m->adapter.found = NULL;
    return status;
}

/* Many SDXL checkpoints have NaN there, as they were trained without that layer. */
static gesso_status check_last_clip_layer(model *m, gesso_error *err)
{
    const source *clip = &m->parts[MODEL_CLIP_L];
    int64_t layers = clip->file && !m->family->reader->encoder ? source_count(clip, "encoder.layers") : 0;
    if (layers < 2)
        return GESSO_OK;
    char name[SOURCE_NAME_BYTES], start[SOURCE_NAME_BYTES];
    snprintf(name, sizeof name, "encoder.layers.%d.", (int)layers - 1);
    source_spell(clip, name, start);
    bool is_finite = true;
    for (size_t i = 0; i < ckpt_count(clip->file) && is_finite; i++) {
        const ckpt_tensor *t = ckpt_at(clip->file, i);
        if (util_starts_with(t->name, start) && !t->refusal)
            TRY(ckpt_is_finite(t, &is_finite, err));
    }
    m->clip_ends_in_nan = !is_finite;
    return GESSO_OK;
}

static gesso_status check_graphs(model *m, graph *g, model_prompt *p, gesso_error *err)
{
    TRY(check_parts(m, g, err));
    TRY(check_last_clip_layer(m, err));
    TRY(model_tokenize(m, g->heap, &(model_text){.text = ""}, p, err));
    model_encode_graph(m, g, p);
    TRY(finish(g, "encoded", &m->encoded_cols, err));
    TRY(open_check_decoder(m, g, err));
    return open_check_denoiser(m, g, p, err);
}

static gesso_status find_parts(const ckpt *const files[MODEL_PARTS], model *m, gesso_error *err)
{
    const family *f = m->family;
    for (int part = MODEL_ENCODER; part < MODEL_PARTS; part++) {
        if (files[part] && !network_of(f, part))
            return err_fail(err, GESSO_BAD_ARGUMENT, "%s: %s takes no %s. %s", ckpt_path(files[part]),
                            m->title, part == MODEL_ENCODER ? "such text encoder" : model_role_name(part),
                            f->encoder_advice);
        if (files[part] && !open_find_part(f, &m->parts[MODEL_DENOISER], files[part], part, &m->parts[part]))
            return refuse_file(files[part], part, f, err);
    }
    return GESSO_OK;
}

gesso_status model_check_denoiser(const ckpt *file, gesso_error *err)
{
    source found;
    const family *f = open_find_family(file, MODEL_DENOISER, &found);
    graph g = {0}; /* only for its error */
    if (control_recognise(file))
        return err_fail(err, GESSO_BAD_FILE, "%s: this %s is no model, but steers one. Give it as `%s`.",
                        ckpt_path(file), control_recognise(file),
                        control_needs_eye(file) ? "ip_adapter" : "control_net");
    if (f && f->check)
        f->check((g_scope){.g = &g, .src = &found});
    const char *other = f ? clues_of_other_model(file) : NULL;
    if (other)
        g_fail((g_scope){.g = &g, .src = &found}, "this is %s, which Gesso does not run", other);
    return graph_finish(&g, err);
}

void open_start(const family *f, model *m)
{
    *m = (model){.family = f, .name = f->name, .title = f->denoiser.title};
    m->cell = autoencoder_cell(f->autoencoder) * f->autoencoder->pack;
    m->size_multiple = MAX(f->size_multiple, m->cell);
    m->reference_pixels = f->reference_pixels;
    m->editing = f->editing;
    m->editing.to_denoiser = true;
    m->edits_by_adapter = f->edits_by_adapter;
    m->colours = f->autoencoder->colours;
    m->is_diffusion = f->is_diffusion;
    m->aligned_steps = f->aligned_steps;
}

gesso_status model_open(mem_heap *heap, const ckpt *const files[MODEL_PARTS], const ckpt *adapter, model *m,
                        gesso_error *err)
{
    source denoiser;
    const family *f = open_find_family(files[MODEL_DENOISER], MODEL_DENOISER, &denoiser);
    if (!f)
        return refuse_file(files[MODEL_DENOISER], MODEL_DENOISER, NULL, err);
    open_start(f, m);
    m->parts[MODEL_DENOISER] = denoiser;
    TRY(find_parts(files, m, err));
    if (f->editing.to_encoder) /* its tensors are checked when a job needs them */
        source_detect(files[MODEL_ENCODER], &vision_network, &m->tower);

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

bool model_shares_scale(const model *m)
{
    return m->family->autoencoder->pack > 1;
}

gesso_status model_open_autoencoder(mem_heap *heap, const ckpt *file, model *m, gesso_error *err)
{
    source found;
    const family *f = open_find_family(file, MODEL_AUTOENCODER, &found);
    if (!f)
        return err_fail(err, GESSO_BAD_FILE, "%s: it holds no autoencoder that Gesso knows", ckpt_path(file));
    open_start(f, m);
    m->title = f->autoencoder->network.title;
    m->size_multiple = m->cell;
    m->parts[MODEL_AUTOENCODER] = found;
    graph g = {.heap = heap};
    f->autoencoder->read_statistics((g_scope){.g = &g, .src = &found}, m);
    for (int c = 0; c < m->channels && !model_shares_scale(m); c++) {
        m->mean[c] = 0;
        m->deviation[c] = 1;
    }
    gesso_status status = open_check_decoder(m, &g, err);
    graph_clear(&g);
    return status;
}

model_outline model_outline_of(const ckpt *denoiser)
{
    source net;
    const family *f = open_find_family(denoiser, MODEL_DENOISER, &net);
    if (!f)
        return (model_outline){0};
    return (model_outline){f->name,
                           f->denoiser.title,
                           f->is_diffusion,
                           ckpt_find(denoiser, "v_pred") || source_find(&net, "v_pred"),
                           ckpt_find(denoiser, "ztsnr") || source_find(&net, "ztsnr"),
                           f->variant_marker && source_find(&net, f->variant_marker)};
}

gesso_status model_add_tiny(mem_heap *heap, const ckpt *file, model *m, gesso_error *err)
{
    if (!m->family->autoencoder->tiny)
        return err_fail(err, GESSO_UNSUPPORTED,
                        "%s: Gesso runs no tiny autoencoder for %s. Leave out `tiny_autoencoder`.",
                        ckpt_path(file), m->title);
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

const char *model_recognise_tower(const ckpt *file)
{
    bool is_alone =
        source_detect(file, &vision_network, &(source){0}) && !model_recognise(file, MODEL_ENCODER);
    return is_alone ? vision_network.title : NULL;
}

gesso_status model_add_tower(mem_heap *heap, const ckpt *file, model *m, gesso_error *err)
{
    static const uint8_t black[3 * MODEL_SEEN_CELL * MODEL_SEEN_CELL];
    static const gesso_image picture = {MODEL_SEEN_CELL, MODEL_SEEN_CELL, 3, black};
    source found, before = m->tower;
    if (!source_detect(file, &vision_network, &found))
        return err_fail(err, GESSO_BAD_FILE, "%s: this is not Qwen3-VL's vision tower. %s", ckpt_path(file),
                        m->family->encoder_advice);
    m->tower = found;
    graph g = {.heap = heap};
    model_prompt p;
    gesso_status status =
        model_tokenize(m, heap, &(model_text){.text = "", .pictures = &picture, .picture_count = 1}, &p, err);
    if (status == GESSO_OK) {
        model_encode_graph(m, &g, &p);
        status = graph_finish(&g, err);
    }
    if (status != GESSO_OK)
        m->tower = before;
    model_prompt_clear(&p);
    graph_clear(&g);
    return status;
}
