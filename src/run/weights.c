/* The weights that a device knows. */
#include "run/internal.h"

static bool is_among(const ckpt_tensor *t, const ckpt_tensor *tensors, size_t count)
{
    return (uintptr_t)t - (uintptr_t)tensors < count * sizeof *tensors;
}

static gesso_status find_free_entry(run_device *d, size_t *index, gesso_error *err)
{
    for (*index = 0; *index < d->weight_count; ++*index)
        if (d->weights[*index].bytes == 0)
            return GESSO_OK;
    run_weight *weights =
        mem_grow(d->heap, d->weights, &d->weight_capacity, d->weight_count + 1, sizeof *weights);
    if (!weights)
        return err_no_memory(err);
    d->weights = weights;
    d->weight_count++;
    return GESSO_OK;
}

gesso_status run_find_weight(const run_program *p, const graph_weight *what, size_t *index, gesso_error *err)
{
    run_device *d = p->device;
    /* Graphs name their weights in the same order every time, so the search starts at the last one found. */
    for (size_t i = 0; i < d->weight_count; i++) {
        *index = (d->last_found + i) % d->weight_count;
        if (graph_same_weight(&d->weights[*index].what, what)) {
            d->last_found = *index;
            return GESSO_OK;
        }
    }
    TRY(find_free_entry(d, index, err));
    run_weight *w = &d->weights[*index];
    *w = (run_weight){.what = *what,
                      .bytes = ROUND_UP(dt_bytes(what->type, what->rows * what->cols), PLAN_ALIGNMENT),
                      .of_lora = is_among(what->tensor, p->lora_tensors, p->lora_tensor_count)};
    if (run_on_host(d) && what->form == FORM_STORED && what->tensor->mapped) {
        w->in_file = w->loaded = true;
        w->home =
            (run_place){(void *)what->tensor->mapped, dt_bytes(what->type, what->first_row * what->cols)};
    }
    return GESSO_OK;
}

static void unpin(run_device *d, const uint8_t *address)
{
    for (size_t i = 0; i < d->pin_count; i++) {
        if ((uintptr_t)address - (uintptr_t)d->pins[i].first <
            (uintptr_t)(d->pins[i].end - d->pins[i].first)) {
            d->be->backend->unpin(d->be, d->pins[i].first);
            d->pins[i] = d->pins[--d->pin_count];
            return;
        }
    }
}

/* Entries keep their places, since programs know them by index. */
void run_forget(run_device *d, const ckpt_tensor *tensors, size_t count)
{
    for (size_t i = 0; i < d->weight_count; i++) {
        run_weight *w = &d->weights[i];
        if (is_among(w->what.tensor, tensors, count))
            unpin(d, w->what.tensor->mapped);
        else if (!is_among(w->what.change, tensors, count))
            continue;
        run_hold_host(d, w->converted ? -w->bytes : 0);
        mem_free(w->converted);
        *w = (run_weight){0};
    }
    run_drop_empty_slabs(d);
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
        const run_program *p = walk->programs.items[walk->program];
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
