/* The nodes that cut, join and paste pictures. */
#include "comfy/tensors.h"

static comfy_tensor image_of(const comfy_call *c)
{
    return comfy_tensor_at(c, "image");
}

static void make_empty(comfy_call *c, comfy_value *out)
{
    const comfy_tensor shape = {
        {0}, comfy_whole(c, "batch_size"), 3, comfy_whole(c, "height"), comfy_whole(c, "width")};
    out->tensor = comfy_filled(c, shape, comfy_colour_of((unsigned long)comfy_whole(c, "color")));
}

static void invert(comfy_call *c, comfy_value *out)
{
    out->tensor = comfy_affine(c, image_of(c), -1, 1);
}

static void crop(comfy_call *c, comfy_value *out)
{
    const comfy_tensor t = image_of(c);
    const pixels_box box = {MIN(comfy_whole(c, "x"), t.width - 1), MIN(comfy_whole(c, "y"), t.height - 1),
                            comfy_whole(c, "width"), comfy_whole(c, "height")};
    out->tensor = comfy_crop(c, t, comfy_box_within(t, box));
}

static void composite(comfy_call *c, comfy_value *out)
{
    const comfy_tensor under = comfy_tensor_at(c, "destination");
    comfy_tensor over = comfy_channels(c, comfy_tensor_at(c, "source"), 0, under.channels);
    if (comfy_is_on(c, "resize_source"))
        over = comfy_resize(c, over, under.width, under.height, FILTER_BILINEAR, false);
    const comfy_tensor mask =
        comfy_resize(c, comfy_tensor_at(c, "mask"), over.width, over.height, FILTER_BILINEAR, false);
    out->tensor = comfy_paste(c, under, over, mask, comfy_whole(c, "x"), comfy_whole(c, "y"));
}

/* The numbers are the margins at the left, top, right and bottom, and the width of the ramp inside them. */
static void fill_margins(const comfy_work *w)
{
    const double *margins = w->numbers, ramp = w->numbers[4];
    for (int y = 0; y < w->out.height; y++) {
        for (int x = 0; x < w->out.width; x++) {
            const double depths[] = {x - margins[0], y - margins[1], w->out.width - margins[2] - x,
                                     w->out.height - margins[3] - y};
            double depth = INFINITY;
            for (int i = 0; i < 4; i++)
                depth = margins[i] > 0 ? fmin(depth, depths[i]) : depth;
            const bool is_outside = depths[0] < 0 || depths[1] < 0 || depths[2] <= 0 || depths[3] <= 0;
            planes_row(w->out, 0, y)[x] = is_outside ? 1 : depth < ramp ? (float)pow(1 - depth / ramp, 2) : 0;
        }
    }
}

static void pad(comfy_call *c, comfy_value *out)
{
    const comfy_tensor t = image_of(c);
    const int left = comfy_whole(c, "left"), top = comfy_whole(c, "top"), right = comfy_whole(c, "right"),
              bottom = comfy_whole(c, "bottom");
    const int ramp =
        2 * comfy_whole(c, "feathering") < MIN(t.width, t.height) ? comfy_whole(c, "feathering") : 0;
    const comfy_tensor shape = {{0}, t.count, t.channels, top + t.height + bottom, left + t.width + right};
    out[0].tensor = comfy_paste(c, comfy_filled(c, shape, (comfy_colour){{0.5, 0.5, 0.5, 0.5}}), t,
                                COMFY_NO_TENSOR, left, top);
    out[1].tensor = comfy_compute(c, (comfy_op){fill_margins, .numbers = {left, top, right, bottom, ramp},
                                                .shape = {{0}, 1, 1, shape.height, shape.width}});
}

/* A batch that is too short repeats its last item. */
static comfy_tensor with_count(comfy_call *c, comfy_tensor t, int count)
{
    return t.count < count
               ? comfy_join_items(c, t, comfy_items(c, comfy_items(c, t, t.count - 1, 1), 0, count - t.count))
               : t;
}

