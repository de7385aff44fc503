/* The ways to open the CPU back end that give each level which this processor has. */
#ifndef GESSO_TESTS_CPU_LEVELS_H
#define GESSO_TESTS_CPU_LEVELS_H

#include "backends/cpu/kernels.h"
#include "base/util.h"

/* Returns the `without` of the index'th level, the best first, or NULL after the last. */
static inline const char *level_without(int index)
{
    static const char *const features[] = {"", "amx", "bf16", "vnni", "avx512", "avx2", "avx", "avx,neon"};
    for (size_t i = 0; i < COUNT(features); i++) {
        bool is_new = i == 0 || cpu_choose_kernels(features[i]) != cpu_choose_kernels(features[i - 1]);
        if (is_new && index-- == 0)
            return features[i];
    }
    return NULL;
}

#endif
