/* A control's map by itself: a picture through one preprocessor, with no model that paints. */
#ifndef GESSO_REQUEST_MAPS_H
#define GESSO_REQUEST_MAPS_H

#include "gesso_workflow.h"
#include "request/settings.h"

/* Plans the job whose picture is the map, by the settings' first `control_preprocessor`. Unless the size is
 * zeros, the picture is first scaled to it. `runtime` may be NULL, for one of the settings' devices. */
gesso_status maps_plan(const job_settings *s, gesso_runtime *runtime, const gesso_picture *picture, int width,
                       int height, gesso_job **job, gesso_error *err);

#endif
