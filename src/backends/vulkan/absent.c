/* The Vulkan back end of a build that has none: it lists no device, and says why. */
#include "backends/backend.h"

#define WHY "this build has no Vulkan support (the Vulkan 1.3 headers, libvulkan-dev, were not found)"

static int list_none(be_info *devices, int capacity, gesso_error *why)
{
    (void)devices, (void)capacity;
    err_set(why, GESSO_UNSUPPORTED, WHY);
    return 0;
}

static gesso_status open_none(int index, const be_options *options, be_device **device, gesso_error *err)
{
    (void)index, (void)options;
    *device = NULL;
    return err_fail(err, GESSO_UNSUPPORTED, WHY);
}

const backend be_vulkan = {.list = list_none, .open = open_none};
