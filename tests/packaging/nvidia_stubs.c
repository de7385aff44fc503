/* Every function that Gesso takes from NVIDIA's libraries succeeds and does nothing, unless nvidia.c has it.
 */
#include "backends/cuda/libraries.h"

#define QUOTED(text) #text
#define STUB(result, name, ...)                                        \
    __attribute__((weak)) int stub_##name(void) __asm__(QUOTED(name)); \
    int stub_##name(void)                                              \
    {                                                                  \
        return 0;                                                      \
    }

CUDA_DRIVER_FUNCTIONS(STUB)
CUDA_BLAS_FUNCTIONS(STUB)
CUDA_DNN_FUNCTIONS(STUB)
