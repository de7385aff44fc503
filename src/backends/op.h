/* The ops that every back end computes. src/backends/ref is their definition in code.
 *
 * A graph is written in one compute type: f32, bf16 or f16. Each activation has that type or f32, and
 * operands marked "vector" are always f32. Sums, statistics and softmax are f32 or better, unless an op
 * `may_round`.
 *
 * f16 has a narrow range, so an f16 activation holds its value divided by `headroom`, a power of two that
 * is chosen when the op runs. Ops are defined on the values. Weights and other types are never scaled. */
#ifndef GESSO_BACKENDS_OP_H
#define GESSO_BACKENDS_OP_H

#include "weights/dtype.h"

/* A matrix in a device's memory; absent if it has no rows. Whole allocations start at multiples of 256
 * bytes, but a slice may start at any element and have any stride. A weight that is read in place from a
 * mapped file may start at any byte. */
typedef struct op_tensor {
    void *buffer; /* from `reserve`; in host memory, an address */
    int64_t offset_bytes;
    int64_t rows, cols;
    int64_t stride; /* values from one row to the next */
    dtype type;
} op_tensor;

typedef enum op_kind {
    /* out = epilogue(weight_scale * (x weight^T)).  x: [rows, in] in the compute type; weight: [cols, in],
     * without gaps, of any type before DT_F64, its rows whole blocks; weight_scale: optional vector. The
     * weight may be rounded to the compute type.
     *
     * On a device that has_low_rank, in 16 bits and without a weight_scale, `low up^T` may be added before
     * the epilogue. low: [rows, rank]; up: [cols, rank], a weight. Both have the compute type, and rows that
     * are aligned to 8 values, as the rank is. */
    OP_LINEAR,

    /* out = epilogue(3 x 3 convolution of x).  x: [height * width, in] in the compute type; weight:
     * [cols, 9 * in] in the compute type, each row ordered (dy, dx, channel); out: a row for each pixel. */
    OP_CONV,

    /* out = softmax(scale * x keys^T) values, for each head.  x, out: [batches * queries, heads * head_dim];
     * keys, values: [batches * count, kv_heads * head_dim], each shared by heads / kv_heads consecutive
     * heads. All have the compute type. If causal, query i sees keys 0 to i; there may be fewer keys than
     * queries. head_dim is a multiple of 8, at most OP_MAX_HEAD_DIM. */
    OP_ATTENTION,

    /* out = act(normalised(x) * weight * (1 + scale) + shift), row by row. The vectors are optional. */
    OP_NORM,

    /* For each head of x: RMS norm times weight [1, head_dim], if there is a weight; then each pair (a, b)
     * becomes (a cos - b sin, a sin + b cos), if there are angles.  angles: f32 [rows, head_dim], the cosine
     * of each pair, then the sines. */
    OP_ROPE,

    /* out: f32 [groups, 2], the mean and the (biased) variance of each run of x.cols / groups columns. */
    OP_GROUP_STATS,

    /* out = act((x - mean) / sqrt(variance + eps) * weight + bias), with `stats` from OP_GROUP_STATS. */
    OP_GROUP_APPLY,

    /* out = epilogue(x). Also the way to copy, and to convert between any two of f32, bf16 and f16. */
    OP_MAP,
} op_kind;

typedef enum op_act {
    ACT_NONE,
    ACT_SILU,
    ACT_SIGMOID,
    ACT_GELU_ERF,
    ACT_GELU_TANH,
    ACT_RELU,       /* keeps a NaN, as all of them do */
    ACT_LEAKY_RELU, /* 0.2 a where a is negative */
} op_act;

typedef struct op_conv {
    int height, width;                            /* of x, as stored */
    bool upsample;                                /* each pixel of x is first repeated 2 x 2 */
    int stride;                                   /* 1 or 2 */
    int pad_top, pad_bottom, pad_left, pad_right; /* zeros around the upsampled image: 0 or 1 */
} op_conv;

