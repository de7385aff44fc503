#include "common/lora.h"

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

/* Leaves the strength 0, and looks for no file, if the tag turns its adapter off. */
static gesso_status read_tag(const app_options *o, const char *name, const char *weight, char path[PATH_MAX],
                             double *strength, gesso_error *err)
{
    char subject[256];
    snprintf(subject, sizeof subject, "the weight of the LoRA '%.200s'", name);
    APP_TRY(value_real(subject, weight, -FLT_MAX, FLT_MAX, strength, err));
    if (*strength == 0)
        return GESSO_OK;
    if (strncmp(name, "|high_noise|", strlen("|high_noise|")) == 0)
        return app_fail(err, GESSO_UNSUPPORTED, "Gesso does not support LoRAs for video models: '%.200s'",
                        name);
    if (OPTIONS_ORIGIN(o, prompt) == APP_FROM_PICTURE && !app_stays_inside(name))
        return app_fail(err, GESSO_UNSUPPORTED,
                        "the picture names the LoRA '%.200s', which is outside --lora-model-dir. Use -p to "
                        "give the prompt yourself.",
                        name);
    if (!app_find_file(o->lora_folder, name, ".gguf, .safetensors, .pt, .ckpt", path))
        return app_fail(err, GESSO_IO_ERROR,
                        "the LoRA '%.200s' is not in '%s'. Name its folder with --lora-model-dir.", name,
                        o->lora_folder);
    return GESSO_OK;
}

/* `tag` is what lies between the opening and the '>', and is cut in two. */
static gesso_status add_tag(const app_options *o, pool *memory, char *tag, gesso_lora *loras, int *count,
                            gesso_error *err)
{
    char path[PATH_MAX], *colon = tag + strcspn(tag, ":");
    double strength = 0;
    *colon = '\0';
    const gesso_status status = read_tag(o, tag, colon + 1, path, &strength, err);
    if (status != GESSO_OK && status != GESSO_UNSUPPORTED && o->command == APP_SD_CLI) {
        log_line(LOG_WARN, "a tag is ignored: %s", err->message);
        return GESSO_OK;
    }
    if (status != GESSO_OK || strength == 0)
        return status;

    int i = 0;
    while (i < *count && !app_same_file(loras[i].path, path))
        i++;
    if (i == LORA_MOST)
        return app_fail(err, GESSO_BAD_ARGUMENT, "the prompt names more than %d LoRAs", LORA_MOST);
    if (i == *count)
        loras[(*count)++] = (gesso_lora){.path = pool_print(memory, "%s", path)};
    loras[i].strength += (float)strength;
    if (!(loras[i].strength >= -FLT_MAX && loras[i].strength <= FLT_MAX))
        return app_fail(err, GESSO_BAD_ARGUMENT, "the weights of the LoRA '%.200s' add up to too much", tag);
    return loras[i].path ? GESSO_OK : app_no_memory(err);
}

gesso_status lora_take_tags(const app_options *o, pool *memory, const char **plain,
                            gesso_lora loras[LORA_MOST], int *count, gesso_error *err)
{
    char *at = pool_print(memory, "%s", o->prompt ? o->prompt : ""), *kept = at;
    if (!at)
        return app_no_memory(err);
    *plain = at;
    *count = 0;
    while (*at) {
        const size_t bytes = tag_bytes(at);
        if (bytes == 0) {
            *kept++ = *at++;
            continue;
        }
        at[bytes - 1] = '\0';
        APP_TRY(add_tag(o, memory, at + strlen(opening), loras, count, err));
        at += bytes;
    }
    *kept = '\0';
    return GESSO_OK;
}