static void stitch(comfy_call *c, comfy_value *out)
{
    enum { RIGHT, DOWN, LEFT, UP };
    static const comfy_colour gaps[] = {
        {{1, 1, 1, 1}}, {{0, 0, 0, 1}}, {{1, 0, 0, 1}}, {{0, 1, 0, 1}}, {{0, 0, 1, 1}}};
    comfy_tensor a = out->tensor = comfy_tensor_at(c, "image1"), b = comfy_tensor_at(c, "image2");
    if (!b.value.id)
        return;
    const int direction = comfy_choice(c, "direction"), gap = ROUND_UP(comfy_whole(c, "spacing_width"), 2),
              colour = comfy_choice(c, "spacing_color");
    const bool is_across = direction == RIGHT || direction == LEFT;
    const double ratio = (double)b.width / b.height;
    if (comfy_is_on(c, "match_image_size"))
        b = comfy_resize(c, b, is_across ? comfy_round(floor(a.height * ratio)) : a.width,
                         is_across ? a.height : comfy_round(floor(a.width / ratio)), FILTER_LANCZOS, false);
    const comfy_tensor parts[] = {direction >= LEFT ? b : a, direction >= LEFT ? a : b};
    const comfy_tensor shape = {{0},
                                MAX(a.count, b.count),
                                MAX(a.channels, b.channels),
                                is_across ? MAX(a.height, b.height) : a.height + gap + b.height,
                                is_across ? a.width + gap + b.width : MAX(a.width, b.width)};
    comfy_tensor whole = comfy_filled(c, shape, gaps[MIN(colour, 1)]), strip = shape;
    const int start = is_across ? parts[0].width : parts[0].height;
    *(is_across ? &strip.width : &strip.height) = gap;
    if (gap > 0)
        whole = comfy_paste(c, whole, comfy_filled(c, strip, gaps[colour]), COMFY_NO_TENSOR,
                            is_across ? start : 0, is_across ? 0 : start);
    for (int i = 0; i < 2; i++) {
        const comfy_tensor part = with_count(c, comfy_channels(c, parts[i], 0, shape.channels), shape.count);
        whole = comfy_paste(c, whole, part, COMFY_NO_TENSOR,
                            is_across ? i * (start + gap) : (shape.width - part.width) / 2,
                            is_across ? (shape.height - part.height) / 2 : i * (start + gap));
    }
    out->tensor = whole;
}

/* ---- Batches ---- */

static comfy_tensor batch_of(comfy_call *c, comfy_tensor a, comfy_tensor b)
{
    const int channels = MAX(a.channels, b.channels);
    b = comfy_resize(c, comfy_channels(c, b, 0, channels), a.width, a.height, FILTER_BILINEAR, true);
    return comfy_join_items(c, comfy_channels(c, a, 0, channels), b);
}

static void batch_two(comfy_call *c, comfy_value *out)
{
    out->tensor = batch_of(c, comfy_tensor_at(c, "image1"), comfy_tensor_at(c, "image2"));
}

static void batch_all(comfy_call *c, comfy_value *out)
{
    out->tensor = comfy_series_at(c, "images", 0)->tensor;
    for (int i = 1; comfy_series_at(c, "images", i); i++)
        out->tensor = batch_of(c, out->tensor, comfy_series_at(c, "images", i)->tensor);
}

static void cut_from_batch(comfy_call *c, comfy_value *out)
{
    const comfy_tensor t = image_of(c);
    const int first = comfy_item_at(t, comfy_whole(c, "batch_index"));
    out->tensor = comfy_items(c, t, first, MIN(comfy_whole(c, "length"), t.count - first));
}

static void repeat(comfy_call *c, comfy_value *out)
{
    out->tensor = comfy_items(c, image_of(c), 0, image_of(c).count * comfy_whole(c, "amount"));
}

/* ---- Alpha, of which a mask is the opposite ---- */

static void join_alpha(comfy_call *c, comfy_value *out)
{
    const comfy_tensor t = image_of(c), mask = comfy_resize(c, comfy_tensor_at(c, "alpha"), t.width, t.height,
                                                            FILTER_BILINEAR, false);
    out->tensor = comfy_with_alpha(c, t, comfy_affine(c, mask, -1, 1));
}

static void split_alpha(comfy_call *c, comfy_value *out)
{
    out[0].tensor = comfy_channels(c, image_of(c), 0, 3);
    out[1].tensor = comfy_affine(c, comfy_channels(c, image_of(c), 3, 1), -1, 1);
}

