/* The nodes by which Krita AI Diffusion sends pictures and takes them back, and its translator. */
#include "comfy/tensors.h"

#include <ctype.h>
#include <stdlib.h>

/* The decoder drops an alpha that is opaque throughout, so the file's own header is asked. */
static bool is_png_with_alpha(const uint8_t *file, size_t bytes)
{
    enum { COLOUR_TYPE_AT = 25, ALPHA_BIT = 4 };
    return bytes > COLOUR_TYPE_AT && memcmp(file, "\x89PNG", 4) == 0 && (file[COLOUR_TYPE_AT] & ALPHA_BIT);
}

/* The mask is the alpha, not inverted; or without one, the first channel. */
static void load(comfy_call *c, comfy_value *out)
{
    const gesso_comfy_options *o = &c->graph->comfy->options;
    void *file = NULL;
    size_t bytes = 0;
    if (!o->get_picture)
        comfy_fail(c, GESSO_UNSUPPORTED, "this node takes its picture from a server, and there is none");
    else if (comfy_ok(c))
        o->get_picture(comfy_text(c, "id"), &file, &bytes, o->user, comfy_error(c));
    out[0].tensor = comfy_load_picture(c, file, bytes, &out[1].tensor);
    if (!out[1].tensor.value.id)
        out[1].tensor = comfy_channels(c, out[0].tensor, file && is_png_with_alpha(file, bytes) ? 3 : 0, 1);
    free(file);
}

static void save(comfy_call *c, comfy_value *out)
{
    (void)out;
    comfy_save(c, comfy_tensor_at(c, "images"), (comfy_saving){SAVE_TO_STORE, .member = "images"});
}

static void set_alpha(comfy_call *c, comfy_value *out)
{
    const comfy_tensor picture = comfy_tensor_at(c, "image"), mask = comfy_tensor_at(c, "mask");
    comfy_check_mask(c, picture, mask);
    out->tensor =
        comfy_with_alpha(c, picture, mask.count == picture.count ? mask : comfy_items(c, mask, 0, 1));
}

/* ---- Text ---- */

#define DIRECTIVE "lang:"

/* "lang:de" says that German follows. Gives the text's end if there is no directive. */
static const char *next_directive(const char *text)
{
    const char *at = text;
    for (; (at = strstr(at, DIRECTIVE)) != NULL; at++)
        if (isalnum((uint8_t)at[strlen(DIRECTIVE)]) && isalnum((uint8_t)at[strlen(DIRECTIVE) + 1]))
            return at;
    return text + strlen(text);
}

/* The parts between the directives are trimmed, and joined by a space. */
static void translate(comfy_call *c, comfy_value *out)
{
    const char *text = comfy_text(c, "text");
    char *english = comfy_alloc(c, strlen(text) + 1, 1), *to = english;
    out->scalar = comfy_input_at(c, "text")->scalar;
    while (english && *text && comfy_ok(c)) {
        const char *directive = next_directive(text), *end = directive;
        while (text < end && isspace((uint8_t)*text))
            text++;
        while (text < end && isspace((uint8_t)end[-1]))
            end--;
        if (text < end && to > english)
            *to++ = ' ';
        while (text < end)
            *to++ = *text++;
        if (*directive && !util_starts_with(directive, DIRECTIVE "en"))
            comfy_fail(c, GESSO_UNSUPPORTED,
                       "the text has '%.7s', but Gesso has no translator. Turn prompt translation off.",
                       directive);
        text = *directive ? directive + strlen(DIRECTIVE "en") : directive;
    }
    out->scalar.text = english ? english : "";
}

static const comfy_class classes[] = {
    {"ETN_LoadImageCache", load, INPUTS({IN_TEXT("id", NULL)}), .outputs = "IMAGE:image|MASK:mask"},
    {"ETN_SaveImageCache", save, INPUTS({IN_LINK("images", "IMAGE")}, {IN_CHOICE("format", "PNG")}), "",
     .is_output = true},
    {"ETN_ApplyMaskToImage", set_alpha, INPUTS({IN_LINK("image", "IMAGE")}, {IN_LINK("mask", "MASK")}),
     .outputs = "IMAGE:masked"},
    {"ETN_Translate", translate, INPUTS({IN_LINES("text")}), .outputs = "STRING:translation"},
};

const comfy_subject comfy_krita_subject = {"krita", classes, COUNT(classes)};
