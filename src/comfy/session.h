/* A session: its folders, which never change once threads share it, and what it keeps between jobs. */
#ifndef GESSO_COMFY_SESSION_H
#define GESSO_COMFY_SESSION_H

#include "base/json.h"
#include "gesso_comfy.h"
#include "runtime/model.h"

/* ---- stock.c: the models that are open in one runtime ---- */

enum { STOCK_KEPT_MODELS = 16, STOCK_MAX_MODELS = 64 };

typedef struct comfy_stock {
    gesso_runtime *runtime; /* of which it holds a reference, or NULL */
    gesso_engine_options options;
    gesso_model *models[STOCK_MAX_MODELS]; /* the last to be used comes first */
    int count;
} comfy_stock;

/* The model with these files, which are open in the runtime. A model of one file has it as its autoencoder.
 * `prediction` is NULL for all but Stable Diffusion. The result lasts until stock_trim. */
gesso_status stock_open(comfy_stock *s, opened_kind kind, const ckpt *const files[MODEL_PARTS],
                        const char *prediction, gesso_model **result, gesso_error *err);

/* Closes the models whose files have changed, and all but the latest `kept`. */
void stock_trim(comfy_stock *s, int kept);

/* ---- session.c ---- */

enum { SESSION_REMEMBERED_FILES = 256 };

typedef struct comfy_folder {
    const char *kind, *path;
    struct comfy_folder *next;
} comfy_folder;

/* What a rehearsal plans for. */
typedef struct comfy_stand_in {
    bool is_known;
    char profile[768];  /* of the first card; empty for the CPU */
    int64_t host_bytes; /* that a job could have */
} comfy_stand_in;

/* What a saving task gave in an earlier job. */
typedef struct comfy_saved {
    digest key, stamp; /* of the task, and of its files as they were written */
    json_t *files;     /* as in `executed`; NULL if the entry is free */
} comfy_saved;

struct gesso_comfy {
    mem_heap heap;
    mem_arena memory;
    gesso_comfy_options options;
    gesso_engine_options engine;
    comfy_folder *folders;

    /* ---- For the thread that runs jobs ---- */
    comfy_stock stock;
    comfy_saved saved[SESSION_REMEMBERED_FILES];
    size_t next_saved;
    digest *signatures; /* of the nodes of the last job that finished, sorted */
    size_t signature_count;

    pthread_mutex_t rehearsal_turn, stand_in_turn;
    comfy_stand_in stand_in;
};

/* Opens a runtime, unless the session has one, and notes its memory for rehearsals. */
gesso_status session_start(gesso_comfy *comfy, gesso_error *err);

/* Opens a runtime for planning alone. `*knows_memory` is false if the session has not yet seen its devices.
 */
gesso_status session_open_stand_in(gesso_comfy *comfy, comfy_stock *stock, bool *knows_memory,
                                   gesso_error *err);

/* ---- folders.c. The results are in `arena` ---- */

gesso_status folders_add_usual(gesso_comfy *comfy, gesso_error *err);

/* Sorted names, as a JSON array. */
gesso_status folders_list(const gesso_comfy *comfy, const char *kind, json_t **names, gesso_error *err);

gesso_status folders_find_model(const gesso_comfy *comfy, mem_arena *arena, const char *kind,
                                const char *name, const char **path, gesso_error *err);

/* As gesso_comfy_picture_path. */
gesso_status folders_picture_path(const gesso_comfy *comfy, mem_arena *arena, const char *type,
                                  const char *subfolder, const char *name, const char **path,
                                  gesso_error *err);

/* The first folder of textual inversions that holds any, or NULL. */
const char *folders_of_inversions(const gesso_comfy *comfy);

#endif
