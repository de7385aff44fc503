/* One graph on its device: planning, addresses, running, and the guard against f16's overflow. */
#include "base/system.h"
#include "run/internal.h"

#include <math.h>

/* Each retry divides f16 activations by this much more. */
#define HEADROOM_STEP 64.0F
#define MAX_HEADROOM 4096.0F

gesso_status run_plan(run_program *p, run_device *d, gesso_error *err)
{
    graph *g = &p->graph;
    TRY(graph_finish(g, err));
    p->weights = mem_alloc(d->heap, g->buffer_count, sizeof *p->weights);
    p->ops = mem_alloc(d->heap, g->op_count, sizeof *p->ops);
    p->states = mem_alloc(d->heap, g->op_count, sizeof *p->states);
    if (!p->weights || !p->ops || !p->states)
        return err_no_memory(err);
    for (size_t i = 0; i < g->buffer_count; i++)
        if (g->buffers[i].role == ROLE_WEIGHT)
            TRY(run_find_weight(d, &g->buffers[i].weight, &p->weights[i], err));
    for (size_t i = 0; i < g->op_count; i++) {
        op *o = &g->ops[i].op;
        int64_t bytes = 0;
        TRY(d->be->backend->query(d->be, o, &bytes, err));
        o->scratch = (op_tensor){.rows = bytes > 0, .cols = bytes, .stride = bytes, .type = DT_I8};
    }
    TRY(plan_create(g, &p->plan, err));
    p->device = d;
    return GESSO_OK;
}

void run_program_clear(run_program *p)
{
    graph_clear(&p->graph);
    plan_clear(&p->plan);
    mem_free(p->weights);
    mem_free(p->ops);
    mem_free(p->states);
    *p = (run_program){0};
}

static float *port_values(const run_program *p, size_t buffer)
{
    return (void *)((uint8_t *)p->device->ports.buffer + p->ports_offset + p->plan.offsets[buffer]);
}

run_port run_find_port(const run_program *p, const char *name, int nth)
{
    size_t buffer = (size_t)graph_port(&p->graph, name, nth);
    return (run_port){port_values(p, buffer), p->graph.buffers[buffer].rows, p->graph.buffers[buffer].cols};
}

/* The weight that an operand reads, or NULL. */
static const run_weight *weight_of(const run_program *p, size_t at, int operand)
{
    const graph_op *o = &p->graph.ops[at];
    if (!op_has(&o->op.operands[operand]) || p->graph.buffers[o->buffers[operand]].role != ROLE_WEIGHT)
        return NULL;
    return &p->device->weights[p->weights[o->buffers[operand]]];
}

static void bind_op(run_program *p, size_t at, int64_t work_offset)
{
    const graph *g = &p->graph;
    op *o = &p->ops[at];
    *o = g->ops[at].op;
    int64_t window = p->window_offset;
    for (int i = 0; i < OP_OPERANDS; i++) {
        op_tensor *t = &o->operands[i];
        const run_weight *w = weight_of(p, at, i);
        int buffer = g->ops[at].buffers[i];
        if (!op_has(t))
            continue;
        t->buffer = w && w->buffer ? w->buffer : p->device->arena.buffer;
        if (w) {
            t->offset_bytes += w->buffer ? w->offset_bytes : window;
            window += w->buffer ? 0 : w->bytes;
        } else {
            t->offset_bytes += p->plan.offsets[buffer] +
                               (g->buffers[buffer].role == ROLE_WORK ? work_offset : p->ports_offset);
        }
    }
    o->scratch.buffer = p->device->arena.buffer;
    o->scratch.offset_bytes = work_offset + p->plan.offsets[g->buffer_count + at];
}

void run_bind(run_program *p, int64_t work_offset)
{
    p->headroom = 1;
    p->retries = 0;
    for (size_t at = 0; at < p->graph.op_count; at++) {
        bind_op(p, at, work_offset);
        p->states[at] = NULL;
    }
    for (size_t i = 0; i < p->graph.buffer_count; i++) {
        const graph_buffer *b = &p->graph.buffers[i];
        if (b->role == ROLE_INPUT)
            memset(port_values(p, i), 0, (size_t)b->bytes);
        else if (b->role == ROLE_TABLE)
            memcpy(port_values(p, i), b->table, (size_t)b->bytes);
    }
}

/* Copies the ports of one role between the host's view and the arena. */
static gesso_status transfer_ports(const run_program *p, graph_role role, gesso_error *err)
{
    run_device *d = p->device;
    for (size_t i = 0; !d->be->info.host_memory && i < p->graph.buffer_count; i++)
        if (p->graph.buffers[i].role == role)
            TRY(d->be->backend->transfer(d->be, role == ROLE_OUTPUT ? BE_TO_HOST : BE_TO_DEVICE,
                                         d->arena.buffer, p->ports_offset + p->plan.offsets[i],
                                         port_values(p, i), p->graph.buffers[i].bytes, err));
    return GESSO_OK;
}

gesso_status run_prepare(run_program *p, gesso_error *err)
{
    be_device *be = p->device->be;
    TRY(transfer_ports(p, ROLE_TABLE, err));
    return be->backend->prepare ? be->backend->prepare(be, p->ops, p->graph.op_count, p->states, err)
                                : GESSO_OK;
}

gesso_status run_drain(run_device *d, gesso_error *err)
{
    if (d->be->info.host_memory)
        return GESSO_OK;
    TRY(d->be->backend->mark(d->be, MARK_DONE, err));
    return d->be->backend->wait(d->be, MARK_DONE, err);
}

/* The queue is ordered, so an op has read the window before the next one's weights arrive in it. */
static gesso_status run_ops(const run_program *p, size_t first, size_t end, const run_watch *watch,
                            gesso_error *err)
{
    run_device *d = p->device;
    for (size_t at = first; at < end; at++) {
        TRY(run_check_cancel(watch, err));
        int64_t window = p->window_offset;
        for (int i = 0; i < OP_OPERANDS; i++) {
            const run_weight *w = weight_of(p, at, i);
            if (w && !w->buffer) {
                TRY(run_upload(d, w, d->arena.buffer, window, err));
                window += w->bytes;
            }
        }
        TRY(d->be->backend->run(d->be, &p->ops[at], p->states[at], p->headroom, err));
    }
    return GESSO_OK;
}

gesso_status run_start(run_program *p, const run_watch *watch, gesso_error *err)
{
    TRY(transfer_ports(p, ROLE_INPUT, err));
    TRY(run_ops(p, 0, p->graph.op_count, watch, err));
    return transfer_ports(p, ROLE_OUTPUT, err);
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
        if (outputs_are_finite(p))
            return GESSO_OK;
        if (compute != DT_F16 || p->headroom >= MAX_HEADROOM)
            break;
        p->headroom *= HEADROOM_STEP;
        p->retries++;
        TRY(run_start(p, watch, err));
    }
    err_set(err, GESSO_BAD_RESULT, "its values are not finite (NaN or infinity) in %s", dt_name(compute));
    err_advise(err, compute == DT_F32
                        ? "The weights may be damaged, or a setting may be too extreme."
                        : "Try --precision f32; if that fails too, the weights may be damaged.");
    return GESSO_BAD_RESULT;
}

gesso_status run_time(run_program *p, size_t first, size_t end, const run_watch *watch, double *seconds,
                      gesso_error *err)
{
    TRY(run_drain(p->device, err));
    double start = os_seconds();
    TRY(run_ops(p, first, end, watch, err));
    TRY(run_drain(p->device, err));
    *seconds = os_seconds() - start;
    return GESSO_OK;
}
