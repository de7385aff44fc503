#include "common/lora.h"

#include "common/folder.h"
#include "common/log.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

static const char opening[] = "<lora:";

/* The length of the tag that starts at `at`, or 0. A name has no ':' or '>', and a weight no '<' or '>'. */
static size_t tag_bytes(const char *at)
{
    if (strncmp(at, opening, strlen(opening)) != 0)
        return 0;
    const char *name = at + strlen(opening), *colon = strpbrk(name, ":>");
    if (!colon || colon == name || *colon != ':')
        return 0;
    const char *end = strpbrk(colon + 1, "<>");
    return end && end != colon + 1 && *end == '>' ? (size_t)(end + 1 - at) : 0;
}

static bool find_file(const app_options *o, const char *name, char path[PATH_MAX])
{
    return app_find_file(o->lora_folder, name, ".gguf, .safetensors, .pt, .ckpt", path);
}

static gesso_status find_for_request(const app_options *o, lora_list *list, const char *name,
                                     char path[PATH_MAX], gesso_error *err)
{
    if (!app_stays_inside(name))
        return app_fail(err, GESSO_BAD_ARGUMENT, "the LoRA '%.200s' is outside --lora-model-dir", name);
    if (find_file(o, name, path))
        return GESSO_OK;
    /* Front ends name a file of a subfolder as the listing does, by its stem alone. */
    list->listing = list->listing ? list->listing : folder_list_weights(o->lora_folder);
    const char *listed = folder_find(list->listing, name);
    if (listed && find_file(o, listed, path))
        return GESSO_OK;
    return app_fail(err, GESSO_BAD_ARGUMENT, "the LoRA '%.200s' is not in --lora-model-dir", name);
}

static gesso_status find(const app_options *o, app_origin origin, lora_list *list, const char *name,
                         char path[PATH_MAX], gesso_error *err)
{
    if (strncmp(name, "|high_noise|", strlen("|high_noise|")) == 0)
        return app_fail(err, GESSO_UNSUPPORTED, "Gesso does not support LoRAs for video models: '%.200s'",
                        name);
    if (!o->lora_folder)
        return app_fail(err, GESSO_UNSUPPORTED, "the LoRA '%.200s' needs a server with --lora-model-dir",
                        name);
    if (origin == APP_FROM_REQUEST)
        return find_for_request(o, list, name, path, err);
    if (origin == APP_FROM_PICTURE && !app_stays_inside(name))
        return app_fail(err, GESSO_UNSUPPORTED,
                        "the picture names the LoRA '%.200s', which is outside --lora-model-dir. Use -p to "
                        "give the prompt yourself.",
                        name);
    if (!find_file(o, name, path))
        return app_fail(err, GESSO_IO_ERROR,
                        "the LoRA '%.200s' is not in '%s'. Name its folder with --lora-model-dir.", name,
                        o->lora_folder);
    return GESSO_OK;
}

gesso_status lora_add(const app_options *o, app_origin origin, pool *memory, lora_list *list,
                      const char *name, const char *weight, gesso_error *err)
{
    char subject[256], path[PATH_MAX];
    double strength = 0;
    snprintf(subject, sizeof subject, "the weight of the LoRA '%.200s'", name);
    gesso_status status = value_real(subject, weight, -FLT_MAX, FLT_MAX, &strength, err);
    if (status == GESSO_OK && strength != 0)
        status = find(o, origin, list, name, path, err);
    if (status != GESSO_OK && status != GESSO_UNSUPPORTED && o->command == APP_SD_CLI &&
        origin != APP_FROM_REQUEST) {
        log_line(LOG_WARN, "a tag is ignored: %s", err->message);
        return GESSO_OK;
    }
    if (status != GESSO_OK || strength == 0)
        return status;

    gesso_lora *lora = list->items;
    while (lora < list->items + list->count && !app_same_file(lora->path, path))
        lora++;
    if (lora == list->items + LORA_MOST)
        return app_fail(err, GESSO_BAD_ARGUMENT, "the prompt names more than %d LoRAs", LORA_MOST);
    if (lora == list->items + list->count)
        list->items[list->count++] = (gesso_lora){.path = pool_print(memory, "%s", path)};
    lora->strength += (float)strength;
    if (!(lora->strength >= -FLT_MAX && lora->strength <= FLT_MAX))
        return app_fail(err, GESSO_BAD_ARGUMENT, "the weights of the LoRA '%.200s' add up to too much", name);
    return lora->path ? GESSO_OK : app_no_memory(err);
}

gesso_status lora_take_tags(const app_options *o, pool *memory, const char **plain, lora_list *list,
                            gesso_error *err)
{
    char *at = pool_print(memory, "%s", o->prompt ? o->prompt : ""), *kept = at;
    if (!at)
        return app_no_memory(err);
    *plain = at;
    while (*at) {
        const size_t bytes = tag_bytes(at);
        if (bytes == 0) {
            *kept++ = *at++;
            continue;
        }
        char *name = at + strlen(opening), *colon = name + strcspn(name, ":");
        *colon = at[bytes - 1] = '\0';
        APP_TRY(lora_add(o, OPTIONS_ORIGIN(o, prompt), memory, list, name, colon + 1, err));
        at += bytes;
    }
    *kept = '\0';
    if (strstr(*plain, opening))
        log_line(LOG_WARN,
                 "a \"<lora:\" in the prompt stays text, as it is not of the form <lora:NAME:WEIGHT>");
    return GESSO_OK;
}

void lora_clear(lora_list *list)
{
    json_decref(list->listing);
    *list = (lora_list){0};
}