static void find_edges(comfy_call *c, comfy_value *out)
{
    if (comfy_real(c, "low_threshold") > comfy_real(c, "high_threshold"))
        comfy_fail(c, GESSO_BAD_ARGUMENT, "low_threshold is above high_threshold");
    out->tensor = comfy_grey_picture(
        c, comfy_edges(c, image_of(c), comfy_real(c, "low_threshold"), comfy_real(c, "high_threshold")));
}

#define IMAGE                     \
    {                             \
        IN_LINK("image", "IMAGE") \
    }
#define SIZE                         \
    {IN_SIDE("width", 512, 1, 1)},   \
    {                                \
        IN_SIDE("height", 512, 1, 1) \
    }
#define PLACE                 \
    {IN_SIDE("x", 0, 0, 1)},  \
    {                         \
        IN_SIDE("y", 0, 0, 1) \
    }
#define MARGIN(name)           \
    {                          \
        IN_SIDE(name, 0, 0, 8) \
    }
#define COUNT_OF(name)                           \
    {                                            \
        IN_WHOLE(name, 1, 1, COMFY_MAX_BATCH, 1) \
    }

static const comfy_class classes[] = {
    {"EmptyImage", make_empty, INPUTS(SIZE, COUNT_OF("batch_size"), {IN_WHOLE("color", 0, 0, 0xFFFFFF, 1)}),
     .outputs = "IMAGE"},
    {"ImageInvert", invert, INPUTS(IMAGE), .outputs = "IMAGE"},
    {"ImageCrop", crop, INPUTS(IMAGE, SIZE, PLACE), .outputs = "IMAGE"},
    {"ImageCompositeMasked", composite,
     INPUTS({IN_LINK("destination", "IMAGE")}, {IN_LINK("source", "IMAGE")}, PLACE,
            {IN_SWITCH("resize_source", false)}, {IN_OPTIONAL("mask", "MASK")}),
     .outputs = "IMAGE"},
    {"ImagePadForOutpaint", pad,
     INPUTS(IMAGE, MARGIN("left"), MARGIN("top"), MARGIN("right"), MARGIN("bottom"),
            {IN_SIDE("feathering", 40, 0, 1)}),
     .outputs = "IMAGE|MASK"},
    {"ImageStitch", stitch,
     INPUTS({IN_LINK("image1", "IMAGE")}, {IN_CHOICE("direction", "right|down|left|up")},
            {IN_SWITCH("match_image_size", true)}, {IN_WHOLE("spacing_width", 0, 0, 1024, 2)},
            {IN_CHOICE("spacing_color", "white|black|red|green|blue")}, {IN_OPTIONAL("image2", "IMAGE")}),
     .outputs = "IMAGE"},
    {"ImageBatch", batch_two, INPUTS({IN_LINK("image1", "IMAGE")}, {IN_LINK("image2", "IMAGE")}),
     .outputs = "IMAGE"},
    {"BatchImagesNode", batch_all, INPUTS({IN_SERIES("images", "IMAGE", "image", 0, 1, 50)}),
     .outputs = "IMAGE"},
    {"ImageFromBatch", cut_from_batch,
     INPUTS(IMAGE, {IN_SIDE("batch_index", 0, -COMFY_MAX_SIDE, 1)}, COUNT_OF("length")), .outputs = "IMAGE"},
    {"RepeatImageBatch", repeat, INPUTS(IMAGE, COUNT_OF("amount")), .outputs = "IMAGE"},
    {"JoinImageWithAlpha", join_alpha, INPUTS(IMAGE, {IN_LINK("alpha", "MASK")}), .outputs = "IMAGE"},
    {"SplitImageWithAlpha", split_alpha, INPUTS(IMAGE), .outputs = "IMAGE|MASK"},
    {"Canny", find_edges,
     INPUTS(IMAGE, {IN_REAL("low_threshold", 0.4, 0.01, 0.99, 0.01)},
            {IN_REAL("high_threshold", 0.8, 0.01, 0.99, 0.01)}),
     .outputs = "IMAGE"},
};

const comfy_subject comfy_images_subject = {"image/transform", classes, COUNT(classes)};
