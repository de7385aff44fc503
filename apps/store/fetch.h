/* Bringing files into the store. */
#ifndef GESSO_APPS_FETCH_H
#define GESSO_APPS_FETCH_H

#include "store/catalog.h"

/* A part with its tag, or else a plain key. */
typedef struct fetch_item {
    const catalog_part *part;
    const char *tag, *key;
    char *path; /* STORE_PATH_BYTES, to receive the place of the file */
} fetch_item;

/* Whether this build and this machine can download; the error says what is lacking. */
gesso_status fetch_check(gesso_error *err);

/* Looks up all the items, at most STORE_PARTS, and checks the free space before it downloads the first. */
gesso_status fetch_items(const fetch_item *items, size_t count, store_stopped *stopped, gesso_error *err);

/* NVIDIA's libraries, from PyPI. */
gesso_status fetch_cuda(store_stopped *stopped, gesso_error *err);

/* Creates the folder, and fails unless its disk has this much room. */
gesso_status fetch_check_space(const char *store, double needed_bytes, gesso_error *err);

#endif
