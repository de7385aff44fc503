/* The weights that a device knows. */
#include "run/internal.h"

static bool same_weight(const graph_weight *a, const graph_weight *b)
{
    return a->tensor == b->tensor && a->first_row == b->first_row && a->rows == b->rows &&
           a->cols == b->cols && a->form == b->form && a->type == b->type && a->is_vector == b->is_vector &&
           a->packed == b->packed;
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
    if (run_on_host(d) && what->form == FORM_STORED && what->tensor->mapped) {
        w->in_file = w->loaded = true;
        w->home =
            (run_place){(void *)what->tensor->mapped, dt_bytes(what->type, what->first_row * what->cols)};
    }
    return GESSO_OK;
}

run_walk run_walk_start(run_device *d, run_list programs, bool spread)
{
    d->visit++;
    return (run_walk){.device = d, .programs = programs, .spread = spread};
}

/* Counting with the bits reversed halves the gaps again and again. Results past `count` are to be skipped. */
static size_t reversed(size_t turn, size_t count)
{
    size_t result = 0;
    for (size_t bit = 1; bit < count; bit *= 2)
        result = 2 * result + ((turn & bit) != 0);
    return result;
}

run_weight *run_walk_next(run_walk *walk)
{
    run_device *d = walk->device;
    for (; walk->program < walk->programs.count; walk->program++, walk->turn = 0) {
        const run_program *p = &walk->programs.items[walk->program];
        size_t count = p->device == d && !p->unneeded ? p->graph.weight_count : 0;
        while (walk->turn < (walk->spread ? 2 * count : count)) {
            size_t at = walk->spread ? reversed(walk->turn, count) : walk->turn;
            walk->turn++;
            run_weight *w = at < count ? &d->weights[p->weights[at]] : NULL;
            if (w && w->visit != d->visit && !w->in_file) {
                w->visit = d->visit;
                return w;
            }
        }
    }
    return NULL;
}

void run_count_weights(run_device *d, run_list programs, int64_t *unloaded_bytes, int64_t *streamed_bytes)
{
    *unloaded_bytes = *streamed_bytes = 0;
    run_walk walk = run_walk_start(d, programs, false);
    for (const run_weight *w; (w = run_walk_next(&walk));)
        if (!w->loaded)
            *(w->home.buffer ? unloaded_bytes : streamed_bytes) += w->bytes;
}
