/* Weights that have no type of their own: codes of 4 or 8 bits, with scales that lie in other tensors. */
#ifndef GESSO_WEIGHTS_PACKING_H
#define GESSO_WEIGHTS_PACKING_H

#include "weights/reader.h"

enum { PACKING_TILE_ROWS = 128, PACKING_TILE_COLS = 4 };

/* A value is its code's level, times its block's scale, times its column's scale. */
typedef struct ckpt_packing {
    dtype code_type; /* of a byte; DT_OTHER where a byte holds two indices into `levels` */
    bool low_first;  /* of those two */
    float levels[16];

    /* The values are rows of `cols`, cut into blocks. bitsandbytes takes the whole tensor as one row. */
    int64_t cols, block_rows, block_cols;
    const ckpt_tensor *scales; /* one for each block; NULL for none */
    bool scales_are_bytes;     /* each is then an index into `scale_levels` */
    bool scales_are_tiled;     /* as in "1D block scaling factors layout" of cuBLAS's manual */
    float scale_levels[256];

    /* Unless NULL, each run of scales is multiplied by one of these, and the offset is added. */
    const ckpt_tensor *outer_scales;
    int64_t outer_run;
    float offset;

    float factor;    /* of every value */
    bool is_rounded; /* a level times its scale is rounded to a signed byte */
    const ckpt_tensor *column_scales;

    /* Unless NULL, the rest does not apply: each run of `cols` bytes goes from a value of the first tensor,
     * at 0, to one of the second, at 255. The runs take those values in turn, over and over. */
    const ckpt_tensor *lows, *highs;
} ckpt_packing;

/* ---- packed_values.c ---- */

/* The range lies in the tensor. */
gesso_status ckpt_unpack(const ckpt_tensor *t, int64_t first, int64_t count, float *values, gesso_error *err);

/* ---- packing.c. Each gives the weight its packing and its true shape, or else a refusal ---- */

/* `description` is the layer's JSON object, or NULL. */
typedef gesso_status packing_linker(ckpt *c, ckpt_tensor *t, const json_t *description, gesso_error *err);

packing_linker packing_link_nvfp4, packing_link_mxfp8, packing_link_w4a4, packing_link_w4a8;

/* bitsandbytes' NF4 and FP4, whose description is the quant_state; and its LLM.int8(). */
packing_linker packing_link_bnb4, packing_link_bnb8;

/* For bytes with a grid of scales. */
gesso_status packing_link_blocks(ckpt *c, ckpt_tensor *t, const ckpt_tensor *scales, gesso_error *err);

/* For a layer whose input is to be multiplied by a vector. The weight may have a packing already. */
gesso_status packing_link_columns(ckpt *c, ckpt_tensor *t, const ckpt_tensor *scales, gesso_error *err);

/* For the first of a tuple of bytes, least values and greatest values. Any other tensor stays as it is. */
gesso_status packing_link_ranges(ckpt *c, ckpt_tensor *t, gesso_error *err);

/* ---- scales.c ---- */

/* The tensor <layer>.<part> beside <layer>.weight, or NULL. */
const ckpt_tensor *ckpt_find_part(const ckpt *c, const ckpt_tensor *weight, const char *part);

/* A member of a description, or of its `params`; or NULL. */
const json_t *ckpt_setting(const json_t *description, const char *key);

#endif
