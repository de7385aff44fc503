/* Noise from one Brownian path over sigma, so that a seed gives a like picture at any number of steps. */
#ifndef GESSO_SAMPLE_BROWNIAN_H
#define GESSO_SAMPLE_BROWNIAN_H

#include "sample/noise.h"

enum { BROWNIAN_BUFFERS = 3 };

/* The path W has W(0) = 0 and is known at both ends of [from, to]. */
typedef struct brownian {
    uint64_t seed;
    int64_t count;
    double from, to;
    float *at_from, *at_to, *before;
} brownian;

/* `buffers` holds BROWNIAN_BUFFERS * count values. */
void brownian_start(brownian *path, uint64_t seed, float *buffers, int64_t count);

/* Writes (W(sigma) - W(next)) / sqrt(sigma - next), for 0 < next < sigma <= 1. Each call's `sigma` is the
 * `next` of the call before. `detail` supplies what lies between the points that the seed fixes. */
void brownian_step(brownian *path, noise_source *detail, double sigma, double next, float *noise);

#endif
