#define _POSIX_C_SOURCE 200809L
#include "support/fake_gpu.h"

#include "support/aligned.h"

#include "base/system.h"
#include "support/random.h"

#include <stdio.h>
#include <stdlib.h>

enum { QUEUE_ENTRIES = 512, POISON = 0xFF }; /* NaN in every float type */
enum { MAIN, COPIES, QUEUES };

typedef enum region_kind { GONE, BUFFER, STAGING, PINNED } region_kind;

/* A buffer's handle is its index plus 1. No index is used twice, so a stale handle shows. */
typedef struct region {
    region_kind kind;
    uint8_t *data;
    int64_t bytes;
} region;

typedef struct place {
    int queue;
    long long entries;
} place;

typedef struct entry {
    enum { RUN, PACK, COPY, AWAIT, LOST } kind;
    place awaited;
    void *to;
    const void *from;
    size_t bytes;
    float headroom;
    op op;
} entry;

typedef struct queue {
    entry entries[QUEUE_ENTRIES];
    long long added, done;
} queue;

typedef struct fake_device {
    be_device base;
    fake_gpu *gpu;
    be_device *inner;
    uint64_t random;
    region *regions;
    size_t region_count, region_capacity;
    mem_arena states;
    queue queues[QUEUES];
    place marks[BE_MARKS];
    bool lost_work;
} fake_device;

static _Thread_local fake_gpu *selected;

void fake_gpu_select(fake_gpu *gpu)
{
    selected = gpu;
}

static fake_device *self(be_device *device)
{
    return (fake_device *)device;
}

static gesso_status require(const fake_device *d, bool kept, const char *rule, gesso_error *err)
{
    if (kept)
        return GESSO_OK;
    if (!d->gpu->breach[0])
        snprintf(d->gpu->breach, sizeof d->gpu->breach, "%s", rule);
    return err_fail(err, GESSO_DEVICE_ERROR, "%s", rule);
}

static gesso_status admit(fake_gpu *gpu, gesso_status failure, gesso_error *err)
{
    gpu->calls++;
    if (gpu->is_lost)
        return err_fail(err, GESSO_DEVICE_ERROR, "the device is lost");
    if (gpu->fail_at == 0 || gpu->calls < gpu->fail_at ||
        (gpu->calls > gpu->fail_at && gpu->failure != FAKE_FROM_THEN_ON))
        return GESSO_OK;
    gpu->failed_calls++;
    gpu->is_lost = gpu->failure == FAKE_DEVICE_LOST;
    return err_fail(err, failure, "call %lld was made to fail", gpu->calls);
}

/* ---- Bytes. These take ops with the host's addresses. ---- */

static void invert(const op_tensor *t, bool wanted)
{
    for (int64_t row = 0; wanted && row < t->rows; row++)
        for (int64_t i = 0; i < dt_bytes(t->type, t->cols); i++)
            ((uint8_t *)t->buffer)[dt_bytes(t->type, row * t->stride) + i] ^= 0xFF;
}

static void lose_precision(const op_tensor *out)
{
    float first;
    dt_decode(out->type, out->buffer, &first, 1);
    first += 1;
    dt_encode(out->type, &first, out->buffer, 1);
}

static void measure(const fake_gpu *gpu, const op *o)
{
    op_tally *t = o->tally.buffer,
             loss = o->out.cols == gpu->lossy_cols ? gpu->loss : (op_tally){.samples = 1};
    if (t)
        *t = (op_tally){t->samples + loss.samples, t->error_sum + loss.error_sum,
                        MAX(t->worst_row, loss.worst_row)};
}

static gesso_status compute(const fake_device *d, const op *o, float headroom)
{
    measure(d->gpu, o);
    if (o->only_measures)
        return GESSO_OK;
    bool reads_bytes = o->in_bytes && o->passes_bytes;
    invert(&o->weight, op_is_packed(o));
    invert(&o->x, reads_bytes);
    gesso_status status = d->inner->backend->run(d->inner, o, NULL, headroom, NULL);
    invert(&o->weight, op_is_packed(o));
    invert(&o->x, reads_bytes);
    invert(&o->out, o->kind == OP_NORM && o->passes_bytes);
    if (o->in_bytes)
        lose_precision(&o->out);
    return status;
}

/* ---- Queues ---- */

static void reach(fake_device *d, place goal);

