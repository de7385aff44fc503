/* T5's tokenizer: a character map, a split at white space, and the best-scoring pieces of each word
 * (Kudo 2018, "Subword Regularization"). Where SentencePiece and `tokenizers` differ it follows the latter,
 * which Anima's pipelines use. */
#include "base/embedded.h"
#include "text/table.h"
#include "text/tokens.h"
#include "text/unicode.h"

EMBEDDED(text_t5_table);
enum {
    T5_CHARACTER_MAP = TABLE_ADDED_TOKENS + 1, /* trie of offsets into T5_REPLACEMENTS */
    T5_PIECES,                                 /* trie of ids */
    T5_SCORES,                                 /* f64 for each id, then one for an unknown character */
    T5_REPLACEMENTS                            /* strings, each ended by a zero */
};

enum { UNKNOWN_ID = 2, LONGEST_MAPPED_CLUSTER = 5 /* bytes */ };

/* U+2581 starts every word. The character map turns the text's own into spaces. */
static const char word_mark[] = "\xE2\x96\x81";

/* The best way found to spell a word up to some byte. */
typedef struct spelling {
    double score;
    int32_t id;          /* of its last piece */
    uint32_t last_bytes; /* of that piece; 0 if there is no way yet */
} spelling;

typedef struct t5 {
    unicode_buffer mapped, word;
    spelling *best;
    size_t best_capacity;
} t5;

/* What the map gives for the shortest key that the text starts with, or NULL. */
static const char *find_replacement(const char *text, size_t bytes)
{
    table_search search = {.trie = table_get(text_t5_table, T5_CHARACTER_MAP), .text = text, .bytes = bytes};
    if (!table_next_key(&search))
        return NULL;
    return (const char *)table_get(text_t5_table, T5_REPLACEMENTS).data + search.value;
}

/* A short cluster is replaced whole, even if only its start is a key; others go a character at a time. */
static gesso_status map_cluster(unicode_buffer *mapped, const char *cluster, size_t bytes, gesso_error *err)
{
    const char *whole = bytes <= LONGEST_MAPPED_CLUSTER ? find_replacement(cluster, bytes) : NULL;
    if (whole)
        return unicode_append(mapped, whole, strlen(whole), err);
    for (size_t at = 0, length; at < bytes; at += length) {
        int32_t code;
        length = unicode_read(cluster + at, bytes - at, &code);
        const char *other = find_replacement(cluster + at, length);
        TRY(unicode_append(mapped, other ? other : cluster + at, other ? strlen(other) : length, err));
    }
    return GESSO_OK;
}

/* Of equal scores the first stays, which is the one with the longest last piece. */
static void extend(spelling *from, int32_t id, size_t bytes, double piece_score)
{
    double score = from->score + piece_score;
    if (from[bytes].last_bytes == 0 || score > from[bytes].score)
        from[bytes] = (spelling){score, id, (uint32_t)bytes};
}

/* Viterbi's algorithm. best: [bytes + 1], zeroed. */
static void find_spellings(const char *word, size_t bytes, spelling *best)
{
    table_section pieces = table_get(text_t5_table, T5_PIECES), scores = table_get(text_t5_table, T5_SCORES);
    double score, unknown_score;
    TABLE_READ(scores, scores.bytes / sizeof score - 1, &unknown_score);
    for (size_t at = 0, length; at < bytes; at += length) {
        int32_t code;
        length = unicode_read(word + at, bytes - at, &code);
        bool known = false;
        table_search search = {.trie = pieces, .text = word + at, .bytes = bytes - at};
        while (table_next_key(&search)) {
            TABLE_READ(scores, search.value, &score);
            extend(best + at, search.value, search.key_bytes, score);
            known = known || search.key_bytes == length;
        }
        if (!known)
            extend(best + at, UNKNOWN_ID, length, unknown_score);
    }
}

/* Follows the best spelling back from the word's end. A run of unknown characters gives one id. */
static gesso_status add_spelling(const spelling *best, size_t bytes, text_tokens *tokens, gesso_error *err)
{
    size_t first = tokens->count;
    bool was_unknown = false;
    for (size_t at = bytes; at > 0; at -= best[at].last_bytes) {
        bool unknown = best[at].id == UNKNOWN_ID;
        if (!unknown || !was_unknown)
            TRY(text_tokens_add(tokens, best[at].id, 1, err));
        was_unknown = unknown;
    }
    for (size_t low = first, high = tokens->count; low + 1 < high; low++, high--) {
        struct text_token token = tokens->items[low];
        tokens->items[low] = tokens->items[high - 1];
        tokens->items[high - 1] = token;
    }
    return GESSO_OK;
}

static gesso_status encode_word(t5 *t, const char *text, size_t bytes, text_tokens *tokens, gesso_error *err)
{
    t->word.bytes = 0;
    TRY(unicode_append(&t->word, word_mark, strlen(word_mark), err));
    TRY(unicode_append(&t->word, text, bytes, err));
    spelling *best = mem_grow(tokens->heap, t->best, &t->best_capacity, t->word.bytes + 1, sizeof *best);
    if (!best)
        return err_no_memory(err);
    t->best = memset(best, 0, (t->word.bytes + 1) * sizeof *best);
    find_spellings(t->word.text, t->word.bytes, best);
    return add_spelling(best, t->word.bytes, tokens, err);
}

static gesso_status encode_plain(void *context, const char *text, size_t bytes, text_tokens *tokens,
                                 gesso_error *err)
{
    t5 *t = context;
    t->mapped.bytes = 0;
    for (size_t at = 0, length; at < bytes; at += length) {
        length = unicode_cluster_bytes(text + at, bytes - at);
        TRY(map_cluster(&t->mapped, text + at, length, err));
    }
    TRY(unicode_append(&t->mapped, " ", 1, err)); /* ends the last word */
    for (size_t start = 0, at = 0, length; at < t->mapped.bytes; at += length) {
        int32_t code;
        length = unicode_read(t->mapped.text + at, t->mapped.bytes - at, &code);
        if (!unicode_is_space(code))
            continue;
        if (at > start)
            TRY(encode_word(t, t->mapped.text + start, at - start, tokens, err));
        start = at + length;
    }
    return GESSO_OK;
}

gesso_status text_t5_encode(const char *text, size_t bytes, float weight, text_tokens *tokens,
                            gesso_error *err)
{
    t5 t = {.mapped = {.heap = tokens->heap}, .word = {.heap = tokens->heap}};
    gesso_status status = tokens_encode(text_t5_table, encode_plain, &t, text, bytes, weight, tokens, err);
    mem_free(t.mapped.text);
    mem_free(t.word.text);
    mem_free(t.best);
    return status;
}
