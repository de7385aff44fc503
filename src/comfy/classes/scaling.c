/* The nodes that give a picture or a mask another size. */
#include "comfy/tensors.h"

static comfy_filter filter_at(const comfy_call *c, const char *name)
{
    return (comfy_filter)comfy_list_find(COMFY_PICTURE_FILTERS, comfy_text(c, name));
}

/* A side of 0 follows from the other. */
static comfy_tensor to_sides(comfy_call *c, comfy_tensor t, int width, int height, comfy_filter filter,
                             bool crops)
{
    if (width == 0 && height == 0)
        return t;
    return comfy_resize(c, t, width ? width : MAX(comfy_round((double)t.width * height / t.height), 1),
                        height ? height : MAX(comfy_round((double)t.height * width / t.width), 1), filter,
                        crops);
}

static comfy_tensor by_factor(comfy_call *c, comfy_tensor t, double factor, comfy_filter filter)
{
    return comfy_resize(c, t, comfy_round(t.width * factor), comfy_round(t.height * factor), filter, false);
}

/* The side that is `own` long becomes `wanted`. */
static comfy_tensor by_side(comfy_call *c, comfy_tensor t, int own, int wanted, comfy_filter filter)
{
    return comfy_resize(c, t, comfy_round((double)t.width / own * wanted),
                        comfy_round((double)t.height / own * wanted), filter, false);
}

/* It keeps its proportions, covers the multiples below its sides, and is cropped to them. */
static comfy_tensor to_multiple(comfy_call *c, comfy_tensor t, int multiple, comfy_filter filter)
{
    const int width = t.width / multiple * multiple, height = t.height / multiple * multiple;
    if (width == 0 || height == 0 || (width == t.width && height == t.height))
        return t;
    const double across = (double)width / t.width, down = (double)height / t.height;
    t = comfy_resize(c, t, across >= down ? width : MAX((int)ceil(t.width * down), width),
                     across >= down ? MAX((int)ceil(t.height * across), height) : height, filter, false);
    return comfy_crop(c, t, (pixels_box){(t.width - width) / 2, (t.height - height) / 2, width, height});
}

static void scale_to(comfy_call *c, comfy_value *out)
{
    out->tensor = to_sides(c, comfy_tensor_at(c, "image"), comfy_whole(c, "width"), comfy_whole(c, "height"),
                           filter_at(c, "upscale_method"), comfy_choice(c, "crop") == 1);
}

static void scale_by(comfy_call *c, comfy_value *out)
{
    out->tensor =
        by_factor(c, comfy_tensor_at(c, "image"), comfy_real(c, "scale_by"), filter_at(c, "upscale_method"));
}

static void scale_to_area(comfy_call *c, comfy_value *out)
{
    out->tensor =
        comfy_resize_to_area(c, comfy_tensor_at(c, "image"), comfy_real(c, "megapixels") * 1024 * 1024,
                             comfy_whole(c, "resolution_steps"), filter_at(c, "upscale_method"));
}

static void scale_longer_side(comfy_call *c, comfy_value *out)
{
    const comfy_tensor t = comfy_tensor_at(c, "image");
    out->tensor =
        by_side(c, t, MAX(t.width, t.height), comfy_whole(c, "largest_size"), filter_at(c, "upscale_method"));
}

/* The sizes that FLUX.1 Kontext was trained on, as its makers list them; and each the other way round. */
static void scale_for_kontext(comfy_call *c, comfy_value *out)
{
    static const int sides[] = {672,  688,  720,  752,  800,  832,  880,  944, 1024,
                                1104, 1184, 1248, 1328, 1392, 1456, 1504, 1568};
    const size_t last = COUNT(sides) - 1;
    const comfy_tensor t = comfy_tensor_at(c, "image");
    const double ratio = (double)t.width / t.height;
    size_t best = 0;
    for (size_t i = 1; i <= last; i++)
        if (fabs(ratio - (double)sides[i] / sides[last - i]) <
            fabs(ratio - (double)sides[best] / sides[last - best]))
            best = i;
    out->tensor = comfy_resize(c, t, sides[best], sides[last - best], FILTER_LANCZOS, true);
}

#define RESIZE_TYPES                                                                                         \
    "scale dimensions|scale by multiplier|scale longer dimension|scale shorter dimension|scale width|scale " \
    "height|"                                                                                                \
    "scale total pixels|match size|scale to multiple"

