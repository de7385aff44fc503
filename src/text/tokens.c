#include "text/tokens.h"

#include "text/table.h"
#include "text/unicode.h"

gesso_status text_tokens_add(text_tokens *tokens, int32_t id, float weight, gesso_error *err)
{
    struct text_token *items =
        mem_grow(tokens->heap, tokens->items, &tokens->capacity, tokens->count + 1, sizeof *items);
    if (!items)
        return err_no_memory(err);
    items[tokens->count++] = (struct text_token){id, weight};
    tokens->items = items;
    return GESSO_OK;
}

void text_tokens_clear(text_tokens *tokens)
{
    mem_free(tokens->items);
    *tokens = (text_tokens){.heap = tokens->heap};
}

static gesso_status split_at_added(table_section added, tokens_encoder *encode, void *context,
                                   const char *text, size_t bytes, text_tokens *tokens, gesso_error *err)
{
    size_t start = 0;
    for (size_t at = 0; at < bytes;) {
        /* No added token is the start of another, so the first key found is the only one. */
        table_search search = {.trie = added, .text = text + at, .bytes = bytes - at};
        if (!table_next_key(&search)) {
            at++;
            continue;
        }
        if (at > start)
            TRY(encode(context, text + start, at - start, tokens, err));
        TRY(text_tokens_add(tokens, search.value, 1, err));
        at += search.key_bytes;
        start = at;
    }
    return start < bytes ? encode(context, text + start, bytes - start, tokens, err) : GESSO_OK;
}

gesso_status tokens_encode(const uint8_t *table, tokens_encoder *encode, void *context, const char *text,
                           size_t bytes, float weight, text_tokens *tokens, gesso_error *err)
{
    TRY(unicode_check(text, bytes, TEXT_MAX_ENCODED_BYTES, err));
    size_t first = tokens->count;
    gesso_status status =
        split_at_added(table_get(table, TABLE_ADDED_TOKENS), encode, context, text, bytes, tokens, err);
    if (status != GESSO_OK)
        tokens->count = first;
    for (size_t i = first; i < tokens->count; i++)
        tokens->items[i].weight = weight;
    return status;
}
