/* The back end's `prepare` and `discard`. A server's jobs are often equal, down to their addresses, and
 * recording a job's library calls takes some 30 ms. So the latest lists of ops keep their states. */
#include "backends/cuda/device.h"

enum { LISTS_KEPT = 12 };

static bool same_shape(const op_tensor *s, const op_tensor *t)
{
    return s->rows == t->rows && s->cols == t->cols && s->stride == t->stride && s->type == t->type &&
           (s->offset_bytes - t->offset_bytes) % 256 == 0;
}

static bool same_place(const op_tensor *s, const op_tensor *t)
{
    return s->buffer == t->buffer && s->offset_bytes == t->offset_bytes;
}

/* Whether two ops are sure to use the same kernels. */
static bool alike(const op *a, const op *b)
{
    bool same = a->kind == b->kind && a->act == b->act && a->head_dim == b->head_dim &&
                a->batches == b->batches && a->causal == b->causal && a->in_bytes == b->in_bytes &&
                a->passes_bytes == b->passes_bytes && a->may_round == b->may_round;
    for (int i = 0; same && i < OP_OPERANDS; i++)
        same = same_shape(&a->operands[i], &b->operands[i]);
    return same;
}

static bool share_state(const op *a, const op *b)
{
    bool same = alike(a, b) && a->score_scale == b->score_scale && same_shape(&a->scratch, &b->scratch) &&
                same_place(&a->scratch, &b->scratch);
    for (int i = 0; same && i < OP_OPERANDS; i++)
        same = same_place(&a->operands[i], &b->operands[i]);
    return same;
}

static bool holds(const cuda_list_states *list, const op *ops, size_t count)
{
    bool same = list->count == count;
    for (size_t i = 0; same && i < count; i++)
        same = share_state(&list->ops[i], &ops[i]);
    return same;
}

static void drop(const cuda_device *d, cuda_list_states **link)
{
    cuda_list_states *list = *link;
    *link = list->next;
    cuda_forget_recordings(d, list->recordings);
    mem_arena_clear(&list->memory);
    mem_free(list);
}

/* Fills the device's first list. */
static gesso_status prepare_anew(cuda_device *d, const op *ops, size_t count, gesso_error *err)
{
    cuda_list_states *list = d->lists;
    list->memory.heap = d->heap;
    list->ops = mem_arena_alloc(&list->memory, count + 1, sizeof *ops);
    list->states = list->ops ? mem_arena_alloc(&list->memory, count + 1, sizeof *list->states) : NULL;
    if (!list->states)
        return err_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        const op *o = &ops[i];
        list->ops[list->count++] = *o;
        TRY(cuda_prepare_op(d, o, &list->states[i], err));
        size_t twin = i;
        while (twin > 0 && !alike(&ops[twin - 1], o))
            twin--;
        if (twin > 0)
            continue;
        TRY(cuda_run_op(&d->base, o, list->states[i], 1, err));
        if (o->in_bytes) {
            op widened = op_widened(*o);
            TRY(cuda_run_op(&d->base, &widened, list->states[i], 1, err));
        }
        if (o->x.type == DT_F16 && list->states[i]) /* headroom may take other kernels */
            TRY(cuda_run_op(&d->base, o, list->states[i], 2, err));
    }
    TRY(CUDA_CALL(&d->api, err, cuStreamSynchronize, d->stream));
    return cuda_run_trials(d, ops, count, list->states, err);
}

gesso_status cuda_prepare(be_device *device, const op *ops, size_t count, void **states, gesso_error *err)
{
    cuda_device *d = (cuda_device *)device;
    TRY(cuda_enter(d, err));
    cuda_list_states **link = &d->lists;
    while (*link && !holds(*link, ops, count))
        link = &(*link)->next;
    cuda_list_states *known = *link, *list = known ? known : mem_alloc(d->heap, 1, sizeof *list);
    if (!list)
        return err_no_memory(err);
    if (known)
        *link = known->next;
    list->next = d->lists;
    d->lists = list;

    gesso_status status = known ? GESSO_OK : prepare_anew(d, ops, count, err);
    if (status != GESSO_OK) {
        cuda_drain(d);
        drop(d, &d->lists);
        return status;
    }
    memcpy(states, list->states, count * sizeof *states);
    return GESSO_OK;
}

void cuda_keep_lists(cuda_device *d, int kept)
{
    cuda_list_states **link = &d->lists;
    while (*link && kept-- > 0)
        link = &(*link)->next;
    while (*link)
        drop(d, link);
}

void cuda_discard(be_device *device)
{
    cuda_device *d = (cuda_device *)device;
    cuda_drain(d);
    d->trial_seconds = 0;
    bool trims = cuda_dnn_is_crowded(d);
    cuda_keep_lists(d, trims ? 0 : LISTS_KEPT);
    if (trims)
        cuda_dnn_trim(d);
}
