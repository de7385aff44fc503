/* The arithmetic that many classes share. */
#include "comfy/tensors.h"

static void fill(float *values, int64_t count, double number)
{
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)number;
}

static void copy(float *to, const float *from, int64_t count)
{
    memcpy(to, from, (size_t)count * sizeof *to);
}

static void fill_colour(const comfy_work *w)
{
    for (int channel = 0; channel < w->out.channels; channel++)
        fill(planes_row(w->out, channel, 0), planes_area(w->out), channel < 4 ? w->numbers[channel] : 0);
}

comfy_colour comfy_colour_of(unsigned long bits)
{
    return (comfy_colour){
        {(double)(bits >> 16 & 255) / 255, (double)(bits >> 8 & 255) / 255, (double)(bits & 255) / 255, 1}};
}

comfy_tensor comfy_filled(comfy_call *c, comfy_tensor shape, comfy_colour colour)
{
    comfy_op asked = {fill_colour, .shape = shape};
    memcpy(asked.numbers, colour.channels, sizeof colour.channels);
    return comfy_compute(c, asked);
}

comfy_tensor comfy_samples(comfy_call *c, comfy_latent latent)
{
    return latent.samples.value.id ? latent.samples : comfy_filled(c, latent.samples, COMFY_ZEROS);
}

static void affine(const comfy_work *w)
{
    const float factor = (float)w->numbers[0], offset = (float)w->numbers[1];
    for (int64_t i = 0; i < planes_count(w->out); i++)
        w->out.values[i] = factor * w->in[0].values[i] + offset;
}

comfy_tensor comfy_affine(comfy_call *c, comfy_tensor t, double factor, double offset)
{
    return comfy_compute(c, (comfy_op){affine, {t}, .numbers = {factor, offset}});
}

static void above(const comfy_work *w)
{
    for (int64_t i = 0; i < planes_count(w->out); i++)
        w->out.values[i] = w->in[0].values[i] > (float)w->numbers[0] ? 1.0F : 0.0F;
}

comfy_tensor comfy_above(comfy_call *c, comfy_tensor t, double level)
{
    return comfy_compute(c, (comfy_op){above, {t}, .numbers = {level}});
}

static double ramp(int at, int length, double first, double last)
{
    return (at < first ? (at + 1) / first : 1) * (length - at <= last ? (length - at) / last : 1);
}

static void fade(const comfy_work *w)
{
    const double *margins = w->numbers;
    for (int y = 0; y < w->out.height; y++)
        for (int x = 0; x < w->out.width; x++)
            planes_row(w->out, 0, y)[x] =
                planes_row(w->in[0], 0, y)[x] * (float)(ramp(x, w->out.width, margins[0], margins[2]) *
                                                        ramp(y, w->out.height, margins[1], margins[3]));
}

comfy_tensor comfy_fade(comfy_call *c, comfy_tensor mask, comfy_margins margins)
{
    return comfy_compute(
        c, (comfy_op){fade, {mask}, .numbers = {margins.left, margins.top, margins.right, margins.bottom}});
}

static void crop(const comfy_work *w)
{
    const comfy_planes from = w->in[0];
    const int left = (int)w->numbers[0], top = (int)w->numbers[1];
    for (int channel = 0; channel < w->out.channels; channel++) {
        for (int y = 0; y < w->out.height; y++) {
            const float *row = planes_row(from, channel, (top + y) % from.height);
            for (int x = 0, count; x < w->out.width; x += count) {
                const int start = (left + x) % from.width;
                count = MIN(w->out.width - x, from.width - start);
                copy(planes_row(w->out, channel, y) + x, row + start, count);
            }
        }
    }
}

comfy_tensor comfy_crop(comfy_call *c, comfy_tensor t, pixels_box box)
{
    const comfy_tensor shape = {{0}, t.count, t.channels, box.height, box.width};
    if (!comfy_check_shape(c, shape) ||
        (box.x == 0 && box.y == 0 && box.width == t.width && box.height == t.height))
        return t;
    return comfy_compute(c, (comfy_op){crop, {t}, {box.x, box.y}, .shape = shape});
}

pixels_box comfy_box_within(comfy_tensor t, pixels_box box)
{
    return (pixels_box){box.x, box.y, MAX(MIN(box.width, t.width - box.x), 0),
                        MAX(MIN(box.height, t.height - box.y), 0)};
}

static void pick_channels(const comfy_work *w)
{
    for (int channel = 0, from = (int)w->numbers[0]; channel < w->out.channels; channel++, from++) {
        float *to = planes_row(w->out, channel, 0);
        if (channel == 3 && w->in[1].values)
            copy(to, w->in[1].values, planes_area(w->out));
        else if (from < w->in[0].channels)
            copy(to, planes_row(w->in[0], from, 0), planes_area(w->out));
        else
            fill(to, planes_area(w->out), 1);
    }
}

