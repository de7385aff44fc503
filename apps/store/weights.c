#include "store/weights.h"

#include "common/util.h"
#include "store/places.h"

#include <stdio.h>
#include <string.h>

/* The matrices that take the encoder's states, in the makers' and diffusers' spellings. klein joins the
 * states of three layers. */
static const struct {
    const char *suffix;
    int layers;
} takers[] = {
    {"txt_in.weight", 3},
    {"context_embedder.weight", 3},
    {"llm_adapter.blocks.0.cross_attn.k_proj.weight", 1},
    {"txtmlp.1.weight", 1},
    {"cap_embedder.1.weight", 1},
    {"txt_in.linear_1.weight", 1},
};

static void read_tensor(const json_t *tensor, weights *w)
{
    const char *name = app_json_string(tensor, "name");
    const int64_t inputs = json_integer_value(app_json_item(tensor, "shape", 1));
    for (size_t i = 0; i < APP_COUNT(takers); i++)
        if (places_ends_with(name, takers[i].suffix))
            w->wanted_width = inputs / takers[i].layers;
    if (places_ends_with(name, "embed_tokens.weight") || places_ends_with(name, "token_embd.weight"))
        w->width = inputs;
    w->has_vision |= strstr(name, "visual.") != NULL;
}

gesso_status weights_read(const char *path, weights *w, gesso_error *err)
{
    char *text;
    json_t *file;
    APP_TRY(gesso_inspect(path, &text, err));
    APP_TRY(app_json_take(text, &file, err));
    *w = (weights){.bytes = json_integer_value(json_object_get(file, "bytes"))};
    const json_t *item;
    for (size_t i = 0; (item = app_json_item(file, "parts", i)) != NULL; i++)
        for (catalog_role role = 0; role < CATALOG_ROLES; role++)
            if (strcmp(app_json_string(item, "role"), catalog_role_name(role)) == 0)
                snprintf(w->kinds[role], sizeof w->kinds[role], "%s", app_json_string(item, "kind"));
    for (size_t i = 0; (item = app_json_item(file, "tensors", i)) != NULL; i++)
        read_tensor(item, w);
    if (strcmp(w->kinds[CATALOG_DENOISER], "FLUX.1") == 0) /* it has klein's names, and one size of encoder */
        w->wanted_width = 0;
    json_decref(file);
    return GESSO_OK;
}
