/* The ops of kernels/rows.cuh. */
#include "backends/cuda/device.h"

enum {
    FEWEST_NORM_LANES = 4, /* so that a warp reads whole 32-byte sectors */
    FEWEST_SLAB_ROWS = 64,
    SLAB_BLOCKS = 12, /* for each multiprocessor */
};

static bool is_packed(const op *o)
{
    for (int i = 0; i < OP_OPERANDS; i++) {
        const op_tensor *t = &o->operands[i];
        bool holds_stats = t == (o->kind == OP_GROUP_STATS ? &o->out : &o->stats);
        if (!holds_stats && t->cols > 1 && !cuda_aligned(t, CUDA_PACK))
            return false;
    }
    return o->x.cols % CUDA_PACK == 0 && (o->kind != OP_ROPE || o->head_dim % (2 * CUDA_PACK) == 0);
}

static int pack_cols(bool packed)
{
    return packed ? CUDA_PACK : 1;
}

/* The least power of two from `fewest` to `most` that reaches `wanted`. */
static int lanes_for(int64_t wanted, int fewest, int most)
{
    int lanes = fewest;
    while (lanes < wanted && lanes < most)
        lanes *= 2;
    return lanes;
}

/* Launches a kernel whose threads each take one pack in `rows` rows. */
static gesso_status launch_columns(const cuda_run *r, cuda_kernel single, int rows, void *args,
                                   gesso_error *err)
{
    bool packed = is_packed(r->o);
    int64_t threads = CEIL_DIV(r->o->x.rows, rows) * (r->o->x.cols / pack_cols(packed));
    return cuda_launch(r->device, (int)single + packed, CEIL_DIV(threads, CUDA_THREADS), args, err);
}

gesso_status cuda_map_product(const cuda_run *r, float factor, gesso_error *err)
{
    const op *o = r->o;
    cuda_map_args args = {cuda_input(&o->x, 1), cuda_epilogue_of(o, r->headroom), (int)o->x.rows,
                          (int)o->x.cols};
    args.epilogue.factor = factor;
    return launch_columns(r, CUDA_MAP_SINGLE, CUDA_MAP_ROWS, &args, err);
}

gesso_status cuda_run_map(const cuda_run *r, gesso_error *err)
{
    return cuda_map_product(r, cuda_input(&r->o->x, r->headroom).factor, err);
}

gesso_status cuda_run_norm(const cuda_run *r, gesso_error *err)
{
    const op *o = r->o;
    bool packed = is_packed(o);
    int64_t wanted = CEIL_DIV(o->x.cols / pack_cols(packed), CUDA_NORM_PACKS);
    cuda_norm_args args = {.out = cuda_output(&o->out, r->headroom),
                           .x = cuda_input(&o->x, r->headroom),
                           .weight = cuda_vector_of(&o->weight),
                           .scale = cuda_vector_of(&o->scale),
                           .shift = cuda_vector_of(&o->shift),
                           .rows = (int)o->x.rows,
                           .cols = (int)o->x.cols,
                           .lanes = lanes_for(wanted, FEWEST_NORM_LANES, CUDA_THREADS),
                           .eps = o->eps,
                           .centred = o->centred,
                           .act = o->act};
    if (o->passes_bytes && packed && o->x.type == DT_F32 && o->act == ACT_NONE)
        return cuda_launch_threads(r->device, CUDA_NORM_TO_BYTES, o->x.rows, cuda_pack_threads(o->x.cols),
                                   &args, err);
    TRY(cuda_launch(r->device, CUDA_NORM_SINGLE + packed, CEIL_DIV(o->x.rows * args.lanes, CUDA_THREADS),
                    &args, err));
    return o->passes_bytes ? cuda_pack(&r->device->base, &o->out, err) : GESSO_OK;
}

gesso_status cuda_run_rope(const cuda_run *r, gesso_error *err)
{
    const op *o = r->o;
    bool packed = is_packed(o);
    cuda_rope_args args = {.out = cuda_output(&o->out, r->headroom),
                           .x = cuda_input(&o->x, r->headroom),
                           .angles = cuda_input(&o->angles, 1),
                           .weight = cuda_vector_of(&o->weight),
                           .rows = (int)o->x.rows,
                           .heads = (int)o->x.cols / o->head_dim,
                           .head_dim = o->head_dim,
                           .lanes = lanes_for(o->head_dim / 2 / pack_cols(packed), 1, 32),
                           .eps = o->eps,
                           .halves = o->halves};
    int64_t threads = o->x.rows * CEIL_DIV(args.heads, CUDA_ROPE_HEADS) * args.lanes;
    return cuda_launch(r->device, CUDA_ROPE_SINGLE + packed, CEIL_DIV(threads, CUDA_THREADS), &args, err);
}

static int64_t slab_rows(const cuda_device *d, const op *o)
{
    int64_t slabs = CEIL_DIV((int64_t)SLAB_BLOCKS * d->multiprocessors, CEIL_DIV(o->x.cols, 32 * CUDA_PACK));
    return ROUND_UP(CEIL_DIV(o->x.rows, slabs), FEWEST_SLAB_ROWS);
}

int64_t cuda_group_stats_scratch(const cuda_device *d, const op *o)
{
    return CEIL_DIV(o->x.rows, slab_rows(d, o)) * o->x.cols * 2 * (int64_t)sizeof(double);
}

static cuda_group_args group_args(const cuda_run *r)
{
    const op *o = r->o;
    return (cuda_group_args){.out = cuda_output(&o->out, r->headroom),
                             .x = cuda_input(&o->x, r->headroom),
                             .stats = cuda_input(&o->stats, 1),
                             .weight = cuda_vector_of(&o->weight),
                             .bias = cuda_vector_of(&o->bias),
                             .rows = (int)o->x.rows,
                             .cols = (int)o->x.cols,
                             .group_cols = (int)o->x.cols / o->groups,
                             .eps = o->eps,
                             .act = o->act};
}

gesso_status cuda_run_group_stats(const cuda_run *r, gesso_error *err)
{
    bool packed = is_packed(r->o);
    cuda_group_args args = group_args(r);
    args.sums = (void *)cuda_address(&r->o->scratch);
    args.slab_rows = (int)slab_rows(r->device, r->o);
    args.slabs = CEIL_DIV(args.rows, args.slab_rows);
    int64_t blocks = args.slabs * CEIL_DIV(r->o->x.cols, 32 * pack_cols(packed));
    TRY(cuda_launch(r->device, CUDA_GROUP_SUMS_SINGLE + packed, blocks, &args, err));
    return cuda_launch(r->device, CUDA_GROUP_STATS, r->o->groups, &args, err);
}

gesso_status cuda_run_group_apply(const cuda_run *r, gesso_error *err)
{
    cuda_group_args args = group_args(r);
    return launch_columns(r, CUDA_GROUP_APPLY_SINGLE, CUDA_GROUP_ROWS, &args, err);
}
