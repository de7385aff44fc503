/* OP_LINEAR, in up to three steps: expand the weight into scratch, multiply with cuBLASLt, and apply the
 * epilogue with the map kernel. A term of low rank is multiplied first, and cuBLASLt adds to it. A large op
 * goes through these in pieces, to bound its scratch. products.c takes the last two steps in one where it
 * can. */
#include "backends/cuda/device.h"

#define PIECE_BYTES (96 * MIB) /* for one piece's expanded weight and product */
#define WORKSPACE_BYTES \
    (4 * MIB) /* the most for cuBLASLt, which keeps partial sums of small products there */

/* cuBLASLt's usual tile, of which each multiprocessor computes one at a time. */
enum { TILE_ROWS = 128, TILE_COLS = 256 };

enum { FEWEST_SUM_ROWS = 256 };

typedef struct layout {
    bool expands;
    bool adds;        /* the epilogue is a residual alone, which cuBLASLt adds */
    bool maps;        /* the product is not yet the result */
    bool fuses;       /* cuda_run_fused takes the place of those three */
    bool is_sum;      /* without headroom, cuBLASLt can take the place of the map too */
    bool keeps_apart; /* the product goes to scratch, rather than to `out` */
    dtype product_type;
    int64_t piece_rows, piece_cols;
    int64_t weight_at, product_at, bias_at, bytes; /* in scratch; the workspace comes first */
} layout;

typedef struct recorded {
    cuda_recording *low_rank, *whole;
} recorded;

typedef struct linear_state {
    layout layout;
    struct piece_state {
        recorded product, sum; /* the sum is absent if cuBLASLt has no kernel for it */
    } pieces[];
} linear_state;

/* The width, at most `widest`, whose pieces fill the multiprocessors in the fewest rounds. */
static int64_t best_width(const cuda_device *d, int64_t rows, int64_t cols, int64_t widest)
{
    int64_t most = MAX(widest / TILE_COLS, 1), best = most, best_cost = INT64_MAX;
    int64_t tiles_down = CEIL_DIV(rows, TILE_ROWS), total = CEIL_DIV(cols, TILE_COLS);
    for (int64_t across = most; 2 * across >= most && across > 0; across--) {
        int64_t rounds = total / across * CEIL_DIV(across * tiles_down, d->multiprocessors) +
                         CEIL_DIV(total % across * tiles_down, d->multiprocessors);
        int64_t cost = 8 * rounds + CEIL_DIV(total, across); /* a piece's launches cost a part of a round */
        if (cost <= best_cost)
            best = across, best_cost = cost;
    }
    return best * TILE_COLS;
}

/* Whether the epilogue only adds, and to a result that is worth a second recording. */
static bool is_sum(const op *o)
{
    bool scales = op_has(&o->weight_scale) || op_has(&o->gate) || op_has(&o->times) || o->act != ACT_NONE;
    return !scales && (!op_has(&o->residual) || o->residual.type == o->out.type) && o->x.type != DT_F32 &&
           o->out.rows >= FEWEST_SUM_ROWS && o->out.cols % 8 == 0 && cuda_aligned(&o->bias, 8);
}

static layout lay_out(const cuda_device *d, const op *o)
{
    dtype compute = o->x.type;
    int64_t rows = o->out.rows, cols = o->out.cols;
    bool scaled = op_has(&o->weight_scale), reads_rows = op_has(&o->times) || op_has(&o->residual);
    layout l = {.expands = o->weight.type != compute || o->weight.offset_bytes % 16 != 0};

    /* A product that joins an f32 stream may be rounded to bf16, as its inputs were, but could overflow f16.
     * So could a product of integer weights before its scale. */
    bool narrow = compute == DT_BF16 ? o->out.type == compute || op_has(&o->residual)
                                     : o->out.type == compute && !scaled;
    bool changed = scaled || op_has(&o->bias) || op_has(&o->gate) || o->act != ACT_NONE;
    l.adds = op_has(&o->residual) && !changed && !op_has(&o->times) && o->out.type == compute &&
             o->residual.type == compute;
    l.product_type = narrow ? compute : DT_F32;
    l.keeps_apart = (reads_rows && !l.adds) || l.product_type != o->out.type;
    l.maps = l.keeps_apart || changed || (compute == DT_F16 && l.product_type == DT_F32);
    bool needs_map = l.maps && !(compute == DT_F16 && is_sum(o)); /* a U-Net's sums are quicker in cuBLASLt */
    l.fuses = (needs_map || op_has(&o->low)) && narrow && cuda_fuses(d, o);
    l.keeps_apart &= !l.fuses;
    l.is_sum = l.maps && !l.fuses && is_sum(o);

    int64_t value_bytes = l.keeps_apart ? dt_block_bytes(l.product_type) : 0;
    int64_t weight_row_bytes = l.expands ? dt_bytes(compute, o->x.cols) : 0;
    int64_t row_pieces = MAX(CEIL_DIV(rows * MIN(cols, 4 * TILE_COLS) * value_bytes, PIECE_BYTES / 2), 1);
    l.piece_rows = MIN(rows, ROUND_UP(CEIL_DIV(rows, row_pieces), TILE_ROWS));
    int64_t col_bytes = weight_row_bytes + l.piece_rows * value_bytes;
    l.piece_cols = cols * col_bytes <= PIECE_BYTES
                       ? cols
                       : MIN(cols, best_width(d, l.piece_rows, cols, PIECE_BYTES / col_bytes));

    l.weight_at = MIN(WORKSPACE_BYTES, ROUND_UP(rows * cols * 64, 4096));
    l.product_at = l.weight_at + ROUND_UP(l.piece_cols * weight_row_bytes, 256);
    l.bias_at = l.product_at + ROUND_UP(ROUND_UP(l.piece_cols, 8) * l.piece_rows * value_bytes, 256);
    l.bytes = l.bias_at + (l.is_sum ? dt_bytes(compute, l.piece_cols) : 0);
    return l;
}

