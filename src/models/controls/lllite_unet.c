/* LLLite for SDXL. Each module has its own convolutions, which bring the hint to the size of its level. The
 * features are those results, one below the other in the order of the modules' names. */
#include "models/controls/lllite.h"
#include "models/denoisers/unet.h"

#include <stdio.h>

#define FIRST_LAYER "conditioning1.0.weight"

enum { CELL = 8, PATCH_SIDE = 4, SQUARE = 32 }; /* in pixels; the last is a position of the lowest level */

/* Finds the next module from this tensor of the file on. */
static bool next_module(const source *net, size_t *tensor, source *module)
{
    for (; *tensor < ckpt_count(net->file); ++*tensor) {
        const char *name = ckpt_at(net->file, *tensor)->name;
        if (!util_ends_with(name, "." FIRST_LAYER))
            continue;
        *module = *net;
        snprintf(module->prefix, sizeof module->prefix, "%.*s", (int)(strlen(name) - strlen(FIRST_LAYER)),
                 name);
        ++*tensor;
        return true;
    }
    return false;
}

/* The side, in pixels, of one of the module's positions. */
static int side_of(g_scope module)
{
    return g_has(module, "conditioning1.4.weight") ? SQUARE : SQUARE / 2;
}

/* `size` is in whole squares. */
static int64_t rows_of(g_scope module, model_size size)
{
    return (int64_t)(size.width / side_of(module)) * (size.height / side_of(module));
}

/* The rows of the modules before that with this prefix; with NULL, of all. */
static int64_t rows_before(g_scope s, const source *net, const char *prefix, model_size size)
{
    source module;
    int64_t rows = 0;
    for (size_t at = 0; next_module(net, &at, &module) && (!prefix || strcmp(module.prefix, prefix) != 0);)
        rows += rows_of((g_scope){.g = s.g, .src = &module}, size);
    return rows;
}

/* No kernel overlaps itself, so each is a matrix on patches. */
static void embed_hint(g_scope module, control_grid h, g_value into)
{
    const int side = side_of(module);
    h.x = g_linear(module, "conditioning1.0", h.x, .biased = true, .flattened = true, .act = ACT_RELU);
    h = grid_patches(module, h, PATCH_SIDE);
    if (side == SQUARE) {
        h.x = g_linear(module, "conditioning1.2", h.x, .biased = true, .flattened = true, .act = ACT_RELU);
        h = grid_patches(module, h, 2);
    }
    g_linear(module, side == SQUARE ? "conditioning1.4" : "conditioning1.2", h.x, .biased = true,
             .flattened = true, .into = into);
}

static void features(g_scope s, const control_use *use, model_size size)
{
    const control_grid patches = grid_patches(s, control_image_input(s, use->control, size), PATCH_SIDE);
    const int64_t rows = rows_before(s, s.src, NULL, size);
    g_value out = {0};
    source found;
    int64_t first = 0;
    for (size_t at = 0; next_module(s.src, &at, &found) && g_ok(s);) {
        const g_scope module = {.g = s.g, .src = &found};
        if (first == 0)
            out = g_output(s, "features", rows, 2 * g_outs(module, "conditioning1.0"));
        embed_hint(module, patches, g_rows(s, out, first, rows_of(module, size)));
        first += rows_of(module, size);
    }
}

g_value lllite_unet_hidden(g_scope module, const step_control *c, const step_inputs *in, g_value x)
{
    const int side = side_of(module), width = CEIL_DIV(CELL * in->width, side),
              height = CEIL_DIV(CELL * in->height, side);
    const model_size padded =
        control_image_size(c->control, (model_size){CELL * in->width, CELL * in->height});
    const int64_t first = rows_before(module, &c->control->net, module.src->prefix, padded);
    if ((int64_t)width * height * (in->other ? 2 : 1) != x.rows)
        g_misfit(module, g_tensor(module, "conditioning1.2.weight"), NULL);
    const control_grid hint = {g_rows(module, c->features, first, rows_of(module, padded)),
                               padded.width / side, padded.height / side};
    const g_value both =
        lllite_join(module, "down.0", ACT_RELU, grid_crop(module, hint, 0, 0, width, height).x, x);
    return g_linear(module, "mid.0", both, .biased = true, .act = ACT_RELU);
}

static void open_lllite(g_scope s, const model *m, control *c)
{
    if (m->family != &sdxl_family)
        control_refuse_model(s, c, m, "SDXL");
    c->net.prefix[0] = '\0'; /* it was the first module's */
    c->reading = READS_PIXELS;
    c->pixels = (control_pixels){.multiple = SQUARE, .is_signed = true};
    c->is_whole = true;
    c->reach_levels = UNET_MOST_LEVELS;
}

static bool is_for_unet(const source *src)
{
    return util_starts_with(src->prefix, "lllite_unet_");
}

const control_kind lllite_unet_kind = {
    .network = {"LLLite", {FIRST_LAYER}, .is_it = is_for_unet},
    .open = open_lllite,
    .features = features,
};
