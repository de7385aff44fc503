/* A model's settings and graphs, and the layouts between them. */
#include "models/family.h"

#include <math.h>

const model_settings *model_variant(const model *m, int index)
{
    const family *f = m->family;
    return index < (int)COUNT(f->variants) && f->variants[index].variant ? &f->variants[index] : NULL;
}

const char *model_peer_scheduler(const model *m)
{
    return m->family->peer_scheduler;
}

float model_peer_flow_shift(const model *m)
{
    return m->family->flow_shift;
}

double model_shift(const model *m, const model_settings *settings, float flow_shift, int64_t image_tokens)
{
    double value = flow_shift;
    if (isnan(flow_shift) && settings->shift_follows_size) /* Krea's line, from 256 to 6400 tokens and on */
        value = fmin(0.5 + 0.65 * (double)(image_tokens - 256) / 6144, 6.9);
    else if (isnan(flow_shift))
        value = m->family->flow_shift;
    return m->family->shift_is_log ? exp(value) : value;
}

/* The sampler's latent, and its grid of patches. An odd side is padded with zeros. */
typedef struct grid {
    int height, width;
    int patch, rows, cols;
} grid;

static grid grid_of(const model *m, model_size size)
{
    int height = size.height / m->size_multiple, width = size.width / m->size_multiple;
    int patch = m->family->patch;
    return (grid){height, width, patch, CEIL_DIV(height, patch), CEIL_DIV(width, patch)};
}

static g_scope scope(graph *g, const source *src)
{
    return (g_scope){.g = g, .src = src};
}

void model_encode_graph(const model *m, graph *g, const model_prompt *p)
{
    qwen3_encode(scope(g, &m->parts[MODEL_ENCODER]), &m->family->encoder, p);
}

void model_prompt_graph(const model *m, graph *g, const model_prompt *p)
{
    g_scope s = scope(g, &m->adapter);
    m->family->prompt(s, p, g_input(s, "encoded", p->encoded_rows, m->encoded_cols));
}

void model_time_graph(const model *m, graph *g, int sigmas)
{
    g_scope s = scope(g, &m->parts[MODEL_DENOISER]);
    const char *layer = m->family->time_layer;
    m->family->time(s, g_sized_by(s, layer, g_input(s, "embedding", sigmas, g_ins(s, layer))));
}

void model_step_graph(const model *m, graph *g, model_size size, const model_prompt *prompts, int count)
{
    const family *f = m->family;
    g_scope s = scope(g, &m->parts[MODEL_DENOISER]);
    grid at = grid_of(m, size);
    int64_t rows = (int64_t)at.rows * at.cols, area = at.patch * at.patch;
    step_inputs in = {.height = at.rows, .width = at.cols};
    in.patches = g_input(s, "patches", rows, (m->channels + f->zero_channels) * area);
    in.modulation = g_input(s, "modulation", 1, m->modulation_cols);
    for (int i = 0; i < count; i++) {
        in.context =
            g_input(s, "context", MAX(prompts[i].context_rows, f->min_context_rows), m->context_cols);
        in.velocity = g_output(s, "velocity", rows, m->channels * area);
        f->step(s, &in);
    }
}

void model_decode_graph(const model *m, graph *g, model_size size)
{
    const autoencoder *kind = m->family->autoencoder;
    g_scope s = scope(g, &m->parts[MODEL_AUTOENCODER]);
    int height = size.height / 8, width = size.width / 8;
    g_value latent = g_input(s, "latent", (int64_t)height * width, m->channels / (kind->pack * kind->pack));
    autoencoder_decode(s, kind, latent, height, width);
}

int64_t model_latent_count(const model *m, model_size size)
{
    grid at = grid_of(m, size);
    return (int64_t)m->channels * at.height * at.width;
}

void model_embed_sigma(const model *m, float sigma, float *embedding, int64_t cols)
{
    int64_t half = cols / 2;
    for (int64_t k = 0; k < half; k++) {
        double angle = m->family->time_scale * sigma * pow(10000, -(double)k / (double)half);
        embedding[k] = (float)cos(angle);
        embedding[half + k] = (float)sin(angle);
    }
}

/* The loops below finish one row of patches at a time, which keeps the scattered side in cache. A patch
 * has a side of 1 or 2, so a shift and a mask divide by it. */

void model_to_patches(const model *m, model_size size, const float *latent, float *patches, int64_t cols)
{
    grid at = grid_of(m, size);
    int odd = at.patch - 1;
    for (int64_t y = 0; y < at.height; y++) {
        for (int64_t c = 0; c < m->channels; c++) {
            const float *from = latent + (c * at.height + y) * at.width;
            float *to = patches + (y >> odd) * at.cols * cols + (c * at.patch + (y & odd)) * at.patch;
            for (int64_t x = 0; x < at.width; x++)
                to[(x >> odd) * cols + (x & odd)] = from[x];
        }
    }
}

void model_from_patches(const model *m, model_size size, const float *patches, float *latent)
{
    grid at = grid_of(m, size);
    int odd = at.patch - 1;
    bool by_position = m->family->velocity_by_position;
    int64_t area = at.patch * at.patch, cols = m->channels * area;
    int64_t channel_step = by_position ? 1 : area, position_step = by_position ? m->channels : 1;
    for (int64_t y = 0; y < at.height; y++) {
        for (int64_t c = 0; c < m->channels; c++) {
            float *to = latent + (c * at.height + y) * at.width;
            const float *from = patches + (y >> odd) * at.cols * cols + c * channel_step +
                                (y & odd) * at.patch * position_step;
            for (int64_t x = 0; x < at.width; x++)
                to[x] = from[(x >> odd) * cols + (x & odd) * position_step];
        }
    }
}

void model_to_decoder(const model *m, model_size size, const float *latent, float *input)
{
    grid at = grid_of(m, size);
    int64_t pack = m->family->autoencoder->pack, channels = m->channels / (pack * pack);
    for (int64_t y = 0; y < at.height; y++) {
        for (int64_t c = 0; c < m->channels; c++) {
            const float *from = latent + (c * at.height + y) * at.width;
            int64_t first_pixel = (y * pack + c / pack % pack) * at.width * pack + c % pack;
            float *to = input + first_pixel * channels + c / (pack * pack);
            for (int64_t x = 0; x < at.width; x++)
                to[x * pack * channels] = from[x] * m->deviation[c] + m->mean[c];
        }
    }
}
