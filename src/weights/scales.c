/* Quantised layers in safetensors and PyTorch files: beside <layer>.weight lie its scales and perhaps a
 * description, which is JSON in another tensor or in the header. A weight read without its scale or rotation
 * gives noise and no error, so whatever is not understood here is refused. */
#include <stdio.h>

#include "weights/packing.h"

enum { DEFAULT_GROUP = 256, MAX_GROUP = 4096, MAX_DESCRIPTION_BYTES = 65536 };

/* The formats that a description can name. */
static const struct format {
    const char *name;
    packing_linker *link; /* NULL if the weights have a type */
    dtype type;
    bool is_rotated; /* whatever the description says */
} formats[] = {
    {"float8_e4m3fn", .type = DT_F8_E4M3},
    {"float8_e4m3fn_rowwise", .type = DT_F8_E4M3},
    {"float8_e5m2", .type = DT_F8_E5M2},
    {"int8_tensorwise", .type = DT_I8},
    {"nvfp4", .link = packing_link_nvfp4},
    {"mxfp8", .link = packing_link_mxfp8},
    {"convrot_w4a4", .link = packing_link_w4a4, .is_rotated = true},
    {"asym_w4a8_int8", .link = packing_link_w4a8, .is_rotated = true},
};

static const char *const bnb_states[] = {"weight.quant_state.bitsandbytes__nf4",
                                         "weight.quant_state.bitsandbytes__fp4"};

/* A layer that has one of these, and is in no format that reads it, cannot be read. */
static const char *const telling_parts[] = {"weight_scale_2", "weight.absmax", "weight_s_rel"};

/* The other tensors that say how a weight is stored. */
static const char *const other_parts[] = {
    "weight_scale",     "scale_weight", "weight_scale_inv", "input_scale",          "scale_input",
    "output_scale",     "comfy_quant",  "pre_quant_scale",  "weight_zero_point",    "weight_s_channel",
    "weight_codebook",  "SCB",          "weight_format",    "weight.nested_absmax", "weight.nested_quant_map",
    "weight.quant_map",
};

/* The length of "<layer>." in a weight's name; -1 for other tensors. */
static int layer_length(const ckpt_tensor *t)
{
    bool is_weight = strcmp(t->name, "weight") == 0 || util_ends_with(t->name, ".weight");
    return is_weight ? (int)(strlen(t->name) - strlen("weight")) : -1;
}

const ckpt_tensor *ckpt_find_part(const ckpt *c, const ckpt_tensor *weight, const char *part)
{
    char name[CKPT_MAX_NAME_BYTES + 64];
    snprintf(name, sizeof name, "%.*s%s", layer_length(weight), weight->name, part);
    return ckpt_find(c, name);
}

/* The header may name a layer without the prefix that its tensors have, such as model.diffusion_model. */
static json_t *find_in_header(const ckpt *c, const ckpt_tensor *weight)
{
    const char *name = weight->name, *end = name + MAX(layer_length(weight) - 1, 0);
    for (; name < end; name = strchr(name, '.') + 1) {
        json_t *description = json_object_getn(c->layers, name, (size_t)(end - name));
        if (description)
            return name == weight->name || !ckpt_find(c, name) ? description : NULL;
    }
    return NULL;
}

const json_t *ckpt_setting(const json_t *description, const char *key)
{
    const json_t *value = json_object_get(description, key);
    return value ? value : json_object_get(json_object_get(description, "params"), key);
}

