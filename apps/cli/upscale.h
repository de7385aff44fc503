/* --upscale-model. */
#ifndef GESSO_APPS_UPSCALE_H
#define GESSO_APPS_UPSCALE_H

#include "common/options.h"

gesso_status upscale_open(const app_options *o, gesso_upscaler **upscaler, gesso_error *err);
void upscale_close(gesso_upscaler *upscaler);

/* Enlarges the picture --upscale-repeats times. The result is for gesso_image_free, and NULL after a failure.
 */
gesso_status upscale_run(gesso_upscaler *upscaler, const app_options *o, const gesso_image *image,
                         gesso_image **result, gesso_error *err);

#endif
