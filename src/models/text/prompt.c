/* A prompt's tokens and weights, and the reader that puts them in a family's template for Qwen3. */
#include "models/family.h"

#include <stdio.h>

gesso_status prompt_check_count(const text_tokens *tokens, gesso_error *err)
{
    if (tokens->count > MODEL_MAX_TOKENS)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "it has at least %zu tokens, and the limit is %d. Shorten it.", tokens->count,
                        MODEL_MAX_TOKENS);
    return GESSO_OK;
}

gesso_status prompt_encode_runs(prompt_encoder *encode, const text_prompt *parsed, bool weighted,
                                text_tokens *tokens, gesso_error *err)
{
    for (size_t i = 0; i < parsed->run_count; i++) {
        const struct text_run *run = &parsed->runs[i];
        TRY(prompt_check_count(tokens, err));
        TRY(encode(parsed->text + run->start, run->bytes, weighted ? run->weight : 1, tokens, err));
    }
    return GESSO_OK;
}

static void add_run(text_prompt *p, size_t bytes, float weight)
{
    struct text_run *last = p->run_count > 0 ? &p->runs[p->run_count - 1] : NULL;
    if (last && last->weight == weight)
        last->bytes += bytes;
    else if (bytes > 0)
        p->runs[p->run_count++] = (struct text_run){last ? last->start + last->bytes : 0, bytes, weight};
}

/* A blank is part of the next word's token. So one that ends a run goes to the next run, and "a (fox)" has
 * the tokens of "a fox". That may leave a run empty. */
static void give_blanks_to_words(text_prompt *p)
{
    for (struct text_run *run = p->runs + 1; run < p->runs + p->run_count; run++) {
        if (p->text[run->start - 1] == ' ' && p->text[run->start] != ' ') {
            run[-1].bytes--;
            run->start--;
            run->bytes++;
        }
    }
}

/* What stands before the prompt, with one token for each picture. */
typedef struct opening {
    char text[512 + 64 * MODEL_MAX_REFERENCES];
} opening;

static opening opening_of(const family *f, const model_text *text, const text_prompt *parsed)
{
    opening o;
    const char *const *label = f->picture_label;
    size_t used =
        (size_t)snprintf(o.text, sizeof o.text, "%.400s", text->opening ? text->opening : f->before_prompt);
    for (int i = 0; i < text->picture_count; i++)
        used += (size_t)snprintf(o.text + used, sizeof o.text - used,
                                 "%s%s%d%s<|vision_start|><|image_pad|><|vision_end|>", i ? label[0] : "",
                                 label[1], i + 1, label[2]);
    if (f->empty_prompt && !*parsed->text)
        snprintf(o.text + used, sizeof o.text - used, "%s", f->empty_prompt);
    return o;
}

/* Repeats each picture's token for its cells. The prompt comes later, so its own such tokens stay text. */
static gesso_status spread_pictures(model_prompt *p, gesso_error *err)
{
    text_tokens *tokens = &p->qwen;
    size_t at = 0;
    for (int i = 0; i < p->picture_count; i++) {
        const gesso_image *picture = &p->pictures[i];
        while (tokens->items[at].id != VISION_PICTURE_TOKEN)
            at++;
        size_t cells = (size_t)vision_tokens(picture), rest = tokens->count - at - 1;
        for (size_t n = 1; n < cells; n++)
            TRY(text_tokens_add(tokens, VISION_PICTURE_TOKEN, 1, err));
        memmove(tokens->items + at + cells, tokens->items + at + 1, rest * sizeof *tokens->items);
        p->picture_starts[i] = (int64_t)at;
        for (size_t n = 0; n < cells; n++)
            tokens->items[at++] = (struct text_token){VISION_PICTURE_TOKEN, 1};
    }
    return GESSO_OK;
}

/* Tokens may span the joins, so the template is one text with any neighbouring run of weight 1. Anima's
 * runs are tokenized as they stand, as in ComfyUI, for which it was made. */
