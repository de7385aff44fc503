/* {a|b|c} in a prompt: one of them, picked by a seed. */
#ifndef GESSO_BASE_CHOICES_H
#define GESSO_BASE_CHOICES_H

#include "base/buffer.h"
#include "base/error.h"

enum { CHOICES_MOST_DEPTH = 32 };

/* The next 64 random bits of a seed, which it advances. */
uint64_t choices_draw(uint64_t *seed);

/* Appends the text with each pair of braces replaced by one of its parts, as ComfyUI's editor does. Braces
 * nest, and a backslash makes a brace or a bar plain text. It advances `seed`. */
gesso_status choices_pick(byte_buffer *out, const char *text, uint64_t *seed, gesso_error *err);

#endif