static void run_ready_copies(fake_device *d)
{
    for (const queue *q = &d->queues[COPIES]; q->done < q->added;) {
        const entry *e = &q->entries[q->done % QUEUE_ENTRIES];
        if (e->kind == AWAIT && d->queues[e->awaited.queue].done < e->awaited.entries)
            return;
        reach(d, (place){COPIES, q->done + 1});
    }
}

static void reach(fake_device *d, place goal)
{
    for (queue *q = &d->queues[goal.queue]; q->done < goal.entries;) {
        long long at = q->done;
        const entry *e = &q->entries[at % QUEUE_ENTRIES];
        if (e->kind == AWAIT)
            reach(d, e->awaited);
        else if (e->kind == COPY)
            memcpy(e->to, e->from, e->bytes);
        else if (e->kind == PACK)
            invert(&e->op.weight, true);
        else if (e->kind == LOST || compute(d, &e->op, e->headroom))
            d->lost_work = true;
        q->done = MAX(q->done, at + 1); /* while this entry waited, early copies may have passed it */
        if (goal.queue == MAIN && d->gpu->order == FAKE_COPIES_EARLY)
            run_ready_copies(d);
    }
}

static place end_of(const fake_device *d, int which)
{
    return (place){which, d->queues[which].added};
}

static void push(fake_device *d, int which, const entry *e)
{
    queue *q = &d->queues[which];
    reach(d, (place){which, q->added + 1 - QUEUE_ENTRIES});
    q->entries[q->added++ % QUEUE_ENTRIES] = *e;
    if (d->gpu->order == FAKE_COPIES_EARLY) {
        run_ready_copies(d);
    } else if (d->gpu->order == FAKE_WORK_EARLY) {
        reach(d, end_of(d, MAIN));
    } else if (d->gpu->order == FAKE_SHUFFLED && random_chance(&d->random, 4)) {
        int lucky = random_chance(&d->random, 2) ? MAIN : COPIES;
        reach(d, (place){lucky, random_between(&d->random, d->queues[lucky].done, d->queues[lucky].added)});
    }
}

static gesso_status push_work(fake_device *d, int which, entry *e, gesso_error *err)
{
    bool silent = d->gpu->failure == FAKE_SILENTLY;
    gesso_status status = admit(d->gpu, GESSO_DEVICE_ERROR, silent ? NULL : err);
    if (status != GESSO_OK && !silent)
        return status;
    e->kind = status == GESSO_OK ? e->kind : LOST;
    push(d, which, e);
    return GESSO_OK;
}

/* Drivers wait before they free memory, but only a caller whose own wait has failed may rely on it. */
static void expect_idle(fake_device *d)
{
    for (int i = 0; i < QUEUES; i++) {
        require(d, d->queues[i].done == d->queues[i].added || d->gpu->failed_calls > 0,
                "memory or state was released while work was queued", NULL);
        reach(d, end_of(d, i));
    }
}

/* ---- Memory ---- */

static int64_t really_free(const fake_gpu *gpu)
{
    return gpu->total_bytes - gpu->overhead_bytes - gpu->taken_bytes - gpu->held_bytes;
}

static int64_t fake_free_bytes(be_device *device)
{
    const fake_gpu *gpu = self(device)->gpu;
    return MAX(really_free(gpu) + gpu->claimed_bytes, 0);
}

static uint8_t *add_region(fake_device *d, region_kind kind, uint8_t *data, int64_t bytes)
{
    d->regions =
        mem_grow(&(mem_heap){0}, d->regions, &d->region_capacity, d->region_count + 1, sizeof(region));
    if (!data && (data = aligned_take((size_t)ROUND_UP(MAX(bytes, 1), 256))))
        memset(data, POISON, (size_t)bytes);
    if (!data || !d->regions)
        abort();
    d->regions[d->region_count++] = (region){kind, data, bytes};
    return data;
}

static region *find_buffer(const fake_device *d, const void *buffer)
{
    size_t index = (uintptr_t)buffer - 1;
    return index < d->region_count && d->regions[index].kind == BUFFER ? &d->regions[index] : NULL;
}

static region *find_host(const fake_device *d, region_kind kind, const void *host, int64_t bytes)
{
    for (size_t i = d->region_count; i-- > 0;) {
        region *r = &d->regions[i];
        if (r->kind == kind && (uintptr_t)host >= (uintptr_t)r->data &&
            (uintptr_t)host + (size_t)bytes <= (uintptr_t)r->data + (size_t)r->bytes)
            return r;
    }
    return NULL;
}

