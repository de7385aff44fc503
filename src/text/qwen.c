/* Qwen's tokenizer. */
#include "base/embedded.h"
#include "text/words.h"

EMBEDDED(text_qwen_table);

/* Some rule fits at every character, and none backtracks over a run more than once. */
static const char word_pattern[] = "(?i:'(?:s|t|re|ve|m|ll|d))"
                                   "|[^\\r\\n" LETTER NUMBER "]?[" LETTER "]++"
                                   "|[" NUMBER "]"
                                   "| ?[^" SPACE LETTER NUMBER "]++[\\r\\n]*+"
                                   "|" SPACE "*[\\r\\n]"
                                   "|" SPACE "+(?![^" SPACE "])"
                                   "|" SPACE;

gesso_status text_qwen_encode(const char *text, size_t bytes, float weight, text_tokens *tokens,
                              gesso_error *err)
{
    return words_encode(&(words_tokenizer){text_qwen_table, word_pattern, 0}, text, bytes, weight, tokens,
                        err);
}
