/* OP_LINEAR by our own kernels, which apply the epilogue themselves: in bytes on every card, in 16 bits on
 * Hopper, and with short sums on GeForce cards. */
#include "backends/cuda/device.h"

#define PIECE_BYTES (96 * MIB) /* for one piece of x in bytes, and as much for one of a weight */

/* A row's cuda_row_end follows its bytes, and the next row starts on a line of the cache. */
enum { SCALE_BYTES = 128 };

/* With fewer, cuBLASLt's split of the sums fills the card better. */
enum { HOPPER_FEWEST_TILES = 32 };

/* An epilogue takes as long as multiplying this many more columns of x. */
enum { WIDE_EPILOGUE_DEPTH = 650, NARROW_EPILOGUE_DEPTH = 150 };

/* In f16, Hopper's wide tiles take as long over an activation as over this many columns of x. */
enum { ACTIVATION_DEPTH = 2048 };

/* Tiles go down a band of this many before they go across. Which is best depends on the size of the cache. */
static const int bands[] = {16, 8, 32};

#define WIDTH(cols) cols,
static const int hopper_widths[] = {CUDA_HOPPER_WIDTHS(WIDTH)};

static cuda_rows rows_of(const op_tensor *t, int64_t depth)
{
    return (cuda_rows){cuda_address(t), dt_bytes(t->type, t->stride), (int)t->rows, (int)depth};
}

int cuda_pack_threads(int64_t cols)
{
    return (int)ROUND_UP(cols / CUDA_PACK_VALUES, 32);
}

static gesso_status pack_rows(const cuda_device *d, const op_tensor *t, cuda_rows out, gesso_error *err)
{
    cuda_pack_args args = {out, (const uint8_t *)cuda_address(t), NULL, dt_bytes(t->type, t->stride),
                           t->type};
    args.stored_end = args.stored + dt_bytes(t->type, (t->rows - 1) * t->stride + t->cols);
    return cuda_launch_threads(d, t->type == DT_Q4_K ? CUDA_PACK_Q4_K : CUDA_PACK_ROWS, t->rows,
                               cuda_pack_threads(t->cols), &args, err);
}

gesso_status cuda_pack(be_device *device, const op_tensor *weight, gesso_error *err)
{
    const cuda_device *d = (cuda_device *)device;
    TRY(cuda_enter(d, err));
    return pack_rows(d, weight, rows_of(weight, weight->cols), err);
}

bool cuda_takes_8_bits(const be_device *device, const op *o)
{
    return o->kind == OP_ATTENTION ? cuda_attends_in_bytes((const cuda_device *)device, o) : o->in_bytes;
}

