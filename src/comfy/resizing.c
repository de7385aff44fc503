/* ComfyUI's ways to resize: four are torch's without antialiasing, Lanczos is Pillow's and goes through 8
 * bits, and bislerp turns a latent's vectors towards each other. */
#include "comfy/tensors.h"
#include "sample/enlarge.h"

static void interpolate(const comfy_work *w)
{
    const comfy_planes from = w->in[0];
    for (int channel = 0; channel < from.channels; channel++)
        enlarge_latent((enlarge_mode)w->numbers[0], (enlarge_shape){1, from.height, from.width},
                       planes_row(from, channel, 0), w->out.height, w->out.width, w->scratch,
                       planes_row(w->out, channel, 0));
}

static int64_t aligned(int64_t bytes)
{
    return ROUND_UP(bytes, 64);
}

static void lanczos(const comfy_work *w)
{
    const comfy_planes from = w->in[0];
    uint8_t *given = w->scratch, *resized = given + aligned(planes_count(from));
    planes_truncate(from, given);
    pixels_resize(&(gesso_image){from.width, from.height, from.channels, given}, PIXELS_LANCZOS, w->out.width,
                  w->out.height, resized, resized + aligned(planes_count(w->out)));
    planes_from_bytes(resized, w->out);
}

/* The weights of two vectors, whose channels are `stride` apart: the direction moves evenly on the sphere,
 * and the length evenly on a line. */
static void slerp_weights(const float *a, const float *b, int channels, int64_t stride, double part,
                          double weights[2])
{
    double aa = 0, bb = 0, ab = 0;
    for (int64_t i = 0; i < channels * stride; i += stride) {
        aa += (double)a[i] * a[i];
        bb += (double)b[i] * b[i];
        ab += (double)a[i] * b[i];
    }
    const double cosine = aa > 0 && bb > 0 ? ab / sqrt(aa * bb) : 0,
                 length = (1 - part) * sqrt(aa) + part * sqrt(bb);
    weights[1] = cosine > 0 ? 0 : part;
    weights[0] = 1 - weights[1];
    if (fabs(cosine) > 1 - 1e-5)
        return;
    const double angle = acos(cosine);
    weights[0] = aa > 0 ? length * sin((1 - part) * angle) / sin(angle) / sqrt(aa) : 0;
    weights[1] = bb > 0 ? length * sin(part * angle) / sin(angle) / sqrt(bb) : 0;
}

/* Changes the width, or else the height. */
static void slerp_axis(const comfy_work *w)
{
    const comfy_planes from = w->in[0], to = w->out;
    const bool is_across = w->numbers[0] != 0;
    const int length = is_across ? from.width : from.height;
    const double scale = (double)length / (is_across ? to.width : to.height);
    for (int y = 0; y < to.height; y++) {
        for (int x = 0; x < to.width; x++) {
            const double place = fmax(((is_across ? x : y) + 0.5) * scale - 0.5, 0);
            const int low = MIN((int)place, length - 1), high = MIN(low + 1, length - 1);
            const float *a = is_across ? planes_row(from, 0, y) + low : planes_row(from, 0, low) + x;
            const float *b = is_across ? planes_row(from, 0, y) + high : planes_row(from, 0, high) + x;
            double weights[2];
            slerp_weights(a, b, from.channels, planes_area(from), place - low, weights);
            for (int channel = 0; channel < to.channels; channel++)
                planes_row(to, channel, y)[x] = (float)(weights[0] * a[channel * planes_area(from)] +
                                                        weights[1] * b[channel * planes_area(from)]);
        }
    }
}

static comfy_tensor crop_middle(comfy_call *c, comfy_tensor t, int width, int height)
{
    const double own = (double)t.width / t.height, wanted = (double)width / height;
    const int x = own > wanted ? comfy_round((t.width - t.width * (wanted / own)) / 2) : 0;
    const int y = own < wanted ? comfy_round((t.height - t.height * (own / wanted)) / 2) : 0;
    return comfy_crop(c, t, (pixels_box){x, y, t.width - 2 * x, t.height - 2 * y});
}

comfy_tensor comfy_resize(comfy_call *c, comfy_tensor t, int width, int height, comfy_filter filter,
                          bool crops)
{
    static const enlarge_mode modes[] = {ENLARGE_NEAREST_EXACT, ENLARGE_BILINEAR, ENLARGE_AREA,
                                         ENLARGE_BICUBIC};
    const comfy_tensor shape = {{0}, t.count, t.channels, height, width};
    if (!t.value.id || !comfy_check_shape(c, shape))
        return t;
    t = crops ? crop_middle(c, t, width, height) : t;
    if (filter == FILTER_LANCZOS) {
        const size_t own_bytes =
            pixels_resize_scratch_bytes(&(gesso_image){t.width, t.height, t.channels, NULL}, width, height);
        const int64_t bytes =
            aligned((int64_t)t.channels * t.height * t.width) + aligned((int64_t)t.channels * height * width);
        return comfy_compute(
            c, (comfy_op){lanczos, {t}, .shape = shape, .scratch_bytes = bytes + (int64_t)own_bytes});
    }
    if (t.width == width && t.height == height)
        return t;
    if (filter == FILTER_BISLERP) {
        t = comfy_compute(c, (comfy_op){slerp_axis, {t}, {1}, .shape.width = width});
        return comfy_compute(c, (comfy_op){slerp_axis, {t}, {0}, .shape = shape});
    }
    return comfy_compute(c, (comfy_op){interpolate,
                                       {t},
                                       {modes[filter]},
                                       shape,
                                       .scratch_bytes = (int64_t)height * t.width * (int64_t)sizeof(float)});
}

comfy_tensor comfy_resize_to_area(comfy_call *c, comfy_tensor t, double area, int step, comfy_filter filter)
{
    const double scale = sqrt(area / ((double)t.width * t.height));
    return comfy_resize(c, t, comfy_round(t.width * scale / step) * step,
                        comfy_round(t.height * scale / step) * step, filter, false);
}
