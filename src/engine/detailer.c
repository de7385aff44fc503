/* The detailer: a detector finds faces or hands, and each is inpainted in turn at a fixed size. The workflow
 * has the nodes for the most regions that are allowed, and those of a region that is not found do not run. */
#include "base/buffer.h"
#include "engine/engine.h"
#include "pictures/image.h"
#include "sample/args.h"
#include "sample/sample.h"

enum { USUAL_REGIONS = 4, MOST_REGIONS = 16, MOST_DETECTIONS = 300, MOST_PIXELS = 1024 };

typedef enum mask_mode { MASKS_APART, MASKS_MERGED, MASKS_MERGED_AND_INVERTED } mask_mode;

/* The members have the names of stable-diffusion.cpp's keys. docs/detailer.md explains them. */
typedef struct detailing {
    int input_size, max_detections, mask_k_largest, max_regions;
    double confidence, nms, mask_min_ratio, mask_max_ratio;
    int x_offset, y_offset, dilate_erode, mask_mode, inpaint_padding, inpaint_width, inpaint_height, steps;
    double mask_blur, denoising_strength, cfg_scale;
    bool merge_masks, invert_mask, before_hires;
    args_text sample_method, scheduler, sort_by;
} detailing;

#define KEY(member, type) .name = #member, .kind = ARGS_##type, .offset = offsetof(detailing, member)

static const args_key keys[] = {
    {KEY(input_size, WHOLE), .low = 32, .high = 4096},
    {KEY(confidence, REAL), .low = 0, .high = 1},
    {KEY(nms, REAL), .low = 0, .high = 1},
    {KEY(max_detections, WHOLE), .low = 1, .high = MOST_DETECTIONS},
    {KEY(max_regions, WHOLE), .low = 1, .high = MOST_REGIONS},
    {KEY(mask_k_largest, WHOLE), .low = 0, .high = MOST_DETECTIONS},
    {KEY(mask_min_ratio, REAL), .low = 0, .high = 1},
    {KEY(mask_max_ratio, REAL), .low = 0, .high = 1},
    {KEY(sort_by, TEXT)},
    {KEY(x_offset, WHOLE), .low = -IMAGE_MAX_SIDE, .high = IMAGE_MAX_SIDE},
    {KEY(y_offset, WHOLE), .low = -IMAGE_MAX_SIDE, .high = IMAGE_MAX_SIDE},
    {KEY(dilate_erode, WHOLE), .low = -MOST_PIXELS, .high = MOST_PIXELS},
    {KEY(mask_mode, CHOICE), .choices = "none, merge, merge_invert"},
    {KEY(merge_masks, SWITCH)},
    {KEY(invert_mask, SWITCH)},
    {KEY(mask_blur, REAL), .low = 0, .high = MOST_PIXELS},
    {KEY(inpaint_padding, WHOLE), .low = 0, .high = IMAGE_MAX_SIDE},
    {KEY(inpaint_width, WHOLE), .low = 1, .high = NODE_MAX_SIDE},
    {KEY(inpaint_height, WHOLE), .low = 1, .high = NODE_MAX_SIDE},
    {KEY(denoising_strength, REAL), .low = 0, .high = 1},
    {KEY(steps, WHOLE), .low = 0, .high = NODE_MAX_STEPS},
    {KEY(cfg_scale, REAL), .low = -1, .high = 1e6},
    {KEY(sample_method, TEXT)},
    {KEY(scheduler, TEXT)},
    {KEY(before_hires, SWITCH)},
    {0},
};

