/* The weight files on this machine. */
#ifndef GESSO_STORE_LOCAL_H
#define GESSO_STORE_LOCAL_H

#include "store/index.h"
#include "store/layout.h"
#include "store/weights.h"

typedef enum local_place {
    LOCAL_BESIDE,
    LOCAL_STORE,
    LOCAL_HUB_CACHE,
    LOCAL_COMFYUI,
    LOCAL_FORGE,
    LOCAL_GIVEN
} local_place;

typedef struct local_file {
    struct local_file *next;
    const char *path;
    const char *key; /* in the store or the cache; else "" */
    local_place place;
    store_kind folder_kind; /* what its folder is meant for */
    int64_t bytes;          /* of a folder, known once it has been read */
    uint64_t stamp;         /* for the index; 0 if other files have a say in what it holds */

    /* False for a second link to a file, a later shard, a part of a diffusers folder, and what is no weights.
     */
    bool is_listed;

    bool is_damaged;
    json_t *facts; /* NULL until it is read */
    weights weights;

    const char *name;               /* from library_name_files, or NULL */
    const catalog_model *pulled_as; /* if that name is the catalog's */
} local_file;

/* It points into itself, so it is not copied. */
typedef struct local_files {
    local_file *first, *last; /* in the order of preference */
    const layout_folder *folders;
    json_t *seen;  /* a set: the paths of sidecar files, and what tells listed files apart */
    json_t *lacks; /* library_lacks' answers */
    file_index index;
    const listener *listener;
    mem_heap heap;
    mem_arena memory;
    bool out_of_memory;
} local_files;

/* Lists the store, the Hugging Face cache, and `folder`; or if that is NULL, the programs that layout.h
 * finds. `beside`, unless NULL, is a file whose neighbours count too. Folders that cannot be read are
 * skipped. No file is opened. */
gesso_status local_scan(const char *folder, const char *beside, const listener *to, local_files *files,
                        gesso_error *err);

/* The same for one folder alone, which is meant for this kind. `folder` may be NULL, for none. */
gesso_status local_scan_folder(const char *folder, store_kind kind, const listener *to, local_files *files,
                               gesso_error *err);
void local_clear(local_files *files);

/* Stops listing the files inside a folder that is listed apart. `folder` may be NULL. */
void local_hide_folder(local_files *files, const char *folder);

/* Whether a picture or JSON file has the file's stem and this ending. Writes its path. */
bool local_has_sidecar(const local_files *files, const local_file *file, const char *ending,
                       char path[STORE_PATH_BYTES]);

/* Whether it lies where a denoiser, a text encoder or an autoencoder may. */
static inline bool local_may_be_part(const local_file *file)
{
    return file->folder_kind <= STORE_VAE;
}

const char *local_place_name(local_place place);

/* Whether the file is whole and holds a network of the part's kind, whatever its name. */
bool local_is(local_files *files, local_file *file, const catalog_part *part);

/* Whether the file has one of the part's names, and with which tag. */
bool local_is_named(const local_file *file, const catalog_part *part, char tag[CATALOG_TAG_BYTES]);

/* The best file for one part of a model, or NULL. */
local_file *local_find(local_files *files, const catalog_choice *choice, catalog_role role);

/* Whether the model, as far as it is here, takes a file of its own for the role. */
bool local_needs(local_files *files, const catalog_choice *choice, catalog_role role);

/* The next quantisation of `choice->model` whose denoiser is here, in the order of the alphabet. Start from
 * the tag "". */
bool local_next_tag(local_files *files, catalog_choice *choice);

/* ---- reading.c ---- */

/* From the index, or else from its header. A file that cannot be read has only a `problem`. */
const weights *local_read(local_files *files, local_file *file);

/* Where many listed files are unread, it reads them on several threads. */
void local_read_ahead(local_files *files, bool only_parts);

#endif
