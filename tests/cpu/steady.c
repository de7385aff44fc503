#define _POSIX_C_SOURCE 200809L
#include "cpu/steady.h"

#include "support/aligned.h"

enum { VARIANTS = 3 };
static const int thread_counts[VARIANTS] = {1, 3, 16}, shift_bytes[VARIANTS] = {1, 34, 0};

typedef struct steady {
    be_device base;
    mem_heap heap;
    pool *pools[VARIANTS];
    be_device *devices[VARIANTS];
} steady;

static char *allocate(int64_t bytes)
{
    void *memory = aligned_take((size_t)MAX(bytes, 1));
    if (!memory)
        abort();
    return memory;
}

static char *start_of(const op_tensor *t)
{
    return (char *)t->buffer + t->offset_bytes;
}

static size_t span_bytes(const op_tensor *t)
{
    return (size_t)dt_bytes(t->type, (t->rows - 1) * t->stride + t->cols);
}

/* Leaves the result in the copy's `out`, whose buffer the caller frees. */
static op_tensor run_copy(be_device *device, const op *o, int shift, int garbage)
{
    op copy = *o;
    for (int i = 0; i < OP_OPERANDS; i++) {
        const op_tensor *t = &o->operands[i];
        if (!op_has(t))
            continue;
        bool is_out = i > 0 && start_of(t) == start_of(&o->out);
        copy.operands[i].buffer = is_out ? copy.out.buffer : allocate(shift + (int64_t)span_bytes(t));
        copy.operands[i].offset_bytes = shift;
        memcpy(start_of(&copy.operands[i]), start_of(t), span_bytes(t));
    }
    int64_t bytes;
    if (be_cpu.query(device, &copy, &bytes, NULL) != GESSO_OK)
        abort();
    copy.scratch = (op_tensor){allocate(bytes), 0, 1, bytes, bytes, DT_I8};
    memset(copy.scratch.buffer, garbage, (size_t)bytes);
    if (be_cpu.run(device, &copy, NULL, 1, NULL) != GESSO_OK)
        abort();
    aligned_free(copy.scratch.buffer);
    for (int i = 1; i < OP_OPERANDS; i++)
        if (op_has(&copy.operands[i]) && copy.operands[i].buffer != copy.out.buffer)
            aligned_free(copy.operands[i].buffer);
    return copy.out;
}

static gesso_status steady_run(be_device *device, const op *o, void *state, float headroom, gesso_error *err)
{
    (void)state, (void)headroom;
    steady *s = (steady *)device;
    long long requests = s->heap.requests;
    op_tensor results[VARIANTS];
    bool same = true;
    for (int i = 0; i < VARIANTS; i++) {
        results[i] = run_copy(s->devices[i], o, shift_bytes[i], 0xFF >> i);
        same = same && memcmp(start_of(&results[i]), start_of(&results[0]), span_bytes(&o->out)) == 0;
    }
    memcpy(start_of(&o->out), start_of(&results[0]), span_bytes(&o->out));
    for (int i = 0; i < VARIANTS; i++)
        aligned_free(results[i].buffer);
    if (s->heap.requests != requests)
        return err_fail(err, GESSO_BAD_RESULT, "it allocated memory");
    return same ? GESSO_OK : err_fail(err, GESSO_BAD_RESULT, "its bits depend on threads or alignment");
}

static gesso_status steady_query(const be_device *device, const op *o, int64_t *bytes, gesso_error *err)
{
    (void)device, (void)o, (void)err;
    *bytes = 0;
    return GESSO_OK;
}

static gesso_status steady_open(int index, const be_options *options, be_device **device, gesso_error *err)
{
    steady *s = mem_alloc(options->heap, 1, sizeof *s);
    if (!s)
        abort();
    *device = &s->base;
    for (int i = 0; i < VARIANTS; i++) {
        TRY(pool_create(&s->heap, thread_counts[i], &s->pools[i], err));
        TRY(be_cpu.open(index, &(be_options){&s->heap, s->pools[i], options->without}, &s->devices[i], err));
    }
    s->base = (be_device){&be_steady, .info = s->devices[0]->info};
    s->base.info.has_bf16 = true;
    return GESSO_OK;
}

static void steady_close(be_device *device)
{
    steady *s = (steady *)device;
    for (int i = 0; i < VARIANTS; i++) {
        be_cpu.close(s->devices[i]);
        pool_destroy(s->pools[i]);
    }
    mem_free(s);
}

static gesso_status steady_reserve(be_device *device, int64_t bytes, void **buffer, gesso_error *err)
{
    return be_cpu.reserve(((steady *)device)->devices[0], bytes, buffer, err);
}

static void steady_release(be_device *device, void *buffer, int64_t bytes)
{
    be_cpu.release(((steady *)device)->devices[0], buffer, bytes);
}

const backend be_steady = {.open = steady_open,
                           .close = steady_close,
                           .query = steady_query,
                           .reserve = steady_reserve,
                           .release = steady_release,
                           .run = steady_run};
