/* Memory, queues, the cache and failures, on the first device. */
#define _POSIX_C_SOURCE 200809L

#include "base/file.h"
#include "base/system.h"
#include "support/unit.h"
#include "vulkan/watch.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

enum { VALUES = 1 << 16, BYTES = VALUES * sizeof(float), SLOTS = 4 };

static mem_heap heap;
static gesso_error err;
static const be_options options = {.heap = &heap};

/* ---- A loader whose calls can fail, and whose device can lack things ---- */

static struct {
    int calls, fail_at;
    VkResult result;
    const char *missing_function;
    bool no_devices, no_addresses, old_version;
    size_t cache_bytes; /* given to the last pipeline cache */
    const VkQueueFlags
        *families; /* in place of the device's, up to a 0; the first has one queue, others four */
    uint32_t vendor;
    VkDeviceSize budget_bytes; /* of each heap */
} fault;

/* clang-format off */
#define FALLIBLE(F)                                                                                           \
    F(EnumerateDeviceExtensionProperties, 4, VkPhysicalDevice, const char *, uint32_t *, VkExtensionProperties *) \
    F(CreateDevice, 4, VkPhysicalDevice, const VkDeviceCreateInfo *, HOOKS, VkDevice *)                       \
    F(QueueSubmit, 4, VkQueue, uint32_t, const VkSubmitInfo *, VkFence)                                       \
    F(AllocateMemory, 4, VkDevice, const VkMemoryAllocateInfo *, HOOKS, VkDeviceMemory *)                     \
    F(BindBufferMemory, 4, VkDevice, VkBuffer, VkDeviceMemory, VkDeviceSize)                                  \
    F(MapMemory, 6, VkDevice, VkDeviceMemory, VkDeviceSize, VkDeviceSize, VkMemoryMapFlags, void **)          \
    F(WaitSemaphores, 3, VkDevice, const VkSemaphoreWaitInfo *, uint64_t)                                     \
    F(GetSemaphoreCounterValue, 3, VkDevice, VkSemaphore, uint64_t *)                                         \
    F(GetQueryPoolResults, 8, VkDevice, VkQueryPool, uint32_t, uint32_t, size_t, void *, VkDeviceSize, VkFlags) \
    F(AllocateCommandBuffers, 3, VkDevice, const VkCommandBufferAllocateInfo *, VkCommandBuffer *)            \
    F(BeginCommandBuffer, 2, VkCommandBuffer, const VkCommandBufferBeginInfo *)                               \
    F(EndCommandBuffer, 1, VkCommandBuffer)                                                                   \
    F(CreateComputePipelines, 6, VkDevice, VkPipelineCache, uint32_t, const VkComputePipelineCreateInfo *, HOOKS, VkPipeline *) \
    F(GetPipelineCacheData, 4, VkDevice, VkPipelineCache, size_t *, void *)                                   \
    CREATES(F, Buffer) CREATES(F, Semaphore) CREATES(F, QueryPool) CREATES(F, CommandPool)                    \
    CREATES(F, ShaderModule) CREATES(F, PipelineLayout)

#define HOOKS const VkAllocationCallbacks *
#define CREATES(F, thing) F(Create##thing, 4, VkDevice, const Vk##thing##CreateInfo *, HOOKS, Vk##thing *)
#define TAKES_1(A) (A a)
#define TAKES_2(A, B) (A a, B b)
#define TAKES_3(A, B, C) (A a, B b, C c)
#define TAKES_4(A, B, C, D) (A a, B b, C c, D d)
#define TAKES_6(A, B, C, D, E, F) (A a, B b, C c, D d, E e, F f)
#define TAKES_8(A, B, C, D, E, F, G, H) (A a, B b, C c, D d, E e, F f, G g, H h)
#define GIVES_1 (a)
#define GIVES_2 (a, b)
#define GIVES_3 (a, b, c)
#define GIVES_4 (a, b, c, d)
#define GIVES_6 (a, b, c, d, e, f)
#define GIVES_8 (a, b, c, d, e, f, g, h)
/* clang-format on */

