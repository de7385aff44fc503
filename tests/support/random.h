/* Seeded choices for property tests: SplitMix64 (Steele, Lea and Flood, 2014). */
#ifndef GESSO_TESTS_RANDOM_H
#define GESSO_TESTS_RANDOM_H

#include <stdbool.h>
#include <stdint.h>

/* Both ends are included. */
static inline int64_t random_between(uint64_t *state, int64_t low, int64_t high)
{
    uint64_t z = *state += 0x9E3779B97F4A7C15U;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
    return low + (int64_t)((z ^ (z >> 31)) % (uint64_t)(high - low + 1));
}

static inline bool random_chance(uint64_t *state, int one_in)
{
    return random_between(state, 1, one_in) == 1;
}

/* From -1 to 1. */
static inline float random_value(uint64_t *state)
{
    return (float)random_between(state, -(1 << 20), 1 << 20) * 0x1p-20F;
}

#endif
