#include "pictures/zoom.h"

#include "base/util.h"

bool zoom_find_marked(const gesso_image *mask, int padding, pixels_box *box)
{
    int left = mask->width, top = mask->height, right = 0, bottom = 0;
    const uint8_t *level = mask->pixels;
    for (int y = 0; y < mask->height; y++) {
        for (int x = 0; x < mask->width; x++) {
            if (*level++ == 0)
                continue;
            left = MIN(left, x);
            top = MIN(top, y);
            right = MAX(right, x + 1);
            bottom = y + 1;
        }
    }
    *box = (pixels_box){.x = MAX(left - padding, 0), .y = MAX(top - padding, 0)};
    box->width = MIN(right + padding, mask->width) - box->x;
    box->height = MIN(bottom + padding, mask->height) - box->y;
    return right > 0;
}

/* Lengthens a run about its middle, within 0 to `limit`. False if the limit leaves it short. */
static bool lengthen(int *first, int *length, int64_t wanted, int limit)
{
    int now = (int)MIN(MAX(wanted, *length), limit);
    *first = MAX(MIN(*first - (now - *length) / 2, limit - now), 0);
    *length = now;
    return wanted <= limit;
}

zoom zoom_on(const gesso_image *mask, pixels_box box, int width, int height)
{
    const int64_t wanted_width = (int64_t)box.height * width / height,
                  wanted_height = (int64_t)box.width * height / width;
    const bool is_wide_enough = lengthen(&box.x, &box.width, wanted_width, mask->width);
    const bool is_high_enough = lengthen(&box.y, &box.height, wanted_height, mask->height);
    return (zoom){box, is_wide_enough && is_high_enough
                           ? (pixels_box){0, 0, width, height}
                           : pixels_shaped_within(width, height, box.width, box.height)};
}
