/* The <lora:NAME:WEIGHT> tags of a prompt. */
#ifndef GESSO_APPS_LORA_H
#define GESSO_APPS_LORA_H

#include "common/options.h"

enum { LORA_MOST = 64 }; /* the library's limit */

/* Gives the prompt without its tags, and the adapters that they name. A file that is named again adds to its
 * strength. sd-cli warns of a tag that it cannot use, as stable-diffusion.cpp does; gesso refuses it. */
gesso_status lora_take_tags(const app_options *o, pool *memory, const char **plain,
                            gesso_lora loras[LORA_MOST], int *count, gesso_error *err);

#endif
