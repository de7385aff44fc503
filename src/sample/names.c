#include "sample/names.h"

#include "base/suggest.h"

#include <stdio.h>

gesso_status smp_find_name(const char *kind, const char *(*list)(int), const char *name, int *index,
                           gesso_error *err)
{
    for (*index = 0; name && list(*index); ++*index)
        if (strcmp(name, list(*index)) == 0)
            return GESSO_OK;
    return smp_refuse_name(kind, list, name, err);
}

gesso_status smp_refuse_name(const char *kind, const char *(*list)(int), const char *name, gesso_error *err)
{
    char accepted[512] = "";
    suggestion nearest = suggest_for(name ? name : "");
    for (int i = 0; list(i); i++) {
        suggest_name(&nearest, list(i));
        size_t used = strlen(accepted);
        snprintf(accepted + used, sizeof accepted - used, "%s%s", i ? ", " : "", list(i));
    }
    /* A long name is cut between characters, so that the list always fits the message. */
    int shown = name ? (int)MIN(strlen(name), 80) : 0;
    while (shown > 0 && ((unsigned char)name[shown] & 0xC0) == 0x80)
        shown--;
    return err_fail(err, GESSO_BAD_ARGUMENT, "unknown %s '%.*s'. Use one of: %s.%s", kind, shown,
                    name ? name : "", accepted, nearest.text);
}
