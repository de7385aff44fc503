/* Recognises controls by their tensors, and checks that they suit a model. */
#include "models/open.h"
#include "models/controls/kinds.h"

#include <stdarg.h>
#include <stdio.h>

static const control_kind *const kinds[] = {&flux_controlnet_kind, &unet_controlnet_kind, &ip_adapter_kind,
                                            &redux_kind,           &z_image_fun_kind,     &qwen_fun_kind,
                                            &lllite_unet_kind,     &lllite_dit_kind,      &fooocus_kind};

const char *control_type_name(int index)
{
    static const char *const names[] = {"pose",   "depth",    "scribble", "canny",
                                        "normal", "segments", "tile",     "repaint"};
    return index >= 0 && index < (int)COUNT(names) ? names[index] : NULL;
}

layer_name layer_named(const char *format, ...)
{
    layer_name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}

static const control_kind *find_kind(const ckpt *file, source *found)
{
    *found = (source){.file = file};
    for (size_t i = 0; i < COUNT(kinds); i++)
        if (kinds[i]->is_it ? kinds[i]->is_it(file) : source_detect(file, &kinds[i]->network, found))
            return kinds[i];
    return NULL;
}

const char *control_recognise(const ckpt *file)
{
    source own, denoiser;
    const control_kind *kind = find_kind(file, &own);
    const bool has_model_too =
        kind && open_find_family(file, MODEL_DENOISER, &denoiser) && strcmp(denoiser.prefix, own.prefix) != 0;
    return kind && !has_model_too ? kind->network.title : NULL;
}

gesso_status control_check_file(const ckpt *file, gesso_error *err)
{
    source found;
    const control_kind *kind = find_kind(file, &found);
    graph g = {0}; /* only for its error */
    if (kind && kind->check)
        kind->check((g_scope){.g = &g, .src = &found});
    return graph_finish(&g, err);
}

bool control_needs_eye(const ckpt *file)
{
    const control_kind *kind = find_kind(file, &(source){0});
    return kind == &ip_adapter_kind || kind == &redux_kind;
}

const char *control_companion(const ckpt *file)
{
    const control_kind *kind = find_kind(file, &(source){0});
    return kind ? kind->companion : NULL;
}

void control_refuse_model(g_scope s, const control *c, const model *m, const char *made_for)
{
    g_fail(s, "this %s is for %s, but the model is %s", c->title, made_for, m->title);
}

bool control_has_plane(const control *c, control_plane plane)
{
    for (size_t i = 0; i < COUNT(c->planes); i++)
        if (c->planes[i] == plane)
            return true;
    return false;
}

gesso_status control_check_type(const control *c, control_type type, gesso_error *err)
{
    if (c->types == 0 || (type != CONTROL_UNTYPED && c->types & 1U << type))
        return GESSO_OK;
    char known[128] = "";
    for (int i = 0; control_type_name(i); i++)
        if (c->types & 1U << i)
            snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", *known ? ", " : "",
                     control_type_name(i));
    return err_fail(err, GESSO_BAD_ARGUMENT,
                    "%s: this is a union ControlNet, which must be told what its picture shows. "
                    "`control_type` is one of: %s.",
                    ckpt_path(c->net.file), known);
}

/* ---- A model's own channels ---- */

static gesso_status open_own_channels(const model *m, control *c, gesso_error *err)
{
    static const control by_input[] = {
        [INPUT_MASKED] = {.title = "inpainting input", .planes = {PLANE_REPAINT, PLANE_MASKED}},
        [INPUT_FILLED] = {.title = "inpainting input", .planes = {PLANE_MASKED, PLANE_REPAINT_PIXELS}},
        [INPUT_HINT] = {.title = "control input", .planes = {PLANE_HINT}},
    };
    if (m->input == INPUT_PLAIN)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "this %s model takes no picture of its own. Name a ControlNet with `control_net`.",
                        m->title);
    *c = by_input[m->input];
    c->reading = READS_LATENTS;
    c->is_input = c->lacks_reach = true;
    c->feature_cols = m->input_cols;
    return GESSO_OK;
}

