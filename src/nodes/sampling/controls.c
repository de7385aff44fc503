/* A sampler's controls: which of them act in a step, and their part of the step graph's inputs. */
#include "nodes/sampling/sampling.h"

static gesso_status check_control(const sampling *s, const value *given, gesso_error *err)
{
    const model_use *use = s->model->model;
    const control_use *own = &given->steering->use;
    if (given->model->opened != use->opened)
        return err_fail(err, GESSO_BAD_ARGUMENT, "a control was made for another model than the sampler's");
    if (own->control->lacks_references && s->references.count > 0)
        return err_fail(err, GESSO_UNSUPPORTED, "this %s does not work with references", own->control->title);
    if (given->width == 0)
        return GESSO_OK;
    if (given->width != s->size.width || given->height != s->size.height)
        return err_fail(err, GESSO_BAD_ARGUMENT, "a control is %dx%d, but the latent is %dx%d", given->width,
                        given->height, s->size.width, s->size.height);
    if (use->seamless_x || use->seamless_y)
        return err_fail(err, GESSO_UNSUPPORTED, "this %s does not work with a seamless picture",
                        own->control->title);
    if (own->control->is_whole && s->tile_count > 1)
        return err_fail(err, GESSO_UNSUPPORTED, "`tile` does not work with this %s", own->control->title);
    if (own->has_reach && s->tile_count > 1)
        return err_fail(err, GESSO_UNSUPPORTED, "`tile` does not work with a control that has a mask");
    return GESSO_OK;
}

gesso_status controls_check(const sampling *s, gesso_error *err)
{
    const model *m = value_networks(s->model);
    int inputs = 0;
    if (s->controls.count > MODEL_MAX_CONTROLS)
        return err_fail(err, GESSO_BAD_ARGUMENT, "a sampler takes at most %d controls", MODEL_MAX_CONTROLS);
    for (size_t i = 0; i < s->controls.count; i++) {
        TRY(check_control(s, s->controls.items[i], err));
        inputs += s->controls.items[i]->steering->use.control->is_input;
    }
    if (m->input != INPUT_PLAIN && inputs != 1)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "this %s model takes a picture beside its latent, so it needs one control without a "
                        "path",
                        m->title);
    return GESSO_OK;
}

/* A control acts in the steps that lie wholly between its start and its end. */
unsigned controls_at(const sampling *s, int step)
{
    const float steps = (float)s->schedule.steps_to_run;
    unsigned acting = 0;
    for (size_t i = 0; i < s->controls.count; i++) {
        const steering *c = s->controls.items[i]->steering;
        if (c->use.strength != 0 && (float)step / steps >= c->start && (float)(step + 1) / steps <= c->end)
            acting |= 1U << i;
    }
    return acting;
}

void controls_add_to_canvas(const sampling *s, unsigned acting, model_canvas *canvas)
{
    for (size_t i = 0; i < s->controls.count; i++)
        if (acting & 1U << i)
            canvas->controls[canvas->control_count++] = &s->controls.items[i]->steering->use;
}

bool controls_skip_prefix(const model_canvas *canvas)
{
    bool skips = false;
    for (int i = 0; i < canvas->control_count; i++)
        skips |= canvas->controls[i]->control->skips_prefix;
    return skips;
}

void controls_fill(const sampling *s, const query *q, int tile)
{
    int features = 0, reaches = 0;
    for (size_t i = 0; i < s->controls.count; i++) {
        if (!(q->controls & 1U << i))
            continue;
        const steering *c = s->controls.items[i]->steering;
        const float *data = s->controls.items[i]->data;
        const run_port port = program_port(q->step, "control", features++);
        if (c->use.control->reading == READS_SEEN || c->use.control->is_whole)
            memcpy(port.values, data, (size_t)c->feature_count * sizeof *data);
        else
            tiles_cut_patches(s, tile, data, port);
        if (c->use.has_reach)
            memcpy(program_port(q->step, "reach", reaches++).values, data + c->feature_count,
                   (size_t)c->reach_count * sizeof *data);
    }
}