static comfy_tensor resized(comfy_call *c, comfy_tensor t, comfy_filter filter)
{
    enum { SIDES, FACTOR, LONGER, SHORTER, WIDTH, HEIGHT, AREA, MATCH };
    const comfy_value *width = comfy_input_at(c, "resize_type.width"),
                      *height = comfy_input_at(c, "resize_type.height");
    const bool crops = comfy_input_at(c, "resize_type.crop") && comfy_choice(c, "resize_type.crop") == 1;
    const comfy_tensor match = comfy_tensor_at(c, "resize_type.match");
    switch (comfy_choice(c, "resize_type")) {
    case SIDES:
    case WIDTH:
    case HEIGHT:
        return to_sides(c, t, width ? (int)width->scalar.number : 0, height ? (int)height->scalar.number : 0,
                        filter, crops);
    case FACTOR: return by_factor(c, t, comfy_real(c, "resize_type.multiplier"), filter);
    case LONGER:
        return by_side(c, t, MAX(t.width, t.height), comfy_whole(c, "resize_type.longer_size"), filter);
    case SHORTER:
        return by_side(c, t, MIN(t.width, t.height), comfy_whole(c, "resize_type.shorter_size"), filter);
    case AREA:
        return comfy_resize_to_area(c, t, floor(comfy_real(c, "resize_type.megapixels") * 1024 * 1024), 1,
                                    filter);
    case MATCH: return comfy_resize(c, t, match.width, match.height, filter, crops);
    default: return to_multiple(c, t, comfy_whole(c, "resize_type.multiple"), filter);
    }
}

static void resize(comfy_call *c, comfy_value *out)
{
    out->tensor = resized(c, comfy_tensor_at(c, "input"), filter_at(c, "scale_method"));
}

static void upscale(comfy_call *c, comfy_value *out)
{
    out->tensor = comfy_upscale(c, comfy_input_at(c, "upscale_model")->path, comfy_tensor_at(c, "image"));
}

#define IMAGE                     \
    {                             \
        IN_LINK("image", "IMAGE") \
    }
#define METHOD                                             \
    {                                                      \
        IN_CHOICE("upscale_method", COMFY_PICTURE_FILTERS) \
    }

static const comfy_class classes[] = {
    {"ImageScale", scale_to,
     INPUTS(IMAGE, METHOD, {IN_SIDE("width", 512, 0, 1)}, {IN_SIDE("height", 512, 0, 1)},
            {IN_CHOICE("crop", "disabled|center")}),
     .outputs = "IMAGE"},
    {"ImageScaleBy", scale_by, INPUTS(IMAGE, METHOD, {IN_REAL("scale_by", 1, 0.01, 8, 0.01)}),
     .outputs = "IMAGE"},
    {"ImageScaleToTotalPixels", scale_to_area,
     INPUTS(IMAGE, METHOD, {IN_REAL("megapixels", 1, 0.01, 16, 0.01)},
            {IN_WHOLE("resolution_steps", 1, 1, 256, 1), .is_optional = true}),
     .outputs = "IMAGE"},
    {"ImageScaleToMaxDimension", scale_longer_side,
     INPUTS(IMAGE, {IN_CHOICE("upscale_method", "area|lanczos|bilinear|nearest-exact|bicubic")},
            {IN_SIDE("largest_size", 512, 0, 1)}),
     .outputs = "IMAGE"},
    {"FluxKontextImageScale", scale_for_kontext, INPUTS(IMAGE), .outputs = "IMAGE"},
    {"ResizeImageMaskNode", resize,
     INPUTS({IN_LINK("input", "IMAGE,MASK"), .is_matched = true}, {IN_MODE("resize_type", RESIZE_TYPES)},
            {IN_SIDE("resize_type.width", 512, 0, 1), .when = "scale dimensions|scale width"},
            {IN_SIDE("resize_type.height", 512, 0, 1), .when = "scale dimensions|scale height"},
            {IN_LINK("resize_type.match", "IMAGE,MASK"), .when = "match size"},
            {IN_CHOICE("resize_type.crop", "disabled|center"), .text = "center",
             .when = "scale dimensions|match size"},
            {IN_REAL("resize_type.multiplier", 1, 0.01, 8, 0.01), .when = "scale by multiplier"},
            {IN_SIDE("resize_type.longer_size", 512, 0, 1), .when = "scale longer dimension"},
            {IN_SIDE("resize_type.shorter_size", 512, 0, 1), .when = "scale shorter dimension"},
            {IN_REAL("resize_type.megapixels", 1, 0.01, 16, 0.01), .when = "scale total pixels"},
            {IN_SIDE("resize_type.multiple", 8, 1, 1), .when = "scale to multiple"},
            {IN_CHOICE("scale_method", COMFY_PICTURE_FILTERS), .text = "area"}),
     .outputs = COMFY_MATCHED ":resized"},
    {"ImageUpscaleWithModel", upscale, INPUTS({IN_LINK("upscale_model", "UPSCALE_MODEL")}, IMAGE),
     .outputs = "IMAGE"},
};

const comfy_subject comfy_scaling_subject = {"image/upscaling", classes, COUNT(classes)};