static gesso_status encode_qwen(const family *f, const model_text *text, const text_prompt *parsed,
                                text_tokens *tokens, gesso_error *err)
{
    opening first = opening_of(f, text, parsed);
    size_t before = strlen(first.text), bytes = before + strlen(parsed->text) + strlen(f->after_prompt);
    text_prompt whole = {.text = mem_alloc(tokens->heap, bytes + 1, 1),
                         .runs = mem_alloc(tokens->heap, parsed->run_count + 2, sizeof *whole.runs)};
    gesso_status status = whole.text && whole.runs ? GESSO_OK : err_no_memory(err);
    if (status == GESSO_OK) {
        snprintf(whole.text, bytes + 1, "%s%s%s", first.text, parsed->text, f->after_prompt);
        add_run(&whole, before, 1);
        for (size_t i = 0; i < parsed->run_count; i++)
            add_run(&whole, parsed->runs[i].bytes, parsed->runs[i].weight);
        add_run(&whole, strlen(f->after_prompt), 1);
        if (!text->has_peer_syntax && !f->context_follows_t5)
            give_blanks_to_words(&whole);
        status = prompt_encode_runs(text_qwen_encode, &whole, !f->context_follows_t5, tokens, err);
    }
    mem_free(whole.text);
    mem_free(whole.runs);
    return status;
}

static gesso_status qwen_tokenize(const model *m, const model_text *text, const text_prompt *parsed,
                                  model_prompt *p, gesso_error *err)
{
    const family *f = m->family;
    p->dropped_tokens = f->dropped_tokens;
    if (text->opening) {
        TRY(text_qwen_encode(text->opening, strlen(text->opening), 1, &p->qwen, err));
        p->dropped_tokens = (int64_t)p->qwen.count;
        p->qwen.count = 0;
    }
    TRY(encode_qwen(f, text, parsed, &p->qwen, err));
    if (p->qwen.count == 0) /* as in ComfyUI */
        TRY(text_tokens_add(&p->qwen, TEXT_QWEN_PAD, 1, err));
    if (f->context_follows_t5) {
        TRY(prompt_encode_runs(text_t5_encode, parsed, true, &p->t5, err));
        TRY(text_tokens_add(&p->t5, TEXT_T5_END, 1, err));
    }
    TRY(prompt_check_count(&p->qwen, err));
    TRY(prompt_check_count(&p->t5, err));
    size_t unspread = p->qwen.count;
    p->pictures = text->pictures;
    p->picture_count = text->picture_count;
    TRY(spread_pictures(p, err));
    p->real_tokens = (int64_t)p->qwen.count;
    while (p->qwen.count < (size_t)f->padded_tokens || p->qwen.count % (size_t)MAX(f->token_multiple, 1) != 0)
        TRY(text_tokens_add(&p->qwen, TEXT_QWEN_PAD, 1, err));
    const int64_t replaced = f->editing.in_prompt ? p->real_tokens - (int64_t)unspread + p->picture_count : 0;
    model_set_encoded_rows(m, p, (int64_t)p->qwen.count - p->dropped_tokens - replaced);
    return GESSO_OK;
}

void model_set_encoded_rows(const model *m, model_prompt *p, int64_t rows)
{
    const family *f = m->family;
    p->encoded_rows = rows;
    p->context_rows =
        f->context_follows_t5 ? (int64_t)p->t5.count : ROUND_UP(rows, MAX(f->context_multiple, 1));
}

bool model_has_weights(const model *m)
{
    return m->family->has_weights;
}

bool model_reads_qwen(const model *m)
{
    return m->family->reader == &qwen_reader;
}

/* ComfyUI's way to call one. */
static gesso_status refuse_inversions(const model *m, const char *text, gesso_error *err)
{
    for (const char *at = text; (at = strstr(at, "embedding:")) != NULL; at++)
        if (text_is_word_at(text, at, "embedding") && (unsigned char)at[strlen("embedding:")] > ' ')
            return err_fail(
                err, GESSO_UNSUPPORTED,
                "embedding:NAME calls a textual inversion, and %s takes none; Stable Diffusion does",
                m->title);
    return GESSO_OK;
}

