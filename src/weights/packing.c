/* How each scheme lays out a packed weight. Every size is checked here, so that reading can trust them. */
#include "weights/packing.h"

#include <math.h>
#include <stdio.h>

enum { NVFP4_BLOCK = 16, MXFP8_BLOCK = 32, W4A8_USUAL_BLOCK = 16 };

static bool has_values(const ckpt_tensor *t, int64_t count)
{
    return t && !t->refusal && t->count == count;
}

/* Writers give such tensors the type U8, or the type that the bytes stand for. */
static bool has_bytes(const ckpt_tensor *t, int64_t count)
{
    return t && t->count == count && t->bytes == count;
}

static bool is_matrix_of_bytes(const ckpt_tensor *t)
{
    return t->rank == 2 && t->count > 0 && t->bytes == t->count && t->bytes <= t->file->bytes;
}

static gesso_status misfit(ckpt *c, ckpt_tensor *t, const char *scheme, const char *part, gesso_error *err)
{
    return ckpt_refuse(c, t, err, "is stored as %s, but its %s is missing or does not fit", scheme, part);
}

static gesso_status attach(ckpt *c, ckpt_tensor *t, const char *scheme, const ckpt_packing *packing,
                           gesso_error *err)
{
    ckpt_packing *own = mem_arena_alloc(&c->arena, 1, sizeof *own);
    if (!own)
        return err_no_memory(err);
    *own = *packing;
    t->packing = own;
    t->type = DT_OTHER;
    t->type_name = scheme;
    t->refusal = NULL;
    return GESSO_OK;
}

/* A matrix whose blocks each lie in one row. */
static ckpt_packing by_rows(dtype code_type, int64_t cols, int64_t block_cols, const ckpt_tensor *scales)
{
    return (ckpt_packing){.code_type = code_type,
                          .cols = cols,
                          .block_rows = 1,
                          .block_cols = block_cols,
                          .scales = scales,
                          .factor = 1};
}

static gesso_status attach_pairs(ckpt *c, ckpt_tensor *t, const char *scheme, const ckpt_packing *packing,
                                 gesso_error *err)
{
    TRY(ckpt_set_shape(t, 2, (int64_t[]){t->shape[0], packing->cols}, err));
    return attach(c, t, scheme, packing, err);
}

static void set_e4m3_scales(ckpt_packing *p, float factor)
{
    p->scales_are_bytes = true;
    for (int byte = 0; byte < 256; byte++) {
        dt_decode(DT_F8_E4M3, &(uint8_t){(uint8_t)byte}, &p->scale_levels[byte], 1);
        p->scale_levels[byte] *= factor;
    }
}

/* ---- ComfyUI's, as the comfy-kitchen package defines them ---- */

static bool has_tiles(const ckpt_tensor *t, const ckpt_packing *p)
{
    int64_t count;
    return p->cols % p->block_cols == 0 &&
           util_multiply(ROUND_UP(t->shape[0], PACKING_TILE_ROWS),
                         ROUND_UP(p->cols / p->block_cols, PACKING_TILE_COLS), &count) &&
           has_bytes(p->scales, count);
}

