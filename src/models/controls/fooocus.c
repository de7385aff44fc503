/* Fooocus's inpaint patch, which makes any SDXL checkpoint inpaint. The patch holds changes to the U-Net's
 * own tensors. Its head, in a second file, is a convolution of the mask and the masked picture. */
#include "models/denoisers/unet.h"

#include <stdio.h>

#define MODEL_PREFIX "diffusion_model."

static const source_rule head_spelling[] = {{"head.weight", "head"}, {0}};

g_value fooocus_start(g_scope s, const step_inputs *in)
{
    g_value hint = {0};
    FOR_CONTROLS(c, in, fooocus_kind) {
        const g_scope head = {.g = s.g, .src = &c->control->eye};
        if (hint.rows > 0)
            g_fail(control_scope(s, c->control), "a picture takes only one Fooocus patch");
        control_grid h = grid_repeat_edges(s, (control_grid){c->features, in->width, in->height});
        h.x = g_conv(head, "head", h.x, .width = h.width, .height = h.height, .unbiased = true,
                     .gate = c->strength, .f32 = true);
        hint = grid_crop(s, h, 1, 1, in->width, in->height).x;
        s.g->changes = c->control->changes;
        s.g->changes.strength = c->amount;
    }
    return hint;
}

/* The file has three tensors for each change, and the first gives its values. */
static bool is_change(const ckpt_tensor *t)
{
    return util_starts_with(t->name, MODEL_PREFIX) && util_ends_with(t->name, ".0") &&
           strcmp(t->type_name, CKPT_RANGED_BYTES) == 0;
}

static bool is_patch(const ckpt *file)
{
    for (size_t i = 0; i < ckpt_count(file); i++)
        if (is_change(ckpt_at(file, i)))
            return true;
    return false;
}

static void add_change(g_scope s, const model *m, const ckpt_tensor *change, control *c)
{
    char name[SOURCE_NAME_BYTES / 2];
    const int length = (int)(strlen(change->name) - strlen(".0"));
    for (int part = 0; part < 3; part++) { /* so that they count as read */
        snprintf(name, sizeof name, "%.*s.%d", length, change->name, part);
        g_tensor(s, name);
    }
    snprintf(name, sizeof name, "%.*s", length - (int)strlen(MODEL_PREFIX),
             change->name + strlen(MODEL_PREFIX));
    const ckpt_tensor *own = source_find(&m->parts[MODEL_DENOISER], name);
    if (!own || own->count != change->count)
        g_fail(s, "this %s is for the plain SDXL: %s fits none of this model's tensors", c->title,
               source_describe(change).text);
    c->changes.items[c->changes.count++] = (graph_change){own, change};
}

static void open_patch(g_scope s, const model *m, control *c)
{
    const ckpt *file = s.src->file;
    if (m->family != &sdxl_family)
        control_refuse_model(s, c, m, "SDXL");
    if (m->input != INPUT_PLAIN)
        control_refuse_model(s, c, m, "checkpoints that do not inpaint already");
    if (!c->eye.file)
        g_fail(s, "this %s needs its head, the file %s, in the same folder", c->title, c->kind->companion);
    if (!(c->changes.items = mem_alloc(s.g->heap, ckpt_count(file), sizeof *c->changes.items))) {
        (void)err_no_memory(&s.g->error);
        return;
    }
    for (size_t i = 0; i < ckpt_count(file) && g_ok(s); i++)
        if (is_change(ckpt_at(file, i)))
            add_change(s, m, ckpt_at(file, i), c);
    c->eye.spelling = head_spelling;
    c->reading = READS_LATENTS;
    c->planes[0] = PLANE_REPAINT_ANY;
    c->planes[1] = PLANE_MASKED;
    c->has_time = c->only_repaints = c->lacks_reach = c->skips_prefix = true;
}

const control_kind fooocus_kind = {
    .network = {.title = "Fooocus patch"},
    .is_it = is_patch,
    .companion = FOOOCUS_HEAD,
    .open = open_patch,
};
