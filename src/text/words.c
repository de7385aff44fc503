#define PCRE2_CODE_UNIT_WIDTH 8
#include "text/words.h"

#include <pcre2.h>

#include "text/bpe.h"
#include "text/tokens.h"
#include "text/unicode.h"

enum { BYTE_IDS = TABLE_ADDED_TOKENS + 1, MERGES };

typedef struct splitter {
    const words_tokenizer *kind;
    pcre2_general_context *memory;
    pcre2_compile_context *compiling;
    pcre2_match_context *matching;
    pcre2_match_data *match;
    pcre2_code *pattern;
    unicode_buffer normal, lower;
    bpe pairs;
} splitter;

static void *regex_alloc(size_t bytes, void *heap)
{
    return mem_alloc(heap, bytes, 1);
}

static void regex_free(void *memory, void *heap)
{
    (void)heap;
    mem_free(memory);
}

static gesso_status regex_failure(int code, gesso_error *err)
{
    if (code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED)
        return err_no_memory(err);
    PCRE2_UCHAR reason[128] = {0};
    pcre2_get_error_message(code, reason, sizeof reason);
    return err_fail(err, GESSO_UNSUPPORTED, "PCRE2 cannot split the text: %s", (const char *)reason);
}

static gesso_status compile_pattern(splitter *q, mem_heap *heap, gesso_error *err)
{
    q->memory = pcre2_general_context_create(regex_alloc, regex_free, heap);
    if (!q->memory)
        return err_no_memory(err);
    q->compiling = pcre2_compile_context_create(q->memory);
    q->matching = pcre2_match_context_create(q->memory);
    q->match = pcre2_match_data_create(1, q->memory);
    if (!q->compiling || !q->matching || !q->match)
        return err_no_memory(err);
    pcre2_set_match_limit(q->matching, UINT32_MAX);
    int code;
    PCRE2_SIZE offset;
    q->pattern = pcre2_compile((PCRE2_SPTR)q->kind->pattern, PCRE2_ZERO_TERMINATED,
                               PCRE2_UTF | PCRE2_ANCHORED, &code, &offset, q->compiling);
    return q->pattern ? GESSO_OK : regex_failure(code, err);
}

static gesso_status encode_plain(void *context, const char *text, size_t bytes, text_tokens *tokens,
                                 gesso_error *err)
{
    splitter *q = context;
    if (!q->pattern)
        TRY(compile_pattern(q, tokens->heap, err));
    q->normal.bytes = q->lower.bytes = 0;
    TRY(unicode_append_nfc(&q->normal, text, bytes, err));
    bool marks_ends = q->kind->end_offset != 0;
    if (marks_ends)
        TRY(unicode_append_lower(&q->lower, q->normal.text, q->normal.bytes, err));
    const unicode_buffer *clean = marks_ends ? &q->lower : &q->normal;
    for (size_t at = 0, end; at < clean->bytes; at = end) {
        int code = pcre2_match(q->pattern, (PCRE2_SPTR)clean->text, clean->bytes, at, PCRE2_NO_UTF_CHECK,
                               q->match, q->matching);
        if (code < 0)
            return regex_failure(code, err);
        end = pcre2_get_ovector_pointer(q->match)[1];
        int32_t first;
        unicode_read(clean->text + at, end - at, &first);
        if (!marks_ends || !unicode_is_space(first))
            TRY(bpe_encode(&q->pairs, clean->text + at, end - at, tokens, err));
    }
    return GESSO_OK;
}

gesso_status words_encode(const words_tokenizer *kind, const char *text, size_t bytes, float weight,
                          text_tokens *tokens, gesso_error *err)
{
    splitter q = {.kind = kind,
                  .normal = {.heap = tokens->heap},
                  .lower = {.heap = tokens->heap},
                  .pairs = {.byte_ids = table_get(kind->table, BYTE_IDS),
                            .merges = table_get(kind->table, MERGES),
                            .end_offset = kind->end_offset}};
    gesso_status status = tokens_encode(kind->table, encode_plain, &q, text, bytes, weight, tokens, err);
    bpe_clear(&q.pairs);
    mem_free(q.normal.text);
    mem_free(q.lower.text);
    pcre2_code_free(q.pattern);
    pcre2_match_data_free(q.match);
    pcre2_match_context_free(q.matching);
    pcre2_compile_context_free(q.compiling);
    pcre2_general_context_free(q.memory);
    return status;
}
