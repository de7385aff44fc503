/* The nodes that make and change masks. */
#include "comfy/tensors.h"

#include <stdlib.h>

static comfy_tensor mask_of(const comfy_call *c)
{
    return comfy_tensor_at(c, "mask");
}

static void make_solid(comfy_call *c, comfy_value *out)
{
    const comfy_tensor shape = {{0}, 1, 1, comfy_whole(c, "height"), comfy_whole(c, "width")};
    out->tensor = comfy_filled(c, shape, (comfy_colour){{comfy_real(c, "value")}});
}

static void invert(comfy_call *c, comfy_value *out)
{
    out->tensor = comfy_affine(c, mask_of(c), -1, 1);
}

static void threshold(comfy_call *c, comfy_value *out)
{
    out->tensor = comfy_above(c, mask_of(c), comfy_real(c, "value"));
}

static void crop(comfy_call *c, comfy_value *out)
{
    const pixels_box box = {comfy_whole(c, "x"), comfy_whole(c, "y"), comfy_whole(c, "width"),
                            comfy_whole(c, "height")};
    out->tensor = comfy_crop(c, mask_of(c), comfy_box_within(mask_of(c), box));
}

static void to_picture(comfy_call *c, comfy_value *out)
{
    out->tensor = comfy_grey_picture(c, mask_of(c));
}

static void from_picture(comfy_call *c, comfy_value *out)
{
    const comfy_tensor picture = comfy_tensor_at(c, "image");
    if (comfy_choice(c, "channel") >= picture.channels)
        comfy_fail(c, GESSO_BAD_ARGUMENT, "the picture has no alpha");
    out->tensor = comfy_channels(c, picture, comfy_choice(c, "channel"), 1);
}

/* ---- Growing ---- */

static float extreme(float a, float b, bool is_least)
{
    return is_least == (a < b) ? a : b;
}

/* In place, along a line: each value takes in those up to `reach` places further in the direction of
 * `stride`. The reach doubles with each sweep. */
static void spread_line(float *first, int64_t stride, int count, int reach, bool is_least)
{
    for (int done = 0, step; done < MIN(reach, count); done += step) {
        step = MIN(done + 1, reach - done);
        for (int i = 0; i + step < count; i++)
            first[i * stride] = extreme(first[i * stride], first[(i + step) * stride], is_least);
    }
}

static void spread(const comfy_work *w)
{
    const comfy_planes p = w->out;
    const int before = (int)w->numbers[0], after = (int)w->numbers[1];
    const bool is_least = w->numbers[2] != 0;
    memcpy(p.values, w->in[0].values, (size_t)planes_count(p) * sizeof *p.values);
    for (int y = 0; y < p.height; y++) {
        spread_line(planes_row(p, 0, y), 1, p.width, after, is_least);
        spread_line(planes_row(p, 0, y) + p.width - 1, -1, p.width, before, is_least);
    }
    for (int x = 0; x < p.width; x++) {
        spread_line(p.values + x, p.width, p.height, after, is_least);
        spread_line(planes_row(p, 0, p.height - 1) + x, -p.width, p.height, before, is_least);
    }
}

comfy_tensor comfy_spread(comfy_call *c, comfy_tensor mask, int before, int after, bool is_least)
{
    return comfy_compute(c, (comfy_op){spread, {mask}, .numbers = {before, after, is_least}});
}

/* Takes in the four values that are numbers[0] places away, or those at the edges. */
static void spread_to_points(const comfy_work *w)
{
    const comfy_planes p = w->in[0];
    const int step = (int)w->numbers[0];
    const bool is_least = w->numbers[1] != 0;
    for (int y = 0; y < p.height; y++) {
        const float *row = planes_row(p, 0, y), *above = planes_row(p, 0, MAX(y - step, 0)),
                    *below = planes_row(p, 0, MIN(y + step, p.height - 1));
        for (int x = 0; x < p.width; x++) {
            const float across = extreme(row[MAX(x - step, 0)], row[MIN(x + step, p.width - 1)], is_least);
            planes_row(w->out, 0, y)[x] =
                extreme(extreme(row[x], across, is_least), extreme(above[x], below[x], is_least), is_least);
        }
    }
}

/* With tapered corners it grows by a diamond. Four more diamonds, a step further out than half the radius,
 * leave no gap. */
