/* The inner loops of the CPU back end, as one table for each level of the instruction set.
 *
 * Products work on two packed forms. Both hold `operand` values, f32 or bf16, in 4-byte words: one f32, or
 * two bf16 that are neighbours in the sum. `depth` counts words.
 *
 *   strip  [tile_rows][CPU_STRIP_BYTES]: a few rows of the left matrix
 *   panel  [depth][tile_cols] words: a few columns of the result. Panels follow each other without gaps.
 *
 * Packed data and sums lie in scratch, aligned to 64 bytes. Everything else may start at any byte. */
#ifndef GESSO_BACKENDS_CPU_KERNELS_H
#define GESSO_BACKENDS_CPU_KERNELS_H

#include "backends/op.h"
#include "base/util.h"

enum {
    CPU_LINE_BYTES = 64,
    CPU_MAX_DEPTH = 512,
    CPU_MAX_LANES = 16,
    CPU_MAX_TILE_ROWS = 32,
    CPU_MAX_BLOCK_COLS = 256,
    CPU_DOT_COLS = 4,
    CPU_INTEGER_WORDS = 2, /* the depth of integers is a multiple of this */

    /* Winograd's convolution: the side of a patch of results, and of the pixels that it comes from. */
    CPU_PATCH = 4,
    CPU_SPAN = CPU_PATCH + 2,
    CPU_PLACES = CPU_SPAN * CPU_SPAN,

    /* The odd line keeps a strip's rows in different cache sets. */
    CPU_STRIP_BYTES = 4 * CPU_MAX_DEPTH + CPU_LINE_BYTES,
    CPU_SPARE_BYTES = CPU_MAX_LANES * CPU_STRIP_BYTES,
};

/* Rows in memory; absent if `data` is NULL. */
typedef struct cpu_view {
    char *data;
    int64_t stride_bytes;
    dtype type;
} cpu_view;

/* An f32 for each column, or a single one for all; absent if `data` is NULL. */
typedef struct cpu_vector {
    const char *data;
    bool single;
} cpu_vector;

typedef struct cpu_block {
    int64_t row, col, rows, cols;
} cpu_block;

/* out = residual + gate * act((a - centre) * factor + bias) * times */
typedef struct cpu_epilogue {
    cpu_view out, times, residual;
    cpu_vector centre, factor, bias, gate;
    op_act act;
} cpu_epilogue;

/* Memory that is needed next. `multiply` fetches it a line at a time, spread over its own work. */
typedef struct cpu_ahead {
    int count;
    int64_t lines;
    struct cpu_range {
        uintptr_t start, end;
    } ranges[13 * CPU_MAX_TILE_ROWS + CPU_MAX_BLOCK_COLS]; /* 9 taps and 4 operands a row, and weights */
} cpu_ahead;

/* sums = strip x panels. Both sides of `sums` are written up to a whole tile. */
typedef struct cpu_multiply {
    dtype operand;
    const char *strip, *panels;
    int rows, cols, depth;
    int panel_depth; /* as packed; at least `depth` */
    float *sums;
    int64_t sums_stride;
    bool accumulate;        /* go on from what `sums` holds */
    const cpu_ahead *ahead; /* may be NULL */
} cpu_multiply;

/* sums = x weights^T, for CPU_DOT_COLS rows of weights. Neither has gaps between its rows. */
typedef struct cpu_dots {
    dtype operand;     /* x's type */
    dtype weight_type; /* the same, or bf16 */
    const char *x, *weights;
    int64_t row_bytes; /* of x: whole lines */
    int rows;
    float *sums;
    int64_t sums_stride;
    uintptr_t ahead; /* memory to fetch meanwhile, which need not exist */
    int64_t ahead_bytes;
} cpu_dots;

/* One query's softmax over the keys so far, in powers of two. Starts as {-FLT_MAX, 0}. */
typedef struct cpu_softmax {
    float greatest, total;
} cpu_softmax;

/* From one square of arrays to another, of f32, each listed line by line, for `count` values rounded up to
 * whole vectors. They may be the same arrays. */
typedef void cpu_transform(char *const *from, char *const *to, int count);

