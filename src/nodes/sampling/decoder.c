#include "nodes/sampling/decoder.h"

#include "nodes/sampling/seamless.h"

void decoder_quantise(const float *restrict values, float black, uint8_t *restrict pixels, size_t count)
{
    float scale = 255 / (1 - black), offset = 0.5F - black * scale;
    for (size_t i = 0; i < count; i++) {
        float level = values[i] * scale + offset;
        level = MAX(level, 0);
        pixels[i] = (uint8_t)(int)MIN(level, 255);
    }
}

/* Lays colours with alpha over white, as pictures are when they are read, and closes the gaps. */
static void flatten(float *values, int64_t pixels)
{
    for (int64_t i = 0; i < pixels; i++) {
        float alpha = (MIN(MAX(values[4 * i + 3], -1), 1) + 1) / 2;
        for (int64_t k = 0; k < 3; k++)
            values[3 * i + k] = 1 + alpha * (MIN(MAX(values[4 * i + k], -1), 1) - 1);
    }
}

/* An autoencoder does not give exactly 1 for a picture that was meant to be opaque. */
static bool is_nearly_opaque(const float *values, int64_t pixels)
{
    const float least = 0.95F; /* level 249 of 255 */
    for (int64_t i = 0; i < pixels; i++)
        if (values[4 * i + 3] < least)
            return false;
    return true;
}

static const model *networks_of(const decoder *d)
{
    return &d->model->opened->networks;
}

/* Of the image that the VAE gives. */
static int image_cols(const decoder *d)
{
    return model_has_alpha(networks_of(d)) && !d->is_tiny ? 4 : 3;
}

static int64_t line_values(const decoder *d)
{
    return (int64_t)d->size.width * image_cols(d);
}

gesso_status decoder_infer(task *t, decoder *d, gesso_error *err)
{
    const int cell = networks_of(d)->cell;
    d->cells = tile_grid_of(d->size, (tile_cut){d->tile, -1, cell, cell});
    d->pixels = tile_grid_of(d->size, (tile_cut){d->tile, -1, cell, 1});
    if (d->cells.count == 1)
        return seamless_scratch(t, d->model, d->size, &d->extended, err);
    if (d->model->seamless_x || d->model->seamless_y)
        return err_fail(err, GESSO_UNSUPPORTED, "`tile` does not work with a seamless picture");
    TRY(tile_grid_plan(t, &d->pixels, err));
    TRY(task_scratch(t, &d->tile_latent,
                     model_latent_count(networks_of(d), d->cells.tile_size) * (int64_t)sizeof(float), err));
    return task_scratch(t, &d->lines, d->pixels.down.side * line_values(d) * (int64_t)sizeof(float), err);
}

static model_size seen_size(const decoder *d)
{
    return seamless_size(d->model, d->cells.tile_size);
}

/* A preview and the picture share a program where they can. */
gesso_status decoder_build(task *t, decoder *d, const char *name, int runs, gesso_error *err)
{
    const model *m = networks_of(d);
    const model_size seen = seen_size(d);
    const int shape[] = {seen.width, seen.height, d->is_tiny};
    program_options options = {name, d->model, MODEL_AUTOENCODER, .runs = runs * d->cells.count,
                               .file = d->is_tiny ? m->tiny.file : NULL};
    DIGEST_ADD(&options.shape, shape);
    TRY(task_add_program(t, options, &d->program, err));
    if (d->program->maker == t)
        model_decode_graph(m, &d->program->run.graph, seen, d->is_tiny);
    else
        d->program->name = name;
    return GESSO_OK;
}

static gesso_status decode(task *t, const decoder *d, const float *latent, gesso_error *err)
{
    model_to_decoder(networks_of(d), seen_size(d), latent, d->is_tiny,
                     program_port(d->program, "latent", 0).values);
    run_program_restart(
        &d->program->run); /* so that no preview changes a bit of the next, or of the picture */
    return task_execute(t, d->program, err);
}

/* The values are spent. Clears `is_opaque` if they are not. */
static void write_line(const decoder *d, float *values, int y, uint8_t *pixels, bool *is_opaque)
{
    const size_t count = (size_t)d->channels * (size_t)d->size.width;
    if (d->channels == 4)
        *is_opaque = *is_opaque && is_nearly_opaque(values, d->size.width);
    else if (image_cols(d) == 4)
        flatten(values, d->size.width);
    decoder_quantise(values, d->is_tiny ? 0 : -1, pixels + (size_t)y * count, count);
}

static gesso_status run_whole(task *t, const decoder *d, const float *latent, uint8_t *pixels,
                              bool *is_opaque, gesso_error *err)
{
    const model_size seen = seen_size(d);
    TRY(decode(t, d, seamless_extend(d->model, d->size, latent, d->extended), err));
    const run_port image = program_port(d->program, "image", 0);
    const int64_t left = (seen.width - d->size.width) / 2, top = (seen.height - d->size.height) / 2;
    for (int y = 0; y < d->size.height; y++)
        write_line(d, image.values + image.cols * ((top + y) * seen.width + left), y, pixels, is_opaque);
    return GESSO_OK;
}

/* After each row of tiles, the lines above the next row are final. */
static gesso_status run_tiles(task *t, const decoder *d, const float *latent, uint8_t *pixels,
                              bool *is_opaque, gesso_error *err)
{
    const int lines = d->pixels.down.side;
    const size_t line_bytes = (size_t)line_values(d) * sizeof *d->lines;
    memset(d->lines, 0, (size_t)lines * line_bytes);
    for (int tile = 0, y = 0; tile < d->cells.count; tile++) {
        tile_grid_cut_planes(&d->cells, tile, networks_of(d)->channels, latent, d->tile_latent);
        TRY(decode(t, d, d->tile_latent, err));
        tile_grid_add_rows(&d->pixels, tile, program_port(d->program, "image", 0), lines, d->lines);
        for (int end = tile + 1 < d->cells.count ? tile_grid_box(&d->pixels, tile + 1).y : d->size.height;
             y < end; y++) {
            float *line = d->lines + y % lines * line_values(d);
            write_line(d, line, y, pixels, is_opaque);
            memset(line, 0, line_bytes);
        }
    }
    return GESSO_OK;
}

gesso_status decoder_run(task *t, const decoder *d, const float *latent, uint8_t *pixels, gesso_error *err)
{
    bool is_opaque = d->channels == 4;
    TRY((d->cells.count > 1 ? run_tiles : run_whole)(t, d, latent, pixels, &is_opaque, err));
    for (int64_t i = 0; is_opaque && i < (int64_t)d->size.width * d->size.height; i++)
        pixels[4 * i + 3] = 255;
    return GESSO_OK;
}
