/* Memory that starts at a multiple of 256, and whose end the sanitisers watch. */
#ifndef GESSO_TESTS_ALIGNED_H
#define GESSO_TESTS_ALIGNED_H

#include <stdlib.h>

#ifdef _WIN32
#include <malloc.h>
#define aligned_take(bytes) _aligned_malloc(bytes, 256)
#define aligned_free _aligned_free
#else
static inline void *aligned_take(size_t bytes)
{
    void *memory;
    return posix_memalign(&memory, 256, bytes) == 0 ? memory : NULL;
}
#define aligned_free free
#endif

#endif