comfy_tensor comfy_channels(comfy_call *c, comfy_tensor t, int first, int count)
{
    if (first == 0 && count == t.channels)
        return t;
    return comfy_compute(c, (comfy_op){pick_channels, {t}, {first}, .shape.channels = count});
}

comfy_tensor comfy_with_alpha(comfy_call *c, comfy_tensor picture, comfy_tensor alpha)
{
    return comfy_compute(c, (comfy_op){pick_channels, {picture, alpha}, .shape.channels = 4});
}

static void repeat_channel(const comfy_work *w)
{
    for (int channel = 0; channel < w->out.channels; channel++)
        copy(planes_row(w->out, channel, 0), w->in[0].values, planes_area(w->out));
}

comfy_tensor comfy_grey_picture(comfy_call *c, comfy_tensor mask)
{
    return comfy_compute(c, (comfy_op){repeat_channel, {mask}, .shape.channels = 3});
}

int comfy_item_at(comfy_tensor t, int index)
{
    return MAX(MIN(index < 0 ? index + t.count : index, t.count - 1), 0);
}

/* The second input takes over at the item numbers[0]. */
static void pick_item(const comfy_work *w)
{
    copy(w->out.values, w->in[w->item >= (int)w->numbers[0]].values, planes_count(w->out));
}

comfy_tensor comfy_items(comfy_call *c, comfy_tensor t, int first, int count)
{
    if (first == 0 && count == t.count)
        return t;
    return comfy_compute(c,
                         (comfy_op){pick_item, {t}, {count}, .shape.count = count, .first_items = {first}});
}

comfy_tensor comfy_join_items(comfy_call *c, comfy_tensor a, comfy_tensor b)
{
    return comfy_compute(c, (comfy_op){pick_item,
                                       {a, b},
                                       {a.count},
                                       .shape.count = a.count + b.count,
                                       .first_items = {0, b.count - a.count % b.count}});
}

static void paste(const comfy_work *w)
{
    const comfy_planes over = w->in[1], mask = w->in[2];
    const int left = (int)w->numbers[0], top = (int)w->numbers[1];
    copy(w->out.values, w->in[0].values, planes_count(w->out));
    for (int channel = 0; channel < w->out.channels; channel++) {
        for (int y = MAX(-top, 0); y < MIN(over.height, w->out.height - top); y++) {
            float *to = planes_row(w->out, channel, top + y);
            const float *from = planes_row(over, channel, y),
                        *shares = mask.values ? planes_row(mask, 0, y) : NULL;
            for (int x = MAX(-left, 0); x < MIN(over.width, w->out.width - left); x++)
                to[left + x] = shares ? shares[x] * from[x] + (1 - shares[x]) * to[left + x] : from[x];
        }
    }
}

comfy_tensor comfy_paste(comfy_call *c, comfy_tensor under, comfy_tensor over, comfy_tensor mask, int x,
                         int y)
{
    return comfy_compute(c, (comfy_op){paste, {under, over, mask}, {x, y}, .shape.count = under.count});
}

comfy_tensor comfy_grey_out(comfy_call *c, comfy_tensor picture, comfy_tensor mask)
{
    const comfy_tensor grey = comfy_filled(c, picture, (comfy_colour){{0.5, 0.5, 0.5, 1}});
    return comfy_paste(c, picture, grey, comfy_above(c, mask, 0.5), 0, 0);
}

/* ---- Bytes ---- */

static void quantise(comfy_planes from, float offset, uint8_t *bytes)
{
    for (int channel = 0; channel < from.channels; channel++) {
        const float *values = planes_row(from, channel, 0);
        for (int64_t i = 0; i < planes_area(from); i++) {
            const float level = MAX(255 * values[i] + offset, 0); /* NaN becomes black */
            bytes[i * from.channels + channel] = (uint8_t)(int)MIN(level, 255);
        }
    }
}

void planes_truncate(comfy_planes from, uint8_t *bytes)
{
    quantise(from, 0, bytes);
}

void planes_from_bytes(const uint8_t *bytes, comfy_planes to)
{
    for (int channel = 0; channel < to.channels; channel++) {
        float *values = planes_row(to, channel, 0);
        for (int64_t i = 0; i < planes_area(to); i++)
            values[i] = (float)bytes[i * to.channels + channel] / 255;
    }
}

static void to_bytes(const comfy_work *w)
{
    quantise(w->in[0], 0.5F, w->out.bytes);
}

gesso_value comfy_to_bytes(comfy_call *c, comfy_tensor t)
{
    const comfy_op asked = {
        to_bytes, {t}, .shape.count = 1, .gives = t.channels == 1 ? VALUE_MASK : VALUE_PICTURE};
    return t.value.id ? comfy_compute(c, asked).value : t.value;
}

static void from_bytes(const comfy_work *w)
{
    planes_from_bytes(w->in[0].bytes, w->out);
}

comfy_tensor comfy_from_bytes(comfy_call *c, gesso_value picture, int channels, int height, int width)
{
    return comfy_compute(c, (comfy_op){from_bytes, .in = {{picture, 1, channels, height, width}}});
}
