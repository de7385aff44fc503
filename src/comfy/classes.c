/* The list of all classes of node. */
#include "comfy/schema.h"

#include <stdio.h>

/* A row for each file under classes/, which defines comfy_NAME_subject. */
#define SUBJECTS(ROW) \
    ROW(adapters)     \
    ROW(boxes)        \
    ROW(colours)      \
    ROW(conditioning) \
    ROW(constants)    \
    ROW(controls)     \
    ROW(files)        \
    ROW(images)       \
    ROW(inpaint)      \
    ROW(krita)        \
    ROW(latents)      \
    ROW(loaders)      \
    ROW(masks)        \
    ROW(patches)      \
    ROW(prompts)      \
    ROW(refused)      \
    ROW(regions)      \
    ROW(samplers)     \
    ROW(scaling)      \
    ROW(schedulers)   \
    ROW(tiles)

#define DECLARE(name) extern const comfy_subject comfy_##name##_subject;
#define LIST(name) &comfy_##name##_subject,

SUBJECTS(DECLARE)
static const comfy_subject *const subjects[] = {SUBJECTS(LIST)};

const comfy_subject *comfy_subject_at(size_t index)
{
    return index < COUNT(subjects) ? subjects[index] : NULL;
}

const comfy_class *comfy_find_class(const char *name)
{
    for (size_t i = 0; i < COUNT(subjects); i++)
        for (size_t k = 0; k < subjects[i]->count; k++)
            if (strcmp(subjects[i]->classes[k].name, name) == 0)
                return &subjects[i]->classes[k];
    return NULL;
}

bool comfy_list_item(const char *list, int index, char item[STR_ITEM_BYTES])
{
    for (; *list && index > 0; index--) {
        list += strcspn(list, "|");
        list += *list == '|';
    }
    snprintf(item, STR_ITEM_BYTES, "%.*s", (int)strcspn(list, "|"), list);
    return *list && index == 0;
}

int comfy_list_find(const char *list, const char *word)
{
    char item[STR_ITEM_BYTES];
    for (int i = 0; comfy_list_item(list, i, item); i++)
        if (strcmp(item, word) == 0)
            return i;
    return -1;
}

bool comfy_class_output(const comfy_class *k, int slot, char type[STR_ITEM_BYTES], char name[STR_ITEM_BYTES])
{
    if (!comfy_list_item(k->outputs, slot, type))
        return false;
    char *colon = strchr(type, ':');
    if (colon)
        *colon = 0;
    const char *own = colon ? colon + 1 : type;
    memcpy(name, own, strlen(own) + 1);
    return true;
}
