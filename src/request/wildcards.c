#include "request/wildcards.h"

#include "base/choices.h"
#include "base/str.h"
#include "base/suggest.h"
#include "request/prompt_file.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    MOST_PROMPT_BYTES = 1 << 20,
    MOST_WORK = 1 << 25, /* bytes and choices looked at for one prompt, as files can multiply each other */
    MOST_FILE_BYTES = 1 << 25,
    MOST_NAME_BYTES = 255,
    MOST_COMMENT_BYTES = 255,
};

static const char blanks[] = " \t\r\n", extension[] = ".txt";

typedef struct span {
    const char *at, *end;
} span;

typedef struct choice {
    span text;
    double weight;
} choice;

/* `items` is for mem_free. */
typedef struct choice_list {
    choice *items;
    size_t count, capacity;
} choice_list;

/* The lines of the files that answer to a name. */
struct wildcard {
    const char *name;
    choice_list lines; /* in the arena */
    struct wildcard *next;
};

typedef struct picker {
    wildcards *known;
    mem_arena *memory;
    const char *folder; /* or NULL */
    uint64_t seed;
    int64_t work;
    byte_buffer out;
} picker;

/* ---- Reading the syntax ---- */

static size_t bytes_in(span s)
{
    return (size_t)(s.end - s.at);
}

static bool starts_with(span s, const char *start)
{
    return bytes_in(s) >= strlen(start) && memcmp(s.at, start, strlen(start)) == 0;
}

/* The first of these characters, or the span's end. */
static const char *find_any(span s, const char *characters)
{
    while (s.at < s.end && !strchr(characters, *s.at))
        s.at++;
    return s.at;
}

static const char *skip_all(span s, const char *characters)
{
    while (s.at < s.end && strchr(characters, *s.at))
        s.at++;
    return s.at;
}

static span trimmed(span s)
{
    s.at = skip_all(s, blanks);
    while (s.end > s.at && strchr(blanks, s.end[-1]))
        s.end--;
    return s;
}

/* Where a comment in braces ends; s.at if none starts there. "#ff0000" and "C# code" are none. */
static const char *skip_comment(span s)
{
    if (!starts_with(s, "# ") || !strchr(" \t\r\n{|", s.at[-1]))
        return s.at;
    s.end = s.at + MIN(bytes_in(s), MOST_COMMENT_BYTES);
    const char *end = find_any(s, "\n");
    return end < s.end ? end : s.at;
}

/* The bar or the closing brace that ends a part; or the span's end. The bar of [cat|dog] is not one. */
static const char *end_of_part(span s)
{
    for (size_t depth = 0; s.at < s.end; s.at++) {
        s.at = skip_comment(s);
        if (depth == 0 && (*s.at == '|' || *s.at == '}'))
            break;
        const char *close = *s.at == '[' ? find_any((span){s.at + 1, s.end}, "[]{}") : s.end;
        depth += (size_t)(*s.at == '{') - (size_t)(*s.at == '}');
        s.at = close < s.end && *close == ']' ? close : s.at + (*s.at == '\\' && s.at + 1 < s.end);
    }
    return s.at;
}

/* As in {"subject": ...}, whose strings may hold bars. */
static bool opens_json(span inside)
{
    inside.at = skip_all(inside, blanks);
    if (!starts_with(inside, "\""))
        return false;
    const char *quote = find_any((span){inside.at + 1, inside.end}, "\"");
    return quote < inside.end &&
           starts_with((span){skip_all((span){quote + 1, inside.end}, blanks), inside.end}, ":");
}

/* "2$$", "1-3$$", "-2$$" or "2-$$", and then perhaps " and $$". */
typedef struct amount {
    size_t least, most;
    span separator;
} amount;

