/* One graph on its device: its addresses, running it, and the guard against f16's overflow. */
#include "base/system.h"
#include "run/internal.h"

#include <math.h>

static void unbind(run_program *p)
{
    mem_free(p->ops);
    mem_free(p->states);
    mem_free(p->ring_ops);
}

void run_program_clear(run_program *p)
{
    graph_clear(&p->graph);
    plan_clear(&p->plan);
    mem_free(p->weights);
    mem_free(p->rounding.widened);
    unbind(p);
    *p = (run_program){0};
}

void run_program_restart(run_program *p)
{
    p->headroom = 1;
    p->retries = 0;
    run_restart_rounding(p);
}

static float *port_values(const run_program *p, size_t buffer)
{
    return (void *)(p->ports + p->plan.port_offsets[buffer]);
}

run_port run_find_port(const run_program *p, const char *name, int nth)
{
    size_t buffer = (size_t)graph_port(&p->graph, name, nth);
    return (run_port){port_values(p, buffer), p->graph.buffers[buffer].rows, p->graph.buffers[buffer].cols};
}

static run_weight *weight_of(const run_program *p, const graph_op *o, const op_tensor *operand)
{
    const graph_buffer *b = &p->plan.graph.buffers[o->buffers[operand - o->op.operands]];
    return &p->device->weights[p->weights[b->weight_number]];
}

/* The matrix that an op reads, or NULL. */
static run_weight *matrix_of(const run_program *p, size_t at)
{
    const graph_op *o = &p->plan.graph.ops[at];
    return o->op.kind == OP_LINEAR || o->op.kind == OP_CONV ? weight_of(p, o, &o->op.weight) : NULL;
}

static run_place span_place(const run_program *p, int span)
{
    return run_locate(p->device, &p->device->work, p->plan.spans[span].offset);
}

static void put(op_tensor *t, const op_tensor *relative, run_place place)
{
    t->buffer = place.buffer;
    t->offset_bytes = place.offset_bytes + relative->offset_bytes;
}

/* Matrices take turns through the ring. Consecutive pieces of one layer share a place. */
typedef struct cursor {
    const run_weight *last;
    int64_t offset;
} cursor;

static run_place ring_place(const run_device *d, cursor *c, const run_weight *w)
{
    if (c->last != w) {
        c->offset = plan_within_block(c->offset + (c->last ? c->last->bytes : 0), w->bytes, d->block_bytes);
        c->offset = c->offset + w->bytes > d->ring.bytes ? 0 : c->offset;
        c->last = w;
    }
    return run_locate(d, &d->ring, c->offset);
}

static void bind_op(run_program *p, const plan_step *step, cursor cursors[2])
{
    const graph_op *planned = &p->plan.graph.ops[step->op];
    op *o = &p->ops[step->op];
    *o = planned->op;
    for (int i = 0; i < OP_OPERANDS; i++) {
        const op_tensor *t = &planned->op.operands[i];
        int span = p->plan.operand_spans[step->op][i];
        if (op_has(t))
            put(&o->operands[i], t, span >= 0 ? span_place(p, span) : weight_of(p, planned, t)->home);
    }
    if (step->span >= 0)
        put(&o->scratch, &planned->op.scratch, span_place(p, step->span));

    const run_weight *w = matrix_of(p, step->op);
    bool resident = w && w->home.buffer;
    if (!w || (resident && (!p->runs_late || run_on_host(p->device))))
        return;
    p->ring_ops[step->op] = resident ? p->bound_count++ : step->op;
    op *streaming = &p->ops[p->ring_ops[step->op]];
    if (resident)
        *streaming = *o;
    put(&streaming->weight, &planned->op.weight, ring_place(p->device, &cursors[resident], w));
}

gesso_status run_bind(run_program *p, uint8_t *ports, gesso_error *err)
{
    const graph *planned = &p->plan.graph;
    size_t most = planned->op_count;
    for (size_t at = 0; at < planned->op_count; at++)
        most += matrix_of(p, at) != NULL;
    unbind(p);
    p->ops = mem_alloc(planned->heap, most, sizeof *p->ops);
    p->states = mem_alloc(planned->heap, most, sizeof *p->states);
    p->ring_ops = mem_alloc(planned->heap, planned->op_count, sizeof *p->ring_ops);
    if (!p->ops || !p->states || !p->ring_ops)
        return err_no_memory(err);
    p->ports = ports;
    p->bound_count = planned->op_count;
    p->headroom = 1;
    p->retries = 0;
    TRY(run_recall_headroom(p, err));
    TRY(run_start_rounding(p, err));

    cursor cursors[2] = {{0}};
    for (size_t i = 0; i < p->plan.step_count; i++)
        if (p->plan.steps[i].action == PLAN_RUN)
            bind_op(p, &p->plan.steps[i], cursors);
    for (size_t i = 0; i < p->graph.buffer_count; i++) {
        const graph_buffer *b = &p->graph.buffers[i];
        if (b->role == ROLE_INPUT)
            memset(port_values(p, i), 0, (size_t)b->bytes);
        else if (b->table)
            memcpy(port_values(p, i), b->table, (size_t)b->bytes);
    }
    for (size_t i = 0; i < planned->buffer_count; i++)
        if (planned->buffers[i].table)
            memcpy(ports + planned->buffers[i].port_offset, planned->buffers[i].table,
                   (size_t)planned->buffers[i].bytes);
    return GESSO_OK;
}

