/* The FLUX.2 autoencoder: GroupNorm, and a latent that is packed 2 x 2 and normalised as the file says. */
#include "models/family.h"

#include <math.h>

static const source_rule original[] = {
    {"^post_quant_conv", "decoder.post_quant_conv"},
    {"^quant_conv", "encoder.quant_conv"},
    {"down_blocks.", "down."},
    {"downsamplers.0", "downsample"},
    {"mid_block.resnets.0", "mid.block_1"},
    {"mid_block.resnets.1", "mid.block_2"},
    {"mid_block.attentions.0", "mid.attn_1"},
    {"up_blocks.0.", "up.3."},
    {"up_blocks.1.", "up.2."},
    {"up_blocks.2.", "up.1."},
    {"up_blocks.3.", "up.0."},
    {".resnets.", ".block."},
    {"upsamplers.0", "upsample"},
    {"group_norm", "norm"},
    {"to_out.0", "proj_out"},
    {".to_", "."},
    {"conv_shortcut", "nin_shortcut"},
    {"conv_norm_out", "norm_out"},
    {0},
};

static void read_statistics(g_scope s, model *m)
{
    if (!g_has(s, "bn.running_mean") && !g_has(s, "bn.running_var"))
        g_fail(s,
               "this is not the FLUX.2 autoencoder, as it has no tensor 'bn.running_mean'. Those of FLUX.1 "
               "and Stable Diffusion do not fit.");
    const ckpt_tensor *mean = g_tensor(s, "bn.running_mean"), *variance = g_tensor(s, "bn.running_var");
    if (!mean || !variance)
        return;
    if (mean->count != variance->count || mean->count % 16 != 0 || mean->count > MODEL_MAX_CHANNELS) {
        g_misfit(s, mean, variance);
        return;
    }
    m->channels = (int)mean->count;
    if (ckpt_read_values(mean, 0, m->channels, m->mean, &s.g->error) == GESSO_OK)
        ckpt_read_values(variance, 0, m->channels, m->deviation, &s.g->error);
    for (int c = 0; c < m->channels; c++)
        m->deviation[c] = sqrtf(m->deviation[c] + 1e-4F);
}

static g_value group_norm(g_scope s, const char *layer, g_args a)
{
    a.norm.eps = 1e-6F;
    return g_add_group_norm(s, layer, 32, a);
}

static g_value attention(g_scope s, g_value x)
{
    g_value h = group_norm(s, "group_norm", (g_args){.x = x});
    g_value q = g_linear(s, "to_q", h, .biased = true);
    g_value k = g_linear(s, "to_k", h, .biased = true);
    g_value v = g_linear(s, "to_v", h, .biased = true);
    h = g_attention(s, q, .keys = k, .values = v, .head_dim = (int)x.cols);
    return g_linear(s, "to_out.0", h, .biased = true, .residual = x);
}

/* The fit that stable-diffusion.cpp publishes, times the latent's usual deviation of 1.78: on the sampler's
 * normalised latent it is too pale without. */
static const float colours[][3] = {
    {-0.029F, -0.098F, -0.108F}, {0.001F, -0.015F, -0.035F}, {-0.002F, -0.029F, 0.037F},
    {-0.011F, 0.004F, 0.065F},   {0.070F, 0.132F, 0.213F},   {0.013F, -0.010F, -0.008F},
    {-0.007F, 0.009F, -0.001F},  {-0.058F, 0.090F, -0.050F}, {-0.006F, -0.001F, 0.001F},
    {-0.201F, -0.150F, -0.041F}, {0.003F, -0.012F, 0.001F},  {-0.018F, -0.013F, 0.017F},
    {0.058F, 0.000F, -0.109F},   {0.020F, 0.001F, 0.013F},   {-0.003F, -0.012F, -0.003F},
    {-0.011F, -0.018F, -0.007F}, {-0.051F, 0.049F, 0.033F},  {0.026F, 0.021F, 0.001F},
    {0.018F, 0.005F, 0.003F},    {0.004F, 0.010F, 0.003F},   {0.094F, -0.035F, 0.015F},
    {-0.004F, 0.010F, 0.002F},   {-0.004F, -0.020F, 0.006F}, {0.000F, 0.027F, -0.006F},
    {-0.007F, -0.004F, 0.009F},  {-0.016F, 0.020F, 0.007F},  {0.020F, 0.007F, -0.007F},
    {0.019F, -0.010F, 0.018F},   {0.014F, 0.005F, -0.003F},  {-0.006F, -0.006F, 0.007F},
    {-0.062F, -0.016F, 0.023F},  {0.000F, 0.002F, -0.022F},  {0.032F, 0.002F, -0.021F}};

const autoencoder flux2_autoencoder = {
    .network = {"FLUX.2",
                {"decoder.conv_norm_out.weight", "decoder.mid_block.attentions.0.to_q.weight"},
                original},
    .pack = 2,
    .read_statistics = read_statistics,
    .norm = group_norm,
    .attention = attention,
    .resampler = "conv",
    .last_norm = "conv_norm_out",
    .tiny = &taef2_decoder,
    .colours = {colours, COUNT(colours) - 1},
};