/* Moves past it, if there is one. */
static amount take_amount(span *s)
{
    static const char comma[] = ", ";
    amount a = {1, 1, {comma, comma + strlen(comma)}};
    const char *first = skip_all(*s, blanks), *end = skip_all((span){first, s->end}, "0123456789-");
    if (!starts_with((span){end, s->end}, "$$"))
        return a;
    const char *dash = find_any((span){first, end}, "-");
    a.least = dash > first ? strtoul(first, NULL, 10) : 1;
    a.most = dash == end ? a.least : isdigit((unsigned char)dash[1]) ? strtoul(dash + 1, NULL, 10) : SIZE_MAX;
    s->at = end + 2;
    end = find_any(*s, "${}|");
    if (starts_with((span){end, s->end}, "$$")) {
        a.separator = (span){s->at, end};
        s->at = end + 2;
    }
    return a;
}

/* If the span starts with a choice, gives its closing brace; otherwise NULL. */
static const char *end_of_choice(span s, int64_t *work)
{
    if (*s.at != '{')
        return NULL;
    span inside = {s.at + 1, s.end};
    if (opens_json(inside))
        return NULL;
    take_amount(&inside);
    bool is_choice = inside.at > s.at + 1;
    while ((inside.at = end_of_part(inside)) < s.end && *inside.at == '|') {
        is_choice = true;
        inside.at++;
    }
    *work += inside.at - s.at;
    return is_choice && inside.at < s.end ? inside.at : NULL;
}

/* If the span starts with __NAME__, gives the name; otherwise an empty span. */
static span name_of_wildcard(span s)
{
    if (!starts_with(s, "__") || bytes_in(s) < 3 || strchr("_ ", s.at[2]))
        return (span){s.at, s.at};
    const char *name = s.at + 2;
    for (s.at = name; s.at < s.end && s.at - name <= MOST_NAME_BYTES && !strchr("\n,{}|<>:\"", *s.at); s.at++)
        if (starts_with(s, "__"))
            return (span){name, s.at[-1] == ' ' ? name : s.at};
    return (span){name, name};
}

/* The end of <lora:my__style__v2:1>, in which underscores are a file's; or s.at. */
static const char *skip_tag(span s)
{
    if (!starts_with(s, "<lora:") && !starts_with(s, "<lyco:"))
        return s.at;
    const char *end = find_any((span){s.at + 1, s.end}, "<>{");
    return end < s.end && *end == '>' && !starts_with((span){s.at + strlen("<lora:"), end}, "__") ? end
                                                                                                  : s.at;
}

/* "3::text" has the weight 3. */
static gesso_status add_choice(picker *p, choice_list *list, span text, gesso_error *err)
{
    choice added = {trimmed(text), 1};
    const char *end = skip_all(added.text, "0123456789.");
    if (end > added.text.at && starts_with((span){end, added.text.end}, "::"))
        added = (choice){trimmed((span){end + 2, text.end}), fmin(strtod(added.text.at, NULL), 1e30)};
    choice *grown = mem_grow(p->memory->heap, list->items, &list->capacity, list->count + 1, sizeof *grown);
    if (!grown)
        return err_no_memory(err);
    list->items = grown;
    list->items[list->count++] = added;
    return GESSO_OK;
}

/* ---- Files ---- */

/* A star stands for any characters. Case counts for nothing, and a backslash is a slash. */
static bool matches(span pattern, span name)
{
    const char *after_star = NULL, *retry = NULL;
    while (name.at < name.end) {
        if (starts_with(pattern, "*")) {
            after_star = ++pattern.at;
            retry = name.at;
        } else if (pattern.at < pattern.end && (strncasecmp(pattern.at, name.at, 1) == 0 ||
                                                (strchr("/\\", *pattern.at) && strchr("/\\", *name.at)))) {
            pattern.at++;
            name.at++;
        } else if (after_star) {
            pattern.at = after_star;
            name.at = ++retry;
        } else {
            return false;
        }
    }
    return skip_all(pattern, "*") == pattern.end;
}

