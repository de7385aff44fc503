/* Runs graphs on a device, whatever its back end.
 *
 * A job's memory has two parts. Its floor, the arena, holds every graph's ports, the work memory that they
 * share, and a window through which weights stream. Slabs of weights take what room is left, and stay from
 * job to job. They are only a cache: what is resident changes no bit of the result. */
#ifndef GESSO_RUN_RUN_H
#define GESSO_RUN_RUN_H

#include "backends/backend.h"
#include "plan/plan.h"

typedef struct run_block {
    void *buffer;
    int64_t bytes;
} run_block;

typedef struct run_weight {
    graph_weight what;
    int64_t bytes;
    void *buffer; /* its slab, or the mapped file itself; NULL if it streams */
    int64_t offset_bytes;
    bool in_file, loaded;
    uint8_t *converted; /* host memory that spares a streamed weight its conversion */
    unsigned visit;     /* the last walk that counted it */
} run_weight;

/* Start with the first four members set and the rest zero. */
typedef struct run_device {
    be_device *be;
    mem_heap *heap;
    pool *pool;
    int64_t max_bytes; /* as max_device_bytes of gesso_engine_options */

    run_block arena;
    run_block ports; /* the host's view of the start of the arena */
    uint8_t *ring;
    int next_slot;

    run_weight *weights;
    size_t weight_count, weight_capacity, last_found;
    unsigned visit;
    run_block *slabs; /* the last is the first to go */
    size_t slab_count, slab_capacity;

    int64_t held_bytes, peak_bytes;
} run_device;

/* Releases everything, and closes the back end's device. */
void run_device_close(run_device *d);

/* A graph, planned for a device. Build `graph`, then call run_plan. */
typedef struct run_program {
    graph graph;
    run_device *device;
    plan plan;
    size_t *weights; /* for each buffer that is a weight, its index in the device's */
    op *ops;         /* with their addresses, from run_reserve on */
    void **states;
    int64_t ports_offset, window_offset;
    float headroom;
    int retries;
    bool unneeded; /* has its place in the arena, but will not run: its weights can stay where they are */
} run_program;

gesso_status run_plan(run_program *p, run_device *d, gesso_error *err);
void run_program_clear(run_program *p);

/* Programs of one job, those that gain most from resident weights first. Each call below takes those that
 * are planned for its device. */
typedef struct run_list {
    run_program *items;
    size_t count;
} run_list;

typedef struct run_needs {
    int64_t floor_bytes;
    int64_t planned_bytes;  /* the floor, and as many weights as would fit now */
    int64_t capacity_bytes; /* what the device could give now */
    int64_t unloaded_bytes; /* of resident weights */
    int64_t streamed_bytes;
} run_needs;

run_needs run_measure(run_device *d, run_list programs);

/* Takes all the memory that the programs will need, and gives their ops addresses. Inputs start as zeros. */
gesso_status run_reserve(run_device *d, run_list programs, gesso_error *err);

typedef struct run_watch {
    const atomic_int *cancelled;
    void (*on_loaded)(void *user, int64_t bytes); /* as each weight arrives */
    void *user;
} run_watch;

static inline gesso_status run_check_cancel(const run_watch *watch, gesso_error *err)
{
    return atomic_load(watch->cancelled) ? err_fail(err, GESSO_CANCELLED, "cancelled") : GESSO_OK;
}

/* Loads resident weights and tables, and has the back end do all that it would do lazily. After this the
 * programs run without allocating, until run_release. */
gesso_status run_load(run_device *d, run_list programs, const run_watch *watch, gesso_error *err);

/* Ends a job's use of the device, after a failure too. Memory stays for the next job. */
void run_release(run_device *d);

/* The host's view of the nth port of this name, from run_reserve on. */
typedef struct run_port {
    float *values;
    int64_t rows, cols;
} run_port;

run_port run_find_port(const run_program *p, const char *name, int nth);

/* run_start may return before the work is done. run_finish waits, and checks that the outputs are finite:
 * in f16 it runs the program again with more headroom, twice at most, before it gives GESSO_BAD_RESULT. */
gesso_status run_start(run_program *p, const run_watch *watch, gesso_error *err);
gesso_status run_finish(run_program *p, const run_watch *watch, gesso_error *err);

/* Runs ops `first` to `end - 1` alone, on whatever their inputs hold, and waits for them. */
gesso_status run_time(run_program *p, size_t first, size_t end, const run_watch *watch, double *seconds,
                      gesso_error *err);

#endif
