#include "cli/axes.h"

#include "base/buffer.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static gesso_status add_value(axis *a, const char *value, gesso_error *err)
{
    if (a->count == AXES_MOST_CELLS)
        return err_fail(err, GESSO_BAD_ARGUMENT, "it has more than %d values", AXES_MOST_CELLS);
    a->values[a->count++] = value;
    return value ? GESSO_OK : err_no_memory(err);
}

/* ---- Ranges, as A1111 writes them: 1-5, 1-9(+2) and 1-10[4] ---- */

typedef struct range {
    double first, step, count;
} range;

/* Moves past a number and the blanks after it. */
static bool take_number(const char **at, double *number)
{
    char *end;
    *number = strtod(*at, &end);
    const bool is_number = end != *at && fabs(*number) < 0x1p53;
    *at = end + strspn(end, " ");
    return is_number;
}

static bool read_range(const char *at, range *r)
{
    double last, third;
    if (!take_number(&at, &r->first) || *at++ != '-' || !take_number(&at, &last))
        return false;
    const char open = *at;
    at += open != '\0';
    if (open && !(take_number(&at, &third) && strchr("([", open) && strcmp(at, open == '(' ? ")" : "]") == 0))
        return false;
    if (open == '[') {
        r->count = floor(third);
        r->step = r->count > 1 ? (last - r->first) / (r->count - 1) : 0;
    } else {
        r->step = open ? third : last < r->first ? -1 : 1;
        r->count = r->step != 0 ? floor((last - r->first) / r->step + 1e-9) + 1 : 0;
    }
    return true;
}

static gesso_status add_range(axis *a, range r, const char *text, mem_arena *memory, gesso_error *err)
{
    const bool is_whole = a->use.row->kind == OPTION_INT || a->use.row->kind == OPTION_SEED;
    if (r.count < 1)
        return err_fail(err, GESSO_BAD_ARGUMENT, "the range '%.100s' has no values", text);
    for (int i = 0; i < r.count; i++) {
        const double sum = r.first + i * r.step, value = fabs(sum) < 1e-9 * fabs(r.step) ? 0 : sum;
        TRY(add_value(a,
                      is_whole ? str_format(memory, "%.0f", trunc(value + copysign(1e-9, value)))
                               : str_format(memory, "%.6g", value),
                      err));
    }
    return GESSO_OK;
}

/* ---- Lists ---- */

/* Moves to the comma after a value, or to the end. As in CSV, quotes keep commas, and two of them are one. */
static gesso_status take_item(const char **at, mem_arena *memory, const char **item, gesso_error *err)
{
    const char *c = *at + strspn(*at, " ");
    const bool is_quoted = *c == '"';
    size_t bytes = is_quoted ? strlen(c) : strcspn(c, ",");
    char *text = mem_arena_strndup(memory, c, bytes);
    if (!(*item = text))
        return err_no_memory(err);
    if (!is_quoted) {
        *at = c + bytes;
        while (bytes > 0 && text[bytes - 1] == ' ')
            text[--bytes] = '\0';
        return GESSO_OK;
    }
    for (c++; *c && (*c != '"' || c[1] == '"'); c += 1 + (*c == '"'))
        *text++ = *c;
    *text = '\0';
    *at = *c ? c + 1 + strspn(c + 1, " ") : c;
    return *c && (!**at || **at == ',')
               ? GESSO_OK
               : err_fail(err, GESSO_BAD_ARGUMENT, "a value that starts with a quote must end with one");
}

/* A random seed is drawn once, so that its row or column shares it. */
static gesso_status add_seed(axis *a, const char *item, mem_arena *memory, gesso_error *err)
{
    job_settings drawn = {0};
    TRY(settings_store(&drawn, &drawn, &(option_use){a->use.row, a->flag, item, ORIGIN_LINE}, err));
    return add_value(a, str_format(memory, "%" PRIu64, *(const uint64_t *)settings_field(&drawn, a->use.row)),
                     err);
}

