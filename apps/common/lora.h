/* The <lora:NAME:WEIGHT> tags of a prompt. */
#ifndef GESSO_APPS_LORA_H
#define GESSO_APPS_LORA_H

#include "common/options.h"

enum { LORA_MOST = 64 }; /* the library's limit */

/* Start from zero. */
typedef struct lora_list {
    gesso_lora items[LORA_MOST];
    int count;
    json_t *listing; /* of the folder, once it was needed */
} lora_list;

/* Finds an adapter's file, unless its weight is 0. A file that is named again adds to its strength. sd-cli
 * warns of one that it cannot use, as stable-diffusion.cpp does; gesso and the servers refuse it. */
gesso_status lora_add(const app_options *o, app_origin origin, pool *memory, lora_list *list,
                      const char *name, const char *weight, gesso_error *err);

/* Gives the prompt without its tags, and adds the adapters that they name. */
gesso_status lora_take_tags(const app_options *o, pool *memory, const char **plain, lora_list *list,
                            gesso_error *err);

void lora_clear(lora_list *list);

#endif
