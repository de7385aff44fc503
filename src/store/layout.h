/* The folders in which ComfyUI, A1111 and Forge keep models. */
#ifndef GESSO_STORE_LAYOUT_H
#define GESSO_STORE_LAYOUT_H

#include "store/store.h"

typedef struct layout_folder {
    struct layout_folder *next;
    const char *path;
    const char *comfy_kind; /* ComfyUI's name for what it holds, such as "loras" */
    store_kind kind;
    bool is_forge; /* or A1111's */
} layout_folder;

/* Folders that exist, each once, in the order of preference. Start with the first two set. */
typedef struct layout {
    mem_arena *memory;
    const listener *listener;
    layout_folder *first;
    bool out_of_memory;
} layout;

typedef enum layout_shape {
    LAYOUT_PLAIN, /* any other folder */
    LAYOUT_COMFYUI,
    LAYOUT_FORGE,  /* or A1111 */
    LAYOUT_MODELS, /* the folder "models" in one of those */
} layout_shape;

/* `folder` may be NULL, which is plain. */
layout_shape layout_shape_of(const char *folder);

/* Adds the folders of the program that `folder` leads to. With NULL, those of the programs that
 * GESSO_COMFYUI names and of those in their usual places. */
void layout_add_programs(layout *l, const char *folder);

/* Adds the known subfolders of a "models" folder. */
void layout_add_models(layout *l, const char *folder);

/* Adds one folder, if it exists. `name` is ComfyUI's for its kind; an unknown one adds nothing. A default
 * one goes first. */
void layout_add(layout *l, const char *name, const char *path, bool is_default);

/* ---- extra_paths.c ---- */

/* Adds the folders of an extra_model_paths.yaml. One that cannot be read draws a warning. */
void layout_add_extra_paths(layout *l, const char *path);

#endif
