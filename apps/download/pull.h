/* Downloading models from Hugging Face. See docs/models.md. */
#ifndef GESSO_APPS_PULL_H
#define GESSO_APPS_PULL_H

#include "download/stopped.h"
#include "store/store.h"

/* `name` is NAME, NAME:TAG, owner/repository/path/file or "cuda". `progress` may be NULL. */
gesso_status pull_named(const char *name, fetch_progress *progress, gesso_error *err);

/* Whether it is a name of the catalog, or the key of one of its models' parts. */
bool pull_is_of_catalog(const char *name);

/* On a terminal, asks whether to download what is lacking, and does so. */
store_download pull_offer;

#endif
