/* Models by name: finding their files on this machine, and fetching them from Hugging Face. Each function
 * prints through common/log.h and leaves its error to the caller. See docs/models.md. */
#ifndef GESSO_APPS_STORE_H
#define GESSO_APPS_STORE_H

#include <gesso.h>
#include <stdbool.h>

enum { STORE_PARTS = 5, STORE_PATH_BYTES = 4096 };

/* Not zero once the user has asked to stop, which gives GESSO_CANCELLED. May be NULL: a download that is
 * killed outright resumes just as well. */
typedef int store_stopped(void);

/* gesso pull: `name` is NAME, NAME:TAG, owner/repository/path/file or "cuda". */
gesso_status store_pull(const char *name, store_stopped *stopped, gesso_error *err);

/* gesso list: a table, or JSON, on stdout. */
gesso_status store_list(bool as_json, gesso_error *err);

typedef struct store_paths {
    char of[STORE_PARTS][STORE_PATH_BYTES];
} store_paths;

/* Call it before gesso_engine_open. If `model` is a name, or the denoiser is a file that lacks the other
 * parts, this completes `model`, `diffusion_model`, `text_encoder`, `autoencoder`, `clip_l`, `vision_tower`
 * and `variant`, which may then point into `paths`. Parts and a variant that are already named stay, and so
 * do "demo" and folders. Missing files are offered for download on a terminal; elsewhere the error gives the
 * command. */
gesso_status store_resolve(gesso_engine_options *options, store_paths *paths, store_stopped *stopped,
                           gesso_error *err);

#endif
