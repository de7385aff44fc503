/* A patched layer as a sum of products, added to the activations. Forming the changed weight instead would
 * round a small change away, and would move the whole weight through memory twice in every step. */
#include "graph/internal.h"

enum { MOST_UP_PIECES = 2 }; /* a piece is at most 1/32 of a device */

static g_value part_of(g_scope s, const ckpt_tensor *vector, int64_t first, int64_t count)
{
    graph_weight w = {vector, 0, 1, vector->count, FORM_VALUES, DT_F32, .is_vector = true};
    return g_cols(s, g_weight(s, w), first, count);
}

/* `gains` may be NULL. */
static g_value scaled(g_scope s, g_value x, const ckpt_tensor *gains)
{
    return gains ? g_map(s, x, .gate = part_of(s, gains, 0, x.cols)) : x;
}

static graph_weight weight_of(const ckpt_tensor *t)
{
    return (graph_weight){.tensor = t, .cols = t->shape[1], .type = t->type};
}

/* With all of the tensor's rows, unless `a` chooses some. */
static g_value product(g_scope s, const ckpt_tensor *t, g_args a)
{
    a.outs = a.outs ? a.outs : t->shape[0];
    return g_product(s, weight_of(t), (g_value){0}, a);
}

/* ---- Products that several layers share ---- */

/* What `factor` made of x, if that is still at hand and no op has written to x since. */
static g_value recall(g_scope s, const ckpt_tensor *factor, g_value x)
{
    const graph *g = s.g;
    for (const struct graph_memo *m = g->memos; m < g->memos + COUNT(g->memos); m++) {
        if (m->factor != factor || m->input != x.buffer || m->input_first != x.first ||
            g->buffers[m->result].rows != x.rows)
            continue;
        size_t at = m->op;
        while (at < g->op_count && g->ops[at].buffers[0] != x.buffer)
            at++;
        int64_t cols = g->buffers[m->result].cols;
        if (at == g->op_count)
            return (g_value){m->result, x.type, 0, x.rows, cols, cols, factor};
    }
    return (g_value){0};
}

static g_value remember(g_scope s, const ckpt_tensor *factor, g_value x, g_value result)
{
    graph *g = s.g;
    if (g_ok(s))
        g->memos[g->memo_count++ % COUNT(g->memos)] =
            (struct graph_memo){factor, x.buffer, result.buffer, x.first, g->op_count};
    return result;
}

static bool comes_from_norm(const graph *g, g_value x)
{
    size_t at = g->op_count;
    while (at > 0 && g->ops[at - 1].buffers[0] != x.buffer)
        at--;
    return at > 0 && g->ops[at - 1].op.kind == OP_NORM;
}

/* A norm writes bytes itself if all products read bytes, so `down` then follows its layer. With too few
 * rows, the guard could not judge it. */
static g_value lowered(g_scope s, const ckpt_tensor *down, g_value x, bool layer_in_bytes)
{
    g_value known = recall(s, down, x);
    if (known.rows > 0)
        return known;
    g_args a = {.x = x, .outs = down->shape[0]};
    bool in_bytes =
        layer_in_bytes && s.g->options.has_low_rank && a.outs >= OP_SAMPLE_COLS && comes_from_norm(s.g, x);
    return remember(s, down, x, in_bytes ? g_product_in_bytes(s, weight_of(down), a) : product(s, down, a));
}

static g_value low_of(g_scope s, const graph_patch *p, const graph_weight *w, const g_args *a)
{
    g_value shared = lowered(s, p->down, a->x, g_suits_bytes(s, w, a->outs));
    return g_cols(s, shared, p->down_first, p->up->shape[1]);
}

/* `inner` maps each of a row's b blocks by itself, and `outer` then mixes the blocks. No op transposes, so
 * they are mixed a run of columns at a time, by a matrix that is mostly zeros but small. */
