/* Brings the draft to the size of the final pass. */
#include "engine/engine.h"
#include "sample/enlarge.h"

typedef struct hires_method {
    const char *name;
    bool through_pixels;
    enlarge_mode mode;
    pixels_filter filter;
} hires_method;

static const hires_method methods[] = {
    {"Latent", .mode = ENLARGE_BILINEAR},
    {"Latent (nearest)", .mode = ENLARGE_NEAREST},
    {"Latent (nearest-exact)", .mode = ENLARGE_NEAREST_EXACT},
    {"Latent (antialiased)", .mode = ENLARGE_BILINEAR_ANTIALIASED},
    {"Latent (bicubic)", .mode = ENLARGE_BICUBIC},
    {"Latent (bicubic antialiased)", .mode = ENLARGE_BICUBIC_ANTIALIASED},
    {"Lanczos", true, .filter = PIXELS_LANCZOS},
    {"Nearest", true, .filter = PIXELS_NEAREST},
};

const char *hires_upscaler_name(int index)
{
    return index < (int)COUNT(methods) ? methods[index].name : NULL;
}

static enlarge_shape shape_of(const model *m, model_size size)
{
    return (enlarge_shape){m->channels, size.height / m->size_multiple, size.width / m->size_multiple};
}

gesso_status hires_create(gesso_job *job, gesso_error *err)
{
    const model *m = &job->engine->model;
    job_hires *h = &job->hires;
    model_size draft = job->passes[PASS_DRAFT].size;
    for (size_t i = 0; i < COUNT(methods); i++)
        if (strcmp(job->request.hires_upscaler, methods[i].name) == 0)
            h->method = &methods[i];
    if (!h->method)
        return err_fail(err, GESSO_BAD_ARGUMENT, "unknown upscaler '%s'", job->request.hires_upscaler);
    h->through_pixels = h->method->through_pixels;
    gesso_image from = {draft.width, draft.height, 3, NULL};
    size_t bytes =
        h->through_pixels
            ? pixels_resize_scratch_bytes(&from, job->size.width, job->size.height)
            : (size_t)model_latent_count(m, (model_size){draft.width, job->size.height}) * sizeof(float);
    h->scratch = mem_arena_alloc(&job->memory, bytes, 1);
    return h->scratch ? GESSO_OK : err_no_memory(err);
}

gesso_status hires_enlarge(gesso_job *job, gesso_error *err)
{
    const model *m = &job->engine->model;
    const job_hires *h = &job->hires;
    const job_pass *draft = &job->passes[PASS_DRAFT], *final = &job->passes[PASS_FINAL];
    if (!h->through_pixels) {
        enlarge_shape to = shape_of(m, final->size);
        enlarge_latent(h->method->mode, shape_of(m, draft->size), smp_latent(draft->sampler), (int)to.height,
                       (int)to.width, h->scratch, final->image);
        return GESSO_OK;
    }
    TRY(job_to_pixels(job, PASS_DRAFT, err));
    gesso_image from = {draft->size.width, draft->size.height, 3, draft->pixels};
    pixels_resize(&from, h->method->filter, final->size.width, final->size.height, final->pixels, h->scratch);
    return job_from_pixels(job, PROGRAM_UPSCALED, final->size, final->pixels, final->image, err);
}
