/* The request's `sample_args`. docs/sampling.md says what each does. */
#ifndef GESSO_SAMPLE_TUNING_H
#define GESSO_SAMPLE_TUNING_H

#include "sample/args.h"

typedef struct smp_tuning {
    args_text guidance_schedule;
    double apg_eta, apg_momentum, apg_norm_threshold, apg_norm_threshold_smoothing;
    double base_shift, max_shift;
    double alpha, beta;
    double mu, std, logsnr_min, logsnr_max;
    double gamma, noise_scale_start, noise_scale_end;
    int lms_max_order;
    int t5_padding; /* 0 for the model's own */
    bool a1111_syntax, steady_weights;
    bool brownian, discard_next_to_last_sigma;
    bool resolution_aware, strength_as_noise_level, force_first_sigma;
    bool ipndm_ends_with_euler; /* as in ComfyUI. No argument sets it */
} smp_tuning;

extern const smp_tuning smp_usual_tuning;

/* `text` may be NULL, and must outlive the result. */
gesso_status smp_read_tuning(const char *text, smp_tuning *tuning, gesso_error *err);

#endif
