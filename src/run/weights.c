/* The weights that a device knows, and their way to it. */
#include "run/internal.h"

static bool same_weight(const graph_weight *a, const graph_weight *b)
{
    return a->tensor == b->tensor && a->first_row == b->first_row && a->rows == b->rows &&
           a->cols == b->cols && a->form == b->form && a->type == b->type;
}

gesso_status run_find_weight(run_device *d, const graph_weight *what, size_t *index, gesso_error *err)
{
    /* Graphs name their weights in the same order every time, so the search starts at the last one found. */
    for (size_t i = 0; i < d->weight_count; i++) {
        *index = (d->last_found + i) % d->weight_count;
        if (same_weight(&d->weights[*index].what, what)) {
            d->last_found = *index;
            return GESSO_OK;
        }
    }
    run_weight *weights =
        mem_grow(d->heap, d->weights, &d->weight_capacity, d->weight_count + 1, sizeof *weights);
    if (!weights)
        return err_no_memory(err);
    d->weights = weights;
    *index = d->weight_count++;
    run_weight *w = &weights[*index];
    *w = (run_weight){.what = *what,
                      .bytes = ROUND_UP(dt_bytes(what->type, what->rows * what->cols), PLAN_ALIGNMENT)};
    if (d->be->info.host_memory && what->form == FORM_STORED && what->tensor->mapped) {
        w->in_file = w->loaded = true;
        w->buffer = (void *)what->tensor->mapped;
        w->offset_bytes = dt_bytes(what->type, what->first_row * what->cols);
    }
    return GESSO_OK;
}

run_walk run_walk_start(run_device *d, run_list programs)
{
    d->visit++;
    return (run_walk){.device = d, .programs = programs};
}

run_weight *run_walk_next(run_walk *walk)
{
    run_device *d = walk->device;
    for (; walk->program < walk->programs.count; walk->program++, walk->buffer = 0) {
        const run_program *p = &walk->programs.items[walk->program];
        while (p->device == d && !p->unneeded && walk->buffer < p->graph.buffer_count) {
            size_t at = walk->buffer++;
            if (p->graph.buffers[at].role != ROLE_WEIGHT)
                continue;
            run_weight *w = &d->weights[p->weights[at]];
            if (w->visit != d->visit && !w->in_file) {
                w->visit = d->visit;
                return w;
            }
        }
    }
    return NULL;
}

/* Fills the ring's slots in turn, so that reading the file overlaps the copies. */
static gesso_status send(run_device *d, const run_weight *w, void *buffer, int64_t offset_bytes,
                         gesso_error *err)
{
    const backend *be = d->be->backend;
    int64_t row_bytes = dt_bytes(w->what.type, w->what.cols), slot_rows = SLOT_BYTES / row_bytes;
    for (int64_t first = 0; first < w->what.rows; first += slot_rows) {
        int64_t rows = MIN(slot_rows, w->what.rows - first);
        int slot = d->next_slot;
        uint8_t *host = d->ring + slot * SLOT_BYTES;
        d->next_slot = (slot + 1) % RING_SLOTS;
        TRY(be->wait(d->be, slot, err));
        if (w->converted)
            memcpy(host, w->converted + first * row_bytes, (size_t)(rows * row_bytes));
        else
            TRY(run_convert(d->pool, &w->what, first, rows, host, err));
        TRY(be->transfer(d->be, BE_TO_DEVICE, buffer, offset_bytes + first * row_bytes, host,
                         rows * row_bytes, err));
        TRY(be->mark(d->be, slot, err));
    }
    return GESSO_OK;
}

gesso_status run_upload(run_device *d, const run_weight *w, void *buffer, int64_t offset_bytes,
                        gesso_error *err)
{
    const graph_weight *what = &w->what;
    if (d->be->info.host_memory)
        return run_convert(d->pool, what, 0, what->rows, (uint8_t *)buffer + offset_bytes, err);
    TRY(send(d, w, buffer, offset_bytes, err));
    if (what->form != FORM_STORED || what->type == what->tensor->type)
        return GESSO_OK;
    op retype = {.kind = OP_MAP};
    retype.out = retype.x = (op_tensor){buffer, offset_bytes, what->rows, what->cols, what->cols, what->type};
    retype.x.type = what->tensor->type;
    return d->be->backend->run(d->be, &retype, NULL, 1, err);
}
