/* Quantised layers as ComfyUI stores them: beside <layer>.weight lie its scale and perhaps a description,
 * which is JSON in the tensor <layer>.comfy_quant or in the header. A weight read without its scale or
 * rotation gives noise and no error, so whatever is not understood here is refused. */
#include <stdio.h>

#include "formats/reader.h"

enum { DEFAULT_GROUP = 256, MAX_GROUP = 4096, MAX_DESCRIPTION_BYTES = 65536 };

/* Tensors that other schemes put beside a weight. */
static const char *const foreign_parts[] = {
    "weight_scale_2", "weight_scale_inv", "weight_zero_point", "pre_quant_scale", "weight.absmax", "SCB",
};

/* The length of "<layer>." in a weight's name; -1 for other tensors. */
static int layer_length(const ckpt_tensor *t)
{
    bool is_weight = strcmp(t->name, "weight") == 0 || util_ends_with(t->name, ".weight");
    return is_weight ? (int)(strlen(t->name) - strlen("weight")) : -1;
}

static const ckpt_tensor *find_part(const ckpt *c, const ckpt_tensor *weight, const char *part)
{
    char name[CKPT_MAX_NAME_BYTES + 32];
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

static const json_t *setting(const json_t *description, const char *key)
{
    const json_t *value = json_object_get(description, key);
    return value ? value : json_object_get(json_object_get(description, "params"), key);
}

static gesso_status link_rotation(ckpt *c, ckpt_tensor *t, const json_t *description, gesso_error *err)
{
    const json_t *rotated = setting(description, "convrot"),
                 *size = setting(description, "convrot_groupsize");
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
        return ckpt_refuse(c, t, err, "has %" PRId64 " scales, and Gesso reads only one, or one for each row",
                           scale->count);
    t->scale = scale;
    return GESSO_OK;
}

/* The type of a format's weights; DT_OTHER if the format is not known. */
static dtype type_of_format(const char *format)
{
    if (strcmp(format, "float8_e4m3fn") == 0 || strcmp(format, "float8_e4m3fn_rowwise") == 0)
        return DT_F8_E4M3;
    if (strcmp(format, "float8_e5m2") == 0)
        return DT_F8_E5M2;
    return strcmp(format, "int8_tensorwise") == 0 ? DT_I8 : DT_OTHER;
}

/* `description` is an object, a format's bare name, or NULL. */
static gesso_status link_weight(ckpt *c, ckpt_tensor *t, const json_t *description, gesso_error *err)
{
    const char *format =
        json_string_value(json_is_object(description) ? json_object_get(description, "format") : description);
    dtype stated = format ? type_of_format(format) : DT_OTHER;
    if (format && stated == DT_OTHER)
        return ckpt_refuse_kind(c, t, format, err);
    if (format && stated != DT_I8 && strcmp(t->type_name, "U8") == 0) /* fp8 in a container of bytes */
        TRY(ckpt_set_type(c, t, stated, format, err));

    for (size_t i = 0; i < COUNT(foreign_parts); i++) {
        if (!find_part(c, t, foreign_parts[i]))
            continue;
        if (i == 0 && !format && t->type == DT_OTHER)
            return ckpt_refuse_kind(c, t, "nvfp4", err);
        return ckpt_refuse(c, t, err, "is quantised with a %s tensor, which Gesso cannot apply",
                           foreign_parts[i]);
    }
    if (t->refusal)
        return GESSO_OK;

    const ckpt_tensor *scale = find_part(c, t, "weight_scale");
    if (!scale)
        scale = find_part(c, t, "scale_weight");
    if (!scale && (t->type == DT_I8 || t->type == stated))
        return ckpt_refuse(c, t, err, "is stored as %s but lacks its weight_scale", t->type_name);
    if (!scale)
        return GESSO_OK;
    if (t->type == DT_I8 && c->layers && !description)
        return ckpt_refuse(c, t, err, "is missing from _quantization_metadata, which says if it is rotated");
    TRY(link_scale(c, t, scale, err));
    return t->refusal ? GESSO_OK : link_rotation(c, t, description, err);
}

static gesso_status link_layer(ckpt *c, ckpt_tensor *t, gesso_error *err)
{
    const ckpt_tensor *note = find_part(c, t, "comfy_quant");
    if (!note)
        return link_weight(c, t, find_in_header(c, t), err);

    json_t *description = NULL;
    gesso_error cause;
    gesso_status status = GESSO_BAD_FILE;
    if (note->bytes <= MAX_DESCRIPTION_BYTES && !note->is_strided)
        status =
            ckpt_read_json(c, note->file, note->name, note->offset_bytes, note->bytes, &description, &cause);
    if (status == GESSO_BAD_FILE)
        return ckpt_refuse(c, t, err, "has a damaged comfy_quant tensor, which should hold a JSON object");
    if (status != GESSO_OK)
        return err_fail(err, status, "%s", cause.message);
    status = link_weight(c, t, description, err);
    json_decref(description);
    return status;
}

bool ckpt_is_quantisation(const ckpt *c, const ckpt_tensor *t)
{
    static const char *const parts[] = {"weight_scale", "scale_weight", "input_scale", "scale_input",
                                        "comfy_quant"};
    const char *dot = strrchr(t->name, '.'), *part = dot ? dot + 1 : t->name;
    char weight[CKPT_MAX_NAME_BYTES + 32];
    snprintf(weight, sizeof weight, "%.*sweight", (int)(part - t->name), t->name);
    for (size_t i = 0; i < COUNT(parts); i++)
        if (strcmp(part, parts[i]) == 0)
            return ckpt_find(c, weight) != NULL;
    return strcmp(part, "scaled_fp8") == 0; /* the older scheme's mark */
}

gesso_status ckpt_link_scales(ckpt *c, gesso_error *err)
{
    for (size_t i = 0; i < c->count; i++)
        if (layer_length(&c->tensors[i]) >= 0)
            TRY(link_layer(c, &c->tensors[i], err));
    return GESSO_OK;
}