static gesso_status add_item(axis *a, const char *item, mem_arena *memory, gesso_error *err)
{
    const option_kind kind = a->use.row ? a->use.row->kind : OPTION_TEXT;
    range r;
    if (((kind >= OPTION_INT && kind <= OPTION_SEED) || kind == OPTION_NUMBERS) && read_range(item, &r))
        return add_range(a, r, item, memory, err);
    if (kind == OPTION_SWITCH && !str_is_listed("on, off, true, false", item))
        return err_fail(err, GESSO_BAD_ARGUMENT, "%s is on or off, not '%.100s'", a->flag, item);
    return kind == OPTION_SEED ? add_seed(a, item, memory, err) : add_value(a, item, err);
}

static gesso_status find_option(const app_options *o, axis *a, gesso_error *err)
{
    const option_group *group;
    TRY(options_find_key(o, a->name, a->flag, &group, &a->use, err));
    a->use.origin = ORIGIN_LINE;
    a->is_of_engine = group->role == OPTIONS_OF_ENGINE;
    if (a->is_of_engine || group->role == OPTIONS_OF_JOB || util_starts_with(a->flag, "--upscale-"))
        return GESSO_OK;
    return err_fail(err, GESSO_BAD_ARGUMENT, "%s is the same for all the cells of a grid", a->flag);
}

gesso_status axis_parse(const app_options *o, const char *text, mem_arena *memory, axis *a, gesso_error *err)
{
    const char *at = strchr(text, '=');
    if (!at || at == text || !at[1])
        return err_fail(err, GESSO_BAD_ARGUMENT, "write an option and its values, as in cfg-scale=3,5,7");
    *a = (axis){.name = mem_arena_strndup(memory, text, (size_t)(at - text)),
                .values = mem_arena_alloc(memory, AXES_MOST_CELLS, sizeof *a->values)};
    if (!a->name || !a->values)
        return err_no_memory(err);
    if (strcmp(a->name, "replace") != 0)
        TRY(find_option(o, a, err));
    while (*at++) {
        const char *item;
        TRY(take_item(&at, memory, &item, err));
        TRY(add_item(a, item, memory, err));
    }
    return GESSO_OK;
}

/* ---- Setting ---- */

static gesso_status replace_in(job_settings *s, const option *row, const char *old, const char *new_text,
                               bool *is_found, gesso_error *err)
{
    const char *rest = *(const char *const *)settings_field(s, row), *found;
    if (!rest || !*old || !strstr(rest, old))
        return GESSO_OK;
    *is_found = true;
    byte_buffer out = {.heap = &s->heap};
    for (; (found = strstr(rest, old)) != NULL; rest = found + strlen(old))
        buffer_print(&out, "%.*s%s", (int)(found - rest), rest, new_text);
    buffer_print(&out, "%s", rest);
    char *text = buffer_take_text(&out);
    const char *kept = text ? str_format(&s->memory, "%s", text) : NULL;
    mem_free(text);
    if (!kept)
        return err_no_memory(err);
    /* A picture's prompt stays untrusted, but its record of the words and LoRAs no longer holds. */
    s->recorded.plain_prompt = settings_field(s, row) == &s->request.prompt ? NULL : s->recorded.plain_prompt;
    return settings_store(s, s, &(option_use){row, row->name, kept, s->origins[row->field]}, err);
}

gesso_status axis_set(const axis *a, int index, job_settings *s, gesso_error *err)
{
    option_use use = a->use;
    bool is_found = false;
    use.value = a->values[index];
    if (use.row) {
        use.value = use.row->kind == OPTION_SWITCH && strcmp(use.value, "off") == 0 ? "false" : use.value;
        return settings_store(s, s, &use, err);
    }
    FOR_EACH_OPTION(row)
        if (row->kind == OPTION_PROMPT)
            TRY(replace_in(s, row, a->values[0], use.value, &is_found, err));
    return is_found
               ? GESSO_OK
               : err_fail(err, GESSO_BAD_ARGUMENT,
                          "replace searches for its first value, and no prompt has '%.200s'", a->values[0]);
}