static gesso_status link_rotation(ckpt *c, ckpt_tensor *t, const json_t *description, bool always,
                                  gesso_error *err)
{
    const json_t *rotated = always ? json_true() : ckpt_setting(description, "convrot"),
                 *size = ckpt_setting(description, "convrot_groupsize");
    if (!rotated || json_is_false(rotated) || json_is_null(rotated))
        return GESSO_OK;
    if (!json_is_true(rotated))
        return ckpt_refuse(c, t, err, "has a convrot setting that is neither true nor false");

    int64_t stated = size ? json_integer_value(size) : DEFAULT_GROUP;
    int group = 4;
    while (group < stated && group < MAX_GROUP)
        group *= 4;
    if (group != stated || t->rank != 2 || t->shape[1] % group != 0)
        return ckpt_refuse(c, t, err,
                           "is rotated in groups of %" PRId64
                           ", which is not a power of 4 up to %d that divides its rows",
                           stated, MAX_GROUP);
    t->rotation_group = group;
    return GESSO_OK;
}

static gesso_status link_scale(ckpt *c, ckpt_tensor *t, const ckpt_tensor *scale, gesso_error *err)
{
    if (scale->type == DT_OTHER || scale->type == DT_I8)
        return ckpt_refuse(c, t, err, "has scales of type %.32s, which Gesso cannot read", scale->type_name);
    if (scale->refusal)
        return ckpt_refuse(c, t, err, "has a scale that %s", scale->refusal);
    bool by_row = t->rank > 0 && scale->count == t->shape[0] && scale->shape[0] == scale->count;
    if (scale->count != 1 && !by_row)
        return packing_link_blocks(c, t, scale, err);
    t->scale = scale;
    return GESSO_OK;
}

/* `f` may be NULL. */
static gesso_status link_typed(ckpt *c, ckpt_tensor *t, const struct format *f, const json_t *description,
                               gesso_error *err)
{
    static const char *const names[] = {"weight_scale", "scale_weight", "weight_scale_inv"};
    if (f && f->type != DT_I8 && strcmp(t->type_name, "U8") == 0) /* fp8 in a container of bytes */
        TRY(ckpt_set_type(c, t, f->type, f->name, err));

    /* NVIDIA's and ComfyUI's nvfp4 have the same tensors, with their bytes in different orders. */
    if (t->type == DT_OTHER && ckpt_find_part(c, t, "weight_scale_2"))
        return ckpt_refuse_kind(c, t, "nvfp4 without ComfyUI's description of the layer", err);
    for (size_t i = 0; i < COUNT(telling_parts); i++)
        if (ckpt_find_part(c, t, telling_parts[i]))
            return ckpt_refuse(c, t, err, "is quantised with a %s tensor, which Gesso cannot apply",
                               telling_parts[i]);
    if (t->refusal)
        return GESSO_OK;

    const ckpt_tensor *scale = NULL;
    for (size_t i = 0; i < COUNT(names) && !scale; i++)
        scale = ckpt_find_part(c, t, names[i]);
    if (!scale && (t->type == DT_I8 || (f && t->type == f->type)))
        return ckpt_refuse(c, t, err, "is stored as %s but lacks its weight_scale", t->type_name);
    if (!scale)
        return GESSO_OK;
    if (t->type == DT_I8 && c->layers && !description)
        return ckpt_refuse(c, t, err, "is missing from _quantization_metadata, which says if it is rotated");
    return link_scale(c, t, scale, err);
}

/* Symmetric schemes may save zero points too, which are then all zero. */
static gesso_status check_offsets(ckpt *c, ckpt_tensor *t, const char *part, gesso_error *err)
{
    const ckpt_tensor *offsets = ckpt_find_part(c, t, part);
    uint8_t bytes[4096], any = offsets && offsets->bytes > offsets->file->bytes;
    for (int64_t at = 0; offsets && !any && at < offsets->bytes; at += (int64_t)sizeof bytes) {
        int64_t count = MIN((int64_t)sizeof bytes, offsets->bytes - at);
        TRY(ckpt_read(offsets, at, count, bytes, err));
        for (int64_t i = 0; i < count; i++)
            any |= bytes[i];
    }
    return any ? ckpt_refuse(c, t, err, "is quantised with a %s tensor, which Gesso cannot apply", part)
               : GESSO_OK;
}

