/* A model's settings and graphs. */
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

void model_step_graph(const model *m, graph *g, model_canvas canvas, const model_prompt *prompts, int count)
{
    const family *f = m->family;
    g_scope s = scope(g, &m->parts[MODEL_DENOISER]);
    int64_t rows = model_patch_count(m, canvas.size), all_rows = rows, area = f->patch * f->patch;
    for (int i = 0; i < canvas.reference_count; i++)
        all_rows += model_patch_count(m, canvas.references[i]);
    step_inputs in = {.height = CEIL_DIV(canvas.size.height, m->size_multiple * f->patch),
                      .width = CEIL_DIV(canvas.size.width, m->size_multiple * f->patch),
                      .references = canvas.references,
                      .reference_count = canvas.reference_count};
    in.patches = g_input(s, "patches", all_rows, (m->channels + f->zero_channels) * area);
    in.modulation = g_input(s, "modulation", 1, m->modulation_cols);
    for (int i = 0; i < count; i++) {
        in.context =
            g_input(s, "context", MAX(prompts[i].context_rows, f->min_context_rows), m->context_cols);
        in.velocity = g_output(s, "velocity", rows, m->channels * area);
        f->step(s, &in);
    }
    if (canvas.also_bare) {
        in.patches = g_rows(s, in.patches, 0, rows);
        in.reference_count = 0;
        in.velocity = g_output(s, "velocity", rows, m->channels * area);
        f->step(s, &in);
    }
}

static int unpacked_channels(const model *m)
{
    int pack = m->family->autoencoder->pack;
    return m->channels / (pack * pack);
}

void model_picture_graph(const model *m, graph *g, model_size size)
{
    autoencoder_encode(scope(g, &m->parts[MODEL_AUTOENCODER]), m->family->autoencoder, size.height,
                       size.width, unpacked_channels(m));
}

void model_decode_graph(const model *m, graph *g, model_size size, bool tiny)
{
    const autoencoder *kind = m->family->autoencoder;
    g_scope s = scope(g, tiny ? &m->tiny : &m->parts[MODEL_AUTOENCODER]);
    int height = size.height / 8, width = size.width / 8;
    g_value latent = g_input(s, "latent", (int64_t)height * width, unpacked_channels(m));
    if (tiny)
        kind->tiny->decode(s, latent, height, width);
    else
        autoencoder_decode(s, kind, latent, height, width);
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
