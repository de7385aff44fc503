#include "sample/models.h"

#include <math.h>

#include "support/unit.h"

void wavy_model(const float *latent, int64_t count, double sigma, double prompt, float *velocity)
{
    for (int64_t i = 0; i < count; i++) {
        double bend = tanh(1.5 * (1 - sigma) * latent[(i + 1) % count] + prompt);
        velocity[i] = (float)(sigma * latent[i] - bend + 0.3 * sin(3 * sigma + (double)i + prompt));
    }
}

double gaussian_deviation(double sigma)
{
    return hypot((1 - sigma) * GAUSSIAN_DEVIATION, sigma);
}

void gaussian_model(const float *latent, int64_t count, double sigma, double prompt, float *velocity)
{
    (void)prompt;
    double slope = (sigma - (1 - sigma) * pow(GAUSSIAN_DEVIATION, 2)) / pow(gaussian_deviation(sigma), 2);
    for (int64_t i = 0; i < count; i++)
        velocity[i] = (float)(slope * (latent[i] - (1 - sigma) * GAUSSIAN_MEAN) - GAUSSIAN_MEAN);
}

smp_options usual_options(const char *sampler, const float *sigmas, int steps)
{
    return (smp_options){sampler,           sigmas,     steps,      .count = 16,
                         .cfg_scale = 2.5f, .eta = NAN, .seed = 42, .rng = "cpu"};
}

void drive(smp *s, int64_t count, model *velocity, int steps)
{
    float *conditional = test_malloc((size_t)count * sizeof(float));
    float *unconditional = smp_is_guided(s) ? test_malloc((size_t)count * sizeof(float)) : NULL;
    smp_start(s);
    for (int i = 0, done = 0; done < steps; i++) {
        assert_true(i < smp_evaluations(s));
        float sigma = smp_evaluation_sigmas(s)[i];
        assert_true(sigma > 0 && sigma <= fmaxf(smp_evaluation_sigmas(s)[0], 1));
        velocity(smp_latent(s), count, sigma, 0.3, conditional);
        smp_prepare(s);
        if (unconditional)
            velocity(smp_latent(s), count, sigma, -0.2, unconditional);
        int now = smp_advance(s, conditional, unconditional);
        assert_in_range(now, done, done + 1);
        done = now;
    }
    test_free(conditional);
    if (unconditional)
        test_free(unconditional);
}

void sample(const smp_options *options, model *velocity, int steps, float *latent)
{
    mem_heap heap = {0};
    gesso_error err;
    smp *s;
    assert_ok(smp_create(&heap, options, &s, &err), err);
    long long requests = heap.requests;
    heap.locked = true;
    drive(s, options->count, velocity, steps);
    assert_int_equal(heap.requests, requests);
    memcpy(latent, smp_latent(s), (size_t)options->count * sizeof(float));
    smp_destroy(s);
}

double largest_difference(const float *a, const float *b, int64_t count)
{
    double largest = 0;
    for (int64_t i = 0; i < count; i++) {
        double difference = fabs((double)a[i] - b[i]);
        largest = isfinite(difference) ? fmax(largest, difference) : INFINITY;
    }
    return largest;
}
