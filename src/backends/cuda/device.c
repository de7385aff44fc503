/* The CUDA back end: finding and opening devices, their memory and their queue. */
#include "backends/cuda/device.h"

#include <math.h>
#include <stdio.h>

#define LEAST_TRIAL_FLOPS 1e10

enum { FIRST_WITH_BF16 = 80, HOPPER = 90, SM75_SHARED_BYTES = 64 << 10, GEFORCE_SHARED_BYTES = 100 << 10 };

/* The major version whose full rate needs instructions that only cuBLASLt's 16-bit kernels use. */
enum { SERVER_BLACKWELL = 10 };

gesso_status cuda_enter(const cuda_device *d, gesso_error *err)
{
    return CUDA_CALL(&d->api, err, cuCtxSetCurrent, d->context);
}

void cuda_drain(const cuda_device *d)
{
    if (cuda_enter(d, NULL) == GESSO_OK && d->stream && d->upload_stream) {
        d->api.cuStreamSynchronize(d->stream);
        d->api.cuStreamSynchronize(d->upload_stream);
    }
}

/* 0 if the driver does not know it. */
static int attribute(const cuda_device *d, CUdevice_attribute name)
{
    int value = 0;
    return d->api.cuDeviceGetAttribute(&value, name, d->id) == CUDA_SUCCESS ? value : 0;
}

