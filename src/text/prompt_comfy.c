/* ComfyUI's weights. (text) multiplies by 1.1, (text:1.4) replaces the weight around it, and \( and \) are
 * plain brackets. */
#include "text/text.h"

#include <math.h>

enum { MOST_DEPTH = 64 };

#define BLANKS " \t\n\v\f\r"

typedef struct parser {
    mem_heap *heap;
    text_prompt *result;
    size_t bytes, run_capacity;
} parser;

static bool is_escape(const char *at, const char *end)
{
    return at + 1 < end && at[0] == '\\' && (at[1] == '(' || at[1] == ')');
}

static gesso_status add_run(parser *p, const char *at, const char *end, double weight, gesso_error *err)
{
    text_prompt *result = p->result;
    if (!(fabs(weight) <= TEXT_MAX_WEIGHT))
        return err_fail(
            err, GESSO_BAD_ARGUMENT,
            "the weight %g is not between -%d and %d. Write \\( and \\) for brackets that are part "
            "of the text.",
            weight, TEXT_MAX_WEIGHT, TEXT_MAX_WEIGHT);
    struct text_run *runs =
        mem_grow(p->heap, result->runs, &p->run_capacity, result->run_count + 1, sizeof *runs);
    if (!runs)
        return err_no_memory(err);
    const size_t start = p->bytes;
    for (; at < end; at++)
        if (!is_escape(at, end))
            result->text[p->bytes++] = *at;
    result->runs = runs;
    runs[result->run_count++] = (struct text_run){start, p->bytes - start, (float)weight};
    return GESSO_OK;
}

/* If the text between a pair of brackets ends in ":NUMBER", takes that as the weight. Gives its new end. */
static const char *cut_weight(const char *start, const char *end, double *weight)
{
    const char *colon = end;
    while (colon > start && *colon != ':')
        colon--;
    if (colon == start)
        return end;
    double number;
    const char *at = colon + 1 + strspn(colon + 1, BLANKS);
    const size_t bytes = text_read_number(at, &number);
    if (bytes == 0 || at + bytes + strspn(at + bytes, BLANKS) != end)
        return end;
    *weight = number;
    return colon;
}

/* A piece ends where a pair of outermost brackets opens or has closed. `*level` counts the open ones, and
 * falls below 0 after a stray ")". */
static const char *end_of_piece(const char *start, const char *end, int *level)
{
    for (const char *at = start; at < end; at++) {
        if (is_escape(at, end))
            at++;
        else if (*at == '(' && *level == 0 && at > start)
            return at;
        else if (*at == '(')
            ++*level;
        else if (*at == ')' && --*level == 0)
            return at + 1;
    }
    return end;
}

/* NOLINTNEXTLINE(misc-no-recursion): MOST_DEPTH bounds it */
static gesso_status read_pieces(parser *p, const char *at, const char *end, double weight, int depth,
                                gesso_error *err)
{
    if (depth > MOST_DEPTH)
        return err_fail(err, GESSO_BAD_ARGUMENT, "its brackets are nested more than %d deep", MOST_DEPTH);
    int level = 0;
    for (const char *next; at < end; at = next) {
        next = end_of_piece(at, end, &level);
        if (next - at >= 2 && *at == '(' && next[-1] == ')' && next[-2] != '\\') {
            double inner = weight * 1.1;
            const char *inner_end = cut_weight(at + 1, next - 1, &inner);
            TRY(read_pieces(p, at + 1, inner_end, inner, depth + 1, err));
        } else {
            TRY(add_run(p, at, next, weight, err));
        }
    }
    return GESSO_OK;
}

gesso_status text_prompt_parse_comfy(mem_heap *heap, const char *prompt, text_prompt *result,
                                     gesso_error *err)
{
    const size_t bytes = strlen(prompt);
    if (!(result->text = mem_alloc(heap, bytes + 1, 1)))
        return err_no_memory(err);
    return read_pieces(&(parser){.heap = heap, .result = result}, prompt, prompt + bytes, 1, 0, err);
}
