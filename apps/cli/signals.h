/* Ctrl-C, SIGTERM, and weight files that shrink while they are mapped. */
#ifndef GESSO_APPS_SIGNALS_H
#define GESSO_APPS_SIGNALS_H

#include "common/options.h"

/* From here on, SIGINT or SIGTERM cancels the watched job, and a second one ends the process with status
 * 128 + its number. SIGBUS names the file at fault and ends the process with status 1. */
void signals_install(const app_options *o);

/* Watch NULL before destroying the job. A job is cancelled at once if a signal came earlier. */
void signals_watch(gesso_job *job);

/* Likewise for an upscaler. */
void signals_watch_upscaler(gesso_upscaler *upscaler);

/* While files are being written, a second signal waits too, so that it cannot leave half of one. */
void signals_set_writing(bool writing);

/* The first SIGINT or SIGTERM so far, or 0. */
int signals_received(void);

#endif