gesso_status packing_link_nvfp4(ckpt *c, ckpt_tensor *t, const json_t *description, gesso_error *err)
{
    static const float e2m1[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    (void)description;
    const ckpt_tensor *whole = ckpt_find_part(c, t, "weight_scale_2");
    ckpt_packing p = by_rows(DT_OTHER, 2 * t->shape[1], NVFP4_BLOCK, ckpt_find_part(c, t, "weight_scale"));
    if (!is_matrix_of_bytes(t) || !has_tiles(t, &p))
        return misfit(c, t, "nvfp4", "weight_scale", err);
    if (!has_values(whole, 1))
        return misfit(c, t, "nvfp4", "weight_scale_2", err);
    float factor;
    TRY(ckpt_read_values(whole, 0, 1, &factor, err));
    set_e4m3_scales(&p, factor);
    p.scales_are_tiled = true;
    for (int i = 0; i < 16; i++)
        p.levels[i] = i < 8 ? e2m1[i] : -e2m1[i - 8];
    return attach_pairs(c, t, "nvfp4", &p, err);
}

gesso_status packing_link_mxfp8(ckpt *c, ckpt_tensor *t, const json_t *description, gesso_error *err)
{
    (void)description;
    ckpt_packing p = by_rows(DT_F8_E4M3, t->shape[1], MXFP8_BLOCK, ckpt_find_part(c, t, "weight_scale"));
    if (!is_matrix_of_bytes(t) || !has_tiles(t, &p))
        return misfit(c, t, "mxfp8", "weight_scale", err);
    p.scales_are_bytes = p.scales_are_tiled = true;
    for (int byte = 1; byte < 256; byte++)
        p.scale_levels[byte] = ldexpf(1, byte - 127);
    return attach(c, t, "mxfp8", &p, err);
}

gesso_status packing_link_w4a4(ckpt *c, ckpt_tensor *t, const json_t *description, gesso_error *err)
{
    (void)description;
    ckpt_packing p =
        by_rows(DT_OTHER, 2 * t->shape[1], 2 * t->shape[1], ckpt_find_part(c, t, "weight_scale"));
    if (!is_matrix_of_bytes(t) || !has_values(p.scales, t->shape[0]))
        return misfit(c, t, "convrot_w4a4", "weight_scale", err);
    p.low_first = true;
    for (int i = 0; i < 16; i++)
        p.levels[i] = (float)(i < 8 ? i : i - 16);
    return attach_pairs(c, t, "convrot_w4a4", &p, err);
}

gesso_status packing_link_w4a8(ckpt *c, ckpt_tensor *t, const json_t *description, gesso_error *err)
{
    static const char scheme[] = "asym_w4a8_int8";
    const json_t *size = ckpt_setting(description, "group_size");
    const ckpt_tensor *rows = ckpt_find_part(c, t, "weight_s_channel"),
                      *codebook = ckpt_find_part(c, t, "weight_codebook");
    ckpt_packing p = by_rows(DT_OTHER, 2 * t->shape[1], size ? json_integer_value(size) : W4A8_USUAL_BLOCK,
                             ckpt_find_part(c, t, "weight_s_rel"));
    bool divides = is_matrix_of_bytes(t) && p.block_cols > 0 && p.cols % p.block_cols == 0;
    int64_t blocks = divides ? 2 * t->count / p.block_cols : -1;
    if (!has_bytes(p.scales, blocks) && !has_values(p.scales, blocks))
        return misfit(c, t, scheme, "weight_s_rel", err);
    if (!has_values(rows, t->shape[0]))
        return misfit(c, t, scheme, "weight_s_channel", err);
    if (codebook && !has_values(codebook, 16))
        return misfit(c, t, scheme, "weight_codebook", err);
    if (has_bytes(p.scales, blocks))
        set_e4m3_scales(&p, 1);
    for (int i = 0; i < 16; i++)
        p.levels[i] = (float)(i - 8);
    if (codebook)
        TRY(ckpt_read_values(codebook, 0, 16, p.levels, err));
    p.low_first = p.is_rounded = true;
    t->scale = rows;
    return attach_pairs(c, t, scheme, &p, err);
}

/* ---- bitsandbytes: QLoRA (arXiv:2305.14314) and LLM.int8() (arXiv:2208.07339) ---- */

/* 0 unless the shape is a list of sizes that these bytes can hold. */
static int64_t read_shape(const ckpt_tensor *t, const json_t *sizes, int64_t shape[CKPT_MAX_RANK])
{
    int64_t count = 1;
    if (json_array_size(sizes) > CKPT_MAX_RANK)
        return 0;
    for (size_t i = 0; i < json_array_size(sizes); i++) {
        shape[i] = json_integer_value(json_array_get(sizes, i));
        if (!util_multiply(count, shape[i], &count) || count > 2 * t->bytes)
            return 0;
    }
    return CEIL_DIV(count, 2) == t->bytes && t->bytes <= t->file->bytes ? count : 0;
}

/* 0 unless it is an integer that could be one. */
static int64_t read_block_size(const json_t *state, const char *key)
{
    int64_t size = json_integer_value(json_object_get(state, key));
    return size > 0 && size <= CKPT_MAX_SIZE ? size : 0;
}

gesso_status packing_link_bnb4(ckpt *c, ckpt_tensor *t, const json_t *description, gesso_error *err)
{
    const char *scheme = ckpt_find_part(c, t, "weight.quant_state.bitsandbytes__nf4") ? "nf4" : "fp4";
    const json_t *sizes = json_object_get(description, "shape");
    const ckpt_tensor *levels = ckpt_find_part(c, t, "weight.quant_map"),
                      *scale_levels = ckpt_find_part(c, t, "weight.nested_quant_map");
    int64_t shape[CKPT_MAX_RANK] = {0};
    ckpt_packing p = by_rows(DT_OTHER, read_shape(t, sizes, shape), read_block_size(description, "blocksize"),
                             ckpt_find_part(c, t, "weight.absmax"));
    if (p.cols == 0 || p.block_cols == 0)
        return misfit(c, t, scheme, "quant_state", err);
    if (!has_values(levels, 16))
        return misfit(c, t, scheme, "quant_map", err);
    TRY(ckpt_read_values(levels, 0, 16, p.levels, err));

    int64_t blocks = CEIL_DIV(p.cols, p.block_cols);
    p.outer_run = read_block_size(description, "nested_blocksize");
    p.scales_are_bytes = p.outer_run > 0;
    if (p.scales_are_bytes ? !has_bytes(p.scales, blocks) : !has_values(p.scales, blocks))
        return misfit(c, t, scheme, "absmax", err);
    if (p.scales_are_bytes) {
        p.outer_scales = ckpt_find_part(c, t, "weight.nested_absmax");
        p.offset = (float)json_number_value(json_object_get(description, "nested_offset"));
        if (!has_values(p.outer_scales, CEIL_DIV(blocks, p.outer_run)) || !has_values(scale_levels, 256))
            return misfit(c, t, scheme, "nested_absmax or nested_quant_map", err);
        TRY(ckpt_read_values(scale_levels, 0, 256, p.scale_levels, err));
    }
    TRY(ckpt_set_shape(t, (int64_t)json_array_size(sizes), shape, err));
    return attach(c, t, scheme, &p, err);
}

gesso_status packing_link_bnb8(ckpt *c, ckpt_tensor *t, const json_t *description, gesso_error *err)
{
    (void)description;
    ckpt_packing p = by_rows(DT_I8, t->shape[1], t->shape[1], ckpt_find_part(c, t, "SCB"));
    if (!is_matrix_of_bytes(t) || !has_values(p.scales, t->shape[0]))
        return misfit(c, t, "llm_int8", "SCB", err);
    const ckpt_tensor *order = ckpt_find_part(c, t, "weight_format");
    uint8_t in_tiles = 0;
    if (has_bytes(order, 1))
        TRY(ckpt_read(order, 0, 1, &in_tiles, err));
    if (in_tiles)
        return ckpt_refuse_kind(c, t, "llm_int8 in the tiles of one GPU", err);
    p.factor = 1.0F / 127;
    return attach(c, t, "llm_int8", &p, err);
}

/* ---- Plain bytes ---- */

/* The side of the blocks, if `count` of them cover `length`; else 0. The last may be cut short. */
static int64_t block_side(int64_t length, int64_t count)
{
    int64_t side = 1;
    while (CEIL_DIV(length, side) > count)
        side *= 2;
    return CEIL_DIV(length, side) == count ? side : 0;
}

static const char *scheme_of_bytes(dtype type)
{
    return type == DT_I8 ? "i8_blocks" : type == DT_F8_E4M3 ? "f8_e4m3_blocks" : "f8_e5m2_blocks";
}

gesso_status packing_link_blocks(ckpt *c, ckpt_tensor *t, const ckpt_tensor *scales, gesso_error *err)
{
    ckpt_packing p = by_rows(t->type, t->shape[1], 0, scales);
    if (is_matrix_of_bytes(t) && scales->rank >= 2 && scales->count > 0) {
        p.block_rows = block_side(t->shape[0], scales->shape[0]);
        p.block_cols = block_side(t->shape[1], scales->count / scales->shape[0]);
    }
    if (p.block_rows == 0 || p.block_cols == 0)
        return ckpt_refuse(c, t, err, "has %" PRId64 " scales, which fit neither its rows nor blocks of it",
                           scales->count);
    return attach(c, t, scheme_of_bytes(t->type), &p, err);
}

gesso_status packing_link_columns(ckpt *c, ckpt_tensor *t, const ckpt_tensor *scales, gesso_error *err)
{
    ckpt_packing p = t->packing ? *t->packing : by_rows(t->type, t->shape[1], t->shape[1], NULL);
    bool fits = t->packing ? t->rank == 2 && p.cols == t->shape[1] : is_matrix_of_bytes(t);
    if (!fits || t->rotation_group || !has_values(scales, p.cols))
        return ckpt_refuse(c, t, err, "has a pre_quant_scale that Gesso cannot apply to it");
    p.column_scales = scales;
    return attach(c, t, t->packing ? t->type_name : scheme_of_bytes(t->type), &p, err);
}

/* ---- Fooocus's patches ---- */

/* How many of the tensor's values in a row share a bound when that is broadcast; 0 if it does not fit, or its
 * long dimensions are not neighbours. */
static int64_t broadcast_run(const ckpt_tensor *t, const ckpt_tensor *bound)
{
    int64_t run = 1, covered = 1;
    for (int i = t->rank - 1, k = bound->rank - 1; i >= 0; i--, k--) {
        const int64_t length = k >= 0 ? bound->shape[k] : 1;
        if (covered == 1 && length == 1)
            run *= t->shape[i];
        else if (covered < bound->count && length != t->shape[i])
            return 0;
        covered *= length;
    }
    return covered == bound->count ? run : 0;
}

static const ckpt_tensor *tuple_item(const ckpt *c, const ckpt_tensor *first, int index)
{
    char name[CKPT_MAX_NAME_BYTES + 16];
    snprintf(name, sizeof name, "%.*s%d", (int)strlen(first->name) - 1, first->name, index);
    const ckpt_tensor *item = ckpt_find(c, name);
    return item && !item->refusal && item->type != DT_OTHER && item->count > 0 ? item : NULL;
}

gesso_status packing_link_ranges(ckpt *c, ckpt_tensor *t, gesso_error *err)
{
    if (!util_ends_with(t->name, ".0") || strcmp(t->type_name, "U8") != 0 || t->count == 0 ||
        t->bytes > t->file->bytes)
        return GESSO_OK;
    ckpt_packing p = {.lows = tuple_item(c, t, 1), .highs = tuple_item(c, t, 2)};
    if (!p.lows || !p.highs || p.lows->count != p.highs->count)
        return GESSO_OK;
    p.cols = broadcast_run(t, p.lows);
    return p.cols > 0 && p.cols == broadcast_run(t, p.highs) ? attach(c, t, CKPT_RANGED_BYTES, &p, err)
                                                             : GESSO_OK;
}
