/* For the targets that end in a job. Linking this keeps the code under test from running one, from looking
 * for devices, from opening a socket and from reading outside the temporary folder. */
#ifndef GESSO_TESTS_FUZZ_JOBS_H
#define GESSO_TESTS_FUZZ_JOBS_H

#include "common/job.h"
#include "fuzz.h"

/* Enters the folder as fuzz_enter_folder does, and puts in it picture.png, loras/a.safetensors and
 * upscalers/up.pth. The weight files, and beside.safetensors, are empty. */
bool fuzz_enter_job_folder(void);

/* Holds each option to the range or the choices of its flag. */
void fuzz_check_options(const app_options *o);

/* Of a described job: what it records in a picture must give its settings again. Gives that text, for free.
 */
char *fuzz_check_job(const app_job *job);

/* Has the library check and plan the job, if that is quick. That takes far longer than any parser, so
 * `input` chooses one job in sixteen. */
void fuzz_plan_job(const app_job *job, gesso_engine *engine, const uint8_t *input, size_t bytes);

#endif
