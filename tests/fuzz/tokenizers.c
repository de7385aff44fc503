/* An input is text for both tokenizers. Their ids must spell it again. */
#include <ctype.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/embedded.h"
#include "fuzz.h"
#include "text/table.h"
#include "text/text.h"
#include "text/unicode.h"

EMBEDDED(text_qwen_table);
EMBEDDED(text_t5_table);

/* Sections of the tables, as tools/make_tokenizer_tables.py writes them. */
enum { QWEN_BYTE_IDS = 1, QWEN_MERGES = 2, T5_PIECES = 2 };
enum { QWEN_PLAIN_IDS = TEXT_QWEN_PAD, QWEN_IDS = 151669, T5_IDS = 32100, ID_BITS = 20 };

typedef gesso_status encoder(const char *text, size_t bytes, float weight, text_tokens *tokens,
                             gesso_error *err);

static mem_heap heap;

/* A plain id of Qwen's joins two others, or else `right` is negative and `left` is its byte. */
static struct {
    int32_t left, right;
} parts[QWEN_PLAIN_IDS];

static void read_parts(void)
{
    table_section bytes = table_get(text_qwen_table, QWEN_BYTE_IDS);
    table_section merges = table_get(text_qwen_table, QWEN_MERGES);
    for (int32_t byte = 0, id; byte < 256; byte++) {
        TABLE_READ(bytes, byte, &id);
        parts[id].left = byte;
        parts[id].right = -1;
    }
    for (uint64_t i = 0, merge, mask = (1 << ID_BITS) - 1; i < merges.bytes / sizeof merge; i++) {
        TABLE_READ(merges, i, &merge);
        parts[merge & mask].left = (int32_t)(merge >> 2 * ID_BITS);
        parts[merge & mask].right = (int32_t)(merge >> ID_BITS & mask);
    }
}

/* The length of the key at the start of `text` that has this id, or 0. */
static size_t key_bytes(table_section trie, const char *text, int32_t id)
{
    for (table_search search = {.trie = trie, .text = text, .bytes = strlen(text)}; table_next_key(&search);)
        if (search.value == id)
            return search.key_bytes;
    return 0;
}

static void spell(int32_t id, unicode_buffer *out)
{
    if (parts[id].right < 0) {
        require(unicode_append(out, &(char){(char)parts[id].left}, 1, NULL) == GESSO_OK);
        return;
    }
    spell(parts[id].left, out);
    spell(parts[id].right, out);
}

static text_tokens encode(encoder *tokenizer, int32_t ids, const char *text, size_t bytes)
{
    text_tokens tokens = {.heap = &heap};
    char *exact = memcpy(fuzz_alloc(bytes), text, bytes);
    require(tokenizer(exact, bytes, 1.5F, &tokens, NULL) == GESSO_OK);
    free(exact);
    for (size_t i = 0; i < tokens.count; i++)
        require(tokens.items[i].id >= 0 && tokens.items[i].id < ids && tokens.items[i].weight == 1.5F);
    return tokens;
}

/* Between added tokens, the ids spell the text in utf8proc's own NFC, which has one known fault. */
static void check_qwen(const char *text)
{
    text_tokens tokens = encode(text_qwen_encode, QWEN_IDS, text, strlen(text));
    table_section added = table_get(text_qwen_table, TABLE_ADDED_TOKENS);
    for (size_t i = 0; i <= tokens.count; i++) {
        unicode_buffer spelled = {.heap = &heap};
        for (; i < tokens.count && tokens.items[i].id < QWEN_PLAIN_IDS; i++)
            spell(tokens.items[i].id, &spelled);
        require(unicode_append(&spelled, "", 1, NULL) == GESSO_OK);
        size_t plain_bytes = 0, added_bytes = 0;
        while (text[plain_bytes] && (i == tokens.count || !(added_bytes = key_bytes(added, text + plain_bytes,
                                                                                    tokens.items[i].id))))
            plain_bytes++;
        require(i == tokens.count || added_bytes > 0);

        char *plain = fuzz_text(text, plain_bytes), *normal = (char *)utf8proc_NFC((const uint8_t *)plain);
        require(normal && (strcmp(normal, spelled.text) == 0 || strstr(plain, "\u11A7")));
        text += plain_bytes + added_bytes;
        free(normal);
        free(plain);
        mem_free(spelled.text);
    }
    text_tokens_clear(&tokens);
}

/* T5 replaces or lacks many characters, so only the words of ASCII letters and digits are spelled. */
static void check_t5(const char *text)
{
    text_tokens tokens = encode(text_t5_encode, T5_IDS, text, strlen(text));
    text_tokens_clear(&tokens);

    char *words = fuzz_text(text, strlen(text));
    unicode_buffer marked = {.heap = &heap};
    for (char *c = words; *c; c++) {
        if (!isalnum((unsigned char)*c)) {
            *c = ' ';
            continue;
        }
        if (c == words || c[-1] == ' ')
            require(unicode_append(&marked, "\u2581", strlen("\u2581"), NULL) == GESSO_OK);
        require(unicode_append(&marked, c, 1, NULL) == GESSO_OK);
    }
    require(unicode_append(&marked, "", 1, NULL) == GESSO_OK);
    tokens = encode(text_t5_encode, T5_IDS, words, strlen(words));
    const char *rest = marked.text;
    for (size_t i = 0; i < tokens.count; i++) {
        size_t bytes = key_bytes(table_get(text_t5_table, T5_PIECES), rest, tokens.items[i].id);
        require(bytes > 0);
        rest += bytes;
    }
    require(!*rest);
    text_tokens_clear(&tokens);
    mem_free(marked.text);
    free(words);
}

/* Just what is not UTF-8 is refused, and a failure leaves the list as it was. */
static void check_failures(encoder *tokenizer, const char *data, size_t bytes)
{
    bool valid = utf8proc_decompose((const uint8_t *)data, (utf8proc_ssize_t)bytes, NULL, 0, 0) >= 0;
    mem_heap failing = {.fail_at = 2 + (long long)(bytes % 32)};
    text_tokens tokens = {.heap = &failing};
    require(text_tokens_add(&tokens, 7, 2, NULL) == GESSO_OK);
    gesso_status status = tokenizer(data, bytes, 1, &tokens, NULL);
    bool starved = failing.requests >= failing.fail_at;
    require(status == (!valid ? GESSO_BAD_ARGUMENT : starved ? GESSO_NO_MEMORY : GESSO_OK));
    require(tokens.items[0].id == 7 && tokens.items[0].weight == 2);
    require(status == GESSO_OK || tokens.count == 1);
    text_tokens_clear(&tokens);
}

bool fuzz_target(const uint8_t *data, size_t bytes)
{
    if (parts[0].right == 0)
        read_parts();
    check_failures(text_qwen_encode, (const char *)data, bytes);
    check_failures(text_t5_encode, (const char *)data, bytes);
    char *text = fuzz_valid_text(data, bytes);
    check_qwen(text);
    check_t5(text);
    free(text);
    return true;
}
