/* OP_CONV: chooses among the kernels of kernels/conv.cuh. */
#include "backends/cuda/device.h"

#define COLS(name, cols) cols,
static const int block_cols[] = {CUDA_CONV_SHAPES(COLS)};

/* The shape that does the least work, counting a block's fixed cost as 32 more columns. */
static int best_shape(int cols)
{
    int best = 0;
    for (int i = 1; i < (int)COUNT(block_cols); i++)
        if (CEIL_DIV(cols, block_cols[i]) * (block_cols[i] + 32) <
            CEIL_DIV(cols, block_cols[best]) * (block_cols[best] + 32))
            best = i;
    return best;
}

gesso_status cuda_run_conv(const cuda_run *r, gesso_error *err)
{
    const op *o = r->o;
    cuda_conv_args args = {.x = cuda_input(&o->x, 1),
                           .weight = cuda_input(&o->weight, 1),
                           .epilogue = cuda_epilogue_of(o, r->headroom),
                           .conv = o->conv,
                           .in = (int)o->x.cols,
                           .cols = (int)o->out.cols,
                           .out_height = op_conv_height(&o->conv),
                           .out_width = op_conv_width(&o->conv),
                           .packed = cuda_epilogue_packed(o)};
    args.epilogue.factor = cuda_input(&o->x, r->headroom).factor;
    args.tiles_across = CEIL_DIV(args.out_width * o->conv.stride, CUDA_CONV_WIDTH);
    int64_t tiles = (int64_t)args.tiles_across * CEIL_DIV(args.out_height * o->conv.stride, CUDA_CONV_HEIGHT);

    if (o->x.type == DT_F32 || args.in % 8 != 0 || !cuda_aligned(&o->x, 8) || !cuda_aligned(&o->weight, 8))
        return cuda_launch(r->device, CUDA_CONV_GENERAL, tiles * CEIL_DIV(args.cols, CUDA_CONV_COLS), &args,
                           err);
    int shape = best_shape(args.cols);
    return cuda_launch(r->device, CUDA_CONV_F16 + 2 * shape + (o->x.type == DT_BF16),
                       tiles * CEIL_DIV(args.cols, block_cols[shape]), &args, err);
}
