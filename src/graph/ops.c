/* The builder's ops: their shape checks, types and weights. */
#include "graph/internal.h"
#include "weights/type_rules.h"

#include <math.h>

/* Narrower matrices are a model's first and last layers: small, and the most hurt by rounding. */
enum { MIN_QUANTISED_SIDE = 256, MIN_BYTES_SIDE = 512 };

static void set(graph_op *o, op_tensor *operand, g_value v)
{
    o->buffers[operand - o->op.operands] = v.buffer;
    *operand = (op_tensor){NULL, dt_bytes(v.type, v.first), v.rows, v.cols, v.stride, v.type};
}

/* Unless `v` is absent, it must have this shape. */
static g_value shaped(g_scope s, g_value v, int64_t rows, g_value like)
{
    if (v.rows > 0 && (v.rows != rows || v.cols != like.cols))
        g_misfit(s, like.origin, v.origin);
    return v;
}

static bool is_writable(g_scope s, g_value v)
{
    return g_ok(s) && v.rows > 0 &&
           (s.g->buffers[v.buffer].role == ROLE_WORK || s.g->buffers[v.buffer].role == ROLE_OUTPUT);
}

g_value g_place_result(g_scope s, const g_args *a, int64_t rows, int64_t cols, const ckpt_tensor *origin)
{
    g_value like = {.rows = rows, .cols = cols, .origin = origin}, out;
    shaped(s, a->into, rows, like);
    shaped(s, a->residual, rows, like);
    shaped(s, a->times, rows, like);
    shaped(s, a->bias, 1, like);
    if (a->gate.cols != 1)
        shaped(s, a->gate, 1, like);
    if (a->into.rows > 0)
        out = a->into;
    else if (is_writable(s, a->residual))
        out = a->residual;
    else if (is_writable(s, a->times))
        out = a->times;
    else
        out = g_buffer(s, a->f32 ? DT_F32 : g_compute(s), rows, cols);
    out.origin = origin;
    return out;
}

static g_value emit(g_scope s, graph_op *o, const g_args *a, g_value out)
{
    graph_rounding least = dt_block_values(o->op.weight.type) > 1 ? ROUND_QUANTISED : ROUND_ALL;
    o->op.may_round = (o->op.kind == OP_LINEAR || o->op.kind == OP_CONV) && s.g->options.rounding >= least;
    o->op.act = a->act;
    set(o, &o->op.out, out);
    set(o, &o->op.x, a->x);
    set(o, &o->op.bias, a->bias);
    set(o, &o->op.times, a->times);
    set(o, &o->op.gate, a->gate);
    set(o, &o->op.residual, a->residual);
    return graph_add_op(s.g, o) < 0 ? (g_value){0} : out;
}

g_value g_add_map(g_scope s, g_args a)
{
    graph_op o = {.op.kind = OP_MAP};
    return emit(s, &o, &a, g_place_result(s, &a, a.x.rows, a.x.cols, a.x.origin));
}

static g_value in_compute_type(g_scope s, g_value x)
{
    return x.type == g_compute(s) ? x : g_map(s, x);
}

/* How many rows of `in` columns the tensor is, or 0. A 1 x 1 kernel is a matrix too. GGUF files drop outer
 * dimensions of 1, and may merge the outer two of five. */
static int64_t matrix_rows(const ckpt_tensor *t, int64_t in, bool flattened)
{
    for (int i = 2; i < t->rank && !flattened; i++)
        if (t->shape[i] != 1)
            return 0;
    bool fits = t->rank < 2 ? t->count == in : t->shape[1] == in || (t->rank == 4 && t->shape[1] == 1);
    return (fits || flattened) && t->count % in == 0 && t->count / in <= G_MAX_WIDTH ? t->count / in : 0;
}

