/* From a request to a job. */
#include "engine/engine.h"

void compose_add_model(composer *c, pass *p, const pass *before)
{
    const gesso_request *r = &c->request;
    bool has_same_loras = before && before->opened == p->opened && before->loras.count == p->loras.count;
    for (int i = 0; has_same_loras && i < p->loras.count; i++) {
        const lora_request *a = &before->loras.items[i], *b = &p->loras.items[i];
        has_same_loras = strcmp(a->path, b->path) == 0 && a->denoiser_strength == b->denoiser_strength &&
                         a->encoder_strength == b->encoder_strength;
    }
    if (has_same_loras) {
        p->model = before->model;
    } else {
        p->model = gesso_workflow_model(c->workflow, p->opened);
        for (const lora_request *l = p->loras.items; l < p->loras.items + p->loras.count; l++)
            p->model = ADD_NODE(c, "lora", {"model", .value = p->model}, {"path", .text = l->path},
                                {"strength", .number = l->denoiser_strength},
                                {"encoder_strength", .number = l->encoder_strength});
        if (r->seamless_x || r->seamless_y)
            p->model = ADD_NODE(c, "seamless", {"model", .value = p->model},
                                {"x", .number = r->seamless_x != 0}, {"y", .number = r->seamless_y != 0});
    }
}

/* Gives the pass its model, its references and its conditionings. */
static gesso_status add_inputs(composer *c, pass *p, const pass *before, gesso_error *err)
{
    compose_add_model(c, p, before);
    if (before && before->opened == p->opened)
        p->references = before->references;
    else
        TRY(references_add(c, p, err));
    return prompts_add(c, p, err);
}

static gesso_status add_upscaling(composer *c, picture_value *picture, gesso_error *err)
{
    const gesso_request *r = &c->request;
    gesso_model *opened;
    if (!r->upscale_model)
        return GESSO_OK;
    TRY(engine_find_model(c->engine, r->upscale_model, OPENED_UPSCALER, &opened, err));
    c->workflow->fallback_picture = picture->value;
    c->workflow->fallback_image = picture_in_srgb(c, *picture, false).value;
    const gesso_value upscaler = gesso_workflow_model(c->workflow, opened);
    for (int i = 0; i < r->upscale_repeats; i++)
        picture->value =
            ADD_NODE(c, "upscale", {"upscaler", .value = upscaler}, {"picture", .value = picture->value});
    return GESSO_OK;
}

static gesso_status add_nodes(composer *c, bool only_prompts, gesso_error *err)
{
    pass *const passes[] = {&c->first, &c->second, &c->refiner};
    TRY(request_check(c, err));
    TRY(passes_choose(c, err));
    TRY(canvas_add(c, err));
    const pass *before = NULL;
    for (size_t i = 0; i < COUNT(passes); i++) {
        if (!passes[i]->opened)
            continue;
        TRY(add_inputs(c, passes[i], before, err));
        if (!only_prompts)
            TRY(controls_add(c, passes[i], err));
        before = passes[i];
        if (only_prompts)
            gesso_workflow_keep(c->workflow, passes[i]->positive);
        if (only_prompts && passes[i]->negative.id)
            gesso_workflow_keep(c->workflow, passes[i]->negative);
    }
    if (!only_prompts) {
        picture_value picture = c->init;
        if (!c->request.ad_only)
            TRY(passes_add(c, &picture, err));
        picture = canvas_paste(c, picture);
        TRY(detailer_add(c, last_pass(c), &picture, err));
        TRY(add_upscaling(c, &picture, err));
        gesso_workflow_keep(c->workflow, picture.value);
        gesso_workflow_keep(c->workflow, picture_in_srgb(c, picture, false).value);
    }
    return gesso_workflow_check(c->workflow, err);
}

