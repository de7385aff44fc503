/* The init picture and the mask: what each pass sees of them, and how its paint comes back. */
#include "engine/engine.h"
#include "pictures/zoom.h"

static model_size size_of(const gesso_image *image)
{
    return (model_size){image->width, image->height};
}

static pixels_box whole(model_size size)
{
    return (pixels_box){0, 0, size.width, size.height};
}

static model_size box_size(pixels_box box)
{
    return (model_size){box.width, box.height};
}

static picture_value add_init(composer *c)
{
    const gesso_request *r = &c->request;
    return picture_add(c, &(gesso_picture){*r->init_image, r->init_profile, r->init_profile_bytes, NULL});
}

/* Cut to this shape about its centre, and scaled to this size. */
static picture_value fit(composer *c, picture_value p, model_size shape, model_size size)
{
    return picture_resize(c, picture_crop(c, p, picture_shaped_within(p.size, shape)), size,
                          p.channels == 1 ? PIXELS_BILINEAR : PIXELS_LANCZOS);
}

/* ---- Inpainting ---- */

model_size canvas_fitted_size(const gesso_request *r)
{
    if (!r->mask || r->mask_resize || r->only_masked || r->preprocess || r->hires_scale > 0)
        return (model_size){0};
    pixels_box box = picture_shaped_within((model_size){r->width, r->height}, size_of(r->init_image));
    return (model_size){box.width, box.height};
}

/* Cropping a mask of another shape would repaint what the user did not mark. */
static gesso_status check_mask_shape(const gesso_request *r, gesso_error *err)
{
    const model_size own = size_of(r->mask), init = size_of(r->init_image);
    const pixels_box used = picture_shaped_within(own, init);
    if (r->mask_resize ||
        (own.width - used.width <= 1 + own.width / 32 && own.height - used.height <= 1 + own.height / 32))
        return GESSO_OK;
    return err_fail(
        err, GESSO_BAD_ARGUMENT,
        "the mask is %dx%d, which is not the shape of the init picture's %dx%d. Use a mask of that "
        "shape, or have both cropped with `mask_resize`.",
        own.width, own.height, init.width, init.height);
}

/* The mask cut to `shape`, scaled to the result's size and blurred. It is computed at once, since the box
 * that it marks decides what the model sees. */
static gesso_status prepare_mask(composer *c, model_size shape, gesso_image *mask, gesso_error *err)
{
    *mask = *c->request.mask;
    TRY(picture_scale_now(c, mask, picture_shaped_within(size_of(mask), shape), PIXELS_BILINEAR, c->base.size,
                          err));
    if (c->request.mask_blur == 0)
        return GESSO_OK;
    uint8_t *blurred = mem_arena_alloc(&c->memory, size_area(c->base.size), 1);
    void *scratch = blurred ? mem_alloc(c->memory.heap, pixels_blur_scratch_bytes(mask), 1) : NULL;
    if (!scratch)
        return err_no_memory(err);
    pixels_blur(mask, c->request.mask_blur, blurred, scratch);
    mem_free(scratch);
    mask->pixels = blurred;
    return GESSO_OK;
}

/* The region of a picture as a pass sees it: scaled to the pass's inner box, whose edges repeat outwards. */
static picture_value view(composer *c, picture_value picture, const pass *p)
{
    const pixels_box inner = p == last_pass(c) ? c->last_inner : c->first_inner;
    picture = picture_resize(c, picture_crop(c, picture, c->region), box_size(inner),
                             picture.channels == 1 ? PIXELS_BILINEAR : PIXELS_LANCZOS);
    return picture_crop(c, picture, (pixels_box){-inner.x, -inner.y, p->size.width, p->size.height});
}

picture_value canvas_mask_for(composer *c, const pass *p)
{
    return c->mask.value.id ? view(c, c->mask, p) : c->mask;
}

picture_value canvas_repainted_for(composer *c, const pass *p)
{
    return c->mask.value.id ? view(c, c->repainted, p) : c->mask;
}

picture_value canvas_base_for(composer *c, const pass *p)
{
    return c->mask.value.id ? view(c, c->base, p) : c->mask;
}

picture_value canvas_fit_for(composer *c, picture_value picture, const pass *p)
{
    return c->mask.value.id ? view(c, fit(c, picture, c->base.size, c->base.size), p)
                            : fit(c, picture, p->size, p->size);
}

static gesso_status add_repainted(composer *c, gesso_image mask, gesso_error *err)
{
    c->repainted = c->mask;
    if (!c->request.differential)
        return GESSO_OK;
    uint8_t *levels = mem_arena_alloc(&c->memory, size_area(size_of(&mask)), 1);
    if (!levels)
        return err_no_memory(err);
    for (size_t i = 0; i < size_area(size_of(&mask)); i++)
        levels[i] = mask.pixels[i] ? 255 : 0;
    mask.pixels = levels;
    c->repainted = picture_add(c, &(gesso_picture){.image = mask});
    return GESSO_OK;
}

/* The first pass's inner box, in proportion and about the centre. */
static pixels_box inner_of_second(const composer *c)
{
    const model_size first = c->first.size, second = c->second.size;
    int width = (int)pixels_in_proportion(c->first_inner.width, second.width, first.width);
    int height = (int)pixels_in_proportion(c->first_inner.height, second.height, first.height);
    return (pixels_box){(second.width - width) / 2, (second.height - height) / 2, width, height};
}

