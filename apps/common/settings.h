/* From options to the library's engine and request. */
#ifndef GESSO_APPS_SETTINGS_H
#define GESSO_APPS_SETTINGS_H

#include "common/options.h"

/* Gives the engine and its gesso_engine_describe. The caller releases both, after a failure too. */
gesso_status settings_open_engine(const app_options *o, gesso_engine **engine, json_t **description,
                                  gesso_error *err);

/* The command's defaults for this model, overridden by the options. The result points into `o`. */
gesso_request settings_request(const app_options *o, const gesso_engine *engine);

#endif
