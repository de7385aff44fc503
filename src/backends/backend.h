/* A back end runs ops on one kind of device. It knows nothing of models, files or plans.
 *
 * A device is used by one thread at a time, though not always the same one. `run`, `transfer` and `mark`
 * join the main queue, which is ordered, and may return before the work is done. They, `upload`, `await`
 * and `wait` allocate nothing. */
#ifndef GESSO_BACKENDS_BACKEND_H
#define GESSO_BACKENDS_BACKEND_H

#include "backends/op.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/pool.h"

enum { BE_MARKS = 40 };

typedef enum be_class { BE_DISCRETE, BE_INTEGRATED, BE_SOFTWARE } be_class; /* of GPU */

typedef struct be_info {
    char name[16];         /* "cpu", "cuda0" */
    char description[256]; /* the hardware, and the kernels or libraries in use */
    int64_t total_bytes;
    int64_t max_buffer_bytes; /* the most that `reserve` can give and ops can address; 0 for no limit */
    int64_t overhead_bytes;   /* device memory that the driver and the kernels take for this process */
    int64_t page_bytes; /* the driver rounds buffers up to this, and takes one for each GiB pinned; or 0 */
    be_class gpu_class; /* any but a discrete GPU's memory is the host's too */

    /* Buffers are host addresses, work is done when `run` returns, and weights can be read in place. */
    bool host_memory;

    bool has_bf16, has_f16; /* compute types beside f32; the first that it has is the default */
    bool has_f16_sums;      /* products in f16 that `may_round` sum short runs in f16; see OP_F16_RUN */
    bool has_bytes;         /* ops may be `in_bytes` */
    bool may_be_slow;       /* a discrete GPU that a later back end may drive better */
    bool has_low_rank;      /* OP_LINEAR may have `low` and `up` */
    bool has_tallies;       /* products in 8 bits can measure what that costs them */
} be_info;

typedef struct be_options {
    mem_heap *heap;
    pool *pool;
    const char *without; /* features to treat as absent, for be_lacks; may be NULL */
} be_options;

typedef struct backend backend;

/* The first member of each back end's own state. */
typedef struct be_device {
    const backend *backend;
    be_info info;

    /* Optional, and set by the caller: hears how far `prepare` is while it times kernels for this card. */
    void (*on_trials)(void *user, int done, int total);
    void *user;
} be_device;

static inline void be_report_trials(const be_device *device, int done, int total)
{
    if (device->on_trials)
        device->on_trials(device->user, done, total);
}

typedef enum be_direction { BE_TO_DEVICE, BE_TO_HOST } be_direction;

struct backend {
    /* Describes up to `capacity` usable devices, without opening them, and returns how many. With none,
     * `why` says what is missing: as GESSO_IO_ERROR if a device is there and lacks only a library or a newer
     * driver. */
    int (*list)(be_info *devices, int capacity, gesso_error *why);

    gesso_status (*open)(int index, const be_options *options, be_device **device, gesso_error *err);
    void (*close)(be_device *device);

    /* How much more could be reserved now. It is advice: it may change at any time. */
    int64_t (*free_bytes)(be_device *device);

    /* The scratch that an op needs, or GESSO_UNSUPPORTED. Pure and quick. Buffers are not set yet, but
     * offsets have their final alignment, up to 256 bytes. */
    gesso_status (*query)(const be_device *device, const op *o, int64_t *scratch_bytes, gesso_error *err);

    /* Device memory, aligned to 256 bytes. After GESSO_NO_MEMORY the device is as usable as before. */
    gesso_status (*reserve)(be_device *device, int64_t bytes, void **buffer, gesso_error *err);
    void (*release)(be_device *device, void *buffer, int64_t bytes);

    /* Optional. Does everything that `run` would otherwise do lazily for these ops: creating library plans,
     * loading kernels, running each once. It may overwrite their outputs and scratch, while their inputs
     * hold anything. states[i], which starts as NULL, goes to `run` with ops[i]; the device owns it, and
     * may share it between ops. States stay valid until `discard`. */
    gesso_status (*prepare)(be_device *device, const op *ops, size_t count, void **states, gesso_error *err);

    /* Optional. No state from `prepare` is in use any more: the device may trim its caches. */
    void (*discard)(be_device *device);

    /* `state` is NULL for an OP_MAP that was not prepared. For `headroom`, see op.h. */
    gesso_status (*run)(be_device *device, const op *o, void *state, float headroom, gesso_error *err);

    /* With has_bytes: rewrites a matrix, in place and row by row, for ops that are `in_bytes`. It joins the
     * main queue, and allocates nothing. */
    gesso_status (*pack)(be_device *device, const op_tensor *weight, gesso_error *err);

    /* With has_tallies: whether the op is a product in 8 bits. Pure and quick. */
    bool (*takes_8_bits)(const be_device *device, const op *o);

    /* The rest is for devices without host_memory. */

    /* Host memory that `transfer` can use. */
    gesso_status (*reserve_staging)(be_device *device, int64_t bytes, void **host, gesso_error *err);
    void (*release_staging)(be_device *device, void *host);

    /* `host` lies in staging memory. */
    gesso_status (*transfer)(be_device *device, be_direction direction, void *buffer, int64_t offset_bytes,
                             void *host, int64_t bytes, gesso_error *err);

    /* `wait` returns once the queue has passed the place last given that mark (0 to BE_MARKS - 1), at once
     * if there is none, and reports any failure of the work before it. */
    gesso_status (*mark)(be_device *device, int mark, gesso_error *err);
    gesso_status (*wait)(be_device *device, int mark, gesso_error *err);

    /* Copies to the device on a second ordered queue, beside the work. The copy starts once mark `after`
     * has been passed, unless that is negative, and its end is given mark `done`. `host` lies in staging or
     * pinned memory. */
    gesso_status (*upload)(be_device *device, void *buffer, int64_t offset_bytes, const void *host,
                           int64_t bytes, int after, int done, gesso_error *err);

    /* What joins the main queue from now on starts after the place that has this mark now. */
    gesso_status (*await)(be_device *device, int mark, gesso_error *err);

    /* Optional. Lets `upload` read part of a read-only shared mapping, given as whole pages; or gives false.
     */
    bool (*pin)(be_device *device, const void *pages, int64_t bytes);
    void (*unpin)(be_device *device, const void *pages);
};

extern const backend be_ref, be_cpu, be_cuda, be_vulkan;

/* Whether the comma-separated `without` names this feature. */
static inline bool be_lacks(const char *without, const char *feature)
{
    for (const char *word = without; word && *word;) {
        size_t length = strcspn(word, ",");
        if (length == strlen(feature) && strncmp(word, feature, length) == 0)
            return true;
        word += length + (word[length] == ',');
    }
    return false;
}

#endif