gesso_status model_tokenize(const model *m, mem_heap *heap, const model_text *text, model_prompt *p,
                            gesso_error *err)
{
    *p = (model_prompt){.qwen.heap = heap,
                        .t5.heap = heap,
                        .clip.heap = heap,
                        .editing = text->editing,
                        .restores_any_mean = text->restores_any_mean,
                        .leaves_weights = text->has_comfy_syntax,
                        .taps_after_pictures = text->has_comfy_syntax};
    text_syntax syntax = !text->weights           ? TEXT_PLAIN
                         : text->has_comfy_syntax ? TEXT_COMFY
                         : text->has_peer_syntax  ? TEXT_PEER
                                                  : TEXT_A1111;
    text_prompt parsed = {0};
    gesso_status status = text_prompt_parse(heap, text->text, syntax, &parsed, err);
    if (status == GESSO_OK && syntax == TEXT_A1111 && !m->is_diffusion)
        status = refuse_inversions(m, parsed.text, err);
    if (status == GESSO_OK)
        status = m->family->reader->tokenize(m, text, &parsed, p, err);
    text_prompt_clear(&parsed);
    const uint8_t ways[] = {(uint8_t)syntax, p->restores_any_mean};
    p->key = util_hash(p->key ^ UTIL_HASH_START, ways, sizeof ways);
    p->key = util_hash(p->key, &text->t5_padding, sizeof text->t5_padding);
    return status;
}

void model_prompt_clear(model_prompt *p)
{
    text_tokens_clear(&p->qwen);
    text_tokens_clear(&p->t5);
    text_tokens_clear(&p->clip);
    mem_free(p->vectors);
    p->vectors = NULL;
}

void model_pass_encoded(const model *m, const model_prompt *p, const float *output, float *input)
{
    m->family->reader->pass(m, p, output, input);
}

static void qwen_pass(const model *m, const model_prompt *p, const float *output, float *input)
{
    int64_t cols = m->encoded_cols, first = p->dropped_tokens, count = (int64_t)p->qwen.count;
    double factor = prompt_mean_factor(p, p->qwen.items, output, count, cols);
    for (int i = 0, gaps = m->editing.in_prompt ? p->picture_count : 0; i <= gaps; i++) {
        int64_t rows = (i < gaps ? p->picture_starts[i] : count) - first;
        memcpy(input, output + first * cols, (size_t)(rows * cols) * sizeof *input);
        prompt_scale_rows(p->qwen.items + first, factor, input, rows, cols);
        input += rows * cols;
        first += rows + (i < gaps ? vision_tokens(&p->pictures[i]) : 0);
    }
}

void model_weigh_context(const model *m, const model_prompt *p, float *context)
{
    if (m->family->context_follows_t5)
        prompt_scale_rows(p->t5.items, 1, context, p->context_rows, m->context_cols);
}

void prompt_check_features(const model *m, graph *g, int part, int64_t features)
{
    const family *f = m->family;
    g_scope adapter = {.g = g, .src = &m->adapter};
    int64_t taken = g_ins(adapter, f->features_layer);
    const ckpt_tensor *taker = g_sized_by(adapter, f->features_layer, (g_value){0}).origin;
    if (taker && features != taken)
        g_fail((g_scope){.g = g, .src = &m->parts[part]},
               "the wrong text encoder: it gives %lld features, but tensor '%s' of %s takes %lld. %s",
               (long long)features, taker->name, taker->path, (long long)taken, f->encoder_advice);
}

static void qwen_check(model *m, graph *g)
{
    const family *f = m->family;
    g_scope encoder = {.g = g, .src = &m->parts[MODEL_ENCODER]};
    prompt_check_features(m, g, MODEL_ENCODER, qwen3_width(encoder) * f->features_taps);
    if (!f->encoder.from_vl && qwen3_has_vision(encoder.src->file))
        g_fail(encoder, "the wrong text encoder: this is Qwen3-VL. %s", f->encoder_advice);
}

static void qwen_encode(const model *m, graph *g, const model_prompt *p)
{
    qwen3_encode((g_scope){.g = g, .src = &m->parts[MODEL_ENCODER]}, &m->tower, &m->family->encoder, p);
}

const reader qwen_reader = {&qwen3_network, 0, qwen_check, qwen_tokenize, qwen_encode, qwen_pass};
