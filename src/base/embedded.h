/* Files packed into the binary by gesso_embed() of cmake/Gesso.cmake. */
#ifndef GESSO_BASE_EMBEDDED_H
#define GESSO_BASE_EMBEDDED_H

#include <stdint.h>

/* Declares `name`, aligned to 64 bytes and followed by a zero byte, and its length `name_bytes`. */
#define EMBEDDED(name)           \
    extern const uint8_t name[]; \
    extern const int64_t name##_bytes

#endif