static void grow(comfy_call *c, comfy_value *out)
{
    const int reach = abs(comfy_whole(c, "expand"));
    const bool is_least = comfy_whole(c, "expand") < 0;
    out->tensor = mask_of(c);
    if (!comfy_is_on(c, "tapered_corners")) {
        out->tensor = comfy_spread(c, out->tensor, reach, reach, is_least);
        return;
    }
    for (int done = 0, step; done < reach; done += step) {
        step = MIN(done / 2 + 1, reach - done);
        out->tensor =
            comfy_compute(c, (comfy_op){spread_to_points, {out->tensor}, .numbers = {step, is_least}});
    }
}

static void feather(comfy_call *c, comfy_value *out)
{
    const comfy_tensor mask = mask_of(c);
    const comfy_margins fades = {
        MIN(comfy_whole(c, "left"), mask.width), MIN(comfy_whole(c, "top"), mask.height),
        MIN(comfy_whole(c, "right"), mask.width), MIN(comfy_whole(c, "bottom"), mask.height)};
    out->tensor = comfy_fade(c, mask, fades);
}

/* ---- Two masks ---- */

static float combined(int operation, float a, float b)
{
    enum { MULTIPLY, ADD, SUBTRACT, AND, OR };
    const bool p = a > 0.5F, q = b > 0.5F;
    switch (operation) {
    case MULTIPLY: return a * b;
    case ADD: return a + b;
    case SUBTRACT: return a - b;
    case AND: return (float)(p && q);
    case OR: return (float)(p || q);
    default: return (float)(p != q);
    }
}

static void combine(const comfy_work *w)
{
    const comfy_planes other = w->in[1];
    const int left = (int)w->numbers[0], top = (int)w->numbers[1];
    for (int y = 0; y < w->out.height; y++) {
        for (int x = 0; x < w->out.width; x++) {
            float level = planes_row(w->in[0], 0, y)[x];
            if (x >= left && x - left < other.width && y >= top && y - top < other.height)
                level = combined((int)w->numbers[2], level, planes_row(other, 0, y - top)[x - left]);
            planes_row(w->out, 0, y)[x] = fminf(fmaxf(level, 0), 1);
        }
    }
}

static void composite(comfy_call *c, comfy_value *out)
{
    out->tensor = comfy_compute(
        c, (comfy_op){combine,
                      {comfy_tensor_at(c, "destination"), comfy_tensor_at(c, "source")},
                      .numbers = {comfy_real(c, "x"), comfy_real(c, "y"), comfy_choice(c, "operation")}});
}

#define MASK                    \
    {                           \
        IN_LINK("mask", "MASK") \
    }
#define SIZE                         \
    {IN_SIDE("width", 512, 1, 1)},   \
    {                                \
        IN_SIDE("height", 512, 1, 1) \
    }
#define DISTANCE(name)         \
    {                          \
        IN_SIDE(name, 0, 0, 1) \
    }

static const comfy_class classes[] = {
    {"SolidMask", make_solid, INPUTS({IN_SHARE("value", 1)}, SIZE), .outputs = "MASK"},
    {"InvertMask", invert, INPUTS(MASK), .outputs = "MASK"},
    {"ThresholdMask", threshold, INPUTS(MASK, {IN_SHARE("value", 0.5)}), .outputs = "MASK"},
    {"CropMask", crop, INPUTS(MASK, DISTANCE("x"), DISTANCE("y"), SIZE), .outputs = "MASK"},
    {"MaskToImage", to_picture, INPUTS(MASK), .outputs = "IMAGE"},
    {"ImageToMask", from_picture,
     INPUTS({IN_LINK("image", "IMAGE")}, {IN_CHOICE("channel", "red|green|blue|alpha")}), .outputs = "MASK"},
    {"GrowMask", grow,
     INPUTS(MASK, {IN_SIDE("expand", 0, -COMFY_MAX_SIDE, 1)}, {IN_SWITCH("tapered_corners", true)}),
     .outputs = "MASK"},
    {"FeatherMask", feather,
     INPUTS(MASK, DISTANCE("left"), DISTANCE("top"), DISTANCE("right"), DISTANCE("bottom")),
     .outputs = "MASK"},
    {"MaskComposite", composite,
     INPUTS({IN_LINK("destination", "MASK")}, {IN_LINK("source", "MASK")}, DISTANCE("x"), DISTANCE("y"),
            {IN_CHOICE("operation", "multiply|add|subtract|and|or|xor")}),
     .outputs = "MASK"},
};

const comfy_subject comfy_masks_subject = {"image/mask", classes, COUNT(classes)};
