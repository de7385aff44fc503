/* The weight syntax of docs/prompts.md. A bracket's weight is known only at its end, so one pass notes
 * which brackets enclose each span of text, and a second multiplies the weights. */
#include <math.h>

#include "text/text.h"
#include "text/unicode.h"

#define BRACKET_WEIGHT 1.1

/* The two kinds nest independently: in "([a)b]", b is in the square brackets only. */
enum { ROUND, SQUARE, KINDS };

/* A pair of brackets. Group 0 stands for the whole prompt. */
typedef struct group {
    size_t parent; /* the one of its kind around it, which comes earlier */
    double weight;
} group;

/* Text with the same groups around it. It ends where the next span starts. */
typedef struct span {
    size_t start, groups[KINDS];
    double weight; /* apart from the groups' */
} span;

typedef struct parser {
    text_syntax syntax;
    unicode_buffer plain;
    group *groups;
    span *spans;
    size_t group_count, group_capacity, span_count, span_capacity;
    size_t *breaks, break_count, break_capacity;
    size_t open[KINDS]; /* the innermost open groups */
    size_t brace_depth;
    size_t bar_depth;  /* that of the innermost open braces with a bar in them, or 0 */
    size_t json_depth; /* that of the outermost open braces that begin with a quotation mark, or 0 */
} parser;

static gesso_status open_group(parser *p, int kind, double weight, gesso_error *err)
{
    group *groups =
        mem_grow(p->plain.heap, p->groups, &p->group_capacity, p->group_count + 1, sizeof *groups);
    if (!groups)
        return err_no_memory(err);
    p->groups = groups;
    groups[p->group_count] = (group){p->open[kind], weight};
    p->open[kind] = p->group_count++;
    return GESSO_OK;
}

static void close_group(parser *p, int kind)
{
    p->open[kind] = p->groups[p->open[kind]].parent;
}

