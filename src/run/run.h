/* Runs graphs on a device, whatever its back end.
 *
 * A job's memory has two parts. Its floor holds the work memory that its graphs share, their weight vectors,
 * and a ring through which weight matrices stream. Slabs of matrices take what room is left, and stay from
 * job to job, whichever model they belong to. They are only a cache: what is resident changes no bit of the
 * result, and a slab leaves only when its room is needed. */
#ifndef GESSO_RUN_RUN_H
#define GESSO_RUN_RUN_H

#include "plan/plan.h"

enum { RUN_FLIGHTS = 32, RUN_MAX_PINS = 32, RUN_MAX_WITHOUT_BYTES = 128 };

typedef struct run_place {
    void *buffer;
    int64_t offset_bytes;
} run_place;

/* A range of offsets, made of blocks of the device's `block_bytes`. */
typedef struct run_space {
    void **blocks;
    int64_t bytes;
} run_space;

typedef struct run_weight {
    graph_weight what;
    int64_t bytes;  /* 0 if the entry is free */
    run_place home; /* in a slab, or in the mapped file itself; no buffer if it streams */
    bool in_file, loaded;
    bool of_lora;       /* such weights get slabs of their own, which can go without taking others along */
    bool left_unpacked; /* though `what.packed`, as its last reader ran in 16 bits */
    uint8_t *converted; /* host memory that spares a streamed weight its conversion */
    unsigned visit;     /* the last walk that counted it */
} run_weight;

typedef struct run_slab {
    void *buffer;
    int64_t bytes;
    bool of_vectors;
    uint64_t last_use; /* the number of the last job that read it */

    /* What the latest job makes of it. */
    size_t rank;           /* the lower, the more it gains from the slab; SIZE_MAX if it does not read it */
    int64_t planned_bytes; /* of the weights that are in its plan, those of skipped programs too */
} run_slab;

/* The one account of the host's memory. Devices, jobs, LoRAs and cached results all add what they hold. */
typedef struct run_host {
    int64_t cap_bytes; /* 0 for none */
    int64_t held_bytes;
    int64_t lent_bytes; /* for planning alone: what a running job has now, and will have given back */
} run_host;

/* How much more may be taken, if `margin_bytes` of what the system has free are to remain. */
int64_t run_host_room(const run_host *host, int64_t margin_bytes);

/* What caches leave free for the rest of the process. A job's floor may take half of it. */
int64_t run_host_margin(const run_host *host);

/* The first two are as in gesso_engine_options. */
typedef struct run_caps {
    int64_t device_bytes, buffer_bytes;
    run_host *host;
} run_caps;

/* The most that a plan may take. A device whose memory is the host's has only the first. */
typedef struct run_budget {
    int64_t device_bytes, host_bytes;
} run_budget;

/* What a job needs of a device. */
typedef struct run_layout {
    int64_t work_bytes, ring_bytes, vector_bytes;  /* on the device */
    int64_t tally_bytes;                           /* there too */
    int64_t driver_bytes;                          /* its overhead, and what pinning the weights may take */
    int64_t ports_bytes, spill_bytes, slots_bytes; /* on the host */
    int64_t floor_bytes;                           /* all of the device's above, in whole pages */
    int64_t matrix_bytes;                          /* all that are not read in place */
    int64_t converted_bytes;                       /* of those, the ones that the host must convert */
    int64_t planned_bytes;                         /* the floor, and as many matrices as fit */
    int64_t budget_bytes;                          /* what other jobs' slabs may fill up to */
} run_layout;

/* The headroom with which a network starts. */
typedef struct run_headroom {
    uint64_t key; /* a hash of its weights */
    float start;  /* 0 until its first run has ended */
    bool is_new;  /* this job has decided it */
} run_headroom;

typedef struct run_device {
    be_device *be;
    mem_heap *heap;
    pool *pool;
    run_caps caps;
    int64_t block_bytes; /* the largest buffer */
    int64_t piece_bytes; /* the size to cut weight matrices to */

    run_space work, ring, tallies, spill;
    uint8_t *ports, *slots;
    int64_t ports_bytes, slots_bytes;
    int next_slot;
    bool in_doubt; /* a call has failed, so queued work may have been lost or may still be running */
    bool lost;     /* the last job ended in doubt, so the next opens the device again */

    /* How `be` was opened. */
    int index;
    char without[RUN_MAX_WITHOUT_BYTES];

    run_weight *weights;
    size_t weight_count, weight_capacity, last_found;
    unsigned visit;
    run_slab *slabs;
    size_t slab_count, slab_capacity;
    uint64_t job_count;

    /* The latest weights to enter the ring in this pass, each with a mark after its last reader. */
    struct run_flight {
        const run_weight *weight;
        run_place place;
    } flights[RUN_FLIGHTS];
    size_t flight_count;

    struct run_pin {
        const uint8_t *first, *end;
    } pins[RUN_MAX_PINS];
    size_t pin_count;

    run_headroom *headrooms; /* of the present job's networks */
    size_t headroom_count, headroom_capacity;
    int64_t least_remembered_bytes; /* of the weights of a network whose headroom is kept */

    int64_t held_bytes, largest_buffer_bytes; /* of the device's memory, its overhead aside */
    int64_t held_host_bytes;                  /* its share of the host's account */
    atomic_llong uploaded_bytes;              /* of weights, resident or streamed, since it was opened */
    int64_t planning_effort;                  /* as in plan_limits */
} run_device;

/* Takes ownership of `be`. Then set `index` and `without`, unless they are 0 and empty. */
void run_device_init(run_device *d, be_device *be, mem_heap *heap, pool *threads, run_caps caps);
void run_device_close(run_device *d);

