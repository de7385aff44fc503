/* The node that gives a picture the colours of another: their mean and deviation in CIELAB (Reinhard et al.
 * 2001), for sRGB under D65. */
#include "comfy/tensors.h"

static const float white[] = {0.95047F, 1, 1.08883F};

static float dot(const float a[3], const float b[3])
{
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}

static void lab_at(comfy_planes p, int64_t at, float lab[3])
{
    static const float to_xyz[3][3] = {{0.412453F, 0.357580F, 0.180423F},
                                       {0.212671F, 0.715160F, 0.072169F},
                                       {0.019334F, 0.119193F, 0.950227F}};
    float light[3], f[3];
    for (int k = 0; k < 3; k++) {
        const float level = p.values[k * planes_area(p) + at];
        light[k] = level > 0.04045F ? powf((level + 0.055F) / 1.055F, 2.4F) : level / 12.92F;
    }
    for (int k = 0; k < 3; k++) {
        const float share = dot(to_xyz[k], light) / white[k];
        f[k] = share > 0.008856F ? cbrtf(share) : 7.787F * share + 4.0F / 29;
    }
    lab[0] = 116 * f[1] - 16;
    lab[1] = 500 * (f[0] - f[1]);
    lab[2] = 200 * (f[1] - f[2]);
}

static void lab_to_levels(const float lab[3], float levels[3])
{
    static const float from_xyz[3][3] = {{3.2404813F, -1.5371515F, -0.4985363F},
                                         {-0.9692549F, 1.8759900F, 0.0415559F},
                                         {0.0556466F, -0.2040413F, 1.0573111F}};
    const float middle = (lab[0] + 16) / 116,
                f[] = {middle + lab[1] / 500, middle, fmaxf(middle - lab[2] / 200, 0)};
    float xyz[3];
    for (int k = 0; k < 3; k++)
        xyz[k] = white[k] * (f[k] > 0.2068966F ? f[k] * f[k] * f[k] : (f[k] - 4.0F / 29) / 7.787F);
    for (int k = 0; k < 3; k++) {
        const float light = fminf(fmaxf(dot(from_xyz[k], xyz), 0), 1);
        levels[k] = light > 0.0031308F ? 1.055F * powf(light, 1 / 2.4F) - 0.055F : 12.92F * light;
    }
}

/* Gives three means, then three deviations. As in the add-on, a masked pixel counts as a zero. */
static void measure(const comfy_work *w)
{
    const int64_t area = planes_area(w->in[0]);
    double sums[3] = {0}, squares[3] = {0};
    for (int64_t at = 0; at < area; at++) {
        float lab[3] = {0};
        if (!w->in[1].values || w->in[1].values[at] < 0.5F)
            lab_at(w->in[0], at, lab);
        for (int k = 0; k < 3; k++) {
            sums[k] += lab[k];
            squares[k] += (double)lab[k] * lab[k];
        }
    }
    for (int k = 0; k < 3; k++) {
        const double mean = sums[k] / (double)area;
        w->out.values[k] = (float)mean;
        w->out.values[3 + k] = (float)sqrt(fmax(squares[k] / (double)area - mean * mean, 0));
    }
}

static void transfer(const comfy_work *w)
{
    const float *own = w->in[1].values, *wanted = w->in[2].values, strength = (float)w->numbers[0];
    const int64_t area = planes_area(w->out);
    memcpy(w->out.values, w->in[0].values, (size_t)planes_count(w->out) * sizeof(float));
    for (int64_t at = 0; at < area; at++) {
        float lab[3], levels[3];
        lab_at(w->in[0], at, lab);
        for (int k = 0; k < 3; k++)
            lab[k] = (lab[k] - own[k]) * wanted[3 + k] / fmaxf(own[3 + k], 1e-6F) + wanted[k];
        lab_to_levels(lab, levels);
        for (int k = 0; k < 3; k++)
            w->out.values[k * area + at] += strength * (levels[k] - w->out.values[k * area + at]);
    }
}

static comfy_tensor measured(comfy_call *c, comfy_tensor picture)
{
    const comfy_tensor mask = comfy_resize(c, comfy_tensor_at(c, "exclude_mask"), picture.width,
                                           picture.height, FILTER_BILINEAR, false);
    return comfy_compute(c, (comfy_op){measure, {picture, mask}, .shape = {{0}, picture.count, 1, 1, 6}});
}

static void match(comfy_call *c, comfy_value *out)
{
    const comfy_tensor target = comfy_tensor_at(c, "target");
    out->tensor = comfy_compute(
        c, (comfy_op){transfer,
                      {target, measured(c, target), measured(c, comfy_tensor_at(c, "reference"))},
                      {comfy_real(c, "strength")},
                      .shape.count = target.count});
}

static const comfy_class classes[] = {
    {"INPAINT_ColorMatch", match,
     INPUTS({IN_LINK("target", "IMAGE")}, {IN_LINK("reference", "IMAGE")},
            {IN_REAL("strength", 1, 0, 1, 0.01)}, {IN_LINK("exclude_mask", "MASK"), .is_optional = true}),
     .outputs = "IMAGE:image"},
};

const comfy_subject comfy_colours_subject = {"krita/inpaint", classes, COUNT(classes)};