/* Returns its size. */
static int64_t remove_region(fake_device *d, region *r)
{
    expect_idle(d);
    if (require(d, r, "what was released was not held", NULL) != GESSO_OK)
        return 0;
    if (r->kind != PINNED)
        aligned_free(r->data);
    r->kind = GONE;
    return r->bytes;
}

static int64_t paged(const fake_gpu *gpu, int64_t bytes)
{
    return gpu->page_bytes > 0 && 2 * bytes > gpu->page_bytes ? ROUND_UP(bytes, gpu->page_bytes) : bytes;
}

static gesso_status fake_reserve(be_device *device, int64_t bytes, void **buffer, gesso_error *err)
{
    fake_device *d = self(device);
    fake_gpu *gpu = d->gpu;
    TRY(admit(gpu, GESSO_NO_MEMORY, err));
    TRY(require(d, bytes > 0 && (!gpu->max_buffer_bytes || bytes <= gpu->max_buffer_bytes),
                "a buffer's size is past the limit", err));
    if (bytes > really_free(gpu)) {
        gpu->refusals++;
        return err_fail(err, GESSO_NO_MEMORY, "fake0 is full");
    }
    add_region(d, BUFFER, NULL, bytes);
    *buffer = (void *)(uintptr_t)d->region_count;
    gpu->held_bytes += paged(gpu, bytes);
    gpu->peak_bytes = MAX(gpu->peak_bytes, gpu->held_bytes);
    gpu->largest_buffer_bytes = MAX(gpu->largest_buffer_bytes, bytes);
    return GESSO_OK;
}

static void fake_release(be_device *device, void *buffer, int64_t bytes)
{
    fake_device *d = self(device);
    require(d, remove_region(d, find_buffer(d, buffer)) == bytes, "a buffer was released with another size",
            NULL);
    d->gpu->held_bytes -= paged(d->gpu, bytes);
}

static gesso_status fake_reserve_staging(be_device *device, int64_t bytes, void **host, gesso_error *err)
{
    fake_gpu *gpu = self(device)->gpu;
    TRY(admit(gpu, GESSO_NO_MEMORY, err));
    *host = add_region(self(device), STAGING, NULL, bytes);
    gpu->staging_bytes += bytes;
    gpu->peak_staging_bytes = MAX(gpu->peak_staging_bytes, gpu->staging_bytes);
    return GESSO_OK;
}

static void fake_release_staging(be_device *device, void *host)
{
    fake_device *d = self(device);
    d->gpu->staging_bytes -= remove_region(d, find_host(d, STAGING, host, 1));
}

static bool fake_pin(be_device *device, const void *pages, int64_t bytes)
{
    fake_device *d = self(device);
    require(d, ((uintptr_t)pages | (uintptr_t)bytes) % (uintptr_t)os_page_bytes() == 0,
            "what was pinned is not whole pages", NULL);
    require(d, !find_host(d, PINNED, pages, 1), "pages were pinned twice", NULL);
    return d->gpu->can_pin && admit(d->gpu, GESSO_NO_MEMORY, NULL) == GESSO_OK &&
           add_region(d, PINNED, (uint8_t *)pages, bytes);
}

static void fake_unpin(be_device *device, const void *pages)
{
    remove_region(self(device), find_host(self(device), PINNED, pages, 1));
}

static gesso_status locate(const fake_device *d, const void *buffer, int64_t offset_bytes, int64_t bytes,
                           void **address, gesso_error *err)
{
    const region *r = find_buffer(d, buffer);
    TRY(require(d, r && offset_bytes >= 0 && offset_bytes + bytes <= r->bytes,
                "an address lies outside the buffers that are held", err));
    *address = r->data + offset_bytes;
    return GESSO_OK;
}

/* ---- Ops ---- */

static gesso_status fake_query(const be_device *device, const op *o, int64_t *scratch_bytes, gesso_error *err)
{
    const be_device *inner = ((const fake_device *)device)->inner;
    return inner->backend->query(inner, o, scratch_bytes, err);
}

