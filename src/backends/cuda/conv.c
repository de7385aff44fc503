/* OP_CONV: chooses among the kernels of kernels/conv.cuh and Hopper's products, or gathers the taps and runs
 * an OP_LINEAR. */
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

/* Tiling 0 is that one, and the others follow it in the list. */
static int shape_of(const cuda_run *r)
{
    return (best_shape((int)r->o->out.cols) + r->tiling) % (int)COUNT(block_cols);
}

static bool suits_tensor_cores(const op *o)
{
    return o->x.type != DT_F32 && o->x.cols % 8 == 0 && cuda_aligned(&o->x, 8) && cuda_aligned(&o->weight, 8);
}

static int64_t gathered_bytes(const op *o)
{
    return ROUND_UP(dt_bytes(o->x.type, o->out.rows * o->weight.cols), 256);
}

static int64_t upsampled_bytes(const op *o)
{
    return o->conv.upsample ? dt_bytes(o->x.type, 4 * o->x.rows * o->x.cols) : 0;
}

typedef enum method { GENERAL, TENSOR_CORES, GATHERED, FUSED } method;

/* A U-Net's small, deep pictures give the kernels of kernels/conv.cuh too few blocks to fill a card. */
static method method_for(const cuda_device *d, const op *o)
{
    if (!suits_tensor_cores(o))
        return GENERAL;
    if (cuda_fuses_conv(d, o) && upsampled_bytes(o) <= MOST_GATHERED_BYTES)
        return FUSED;
    bool is_deep = o->x.cols >= FEWEST_GATHERED_CHANNELS && o->conv.width <= MOST_GATHERED_WIDTH;
    return is_deep && gathered_bytes(o) <= MOST_GATHERED_BYTES ? GATHERED : TENSOR_CORES;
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
    switch (method_for(d, o)) {
    case GATHERED: return gathered_bytes(o) + cuda_linear_scratch(d, &product);
    case FUSED: return upsampled_bytes(o);
    default: return 0;
    }
}

int cuda_conv_tilings(const cuda_device *d, const op *o)
{
    return method_for(d, o) == TENSOR_CORES ? (int)COUNT(block_cols) : 1;
}

gesso_status cuda_prepare_conv(cuda_device *d, const op *o, void **state, gesso_error *err)
{
    op product = as_product(o);
    return method_for(d, o) == GATHERED ? cuda_prepare_linear(d, &product, state, err) : GESSO_OK;
}

/* Copies the first `taps` of each pixel that the geometry `c` gives to a row of `to`. */
static gesso_status gather(const cuda_run *r, op_conv c, int taps, const op_tensor *to, gesso_error *err)
{
    cuda_conv_args args = {.x = cuda_input(&r->o->x, 1),
                           .epilogue.out = cuda_output(to, 1),
                           .conv = c,
                           .in = (int)r->o->x.cols,
                           .out_width = op_conv_width(&c),
                           .taps = taps};
    return cuda_launch(r->device, CUDA_GATHER_TAPS, to->rows, &args, err);
}

static gesso_status run_gathered(const cuda_run *r, gesso_error *err)
{
    op product = as_product(r->o);
    TRY(gather(r, r->o->conv, 9, &product.x, err));
    return cuda_run_linear(&(cuda_run){r->device, &product, r->state, r->headroom, 0}, err);
}

/* With all the padding after it, a pixel's first tap is the pixel itself. */
static gesso_status run_fused(const cuda_run *r, gesso_error *err)
{
    op o = *r->o;
    if (o.conv.upsample) {
        o.x =
            (op_tensor){o.scratch.buffer, o.scratch.offset_bytes, 4 * o.x.rows, o.x.cols, o.x.cols, o.x.type};
        TRY(gather(r, (op_conv){o.conv.height, o.conv.width, true, 1, .pad_bottom = 2, .pad_right = 2}, 1,
                   &o.x, err));
        o.conv.height *= 2, o.conv.width *= 2, o.conv.upsample = false;
    }
    return cuda_run_fused(&(cuda_run){r->device, &o, NULL, r->headroom, 0}, err);
}

gesso_status cuda_run_conv(const cuda_run *r, gesso_error *err)
{
    const op *o = r->o;
    method m = method_for(r->device, o);
    if (m == GATHERED || m == FUSED)
        return m == FUSED ? run_fused(r, err) : run_gathered(r, err);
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

    if (m == GENERAL)
        return cuda_launch(r->device, CUDA_CONV_GENERAL, tiles * CEIL_DIV(args.cols, CUDA_CONV_COLS), &args,
                           err);
    int shape = shape_of(r);
    bool is_short = cuda_has_short_sums(r);
    int cols = is_short && r->device->as_sm75 ? CUDA_SHORT_COLS_SM75(block_cols[shape]) : block_cols[shape];
    int kernel = is_short ? CUDA_CONV_SHORT + shape : CUDA_CONV_F16 + 2 * shape + (o->x.type == DT_BF16);
    return cuda_launch(r->device, kernel, tiles * CEIL_DIV(args.cols, cols), &args, err);
}
