#include "engine/adapters.h"

gesso_status adapters_open(adapter_cache *cache, gesso_engine *engine, const gesso_request *request,
                           run_list programs, adapter_use *use, gesso_error *err)
{
    cache->engine = engine;
    *use = (adapter_use){.cache = cache, .user.programs = programs};
    return request->lora_count ? err_fail(err, GESSO_BAD_ARGUMENT, "this build cannot apply adapters")
                               : GESSO_OK;
}

void adapters_attach(const adapter_use *use, graph *g)
{
    (void)use, (void)g;
}

uint64_t adapters_key(const adapter_use *use)
{
    return use->set != NULL;
}

gesso_status adapters_reserve(const adapter_use *use, run_device *d, run_list programs,
                              const run_layout *layout, gesso_error *err)
{
    (void)use;
    return run_reserve(d, programs, layout, err);
}

void adapters_release(adapter_use *use)
{
    *use = (adapter_use){0};
}

void adapters_close(adapter_cache *cache)
{
    *cache = (adapter_cache){0};
}
