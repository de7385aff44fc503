#include "vulkan/watch.h"

#include <stdio.h>
#include <stdlib.h>

static const char *const layer = "VK_LAYER_KHRONOS_validation";
static atomic_int complaints;
static VkDebugUtilsMessengerEXT messenger; /* of the one instance that is in use */

#define SYSTEM(instance, name) ((PFN_##name)vk_system_loader()(instance, #name))

static VKAPI_ATTR VkBool32 VKAPI_CALL complain(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                                               VkDebugUtilsMessageTypeFlagsEXT types,
                                               const VkDebugUtilsMessengerCallbackDataEXT *data,
                                               void *context)
{
    (void)severity, (void)types, (void)context;
    complaints++;
    fprintf(stderr, "%s\n", data->pMessage);
    return VK_FALSE;
}

static VKAPI_ATTR VkResult VKAPI_CALL create_instance(const VkInstanceCreateInfo *given,
                                                      const VkAllocationCallbacks *allocator,
                                                      VkInstance *instance)
{
    const char *extensions[] = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME, VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
    VkValidationFeatureEnableEXT wanted = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
    VkValidationFeaturesEXT features = {.sType = VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT,
                                        .enabledValidationFeatureCount = 1,
                                        .pEnabledValidationFeatures = &wanted};
    VkInstanceCreateInfo info = *given;
    info.pNext = &features;
    info.enabledLayerCount = 1, info.ppEnabledLayerNames = &layer;
    info.enabledExtensionCount = COUNT(extensions), info.ppEnabledExtensionNames = extensions;
    VkResult result = SYSTEM(NULL, vkCreateInstance)(&info, allocator, instance);
    if (result == VK_ERROR_LAYER_NOT_PRESENT && watch_is_required())
        fprintf(stderr, "%s is missing\n", layer);
    else if (result == VK_ERROR_LAYER_NOT_PRESENT)
        return SYSTEM(NULL, vkCreateInstance)(given, allocator, instance);
    if (result != VK_SUCCESS)
        return result;
    VkDebugUtilsMessengerCreateInfoEXT listener = {
        .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
        .messageSeverity =
            VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
        .pfnUserCallback = complain};
    return SYSTEM(*instance, vkCreateDebugUtilsMessengerEXT)(*instance, &listener, NULL, &messenger);
}

static VKAPI_ATTR void VKAPI_CALL destroy_instance(VkInstance instance,
                                                   const VkAllocationCallbacks *allocator)
{
    if (messenger)
        SYSTEM(instance, vkDestroyDebugUtilsMessengerEXT)(instance, messenger, NULL);
    messenger = VK_NULL_HANDLE;
    SYSTEM(instance, vkDestroyInstance)(instance, allocator);
}

VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL watching_loader(VkInstance instance, const char *name)
{
    if (!vk_system_loader())
        return NULL;
    if (strcmp(name, "vkCreateInstance") == 0)
        return (PFN_vkVoidFunction)create_instance;
    if (strcmp(name, "vkDestroyInstance") == 0)
        return (PFN_vkVoidFunction)destroy_instance;
    return vk_system_loader()(instance, name);
}

int watch_complaints(void)
{
    return atomic_exchange(&complaints, 0);
}

bool watch_is_required(void)
{
    return getenv("GESSO_TEST_VULKAN") != NULL;
}

bool watch_has_device(void)
{
    be_info info;
    gesso_error why;
    if (be_vulkan.list(&info, 1, &why) == 1)
        return true;
    fprintf(stderr, "%s\n", why.message);
    return false;
}