/* The caller destroys the result, after a failure too. */
static gesso_status compose(gesso_engine *e, const gesso_request *request, bool only_prompts,
                            gesso_workflow **result, gesso_error *err)
{
    mem_heap *heap = &e->runtime->heap;
    TRY(gesso_workflow_create(e->runtime, result, err));
    (*result)->names_nodes = false;
    composer *c = mem_alloc(heap, 1, sizeof *c);
    if (!c)
        return err_no_memory(err);
    c->engine = e;
    c->workflow = *result;
    c->memory.heap = heap;
    c->request = *request;
    gesso_status status = opened_model_check_files(e->model, file_check_unchanged, err);
    if (status == GESSO_OK)
        status = add_nodes(c, only_prompts, err);
    mem_arena_clear(&c->memory);
    mem_free(c);
    return status;
}

/* ---- Advice ---- */

typedef struct refused_request {
    gesso_engine *engine;
    const gesso_request *request;
} refused_request;

/* With a second pass, the first keeps its share of the size. */
static gesso_status compose_smaller(void *user, model_size from, model_size to, int tile,
                                    gesso_workflow **result, gesso_error *err)
{
    const refused_request *refused = user;
    gesso_request r = *refused->request;
    r.on_warning = NULL;
    r.tile = tile > 0 ? tile : r.tile;
    if (r.hires_scale > 0) {
        r.hires_width = to.width;
        r.hires_height = to.height;
        r.width = CEIL_DIV(r.width * to.width, from.width);
        r.height = CEIL_DIV(r.height * to.height, from.height);
    } else {
        r.width = to.width;
        r.height = to.height;
    }
    return compose(refused->engine, &r, false, result, err);
}

/* ---- Jobs ---- */

static gesso_status create_job(gesso_engine *e, const gesso_request *given, bool only_prompts,
                               gesso_job **job, gesso_error *err)
{
    gesso_request r;
    gesso_workflow *w = NULL;
    *job = NULL;
    TRY(request_copy(e, given, &r, err));
    gesso_job_options options = {.size = sizeof options, .on_warning = r.on_warning, .user = r.user};
    if (!only_prompts) {
        options.batch_count = r.batch_count;
        options.output_format = r.output_format;
        options.on_progress = r.on_progress;
        options.on_preview = r.on_preview;
        options.on_result = r.on_result;
    }
    gesso_status status = compose(e, &r, only_prompts, &w, err);
    if (status == GESSO_OK)
        status = job_create_planned(w, &options,
                                    &(job_resizer){compose_smaller, &(refused_request){e, &r},
                                                   e->model->settings->side, r.output_format},
                                    job, err);
    gesso_workflow_destroy(w);
    return status;
}

gesso_status gesso_job_create(gesso_engine *engine, const gesso_request *request, gesso_job **job,
                              gesso_error *err)
{
    return create_job(engine, request, false, job, err);
}

static int64_t weight_bytes(const ckpt *file)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < ckpt_count(file); i++)
        bytes += MIN(ckpt_at(file, i)->bytes, INT64_MAX / MODEL_PARTS - bytes);
    return bytes;
}

/* Whether the text encoders and the denoiser would push each other off their device. A quarter of its memory
 * is left for work. Weights that are quantised while loading come back too slowly to take turns. */
static bool encoding_ahead_pays(const gesso_model *m)
{
    run_device *d = &m->devices[MODEL_ENCODER]->run;
    const ckpt *const *files = m->parts.files;
    if (m->devices[MODEL_ENCODER] != m->devices[MODEL_DENOISER] || m->type_rules ||
        opened_model_graph_options(m, MODEL_ENCODER, 0).quantise_to != DT_F32)
        return false;
    int64_t bytes = 0;
    for (int part = 0; part < MODEL_PARTS; part++) {
        bool counts = files[part] && part != MODEL_AUTOENCODER;
        for (int before = 0; before < part; before++)
            counts &= before == MODEL_AUTOENCODER || files[before] != files[part];
        bytes += counts ? weight_bytes(files[part]) : 0;
    }
    return bytes > (run_capacity(d) - d->be->info.overhead_bytes) / 4 * 3;
}

gesso_status gesso_engine_encode(gesso_engine *engine, const gesso_request *request, gesso_error *err)
{
    gesso_job *job;
    if (!encoding_ahead_pays(engine->model))
        return GESSO_OK;
    TRY(create_job(engine, request, true, &job, err));
    gesso_status status = gesso_job_run(job, err);
    gesso_job_destroy(job);
    return status;
}