/* An estimate: a stack of 1 KiB for each thread that can be resident, and a rest that fits an H100. */
static int64_t overhead_bytes(const cuda_device *d)
{
    int64_t threads =
        (int64_t)d->multiprocessors * attribute(d, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
    return threads * 1024 + 280 * MIB;
}

/* Fills in what can be known of the driver's device `ordinal` without a context. */
static gesso_status describe(cuda_device *d, int ordinal, const char *without, gesso_error *err)
{
    const cuda_libraries *api = &d->api;
    char model[128], dnn[64] = "own attention";
    size_t total_bytes;
    TRY(CUDA_CALL(api, err, cuDeviceGet, &d->id, ordinal));
    TRY(CUDA_CALL(api, err, cuDeviceGetName, model, sizeof model, d->id));
    TRY(CUDA_CALL(api, err, cuDeviceTotalMem, &total_bytes, d->id));
    int major = attribute(d, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    int minor = attribute(d, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    int capability = 10 * major + minor;
    if (capability < CUDA_OLDEST_CAPABILITY)
        return err_fail(err, GESSO_UNSUPPORTED, "%s has compute capability %d.%d, and 7.5 is needed", model,
                        major, minor);

    d->multiprocessors = MAX(attribute(d, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), 1);
    d->can_pin = attribute(d, CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED);
    bool is_integrated = attribute(d, CU_DEVICE_ATTRIBUTE_INTEGRATED);
    /* Only the display drivers of Windows, which WSL uses too, cannot share managed memory with the host. */
    d->is_paged = !is_integrated && !attribute(d, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS) &&
                  !attribute(d, CU_DEVICE_ATTRIBUTE_TCC_DRIVER);
    d->compiles_ptx = api->driver_version / 1000 < CUDA_VERSION / 1000 || be_lacks(without, "cubin");
    d->as_sm75 = capability < FIRST_WITH_BF16 || be_lacks(without, "sm80");
    d->is_hopper = capability == HOPPER && !d->as_sm75 && !be_lacks(without, "sm90");
    d->has_dnn = api->dnn_version > 0 && !d->as_sm75 && !be_lacks(without, "cudnn");
    d->shared_bytes = d->as_sm75 ? SM75_SHARED_BYTES
                                 : attribute(d, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
    bool has_bytes = major != SERVER_BLACKWELL && !be_lacks(without, "int8");
    bool is_datacenter =
        (capability == FIRST_WITH_BF16 || major == HOPPER / 10 || major == SERVER_BLACKWELL) &&
        !be_lacks(without, "datacenter");
    /* Workstation cards have the same chips as GeForce, but sum in f32 at the full rate. */
    bool is_geforce = strstr(model, "GeForce") || be_lacks(without, "datacenter");
    d->overlaps =
        capability >= HOPPER && !d->as_sm75 && !be_lacks(without, "sm90") && !be_lacks(without, "overlap");
    d->has_sm90_code = d->overlaps || (capability >= HOPPER && !d->as_sm75 && !d->compiles_ptx);
    if (!is_datacenter)
        d->shared_bytes = MIN(d->shared_bytes, GEFORCE_SHARED_BYTES);
    be_info *info = &d->base.info;
    *info = (be_info){.total_bytes = (int64_t)total_bytes,
                      .overhead_bytes = overhead_bytes(d),
                      .page_bytes = 2 * MIB,
                      .gpu_class = is_integrated ? BE_INTEGRATED : BE_DISCRETE,
                      .has_bf16 = !d->as_sm75 && !be_lacks(without, "bf16"),
                      .has_f16 = true,
                      .has_f16_sums = is_geforce && !be_lacks(without, "f16sums"),
                      .has_bytes = has_bytes,
                      .has_low_rank = true,
                      .has_tallies = has_bytes && !be_lacks(without, "guard")};
    /* Turing's smaller chips, as in the GTX 16, MX and T series, only imitate tensor cores. */
    info->may_be_slow =
        capability < FIRST_WITH_BF16 && (strstr(model, "GTX") || strstr(model, "MX") || strstr(model, " T"));
    if (d->has_dnn)
        snprintf(dnn, sizeof dnn, "cuDNN %d.%d", (int)api->dnn_version / 10000,
                 (int)api->dnn_version / 100 % 100);
    snprintf(info->name, sizeof info->name, "cuda%d", ordinal);
    snprintf(info->description, sizeof info->description, "%s (sm_%d%s), cuBLASLt %d.%d, %s", model,
             capability, d->as_sm75 && capability >= FIRST_WITH_BF16 ? " as sm_75" : "",
             (int)api->blas_version / 10000, (int)api->blas_version / 100 % 100, dnn);
    return GESSO_OK;
}

/* Describes the usable device `index`. Cards that are too old keep their number but are passed over. */
static gesso_status find(cuda_device *d, int index, const char *without, gesso_error *err)
{
    gesso_error why = {GESSO_BAD_ARGUMENT, "there is no such CUDA device"};
    for (int ordinal = 0; ordinal < d->api.devices; ordinal++)
        if (describe(d, ordinal, without, &why) == GESSO_OK && index-- == 0)
            return GESSO_OK;
    return err_fail(err, why.status, "%s", why.message);
}

static int cuda_list(be_info *devices, int capacity, gesso_error *why)
{
    cuda_device d = {0};
    if (cuda_libraries_open(&d.api, why) != GESSO_OK)
        return 0;
    int count = 0;
    while (count < capacity && find(&d, count, NULL, count == 0 ? why : NULL) == GESSO_OK)
        devices[count++] = d.base.info;
    return count;
}

/* Engines on one card share its primary context, and with it the driver's own memory. */
static gesso_status start(cuda_device *d, int index, const char *without, gesso_error *err)
{
    TRY(cuda_libraries_open(&d->api, err));
    TRY(find(d, index, without, err));
    CUcontext context;
    TRY(CUDA_CALL(&d->api, err, cuDevicePrimaryCtxRetain, &context, d->id));
    d->context = context;
    TRY(cuda_enter(d, err));
    TRY(CUDA_CALL(&d->api, err, cuStreamCreate, &d->stream, CU_STREAM_NON_BLOCKING));
    TRY(CUDA_CALL(&d->api, err, cuStreamCreate, &d->upload_stream, CU_STREAM_NON_BLOCKING));
    for (int i = 0; i < BE_MARKS; i++)
        TRY(CUDA_CALL(&d->api, err, cuEventCreate, &d->marks[i], CU_EVENT_DISABLE_TIMING));
    if (d->is_paged)
        cuda_nvml_open(d);
    TRY(cuda_load_kernels(d, err));
    d->least_trial_flops = be_lacks(without, "tuning") ? INFINITY : LEAST_TRIAL_FLOPS;
    return cuda_blas_open(d, err);
}

static void cuda_close(be_device *device)
{
    cuda_device *d = (cuda_device *)device;
    if (d && d->context) {
        cuda_drain(d);
        cuda_keep_lists(d, 0);
        cuda_dnn_close(d);
        cuda_nvml_close(d);
        if (d->blas)
            d->api.cublasLtDestroy(d->blas);
        if (d->module)
            d->api.cuModuleUnload(d->module);
        if (d->hopper_module)
            d->api.cuModuleUnload(d->hopper_module);
        for (int i = 0; i < BE_MARKS && d->marks[i]; i++)
            d->api.cuEventDestroy(d->marks[i]);
        if (d->stream)
            d->api.cuStreamDestroy(d->stream);
        if (d->upload_stream)
            d->api.cuStreamDestroy(d->upload_stream);
        d->api.cuCtxSetCurrent(NULL);
        d->api.cuDevicePrimaryCtxRelease(d->id);
    }
    mem_free(d);
}

static gesso_status cuda_open(int index, const be_options *options, be_device **device, gesso_error *err)
{
    *device = NULL;
    cuda_device *d = mem_alloc(options->heap, 1, sizeof *d);
    if (!d)
        return err_no_memory(err);
    d->base.backend = &be_cuda;
    d->heap = options->heap;
    gesso_status status = start(d, index, options->without, err);
    if (status == GESSO_OK)
        *device = &d->base;
    else
        cuda_close(&d->base);
    return status;
}

/* A buffer is its device address. */
static gesso_status cuda_reserve(be_device *device, int64_t bytes, void **buffer, gesso_error *err)
{
    const cuda_device *d = (cuda_device *)device;
    CUdeviceptr address = 0;
    TRY(cuda_enter(d, err));
    CUresult result = d->api.cuMemAlloc(&address, (size_t)ROUND_UP(MAX(bytes, 1), 256));
    *buffer = (void *)(uintptr_t)address;
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return err_fail(err, GESSO_NO_MEMORY, "%s has no room for another %lld MiB", device->info.name,
                        (long long)CEIL_DIV(bytes, MIB));
    return cuda_check(&d->api, result, "cuMemAlloc", err);
}

static void cuda_release(be_device *device, void *buffer, int64_t bytes)
{
    const cuda_device *d = (cuda_device *)device;
    (void)bytes;
    cuda_drain(d);
    if (buffer)
        d->api.cuMemFree((uintptr_t)buffer);
}

static gesso_status cuda_reserve_staging(be_device *device, int64_t bytes, void **host, gesso_error *err)
{
    const cuda_device *d = (cuda_device *)device;
    *host = NULL;
    TRY(cuda_enter(d, err));
    return CUDA_CALL(&d->api, err, cuMemHostAlloc, host, (size_t)MAX(bytes, 1), 0);
}

static void cuda_release_staging(be_device *device, void *host)
{
    const cuda_device *d = (cuda_device *)device;
    cuda_drain(d);
    if (host)
        d->api.cuMemFreeHost(host);
}

static gesso_status cuda_transfer(be_device *device, be_direction direction, void *buffer,
                                  int64_t offset_bytes, void *host, int64_t bytes, gesso_error *err)
{
    const cuda_device *d = (cuda_device *)device;
    CUdeviceptr address = (uintptr_t)buffer + (uint64_t)offset_bytes;
    TRY(cuda_enter(d, err));
    if (direction == BE_TO_DEVICE)
        return CUDA_CALL(&d->api, err, cuMemcpyHtoDAsync, address, host, (size_t)bytes, d->stream);
    return CUDA_CALL(&d->api, err, cuMemcpyDtoHAsync, host, address, (size_t)bytes, d->stream);
}

static gesso_status cuda_mark(be_device *device, int mark, gesso_error *err)
{
    const cuda_device *d = (cuda_device *)device;
    TRY(cuda_enter(d, err));
    return CUDA_CALL(&d->api, err, cuEventRecord, d->marks[mark], d->stream);
}

static gesso_status cuda_wait(be_device *device, int mark, gesso_error *err)
{
    const cuda_device *d = (cuda_device *)device;
    TRY(cuda_enter(d, err));
    return CUDA_CALL(&d->api, err, cuEventSynchronize, d->marks[mark]);
}

static gesso_status cuda_upload(be_device *device, void *buffer, int64_t offset_bytes, const void *host,
                                int64_t bytes, int after, int done, gesso_error *err)
{
    const cuda_device *d = (cuda_device *)device;
    TRY(cuda_enter(d, err));
    if (after >= 0)
        TRY(CUDA_CALL(&d->api, err, cuStreamWaitEvent, d->upload_stream, d->marks[after], 0));
    TRY(CUDA_CALL(&d->api, err, cuMemcpyHtoDAsync, (uintptr_t)buffer + (uint64_t)offset_bytes, host,
                  (size_t)bytes, d->upload_stream));
    return CUDA_CALL(&d->api, err, cuEventRecord, d->marks[done], d->upload_stream);
}

static gesso_status cuda_await(be_device *device, int mark, gesso_error *err)
{
    const cuda_device *d = (cuda_device *)device;
    TRY(cuda_enter(d, err));
    return CUDA_CALL(&d->api, err, cuStreamWaitEvent, d->stream, d->marks[mark], 0);
}

static bool cuda_pin(be_device *device, const void *pages, int64_t bytes)
{
    const cuda_device *d = (cuda_device *)device;
    return d->can_pin && cuda_enter(d, NULL) == GESSO_OK &&
           d->api.cuMemHostRegister((void *)pages, (size_t)bytes, CU_MEMHOSTREGISTER_READ_ONLY) ==
               CUDA_SUCCESS;
}

static void cuda_unpin(be_device *device, const void *pages)
{
    const cuda_device *d = (cuda_device *)device;
    cuda_drain(d);
    d->api.cuMemHostUnregister((void *)pages);
}

const backend be_cuda = {
    .list = cuda_list,
    .open = cuda_open,
    .close = cuda_close,
    .free_bytes = cuda_free_bytes,
    .query = cuda_query,
    .reserve = cuda_reserve,
    .release = cuda_release,
    .prepare = cuda_prepare,
    .discard = cuda_discard,
    .run = cuda_run_op,
    .pack = cuda_pack,
    .takes_8_bits = cuda_takes_8_bits,
    .reserve_staging = cuda_reserve_staging,
    .release_staging = cuda_release_staging,
    .transfer = cuda_transfer,
    .mark = cuda_mark,
    .wait = cuda_wait,
    .upload = cuda_upload,
    .await = cuda_await,
    .pin = cuda_pin,
    .unpin = cuda_unpin,
};
