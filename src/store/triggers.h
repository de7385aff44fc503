/* The words that call up what a LoRA has learnt. They are a stranger's text: each is cut to one short line.
 * The results are arrays of strings, or NULL for want of memory. */
#ifndef GESSO_STORE_TRIGGERS_H
#define GESSO_STORE_TRIGGERS_H

#include "base/json.h"

/* From a safetensors file's `__metadata__`, which may be NULL. */
json_t *triggers_in_header(const json_t *metadata);

/* From the JSON that A1111 or a Civitai helper keeps beside a LoRA. One that cannot be read has none. */
json_t *triggers_in_sidecar(const char *path);

#endif
