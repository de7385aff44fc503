/* New paint on a picture, through a mask. The result keeps the picture's colour profile, and every pixel that
 * the mask does not mark. */
#include "pictures/image.h"
#include "pictures/pixels.h"
#include "workflow/node.h"

typedef struct state {
    const value *picture, *paint, *mask;
    int x, y;

    colour_transform *from_srgb; /* or NULL */
    uint8_t *converted;          /* a row of the paint, in the picture's colours */
} state;

static const node_parameter parameters[] = {
    {REQUIRED(picture, VALUE), .accepts = VALUE_PICTURE},
    {REQUIRED(paint, VALUE), .accepts = VALUE_PICTURE},
    {PARAMETER(mask, VALUE), .accepts = VALUE_MASK}, /* of the picture's size */
    {PARAMETER(x, WHOLE), .least = 0, .most = IMAGE_MAX_SIDE},
    {PARAMETER(y, WHOLE), .least = 0, .most = IMAGE_MAX_SIDE},
    {0},
};

static gesso_status infer(task *t, void *own, gesso_error *err)
{
    state *s = own;
    const value *picture = s->picture, *paint = s->paint;
    if (s->mask)
        TRY(mask_check(s->mask, picture, err));
    if (s->x + paint->width > picture->width || s->y + paint->height > picture->height)
        return err_fail(err, GESSO_BAD_ARGUMENT, "paint of %dx%d at (%d, %d) reaches past a picture of %dx%d",
                        paint->width, paint->height, s->x, s->y, picture->width, picture->height);
    if (paint->profile.bytes > 0)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the paint has a colour profile. Use the node srgb.");
    if (picture->profile.bytes > 0) {
        if (!colour_can_be_painted(picture->profile))
            return err_fail(err, GESSO_UNSUPPORTED,
                            "colours cannot be converted to the picture's profile. Convert it to sRGB.");
        if (!(s->from_srgb = colour_from_srgb(picture->profile, (colour_layout)paint->channels)))
            return err_no_memory(err);
        TRY(task_scratch(t, &s->converted, (int64_t)paint->width * paint->channels, err));
    }
    task_output(t)->profile = picture->profile;
    return task_give_picture(t, value_size(picture), MAX(picture->channels, paint->channels), err);
}

/* `share` of 255 is the new paint's. Colours count by their alpha. */
static void blend(const uint8_t *paint, int paint_channels, int share, uint8_t *pixel, int channels)
{
    int above = share * (paint_channels == 4 ? paint[3] : 255);
    int below = (255 - share) * (channels == 4 ? pixel[3] : 255), both = above + below;
    for (int k = 0; k < 3 && above > 0; k++)
        pixel[k] = (uint8_t)((above * paint[k] + below * pixel[k] + both / 2) / both);
    if (channels == 4)
        pixel[3] = (uint8_t)((both + 127) / 255);
}

static gesso_status run(task *t, void *own, gesso_error *err)
{
    (void)err;
    const state *s = own;
    const value *out = task_output(t);
    const gesso_image base = value_image(s->picture), paint = value_image(s->paint);
    const uint8_t *mask = s->mask ? s->mask->data : NULL;
    uint8_t *pixels = out->data;
    if (out->channels == base.channels)
        memcpy(pixels, base.pixels, (size_t)out->bytes);
    else
        pixels_add_alpha(&base, pixels);
    const size_t row_bytes = (size_t)paint.width * (size_t)paint.channels;
    for (int64_t y = 0; y < paint.height && !value_is_absent(s->paint); y++) {
        const uint8_t *row = paint.pixels + (size_t)y * row_bytes;
        if (s->from_srgb) {
            row = memcpy(s->converted, row, row_bytes);
            colour_apply(s->from_srgb, s->converted, s->converted, (size_t)paint.width);
        }
        for (int64_t x = 0, at = (s->y + y) * base.width + s->x; x < paint.width; x++, at++)
            blend(row + x * paint.channels, paint.channels, mask ? mask[at] : 255,
                  pixels + at * out->channels, out->channels);
    }
    return GESSO_OK;
}

static void clear(void *own)
{
    colour_close(((state *)own)->from_srgb);
}

const node_kind paste_node = {
    .name = "paste",
    .summary = "Lays paint on a picture, where a mask marks it.",
    .gives = VALUE_PICTURE,
    .parameters = parameters,
    .state_bytes = sizeof(state),
    .infer = infer,
    .run = run,
    .clear = clear,
    .takes_absent = true,
};
