/* Boxes that are drawn on a canvas, and the table that tells FLUX.3 of them at the end of its prompt. */
#include "comfy/compile.h"

#include <ctype.h>

enum { GRID = 1000, ELEMENTS_OUTPUT = 2 };

typedef struct canvas {
    const char *boxes; /* the editor's JSON, in pixels */
    double width, height;
} canvas;

static bool gives_more_than_elements(const comfy_call *c)
{
    for (size_t i = 0; i < c->graph->order_count; i++) {
        const comfy_node *n = c->graph->order[i];
        for (const comfy_argument *a = n->arguments; a < n->arguments + n->argument_count; a++)
            if (a->source.node == c->node && a->source.slot != ELEMENTS_OUTPUT)
                return true;
    }
    return false;
}

static void create_boxes(comfy_call *c, comfy_value *out)
{
    if (comfy_input_at(c, "bboxes") || gives_more_than_elements(c))
        comfy_fail(c, GESSO_UNSUPPORTED,
                   "Gesso takes only the boxes that are drawn on this node, and gives only its elements");
    const canvas drawn = {comfy_text(c, "editor_state"), comfy_real(c, "width"), comfy_real(c, "height")};
    out[ELEMENTS_OUTPUT].other = comfy_copy(c, &drawn, sizeof drawn);
}

/* The lower and the higher end of a box along one axis. */
static void find_ends(const json_t *box, const char *start, const char *extent, double side, int ends[2])
{
    const double first = json_number_value(json_object_get(box, start)) / side,
                 last = first + json_number_value(json_object_get(box, extent)) / side;
    for (int i = 0; i < 2; i++)
        ends[i] = comfy_round(GRID * fmin(fmax(i == 0 ? fmin(first, last) : fmax(first, last), 0), 1));
}

static json_t *row_of(const canvas *drawn, const json_t *box, size_t number)
{
    const json_t *about = json_object_get(box, "metadata");
    const char *description = json_string_at(about, "desc"), *text = json_string_at(about, "text");
    const bool has_text = *text && strcmp(json_string_at(about, "type"), "text") == 0;
    int x[2], y[2];
    find_ends(box, "x", "width", drawn->width, x);
    find_ends(box, "y", "height", drawn->height, y);
    return json_pack("{so s[iiii] so}", "id", json_sprintf("obj_%d", (int)number), "bbox", y[0], x[0], y[1],
                     x[1], "desc",
                     has_text ? json_sprintf("%s%s\"%s\"", description, *description ? " " : "", text)
                              : json_string(description));
}

static void lay_out(comfy_call *c, comfy_value *out)
{
    const canvas *drawn = comfy_input_at(c, "element")->other;
    const char *prompt = out->scalar.text = comfy_text(c, "prompt");
    json_t *boxes = json_loads(drawn->boxes, 0, NULL), *rows = json_array();
    for (size_t i = 0; i < json_array_size(boxes); i++)
        json_push(&rows, row_of(drawn, json_array_get(boxes, i), i + 1));
    int bytes = (int)strlen(prompt);
    while (bytes > 0 && isspace((unsigned char)prompt[bytes - 1]))
        bytes--;
    if (json_array_size(boxes) > 0) {
        const size_t room = json_dumpb(rows, NULL, 0, 0);
        char *text = comfy_alloc(c, (size_t)bytes + room + 2, 1);
        if (text) {
            memcpy(text, prompt, (size_t)bytes);
            text[bytes] = ' ';
            json_dumpb(rows, text + bytes + 1, room, 0);
        }
        out->scalar.text = text;
    }
    if (!rows)
        comfy_fail(c, GESSO_NO_MEMORY, "out of host memory");
    json_decref(rows);
    json_decref(boxes);
}

#define BOXES(name) name, COMFY_WIDGET, "BOUNDING_BOXES"

static const comfy_class classes[] = {
    {"CreateBoundingBoxes", create_boxes,
     INPUTS(
         {IN_SIDE("width", 1024, 64, 16)}, {IN_SIDE("height", 1024, 64, 16)},
         {BOXES("editor_state"), .options = "{\"default\": []}"}, {IN_OPTIONAL("background", "IMAGE")},
         {IN_OPTIONAL("bboxes", "BOUNDING_BOX,ARRAY,STRING")},
         {BOXES("last_incoming"), .options = "{\"default\": [], \"socketless\": true}", .is_optional = true}),
     .outputs = "IMAGE:preview|BOUNDING_BOX:bboxes|ARRAY:elements"},
    {"Flux3LayoutPrompt", lay_out, INPUTS({IN_PROMPT("prompt")}, {IN_LINK("element", "ARRAY")}),
     .outputs = "STRING:prompt"},
};

const comfy_subject comfy_boxes_subject = {"utilities", classes, COUNT(classes)};