/* The op with the host's addresses. */
static gesso_status resolve(const fake_device *d, const op *o, op *resolved, gesso_error *err)
{
    int64_t scratch_bytes = 0;
    TRY(fake_query(&d->base, o, &scratch_bytes, err));
    TRY(require(d, o->scratch.cols >= scratch_bytes && o->scratch.offset_bytes % 256 == 0,
                "scratch is short or not aligned", err));
    *resolved = *o;
    op_tensor *others[] = {&resolved->scratch, &resolved->tally};
    for (int i = 0; i < OP_OPERANDS + (int)COUNT(others); i++) {
        op_tensor *t = i < OP_OPERANDS ? &resolved->operands[i] : others[i - OP_OPERANDS];
        if (op_has(t))
            TRY(locate(d, t->buffer, t->offset_bytes, dt_bytes(t->type, (t->rows - 1) * t->stride + t->cols),
                       &t->buffer, err));
        t->offset_bytes = 0;
    }
    return GESSO_OK;
}

static void poison(const op_tensor *t)
{
    for (int64_t row = 0; row < t->rows; row++)
        memset((uint8_t *)t->buffer + dt_bytes(t->type, row * t->stride), POISON,
               (size_t)dt_bytes(t->type, t->cols));
}

/* A state holds the op's addresses. */
static gesso_status fake_prepare(be_device *device, const op *ops, size_t count, void **states,
                                 gesso_error *err)
{
    fake_device *d = self(device);
    TRY(admit(d->gpu, GESSO_DEVICE_ERROR, err));
    if (d->gpu->prepare_bytes > MAX(really_free(d->gpu), 0))
        return err_fail(err, GESSO_NO_MEMORY, "fake0 has no room for its kernels");
    reach(d, end_of(d, MAIN));
    for (size_t i = 0; i < count; i++) {
        op resolved;
        TRY(require(d, !states[i], "a state did not start as NULL", err));
        TRY(resolve(d, &ops[i], &resolved, err));
        void **addresses = states[i] = mem_arena_alloc(&d->states, OP_OPERANDS + 1, sizeof(void *));
        if (!addresses)
            return err_no_memory(err);
        for (int j = 0; j < OP_OPERANDS; j++)
            addresses[j] = resolved.operands[j].buffer;
        addresses[OP_OPERANDS] = resolved.scratch.buffer;
        poison(&resolved.out);
        poison(&resolved.scratch);
    }
    return GESSO_OK;
}

static void fake_discard(be_device *device)
{
    expect_idle(self(device));
    mem_arena_clear(&self(device)->states);
}

static gesso_status fake_run(be_device *device, const op *o, void *state, float headroom, gesso_error *err)
{
    fake_device *d = self(device);
    entry e = {.kind = RUN, .headroom = headroom};
    TRY(resolve(d, o, &e.op, err));
    void **addresses = state;
    bool as_prepared = addresses ? addresses[OP_OPERANDS] == e.op.scratch.buffer : o->kind == OP_MAP;
    for (int i = 0; addresses && i < OP_OPERANDS; i++)
        as_prepared &= addresses[i] == e.op.operands[i].buffer;
    TRY(require(d, as_prepared, "an op was not prepared with these addresses", err));
    return push_work(d, MAIN, &e, err);
}

static gesso_status fake_pack(be_device *device, const op_tensor *weight, gesso_error *err)
{
    entry e = {.kind = PACK, .op.weight = *weight};
    TRY(locate(self(device), weight->buffer, weight->offset_bytes,
               dt_bytes(weight->type, weight->rows * weight->cols), &e.op.weight.buffer, err));
    return push_work(self(device), MAIN, &e, err);
}

static bool fake_takes_8_bits(const be_device *device, const op *o)
{
    (void)device;
    return o->in_bytes;
}

/* ---- Copies and marks ---- */

static gesso_status fake_transfer(be_device *device, be_direction direction, void *buffer,
                                  int64_t offset_bytes, void *host, int64_t bytes, gesso_error *err)
{
    fake_device *d = self(device);
    void *address;
    TRY(locate(d, buffer, offset_bytes, bytes, &address, err));
    TRY(require(d, find_host(d, STAGING, host, bytes), "a transfer lies outside staging memory", err));
    entry e = {.kind = COPY, .bytes = (size_t)bytes};
    e.to = direction == BE_TO_DEVICE ? address : host;
    e.from = direction == BE_TO_DEVICE ? host : address;
    return push_work(d, MAIN, &e, err);
}