typedef struct cpu_kernels {
    const char *name;
    bool has_bf16;     /* as an operand; every level reads and writes it */
    bool has_matrices; /* which make bf16 many times as quick as f32 */
    int tile_rows, tile_cols;
    int panels_bytes; /* so many stay in the level 2 cache */

    /* Any weight type to f32 or bf16. */
    void (*convert)(dtype type, const char *from, dtype operand, char *to, int64_t count);

    /* Panels from a matrix [cols, count], or [count, cols] if `pack_columns`; zeros fill the last word and
     * the last panel. `spare` has CPU_SPARE_BYTES. */
    void (*pack_rows)(cpu_view from, int cols, int count, dtype operand, char *panels, char *spare);
    void (*pack_columns)(cpu_view from, int cols, int count, dtype operand, char *panels);

    void (*multiply)(const cpu_multiply *m);
    void (*dots)(const cpu_dots *d);

    /* Turns the first `visible` of `count` scores into 2^(scale * score - greatest) in a strip's row, and the
     * others into zeros. `scores` is overwritten, up to a whole tile. Returns the factor that brings earlier
     * sums to the new greatest score. */
    float (*softmax)(cpu_softmax *state, float *scores, int visible, int count, float scale, dtype operand,
                     char *weights);

    /* Writes a block of e->out. `from` starts at the block's first element. */
    void (*finish)(const cpu_epilogue *e, cpu_view from, cpu_block block);

    /* Some rows of an OP_NORM or OP_ROPE. */
    void (*norm)(const op *o, int64_t row, int64_t rows);
    void (*rope)(const op *o, int64_t row, int64_t rows);

    /* Adds each column's values to `sums`, and their squares to `squares`, up to a whole tile. */
    void (*moments)(cpu_view from, int64_t rows, int64_t cols, double *sums, double *squares);

    /* From sides of 3 to CPU_SPAN; of CPU_SPAN to the same; and of CPU_SPAN to CPU_PATCH. */
    struct {
        cpu_transform *weights, *pixels, *bf16_pixels, *sums;
    } winograd;

    /* For products that may round, on a level where that is quicker; else NULL. A word holds two 16-bit
     * integers, and each row and column has its own step, over at most CPU_MAX_DEPTH values. */
    struct {
        /* From f32, which `to` may overwrite. Zeros fill the depth. Returns the step. */
        float (*round_row)(const char *from, int count, char *to);
        void (*pack_rows)(cpu_view from, int cols, int count, char *panels, float *steps, char *spare);
        void (*multiply)(const cpu_multiply *m, const float *row_steps, const float *col_steps);
    } integers;
} cpu_kernels;

extern const cpu_kernels cpu_plain, cpu_neon, cpu_avx, cpu_avx2, cpu_avx512, cpu_avx512_vnni, cpu_avx512_bf16,
    cpu_amx;

/* The best level that the processor and the system support, short of the features in `without`. */
const cpu_kernels *cpu_choose_kernels(const char *without);

enum { CPU_NAME_BYTES = 49 };
void cpu_processor_name(char name[CPU_NAME_BYTES]);

/* For f32 and bf16. */
static inline int cpu_value_bytes(dtype type)
{
    return type == DT_F32 ? 4 : 2;
}

static inline int cpu_depth(dtype operand, int count)
{
    return operand == DT_F32 ? count : (count + 1) / 2;
}

static inline int cpu_integer_depth(int count)
{
    return CEIL_DIV(count, 2 * CPU_INTEGER_WORDS) * CPU_INTEGER_WORDS;
}

static inline char *cpu_address(const op_tensor *t)
{
    return (char *)t->buffer + t->offset_bytes;
}

static inline char *cpu_address_or_null(const op_tensor *t)
{
    return op_has(t) ? cpu_address(t) : NULL;
}

static inline cpu_view cpu_view_of(const op_tensor *t)
{
    return (cpu_view){cpu_address_or_null(t), t->stride * cpu_value_bytes(t->type), t->type};
}

/* The view of f32 or bf16 that starts at an element of another. */
static inline cpu_view cpu_at(cpu_view v, int64_t row, int64_t col)
{
    if (v.data)
        v.data += row * v.stride_bytes + col * cpu_value_bytes(v.type);
    return v;
}

#endif
