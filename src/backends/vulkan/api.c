#include "backends/vulkan/api.h"

#include "base/system.h"

#include <stdatomic.h>

#ifdef __SANITIZE_ADDRESS__
/* lavapipe's compiler and the validation layer leak on their own. */
const char *__lsan_default_suppressions(void)
{
    return "leak:libLLVM\nleak:libVkLayer_khronos_validation\n";
}

const char *__lsan_default_options(void)
{
    return "print_suppressions=0";
}
#endif

PFN_vkGetInstanceProcAddr vk_system_loader(void)
{
    void *library = os_library_open(OS_LIBRARY("libvulkan.so.1", "vulkan-1.dll"));
    return library ? (PFN_vkGetInstanceProcAddr)os_library_function(library, "vkGetInstanceProcAddr") : NULL;
}

gesso_status vk_status(VkResult result, const char *call, gesso_error *err)
{
    switch (result) {
    case VK_SUCCESS:
    case VK_INCOMPLETE: return GESSO_OK;
    case VK_ERROR_OUT_OF_HOST_MEMORY: return err_fail(err, GESSO_NO_MEMORY, "%s: out of host memory", call);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
        return err_fail(err, GESSO_NO_MEMORY, "%s: out of device memory", call);
    case VK_ERROR_TOO_MANY_OBJECTS:
        return err_fail(err, GESSO_NO_MEMORY, "%s: the driver allows no more objects", call);
    case VK_ERROR_DEVICE_LOST:
        return err_fail(err, GESSO_DEVICE_ERROR, "%s: the device was lost, as when its driver resets it",
                        call);
    case VK_ERROR_INITIALIZATION_FAILED:
        return err_fail(err, GESSO_DEVICE_ERROR, "%s: the driver could not start", call);
    default: return err_fail(err, GESSO_DEVICE_ERROR, "%s failed with Vulkan error %d", call, (int)result);
    }
}

gesso_status vk_api_open(PFN_vkGetInstanceProcAddr loader, vk_api *vk, gesso_error *err)
{
    *vk = (vk_api){0};
    PFN_vkCreateInstance create = loader ? (PFN_vkCreateInstance)loader(NULL, "vkCreateInstance") : NULL;
    if (!create)
        return err_fail(
            err, GESSO_UNSUPPORTED,
            "the Vulkan loader is not installed. It comes with a graphics driver, or as libvulkan1.");
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .pEngineName = "Gesso",
                                     .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pApplicationInfo = &application};
    VkInstance instance;
    VkResult result = create(&info, NULL, &instance);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
        return err_fail(err, GESSO_UNSUPPORTED,
                        "no Vulkan driver is installed. Install your card's, such as mesa-vulkan-drivers.");
    TRY(vk_status(result, "vkCreateInstance", err));
    vk->instance = instance;

    const char *missing = NULL;
#define VK_LOAD(name)                                      \
    vk->name = (PFN_vk##name)loader(instance, "vk" #name); \
    missing = vk->name ? missing : "vk" #name;
    VK_FUNCTIONS(VK_LOAD)
#undef VK_LOAD
    vk->list_matrix_shapes =
        (vk_list_matrix_shapes)loader(instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    vk->list_tensor_shapes = (vk_list_tensor_shapes)loader(
        instance, "vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV");
    if (!missing)
        return GESSO_OK;
    vk_api_close(vk);
    return err_fail(err, GESSO_UNSUPPORTED, "the Vulkan loader is older than version 1.2: it lacks %s",
                    missing);
}

void vk_keep_drivers(void)
{
    static atomic_flag is_kept = ATOMIC_FLAG_INIT;
    static vk_api keeper;
    if (!atomic_flag_test_and_set(&is_kept) && vk_api_open(vk_system_loader(), &keeper, NULL) != GESSO_OK)
        atomic_flag_clear(&is_kept);
}

void vk_api_close(vk_api *vk)
{
    /* The loader unloads a driver with its last instance, and LeakSanitizer would then report what the
     * driver's globals held. So sanitised builds keep their instances. */
#ifndef __SANITIZE_ADDRESS__
    if (vk->instance && vk->DestroyInstance)
        vk->DestroyInstance(vk->instance, NULL);
#endif
    vk->instance = NULL;
}