static gesso_status add_text(parser *p, const char *text, size_t bytes, double weight, gesso_error *err)
{
    const span *last = p->span_count > 0 ? &p->spans[p->span_count - 1] : NULL;
    if (!last || last->weight != weight || memcmp(last->groups, p->open, sizeof p->open) != 0) {
        span *spans = mem_grow(p->plain.heap, p->spans, &p->span_capacity, p->span_count + 1, sizeof *spans);
        if (!spans)
            return err_no_memory(err);
        p->spans = spans;
        spans[p->span_count++] = (span){p->plain.bytes, {p->open[ROUND], p->open[SQUARE]}, weight};
    }
    return unicode_append(&p->plain, text, bytes, err);
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_word_byte(char c)
{
    return is_digit(c) || (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') || c == '_';
}

bool text_is_word_at(const char *text, const char *at, const char *word)
{
    return util_starts_with(at, word) && !is_word_byte(at[strlen(word)]) &&
           (at == text || !is_word_byte(at[-1]));
}

/* strtod would follow the locale. The one division rounds as it does, for up to 15 digits. */
size_t text_read_number(const char *text, double *number)
{
    const char *at = text + (*text == '+' || *text == '-');
    bool has_digit = false;
    double digits = 0, scale = 1;
    for (; is_digit(*at); at++, has_digit = true)
        digits = 10 * digits + (*at - '0');
    if (*at == '.') {
        for (at++; is_digit(*at); at++, has_digit = true) {
            digits = scale < 1e100 ? 10 * digits + (*at - '0') : digits;
            scale = scale < 1e100 ? 10 * scale : scale;
        }
    }
    *number = (*text == '-' ? -digits : digits) / scale;
    return has_digit ? (size_t)(at - text) : 0;
}

/* Reads ":NUMBER)" and returns its length, or 0 with `weight` untouched. */
static size_t read_weight(const parser *p, const char *text, double *weight)
{
    if (text[0] != ':')
        return 0;
    const char *blanks = p->syntax == TEXT_A1111 ? " \t\n\v\f\r" : "";
    const char *at = text + 1 + strspn(text + 1, blanks);
    double value;
    size_t bytes = text_read_number(at, &value);
    at += bytes + strspn(at + bytes, blanks);
    if (bytes == 0 || *at != ')')
        return 0;
    *weight = value;
    return (size_t)(at + 1 - text);
}

/* This word ends one of CLIP's chunks. */
#define BREAK_WORD "BREAK"

static gesso_status add_break(parser *p, gesso_error *err)
{
    size_t *breaks =
        mem_grow(p->plain.heap, p->breaks, &p->break_capacity, p->break_count + 1, sizeof *breaks);
    if (!breaks)
        return err_no_memory(err);
    p->breaks = breaks;
    breaks[p->break_count++] = p->plain.bytes;
    return GESSO_OK;
}

/* ComfyUI picks one of {red|blue} at random. Braces without a bar are text, as NovelAI's users write them,
 * and so is a prompt in JSON. */
static gesso_status refuse_choice(parser *p, const char *at, gesso_error *err)
{
    char c = *at;
    if (c == '{')
        p->brace_depth++;
    if (c == '{' && p->json_depth == 0 && at[1 + strspn(at + 1, " \t\n\r")] == '"')
        p->json_depth = p->brace_depth;
    if (c == '|' && p->json_depth == 0)
        p->bar_depth = p->brace_depth;
    if (c == '}' && p->brace_depth == p->json_depth)
        p->json_depth = 0;
    if (c == '}' && p->brace_depth > 0 && p->brace_depth-- == p->bar_depth)
        return err_fail(
            err, GESSO_UNSUPPORTED,
            "{one|other} is ComfyUI's random choice, which needs `dynamic_prompts`. Or write the one "
            "that you want, or \\{ and \\} for braces that are part of the text.");
    return GESSO_OK;
}

/* Outside braces a bar keeps its backslash, as in the tag \||/. */
static bool can_escape(const parser *p, char c)
{
    if (c == '{' || c == '}' || (c == '|' && p->brace_depth > 0))
        return p->syntax == TEXT_A1111;
    return c != '\0' && strchr("()[]\\", c);
}

/* Takes one item of the syntax, or one byte of text, and gives its length. */
static gesso_status read_item(parser *p, const char *prompt, const char *at, size_t *length, gesso_error *err)
{
    *length = p->open[ROUND] ? read_weight(p, at, &p->groups[p->open[ROUND]].weight) : 0;
    if (*length > 0) {
        close_group(p, ROUND);
        return GESSO_OK;
    }
    *length = 1;
    if (*at == '(')
        return open_group(p, ROUND, BRACKET_WEIGHT, err);
    if (*at == '[')
        return open_group(p, SQUARE, 1 / BRACKET_WEIGHT, err);
    if ((*at == ')' && p->open[ROUND]) || (*at == ']' && p->open[SQUARE])) {
        close_group(p, *at == ')' ? ROUND : SQUARE);
        return GESSO_OK;
    }
    if (*at == '\\' && can_escape(p, at[1])) {
        *length = 2;
        return add_text(p, at + 1, 1, 1, err);
    }
    if (text_is_word_at(prompt, at, BREAK_WORD)) {
        *length = strlen(BREAK_WORD);
        return add_break(p, err);
    }
    if (p->syntax == TEXT_A1111)
        TRY(refuse_choice(p, at, err));
    return add_text(p, at, 1, 1, err);
}

static gesso_status refuse_weight(const char *text, size_t bytes, gesso_error *err)
{
    enum { SHOWN_BYTES = 40 };
    size_t shown = 0;
    for (int32_t code; shown < MIN(bytes, (size_t)SHOWN_BYTES) && (uint8_t)text[shown] >= ' ';)
        shown += unicode_read(text + shown, bytes - shown, &code);
    return err_fail(err, GESSO_BAD_ARGUMENT,
                    "the weight of \"%.*s%s\" is not between -%d and %d. Write \\( and \\) for brackets that "
                    "are part of the text.",
                    (int)shown, text, shown < bytes ? "..." : "", TEXT_MAX_WEIGHT, TEXT_MAX_WEIGHT);
}

static gesso_status make_runs(parser *p, text_prompt *result, gesso_error *err)
{
    result->runs = mem_alloc(p->plain.heap, p->span_count, sizeof *result->runs);
    if (!result->runs)
        return err_no_memory(err);
    for (size_t i = 1; i < p->group_count; i++)
        p->groups[i].weight *= p->groups[p->groups[i].parent].weight;
    struct text_run *run = NULL;
    for (size_t i = 0; i < p->span_count; i++) {
        const span *s = &p->spans[i];
        size_t bytes = (i + 1 < p->span_count ? s[1].start : p->plain.bytes) - s->start;
        double weight = s->weight * p->groups[s->groups[ROUND]].weight * p->groups[s->groups[SQUARE]].weight;
        if (isnan(weight) || fabs(weight) > TEXT_MAX_WEIGHT)
            return refuse_weight(p->plain.text + s->start, bytes, err);
        if (!run || run->weight != (float)weight) {
            run = &result->runs[result->run_count++];
            *run = (struct text_run){.start = s->start, .weight = (float)weight};
        }
        run->bytes += bytes;
    }
    return GESSO_OK;
}

static gesso_status parse(parser *p, const char *prompt, text_prompt *result, gesso_error *err)
{
    size_t bytes = strlen(prompt);
    TRY(open_group(p, ROUND, 1, err));
    if (p->syntax != TEXT_PLAIN) {
        for (size_t at = 0, length; at < bytes; at += length)
            TRY(read_item(p, prompt, prompt + at, &length, err));
    } else if (bytes > 0) {
        TRY(add_text(p, prompt, bytes, 1, err));
    }
    TRY(make_runs(p, result, err));
    return unicode_append(&p->plain, "", 1, err);
}

gesso_status text_prompt_parse(mem_heap *heap, const char *prompt, text_syntax syntax, text_prompt *result,
                               gesso_error *err)
{
    parser p = {syntax, .plain = {.heap = heap}};
    *result = (text_prompt){0};
    prompt = prompt ? prompt : "";
    TRY(unicode_check(prompt, strlen(prompt), TEXT_MAX_PROMPT_BYTES, err));
    if (syntax == TEXT_COMFY)
        return text_prompt_parse_comfy(heap, prompt, result, err);
    gesso_status status = parse(&p, prompt, result, err);
    result->text = p.plain.text;
    result->breaks = p.breaks;
    result->break_count = p.break_count;
    mem_free(p.groups);
    mem_free(p.spans);
    return status;
}

void text_prompt_clear(text_prompt *prompt)
{
    mem_free(prompt->text);
    mem_free(prompt->runs);
    mem_free(prompt->breaks);
    *prompt = (text_prompt){0};
}
