/* Where in the latent each entry of a conditioning counts, and how much. */
#include "comfy/passes.h"

enum { FADE_CELLS = 8, LEAST_MASK_AREA = 8 };

static pixels_box bounds_of(const pass_builder *b, comfy_tensor mask)
{
    const float *values = comfy_compute_now(b->c, mask, "a mask that sets an area by its bounds");
    int left = mask.width, top = mask.height, right = 0, bottom = 0;
    for (int64_t i = 0; values && i < (int64_t)mask.count * mask.height * mask.width; i++) {
        const int x = (int)(i % mask.width), y = (int)(i / mask.width % mask.height);
        if (values[i] == 0)
            continue;
        left = MIN(left, x);
        top = MIN(top, y);
        right = MAX(right, x + 1);
        bottom = MAX(bottom, y + 1);
    }
    return (pixels_box){right ? left : 0, right ? top : 0, MAX(right - left, LEAST_MASK_AREA),
                        MAX(bottom - top, LEAST_MASK_AREA)};
}

static placed_entry place(const pass_builder *b, comfy_entry e)
{
    const int width = b->spec->shape.width, height = b->spec->shape.height;
    e.mask = comfy_resize(b->c, e.mask, width, height, FILTER_BILINEAR, false);
    placed_entry p = {.entry = e};
    if (e.area == AREA_CELLS)
        p.area = (pixels_box){(int)e.x, (int)e.y, (int)e.width, (int)e.height};
    else if (e.area == AREA_SHARES)
        p.area = (pixels_box){comfy_round(e.x * width), comfy_round(e.y * height),
                              MAX(comfy_round(e.width * width), 1), MAX(comfy_round(e.height * height), 1)};
    else if (e.area == AREA_OF_MASK)
        p.area = bounds_of(b, e.mask);
    return p;
}

static bool encloses(pixels_box outer, pixels_box inner)
{
    return inner.x >= outer.x && inner.y >= outer.y && inner.x + inner.width <= outer.x + outer.width &&
           inner.y + inner.height <= outer.y + outer.height;
}

static int64_t size_of(const placed_entry *p)
{
    return p->area.width ? (int64_t)p->area.width * p->area.height : INT64_MAX;
}

/* Guidance compares answers about one area. So the other side gets this area too, with the text of its own
 * smallest entry that encloses it. */
static void mirror_area(const placed_entry *p, side *other)
{
    const placed_entry *smallest = NULL;
    for (const placed_entry *o = other->entries; p->area.width && o < other->entries + other->count; o++)
        if ((!o->area.width || encloses(o->area, p->area)) && (!smallest || size_of(o) < size_of(smallest)))
            smallest = o;
    if (!smallest || size_of(smallest) == size_of(p))
        return;
    other->entries[other->count] = *p;
    other->entries[other->count++].entry.matter = smallest->entry.matter;
}

/* The older ControlNetApply steers the negative side too, unless that has a control of its own. */
static void share_controls(const side *positive, side *negative)
{
    const comfy_control *shared = NULL;
    for (const placed_entry *p = positive->entries; p < positive->entries + positive->count && !shared; p++)
        if (!p->area.width && p->entry.controls && p->entry.controls->is_for_both)
            shared = p->entry.controls;
    for (const placed_entry *p = negative->entries; p < negative->entries + negative->count; p++)
        shared = !p->area.width && p->entry.controls ? NULL : shared;
    for (placed_entry *p = negative->entries; shared && p < negative->entries + negative->count; p++) {
        if (!p->area.width) {
            p->entry.controls = shared;
            return;
        }
    }
}

/* Only a U-Net has regions inside its attention. For other denoisers each region is a masked pass. */
static comfy_conditioning positive_of(const pass_builder *b)
{
    const comfy_guider *guider = &b->given->guider;
    if (b->m->is_diffusion || guider->model->region_count == 0)
        return guider->positive;
    if (guider->positive.count > 1)
        comfy_fail(b->c, GESSO_UNSUPPORTED, "the regions of %s do not work with combined conditionings",
                   b->m->title);
    comfy_conditioning masked;
    comfy_entry *entries = comfy_change_entries(
        b->c, (comfy_conditioning){guider->model->regions, guider->model->region_count}, &masked);
    for (int i = 0; i < masked.count; i++) {
        entries[i] = guider->positive.entries[0];
        entries[i].matter.prompt = guider->model->regions[i].matter.prompt;
        entries[i].mask = guider->model->regions[i].mask;
        entries[i].mask_strength = 1;
    }
    return masked;
}

void areas_place(pass_builder *b)
{
    const comfy_conditioning given[] = {positive_of(b), b->given->guider.negative};
    for (int own = 0; own < DENOISE_SIDES; own++)
        for (int i = 0; i < given[own].count; i++)
            b->sides[own].entries[b->sides[own].count++] = place(b, given[own].entries[i]);
    for (int own = 0; own < DENOISE_SIDES; own++)
        for (int i = 0; i < given[own].count; i++)
            mirror_area(&b->sides[own].entries[i], &b->sides[!own]);
    share_controls(&b->sides[DENOISE_POSITIVE], &b->sides[DENOISE_NEGATIVE]);
}

/* An area without a mask fades at those of its edges that lie inside the latent. */
comfy_tensor areas_weigh(const pass_builder *b, const comfy_entry *e, pixels_box area)
{
    if (e->mask.value.id)
        return comfy_affine(b->c, comfy_crop(b->c, e->mask, area), e->strength * e->mask_strength, 0);
    const int across = MIN(FADE_CELLS, area.width / 4), down = MIN(FADE_CELLS, area.height / 4);
    const comfy_margins fades = {area.x > 0 ? across : 0, area.y > 0 ? down : 0,
                                 area.x + area.width < b->spec->shape.width ? across : 0,
                                 area.y + area.height < b->spec->shape.height ? down : 0};
    return comfy_fade(
        b->c,
        comfy_filled(b->c, (comfy_tensor){{0}, 1, 1, area.height, area.width}, (comfy_colour){{e->strength}}),
        fades);
}
