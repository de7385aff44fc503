/* OP_CONV: chooses among the kernels of kernels/conv.cuh, or gathers the taps and runs an OP_LINEAR. */
#include "backends/cuda/device.h"

#define MOST_GATHERED_BYTES (96 * MIB)
enum { FEWEST_GATHERED_CHANNELS = 640, MOST_GATHERED_WIDTH = 128 };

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

static bool suits_tensor_cores(const op *o)
{
    return o->x.type != DT_F32 && o->x.cols % 8 == 0 && cuda_aligned(&o->x, 8) && cuda_aligned(&o->weight, 8);
}

static int64_t gathered_bytes(const op *o)
{
    return ROUND_UP(dt_bytes(o->x.type, o->out.rows * o->weight.cols), 256);
}

/* A U-Net's small, deep pictures give our kernels too few blocks to fill a card. */
static bool gathers(const op *o)
{
    return suits_tensor_cores(o) && o->x.cols >= FEWEST_GATHERED_CHANNELS &&
           o->conv.width <= MOST_GATHERED_WIDTH && gathered_bytes(o) <= MOST_GATHERED_BYTES;
}

/* Its x is the start of the scratch. */
static op as_product(const op *o)
{
    op product = *o;
    int64_t bytes = gathered_bytes(o);
    product.kind = OP_LINEAR;
    product.x = (op_tensor){o->scratch.buffer, o->scratch.offset_bytes, o->out.rows,
                            o->weight.cols,    o->weight.cols,          o->x.type};
    product.scratch.offset_bytes += bytes;
    product.scratch.stride = product.scratch.cols -= bytes;
    return product;
}

int64_t cuda_conv_scratch(const cuda_device *d, const op *o)
{
    op product = as_product(o);
    return gathers(o) ? gathered_bytes(o) + cuda_linear_scratch(d, &product) : 0;
}

gesso_status cuda_prepare_conv(cuda_device *d, const op *o, void **state, gesso_error *err)
{
    op product = as_product(o);
    return gathers(o) ? cuda_prepare_linear(d, &product, state, err) : GESSO_OK;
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

    if (gathers(o)) {
        op product = as_product(o);
        args.epilogue.out = cuda_output(&product.x, 1);
        TRY(cuda_launch(r->device, CUDA_GATHER_TAPS, o->out.rows, &args, err));
        return cuda_run_linear(&(cuda_run){r->device, &product, r->state, r->headroom}, err);
    }
    if (!suits_tensor_cores(o))
        return cuda_launch(r->device, CUDA_CONV_GENERAL, tiles * CEIL_DIV(args.cols, CUDA_CONV_COLS), &args,
                           err);
    int shape = best_shape(args.cols);
    return cuda_launch(r->device, CUDA_CONV_F16 + 2 * shape + (o->x.type == DT_BF16),
                       tiles * CEIL_DIV(args.cols, block_cols[shape]), &args, err);
}
