/* The nodes that read and write picture files. As in ComfyUI, colour profiles are ignored. */
#include "comfy/tensors.h"

#include <stdlib.h>

enum { MOST_LOADED_PIXELS = 1 << 27, EMPTY_MASK_SIDE = 64 };

static comfy_tensor take_picture(comfy_call *c, const gesso_image *image, comfy_tensor *alpha)
{
    const gesso_value bytes = comfy_add_picture(c, image);
    const comfy_tensor all = comfy_from_bytes(c, bytes, image->channels, image->height, image->width);
    *alpha = image->channels == 4 ? comfy_channels(c, all, 3, 1) : COMFY_NO_TENSOR;
    return comfy_channels(c, all, 0, 3);
}

/* All of a graph's pictures together are bounded, as they are decoded before its memory is planned. */
static comfy_tensor take_decoded(comfy_call *c, gesso_picture *picture, comfy_tensor *alpha)
{
    *alpha = COMFY_NO_TENSOR;
    if (!picture)
        return (comfy_tensor){{0}, 1, 3, 1, 1};
    c->loaded_pixels += (int64_t)picture->image.width * picture->image.height;
    const comfy_tensor colours = take_picture(c, &picture->image, alpha);
    gesso_picture_free(picture);
    return colours;
}

static int64_t pixels_left(const comfy_call *c)
{
    return MAX(MOST_LOADED_PIXELS - c->loaded_pixels, 1);
}

comfy_tensor comfy_load_picture(comfy_call *c, const void *file, size_t bytes, comfy_tensor *alpha)
{
    gesso_picture *picture = NULL;
    if (comfy_ok(c))
        gesso_picture_decode(file, bytes, GESSO_COLOURS_IGNORED, pixels_left(c), &picture, comfy_error(c));
    return take_decoded(c, picture, alpha);
}

static comfy_tensor load_named(comfy_call *c, const char *name, comfy_tensor *alpha)
{
    gesso_picture *picture = NULL;
    const char *path;
    if (comfy_ok(c) && folders_picture_path(c->graph->comfy, &c->memory, "input", NULL, name, &path,
                                            comfy_error(c)) == GESSO_OK)
        gesso_picture_load(path, GESSO_COLOURS_IGNORED, pixels_left(c), &picture, comfy_error(c));
    return take_decoded(c, picture, alpha);
}

static comfy_tensor mask_of(comfy_call *c, comfy_tensor alpha)
{
    const comfy_tensor shape = {{0}, 1, 1, EMPTY_MASK_SIDE, EMPTY_MASK_SIDE};
    return alpha.value.id ? comfy_affine(c, alpha, -1, 1) : comfy_filled(c, shape, COMFY_ZEROS);
}

static void load(comfy_call *c, comfy_value *out)
{
    comfy_tensor alpha;
    out[0].tensor = load_named(c, comfy_text(c, "image"), &alpha);
    out[1].tensor = mask_of(c, alpha);
}

static void load_mask(comfy_call *c, comfy_value *out)
{
    comfy_tensor alpha;
    const comfy_tensor colours = load_named(c, comfy_text(c, "image"), &alpha);
    const int channel = comfy_choice(c, "channel");
    out->tensor = channel == 0 ? mask_of(c, alpha) : comfy_channels(c, colours, channel - 1, 1);
}

/* The input "mask" names a picture of the strokes, whose alpha is the mask. */
static void paint(comfy_call *c, comfy_value *out)
{
    const char *colour = comfy_text(c, "bg_color"), *name = comfy_text(c, "mask");
    const comfy_tensor given = comfy_tensor_at(c, "image"),
                       blank = {{0}, 1, 3, comfy_whole(c, "height"), comfy_whole(c, "width")};
    const comfy_tensor ground =
        given.value.id
            ? comfy_channels(c, comfy_items(c, given, 0, 1), 0, 3)
            : comfy_filled(c, blank, comfy_colour_of(strtoul(colour + (*colour == '#'), NULL, 16)));
    out[0].tensor = ground;
    out[1].tensor = comfy_filled(c, (comfy_tensor){{0}, 1, 1, ground.height, ground.width}, COMFY_ZEROS);
    if (!name[strspn(name, " ")])
        return;
    comfy_tensor alpha, strokes = load_named(c, name, &alpha);
    strokes = alpha.value.id ? comfy_with_alpha(c, strokes, alpha) : comfy_channels(c, strokes, 0, 4);
    strokes = comfy_resize(c, strokes, ground.width, ground.height, FILTER_LANCZOS, false);
    out[1].tensor = comfy_channels(c, strokes, 3, 1);
    out[0].tensor = comfy_paste(c, ground, comfy_channels(c, strokes, 0, 3), out[1].tensor, 0, 0);
}

