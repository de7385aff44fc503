/* {a|b} and __wildcard__ in prompts, as A1111's Dynamic Prompts has them. docs/prompts.md gives the syntax.
 */
#ifndef GESSO_REQUEST_WILDCARDS_H
#define GESSO_REQUEST_WILDCARDS_H

#include "base/find.h"
#include "request/settings.h"

/* What has been read of the folder, so that all of a batch sees the same files. Start with `memory` alone. */
typedef struct wildcards {
    mem_arena *memory;
    size_t bytes; /* of the lines that it holds */
    bool is_listed;
    find_list files;
    struct wildcard *read;
} wildcards;

/* Whether a prompt of these settings has anything to pick. It warns of a wildcard that has no folder. */
bool wildcards_are_used(const job_settings *s);

/* Replaces each prompt of `s` by what the seed picks. One that a picture recorded is final, and stays. The
 * new prompts are in `memory`. */
gesso_status wildcards_pick(wildcards *w, mem_arena *memory, job_settings *s, uint64_t seed,
                            gesso_error *err);

#endif
