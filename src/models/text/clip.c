/* CLIP's text encoders, L and G, and the readers of Stable Diffusion that use them. */
#include "models/family.h"

enum { CLIP_VOCABULARY = TEXT_CLIP_END + 1, HEAD_DIM = 64, CHUNK_WORDS = CLIP_CHUNK - 2 };

#define TOKENS "embeddings.token_embedding"
#define PLACES "embeddings.position_embedding.weight"

static const source_rule open_clip[] = {
    {"^" TOKENS, "token_embedding"},
    {"^" PLACES, "positional_embedding"},
    {"^final_layer_norm", "ln_final"},
    {"^encoder.layers.", "transformer.resblocks."},
    {"layer_norm", "ln_"},
    {"self_attn.in_proj.", "attn.in_proj_"},
    {"self_attn.", "attn."},
    {"mlp.fc1", "mlp.c_fc"},
    {"mlp.fc2", "mlp.c_proj"},
    {0},
};

/* One spelling's marker is the end of the other's. */
static bool has_layers(const source *src)
{
    return source_find(src, "encoder.layers.0.layer_norm1.weight") ||
           source_find(src, "final_layer_norm.weight");
}

const network clip_network = {"CLIP", {TOKENS ".weight"}, open_clip, has_layers};

int64_t clip_width(const source *src)
{
    const ckpt_tensor *t = src->file ? source_find(src, TOKENS ".weight") : NULL;
    return t && t->rank == 2 ? t->shape[1] : 0;
}

/* Layers are counted back from the end, but some files leave out the last one, which SDXL does not run. So a
 * CLIP of a published width that is one layer short still has the published depth. */
static int clip_depth(const source *src, int64_t stored_layers)
{
    int published = clip_width(src) == 768 ? 12 : clip_width(src) == 1280 ? 32 : 0;
    return stored_layers + 1 == published ? published : (int)stored_layers;
}

/* ---- The network ---- */

/* Each token's row, plus that of its place in the chunk. */
static g_value embed(g_scope s, const model_prompt *p, clip_use use)
{
    int64_t width = g_ins(s, TOKENS);
    float *values, *places;
    g_value table = g_sized_by(s, TOKENS, g_table(s, (int64_t)p->clip.count, width, &values));
    g_value added = g_table(s, table.rows, width, &places);
    const ckpt_tensor *tokens = table.origin, *positions = g_tensor(s, PLACES);
    if (!tokens || !positions)
        return (g_value){0};
    if (tokens->rank != 2 || tokens->shape[0] < CLIP_VOCABULARY)
        g_fail(s, "tensor '%s' has %lld rows, but the tokenizer has %d tokens", tokens->name,
               (long long)tokens->shape[0], CLIP_VOCABULARY);
    if (positions->count % width != 0 || positions->count < CLIP_CHUNK * width)
        g_misfit(s, positions, tokens);
    for (int64_t i = 0; i < table.rows && g_ok(s); i++) {
        int64_t id = p->clip.items[i].id;
        id = id != CLIP_PAD ? id : use.is_g ? 0 : TEXT_CLIP_END;
        if (id < 0)
            memcpy(values + i * width, p->vectors + (-1 - id) * use.vector_cols + use.vector_first,
                   (size_t)width * sizeof *values);
        else
            ckpt_read_values(tokens, id * width, width, values + i * width, &s.g->error);
        if (g_ok(s))
            ckpt_read_values(positions, i % CLIP_CHUNK * width, width, places + i * width, &s.g->error);
    }
    return g_map(s, table, .residual = added, .f32 = true);
}

/* x sigmoid(1.702 x), which is SiLU with its axes shrunk. */
g_value clip_quick_gelu(g_scope s, g_value x)
{
    g_map(s, x, .gate = g_scalar(s, 1.702F), .into = x);
    return g_map(s, x, .act = ACT_SILU, .gate = g_scalar(s, 1 / 1.702F));
}

void clip_layer(g_scope s, g_value x, clip_layers kind)
{
    static const char *const projections[] = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"};
    g_value none = {0}, h = g_layer_norm(s, "layer_norm1", x, kind.eps, none);
    g_value qkv = g_buffer(s, g_compute(s), x.rows, 3 * x.cols);
    qkv.origin = x.origin;
    if (g_has(s, "self_attn.in_proj.weight") || g_has(s, "self_attn.in_proj.bias"))
        g_linear(s, "self_attn.in_proj", h, .biased = true, .into = qkv);
    else
        for (int i = 0; i < 3; i++)
            g_linear(s, projections[i], h, .biased = true, .into = g_piece(s, qkv, i, 3));
    h = g_attention(s, g_piece(s, qkv, 0, 3), .keys = g_piece(s, qkv, 1, 3), .values = g_piece(s, qkv, 2, 3),
                    .head_dim = kind.head_dim, .batches = kind.batches, .causal = kind.causal);
    g_linear(s, "self_attn.out_proj", h, .biased = true, .residual = x);

    h = g_layer_norm(s, "layer_norm2", x, kind.eps, none);
    h = kind.act != ACT_NONE ? g_linear(s, "mlp.fc1", h, .biased = true, .act = kind.act)
                             : clip_quick_gelu(s, g_linear(s, "mlp.fc1", h, .biased = true, .f32 = true));
    g_linear(s, "mlp.fc2", h, .biased = true, .residual = x);
}

