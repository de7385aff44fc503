/* Noise levels that their authors found by search for Stable Diffusion 1.5: steps + 1 ratios of noise to
 * signal. */
#ifndef GESSO_SAMPLE_TUNED_H
#define GESSO_SAMPLE_TUNED_H

enum { TUNED_AYS_STEPS = 10, TUNED_GITS_FEWEST = 2, TUNED_GITS_MOST = 20 };

/* Sabour, Fidler and Kreis 2024, "Align Your Steps". The second is for SDXL. */
extern const float tuned_ays[TUNED_AYS_STEPS + 1], tuned_sdxl_ays[TUNED_AYS_STEPS + 1];

/* The same as A1111 has it, for Stable Diffusion 1.5 and for SDXL. */
extern const float tuned_a1111_ays[2][TUNED_AYS_STEPS + 1];

/* Chen, Zhou, Wang, Shen and Lyu 2024, "On the Trajectory Regularity of ODE-based Diffusion Sampling", for
 * the coefficient 1.2. A row for each number of steps. */
extern const float tuned_gits[TUNED_GITS_MOST - TUNED_GITS_FEWEST + 1][TUNED_GITS_MOST + 1];

#endif
