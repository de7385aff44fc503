/* How a class of ComfyUI's nodes declares its inputs and outputs. One table serves the checks, the compiler
 * and /object_info. The names, types, defaults and order of inputs are ComfyUI's, since saved workflows hold
 * values by position. */
#ifndef GESSO_COMFY_SCHEMA_H
#define GESSO_COMFY_SCHEMA_H

#include "base/str.h"

enum { COMFY_MAX_SIDE = 16384, COMFY_MAX_OUTPUTS = 8 };

typedef enum comfy_form {
    COMFY_LINK, /* only another node's output */
    COMFY_WHOLE,
    COMFY_SEED,
    COMFY_REAL,
    COMFY_SWITCH,
    COMFY_TEXT,
    COMFY_CHOICE,
    COMFY_MODEL_FILE,   /* a name in one of the folders of models */
    COMFY_PICTURE_FILE, /* a name in the input folder, unless it ends in " [temp]" or " [output]" */
    COMFY_MODE,         /* a choice that brings inputs of its own: the rows after it that have `when` */
    COMFY_SERIES,       /* any number of links, named as in "images.image0" */
    COMFY_WIDGET        /* any JSON, which the editor's own widget makes */
} comfy_form;

typedef struct comfy_input {
    const char *name;
    comfy_form form;
    const char *type; /* of the links that it takes, separated by ","; "*" for any */
    double usual, least, most, step;
    const char *text;    /* the default of a text or a choice; or NULL */
    const char *choices; /* separated by "|" */
    const char *folder;  /* the kind of a model file */
    const char *when;    /* the choice of its mode that brings this input, which is named "MODE.NAME" */
    const char *options; /* more members for /object_info, as a JSON object; or NULL */
    bool is_optional;
    bool is_matched; /* an output of the type COMFY_MATCHED has the type of this input */
} comfy_input;

#define COMFY_MATCHED "COMFY_MATCHTYPE_V3"

/* Each is the start of a row, to which members may be added: {IN_LINK("vae", "VAE"), .is_optional = true}. */
#define IN_LINK(name, type) name, COMFY_LINK, type, .usual = 0
#define IN_OPTIONAL(name, type) IN_LINK(name, type), .is_optional = true
#define IN_WHOLE(name, usual, least, most, by) name, COMFY_WHOLE, "INT", usual, least, most, .step = (by)
#define IN_SIDE(name, usual, least, step) IN_WHOLE(name, usual, least, COMFY_MAX_SIDE, step)
#define IN_SEED(name) name, COMFY_SEED, "INT", .options = "{\"control_after_generate\": true}"
#define IN_REAL(name, usual, least, most, by) name, COMFY_REAL, "FLOAT", usual, least, most, .step = (by)
#define IN_SHARE(name, usual) IN_REAL(name, usual, 0, 1, 0.001)
#define IN_SWITCH(name, is_on) name, COMFY_SWITCH, "BOOLEAN", .usual = (is_on)
#define IN_TEXT(name, usual) name, COMFY_TEXT, "STRING", .text = (usual)
#define IN_LINES(name) name, COMFY_TEXT, "STRING", .options = "{\"multiline\": true}"
#define IN_PROMPT(name) \
    name, COMFY_TEXT, "STRING", .options = "{\"multiline\": true, \"dynamicPrompts\": true}"
#define IN_CHOICE(name, list) name, COMFY_CHOICE, "COMBO,STRING", .choices = (list)
#define IN_MODE(name, list) name, COMFY_MODE, "COMFY_DYNAMICCOMBO_V3", .choices = (list)
#define IN_FILE(name, kind) name, COMFY_MODEL_FILE, "COMBO,STRING", .folder = (kind)
#define IN_PICTURE(name) name, COMFY_PICTURE_FILE, "COMBO,STRING", .options = "{\"image_upload\": true}"

/* Its links are named with `prefix` and the numbers from `first` on. At least `least` must be given. */
#define IN_SERIES(name, type, prefix, first, least, most) \
    name, COMFY_SERIES, type, first, least, most, .text = (prefix)

#define INPUTS(...) ((const comfy_input[]){__VA_ARGS__, {0}})

struct comfy_call;
union comfy_value;

typedef struct comfy_class {
    const char *name;

    /* Fills `out`, which has a value for each output. Without it the class only passes an input on, which is
     * settled when the graph is read: its one input, or the one that its first input chooses. */
    void (*compile)(struct comfy_call *c, union comfy_value *out);

    const comfy_input *inputs; /* ended by a row without a name */
    const char *outputs;       /* their types, separated by "|". Each may be followed by ":" and a name */
    bool is_output;            /* a graph runs what such nodes need */
    const char *refusal;       /* unless NULL, why Gesso cannot run it */
} comfy_class;

/* The classes of one file under classes/. classes.c lists these. */
typedef struct comfy_subject {
    const char *category; /* in the editor's menus */
    const comfy_class *classes;
    size_t count;
} comfy_subject;

const comfy_subject *comfy_subject_at(size_t index); /* NULL past the last */
const comfy_class *comfy_find_class(const char *name);

/* Copies the item of a list that is separated by "|". False past the last. */
bool comfy_list_item(const char *list, int index, char item[STR_ITEM_BYTES]);
int comfy_list_find(const char *list, const char *word); /* -1 if it is not there */

/* The type and the name of an output. False past the last. */
bool comfy_class_output(const comfy_class *k, int slot, char type[STR_ITEM_BYTES], char name[STR_ITEM_BYTES]);

#endif
