/* Shares a device's memory out between work, the ring and the weights. */
#include "base/system.h"
#include "run/internal.h"

/* No buffer is larger, so that kernels can count its values in 32 bits. */
#define MAX_BLOCK_BYTES (2048 * MIB)
#define MAX_PIECE_BYTES (256 * MIB)
#define USUAL_SLOT_BYTES (16 * MIB)

void run_device_init(run_device *d, be_device *be, mem_heap *heap, pool *threads, run_caps caps)
{
    *d = (run_device){.be = be, .heap = heap, .pool = threads, .least_remembered_bytes = 64 * MIB};
    run_set_caps(d, caps);
}

void run_set_caps(run_device *d, run_caps caps)
{
    const be_device *be = d->be;
    d->caps = caps;
    d->block_bytes = MAX_BLOCK_BYTES;
    if (run_on_host(d))
        d->caps.device_bytes = caps.host->cap_bytes;
    if (be->info.max_buffer_bytes > 0)
        d->block_bytes = MIN(d->block_bytes, be->info.max_buffer_bytes);
    if (caps.buffer_bytes > 0)
        d->block_bytes = MIN(d->block_bytes, caps.buffer_bytes);
    d->block_bytes = run_within_pages(d, d->block_bytes - d->block_bytes % PLAN_ALIGNMENT);

    /* This does not depend on what is free, so that one command gives one picture. */
    int64_t total_bytes =
        d->caps.device_bytes > 0 ? MIN(be->info.total_bytes, d->caps.device_bytes) : be->info.total_bytes;
    for (d->piece_bytes = MAX_PIECE_BYTES; d->piece_bytes > MIB && d->piece_bytes > total_bytes / 32;)
        d->piece_bytes /= 2;
    d->piece_bytes = MIN(d->piece_bytes, d->block_bytes);
}

int64_t run_host_room(const run_host *host, int64_t margin_bytes)
{
    int64_t free_bytes = MIN(os_available_bytes(), INT64_MAX / 4) + host->lent_bytes - margin_bytes;
    return host->cap_bytes > 0 ? MIN(free_bytes, host->cap_bytes - host->held_bytes) : free_bytes;
}

int64_t run_host_margin(const run_host *host)
{
    int64_t allowed_bytes = os_available_bytes() / 8 + host->held_bytes / 8; /* as under ulimit -v */
    return MAX(MIN(MIN(os_total_bytes() / 16, 1024 * MIB), allowed_bytes), 4 * MIB);
}

int64_t run_room(run_device *d, int64_t margin_bytes)
{
    if (run_on_host(d))
        return run_host_room(d->caps.host, margin_bytes);
    int64_t free_bytes = MIN(d->be->backend->free_bytes(d->be), INT64_MAX / 4), cap = d->caps.device_bytes;
    if (cap > 0)
        return MIN(free_bytes - margin_bytes, cap - d->be->info.overhead_bytes - d->held_bytes);
    return free_bytes - MAX(margin_bytes, -cap);
}

/* Drivers load kernels while a job is prepared, and other programs need some room too. */
int64_t run_slab_margin(const run_device *d)
{
    return run_on_host(d) ? run_host_margin(d->caps.host) : MIN(d->be->info.total_bytes / 16, 384 * MIB);
}

int64_t run_host_floor_bytes(const run_device *d, const run_layout *l)
{
    return run_on_host(d) ? l->floor_bytes : l->ports_bytes + l->slots_bytes + l->spill_bytes;
}

int64_t run_capacity(run_device *d)
{
    return MAX(run_room(d, run_slab_margin(d) / 2) + d->held_bytes + d->be->info.overhead_bytes, 0);
}

static gesso_status find_weights(run_program *p, gesso_error *err)
{
    const graph *g = &p->graph;
    TRY(graph_finish(g, err));
    if (p->weights)
        return GESSO_OK;
    size_t *weights = mem_alloc(g->heap, g->weight_count + 1, sizeof *weights);
    gesso_status status = weights ? GESSO_OK : err_no_memory(err);
    for (size_t i = 0; status == GESSO_OK && i < g->buffer_count; i++)
        if (g->buffers[i].role == ROLE_WEIGHT)
            status = run_find_weight(p, &g->buffers[i].weight, &weights[g->buffers[i].weight_number], err);
    if (status == GESSO_OK)
        p->weights = weights;
    else
        mem_free(weights);
    return status;
}

/* Returns the size of the largest matrix. */
static int64_t measure_weights(run_device *d, run_list programs, run_layout *l)
{
    int64_t largest = 0, longest_row = 0;
    bool has_lora_vectors = false;
    run_walk walk = run_walk_start(d, programs, false);
    for (const run_weight *w; (w = run_walk_next(&walk));) {
        *(w->what.is_vector ? &l->vector_bytes : &l->matrix_bytes) += w->bytes;
        l->converted_bytes += !w->what.is_vector && w->what.form != FORM_STORED ? w->bytes : 0;
        has_lora_vectors |= w->what.is_vector && w->of_lora;
        largest = MAX(largest, w->bytes);
        longest_row = MAX(longest_row, dt_bytes(w->what.type, w->what.cols));
    }
    l->vector_bytes += has_lora_vectors ? d->be->info.page_bytes : 0; /* their slab is rounded up too */
    if (!run_on_host(d))
        l->slots_bytes =
            SLOTS * ROUND_UP(MAX(MIN(largest / 2, USUAL_SLOT_BYTES), longest_row), PLAN_ALIGNMENT);
    return largest;
}