static void choose_boxes(composer *c, const gesso_image *mask)
{
    const gesso_request *r = &c->request;
    const model_size fitted = canvas_fitted_size(r);
    pixels_box masked;
    c->region = whole(c->base.size);
    c->first_inner = whole(fitted.width > 0 ? fitted : c->first.size);
    if (!zoom_find_marked(mask, r->mask_padding, &masked)) {
        masked = c->region;
        composer_warn(c,
                      pixels_are_blank(r->mask) && r->mask->pixels[0] == 0
                          ? "the mask is all black, so nothing is repainted. White marks what to repaint."
                          : "nothing of the mask is left once it is cropped, scaled and blurred, so nothing "
                            "is repainted");
    }
    if (r->only_masked) {
        const zoom z = zoom_on(mask, masked, c->first.size.width, c->first.size.height);
        c->region = z.region;
        c->first_inner = z.inner;
    }
    c->last_inner = c->second.opened ? inner_of_second(c) : c->first_inner;
}

/* Filling changes only what the model starts from: the result is still laid over `base`. */
static gesso_status add_inpainting(composer *c, gesso_error *err)
{
    const gesso_request *r = &c->request;
    const picture_value given = add_init(c);
    const bool keeps_size = r->only_masked || canvas_fitted_size(r).width > 0;
    const model_size shape = keeps_size ? given.size : c->first.size;
    gesso_image mask;
    c->base = fit(c, given, shape, keeps_size ? given.size : last_pass(c)->size);
    TRY(prepare_mask(c, shape, &mask, err));
    c->mask = picture_add(c, &(gesso_picture){.image = mask});
    TRY(add_repainted(c, mask, err));
    choose_boxes(c, &mask);
    c->init = keeps_size ? view(c, c->base, &c->first) : fit(c, given, shape, c->first.size);
    if (r->mask_fill) {
        c->init = picture_in_srgb(c, c->init, false);
        c->init.value = ADD_NODE(c, "fill", {"picture", .value = c->init.value},
                                 {"mask", .value = canvas_mask_for(c, &c->first).value});
    }
    return GESSO_OK;
}

picture_value canvas_paste(composer *c, picture_value painted)
{
    if (!c->mask.value.id)
        return painted;
    painted = picture_resize(c, picture_crop(c, painted, c->last_inner), box_size(c->region), PIXELS_LANCZOS);
    picture_value pasted = c->base;
    pasted.channels = MAX(c->base.channels, painted.channels);
    pasted.value = ADD_NODE(c, "paste", {"picture", .value = c->base.value},
                            {"paint", .value = painted.value}, {"mask", .value = c->repainted.value},
                            {"x", .number = c->region.x}, {"y", .number = c->region.y});
    return pasted;
}

/* ---- The whole ---- */

/* Points the request at pictures without alpha, where that has no use. */
static gesso_status flatten_inputs(composer *c, gesso_error *err)
{
    gesso_request *r = &c->request;
    gesso_image *images = mem_arena_alloc(&c->memory, MODEL_MAX_REFERENCES + 1, sizeof *images);
    if (!images)
        return err_no_memory(err);
    for (int i = 0; i < r->reference_count; i++) {
        images[i] = r->references[i];
        if (c->first.channels == 3)
            TRY(picture_flatten_now(c, &images[i], err));
    }
    r->references = images;
    if (!r->init_image || !r->plain_rgb)
        return GESSO_OK;
    images[MODEL_MAX_REFERENCES] = *r->init_image;
    r->init_image = &images[MODEL_MAX_REFERENCES];
    return picture_flatten_now(c, &images[MODEL_MAX_REFERENCES], err);
}

/* At full strength the picture is left out, though a scheduler may start a little below pure noise. Sigmas
 * that were given say themselves how much of it remains. */
static bool init_has_effect(const composer *c)
{
    const gesso_request *r = &c->request;
    const model *m = &c->first.opened->networks;
    float pure_noise = m->is_diffusion ? m->levels[MODEL_TIMESTEPS - 1] * 0.99F : 1;
    return r->init_image && (r->strength < 1 || (r->sigmas && r->sigmas[0] < pure_noise));
}

gesso_status canvas_add(composer *c, gesso_error *err)
{
    const gesso_request *r = &c->request;
    if (r->mask)
        TRY(check_mask_shape(r, err));
    TRY(masks_read(c, err));
    TRY(flatten_inputs(c, err));
    TRY(preprocess_pictures(c, err));
    if (r->mask)
        return add_inpainting(c, err);
    if (r->ad_only) {
        const model_size size = r->mask_resize ? (model_size){r->width, r->height} : size_of(r->init_image);
        c->init = fit(c, add_init(c), size, size);
        return GESSO_OK;
    }
    if (!init_has_effect(c))
        return GESSO_OK;
    if (c->first.channels == 3 && !pixels_are_opaque(r->init_image))
        composer_warn(c,
                      "the init picture is partly transparent, and this model paints no alpha, so it is laid "
                      "over white. With a mask, the pixels that are kept stay as they are.");
    c->init = fit(c, add_init(c), c->first.size, c->first.size);
    return GESSO_OK;
}