static graph_weight matrix_weight(graph *g, const ckpt_tensor *t, int64_t in)
{
    const graph_options *options = &g->options;
    graph_weight w =
        g_changed(g, (graph_weight){.tensor = t, .cols = in, .form = FORM_STORED, .type = t->type});
    dtype target;
    type_rules_find(options->type_rules, t->name, &target, &g->error);
    bool is_ruled = target != DT_OTHER;
    target = is_ruled ? target : options->quantise_to;
    bool scales_fit = !t->scale || t->scale->count == 1 || t->scale->count == t->count / in;
    if (target >= DT_Q8_0 && in % dt_block_values(target) == 0 &&
        (is_ruled || MIN(in, t->count / in) >= MIN_QUANTISED_SIDE) && dt_bytes(target, t->count) < t->bytes) {
        w.form = FORM_VALUES;
        w.type = target;
    } else if (w.change) {
        w.form = FORM_VALUES;
        w.type = options->compute == DT_F32 && options->rounding != ROUND_NONE ? DT_F16 : options->compute;
    } else if (t->packing && options->rounding != ROUND_NONE) {
        /* No back end reads these. Q8_0 is far finer than codes of 4 bits. */
        bool is_coarse = t->bytes < t->count && in % dt_block_values(DT_Q8_0) == 0;
        w.form = FORM_VALUES;
        w.type = is_coarse ? DT_Q8_0 : options->compute == DT_F32 ? DT_BF16 : options->compute;
    } else if (t->type >= DT_F64 || in % dt_block_values(t->type) != 0 || !scales_fit) {
        w.form = FORM_VALUES;
        w.type = DT_F32;
    } else if (options->retype && options->compute != DT_F32 && (t->type == DT_F16 || t->type == DT_BF16)) {
        w.type = options->compute;
    }
    return w;
}

/* A ConvRot weight is stored times a rotation R. As x (W R)^T = (x R) W^T, x is rotated instead. */
static g_value rotate(g_scope s, g_value x, int64_t group)
{
    g_args a = {.x = g_reshape(s, x.stride == x.cols ? x : g_map(s, x), group)};
    g_value out = g_buffer(s, x.type, x.rows, x.cols);
    graph_op o = {.op.kind = OP_LINEAR};
    set(&o, &o.op.weight, g_weight(s, (graph_weight){NULL, 0, group, group, FORM_ROTATION, .type = x.type}));
    emit(s, &o, &a, g_reshape(s, out, group));
    return out;
}

g_value g_columns(g_scope s, g_value v, int64_t first, int64_t count)
{
    return v.rows > 0 && v.cols > 1 ? g_cols(s, v, first, count) : v;
}

/* Pieces are about equal, and where they can be, whole tiles of the back ends' kernels. */
static int64_t rows_in_piece(int64_t piece_bytes, int64_t rows, int64_t row_bytes)
{
    int64_t most = piece_bytes > 0 ? MAX(piece_bytes / row_bytes, 1) : rows, unit = 256;
    if (most >= rows)
        return rows;
    while (unit > most)
        unit /= 2;
    return ROUND_UP(CEIL_DIV(rows, CEIL_DIV(rows, most / unit * unit)), unit);
}

/* Emits an op that makes these columns of the result. */
static void emit_columns(g_scope s, graph_op *o, g_args a, g_value out, int64_t first, int64_t count)
{
    a.bias = g_columns(s, a.bias, first, count);
    a.gate = g_columns(s, a.gate, first, count);
    a.times = g_columns(s, a.times, first, count);
    a.residual = g_columns(s, a.residual, first, count);
    emit(s, o, &a, g_columns(s, out, first, count));
}

/* Files in i8 are left out: they may be rotated already, which the back end's own rotation could undo. */
bool g_suits_bytes(g_scope s, const graph_weight *w, int64_t outs)
{
    const graph_options *options = &s.g->options;
    return options->has_bytes && options->rounding >= (w->type > DT_BF16 ? ROUND_QUANTISED : ROUND_ALL) &&
           w->type != DT_I8 && w->cols % OP_BYTE_GROUP == 0 && w->cols <= OP_BYTE_MOST_COLS &&
           MIN(w->cols, outs) >= MIN_BYTES_SIDE;
}

/* What a product may have beside its weight and its g_args. */
typedef struct extras {
    bool in_bytes;
    g_value gains, low;
    const ckpt_tensor *up;
} extras;

