/* The back end's entry points. */
#include "backends/vulkan/device.h"

#include "base/system.h"

int vk_list(PFN_vkGetInstanceProcAddr loader, be_info *devices, int capacity, gesso_error *why)
{
    vk_api vk;
    vk_adapter adapters[VK_MOST_ADAPTERS];
    int count = 0;
    if (vk_api_open(loader, &vk, why) != GESSO_OK)
        return 0;
    if (vk_find_adapters(&vk, NULL, adapters, &count, why) != GESSO_OK)
        count = 0;
    vk_api_close(&vk);
    count = MIN(count, capacity);
    for (int i = 0; i < count; i++)
        devices[i] = adapters[i].info;
    return count;
}

static void close_device(be_device *device)
{
    vk_device *d = (vk_device *)device;
    if (!d)
        return;
    if (d->handle) {
        vk_drain(d);
        while (d->staging)
            vk_release_staging(device, d->staging->host);
        vk_pipelines_close(d);
        vk_queues_close(d);
        d->vk.DestroyDevice(d->handle, NULL);
    }
    vk_api_close(&d->vk);
    mem_free(d);
}

/* Ops keep no state: working out a launch again costs less than recording it. */
static gesso_status prepare(be_device *device, const op *ops, size_t count, void **states, gesso_error *err)
{
    (void)states;
    vk_run_trials((vk_device *)device, ops, count);
    TRY(vk_want_pipelines((vk_device *)device, ops, count, err));
    return vk_make_pipelines((vk_device *)device, err);
}

static gesso_status start(vk_device *d, PFN_vkGetInstanceProcAddr loader, int index, const char *without,
                          gesso_error *err)
{
    vk_adapter adapters[VK_MOST_ADAPTERS];
    int count;
    TRY(vk_api_open(loader, &d->vk, err));
    TRY(vk_find_adapters(&d->vk, without, adapters, &count, err));
    if (index < 0 || index >= count)
        return err_fail(err, GESSO_BAD_ARGUMENT, "there is no device vulkan%d; the last is vulkan%d", index,
                        count - 1);
    d->adapter = adapters[index];
    d->base = (be_device){&be_vulkan, .info = d->adapter.info};
    d->tuning = vk_tuning_for(&d->adapter);
    d->clock = os_seconds;
    vk_recall_trials(d);
    VkDevice handle;
    TRY(vk_create_device(&d->vk, &d->adapter, &handle, err));
    d->handle = handle;
    TRY(vk_queues_open(d, err));
    TRY(vk_pipelines_open(d, err));

    /* A map may run unprepared, so both of its pipelines are made now. */
    op_tensor wide = {.rows = 1, .cols = 4, .stride = 4}, narrow = {.rows = 1, .cols = 1, .stride = 1};
    op maps[] = {{OP_MAP, .out = wide, .x = wide}, {OP_MAP, .out = narrow, .x = narrow}};
    return prepare(&d->base, maps, COUNT(maps), NULL, err);
}

gesso_status vk_open(PFN_vkGetInstanceProcAddr loader, int index, const be_options *options,
                     be_device **device, gesso_error *err)
{
    *device = NULL;
    vk_device *d = mem_alloc(options->heap, 1, sizeof *d);
    if (!d)
        return err_no_memory(err);
    d->heap = options->heap;
    d->pool = options->pool;
    gesso_status status = start(d, loader, index, options->without, err);
    if (status == GESSO_OK)
        *device = &d->base;
    else
        close_device(&d->base);
    return status;
}

static int list_devices(be_info *devices, int capacity, gesso_error *why)
{
    return vk_list(vk_system_loader(), devices, capacity, why);
}

static gesso_status open_device(int index, const be_options *options, be_device **device, gesso_error *err)
{
    return vk_open(vk_system_loader(), index, options, device, err);
}

static gesso_status query(const be_device *device, const op *o, int64_t *scratch_bytes, gesso_error *err)
{
    const vk_device *d = (const vk_device *)device;
    op unpassed = *o, widened = op_widened(*o);
    unpassed.passes_bytes = false;
    vk_launches l, wide;
    TRY(vk_launches_for(&d->adapter, &d->tuning, &unpassed, &l, err));
    TRY(vk_launches_for(&d->adapter, &d->tuning, &widened, &wide, err));
    *scratch_bytes = MAX(l.scratch_bytes, wide.scratch_bytes);
    return GESSO_OK;
}

static void discard(be_device *device)
{
    vk_save_pipelines((vk_device *)device);
}

gesso_status vk_dispatch_all(vk_device *d, vk_launches *l, float headroom, gesso_error *err)
{
    for (int i = 0; i < l->count; i++) {
        const vk_pipeline *pipeline = vk_find_pipeline(d, &l->items[i].variant);
        if (!pipeline)
            return err_fail(err, GESSO_BAD_ARGUMENT, "an op was run without being prepared");
        l->items[i].arguments.headroom = headroom;
        TRY(vk_dispatch(d, pipeline->handle, &l->items[i], err));
    }
    return GESSO_OK;
}

static gesso_status run(be_device *device, const op *o, void *state, float headroom, gesso_error *err)
{
    (void)state;
    vk_device *d = (vk_device *)device;
    vk_launches l;
    TRY(vk_launches_for(&d->adapter, &d->tuning, o, &l, err));
    return vk_dispatch_all(d, &l, headroom, err);
}

/* A weight may arrive before its op is prepared. Only then is a pipeline missing. */
static gesso_status pack(be_device *device, const op_tensor *weight, gesso_error *err)
{
    vk_device *d = (vk_device *)device;
    vk_launches l = {0};
    vk_launch_packing(&d->adapter, weight, true, &l);
    TRY(vk_want_launches(d, &l, err));
    TRY(vk_make_pipelines(d, err));
    return vk_dispatch_all(d, &l, 1, err);
}

static bool takes_8_bits(const be_device *device, const op *o)
{
    (void)device;
    return o->kind == OP_LINEAR && o->in_bytes;
}

const backend be_vulkan = {
    .list = list_devices,
    .open = open_device,
    .close = close_device,
    .free_bytes = vk_free_bytes,
    .query = query,
    .reserve = vk_reserve,
    .release = vk_release,
    .prepare = prepare,
    .discard = discard,
    .run = run,
    .pack = pack,
    .takes_8_bits = takes_8_bits,
    .reserve_staging = vk_reserve_staging,
    .release_staging = vk_release_staging,
    .transfer = vk_transfer,
    .mark = vk_set_mark,
    .wait = vk_wait,
    .upload = vk_upload,
    .await = vk_await,
};
