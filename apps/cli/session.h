/* One loaded model, and the pictures that are made with it. */
#ifndef GESSO_APPS_SESSION_H
#define GESSO_APPS_SESSION_H

#include "cli/journal.h"
#include "cli/preview.h"
#include "common/display.h"
#include "request/prepared.h"

/* Start from zero. */
typedef struct session {
    const app_options *options; /* of the present job */
    display d;
    const display_voice *voice;
    gesso_engine *engine;
    json_t *model; /* gesso_engine_describe */
    preview preview;
    const prepared_job *described;                                 /* the present job */
    void (*on_saved)(struct session *s, const gesso_image *image); /* or NULL */
    void *user;
    journal *journal;  /* set by a batch, which can resume */
    json_t *result;    /* what --json prints */
    int *numbers;      /* in the names of the present job's pictures */
    bool has_run;      /* the present job has */
    bool cannot_go_on; /* a file cannot be written, or one of the model's has changed */
} session;

/* Close the session, after a failure too. */
gesso_status session_open(session *s, const app_options *o, gesso_error *err);
void session_close(session *s);

/* Makes and saves the pictures of a loaded job, apart from those that the journal has. Stops at a failure. */
gesso_status session_run(session *s, const app_options *o, prepared_job *job, gesso_error *err);

#endif
