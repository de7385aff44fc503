#include "backends/cuda/libraries.h"

#include "base/file.h"
#include "base/system.h"

#define QUOTED(text) #text

#ifdef _WIN32
#define DRIVER_LIBRARY "nvcuda.dll"
#define BLAS_LIBRARY(major) "cublasLt64_" #major ".dll"
#define COMPILER_LIBRARIES(major, minor) "nvrtc-builtins64_" #major #minor ".dll", "nvrtc64_" #major "0_0.dll"
#define DNN_LIBRARY(part) "cudnn_" part "64_9.dll"
#else
#define DRIVER_LIBRARY "libcuda.so.1"
#define BLAS_LIBRARY(major) "libcublasLt.so." #major
#define COMPILER_LIBRARIES(major, minor) "libnvrtc-builtins.so." #major "." #minor, "libnvrtc.so." #major
#define DNN_LIBRARY(part) "libcudnn_" part ".so.9"
#endif

/* The libraries of each major version of CUDA, the oldest first. The folder and the compiler are those of
 * `gesso pull cuda`. A driver runs the libraries of its own version and of older ones. */
typedef struct release {
    const char *folder, *blas, *compiler[2];
} release;

static const release releases[] = {{"cuda-12", BLAS_LIBRARY(12), {COMPILER_LIBRARIES(12, 9)}},
                                   {"cuda-13", BLAS_LIBRARY(13), {COMPILER_LIBRARIES(13, 0)}}};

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

/* The one that holds the store of src/store/places.c; or NULL. */
static const char *own_folder(mem_arena *arena)
{
    const char *own = os_variable(arena, "GESSO_HOME"), *data = os_variable(arena, "XDG_DATA_HOME");
    if (own && own[0] == '~' && (file_is_separator(own[1]) || !own[1])) {
        const char *home = os_home(arena);
        return home ? file_inside(arena, home, own + 1) : NULL;
    }
    if (!data || !file_is_absolute(data))
        data = os_data_folder(arena);
    return own || !data ? own : file_inside(arena, data, "gesso");
}

/* A library that `gesso pull cuda` has fetched. */
static void *open_pulled(int major, const char *name)
{
    mem_arena arena = {.heap = &(mem_heap){0}};
    const char *own = own_folder(&arena);
    const char *folder = own ? file_inside(&arena, own, releases[major - CUDA_OLDEST_MAJOR].folder) : NULL;
    const char *path = folder ? file_inside(&arena, folder, name) : NULL;
    void *library = path ? os_library_open(path) : NULL;
    mem_arena_clear(&arena);
    return library;
}

/* The headers give the sizes of cuBLASLt's structures, so a later library than theirs will not do. */
static int latest_major(int of_driver)
{
    return MIN(MIN(CUBLAS_VER_MAJOR, CUDA_OLDEST_MAJOR + (int)COUNT(releases) - 1), of_driver);
}

static gesso_status open_driver(cuda_libraries *api, gesso_error *err)
{
    const char *missing = NULL;
    void *library = os_library_open(DRIVER_LIBRARY);
    if (!library)
        return err_fail(err, GESSO_UNSUPPORTED,
                        "no NVIDIA driver is installed (" DRIVER_LIBRARY " is missing)");
    CUDA_DRIVER_FUNCTIONS(FIND)
    api->dependent_nodes =
        (CUresult(*)(CUgraphNode, CUgraphNode *, CUgraphEdgeData *, size_t *))os_library_function(
            library, "cuGraphNodeGetDependentNodes_v2");
    if (!api->dependent_nodes)
        api->older_dependent_nodes = (CUresult(*)(CUgraphNode, CUgraphNode *, size_t *))find(
            library, "cuGraphNodeGetDependentNodes", &missing);
    if (missing || api->cuDriverGetVersion(&api->driver_version) != CUDA_SUCCESS ||
        api->driver_version / 1000 < CUDA_OLDEST_MAJOR)
        return err_fail(err, GESSO_IO_ERROR,
                        "the NVIDIA driver is too old for CUDA 12. Update it to version 525 or later.");
    TRY(CUDA_CALL(api, err, cuInit, 0));
    TRY(CUDA_CALL(api, err, cuDeviceGetCount, &api->devices));
    return api->devices > 0 ? GESSO_OK : err_fail(err, GESSO_UNSUPPORTED, "the NVIDIA driver finds no GPU");
}

static bool has_recent_card(const cuda_libraries *api)
{
    for (int ordinal = 0; ordinal < api->devices; ordinal++) {
        CUdevice id = 0;
        int major = 0, minor = 0;
        api->cuDeviceGet(&id, ordinal);
        api->cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, id);
        api->cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, id);
        if (10 * major + minor >= CUDA_OLDEST_CAPABILITY)
            return true;
    }
    return false;
}

/* The system's libraries come first, so that a process that has them already does not get a second set. */
static gesso_status open_blas(cuda_libraries *api, gesso_error *err)
{
    const char *missing = NULL;
    const int latest = latest_major(api->driver_version / 1000);
    void *library = NULL;
    for (int major = latest; !library && major >= CUDA_OLDEST_MAJOR; major--) {
        const char *name = releases[major - CUDA_OLDEST_MAJOR].blas;
        library = os_library_open(name);
        library = library ? library : open_pulled(major, name);
        api->blas_major = major;
    }
    if (!library)
        return err_fail(err, GESSO_IO_ERROR, "NVIDIA's %s is missing. `gesso pull cuda` downloads it.",
                        releases[latest - CUDA_OLDEST_MAJOR].blas);
    CUDA_BLAS_FUNCTIONS(FIND)
    if (missing)
        return err_fail(err, GESSO_UNSUPPORTED, "cuBLASLt %d lacks %s", api->blas_major, missing);
    api->blas_version = api->cublasLtGetVersion();
    return GESSO_OK;
}

/* These open each other by name, which outside the system's folders finds only what is loaded already. */
static void *open_pulled_dnn(int major)
{
    const char *const *compiler = releases[major - CUDA_OLDEST_MAJOR].compiler;
    const char *const helpers[] = {compiler[0],
                                   compiler[1],
                                   DNN_LIBRARY("heuristic"),
                                   DNN_LIBRARY("engines_precompiled"),
                                   DNN_LIBRARY("engines_runtime_compiled"),
                                   DNN_LIBRARY("ops"),
                                   DNN_LIBRARY("cnn")};
    void *library = open_pulled(major, DNN_LIBRARY("graph"));
    for (size_t i = 0; library && i < COUNT(helpers); i++)
        if (!open_pulled(major, helpers[i]))
            return NULL;
    return library;
}

/* Not through libcudnn.so.9, which only forwards to this part, and aborts if it is missing. */
static void open_dnn(cuda_libraries *api)
{
    const char *missing = NULL;
    void *library = os_library_open(DNN_LIBRARY("graph"));
    if (!library && (library = open_pulled_dnn(api->blas_major)) == NULL)
        return;
    CUDA_DNN_FUNCTIONS(FIND)
    if (!missing && api->cudnnGetVersion() >= FIRST_DNN_WITH_ATTENTION &&
        (int)(api->cudnnGetCudartVersion() / 1000) <= api->driver_version / 1000)
        api->dnn_version = api->cudnnGetVersion();
}

gesso_status cuda_libraries_open(cuda_libraries *api, gesso_error *err)
{
    *api = (cuda_libraries){0};
    TRY(open_driver(api, err));
    if (!has_recent_card(api))
        return GESSO_OK;
    TRY(open_blas(api, err));
    open_dnn(api);
    return GESSO_OK;
}