g_value clip_encode(g_scope s, const model_prompt *p, clip_use use, bool pools)
{
    int layers = clip_depth(s.src, g_blocks(s, "encoder.layers"));
    int tap = use.states.rows > 0 ? layers + 1 - p->clip_skip : 0;
    g_value x = embed(s, p, use), none = {0};
    const clip_layers kind = {HEAD_DIM, (int)(x.rows / CLIP_CHUNK), true, 1e-5F,
                              use.is_g ? ACT_GELU_ERF : ACT_NONE};
    for (int done = 0; done < (pools ? layers : tap) && g_ok(s);) {
        clip_layer(g_in(s, "encoder.layers.%d", done++), x, kind);
        if (done == tap && use.norms_states)
            g_layer_norm(s, "final_layer_norm", x, kind.eps, use.states);
        else if (done == tap)
            g_map(s, x, .into = use.states);
    }
    if (!pools)
        return none;
    int64_t end = 0;
    while (p->clip.items[end].id != TEXT_CLIP_END)
        end++;
    x = g_rows(s, x, end, 1);
    return g_layer_norm(s, "final_layer_norm", x, kind.eps,
                        g_sized_by(s, TOKENS, g_buffer(s, DT_F32, 1, x.cols)));
}

/* ---- Chunks. Each has up to 75 of the prompt's tokens ---- */

enum { COMMA = 267, COMMA_REACH = 20 /* A1111's comma_padding_backtrack */ };
enum { SHORT_STRETCH = 8 }; /* ComfyUI cuts no stretch of fewer tokens in two */

/* How many of a full chunk's last tokens go on to the next chunk, which would otherwise start at `next`. */
static size_t unfinished_phrase(const struct text_token *next)
{
    for (size_t count = 0; next->id != COMMA && count < COMMA_REACH; count++)
        if ((next - 1 - count)->id == COMMA)
            return count;
    return 0;
}

static gesso_status insert_padding(text_tokens *tokens, size_t at, size_t count, gesso_error *err)
{
    size_t later = tokens->count - at;
    for (size_t i = 0; i < count; i++)
        TRY(text_tokens_add(tokens, CLIP_PAD, 1, err));
    memmove(tokens->items + at + count, tokens->items + at, later * sizeof *tokens->items);
    for (size_t i = 0; i < count; i++)
        tokens->items[at + i] = (struct text_token){CLIP_PAD, 1};
    return GESSO_OK;
}

gesso_status clip_keep_together(const model_text *text, model_prompt *p, size_t first, gesso_error *err)
{
    text_tokens *tokens = &p->clip;
    if (!text->weights || text->has_peer_syntax)
        return GESSO_OK;
    if (text->has_comfy_syntax) {
        const size_t count = tokens->count - first, room = ROUND_UP(first, CHUNK_WORDS) - first;
        return count > room && count < SHORT_STRETCH ? insert_padding(tokens, first, room, err) : GESSO_OK;
    }
    for (size_t end = ROUND_UP(first, CHUNK_WORDS); end < tokens->count; end += CHUNK_WORDS) {
        bool cuts_inversion = end > first && tokens->items[end].id < 0;
        size_t moved = cuts_inversion         ? end - first
                       : end != p->last_break ? unfinished_phrase(tokens->items + end)
                                              : 0;
        if (moved >= CHUNK_WORDS) /* an inversion that no chunk can hold */
            break;
        TRY(insert_padding(tokens, end - moved, moved, err));
        TRY(prompt_check_count(tokens, err));
        first += moved;
    }
    return GESSO_OK;
}

static gesso_status pad_chunk(text_tokens *tokens, gesso_error *err)
{
    while (tokens->count % CHUNK_WORDS != 0)
        TRY(text_tokens_add(tokens, CLIP_PAD, 1, err));
    return GESSO_OK;
}

