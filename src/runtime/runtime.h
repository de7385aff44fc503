/* A runtime: the devices and threads that models share, the files that they have open, the cache of results,
 * and the one account of the host's memory. */
#ifndef GESSO_RUNTIME_RUNTIME_H
#define GESSO_RUNTIME_RUNTIME_H

#include "base/file.h"
#include "gesso_workflow.h"
#include "run/run.h"
#include "runtime/results.h"

#include <pthread.h>

enum {
    RUNTIME_MAX_CARDS = 8,
    RUNTIME_MAX_DEVICES = RUNTIME_MAX_CARDS + 2,
    RUNTIME_MAX_LISTED = 32 /* devices of one back end */
};

/* ---- devices.c: which devices there are ---- */

typedef struct named_backend {
    const char *name;
    const backend *backend;
    bool hidden; /* used only when it is asked for by name */
} named_backend;

/* The back ends of this build, the preferred first, ended by an empty one. */
extern const named_backend runtime_backends[];

typedef struct device_choice {
    const backend *backend;
    int index;
    char advice[256]; /* how to get a better device than "auto" found, or "" */
} device_choice;

gesso_status devices_choose(const named_backend *backends, const char *name, device_choice *choice,
                            gesso_error *err);

/* ---- race.c ---- */

typedef struct race_entry {
    const backend *backend;
    int index;
    be_info info;
} race_entry;

/* Whether the challenger is clearly the quicker. Only the first call on a machine times them. */
bool race_is_won(const race_entry *usual, const race_entry *challenger, double (*clock)(void));

/* ---- profile.c: a stand-in for a GPU, for planning ---- */

extern const backend profile_backend;

/* A device of that back end, from a profile's name or file. */
gesso_status profile_open(const char *profile, const be_options *options, be_device **device,
                          gesso_error *err);

/* ---- options.c ---- */

/* The names that `precision` and `weight_type` accept, for index 0, 1, ...; NULL past the last. */
const char *runtime_precision_name(int index);
const char *runtime_weight_type_name(int index);

/* Checks all but the files and the devices' names. `checked` is a copy, with NULL for empty texts. */
gesso_status runtime_check_options(const gesso_engine_options *options, gesso_engine_options *checked,
                                   gesso_error *err);

gesso_status runtime_start_threads(mem_heap *heap, int threads, pool **result, gesso_error *err);

/* What the options ask of a model's arithmetic. */
typedef struct runtime_precision {
    bool is_f32, is_fast;
    dtype weight_type; /* DT_OTHER for the files' own */
} runtime_precision;

runtime_precision runtime_precision_of(const gesso_engine_options *checked);
graph_options runtime_graph_options(const run_device *d, runtime_precision precision);

/* ---- runtime.c ---- */

typedef struct runtime_device {
    run_device run;
    device_choice choice;
    pthread_mutex_t turn; /* held while a program runs on it */
} runtime_device;

struct gesso_runtime {
    mem_heap heap;
    int references;
    const named_backend *backends;
    gesso_engine_options options; /* those that it reads */
    mem_arena texts;              /* of the options */

    pool *pool; /* for arithmetic on the host */
    pool *crew; /* a thread for each card */
    run_host host;
    runtime_device devices[RUNTIME_MAX_DEVICES];
    size_t device_count;

    /* The devices that `device` names. The parts of a model that are on the first can run on any. */
    runtime_device *cards[RUNTIME_MAX_CARDS];
    int card_count;

    struct open_file *files;
    gesso_model *models;
    uint64_t models_opened;
    result_cache results;
};

/* gesso_runtime_open on other back ends. */
gesso_status runtime_open(const gesso_engine_options *options, const named_backend *backends,
                          gesso_runtime **runtime, gesso_error *err);

/* It starts no thread and opens no device, so that a bad file is refused quickly. The allocation `fail_at` is
 * to fail, unless that is 0. */
gesso_status runtime_create(const gesso_engine_options *options, const named_backend *backends,
                            long long fail_at, gesso_runtime **result, gesso_error *err);

/* Opens the cards, unless they are open. */
gesso_status runtime_start(gesso_runtime *rt, gesso_error *err);

/* Opens the device of this name, unless it is open. NULL is the first card. */
gesso_status runtime_find_device(gesso_runtime *rt, const char *name, runtime_device **result,
                                 gesso_error *err);

/* What devices and caches hold of the host's memory. A job may count on all of it. */
int64_t runtime_cached_host_bytes(const gesso_runtime *rt);

/* Gives back cached weights until the host has room for `bytes` more. False if it still has not. */
bool runtime_make_host_room(gesso_runtime *rt, int64_t bytes);

/* ---- files.c: weight files, each open once ---- */

/* Each gives a reference for files_close. A file that has changed on disk is opened anew. */
gesso_status files_open(gesso_runtime *rt, const char *path, bool map, ckpt **result, gesso_error *err);
gesso_status files_open_memory(gesso_runtime *rt, const char *name, const uint8_t *data, int64_t bytes,
                               ckpt **result, gesso_error *err);
ckpt *files_share(gesso_runtime *rt, const ckpt *file);

/* With the last reference, the file's weights leave every device. It accepts NULL. */
void files_close(gesso_runtime *rt, const ckpt *file);

/* file_check_unchanged or file_check_current. */
typedef gesso_status file_check(const file_reader *f, gesso_error *err);

/* Checks each file of a checkpoint, which may be NULL. It allocates nothing. */
gesso_status files_check(const ckpt *c, file_check *check, gesso_error *err);

#endif
