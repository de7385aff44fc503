#ifndef GESSO_TESTS_FUZZ_WEIGHTS_H
#define GESSO_TESTS_FUZZ_WEIGHTS_H

#include "fuzz.h"

/* Opens the bytes in memory and as an unmapped file, reads every tensor, and holds both to
 * formats/checkpoint.h and to each other. */
bool fuzz_weights(const uint8_t *data, size_t bytes);

/* Opens them as an index of the shards in the folder. */
bool fuzz_index(const uint8_t *data, size_t bytes);

#endif
