/* The library: the weight files of this machine, each with a kind and a name. See docs/models.md. */
#ifndef GESSO_STORE_LIBRARY_H
#define GESSO_STORE_LIBRARY_H

#include "base/suggest.h"
#include "store/local.h"

/* Reads the files of one kind, or with STORE_UNKNOWN all, and gives a `name` to each that users should see.
 */
gesso_status library_name_files(local_files *files, store_kind kind, gesso_error *err);

/* The kind that its header shows. If that tells nothing, the kind that its folder is for. */
store_kind library_kind_of(local_files *files, local_file *file);

/* The file of this kind with this name, stem, or end of its path; or NULL. Two are an error. */
gesso_status library_find(local_files *files, store_kind kind, const char *name, local_file **found,
                          gesso_error *err);

/* The same with a scan of its own, and the path in `memory`. `folder` is as for local_scan. */
gesso_status library_find_path(const char *folder, const listener *to, store_kind kind, const char *name,
                               mem_arena *memory, const char **path, gesso_error *err);

/* For a name that no file has. */
suggestion library_suggest(const char *folder, store_kind kind, const char *name);

/* The first depth model, or the first image encoder that suits the control at `control`. NULL if there is
 * none, or the control needs none. */
gesso_status library_find_depth_model(const char *folder, const listener *to, mem_arena *memory,
                                      const char **path, gesso_error *err);
gesso_status library_find_image_encoder(const char *folder, const listener *to, const char *control,
                                        mem_arena *memory, const char **path, gesso_error *err);

/* Where the embeddings are, one folder or file on each line. NULL if there are none. */
gesso_status library_list_embeddings(const char *folder, mem_arena *memory, const char **list,
                                     gesso_error *err);

/* Writes the path of the picture that lies beside the file under its name. False if there is none. */
bool library_preview(const local_files *files, const local_file *file, char path[STORE_PATH_BYTES]);

/* ---- list.c ---- */

/* A named file, without its path. NULL for want of memory. */
json_t *library_describe(local_files *files, local_file *file);

/* The names that can be pulled, each with how much of it is missing. */
json_t *library_describe_catalog(local_files *files);

/* The text without any mention of the folder that holds `path`. */
json_t *library_hide_folder(const char *text, const char *path);

/* ---- store.c ---- */

/* [{what, pull}]: the parts that a model needs and that are not here. It lasts as long as `files`. NULL for
 * want of memory. */
const json_t *library_lacks(local_files *files, const local_file *model);

#endif