static g_value kronecker(g_scope s, const graph_kron *k, g_value x)
{
    g_value known = recall(s, k->inner, x);
    if (known.rows > 0)
        return known;
    int64_t c = k->inner->shape[0], a = k->mixer->shape[0] / k->run, b = k->mixer->shape[1] / k->run;
    g_value blocks = g_buffer(s, x.type, x.rows, b * c), whole = scaled(s, x, k->input_gains);
    whole = whole.stride == whole.cols ? whole : g_map(s, whole);
    product(s, k->inner,
            (g_args){.x = g_reshape(s, whole, k->inner->shape[1]), .into = g_reshape(s, blocks, c)});
    if (k->run == c)
        return remember(s, k->inner, x, product(s, k->mixer, (g_args){.x = blocks}));

    g_value out = g_buffer(s, x.type, x.rows, a * c);
    for (int64_t first = 0; first < c; first += k->run) {
        g_value runs = g_buffer(s, x.type, x.rows, b * k->run);
        g_map(s, g_cols(s, g_reshape(s, blocks, c), first, k->run), .into = g_reshape(s, runs, k->run));
        g_value mixed = product(s, k->mixer, (g_args){.x = runs});
        g_map(s, g_reshape(s, mixed, k->run), .into = g_cols(s, g_reshape(s, out, c), first, k->run));
    }
    return remember(s, k->inner, x, out);
}

/* ---- The sum ---- */

static void add_kron(g_scope s, const graph_kron *k, const g_args *sum)
{
    int64_t first = MAX(k->first_row, sum->first_out);
    int64_t count = MIN(k->first_row + k->rows, sum->first_out + sum->outs) - first;
    if (count < 1)
        return;
    g_value change = g_cols(s, kronecker(s, k, sum->x), k->own_first + first - k->first_row, count);
    if (k->gains)
        change = g_map(s, change, .gate = part_of(s, k->gains, first - k->first_row, count));
    g_map(s, change, .gate = g_columns(s, sum->gate, first - sum->first_out, count),
          .residual = g_cols(s, sum->into, first - sum->first_out, count));
}

/* The bias and the residual go with the first term, and later ones add to what it wrote. */
static void next_term(g_args *sum)
{
    sum->bias = (g_value){0};
    sum->residual = sum->into;
}

static void add_band(g_scope s, const graph_band *band, graph_weight w, g_args sum)
{
    int64_t first = MAX(band->first_row, sum.first_out), at = first - sum.first_out;
    int64_t count = MIN(band->first_row + band->rows, sum.first_out + sum.outs) - first;
    if (count < 1)
        return;
    g_product(s, w, (g_value){0},
              (g_args){.x = scaled(s, sum.x, band->input_gains),
                       .into = g_cols(s, sum.into, at, count),
                       .bias = g_columns(s, sum.bias, at, count),
                       .gate = g_columns(s, sum.gate, at, count),
                       .residual = g_columns(s, sum.residual, at, count),
                       .first_out = first,
                       .outs = count});
}

/* The large product comes after the small one. Its arithmetic then hides the reading of the sum so far. */
static void add_terms(g_scope s, const graph_patch *p, graph_weight w, g_args sum)
{
    if (p->up) {
        g_args raise = sum;
        raise.x = low_of(s, p, &w, &sum);
        product(s, p->up, raise);
        next_term(&sum);
    }
    if (p->dense) {
        product(s, p->dense, sum);
        next_term(&sum);
    }
    if (p->gains || !p->bands) {
        g_product(s, w, p->gains ? part_of(s, p->gains, sum.first_out, sum.outs) : (g_value){0}, sum);
        next_term(&sum);
    }
    for (const graph_band *band = p->bands; band; band = band->next)
        if (band->input_gains || !p->gains)
            add_band(s, band, w, sum);
    for (const graph_kron *k = p->krons; k; k = k->next)
        add_kron(s, k, &sum);
}

/* An `up` that joins its layer's product cannot be streamed, so together they must be small. */
static bool ups_can_stay(const graph *g)
{
    int64_t bytes = 0;
    for (const graph_patch *p = g->patches.items; p < g->patches.items + g->patches.count; p++)
        bytes += p->up ? p->up->bytes : 0;
    return g->options.piece_bytes == 0 || bytes <= MOST_UP_PIECES * g->options.piece_bytes;
}

