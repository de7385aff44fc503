/* Pictures that tile. The sampler's latent is a torus, and the networks see it with margins copied from its
 * other sides, which are cut from their answers: Madar and Fried 2024, "Tiled Diffusion". */
#include "engine/engine.h"

enum { MARGIN_PIXELS = 128 };

static model_size margins(const gesso_job *job)
{
    return (model_size){job->request.seamless_x ? MARGIN_PIXELS : 0,
                        job->request.seamless_y ? MARGIN_PIXELS : 0};
}

bool seamless_is_on(const gesso_job *job)
{
    return job->request.seamless_x || job->request.seamless_y;
}

model_size seamless_size(const gesso_job *job, model_size size)
{
    return (model_size){size.width + 2 * margins(job).width, size.height + 2 * margins(job).height};
}

const float *seamless_extend(gesso_job *job, model_size size, const float *latent)
{
    if (!seamless_is_on(job))
        return latent;
    const model *m = &job->engine->model;
    int cell = m->cell, width = size.width / cell, height = size.height / cell;
    int left = margins(job).width / cell, top = margins(job).height / cell;
    float *to = job->extended;
    for (int64_t c = 0; c < m->channels; c++) {
        for (int y = -top; y < height + top; y++) {
            const float *row = latent + (c * height + (y + top * height) % height) * width;
            for (int x = -left; x < width + left; x++)
                *to++ = row[(x + left * width) % width];
        }
    }
    return job->extended;
}

void seamless_cut(const gesso_job *job, model_size size, float *latent)
{
    const model *m = &job->engine->model;
    int64_t cell = m->cell, width = size.width / cell, height = size.height / cell;
    int64_t left = margins(job).width / cell, top = margins(job).height / cell;
    for (int64_t c = 0; c < m->channels; c++)
        for (int64_t y = 0; y < height; y++)
            memcpy(latent + (c * height + y) * width,
                   job->extended + (c * (height + 2 * top) + top + y) * (width + 2 * left) + left,
                   (size_t)width * sizeof *latent);
}
