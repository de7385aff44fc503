/* The add-ons' nodes for IP-Adapter, for Anima's LLLite and for depth, as Krita AI Diffusion uses them. */
#include "comfy/tensors.h"

#include <ctype.h>

static void patch_model(comfy_call *c, comfy_control k, comfy_value *out)
{
    out->model = comfy_input_at(c, "model")->model;
    out->model.controls = comfy_add_control(c, out->model.controls, k);
}

/* ---- IP-Adapter ---- */

static void load_adapter(comfy_call *c, comfy_value *out)
{
    out->path = comfy_path(c, "ipadapter_file");
}

static bool names_vit_h(const char *name)
{
    for (; *name; name++) {
        const char *at = name, *wanted = "vit-h";
        for (; *wanted && tolower((uint8_t)*at) == *wanted; wanted++)
            at++;
        if (!*wanted)
            return true;
    }
    return false;
}

/* The one that is linked; or else ViT-H, which most adapters take. */
static const char *vision_of(comfy_call *c)
{
    if (comfy_input_at(c, "clip_vision"))
        return comfy_input_at(c, "clip_vision")->path;
    json_t *names = NULL;
    const char *path = NULL;
    if (comfy_ok(c))
        folders_list(c->graph->comfy, "clip_vision", &names, comfy_error(c));
    for (size_t i = 0; i < json_array_size(names) && !path; i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (names_vit_h(name))
            folders_find_model(c->graph->comfy, &c->memory, "clip_vision", name, &path, comfy_error(c));
    }
    json_decref(names);
    if (!path)
        comfy_fail(c, GESSO_BAD_ARGUMENT,
                   "link a clip_vision, or put a file with ViT-H in its name into the folder clip_vision");
    return path;
}

static comfy_control seen_picture(comfy_call *c)
{
    return (comfy_control){.vision = vision_of(c), .picture = comfy_tensor_at(c, "image")};
}

static void adapt(comfy_call *c, comfy_control k, comfy_value *out)
{
    k.path = comfy_input_at(c, "ipadapter")->path;
    k.mask = comfy_tensor_at(c, "attn_mask");
    k.strength = comfy_real(c, "weight");
    k.start = comfy_real(c, "start_at");
    k.end = comfy_real(c, "end_at");
    patch_model(c, k, out);
}

static void adapt_to_picture(comfy_call *c, comfy_value *out)
{
    adapt(c, seen_picture(c), out);
}

/* The second output, which has no picture, stands for the usual negative. */
static void encode(comfy_call *c, comfy_value *out)
{
    if (comfy_input_at(c, "mask"))
        comfy_fail(c, GESSO_UNSUPPORTED, "Gesso's vision encoder takes no mask. Crop the picture.");
    out[0].control = seen_picture(c);
    out[0].control.attenuation = 1 - comfy_real(c, "weight");
}

static void adapt_to_encoding(comfy_call *c, comfy_value *out)
{
    const comfy_control positive = comfy_input_at(c, "pos_embed")->control;
    const comfy_value *negative = comfy_input_at(c, "neg_embed");
    if (!positive.picture.value.id || (negative && negative->control.picture.value.id))
        comfy_fail(c, GESSO_UNSUPPORTED, "pos_embed and neg_embed must be those outputs of IPAdapterEncoder");
    adapt(c, positive, out);
}

/* ---- LLLite ---- */

static void load_lllite(comfy_call *c, comfy_value *out)
{
    out[0].model = comfy_input_at(c, "model")->model;
    out[1].path = comfy_path(c, "weights");
}

static void apply_lllite(comfy_call *c, comfy_value *out)
{
    patch_model(c,
                (comfy_control){comfy_input_at(c, "control_net")->path,
                                .picture = comfy_tensor_at(c, "image"), .repaint = comfy_tensor_at(c, "mask"),
                                .filter = FILTER_BICUBIC, .strength = comfy_real(c, "strength"),
                                .start = comfy_real(c, "start_percent"), .end = comfy_real(c, "end_percent")},
                out);
}

/* ---- Depth ---- */

