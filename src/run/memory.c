/* Measures, reserves and fills a job's memory on one device. */
#include "run/internal.h"

#define SLAB_BYTES (256 * MIB)

/* Slabs leave this much of a GPU's free memory for the kernels that its driver loads while preparing. */
#define DRIVER_MARGIN_BYTES (384 * MIB)

/* The arena's three regions. Host memory needs no window: what is not read in place is resident. */
typedef struct layout {
    int64_t ports_bytes, work_bytes, window_bytes, total_bytes;
} layout;

static layout layout_of(const run_device *d, run_list programs)
{
    layout l = {0};
    for (size_t i = 0; i < programs.count; i++) {
        const plan *p = &programs.items[i].plan;
        if (programs.items[i].device != d)
            continue;
        l.ports_bytes += p->ports_bytes;
        l.work_bytes = MAX(l.work_bytes, p->work_bytes);
        l.window_bytes = d->be->info.host_memory ? 0 : MAX(l.window_bytes, p->window_bytes);
    }
    l.total_bytes = l.ports_bytes + l.work_bytes + l.window_bytes;
    return l;
}

/* How much more may be reserved, if `margin_bytes` of the device's free memory are to remain. */
static int64_t room(run_device *d, int64_t margin_bytes)
{
    int64_t free_bytes = MIN(d->be->backend->free_bytes(d->be), INT64_MAX / 2);
    if (d->be->info.host_memory)
        return free_bytes;
    if (d->max_bytes > 0)
        return MIN(free_bytes - margin_bytes, d->max_bytes - d->held_bytes);
    return MIN(free_bytes - margin_bytes, free_bytes + d->max_bytes);
}

run_needs run_measure(run_device *d, run_list programs)
{
    run_needs needs = {.floor_bytes = layout_of(d, programs).total_bytes};
    int64_t weight_bytes = 0;
    run_walk walk = run_walk_start(d, programs);
    for (const run_weight *w; (w = run_walk_next(&walk));) {
        weight_bytes += w->bytes;
        needs.unloaded_bytes += w->buffer && !w->loaded ? w->bytes : 0;
        needs.streamed_bytes += w->buffer ? 0 : w->bytes;
    }
    needs.capacity_bytes = MAX(d->held_bytes + room(d, 0), 0);
    needs.planned_bytes = MIN(needs.floor_bytes + weight_bytes, needs.capacity_bytes);
    if (d->be->info.host_memory)
        needs.floor_bytes += weight_bytes;
    return needs;
}

static gesso_status take(run_device *d, int64_t bytes, run_block *block, gesso_error *err)
{
    void *buffer;
    if (!mem_admit(d->heap))
        return err_no_memory(err);
    TRY(d->be->backend->reserve(d->be, bytes, &buffer, err));
    *block = (run_block){buffer, bytes};
    d->held_bytes += bytes;
    d->peak_bytes = MAX(d->peak_bytes, d->held_bytes);
    return GESSO_OK;
}

static void give_back(run_device *d, run_block *block)
{
    if (block->buffer)
        d->be->backend->release(d->be, block->buffer, block->bytes);
    d->held_bytes -= block->bytes;
    *block = (run_block){0};
}

static void drop_last_slab(run_device *d)
{
    run_block *slab = &d->slabs[--d->slab_count];
    for (size_t i = 0; i < d->weight_count; i++) {
        if (d->weights[i].buffer == slab->buffer) {
            d->weights[i].buffer = NULL;
            d->weights[i].loaded = false;
        }
    }
    give_back(d, slab);
}

static void drop_arena(run_device *d)
{
    if (d->ports.buffer && !d->be->info.host_memory)
        d->be->backend->release_staging(d->be, d->ports.buffer);
    d->ports = (run_block){0};
    give_back(d, &d->arena);
}

static gesso_status take_staging(run_device *d, int64_t bytes, void **host, gesso_error *err)
{
    void *taken;
    if (!mem_admit(d->heap))
        return err_no_memory(err);
    TRY(d->be->backend->reserve_staging(d->be, bytes, &taken, err));
    *host = taken;
    return GESSO_OK;
}

static gesso_status reserve_arena(run_device *d, layout l, gesso_error *err)
{
    if (d->arena.bytes == l.total_bytes && d->ports.bytes == l.ports_bytes)
        return GESSO_OK;
    drop_arena(d);
    d->peak_bytes = d->held_bytes;
    while (d->slab_count > 0 && room(d, DRIVER_MARGIN_BYTES) < l.total_bytes)
        drop_last_slab(d);
    gesso_status status;
    while ((status = take(d, l.total_bytes, &d->arena, err)) == GESSO_NO_MEMORY && d->slab_count > 0)
        drop_last_slab(d);
    if (status != GESSO_OK) {
        err_prefix(err, "cannot reserve %lld MiB on %s", (long long)CEIL_DIV(l.total_bytes, MIB),
                   d->be->info.name);
        return status;
    }
    if (d->be->info.host_memory)
        d->ports.buffer = d->arena.buffer;
    else
        TRY(take_staging(d, l.ports_bytes, &d->ports.buffer, err));
    d->ports.bytes = l.ports_bytes;
    return GESSO_OK;
}

