/* A loader for vk_open that adds the validation layer, with its checks of synchronisation, where that is
 * installed. If GESSO_TEST_VULKAN is set, as in CI, a missing layer or device fails the tests rather than
 * skipping them. */
#ifndef GESSO_TESTS_VULKAN_WATCH_H
#define GESSO_TESTS_VULKAN_WATCH_H

#include "backends/vulkan/device.h"

VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL watching_loader(VkInstance instance, const char *name);

/* The layer's warnings and errors since the last call. It prints them, too. */
int watch_complaints(void);

bool watch_is_required(void);

/* Whether there is a device; prints why not. */
bool watch_has_device(void);

#endif
