/* What the files of this module share. */
#ifndef GESSO_RUN_INTERNAL_H
#define GESSO_RUN_INTERNAL_H

#include "run/run.h"

/* Weights go to a GPU through equal slots of staging memory, each a row long at least. */
enum { SLOTS = 4 };

/* Each slot has a mark, counted from 0. */
enum { MARK_PINNED = SLOTS, MARK_DONE, MARK_FLIGHTS };
_Static_assert(MARK_FLIGHTS + RUN_FLIGHTS <= BE_MARKS, "back ends have too few marks");

static inline bool run_on_host(const run_device *d)
{
    return d->be->info.host_memory;
}

#define SLAB_BYTES (256 * MIB)

/* What buffers of this size take from the device. Those of up to half a page share one. */
static inline int64_t run_paged(const run_device *d, int64_t bytes)
{
    int64_t page = d->be->info.page_bytes;
    return page > 0 && bytes > page / 2 ? ROUND_UP(bytes, page) : bytes;
}

/* The largest size that takes at most `bytes`. */
static inline int64_t run_within_pages(const run_device *d, int64_t bytes)
{
    int64_t page = d->be->info.page_bytes;
    return page > 0 && bytes > page / 2 ? MAX(bytes - bytes % page, page / 2) : bytes;
}

static inline run_place run_locate(const run_device *d, const run_space *space, int64_t offset)
{
    return (run_place){space->blocks[offset / d->block_bytes], offset % d->block_bytes};
}

/* ---- convert.c ---- */

/* Writes rows of a weight as its ops read them, except that FORM_STORED keeps the file's type. */
gesso_status run_convert(pool *threads, const graph_weight *w, int64_t first_row, int64_t rows, uint8_t *out,
                         gesso_error *err);

/* memcpy, on many threads. */
void run_copy(pool *threads, void *to, const void *from, int64_t bytes);

/* ---- weights.c ---- */

/* The weight's index in the device's, which gain it if it is new. */
gesso_status run_find_weight(const run_program *p, const graph_weight *what, size_t *index, gesso_error *err);

/* Gives each weight that the programs need and that is not read in place, once. */
typedef struct run_walk {
    run_device *device;
    run_list programs;
    bool spread; /* any first part of a program's weights is spread evenly over its depth */
    size_t program, turn;
} run_walk;

run_walk run_walk_start(run_device *d, run_list programs, bool spread);
run_weight *run_walk_next(run_walk *walk);

/* ---- stream.c ---- */

/* Brings a weight to a place, once mark `after` has been passed. The main queue then waits for it. */
gesso_status run_upload(run_device *d, const run_weight *w, run_place place, int after, gesso_error *err);

/* Has the weight packed, or not, for the ops that are queued from now on. */
gesso_status run_set_packing(run_device *d, run_weight *w, bool packed, gesso_error *err);

/* These two go around an op that reads a weight from its place in the ring. */
gesso_status run_stream(run_device *d, const run_weight *w, run_place place, gesso_error *err);
gesso_status run_streamed(run_device *d, gesso_error *err);

/* Lets the device read the streamed weights' files directly, where it can. */
void run_pin(run_device *d, run_list programs);

/* Waits for both queues. */
gesso_status run_drain(run_device *d, gesso_error *err);

/* ---- memory.c ---- */

/* Memory of the device's, which is added to what it holds. The second drops slabs if it must. */
gesso_status run_take_buffer(run_device *d, int64_t bytes, void **buffer, gesso_error *err);
gesso_status run_take_floor_buffer(run_device *d, int64_t bytes, void **buffer, gesso_error *err);
void run_free_buffer(run_device *d, void *buffer, int64_t bytes);

/* Adds to the device's share of the host's account. */
void run_hold_host(run_device *d, int64_t bytes);

/* ---- slabs.c ---- */

/* Starts a job: notes what it makes of each slab. */
void run_rank_slabs(run_device *d, run_list programs);

/* Gives homes to all of the programs' vectors, and to as many matrices as the layout has room for. */
gesso_status run_add_slabs(run_device *d, run_list programs, const run_layout *l, gesso_error *err);

/* Each drops the slab that will be missed least, and returns its size, or 0 if there is none. The first
 * spares the vectors of the latest job. The second takes only slabs that are in its plan. */
int64_t run_drop_slab(run_device *d);
int64_t run_drop_planned_slab(run_device *d);

void run_drop_slabs(run_device *d);
void run_drop_empty_slabs(run_device *d);

/* ---- budget.c ---- */

/* How much more of the device's memory may be reserved, if `margin_bytes` of what is free are to remain. */
int64_t run_room(run_device *d, int64_t margin_bytes);
int64_t run_slab_margin(const run_device *d);

/* ---- rounding.c ---- */

/* What the guard takes for a program: on the device, and after its plan's ports. */
int64_t run_tally_bytes(const run_program *p);
int64_t run_guard_host_bytes(const run_program *p);

/* The first takes the guard's memory. Both forget what earlier runs have shown. */
gesso_status run_start_rounding(run_program *p, gesso_error *err);
void run_restart_rounding(run_program *p);

/* These two go around a run. */
gesso_status run_clear_tallies(run_program *p, gesso_error *err);
gesso_status run_fetch_tallies(const run_program *p, gesso_error *err);

/* Makes a copy of the plan's op `at` follow what the runs have shown. If it then `only_measures`, it is to be
 * run and given to run_judge_op, which leaves the op that computes. */
void run_adapt_op(const run_program *p, size_t at, op *o);
gesso_status run_judge_op(run_program *p, size_t at, op *o, gesso_error *err);

/* After a run whose outputs are finite. Returns whether it must be repeated. */
bool run_judge_rounding(run_program *p);

/* ---- headroom.c ---- */

/* Each retry divides f16 activations by this much more. */
#define HEADROOM_STEP 64.0F
#define MAX_HEADROOM 4096.0F

/* These two go around a job. */
gesso_status run_recall_headroom(run_program *p, gesso_error *err);
void run_keep_headrooms(run_device *d);

/* These two go around a run, the second if its outputs are finite. They allocate nothing. */
float run_least_headroom(const run_program *p);
void run_note_headroom(const run_program *p);

/* ---- program.c ---- */

gesso_status run_bind(run_program *p, uint8_t *ports, gesso_error *err);

#endif