/* Whether the patch is a term of low rank alone, which the layer's own op can add. */
static bool joins_product(g_scope s, const graph_patch *p, const graph_weight *w)
{
    if (!s.g->options.has_low_rank || !p->up || p->dense || p->gains || p->bands || p->krons)
        return false;
    bool is_aligned = (p->down->shape[0] | p->down_first | p->up->shape[1]) % 8 == 0;
    bool is_scaled = w->form == FORM_STORED && w->tensor->scale;
    return is_aligned && !is_scaled && g_compute(s) != DT_F32 && p->up->type == g_compute(s) &&
           ups_can_stay(s.g);
}

g_value g_patched_product(g_scope s, const graph_patch *p, graph_weight w, g_args a)
{
    if (p->bias)
        a.bias = g_map(s, part_of(s, p->bias, a.first_out, a.outs), .bias = a.bias, .f32 = true);
    a.into = g_place_result(s, &a, a.x.rows, a.outs, w.tensor);
    if (joins_product(s, p, &w))
        return g_product_plus(s, w, low_of(s, p, &w, &a), p->up, a);

    /* A gate and a residual distribute over the terms, but each term then passes over an f32 stream. In bf16
     * it is cheaper to sum them first; f16 could overflow. */
    bool has_residual = a.residual.rows > 0, narrow = g_compute(s) == DT_BF16;
    if (a.act == ACT_NONE && a.times.rows == 0 && !(narrow && has_residual)) {
        add_terms(s, p, w, a);
        return g_ok(s) ? a.into : (g_value){0};
    }
    g_value sum = a.into;
    if (has_residual || a.times.rows > 0)
        sum = g_buffer(s, narrow ? DT_BF16 : a.into.type, a.x.rows, a.outs);
    add_terms(s, p, w,
              (g_args){.x = a.x, .into = sum, .bias = a.bias, .first_out = a.first_out, .outs = a.outs});
    sum.origin = w.tensor;
    return g_map(s, sum, .into = a.into, .act = a.act, .times = a.times, .gate = a.gate,
                 .residual = a.residual);
}

/* ---- Convolutions ---- */

static graph_weight taps_of(g_scope s, const ckpt_tensor *t)
{
    return (graph_weight){t, 0, t->shape[0], t->count / t->shape[0], FORM_TAPS, g_compute(s), .frames = 1};
}

/* `down` is a convolution with few channels, and `up` then acts on each pixel. Gains come only with an `up`,
 * which takes the bias, so they can be the last term's gate. */
g_value g_patched_conv(g_scope s, const graph_patch *p, graph_weight w, g_args a)
{
    if (p->bias)
        a.bias = g_map(s, part_of(s, p->bias, 0, w.rows), .bias = a.bias, .f32 = true);
    a.into = g_place_result(s, &a, g_conv_pixels(&a), w.rows, w.tensor);
    if (p->up) {
        g_args lower = a;
        lower.into = lower.bias = lower.residual = (g_value){0};
        lower.f32 = false;
        g_value few = g_cols(s, g_convolve(s, taps_of(s, p->down), lower), p->down_first, p->up->shape[1]);
        product(s, p->up, (g_args){.x = few, .into = a.into, .bias = a.bias, .residual = a.residual});
        next_term(&a);
    }
    if (p->dense) {
        g_convolve(s, taps_of(s, p->dense), a);
        next_term(&a);
    }
    if (p->bands) { /* there is one, as no adapter has a convolution in parts */
        g_args band = a;
        band.x = scaled(s, a.x, p->bands->input_gains);
        g_value sum = g_convolve(s, w, band);
        if (!p->gains)
            return sum;
        next_term(&a);
    }
    if (p->gains)
        a.gate = part_of(s, p->gains, 0, w.rows);
    return g_convolve(s, w, a);
}
