/* Byte-pair encoding of one word, in O(n log n). */
#ifndef GESSO_TEXT_BPE_H
#define GESSO_TEXT_BPE_H

#include "text/table.h"
#include "text/text.h"

/* Set the first three and zero the rest, which is working memory that is kept between words. */
typedef struct bpe {
    table_section byte_ids; /* i32 for each byte */
    table_section merges;   /* sorted u64: left id, right id, joined id; 20 bits each. Low ids join first. */
    int32_t end_offset;     /* added to the id of the word's last byte */
    struct bpe_symbol *symbols;
    uint64_t *queue;
    size_t symbol_capacity, queue_capacity, queued;
} bpe;

/* Appends the ids of a word of 1 to 2^31 bytes. Memory comes from the list's heap. */
gesso_status bpe_encode(bpe *b, const char *word, size_t bytes, text_tokens *tokens, gesso_error *err);
void bpe_clear(bpe *b);

#endif