int64_t cuda_linear_scratch(const cuda_device *d, const op *o)
{
    return MAX(o->in_bytes ? cuda_bytes_scratch(o) : 0, lay_out(d, o).bytes);
}

static op_tensor in_scratch(const op *o, int64_t at, dtype type, int64_t rows, int64_t cols, int64_t stride)
{
    return (op_tensor){o->scratch.buffer, o->scratch.offset_bytes + at, rows, cols, stride, type};
}

static op_tensor part(op_tensor t, int64_t row, int64_t rows, int64_t col, int64_t cols)
{
    if (op_has(&t)) {
        t.offset_bytes += dt_bytes(t.type, row * t.stride + col);
        t.rows = rows, t.cols = cols;
    }
    return t;
}

static op_tensor vector_part(op_tensor t, int64_t col, int64_t cols)
{
    return t.cols == 1 ? t : part(t, 0, 1, col, cols);
}

op cuda_linear_part(const op *o, int64_t row, int64_t rows, int64_t col, int64_t cols)
{
    op p = *o;
    p.x = part(o->x, row, rows, 0, o->x.cols);
    p.weight = part(o->weight, col, cols, 0, o->x.cols);
    p.low = part(o->low, row, rows, 0, o->low.cols);
    p.up = part(o->up, col, cols, 0, o->up.cols);
    p.out = part(o->out, row, rows, col, cols);
    p.times = part(o->times, row, rows, col, cols);
    p.residual = part(o->residual, row, rows, col, cols);
    p.weight_scale = vector_part(o->weight_scale, col, cols);
    p.bias = vector_part(o->bias, col, cols);
    p.gate = vector_part(o->gate, col, cols);
    return p;
}

typedef struct piece {
    bool starts_columns; /* the first to use its part of the weight */
    op_tensor stored;    /* that part */
    cuda_product product, sum;
    op whole, map;
} piece;

static int64_t piece_count(const op *o, const layout *l)
{
    return CEIL_DIV(o->out.rows, l->piece_rows) * CEIL_DIV(o->out.cols, l->piece_cols);
}

static piece piece_at(const op *o, const layout *l, int64_t index)
{
    int64_t down = CEIL_DIV(o->out.rows, l->piece_rows), in = o->x.cols;
    int64_t row = index % down * l->piece_rows, rows = MIN(l->piece_rows, o->out.rows - row);
    int64_t col = index / down * l->piece_cols, cols = MIN(l->piece_cols, o->out.cols - col);

    piece p = {.starts_columns = row == 0, .whole = cuda_linear_part(o, row, rows, col, cols)};
    p.stored = p.whole.weight;
    if (l->expands)
        p.whole.weight = in_scratch(o, l->weight_at, o->x.type, cols, in, in);
    p.map = p.whole;
    p.map.weight = p.map.low = p.map.up = (op_tensor){0};
    p.map.x = l->keeps_apart ? in_scratch(o, l->product_at, l->product_type, rows, cols, ROUND_UP(cols, 8))
                             : p.map.out;

    p.product = (cuda_product){
        .out = p.map.x,
        .x = p.whole.x,
        .weight = p.whole.weight,
        .addend = l->adds ? p.map.residual : (op_tensor){0},
        .workspace = in_scratch(o, 0, DT_I8, 1, l->weight_at, l->weight_at),
    };
    p.sum = p.product;
    p.sum.out = p.map.out, p.sum.addend = p.map.residual, p.sum.bias = p.map.bias;
    if (op_has(&o->bias) && o->out.type != DT_F32)
        p.sum.bias = in_scratch(o, l->bias_at, o->out.type, 1, cols, cols);
    return p;
}

