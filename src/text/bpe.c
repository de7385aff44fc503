#include "text/bpe.h"

enum { ID_BITS = 20, NO_TOKEN = -1 };

/* The word's tokens so far: a linked list, each at the index of its first byte. */
typedef struct bpe_symbol {
    int32_t id;
    int32_t joined; /* what it makes with the next one, or NO_TOKEN */
    uint32_t previous, next;
} bpe_symbol;

static int32_t find_merge(table_section merges, int32_t left, int32_t right)
{
    uint64_t pair = (uint64_t)left << ID_BITS | (uint64_t)right, merge;
    size_t low = 0, high = merges.bytes / sizeof merge;
    while (low < high) {
        size_t middle = (low + high) / 2;
        TABLE_READ(merges, middle, &merge);
        if (merge >> ID_BITS == pair)
            return (int32_t)(merge - (pair << ID_BITS));
        if (merge >> ID_BITS < pair)
            low = middle + 1;
        else
            high = middle;
    }
    return NO_TOKEN;
}

/* The queue is a binary heap of joined id << 32 | symbol: the lowest id first, and of those the leftmost. */
static void push(bpe *b, uint64_t entry)
{
    size_t at = b->queued++;
    for (; at > 0 && b->queue[(at - 1) / 2] > entry; at = (at - 1) / 2)
        b->queue[at] = b->queue[(at - 1) / 2];
    b->queue[at] = entry;
}

static uint64_t pop(bpe *b)
{
    uint64_t least = b->queue[0], last = b->queue[--b->queued];
    size_t at = 0;
    for (size_t child = 1; child < b->queued; child = 2 * at + 1) {
        if (child + 1 < b->queued && b->queue[child + 1] < b->queue[child])
            child++;
        if (last <= b->queue[child])
            break;
        b->queue[at] = b->queue[child];
        at = child;
    }
    b->queue[at] = last;
    return least;
}

/* Queues the merge of a symbol with the next one. Its older entries stay, and are skipped when they come up.
 */
static void offer(bpe *b, uint32_t at, uint32_t end)
{
    bpe_symbol *left = &b->symbols[at];
    left->joined = left->next < end ? find_merge(b->merges, left->id, b->symbols[left->next].id) : NO_TOKEN;
    if (left->joined != NO_TOKEN)
        push(b, (uint64_t)left->joined << 32 | at);
}

static void join(bpe *b, uint32_t at, uint32_t end)
{
    bpe_symbol *left = &b->symbols[at], *right = &b->symbols[left->next];
    left->id = left->joined;
    left->next = right->next;
    right->joined = NO_TOKEN;
    if (left->next < end)
        b->symbols[left->next].previous = at;
    offer(b, at, end);
    if (at > 0)
        offer(b, left->previous, end);
}

static gesso_status reserve(bpe *b, mem_heap *heap, size_t bytes, gesso_error *err)
{
    bpe_symbol *symbols = mem_grow(heap, b->symbols, &b->symbol_capacity, bytes, sizeof *symbols);
    if (!symbols)
        return err_no_memory(err);
    b->symbols = symbols;
    /* Under `bytes` entries at first, and each of under `bytes` joins takes one and adds at most two. */
    uint64_t *queue = mem_grow(heap, b->queue, &b->queue_capacity, 2 * bytes, sizeof *queue);
    if (!queue)
        return err_no_memory(err);
    b->queue = queue;
    return GESSO_OK;
}

gesso_status bpe_encode(bpe *b, const char *word, size_t bytes, text_tokens *tokens, gesso_error *err)
{
    TRY(reserve(b, tokens->heap, bytes, err));
    uint32_t end = (uint32_t)bytes;
    for (uint32_t at = 0; at < end; at++) {
        b->symbols[at] = (bpe_symbol){.previous = at - 1, .next = at + 1};
        TABLE_READ(b->byte_ids, (uint8_t)word[at], &b->symbols[at].id);
    }
    b->symbols[end - 1].id += b->end_offset;
    for (uint32_t at = 0; at < end; at++)
        offer(b, at, end);
    while (b->queued > 0) {
        uint64_t entry = pop(b);
        uint32_t at = (uint32_t)entry;
        if (b->symbols[at].joined == (int32_t)(entry >> 32))
            join(b, at, end);
    }
    for (uint32_t at = 0; at < end; at = b->symbols[at].next)
        TRY(text_tokens_add(tokens, b->symbols[at].id, 1, err));
    return GESSO_OK;
}

void bpe_clear(bpe *b)
{
    mem_free(b->symbols);
    mem_free(b->queue);
    *b = (bpe){0};
}
