#include "backends/cuda/libraries.h"

#include "base/system.h"

#define QUOTED(text) #text
#define EXPANDED(macro) QUOTED(macro)
#define BLAS_LIBRARY "libcublasLt.so." EXPANDED(CUBLAS_VER_MAJOR)

enum { FIRST_DNN_WITH_ATTENTION = 91301 };

/* The assignment is not evaluated, but the compiler compares our prototype with the header's. */
#define AS_DECLARED(result, name, ...) _Static_assert(sizeof((cuda_libraries){0}.name = (name)), #name);
CUDA_DRIVER_FUNCTIONS(AS_DECLARED)
CUDA_BLAS_FUNCTIONS(AS_DECLARED)

static os_function find(void *library, const char *name, const char **missing)
{
    os_function function = os_library_function(library, name);
    if (!function)
        *missing = name;
    return function;
}

#define FIND(result, name, ...) api->name = (result(*)(__VA_ARGS__))find(library, QUOTED(name), &missing);

gesso_status cuda_check(const cuda_libraries *api, CUresult result, const char *what, gesso_error *err)
{
    if (result == CUDA_SUCCESS)
        return GESSO_OK;
    const char *text = NULL;
    api->cuGetErrorString(result, &text);
    gesso_status status = result == CUDA_ERROR_OUT_OF_MEMORY ? GESSO_NO_MEMORY : GESSO_DEVICE_ERROR;
    return err_fail(err, status, "CUDA error %d in %s: %s", (int)result, what, text ? text : "unknown");
}

static gesso_status open_driver(cuda_libraries *api, gesso_error *err)
{
    const char *missing = NULL;
    void *library = os_library_open("libcuda.so.1");
    if (!library)
        return err_fail(err, GESSO_UNSUPPORTED, "no NVIDIA driver is installed (libcuda.so.1 is missing)");
    CUDA_DRIVER_FUNCTIONS(FIND)
    int version = 0;
    if (missing || api->cuDriverGetVersion(&version) != CUDA_SUCCESS || version / 1000 < CUDA_VERSION / 1000)
        return err_fail(err, GESSO_UNSUPPORTED, "the NVIDIA driver is too old for CUDA %d.%d. Update it.",
                        CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10);
    TRY(CUDA_CALL(api, err, cuInit, 0));
    TRY(CUDA_CALL(api, err, cuDeviceGetCount, &api->devices));
    return api->devices > 0 ? GESSO_OK : err_fail(err, GESSO_UNSUPPORTED, "the NVIDIA driver finds no GPU");
}

static gesso_status open_blas(cuda_libraries *api, gesso_error *err)
{
    const char *missing = NULL;
    void *library = os_library_open(BLAS_LIBRARY);
    if (!library)
        return err_fail(err, GESSO_UNSUPPORTED,
                        BLAS_LIBRARY " is missing. Install cuBLAS, or add its folder to LD_LIBRARY_PATH.");
    CUDA_BLAS_FUNCTIONS(FIND)
    if (missing)
        return err_fail(err, GESSO_UNSUPPORTED, BLAS_LIBRARY " lacks %s", missing);
    api->blas_version = api->cublasLtGetVersion();
    return GESSO_OK;
}

/* Not through libcudnn.so.9, which only forwards to this part, and aborts if it is missing. */
static void open_dnn(cuda_libraries *api)
{
    const char *missing = NULL;
    void *library = os_library_open("libcudnn_graph.so.9");
    if (!library)
        return;
    CUDA_DNN_FUNCTIONS(FIND)
    if (!missing && api->cudnnGetVersion() >= FIRST_DNN_WITH_ATTENTION)
        api->dnn_version = api->cudnnGetVersion();
}

gesso_status cuda_libraries_open(cuda_libraries *api, gesso_error *err)
{
    *api = (cuda_libraries){0};
    TRY(open_driver(api, err));
    TRY(open_blas(api, err));
    open_dnn(api);
    return GESSO_OK;
}
