/* A request's controls, as each pass takes them. */
#include "engine/engine.h"
#include "sample/args.h"

#include <stdio.h>

/* What its file is decides how its picture is fitted. */
static gesso_status find_reading(const composer *c, const pass *p, const gesso_control *given,
                                 control_reading *reading, gesso_error *err)
{
    model_control *opened;
    TRY(controls_open(p->opened, given->path, c->request.clip_vision, &opened, err));
    *reading = opened->control.reading;
    opened->users--;
    return GESSO_OK;
}

static gesso_status add_preprocessor(composer *c, const char *preprocessor, gesso_value *picture,
                                     gesso_error *err)
{
    gesso_value estimator = {0};
    if (c->request.depth_model && util_starts_with(preprocessor, "depth")) {
        gesso_model *opened;
        TRY(engine_find_model(c->engine, c->request.depth_model, OPENED_VISION, &opened, err));
        estimator = gesso_workflow_model(c->workflow, opened);
    }
    *picture = gesso_workflow_preprocess(c->workflow, *picture, preprocessor, estimator);
    return GESSO_OK;
}

/* Each preprocessor has the name of a union's type. */
static const char *type_of(const gesso_control *given)
{
    args_text rest = args_of(given->preprocessor);
    const args_text name = args_cut(&rest, ":");
    for (int i = 0; !given->type && control_type_name(i); i++)
        if (args_is(name, control_type_name(i)))
            return control_type_name(i);
    return given->type;
}

static gesso_status add_picture(composer *c, const pass *p, const gesso_control *given,
                                control_reading reading, gesso_value *result, gesso_error *err)
{
    picture_value *added = &c->control_pictures[given - c->request.controls];
    if (!added->value.id)
        *added = picture_in_srgb(c, picture_add(c, &(gesso_picture){.image = *given->image}), false);
    *result = reading == READS_SEEN ? added->value : canvas_fit_for(c, *added, p).value;
    return given->preprocessor ? add_preprocessor(c, given->preprocessor, result, err) : GESSO_OK;
}

static gesso_status add_control(composer *c, pass *p, const gesso_control *given, int number,
                                gesso_error *err)
{
    control_reading reading;
    gesso_value picture = {0};
    picture_value mask = {0};
    char label[32];
    TRY(find_reading(c, p, given, &reading, err));
    if (given->image)
        TRY(add_picture(c, p, given, reading, &picture, err));
    if (given->mask) {
        TRY(masks_add_other(c, given->mask, &c->control_masks[number - 1], err));
        mask = canvas_fit_for(c, c->control_masks[number - 1], p);
    }
    const bool repaints = c->mask.value.id != 0;
    const picture_value init =
        repaints ? picture_in_srgb(c, canvas_base_for(c, p), false) : (picture_value){0};
    snprintf(label, sizeof label, "control %d", number);
    p->is_image_prompt[p->control_count] = reading == READS_SEEN && !given->mask;
    p->controls[p->control_count++] =
        ADD_NODE(c, "control", {"model", .value = p->model}, {"path", .text = given->path},
                 {"vision", .text = c->request.clip_vision}, {"picture", .value = picture},
                 {"type", .text = type_of(given)}, {"strength", .number = given->strength},
                 {"start", .number = given->start}, {"end", .number = given->end},
                 {"mask", .value = mask.value}, {"init", .value = init.value},
                 {"repaint", .value = canvas_repainted_for(c, p).value}, {"width", .number = p->size.width},
                 {"height", .number = p->size.height}, {"tile", .number = autoencoder_tile(c)},
                 {"label", .text = c->request.control_count > 1 && number > 0 ? label : NULL});
    return GESSO_OK;
}

/* Like LoRAs, they do not suit a second model of another family. */
gesso_status controls_add(composer *c, pass *p, gesso_error *err)
{
    const gesso_request *r = &c->request;
    const model *m = &p->opened->networks;
    bool lacks_input = m->input != INPUT_PLAIN;
    p->control_count = 0;
    for (int i = 0; i < r->control_count && m->family == c->first.opened->networks.family; i++) {
        const gesso_control *given = &r->controls[i];
        if (!given->path && p->opened != c->first.opened && m->input != INPUT_HINT)
            continue;
        TRY(add_control(c, p, given, i + 1, err));
        lacks_input &= given->path != NULL;
    }
    return lacks_input ? add_control(c, p, &(gesso_control){.strength = 1, .end = 1}, 0, err) : GESSO_OK;
}
