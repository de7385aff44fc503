/* Outpainting is inpainting of a larger picture, whose new part starts as the old edges repeated. */
#include "engine/engine.h"
#include "pictures/image.h"

#include <math.h>

/* A blurred mask must be white from the old edge on, so it starts that much inside the old picture. */
static void draw_mask(const gesso_request *r, const gesso_image *grown, uint8_t *levels)
{
    const int seam = (int)ceilf(3 * r->mask_blur);
    const int left = r->outpaint_left ? r->outpaint_left + seam : 0,
              top = r->outpaint_top ? r->outpaint_top + seam : 0,
              right = grown->width - (r->outpaint_right ? r->outpaint_right + seam : 0),
              bottom = grown->height - (r->outpaint_bottom ? r->outpaint_bottom + seam : 0);
    for (int y = 0; y < grown->height; y++)
        for (int x = 0; x < grown->width; x++, levels += 3)
            memset(levels, x < left || x >= right || y < top || y >= bottom ? 255 : 0, 3);
}

static gesso_status check_request(const gesso_request *r, gesso_error *err)
{
    if (MIN(MIN(r->outpaint_left, r->outpaint_right), MIN(r->outpaint_top, r->outpaint_bottom)) < 0)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "`outpaint` adds pixels, so none of its sides may be negative");
    if (!r->init_image)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "`outpaint` needs the picture to extend. Give it as `init_image`.");
    if (r->mask)
        return err_fail(err, GESSO_BAD_ARGUMENT, "`outpaint` makes its own mask. Leave out `mask`.");
    return GESSO_OK;
}

gesso_status outpaint_grow(composer *c, gesso_error *err)
{
    gesso_request *r = &c->request;
    if (!r->outpaint_left && !r->outpaint_right && !r->outpaint_top && !r->outpaint_bottom)
        return GESSO_OK;
    TRY(check_request(r, err));
    const int64_t width = (int64_t)r->init_image->width + r->outpaint_left + r->outpaint_right,
                  height = (int64_t)r->init_image->height + r->outpaint_top + r->outpaint_bottom;
    if (image_check_size(width, height, GESSO_BAD_ARGUMENT, err) != GESSO_OK)
        return err_blame(err, "`outpaint`");
    const int channels = r->init_image->channels;
    gesso_image *images = mem_arena_alloc(&c->memory, 2, sizeof *images);
    uint8_t *pixels = mem_arena_alloc(&c->memory, (size_t)(width * height), (size_t)channels + 3);
    if (!images || !pixels)
        return err_no_memory(err);
    uint8_t *levels = pixels + width * height * channels;
    images[0] = (gesso_image){(int)width, (int)height, channels, pixels};
    images[1] = (gesso_image){(int)width, (int)height, 3, levels};
    pixels_crop(r->init_image, (pixels_box){-r->outpaint_left, -r->outpaint_top, (int)width, (int)height},
                pixels);
    draw_mask(r, &images[0], levels);
    r->init_image = &images[0];
    r->mask = &images[1];
    return GESSO_OK;
}