static vk_api real;

static bool fails(void)
{
    return ++fault.calls == fault.fail_at;
}

#define WRAP(name, count, ...)                                                   \
    static VKAPI_ATTR VkResult VKAPI_CALL fake_##name TAKES_##count(__VA_ARGS__) \
    {                                                                            \
        return fails() ? fault.result : real.name GIVES_##count;                 \
    }
FALLIBLE(WRAP)

static VKAPI_ATTR VkResult VKAPI_CALL fake_CreateInstance(const VkInstanceCreateInfo *info, HOOKS hooks,
                                                          VkInstance *instance)
{
    return fails() ? fault.result
                   : ((PFN_vkCreateInstance)watching_loader(NULL, "vkCreateInstance"))(info, hooks, instance);
}

static VKAPI_ATTR VkResult VKAPI_CALL fake_EnumeratePhysicalDevices(VkInstance instance, uint32_t *count,
                                                                    VkPhysicalDevice *devices)
{
    VkResult result = fails() ? fault.result : real.EnumeratePhysicalDevices(instance, count, devices);
    *count = fault.no_devices ? 0 : *count;
    return result;
}

static VKAPI_ATTR VkResult VKAPI_CALL fake_CreatePipelineCache(VkDevice device,
                                                               const VkPipelineCacheCreateInfo *info,
                                                               HOOKS hooks, VkPipelineCache *cache)
{
    fault.cache_bytes = info->initialDataSize;
    return fails() ? fault.result : real.CreatePipelineCache(device, info, hooks, cache);
}

static VKAPI_ATTR void VKAPI_CALL fake_GetPhysicalDeviceFeatures2(VkPhysicalDevice device,
                                                                  VkPhysicalDeviceFeatures2 *features)
{
    real.GetPhysicalDeviceFeatures2(device, features);
    for (VkBaseOutStructure *s = features->pNext; s && fault.no_addresses; s = s->pNext)
        if (s->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES)
            ((VkPhysicalDeviceVulkan12Features *)s)->bufferDeviceAddress = VK_FALSE;
}

static VKAPI_ATTR void VKAPI_CALL fake_GetPhysicalDeviceProperties(VkPhysicalDevice device,
                                                                   VkPhysicalDeviceProperties *properties)
{
    real.GetPhysicalDeviceProperties(device, properties);
    properties->apiVersion = fault.old_version ? VK_API_VERSION_1_1 : properties->apiVersion;
    properties->vendorID = fault.vendor ? fault.vendor : properties->vendorID;
}

static VKAPI_ATTR void VKAPI_CALL fake_GetPhysicalDeviceQueueFamilyProperties(
    VkPhysicalDevice device, uint32_t *count, VkQueueFamilyProperties *families)
{
    real.GetPhysicalDeviceQueueFamilyProperties(device, count, families);
    for (uint32_t i = 0; fault.families && fault.families[i]; *count = ++i)
        families[i] = (VkQueueFamilyProperties){.queueFlags = fault.families[i], .queueCount = i ? 4 : 1};
}

static VKAPI_ATTR void VKAPI_CALL
fake_GetPhysicalDeviceMemoryProperties2(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties2 *memory)
{
    real.GetPhysicalDeviceMemoryProperties2(device, memory);
    VkPhysicalDeviceMemoryBudgetPropertiesEXT *budget = memory->pNext;
    for (size_t i = 0; budget && fault.budget_bytes && i < VK_MAX_MEMORY_HEAPS; i++)
        budget->heapBudget[i] = fault.budget_bytes, budget->heapUsage[i] = 0;
}

static VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL faulty_loader(VkInstance instance, const char *wanted)
{
    PFN_vkVoidFunction function = watching_loader(instance, wanted);
    if (fault.missing_function && strcmp(wanted, fault.missing_function) == 0)
        return NULL;
    if (strcmp(wanted, "vkCreateInstance") == 0)
        return (PFN_vkVoidFunction)fake_CreateInstance;
#define REPLACE(name, ...)                      \
    if (strcmp(wanted, "vk" #name) == 0) {      \
        real.name = (PFN_vk##name)function;     \
        return (PFN_vkVoidFunction)fake_##name; \
    }
    FALLIBLE(REPLACE)
    REPLACE(EnumeratePhysicalDevices, )
    REPLACE(CreatePipelineCache, )
    REPLACE(GetPhysicalDeviceFeatures2, )
    REPLACE(GetPhysicalDeviceProperties, )
    REPLACE(GetPhysicalDeviceQueueFamilyProperties, )
    REPLACE(GetPhysicalDeviceMemoryProperties2, )
    return function;
}

/* ---- A device with a buffer and staging memory, each of SLOTS + 1 times VALUES floats ---- */

typedef struct rig {
    be_device *device;
    void *buffer;
    float *host;
} rig;

static gesso_status rig_open(rig *r)
{
    *r = (rig){0};
    TRY(vk_open(faulty_loader, 0, &options, &r->device, &err));
    TRY(be_vulkan.reserve(r->device, (SLOTS + 1) * BYTES, &r->buffer, &err));
    return be_vulkan.reserve_staging(r->device, (SLOTS + 1) * BYTES, (void **)&r->host, &err);
}

static void rig_close(rig *r)
{
    if (r->buffer)
        be_vulkan.release(r->device, r->buffer, (SLOTS + 1) * BYTES);
    if (r->host)
        be_vulkan.release_staging(r->device, r->host);
    be_vulkan.close(r->device);
    assert_int_equal(watch_complaints(), 0);
}

static op_tensor slot(const rig *r, int index, dtype type)
{
    return (op_tensor){r->buffer, (int64_t)index * BYTES, 256, VALUES / 256, VALUES / 256, type};
}

static gesso_status read_back(const rig *r, int index)
{
    TRY(be_vulkan.transfer(r->device, BE_TO_HOST, r->buffer, (int64_t)index * BYTES, r->host + index * VALUES,
                           BYTES, &err));
    TRY(be_vulkan.mark(r->device, BE_MARKS - 1, &err));
    return be_vulkan.wait(r->device, BE_MARKS - 1, &err);
}

/* Streams turn + i through a ring, as weights are, and sums them in the last slot. Mark s is slot s's
 * arrival, and mark SLOTS + s the end of its use. */
static gesso_status stream(const rig *r, int turns)
{
    op add = {OP_MAP, .out = slot(r, SLOTS, DT_F32), .residual = slot(r, SLOTS, DT_F32)};
    float *sums = r->host + SLOTS * VALUES;
    memset(sums, 0, BYTES);
    TRY(be_vulkan.transfer(r->device, BE_TO_DEVICE, r->buffer, SLOTS * BYTES, sums, BYTES, &err));
    for (int turn = 0; turn < turns; turn++) {
        int s = turn % SLOTS;
        TRY(be_vulkan.wait(r->device, s, &err));
        for (int i = 0; i < VALUES; i++)
            r->host[s * VALUES + i] = (float)(turn + i);
        TRY(be_vulkan.upload(r->device, r->buffer, (int64_t)s * BYTES, r->host + s * VALUES, BYTES, SLOTS + s,
                             s, &err));
        TRY(be_vulkan.await(r->device, s, &err));
        add.x = slot(r, s, DT_F32);
        TRY(be_vulkan.run(r->device, &add, NULL, 1, &err));
        TRY(be_vulkan.mark(r->device, SLOTS + s, &err));
    }
    TRY(read_back(r, SLOTS));
    for (int i = 0; i < VALUES; i++)
        assert_int_equal((int)sums[i], turns * (turns - 1) / 2 + turns * i);
    return GESSO_OK;
}

/* ---- Tests ---- */

static void needs_device(void)
{
    memset(&fault, 0, sizeof fault);
    if (watch_has_device())
        return;
    assert_false(watch_is_required());
    skip();
}

static void assert_absent(PFN_vkGetInstanceProcAddr loader, const char *words)
{
    be_info info;
    be_device *device;
    gesso_error why = {0};
    fault.calls = 0;
    assert_int_equal(vk_list(loader, &info, 1, &why), 0);
    assert_non_null(strstr(why.message, words));
    fault.calls = 0;
    assert_int_equal(vk_open(loader, 0, &options, &device, &err), GESSO_UNSUPPORTED);
    assert_string_equal(err.message, why.message);
    memset(&fault, 0, sizeof fault);
}

static void test_what_is_missing_is_named(void **state)
{
    (void)state;
    assert_absent(NULL, "loader is not installed");
    fault.fail_at = 1, fault.result = VK_ERROR_INCOMPATIBLE_DRIVER;
    assert_absent(faulty_loader, "no Vulkan driver");
    needs_device();
    fault.no_devices = true;
    assert_absent(faulty_loader, "found no device");
    fault.missing_function = "vkWaitSemaphores";
    assert_absent(faulty_loader, "lacks vkWaitSemaphores");
    fault.no_addresses = true;
    assert_absent(faulty_loader, "lacks bufferDeviceAddress");
    fault.old_version = true;
    assert_absent(faulty_loader, "has Vulkan 1.1, and 1.2 is needed");
    be_device *device;
    assert_int_equal(be_vulkan.open(99, &options, &device, &err), GESSO_BAD_ARGUMENT);
}

static void test_streaming_takes_no_memory(void **state)
{
    (void)state;
    needs_device();
    rig r;
    assert_ok(rig_open(&r), err);
    long long requests = heap.requests;
    assert_ok(stream(&r, 2 * QUEUE_BATCHES + 3), err);
    assert_int_equal(heap.requests, requests);
    rig_close(&r);
}

/* The job either fails or gives the right sums; and the one after it always works. */
static void test_each_call_may_fail(void **state)
{
    (void)state;
    needs_device();
    int failed_jobs = 0;
    for (int at = 1;; at++) {
        fault.calls = 0, fault.fail_at = at;
        fault.result = at % 2 ? VK_ERROR_DEVICE_LOST : VK_ERROR_OUT_OF_HOST_MEMORY;
        rig r;
        err = (gesso_error){0};
        gesso_status status = rig_open(&r);
        if (status == GESSO_OK && (status = stream(&r, 1)) != GESSO_OK) {
            assert_int_equal(status, GESSO_DEVICE_ERROR);
            assert_int_equal(be_vulkan.mark(r.device, 0, &err), GESSO_DEVICE_ERROR);
        }
        bool reached = fault.calls >= at;
        rig_close(&r);
        failed_jobs += status != GESSO_OK;
        if (status != GESSO_OK && !strstr(err.message, at % 2 ? "device was lost" : "out of host memory"))
            fail_msg("call %d: %s", at, err.message);
        assert_int_equal(status != GESSO_OK, reached);
        if (fault.calls < at)
            break;
    }
    assert_true(failed_jobs >= 30);
}

static void test_limits_are_refusals(void **state)
{
    (void)state;
    needs_device();
    rig r;
    assert_ok(rig_open(&r), err);
    void *buffer;
    const be_info *info = &r.device->info;
    assert_in_range(info->max_buffer_bytes, 128 * MIB, 1024 * MIB);
    assert_in_range(be_vulkan.free_bytes(r.device), 1, info->total_bytes);
    assert_int_equal(be_vulkan.reserve(r.device, info->max_buffer_bytes + 1, &buffer, &err), GESSO_NO_MEMORY);
    ((vk_device *)r.device)->adapter.properties.limits.maxMemoryAllocationCount = 3;
    assert_ok(be_vulkan.reserve(r.device, 256, &buffer, &err), err);
    assert_int_equal(be_vulkan.reserve(r.device, 256, &(void *){0}, &err), GESSO_NO_MEMORY);
    be_vulkan.release(r.device, buffer, 256);
    fault.fail_at = fault.calls + 1, fault.result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
    assert_int_equal(be_vulkan.reserve(r.device, 256, &buffer, &err), GESSO_NO_MEMORY);
    assert_ok(be_vulkan.reserve(r.device, 256, &buffer, &err), err);
    assert_int_equal(be_vulkan.transfer(r.device, BE_TO_DEVICE, buffer, 1, r.host, 256, &err),
                     GESSO_BAD_ARGUMENT);
    assert_int_equal(be_vulkan.transfer(r.device, BE_TO_DEVICE, buffer, 0, &err, 256, &err),
                     GESSO_BAD_ARGUMENT);
    be_vulkan.release(r.device, buffer, 256);
    assert_ok(stream(&r, 2), err);
    rig_close(&r);
}

static void test_long_ops_are_cut_by_time(void **state)
{
    (void)state;
    needs_device();
    rig r;
    assert_ok(rig_open(&r), err);
    vk_device *d = (vk_device *)r.device;
    double slow = 4 * 3.0 * WORK_PER_BYTE * BYTES; /* a quarter of a second for one sum */
    VkQueryPool timestamps = d->timestamps;
    d->work_per_second = slow, d->timestamps = VK_NULL_HANDLE;
    assert_ok(stream(&r, 1), err);
    assert_in_range(d->main.submitted, 10, 20);

    d->timestamps = timestamps;
    assert_ok(stream(&r, 4), err);
    assert_true(!timestamps || d->work_per_second > 4 * slow);
    rig_close(&r);
}

static vk_adapter adapter_with(uint32_t vendor, const VkQueueFlags *families)
{
    vk_api vk;
    vk_adapter adapters[VK_MOST_ADAPTERS];
    int count;
    fault.vendor = vendor, fault.families = families;
    assert_ok(vk_api_open(faulty_loader, &vk, &err), err);
    assert_ok(vk_find_adapters(&vk, NULL, adapters, &count, &err), err);
    vk_api_close(&vk);
    return adapters[0];
}

static void test_queues_leave_room_for_a_desktop_and_for_uploads(void **state)
{
    (void)state;
    needs_device();
    const VkQueueFlags copies = VK_QUEUE_TRANSFER_BIT | VK_QUEUE_SPARSE_BINDING_BIT,
                       computes = copies | VK_QUEUE_COMPUTE_BIT, draws = computes | VK_QUEUE_GRAPHICS_BIT;
    const struct {
        uint32_t vendor;
        VkQueueFlags families[4];
        uint32_t main_family, copy_family, copy_queue;
    } cards[] = {
        {VENDOR_AMD, {draws, computes, VK_QUEUE_SPARSE_BINDING_BIT}, 1, 1, 1}, /* RADV */
        {VENDOR_AMD, {draws, computes, copies}, 1, 2, 0},
        {VENDOR_AMD, {draws}, 0, 0, 0},
        {VENDOR_NVIDIA, {draws, copies, computes}, 0, 1, 0},
    };
    for (size_t i = 0; i < COUNT(cards); i++) {
        vk_adapter a = adapter_with(cards[i].vendor, cards[i].families);
        assert_int_equal(a.main_family, cards[i].main_family);
        assert_int_equal(a.copy_family, cards[i].copy_family);
        assert_int_equal(a.copy_queue, cards[i].copy_queue);
    }
}

static void test_copies_are_submitted_every_256_mib(void **state)
{
    (void)state;
    needs_device();
    rig r;
    assert_ok(rig_open(&r), err);
    vk_device *d = (vk_device *)r.device;
    d->work_per_second = 1e15;
    void *buffer, *host;
    assert_ok(be_vulkan.reserve(r.device, 32 * MIB, &buffer, &err), err);
    assert_ok(be_vulkan.reserve_staging(r.device, 32 * MIB, &host, &err), err);
    for (int i = 0; i < 17; i++)
        assert_ok(be_vulkan.transfer(r.device, BE_TO_DEVICE, buffer, 0, host, 32 * MIB, &err), err);
    assert_int_equal(d->main.submitted, 2);
    be_vulkan.release(r.device, buffer, 32 * MIB);
    rig_close(&r);
}

/* As from a driver whose device was reset. */
static VKAPI_ATTR VkResult VKAPI_CALL never_ready(VkDevice device, VkQueryPool queries, uint32_t first,
                                                  uint32_t count, size_t bytes, void *data,
                                                  VkDeviceSize stride, VkQueryResultFlags flags)
{
    (void)device, (void)queries, (void)first, (void)count, (void)stride;
    assert_false(flags & VK_QUERY_RESULT_WAIT_BIT);
    memset(data, 1, bytes / 2);
    function_called();
    return VK_NOT_READY;
}

static void test_missing_timestamps_are_not_awaited(void **state)
{
    (void)state;
    needs_device();
    rig r;
    assert_ok(rig_open(&r), err);
    vk_device *d = (vk_device *)r.device;
    double speed = d->work_per_second;
    d->vk.GetQueryPoolResults = never_ready;
    expect_function_call_any(never_ready);
    assert_ok(stream(&r, 3), err);
    assert_true(d->work_per_second == speed);
    rig_close(&r);
}

static void write_number(const char *folder, const char *name, int64_t number)
{
    char path[128], text[32];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    int length = snprintf(text, sizeof text, "%lld\n", (long long)number);
    assert_ok(file_replace(path, text, length, &err), err);
}

/* Other programs take and free memory meanwhile, so the mock's numbers are far larger than any RAM. */
static void test_an_integrated_gpu_has_the_available_ram_and_its_carve_out(void **state)
{
    (void)state;
    needs_device();
    const int64_t vast = (int64_t)1 << 50, ram = os_total_bytes();
    rig r;
    assert_ok(rig_open(&r), err);
    vk_adapter *a = &((vk_device *)r.device)->adapter;
    a->has_budget = true, a->heaps = 1, fault.budget_bytes = (VkDeviceSize)(8 * vast);
    a->info.gpu_class = BE_DISCRETE;
    assert_int_equal(be_vulkan.free_bytes(r.device), 8 * vast);

    a->info.gpu_class = BE_INTEGRATED, a->driver = VK_DRIVER_ID_MESA_RADV;
    strcpy(a->kernel_folder, "/tmp/gesso-vulkan-XXXXXX");
    assert_non_null(mkdtemp(a->kernel_folder));
    assert_in_range(be_vulkan.free_bytes(r.device), 1, ram);
    write_number(a->kernel_folder, "mem_info_vram_total", 3 * vast);
    write_number(a->kernel_folder, "mem_info_vram_used", vast);
    assert_in_range(be_vulkan.free_bytes(r.device), 2 * vast + 1, 2 * vast + ram);
    fault.budget_bytes = (VkDeviceSize)vast;
    assert_int_equal(be_vulkan.free_bytes(r.device), vast);

    mem_arena arena = {.heap = &heap};
    remove(file_inside(&arena, a->kernel_folder, "mem_info_vram_total"));
    remove(file_inside(&arena, a->kernel_folder, "mem_info_vram_used"));
    assert_int_equal(remove(a->kernel_folder), 0);
    mem_arena_clear(&arena);
    rig_close(&r);
}

/* Every bit pattern, in place and unprepared, as weights are converted. */
static void test_conversions_round_to_even(void **state)
{
    (void)state;
    needs_device();
    rig r;
    assert_ok(rig_open(&r), err);
    uint16_t *bits = (uint16_t *)r.host;
    for (dtype from = DT_F16; from <= DT_BF16; from++) {
        dtype to = from == DT_F16 ? DT_BF16 : DT_F16;
        for (int i = 0; i < VALUES; i++)
            bits[i] = (uint16_t)i;
        assert_ok(be_vulkan.transfer(r.device, BE_TO_DEVICE, r.buffer, 0, bits, BYTES, &err), err);
        assert_ok(be_vulkan.run(r.device, &(op){OP_MAP, .out = slot(&r, 0, to), .x = slot(&r, 0, from)}, NULL,
                                1, &err),
                  err);
        assert_ok(read_back(&r, 0), err);
        for (int i = 0; i < VALUES; i++) {
            uint16_t given = (uint16_t)i, rounded;
            float value, want, got;
            dt_decode(from, &given, &value, 1);
            dt_encode(to, &value, &rounded, 1);
            dt_decode(to, &rounded, &want, 1);
            dt_decode(to, &bits[i], &got, 1);
            /* Vulkan lets a driver round f16's subnormal numbers either way. */
            float slack = to == DT_F16 && fabsf(value) < 0x1p-14F ? 0x1p-24F : 0;
            assert_true(isnan(want) ? isnan(got) : got == want || fabsf(got - want) <= slack);
        }
    }
    rig_close(&r);
}

/* Opens and closes the device, and gives the size of the cache that it started from. */
static size_t cached_bytes(void)
{
    rig r;
    assert_ok(rig_open(&r), err);
    rig_close(&r);
    return fault.cache_bytes;
}

static void test_cache_is_kept_and_distrusted(void **state)
{
    (void)state;
    needs_device();
    char root[] = "/tmp/gesso-vulkan-XXXXXX";
    assert_non_null(mkdtemp(root));
    setenv("XDG_CACHE_HOME", root, 1);
    assert_int_equal(cached_bytes(), 0);
    size_t bytes = cached_bytes();
    assert_true(bytes > 0);

    mem_arena arena = {.heap = &heap};
    const char **paths, *folder = file_inside(&arena, root, "gesso");
    size_t count;
    assert_ok(file_list(&arena, folder, &paths, &count, &err), err);
    assert_int_equal(count, 1);
    FILE *file = fopen(paths[0], "r+b");
    assert_non_null(file);
    fseek(file, -1, SEEK_END);
    int last = fgetc(file);
    fseek(file, -1, SEEK_END);
    fputc(last ^ 1, file);
    fclose(file);
    assert_int_equal(cached_bytes(), 0);
    assert_true(cached_bytes() > 0);
    assert_int_equal(truncate(paths[0], 5), 0);
    assert_int_equal(cached_bytes(), 0);

    setenv("XDG_CACHE_HOME", paths[0], 1); /* a file, in which no folder can be made */
    assert_int_equal(cached_bytes(), 0);
    assert_int_equal(cached_bytes(), 0);
    remove(paths[0]);
    remove(folder);
    remove(root); /* unless the driver has put a cache of its own there */
    mem_arena_clear(&arena);
}

/* ---- Trials, by a clock that finds one tile quick ---- */

static const vk_device *timed;
static vk_tile quick_tile;
static int clock_readings;

static double biased_clock(void)
{
    static double now;
    clock_readings++;
    return now += memcmp(&timed->tuning.large[PATH_PLAIN], &quick_tile, sizeof quick_tile) == 0 ? 0.2 : 0.3;
}

static int trials_done, trials_total;

static void note_trials(void *user, int done, int total)
{
    (void)user;
    assert_in_range(done, trials_done, total);
    trials_done = done, trials_total = total;
}

/* Gives the tile that the device then has, and in `bits` a hash of the product. */
static vk_tile prepare_large_product(double least_trial_flops, uint64_t *bits)
{
    rig r;
    assert_ok(rig_open(&r), err);
    vk_device *d = (vk_device *)r.device;
    d->adapter.matrix.m = 0, d->clock = biased_clock, timed = d;
    d->tuning.least_large_tiles = 1, d->tuning.least_trial_flops = least_trial_flops;
    d->base.on_trials = note_trials, trials_done = trials_total = 0;
    uint16_t *halves = (uint16_t *)r.host;
    for (uint32_t i = 0; i < 4 * VALUES; i++)
        halves[i] = (uint16_t)(0x3000 | (i * 2654435761U >> 16 & 0x87FF));
    op o = {OP_LINEAR, .out = slot(&r, 2, DT_F32), .x = slot(&r, 0, DT_F16), .weight = slot(&r, 1, DT_F16)};
    assert_ok(be_vulkan.prepare(r.device, &o, 1, &(void *){0}, &err), err);
    assert_ok(be_vulkan.transfer(r.device, BE_TO_DEVICE, r.buffer, 0, r.host, 2 * BYTES, &err), err);
    assert_ok(be_vulkan.run(r.device, &o, NULL, 1, &err), err);
    assert_ok(read_back(&r, 2), err);
    *bits = util_hash(0, r.host + 2 * VALUES, BYTES);
    vk_tile tile = d->tuning.large[PATH_PLAIN];
    rig_close(&r);
    return tile;
}

static void test_the_quickest_tile_is_found_once_and_changes_no_bit(void **state)
{
    (void)state;
    needs_device();
    char root[] = "/tmp/gesso-vulkan-XXXXXX";
    assert_non_null(mkdtemp(root));
    setenv("XDG_CACHE_HOME", root, 1);
    vk_adapter a = adapter_with(0, NULL);
    vk_tile tiles[MOST_TRIAL_TILES];
    int count = vk_trial_tiles(&a, PATH_PLAIN, false, tiles);
    assert_true(count >= 4);
    quick_tile = tiles[count - 1];

    uint64_t usual_bits, bits;
    vk_tile tile = prepare_large_product(INFINITY, &usual_bits);
    assert_memory_equal(&tile, tiles, sizeof tile);
    for (int run = 0; run < 2; run++) {
        clock_readings = 0;
        tile = prepare_large_product(0, &bits);
        assert_memory_equal(&tile, &quick_tile, sizeof tile);
        assert_int_equal(clock_readings > 0, run == 0);
        assert_int_equal(trials_total > 0, run == 0);
        assert_int_equal(trials_done, trials_total);
        assert_int_equal(bits, usual_bits);
    }

    mem_arena arena = {.heap = &heap};
    const char **paths, *folder = file_inside(&arena, root, "gesso");
    size_t files;
    assert_ok(file_list(&arena, folder, &paths, &files, &err), err);
    for (size_t i = 0; i < files; i++)
        assert_int_equal(truncate(paths[i], 5), 0);
    tile = prepare_large_product(INFINITY, &bits);
    assert_memory_equal(&tile, tiles, sizeof tile);
    for (size_t i = 0; i < files; i++)
        remove(paths[i]);
    remove(folder);
    remove(root);
    mem_arena_clear(&arena);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_what_is_missing_is_named),
        cmocka_unit_test(test_streaming_takes_no_memory),
        cmocka_unit_test(test_limits_are_refusals),
        cmocka_unit_test(test_long_ops_are_cut_by_time),
        cmocka_unit_test(test_conversions_round_to_even),
        cmocka_unit_test(test_each_call_may_fail),
        cmocka_unit_test(test_cache_is_kept_and_distrusted),
        cmocka_unit_test(test_the_quickest_tile_is_found_once_and_changes_no_bit),
        cmocka_unit_test(test_queues_leave_room_for_a_desktop_and_for_uploads),
        cmocka_unit_test(test_copies_are_submitted_every_256_mib),
        cmocka_unit_test(test_missing_timestamps_are_not_awaited),
        cmocka_unit_test(test_an_integrated_gpu_has_the_available_ram_and_its_carve_out),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