/* ---- Files ---- */

static gesso_status refuse_file(const ckpt *file, gesso_error *err)
{
    err_set(err, GESSO_BAD_FILE, "%s: this is not a ControlNet or an image prompt that Gesso runs",
            ckpt_path(file));
    const char *seems = clues_of_stranger(file);
    if (model_recognise(file, MODEL_DENOISER))
        err_advise(err, "It is a whole %s model.", model_recognise(file, MODEL_DENOISER));
    else if (seems)
        err_advise(err, "It seems to be %s.", seems);
    return GESSO_BAD_FILE;
}

static gesso_status build_features(const model *m, control *c, const control_use *use, graph *g,
                                   gesso_error *err)
{
    if (c->reading == READS_LATENTS) {
        for (size_t i = 0; i < COUNT(c->planes); i++)
            c->feature_cols +=
                (int64_t)control_plane_channels(m, c->planes[i]) * m->family->patch * m->family->patch;
        return GESSO_OK;
    }
    control_features_graph(use, g, (model_size){1, 1});
    TRY(graph_finish(g, err));
    const graph_buffer *features = &g->buffers[graph_port(g, "features", 0)];
    c->feature_rows = features->rows;
    c->feature_cols = features->cols;
    graph_clear(g);
    return GESSO_OK;
}

/* Building its graphs once reaches every tensor. */
static gesso_status check_graphs(const model *m, control *c, graph *g, model_prompt *p, gesso_error *err)
{
    c->kind->open((g_scope){.g = g, .src = &c->net}, m, c);
    TRY(graph_finish(g, err));
    control_use use = {c, .strength = 1};
    while (c->types != 0 && !(c->types & 1U << use.type))
        use.type++;
    TRY(build_features(m, c, &use, g, err));
    TRY(model_tokenize(m, g->heap, &(model_text){.text = ""}, p, err));
    const model_canvas canvas = {
        {m->size_multiple, m->size_multiple}, .controls = {&use}, .control_count = 1};
    model_step_graph(m, g, canvas, p, 1);
    TRY(graph_finish(g, err));
    return unread_check(&(model){.title = c->title}, &c->net, err);
}

static gesso_status open_eye_alone(mem_heap *heap, const model *m, control *c, gesso_error *err)
{
    graph g = {.heap = heap};
    c->kind = &clip_summary_kind;
    c->title = c->kind->network.title;
    clip_vision_open((g_scope){.g = &g, .src = &c->eye}, c, false);
    gesso_status status = graph_finish(&g, err);
    if (status == GESSO_OK)
        status = build_features(m, c, &(control_use){c, .strength = 1}, &g, err);
    graph_clear(&g);
    return status;
}

gesso_status control_open(mem_heap *heap, const model *m, const ckpt *file, const ckpt *eye, control *c,
                          gesso_error *err)
{
    *c = (control){.reach_levels = 1, .eye.file = eye};
    if (!file && eye)
        return open_eye_alone(heap, m, c, err);
    if (!file)
        return open_own_channels(m, c, err);
    if (!(c->kind = find_kind(file, &c->net)))
        return refuse_file(file, err);
    TRY(control_check_file(file, err));
    c->title = c->kind->network.title;
    if (!(c->net.found = mem_alloc(heap, ckpt_count(file), sizeof *c->net.found)))
        return err_no_memory(err);
    graph g = {.heap = heap};
    model_prompt p = {0};
    gesso_status status = check_graphs(m, c, &g, &p, err);
    model_prompt_clear(&p);
    graph_clear(&g);
    mem_free(c->net.found);
    c->net.found = NULL;
    return status;
}

void control_clear(control *c)
{
    mem_free(c->patches.items);
    mem_free(c->changes.items);
    *c = (control){0};
}