/* `description` is an object, a format's bare name, or NULL. */
static gesso_status link_weight(ckpt *c, ckpt_tensor *t, const json_t *description, gesso_error *err)
{
    const char *name =
        json_string_value(json_is_object(description) ? json_object_get(description, "format") : description);
    const struct format *f = NULL;
    for (size_t i = 0; name && i < COUNT(formats); i++)
        f = strcmp(name, formats[i].name) == 0 ? &formats[i] : f;
    if (name && !f)
        return ckpt_refuse_kind(c, t, name, err);

    if (f && f->link)
        TRY(f->link(c, t, description, err));
    else if (t->type == DT_I8 && ckpt_find_part(c, t, "SCB"))
        TRY(packing_link_bnb8(c, t, description, err));
    else
        TRY(link_typed(c, t, f, description, err));
    if (t->refusal || (!t->scale && !t->packing))
        return GESSO_OK;
    TRY(link_rotation(c, t, description, f && f->is_rotated, err));
    TRY(check_offsets(c, t, "weight_zero_point", err));
    return check_offsets(c, t, "weight_correction", err);
}

/* For a layer whose description is in the tensor `note`. */
static gesso_status link_described(ckpt *c, ckpt_tensor *t, const ckpt_tensor *note, packing_linker *link,
                                   gesso_error *err)
{
    json_t *description = NULL;
    gesso_error cause;
    gesso_status status = GESSO_BAD_FILE;
    if (note->bytes <= MAX_DESCRIPTION_BYTES && !note->is_strided)
        status =
            ckpt_read_json(c, note->file, note->name, note->offset_bytes, note->bytes, &description, &cause);
    if (status == GESSO_BAD_FILE)
        return ckpt_refuse(c, t, err, "has a damaged %s tensor, which should hold a JSON object",
                           note->name + layer_length(t));
    if (status != GESSO_OK)
        return err_fail(err, status, "%s", cause.message);
    status = link(c, t, description, err);
    json_decref(description);
    return status;
}

static gesso_status link_layer(ckpt *c, ckpt_tensor *t, gesso_error *err)
{
    for (size_t i = 0; i < COUNT(bnb_states); i++) {
        const ckpt_tensor *state = ckpt_find_part(c, t, bnb_states[i]);
        if (state)
            return link_described(c, t, state, packing_link_bnb4, err);
    }
    const ckpt_tensor *note = ckpt_find_part(c, t, "comfy_quant"),
                      *columns = ckpt_find_part(c, t, "pre_quant_scale");
    TRY(note ? link_described(c, t, note, link_weight, err) : link_weight(c, t, find_in_header(c, t), err));
    return columns && !t->refusal ? packing_link_columns(c, t, columns, err) : GESSO_OK;
}

static bool is_one_of(const ckpt *c, const ckpt_tensor *t, const char *const *parts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!util_ends_with(t->name, parts[i]))
            continue;
        char weight[CKPT_MAX_NAME_BYTES + 32];
        int length = (int)(strlen(t->name) - strlen(parts[i]));
        snprintf(weight, sizeof weight, "%.*sweight", length, t->name);
        if ((length == 0 || t->name[length - 1] == '.') && ckpt_find(c, weight))
            return true;
    }
    return false;
}

bool ckpt_is_quantisation(const ckpt *c, const ckpt_tensor *t)
{
    bool is_mark = strcmp(t->name, "scaled_fp8") == 0 || util_ends_with(t->name, ".scaled_fp8");
    return is_mark || is_one_of(c, t, other_parts, COUNT(other_parts)) ||
           is_one_of(c, t, telling_parts, COUNT(telling_parts)) ||
           is_one_of(c, t, bnb_states, COUNT(bnb_states));
}

gesso_status ckpt_link_scales(ckpt *c, gesso_error *err)
{
    for (size_t i = 0; i < c->count; i++)
        TRY((layer_length(&c->tensors[i]) >= 0 ? link_layer : packing_link_ranges)(c, &c->tensors[i], err));
    return GESSO_OK;
}
