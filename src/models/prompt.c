/* A prompt's tokens in a family's template, and its weights. */
#include "models/family.h"

#include <stdio.h>

typedef gesso_status encode_text(const char *text, size_t bytes, float weight, text_tokens *tokens,
                                 gesso_error *err);

static gesso_status check_count(const text_tokens *tokens, gesso_error *err)
{
    if (tokens->count > MODEL_MAX_TOKENS)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "it has at least %zu tokens, and the limit is %d. Shorten it.", tokens->count,
                        MODEL_MAX_TOKENS);
    return GESSO_OK;
}

static gesso_status encode_runs(encode_text *encode, const text_prompt *parsed, bool weighted,
                                text_tokens *tokens, gesso_error *err)
{
    for (size_t i = 0; i < parsed->run_count; i++) {
        const struct text_run *run = &parsed->runs[i];
        TRY(check_count(tokens, err));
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

/* Tokens may span the joins, so the template is one text with any neighbouring run of weight 1. */
static gesso_status encode_qwen(const family *f, const text_prompt *parsed, text_tokens *tokens,
                                gesso_error *err)
{
    size_t before = strlen(f->before_prompt), bytes = before + strlen(parsed->text) + strlen(f->after_prompt);
    text_prompt whole = {mem_alloc(tokens->heap, bytes + 1, 1),
                         mem_alloc(tokens->heap, parsed->run_count + 2, sizeof *whole.runs), 0};
    gesso_status status = whole.text && whole.runs ? GESSO_OK : err_no_memory(err);
    if (status == GESSO_OK) {
        snprintf(whole.text, bytes + 1, "%s%s%s", f->before_prompt, parsed->text, f->after_prompt);
        add_run(&whole, before, 1);
        for (size_t i = 0; i < parsed->run_count; i++)
            add_run(&whole, parsed->runs[i].bytes, parsed->runs[i].weight);
        add_run(&whole, strlen(f->after_prompt), 1);
        status = encode_runs(text_qwen_encode, &whole, !f->context_follows_t5, tokens, err);
    }
    mem_free(whole.text);
    mem_free(whole.runs);
    return status;
}

static gesso_status tokenize(const family *f, const text_prompt *parsed, model_prompt *p, gesso_error *err)
{
    TRY(encode_qwen(f, parsed, &p->qwen, err));
    if (p->qwen.count == 0) /* as in ComfyUI */
        TRY(text_tokens_add(&p->qwen, TEXT_QWEN_PAD, 1, err));
    if (f->context_follows_t5) {
        TRY(encode_runs(text_t5_encode, parsed, true, &p->t5, err));
        TRY(text_tokens_add(&p->t5, TEXT_T5_END, 1, err));
    }
    TRY(check_count(&p->qwen, err));
    TRY(check_count(&p->t5, err));
    p->real_tokens = (int64_t)p->qwen.count;
    while (p->qwen.count < (size_t)f->padded_tokens)
        TRY(text_tokens_add(&p->qwen, TEXT_QWEN_PAD, 1, err));
    p->encoded_rows = (int64_t)p->qwen.count - f->dropped_tokens;
    p->context_rows = f->context_follows_t5 ? (int64_t)p->t5.count : p->encoded_rows;
    return GESSO_OK;
}

gesso_status model_tokenize(const model *m, mem_heap *heap, const char *text, bool weights, model_prompt *p,
                            gesso_error *err)
{
    *p = (model_prompt){.qwen.heap = heap, .t5.heap = heap};
    text_prompt parsed = {0};
    gesso_status status = text_prompt_parse(heap, text, weights, &parsed, err);
    if (status == GESSO_OK)
        status = tokenize(m->family, &parsed, p, err);
    text_prompt_clear(&parsed);
    return status;
}

void model_prompt_clear(model_prompt *p)
{
    text_tokens_clear(&p->qwen);
    text_tokens_clear(&p->t5);
}

static void scale_rows(const struct text_token *tokens, double factor, float *values, int64_t rows,
                       int64_t cols)
{
    for (int64_t row = 0; row < rows; row++) {
        float weight = (float)(tokens[row].weight * factor);
        for (int64_t i = 0; weight != 1 && i < cols; i++)
            values[row * cols + i] *= weight;
    }
}

/* What restores the mean of all values once the rows are scaled, as in stable-diffusion.cpp. */
static double mean_factor(const text_tokens *tokens, const float *values, int64_t cols)
{
    bool weighted = false;
    for (size_t row = 0; row < tokens->count; row++)
        weighted |= tokens->items[row].weight != 1;
    double before = 0, after = 0;
    for (size_t row = 0; weighted && row < tokens->count; row++, values += cols) {
        double sum = 0;
        for (int64_t i = 0; i < cols; i++)
            sum += values[i];
        before += sum;
        after += sum * tokens->items[row].weight;
    }
    return after != 0 ? before / after : 1;
}

void model_pass_encoded(const model *m, const model_prompt *p, const float *output, float *input)
{
    int64_t cols = m->encoded_cols, dropped = m->family->dropped_tokens;
    memcpy(input, output + dropped * cols, (size_t)(p->encoded_rows * cols) * sizeof *input);
    scale_rows(p->qwen.items + dropped, mean_factor(&p->qwen, output, cols), input, p->encoded_rows, cols);
}

void model_weigh_context(const model *m, const model_prompt *p, float *context)
{
    if (m->family->context_follows_t5)
        scale_rows(p->t5.items, 1, context, p->context_rows, m->context_cols);
}