static gesso_status add_lines(picker *p, prompt_file *file, choice_list *lines, gesso_error *err)
{
    for (;;) {
        const char *line;
        TRY(prompt_file_next(file, &line, err));
        if (!line)
            return GESSO_OK;
        const char *comment = *line == '#' ? line : strstr(line, " # ");
        const size_t bytes = comment ? (size_t)(comment - line) : strlen(line);
        if (bytes == 0)
            continue;
        p->known->bytes += bytes + sizeof(choice);
        if (p->known->bytes > MOST_FILE_BYTES)
            return err_fail(err, GESSO_BAD_ARGUMENT, "one job's wildcards may hold %d MiB",
                            MOST_FILE_BYTES >> 20);
        const char *kept = mem_arena_strndup(p->known->memory, line, bytes);
        TRY(kept ? add_choice(p, lines, (span){kept, kept + bytes}, err) : err_no_memory(err));
    }
}

/* Only a file of the folder's own list is opened, so no name can lead out of it. */
static gesso_status read_files(picker *p, const char *name, choice_list *lines, gesso_error *err)
{
    const find_list *files = &p->known->files;
    suggestion nearest = suggest_for(name);
    bool is_found = false;
    p->work += (int64_t)(files->count * strlen(name));
    for (size_t i = 0; i < files->count; i++) {
        const char *own = files->paths[i] + files->name_at, *dot = strrchr(own, '.');
        if (!dot || strcasecmp(dot, extension) != 0)
            continue;
        if (!matches((span){name, name + strlen(name)}, (span){own, dot})) {
            char stem[MOST_NAME_BYTES + 1];
            snprintf(stem, sizeof stem, "%.*s", (int)(dot - own), own);
            suggest_name(&nearest, stem);
            continue;
        }
        prompt_file *file;
        is_found = true;
        TRY(prompt_file_open("`wildcard_folder`", files->paths[i], &file, err));
        const gesso_status status = add_lines(p, file, lines, err);
        prompt_file_close(file);
        if (status != GESSO_OK)
            return err_blame(err, "the wildcard file '%s'", own);
    }
    if (!is_found)
        return err_fail(err, GESSO_BAD_ARGUMENT, "__%s__: there is no %s%s in `wildcard_folder`.%s", name,
                        name, extension, nearest.text);
    return lines->count > 0 ? GESSO_OK
                            : err_fail(err, GESSO_BAD_FILE, "__%s__: its file has no choices", name);
}

static gesso_status find_wildcard(picker *p, span name, const struct wildcard **found, gesso_error *err)
{
    for (*found = p->known->read; *found; *found = (*found)->next, p->work++)
        if (strlen((*found)->name) == bytes_in(name) && starts_with(name, (*found)->name))
            return GESSO_OK;
    if (!p->known->is_listed)
        TRY(find_every_file(p->known->memory, p->folder, &p->known->files, err));
    p->known->is_listed = true;
    struct wildcard *added = mem_arena_alloc(p->known->memory, 1, sizeof *added);
    const char *text = mem_arena_strndup(p->known->memory, name.at, bytes_in(name));
    if (!added || !text)
        return err_no_memory(err);
    choice_list lines = {0};
    const gesso_status status = read_files(p, text, &lines, err);
    choice *kept = status == GESSO_OK ? mem_arena_alloc(p->known->memory, lines.count, sizeof *kept) : NULL;
    if (kept) {
        memcpy(kept, lines.items, lines.count * sizeof *kept);
        *added = (struct wildcard){text, {kept, lines.count, 0}, p->known->read};
        *found = p->known->read = added;
    }
    mem_free(lines.items);
    return status != GESSO_OK || kept ? status : err_no_memory(err);
}

static gesso_status add_wildcard(picker *p, span name, choice_list *list, gesso_error *err)
{
    const struct wildcard *found;
    TRY(find_wildcard(p, name, &found, err));
    list->items = mem_alloc(p->memory->heap, found->lines.count, sizeof *list->items);
    if (!list->items)
        return err_no_memory(err);
    list->count = list->capacity = found->lines.count;
    memcpy(list->items, found->lines.items, list->count * sizeof *list->items);
    return GESSO_OK;
}

/* ---- Picking ---- */

static gesso_status expand(picker *p, span s, int depth, bool in_braces, gesso_error *err);

