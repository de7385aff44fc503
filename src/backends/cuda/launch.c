/* Loads and launches our own kernels, and turns tensors into their arguments. */
#include "backends/cuda/device.h"
#include "base/embedded.h"

#define ZLIB_CONST
#include <zlib.h>

/* Machine code, with PTX that later cards can compile; and the same as gzipped PTX for older drivers. */
typedef struct module_code {
    const uint8_t *fatbin, *ptx;
    const int64_t *ptx_bytes;
} module_code;

#define MODULE_CODE(variable, symbol) \
    EMBEDDED(symbol);                 \
    EMBEDDED(symbol##_ptx);           \
    static const module_code variable = {symbol, symbol##_ptx, &symbol##_ptx_bytes}

MODULE_CODE(for_sm75, cuda_kernels_sm75);
MODULE_CODE(from_sm80, cuda_kernels);
MODULE_CODE(from_sm90, cuda_kernels_from90);
MODULE_CODE(for_hopper, cuda_kernels_sm90);

enum { MOST_PTX_BYTES = 16 << 20, GZIP_WINDOW_BITS = 16 + MAX_WBITS, GZIP_END_BYTES = 8 };

typedef struct kernel_info {
    const char *name;
    int warp_bytes, tile_bytes; /* of dynamic shared memory: for each warp, and once */
    int stage_bytes, stages;    /* and for each stage of a product in bytes, of which sm_75 has fewer */
} kernel_info;

// clang-format off
#define PLAIN(name) {name, 0, 0, 0, 0},
#define PACKED(name) PLAIN(#name "_single") PLAIN(#name "_packed")
#define TYPED(name, ...) {#name "_f16", __VA_ARGS__, 0, 0}, {#name "_bf16", __VA_ARGS__, 0, 0},
#define ATTENTION(name, dim, cols, queries, keys, ...) \
    TYPED(name, 2 * (queries) * (dim), 2 * (keys) * ((dim) + (cols)))
#define CONV(name, cols) TYPED(name, 0, 0)
#define SHORT_CONV(name, cols) PLAIN(#name "_short")
#define HOPPER(cols) \
    TYPED(hopper_##cols, 0, CUDA_HOPPER_SHARED_BYTES) {"hopper_" #cols "_bytes", 0, CUDA_HOPPER_SHARED_BYTES, 0, 0},
#define PRODUCT(cols, stages) {"product_bytes_" #cols, 0, 0, (CUDA_PRODUCT_ROWS + (cols)) * CUDA_BYTES_DEPTH, stages},
#define BYTE_ATTENTION(name) {name, 0, 2 * sizeof(cuda_key_tile), 0, 0},

static const kernel_info kernels[] = {
    PACKED(map) PACKED(norm_rows) PACKED(rope) PACKED(group_sums) PACKED(group_apply)
    PLAIN("group_stats") PLAIN("expand") PLAIN("pack_rows") PLAIN("norm_to_bytes")
    PLAIN("pack_q4_k") CUDA_BYTES_SHAPES(PRODUCT)
    {"product_halves", 0, 0, (CUDA_PRODUCT_ROWS + CUDA_HALVES_COLS) * CUDA_BYTES_DEPTH, CUDA_HALVES_STAGES},
    PLAIN("make_key_tiles") PLAIN("compare_attention") BYTE_ATTENTION("attention_bytes") BYTE_ATTENTION("attention_bytes_short")
    PLAIN("attention_general") PLAIN("conv_general") PLAIN("gather_taps")
    CUDA_ATTENTION_SHAPES(ATTENTION)
    CUDA_CONV_SHAPES(CONV) CUDA_CONV_SHAPES(SHORT_CONV)
    CUDA_HOPPER_WIDTHS(HOPPER)
};
// clang-format on
_Static_assert(COUNT(kernels) == CUDA_KERNELS, "one entry for each cuda_kernel, in its order");

static bool is_used(const cuda_device *d, int kernel)
{
    return util_ends_with(kernels[kernel].name, "_bf16") ? d->base.info.has_bf16
                                                         : kernel != CUDA_PRODUCT_BYTES_256 || !d->as_sm75;
}

/* A kernel's launch bound is the size of its blocks. */
static gesso_status load_kernel(const cuda_device *d, CUmodule module, const kernel_info *info,
                                cuda_function *f, gesso_error *err)
{
    TRY(CUDA_CALL(&d->api, err, cuModuleGetFunction, &f->function, module, info->name));
    TRY(CUDA_CALL(&d->api, err, cuFuncGetAttribute, &f->threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                  f->function));
    f->shared_bytes = f->threads / 32 * info->warp_bytes + info->tile_bytes +
                      (d->as_sm75 ? CUDA_BYTES_STAGES_SM75 : info->stages) * info->stage_bytes;
    return CUDA_CALL(&d->api, err, cuFuncSetAttribute, f->function,
                     CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, f->shared_bytes);
}

/* The driver takes some seconds to compile PTX, and keeps the result in its cache. */
static gesso_status load_ptx(const cuda_device *d, const module_code *code, CUmodule *module,
                             gesso_error *err)
{
    uint8_t *text = mem_alloc(d->heap, MOST_PTX_BYTES + 1, 1); /* of zeros, one of which ends the text */
    z_stream z = {.next_in = code->ptx,
                  .avail_in = (uInt)*code->ptx_bytes,
                  .next_out = text,
                  .avail_out = MOST_PTX_BYTES};
    bool is_whole =
        text && inflateInit2(&z, GZIP_WINDOW_BITS) == Z_OK && inflate(&z, Z_FINISH) == Z_STREAM_END;
    inflateEnd(&z);
    gesso_status status =
        is_whole ? CUDA_CALL(&d->api, err, cuModuleLoadData, module, text) : err_no_memory(err);
    mem_free(text);
    return status;
}

static gesso_status load_module(const cuda_device *d, const module_code *code, CUmodule *module,
                                gesso_error *err)
{
    return d->compiles_ptx ? load_ptx(d, code, module, err)
                           : CUDA_CALL(&d->api, err, cuModuleLoadData, module, code->fatbin);
}

static const module_code *main_code(const cuda_device *d)
{
    return d->as_sm75 ? &for_sm75 : d->has_sm90_code ? &from_sm90 : &from_sm80;
}

/* A gzip file ends with the checksum and the length of its text. */
uint64_t cuda_kernels_version(const cuda_device *d)
{
    const module_code *code = main_code(d);
    return util_hash(0, code->ptx + *code->ptx_bytes - GZIP_END_BYTES, GZIP_END_BYTES);
}

gesso_status cuda_load_kernels(cuda_device *d, gesso_error *err)
{
    CUmodule module = NULL;
    TRY(load_module(d, main_code(d), &module, err));
    d->module = module;
    for (int i = 0; i < CUDA_HOPPER_F16; i++)
        if (is_used(d, i))
            TRY(load_kernel(d, module, &kernels[i], &d->kernels[i], err));
    if (!d->is_hopper)
        return GESSO_OK;
    TRY(load_module(d, &for_hopper, &module, err));
    d->hopper_module = module;
    for (int i = CUDA_HOPPER_F16; i < CUDA_KERNELS; i++)
        TRY(load_kernel(d, module, &kernels[i], &d->kernels[i], err));
    return GESSO_OK;
}

gesso_status cuda_launch(const cuda_device *d, int kernel, int64_t blocks, void *args, gesso_error *err)
{
    return cuda_launch_threads(d, kernel, blocks, d->kernels[kernel].threads, args, err);
}

gesso_status cuda_launch_threads(const cuda_device *d, int kernel, int64_t blocks, int threads, void *args,
                                 gesso_error *err)
{
    const cuda_function *f = &d->kernels[kernel];
    CUlaunchAttribute overlap = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {.gridDimX = (unsigned)blocks,
                             .gridDimY = 1,
                             .gridDimZ = 1,
                             .blockDimX = (unsigned)threads,
                             .blockDimY = 1,
                             .blockDimZ = 1,
                             .sharedMemBytes = (unsigned)f->shared_bytes,
                             .hStream = d->stream,
                             .attrs = &overlap,
                             .numAttrs = d->overlaps};
    return cuda_check(&d->api, d->api.cuLaunchKernelEx(&config, f->function, &args, NULL),
                      kernels[kernel].name, err);
}

char *cuda_address(const op_tensor *t)
{
    return op_has(t) ? (char *)t->buffer + t->offset_bytes : NULL;
}

bool cuda_aligned(const op_tensor *t, int values)
{
    return !op_has(t) || (t->offset_bytes % ((int64_t)values * dt_block_bytes(t->type)) == 0 &&
                          (t->rows == 1 || t->stride % values == 0));
}

bool cuda_epilogue_packed(const op *o)
{
    const op_tensor *operands[] = {&o->out, &o->times, &o->residual, &o->weight_scale, &o->bias, &o->gate};
    for (size_t i = 0; i < COUNT(operands); i++)
        if (operands[i]->cols > 1 && !cuda_aligned(operands[i], CUDA_PACK))
            return false;
    return o->out.cols % CUDA_PACK == 0;
}

cuda_view cuda_input(const op_tensor *t, float headroom)
{
    return (cuda_view){cuda_address(t), t->stride, t->type, t->type == DT_F16 ? headroom : 1};
}

cuda_view cuda_output(const op_tensor *t, float headroom)
{
    return cuda_input(t, 1 / headroom);
}

cuda_vector cuda_vector_of(const op_tensor *t)
{
    return (cuda_vector){(const void *)cuda_address(t), t->cols == 1};
}

cuda_epilogue cuda_epilogue_of(const op *o, float headroom)
{
    return (cuda_epilogue){.out = cuda_output(&o->out, headroom),
                           .times = cuda_input(&o->times, headroom),
                           .residual = cuda_input(&o->residual, headroom),
                           .weight_scale = cuda_vector_of(&o->weight_scale),
                           .bias = cuda_vector_of(&o->bias),
                           .gate = cuda_vector_of(&o->gate),
                           .factor = 1,
                           .act = o->act};
}