static g_value product(g_scope s, graph_weight w, extras e, g_args a)
{
    const ckpt_tensor *t = w.tensor;
    if (w.form == FORM_STORED && t->rotation_group)
        a.x = rotate(s, a.x, t->rotation_group);
    g_value out = g_place_result(s, &a, a.x.rows, a.outs, t);
    w.packed = e.in_bytes && op_can_pack(w.type, w.cols);
    s.g->rounds_to_bytes |= e.in_bytes;

    int64_t piece_rows = rows_in_piece(s.g->options.piece_bytes, a.outs, dt_bytes(w.type, w.cols));
    for (int64_t first = 0; first < a.outs; first += piece_rows) {
        w.first_row = a.first_out + first;
        w.rows = MIN(piece_rows, a.outs - first);
        graph_op o = {.op = {.kind = OP_LINEAR, .in_bytes = e.in_bytes}};
        set(&o, &o.op.weight, g_weight(s, w));
        if (e.up) {
            graph_weight up = {e.up,        w.first_row, w.rows,           e.low.cols,
                               FORM_STORED, e.up->type,  .is_vector = true};
            set(&o, &o.op.low, e.low);
            set(&o, &o.op.up, g_weight(s, up));
        }
        g_value scales = g_columns(s, e.gains, first, w.rows);
        if (w.form == FORM_STORED && t->scale) {
            g_value own = g_weight(
                s, (graph_weight){t, w.first_row, 1, w.rows, FORM_SCALES, DT_F32, .is_vector = true});
            scales = scales.rows > 0 ? g_map(s, own, .gate = scales, .f32 = true) : own;
        }
        if (scales.rows > 0)
            set(&o, &o.op.weight_scale, scales);
        emit_columns(s, &o, a, out, first, w.rows);
    }
    return g_ok(s) ? out : (g_value){0};
}

g_value g_product(g_scope s, graph_weight w, g_value gains, g_args a)
{
    return product(s, w, (extras){g_suits_bytes(s, &w, a.outs), .gains = gains}, a);
}

g_value g_product_plus(g_scope s, graph_weight w, g_value low, const ckpt_tensor *up, g_args a)
{
    return product(s, w, (extras){g_suits_bytes(s, &w, a.outs), .low = low, .up = up}, a);
}

g_value g_product_in_bytes(g_scope s, graph_weight w, g_args a)
{
    return product(s, w, (extras){.in_bytes = true}, a);
}

static g_value transposed_linear(g_scope s, const char *name, g_args a)
{
    const ckpt_tensor *t = g_tensor(s, name);
    if (t && ((a.flattened ? t->rank < 2 : t->rank != 2) || t->shape[0] != a.x.cols ||
              t->count / t->shape[0] > G_MAX_WIDTH || t->rotation_group))
        g_misfit(s, t, a.x.origin);
    if (!t || !g_ok(s))
        return (g_value){0};
    graph_use use = {.tensor = t,
                     .cols = a.x.cols,
                     .input_buffer = a.x.buffer,
                     .input_first = a.x.first,
                     .transposed = true};
    const graph_patch *patch = g_use(s, name, "", use);
    graph_weight w = {.tensor = t, .cols = a.x.cols, .form = FORM_TRANSPOSED, .type = g_compute(s)};
    a.x = in_compute_type(s, a.x);
    a.outs = t->count / t->shape[0];
    return patch ? g_patched_product(s, patch, w, a) : g_product(s, w, (g_value){0}, a);
}

