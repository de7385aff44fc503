/* Lossy: some of the model's passes are left out, and their answers are guessed from earlier ones.
 *
 *     reuse_start(r);
 *     for each pass:
 *         if (!reuse_guess(r, at, velocities)) {
 *             run the model;
 *             reuse_learn(r, at, velocities);
 *         }
 */
#ifndef GESSO_SAMPLE_REUSE_H
#define GESSO_SAMPLE_REUSE_H

#include "base/error.h"
#include "base/memory.h"

const char *reuse_mode_name(int index);

typedef struct reuse_options {
    const char *mode; /* NULL for none */
    const char *args; /* "key=value,...", or NULL; must outlive the result */
    int steps, branches;
    int64_t count;  /* values in the latent */
    bool diffusion; /* as in smp_options */
} reuse_options;

/* What a pass of the model is asked. */
typedef struct reuse_point {
    int step;
    float sigma;
    const float *latent;
} reuse_point;

typedef struct reuse reuse;

/* The result is NULL without a mode, and the other functions accept that. */
gesso_status reuse_create(mem_arena *memory, reuse_options options, reuse **result, gesso_error *err);
void reuse_start(reuse *r);

/* Whether the pass is left out. If so, each branch's velocity is written. */
bool reuse_guess(reuse *r, reuse_point at, float *const *velocities);
void reuse_learn(reuse *r, reuse_point at, float *const *velocities);

#endif
