#include "nodes/sampling/encoder.h"

gesso_status encoder_check_size(const model *m, model_size size, gesso_error *err)
{
    if (size.width % m->size_multiple || size.height % m->size_multiple ||
        MAX(size.width, size.height) > NODE_MAX_SIDE)
        return err_fail(
            err, GESSO_BAD_ARGUMENT,
            "the picture is %dx%d, but %s takes sides that are multiples of %d, up to %d. Use the "
            "node resize or crop.",
            size.width, size.height, m->title, m->size_multiple, NODE_MAX_SIDE);
    return GESSO_OK;
}

gesso_status encoder_infer(task *t, encoder *e, gesso_error *err)
{
    const model *m = &e->model->opened->networks;
    e->tiles = tile_grid_of(e->size, (tile_cut){e->tile, -1, m->cell, m->cell});
    TRY(tile_grid_plan(t, &e->tiles, err));
    const int64_t count = e->tiles.count > 1 ? model_latent_count(m, e->tiles.tile_size) : 0;
    return task_scratch(t, &e->tile_latent, count * (int64_t)sizeof(float), err);
}

gesso_status encoder_build(task *t, encoder *e, const char *name, gesso_error *err)
{
    program_options options = {name, e->model, MODEL_AUTOENCODER,
                               .runs = e->tiles.count > 1 ? e->tiles.count : 0};
    DIGEST_ADD(&options.shape, e->tiles.tile_size);
    TRY(task_add_program(t, options, &e->program, err));
    if (e->program->maker == t)
        model_picture_graph(&e->model->opened->networks, &e->program->run.graph, e->tiles.tile_size);
    return GESSO_OK;
}

/* The input "image" is from -1 to 1. A picture without alpha is opaque, and so is a hole. */
static void fill_tile(const encoder *e, int tile, const value *picture, const uint8_t *holes)
{
    const gesso_image given = picture ? value_image(picture) : (gesso_image){0};
    const run_port image = program_port(e->program, "image", 0);
    const pixels_box box = tile_grid_box(&e->tiles, tile);
    const int64_t cell = e->model->opened->networks.cell;
    float *to = image.values;
    for (int64_t y = box.y * cell; y < (box.y + box.height) * cell; y++) {
        for (int64_t x = box.x * cell; x < (box.x + box.width) * cell; x++) {
            const int64_t at = y * e->size.width + x;
            const int channels = holes && control_repaints(holes[at]) ? 0 : given.channels;
            for (int k = 0; k < image.cols; k++)
                *to++ = k < channels ? (float)given.pixels[channels * at + k] / 127.5F - 1 : k < 3 ? 0 : 1;
        }
    }
}

gesso_status encoder_run(task *t, const encoder *e, const value *picture, const value *holes, float *latent,
                         gesso_error *err)
{
    const model *m = &e->model->opened->networks;
    const bool is_tiled = e->tiles.count > 1;
    if (is_tiled)
        memset(latent, 0, (size_t)model_latent_count(m, e->size) * sizeof *latent);
    for (int tile = 0; tile < e->tiles.count; tile++) {
        fill_tile(e, tile, picture, holes ? holes->data : NULL);
        TRY(task_execute(t, e->program, err));
        model_from_encoder(m, e->tiles.tile_size, program_port(e->program, "latent", 0).values,
                           is_tiled ? e->tile_latent : latent);
        if (is_tiled)
            tile_grid_add_planes(&e->tiles, tile, m->channels, e->tile_latent, 1, NULL, latent);
    }
    return GESSO_OK;
}
