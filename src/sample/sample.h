/* Schedules, samplers and noise for flow models: x = (1 - sigma) image + sigma noise, with sigma falling
 * from at most 1 to 0. The model returns the velocity, noise - image.
 *
 * For a diffusion model x = image + sigma noise, with sigma falling from far above 1, and the velocity is the
 * noise. */
#ifndef GESSO_SAMPLE_SAMPLE_H
#define GESSO_SAMPLE_SAMPLE_H

#include "base/error.h"
#include "base/memory.h"
#include "sample/tuning.h"

/* The accepted names, for index 0, 1, ...; NULL past the last. */
const char *smp_sampler_name(int index);
const char *smp_scheduler_name(int index);
const char *smp_rng_name(int index);

/* As gesso_resolve_sampling. */
gesso_status smp_resolve_names(const char **sampler, const char **scheduler, bool diffusion,
                               gesso_error *err);

typedef struct smp_schedule {
    const char *name;
    int steps;                /* 1 to 10000 */
    double shift;             /* the model's s in sigma = s t / (1 + (s - 1) t); from 1e-3 to 1e3 */
    int64_t image_tokens;     /* (width / 16) (height / 16), for schedules that depend on the size */
    const smp_tuning *tuning; /* or NULL */

    /* A diffusion model's sigma at each of 1000 timesteps, rising; it has no shift. NULL for a flow. */
    const float *levels;
    const float *aligned_steps; /* its own table of 11 for `ays`, or NULL */

    const char *sampler; /* or NULL. Some take the schedule for one more step, less its lowest level */
} smp_schedule;

/* How many steps the schedule has: `steps`, but for ddim_uniform, whose stride decides. */
int smp_schedule_steps(const smp_schedule *schedule);

/* Writes that many + 1 finite sigmas that never rise, for a flow from at most 1, the last and only the last
 * 0. */
gesso_status smp_sigmas(const smp_schedule *schedule, float *sigmas, gesso_error *err);

/* The quantile of the distribution that the scheduler `beta` follows. */
double smp_beta_quantile(double share);

/* How many of a schedule's last steps run at a strength from 0 to 1: floor(steps * strength) + 1, or all. */
int smp_steps_at(int steps, float strength);

/* The same where the strength is the noise level to start from: the steps at or below it, and at least one.
 */
int smp_steps_below(const float *sigmas, int steps, float level);

/* The length of the schedule of which about `steps` run at this strength. */
int smp_steps_for(int steps, float strength);

/* Checks steps + 1 sigmas. */
gesso_status smp_check_sigmas(const float *sigmas, int steps, bool diffusion, gesso_error *err);

typedef struct smp_options {
    const char *sampler;
    const float *sigmas; /* as smp_sigmas writes them; copied */
    int steps;
    int64_t count; /* values in the latent, a multiple of 4 */
    float cfg_scale;
    float eta; /* NaN for the sampler's own */
    uint64_t seed;
    const char *rng, *sampler_rng; /* the second may be NULL */
    const smp_tuning *tuning;      /* or NULL */
    bool diffusion;

    /* Above 0, the first noise is mixed with another seed's. The latent's shape is then needed. */
    float variation_strength;
    int height, width; /* of one channel */
} smp_options;

/* The caller drives a sampler. Only smp_create allocates.
 *
 *     smp_start(s);
 *     for (int i = 0; i < smp_evaluations(s); i++) {
 *         start the model on smp_latent(s) at smp_evaluation_sigmas(s)[i];
 *         smp_prepare(s);
 *         wait for the model;
 *         steps_done = smp_advance(s, conditional, unconditional);
 *     }
 *     the result is smp_latent(s)
 */
typedef struct smp smp;

gesso_status smp_create(mem_heap *heap, const smp_options *options, smp **result, gesso_error *err);
void smp_destroy(smp *s);

float smp_eta(const smp *s); /* the value in force */

/* Whether smp_advance needs the velocity for the negative prompt. */
bool smp_is_guided(const smp *s);

/* Whether this sampler will need it, at this scale. */
bool smp_reads_negative(const char *sampler, float cfg_scale);

int64_t smp_bytes(const smp *s); /* that it holds */

int smp_evaluations(const smp *s);
bool smp_ends_step(const smp *s, int evaluation);
const float *smp_evaluation_sigmas(const smp *s);

/* Seeds the generators and draws the first latent. It may be called again, to repeat the run. */
void smp_start(smp *s);
const float *smp_latent(const smp *s);

/* A run can stop between two steps, and another sampler with the same options can go on with it. The state is
 * the latent, followed by what a multistep method remembers. smp_resume follows smp_start_from. */
int64_t smp_state_count(const smp *s);
void smp_save_state(const smp *s, float *state);
void smp_resume(smp *s, int steps_done, const float *state);

/* The same, with `image` under the noise. Unless `mask` is NULL, each of the model's estimates becomes
 * mask * estimate + (1 - mask) * image. Both have a value for each of the latent's, and must last the run. */
void smp_start_from(smp *s, const float *image, const float *mask);

/* Starts from a latent that has its noise already. The seed is then only for the noise of later steps. */
void smp_start_at(smp *s, const float *latent);

/* For the runs that start from here on. */
void smp_set_seed(smp *s, uint64_t seed);
void smp_set_variation_seed(smp *s, uint64_t seed);

/* Before smp_advance, with the same velocities: the image that they point to. */
void smp_estimate(const smp *s, const float *conditional, const float *unconditional, float *estimate);

/* Draws any noise that the next smp_advance needs, so that this overlaps the device's work. */
void smp_prepare(smp *s);

/* Takes the velocities at smp_latent, and returns how many whole steps are done. */
int smp_advance(smp *s, const float *conditional, const float *unconditional);

#endif
