/* From gesso_engine_options to threads and devices, for engines and upscalers. */
#ifndef GESSO_ENGINE_SETUP_H
#define GESSO_ENGINE_SETUP_H

#include "engine/engine.h"

/* Checks all but the files and device names. `o` is a copy for the others to take, which has NULL for empty
 * texts. */
gesso_status setup_check(const gesso_engine_options *options, gesso_engine_options *o, gesso_error *err);

gesso_status setup_pool(mem_heap *heap, const gesso_engine_options *o, pool **result, gesso_error *err);

/* `name` may be NULL. A profile stands in for every device but the CPU. */
gesso_status setup_choose(const engine_backend *backends, const gesso_engine_options *o, const char *name,
                          engine_choice *choice, gesso_error *err);

gesso_status setup_device(mem_heap *heap, pool *threads, engine_choice choice, const gesso_engine_options *o,
                          run_device *device, gesso_error *err);

graph_options setup_graph_options(const run_device *d, const gesso_engine_options *o);

#endif
