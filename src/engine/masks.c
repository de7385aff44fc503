/* What a mask marks. Programs disagree on masks with alpha: ComfyUI's editor and OpenAI's API cut a hole
 * where they want new paint, and painting programs put strokes on a clear layer. */
#include "engine/engine.h"
#include "sample/names.h"

#include <stdlib.h>

enum { READ_AUTO, READ_BRIGHTNESS, READ_HOLE, READ_STROKES, READINGS };
enum { HALF = 128, NEAR = 16 }; /* levels: from where a pixel counts as opaque, and how close is the same */

static const char *const readings[READINGS] = {"auto", "brightness", "hole", "strokes"};

const char *masks_reading_name(int index)
{
    return index < READINGS ? readings[index] : NULL;
}

/* Of the opaque pixels. */
typedef struct census {
    size_t count, black, white, varied, as_init; /* `varied` differ from the first */
    size_t on_border, border;
} census;

static bool is_near(const uint8_t *a, const uint8_t *b)
{
    return abs(a[0] - b[0]) <= NEAR && abs(a[1] - b[1]) <= NEAR && abs(a[2] - b[2]) <= NEAR;
}

static const uint8_t *pixel_under(const gesso_image *init, const gesso_image *mask, int64_t x, int64_t y)
{
    int64_t there = y * init->height / mask->height * init->width + x * init->width / mask->width;
    return init->pixels + there * init->channels;
}

/* `init` may be NULL. */
static census take_census(const gesso_image *mask, const gesso_image *init)
{
    static const uint8_t black[3] = {0}, white[3] = {255, 255, 255};
    census c = {0};
    const uint8_t *pixel = mask->pixels, *first = NULL;
    for (int64_t y = 0; y < mask->height; y++) {
        for (int64_t x = 0; x < mask->width; x++, pixel += 4) {
            bool is_border = x == 0 || y == 0 || x == mask->width - 1 || y == mask->height - 1;
            c.border += is_border;
            if (pixel[3] < HALF)
                continue;
            first = first ? first : pixel;
            c.count++;
            c.on_border += is_border;
            c.black += is_near(pixel, black);
            c.white += is_near(pixel, white);
            c.varied += !is_near(pixel, first);
            c.as_init += init && is_near(pixel, pixel_under(init, mask, x, y));
        }
    }
    return c;
}

static bool is_most(size_t part, size_t all)
{
    return part >= all - all / 10;
}

/* READ_AUTO if two readings are likely. */
static int likely_reading(const gesso_image *mask, const gesso_image *init)
{
    census c = take_census(mask, init);
    size_t area = (size_t)mask->width * (size_t)mask->height;
    if (c.count == area)
        return READ_BRIGHTNESS;
    bool is_flat = is_most(c.count - c.varied, c.count);
    bool covers = c.count > area / 2, frames = c.on_border > c.border / 2;
    if (c.count > 0 && is_most(c.as_init, c.count) && (!is_flat || covers)) /* the picture itself */
        return READ_HOLE;
    if (!is_flat && c.black > 0 && c.white > 0 && is_most(c.black + c.white, c.count)) /* white on black */
        return READ_AUTO;
    if (c.count > 0 && is_most(c.white, c.count)) /* white means paint, unless it only surrounds a hole */
        return is_most(c.on_border, c.border) ? READ_AUTO : READ_STROKES;
    return covers != frames ? READ_AUTO : covers ? READ_HOLE : READ_STROKES;
}

static gesso_status choose_reading(const gesso_request *r, int *reading, gesso_error *err)
{
    TRY(smp_find_name("reading of a mask", masks_reading_name, r->mask_reading ? r->mask_reading : "auto",
                      reading, err));
    if (*reading == READ_AUTO)
        *reading = r->mask->channels == 4 ? likely_reading(r->mask, r->init_image) : READ_BRIGHTNESS;
    if (*reading == READ_AUTO)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "the mask is partly transparent, and could mean either part. Choose with "
                        "`mask_reading`: hole repaints what is transparent, strokes what is opaque, and "
                        "brightness what is white.");
    return GESSO_OK;
}

static uint8_t level_of(const uint8_t *pixel, int channels, int reading)
{
    int alpha = channels == 4 ? pixel[3] : 255, rgb[3];
    if (reading != READ_BRIGHTNESS)
        return (uint8_t)(reading == READ_HOLE ? 255 - alpha : alpha);
    for (int k = 0; k < 3; k++) /* over black */
        rgb[k] = (pixel[k] * alpha + 127) / 255;
    return pixels_grey(rgb[0], rgb[1], rgb[2]);
}

/* `result` has one channel, in the composer's memory. */
static gesso_status read_levels(composer *c, const gesso_image *mask, int reading, bool inverts,
                                gesso_image *result, gesso_error *err)
{
    const size_t area = (size_t)mask->width * (size_t)mask->height;
    uint8_t *levels = mem_arena_alloc(&c->memory, area, 1);
    if (!levels)
        return err_no_memory(err);
    for (size_t i = 0; i < area; i++)
        levels[i] = level_of(mask->pixels + i * (size_t)mask->channels, mask->channels, reading) ^
                    (inverts ? 255 : 0);
    *result = (gesso_image){mask->width, mask->height, 1, levels};
    return GESSO_OK;
}

static bool have_one_alpha(const gesso_image *a, const gesso_image *b)
{
    if (a->channels != 4 || b->channels != 4 || a->width != b->width || a->height != b->height)
        return false;
    for (size_t i = 0; i < (size_t)a->width * (size_t)a->height; i++)
        if (a->pixels[4 * i + 3] != b->pixels[4 * i + 3])
            return false;
    return true;
}

gesso_status masks_read(composer *c, gesso_error *err)
{
    gesso_request *r = &c->request;
    if (!r->mask)
        return GESSO_OK;
    int reading;
    TRY(choose_reading(r, &reading, err));
    const gesso_image *given = r->mask;
    gesso_image *images = mem_arena_alloc(&c->memory, 2, sizeof *images);
    if (!images)
        return err_no_memory(err);
    TRY(read_levels(c, given, reading, r->mask_invert, &images[0], err));
    r->mask = &images[0];
    if (reading != READ_HOLE || !have_one_alpha(given, r->init_image))
        return GESSO_OK;

    /* The init picture's alpha is then the mask and no transparency: the photo is still under the hole. */
    uint8_t *colours = mem_arena_alloc(&c->memory, (size_t)given->width * (size_t)given->height, 3);
    if (!colours)
        return err_no_memory(err);
    pixels_drop_alpha(r->init_image, colours);
    images[1] = (gesso_image){given->width, given->height, 3, colours};
    r->init_image = &images[1];
    return GESSO_OK;
}

gesso_status masks_add_other(composer *c, const gesso_image *mask, picture_value *added, gesso_error *err)
{
    int reading;
    gesso_picture levels = {0};
    if (added->value.id)
        return GESSO_OK;
    TRY(choose_reading(&(gesso_request){.mask = mask, .mask_reading = c->request.mask_reading}, &reading,
                       err));
    TRY(read_levels(c, mask, reading, false, &levels.image, err));
    *added = picture_add(c, &levels);
    return GESSO_OK;
}
