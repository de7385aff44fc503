#include "store/weights.h"

#include "base/file.h"
#include "base/str.h"
#include "store/places.h"
#include "store/triggers.h"

#include <stdlib.h>

enum { MOST_HEADER_BYTES = 100000000 }; /* the format's own limit */

json_t *weights_metadata(const char *path)
{
    mem_heap heap = {0};
    file_reader *file;
    uint8_t size[8];
    uint64_t bytes = 0;
    if (file_open(&heap, path, &file, NULL) != GESSO_OK)
        return NULL;
    if (file_read(file, 0, sizeof size, size, NULL) == GESSO_OK)
        for (size_t i = 0; i < sizeof size; i++)
            bytes |= (uint64_t)size[i] << 8 * i;
    char *text =
        bytes > 0 && bytes <= (uint64_t)MIN(file_bytes(file), MOST_HEADER_BYTES) ? malloc(bytes) : NULL;
    json_t *header = NULL;
    if (text && file_read(file, sizeof size, (int64_t)bytes, text, NULL) == GESSO_OK)
        (void)json_load_wide(path, text, bytes, &header, &(gesso_error){0});
    free(text);
    file_close(file);
    json_t *metadata = json_object_get(header, "__metadata__");
    metadata = json_is_object(metadata) ? json_incref(metadata) : NULL;
    json_decref(header);
    return metadata;
}

typedef struct tensor_clues {
    json_int_t width, states_width, summary_width;
    bool has_vision, is_image_encoder;
} tensor_clues;

static tensor_clues read_tensors(const json_t *file)
{
    tensor_clues clues = {0};
    const json_t *tensor;
    for (size_t i = 0; (tensor = json_item_at(file, "tensors", i)) != NULL; i++) {
        const char *name = json_string_at(tensor, "name");
        if (places_ends_with(name, "embed_tokens.weight") || places_ends_with(name, "token_embd.weight"))
            clues.width = json_integer_value(json_item_at(tensor, "shape", 1));
        if (str_is_listed(
                "vision_model.encoder.layers.0.mlp.fc1.weight, image_proj.proj_in.weight, redux_up.weight",
                name))
            clues.states_width = json_integer_value(json_item_at(tensor, "shape", 1));
        if (strcmp(name, "visual_projection.weight") == 0)
            clues.summary_width = json_integer_value(json_item_at(tensor, "shape", 0));
        if (strcmp(name, "image_proj.proj.weight") == 0)
            clues.summary_width = json_integer_value(json_item_at(tensor, "shape", 1));
        clues.has_vision |= strstr(name, "visual.") != NULL;
        clues.is_image_encoder |= util_starts_with(name, "vision_model.encoder.layers.");
    }
    return clues;
}

static store_kind kind_of(const json_t *file, const tensor_clues *clues)
{
    static const struct {
        const char *word;
        store_kind kind;
    } words[] = {{"adapter", STORE_LORA},
                 {"textual inversion", STORE_EMBEDDING},
                 {"control", STORE_CONTROL},
                 {"upscaler", STORE_UPSCALER},
                 {"tiny autoencoder", STORE_TINY_VAE}};
    const char *word = json_string_at(file, "kind"),
               *role = json_string_at(json_item_at(file, "parts", 0), "role");
    for (size_t i = 0; i < COUNT(words); i++)
        if (strcmp(word, words[i].word) == 0)
            return words[i].kind;
    if (strcmp(word, "vision model") == 0)
        return strstr(json_string_at(file, "detail"), "YOLO") ? STORE_DETECTOR : STORE_DEPTH_MODEL;
    if (strcmp(role, catalog_role_name(CATALOG_DENOISER)) == 0)
        return STORE_MODEL;
    if (clues->is_image_encoder)
        return STORE_CLIP_VISION;
    if (strcmp(role, catalog_role_name(CATALOG_AUTOENCODER)) == 0)
        return STORE_VAE;
    return *role ? STORE_ENCODER : STORE_UNKNOWN;
}