/* Gives a slab to the first weights that have none. `*added` is false if all have one, or none fits. */
static gesso_status add_slab(run_device *d, run_list programs, bool *added, gesso_error *err)
{
    bool optional = !d->be->info.host_memory;
    int64_t bytes = 0, most = optional ? room(d, DRIVER_MARGIN_BYTES) : INT64_MAX;
    run_walk walk = run_walk_start(d, programs);
    for (const run_weight *w; (w = run_walk_next(&walk));) {
        if (!w->buffer && bytes + w->bytes > (bytes > 0 ? MIN(most, SLAB_BYTES) : most))
            break;
        bytes += w->buffer ? 0 : w->bytes;
    }
    *added = false;
    if (bytes == 0)
        return GESSO_OK;
    run_block *slabs = mem_grow(d->heap, d->slabs, &d->slab_capacity, d->slab_count + 1, sizeof *slabs);
    if (!slabs)
        return err_no_memory(err);
    d->slabs = slabs;
    gesso_status status = take(d, bytes, &slabs[d->slab_count], err);
    if (status != GESSO_OK)
        return status == GESSO_NO_MEMORY && optional ? GESSO_OK : status;

    walk = run_walk_start(d, programs);
    for (int64_t offset = 0; offset < bytes;) {
        run_weight *w = run_walk_next(&walk);
        if (!w->buffer) {
            w->buffer = slabs[d->slab_count].buffer;
            w->offset_bytes = offset;
            offset += w->bytes;
        }
    }
    d->slab_count++;
    *added = true;
    return GESSO_OK;
}

gesso_status run_reserve(run_device *d, run_list programs, gesso_error *err)
{
    layout l = layout_of(d, programs);
    if (!d->be->info.host_memory && !d->ring) {
        void *ring;
        TRY(take_staging(d, RING_SLOTS * SLOT_BYTES, &ring, err));
        d->ring = ring;
    }
    d->peak_bytes = d->held_bytes;
    TRY(reserve_arena(d, l, err));
    for (bool added = true; added;)
        TRY(add_slab(d, programs, &added, err));

    int64_t ports_offset = 0;
    for (size_t i = 0; i < programs.count; i++) {
        run_program *p = &programs.items[i];
        if (p->device != d)
            continue;
        p->ports_offset = ports_offset;
        p->window_offset = l.ports_bytes + l.work_bytes;
        ports_offset += p->plan.ports_bytes;
        run_bind(p, l.ports_bytes);
    }
    return GESSO_OK;
}

static gesso_status convert_once(run_device *d, run_weight *w, gesso_error *err)
{
    uint8_t *converted = mem_alloc(d->heap, (size_t)w->bytes, 1);
    if (!converted)
        return err_no_memory(err);
    gesso_status status = run_convert(d->pool, &w->what, 0, w->what.rows, converted, err);
    if (status == GESSO_OK)
        w->converted = converted;
    else
        mem_free(converted);
    return status;
}

gesso_status run_load(run_device *d, run_list programs, const run_watch *watch, gesso_error *err)
{
    run_walk walk = run_walk_start(d, programs);
    for (run_weight *w; (w = run_walk_next(&walk));) {
        TRY(run_check_cancel(watch, err));
        if (w->buffer && !w->loaded) {
            TRY(run_upload(d, w, w->buffer, w->offset_bytes, err));
            w->loaded = true;
            watch->on_loaded(watch->user, w->bytes);
        } else if (!w->buffer && !w->converted && w->what.form != FORM_STORED) {
            TRY(convert_once(d, w, err));
        }
    }
    for (size_t i = 0; i < programs.count; i++) {
        TRY(run_check_cancel(watch, err));
        if (programs.items[i].device == d && !programs.items[i].unneeded)
            TRY(run_prepare(&programs.items[i], err));
    }
    return run_drain(d, err);
}

void run_release(run_device *d)
{
    /* After a failure in the queue, there is no telling which uploads arrived. */
    if (run_drain(d, NULL) != GESSO_OK)
        while (d->slab_count > 0)
            drop_last_slab(d);
    if (d->be->backend->discard)
        d->be->backend->discard(d->be);
}

void run_device_close(run_device *d)
{
    if (!d->be)
        return;
    while (d->slab_count > 0)
        drop_last_slab(d);
    drop_arena(d);
    if (d->ring)
        d->be->backend->release_staging(d->be, d->ring);
    for (size_t i = 0; i < d->weight_count; i++)
        mem_free(d->weights[i].converted);
    mem_free(d->weights);
    mem_free(d->slabs);
    d->be->backend->close(d->be);
    *d = (run_device){0};
}
