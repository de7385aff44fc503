/* The Qwen-Image autoencoder, which is Wan 2.1's for one frame: each pixel is normalised on its own. */
#include "models/family.h"

static const source_rule original[] = {
    {".norm1.", ".residual.0."},
    {".conv1.", ".residual.2."},
    {".norm2.", ".residual.3."},
    {".conv2.", ".residual.6."},
    {"conv_shortcut", "shortcut"},
    {"^post_quant_conv", "conv2"},
    {"^quant_conv", "conv1"},
    {"down_blocks", "downsamples"},
    {"conv_in", "conv1"},
    {"mid_block.resnets.0", "middle.0"},
    {"mid_block.attentions.0", "middle.1"},
    {"mid_block.resnets.1", "middle.2"},
    {"norm_out", "head.0"},
    {"conv_out", "head.2"},
    {0},
};

/* From the model's configuration; no weight file holds them. */
static void read_statistics(g_scope s, model *m)
{
    static const float mean[] = {-0.7571F, -0.7089F, -0.9113F, 0.1075F,  -0.1745F, 0.9653F,
                                 -0.1517F, 1.5508F,  0.4134F,  -0.0715F, 0.5517F,  -0.3632F,
                                 -0.1922F, -0.9497F, 0.2503F,  -0.2921F};
    static const float deviation[] = {2.8184F, 1.4541F, 2.3275F, 2.6558F, 1.2196F, 1.7708F, 2.6052F, 2.0743F,
                                      3.2687F, 2.1526F, 2.8652F, 1.5579F, 1.6382F, 1.1253F, 2.8251F, 1.9160F};
    (void)s;
    m->channels = COUNT(mean);
    memcpy(m->mean, mean, sizeof mean);
    memcpy(m->deviation, deviation, sizeof deviation);
}

/* x / max(|x|, 1e-12) * sqrt(channels) * gamma is an RMS norm with almost no epsilon. */
static g_value pixel_norm(g_scope s, const char *layer, g_args a)
{
    a.norm.eps = 1e-26F;
    return g_add_norm(g_in(s, "%s", layer), "gamma", a);
}

static g_value attention(g_scope s, g_value x)
{
    g_value qkv = g_linear(s, "to_qkv", pixel_norm(s, "norm", (g_args){.x = x}), .biased = true);
    g_value h = g_attention(s, g_piece(s, qkv, 0, 3), .keys = g_piece(s, qkv, 1, 3),
                            .values = g_piece(s, qkv, 2, 3), .head_dim = (int)x.cols);
    return g_linear(s, "proj", h, .biased = true, .residual = x);
}

/* The fit that stable-diffusion.cpp publishes for this latent, rounded. */
static const float colours[][3] = {
    {-0.270F, -0.235F, -0.457F}, {0.015F, -0.148F, 0.480F},   {0.004F, -0.011F, -0.037F},
    {0.212F, 0.063F, 0.017F},    {0.233F, 0.406F, 0.220F},    {-0.052F, -0.082F, -0.069F},
    {0.085F, -0.161F, 0.011F},   {-0.245F, -0.507F, -0.117F}, {-0.151F, 0.018F, 0.007F},
    {-0.293F, -0.208F, -0.421F}, {-0.188F, 0.051F, 0.178F},   {-0.013F, 0.266F, 0.167F},
    {0.028F, 0.109F, 0.109F},    {-0.205F, 0.044F, 0.149F},   {0.014F, -0.049F, -0.007F},
    {0.217F, 0.053F, 0.320F},    {0.155F, 0.083F, 0.065F}};

const autoencoder qwen_image_autoencoder = {
    .network = {"Qwen-Image",
                {"decoder.norm_out.gamma", "decoder.mid_block.attentions.0.to_qkv.weight"},
                .spelling = original},
    .pack = 1,
    .read_statistics = read_statistics,
    .norm = pixel_norm,
    .attention = attention,
    .resampler = "resample.1",
    .last_norm = "norm_out",
    .lists_encoder = true,
    .tiny = &taew2_1_decoder,
    .colours = {colours, COUNT(colours) - 1},
};
