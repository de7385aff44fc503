/* sd-server and gesso serve. See docs/server.md. */
#ifndef GESSO_APPS_SERVE_H
#define GESSO_APPS_SERVE_H

#include "common/options.h"

/* Serves until a signal stops it, which is a success, or until the device is lost for good. */
gesso_status command_serve(const app_options *o, gesso_error *err);

#endif
