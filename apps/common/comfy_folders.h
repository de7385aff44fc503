/* Where ComfyUI's graphs find their models and pictures, from the flags. */
#ifndef GESSO_APPS_COMFY_FOLDERS_H
#define GESSO_APPS_COMFY_FOLDERS_H

#include "common/options.h"
#include "gesso_comfy.h"

/* Each may be NULL. */
typedef struct comfy_folders {
    const char *models, *input, *output, *temp, *user;
} comfy_folders;

/* Fills those that the flags name, and those of the ComfyUI that --models-dir leads to. */
gesso_status comfy_folders_find(const app_options *o, mem_arena *memory, comfy_folders *folders,
                                gesso_error *err);

/* Opens a session on them. The library's folders count too, and those that flags such as --lora-model-dir
 * name. */
gesso_status comfy_folders_open(const app_options *o, const comfy_folders *folders,
                                gesso_comfy_options options, gesso_comfy **session, gesso_error *err);

#endif
