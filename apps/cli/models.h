/* From a model's name, or a lone denoiser, to the files of its parts. */
#ifndef GESSO_APPS_MODELS_H
#define GESSO_APPS_MODELS_H

#include "common/options.h"

/* Completes the options' paths and variant from the store, which may offer a download. If no flag names a
 * model, it is the one that --from recorded. */
gesso_status models_resolve(app_options *o, gesso_error *err);

#endif