/* ---- Saving ---- */

static void save(comfy_call *c, comfy_value *out)
{
    const char *ending = comfy_input_at(c, "format") ? "" : "_";
    out->tensor = comfy_tensor_at(c, "images");
    comfy_save(c, out->tensor,
               (comfy_saving){SAVE_TO_OUTPUT, "images", comfy_text(c, "filename_prefix"), ending});
}

static void show_in_temp(comfy_call *c, const char *member, comfy_tensor pictures)
{
    if (pictures.value.id)
        comfy_save(c, pictures, (comfy_saving){SAVE_TO_TEMP, member, "ComfyUI_temp", "_"});
    else
        comfy_show(c, member, json_array());
}

static void preview(comfy_call *c, comfy_value *out)
{
    out->tensor = comfy_tensor_at(c, "images");
    show_in_temp(c, "images", out->tensor);
}

static void preview_mask(comfy_call *c, comfy_value *out)
{
    out->tensor = comfy_tensor_at(c, "mask");
    show_in_temp(c, "images", comfy_grey_picture(c, out->tensor));
}

static void compare(comfy_call *c, comfy_value *out)
{
    (void)out;
    show_in_temp(c, "a_images", comfy_tensor_at(c, "image_a"));
    show_in_temp(c, "b_images", comfy_tensor_at(c, "image_b"));
}

#define IMAGES                     \
    {                              \
        IN_LINK("images", "IMAGE") \
    }
#define PREFIX                                \
    {                                         \
        IN_TEXT("filename_prefix", "ComfyUI") \
    }
#define CANVAS_SIDE(name)                                                                        \
    {                                                                                            \
        IN_WHOLE(name, 512, 64, 4096, 64), .options = "{\"hidden\": true, \"socketless\": true}" \
    }
#define SOCKETLESS .options = "{\"socketless\": true}"

static const comfy_class classes[] = {
    {"LoadImage", load, INPUTS({IN_PICTURE("image")}), .outputs = "IMAGE|MASK"},
    {"LoadImageMask", load_mask,
     INPUTS({IN_PICTURE("image")}, {IN_CHOICE("channel", "alpha|red|green|blue")}), .outputs = "MASK"},
    {"Painter", paint,
     INPUTS({IN_TEXT("mask", ""),
             .options = "{\"widgetType\": \"PAINTER\", \"image_upload\": true, \"socketless\": true}"},
            CANVAS_SIDE("width"), CANVAS_SIDE("height"),
            {"bg_color", COMFY_WIDGET, "COLOR", .text = "#000000", SOCKETLESS},
            {IN_OPTIONAL("image", "IMAGE")}),
     .outputs = "IMAGE|MASK"},
    {"SaveImage", save, INPUTS(IMAGES, PREFIX), "IMAGE:images", .is_output = true},
    {"SaveImageAdvanced", save,
     INPUTS(IMAGES, PREFIX, {IN_MODE("format", "png")},
            {IN_CHOICE("format.bit_depth", "8-bit"), .when = "png"},
            {IN_CHOICE("format.input_color_space", "sRGB"), .when = "png"}),
     "IMAGE:images", .is_output = true},
    {"PreviewImage", preview, INPUTS(IMAGES), "IMAGE:images", .is_output = true},
    {"MaskPreview", preview_mask, INPUTS({IN_LINK("mask", "MASK")}), "MASK:mask", .is_output = true},
    {"ImageCompare", compare,
     INPUTS({"compare_view", COMFY_WIDGET, "IMAGECOMPARE", SOCKETLESS}, {IN_OPTIONAL("image_a", "IMAGE")},
            {IN_OPTIONAL("image_b", "IMAGE")}),
     "", .is_output = true},
};

const comfy_subject comfy_files_subject = {"image", classes, COUNT(classes)};
