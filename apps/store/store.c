#include "store/store.h"

#include "common/util.h"

gesso_status store_pull(const char *name, store_stopped *stopped, gesso_error *err)
{
    (void)stopped;
    return app_fail(err, GESSO_UNSUPPORTED, "this build cannot download %s", name);
}

gesso_status store_list(bool as_json, gesso_error *err)
{
    (void)as_json;
    return app_fail(err, GESSO_UNSUPPORTED, "this build knows no models by name");
}

gesso_status store_resolve(gesso_engine_options *options, store_paths *paths, store_stopped *stopped,
                           gesso_error *err)
{
    (void)options, (void)paths, (void)stopped, (void)err;
    return GESSO_OK;
}