/* An adapter's may end in a size, as "FLUX.2-klein 9B" does, which a model's family lacks. */
static json_t *families_of(const json_t *file, store_kind kind)
{
    if (kind == STORE_MODEL)
        return json_pack("[s]", json_string_at(json_item_at(file, "parts", 0), "kind"));
    json_t *families = json_array();
    const char *title;
    for (size_t i = 0; (title = json_string_value(json_item_at(file, "made_for", i))) != NULL; i++) {
        const char *size = strrchr(title, ' ');
        const bool has_size = size && strcmp(size + 1 + strspn(size + 1, "0123456789"), "B") == 0;
        json_push(&families, json_stringn(title, has_size ? (size_t)(size - title) : strlen(title)));
    }
    return families;
}

static json_t *family_of(const json_t *file, store_kind kind)
{
    char text[STORE_PATH_BYTES];
    const char *title = json_string_at(json_item_at(file, "parts", 0), "kind");
    int used = snprintf(text, sizeof text, "%.200s",
                        *title || kind == STORE_LORA ? title : json_string_at(file, "detail"));
    for (size_t i = 0; i < 16 && (title = json_string_value(json_item_at(file, "made_for", i))) != NULL; i++)
        used += snprintf(text + used, sizeof text - (size_t)used, "%s%.200s", used ? " or " : "", title);
    return json_text(text);
}

static json_t *summarise(const char *path, const json_t *file)
{
    const tensor_clues clues = read_tensors(file);
    const store_kind kind = kind_of(file, &clues);
    json_t *metadata = kind == STORE_LORA ? weights_metadata(path) : NULL;
    json_t *facts = json_pack(
        "{ss so so sO sO sO sO so sI sI sI sb}", "kind", store_kind_name(kind), "family",
        family_of(file, kind), "families", families_of(file, kind), "parts", json_object_get(file, "parts"),
        "needs", json_object_get(file, "needs"), "bytes", json_object_get(file, "bytes"), "problem",
        kind == STORE_CLIP_VISION ? json_null() /* only its image prompt can judge it */
                                  : json_object_get(file, "problem"),
        "triggers", triggers_in_header(metadata), "width", clues.width, "states_width", clues.states_width,
        "summary_width", clues.summary_width, "has_vision", clues.has_vision);
    json_decref(metadata);
    return facts;
}

gesso_status weights_read(const char *path, json_t **facts, gesso_error *err)
{
    char *text;
    json_t *file;
    *facts = NULL;
    TRY(gesso_inspect(path, &text, err));
    TRY(json_take(text, &file, err));
    *facts = summarise(path, file);
    json_decref(file);
    return *facts ? GESSO_OK : err_no_memory(err);
}

weights weights_of(const json_t *facts)
{
    weights w = {.family = json_string_at(facts, "family"),
                 .problem = json_string_at(facts, "problem"),
                 .families = json_object_get(facts, "families"),
                 .needs = json_object_get(facts, "needs"),
                 .triggers = json_object_get(facts, "triggers"),
                 .bytes = json_integer_value(json_object_get(facts, "bytes")),
                 .width = json_integer_value(json_object_get(facts, "width")),
                 .states_width = json_integer_value(json_object_get(facts, "states_width")),
                 .summary_width = json_integer_value(json_object_get(facts, "summary_width")),
                 .has_vision = json_is_true(json_object_get(facts, "has_vision"))};
    for (store_kind kind = 0; kind < STORE_KINDS; kind++)
        if (strcmp(json_string_at(facts, "kind"), store_kind_name(kind)) == 0)
            w.kind = kind;
    for (catalog_role role = 0; role < CATALOG_ROLES; role++) {
        const json_t *part;
        w.kinds[role] = "";
        for (size_t i = 0; (part = json_item_at(facts, "parts", i)) != NULL; i++)
            if (strcmp(json_string_at(part, "role"), catalog_role_name(role)) == 0)
                w.kinds[role] = json_string_at(part, "kind");
    }
    w.wanted_width = json_integer_value(json_object_get(json_item_at(facts, "parts", 0), "encoder_width"));
    return w;
}
