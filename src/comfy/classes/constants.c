/* Numbers and texts, all of which are known before a job starts. */
#include "comfy/compile.h"

#include <stdio.h>
#include <stdlib.h>

static void concatenate(comfy_call *c, comfy_value *out)
{
    const char *parts[] = {comfy_text(c, "string_a"), comfy_text(c, "delimiter"), comfy_text(c, "string_b")};
    const size_t bytes = strlen(parts[0]) + strlen(parts[1]) + strlen(parts[2]) + 1;
    char *text = comfy_alloc(c, bytes, 1);
    if (text)
        snprintf(text, bytes, "%s%s%s", parts[0], parts[1], parts[2]);
    out->scalar.text = text;
}

static void replace(comfy_call *c, comfy_value *out)
{
    const char *text = comfy_text(c, "string"), *word = comfy_text(c, "find");
    byte_buffer result = {.heap = &c->heap};
    for (const char *found;
         *word && result.bytes <= GRAPH_MAX_TEXT_BYTES && (found = strstr(text, word)) != NULL;
         text = found + strlen(word))
        buffer_print(&result, "%.*s%s", (int)(found - text), text, comfy_text(c, "replace"));
    buffer_append(&result, text, strlen(text) + 1);
    if (result.failed || result.bytes > GRAPH_MAX_TEXT_BYTES)
        comfy_fail(c, GESSO_BAD_ARGUMENT, "a text has at most 1 MiB");
    out->scalar.text = comfy_copy(c, result.data, result.bytes);
    mem_free(result.data);
}

static comfy_scalar whole(int number)
{
    return (comfy_scalar){number, .seed = (uint64_t)number};
}

/* A choice starts with its proportions. */
static void select_resolution(comfy_call *c, comfy_value *out)
{
    char *colon;
    const double across = (double)strtol(comfy_text(c, "aspect_ratio"), &colon, 10),
                 down = (double)strtol(colon + 1, NULL, 10);
    const double scale = sqrt(comfy_real(c, "megapixels") * 1024 * 1024 / (across * down));
    const int multiple = comfy_whole(c, "multiple");
    out[0].scalar = whole(comfy_round(across * scale / multiple) * multiple);
    out[1].scalar = whole(comfy_round(down * scale / multiple) * multiple);
}

static void measure(comfy_call *c, comfy_value *out)
{
    const comfy_tensor image = comfy_tensor_at(c, "image");
    out[0].scalar = whole(image.width);
    out[1].scalar = whole(image.height);
    out[2].scalar = whole(image.count);
}

/* Tensors and models have no values yet, so only their type is shown. */
static const char *text_of(comfy_call *c, const char *type, comfy_scalar s)
{
    if (strcmp(type, "STRING") == 0)
        return s.text;
    if (strcmp(type, "BOOLEAN") == 0)
        return s.number != 0 ? "True" : "False";
    if (strcmp(type, "INT") == 0)
        return s.number < 0 ? str_format(&c->memory, "%.0f", s.number)
                            : str_format(&c->memory, "%llu", (unsigned long long)s.seed);
    if (strcmp(type, "FLOAT") != 0)
        return type;
    json_t *number = json_real(s.number);
    char *text = comfy_alloc(c, STR_ITEM_BYTES, 1);
    if (text)
        json_dumpb(number, text, STR_ITEM_BYTES - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_decref(number);
    return text;
}

static void preview_any(comfy_call *c, comfy_value *out)
{
    out->scalar.text = text_of(c, comfy_type_at(c, "source"), comfy_input_at(c, "source")->scalar);
    comfy_show(c, "text", json_pack("[s]", out->scalar.text));
}

#define BRANCH(name)                                                          \
    {                                                                         \
        IN_LINK(name, "*"), .options = "{\"lazy\": true}", .is_matched = true \
    }

static const comfy_class classes[] = {
    {"PrimitiveString", NULL, INPUTS({IN_TEXT("value", NULL)}), .outputs = "STRING"},
    {"PrimitiveStringMultiline", NULL, INPUTS({IN_LINES("value")}), .outputs = "STRING"},
    {"PrimitiveInt", NULL,
     INPUTS({IN_WHOLE("value", 0, -0x1p63, 0x1p63, 1), .options = "{\"control_after_generate\": \"fixed\"}"}),
     .outputs = "INT"},
    {"PrimitiveFloat", NULL, INPUTS({IN_REAL("value", 0, -0x1p63, 0x1p63, 0.1)}), .outputs = "FLOAT"},
    {"PrimitiveBoolean", NULL, INPUTS({IN_SWITCH("value", false)}), .outputs = "BOOLEAN"},
    {"ComfySwitchNode", NULL, INPUTS({IN_SWITCH("switch", false)}, BRANCH("on_false"), BRANCH("on_true")),
     .outputs = COMFY_MATCHED ":output"},
    {"StringConcatenate", concatenate,
     INPUTS({IN_LINES("string_a")}, {IN_LINES("string_b")}, {IN_TEXT("delimiter", "")}), .outputs = "STRING"},
    {"StringReplace", replace, INPUTS({IN_LINES("string")}, {IN_LINES("find")}, {IN_LINES("replace")}),
     .outputs = "STRING"},
    {"ResolutionSelector", select_resolution,
     INPUTS({IN_CHOICE("aspect_ratio",
                       "1:1 (Square)|2:3 (Portrait Photo)|3:2 (Photo)|3:4 (Portrait Standard)|4:3 (Standard)|"
                       "9:16 (Portrait Widescreen)|16:9 (Widescreen)|21:9 (Ultrawide)")},
            {IN_REAL("megapixels", 1, 0.1, 16, 0.1)}, {IN_WHOLE("multiple", 8, 8, 128, 4)}),
     .outputs = "INT:width|INT:height"},
    {"GetImageSize", measure, INPUTS({IN_LINK("image", "IMAGE")}),
     .outputs = "INT:width|INT:height|INT:batch_size"},
    {"PreviewAny", preview_any, INPUTS({IN_LINK("source", "*")}), "STRING", .is_output = true},
};

const comfy_subject comfy_constants_subject = {"utilities", classes, COUNT(classes)};
