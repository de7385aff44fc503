/* The nodes that give parts of a picture prompts of their own. */
#include "comfy/tensors.h"

typedef struct region {
    comfy_entry entry; /* the background's has no mask */
    int count;         /* with those before it */
    const struct region *before;
} region;

static void define(comfy_call *c, comfy_value *out)
{
    const region *before = comfy_input_at(c, "regions") ? comfy_input_at(c, "regions")->other : NULL;
    region added = {comfy_input_at(c, "conditioning")->conditioning.entries[0],
                    before ? before->count + 1 : 1, before};
    added.entry.mask = comfy_tensor_at(c, "mask");
    if (added.entry.mask.count > 1)
        comfy_fail(c, GESSO_UNSUPPORTED, "the mask is a batch of %d, and a region takes one",
                   added.entry.mask.count);
    if (before && before->entry.mask.value.id &&
        (before->entry.mask.width != added.entry.mask.width ||
         before->entry.mask.height != added.entry.mask.height))
        comfy_fail(c, GESSO_BAD_ARGUMENT, "the regions' masks differ in size");
    if (added.count > MODEL_MAX_CONTROLS)
        comfy_fail(c, GESSO_UNSUPPORTED, "Gesso takes at most %d regions, with the background",
                   MODEL_MAX_CONTROLS);
    out->other = comfy_copy(c, &added, sizeof added);
}

static void add(const comfy_work *w)
{
    for (int64_t i = 0; i < planes_count(w->out); i++)
        w->out.values[i] = w->in[0].values[i] + w->in[1].values[i];
}

static void divide(const comfy_work *w)
{
    for (int64_t i = 0; i < planes_count(w->out); i++)
        w->out.values[i] = w->in[1].values[i] != 0 ? w->in[0].values[i] / w->in[1].values[i] : 0;
}

/* The masks are to add up to 1. A background takes what the others leave; without one, they are scaled. */
static void apply(comfy_call *c, comfy_value *out)
{
    const region *last = comfy_input_at(c, "regions")->other;
    out->model = comfy_input_at(c, "model")->model;
    if (last->count < 2)
        comfy_fail(c, GESSO_BAD_ARGUMENT, "it takes at least two regions");
    comfy_entry *entries = comfy_alloc(c, (size_t)last->count, sizeof *entries);
    if (!entries)
        return;
    comfy_tensor sum = last->entry.mask;
    for (const region *r = last; r; r = r->before) {
        entries[r->count - 1] = r->entry;
        if (r != last && r->entry.mask.value.id)
            sum = comfy_compute(c, (comfy_op){add, .in = {sum, r->entry.mask}});
    }
    if (entries[0].mask.value.id)
        for (int i = 0; i < last->count; i++)
            entries[i].mask = comfy_compute(c, (comfy_op){divide, .in = {entries[i].mask, sum}});
    else
        entries[0].mask = comfy_affine(c, sum, -1, 1);
    out->model.regions = entries;
    out->model.region_count = last->count;
}

static const comfy_class classes[] = {
    {"ETN_BackgroundRegion", define, INPUTS({IN_LINK("conditioning", "CONDITIONING")}),
     .outputs = "Regions:regions"},
    {"ETN_DefineRegion", define,
     INPUTS({IN_LINK("mask", "MASK")}, {IN_LINK("conditioning", "CONDITIONING")},
            {IN_LINK("regions", "Regions"), .is_optional = true}),
     .outputs = "Regions:regions"},
    {"ETN_AttentionMask", apply, INPUTS({IN_LINK("model", "MODEL")}, {IN_LINK("regions", "Regions")}),
     .outputs = "MODEL:model"},
};

const comfy_subject comfy_regions_subject = {"krita/regions", classes, COUNT(classes)};
