/* A prompt's tokens in a family's template, and its weights. */
#include "models/family.h"

#include <stdio.h>

typedef gesso_status encode_text(const char *text, size_t bytes, float weight, text_tokens *tokens,
                                 gesso_error *err);

static gesso_status encode_runs(encode_text *encode, const text_prompt *parsed, bool weighted,
                                text_tokens *tokens, gesso_error *err)
{
    for (size_t i = 0; i < parsed->run_count; i++) {
        const struct text_run *run = &parsed->runs[i];
        TRY(encode(parsed->text + run->start, run->bytes, weighted ? run->weight : 1, tokens, err));
    }
    return GESSO_OK;
}

/* The template and the prompt are one string, as tokens may span the joins. Only weights cut it up. */
static gesso_status encode_qwen(const family *f, const text_prompt *parsed, text_tokens *tokens,
                                gesso_error *err)
{
    if (parsed->run_count > 1 || (parsed->run_count == 1 && parsed->runs[0].weight != 1)) {
        TRY(text_qwen_encode(f->before_prompt, strlen(f->before_prompt), 1, tokens, err));
        TRY(encode_runs(text_qwen_encode, parsed, !f->context_follows_t5, tokens, err));
        return text_qwen_encode(f->after_prompt, strlen(f->after_prompt), 1, tokens, err);
    }
    size_t bytes = strlen(f->before_prompt) + strlen(parsed->text) + strlen(f->after_prompt);
    char *whole = mem_alloc(tokens->heap, bytes + 1, 1);
    if (!whole)
        return err_no_memory(err);
    snprintf(whole, bytes + 1, "%s%s%s", f->before_prompt, parsed->text, f->after_prompt);
    gesso_status status = text_qwen_encode(whole, bytes, 1, tokens, err);
    mem_free(whole);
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
    size_t count = MAX(p->qwen.count, p->t5.count);
    if (count > MODEL_MAX_TOKENS)
        return err_fail(err, GESSO_BAD_ARGUMENT, "%zu tokens are too many; the limit is %d. Shorten it.",
                        count, MODEL_MAX_TOKENS);
    p->real_tokens = (int64_t)p->qwen.count;
    while (p->qwen.count < (size_t)f->padded_tokens)
        TRY(text_tokens_add(&p->qwen, TEXT_QWEN_PAD, 1, err));
    p->encoded_rows = (int64_t)p->qwen.count - f->encoder.dropped_rows;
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

/* As in stable-diffusion.cpp, the rows are scaled and then the mean of all values is restored. */
void model_weigh_encoded(const model *m, const model_prompt *p, float *encoded)
{
    const struct text_token *tokens = p->qwen.items + m->family->encoder.dropped_rows;
    bool weighted = false;
    for (int64_t row = 0; row < p->encoded_rows; row++)
        weighted |= tokens[row].weight != 1;
    if (!weighted)
        return;
    double before = 0, after = 0;
    for (int64_t row = 0; row < p->encoded_rows; row++) {
        double sum = 0;
        for (int64_t i = 0; i < m->encoded_cols; i++)
            sum += encoded[row * m->encoded_cols + i];
        before += sum;
        after += sum * tokens[row].weight;
    }
    scale_rows(tokens, after != 0 ? before / after : 1, encoded, p->encoded_rows, m->encoded_cols);
}

void model_weigh_context(const model *m, const model_prompt *p, float *context)
{
    if (m->family->context_follows_t5)
        scale_rows(p->t5.items, 1, context, p->context_rows, m->context_cols);
}
