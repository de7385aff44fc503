/* The back end's `query` and `run`: a table of the ops, and the limits that they share. */
#include "backends/cuda/device.h"

/* Kernels count rows, columns and threads in 32 bits. */
#define MOST_ROWS_OR_COLS ((int64_t)1 << 30)
#define MOST_VALUES ((int64_t)1 << 32)

static const struct {
    int64_t (*scratch)(const cuda_device *d, const op *o);
    gesso_status (*prepare)(cuda_device *d, const op *o, void **state, gesso_error *err);
    gesso_status (*run)(const cuda_run *r, gesso_error *err);
} kinds[] = {
    [OP_LINEAR] = {cuda_linear_scratch, cuda_prepare_linear, cuda_run_linear},
    [OP_CONV] = {cuda_conv_scratch, cuda_prepare_conv, cuda_run_conv},
    [OP_ATTENTION] = {cuda_attention_scratch, cuda_prepare_attention, cuda_run_attention},
    [OP_NORM] = {.run = cuda_run_norm},
    [OP_ROPE] = {.run = cuda_run_rope},
    [OP_GROUP_STATS] = {cuda_group_stats_scratch, NULL, cuda_run_group_stats},
    [OP_GROUP_APPLY] = {.run = cuda_run_group_apply},
    [OP_MAP] = {.run = cuda_run_map},
};

gesso_status cuda_query(const be_device *device, const op *o, int64_t *scratch_bytes, gesso_error *err)
{
    for (int i = 0; i < OP_OPERANDS; i++) {
        const op_tensor *t = &o->operands[i];
        if (op_has(t) && (MAX(t->rows, t->cols) > MOST_ROWS_OR_COLS || t->rows * t->cols > MOST_VALUES))
            return err_fail(err, GESSO_UNSUPPORTED, "a matrix of %lld x %lld is too large for %s",
                            (long long)t->rows, (long long)t->cols, device->info.name);
        if (op_has(t) && t->type >= (t == &o->weight && o->kind == OP_LINEAR ? DT_F64 : DT_F8_E4M3))
            return err_fail(err, GESSO_UNSUPPORTED, "%s cannot read %s here", device->info.name,
                            dt_name(t->type));
    }
    if (op_has(&o->weight) && dt_block_values(o->weight.type) > 1 &&
        o->weight.offset_bytes % (dt_block_bytes(o->weight.type) % 8 == 0 ? 8 : 2) != 0)
        return err_fail(err, GESSO_UNSUPPORTED, "%s cannot read blocks that are not aligned",
                        device->info.name);
    bool multiplies = o->kind == OP_LINEAR || o->kind == OP_CONV || o->kind == OP_ATTENTION;
    if (multiplies && o->x.type == DT_BF16 && !device->info.has_bf16)
        return err_fail(err, GESSO_UNSUPPORTED, "%s cannot compute in bf16", device->info.name);
    if ((o->kind == OP_ATTENTION && (o->head_dim > OP_MAX_HEAD_DIM || o->head_dim % 8 != 0)) ||
        (o->kind == OP_ROPE && o->head_dim % 2 != 0))
        return err_fail(err, GESSO_UNSUPPORTED, "%s has no kernel for heads of width %d", device->info.name,
                        o->head_dim);
    *scratch_bytes = kinds[o->kind].scratch ? kinds[o->kind].scratch((const cuda_device *)device, o) : 0;
    return GESSO_OK;
}

gesso_status cuda_run_tiled(const cuda_run *r, gesso_error *err)
{
    return kinds[r->o->kind].run(r, err);
}

gesso_status cuda_run_op(be_device *device, const op *o, void *state, float headroom, gesso_error *err)
{
    cuda_device *d = (cuda_device *)device;
    TRY(cuda_enter(d, err));
    return cuda_run_tiled(&(cuda_run){d, o, state, headroom, cuda_tiling(d, o)}, err);
}

gesso_status cuda_prepare_op(cuda_device *d, const op *o, void **state, gesso_error *err)
{
    return kinds[o->kind].prepare ? kinds[o->kind].prepare(d, o, state, err) : GESSO_OK;
}
