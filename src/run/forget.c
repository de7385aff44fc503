#include "run/forget.h"

#include "run/internal.h"

static bool is_passing(const run_weight *w, run_passing passing)
{
    return (uintptr_t)w->what.tensor - (uintptr_t)passing.tensors < passing.count * sizeof *passing.tensors;
}

/* Walks pass over weights that are read in place, which otherwise all have a home. Returns how many changed.
 */
static size_t hide_homeless(run_device *d, run_passing passing, bool hidden)
{
    size_t count = 0;
    for (size_t i = 0; i < d->weight_count; i++) {
        if (is_passing(&d->weights[i], passing) && !d->weights[i].home.buffer) {
            d->weights[i].in_file = hidden;
            count++;
        }
    }
    return count;
}

gesso_status run_reserve_apart(run_device *d, run_list programs, const run_layout *layout,
                               run_passing passing, gesso_error *err)
{
    if (hide_homeless(d, passing, true) > 0) {
        gesso_status status = run_reserve(d, programs, layout, err);
        hide_homeless(d, passing, false);
        TRY(status);
    }
    return run_reserve(d, programs, layout, err);
}

static void release_empty_slabs(run_device *d)
{
    size_t kept = 0;
    for (size_t at = 0; at < d->slab_count; at++) {
        run_slab slab = d->slabs[at];
        size_t i = 0;
        while (i < d->weight_count && d->weights[i].home.buffer != slab.buffer)
            i++;
        if (i < d->weight_count) {
            d->slabs[kept++] = slab;
        } else {
            run_free_buffer(d, slab.buffer, slab.bytes);
        }
    }
    d->slab_count = kept;
}

void run_forget(run_device *d, run_passing passing, const run_user *users)
{
    /* For a moment, `visit` holds each weight's new index. */
    unsigned kept = 0;
    for (size_t i = 0; i < d->weight_count; i++)
        d->weights[i].visit = is_passing(&d->weights[i], passing) ? 0 : kept++;
    for (const run_user *user = users; user; user = user->next) {
        for (size_t n = 0; n < user->programs.count; n++) {
            run_program *p = &user->programs.items[n];
            for (size_t i = 0; p->device == d && p->weights && i < p->graph.weight_count; i++)
                p->weights[i] = d->weights[p->weights[i]].visit;
        }
    }
    for (size_t i = 0; i < d->weight_count; i++) {
        run_weight w = d->weights[i];
        if (is_passing(&w, passing)) {
            d->held_host_bytes -= w.converted ? w.bytes : 0;
            mem_free(w.converted);
        } else {
            d->weights[w.visit] = w;
            d->weights[w.visit].visit = d->visit;
        }
    }
    d->weight_count = kept;
    release_empty_slabs(d);
}
