/* The VAE and the upscaler, on tensors: no picture is rounded to 8 bits on its way. Each task's inputs are
 * the model and a batch, and its payload is the shape of its result. */
#include "comfy/tensors.h"
#include "nodes/sampling/decoder.h"
#include "nodes/sampling/encoder.h"

typedef struct state {
    value_list inputs;
    encoder encoder;
    decoder decoder;
    program *network;
} state;

static gesso_status infer(task *t, void *own, gesso_error *err)
{
    (void)own;
    return task_give_tensor(t, *(const comfy_tensor *)task_payload(t), err);
}

static model_use *use_of(const state *s)
{
    return s->inputs.items[0]->model;
}

/* From a port with a row for each pixel and `stride` of those in a line. Black is `black` there. */
static void read_pixels(run_port port, int64_t stride, float black, comfy_planes to)
{
    const float scale = 1 / (1 - black);
    for (int y = 0; y < to.height; y++) {
        for (int channel = 0; channel < to.channels; channel++) {
            const float *from = port.values + y * stride * port.cols + channel;
            float *row = planes_row(to, channel, y);
            for (int x = 0; x < to.width; x++) {
                const float level = MAX((from[x * port.cols] - black) * scale, 0);
                row[x] = MIN(level, 1);
            }
        }
    }
}

/* ---- Encoding ---- */

static gesso_status infer_encoder(task *t, void *own, gesso_error *err)
{
    state *s = own;
    s->encoder = (encoder){use_of(s), .size = value_size(s->inputs.items[1])};
    TRY(encoder_infer(t, &s->encoder, err));
    return infer(t, own, err);
}

static gesso_status build_encoder(task *t, void *own, gesso_error *err)
{
    state *s = own;
    TRY(encoder_build(t, &s->encoder, "picture", err));
    s->network = s->encoder.program;
    return GESSO_OK;
}

static gesso_status run_encoder(task *t, void *own, gesso_error *err)
{
    const state *s = own;
    const value *pictures = s->inputs.items[1];
    const run_port image = program_port(s->network, "image", 0);
    for (int item = 0; item < pictures->frames; item++) {
        const comfy_planes from = planes_of(pictures, item);
        for (int64_t i = 0; i < image.rows; i++)
            for (int64_t k = 0; k < image.cols; k++) /* without alpha it is opaque */
                image.values[i * image.cols + k] =
                    k < from.channels ? 2 * from.values[k * image.rows + i] - 1 : 1;
        TRY(task_execute(t, s->network, err));
        model_from_encoder(&use_of(s)->opened->networks, s->encoder.size,
                           program_port(s->network, "latent", 0).values,
                           planes_of(task_output(t), item).values);
    }
    return GESSO_OK;
}

/* ---- Decoding ---- */

static gesso_status infer_decoder(task *t, void *own, gesso_error *err)
{
    state *s = own;
    TRY(infer(t, own, err));
    s->decoder = (decoder){use_of(s), .size = value_size(task_output(t))};
    return decoder_infer(t, &s->decoder, err);
}

static gesso_status build_decoder(task *t, void *own, gesso_error *err)
{
    state *s = own;
    TRY(decoder_build(t, &s->decoder, "decode", 1, err));
    s->network = s->decoder.program;
    return GESSO_OK;
}

static gesso_status run_decoder(task *t, void *own, gesso_error *err)
{
    const state *s = own;
    const value *out = task_output(t);
    for (int item = 0; item < out->frames; item++) {
        model_to_decoder(&use_of(s)->opened->networks, value_size(out),
                         planes_of(s->inputs.items[1], item).values, false,
                         program_port(s->network, "latent", 0).values);
        TRY(task_execute(t, s->network, err));
        read_pixels(program_port(s->network, "image", 0), out->width, -1, planes_of(out, item));
    }
    return GESSO_OK;
}

/* ---- Upscaling ---- */

static gesso_status build_upscaler(task *t, void *own, gesso_error *err)
{
    state *s = own;
    const esrgan *e = &use_of(s)->opened->upscaler;
    const value *pictures = s->inputs.items[1];
    const program_options options = {"upscale", use_of(s), MODEL_AUTOENCODER, .runs = pictures->frames,
                                     .file = e->src.file};
    TRY(task_add_program(t, options, &s->network, err));
    esrgan_graph(e, &s->network->run.graph, pictures->width, pictures->height);
    return GESSO_OK;
}

