#include "store/libraries.h"

#include "common/util.h"

#include <dlfcn.h>
#include <string.h>

/* `names` ends with NULL. */
static gesso_status open_first(const char *const *names, void **handle, gesso_error *err)
{
    for (const char *const *name = names; *name; name++)
        if ((*handle = dlopen(*name, RTLD_NOW | RTLD_LOCAL)) != NULL)
            return GESSO_OK;
    return app_fail(err, GESSO_UNSUPPORTED,
                    "downloading needs %s, which cannot be loaded. Install libcurl and OpenSSL.", *names);
}

static gesso_status bind_symbol(void *handle, const char *name, void *slot, gesso_error *err)
{
    void *address = dlsym(handle, name);
    memcpy(slot, &address, sizeof address);
    return address
               ? GESSO_OK
               : app_fail(err, GESSO_UNSUPPORTED, "cannot download: %s is missing from its library", name);
}

/* The comparison, never evaluated, has the compiler check the type against the library's header. */
#define BIND(result, name, parameters)  \
    (void)sizeof(lib->name == &(name)); \
    APP_TRY(bind_symbol(handle, #name, &lib->name, err));

gesso_status libraries_open(libraries *lib, gesso_error *err)
{
    void *handle = NULL;
    APP_TRY(open_first((const char *const[]){"libcurl.so.4", "libcurl-gnutls.so.4", NULL}, &handle, err));
    LIBRARIES_CURL(BIND)
    APP_TRY(open_first((const char *const[]){"libcrypto.so.3", "libcrypto.so.4", "libcrypto.so.1.1", NULL},
                       &handle, err));
    LIBRARIES_CRYPTO(BIND)
    return GESSO_OK;
}
