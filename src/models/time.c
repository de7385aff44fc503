/* Noise levels as a network takes them, and its answer as the sampler takes it. */
#include "models/family.h"

#include <math.h>

bool model_marks(const model *m, const char *word)
{
    const ckpt *file = m->parts[MODEL_DENOISER].file;
    return ckpt_find(file, word) || source_find(&m->parts[MODEL_DENOISER], word);
}

/* Stable Diffusion's betas have evenly spaced roots. Lin et al. 2023, "Common Diffusion Noise Schedules and
 * Sample Steps are Flawed", shift the signal down to end at zero; like diffusers, this leaves it 2^-12. */
void model_set_prediction(model *m, bool v, bool zero_terminal_snr)
{
    double signal[MODEL_TIMESTEPS], left = 1, low = sqrt(0.00085), high = sqrt(0.012);
    for (int t = 0; t < MODEL_TIMESTEPS; t++) {
        left *= 1 - pow(low + (high - low) * t / (MODEL_TIMESTEPS - 1), 2);
        signal[t] = sqrt(left);
    }
    double first = signal[0], last = signal[MODEL_TIMESTEPS - 1];
    for (int t = 0; t < MODEL_TIMESTEPS; t++) {
        double own =
            zero_terminal_snr ? fmax((signal[t] - last) * first / (first - last), 0x1p-12) : signal[t];
        m->levels[t] = (float)(sqrt(1 - own * own) / own);
    }
    m->predicts_v = v;
}

/* Between timesteps, the logarithm of sigma is linear. */
static double timestep_of(const model *m, double sigma)
{
    int t = 0;
    while (t < MODEL_TIMESTEPS - 2 && m->levels[t + 1] <= sigma)
        t++;
    double part = log(sigma / m->levels[t]) / log((double)m->levels[t + 1] / m->levels[t]);
    return t + fmin(fmax(part, 0), 1);
}

double model_timestep(const model *m, float sigma)
{
    return m->is_diffusion ? round(timestep_of(m, sigma)) : sigma;
}

void model_embed(const model *m, model_moment at, float *embedding, int64_t cols)
{
    const family *f = m->family;
    const double time = m->is_diffusion ? timestep_of(m, at.sigma) : f->time_start + f->time_scale * at.sigma;
    table_embed_number(m->is_diffusion && at.has_whole_timestep ? round(time) : time, embedding,
                       m->time_cols);
    if (!f->conditions)
        return;
    if (m->summary_cols > 0)
        memcpy(embedding + m->time_cols, at.summary, (size_t)m->summary_cols * sizeof *embedding);
    double numbers[FAMILY_MAX_CONDITIONS];
    int count = f->conditions(at, numbers);
    int64_t first = m->time_cols + m->summary_cols, each = (cols - first) / count;
    for (int i = 0; i < count; i++)
        table_embed_number(at.conditions ? at.conditions[i] : numbers[i], embedding + first + i * each, each);
}

/* A diffusion model sees the latent at unit variance. */
void model_scale_patches(const model *m, float sigma, float *patches, int64_t count)
{
    float scale = (float)(1 / hypot(1, sigma));
    for (int64_t i = 0; m->is_diffusion && i < count; i++)
        patches[i] *= scale;
}

/* Its velocity is the noise. Salimans and Ho 2022, appendix D, give that in terms of v. */
void model_to_velocity(const model *m, float sigma, const float *latent, float *result, int64_t count)
{
    double norm = hypot(1, sigma);
    float own = (float)(1 / norm), kept = (float)(sigma / (norm * norm));
    for (int64_t i = 0; m->predicts_v && i < count; i++)
        result[i] = own * result[i] + kept * latent[i];
}
