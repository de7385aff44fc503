/* An input is a PyTorch file: a zip archive, or a stream of pickles. */
#include "weights.h"

bool fuzz_target(const uint8_t *data, size_t bytes)
{
    return bytes > 0 && (data[0] == 'P' || data[0] == 0x80) && fuzz_weights(data, bytes);
}