/* The result's shorter side is `resolution`. */
static void estimate_depth(comfy_call *c, comfy_value *out)
{
    const gesso_value estimator =
        comfy_add_model(c, comfy_open_part(c, OPENED_VISION, comfy_path(c, "ckpt_name")));
    comfy_tensor all = comfy_channels(c, comfy_tensor_at(c, "image"), 0, 3);
    const double scale = comfy_real(c, "resolution") / MIN(all.width, all.height);
    all = comfy_resize(c, all, comfy_round(all.width * scale), comfy_round(all.height * scale),
                       scale < 1 ? FILTER_AREA : FILTER_BICUBIC, false);
    for (int item = 0; item < all.count && comfy_ok(c); item++) {
        const gesso_value picture = comfy_to_bytes(c, comfy_items(c, all, item, 1));
        const gesso_value map = comfy_add(
            c, "depth", GESSO_ARGUMENTS({"estimator", .value = estimator}, {"picture", .value = picture}));
        const comfy_tensor depth = comfy_from_bytes(c, map, 3, all.height, all.width);
        out->tensor = item == 0 ? depth : comfy_join_items(c, out->tensor, depth);
    }
}

/* clang-format off */
#define MODEL {IN_LINK("model", "MODEL")}
#define IMAGE {IN_LINK("image", "IMAGE")}
#define ADAPTER {IN_LINK("ipadapter", "IPADAPTER")}
#define WEIGHT {IN_REAL("weight", 1, -1, 3, 0.05)}
#define RANGE {IN_SHARE("start_at", 0)}, {IN_SHARE("end_at", 1)}
#define OPTIONAL(name, type) {IN_LINK(name, type), .is_optional = true}
#define VISION OPTIONAL("clip_vision", "CLIP_VISION")
/* clang-format on */

static const comfy_class classes[] = {
    {"IPAdapterModelLoader", load_adapter, INPUTS({IN_FILE("ipadapter_file", "ipadapter")}),
     .outputs = "IPADAPTER"},
    {"IPAdapter", adapt_to_picture,
     INPUTS(MODEL, ADAPTER, IMAGE, WEIGHT, RANGE, {IN_CHOICE("weight_type", "standard")},
            OPTIONAL("attn_mask", "MASK"), VISION),
     .outputs = "MODEL"},
    {"IPAdapterEncoder", encode, INPUTS(ADAPTER, IMAGE, WEIGHT, OPTIONAL("mask", "MASK"), VISION),
     .outputs = "EMBEDS:pos_embed|EMBEDS:neg_embed"},
    {"IPAdapterEmbeds", adapt_to_encoding,
     INPUTS(MODEL, ADAPTER, {IN_LINK("pos_embed", "EMBEDS")}, WEIGHT, {IN_CHOICE("weight_type", "linear")},
            RANGE, {IN_CHOICE("embeds_scaling", "V only")}, OPTIONAL("neg_embed", "EMBEDS"),
            OPTIONAL("attn_mask", "MASK"), VISION),
     .outputs = "MODEL"},
    {"ETN_control_load", load_lllite, INPUTS(MODEL, {IN_FILE("weights", "controlnet")}),
     .outputs = "MODEL:model|ETN_CONTROL_NET:control_net"},
    {"ETN_control_apply", apply_lllite,
     INPUTS(MODEL, {IN_LINK("control_net", "ETN_CONTROL_NET")}, IMAGE,
            {IN_REAL("strength", 1, -10, 10, 0.01)}, {IN_SHARE("start_percent", 0)},
            {IN_SHARE("end_percent", 1)}, OPTIONAL("mask", "MASK")),
     .outputs = "MODEL:model"},
    {"DepthAnythingV2Preprocessor", estimate_depth,
     INPUTS(IMAGE, {IN_FILE("ckpt_name", "geometry_estimation")},
            {IN_SIDE("resolution", 512, 64, 64), .is_optional = true}),
     .outputs = "IMAGE"},
};

const comfy_subject comfy_adapters_subject = {"krita/controls", classes, COUNT(classes)};
