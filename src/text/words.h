/* What Qwen's and CLIP's tokenizers share: NFC, a split into words, and byte-pair encoding of each word. */
#ifndef GESSO_TEXT_WORDS_H
#define GESSO_TEXT_WORDS_H

#include "text/text.h"

/* `tokenizers` splits by Unicode 16. The ranges are what that adds to Unicode 14, which PCRE2 10.42 has. */
#define LETTER                                                                                       \
    "\\p{L}\\x{1C89}-\\x{1C8A}\\x{A7CB}-\\x{A7CD}\\x{A7DA}-\\x{A7DC}\\x{105C0}-\\x{105F3}"           \
    "\\x{10D4A}-\\x{10D65}\\x{10D6F}-\\x{10D85}\\x{10EC2}-\\x{10EC4}\\x{1123F}-\\x{11240}"           \
    "\\x{11380}-\\x{11389}\\x{1138B}\\x{1138E}\\x{11390}-\\x{113B5}\\x{113B7}\\x{113D1}\\x{113D3}"   \
    "\\x{11BC0}-\\x{11BE0}\\x{11F02}\\x{11F04}-\\x{11F10}\\x{11F12}-\\x{11F33}\\x{1342F}"            \
    "\\x{13441}-\\x{13446}\\x{13460}-\\x{143FA}\\x{16100}-\\x{1611D}\\x{16D40}-\\x{16D6C}\\x{18CFF}" \
    "\\x{1B132}\\x{1B155}\\x{1DF25}-\\x{1DF2A}\\x{1E030}-\\x{1E06D}\\x{1E4D0}-\\x{1E4EB}"            \
    "\\x{1E5D0}-\\x{1E5ED}\\x{1E5F0}\\x{2B739}\\x{2EBF0}-\\x{2EE5D}\\x{31350}-\\x{323AF}"
#define NUMBER                                                                                   \
    "\\p{N}\\x{10D40}-\\x{10D49}\\x{116D0}-\\x{116E3}\\x{11BF0}-\\x{11BF9}\\x{11F50}-\\x{11F59}" \
    "\\x{16130}-\\x{16139}\\x{16D70}-\\x{16D79}\\x{1CCF0}-\\x{1CCF9}\\x{1D2C0}-\\x{1D2D3}"       \
    "\\x{1E4F0}-\\x{1E4F9}\\x{1E5F1}-\\x{1E5FA}"
#define SPACE "\\p{White_Space}" /* PCRE2's \s would take U+180E too */

typedef struct words_tokenizer {
    const uint8_t *table;
    const char *pattern; /* some rule must fit at every character */

    /* Unless 0, the text is put in lower case, white space is dropped, and the id of each word's last byte is
     * raised by this. */
    int32_t end_offset;
} words_tokenizer;

/* As text_qwen_encode. */
gesso_status words_encode(const words_tokenizer *kind, const char *text, size_t bytes, float weight,
                          text_tokens *tokens, gesso_error *err);

#endif