static gesso_status copy(const run_program *p, const plan_step *step, gesso_error *err)
{
    run_device *d = p->device;
    run_place place = span_place(p, step->span), other = {p->ports, step->port_offset};
    if (step->spill_span >= 0)
        other = run_locate(d, &d->spill, p->plan.spill_spans[step->spill_span].offset);
    uint8_t *host = (uint8_t *)other.buffer + other.offset_bytes;
    bool load = step->action == PLAN_LOAD;
    if (!run_on_host(d))
        return d->be->backend->transfer(d->be, load ? BE_TO_DEVICE : BE_TO_HOST, place.buffer,
                                        place.offset_bytes, host, step->bytes, err);
    uint8_t *work = (uint8_t *)place.buffer + place.offset_bytes;
    memcpy(load ? work : host, load ? host : work, (size_t)step->bytes);
    return GESSO_OK;
}

/* `o` stands for the plan's op `at`. */
static gesso_status queue_op(const run_program *p, size_t at, const op *o, void *state, gesso_error *err)
{
    run_device *d = p->device;
    run_weight *w = matrix_of(p, at);
    if (w)
        TRY(run_set_packing(d, w, o->in_bytes, err));
    if (!w || w->home.buffer)
        return d->be->backend->run(d->be, o, state, p->headroom, err);
    run_place place = {o->weight.buffer,
                       o->weight.offset_bytes - p->plan.graph.ops[at].op.weight.offset_bytes};
    TRY(run_stream(d, w, place, err));
    TRY(d->be->backend->run(d->be, o, state, p->headroom, err));
    return run_streamed(d, err);
}

static gesso_status run_op(run_program *p, size_t at, gesso_error *err)
{
    const run_weight *w = matrix_of(p, at);
    size_t bound = w && !w->home.buffer ? p->ring_ops[at] : at;
    op o = p->ops[bound];
    run_adapt_op(p, at, &o);
    if (o.only_measures) {
        TRY(queue_op(p, at, &o, p->states[bound], err));
        TRY(run_judge_op(p, at, &o, err));
    }
    return queue_op(p, at, &o, p->states[bound], err);
}

/* Ops `first` to `end - 1`, each with the copies before it. Those after the last op count as one more. */
static gesso_status run_steps(run_program *p, size_t first, size_t end, const run_watch *watch,
                              gesso_error *err)
{
    for (size_t i = first; i < p->plan.step_count && p->plan.steps[i].op < end; i++) {
        const plan_step *step = &p->plan.steps[i];
        TRY(run_check_cancel(watch, err));
        if (step->op >= first)
            TRY(step->action == PLAN_RUN ? run_op(p, step->op, err) : copy(p, step, err));
    }
    return GESSO_OK;
}

gesso_status run_start(run_program *p, const run_watch *watch, gesso_error *err)
{
    p->headroom = MAX(p->headroom, run_least_headroom(p));
    TRY(run_clear_tallies(p, err));
    TRY(run_steps(p, 0, SIZE_MAX, watch, err));
    return run_fetch_tallies(p, err);
}

static bool outputs_are_finite(const run_program *p)
{
    int wild = 0;
    for (size_t i = 0; i < p->graph.buffer_count; i++) {
        const graph_buffer *b = &p->graph.buffers[i];
        if (b->role != ROLE_OUTPUT)
            continue;
        const float *values = port_values(p, i);
        for (int64_t j = 0, count = b->rows * b->cols; j < count; j++)
            wild |= !(fabsf(values[j]) < INFINITY);
    }
    return !wild;
}

gesso_status run_finish(run_program *p, const run_watch *watch, gesso_error *err)
{
    dtype compute = p->graph.options.compute;
    for (;;) {
        TRY(run_drain(p->device, err));
        if (outputs_are_finite(p)) {
            run_note_headroom(p);
            if (!run_judge_rounding(p))
                return GESSO_OK;
        } else if (compute == DT_F16 && p->headroom < MAX_HEADROOM) {
            p->headroom *= HEADROOM_STEP;
            p->retries++;
        } else {
            break;
        }
        TRY(run_start(p, watch, err));
    }
    err_set(err, GESSO_BAD_RESULT, "its values are not finite (NaN or infinity) in %s", dt_name(compute));
    err_advise(err, compute == DT_F32
                        ? "The weights may be damaged, or a setting may be too extreme."
                        : "Try `precision` f32; if that fails too, the weights may be damaged.");
    return GESSO_BAD_RESULT;
}

gesso_status run_time(run_program *p, size_t first, size_t end, const run_watch *watch, double *seconds,
                      gesso_error *err)
{
    TRY(run_drain(p->device, err));
    p->rounding.measures = false;
    double start = os_seconds();
    TRY(run_steps(p, first, end, watch, err));
    TRY(run_drain(p->device, err));
    *seconds = os_seconds() - start;
    return GESSO_OK;
}
