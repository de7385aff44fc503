/* Bringing files into the store. */
#ifndef GESSO_APPS_FETCH_H
#define GESSO_APPS_FETCH_H

#include "download/stopped.h"
#include "store/store.h"

/* Whether this build and this machine can download; the error says what is lacking. */
gesso_status fetch_check(gesso_error *err);

/* Looks up all the items, at most STORE_PARTS, and checks the free space before it downloads the first.
 * `progress` may be NULL. */
gesso_status fetch_items(const store_item *items, size_t count, fetch_stopped *stopped,
                         fetch_progress *progress, gesso_error *err);

/* NVIDIA's libraries, from PyPI. */
gesso_status fetch_cuda(fetch_stopped *stopped, gesso_error *err);

/* Creates the folder, and fails unless its disk has this much room. */
gesso_status fetch_check_space(const char *store, double needed_bytes, gesso_error *err);

#endif
