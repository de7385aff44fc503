/* What the host and the kernels agree on: each kernel's one argument, and the shape of its blocks.
 * Read as C and as CUDA C++. Pointers are device addresses, NULL for an absent operand. */
#ifndef GESSO_CUDA_ARGUMENTS_H
#define GESSO_CUDA_ARGUMENTS_H

#include "backends/op.h"

#include <stdalign.h>

enum {
    CUDA_THREADS = 256, /* in a block, for all but the tensor-core kernels */
    CUDA_PACK = 4,      /* neighbouring columns that a "packed" kernel moves with one instruction */

    CUDA_MAP_ROWS = 4,    /* for each thread */
    CUDA_GROUP_ROWS = 8,  /* for each thread */
    CUDA_NORM_PACKS = 6,  /* that a thread keeps in registers */
    CUDA_ROPE_HEADS = 4,  /* for each thread */
    CUDA_EXPAND_RUN = 8,  /* values that are decoded together */
    CUDA_EXPAND_RUNS = 4, /* for each thread */
    CUDA_CONV_HEIGHT = 8, /* of a block's pixels */
    CUDA_CONV_WIDTH = 16, /* of a block's pixels */
    CUDA_CONV_COLS = 128, /* for a block of the general kernel */
    CUDA_CONV_THREADS = 128,
    CUDA_GENERAL_QUERIES = 64, /* for a block of the general attention kernel, */
    CUDA_GENERAL_VALUES = 128, /* and its share of a head's columns */

    CUDA_PACK_VALUES = 32,   /* that a thread rounds to bytes */
    CUDA_PRODUCT_ROWS = 128, /* in a tile of our own products */
    CUDA_BYTES_DEPTH = 64,   /* bytes of each row in one stage of shared memory */
    CUDA_BYTES_STAGES_SM75 = 2,
    CUDA_MEASURED_COLS = 256, /* in a tile that the guard samples; two of them if they are half as wide */
    CUDA_HALVES_COLS = 128,   /* in a tile of product_halves */
    CUDA_HALVES_STAGES = 3,
    CUDA_HOPPER_DEPTH = 128,
    CUDA_HOPPER_NARROW_COLS = 160, /* in f16, tiles up to this width have a quicker epilogue */
    CUDA_HOPPER_SHARED_BYTES = 227 << 10,

    CUDA_BYTE_HEAD = 128,    /* the width of heads whose attention can run in bytes */
    CUDA_BYTE_QUERIES = 128, /* for a block */
    CUDA_TILE_KEYS = 64,
    CUDA_SAMPLE_QUERIES = 32, /* that are also computed in 16 bits, for the guard */
    CUDA_SAMPLE_PARTS = 12,   /* the most that their keys are cut into */
};

/* The product kernels in bytes: X(columns in a tile, stages from sm_80 on). sm_75 has only the first. */
#define CUDA_BYTES_SHAPES(X) X(128, 3) X(256, 4)

/* The columns in a tile of each product kernel for Hopper. */
#define CUDA_HOPPER_WIDTHS(X) X(256) X(224) X(192) X(160) X(128)

/* The tensor-core attention kernels: X(name, widest head, a block's share of the head's columns, queries
 * for a warp, keys in a tile, warps from sm_80 on, warps on sm_75). Their shared memory has to fit in
 * 99 KiB (sm_86) and 64 KiB (sm_75). Heads of 128 have one kernel each for multiprocessors with room for
 * 128, 96 and 64 KiB, so that eight warps always run. The last kernel serves the guard. */
#define CUDA_ATTENTION_SHAPES(X)                   \
    X(attention_64, 64, 64, 32, 64, 4, 4)          \
    X(attention_128, 128, 128, 32, 64, 4, 4)       \
    X(attention_128_small, 128, 128, 32, 32, 4, 4) \
    X(attention_128_alone, 128, 128, 16, 64, 8, 8) \
    X(attention_512, 512, 256, 16, 16, 4, 2)       \
    X(attention_sample, 128, 128, 16, 64, 2, 2)

/* The tensor-core convolution kernels: X(name, columns for a block). */
#define CUDA_CONV_SHAPES(X) X(conv_128, 128) X(conv_96, 96) X(conv_32, 32)

/* sm_75's copies wait in registers, which leaves too few for the widest block with short sums. */
#define CUDA_SHORT_COLS_SM75(cols) ((cols) == 128 ? 64 : (cols))

/* A matrix of f32, f16 or bf16. */
typedef struct cuda_view {
    char *data;
    int64_t stride;
    dtype type;
    float factor; /* multiplies what is loaded or stored: this applies f16's headroom */
} cuda_view;

typedef struct cuda_vector {
    const float *data;
    bool uniform; /* one value for all columns */
} cuda_vector;

