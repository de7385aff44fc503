/* What a header says of its model: the keys of Stability AI's Model Metadata Standard, of GGUF, and of
 * kohya's trainer. */
#include "weights/reader.h"

const char *ckpt_key_name(ckpt_key key)
{
    static const char *const names[CKPT_KEYS] = {
        "modelspec.title",        "general.name",
        "modelspec.architecture", "modelspec.prediction_type",
        "ss_v_parameterization",  "ss_zero_terminal_snr",
        "lllite.version",         "lllite.inpaint_masked_input",
        "lllite.aspp_dilations",
    };
    return names[key];
}

ckpt_key ckpt_key_of(const char *name)
{
    ckpt_key key = 0;
    while (key < CKPT_KEYS && strcmp(name, ckpt_key_name(key)) != 0)
        key++;
    return key;
}

gesso_status ckpt_keep_metadata(ckpt *c, ckpt_key key, const char *value, gesso_error *err)
{
    if (!value || !*value || c->metadata[key] || strlen(value) > CKPT_MAX_METADATA_BYTES)
        return GESSO_OK;
    c->metadata[key] = mem_arena_strndup(&c->arena, value, strlen(value));
    return c->metadata[key] ? GESSO_OK : err_no_memory(err);
}

const char *ckpt_metadata(const ckpt *c, ckpt_key key)
{
    return c->metadata[key];
}