static gesso_status encode_words(const model *m, const model_text *text, const text_prompt *parsed,
                                 inversions *list, model_prompt *p, gesso_error *err)
{
    size_t next = 0; /* of the breaks */
    for (const struct text_run *run = parsed->runs; run < parsed->runs + parsed->run_count; run++) {
        for (size_t at = run->start, end; at < run->start + run->bytes; at = end) {
            for (; next < parsed->break_count && parsed->breaks[next] <= at; next++) {
                TRY(pad_chunk(&p->clip, err));
                p->last_break = p->clip.count;
            }
            end = MIN(run->start + run->bytes, next < parsed->break_count ? parsed->breaks[next] : SIZE_MAX);
            TRY(inversions_encode(m, text, list, parsed->text + at, end - at, run->weight, p, err));
        }
    }
    return GESSO_OK;
}

static gesso_status add_chunk(const text_tokens *words, size_t first, model_prompt *p, gesso_error *err)
{
    TRY(text_tokens_add(&p->clip, TEXT_CLIP_START, 1, err));
    for (size_t i = first; i < MIN(first + CHUNK_WORDS, words->count) && words->items[i].id != CLIP_PAD;
         i++, p->real_tokens++)
        TRY(text_tokens_add(&p->clip, words->items[i].id, words->items[i].weight, err));
    TRY(text_tokens_add(&p->clip, TEXT_CLIP_END, 1, err));
    while (p->clip.count % CLIP_CHUNK != 0)
        TRY(text_tokens_add(&p->clip, CLIP_PAD, 1, err));
    return GESSO_OK;
}

gesso_status clip_make_chunks(model_prompt *p, size_t most, gesso_error *err)
{
    text_tokens words = p->clip;
    p->clip = (text_tokens){.heap = words.heap};
    gesso_status status = GESSO_OK;
    for (size_t i = 0; status == GESSO_OK && i < MIN(MAX(CEIL_DIV(words.count, CHUNK_WORDS), 1), most); i++)
        status = add_chunk(&words, i * CHUNK_WORDS, p, err);
    text_tokens_clear(&words);
    return status;
}

/* ---- The readers ---- */

void model_strip_comments(const model *m, char *prompt)
{
    if (m->family->reader->encoder)
        return;
    char *kept = prompt;
    for (const char *at = prompt; *at;) {
        if (*at == '#') {
            at += strcspn(at, "\n");
            at += *at == '\n';
            *kept++ = '\n';
        } else {
            *kept++ = *at++;
        }
    }
    *kept = 0;
}

static bool has_clip_l(const model *m)
{
    return m->parts[MODEL_CLIP_L].file != NULL;
}

static bool has_clip_g(const model *m)
{
    return m->parts[MODEL_CLIP_G].file != NULL;
}

int64_t model_clip_l_cols(const model *m)
{
    return has_clip_g(m) || m->family->reader->encoder ? clip_width(&m->parts[MODEL_CLIP_L]) : 0;
}

static g_scope scope(graph *g, const source *src)
{
    return (g_scope){.g = g, .src = src};
}

static bool has_projection(const source *src)
{
    return source_find(src, "text_projection") || source_find(src, "text_projection.weight");
}

/* transformers keeps the projection beside the text model, and OpenCLIP within it, transposed. */
static void find_projection(model *m, graph *g)
{
    source *at = &m->projection;
    *at = m->parts[MODEL_CLIP_G];
    if (!has_projection(at) && util_ends_with(at->prefix, "text_model."))
        at->prefix[strlen(at->prefix) - strlen("text_model.")] = 0;
    const ckpt_tensor *transposed = source_find(at, "text_projection");
    m->summary_cols = !transposed             ? g_outs(scope(g, at), "text_projection")
                      : transposed->rank == 2 ? transposed->shape[1]
                                              : 1;
}

static void clip_check(model *m, graph *g)
{
    int64_t features = has_clip_l(m) ? g_ins(scope(g, &m->parts[MODEL_CLIP_L]), TOKENS) : 0;
    if (has_clip_g(m)) {
        features += g_ins(scope(g, &m->parts[MODEL_CLIP_G]), TOKENS);
        find_projection(m, g);
    }
    prompt_check_features(m, g, has_clip_l(m) ? MODEL_CLIP_L : MODEL_CLIP_G, features);
}

static gesso_status choose_skip(const model *m, const model_text *text, model_prompt *p, gesso_error *err)
{
    int64_t layers = INT64_MAX;
    const char *fault = m->clip_ends_in_nan ? "holds NaN" : NULL; /* of CLIP-L's last layer */
    for (int part = MODEL_CLIP_L; part <= MODEL_CLIP_G; part++) {
        if (!m->parts[part].file)
            continue;
        int64_t stored = source_count(&m->parts[part], "encoder.layers"),
                depth = clip_depth(&m->parts[part], MIN(stored, INT32_MAX));
        fault = part == MODEL_CLIP_L && stored < depth ? "is missing" : fault;
        layers = MIN(layers, depth);
    }
    p->clip_skip = text->clip_skip > 0 ? text->clip_skip : 1 + has_clip_g(m);
    if (p->clip_skip == 1 && fault) {
        gesso_error note;
        err_set(&note, GESSO_OK, "%s: the last layer of CLIP-L %s, so the CLIP skip is 2, not 1",
                ckpt_path(m->parts[MODEL_CLIP_L].file), fault);
        if (text->warn && !text->is_negative)
            text->warn(note.message, text->user);
        p->clip_skip = 2;
    }
    if (p->clip_skip > layers)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the CLIP skip is %d, but the text encoder has %lld layers",
                        p->clip_skip, (long long)layers);
    return GESSO_OK;
}

