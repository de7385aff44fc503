/* Reserves, fills and releases a job's memory on one device. */
#include "run/internal.h"

/* Staging memory is the host's. A device whose own memory is the host's needs no other kind. */
typedef enum side { ON_DEVICE, STAGING } side;

void run_hold_host(run_device *d, int64_t bytes)
{
    if (bytes == 0) /* a GPU drops slabs while other cards run, and must leave the account alone */
        return;
    d->held_host_bytes += bytes;
    d->caps.host->held_bytes += bytes;
}

static gesso_status take(run_device *d, side where, int64_t bytes, void **buffer, gesso_error *err)
{
    const backend *be = d->be->backend;
    void *taken;
    if (!mem_admit(d->heap))
        return err_no_memory(err);
    if (where == STAGING && !run_on_host(d)) {
        TRY(be->reserve_staging(d->be, bytes, &taken, err));
    } else {
        TRY(be->reserve(d->be, bytes, &taken, err));
        d->held_bytes += run_paged(d, bytes);
        d->largest_buffer_bytes = MAX(d->largest_buffer_bytes, where == ON_DEVICE ? bytes : 0);
    }
    run_hold_host(d, where == STAGING || run_on_host(d) ? bytes : 0);
    *buffer = taken;
    return GESSO_OK;
}

gesso_status run_take_buffer(run_device *d, int64_t bytes, void **buffer, gesso_error *err)
{
    return take(d, ON_DEVICE, bytes, buffer, err);
}

void run_free_buffer(run_device *d, void *buffer, int64_t bytes)
{
    d->be->backend->release(d->be, buffer, bytes);
    d->held_bytes -= run_paged(d, bytes);
    run_hold_host(d, run_on_host(d) ? -bytes : 0);
}

static void give_back(run_device *d, side where, void *buffer, int64_t bytes)
{
    if (!buffer)
        return;
    if (where == STAGING && !run_on_host(d)) {
        d->be->backend->release_staging(d->be, buffer);
        run_hold_host(d, -bytes);
    } else {
        run_free_buffer(d, buffer, bytes);
    }
}

/* Returns the bytes given back. */
static int64_t drop_conversions(run_device *d)
{
    int64_t bytes = 0;
    for (run_weight *w = d->weights; w && w < d->weights + d->weight_count; w++) {
        bytes += w->converted ? w->bytes : 0;
        mem_free(w->converted);
        w->converted = NULL;
    }
    run_hold_host(d, -bytes);
    return bytes;
}

/* Gives back some of the cache that holds this kind of memory; false if there is none. */
static bool make_way(run_device *d, side where)
{
    return (where == ON_DEVICE || run_on_host(d) ? run_drop_slab(d) : drop_conversions(d)) > 0;
}

bool run_shed_host_memory(run_device *d)
{
    return make_way(d, STAGING);
}

static int64_t floor_room(run_device *d, side where)
{
    return where == ON_DEVICE || run_on_host(d) ? run_room(d, run_slab_margin(d) / 2)
                                                : run_host_room(d->caps.host, 0);
}

static gesso_status take_floor(run_device *d, side where, int64_t bytes, void **buffer, gesso_error *err)
{
    while (floor_room(d, where) < bytes && make_way(d, where))
        continue;
    gesso_status status;
    while ((status = take(d, where, bytes, buffer, err)) == GESSO_NO_MEMORY && make_way(d, where))
        continue;
    return status;
}

gesso_status run_take_floor_buffer(run_device *d, int64_t bytes, void **buffer, gesso_error *err)
{
    return take_floor(d, ON_DEVICE, bytes, buffer, err);
}

static void drop_space(run_device *d, side where, run_space *space)
{
    for (int64_t at = 0; at < space->bytes; at += d->block_bytes)
        give_back(d, where, space->blocks[at / d->block_bytes], MIN(d->block_bytes, space->bytes - at));
    mem_free(space->blocks);
    *space = (run_space){0};
}

static gesso_status take_space(run_device *d, side where, run_space *space, int64_t bytes, gesso_error *err)
{
    if (space->bytes == bytes)
        return GESSO_OK;
    space->blocks = mem_alloc(d->heap, (size_t)CEIL_DIV(bytes, d->block_bytes), sizeof *space->blocks);
    if (!space->blocks)
        return err_no_memory(err);
    space->bytes = bytes;
    gesso_status status = GESSO_OK;
    for (int64_t at = 0; at < bytes && status == GESSO_OK; at += d->block_bytes)
        status =
            take_floor(d, where, MIN(d->block_bytes, bytes - at), &space->blocks[at / d->block_bytes], err);
    if (status != GESSO_OK)
        drop_space(d, where, space);
    return status;
}

