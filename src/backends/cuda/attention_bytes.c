/* OP_ATTENTION by kernels/attention_bytes.cuh. With a tally, a few queries are computed in 16 bits too, and
 * the results compared. Their keys are cut into parts, so that this little work still fills the card. */
#include "backends/cuda/device.h"

/* With fewer, rounding the keys and measuring cost more than bytes save. */
enum { FEWEST_QUERIES = 512, FEWEST_KEYS = 1024 };

/* Offsets in scratch, where the tiles come first. */
typedef struct layout {
    int64_t tiles, sample_at, exact_at, log_sums_at, bytes;
} layout;

/* On Hopper, cuDNN in 16 bits is quicker. */
bool cuda_attends_in_bytes(const cuda_device *d, const op *o)
{
    return o->in_bytes && !(d->is_hopper && d->has_dnn) && cuda_attends_on_tensor_cores(o) && !o->causal &&
           o->head_dim == CUDA_BYTE_HEAD && o->batches == 1 && o->x.rows >= FEWEST_QUERIES &&
           o->keys.rows >= FEWEST_KEYS;
}

static layout lay_out(const op *o)
{
    int64_t sample_bytes = dt_bytes(o->x.type, CUDA_SAMPLE_QUERIES * o->x.cols);
    layout l = {.tiles = o->keys.cols / CUDA_BYTE_HEAD * CEIL_DIV(o->keys.rows, CUDA_TILE_KEYS)};
    l.sample_at = l.tiles * (int64_t)sizeof(cuda_key_tile);
    l.exact_at = l.sample_at + sample_bytes;
    l.log_sums_at = l.exact_at + CUDA_SAMPLE_PARTS * sample_bytes;
    l.bytes = l.log_sums_at +
              dt_bytes(DT_F32, o->x.cols / CUDA_BYTE_HEAD * CUDA_SAMPLE_PARTS * CUDA_SAMPLE_QUERIES);
    return l;
}

int64_t cuda_byte_attention_scratch(const op *o)
{
    return lay_out(o).bytes;
}

/* The gap between these rows is odd, so that they lie in different columns of a picture. */
static cuda_view sample_of(const op_tensor *t)
{
    cuda_view sample = cuda_input(t, 1);
    sample.stride *= (t->rows / CUDA_SAMPLE_QUERIES - 1) | 1;
    return sample;
}

static cuda_view in_scratch(const op *o, int64_t at)
{
    return (cuda_view){cuda_address(&o->scratch) + at, o->x.cols, o->x.type, 1};
}

/* `got` has the sample's rows of the result in bytes. */
static gesso_status measure(const cuda_run *r, cuda_attention_args args, cuda_view got, gesso_error *err)
{
    const op *o = r->o;
    layout l = lay_out(o);
    args.x = sample_of(&o->x);
    args.out = in_scratch(o, l.exact_at);
    args.queries = CUDA_SAMPLE_QUERIES;
    args.part_keys = ROUND_UP(CEIL_DIV(args.count, CUDA_SAMPLE_PARTS), CUDA_TILE_KEYS);
    args.parts = CEIL_DIV(args.count, args.part_keys);
    args.log_sums = (void *)in_scratch(o, l.log_sums_at).data;
    TRY(cuda_launch(r->device, CUDA_ATTENTION_SAMPLE_F16 + (o->x.type == DT_BF16),
                    (int64_t)args.heads * args.parts, &args, err));
    cuda_compare_args both = {got, args.out, args.log_sums, args.parts, (void *)cuda_address(&o->tally)};
    return cuda_launch(r->device, CUDA_COMPARE_ATTENTION, args.heads, &both, err);
}

gesso_status cuda_run_byte_attention(const cuda_run *r, cuda_attention_args args, gesso_error *err)
{
    const cuda_device *d = r->device;
    const op *o = r->o;
    layout l = lay_out(o);
    args.tiles = (void *)cuda_address(&o->scratch);
    args.short_sums = d->base.info.has_f16_sums;
    TRY(cuda_launch(d, CUDA_MAKE_KEY_TILES, l.tiles, &args, err));
    if (o->only_measures) {
        args.x = sample_of(&o->x);
        args.out = in_scratch(o, l.sample_at);
        args.queries = CUDA_SAMPLE_QUERIES;
    }
    int kernel = args.short_sums ? CUDA_ATTENTION_BYTES_SHORT : CUDA_ATTENTION_BYTES;
    TRY(cuda_launch(d, kernel, (int64_t)args.heads * CEIL_DIV(args.queries, CUDA_BYTE_QUERIES), &args, err));
    return op_has(&o->tally) ? measure(r, args, o->only_measures ? args.out : sample_of(&o->out), err)
                             : GESSO_OK;
}
