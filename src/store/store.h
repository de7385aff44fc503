/* Models by name: finding their files on this machine. See docs/models.md. */
#ifndef GESSO_STORE_STORE_H
#define GESSO_STORE_STORE_H

#include "base/json.h"
#include "base/listener.h"
#include "store/catalog.h"

enum { STORE_PARTS = CATALOG_ROLES, STORE_PATH_BYTES = 4096 };

/* What a weight file is for. */
typedef enum store_kind {
    STORE_UNKNOWN,
    STORE_MODEL, /* a checkpoint, or a lone denoiser */
    STORE_ENCODER,
    STORE_VAE,
    STORE_LORA,
    STORE_EMBEDDING,
    STORE_CONTROL,
    STORE_UPSCALER,
    STORE_CLIP_VISION,
    STORE_DETECTOR,
    STORE_DEPTH_MODEL,
    STORE_TINY_VAE,
    STORE_KINDS
} store_kind;

const char *store_kind_name(store_kind kind);

typedef struct store_paths {
    char of[STORE_PARTS][STORE_PATH_BYTES];
} store_paths;

/* A file to download: a part with its tag, or else a plain key. */
typedef struct store_item {
    const catalog_part *part;
    const char *tag, *key;
    char *path; /* STORE_PATH_BYTES, to receive the place of the file */
} store_item;

/* The parts of a model that are not on this machine. It points into itself, so it is not copied. */
typedef struct store_lack {
    catalog_choice choice;
    store_item items[STORE_PARTS];
    size_t count;
} store_lack;

/* A program's way to get them. `err` holds the failure to give if it does not. */
typedef gesso_status store_download(const store_lack *lack, gesso_error *err);

/* `name` is NAME or NAME:TAG. */
gesso_status store_find_lack(const char *name, const listener *to, store_paths *paths, store_lack *lack,
                             gesso_error *err);

/* Call it before gesso_engine_open. If `model` is a name, or the denoiser is a file that lacks the other
 * parts, this completes the paths of the parts and `variant`, which may then point into `memory`. Parts and a
 * variant that are already named stay, and so do "demo" and folders. If files are missing and `download` is
 * NULL, the error gives the command that fetches them. `folder` is as for local_scan. */
gesso_status store_resolve(const char *folder, gesso_engine_options *options, mem_arena *memory,
                           const listener *to, store_download *download, gesso_error *err);

/* If `*name` is no path and no name of the catalog, but that of a file of this kind in the library, it
 * becomes the file's path, in `memory`. `*name` may be NULL. */
gesso_status store_resolve_stem(const char *folder, store_kind kind, const char **name, mem_arena *memory,
                                const listener *to, gesso_error *err);

/* The library, the models that have names, and the files of the store. */
gesso_status store_describe(const char *folder, const listener *to, json_t **result, gesso_error *err);

#endif