/* Takes one by its weight, which becomes 0. NULL if none has any. */
static const choice *take_choice(picker *p, choice_list *list)
{
    double total = 0;
    choice *taken = NULL;
    for (size_t i = 0; i < list->count; i++)
        total += list->items[i].weight;
    double left = total * ldexp((double)(choices_draw(&p->seed) >> 11), -53);
    for (size_t i = 0; i < list->count && left >= 0; i++) {
        taken = list->items[i].weight > 0 ? &list->items[i] : taken;
        left -= list->items[i].weight;
    }
    if (taken)
        taken->weight = 0;
    p->work += (int64_t)list->count;
    return taken;
}

static gesso_status pick_from(picker *p, choice_list *list, amount a, int depth, bool in_braces,
                              gesso_error *err)
{
    const size_t high = MAX(a.least, a.most), low = MIN(a.least, a.most);
    const size_t most = MIN(high, list->count), least = MIN(low, most);
    const size_t count = least + choices_draw(&p->seed) % (most - least + 1);
    const choice *taken;
    for (size_t i = 0; i < count && (taken = take_choice(p, list)) != NULL; i++) {
        buffer_append(&p->out, a.separator.at, i > 0 ? bytes_in(a.separator) : 0);
        TRY(expand(p, taken->text, depth + 1, in_braces, err));
    }
    return GESSO_OK;
}

/* The text of a part, without the comments before and after it. */
static span without_comments(span part)
{
    const char *first = NULL, *end = part.at;
    for (; part.at < part.end; part.at++) {
        part.at = skip_comment(part);
        if (strchr(blanks, *part.at))
            continue;
        first = first ? first : part.at;
        end = part.at + 1;
    }
    return (span){first ? first : end, end};
}

/* `inside` is what stands between the braces. In {2$$__colours__}, the choices are the file's. */
static gesso_status add_parts(picker *p, span inside, choice_list *list, bool *are_parts, gesso_error *err)
{
    const span whole = trimmed(inside), name = name_of_wildcard(whole);
    *are_parts = !p->folder || bytes_in(name) == 0 || name.end + 2 != whole.end;
    if (!*are_parts)
        return add_wildcard(p, name, list, err);
    for (;; inside.at++) {
        const char *end = end_of_part(inside);
        TRY(add_choice(p, list, without_comments((span){inside.at, end}), err));
        inside.at = end;
        if (end == inside.end)
            return GESSO_OK;
    }
}

/* Picks from braces, or if `name` is not empty from a wildcard. */
static gesso_status pick(picker *p, span inside, span name, int depth, gesso_error *err)
{
    choice_list list = {0};
    bool are_parts = false;
    const amount a = take_amount(&inside);
    gesso_status status =
        bytes_in(name) > 0 ? add_wildcard(p, name, &list, err) : add_parts(p, inside, &list, &are_parts, err);
    if (status == GESSO_OK)
        status = pick_from(p, &list, a, depth, are_parts, err);
    mem_free(list.items);
    return status;
}

static gesso_status check_bounds(const picker *p, int depth, gesso_error *err)
{
    if (depth > CHOICES_MOST_DEPTH)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "choices and wildcards are nested more than %d deep. Does a file name itself?",
                        CHOICES_MOST_DEPTH);
    if (p->work > MOST_WORK || p->out.bytes > MOST_PROMPT_BYTES)
        return err_fail(err, GESSO_BAD_ARGUMENT,
                        "it has too many choices and wildcards, or grows past 1 MiB");
    return GESSO_OK;
}