static gesso_status run_upscaler(task *t, void *own, gesso_error *err)
{
    const state *s = own;
    const esrgan *e = &use_of(s)->opened->upscaler;
    for (int item = 0; item < task_output(t)->frames; item++) {
        const comfy_planes from = planes_of(s->inputs.items[1], item);
        esrgan_planes_to_cells(e, from.width, from.height, from.values,
                               program_port(s->network, "cells", 0).values);
        TRY(task_execute(t, s->network, err));
        read_pixels(program_port(s->network, "image", 0), (int64_t)e->factor * ROUND_UP(from.width, e->cell),
                    0, planes_of(task_output(t), item));
    }
    return GESSO_OK;
}

/* ---- The kinds ---- */

#define NETWORK_KIND(own_name, part)                                            \
    .name = (own_name), .gives = VALUE_TENSOR, .parameters = comfy_task_inputs, \
    .state_bytes = sizeof(state), .build = build_##part, .run = run_##part

static const node_kind encoder_kind = {NETWORK_KIND("encode tensor", encoder), .infer = infer_encoder,
                                       .is_cached = true};
static const node_kind decoder_kind = {NETWORK_KIND("decode tensor", decoder), .infer = infer_decoder};
static const node_kind upscaler_kind = {NETWORK_KIND("upscale tensor", upscaler), .infer = infer};

static comfy_tensor add(comfy_call *c, const node_kind *kind, gesso_model *opened, comfy_tensor given,
                        comfy_tensor shape)
{
    const gesso_value inputs[] = {comfy_add_model(c, opened), given.value};
    if (!comfy_check_shape(c, shape))
        return given;
    shape.value =
        comfy_add_task(c, kind, comfy_copy(c, &shape, sizeof shape), (digest){0}, inputs, COUNT(inputs));
    return shape;
}

static void check_sides(comfy_call *c, int width, int height)
{
    if (MAX(width, height) > NODE_MAX_SIDE)
        comfy_fail(c, GESSO_BAD_ARGUMENT, "the picture is %dx%d, but a VAE takes sides up to %d", width,
                   height, NODE_MAX_SIDE);
}

int comfy_cell_of(comfy_call *c, const char *vae)
{
    const gesso_model *opened = comfy_open_part(c, OPENED_AUTOENCODER, vae);
    return opened ? opened->networks.cell : 1;
}

comfy_tensor comfy_encode(comfy_call *c, const char *vae, comfy_tensor picture)
{
    gesso_model *opened = comfy_open_part(c, OPENED_AUTOENCODER, vae);
    if (!opened)
        return picture;
    const int cell = opened->networks.cell, width = picture.width / cell, height = picture.height / cell;
    check_sides(c, width * cell, height * cell);
    picture = comfy_crop(
        c, picture,
        (pixels_box){picture.width % cell / 2, picture.height % cell / 2, width * cell, height * cell});
    return add(c, &encoder_kind, opened, picture,
               (comfy_tensor){{0}, picture.count, opened->networks.channels, height, width});
}

comfy_tensor comfy_decode(comfy_call *c, const char *vae, comfy_tensor latent)
{
    gesso_model *opened = comfy_open_part(c, OPENED_AUTOENCODER, vae);
    if (!opened)
        return latent;
    const model *m = &opened->networks;
    if (latent.channels != m->channels)
        comfy_fail(c, GESSO_BAD_ARGUMENT, "the latent has %d channels, but this VAE, of %s, takes %d",
                   latent.channels, m->title, m->channels);
    const comfy_tensor shape = {
        {0}, latent.count, model_has_alpha(m) ? 4 : 3, latent.height * m->cell, latent.width * m->cell};
    check_sides(c, shape.width, shape.height);
    return add(c, &decoder_kind, opened, latent, shape);
}

comfy_tensor comfy_upscale(comfy_call *c, const char *upscaler, comfy_tensor picture)
{
    gesso_model *opened = comfy_open_part(c, OPENED_UPSCALER, upscaler);
    const int factor = opened ? opened->upscaler.factor : 1;
    const comfy_tensor large =
        add(c, &upscaler_kind, opened, picture,
            (comfy_tensor){{0}, picture.count, 3, picture.height * factor, picture.width * factor});
    if (picture.channels < 4)
        return large;
    return comfy_with_alpha(
        c, large,
        comfy_resize(c, comfy_channels(c, picture, 3, 1), large.width, large.height, FILTER_BILINEAR, false));
}
