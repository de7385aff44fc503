/* ComfyUI's routes that list what the server has: nodes, models and devices. */
#include "base/file.h"
#include "base/find.h"
#include "base/str.h"
#include "base/system.h"
#include "server/comfy/desk.h"
#include "store/places.h"
#include "store/weights.h"

/* The version of ComfyUI whose protocol this is. Clients turn features on by it. */
#define PROTOCOL_VERSION "0.30.0"

static gesso_status send_classes(exchange *x, gesso_error *err)
{
    return gesso_comfy_object_info(x->desk->session, *x->operand ? x->operand : NULL, false, &x->own_text,
                                   err);
}

static gesso_status list_files(exchange *x, const char *kind, gesso_error *err)
{
    char *text;
    x->code = 404;
    TRY(gesso_comfy_list_files(x->desk->session, kind, &text, err));
    x->code = 0;
    return json_take(text, &x->json, err);
}

static gesso_status send_files(exchange *x, gesso_error *err)
{
    TRY(list_files(x, x->operand, err));
    return desk_answer(x, json_incref(x->json), err);
}

static gesso_status send_embeddings(exchange *x, gesso_error *err)
{
    TRY(list_files(x, "embeddings", err));
    json_t *stems = json_array();
    const json_t *name;
    size_t i;
    json_array_foreach(x->json, i, name)
        json_push(&stems, json_stringn(json_string_value(name), find_stem_bytes(json_string_value(name))));
    return desk_answer(x, stems, err);
}

static gesso_status send_metadata(exchange *x, gesso_error *err)
{
    const char *name = exchange_query(x, "filename");
    char *path = NULL;
    json_t *metadata = NULL;
    if (name && places_ends_with(name, ".safetensors") &&
        gesso_comfy_find_model(x->desk->session, x->operand, name, &path, err) == GESSO_OK && path)
        metadata = weights_metadata(path);
    gesso_free(path);
    return metadata ? desk_answer(x, metadata, err)
                    : exchange_fail(x, 404, err, "there is no such safetensors file with metadata");
}

static gesso_status send_kinds(exchange *x, gesso_error *err)
{
    json_t *kinds = json_array();
    for (int i = 0; gesso_comfy_folder_kind(i); i++)
        json_push(&kinds, json_string(gesso_comfy_folder_kind(i)));
    return desk_answer(x, kinds, err);
}

/* The editor's list of models has these two. Where the folders are is not told. */
static gesso_status send_kinds_to_editor(exchange *x, gesso_error *err)
{
    json_t *kinds = json_array();
    for (int i = 0; gesso_comfy_folder_kind(i); i++)
        json_push(&kinds, json_pack("{s:s, s:[]}", "name", gesso_comfy_folder_kind(i), "folders"));
    return desk_answer(x, kinds, err);
}

static gesso_status send_files_to_editor(exchange *x, gesso_error *err)
{
    TRY(list_files(x, x->operand, err));
    json_t *files = json_array(), *name;
    size_t i;
    json_array_foreach(x->json, i, name)
        json_push(&files, json_pack("{s:O, s:i}", "name", name, "pathIndex", 0));
    return desk_answer(x, files, err);
}

/* Gesso gives back its own memory on a device as a job needs it, so all but the driver's counts as free. */
static gesso_status send_stats(exchange *x, gesso_error *err)
{
    const json_t *part = json_item_at(x->server->shelf.devices, "parts", 0);
    const char *device = json_string_at(part, "device");
    const json_int_t total = (json_int_t)json_number_at(part, "device_bytes"),
                     usable = total - (json_int_t)json_number_at(part, "device_overhead_bytes");
    json_t *card = json_pack("{s:s++, s:s%, s:i, s:I, s:I, s:i, s:i}", "name", device, " ",
                             json_string_at(part, "device_description"), "type", device,
                             strcspn(device, "0123456789"), "index", 0, "vram_total", total, "vram_free",
                             usable, "torch_vram_total", 0, "torch_vram_free", 0);
    return desk_answer(x,
                       json_pack("{s:{s:s, s:I, s:I, s:s, s:s, s:s, s:s, s:b, s:[]}, s:[o]}", "system", "os",
                                 OS_LIBRARY("linux", "win32"), "ram_total", (json_int_t)os_total_bytes(),
                                 "ram_free", (json_int_t)MIN(os_available_bytes(), os_total_bytes()),
                                 "comfyui_version", PROTOCOL_VERSION, "gesso_version", gesso_version(),
                                 "python_version", "none", "pytorch_version", "none", "embedded_python",
                                 false, "argv", "devices", card),
                       err);
}

static gesso_status send_features(exchange *x, gesso_error *err)
{
    return desk_answer(x, desk_features(), err);
}

const route comfy_list_routes[] = {
    {"GET", "/object_info", send_classes, 0, NULL},
    {"GET", "/object_info/*", send_classes, 0, NULL},
    {"GET", "/models", send_kinds, 0, NULL},
    {"GET", "/models/*", send_files, 0, NULL},
    {"GET", "/embeddings", send_embeddings, 0, NULL},
    {"GET", "/view_metadata/*", send_metadata, 0, NULL},
    {"GET", "/experiment/models", send_kinds_to_editor, 0, NULL},
    {"GET", "/experiment/models/*", send_files_to_editor, 0, NULL},
    {"GET", "/internal/files/*", send_files, 0, NULL},
    {"GET", "/system_stats", send_stats, 0, NULL},
    {"GET", "/features", send_features, 0, NULL},
    {0},
};
