#include "text/table.h"

/* The root is node 0. A node's children are sorted by label and end where those of the next node begin. */
typedef struct trie_node {
    uint32_t link; /* first child << 8 | label */
    int32_t value; /* negative if no key ends here */
} trie_node;

table_section table_get(const uint8_t *table, int section)
{
    uint32_t offsets[2];
    memcpy(offsets, table + (size_t)section * sizeof offsets[0], sizeof offsets);
    return (table_section){table + offsets[0], offsets[1] - offsets[0]};
}

static trie_node node_at(table_section trie, uint32_t index)
{
    trie_node node;
    TABLE_READ(trie, index, &node);
    return node;
}

/* 0 if there is none. */
static uint32_t find_child(table_section trie, uint32_t parent, uint8_t label)
{
    uint32_t low = node_at(trie, parent).link >> 8, high = node_at(trie, parent + 1).link >> 8;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        uint8_t found = (uint8_t)node_at(trie, middle).link;
        if (found == label)
            return middle;
        if (found < label)
            low = middle + 1;
        else
            high = middle;
    }
    return 0;
}

bool table_next_key(table_search *search)
{
    uint32_t node = search->node;
    for (size_t at = search->key_bytes; at < search->bytes; at++) {
        node = find_child(search->trie, node, (uint8_t)search->text[at]);
        if (node == 0)
            break;
        int32_t value = node_at(search->trie, node).value;
        if (value >= 0) {
            search->key_bytes = at + 1;
            search->value = value;
            search->node = node;
            return true;
        }
    }
    return false;
}