static gesso_status read_settings(const composer *c, const gesso_detailer *given, detailing *d,
                                  gesso_error *err)
{
    const gesso_request *r = &c->request;
    *d = (detailing){.input_size = 640,
                     .confidence = 0.3,
                     .nms = 0.45,
                     .max_detections = 100,
                     .mask_max_ratio = 1,
                     .dilate_erode = 4,
                     .mask_blur = 4,
                     .inpaint_padding = 32,
                     .inpaint_width = r->ad_size ? r->ad_size : r->width,
                     .inpaint_height = r->ad_size ? r->ad_size : r->height,
                     .denoising_strength = r->ad_strength,
                     .cfg_scale = -1};
    TRY(args_read("`extra_ad_args`", args_of(given->args), keys, d, err));
    d->merge_masks |= d->mask_mode != MASKS_APART;
    d->invert_mask |= d->mask_mode == MASKS_MERGED_AND_INVERTED;
    d->before_hires &= c->second.opened != NULL;
    if (d->max_regions == 0)
        d->max_regions = d->mask_k_largest ? MIN(d->mask_k_largest, MOST_REGIONS) : USUAL_REGIONS;
    d->max_regions = d->merge_masks ? 1 : MIN(d->max_regions, d->max_detections);
    return GESSO_OK;
}

/* NULL if it is empty. */
static gesso_status copy_text(composer *c, args_text text, const char **copy, gesso_error *err)
{
    *copy = text.bytes ? mem_arena_strndup(&c->memory, text.start, text.bytes) : NULL;
    return *copy || !text.bytes ? GESSO_OK : err_no_memory(err);
}

/* ---- Prompts ---- */

/* The nth of the parts that [SEP] divides, or the last. */
static args_text part_for(const char *prompts, int index)
{
    static const char separator[] = "[SEP]";
    const char *start = prompts ? prompts : "", *end = strstr(start, separator);
    for (; end && index > 0; index--) {
        start = end + strlen(separator);
        end = strstr(start, separator);
    }
    return args_cut(&(args_text){start, end ? (size_t)(end - start) : strlen(start)}, "");
}

/* An empty part is the pass's own prompt, and so is [PROMPT] in any. */
static gesso_status take_prompt(composer *c, args_text part, const char **prompt, lora_list *loras,
                                gesso_error *err)
{
    static const char mark[] = "[PROMPT]";
    const char *rest;
    TRY(copy_text(c, part, &rest, err));
    if (!rest)
        return GESSO_OK;
    TRY(prompts_read(c, c->first.opened, rest, &rest, loras, err));
    byte_buffer joined = {.heap = c->memory.heap};
    for (const char *at; joined.bytes <= WORKFLOW_MAX_TEXT_BYTES && (at = strstr(rest, mark)) != NULL;
         rest = at + strlen(mark))
        buffer_print(&joined, "%.*s%s", (int)(at - rest), rest, *prompt);
    buffer_print(&joined, "%s", rest);
    *prompt = joined.failed ? NULL : mem_arena_strndup(&c->memory, (const char *)joined.data, joined.bytes);
    mem_free(joined.data);
    return *prompt ? GESSO_OK : err_no_memory(err);
}

/* ---- One region. The composer becomes that of an inpainting job with one pass ---- */

static gesso_status become_inpainting(composer *c, const pass *from, const detailing *d, int channels,
                                      gesso_error *err)
{
    gesso_request *r = &c->request;
    const int multiple = from->opened->networks.size_multiple;
    const char *sampler, *scheduler;
    TRY(copy_text(c, d->sample_method, &sampler, err));
    TRY(copy_text(c, d->scheduler, &scheduler, err));
    TRY(smp_resolve_names(&sampler, &scheduler, from->opened->networks.is_diffusion, err));
    c->first = (pass){.opened = from->opened,
                      .size = {ROUND_UP(d->inpaint_width, multiple), ROUND_UP(d->inpaint_height, multiple)},
                      .channels = MIN(from->channels, channels),
                      .prompt = from->prompt,
                      .negative_prompt = from->negative_prompt,
                      .loras = from->loras,
                      .sampler = sampler ? sampler : from->sampler,
                      .scheduler = scheduler ? scheduler : from->scheduler,
                      .cfg_scale = d->cfg_scale < 0 ? from->cfg_scale : (float)d->cfg_scale,
                      .guidance = from->guidance,
                      .flow_shift = from->flow_shift,
                      .steps = d->steps ? d->steps : r->steps};
    c->second.opened = c->refiner.opened = NULL;
    c->region = c->first_inner = c->last_inner =
        (pixels_box){0, 0, c->first.size.width, c->first.size.height};
    c->is_detailing = true;
    r->strength = (float)d->denoising_strength;
    r->sigma_count = d->steps || scheduler ? 0 : r->sigma_count;
    r->sigmas = r->sigma_count ? r->sigmas : NULL;
    r->reference_count = r->control_count = r->region_count = r->seamless_x = r->seamless_y =
        r->differential = 0;
    r->image_cfg_scale = 1;
    r->preview = GESSO_PREVIEW_NONE;
    return GESSO_OK;
}

