/* An input is a GGUF file. */
#include <string.h>

#include "weights.h"

bool fuzz_target(const uint8_t *data, size_t bytes)
{
    return bytes >= 4 && memcmp(data, "GGUF", 4) == 0 && fuzz_weights(data, bytes);
}
