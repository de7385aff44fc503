#ifndef GESSO_APPS_STOPPED_H
#define GESSO_APPS_STOPPED_H

#include <stdatomic.h>

/* For another thread to follow a download by, and to stop it. */
typedef struct fetch_progress {
    atomic_llong done_bytes, total_bytes;
    long long earlier_bytes; /* of the files before the present one */
    atomic_bool is_cancelled;
} fetch_progress;

/* Not zero once the user has asked to stop, which gives GESSO_CANCELLED. May be NULL: a download that is
 * killed outright resumes just as well. */
typedef int fetch_stopped(void);

#endif
