/* CLIP's tokenizer, as `tokenizers` has it: without the repairs of ftfy that OpenAI's own makes first. */
#include "base/embedded.h"
#include "text/words.h"

EMBEDDED(text_clip_table);

static const char word_pattern[] = "'(?:s|t|re|ve|m|ll|d)"
                                   "|[" LETTER "]++"
                                   "|[" NUMBER "]"
                                   "|[^" SPACE LETTER NUMBER "]++"
                                   "|" SPACE "++";

gesso_status text_clip_encode(const char *text, size_t bytes, float weight, text_tokens *tokens,
                              gesso_error *err)
{
    return words_encode(&(words_tokenizer){text_clip_table, word_pattern, 256}, text, bytes, weight, tokens,
                        err);
}