g_value g_add_linear(g_scope s, const char *layer, g_args a)
{
    if (a.transposed)
        return transposed_linear(s, layer, a);
    const ckpt_tensor *t = g_layer_tensor(s, layer, "weight");
    if (!t)
        return (g_value){0};
    int64_t in = a.x.cols, rows = matrix_rows(t, in, a.flattened), outs = a.outs ? a.outs : rows;
    if (rows == 0 || outs < 1 || a.first_out + outs > rows || (t->rotation_group && in % t->rotation_group)) {
        g_misfit(s, t, a.x.origin);
        return (g_value){0};
    }
    graph_use use = {.tensor = t, .cols = in, .input_buffer = a.x.buffer, .input_first = a.x.first};
    if (a.biased) {
        g_value like = {.rows = 1, .cols = rows, .origin = t};
        a.bias = g_cols(s, g_vector_of(s, layer, "bias", FORM_VALUES, like), a.first_out, outs);
    }
    const graph_patch *patch = g_use(s, layer, "weight", use);
    graph_weight w = matrix_weight(s.g, t, in);
    a.x = in_compute_type(s, a.x);
    a.outs = outs;
    return patch ? g_patched_product(s, patch, w, a) : g_product(s, w, (g_value){0}, a);
}

/* A kernel is [out, in, 3, 3] or [out, in, frames, 3, 3], the outer two perhaps merged. 0 if it is neither.
 */
static int kernel_frames(const ckpt_tensor *t, int64_t in)
{
    if (t->rank < 4 || t->rank > 5 || t->shape[t->rank - 1] != 3 || t->shape[t->rank - 2] != 3)
        return 0;
    if (t->shape[1] == in)
        return t->rank == 4 ? 1 : t->shape[2] <= 3 ? (int)t->shape[2] : 0;
    return t->rank == 4 && t->shape[1] == 3 && t->shape[0] % in == 0 ? 3 : 0;
}

static op_conv geometry(const g_args *a)
{
    bool first = !a->downsample || a->pads_first, last = !a->downsample || !a->pads_first;
    bool bottom = last || a->height % 2, right = last || a->width % 2;
    return (op_conv){a->height, a->width, a->upsample, a->downsample ? 2 : 1, first, bottom, first, right};
}

int64_t g_conv_pixels(const g_args *a)
{
    op_conv conv = geometry(a);
    return (int64_t)op_conv_height(&conv) * op_conv_width(&conv);
}

g_value g_convolve(g_scope s, graph_weight w, g_args a)
{
    int64_t outs = w.rows,
            piece_rows = rows_in_piece(s.g->options.piece_bytes, outs, dt_bytes(w.type, w.cols));
    g_value out = g_place_result(s, &a, g_conv_pixels(&a), outs, w.tensor);
    for (w.first_row = 0; w.first_row < outs; w.first_row += piece_rows) {
        w.rows = MIN(piece_rows, outs - w.first_row);
        graph_op o = {.op = {.kind = OP_CONV, .conv = geometry(&a)}};
        set(&o, &o.op.weight, g_weight(s, w));
        emit_columns(s, &o, a, out, w.first_row, w.rows);
    }
    return g_ok(s) ? out : (g_value){0};
}

g_value g_add_conv(g_scope s, const char *layer, g_args a)
{
    const ckpt_tensor *t = g_layer_tensor(s, layer, "weight");
    if (!t)
        return (g_value){0};
    const ckpt_tensor *bias = a.unbiased ? NULL : g_layer_tensor(s, layer, "bias");
    int frames = kernel_frames(t, a.x.cols);
    if (frames == 1 && a.x.cols == 3 && bias && t->shape[0] == 3 * bias->count)
        frames = 3; /* with three inputs, only the bias tells that dimensions were merged */
    int64_t outs = frames ? t->count / (a.x.cols * frames * 9) : 0;
    if (outs == 0 || outs > G_MAX_WIDTH || t->rotation_group) {
        g_misfit(s, t, a.x.origin);
        return (g_value){0};
    }
    if (bias) {
        g_value own =
            g_vector_of(s, layer, "bias", FORM_VALUES, (g_value){.rows = 1, .cols = outs, .origin = t});
        a.bias = a.bias.rows > 0 ? g_map(s, own, .bias = a.bias, .f32 = true) : own;
    }
    graph_weight w =
        g_changed(s.g, (graph_weight){t, 0, outs, 9 * a.x.cols, FORM_TAPS, g_compute(s), .frames = frames});
    graph_use use = {
        .tensor = t, .cols = w.cols, .input_buffer = a.x.buffer, .input_first = a.x.first, .is_conv = true};
    bool is_sum = frames == 1 && a.act == ACT_NONE && a.times.rows == 0 && a.gate.rows == 0;
    const graph_patch *patch = is_sum ? g_use(s, layer, "weight", use) : NULL;
    a.x = in_compute_type(s, a.x);
    return patch ? g_patched_conv(s, patch, w, a) : g_convolve(s, w, a);
}

