#include "request/maps.h"

#include "base/str.h"
#include "store/extras.h"
#include "store/library.h"

/* The workflow keeps the model open. */
static gesso_status add_estimator(const job_settings *s, gesso_runtime *runtime, gesso_workflow *w,
                                  gesso_value *estimator, gesso_error *err)
{
    gesso_engine_options options = s->engine;
    mem_arena memory = {.heap = &(mem_heap){0}};
    gesso_model *opened = NULL;
    options.model = s->request.depth_model;
    gesso_status status =
        s->manners->finds_models
            ? extras_resolve(s->models_folder, STORE_DEPTH_MODEL, &options.model, &memory, &s->listener, err)
            : GESSO_OK;
    if (status == GESSO_OK && !options.model && s->uses_library)
        status = library_find_depth_model(s->models_folder, &s->listener, &memory, &options.model, err);
    if (status == GESSO_OK && options.model)
        status = gesso_model_open_vision(runtime, &options, &opened, err);
    mem_arena_clear(&memory);
    TRY(status);
    if (opened)
        *estimator = gesso_workflow_model(w, opened);
    gesso_model_close(opened);
    return GESSO_OK;
}

static gesso_status plan(const job_settings *s, gesso_runtime *runtime, gesso_workflow *w,
                         gesso_value picture, gesso_job **job, gesso_error *err)
{
    const char *preprocessor = s->control.preprocessors.items[0];
    gesso_value estimator = {0};
    if (util_starts_with(preprocessor, "depth"))
        TRY(add_estimator(s, runtime, w, &estimator, err));
    if (strcmp(preprocessor, "none") != 0)
        picture = gesso_workflow_preprocess(w, picture, preprocessor, estimator);
    gesso_workflow_keep(w, picture);
    return gesso_job_plan(w, NULL, job, err);
}

static gesso_value add_picture(gesso_workflow *w, const gesso_picture *picture, int width, int height)
{
    const gesso_value plain = gesso_workflow_add(
        w, "srgb", GESSO_ARGUMENTS({"picture", .value = gesso_workflow_picture(w, picture)}));
    return width == 0
               ? plain
               : gesso_workflow_add(w, "resize",
                                    GESSO_ARGUMENTS({"picture", .value = plain}, {"width", .number = width},
                                                    {"height", .number = height}));
}

gesso_status maps_plan(const job_settings *s, gesso_runtime *runtime, const gesso_picture *picture, int width,
                       int height, gesso_job **job, gesso_error *err)
{
    gesso_runtime *own = NULL;
    gesso_workflow *w = NULL;
    *job = NULL;
    if (!runtime)
        TRY(gesso_runtime_open(&s->engine, &own, err));
    runtime = runtime ? runtime : own;
    gesso_status status = gesso_workflow_create(runtime, &w, err);
    if (status == GESSO_OK)
        status = plan(s, runtime, w, add_picture(w, picture, width, height), job, err);
    gesso_workflow_destroy(w);
    gesso_runtime_close(own);
    return status;
}