static gesso_status fake_upload(be_device *device, void *buffer, int64_t offset_bytes, const void *host,
                                int64_t bytes, int after, int done, gesso_error *err)
{
    fake_device *d = self(device);
    bool pinned = find_host(d, PINNED, host, bytes);
    entry e = {.kind = COPY, .from = host, .bytes = (size_t)bytes};
    TRY(locate(d, buffer, offset_bytes, bytes, &e.to, err));
    TRY(require(d, pinned || find_host(d, STAGING, host, bytes), "an upload reads ordinary memory", err));
    if (after >= 0)
        push(d, COPIES, &(entry){.kind = AWAIT, .awaited = d->marks[after]});
    TRY(push_work(d, COPIES, &e, err));
    d->marks[done] = end_of(d, COPIES);
    d->gpu->uploads++;
    d->gpu->pinned_uploads += pinned;
    return GESSO_OK;
}

static gesso_status fake_mark(be_device *device, int mark, gesso_error *err)
{
    fake_device *d = self(device);
    TRY(admit(d->gpu, GESSO_DEVICE_ERROR, err));
    d->marks[mark] = end_of(d, MAIN);
    return GESSO_OK;
}

static gesso_status fake_await(be_device *device, int mark, gesso_error *err)
{
    fake_device *d = self(device);
    TRY(admit(d->gpu, GESSO_DEVICE_ERROR, err));
    push(d, MAIN, &(entry){.kind = AWAIT, .awaited = d->marks[mark]});
    return GESSO_OK;
}

static gesso_status fake_wait(be_device *device, int mark, gesso_error *err)
{
    fake_device *d = self(device);
    TRY(admit(d->gpu, GESSO_DEVICE_ERROR, err));
    reach(d, d->marks[mark]);
    bool lost = d->lost_work;
    d->lost_work = false;
    return lost ? err_fail(err, GESSO_DEVICE_ERROR, "queued work was lost") : GESSO_OK;
}

/* ---- Opening ---- */

static be_info describe(const fake_gpu *gpu, const be_info *inner)
{
    return (be_info){.name = "fake0",
                     .description = "a discrete GPU, for tests",
                     .total_bytes = gpu->total_bytes,
                     .max_buffer_bytes = gpu->max_buffer_bytes,
                     .overhead_bytes = gpu->overhead_bytes,
                     .page_bytes = gpu->page_bytes,
                     .gpu_class = BE_DISCRETE,
                     .has_bf16 = inner->has_bf16,
                     .has_f16 = inner->has_f16,
                     .has_bytes = gpu->has_bytes,
                     .has_tallies = gpu->has_bytes};
}

static int fake_list(be_info *devices, int capacity, gesso_error *why)
{
    int count = selected->inner->list(devices, MIN(capacity, 1), why);
    if (count > 0)
        devices[0] = describe(selected, &devices[0]);
    return count;
}

static gesso_status fake_open(int index, const be_options *options, be_device **device, gesso_error *err)
{
    *device = NULL;
    be_device *inner;
    selected->is_lost = false;
    TRY(admit(selected, GESSO_DEVICE_ERROR, err));
    TRY(selected->inner->open(index, options, &inner, err));
    fake_device *d = mem_alloc(options->heap, 1, sizeof *d);
    if (!d) {
        inner->backend->close(inner);
        return err_no_memory(err);
    }
    d->base = (be_device){&be_fake_gpu, .info = describe(selected, &inner->info)};
    d->gpu = selected;
    d->inner = inner;
    d->random = selected->seed;
    d->states.heap = options->heap;
    selected->open_devices++;
    *device = &d->base;
    return GESSO_OK;
}

static void fake_close(be_device *device)
{
    fake_device *d = self(device);
    require(d, !d->states.blocks, "states were not discarded", NULL);
    fake_discard(device);
    for (size_t i = 0; i < d->region_count; i++)
        if (require(d, d->regions[i].kind == GONE, "memory leaked", NULL) != GESSO_OK)
            remove_region(d, &d->regions[i]);
    d->gpu->open_devices--;
    d->inner->backend->close(d->inner);
    mem_free(d->regions);
    mem_free(d);
}

const backend be_fake_gpu = {
    .list = fake_list,
    .open = fake_open,
    .close = fake_close,
    .free_bytes = fake_free_bytes,
    .query = fake_query,
    .reserve = fake_reserve,
    .release = fake_release,
    .prepare = fake_prepare,
    .discard = fake_discard,
    .run = fake_run,
    .pack = fake_pack,
    .takes_8_bits = fake_takes_8_bits,
    .reserve_staging = fake_reserve_staging,
    .release_staging = fake_release_staging,
    .transfer = fake_transfer,
    .mark = fake_mark,
    .wait = fake_wait,
    .upload = fake_upload,
    .await = fake_await,
    .pin = fake_pin,
    .unpin = fake_unpin,
};
