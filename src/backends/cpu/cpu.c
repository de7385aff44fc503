/* The CPU back end: one device, whose memory is the host's. */
#include <stdio.h>

#include "backends/backend.h"
#include "backends/cpu/ops.h"
#include "base/system.h"

typedef struct cpu_device {
    be_device base;
    cpu_machine machine;
} cpu_device;

static be_info describe(const cpu_kernels *kernels)
{
    be_info info = {
        .name = "cpu", .total_bytes = os_total_bytes(), .host_memory = true, .has_bf16 = kernels->has_bf16};
    char processor[CPU_NAME_BYTES];
    cpu_processor_name(processor);
    snprintf(info.description, sizeof info.description, "%s, %s kernels", processor, kernels->name);
    return info;
}

static int cpu_list(be_info *devices, int capacity, gesso_error *why)
{
    (void)why;
    if (capacity < 1)
        return 0;
    devices[0] = describe(cpu_choose_kernels(NULL));
    return 1;
}

static gesso_status cpu_open(int index, const be_options *options, be_device **device, gesso_error *err)
{
    *device = NULL;
    if (index != 0)
        return err_fail(err, GESSO_BAD_ARGUMENT, "there is no CPU device %d", index);
    cpu_device *cpu = mem_alloc(options->heap, 1, sizeof *cpu);
    if (!cpu)
        return err_no_memory(err);
    cpu->machine = (cpu_machine){cpu_choose_kernels(options->without), options->pool,
                                 be_lacks(options->without, "guard")};
    cpu->base = (be_device){&be_cpu, .info = describe(cpu->machine.kernels)};
    *device = &cpu->base;
    return GESSO_OK;
}

static void cpu_close(be_device *device)
{
    mem_free(device);
}

static int64_t cpu_free_bytes(be_device *device)
{
    (void)device;
    return os_available_bytes();
}

static const cpu_method *method_of(const cpu_machine *m, const op *o)
{
    if (o->kind == OP_LINEAR && o->x.rows <= CPU_FEW_ROWS)
        return &cpu_few_rows;
    if (o->kind == OP_CONV && cpu_winograd_suits(m->kernels, o))
        return &cpu_winograd;
    if (o->kind == OP_LINEAR || o->kind == OP_CONV)
        return &cpu_product;
    return o->kind == OP_ATTENTION ? &cpu_attention : &cpu_rowwise;
}

static gesso_status cpu_query(const be_device *device, const op *o, int64_t *scratch_bytes, gesso_error *err)
{
    for (const op_tensor *t = o->operands; t < o->operands + OP_OPERANDS; t++) {
        bool is_matrix = t == &o->weight && (o->kind == OP_LINEAR || o->kind == OP_CONV);
        bool is_known = is_matrix ? t->type < DT_F64 : t->type == DT_F32 || t->type == DT_BF16;
        if (op_has(t) && !is_known)
            return err_fail(err, GESSO_UNSUPPORTED, "the CPU does not take %s %s", dt_name(t->type),
                            is_matrix ? "weights" : "activations");
    }
    if (o->kind == OP_ATTENTION && o->head_dim > OP_MAX_HEAD_DIM)
        return err_fail(err, GESSO_UNSUPPORTED, "attention heads are %d wide, and the CPU takes at most %d",
                        o->head_dim, OP_MAX_HEAD_DIM);
    const cpu_machine *m = &((const cpu_device *)device)->machine;
    *scratch_bytes = op_has(&o->out) ? method_of(m, o)->scratch_bytes(m, o) : 0;
    return GESSO_OK;
}

static gesso_status cpu_reserve(be_device *device, int64_t bytes, void **buffer, gesso_error *err)
{
    (void)device;
    *buffer = os_pages_reserve(bytes);
    if (!*buffer)
        return err_fail(err, GESSO_NO_MEMORY, "the system refused %lld MiB of memory",
                        (long long)((bytes - 1) / MIB + 1));
    return GESSO_OK;
}

static void cpu_release(be_device *device, void *buffer, int64_t bytes)
{
    (void)device;
    os_pages_release(buffer, bytes);
}

static gesso_status cpu_run(be_device *device, const op *o, void *state, float headroom, gesso_error *err)
{
    (void)state, (void)headroom, (void)err;
    const cpu_machine *m = &((cpu_device *)device)->machine;
    if (op_has(&o->out))
        method_of(m, o)->run(m, o);
    return GESSO_OK;
}

const backend be_cpu = {
    .list = cpu_list,
    .open = cpu_open,
    .close = cpu_close,
    .free_bytes = cpu_free_bytes,
    .query = cpu_query,
    .reserve = cpu_reserve,
    .release = cpu_release,
    .run = cpu_run,
};
