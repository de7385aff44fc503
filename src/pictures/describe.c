/* What a gallery needs of a picture: what its file says, and a small copy. */
#include "base/file.h"
#include "base/json.h"
#include "pictures/image_read.h"
#include "pictures/pixels.h"

enum { HEAD_BYTES = 32 << 10, MOST_FILE_BYTES = 1 << 30 };

static json_t *text_or_null(byte_buffer *text)
{
    if (text->bytes > 0)
        buffer_append(text, "", 1);
    return text->failed ? NULL : text->bytes > 0 ? json_text((const char *)text->data) : json_null();
}

static gesso_status describe_start(const file_reader *f, int64_t bytes, char **json, gesso_error *err)
{
    mem_heap heap = {0};
    image_graph graph = {{.heap = &heap}, {.heap = &heap}};
    uint8_t *data = mem_alloc(&heap, (size_t)bytes + 1, 1);
    image_reader r = image_start_reader(&heap, data, (size_t)bytes, IMAGE_MAX_PIXELS);
    r.graph = &graph;
    r.may_skip_pixels = true;
    gesso_status status = data ? file_read(f, 0, bytes, data, err) : err_no_memory(err);
    if (status == GESSO_OK)
        status = image_read_stored(&r, err);
    const bool is_turned = r.orientation >= 5;
    if (status == GESSO_OK)
        status = json_finish(json_pack("{s:i, s:i, s:o, s:o}", "width", is_turned ? r.height : r.width,
                                       "height", is_turned ? r.width : r.height, "parameters",
                                       text_or_null(&r.text), "graph", text_or_null(&graph.prompt)),
                             json, err);
    image_clear_reader(&r);
    mem_free(graph.prompt.data);
    mem_free(graph.workflow.data);
    mem_free(data);
    return status;
}

/* Most files have all of it in their first bytes. */
gesso_status gesso_picture_describe(const char *path, char **json, gesso_error *err)
{
    mem_heap heap = {0};
    file_reader *f;
    *json = NULL;
    TRY(path ? file_open(&heap, path, &f, err)
             : err_fail(err, GESSO_BAD_ARGUMENT, "the picture's path is NULL"));
    const int64_t all = MIN(file_bytes(f), MOST_FILE_BYTES);
    int64_t bytes = MIN(all, HEAD_BYTES);
    gesso_status status;
    while ((status = describe_start(f, bytes, json, err)) != GESSO_OK && bytes < all)
        bytes = MIN(all, 16 * bytes);
    file_close(f);
    return status;
}

gesso_status gesso_image_shrink(const gesso_image *image, int most_side, gesso_image **result,
                                gesso_error *err)
{
    mem_heap heap = {0};
    *result = NULL;
    TRY(image_check(image, err));
    if (most_side < 1)
        return err_fail(err, GESSO_BAD_ARGUMENT, "a side needs at least one pixel");
    const int64_t longest = MAX(image->width, image->height), side = MIN(longest, most_side);
    const int width = (int)MAX((image->width * side + longest / 2) / longest, 1),
              height = (int)MAX((image->height * side + longest / 2) / longest, 1);
    uint8_t *pixels;
    void *scratch = mem_alloc(&heap, pixels_resize_scratch_bytes(image, width, height) + 1, 1);
    *result = scratch ? image_create(&heap, width, height, image->channels, &pixels) : NULL;
    if (*result)
        pixels_resize(image, PIXELS_BILINEAR, width, height, pixels, scratch);
    mem_free(scratch);
    return *result ? GESSO_OK : err_no_memory(err);
}