/* An escaped brace keeps its backslash, which the reader of prompts' weights removes. */
static gesso_status expand(picker *p, span s, int depth, bool in_braces, gesso_error *err)
{
    TRY(check_bounds(p, depth, err));
    while (s.at < s.end) {
        s.at = in_braces ? skip_comment(s) : s.at;
        const char *close = end_of_choice(s, &p->work);
        const span name = p->folder ? name_of_wildcard(s) : (span){s.at, s.at};
        if (close) {
            TRY(pick(p, (span){s.at + 1, close}, (span){s.at, s.at}, depth, err));
            s.at = close + 1;
        } else if (bytes_in(name) > 0) {
            TRY(pick(p, (span){s.at, s.at}, name, depth, err));
            s.at = name.end + 2;
        } else if (starts_with(s, "${") &&
                   starts_with((span){find_any((span){s.at + 2, s.end}, "={}| \""), s.end}, "=")) {
            return err_fail(err, GESSO_UNSUPPORTED, "Gesso does not support variables, such as ${name=...}");
        } else {
            const char *end = skip_tag(s) + 1 + (*s.at == '\\' && s.at + 1 < s.end);
            buffer_append(&p->out, s.at, (size_t)(end - s.at));
            s.at = end;
        }
        p->work++;
        TRY(check_bounds(p, depth, err));
    }
    return GESSO_OK;
}

/* ---- A job's prompts ---- */

/* Gives the texts of a row that holds prompts, and their number. */
static int prompts_of(const job_settings *s, const option *row, const char ***texts)
{
    void *field = (void *)settings_field(s, row);
    const bool is_on =
        SETTINGS_ORIGIN(s, dynamic_prompts) ? s->dynamic_prompts : s->dynamic_prompts || s->wildcard_folder;
    if (!is_on || s->origins[row->field] == ORIGIN_PICTURE || !settings_give_effect(s, row))
        return 0;
    *texts = row->kind == OPTION_TEXTS ? ((settings_list *)field)->items : field;
    if (field == &s->region_prompts || field == &s->detailer.prompts ||
        field == &s->detailer.negative_prompts)
        return ((settings_list *)field)->count;
    return row->kind == OPTION_PROMPT && **texts;
}

static bool has_choices(const job_settings *s, const char *text, span *unfound)
{
    int64_t work = 0;
    for (span rest = {text, text + strlen(text)}; rest.at < rest.end; rest.at++) {
        const span name = name_of_wildcard(rest);
        if (end_of_choice(rest, &work) || work > MOST_WORK || (bytes_in(name) > 0 && s->wildcard_folder))
            return true;
        *unfound = bytes_in(name) > 0 ? name : *unfound;
        rest.at = skip_tag(rest) + (*rest.at == '\\' && rest.at + 1 < rest.end);
    }
    return false;
}

bool wildcards_are_used(const job_settings *s)
{
    bool are_used = false;
    span unfound = {0};
    FOR_EACH_OPTION(row) {
        const char **texts = NULL;
        for (int i = prompts_of(s, row, &texts) - 1; i >= 0; i--)
            are_used |= has_choices(s, texts[i], &unfound);
    }
    if (unfound.at)
        tell(&s->listener, TELL_WARNING, "__%.*s__ stays text, as there is no `wildcard_folder`",
             (int)bytes_in(unfound), unfound.at);
    return are_used;
}

static gesso_status pick_text(picker p, const char **text, gesso_error *err)
{
    p.out.heap = p.memory->heap;
    const gesso_status status = expand(&p, (span){*text, *text + strlen(*text)}, 0, false, err);
    char *picked = buffer_take_text(&p.out);
    const char *kept = picked && status == GESSO_OK ? str_format(p.memory, "%s", picked) : NULL;
    mem_free(picked);
    *text = kept ? kept : *text;
    return status != GESSO_OK || kept ? status : err_no_memory(err);
}

/* Each prompt starts from the same seed, so that one which the second pass repeats gets the same picks. Only
 * the items of a list differ. */
gesso_status wildcards_pick(wildcards *w, mem_arena *memory, job_settings *s, uint64_t seed, gesso_error *err)
{
    FOR_EACH_OPTION(row) {
        const char **texts = NULL;
        for (int i = prompts_of(s, row, &texts) - 1; i >= 0; i--) {
            const picker p = {w, memory, s->wildcard_folder, .seed = seed ^ (uint64_t)i << 48};
            if (has_choices(s, texts[i], &(span){0}) && pick_text(p, &texts[i], err) != GESSO_OK)
                return err_blame(err, "`%s`", row->name);
        }
    }
    return GESSO_OK;
}
