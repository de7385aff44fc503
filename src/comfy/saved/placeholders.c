/* What the editor does to texts as it sends them. */
#include "base/choices.h"
#include "base/str.h"
#include "base/system.h"
#include "comfy/saved/editor.h"

#include <time.h>

/* ---- Names of files ---- */

/* "yyyy-MM-dd hh.mm.ss", in any arrangement. A single letter is a number without a leading zero. */
static void print_date(byte_buffer *out, const char *format, const char *end)
{
    static const char letters[] = "Mdhms";
    const struct tm now = os_local_time();
    const int numbers[] = {now.tm_mon + 1, now.tm_mday, now.tm_hour, now.tm_min, now.tm_sec};
    for (int length; format < end; format += length) {
        const char *letter = strchr(letters, *format);
        length = letter && format[1] == *format ? 2 : 1;
        if (letter) {
            buffer_print(out, "%0*d", length, numbers[letter - letters]);
        } else if (util_starts_with(format, "yy")) {
            length = util_starts_with(format, "yyyy") ? 4 : 2;
            buffer_print(out, "%0*d", length, (now.tm_year + 1900) % (length == 4 ? 10000 : 100));
        } else {
            buffer_append(out, format, 1);
        }
    }
}

/* The value that "Title.input" or "Class.input" names, or NULL. `titles` has the first node of each name. */
static const json_t *find_value(const json_t *titles, const char *name, size_t bytes)
{
    const char *dot = memchr(name, '.', bytes);
    const json_t *node = dot ? json_object_getn(titles, name, (size_t)(dot - name)) : NULL;
    const json_t *value =
        node ? json_object_getn(json_object_get(node, "inputs"), dot + 1, (size_t)(name + bytes - dot - 1))
             : NULL;
    return json_is_array(value) ? NULL : value;
}

static void print_value(byte_buffer *out, const json_t *value)
{
    enum { MOST_BYTES = 1024 }; /* more than any file's name has */
    const char *text = json_string_value(value);
    if (json_is_real(value))
        buffer_print(out, "%.15g", json_real_value(value));
    else if (!text)
        json_print(out, value, JSON_ENCODE_ANY);
    for (size_t i = 0; text && text[i] && i < MOST_BYTES; i++)
        buffer_append(out,
                      strchr("/?<>\\:*|\"\x7F", text[i]) || (unsigned char)text[i] < ' ' ? "_" : text + i, 1);
}

/* The server fills in what is left, such as %width%. */
static void fill_file_name(byte_buffer *out, const char *text, const json_t *titles)
{
    enum { MOST_BYTES = 1 << 16 };
    for (const char *start, *end; out->bytes < MOST_BYTES && (start = strchr(text, '%')) != NULL &&
                                  (end = strchr(start + 1, '%')) != NULL;
         text = end + 1) {
        const json_t *value = find_value(titles, start + 1, (size_t)(end - start - 1));
        buffer_append(out, text, (size_t)(start - text));
        if (value)
            print_value(out, value);
        else if (util_starts_with(start, "%date:"))
            print_date(out, start + strlen("%date:"), end);
        else
            buffer_append(out, start, (size_t)(end + 1 - start));
    }
    buffer_append(out, text, strlen(text));
}

static json_t *index_titles(json_t *graph)
{
    json_t *titles = json_object(), *node;
    const char *id;
    for (int by_title = 0; by_title < 2; by_title++)
        json_object_foreach(graph, id, node) {
            const char *name = by_title ? json_string_at(json_at(node, "_meta"), "title")
                                        : json_string_at(node, "class_type");
            if (!json_object_get(titles, name) && json_object_set(titles, name, node) != 0) {
                json_decref(titles);
                return NULL;
            }
        }
    return titles;
}

/* Takes what `out` holds, after a failure too. */
static gesso_status replace(json_t *inputs, const char *name, byte_buffer *out, gesso_status status,
                            gesso_error *err)
{
    char *text = buffer_take_text(out);
    if (status == GESSO_OK && (!text || json_object_set_new(inputs, name, json_text(text)) != 0))
        status = err_no_memory(err);
    mem_free(text);
    return status;
}

