/* Canny's edge detector as Kornia has it, which ComfyUI uses: it blurs first, and its thresholds are for a
 * gradient of colours from 0 to 1. pictures/edges.h has OpenCV's. */
#include "comfy/tensors.h"

enum { BLUR_REACH = 2 };

#define WEAK 0.5F

static void to_grey(const comfy_work *w)
{
    const float *red = w->in[0].values, *green = red + planes_area(w->out),
                *blue = green + planes_area(w->out);
    for (int64_t i = 0; i < planes_area(w->out); i++)
        w->out.values[i] = 0.299F * red[i] + 0.587F * green[i] + 0.114F * blue[i];
}

static int mirrored(int at, int length)
{
    at = at < 0 ? -at : at >= length ? 2 * length - 2 - at : at;
    return MAX(MIN(at, length - 1), 0);
}

/* A Gaussian with a deviation of 1: across, or else down. */
static void blur(const comfy_work *w)
{
    const comfy_planes p = w->in[0];
    const int across = (int)w->numbers[0];
    const double sum = 1 + 2 * exp(-0.5) + 2 * exp(-2);
    const float weights[BLUR_REACH + 1] = {(float)(1 / sum), (float)(exp(-0.5) / sum),
                                           (float)(exp(-2) / sum)};
    for (int y = 0; y < p.height; y++) {
        for (int x = 0; x < p.width; x++) {
            float level = 0;
            for (int i = -BLUR_REACH; i <= BLUR_REACH; i++)
                level +=
                    weights[MAX(i, -i)] *
                    planes_row(p, 0, mirrored(y + i * !across, p.height))[mirrored(x + i * across, p.width)];
            planes_row(w->out, 0, y)[x] = level;
        }
    }
}

/* Sobel's gradient: its length, and its direction in eighths of a turn. */
static void find_gradient(const comfy_work *w)
{
    const comfy_planes p = w->in[0];
    for (int y = 0; y < p.height; y++) {
        const float *above = planes_row(p, 0, MAX(y - 1, 0)), *row = planes_row(p, 0, y),
                    *below = planes_row(p, 0, MIN(y + 1, p.height - 1));
        for (int x = 0; x < p.width; x++) {
            const int left = MAX(x - 1, 0), right = MIN(x + 1, p.width - 1);
            const float across =
                above[right] - above[left] + 2 * (row[right] - row[left]) + below[right] - below[left];
            const float down =
                below[left] - above[left] + 2 * (below[x] - above[x]) + below[right] - above[right];
            planes_row(w->out, 0, y)[x] = sqrtf(across * across + down * down + 1e-6F);
            planes_row(w->out, 1, y)[x] = nearbyintf(atan2f(down, across) / atan2f(1, 1));
        }
    }
}

static bool is_inside(comfy_planes p, int x, int y)
{
    return x >= 0 && y >= 0 && x < p.width && y < p.height;
}

static const int neighbours[8][2] = {{1, 0}, {1, 1}, {0, 1}, {-1, 1}, {-1, 0}, {-1, -1}, {0, -1}, {1, -1}};

static bool is_ridge(comfy_planes gradient, int x, int y)
{
    const int *step = neighbours[((int)planes_row(gradient, 1, y)[x] + 8) & 7];
    for (int sign = -1; sign <= 1; sign += 2)
        if (is_inside(gradient, x + sign * step[0], y + sign * step[1]) &&
            planes_row(gradient, 0, y + sign * step[1])[x + sign * step[0]] >= planes_row(gradient, 0, y)[x])
            return false;
    return true;
}

/* Strong edges are 1. They spread along weak ones, each of which is put on the stack once. */
static void trace(const comfy_work *w)
{
    const comfy_planes p = w->out;
    int32_t *stack = w->scratch, depth = 0;
    for (int32_t i = 0; i < planes_area(p); i++) {
        const float length = w->in[0].values[i];
        p.values[i] =
            length > (float)w->numbers[0] && is_ridge(w->in[0], i % p.width, i / p.width) ? WEAK : 0;
        if (p.values[i] == WEAK && length > (float)w->numbers[1])
            p.values[stack[depth++] = i] = 1;
    }
    while (depth > 0) {
        const int32_t at = stack[--depth];
        for (size_t i = 0; i < COUNT(neighbours); i++) {
            const int x = at % p.width + neighbours[i][0], y = at / p.width + neighbours[i][1];
            if (is_inside(p, x, y) && planes_row(p, 0, y)[x] == WEAK)
                p.values[stack[depth++] = y * p.width + x] = 1;
        }
    }
}

comfy_tensor comfy_edges(comfy_call *c, comfy_tensor picture, double low, double high)
{
    comfy_tensor t = comfy_compute(c, (comfy_op){to_grey, {picture}, .shape.channels = 1});
    t = comfy_compute(c, (comfy_op){blur, {t}, .numbers = {1}});
    t = comfy_compute(c, (comfy_op){blur, {t}, .numbers = {0}});
    t = comfy_compute(c, (comfy_op){find_gradient, {t}, .shape.channels = 2});
    const int64_t stack_bytes = (int64_t)t.width * t.height * (int64_t)sizeof(int32_t);
    return comfy_above(
        c,
        comfy_compute(c,
                      (comfy_op){trace, {t}, {low, high}, .shape.channels = 1, .scratch_bytes = stack_bytes}),
        WEAK);
}
