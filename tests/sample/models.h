/* Small analytic models, and the loop that drives a sampler with them. */
#ifndef GESSO_TESTS_SAMPLE_MODELS_H
#define GESSO_TESTS_SAMPLE_MODELS_H

#include "sample/sample.h"

typedef void model(const float *latent, int64_t count, double sigma, double prompt, float *velocity);

/* Not linear, and different for each prompt. tools/make_sample_fixtures.py has the same. */
model wavy_model;

/* The exact velocity when the image's values are independent normals. It ignores the prompt. */
model gaussian_model;
#define GAUSSIAN_MEAN 0.7
#define GAUSSIAN_DEVIATION 0.6

/* The deviation of that flow's latent at `sigma`; its mean is (1 - sigma) GAUSSIAN_MEAN. */
double gaussian_deviation(double sigma);

/* 16 values, guidance 2.5, the sampler's own eta, and torch's noise for seed 42. */
smp_options usual_options(const char *sampler, const float *sigmas, int steps);

/* Runs from the start until `steps` are done, and checks what the header promises on the way. */
void drive(smp *s, int64_t count, model *velocity, int steps);

/* Creates a sampler, drives it with its heap locked, and copies the latent out. */
void sample(const smp_options *options, model *velocity, int steps, float *latent);

/* Infinite if a value is not finite. */
double largest_difference(const float *a, const float *b, int64_t count);

#endif
