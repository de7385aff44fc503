/* The tables of assets/tokenizers/, read in place. tools/make_tokenizer_tables.py writes them.
 * A table is little-endian: the u32 offset of each section and of the end, then the sections. */
#ifndef GESSO_TEXT_TABLE_H
#define GESSO_TEXT_TABLE_H

#include "base/util.h"

/* Every table starts with a trie from the tokens that are matched literally to their ids. */
enum { TABLE_ADDED_TOKENS };

typedef struct table_section {
    const uint8_t *data;
    size_t bytes;
} table_section;

table_section table_get(const uint8_t *table, int section);

/* Copies item `index` of a section that is an array of the type of `*item`. */
#define TABLE_READ(section, index, item) \
    memcpy(item, (section).data + (size_t)(index) * sizeof *(item), sizeof *(item))

/* A search of a trie for the keys that `text` starts with. Start with the first three fields. */
typedef struct table_search {
    table_section trie;
    const char *text;
    size_t bytes;
    size_t key_bytes; /* of the key last found */
    int32_t value;    /* its value */
    uint32_t node;
} table_search;

/* Finds the next key, shortest first; false if there is none. */
bool table_next_key(table_search *search);

#endif
