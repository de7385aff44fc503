/* A large picture as the denoiser sees it: in tiles that overlap, whose answers are blended in every step.
 * Bar-Tal et al. 2023, "MultiDiffusion". Without `tile`, the one tile is the whole picture. */
#include "nodes/sampling/sampling.h"

/* Its positions are the latent's cells. */
static tile_grid grid_of(const sampling *s)
{
    const model *m = value_networks(s->model);
    return tile_grid_of(value_size(s->latent),
                        (tile_cut){s->tile, s->tile_overlap, model_patch_side(m), m->cell});
}

model_size tiles_size(const sampling *s)
{
    return grid_of(s).tile_size;
}

gesso_status tiles_infer(task *t, sampling *s, gesso_error *err)
{
    const model_use *use = s->model->model;
    s->tiles = grid_of(s);
    s->tile_count = s->tiles.count;
    TRY(tile_grid_plan(t, &s->tiles, err));
    if (s->tile_count > 1 && (use->seamless_x || use->seamless_y || s->references.count > 0))
        return err_fail(err, GESSO_UNSUPPORTED,
                        "`tile` does not work with references, or a seamless picture");
    const int64_t count = s->tile_count > 1 ? model_latent_count(value_networks(s->model), tiles_size(s)) : 0;
    return task_scratch(t, &s->tile_latent, count * (int64_t)sizeof(float), err);
}

const float *tiles_cut_latent(const sampling *s, int tile)
{
    if (s->tile_count == 1)
        return smp_latent(s->solver);
    tile_grid_cut_planes(&s->tiles, tile, value_networks(s->model)->channels, smp_latent(s->solver),
                         s->tile_latent);
    return s->tile_latent;
}

void tiles_cut_patches(const sampling *s, int tile, const float *whole, run_port into)
{
    const pixels_box box = tile_grid_box(&s->tiles, tile);
    const int patch = s->tiles.across.step;
    const int64_t left = box.x / patch, top = box.y / patch, width = CEIL_DIV(box.width, patch),
                  whole_width = CEIL_DIV(s->tiles.across.length, patch);
    for (int64_t y = 0; y < into.rows / width; y++)
        memcpy(into.values + y * width * into.cols, whole + ((top + y) * whole_width + left) * into.cols,
               (size_t)(width * into.cols) * sizeof *whole);
}

void tiles_add(const sampling *s, int tile, const float *answer, float weight, const float *region,
               float *sum)
{
    tile_grid_add_planes(&s->tiles, tile, value_networks(s->model)->channels, answer, weight, region, sum);
}