static int64_t largest_of_first(const run_device *d, run_list programs)
{
    int64_t largest = 0;
    for (size_t i = 0; i < programs.count && largest == 0; i++) {
        const run_program *p = programs.items[i];
        for (size_t j = 0; p->device == d && j < p->graph.weight_count; j++)
            largest = MAX(largest, d->weights[p->weights[j]].bytes);
    }
    return largest;
}

static gesso_status too_little(bool *too_small, gesso_error *err)
{
    *too_small = true;
    return err_fail(err, GESSO_NO_MEMORY, "no plan fits");
}

gesso_status run_plan(run_device *d, run_list programs, run_budget budget, run_layout *l, bool *too_small,
                      gesso_error *err)
{
    *l = (run_layout){.budget_bytes = budget.device_bytes};
    *too_small = false;
    for (size_t i = 0; i < programs.count; i++) {
        run_program *p = programs.items[i];
        if (p->device != d)
            continue;
        p->unneeded = false;
        plan_clear(&p->plan);
        TRY(find_weights(p, err));
        l->ports_bytes += plan_ports_bytes(&p->graph) + run_guard_host_bytes(p);
        l->tally_bytes = MAX(l->tally_bytes, run_tally_bytes(p));
    }
    if (l->ports_bytes == 0) /* the job has no use for this device */
        return GESSO_OK;
    int64_t largest = measure_weights(d, programs, l), page_bytes = d->be->info.page_bytes;
    l->driver_bytes = d->be->info.overhead_bytes + CEIL_DIV(l->matrix_bytes, 1024 * MIB) * page_bytes;
    int64_t usable = budget.device_bytes - l->driver_bytes;

    /* A ring of four of the first program's matrices keeps its copies running. The host's own copies are not
     * worth hiding. */
    l->ring_bytes =
        run_on_host(d) ? largest : MAX(MIN(usable / 8, 4 * largest_of_first(d, programs)), largest);
    l->ring_bytes -= l->ring_bytes % PLAN_ALIGNMENT;

    plan_limits limits = {.device = d->be, .block_bytes = d->block_bytes, .effort = &d->planning_effort};
    int64_t fixed_bytes =
        run_paged(d, l->ring_bytes) + run_paged(d, l->tally_bytes) + run_paged(d, l->vector_bytes);
    limits.work_bytes =
        run_within_pages(d, usable - fixed_bytes - (run_on_host(d) ? l->ports_bytes + MIB : 0));
    limits.spill_bytes = run_on_host(d) ? 0 : budget.host_bytes - l->ports_bytes - l->slots_bytes;
    if (MAX(largest, l->tally_bytes) > d->block_bytes || limits.work_bytes <= 0 || limits.spill_bytes < 0)
        return too_little(too_small, err);
    if (!run_on_host(d) && d->be->info.gpu_class != BE_DISCRETE) /* work and spill share the host's memory */
        limits.spill_bytes =
            MIN(limits.spill_bytes, MAX(os_available_bytes() - MAX(usable - d->held_bytes, 0), 0));

    l->ports_bytes = 0;
    for (size_t i = 0; i < programs.count; i++) {
        run_program *p = programs.items[i];
        if (p->device != d)
            continue;
        limits.as_written = p->as_written;
        TRY(plan_create(&p->graph, &limits, &p->plan, too_small, err));
        l->ports_bytes += p->plan.ports_bytes + run_guard_host_bytes(p);
        l->work_bytes = MAX(l->work_bytes, p->plan.work_bytes);
        l->spill_bytes = MAX(l->spill_bytes, p->plan.spill_bytes);
    }
    l->floor_bytes =
        l->driver_bytes + run_paged(d, l->work_bytes) + fixed_bytes + (run_on_host(d) ? l->ports_bytes : 0);
    int64_t most_slabs = 2 * CEIL_DIV(l->matrix_bytes, MIN(SLAB_BYTES, d->block_bytes)) + /* half full */
                         2 * (int64_t)programs.count; /* the last of each program's, and of its LoRAs' */
    l->planned_bytes = MIN(l->floor_bytes + l->matrix_bytes + most_slabs * page_bytes, budget.device_bytes);
    return GESSO_OK;
}

static int64_t matrix_bytes(run_device *d, run_list programs)
{
    run_layout sums = {0};
    measure_weights(d, programs, &sums);
    return sums.matrix_bytes;
}

int64_t run_streamed_bytes(run_list programs, size_t index, const run_layout *layout)
{
    run_device *d = programs.items[index]->device;
    int64_t beyond_bytes = matrix_bytes(d, (run_list){programs.items, index + 1}) -
                           (layout->planned_bytes - layout->floor_bytes);
    return MAX(MIN(beyond_bytes, matrix_bytes(d, (run_list){&programs.items[index], 1})), 0);
}
