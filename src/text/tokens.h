/* What the tokenizers have in common. */
#ifndef GESSO_TEXT_TOKENS_H
#define GESSO_TEXT_TOKENS_H

#include "text/text.h"

/* Appends the ids of checked text that is not empty and holds no added token. Any weight will do. */
typedef gesso_status tokens_encoder(void *context, const char *text, size_t bytes, text_tokens *tokens,
                                    gesso_error *err);

/* Checks the text, takes the table's added tokens literally, and gives what lies between them to `encode`. */
gesso_status tokens_encode(const uint8_t *table, tokens_encoder *encode, void *context, const char *text,
                           size_t bytes, float weight, text_tokens *tokens, gesso_error *err);

#endif
