/* The request's pictures as nodes. */
#include "engine/engine.h"

pixels_box picture_shaped_within(model_size outer, model_size shape)
{
    return pixels_shaped_within(outer.width, outer.height, shape.width, shape.height);
}

picture_value picture_add(composer *c, const gesso_picture *picture)
{
    const gesso_image *image = &picture->image;
    return (picture_value){gesso_workflow_picture(c->workflow, picture),
                           {image->width, image->height},
                           image->channels,
                           picture->profile != NULL};
}

picture_value picture_crop(composer *c, picture_value p, pixels_box box)
{
    if (box.x == 0 && box.y == 0 && box.width == p.size.width && box.height == p.size.height)
        return p;
    p.value =
        ADD_NODE(c, "crop", {"picture", .value = p.value}, {"x", .number = box.x}, {"y", .number = box.y},
                 {"width", .number = box.width}, {"height", .number = box.height});
    p.size = (model_size){box.width, box.height};
    return p;
}

picture_value picture_resize(composer *c, picture_value p, model_size size, pixels_filter filter)
{
    if (size.width == p.size.width && size.height == p.size.height)
        return p;
    p.value =
        ADD_NODE(c, "resize", {"picture", .value = p.value}, {"width", .number = size.width},
                 {"height", .number = size.height}, {"filter", .text = pixels_filter_name((int)filter)});
    p.size = size;
    return p;
}

picture_value picture_in_srgb(composer *c, picture_value p, bool keeps_alpha)
{
    if (!p.has_profile && (p.channels == 3 || keeps_alpha))
        return p;
    return (picture_value){
        ADD_NODE(c, "srgb", {"picture", .value = p.value}, {"alpha", .number = keeps_alpha}), p.size,
        .channels = keeps_alpha ? p.channels : 3};
}

gesso_value picture_encode(composer *c, const pass *by, picture_value p, const char *stage)
{
    p = picture_in_srgb(c, p, by->channels == 4);
    return ADD_NODE(c, "encode", {"model", .value = by->model}, {"picture", .value = p.value},
                    {"tile", .number = autoencoder_tile(c)}, {"stage", .text = stage});
}

gesso_status picture_scale_now(composer *c, gesso_image *image, pixels_box box, pixels_filter filter,
                               model_size size, gesso_error *err)
{
    mem_heap *heap = c->memory.heap;
    gesso_image part = {box.width, box.height, image->channels, image->pixels};
    bool cuts = box.width < image->width || box.height < image->height;
    if (!cuts && size.width == box.width && size.height == box.height)
        return GESSO_OK;
    uint8_t *out = mem_arena_alloc(&c->memory, size_area(size), (size_t)image->channels);
    uint8_t *cropped =
        cuts ? mem_alloc(heap, size_area((model_size){box.width, box.height}), (size_t)image->channels)
             : NULL;
    void *scratch = mem_alloc(heap, pixels_resize_scratch_bytes(&part, size.width, size.height), 1);
    bool ready = out && scratch && (cropped || !cuts);
    if (ready && cuts) {
        pixels_crop(image, box, cropped);
        part.pixels = cropped;
    }
    if (ready)
        pixels_resize(&part, filter, size.width, size.height, out, scratch);
    mem_free(cropped);
    mem_free(scratch);
    *image = (gesso_image){size.width, size.height, image->channels, out};
    return ready ? GESSO_OK : err_no_memory(err);
}

gesso_status picture_flatten_now(composer *c, gesso_image *image, gesso_error *err)
{
    if (image->channels != 4)
        return GESSO_OK;
    uint8_t *flat = mem_arena_alloc(&c->memory, size_area((model_size){image->width, image->height}), 3);
    if (!flat)
        return err_no_memory(err);
    pixels_flatten(image, flat);
    *image = (gesso_image){image->width, image->height, 3, flat};
    return GESSO_OK;
}
