/* An engine on the fake GPU or the CPU, with a request and its latest job. */
#ifndef GESSO_TESTS_RIG_H
#define GESSO_TESTS_RIG_H

#include "engine/engine.h"
#include "support/fake_gpu.h"
#include "support/unit.h"

typedef struct rig {
    fake_gpu gpu;
    gesso_engine_options options;
    gesso_engine *engine;
    gesso_request request;
    gesso_job *job;
    gesso_error err;
} rig;

/* The decoder's output, before it is rounded to 8 bits. */
typedef struct picture {
    size_t count;
    float values[128 * 128 * 3];
} picture;

extern const char *const rig_families[3];

/* The folder that tests/e2e/tiny_models.py wrote for a family. It lasts until the next call. */
const char *rig_tiny_model(const char *family);

/* One thread, in f32, on a roomy fake GPU. Change what you need, then open it. */
rig rig_for(const char *path);

/* Also sets the request: 16 x 16 pixels in 2 steps, without guidance. */
gesso_status rig_try_open(rig *r, long long fail_at);
void rig_open(rig *r);

/* Checks that the device was used by its rules, and that nothing is left on it. */
void rig_close(rig *r);

/* Each replaces the job by one for the request as it is now; the last two run it. */
gesso_status rig_create(rig *r);
gesso_status rig_try_draw(rig *r);
void rig_draw(rig *r, picture *result);

/* What a job of this size would need, on a rig that is not open. The CPU's scratch differs between machines,
 * so tests derive their budgets from this. */
run_layout rig_measure(rig r, int width, int height);

/* Of the job that ran last. */
void rig_read(const gesso_job *job, picture *result);

/* The largest difference; infinity if the sizes differ or a value is not a number. */
double rig_distance(const float *a, const float *b, size_t count);
double picture_distance(const picture *a, const picture *b);

/* Plans with different cuts sum in different orders. This is a fortieth of an 8-bit level. */
#define ROUNDING 2e-4

#endif
