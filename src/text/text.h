/* Prompts into token ids. The tokenizers' tables are packed into the binary. */
#ifndef GESSO_TEXT_TEXT_H
#define GESSO_TEXT_TEXT_H

#include "base/error.h"
#include "base/memory.h"

enum {
    TEXT_QWEN_PAD = 151643,
    TEXT_T5_PAD = 0,
    TEXT_T5_END = 1,
    TEXT_CLIP_START = 49406,
    TEXT_CLIP_END = 49407
};

/* More than these is GESSO_BAD_ARGUMENT. */
enum {
    TEXT_MAX_PROMPT_BYTES = 1 << 20,
    TEXT_MAX_ENCODED_BYTES = 4 << 20, /* leaves room for a template around the prompt */
    TEXT_MAX_WEIGHT = 1000            /* of either sign, after nested weights are multiplied */
};

/* A growing list. Start with {.heap = heap}. */
typedef struct text_tokens {
    mem_heap *heap;
    struct text_token {
        int32_t id;
        float weight;
    } * items;
    size_t count, capacity;
} text_tokens;

gesso_status text_tokens_add(text_tokens *tokens, int32_t id, float weight, gesso_error *err);
void text_tokens_clear(text_tokens *tokens);

/* Each appends the ids of `bytes` of text, all with this weight, and adds no start or end token. Text that
 * is not UTF-8 is GESSO_BAD_ARGUMENT. There is nothing to set up, and time is about linear in the text.
 * After a failure the list holds what it held before. */
gesso_status text_qwen_encode(const char *text, size_t bytes, float weight, text_tokens *tokens,
                              gesso_error *err);
gesso_status text_t5_encode(const char *text, size_t bytes, float weight, text_tokens *tokens,
                            gesso_error *err);
gesso_status text_clip_encode(const char *text, size_t bytes, float weight, text_tokens *tokens,
                              gesso_error *err);

/* A prompt without its weight syntax: runs of text, none empty, neighbours differing in weight. */
typedef struct text_prompt {
    char *text; /* all the runs, ended by a zero byte */
    struct text_run {
        size_t start, bytes;
        float weight;
    } * runs;
    size_t run_count;
    size_t *breaks; /* where in the text each BREAK stood */
    size_t break_count;
} text_prompt;

/* All but the first have weights. A1111 allows blanks around a weight's number, and stable-diffusion.cpp does
 * not. ComfyUI has round brackets alone, and each pair makes a run of its own, whatever its weight. */
typedef enum text_syntax { TEXT_PLAIN, TEXT_A1111, TEXT_PEER, TEXT_COMFY } text_syntax;

/* Reads (text), [text], (text:1.4) and backslash escapes, in linear time and fixed stack. A
 * plain prompt is taken as it is, as one run. An empty or NULL prompt has no runs.
 * Clear the result, after a failure too. */
gesso_status text_prompt_parse(mem_heap *heap, const char *prompt, text_syntax syntax, text_prompt *result,
                               gesso_error *err);
void text_prompt_clear(text_prompt *prompt);

/* text_prompt_parse for TEXT_COMFY, of checked text into a result of zeros. */
gesso_status text_prompt_parse_comfy(mem_heap *heap, const char *prompt, text_prompt *result,
                                     gesso_error *err);

/* Whether `word` stands at `at`, which is in `text`, with no letter, digit or underscore of ASCII beside it.
 */
bool text_is_word_at(const char *text, const char *at, const char *word);

/* Reads a decimal such as -1.5 or .5, and returns its length, or 0. */
size_t text_read_number(const char *text, double *number);

/* A1111's syntax for several prompts. The two functions come before text_prompt_parse, in this order, and
 * their texts are the prompt itself or lie in `memory`. */
enum { TEXT_MAX_PARTS = 16, TEXT_MAX_PROMPTS = 64 };

typedef struct text_part {
    const char *text;
    double weight;
} text_part;

/* Reads AND. */
gesso_status text_prompt_split(mem_arena *memory, const char *prompt, text_part parts[TEXT_MAX_PARTS],
                               size_t *count, gesso_error *err);

/* Reads [from:to:when] and [one|other], and gives the text of each step. Equal texts have one address.
 * `steps_before` is 0, or in a second pass the steps of the first. */
gesso_status text_prompt_schedule(mem_arena *memory, const char *prompt, int steps, int steps_before,
                                  const char **texts, gesso_error *err);

#endif