typedef struct cuda_epilogue {
    cuda_view out, times, residual;
    cuda_vector weight_scale, bias, gate;
    float factor; /* multiplies the input, as weight_scale does */
    op_act act;
} cuda_epilogue;

typedef struct cuda_map_args {
    cuda_view x;
    cuda_epilogue epilogue;
    int rows, cols;
} cuda_map_args;

typedef struct cuda_norm_args {
    cuda_view out, x;
    cuda_vector weight, scale, shift;
    int rows, cols;
    int lanes; /* threads that share a row: a power of two */
    float eps;
    bool centred;
    op_act act;
} cuda_norm_args;

typedef struct cuda_rope_args {
    cuda_view out, x, angles;
    cuda_vector weight;
    int rows, heads, head_dim;
    int lanes; /* threads that share a head: a power of two, up to 32 */
    float eps;
    bool halves;
} cuda_rope_args;

typedef struct cuda_group_args {
    cuda_view out, x, stats;
    cuda_vector weight, bias;
    double *sums; /* [slabs, cols, 2]: of the values and of their squares */
    int rows, cols, group_cols;
    int slabs, slab_rows;
    float eps;
    op_act act;
} cuda_group_args;

typedef struct cuda_expand_args {
    char *out; /* with room for whole runs */
    const uint8_t *stored, *stored_end;
    int64_t count;
    dtype out_type, stored_type;
} cuda_expand_args;

/* An operand of our own products. Each row has `depth` bytes; from pack_rows, a cuda_row_end follows them. */
typedef struct cuda_rows {
    char *data;
    int64_t pitch;
    int count, depth;
} cuda_rows;

typedef struct cuda_row_end {
    alignas(8) float scale;
    float squares; /* the sum of those of the row's bytes */
} cuda_row_end;

typedef struct cuda_pack_args {
    cuda_rows out; /* may be the stored rows */
    const uint8_t *stored, *stored_end;
    int64_t stored_pitch;
    dtype type;
} cuda_pack_args;

typedef struct cuda_product_args {
    cuda_rows x, weight;
    cuda_rows low, up; /* in the compute type; their depth is 0 if the op has none */
    bool low_is_bf16;
    int band; /* as in tile_at */
    cuda_epilogue epilogue;
    bool packed;        /* the epilogue's operands are */
    bool only_measures; /* there is a block for each measured tile, and none stores its result */
    op_tally *tally;    /* optional */
} cuda_product_args;

/* A CUtensorMap. */
typedef struct cuda_boxes {
    alignas(64) uint64_t opaque[16];
} cuda_boxes;

typedef struct cuda_hopper_args {
    cuda_boxes x, weight, low, up; /* each box is half of a tile's rows */
    cuda_product_args product;
    int pairs_down, pairs_across; /* of tiles */
    bool side_by_side;            /* a pair shares its rows, rather than its columns */

    /* A convolution has 9 taps, and its x has a row for each pixel of the result. A product has 1. */
    int taps, out_height, out_width;
    op_conv conv;
} cuda_hopper_args;

typedef struct cuda_tile_scales {
    alignas(8) float keys;
    float values;
} cuda_tile_scales;

/* CUDA_TILE_KEYS keys of one head in bytes, and their values in f16. Each last dimension has 16 bytes for
 * each lane: its fragments for two multiplications. */
typedef struct cuda_key_tile {
    alignas(32) uint32_t keys[CUDA_TILE_KEYS / 8][2][128];
    uint32_t values[CUDA_TILE_KEYS / 16][CUDA_BYTE_HEAD / 16][128];
    cuda_tile_scales scales[4]; /* by lane % 4, which decides the keys whose scores a lane gets */
} cuda_key_tile;

typedef struct cuda_attention_args {
    cuda_view out, x, keys, values;
    int queries, count; /* in one batch */
    int heads, heads_per_key, head_dim;
    float scale; /* of scores, for powers of two */
    bool causal;

    /* attention_sample attends to each run of `part_keys` keys alone, in its own rows of `out`. */
    int parts, part_keys;
    float *log_sums; /* log2 of the softmax's divisor, for each head in each row of `out` */

    cuda_key_tile *tiles; /* in bytes: those of each head of the keys */
    bool short_sums;      /* in bytes: each tile's values are summed in f16 */
} cuda_attention_args;

typedef struct cuda_compare_args {
    cuda_view out, exact; /* CUDA_SAMPLE_QUERIES rows, and as many for each part */
    const float *log_sums;
    int parts;
    op_tally *tally;
} cuda_compare_args;

typedef struct cuda_conv_args {
    cuda_view x, weight;
    cuda_epilogue epilogue;
    op_conv conv;
    int in, cols, out_height, out_width;
    int tiles_across;
    int taps;    /* that gather_taps copies: 9, or only the first */
    bool packed; /* the epilogue's operands are */
} cuda_conv_args;

#endif