static gesso_status describe_boxes(const cuda_device *d, cuda_rows t, int rows, cuda_boxes *boxes,
                                   gesso_error *err)
{
    CUtensorMap map;
    cuuint64_t sizes[] = {(cuuint64_t)t.depth, (cuuint64_t)t.count}, pitch = (cuuint64_t)t.pitch;
    cuuint32_t box[] = {CUDA_HOPPER_DEPTH, (cuuint32_t)rows}, steps[] = {1, 1};
    TRY(CUDA_CALL(&d->api, err, cuTensorMapEncodeTiled, &map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, t.data, sizes,
                  &pitch, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                  CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    _Static_assert(sizeof map == sizeof *boxes, "cuda_boxes is a CUtensorMap");
    memcpy(boxes, &map, sizeof map);
    return GESSO_OK;
}

/* A box is one tap of some pixels of the result. */
static gesso_status describe_pixels(const cuda_device *d, cuda_rows x, const op_conv *c, cuda_boxes *boxes,
                                    gesso_error *err)
{
    CUtensorMap map;
    cuuint64_t sizes[] = {(cuuint64_t)x.depth, (cuuint64_t)c->width, (cuuint64_t)c->height, 1};
    cuuint64_t pitch = (cuuint64_t)x.pitch,
               pitches[] = {pitch, pitch * sizes[1], pitch * sizes[1] * sizes[2]};
    int first[] = {-c->pad_left, -c->pad_top}, last[] = {c->pad_right - 2, c->pad_bottom - 2};
    cuuint32_t steps[] = {1, (cuuint32_t)c->stride, (cuuint32_t)c->stride, 1};
    TRY(CUDA_CALL(&d->api, err, cuTensorMapEncodeIm2col, &map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 4, x.data,
                  sizes, pitches, first, last, CUDA_HOPPER_DEPTH, CUDA_PRODUCT_ROWS / 2, steps,
                  CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                  CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    memcpy(boxes, &map, sizeof map);
    return GESSO_OK;
}

/* Takes the width and the pairing whose rounds end soonest, counting a tile's fixed cost as 32 columns. */
static gesso_status multiply_on_hopper(const cuda_run *r, const cuda_product_args *p, gesso_error *err)
{
    const cuda_device *d = r->device;
    const op *o = r->o;
    cuda_hopper_args args = {.product = *p, .taps = 1};
    int64_t least = INT64_MAX, slots = MAX(d->multiprocessors / 2, 1);
    bool hides_epilogue =
        o->in_bytes || o->x.type != DT_F16 || o->act == ACT_NONE || o->weight.cols >= ACTIVATION_DEPTH;
    int best = 0, widest = hides_epilogue ? INT32_MAX : CUDA_HOPPER_NARROW_COLS;
    for (int i = 0; i < (int)COUNT(hopper_widths); i++) {
        for (int beside = 0; beside < 2 && hopper_widths[i] <= widest; beside++) {
            int down = CEIL_DIV(p->x.count, (2 - beside) * CUDA_PRODUCT_ROWS);
            int across = CEIL_DIV(p->weight.count, (1 + beside) * hopper_widths[i]);
            int64_t cost = CEIL_DIV((int64_t)down * across, slots) * (hopper_widths[i] + 32);
            if (cost < least) {
                least = cost, best = i;
                args.pairs_down = down, args.pairs_across = across, args.side_by_side = beside;
            }
        }
    }
    if (o->kind == OP_CONV) {
        args.taps = 9, args.conv = o->conv;
        args.out_height = op_conv_height(&o->conv), args.out_width = op_conv_width(&o->conv);
        TRY(describe_pixels(d, p->x, &o->conv, &args.x, err));
    } else {
        TRY(describe_boxes(d, p->x, CUDA_PRODUCT_ROWS / 2, &args.x, err));
    }
    TRY(describe_boxes(d, p->weight, hopper_widths[best] / 2, &args.weight, err));
    if (p->low.depth > 0) {
        TRY(describe_boxes(d, p->low, CUDA_PRODUCT_ROWS / 2, &args.low, err));
        TRY(describe_boxes(d, p->up, hopper_widths[best] / 2, &args.up, err));
    }
    int form = o->in_bytes ? 2 : o->x.type == DT_BF16;
    return cuda_launch(d, CUDA_HOPPER_F16 + 3 * best + form,
                       2 * MIN(slots, (int64_t)args.pairs_down * args.pairs_across), &args, err);
}

static cuda_product_args product_args(const cuda_run *r, cuda_rows x, cuda_rows weight)
{
    int64_t rank_bytes = dt_bytes(r->o->low.type, r->o->low.cols);
    cuda_product_args args = {.x = x,
                              .weight = weight,
                              .low = rows_of(&r->o->low, rank_bytes),
                              .up = rows_of(&r->o->up, rank_bytes),
                              .low_is_bf16 = r->o->low.type == DT_BF16,
                              .epilogue = cuda_epilogue_of(r->o, r->headroom),
                              .packed = cuda_epilogue_packed(r->o),
                              .band = bands[0],
                              .only_measures = r->o->only_measures,
                              .tally = (void *)cuda_address(&r->o->tally)};
    args.epilogue.factor = cuda_input(&r->o->x, r->headroom).factor;
    return args;
}

/* A product in bytes passes through bf16, which adds little to its noise, and so must its term of low rank.
 */
static bool suits_hopper(const cuda_device *d, const op *o)
{
    bool type_fits = o->x.type == DT_BF16 || !op_has(&o->low);
    return d->hopper_module && type_fits && cuda_epilogue_packed(o);
}

bool cuda_fuses(const cuda_device *d, const op *o)
{
    int64_t tiles = CEIL_DIV(o->out.rows, CUDA_PRODUCT_ROWS) * CEIL_DIV(o->out.cols, 256);
    return d->hopper_module && o->x.type != DT_F32 && cuda_epilogue_packed(o) && cuda_aligned(&o->x, 8) &&
           o->x.cols % 8 == 0 && tiles >= HOPPER_FEWEST_TILES;
}

/* Its tiles must fill most of the card, and a stage's channels must not be mostly padding. */
bool cuda_fuses_conv(const cuda_device *d, const op *o)
{
    int64_t tiles = CEIL_DIV(o->out.rows, CUDA_PRODUCT_ROWS) * (o->out.cols / 128);
    return d->hopper_module && o->x.type == DT_F16 && cuda_epilogue_packed(o) &&
           4 * tiles >= 3 * d->multiprocessors && dt_bytes(DT_F16, o->x.cols) >= CUDA_HOPPER_DEPTH;
}

static cuda_product_args args_in_16_bits(const cuda_run *r)
{
    const op *o = r->o;
    cuda_rows x = rows_of(&o->x, dt_bytes(o->x.type, o->x.cols));
    x.count = (int)o->out.rows;
    return product_args(r, x, rows_of(&o->weight, dt_bytes(o->x.type, o->weight.cols)));
}

gesso_status cuda_run_fused(const cuda_run *r, gesso_error *err)
{
    cuda_product_args args = args_in_16_bits(r);
    return multiply_on_hopper(r, &args, err);
}

/* Headroom leaves most values too small for that. */
bool cuda_has_short_sums(const cuda_run *r)
{
    return r->device->base.info.has_f16_sums && r->o->may_round && r->o->x.type == DT_F16 && r->headroom == 1;
}

static int64_t count_half_tiles(const op *o)
{
    return CEIL_DIV(o->out.rows, CUDA_PRODUCT_ROWS) * CEIL_DIV(o->out.cols, CUDA_HALVES_COLS);
}

/* Before their scale, the sums of integer weights could overflow. cuBLASLt fills the card better with few
 * tiles. */
bool cuda_suits_halves(const cuda_run *r)
{
    const op *o = r->o;
    return cuda_has_short_sums(r) && !op_has(&o->weight_scale) &&
           count_half_tiles(o) >= r->device->multiprocessors && o->x.rows >= CUDA_PRODUCT_ROWS &&
           dt_bytes(DT_F16, o->x.cols) % CUDA_BYTES_DEPTH == 0 && cuda_aligned(&o->x, 8) &&
           cuda_epilogue_packed(o);
}

gesso_status cuda_run_halves(const cuda_run *r, gesso_error *err)
{
    cuda_product_args args = args_in_16_bits(r);
    return cuda_launch(r->device, CUDA_PRODUCT_HALVES, count_half_tiles(r->o), &args, err);
}

/* Of `rows`, those that are packed into scratch at a time. */
static int64_t piece_rows(const op *o, int64_t rows)
{
    int64_t pieces = CEIL_DIV(rows * (o->x.cols + SCALE_BYTES), PIECE_BYTES);
    return MIN(rows, ROUND_UP(CEIL_DIV(rows, pieces), 256));
}

int64_t cuda_bytes_scratch(const op *o)
{
    int64_t weight_rows = op_is_packed(o) ? 0 : piece_rows(o, o->weight.rows);
    return (piece_rows(o, o->x.rows) + weight_rows) * (o->x.cols + SCALE_BYTES);
}

static cuda_rows in_scratch(const op *o, int64_t first, int64_t rows)
{
    int64_t pitch = o->x.cols + SCALE_BYTES;
    return (cuda_rows){cuda_address(&o->scratch) + first * pitch, pitch, (int)rows, (int)o->x.cols};
}

static int64_t tile_count(const cuda_product_args *p, int cols)
{
    int64_t down = CEIL_DIV(p->x.count, CUDA_PRODUCT_ROWS);
    return p->only_measures ? MAX(down, p->weight.count / CUDA_MEASURED_COLS) * (CUDA_MEASURED_COLS / cols)
                            : down * CEIL_DIV(p->weight.count, cols);
}

/* Wide tiles multiply an eighth quicker. Narrow ones fill the last round better, and two of them hide each
 * other's epilogue. */
static bool suits_wide_tiles(const cuda_device *d, const cuda_product_args *p)
{
    int64_t wide = CEIL_DIV(tile_count(p, 256), d->multiprocessors) * 16 * (p->x.depth + WIDE_EPILOGUE_DEPTH);
    int64_t narrow =
        CEIL_DIV(tile_count(p, 128), d->multiprocessors) * 9 * (p->x.depth + NARROW_EPILOGUE_DEPTH);
    return !d->as_sm75 && wide <= narrow;
}

/* Each band with the width that suits the op, and then each with the other, which sm_75 lacks. */
int cuda_bytes_tilings(const cuda_device *d, const op *o)
{
    return !o->in_bytes || suits_hopper(d, o) ? 1 : (d->as_sm75 ? 1 : 2) * (int)COUNT(bands);
}

static gesso_status multiply_bytes(const cuda_run *r, cuda_rows x, cuda_rows weight, gesso_error *err)
{
    cuda_product_args args = product_args(r, x, weight);
    if (suits_hopper(r->device, r->o) && !args.only_measures)
        return multiply_on_hopper(r, &args, err);
    bool is_wide = suits_wide_tiles(r->device, &args) != (r->tiling >= (int)COUNT(bands));
    args.band = bands[r->tiling % (int)COUNT(bands)];
    return cuda_launch(r->device, is_wide ? CUDA_PRODUCT_BYTES_256 : CUDA_PRODUCT_BYTES_128,
                       tile_count(&args, is_wide ? 256 : 128), &args, err);
}

gesso_status cuda_run_bytes(const cuda_run *r, gesso_error *err)
{
    const op *o = r->o;
    int64_t rows = piece_rows(o, o->x.rows);
    int64_t cols = op_is_packed(o) ? o->weight.rows : piece_rows(o, o->weight.rows);
    for (int64_t row = 0; row < o->x.rows; row += rows) {
        for (int64_t col = 0; col < o->weight.rows; col += cols) {
            op piece =
                cuda_linear_part(o, row, MIN(rows, o->x.rows - row), col, MIN(cols, o->weight.rows - col));
            cuda_rows x = o->passes_bytes ? rows_of(&piece.x, o->x.cols) : in_scratch(o, 0, piece.x.rows);
            cuda_rows weight = rows_of(&piece.weight, o->x.cols);
            if (!op_is_packed(o)) {
                weight = in_scratch(o, rows, piece.weight.rows);
                TRY(pack_rows(r->device, &piece.weight, weight, err));
            }
            if (col == 0 && !o->passes_bytes)
                TRY(pack_rows(r->device, &piece.x, x, err));
            TRY(multiply_bytes(&(cuda_run){r->device, &piece, NULL, r->headroom, r->tiling}, x, weight, err));
        }
    }
    return GESSO_OK;
}