enum { OP_OPERANDS = 16, OP_MAX_HEAD_DIM = 2048 };

/* A sum in f16 is rounded at most this often before it joins one in f32. */
enum { OP_F16_RUN = 16 };

/* With `in_bytes`, rows are whole groups of this many columns, up to the most. */
enum { OP_BYTE_GROUP = 256, OP_BYTE_MOST_COLS = 32768 };

/* What products in 8 bits found when they measured their own rounding. An error is the power of the noise
 * over that of the product, at most 1, in units of 1 / OP_TALLY_UNIT. The sums are integers so that their
 * order changes no bit. */
typedef struct op_tally {
    uint32_t samples;   /* each is some rows by OP_SAMPLE_COLS columns of the product; all rows are in one */
    uint32_t error_sum; /* of the samples */
    uint32_t worst_row; /* its error */
} op_tally;

enum { OP_TALLY_UNIT = 1 << 16, OP_SAMPLE_COLS = 32 };

/* epilogue(a) = residual + gate * act(a + bias) * times, every part optional. bias: vector [1, cols];
 * gate: vector [1, cols], or [1, 1]; times, residual: activations shaped like out.
 *
 * `out` may be the very same view as `residual` or `times`, or as x in OP_MAP, OP_NORM, OP_ROPE and
 * OP_GROUP_APPLY. Otherwise it shares no element with an operand, though their rows may interleave. */
typedef struct op {
    op_kind kind;
    op_act act;
    union {
        struct {
            op_tensor out, x;
            op_tensor weight, weight_scale;
            op_tensor keys, values;
            op_tensor bias, times, gate, residual;
            op_tensor scale, shift;
            op_tensor angles, stats;
            op_tensor low, up;
        };
        op_tensor operands[OP_OPERANDS];
    };
    op_tensor scratch;  /* as many bytes as `query` asked for, aligned to 256, holding anything */
    op_tensor tally;    /* optional, and only for `run`: an op_tally, to which a product in 8 bits adds */
    bool only_measures; /* with a tally: `out` stays as it is */

    float eps;

    /* `run` may be given an op with these three cleared, or `passes_bytes` alone, though it was queried and
     * prepared with them. */
    bool may_round; /* OP_LINEAR, OP_CONV: may run in integers, or with sums in f16 */
    bool in_bytes;  /* in 16 bits, on a device that has_bytes: OP_LINEAR's x and weight are rounded to 8, and
                       OP_ATTENTION's x and keys may be */
    bool passes_bytes; /* OP_NORM: leaves `out` as the back end's `pack` would. With in_bytes: x is so. Either
                          is whole rows of a buffer. */

    bool causal;
    bool centred; /* OP_NORM: LayerNorm rather than RMS */
    bool halves;  /* OP_ROPE: pair j is (j, j + head_dim / 2) rather than (2 j, 2 j + 1) */
    int head_dim;
    int batches;
    float score_scale;
    int groups;
    op_conv conv;
} op;

static inline bool op_has(const op_tensor *t)
{
    return t->rows > 0;
}

/* Whether a weight has room for its values in bytes, and a scale. */
static inline bool op_can_pack(dtype type, int64_t cols)
{
    return dt_bytes(type, cols) > cols;
}

/* Whether the op's weight must have gone through the back end's `pack`. */
static inline bool op_is_packed(const op *o)
{
    return o->in_bytes && op_can_pack(o->weight.type, o->weight.cols);
}

/* The same op without integers. */
static inline op op_widened(op o)
{
    o.may_round = o.in_bytes = o.passes_bytes = false;
    return o;
}

static inline int op_conv_height(const op_conv *c)
{
    return ((c->upsample ? 2 : 1) * c->height + c->pad_top + c->pad_bottom - 3) / c->stride + 1;
}

static inline int op_conv_width(const op_conv *c)
{
    return ((c->upsample ? 2 : 1) * c->width + c->pad_left + c->pad_right - 3) / c->stride + 1;
}

#endif