static picture_value zoom_in(composer *c, picture_value p, gesso_value mask, const detailing *d)
{
    p.size = c->first.size;
    p.value = ADD_NODE(c, "zoom_in", {"picture", .value = p.value}, {"mask", .value = mask},
                       {"padding", .number = d->inpaint_padding}, {"width", .number = p.size.width},
                       {"height", .number = p.size.height});
    return p;
}

static gesso_status repaint(composer *c, const pass *from, const detailing *d, gesso_value mask,
                            picture_value *picture, gesso_error *err)
{
    pass *p = &c->first;
    picture_value paint;
    c->init = c->base = zoom_in(c, *picture, mask, d);
    c->mask = c->repainted = zoom_in(c, (picture_value){mask, .channels = 1}, mask, d);
    TRY(prompts_add(c, p, err));
    TRY(controls_add(c, p, err));
    for (int i = 0; i < from->control_count; i++)
        if (from->is_image_prompt[i])
            p->controls[p->control_count++] = from->controls[i];
    TRY(passes_add(c, &paint, err));
    paint.value = ADD_NODE(c, "zoom_out", {"picture", .value = paint.value}, {"mask", .value = mask},
                           {"padding", .number = d->inpaint_padding});
    picture->value = ADD_NODE(c, "paste", {"picture", .value = picture->value},
                              {"paint", .value = paint.value}, {"mask", .value = mask});
    return GESSO_OK;
}

/* ---- One detector ---- */

static gesso_status add_detection(composer *c, const gesso_detailer *given, const detailing *d,
                                  picture_value picture, gesso_value *found, gesso_error *err)
{
    gesso_model *opened;
    const char *order;
    TRY(copy_text(c, d->sort_by, &order, err));
    TRY(engine_find_model(c->engine, given->detector, OPENED_VISION, &opened, err));
    *found = ADD_NODE(c, "detect", {"detector", .value = gesso_workflow_model(c->workflow, opened)},
                      {"picture", .value = picture_in_srgb(c, picture, false).value},
                      {"input_size", .number = d->input_size}, {"confidence", .number = d->confidence},
                      {"nms", .number = d->nms}, {"max_detections", .number = d->max_detections},
                      {"min_ratio", .number = d->mask_min_ratio}, {"max_ratio", .number = d->mask_max_ratio},
                      {"largest", .number = d->mask_k_largest}, {"sort_by", .text = order},
                      {"most", .number = d->merge_masks ? 0 : d->max_regions});
    return GESSO_OK;
}

