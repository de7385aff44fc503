#include "store/weights.h"

#include "common/util.h"
#include "store/places.h"

#include <stdio.h>
#include <string.h>

static void read_part(const json_t *part, weights *w)
{
    for (catalog_role role = 0; role < CATALOG_ROLES; role++)
        if (strcmp(app_json_string(part, "role"), catalog_role_name(role)) == 0)
            snprintf(w->kinds[role], sizeof w->kinds[role], "%s", app_json_string(part, "kind"));
    const json_t *width = json_object_get(part, "encoder_width");
    if (width)
        w->wanted_width = json_integer_value(width);
}

static void read_tensor(const json_t *tensor, weights *w)
{
    const char *name = app_json_string(tensor, "name");
    const int64_t inputs = json_integer_value(app_json_item(tensor, "shape", 1));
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
        read_part(item, w);
    for (size_t i = 0; (item = app_json_item(file, "tensors", i)) != NULL; i++)
        read_tensor(item, w);
    json_decref(file);
    return GESSO_OK;
}
