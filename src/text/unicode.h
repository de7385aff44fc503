/* UTF-8 text: checking, walking, collecting and normalising it. */
#ifndef GESSO_TEXT_UNICODE_H
#define GESSO_TEXT_UNICODE_H

#include "base/error.h"
#include "base/memory.h"

/* Refuses text that is too long or is not UTF-8. The other functions take checked text. */
gesso_status unicode_check(const char *text, size_t bytes, size_t max_bytes, gesso_error *err);

/* Reads one character, and returns its length in bytes. */
size_t unicode_read(const char *text, size_t bytes, int32_t *code);

/* Length in bytes of the first grapheme cluster of text that is not empty. */
size_t unicode_cluster_bytes(const char *text, size_t bytes);

/* Unicode's White_Space property. */
bool unicode_is_space(int32_t code);

/* Growing text with no zero at its end. Start with {.heap = heap}, and free `text`. */
typedef struct unicode_buffer {
    mem_heap *heap;
    char *text;
    size_t bytes, capacity;
} unicode_buffer;

gesso_status unicode_append(unicode_buffer *buffer, const char *text, size_t bytes, gesso_error *err);

/* Appends the text in normalisation form C, in linear time. */
gesso_status unicode_append_nfc(unicode_buffer *buffer, const char *text, size_t bytes, gesso_error *err);

/* Appends the text in lower case, a character at a time: a final sigma is like any other. */
gesso_status unicode_append_lower(unicode_buffer *buffer, const char *text, size_t bytes, gesso_error *err);

#endif