static gesso_status add_regions(composer *c, const pass *from, const gesso_detailer *given,
                                const detailing *d, picture_value *picture, gesso_error *err)
{
    const uint64_t first_seed = c->request.seed;
    pass before = *from;
    gesso_value found;
    before.opened = c->request.seamless_x || c->request.seamless_y ? NULL : before.opened;
    c->texts = c->request.reference_count > 0 ? NULL : c->texts; /* those may have seen the references */
    TRY(add_detection(c, given, d, *picture, &found, err));
    for (int i = 0; i < d->max_regions; i++) {
        const args_text prompt = part_for(given->prompt, i);
        if (args_is(prompt, "[SKIP]"))
            continue;
        TRY(become_inpainting(c, from, d, picture->channels, err));
        TRY(take_prompt(c, prompt, &c->first.prompt, &c->first.loras, err));
        TRY(take_prompt(c, part_for(given->negative_prompt, i), &c->first.negative_prompt, NULL, err));
        compose_add_model(c, &c->first, &before);
        c->request.seed = first_seed + (uint64_t)i;
        const gesso_value mask =
            ADD_NODE(c, "detected_mask", {"detections", .value = found},
                     {"index", .number = d->merge_masks ? -1 : i}, {"x_offset", .number = d->x_offset},
                     {"y_offset", .number = d->y_offset}, {"dilate_erode", .number = d->dilate_erode},
                     {"invert", .number = d->invert_mask}, {"blur", .number = d->mask_blur});
        TRY(repaint(c, from, d, mask, picture, err));
        before = c->first;
    }
    return GESSO_OK;
}

/* ---- The whole ---- */

gesso_status detailer_check(const gesso_request *r, gesso_error *err)
{
    for (int i = 0; i < r->detailer_count; i++)
        if (!r->detailers[i].detector)
            return err_fail(err, GESSO_BAD_ARGUMENT, "detailer %d has no detector", i + 1);
    if (!r->ad_only)
        return GESSO_OK;
    if (!r->init_image || r->detailer_count == 0)
        return err_fail(err, GESSO_BAD_ARGUMENT, "`ad_only` needs `init_image` and `ad_model`");
    if (r->mask || r->hires_scale > 0 || r->refiner || r->reference_count > 0 || r->region_count > 0)
        return err_fail(
            err, GESSO_UNSUPPORTED,
            "`ad_only` paints no whole picture, so it takes no `mask`, `hires`, `refiner`, `references` "
            "or `regions`");
    return GESSO_OK;
}

bool detailer_precedes_hires(const composer *c)
{
    detailing d;
    for (int i = 0; i < c->request.detailer_count; i++)
        if (read_settings(c, &c->request.detailers[i], &d, NULL) == GESSO_OK && d.before_hires)
            return true;
    return false;
}

static gesso_status check_pass(const composer *c, const pass *from, gesso_error *err)
{
    int image_prompts = 0;
    for (int i = 0; i < from->control_count; i++)
        image_prompts += from->is_image_prompt[i];
    if (from->opened->networks.input == INPUT_HINT)
        return err_fail(err, GESSO_UNSUPPORTED,
                        "a model that takes a `control_image` itself cannot have a detailer");
    if (c->request.ad_only && image_prompts < c->request.control_count)
        return err_fail(err, GESSO_UNSUPPORTED,
                        "with `ad_only`, the only controls that act are image prompts without a mask");
    return GESSO_OK;
}

gesso_status detailer_add(composer *c, const pass *after, picture_value *picture, gesso_error *err)
{
    if (c->request.detailer_count == 0)
        return GESSO_OK;
    const bool is_before_hires = after != last_pass(c);
    composer *kept = mem_arena_alloc(&c->memory, 1, sizeof *kept);
    if (!kept)
        return err_no_memory(err);
    *kept = *c;
    const pass *from = after == &c->second ? &kept->second : &kept->first;
    gesso_status status = check_pass(c, from, err);
    for (int i = 0; i < c->request.detailer_count && status == GESSO_OK; i++) {
        const gesso_detailer *given = &c->request.detailers[i];
        detailing d;
        status = read_settings(c, given, &d, err);
        if (status == GESSO_OK && d.before_hires == is_before_hires)
            status = add_regions(c, from, given, &d, picture, err);
        kept->memory = c->memory;
        *c = *kept;
    }
    if (status != GESSO_OK)
        err_prefix(err, "the detailer");
    return status;
}