static g_value norm_weight(g_scope s, const char *name, g_norm_kind kind, g_value like)
{
    return name ? g_vector_of(s, name, "", kind.plus_one ? FORM_PLUS_ONE : FORM_VALUES, like) : (g_value){0};
}

g_value g_add_norm(g_scope s, const char *weight, g_args a)
{
    graph_op o = {.op = {.kind = OP_NORM, .eps = a.norm.eps, .centred = a.norm.centred}};
    set(&o, &o.op.weight, norm_weight(s, weight, a.norm, a.x));
    set(&o, &o.op.scale, shaped(s, a.scale, 1, a.x));
    set(&o, &o.op.shift, shaped(s, a.shift, 1, a.x));
    return emit(s, &o, &a, g_place_result(s, &a, a.x.rows, a.x.cols, a.x.origin));
}

g_value g_layer_norm(g_scope s, const char *layer, g_value x, float eps, g_value into)
{
    s = g_in(s, "%s", layer);
    return g_norm(s, "weight", x, .norm = {.eps = eps, .centred = true}, .shift = g_vector(s, "bias", x),
                  .into = into);
}

g_value g_add_group_norm(g_scope s, const char *layer, int groups, g_args a)
{
    if (a.x.cols % groups != 0)
        g_misfit(s, a.x.origin, NULL);
    graph_op sums = {.op = {.kind = OP_GROUP_STATS, .groups = groups}};
    graph_op o = {.op = {.kind = OP_GROUP_APPLY, .groups = groups, .eps = a.norm.eps}};
    set(&o, &o.op.stats, emit(s, &sums, &(g_args){.x = a.x}, g_buffer(s, DT_F32, groups, 2)));
    set(&o, &o.op.weight, g_vector_of(s, layer, "weight", FORM_VALUES, a.x));
    a.bias = g_vector_of(s, layer, "bias", FORM_VALUES, a.x);
    return emit(s, &o, &a, g_place_result(s, &a, a.x.rows, a.x.cols, a.x.origin));
}

g_value g_add_rope(g_scope s, const char *weight, g_args a)
{
    if (!g_ok(s))
        return (g_value){0};
    graph_op o = {.op = {.kind = OP_ROPE, .eps = a.norm.eps, .halves = a.halves, .head_dim = a.head_dim}};
    g_value head = {.rows = 1, .cols = a.head_dim, .origin = s.g->head_origin},
            scale = norm_weight(s, weight, a.norm, head);
    if (a.x.cols % a.head_dim != 0)
        g_misfit(s, a.x.origin, scale.origin);
    set(&o, &o.op.weight, scale);
    set(&o, &o.op.angles, shaped(s, a.angles, a.x.rows, head));
    return emit(s, &o, &a, a.x);
}

g_value g_add_attention(g_scope s, g_args a)
{
    if (!g_ok(s))
        return (g_value){0};
    if (a.head_dim % 8 != 0 || a.head_dim > OP_MAX_HEAD_DIM || a.keys.cols % a.head_dim != 0 ||
        a.x.cols % a.keys.cols != 0)
        g_misfit(s, a.x.origin, a.keys.origin);
    graph_op o = {.op = {.kind = OP_ATTENTION,
                         .head_dim = a.head_dim,
                         .batches = MAX(a.batches, 1),
                         .causal = a.causal,
                         .in_bytes = s.g->rounds_to_bytes,
                         .score_scale = a.unscaled ? 1 : (float)(1 / sqrt(a.head_dim))},
                  .attention_number = s.g->attention_count++};
    set(&o, &o.op.keys, a.keys);
    set(&o, &o.op.values, shaped(s, a.values, a.keys.rows, a.keys));
    return emit(s, &o, &a, g_place_result(s, &a, a.x.rows, a.x.cols, a.x.origin));
}