/* Between jobs: removes every trace of the weights made from these tensors, which are about to be closed. No
 * program may read them. */
void run_forget(run_device *d, const ckpt_tensor *tensors, size_t count);

/* To plan under other caps. Set the first ones again before any other use of the device. */
void run_set_caps(run_device *d, run_caps caps);

/* A graph for a device. Set the first three members, and the rest to zero. */
typedef struct run_program {
    graph graph;
    run_device *device;
    bool as_written; /* as in plan_limits */

    bool unneeded;  /* it will not run, so its weights can stay where they are */
    bool runs_late; /* it may run after run_relieve */

    const ckpt_tensor *lora_tensors; /* those of its graph's patches, or NULL */
    size_t lora_tensor_count;

    plan plan;
    size_t *weights; /* for each of the graph's weights, its index in the device's */

    /* From run_reserve on: the plan's ops with their addresses, then second copies of those that read a
     * resident matrix, which read it from the ring instead. */
    op *ops;
    void **states;
    size_t *ring_ops; /* for each of the plan's ops, the copy to run if its matrix has no home */
    size_t bound_count;
    uint8_t *ports;

    uint64_t headroom_key; /* as in run_headroom; 0 if none is kept */

    /* What its own runs have shown since run_reserve. No earlier job has a say, so that one seed gives one
     * picture; headroom.c has the one exception. */
    float headroom;
    int retries;
    struct run_rounding {
        bool *widened;      /* for each weight, then each attention: its products have left 8 bits */
        bool *keeps_values; /* for each of the graph's buffers: one of those reads it, so it gets no bytes */
        bool measures;
        int runs, retries;
        int tried_ops, ruled_ops;         /* of the first run: in 8 bits; of those, ruled by outliers */
        int rounded_count, widened_count; /* of the weights whose products began in 8 bits */
    } rounding;
} run_program;

void run_program_clear(run_program *p);

/* Forgets what its runs have shown, so that the next gives what a first one would. It allocates nothing. */
void run_program_restart(run_program *p);

/* Programs of one job, those that gain most from resident weights first. Each call below takes those that
 * are for its device. */
typedef struct run_list {
    run_program *const *items;
    size_t count;
} run_list;

/* What the device could give a job now, counting its overhead and what it holds already. */
int64_t run_capacity(run_device *d);

/* If the programs cannot fit, gives GESSO_NO_MEMORY and `*too_small`. */
gesso_status run_plan(run_device *d, run_list programs, run_budget budget, run_layout *layout,
                      bool *too_small, gesso_error *err);

/* About how much of one planned program's matrices the layout leaves to stream. */
int64_t run_streamed_bytes(run_list programs, size_t index, const run_layout *layout);

/* What the layout's floor takes of the host's memory. */
int64_t run_host_floor_bytes(const run_device *d, const run_layout *layout);

/* Before run_reserve, if others need the host's memory first: gives back what the last job left and this
 * layout has no use for. Returns how much of the host's memory the floor still lacks. */
int64_t run_trim(run_device *d, const run_layout *layout);

/* Gives back some of the weights that it caches in the host's memory; false if there are none. */
bool run_shed_host_memory(run_device *d);

/* Takes all the memory that the programs will need, and gives their ops addresses. Inputs start as zeros. */
gesso_status run_reserve(run_device *d, run_list programs, const run_layout *layout, gesso_error *err);

/* Of the programs' weights: the bytes that have a home but are not in it yet, and those that have none. */
void run_count_weights(run_device *d, run_list programs, int64_t *unloaded_bytes, int64_t *streamed_bytes);

/* After run_reserve: what the slabs hold for other jobs alone. */
int64_t run_kept_bytes(const run_device *d);

typedef struct run_watch {
    const atomic_int *cancelled;
    void (*on_loaded)(void *user, int64_t bytes); /* as each weight arrives */
    void *user;
    void (*on_trials)(void *user, int done, int total); /* optional; as in be_device */
} run_watch;

static inline gesso_status run_check_cancel(const run_watch *watch, gesso_error *err)
{
    return atomic_load(watch->cancelled) ? err_fail(err, GESSO_CANCELLED, "cancelled") : GESSO_OK;
}

/* Loads resident weights, and has the back end do all that it would do lazily. After this the programs run
 * without allocating, until run_release. */
gesso_status run_load(run_device *d, run_list programs, const run_watch *watch, gesso_error *err);

/* Between runs: gives a slab back if other programs have left the device almost no memory. It cannot fail.
 * Returns the bytes given back. */
int64_t run_relieve(run_device *d);

/* Ends a job's use of the device, after a failure too. Memory stays for the next job, apart from the spill.
 */
void run_release(run_device *d);

/* The nth port of this name, from run_reserve on. */
typedef struct run_port {
    float *values;
    int64_t rows, cols;
} run_port;

run_port run_find_port(const run_program *p, const char *name, int nth);

/* run_start may return before the work is done. run_finish waits, and checks that the outputs are finite:
 * in f16 it runs the program again with more headroom, twice at most, before it gives GESSO_BAD_RESULT. It
 * also runs it again if 8 bits have cost a product too much; see rounding.c. */
gesso_status run_start(run_program *p, const run_watch *watch, gesso_error *err);
gesso_status run_finish(run_program *p, const run_watch *watch, gesso_error *err);

/* Runs the plan's ops `first` to `end - 1` alone, on whatever their inputs hold, and waits for them. */
gesso_status run_time(run_program *p, size_t first, size_t end, const run_watch *watch, double *seconds,
                      gesso_error *err);

#endif
