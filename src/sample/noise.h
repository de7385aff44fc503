/* Standard normal noise that repeats other programs' generators, so that a seed keeps its picture. */
#ifndef GESSO_SAMPLE_NOISE_H
#define GESSO_SAMPLE_NOISE_H

#include <stdint.h>

/* In the order of smp_rng_name. */
typedef enum noise_kind { NOISE_CUDA, NOISE_CPU, NOISE_STD_DEFAULT } noise_kind;

enum {
    NOISE_GROUP = 4, /* every draw is a multiple of this many values */
    NOISE_TWISTER_WORDS = 624
};

typedef struct noise_source {
    noise_kind kind;
    uint64_t seed;
    uint32_t draws;  /* cuda: how many were made, which is all its state */
    uint32_t lehmer; /* std_default */
    int twister_used;
    uint32_t twister[NOISE_TWISTER_WORDS]; /* cpu */
} noise_source;

void noise_seed(noise_source *source, noise_kind kind, uint64_t seed);
void noise_draw(noise_source *source, float *values, int64_t count);

/* Draw number `draw` of the cuda generator, without the ones before it. */
void noise_philox(uint64_t seed, uint32_t draw, float *values, int64_t count);

/* Moves `values` towards `other` by A1111's slerp, which takes each column of each channel as a vector. Both
 * are [count / (height * width), height, width]. */
void noise_vary(float *values, const float *other, int64_t count, int height, int width, float strength);

#endif