gesso_status editor_fill_file_names(json_t *graph, gesso_error *err)
{
    json_t *titles = index_titles(graph);
    gesso_status status = titles ? GESSO_OK : err_no_memory(err);
    for (void *at = json_object_iter(graph); at && status == GESSO_OK;
         at = json_object_iter_next(graph, at)) {
        json_t *inputs = json_object_get(json_object_iter_value(at), "inputs");
        const char *text = json_string_at(inputs, "filename_prefix");
        byte_buffer out = {.heap = &(mem_heap){0}};
        if (!strchr(text, '%'))
            continue;
        fill_file_name(&out, text, titles);
        status = replace(inputs, "filename_prefix", &out, GESSO_OK, err);
    }
    json_decref(titles);
    return status;
}

/* ---- Prompts ---- */

/* Comments are C's, of both kinds. */
static void drop_comments(byte_buffer *out, const char *text)
{
    bool can_close = true;
    while (*text) {
        const bool opens = can_close && util_starts_with(text, "/*");
        const char *end = opens ? strstr(text + 2, "*/") : NULL;
        can_close &= !opens || end;
        if (end)
            text = end + 2;
        else if (util_starts_with(text, "//"))
            text += strcspn(text, "\r\n");
        else
            buffer_append(out, text++, 1);
    }
}

static gesso_status fill_prompt(byte_buffer *out, const char *text, uint64_t *seed, gesso_error *err)
{
    byte_buffer plain = {.heap = out->heap};
    drop_comments(&plain, text);
    char *uncommented = buffer_take_text(&plain);
    const gesso_status status = uncommented ? choices_pick(out, uncommented, seed, err) : err_no_memory(err);
    mem_free(uncommented);
    return status;
}

static gesso_status fill_prompts_of(json_t *node, const json_t *classes, const json_t *kept, uint64_t *seed,
                                    gesso_error *err)
{
    const json_t *class = json_object_get(classes, json_string_at(node, "class_type")), *value;
    json_t *inputs = json_object_get(node, "inputs");
    const char *name;
    json_object_foreach(inputs, name, value) {
        const json_t *options = json_array_get(editor_find_input(class, inputs, name), 1);
        byte_buffer out = {.heap = &(mem_heap){0}};
        if (json_is_string(value) && json_is_true(json_object_get(options, "dynamicPrompts")) &&
            !json_object_get(kept, name))
            TRY(replace(inputs, name, &out, fill_prompt(&out, json_string_value(value), seed, err), err));
    }
    return GESSO_OK;
}

/* Gives {node: {input: true}} for all that the aliases stand for, or NULL. */
static json_t *index_targets(const json_t *aliases)
{
    json_t *index = json_object();
    const json_t *targets, *target;
    const char *alias;
    size_t i;
    json_object_foreach((json_t *)aliases, alias, targets)
        json_array_foreach(targets, i, target) {
            const char *node = json_string_value(json_array_get(target, 0));
            if (!json_object_get(index, node))
                json_object_set_new(index, node, json_object());
            if (json_object_set(json_object_get(index, node), json_string_value(json_array_get(target, 1)),
                                json_true()) != 0) {
                json_decref(index);
                return NULL;
            }
        }
    return index;
}

gesso_status editor_fill_prompts(json_t *graph, const json_t *classes, const json_t *aliases, uint64_t seed,
                                 gesso_error *err)
{
    json_t *kept = index_targets(aliases);
    gesso_status status = kept ? GESSO_OK : err_no_memory(err);
    for (void *at = json_object_iter(graph); at && status == GESSO_OK;
         at = json_object_iter_next(graph, at)) {
        const char *id = json_object_iter_key(at);
        if (fill_prompts_of(json_object_iter_value(at), classes, json_object_get(kept, id), &seed, err) !=
            GESSO_OK)
            status = err_blame(err, "node %.200s", id);
    }
    json_decref(kept);
    return status;
}