static uint64_t key_of(const model_prompt *p, size_t vector_cols)
{
    uint64_t key = util_hash(UTIL_HASH_START, &p->clip_skip, sizeof p->clip_skip);
    key = util_hash(key, &p->is_blank, sizeof p->is_blank);
    key = util_hash(key, p->clip.items, p->clip.count * sizeof *p->clip.items);
    return util_hash(key, p->vectors, p->vector_count * vector_cols * sizeof *p->vectors);
}

/* SDXL was trained with zeros for the absence of a prompt. Its makers give the refiner the empty text. */
static gesso_status clip_tokenize(const model *m, const model_text *text, const text_prompt *parsed,
                                  model_prompt *p, gesso_error *err)
{
    TRY(choose_skip(m, text, p, err));
    inversions list = {.arena.heap = p->clip.heap};
    gesso_status status = parsed->run_count > 0 ? inversions_list(text, &list, err) : GESSO_OK;
    if (status == GESSO_OK)
        status = encode_words(m, text, parsed, &list, p, err);
    mem_arena_clear(&list.arena);
    TRY(status);
    TRY(clip_make_chunks(p, SIZE_MAX, err));
    p->is_blank = has_clip_l(m) && has_clip_g(m) && text->is_negative && parsed->run_count == 0;
    p->encoded_rows = p->context_rows = (int64_t)p->clip.count + has_clip_g(m);
    p->key = key_of(p, (size_t)m->encoded_cols);
    return GESSO_OK;
}

static void encode_one(const model *m, graph *g, const model_prompt *p)
{
    g_scope s = scope(g, &m->parts[MODEL_CLIP_L]);
    g_value out = g_output(s, "encoded", p->encoded_rows, g_ins(s, TOKENS));
    clip_encode(s, p, (clip_use){.vector_cols = out.cols, .states = out, .norms_states = true}, false);
}

/* CLIP-G's states follow CLIP-L's, if the model has those. The last row is CLIP-G's summary. */
static void encode_with_g(const model *m, graph *g, const model_prompt *p)
{
    g_scope l = scope(g, &m->parts[MODEL_CLIP_L]), big = scope(g, &m->parts[MODEL_CLIP_G]),
            head = scope(g, &m->projection);
    int64_t narrow = has_clip_l(m) ? g_ins(l, TOKENS) : 0, wide = g_ins(big, TOKENS);
    g_value out = g_output(big, "encoded", p->encoded_rows, narrow + wide);
    g_value states = g_rows(big, out, 0, out.rows - 1), last = g_rows(big, out, out.rows - 1, 1);
    if (has_clip_l(m))
        clip_encode(l, p, (clip_use){false, 0, out.cols, .states = g_cols(l, states, 0, narrow)}, false);
    g_value pooled = clip_encode(
        big, p, (clip_use){true, narrow, out.cols, .states = g_cols(big, states, narrow, wide)}, true);
    table_clear(big, last);
    g_linear(head, "text_projection", pooled, .transposed = g_has(head, "text_projection"),
             .into = g_cols(head, last, 0, m->summary_cols));
}

static void clip_pass(const model *m, const model_prompt *p, const float *output, float *input)
{
    int64_t cols = m->encoded_cols;
    size_t bytes = (size_t)(p->encoded_rows * cols) * sizeof *input;
    if (p->is_blank)
        memset(input, 0, bytes);
    else
        memcpy(input, output, bytes);
    for (int64_t row = 0; row < (int64_t)p->clip.count; row += CLIP_CHUNK)
        prompt_weigh(p, p->clip.items + row, input + row * cols, CLIP_CHUNK, cols);
}

const reader clip_reader = {NULL, READS_CLIP_L, clip_check, clip_tokenize, encode_one, clip_pass};
const reader twin_clip_reader = {
    NULL, READS_CLIP_L | READS_CLIP_G, clip_check, clip_tokenize, encode_with_g, clip_pass};
const reader clip_g_reader = {NULL, READS_CLIP_G, clip_check, clip_tokenize, encode_with_g, clip_pass};