static gesso_status record(cuda_device *d, const op *o, cuda_product p, recorded *r, gesso_error *err)
{
    if (op_has(&o->low)) {
        cuda_product small = {p.out, o->low, o->up, p.addend, .workspace = p.workspace};
        TRY(cuda_record_product(d, &small, &r->low_rank, err));
        p.addend = p.out;
    }
    return cuda_record_product(d, &p, &r->whole, err);
}

static gesso_status replay(const cuda_device *d, const recorded *r, gesso_error *err)
{
    if (r->low_rank)
        TRY(cuda_replay(d, r->low_rank, err));
    return cuda_replay(d, r->whole, err);
}

/* An op in bytes needs the state only if it is widened. */
gesso_status cuda_prepare_linear(cuda_device *d, const op *o, void **state, gesso_error *err)
{
    layout l = lay_out(d, o);
    linear_state *s =
        mem_arena_alloc(&d->lists->memory, 1, sizeof *s + (size_t)piece_count(o, &l) * sizeof *s->pieces);
    if (!s)
        return err_no_memory(err);
    s->layout = l;
    *state = s;
    for (int64_t i = 0; !l.fuses && i < piece_count(o, &l); i++) {
        piece p = piece_at(o, &l, i);
        TRY(record(d, &p.whole, p.product, &s->pieces[i].product, err));
        gesso_error why;
        gesso_status status = l.is_sum ? record(d, &p.whole, p.sum, &s->pieces[i].sum, &why) : GESSO_OK;
        if (status != GESSO_OK && status != GESSO_UNSUPPORTED)
            return err_fail(err, status, "%s", why.message);
    }
    return GESSO_OK;
}

static gesso_status expand(const cuda_device *d, const op_tensor *stored, const op_tensor *out,
                           gesso_error *err)
{
    cuda_expand_args args = {.out = cuda_address(out),
                             .stored = (const uint8_t *)cuda_address(stored),
                             .count = out->rows * out->cols,
                             .out_type = out->type,
                             .stored_type = stored->type};
    args.stored_end = args.stored + dt_bytes(stored->type, args.count);
    int64_t blocks = CEIL_DIV(args.count, CUDA_EXPAND_RUN * CUDA_EXPAND_RUNS * CUDA_THREADS);
    return cuda_launch(d, CUDA_EXPAND, blocks, &args, err);
}

/* cuBLASLt wants the bias in the result's type. */
static gesso_status run_sum(const cuda_run *r, const piece *p, const recorded *sum, gesso_error *err)
{
    op narrowing = {OP_MAP, .out = p->sum.bias, .x = p->map.bias};
    if (narrowing.out.type != narrowing.x.type)
        TRY(cuda_run_map(&(cuda_run){r->device, &narrowing, NULL, 1, 0}, err));
    return replay(r->device, sum, err);
}

static gesso_status run_piece(const cuda_run *r, const piece *p, const layout *l, const struct piece_state *s,
                              gesso_error *err)
{
    float factor = cuda_input(&r->o->x, r->headroom).factor;
    const cuda_run whole = {r->device, &p->whole, NULL, r->headroom, 0};
    if (cuda_suits_halves(&whole))
        return cuda_run_halves(&whole, err);
    if (l->fuses)
        return cuda_run_fused(&whole, err);
    if (s->sum.whole && factor == 1)
        return run_sum(r, p, &s->sum, err);
    TRY(replay(r->device, &s->product, err));
    return l->maps ? cuda_map_product(&(cuda_run){r->device, &p->map, NULL, r->headroom, 0}, factor, err)
                   : GESSO_OK;
}

gesso_status cuda_run_linear(const cuda_run *r, gesso_error *err)
{
    const op *o = r->o;
    const linear_state *s = r->state;
    if (o->in_bytes)
        return cuda_run_bytes(r, err);
    for (int64_t i = 0; i < piece_count(o, &s->layout); i++) {
        piece p = piece_at(o, &s->layout, i);
        if (s->layout.expands && p.starts_columns)
            TRY(expand(r->device, &p.stored, &p.product.weight, err));
        TRY(run_piece(r, &p, &s->layout, &s->pieces[i], err));
    }
    return GESSO_OK;
}