static void drop_staging(run_device *d, uint8_t **memory, int64_t *held_bytes)
{
    give_back(d, STAGING, *memory, *held_bytes);
    *memory = NULL;
    *held_bytes = 0;
}

static gesso_status take_staging(run_device *d, uint8_t **memory, int64_t *held_bytes, int64_t bytes,
                                 gesso_error *err)
{
    void *taken = *memory;
    if (*held_bytes != bytes)
        TRY(take_floor(d, STAGING, bytes, &taken, err));
    *memory = taken;
    *held_bytes = bytes;
    return GESSO_OK;
}

/* Releases the parts of the floor that differ from this layout. */
static void drop_floor(run_device *d, const run_layout *l)
{
    if (d->work.bytes != l->work_bytes)
        drop_space(d, ON_DEVICE, &d->work);
    if (d->ring.bytes != l->ring_bytes)
        drop_space(d, ON_DEVICE, &d->ring);
    if (d->tallies.bytes != l->tally_bytes)
        drop_space(d, ON_DEVICE, &d->tallies);
    drop_space(d, STAGING, &d->spill);
    if (d->ports_bytes != l->ports_bytes)
        drop_staging(d, &d->ports, &d->ports_bytes);
    if (d->slots_bytes != l->slots_bytes)
        drop_staging(d, &d->slots, &d->slots_bytes);
}

int64_t run_trim(run_device *d, const run_layout *l)
{
    drop_floor(d, l);
    int64_t held_bytes = d->ports_bytes + d->slots_bytes;
    if (run_on_host(d))
        held_bytes += d->work.bytes + d->ring.bytes + d->tallies.bytes;
    return run_host_floor_bytes(d, l) - held_bytes;
}

/* What the device will hold once it has the floor. */
static int64_t held_with_floor(run_device *d, run_list programs, const run_layout *l)
{
    int64_t bytes = d->held_bytes + run_paged(d, l->work_bytes) - run_paged(d, d->work.bytes) +
                    run_paged(d, l->ring_bytes) - run_paged(d, d->ring.bytes) + run_paged(d, l->tally_bytes) -
                    run_paged(d, d->tallies.bytes) + (run_on_host(d) ? l->ports_bytes - d->ports_bytes : 0);
    int64_t vector_bytes = 0;
    run_walk walk = run_walk_start(d, programs, false);
    for (const run_weight *w; (w = run_walk_next(&walk));)
        vector_bytes += w->what.is_vector && !w->home.buffer ? w->bytes : 0;
    return bytes + run_paged(d, vector_bytes);
}

static void close_backend(run_device *d)
{
    while (d->pin_count > 0)
        d->be->backend->unpin(d->be, d->pins[--d->pin_count].first);
    d->be->backend->close(d->be);
}

/* A lost device stays lost until it is opened again. It holds no memory by now. */
static gesso_status reopen(run_device *d, gesso_error *err)
{
    be_device *fresh;
    be_options options = {.heap = d->heap, .pool = d->pool, .without = d->without};
    TRY(d->be->backend->open(d->index, &options, &fresh, err));
    close_backend(d);
    d->be = fresh;
    d->lost = false;
    return GESSO_OK;
}

/* Slabs of vectors go too if they must, as they may hold those of earlier jobs beside this one's. */
static void make_way_for_floor(run_device *d, run_list programs, const run_layout *l)
{
    while (held_with_floor(d, programs, l) - run_kept_bytes(d) > l->planned_bytes - l->driver_bytes &&
           run_drop_planned_slab(d) > 0)
        continue;
    while (held_with_floor(d, programs, l) > l->budget_bytes - l->driver_bytes &&
           (run_drop_slab(d) > 0 || run_drop_planned_slab(d) > 0))
        continue;
}

gesso_status run_reserve(run_device *d, run_list programs, const run_layout *l, gesso_error *err)
{
    drop_floor(d, l);
    run_rank_slabs(d, programs);
    if (l->ports_bytes == 0)
        return GESSO_OK;
    if (d->lost)
        TRY(reopen(d, err));
    make_way_for_floor(d, programs, l);

    TRY(take_space(d, ON_DEVICE, &d->work, l->work_bytes, err));
    TRY(take_space(d, ON_DEVICE, &d->ring, l->ring_bytes, err));
    TRY(take_space(d, ON_DEVICE, &d->tallies, l->tally_bytes, err));
    TRY(take_space(d, STAGING, &d->spill, l->spill_bytes, err));
    TRY(take_staging(d, &d->ports, &d->ports_bytes, l->ports_bytes, err));
    TRY(take_staging(d, &d->slots, &d->slots_bytes, l->slots_bytes, err));
    TRY(run_add_slabs(d, programs, l, err));

    uint8_t *ports = d->ports;
    for (size_t i = 0; i < programs.count; i++) {
        run_program *p = programs.items[i];
        if (p->device == d) {
            TRY(run_bind(p, ports, err));
            ports += p->plan.ports_bytes + run_guard_host_bytes(p);
        }
    }
    return GESSO_OK;
}

