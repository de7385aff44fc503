/* Qwen's tokenizer: NFC, a split into words, and byte-pair encoding of each word. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/embedded.h"
#include "text/bpe.h"
#include "text/tokens.h"
#include "text/unicode.h"

EMBEDDED(text_qwen_table);
enum { QWEN_BYTE_IDS = TABLE_ADDED_TOKENS + 1, QWEN_MERGES };

/* `tokenizers` splits by Unicode 16. The ranges are what that adds to Unicode 14, which PCRE2 10.42 has. */
#define LETTER                                                                                       \
    "\\p{L}\\x{1C89}-\\x{1C8A}\\x{A7CB}-\\x{A7CD}\\x{A7DA}-\\x{A7DC}\\x{105C0}-\\x{105F3}"           \
    "\\x{10D4A}-\\x{10D65}\\x{10D6F}-\\x{10D85}\\x{10EC2}-\\x{10EC4}\\x{1123F}-\\x{11240}"           \
    "\\x{11380}-\\x{11389}\\x{1138B}\\x{1138E}\\x{11390}-\\x{113B5}\\x{113B7}\\x{113D1}\\x{113D3}"   \
    "\\x{11BC0}-\\x{11BE0}\\x{11F02}\\x{11F04}-\\x{11F10}\\x{11F12}-\\x{11F33}\\x{1342F}"            \
    "\\x{13441}-\\x{13446}\\x{13460}-\\x{143FA}\\x{16100}-\\x{1611D}\\x{16D40}-\\x{16D6C}\\x{18CFF}" \
    "\\x{1B132}\\x{1B155}\\x{1DF25}-\\x{1DF2A}\\x{1E030}-\\x{1E06D}\\x{1E4D0}-\\x{1E4EB}"            \
    "\\x{1E5D0}-\\x{1E5ED}\\x{1E5F0}\\x{2B739}\\x{2EBF0}-\\x{2EE5D}\\x{31350}-\\x{323AF}"
#define NUMBER                                                                                   \
    "\\p{N}\\x{10D40}-\\x{10D49}\\x{116D0}-\\x{116E3}\\x{11BF0}-\\x{11BF9}\\x{11F50}-\\x{11F59}" \
    "\\x{16130}-\\x{16139}\\x{16D70}-\\x{16D79}\\x{1CCF0}-\\x{1CCF9}\\x{1D2C0}-\\x{1D2D3}"       \
    "\\x{1E4F0}-\\x{1E4F9}\\x{1E5F1}-\\x{1E5FA}"
#define SPACE "\\p{White_Space}" /* PCRE2's \s would take U+180E too */

/* Some rule fits at every character, and none backtracks over a run more than once. */
static const char word_pattern[] = "(?i:'(?:s|t|re|ve|m|ll|d))"
                                   "|[^\\r\\n" LETTER NUMBER "]?[" LETTER "]++"
                                   "|[" NUMBER "]"
                                   "| ?[^" SPACE LETTER NUMBER "]++[\\r\\n]*+"
                                   "|" SPACE "*[\\r\\n]"
                                   "|" SPACE "+(?![^" SPACE "])"
                                   "|" SPACE;

typedef struct qwen {
    pcre2_general_context *memory;
    pcre2_compile_context *compiling;
    pcre2_match_context *matching;
    pcre2_match_data *match;
    pcre2_code *pattern;
    unicode_buffer normal;
    bpe pairs;
} qwen;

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

static gesso_status compile_pattern(qwen *q, mem_heap *heap, gesso_error *err)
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
    q->pattern = pcre2_compile((PCRE2_SPTR)word_pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_ANCHORED,
                               &code, &offset, q->compiling);
    return q->pattern ? GESSO_OK : regex_failure(code, err);
}

static gesso_status encode_plain(void *context, const char *text, size_t bytes, text_tokens *tokens,
                                 gesso_error *err)
{
    qwen *q = context;
    if (!q->pattern)
        TRY(compile_pattern(q, tokens->heap, err));
    q->normal.bytes = 0;
    TRY(unicode_append_nfc(&q->normal, text, bytes, err));
    for (size_t at = 0, end; at < q->normal.bytes; at = end) {
        int code = pcre2_match(q->pattern, (PCRE2_SPTR)q->normal.text, q->normal.bytes, at,
                               PCRE2_NO_UTF_CHECK, q->match, q->matching);
        if (code < 0)
            return regex_failure(code, err);
        end = pcre2_get_ovector_pointer(q->match)[1];
        TRY(bpe_encode(&q->pairs, q->normal.text + at, end - at, tokens, err));
    }
    return GESSO_OK;
}

gesso_status text_qwen_encode(const char *text, size_t bytes, float weight, text_tokens *tokens,
                              gesso_error *err)
{
    qwen q = {.normal = {.heap = tokens->heap},
              .pairs = {.byte_ids = table_get(text_qwen_table, QWEN_BYTE_IDS),
                        .merges = table_get(text_qwen_table, QWEN_MERGES)}};
    gesso_status status = tokens_encode(text_qwen_table, encode_plain, &q, text, bytes, weight, tokens, err);
    bpe_clear(&q.pairs);
    mem_free(q.normal.text);
    pcre2_code_free(q.pattern);
    pcre2_match_data_free(q.match);
    pcre2_match_context_free(q.matching);
    pcre2_compile_context_free(q.compiling);
    pcre2_general_context_free(q.memory);
    return status;
}
