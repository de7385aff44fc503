/* A tokenizer.json that the user names. A model can use only the tokenizer that it was trained with, and
 * those are built in, so the file is just checked. */
#ifndef GESSO_TEXT_VOCABULARY_H
#define GESSO_TEXT_VOCABULARY_H

#include "text/text.h"

/* Fails unless it is Qwen's: as many tokens, and the same id for every word of small letters. */
gesso_status text_check_vocabulary(mem_heap *heap, const char *path, gesso_error *err);

#endif