/* Without room for the copy, the weight is converted each time that it streams. */
static gesso_status convert_once(run_device *d, run_weight *w, gesso_error *err)
{
    uint8_t *converted =
        run_host_room(d->caps.host, 0) > 4 * w->bytes ? mem_alloc(d->heap, (size_t)w->bytes, 1) : NULL;
    gesso_status status =
        converted ? run_convert(d->pool, &w->what, 0, w->what.rows, converted, err) : GESSO_OK;
    if (status != GESSO_OK) {
        mem_free(converted);
        return status;
    }
    w->converted = converted;
    run_hold_host(d, converted ? w->bytes : 0);
    return GESSO_OK;
}

static gesso_status load_weights(run_device *d, run_list programs, const run_watch *watch, gesso_error *err)
{
    run_walk walk = run_walk_start(d, programs, false);
    for (run_weight *w; (w = run_walk_next(&walk));) {
        TRY(run_check_cancel(watch, err));
        if (w->home.buffer && !w->loaded) {
            TRY(run_upload(d, w, w->home, -1, err));
            w->loaded = true;
            watch->on_loaded(watch->user, w->bytes);
        } else if (!w->home.buffer && !w->converted && w->what.form != FORM_STORED && !run_on_host(d)) {
            TRY(convert_once(d, w, err));
        }
    }
    return GESSO_OK;
}

static gesso_status prepare(run_device *d, run_list programs, const run_watch *watch, gesso_error *err)
{
    for (size_t i = 0; i < programs.count; i++) {
        run_program *p = programs.items[i];
        TRY(run_check_cancel(watch, err));
        if (p->device != d || p->unneeded)
            continue;
        if (p->runs_late) /* pinning takes longer than one pass saves */
            run_pin(d, (run_list){&programs.items[i], 1});
        if (d->be->backend->prepare)
            TRY(d->be->backend->prepare(d->be, p->ops, p->bound_count, p->states, err));
    }
    return GESSO_OK;
}

static void discard(run_device *d)
{
    if (d->be->backend->discard)
        d->be->backend->discard(d->be);
}

/* A driver may need more for its kernels than it was left. Then a slab makes way, and ops get new addresses.
 */
static gesso_status load(run_device *d, run_list programs, const run_watch *watch, gesso_error *err)
{
    for (;;) {
        TRY(load_weights(d, programs, watch, err));
        gesso_status status = prepare(d, programs, watch, err);
        if (status != GESSO_NO_MEMORY)
            return status == GESSO_OK ? run_drain(d, err) : status;
        TRY(run_drain(d, err));
        discard(d);
        if (run_drop_slab(d) == 0)
            return status;
        for (size_t i = 0; i < programs.count; i++)
            if (programs.items[i]->device == d)
                TRY(run_bind(programs.items[i], programs.items[i]->ports, err));
    }
}

gesso_status run_load(run_device *d, run_list programs, const run_watch *watch, gesso_error *err)
{
    gesso_error why; /* a refusal that is overcome must not reach `err` */
    d->be->on_trials = watch->on_trials, d->be->user = watch->user;
    gesso_status status = load(d, programs, watch, &why);
    d->be->on_trials = NULL;
    d->in_doubt |= status == GESSO_DEVICE_ERROR;
    return status == GESSO_OK ? status : err_fail(err, status, "%s", why.message);
}

int64_t run_relieve(run_device *d)
{
    bool pressed = !run_on_host(d) && d->be->backend->free_bytes(d->be) < run_slab_margin(d) / 8;
    return pressed ? run_drop_slab(d) : 0;
}

void run_release(run_device *d)
{
    run_drain(d, NULL);
    discard(d);
    run_keep_headrooms(d);
    drop_space(d, STAGING, &d->spill);
    if (d->in_doubt) {
        run_drop_slabs(d);
        drop_floor(d, &(run_layout){0});
        d->lost = !run_on_host(d);
    }
    d->in_doubt = false;
}

void run_device_close(run_device *d)
{
    if (!d->be)
        return;
    run_drop_slabs(d);
    drop_floor(d, &(run_layout){0});
    drop_conversions(d);
    mem_free(d->weights);
    mem_free(d->slabs);
    mem_free(d->headrooms);
    close_backend(d);
    *d = (run_device){0};
}
