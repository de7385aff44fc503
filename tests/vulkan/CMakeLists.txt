get_target_property(present gesso_vulkan GESSO_PRESENT)
if(present)
  gesso_test(vulkan_kernels SOURCES test_kernels.c watch.c USES gesso_vulkan kernel_cases)
endif()
