/* For the CUDA tests. A test's name, or a pattern with *, as the program's argument runs only that. */
#ifndef GESSO_TESTS_CUDA_GPU_H
#define GESSO_TESTS_CUDA_GPU_H

#include "backends/backend.h"
#include "support/unit.h"

static inline void skip_without_gpu(void)
{
    be_info info;
    if (be_cuda.list(&info, 1, NULL) == 0) {
        skip();
        abort(); /* cmocka has left by longjmp */
    }
}

#endif
